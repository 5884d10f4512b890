//! The transactional producer.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use catchment_broker::{Error, GroupOffsets, ProducerConfig, Result, TransactionalProducer, add_or_replace_topic};
use catchment_record::{Offset, Partition, Partitioning, Record, Topic, TopicPartition, now_ms};
use rdkafka::error::RDKafkaErrorCode as Code;
use tokio::sync::Notify;

use crate::committer::{Committer, PendingCommit};
use crate::connection::connect;
use crate::drain::{BULK_BYTES, wait_for_empty_queue, wait_for_queue_space};
use crate::errors::{ErrorClass, get_error_class};
use crate::ffi::NativeProducer;
use crate::retry::REQUEST_TIMEOUT;
use crate::send_window::SendWindow;
use crate::settings::{Config, Settings, get_max_partition_count};
use crate::transaction::{classify_code, describe_rejection, request};

/// A throttled transaction is aborted when it cannot end this long before its timeout.
const TIMEOUT_MARGIN: Duration = Duration::from_secs(2);
/// The most that throttling extends the transaction timeout to.
const MAX_EXTENDED_TIMEOUT: Duration = Duration::from_secs(60);
/// A commit flushes each partition that was written, and writes a marker to it.
const EXTENSION_PER_PARTITION: Duration = Duration::from_millis(1);
/// Reading the queue's length takes a lock, so it is compared with the send window once for this many bytes.
const WINDOW_CHECK_BYTES: usize = 256 << 10;

pub struct KafkaProducer {
    settings: Arc<Settings>,
    native: Arc<NativeProducer>,
    committer: Committer,
    pending_commit: Option<PendingCommit>,
    wakeup: Arc<Notify>,
    client_config: Config,
    /// The configured transaction timeout, while a quota has extended it.
    original_timeout: Option<Duration>,
    topics: Vec<Topic>,
    /// For each topic, the largest record that the client can send. Above the topic's limit, it compresses with zstd.
    max_record_sizes: Vec<usize>,
    is_fenced_by_group: bool,
    reports_offsets: bool,
    /// By topic index. A topic that was added later is not tracked.
    is_tracked: Vec<bool>,
    committed_ends: BTreeMap<TopicPartition, Offset>,
    is_transaction_open: bool,
    /// The open transaction, or else the last one.
    transaction: Transaction,
    send_window: SendWindow,
    /// The next transaction begins no sooner.
    ready_time: Instant,
}

#[derive(Default)]
struct Transaction {
    record_count: usize,
    byte_count: usize,
    started_at: Option<Instant>,
    /// Present under a quota.
    max_bytes: Option<usize>,
    /// When it must have ended. It is taken once the quota limiter has been told of the end.
    deadline: Option<Instant>,
    /// Whether the client was given up, because it is muted until after the deadline.
    is_abandoned: bool,
}

/// Creates a client. Its new producer epoch makes the broker abort the open transaction of an earlier one with the
/// same id, and reject all its requests. Also returns the largest record that it can send to each topic.
fn open_client(settings: &Settings, config: &Config, topics: &[Topic]) -> Result<(Arc<NativeProducer>, Vec<usize>)> {
    let (mut config, oversized) = (config.clone(), settings.lock_oversized_topics().clone());
    let get_max_size = |topic: &Topic| oversized.get(&topic.name).map_or(0, |size| *size).max(topic.max_record_bytes);
    let max_record_sizes: Vec<_> = topics.iter().map(get_max_size).collect();
    max_record_sizes.iter().for_each(|size| _ = config.fit_record(*size));
    let mut native = NativeProducer::new(connect(&config)?);
    for (topic, max_size) in topics.iter().zip(&max_record_sizes) {
        native.add_topic(&topic.name, *max_size > topic.max_record_bytes)?;
    }
    // With a broker already known, the client finds its coordinator at once instead of on a timer.
    for topic in topics {
        let metadata = native.producer.get_client().fetch_metadata(Some(&topic.name), REQUEST_TIMEOUT);
        metadata.map_err(|error| native.get_context().describe_outage("reach Kafka", error))?;
    }
    request(&native, "start transactions", |time_left| native.producer.init_transactions(time_left))?;
    Ok((Arc::new(native), max_record_sizes))
}

/// How long the broker may need to write the markers of a commit whose EndTxn took `latency`.
///
/// A transaction that begins sooner gets CONCURRENT_TRANSACTIONS, and the client then waits a fixed 20 ms. Under a
/// backlog that time goes into filling the queue, but in light traffic it would delay every record.
fn estimate_marker_delay(latency: Duration) -> Duration {
    (Duration::from_millis(1) + 3 * latency).min(Duration::from_millis(10))
}

impl KafkaProducer {
    pub fn open(settings: &Arc<Settings>, config: &ProducerConfig) -> Result<Self> {
        let client_config = settings.get_producer_config(config);
        let (native, max_record_sizes) = open_client(settings, &client_config, &config.topics)?;
        Ok(Self {
            settings: Arc::clone(settings),
            native,
            committer: Committer::start(Arc::clone(&config.wakeup)),
            pending_commit: None,
            wakeup: Arc::clone(&config.wakeup),
            client_config,
            original_timeout: None,
            topics: config.topics.clone(),
            max_record_sizes,
            is_fenced_by_group: config.is_fenced_by_group,
            reports_offsets: config.reports_offsets,
            is_tracked: (0..config.topics.len()).map(|index| config.tracked_topics.contains(&index)).collect(),
            committed_ends: BTreeMap::new(),
            is_transaction_open: false,
            transaction: Transaction::default(),
            send_window: SendWindow::default(),
            ready_time: Instant::now(),
        })
    }

    fn replace_client(&mut self) -> Result<()> {
        (self.native, self.max_record_sizes) = open_client(&self.settings, &self.client_config, &self.topics)?;
        Ok(())
    }

    #[inline]
    fn ensure_transaction(&mut self) -> Result<()> {
        if self.is_transaction_open { Ok(()) } else { self.begin_transaction() }
    }

    fn begin_transaction(&mut self) -> Result<()> {
        assert!(self.pending_commit.is_none(), "a transaction begins only after the last commit has completed");
        std::thread::sleep(self.ready_time.saturating_duration_since(Instant::now()));
        // The client lacks KIP-890, so all its transactions share an epoch. A delayed EndTxn of the last one would
        // commit whatever part of this one had been written when it arrived, and delayed offsets would replace its own.
        let has_resent_request = self.native.get_context().has_resent_request();
        let restored_timeout = self.original_timeout.take_if(|_| !self.settings.quota_limiter.is_limiting());
        restored_timeout.into_iter().for_each(|timeout| self.client_config.set_transaction_timeout(timeout));
        if has_resent_request || restored_timeout.is_some() {
            self.replace_client()?;
            // Another producer may have held the id meanwhile, and only a group's generation would show it.
            if !self.is_fenced_by_group {
                let reason = "the producer was replaced, after a request that was sent twice or after a quota";
                return Err(Error::TransactionAbortable(reason.to_owned()));
            }
        }
        self.native.get_context().clear_transaction_state();
        self.native.get_context().reports_offsets.store(self.reports_offsets, Ordering::Relaxed);
        request(&self.native, "begin a transaction", |_| self.native.producer.begin_transaction())?;
        let (now, timeout) = (Instant::now(), self.client_config.get_transaction_timeout());
        self.is_transaction_open = true;
        self.transaction = Transaction {
            started_at: Some(now),
            max_bytes: self.settings.quota_limiter.begin_transaction(now),
            deadline: Some(now + timeout - TIMEOUT_MARGIN.min(timeout / 2)),
            ..Transaction::default()
        };
        Ok(())
    }

    /// Tells the quota limiter what the transaction has delivered, unless it has been told. Returns the throttle time.
    fn report_transaction_end(&mut self) -> Duration {
        let Transaction { record_count, byte_count, max_bytes, .. } = self.transaction;
        let throttle_time = self.native.get_context().lock_state().max_throttle_time;
        if self.transaction.deadline.take().is_some() {
            let delivered_count = record_count.saturating_sub(self.native.producer.get_queue_length());
            let delivered_bytes = byte_count / record_count.max(1) * delivered_count;
            let limiter = &self.settings.quota_limiter;
            limiter.end_transaction(Instant::now(), max_bytes.is_some(), delivered_bytes, throttle_time);
        }
        throttle_time
    }

    fn is_muted_past_deadline(&self) -> bool {
        let muted_until = self.native.get_context().lock_state().muted_until;
        muted_until.zip(self.transaction.deadline).is_some_and(|(muted_until, deadline)| muted_until > deadline)
    }

    /// Gives up a transaction that would time out. Its client cannot abort it, since that waits for muted requests.
    #[cold]
    fn abandon_throttled(&mut self) -> Error {
        let throttle_ms = self.report_transaction_end().as_millis();
        self.native.get_context().is_closing.store(true, Ordering::Relaxed);
        self.native.producer.purge();
        (self.transaction.is_abandoned, self.is_transaction_open) = (true, true);
        let timeout = self.client_config.get_transaction_timeout();
        if self.transaction.max_bytes.is_some() && timeout < MAX_EXTENDED_TIMEOUT {
            // It was small already. One record may be all that the quota allows in several seconds.
            self.original_timeout.get_or_insert(timeout);
            self.client_config.set_transaction_timeout((2 * timeout).min(MAX_EXTENDED_TIMEOUT));
        }
        let reason = format!("a quota on the broker throttled a transaction for {throttle_ms} ms");
        tracing::warn!("{reason}, so it is aborted and sent again at a lower rate");
        Error::TransactionAbortable(reason)
    }

    fn wait_for_commit(&mut self, timeout: Duration) -> Result<bool> {
        let Some(pending) = &mut self.pending_commit else { return Ok(true) };
        let Some(result) = pending.wait_for_result(timeout) else {
            if self.is_muted_past_deadline() && self.pending_commit.take_if(|pending| pending.try_cancel()).is_some() {
                self.committer = Committer::start(Arc::clone(&self.wakeup));
                return Err(self.abandon_throttled());
            }
            return Ok(false);
        };
        (self.pending_commit, self.is_transaction_open) = (None, result.is_err());
        self.report_transaction_end();
        let latency = result.map_err(|error| self.check_compression(error))?;
        self.committed_ends.append(&mut self.native.get_context().lock_state().delivered_ends);
        let (byte_count, timeout) = (self.transaction.byte_count, self.client_config.get_transaction_timeout());
        self.transaction.started_at.iter().for_each(|at| self.send_window.observe(byte_count, at.elapsed(), timeout));
        if byte_count <= BULK_BYTES {
            self.ready_time = Instant::now() + estimate_marker_delay(latency);
        }
        Ok(true)
    }

    /// It judges the queue by the transaction's average record. After a failure the next write finds the cause.
    #[cold]
    fn wait_for_send_window(&self) {
        let record_bytes = (self.transaction.byte_count / self.transaction.record_count).max(1);
        let max_length = self.send_window.get_max_queued_bytes() / record_bytes;
        while self.native.producer.get_queue_length() > max_length
            && wait_for_queue_space(&self.native, || self.is_muted_past_deadline())
        {}
    }

    /// Handles a record that is too large for the client. A client's limits and a topic handle's codec are fixed, so
    /// the record needs the new client that an abort creates.
    #[cold]
    fn prepare_for_oversized(&self, topic_index: usize, record: &Record<'_>) -> Error {
        let topic = &self.topics[topic_index];
        if let Err(refusal) = topic.check_compressed_record(record, now_ms()) {
            return describe_rejection(&topic.name, refusal);
        }
        let mut oversized = self.settings.lock_oversized_topics();
        let max_size = oversized.entry(topic.name.clone()).or_default();
        *max_size = record.size().next_power_of_two().max(*max_size);
        Error::TransactionAbortable(format!("a record fits topic \"{}\" only with zstd compression", topic.name))
    }

    /// A broker that lacks zstd refuses only the oversized records for which it was chosen.
    fn check_compression(&self, error: Error) -> Error {
        match self.native.get_context().lock_state().failed_delivery.clone() {
            Some((name, cause))
                if cause.code == Code::UnsupportedCompressionType
                    && self.settings.lock_oversized_topics().remove(&name).is_some() =>
            {
                describe_rejection(&name, cause)
            }
            _ => error,
        }
    }

    #[cold]
    fn classify_send_error(&mut self, topic_index: usize, code: Code) -> Error {
        if self.is_muted_past_deadline() {
            return self.abandon_throttled();
        }
        let name = &self.topics[topic_index].name;
        if get_error_class(code) == ErrorClass::Record {
            return describe_rejection(name, code);
        }
        // The cause is an earlier record, whose failure may not have been reported yet.
        self.native.producer.flush(REQUEST_TIMEOUT);
        self.check_compression(classify_code(&self.native, &format!("write to \"{name}\""), code))
    }
}

impl TransactionalProducer for KafkaProducer {
    #[inline]
    fn send(&mut self, topic_index: usize, partitioning: Partitioning, record: &Record<'_>) -> Result<()> {
        self.ensure_transaction()?;
        let partition = match partitioning {
            Partitioning::Fixed(partition) => Some(partition.0),
            Partitioning::ByKey { fallback } => {
                record.key.is_none().then(|| (fallback as usize % self.topics[topic_index].partitions) as i32)
            }
        };
        let size = record.size();
        if size > self.max_record_sizes[topic_index] {
            return Err(self.prepare_for_oversized(topic_index, record));
        }
        self.transaction.byte_count += size;
        self.transaction.record_count += 1;
        if self.transaction.byte_count % WINDOW_CHECK_BYTES < size {
            self.wait_for_send_window();
        }
        let is_tracked = self.is_tracked.get(topic_index) == Some(&true);
        loop {
            match self.native.send(topic_index, partition, record, is_tracked) {
                Err(Code::QueueFull) if wait_for_queue_space(&self.native, || self.is_muted_past_deadline()) => {}
                result => return result.map_err(|code| self.classify_send_error(topic_index, code)),
            }
        }
    }

    fn add_topic(&mut self, topic: &Topic) -> Result<usize> {
        let index = add_or_replace_topic(&mut self.topics, topic);
        if self.client_config.fit_topic(topic) {
            // A client's limits are fixed. Aborting creates a new one, provided that there is a transaction to abort.
            self.ensure_transaction()?;
            return Err(Error::TransactionAbortable("a new topic needs a producer with other limits".to_owned()));
        }
        if index == self.max_record_sizes.len() {
            let native = Arc::get_mut(&mut self.native).expect("the client is shared only while a commit is in flight");
            native.add_topic(&topic.name, false)?;
            self.max_record_sizes.push(0);
        }
        self.max_record_sizes[index] = self.max_record_sizes[index].max(topic.max_record_bytes);
        Ok(index)
    }

    fn flush(&mut self) -> Result<Vec<(Partition, Offset)>> {
        let is_drained = wait_for_empty_queue(&self.native, || self.is_muted_past_deadline());
        if !is_drained && self.is_muted_past_deadline() {
            return Err(self.abandon_throttled());
        }
        if !is_drained || self.native.get_context().lock_state().failed_delivery.is_some() {
            return Err(self.check_compression(classify_code(&self.native, "write", Code::OperationTimedOut)));
        }
        Ok(std::mem::take(&mut self.native.get_context().lock_state().delivered_offsets))
    }

    fn start_commit(&mut self, offsets: Option<GroupOffsets>) -> Result<()> {
        if offsets.is_some() {
            self.ensure_transaction()?;
        }
        if std::mem::take(&mut self.is_transaction_open) {
            let is_bulk = self.transaction.byte_count > BULK_BYTES;
            self.pending_commit = Some(self.committer.start_commit(&self.native, offsets, is_bulk));
        }
        Ok(())
    }

    fn poll_commit(&mut self) -> Result<bool> {
        self.wait_for_commit(Duration::ZERO)
    }

    fn finish_commit(&mut self) -> Result<()> {
        while !self.wait_for_commit(Duration::from_millis(200))? {}
        Ok(())
    }

    fn abort(&mut self) -> Result<()> {
        if !std::mem::take(&mut self.is_transaction_open) {
            return Ok(());
        }
        self.report_transaction_end();
        if !self.transaction.is_abandoned {
            let aborted = request(&self.native, "abort", |time_left| self.native.producer.abort_transaction(time_left));
            // Whatever failed, the caller must not continue with a transaction that is still open.
            aborted.map_err(|error| match error {
                Error::RecordRejected(reason) | Error::TransactionAbortable(reason) => {
                    Error::Unavailable(format!("cannot abort after: {reason}"))
                }
                other => other,
            })?;
        }
        // No request of the aborted transaction may arrive in the next. The client may also have lost count of its
        // sequence numbers when it purged its queue.
        self.replace_client()
    }

    fn get_committed_end(&self, topic_index: usize, partition: Partition) -> Option<Offset> {
        self.committed_ends.get(&TopicPartition::new(topic_index, partition)).copied()
    }

    #[inline]
    fn is_full(&self) -> bool {
        if self.is_transaction_open {
            return self.transaction.max_bytes.is_some_and(|max_bytes| self.transaction.byte_count >= max_bytes);
        }
        let limiter = &self.settings.quota_limiter;
        let is_waiting = |now| limiter.get_ready_time(now).is_some_and(|ready_time| ready_time > now);
        limiter.is_limiting() && (self.pending_commit.is_some() || is_waiting(Instant::now()))
    }

    fn get_transaction_extension(&self) -> Duration {
        let partition_count = get_max_partition_count(&self.topics);
        let marker_duration = EXTENSION_PER_PARTITION.saturating_mul(partition_count as u32);
        let extension = self.settings.round_trip.get_transaction_extension() + marker_duration;
        extension.min(self.client_config.get_transaction_timeout() / 8)
    }

    fn get_commit_window_bytes(&self) -> usize {
        self.settings.round_trip.get_window_bytes().saturating_mul(2).min(self.send_window.get_max_staged_bytes())
    }

    fn get_ready_time(&self) -> Option<Instant> {
        let limiter = &self.settings.quota_limiter;
        let limited_until = limiter.is_limiting().then(|| limiter.get_ready_time(Instant::now())).flatten();
        limited_until.max(Some(self.ready_time))
    }
}

impl Drop for KafkaProducer {
    fn drop(&mut self) {
        // An open transaction blocks every `read_committed` consumer of its partitions until it times out.
        let timeout = Duration::from_secs(2);
        _ = self.wait_for_commit(timeout);
        self.report_transaction_end();
        if self.is_transaction_open
            && let Err(failure) = self.native.producer.abort_transaction(timeout)
        {
            tracing::debug!(error = %failure.error, "left a transaction for the broker to abort");
        }
    }
}
