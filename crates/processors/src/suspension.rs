//! Time in which an input waits for memory. It does not count towards any timeout.

use std::cell::Cell;
use std::pin::pin;
use std::time::Duration;

use tokio::time::Instant;

/// While the input is suspended, a timeout is checked no more often than this.
const MIN_TIMER: Duration = Duration::from_millis(10);

#[derive(Default)]
pub(crate) struct SuspensionClock {
    elapsed: Cell<Duration>,
    /// How many of the input's records are suspended, and since when any has been.
    ongoing: Cell<Option<(usize, Instant)>>,
}

/// Dropping it ends the suspension.
pub(crate) struct Suspension<'a>(&'a SuspensionClock);

impl SuspensionClock {
    pub fn suspend(&self) -> Suspension<'_> {
        self.ongoing.update(|ongoing| Some(ongoing.map_or((1, Instant::now()), |(count, since)| (count + 1, since))));
        Suspension(self)
    }

    fn get_total(&self) -> Duration {
        self.elapsed.get() + self.ongoing.get().map_or(Duration::ZERO, |(_, since)| since.elapsed())
    }

    /// Returns `None` if `work` has not completed in `limit`, not counting suspensions.
    pub async fn timeout<T>(&self, limit: Duration, work: impl Future<Output = T>) -> Option<T> {
        let (started, suspended_before) = (Instant::now(), self.get_total());
        let (mut work, mut timer) = (pin!(work), limit);
        loop {
            if let Ok(result) = tokio::time::timeout(timer, &mut work).await {
                return Some(result);
            }
            let active = started.elapsed().saturating_sub(self.get_total() - suspended_before);
            timer = limit.checked_sub(active).filter(|left| !left.is_zero())?.max(MIN_TIMER);
        }
    }
}

impl Drop for Suspension<'_> {
    fn drop(&mut self) {
        match self.0.ongoing.take() {
            Some((1, since)) => self.0.elapsed.update(|elapsed| elapsed + since.elapsed()),
            ongoing => self.0.ongoing.set(ongoing.map(|(count, since)| (count - 1, since))),
        }
    }
}
