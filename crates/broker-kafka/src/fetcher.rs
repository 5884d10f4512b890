//! Reads assigned partitions through a consumer that joins no group, and so can be replaced at any time.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use catchment_broker::{Error, FetchPosition, Fetcher, FetcherConfig, OffsetOutOfRange, Result};
use catchment_record::{FetchedRecord, LeaderEpoch, Offset, Partition, Record, RecordBatch, TopicPartition};
use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::{Offset as Position, TopicPartitionList};

use crate::consumer::{ConsumerClient, NamedPartition, build_partition_list};
use crate::epoch_history::EpochHistory;
use crate::fetch_pacer::FetchPacer;
use crate::fetch_sizer::FetchSizer;
use crate::ffi::{FetchQueue, get_leader_epochs, set_leader_epochs};
use crate::identity::check_topic_id;
use crate::retry::{REQUEST_TIMEOUT, retry_until_deadline};
use crate::settings::Settings;

/// How many records are taken from the queue at a time. They are freed before the next, while still in the CPU cache.
const TAKE_COUNT: usize = 128;

#[derive(Clone, Copy, Default)]
struct PartitionState {
    /// The next offset to return, while the partition is assigned.
    next: Option<Offset>,
    /// The high watermark that a previous client saw.
    previous_end: Option<Offset>,
    /// Unassigning is asynchronous, so the client reports the position of the previous assignment until it has fetched
    /// for this one.
    is_client_position_stale: bool,
}

struct Connection {
    // Fields drop in this order, and the queue must go before its client closes.
    queue: FetchQueue,
    client: ConsumerClient,
}

pub struct KafkaFetcher {
    connection: Option<Connection>,
    settings: Arc<Settings>,
    config: FetcherConfig,
    sizer: FetchSizer,
    pacer: FetchPacer,
    /// Whether the user's own properties leave the wait of a fetch, and its size, to this fetcher.
    may_pace: bool,
    may_resize: bool,
    /// By topic index, then by partition.
    partitions: Vec<Vec<PartitionState>>,
    epochs: HashMap<TopicPartition, EpochHistory>,
}

impl Connection {
    fn open(settings: &Settings, config: &FetcherConfig, fetch_bytes: usize, is_paced: bool) -> Result<Self> {
        let client_config = settings.get_fetcher_config(config, fetch_bytes, is_paced);
        let client = ConsumerClient::connect(&client_config, Some(&config.wakeup))?;
        let queue = FetchQueue::new(Arc::clone(&client), &config.topics, Arc::clone(&config.wakeup))?;
        Ok(Self { queue, client })
    }

    fn close_in_background(self) {
        std::thread::spawn(move || drop(self));
    }
}

impl KafkaFetcher {
    pub fn open(settings: &Arc<Settings>, config: &FetcherConfig) -> Result<Self> {
        let buffer_bytes = settings.round_trip.limit_fetch_buffer(config.buffer_bytes);
        let config = FetcherConfig { buffer_bytes, ..config.clone() };
        let sizer = FetchSizer::new(buffer_bytes, settings.round_trip.get_fetch_bytes(buffer_bytes));
        Ok(Self {
            connection: Some(Connection::open(settings, &config, sizer.fetch_bytes, false)?),
            settings: Arc::clone(settings),
            partitions: vec![Vec::new(); config.topics.len()],
            config,
            sizer,
            pacer: FetchPacer::new(Instant::now()),
            may_pace: !settings.has_fixed_fetch_wait(),
            may_resize: !settings.has_fixed_fetch_size(),
            epochs: HashMap::new(),
        })
    }

    fn get_connection(&self) -> &Connection {
        self.connection.as_ref().expect("the connection is present until drop")
    }

    fn name_partition(&self, source: TopicPartition) -> NamedPartition<'_> {
        (&self.config.topics[source.topic_index].name, source.partition)
    }

    fn get_state(&mut self, source: TopicPartition) -> &mut PartitionState {
        let states = &mut self.partitions[source.topic_index];
        states.resize(states.len().max(source.partition.index() + 1), PartitionState::default());
        &mut states[source.partition.index()]
    }

    fn list_positions(&self) -> Vec<FetchPosition> {
        let mut positions = Vec::new();
        for (topic_index, states) in self.partitions.iter().enumerate() {
            for (partition, state) in (0..).map(Partition).zip(states) {
                let source = TopicPartition::new(topic_index, partition);
                let Some(next) = state.next else { continue };
                let end = self.get_connection().queue.get_high_watermark(source).or(state.previous_end);
                // That of an earlier assignment is only a lower bound, and cannot show that the end has been reached.
                let end = end.filter(|end| next < *end || !state.is_client_position_stale);
                positions.push(FetchPosition { source, next, end });
            }
        }
        positions
    }

    /// librdkafka fixes the fetch size and wait when a client is created. The old client's prefetched records are discarded.
    #[cold]
    fn replace_connection(&mut self) -> Result<()> {
        let (fetch_bytes, is_paced) = (self.sizer.fetch_bytes, self.pacer.is_paced);
        tracing::debug!(topic = self.config.topics[0].name, fetch_bytes, is_paced, "resizing fetches");
        self.record_client_positions()?;
        let positions = self.list_positions();
        let connection = Connection::open(&self.settings, &self.config, fetch_bytes, is_paced)?;
        self.connection.replace(connection).into_iter().for_each(Connection::close_in_background);
        self.partitions.iter_mut().for_each(Vec::clear);
        positions.iter().for_each(|position| self.get_state(position.source).previous_end = position.end);
        self.assign(&positions.iter().map(|position| (position.source, position.next)).collect::<Vec<_>>())
    }

    fn fill_batch(&mut self, batch: &mut RecordBatch, max_records: usize, mut timeout: Duration) -> Result<()> {
        let queue = &mut self.connection.as_mut().expect("the connection is present until drop").queue;
        let mut failure = None;
        while failure.is_none() && !batch.is_full(max_records) {
            let requested = if timeout.is_zero() { TAKE_COUNT.min(max_records - batch.len()) } else { 1 };
            let mut taken = 0;
            for (source, message) in queue.take(requested, std::mem::take(&mut timeout)) {
                taken += 1;
                let state = source.and_then(|it| self.partitions[it.topic_index].get_mut(it.partition.index()));
                let (Some(source), Some(PartitionState { next: Some(next), is_client_position_stale, .. })) =
                    (source, state)
                else {
                    continue;
                };
                *is_client_position_stale = false;
                let offset = message.offset();
                match (message.error(), message.headers()) {
                    (None, _) if offset < *next => {}
                    (None, Some(headers)) => {
                        *next = offset.next();
                        let (key, value, timestamp) = (message.key(), message.value(), message.timestamp());
                        let record = Record { key, value, headers: &[], timestamp };
                        batch.push_with_headers(&FetchedRecord { source, offset, record }, headers);
                    }
                    (None, None) => {
                        failure = Some((source, offset, Code::BadMessage, "it has over 100,000 headers".to_owned()));
                        break;
                    }
                    // Compaction may have removed the last offsets, which then never arrive.
                    (Some(Code::PartitionEOF), _) => *next = offset.max(*next),
                    (Some(code), _) => {
                        let reason = String::from_utf8_lossy(message.value().unwrap_or_default()).into_owned();
                        failure = Some((source, *next, code, reason));
                        break;
                    }
                }
            }
            if taken < requested {
                break;
            }
        }
        // No record or error may be returned that came from a later topic of the same name.
        self.serve_events()?;
        failure.map_or(Ok(()), |(source, offset, code, reason)| {
            Err(self.classify_fetch_error(source, offset, code, &reason))
        })
    }

    /// After a fetch error the client may skip records, so no error lets this fetcher continue.
    #[cold]
    fn classify_fetch_error(&self, source: TopicPartition, offset: Offset, code: Code, reason: &str) -> Error {
        let (client, partition) = (&self.get_connection().client, source.partition);
        let topic = &self.config.topics[source.topic_index].name;
        let operation = format!("read partition {partition} of \"{topic}\" at offset {offset}");
        match code {
            Code::AutoOffsetReset | Code::OffsetOutOfRange => match client.list_offsets(&[(topic, partition)]) {
                Ok(available) if let Some(truncated_at) = parse_truncation(reason).filter(|end| *end < offset) => {
                    let (topic, available, truncated_at) = (topic.clone(), available[0].clone(), Some(truncated_at));
                    let range = OffsetOutOfRange { topic, partition, requested: offset, available, truncated_at };
                    Error::OffsetOutOfRange(Box::new(range))
                }
                Ok(available) if offset < available[0].start || offset > available[0].end => {
                    Error::out_of_range(topic, partition, offset, available[0].clone())
                }
                _ => client.context().describe_outage(&operation, reason),
            },
            Code::BadMessage | Code::BadCompression | Code::NotImplemented => {
                Error::Fatal(format!("cannot {operation}: {reason}"))
            }
            _ => client.context().describe_outage(&operation, reason),
        }
    }

    fn serve_events(&self) -> Result<()> {
        let (client, topics) = (&self.get_connection().client, &self.config.topics);
        client.poll_rebalance(&self.settings.reader_group, &topics[0].name)?;
        let learned = std::mem::take(&mut client.context().lock_state().learned_topic_ids);
        learned.into_iter().try_for_each(|(name, id)| {
            topics.iter().filter(|topic| topic.name == name).try_for_each(|topic| check_topic_id(topic, id))
        })
    }

    /// Only the client's own position moves past transaction markers and aborted records, and has a leader epoch.
    fn record_client_positions(&mut self) -> Result<()> {
        let client = &self.get_connection().client;
        let list = client.check("read positions", client.position())?;
        for (item, epoch) in list.elements().iter().zip(get_leader_epochs(&list)) {
            let topic_index = self.config.topics.iter().position(|topic| topic.name == item.topic());
            if let (Some(topic_index), Position::Offset(position)) = (topic_index, item.offset())
                && let source = TopicPartition::new(topic_index, Partition(item.partition()))
                && let PartitionState { next: Some(next), is_client_position_stale: false, .. } = self.get_state(source)
            {
                *next = Offset(position).max(*next);
                epoch.into_iter().for_each(|it| self.epochs.entry(source).or_default().insert(Offset(position), it));
            }
        }
        Ok(())
    }

    /// Assigns partitions, and has their leaders compare each offset with its epoch before the first fetch.
    ///
    /// The client does that only in a seek. The pause keeps a fetch from failing first, without the truncation offset.
    fn assign_validated(&self, list: &TopicPartitionList) -> Result<()> {
        let client = &self.get_connection().client;
        client.check("assign partitions", client.pause(list).and_then(|()| client.incremental_assign(list)))?;
        let seek = |time_left| {
            let results = client.seek_partitions(list.clone(), time_left)?;
            results.elements().iter().try_for_each(|partition| partition.error())
        };
        // An assignment is pending until the client has stopped the previous one.
        let is_pending = |error: &KafkaError| error.rdkafka_error_code() == Some(Code::State);
        let sought = retry_until_deadline(REQUEST_TIMEOUT, seek, is_pending);
        client.check("assign partitions", sought.and_then(|()| client.resume(list)))
    }
}

/// The client reports a truncation as a failed offset reset, and gives the offset only in its text.
fn parse_truncation(reason: &str) -> Option<Offset> {
    let (_, rest) = reason.strip_prefix("Partition log truncation")?.split_once("broker end offset is ")?;
    rest.split(' ').next()?.parse().ok().map(Offset)
}

impl Fetcher for KafkaFetcher {
    fn assign(&mut self, positions: &[(TopicPartition, Offset)]) -> Result<()> {
        if positions.is_empty() {
            return Ok(());
        }
        self.unassign(&positions.iter().map(|(source, _)| *source).collect::<Vec<_>>())?;
        for &(source, offset) in positions {
            self.get_connection().queue.forward_partition(source);
            self.get_state(source).next = Some(offset);
        }
        let named = positions.iter().map(|&(source, offset)| (self.name_partition(source), Position::Offset(offset.0)));
        let mut list = build_partition_list(named);
        set_leader_epochs(&mut list, positions.iter().map(|&(source, offset)| self.get_leader_epoch(source, offset)));
        self.assign_validated(&list)?;
        // Stopping a partition clears its forwarding, asynchronously. The client's main thread has done that for any
        // earlier assignment by the time it answers this one.
        positions.iter().for_each(|(source, _)| self.get_connection().queue.forward_partition(*source));
        Ok(())
    }

    fn unassign(&mut self, partitions: &[TopicPartition]) -> Result<()> {
        if partitions.iter().all(|source| self.get_state(*source).next.is_none()) {
            return Ok(());
        }
        self.record_client_positions()?;
        let mut assigned = partitions.to_vec();
        assigned.retain(|source| self.get_state(*source).next.take().is_some());
        assigned.iter().for_each(|source| self.get_state(*source).is_client_position_stale = true);
        let list =
            build_partition_list(assigned.iter().map(|source| (self.name_partition(*source), Position::Invalid)));
        let client = &self.get_connection().client;
        client.check("unassign partitions", client.incremental_unassign(&list))
    }

    fn fetch(&mut self, batch: &mut RecordBatch, max_records: usize, timeout: Duration) -> Result<()> {
        batch.clear();
        self.fill_batch(batch, max_records, timeout)?;
        let queue = &self.connection.as_ref().expect("the connection is present until drop").queue;
        let queue_length = queue.get_length();
        let is_repaced = self.may_pace && self.pacer.observe(Instant::now(), batch.size_bytes(), queue_length);
        let get_lag = || {
            let (source, offset) = batch.get_position(batch.len() - 1);
            let partition_count = self.partitions.iter().flatten().filter(|state| state.next.is_some()).count();
            // One partition stands for all, since asking for each high watermark takes a lock.
            queue.get_high_watermark(source).map_or(0, |end| offset.next().distance_to(end)) * partition_count as u64
        };
        let is_resizable = !batch.is_empty() && self.may_resize;
        let is_resized = is_resizable
            && self.sizer.observe(batch.len(), batch.size_bytes(), queue_length, self.pacer.is_paced, get_lag);
        if is_repaced || is_resized { self.replace_connection() } else { Ok(()) }
    }

    fn get_positions(&mut self) -> Result<Vec<FetchPosition>> {
        self.serve_events()?;
        self.record_client_positions()?;
        Ok(self.list_positions())
    }

    fn restore_leader_epochs(&mut self, positions: &[(TopicPartition, Offset, Option<LeaderEpoch>)]) -> Result<()> {
        let unknown = positions.iter().filter(|(.., epoch)| epoch.is_none());
        let unknown: Vec<_> = unknown.map(|&(source, offset, _)| (self.name_partition(source), offset)).collect();
        let mut current = self.get_connection().client.fetch_leader_epochs(&unknown)?.into_iter();
        for &(source, offset, epoch) in positions {
            if let Some(epoch) = epoch.or_else(|| current.next()?) {
                self.epochs.entry(source).or_default().insert(offset, epoch);
            }
        }
        Ok(())
    }

    fn get_leader_epoch(&self, source: TopicPartition, position: Offset) -> Option<LeaderEpoch> {
        self.epochs.get(&source)?.find_epoch(position)
    }
}

impl Drop for KafkaFetcher {
    fn drop(&mut self) {
        self.connection.take().into_iter().for_each(Connection::close_in_background);
    }
}
