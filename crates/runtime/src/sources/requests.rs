//! Presents HTTP requests as one partition, and answers each once its offset is committed.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use catchment_broker::{
    Broker, CommittedOffset, Error, FetchPosition, Fetcher, GroupEvent, GroupGeneration, GroupMember, GroupOffsets,
    ProducerConfig, Result, TransactionalProducer,
};
use catchment_record::{FetchedRecord, Header, Offset, Partitioning, Record, RecordBatch, Topic, TopicPartition};
use tokio::sync::Notify;
use tokio::task::JoinSet;

use super::clients::Clients;
use crate::request_queue::{PendingReplies, Reply, Request, RequestQueue};

struct RequestSource {
    producer: Box<dyn TransactionalProducer>,
    queue: Arc<RequestQueue>,
    replies: PendingReplies,
    /// The requests that this worker has taken and not answered. The first has the offset `committed`.
    unanswered: VecDeque<Request>,
    committed: Offset,
    /// The offset that the commit in flight reaches.
    committing: Option<Offset>,
    /// The next offset to fetch, unless fetching is paused.
    next: Option<Offset>,
    is_assigned: bool,
    /// Spreads records with no key over the partitions, a transaction at a time.
    commit_count: u32,
    _notifier: JoinSet<()>,
}

pub fn open_requests(broker: &dyn Broker, queue: &Arc<RequestQueue>, config: ProducerConfig) -> Result<Clients> {
    // Offsets start at random, so that faults from different workers and runs do not seem to be of one request. They
    // stay exact in a reader whose numbers are doubles.
    let committed = Offset((uuid::Uuid::new_v4().as_u64_pair().1 % (1 << 52)) as i64);
    let (mut notifier, replies) = (JoinSet::new(), PendingReplies::default());
    notifier.spawn(forward_notifications(Arc::clone(queue), Arc::clone(&config.wakeup)));
    let source = RequestSource {
        producer: broker.open_producer(&config)?,
        queue: Arc::clone(queue),
        replies: replies.clone(),
        unanswered: VecDeque::new(),
        committed,
        committing: None,
        next: None,
        is_assigned: false,
        commit_count: 0,
        _notifier: notifier,
    };
    Ok(Clients::from_source(source, Some(replies), config.wakeup))
}

/// The queue wakes one of the stage's workers for each request, while a producer must wake its own.
async fn forward_notifications(queue: Arc<RequestQueue>, wakeup: Arc<Notify>) {
    loop {
        queue.has_request.notified().await;
        wakeup.notify_one();
    }
}

impl RequestSource {
    fn answer_committed(&mut self) {
        let Some(end) = self.committing.take() else { return };
        for request in self.unanswered.drain(..self.committed.distance_to(end) as usize) {
            // This fails only if the client has stopped waiting.
            _ = request
                .reply_sender
                .send(self.replies.remove(self.committed).expect("a committed request has settled"));
            self.committed = self.committed.next();
        }
    }
}

impl GroupMember for RequestSource {
    fn poll(&mut self) -> Result<Option<GroupEvent>> {
        self.queue.lock().outage.clone().map_or(Ok(()), |reason| Err(Error::Unavailable(reason)))?;
        let committed = CommittedOffset::new(self.committed);
        let is_first = !std::mem::replace(&mut self.is_assigned, true);
        Ok(is_first.then(|| GroupEvent::Assigned(vec![(TopicPartition::default(), Some(committed))])))
    }

    fn get_generation(&self) -> GroupGeneration {
        Arc::new(())
    }
}

impl Fetcher for RequestSource {
    fn assign(&mut self, positions: &[(TopicPartition, Offset)]) -> Result<()> {
        positions.iter().for_each(|(_, offset)| self.next = Some(*offset));
        Ok(())
    }

    fn unassign(&mut self, partitions: &[TopicPartition]) -> Result<()> {
        self.next.take_if(|_| !partitions.is_empty());
        Ok(())
    }

    fn fetch(&mut self, batch: &mut RecordBatch, max_records: usize, _: Duration) -> Result<()> {
        batch.clear();
        while let Some(offset) = self.next.filter(|_| !batch.is_full(max_records)) {
            let index = self.committed.distance_to(offset) as usize;
            if index == self.unanswered.len() {
                self.unanswered.extend(self.queue.lock().waiting.pop_front());
            }
            let Some(Request { timestamp, headers, body, .. }) = self.unanswered.get(index) else { break };
            let record = Record { key: None, value: Some(body), headers: &[], timestamp: *timestamp };
            let headers =
                headers.iter().map(|(name, value)| Header { name: name.as_ref(), value: Some(value.as_ref()) });
            batch.push_with_headers(&FetchedRecord { source: TopicPartition::default(), offset, record }, headers);
            self.next = Some(offset.next());
        }
        Ok(())
    }

    fn get_positions(&mut self) -> Result<Vec<FetchPosition>> {
        let end = Some(Offset(self.committed.0 + (self.unanswered.len() + self.queue.lock().waiting.len()) as i64));
        Ok(Vec::from_iter(self.next.map(|next| FetchPosition { source: TopicPartition::default(), next, end })))
    }
}

impl TransactionalProducer for RequestSource {
    fn send(&mut self, topic_index: usize, _: Partitioning, record: &Record<'_>) -> Result<()> {
        self.producer.send(topic_index, Partitioning::ByKey { fallback: self.commit_count }, record)
    }

    fn add_topic(&mut self, topic: &Topic) -> Result<usize> {
        self.producer.add_topic(topic)
    }

    fn start_commit(&mut self, offsets: Option<GroupOffsets>) -> Result<()> {
        self.committing = offsets.map(|group| group.offsets[0].1.offset);
        self.commit_count = self.commit_count.wrapping_add(self.committing.is_some().into());
        self.producer.start_commit(None)
    }

    fn poll_commit(&mut self) -> Result<bool> {
        self.producer.poll_commit().inspect(|is_done| _ = is_done.then(|| self.answer_committed()))
    }

    fn finish_commit(&mut self) -> Result<()> {
        self.producer.finish_commit().map(|()| self.answer_committed())
    }

    fn abort(&mut self) -> Result<()> {
        self.producer.abort()?;
        self.committing = None;
        self.replies.clear();
        Ok(())
    }

    fn is_full(&self) -> bool {
        self.producer.is_full()
    }

    fn get_ready_time(&self) -> Option<Instant> {
        self.producer.get_ready_time()
    }
}

impl Drop for RequestSource {
    fn drop(&mut self) {
        let in_doubt_count = self.committing.map_or(0, |end| self.committed.distance_to(end)) as usize;
        for (index, request) in self.unanswered.drain(..).enumerate() {
            _ = request.reply_sender.send(match index < in_doubt_count {
                true => Reply::unknown("the broker did not confirm the commit"),
                false => Reply::unavailable("the stage halted before it could commit the request"),
            });
        }
    }
}
