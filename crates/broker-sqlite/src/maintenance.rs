//! A thread that repeats one task on the log, such as retention or compaction.

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError, Sender, TryRecvError};
use std::time::Duration;

use catchment_broker::{Error, Result};
use parking_lot::Mutex;

use crate::directory::DataDirectory;

/// Its second argument returns whether the task should end early.
pub type MaintenanceTask = fn(&DataDirectory, &dyn Fn() -> bool) -> Result<()>;

/// Dropping it ends the thread.
pub struct MaintenanceThread {
    _guard: Sender<()>,
    last_error: Arc<Mutex<Option<Error>>>,
}

impl MaintenanceThread {
    /// `operation` names the task in errors.
    pub fn start(
        directory: &Arc<DataDirectory>,
        operation: &'static str,
        interval: Duration,
        task: MaintenanceTask,
    ) -> Self {
        let ((guard, dropped), last_error) = (mpsc::channel(), Arc::new(Mutex::new(None)));
        let (directory, shared_error) = (Arc::clone(directory), Arc::clone(&last_error));
        std::thread::spawn(move || {
            while dropped.recv_timeout(interval) == Err(RecvTimeoutError::Timeout) {
                let error = task(&directory, &|| dropped.try_recv() == Err(TryRecvError::Disconnected)).err();
                *shared_error.lock() = error.map(|error| Error::Unavailable(format!("cannot {operation}: {error}")));
            }
        });
        Self { _guard: guard, last_error }
    }

    /// Present if the last round failed.
    pub fn get_error(&self) -> Option<Error> {
        self.last_error.lock().clone()
    }
}
