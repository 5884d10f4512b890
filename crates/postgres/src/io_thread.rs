//! The thread that drives all connections of the process.
//!
//! A worker's runtime stalls while it blocks on the broker. On that runtime, an open transaction would keep its locks
//! meanwhile, and no other worker could use the connection.

use std::sync::LazyLock;

use tokio::runtime::{Builder, Handle};
use tokio::task::AbortHandle;

use crate::error::Error;

static RUNTIME: LazyLock<std::io::Result<Handle>> = LazyLock::new(|| {
    let runtime = Builder::new_current_thread().enable_all().build()?;
    let handle = runtime.handle().clone();
    let thread = std::thread::Builder::new().name("postgres".to_owned());
    thread.spawn(move || runtime.block_on(std::future::pending::<()>())).map(|_| handle)
});

pub(crate) struct AbortOnDrop(pub AbortHandle);

impl Drop for AbortOnDrop {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// Runs `work` on the I/O thread. Dropping the returned future cancels `work`.
pub(crate) async fn run_on_io_thread<T: Send + 'static>(
    work: impl Future<Output = Result<T, Error>> + Send + 'static,
) -> Result<T, Error> {
    let runtime = RUNTIME.as_ref().map_err(|error| Error::unavailable(format!("cannot start a thread: {error}")))?;
    let task = runtime.spawn(work);
    let _guard = AbortOnDrop(task.abort_handle());
    task.await.unwrap_or_else(|_| Err(Error::rejected("the PostgreSQL driver panicked".to_owned())))
}
