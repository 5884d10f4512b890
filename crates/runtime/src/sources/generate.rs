//! Generates records, once for the whole cluster.
//!
//! The stage's group assigns the one partition of the progress topic to one member, which only decides who works.
//! Safety comes from the producer: all nodes use one transactional id, and read the progress only after they have taken
//! it. So its previous owner can commit no more, and the count that commits with the records is never stale.

use std::sync::Arc;
use std::time::Duration;

use catchment_broker::{
    Broker, CommittedOffset, Error, FetchPosition, Fetcher, GroupEvent, GroupGeneration, GroupMember, GroupOffsets,
    MemberConfig, ProducerConfig, Result, TransactionalProducer, add_or_replace_topic,
};
use catchment_control::GeneratorProgress;
use catchment_plan::{Generator, Source};
use catchment_processors::{Arena, Outcome};
use catchment_record::{
    FetchedRecord, Input, Offset, Partition, Partitioning, Record, RecordBatch, Topic, TopicPartition, now_ms,
};
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::clients::Clients;
use crate::context::StageContext;

/// Records that are overdue by less than this are still generated, so that commits do not slow a short interval.
const MAX_CATCH_UP: Duration = Duration::from_secs(1);
/// The producer's first topic is the progress topic, and the worker's topics follow it.
const PROGRESS_TOPIC_INDEX: usize = 0;

/// What the member that generates has.
struct Lease {
    producer: Box<dyn TransactionalProducer>,
    committed: Offset,
    committing: Option<Offset>,
    /// The next offset to generate, unless fetching is paused.
    next: Option<Offset>,
    due_at: Instant,
}

struct GeneratorSource {
    // Fields drop in this order: the transaction ends before the partition passes to another member.
    lease: Option<Lease>,
    member: Box<dyn GroupMember>,
    owns_partition: bool,
    /// Whether the worker has been told that it has a task.
    has_task: bool,
    broker: Arc<dyn Broker>,
    source: Source,
    generator: Generator,
    producer_config: ProducerConfig,
    arena: Arena,
    timer: JoinSet<()>,
}

pub fn open_generator(
    context: &StageContext,
    source: &Source,
    member: MemberConfig,
    mut producer_config: ProducerConfig,
) -> Result<Clients> {
    let generator = source.generator().expect("a source with no request queue generates").clone();
    let progress_topic = context.broker.require_topic(&generator.progress_topic)?;
    producer_config.topics.insert(PROGRESS_TOPIC_INDEX, progress_topic.clone());
    producer_config.transactional_id = format!("{}.progress", member.group);
    let wakeup = Arc::clone(&member.wakeup);
    let source = GeneratorSource {
        lease: None,
        member: context.broker.join_group(&MemberConfig { topics: vec![progress_topic], ..member })?,
        owns_partition: false,
        has_task: false,
        broker: Arc::clone(&context.broker),
        source: source.clone(),
        generator,
        producer_config,
        arena: Arena::new(),
        timer: JoinSet::new(),
    };
    Ok(Clients::from_source(source, None, wakeup))
}

/// An interval may be too long for the clock, but no process waits for decades.
fn add_interval(time: Instant, interval: Duration) -> Instant {
    time + interval.min(Duration::from_secs(u32::MAX.into()))
}

impl GeneratorSource {
    fn acquire_lease(&mut self) -> Result<GroupEvent> {
        let producer = self.broker.open_producer(&self.producer_config)?;
        let GeneratorProgress { record_count, at_ms } = GeneratorProgress::fetch(&*self.broker, &self.generator)?;
        let elapsed = Duration::from_millis(now_ms().saturating_sub(at_ms).max(0) as u64);
        let delay = if record_count == 0 { Duration::ZERO } else { self.generator.interval.saturating_sub(elapsed) };
        let (offset, due_at) = (Offset(record_count), add_interval(Instant::now(), delay));
        self.lease = Some(Lease { producer, committed: offset, committing: None, next: None, due_at });
        self.has_task = true;
        Ok(GroupEvent::Assigned(vec![(TopicPartition::default(), Some(CommittedOffset::new(offset)))]))
    }

    fn get_lease(&mut self) -> Result<&mut Lease> {
        self.lease.as_mut().ok_or_else(|| Error::TransactionAbortable("another node generates now".to_owned()))
    }

    fn get_end(&self) -> Offset {
        Offset(self.generator.count.map_or(i64::MAX, |count| count as i64))
    }
}

impl GroupMember for GeneratorSource {
    fn poll(&mut self) -> Result<Option<GroupEvent>> {
        if !self.owns_partition {
            (self.lease, self.has_task) = (None, false);
        } else if self.lease.is_none() && std::mem::take(&mut self.has_task) {
            return Ok(Some(GroupEvent::Lost));
        }
        let event = self.member.poll()?;
        match &event {
            Some(GroupEvent::Assigned(partitions)) => self.owns_partition |= !partitions.is_empty(),
            Some(GroupEvent::Revoked(partitions)) => self.owns_partition &= partitions.is_empty(),
            Some(GroupEvent::Lost) => self.owns_partition = false,
            None => {}
        }
        if self.owns_partition && !self.has_task { self.acquire_lease().map(Some) } else { Ok(event) }
    }

    fn get_generation(&self) -> GroupGeneration {
        self.member.get_generation()
    }
}

impl Fetcher for GeneratorSource {
    fn assign(&mut self, positions: &[(TopicPartition, Offset)]) -> Result<()> {
        self.lease.iter_mut().zip(positions).for_each(|(lease, (_, offset))| lease.next = Some(*offset));
        Ok(())
    }

    fn unassign(&mut self, partitions: &[TopicPartition]) -> Result<()> {
        self.lease.iter_mut().zip(partitions).for_each(|(lease, _)| lease.next = None);
        Ok(())
    }

    fn fetch(&mut self, batch: &mut RecordBatch, max_records: usize, _: Duration) -> Result<()> {
        batch.clear();
        let end = self.get_end();
        let Some(Lease { next: Some(next), due_at, committed, .. }) = &mut self.lease else { return Ok(()) };
        let now = Instant::now();
        if now.saturating_duration_since(*due_at) > MAX_CATCH_UP {
            *due_at = now;
        }
        let empty = Record { value: Some(b""), timestamp: now_ms(), ..Record::default() };
        let batch_end = end.min(Offset(next.0.saturating_add(max_records as i64)));
        while *next < batch_end && *due_at <= now && !batch.is_full(max_records) {
            self.arena.reset();
            let input = Input { topic: &self.source.name, partition: Partition(0), offset: *next, record: empty };
            let failure = match self.generator.mapping.process_now(&input, &self.arena) {
                Outcome::Written([output]) if output.record.size() <= self.source.max_record_bytes() => {
                    batch.push(&FetchedRecord {
                        source: TopicPartition::default(),
                        offset: *next,
                        record: output.record,
                    });
                    None
                }
                Outcome::Written(_) => Some("it is larger than 1 MiB"),
                Outcome::Faulted(failure) => Some(failure.shape),
                Outcome::Dropped | Outcome::Skipped => None,
            };
            match failure {
                None => (*next, *due_at) = (next.next(), add_interval(*due_at, self.generator.interval)),
                // The records before it commit first.
                Some(_) if *next > *committed => return Ok(()),
                Some(reason) => return Err(Error::Fatal(format!("cannot generate record {next}: {reason}"))),
            }
        }
        if batch.is_empty() && *next < end {
            let (wakeup, due_at) = (Arc::clone(&self.producer_config.wakeup), *due_at);
            self.timer = JoinSet::new();
            self.timer.spawn(async move {
                tokio::time::sleep_until(due_at).await;
                wakeup.notify_one();
            });
        }
        Ok(())
    }

    fn get_positions(&mut self) -> Result<Vec<FetchPosition>> {
        // A record that is not yet due is no backlog.
        let has_backlog = self.generator.count.is_some() && self.generator.interval.is_zero();
        let describe = |next| FetchPosition {
            source: TopicPartition::default(),
            next,
            end: Some(if has_backlog { self.get_end() } else { next }),
        };
        Ok(Vec::from_iter(self.lease.as_ref().and_then(|lease| lease.next).map(describe)))
    }
}

impl Lease {
    fn confirm_commit(&mut self) {
        self.committed = self.committing.take().unwrap_or(self.committed);
    }
}

impl TransactionalProducer for GeneratorSource {
    fn send(&mut self, topic_index: usize, partitioning: Partitioning, record: &Record<'_>) -> Result<()> {
        self.get_lease()?.producer.send(topic_index + 1, partitioning, record)
    }

    fn add_topic(&mut self, topic: &Topic) -> Result<usize> {
        add_or_replace_topic(&mut self.producer_config.topics, topic);
        Ok(self.get_lease()?.producer.add_topic(topic)? - 1)
    }

    fn start_commit(&mut self, offsets: Option<GroupOffsets>) -> Result<()> {
        let Some(group) = offsets else { return Ok(()) };
        let (lease, offset) = (self.get_lease()?, group.offsets[0].1.offset);
        GeneratorProgress { record_count: offset.0, at_ms: now_ms() }
            .send(&mut *lease.producer, PROGRESS_TOPIC_INDEX)?;
        lease.committing = Some(offset);
        lease.producer.start_commit(None)
    }

    fn poll_commit(&mut self) -> Result<bool> {
        let Some(lease) = &mut self.lease else { return Ok(true) };
        lease.producer.poll_commit().inspect(|is_done| _ = is_done.then(|| lease.confirm_commit()))
    }

    fn finish_commit(&mut self) -> Result<()> {
        self.lease.as_mut().map_or(Ok(()), |lease| lease.producer.finish_commit().map(|()| lease.confirm_commit()))
    }

    /// A producer takes its id anew after an abort, and another node may have committed in between. So the lease is
    /// given up, and the next poll reads the progress again.
    fn abort(&mut self) -> Result<()> {
        self.lease.take().map_or(Ok(()), |mut lease| lease.producer.abort())
    }

    fn is_full(&self) -> bool {
        self.lease.as_ref().is_some_and(|lease| lease.producer.is_full())
    }

    fn get_ready_time(&self) -> Option<std::time::Instant> {
        self.lease.as_ref()?.producer.get_ready_time()
    }
}
