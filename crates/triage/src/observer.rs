//! Progress, confirmation and cancellation of long operations.

use std::time::{Duration, Instant};

use serde::Serialize;

use crate::error::{Error, Result};

const CANCELLATION_POLL_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Phase {
    /// Scanning the fault topic, without changing anything.
    Reading,
    /// Scanning the source for later records with the same keys.
    Checking,
    Testing,
    Replaying,
    Discarding,
    /// Waiting for the stage to settle the replayed records.
    Waiting,
}

/// The progress of one phase on one stage, in offsets.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Progress<'a> {
    pub phase: Phase,
    pub stage: &'a str,
    pub done: u64,
    pub total: u64,
}

/// `()` is an observer that does nothing.
pub trait ProgressObserver {
    /// Called for each batch of records, so it must be cheap.
    fn on_progress(&mut self, _: Progress<'_>) {}

    /// Called at least as often. Cancellation does not undo committed transactions.
    fn is_cancelled(&self) -> bool {
        false
    }

    /// Whether to call [`Self::confirm`], which may need an extra scan.
    fn needs_confirmation(&self) -> bool {
        false
    }

    /// Returns whether to continue. Nothing has been changed or fenced yet.
    fn confirm(&mut self, _fault_count: u64) -> bool {
        true
    }
}

impl ProgressObserver for () {}

/// Reports the progress of one phase on one stage.
pub(crate) struct ProgressReporter<'o> {
    observer: &'o mut dyn ProgressObserver,
    phase: Phase,
    stage: &'o str,
}

impl<'o> ProgressReporter<'o> {
    pub fn new(observer: &'o mut dyn ProgressObserver, phase: Phase, stage: &'o str) -> Self {
        Self { observer, phase, stage }
    }

    /// Fails if the operation is cancelled.
    pub fn report(&mut self, done: u64, total: u64) -> Result<()> {
        self.observer.on_progress(Progress { phase: self.phase, stage: self.stage, done, total });
        check_cancelled(self.observer)
    }
}

pub(crate) fn check_cancelled(observer: &dyn ProgressObserver) -> Result<()> {
    if observer.is_cancelled() { Err(Error::Cancelled) } else { Ok(()) }
}

pub(crate) fn request_confirmation(observer: &mut dyn ProgressObserver, fault_count: u64) -> Result<()> {
    let is_declined = fault_count > 0 && observer.needs_confirmation() && !observer.confirm(fault_count);
    if is_declined { Err(Error::Cancelled) } else { Ok(()) }
}

pub(crate) fn sleep_unless_cancelled(observer: &dyn ProgressObserver, duration: Duration) -> Result<()> {
    let started_at = Instant::now();
    while let Some(remaining) = duration.checked_sub(started_at.elapsed()) {
        check_cancelled(observer)?;
        std::thread::sleep(remaining.min(CANCELLATION_POLL_INTERVAL));
    }
    check_cancelled(observer)
}
