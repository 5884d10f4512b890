//! Calls a schema registry without blocking the worker's thread.

use std::sync::Arc;
use std::time::Instant;

use catchment_formats::{LookupError, SchemaCache};
use tokio::sync::{Mutex, oneshot};

use crate::{Context, Kind, Problem};

/// The requests of one step. They run one at a time, so that all records that wait for a schema share one.
pub(crate) struct Lookup {
    pub cache: Arc<SchemaCache>,
    /// The last error of an unavailable registry, and when it occurred. Its lock is held during a request.
    last_outage: Mutex<Option<(Instant, LookupError)>>,
}

impl Lookup {
    pub fn new(cache: Arc<SchemaCache>) -> Self {
        Self { cache, last_outage: Mutex::default() }
    }

    /// Runs the blocking `request`, which must itself return at once if an earlier one has made it needless.
    pub async fn run_request<T: Send + 'static>(
        &self,
        cx: &Context<'_>,
        request: impl FnOnce() -> Result<T, LookupError> + Send + 'static,
    ) -> Result<T, LookupError> {
        let create_error = |reason: &str| LookupError::Unavailable { reason: reason.to_owned(), retry_after: None };
        if cx.is_dry_run() {
            // A dry run cannot await. One that has a monitor is a probe on the worker's thread.
            return if cx.get_monitor().is_none() { request() } else { Err(create_error("the schema is not cached")) };
        }
        cx.report_call();
        let queued_at = Instant::now();
        let mut last_outage = self.last_outage.lock().await;
        if let Some((_, error)) = last_outage.as_ref().filter(|(failed_at, _)| *failed_at > queued_at) {
            return Err(error.clone());
        }
        let (sender, receiver) = oneshot::channel();
        spawn_request(move || drop(sender.send(request())));
        let result = receiver.await.unwrap_or_else(|_| Err(create_error("the thread that fetches schemas failed")));
        if let Err(error @ LookupError::Unavailable { .. }) = &result {
            *last_outage = Some((Instant::now(), error.clone()));
        }
        result
    }
}

/// Drops `request` if no thread can be started. A runtime would wait for its own blocking threads at shutdown.
pub(super) fn spawn_request(request: impl FnOnce() + Send + 'static) {
    drop(std::thread::Builder::new().name("schema-registry".to_owned()).spawn(request));
}

/// Makes the circuit breaker hold the record, even while records with cached schemas pass the step.
///
/// `shape` replaces the text of `error` in logs, if that quotes the record.
#[cold]
pub(super) fn report_outage<'a>(error: &LookupError, shape: Option<&'a str>, cx: &Context<'a>) -> Problem<'a> {
    let problem =
        Problem { transient: true, is_outage: true, shape, ..Problem::display(Kind::Http, error, cx.arena()) };
    let retry_after = if let LookupError::Unavailable { retry_after, .. } = error { *retry_after } else { None };
    cx.report_outage(&problem, retry_after.unwrap_or_default());
    problem
}
