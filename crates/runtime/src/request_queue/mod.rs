//! The queue between a stage's HTTP listener and its workers.

mod reply;

use std::collections::VecDeque;
use std::sync::{Mutex, MutexGuard, PoisonError};

use catchment_record::now_ms;
use hyper::header::{HeaderName, HeaderValue};
use tokio::sync::{Notify, OwnedSemaphorePermit, oneshot};

pub use reply::{PendingReplies, Reply};

pub struct Request {
    id: u64,
    pub timestamp: i64,
    pub headers: Vec<(HeaderName, HeaderValue)>,
    pub body: Vec<u8>,
    pub reply_sender: oneshot::Sender<Reply>,
    /// It stays with the request, so that a client that disconnects frees no capacity while the body is still held.
    _permit: OwnedSemaphorePermit,
}

#[derive(Default)]
pub struct QueueState {
    last_id: u64,
    /// In the order of their ids.
    pub waiting: VecDeque<Request>,
    /// Why the broker is considered unreachable, if it is.
    pub outage: Option<String>,
}

#[derive(Default)]
pub struct RequestQueue {
    state: Mutex<QueueState>,
    pub has_request: Notify,
}

/// Dropping it removes the request from the queue, unless a worker has taken it.
pub struct QueuedRequest<'a> {
    queue: &'a RequestQueue,
    id: u64,
    pub reply: oneshot::Receiver<Reply>,
}

impl RequestQueue {
    pub fn lock(&self) -> MutexGuard<'_, QueueState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn enqueue(
        &self,
        headers: Vec<(HeaderName, HeaderValue)>,
        body: Vec<u8>,
        permit: OwnedSemaphorePermit,
    ) -> QueuedRequest<'_> {
        let ((reply_sender, reply), mut state) = (oneshot::channel(), self.lock());
        state.last_id += 1;
        let id = state.last_id;
        state.waiting.push_back(Request { id, timestamp: now_ms(), headers, body, reply_sender, _permit: permit });
        self.has_request.notify_one();
        QueuedRequest { queue: self, id, reply }
    }
}

impl QueuedRequest<'_> {
    /// Removes the request, and returns whether that was before any worker took it.
    pub fn cancel(&self) -> bool {
        let waiting = &mut self.queue.lock().waiting;
        waiting.binary_search_by_key(&self.id, |request| request.id).map(|index| waiting.remove(index)).is_ok()
    }
}

impl Drop for QueuedRequest<'_> {
    fn drop(&mut self) {
        self.cancel();
    }
}
