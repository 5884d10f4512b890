//! Commits transactions on a thread of its own, so that the worker can fetch and process meanwhile.
//!
//! It also bounds `send_offsets_to_transaction`, which ignores its timeout while it looks for the group's coordinator,
//! and may stop looking after a lost connection. The worker then abandons this thread.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::time::{Duration, Instant};

use catchment_broker::{GroupOffsets, Result};
use rdkafka::error::RDKafkaErrorCode as Code;
use tokio::sync::Notify;

use crate::drain::drain_queue;
use crate::ffi::NativeProducer;
use crate::retry::REQUEST_TIMEOUT;
use crate::transaction::{classify_code, request, send_offsets};

const METADATA_INTERVAL: Duration = Duration::from_secs(1);

struct CommitRequest {
    native: Arc<NativeProducer>,
    offsets: Option<GroupOffsets>,
    is_bulk: bool,
    progress: Sender<CommitProgress>,
    is_decided: Arc<AtomicBool>,
}

enum CommitProgress {
    OffsetsSent,
    /// With the latency of EndTxn.
    Completed(Result<Duration>),
}

/// Its thread ends with it, once the last commit has returned.
pub struct Committer(Sender<CommitRequest>);

pub struct PendingCommit {
    native: Arc<NativeProducer>,
    progress: Receiver<CommitProgress>,
    /// Present until the offsets have been sent.
    offsets_started_at: Option<Instant>,
    /// Set by whichever comes first: the thread, before it sends EndTxn, or a cancellation.
    is_decided: Arc<AtomicBool>,
}

impl Committer {
    pub fn start(wakeup: Arc<Notify>) -> Self {
        let (sender, requests) = channel::<CommitRequest>();
        std::thread::spawn(move || {
            for CommitRequest { native, offsets, is_bulk, progress, is_decided } in requests {
                let sent = offsets.map_or(Ok(()), |offsets| send_offsets(&native, &offsets));
                // The worker no longer listens if it has cancelled this commit.
                _ = progress.send(CommitProgress::OffsetsSent);
                let result = sent.and_then(|()| end_transaction(&native, is_bulk, &is_decided));
                drop(native);
                _ = progress.send(CommitProgress::Completed(result));
                wakeup.notify_one();
            }
        });
        Self(sender)
    }

    pub fn start_commit(
        &self,
        native: &Arc<NativeProducer>,
        offsets: Option<GroupOffsets>,
        is_bulk: bool,
    ) -> PendingCommit {
        let ((sender, progress), is_decided) = (channel(), Arc::new(AtomicBool::new(false)));
        let pending = PendingCommit {
            native: Arc::clone(native),
            progress,
            offsets_started_at: Some(Instant::now()),
            is_decided: Arc::clone(&is_decided),
        };
        _ = self.0.send(CommitRequest { native: Arc::clone(native), offsets, is_bulk, progress: sender, is_decided });
        pending
    }
}

fn end_transaction(native: &NativeProducer, is_bulk: bool, is_decided: &AtomicBool) -> Result<Duration> {
    let is_delivered = drain_queue(native, is_bulk) && native.get_context().lock_state().failed_delivery.is_none();
    if !is_delivered || is_decided.swap(true, Ordering::AcqRel) {
        return Err(classify_code(native, "write", Code::OperationTimedOut));
    }
    let started = Instant::now();
    request(native, "commit", |time_left| native.producer.commit_transaction(time_left))?;
    Ok(started.elapsed())
}

impl PendingCommit {
    /// Waits up to `timeout` for the result, which holds the latency of EndTxn.
    pub fn wait_for_result(&mut self, timeout: Duration) -> Option<Result<Duration>> {
        loop {
            let is_overdue = |started_at| self.native.has_timed_out(started_at, REQUEST_TIMEOUT);
            match self.progress.recv_timeout(timeout) {
                Ok(CommitProgress::OffsetsSent) => self.offsets_started_at = None,
                Ok(CommitProgress::Completed(result)) => return Some(result),
                Err(RecvTimeoutError::Timeout) if !self.offsets_started_at.is_some_and(is_overdue) => return None,
                Err(_) => {
                    self.try_cancel();
                    return Some(Err(classify_code(&self.native, "commit offsets", Code::OperationTimedOut)));
                }
            }
        }
    }

    /// Returns whether EndTxn will never be sent. The committer's thread may then be blocked, and is of no more use.
    pub fn try_cancel(&self) -> bool {
        if self.is_decided.swap(true, Ordering::AcqRel) {
            return false;
        }
        // A producer cannot be freed during a call. It looks for the coordinator again whenever it connects to a
        // broker, so metadata is requested until the call has returned.
        let native = Arc::clone(&self.native);
        std::thread::spawn(move || {
            while Arc::strong_count(&native) > 1 {
                std::thread::sleep(METADATA_INTERVAL);
                _ = native.producer.get_client().fetch_metadata(None, METADATA_INTERVAL);
            }
        });
        true
    }
}
