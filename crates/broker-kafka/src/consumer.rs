//! A consumer that closes within a deadline, and the requests that any consumer can make.

use std::collections::HashMap;
use std::ops::{Deref, Range};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::sync::mpsc::channel;
use std::time::{Duration, Instant};

use catchment_broker::{CommittedOffset, Error, Result};
use catchment_record::{LeaderEpoch, Offset, Partition, Topic};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::{Offset as Position, TopicPartitionList};
use tokio::sync::Notify;

use crate::callbacks::{Context, Rebalance};
use crate::connection::{Connected, connect};
use crate::ffi::get_leader_epochs;
use crate::identity::OffsetTagger;
use crate::retry::{REQUEST_TIMEOUT, TRANSACTION_WAIT_TIMEOUT, is_coordinator_changing, retry_until_deadline};
use crate::settings::Config;

/// How long leaving a group may take before it continues in the background.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(3);

pub struct ConsumerClient(Option<Arc<Connected<BaseConsumer<Context>>>>);

pub type NamedPartition<'a> = (&'a str, Partition);

pub fn build_partition_list<'a>(items: impl IntoIterator<Item = (NamedPartition<'a>, Position)>) -> TopicPartitionList {
    let mut list = TopicPartitionList::new();
    for ((topic, partition), position) in items {
        list.add_partition(topic, partition.0).set_offset(position).expect("offsets are never negative");
    }
    list
}

impl ConsumerClient {
    /// `wakeup` is notified when the client has an event to serve.
    pub fn connect(config: &Config, wakeup: Option<&Arc<Notify>>) -> Result<Self> {
        let mut consumer = connect::<BaseConsumer<Context>>(config)?;
        if let Some(wakeup) = wakeup.cloned() {
            consumer.set_event_callback(move || wakeup.notify_one());
        }
        Ok(Self(Some(Arc::new(consumer))))
    }

    pub fn check<T>(&self, operation: &str, result: KafkaResult<T>) -> Result<T> {
        result.map_err(|error| {
            self.context().describe_failure(operation, error.rdkafka_error_code().unwrap_or(Code::Fail), error)
        })
    }

    /// Serves all events and ignores their errors, so it is not for a group member or a fetcher.
    pub fn discard_events(&self) {
        discard_events(self);
    }

    /// Serves events up to the next rebalance. `topic` is any that the client may describe.
    pub fn poll_rebalance(&self, group: &str, topic: &str) -> Result<Option<Rebalance>> {
        loop {
            let event = self.poll(Duration::ZERO);
            if let Some(rebalance) = self.context().lock_state().rebalance.take() {
                return Ok(Some(rebalance));
            }
            match event {
                None if self.context().has_served_event.swap(false, Ordering::Relaxed) => {}
                None => return Ok(None),
                Some(Ok(_)) => return Err(Error::Unavailable("a record arrived outside the fetch queue".to_owned())),
                Some(Err(error)) => self.classify_event(error, group, topic)?,
            }
        }
    }

    fn classify_event(&self, error: KafkaError, group: &str, topic: &str) -> Result<()> {
        match error {
            // Brokers also close idle connections, so check whether they are really unreachable.
            KafkaError::MessageConsumption(Code::AllBrokersDown) => {
                self.check("reach Kafka", self.fetch_metadata(Some(topic), REQUEST_TIMEOUT / 3)).map(drop)
            }
            // The client reconnects and rejoins by itself.
            KafkaError::MessageConsumption(
                Code::BrokerTransportFailure | Code::Resolve | Code::OperationTimedOut | Code::PollExceeded,
            ) => Ok(()),
            KafkaError::MessageConsumption(code @ (Code::InvalidSessionTimeout | Code::InconsistentGroupProtocol)) => {
                Err(Error::Fatal(format!("cannot join the group: {code}; see kafka.properties")))
            }
            // Under KIP-848: the session has ended, and another member has taken the instance id since.
            KafkaError::MessageConsumption(Code::FencedInstanceId) => {
                Err(Error::Fenced("another member of the group has this instance id".to_owned()))
            }
            KafkaError::MessageConsumption(code @ Code::GroupAuthorizationFailed) => {
                Err(self.context().describe_outage(&format!("use group \"{group}\""), code))
            }
            other => Err(self.context().describe_outage("read", other)),
        }
    }

    /// Repeats `request` with growing timeouts, and fails early once the cluster has rejected this client.
    ///
    /// It discards the client's events, so it is not for a group member or a fetcher.
    pub fn request_until_rejected<T>(
        &self,
        operation: &str,
        timeout: Duration,
        request: impl Fn(Duration) -> KafkaResult<T>,
    ) -> Result<T> {
        let attempt = |time_left: Duration| {
            let response = request(time_left.min(timeout - time_left + Duration::from_secs(1)));
            // The reason for a failure is among the events, which also accumulate unless they are served.
            self.discard_events();
            response.inspect(|_| self.context().lock_state().rejection = None)
        };
        let is_retriable = |error: &KafkaError| {
            let is_unanswered =
                matches!(error.rdkafka_error_code(), Some(Code::OperationTimedOut | Code::BrokerTransportFailure));
            self.context().lock_state().rejection.is_none() && (is_unanswered || is_coordinator_changing(error))
        };
        self.check(operation, retry_until_deadline(timeout, attempt, is_retriable))
    }

    /// Makes one request about several partitions, and returns the offset that it gave for each.
    fn query_offsets(
        &self,
        operation: &str,
        partitions: &[NamedPartition<'_>],
        position: Position,
        request: impl FnOnce(TopicPartitionList) -> KafkaResult<TopicPartitionList>,
    ) -> Result<Vec<Option<CommittedOffset>>> {
        if partitions.is_empty() {
            return Ok(Vec::new());
        }
        let list =
            self.check(operation, request(build_partition_list(partitions.iter().map(|named| (*named, position)))))?;
        let elements = list.elements();
        let with_epochs = elements.iter().zip(get_leader_epochs(&list));
        let by_name: HashMap<_, _> = with_epochs.map(|it| ((it.0.topic(), Partition(it.0.partition())), it)).collect();
        let get_offset = |named| {
            let (element, leader_epoch) = by_name[named];
            self.check(operation, element.error())?;
            let offset = element.offset().to_raw().filter(|offset| *offset >= 0).map(Offset);
            Ok(offset.map(|offset| CommittedOffset { offset, metadata: element.metadata().to_owned(), leader_epoch }))
        };
        partitions.iter().map(get_offset).collect()
    }

    /// The group's offsets. A `read_committed` client waits for open transactions that hold some.
    pub fn fetch_committed(&self, partitions: &[(&Topic, Partition)]) -> Result<Vec<Option<CommittedOffset>>> {
        let named: Vec<_> = partitions.iter().map(|(topic, partition)| (topic.name.as_str(), *partition)).collect();
        let committed = self.query_offsets("read the group's offsets", &named, Position::Invalid, |list| {
            let request = |time_left| self.committed_offsets(list.clone(), time_left);
            retry_until_deadline(TRANSACTION_WAIT_TIMEOUT, request, is_coordinator_changing)
        })?;
        let tagger = OffsetTagger::new(self.client())?;
        Ok(committed.into_iter().zip(partitions).map(|(it, (topic, _))| tagger.remove_tag(topic, it?)).collect())
    }

    fn look_up(&self, partitions: &[NamedPartition<'_>], position: Position) -> Result<Vec<Option<CommittedOffset>>> {
        let request = |_| {
            self.query_offsets("look up offsets", partitions, position, |list| {
                let response = self.offsets_for_times(list, REQUEST_TIMEOUT);
                // The client caches a broker's response that a new topic is unknown, and would not request it again.
                if response.as_ref().is_err_and(|error| error.rdkafka_error_code() == Some(Code::UnknownPartition)) {
                    for topic in partitions.chunk_by(|a, b| a.0 == b.0).map(|chunk| chunk[0].0) {
                        _ = self.fetch_metadata(Some(topic), REQUEST_TIMEOUT / 3);
                    }
                }
                response
            })
        };
        // A partition that is new or has just moved has no leader for a moment.
        retry_until_deadline(REQUEST_TIMEOUT, request, |_| true)
    }

    /// Looks up the beginning, the end or a timestamp.
    pub fn find_offsets(&self, partitions: &[NamedPartition<'_>], position: Position) -> Result<Vec<Option<Offset>>> {
        Ok(self.look_up(partitions, position)?.into_iter().map(|found| Some(found?.offset)).collect())
    }

    /// The current leader epoch of each partition whose log reaches the given offset.
    pub fn fetch_leader_epochs(&self, positions: &[(NamedPartition<'_>, Offset)]) -> Result<Vec<Option<LeaderEpoch>>> {
        let ends = self.look_up(&positions.iter().map(|(named, _)| *named).collect::<Vec<_>>(), Position::End)?;
        let ends = ends.into_iter().zip(positions);
        Ok(ends.map(|(end, (_, offset))| end.filter(|end| *offset <= end.offset)?.leader_epoch).collect())
    }

    pub fn list_offsets(&self, partitions: &[NamedPartition<'_>]) -> Result<Vec<Range<Offset>>> {
        let starts = self.find_offsets(partitions, Position::Beginning)?;
        let make_range = |(start, end): (Option<Offset>, Option<Offset>)| match start.zip(end) {
            Some((start, end)) => Ok(start..end),
            None => Err(self.context().describe_outage("look up offsets", "the broker returned none")),
        };
        starts.into_iter().zip(self.find_offsets(partitions, Position::End)?).map(make_range).collect()
    }
}

impl Deref for ConsumerClient {
    type Target = Arc<Connected<BaseConsumer<Context>>>;

    fn deref(&self) -> &Self::Target {
        self.0.as_ref().expect("the consumer is present until drop")
    }
}

impl Drop for ConsumerClient {
    fn drop(&mut self) {
        self.context().is_closing.store(true, Ordering::Relaxed);
        let (consumer, (sender, closed)) = (self.0.take().expect("the consumer is present until drop"), channel());
        // With the cluster unreachable, the wrapper's own drop waits with no deadline. And a call that completes a
        // rebalance never returns if the client terminates meanwhile, so pending rebalances are completed first.
        std::thread::spawn(move || {
            let deadline = Instant::now() + CLOSE_TIMEOUT;
            discard_events(&consumer);
            if consumer.close_queue().is_ok() {
                while !consumer.closed() && Instant::now() < deadline {
                    consumer.poll(Duration::from_millis(2));
                }
            }
            _ = sender.send(());
        });
        _ = closed.recv_timeout(CLOSE_TIMEOUT);
    }
}

fn discard_events(consumer: &BaseConsumer<Context>) {
    let has_served_event = || consumer.context().has_served_event.swap(false, Ordering::Relaxed);
    while consumer.poll(Duration::ZERO).is_some() || has_served_event() {}
}
