//! Chooses the connections to close when slow clients occupy the capacity that others need.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tokio::sync::Notify;

/// A body that arrives more slowly than this counts as stalled.
const MIN_BYTES_PER_SECOND: f64 = 16_384.0;
/// A connection is closed in favour of a new one only after it has stalled for this long.
const MIN_STALL_DURATION: Duration = Duration::from_millis(500);

struct Connection {
    /// Since when the server has waited for the client. `None` while the client waits for the server.
    stalled_since: Option<Instant>,
    /// The length so far of a body that is incomplete.
    body_bytes: usize,
    eviction: Arc<Notify>,
}

#[derive(Default)]
struct State {
    connections: HashMap<u64, Connection>,
    last_id: u64,
    /// The sum over all connections.
    body_bytes: usize,
}

impl State {
    fn remove(&mut self, id: u64) -> Option<Connection> {
        self.connections.remove(&id).inspect(|connection| self.body_bytes -= connection.body_bytes)
    }

    /// Evicts the connection that has stalled longest among those that match, and returns whether there was one.
    fn evict_slowest(&mut self, is_candidate: impl Fn(&Connection) -> bool) -> bool {
        let candidates = self.connections.iter().filter(|(_, connection)| is_candidate(connection));
        let slowest = candidates.filter_map(|(id, connection)| Some((connection.stalled_since?, *id))).min();
        slowest.and_then(|(_, id)| self.remove(id)).inspect(|connection| connection.eviction.notify_one()).is_some()
    }
}

pub struct ConnectionTracker {
    state: Mutex<State>,
    max_connections: usize,
    /// The limit on the sum of incomplete bodies.
    max_body_bytes: usize,
}

/// One connection's entry in the tracker. Dropping it removes the entry.
pub struct ConnectionSlot {
    tracker: Arc<ConnectionTracker>,
    id: u64,
    /// Notified when the connection must close. It has no queued request then.
    pub eviction: Arc<Notify>,
}

impl ConnectionTracker {
    pub fn new(max_connections: usize, max_body_bytes: usize) -> Arc<Self> {
        Arc::new(Self { state: Mutex::default(), max_connections, max_body_bytes })
    }

    fn lock_state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns `None` if there are `max_connections` and none has stalled for [`MIN_STALL_DURATION`].
    pub fn try_add(self: &Arc<Self>) -> Option<ConnectionSlot> {
        let mut state = self.lock_state();
        let has_stalled = |it: &Connection| it.stalled_since.is_some_and(|at| at.elapsed() >= MIN_STALL_DURATION);
        if state.connections.len() >= self.max_connections && !state.evict_slowest(has_stalled) {
            return None;
        }
        state.last_id += 1;
        let (id, eviction) = (state.last_id, Arc::new(Notify::new()));
        let connection =
            Connection { stalled_since: Some(Instant::now()), body_bytes: 0, eviction: Arc::clone(&eviction) };
        state.connections.insert(id, connection);
        Some(ConnectionSlot { tracker: Arc::clone(self), id, eviction })
    }
}

impl ConnectionSlot {
    /// Begins a new phase, with no incomplete body. Returns `false` if the connection has been evicted.
    fn reset(&self, stalled_since: Option<Instant>) -> bool {
        let state = &mut *self.tracker.lock_state();
        let Some(connection) = state.connections.get_mut(&self.id) else { return false };
        connection.stalled_since = stalled_since;
        state.body_bytes -= std::mem::take(&mut connection.body_bytes);
        true
    }

    /// The server now waits for a body, for the client to read a response, or for the next request.
    pub fn set_waiting_for_client(&self) {
        self.reset(Some(Instant::now()));
    }

    /// Protects a connection whose request is complete from eviction. Returns `false` if it is too late.
    pub fn try_protect(&self) -> bool {
        self.reset(None)
    }

    /// Counts a chunk of the body, and evicts the slowest uploads while their sum exceeds the limit.
    pub fn add_body_bytes(&self, byte_count: usize) {
        let state = &mut *self.tracker.lock_state();
        let Some(connection) = state.connections.get_mut(&self.id) else { return };
        let credit = Duration::from_secs_f64(byte_count as f64 / MIN_BYTES_PER_SECOND);
        connection.stalled_since = connection.stalled_since.map(|at| Instant::now().min(at + credit));
        connection.body_bytes += byte_count;
        state.body_bytes += byte_count;
        while state.body_bytes > self.tracker.max_body_bytes && state.evict_slowest(|it| it.body_bytes > 0) {}
    }
}

impl Drop for ConnectionSlot {
    fn drop(&mut self) {
        self.tracker.lock_state().remove(self.id);
    }
}
