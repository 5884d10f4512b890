//! Gathers the calls of concurrent records into one request, and bisects a request that fails.
//!
//! There is no background task. One member's execution sends the batch, and another takes over if it is cancelled. The
//! task runs one record of a key at a time, so neither a batch nor its concurrent halves can reorder a key.

use std::collections::{BTreeMap, HashMap};
use std::future::poll_fn;
use std::hash::Hash;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, Weak};
use std::task::{Poll, Waker};
use std::thread::{self, ThreadId};
use std::time::Duration;

use catchment_config::{Diagnostic, Spanned};
use tokio::sync::{Notify, OnceCell};

use crate::{Builder, Context, SharedFailure};

/// A task resumes fetching once it has fewer buffered records than this, so a larger batch might never fill.
const MAX_COUNT: usize = 4096;
/// How many full batches a worker may have in flight, up to [`MAX_COUNT`] records.
const CONCURRENT_BATCHES: usize = 8;

#[derive(Clone, Copy)]
pub(crate) struct BatchLimits {
    pub count: usize,
    /// An item that is larger is sent alone.
    pub byte_size: usize,
    /// How long a batch waits to fill. With zero it is sent once no more records are ready.
    pub period: Duration,
}

impl BatchLimits {
    /// Zero selects the default, since Redpanda Connect writes it for a limit that is not set.
    pub fn parse(
        count: Option<Spanned<usize>>,
        byte_size: Option<usize>,
        period: Option<catchment_config::Duration>,
    ) -> Result<Self, Diagnostic> {
        if let Some(count) = count.as_ref().filter(|count| count.value > MAX_COUNT) {
            let message = format!("`count` is {}, but a batch has at most {MAX_COUNT} records", count.value);
            return Err(Diagnostic::at(&count.span, message).help("lower `count`"));
        }
        Ok(Self {
            count: count.map(|count| count.value).filter(|count| *count > 0).unwrap_or(100),
            byte_size: byte_size.filter(|bytes| *bytes > 0).unwrap_or(1 << 20),
            period: period.unwrap_or_default().0,
        })
    }
}

/// The result of sending a batch. A record that was sent alone gets the response in each case.
pub(crate) enum BatchOutcome<R> {
    /// A success, or a failure that no record can have caused. Every member gets it.
    Completed(R),
    /// A permanent failure. The batch is bisected.
    Rejected(R),
    /// A transient failure. Every member gets it, unless [`PendingBatch::is_split_on_failure`].
    Failed(R),
}

pub(crate) struct BatchResponse<R> {
    pub response: R,
    /// The record's index in the last result of [`PendingBatch::list_items`].
    pub index: usize,
}

struct Member<I> {
    item: Arc<I>,
    /// Rises in the order of submission.
    rank: u64,
    /// Its index in the last request that carried it.
    index: AtomicUsize,
    failure_handling: FailureHandling,
    /// Set if its requests are sent one at a time.
    queue: OnceLock<Arc<SendQueue>>,
}

/// What a transient failure means for a member.
#[derive(Clone, Copy, PartialEq, Eq)]
enum FailureHandling {
    /// The circuit breaker holds the record, so it may share the failure of its batch.
    Hold,
    /// The record is held already, and the circuit breaker needs the result of a request of its own.
    Judge,
    /// The failure reaches a catch or settles the record.
    Final,
}

impl<I> Member<I> {
    /// Does nothing if it is in a queue already.
    fn join_queue(&self, queue: &Arc<SendQueue>) {
        if self.queue.set(Arc::clone(queue)).is_ok() {
            lock(&queue.ranks).insert(self.rank, None);
        }
    }
}

impl<I> Drop for Member<I> {
    fn drop(&mut self) {
        if let Some(queue) = self.queue.get() {
            let mut ranks = lock(&queue.ranks);
            // A batch that waited under this rank now has another first member.
            let wakers = [ranks.remove(&self.rank).flatten(), ranks.values_mut().next().and_then(Option::take)];
            drop(ranks);
            wakers.into_iter().flatten().for_each(Waker::wake);
        }
    }
}

/// Members of one thread that have no response yet, and are sent oldest first.
#[derive(Default)]
struct SendQueue {
    /// A batch waits under the rank of its first member, so that a response wakes only the next batch.
    ranks: Mutex<BTreeMap<u64, Option<Waker>>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

struct BatchState<I> {
    /// Each is owned by its record's execution, so that a cancelled record is never sent afterwards.
    members: Vec<Weak<Member<I>>>,
    size_bytes: usize,
    is_closed: bool,
}

enum Resolution<I, R> {
    /// With the failure, if it is transient and several members get it.
    Response(R, Option<SharedFailure>),
    /// The members from `middle_rank` on belong to the second half.
    Split { middle_rank: u64, halves: [Arc<PendingBatch<I, R>>; 2] },
}

pub(crate) struct PendingBatch<I, R> {
    state: Mutex<BatchState<I>>,
    /// Ends the wait for `period`.
    flush: Notify,
    resolution: OnceCell<Resolution<I, R>>,
}

impl<I, R> PendingBatch<I, R> {
    fn new(members: Vec<Weak<Member<I>>>, is_closed: bool) -> Arc<Self> {
        let state = Mutex::new(BatchState { members, size_bytes: 0, is_closed });
        Arc::new(Self { state, flush: Notify::new(), resolution: OnceCell::new() })
    }

    fn lock(&self) -> MutexGuard<'_, BatchState<I>> {
        lock(&self.state)
    }

    /// Closes the batch, and returns the items of the records that are not cancelled. Call it before each attempt.
    pub fn list_items(&self) -> Vec<Arc<I>> {
        let mut state = self.lock();
        state.is_closed = true;
        state.members.retain(|member| member.strong_count() > 0);
        let members = state.members.iter().filter_map(Weak::upgrade).enumerate();
        let number_item = |(index, member): (usize, Arc<Member<I>>)| {
            member.index.store(index, Ordering::Relaxed);
            Arc::clone(&member.item)
        };
        members.map(number_item).collect()
    }

    /// Whether [`BatchOutcome::Failed`] bisects the batch, because some member must not share another record's failure.
    pub fn is_split_on_failure(&self) -> bool {
        let members = &self.lock().members;
        members.len() > 1
            && members.iter().filter_map(Weak::upgrade).any(|member| member.failure_handling != FailureHandling::Hold)
    }

    /// If the batch has a held record, makes its halves go one at a time. Each request is then evidence for the
    /// circuit breaker about the records that have failed before it.
    fn serialize_halves(&self) {
        let members: Vec<_> = self.lock().members.iter().filter_map(Weak::upgrade).collect();
        if members.iter().any(|member| member.failure_handling == FailureHandling::Judge) {
            let queue = Arc::default();
            members.iter().for_each(|member| member.join_queue(&queue));
        }
    }

    /// Returns `false` if the batch is closed, or `member` does not fit.
    fn try_add(&self, member: &Arc<Member<I>>, item_bytes: usize, limits: &BatchLimits) -> bool {
        let mut state = self.lock();
        let fits = state.members.is_empty() || state.size_bytes + item_bytes <= limits.byte_size;
        let is_added = fits && !state.is_closed;
        if is_added {
            state.members.push(Arc::downgrade(member));
            state.size_bytes += item_bytes;
        }
        if !is_added || state.members.len() >= limits.count || state.size_bytes >= limits.byte_size {
            state.is_closed = true;
            self.flush.notify_one();
        }
        is_added
    }

    async fn wait_until_ready(&self, period: Duration) {
        if !period.is_zero() && !self.lock().is_closed {
            _ = tokio::time::timeout(period, self.flush.notified()).await;
        }
        // The worker starts every record that is ready before it yields to the runtime.
        let get_open_count = || Some(self.lock()).filter(|state| !state.is_closed).map(|state| state.members.len());
        let mut previous_count = 0;
        while let Some(count) = get_open_count().filter(|count| *count > previous_count) {
            previous_count = count;
            tokio::task::yield_now().await;
        }
    }

    /// Waits until this batch has the oldest member of `queue`.
    async fn wait_until_first(&self, queue: &SendQueue) {
        let get_first_rank = || self.lock().members.iter().find_map(Weak::upgrade).map(|member| member.rank);
        poll_fn(|context| {
            let (first_rank, mut ranks) = (get_first_rank(), lock(&queue.ranks));
            let Some(rank) = first_rank.filter(|rank| ranks.keys().next() != Some(rank)) else {
                return Poll::Ready(());
            };
            ranks.insert(rank, Some(context.waker().clone()));
            Poll::Pending
        })
        .await;
    }

    fn resolve(&self, outcome: BatchOutcome<R>) -> Resolution<I, R> {
        self.lock().is_closed = true;
        let member_count = self.lock().members.len();
        match outcome {
            BatchOutcome::Rejected(_) if member_count > 1 => self.split(),
            BatchOutcome::Failed(_) if self.is_split_on_failure() => {
                self.serialize_halves();
                self.split()
            }
            BatchOutcome::Failed(response) if member_count > 1 => {
                Resolution::Response(response, Some(SharedFailure::new(member_count)))
            }
            BatchOutcome::Completed(response) | BatchOutcome::Rejected(response) | BatchOutcome::Failed(response) => {
                Resolution::Response(response, None)
            }
        }
    }

    fn split(&self) -> Resolution<I, R> {
        let middle = self.list_items().len() / 2;
        let state = self.lock();
        let halves = [&state.members[..middle], &state.members[middle..]].map(|half| Self::new(half.to_vec(), true));
        let middle_member = state.members[middle].upgrade().expect("a record is cancelled only on this thread");
        Resolution::Split { middle_rank: middle_member.rank, halves }
    }
}

/// The latest batch and the queue of each thread and key. A batch that spanned workers would stall while one of them commits.
type LatestBatches<K, I, R> = HashMap<(ThreadId, K), (Weak<PendingBatch<I, R>>, Weak<SendQueue>)>;

/// Batches the items `I` that have equal keys `K`, and gives each record a response `R`.
pub(crate) struct Batcher<K, I, R> {
    limits: BatchLimits,
    is_ordered: bool,
    next_rank: AtomicU64,
    latest: Mutex<LatestBatches<K, I, R>>,
}

impl<K: Eq + Hash, I, R: Clone> Batcher<K, I, R> {
    pub fn new(limits: BatchLimits, builder: &mut Builder<'_>) -> Self {
        builder.uses.concurrency = builder.uses.concurrency.max(MAX_COUNT.min(CONCURRENT_BATCHES * limits.count));
        Self { limits, is_ordered: false, next_rank: AtomicU64::new(0), latest: Mutex::default() }
    }

    /// Makes each worker send one request at a time for each key, with the oldest records first, also while it bisects.
    #[must_use]
    pub fn with_ordering(self) -> Self {
        Self { is_ordered: true, ..self }
    }

    /// Adds `item` to a batch, and waits for the response.
    ///
    /// `send` is called for each batch that this record sends on behalf of all members. It must not wait for memory,
    /// since the one record that may exceed the budget can be another member.
    pub async fn submit(
        &self,
        key: K,
        item: I,
        item_bytes: usize,
        cx: &Context<'_>,
        mut send: impl AsyncFnMut(&PendingBatch<I, R>) -> BatchOutcome<R>,
    ) -> BatchResponse<R> {
        // The item, and its copy in the request.
        cx.reserve_memory(2 * item_bytes).await;
        let (monitor, step) = (cx.get_monitor(), cx.get_step_id());
        let failure_handling = match monitor {
            Some(monitor) if monitor.is_held_at(step) => FailureHandling::Judge,
            _ if cx.is_transient_failure_final() => FailureHandling::Final,
            _ => FailureHandling::Hold,
        };
        let (member, mut batch) = self.add_member(key, item, item_bytes, failure_handling);
        if failure_handling == FailureHandling::Judge || monitor.is_some_and(|monitor| monitor.is_blocking_others()) {
            batch.flush.notify_one();
        }
        loop {
            // Its future is large and only one member runs it, so it is boxed.
            let mut send_batch = async || {
                batch.wait_until_ready(self.limits.period).await;
                if let Some(queue) = member.queue.get() {
                    batch.wait_until_first(queue).await;
                }
                cx.report_call();
                batch.resolve(send(&batch).await)
            };
            let resolution = batch.resolution.get_or_init(|| Box::pin(send_batch())).await;
            let (rank, index) = (member.rank, member.index.load(Ordering::Relaxed));
            let half = match resolution {
                Resolution::Response(response, shared_failure) => {
                    if let Some((monitor, failure)) = monitor.zip(shared_failure.clone()) {
                        monitor.share_failure(step, failure);
                    }
                    return BatchResponse { response: response.clone(), index };
                }
                Resolution::Split { middle_rank, halves } => Arc::clone(&halves[usize::from(rank >= *middle_rank)]),
            };
            batch = half;
        }
    }

    fn add_member(
        &self,
        key: K,
        item: I,
        item_bytes: usize,
        failure_handling: FailureHandling,
    ) -> (Arc<Member<I>>, Arc<PendingBatch<I, R>>) {
        let mut latest = lock(&self.latest);
        // A key may come from a record, so those of finished batches are removed before the map grows.
        if latest.len() == latest.capacity() {
            latest.retain(|_, (batch, queue)| batch.strong_count() + queue.strong_count() > 0);
            let live_count = latest.len();
            latest.reserve(live_count);
        }
        let (latest_batch, latest_queue) = latest.entry((thread::current().id(), key)).or_default();
        let rank = self.next_rank.fetch_add(1, Ordering::Relaxed);
        let (item, index, queue) = (Arc::new(item), AtomicUsize::new(0), OnceLock::new());
        let member = Arc::new(Member { item, rank, index, failure_handling, queue });
        if self.is_ordered {
            let queue = latest_queue.upgrade().unwrap_or_default();
            member.join_queue(&queue);
            *latest_queue = Arc::downgrade(&queue);
        }
        let open_batch = latest_batch.upgrade().filter(|batch| batch.try_add(&member, item_bytes, &self.limits));
        let batch = open_batch.unwrap_or_else(|| {
            let batch = PendingBatch::new(Vec::new(), false);
            batch.try_add(&member, item_bytes, &self.limits);
            *latest_batch = Arc::downgrade(&batch);
            batch
        });
        (member, batch)
    }
}
