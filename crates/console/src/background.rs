//! A cached value that is refreshed in the background, and only when it is requested.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

const MIN_REFRESH_INTERVAL: Duration = Duration::from_millis(500);
const MAX_REFRESH_INTERVAL: Duration = Duration::from_secs(5);
/// Within those bounds, the interval is this multiple of the duration of the last refresh.
const INTERVAL_FACTOR: u32 = 4;

pub struct BackgroundCache<T>(Mutex<CacheState<T>>);

struct CacheState<T> {
    cached: Cached<T>,
    is_refreshing: bool,
    expires_at: Option<Instant>,
}

pub struct Cached<T> {
    /// From the last successful refresh.
    pub value: Option<Arc<T>>,
    /// Present if the last refresh failed.
    pub error: Option<String>,
}

impl<T> Default for BackgroundCache<T> {
    fn default() -> Self {
        let cached = Cached { value: None, error: None };
        Self(Mutex::new(CacheState { cached, is_refreshing: false, expires_at: None }))
    }
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs `task` on a blocking thread, and passes its result to `on_complete`. A panic becomes an error.
pub fn spawn_background<T>(
    task: impl FnOnce() -> Result<T, String> + Send + 'static,
    on_complete: impl FnOnce(Result<T, String>) + Send + 'static,
) {
    let on_panic = |_| Err("a console task panicked; see the node's log".to_owned());
    tokio::task::spawn_blocking(move || on_complete(catch_unwind(AssertUnwindSafe(task)).unwrap_or_else(on_panic)));
}

impl<T: Send + Sync + 'static> BackgroundCache<T> {
    /// Returns the cached value without blocking. If it has expired, starts `refresh` with that value.
    pub fn get(
        self: &Arc<Self>,
        refresh: impl FnOnce(Option<Arc<T>>) -> Result<T, String> + Send + 'static,
    ) -> Cached<T> {
        let (mut state, now) = (lock(&self.0), Instant::now());
        if !state.is_refreshing && state.expires_at.is_none_or(|time| time <= now) {
            state.is_refreshing = true;
            let (cache, previous) = (Arc::clone(self), state.cached.value.clone());
            spawn_background(|| refresh(previous), move |result| cache.store_result(result, now));
        }
        Cached { value: state.cached.value.clone(), error: state.cached.error.clone() }
    }

    /// Makes the next [`Self::get`] start a refresh.
    pub fn invalidate(&self) {
        lock(&self.0).expires_at = None;
    }

    fn store_result(&self, result: Result<T, String>, started_at: Instant) {
        let mut state = lock(&self.0);
        match result {
            Ok(value) => state.cached = Cached { value: Some(Arc::new(value)), error: None },
            Err(error) => state.cached.error = Some(error),
        }
        let interval = (started_at.elapsed() * INTERVAL_FACTOR).clamp(MIN_REFRESH_INTERVAL, MAX_REFRESH_INTERVAL);
        (state.is_refreshing, state.expires_at) = (false, Some(Instant::now() + interval));
    }
}
