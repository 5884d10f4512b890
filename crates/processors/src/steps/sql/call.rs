//! One input's call to the database, alone or in a batch.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::{Duration, Instant};

use catchment_config::Diagnostic;
use catchment_postgres::{Arguments, Database, Error, ErrorClass, Operation, Rows};
use tokio::sync::Semaphore;

use super::connection::{ConnectionKeys, DEFAULT_MAX_RESULT_BYTES};
use crate::batcher::{BatchLimits, BatchOutcome, Batcher, PendingBatch};
use crate::call_metrics::{CallMetrics, CallResult};
use crate::{Batch, Block, Builder, Context, Halt, Kind, Mapping, Message, Problem, Value};

type BatchResult = Result<(), Arc<Error>>;

pub(super) struct Call {
    database: Arc<Database>,
    /// The `args_mapping` of each statement.
    mappings: Vec<Option<Mapping>>,
    batcher: Option<Batcher<(), Vec<Arguments>, BatchResult>>,
    /// A permit for each connection, so that the wait for one does not count towards the timeout.
    permits: Semaphore,
    metrics: CallMetrics,
}

impl Block for Call {
    async fn run<'a>(&'a self, batch: &mut Batch<'a>, cx: Context<'a>) -> Result<(), Halt<'a>> {
        let siblings = (batch.len() > 1).then(|| cx.messages(batch));
        let mut arguments = Vec::with_capacity(batch.len() * self.mappings.len());
        for entry in cx.iter_within_limits(batch.iter_mut()) {
            let (index, item) = entry?;
            let (cx, length) = (siblings.map_or(cx, |siblings| cx.among(siblings, index)), arguments.len());
            let result = self.mappings.iter().try_for_each(|mapping| {
                evaluate_arguments(mapping.as_ref(), &item.message, &cx).map(|values| arguments.push(values))
            });
            if let Err(problem) = result {
                arguments.truncate(length);
                cx.fail(item, problem)?;
            }
        }
        if arguments.is_empty() {
            return Ok(());
        }
        if cx.is_dry_run() {
            return Err(cx.untested());
        }
        cx.report_call();
        let result = self.call(arguments, &cx).await;
        // Many inputs may wake at once, and the next steps may allocate much.
        cx.reserve_memory(0).await;
        for item in batch.iter_mut().filter(|item| item.failure.is_none()) {
            match result {
                Ok(None) => {}
                Ok(Some(rows)) => item.message = item.message.with_value(cx.arena(), rows),
                Err(problem) => cx.fail(item, problem)?,
            }
        }
        Ok(())
    }
}

impl Call {
    pub fn new(
        keys: &ConnectionKeys<'_>,
        operation: Operation,
        mappings: Vec<Option<Mapping>>,
        limits: Option<BatchLimits>,
        builder: &mut Builder<'_>,
    ) -> Result<Self, Diagnostic> {
        let (dsn, settings) = (keys.parse_dsn(builder)?, keys.parse_pool_settings(builder)?);
        let max_result_bytes = keys.max_result_bytes.map_or(DEFAULT_MAX_RESULT_BYTES, NonZeroUsize::get);
        builder.waits();
        Ok(Self {
            permits: Semaphore::new(settings.max_open),
            database: Database::new(dsn, settings, operation, keys.parse_timeout()?, max_result_bytes),
            mappings,
            // Concurrent transactions that write the same rows would deadlock, and an older row could win.
            batcher: limits.map(|limits| Batcher::new(limits, builder).with_ordering()),
            metrics: CallMetrics::new(builder)?,
        })
    }

    /// Returns the rows, if the statement has a result.
    async fn call<'a>(&self, arguments: Vec<Arguments>, cx: &Context<'a>) -> Result<Option<Value<'a>>, Problem<'a>> {
        let size_bytes = arguments.iter().map(Arguments::get_size_bytes).sum();
        if let Some(batcher) = &self.batcher {
            let send = async |batch: &PendingBatch<_, _>| self.send_batch(batch, cx).await;
            let result = batcher.submit((), arguments, size_bytes, cx, send).await.response;
            return result.map(|()| None).map_err(|error| report_error(&error, cx));
        }
        let permit = cx.acquire_permit(&self.permits, 2 * size_bytes).await;
        let result = self.send(arguments, 1, cx).await;
        // The record whose completion frees memory may be waiting for a permit, or for the breaker.
        drop(permit);
        let Some(rows) = result.map_err(|error| report_error(&error, cx))? else { return Ok(None) };
        cx.report_pass();
        cx.reserve_memory(2 * rows.get_size_bytes()).await;
        rows.decode(cx.arena()).map(Some).map_err(|error| report_error(&error, cx))
    }

    async fn send_batch(
        &self,
        batch: &PendingBatch<Vec<Arguments>, BatchResult>,
        cx: &Context<'_>,
    ) -> BatchOutcome<BatchResult> {
        let _permit = self.permits.acquire().await.expect("the semaphore is never closed");
        let items = batch.list_items();
        let arguments = items.iter().flat_map(|item| item.iter().cloned()).collect();
        let Err(error) = self.send(arguments, items.len(), cx).await else { return BatchOutcome::Completed(Ok(())) };
        let create_outcome = match error.class {
            ErrorClass::Unavailable => BatchOutcome::Completed,
            ErrorClass::Rejected | ErrorClass::TooLarge => BatchOutcome::Rejected,
            ErrorClass::Denied | ErrorClass::Transient | ErrorClass::Timeout => BatchOutcome::Failed,
        };
        // The server's text may quote one member, and must not reach the others.
        let server_message = error.server_message.filter(|_| items.len() == 1);
        create_outcome(Err(Arc::new(Error { server_message, ..error })))
    }

    async fn send(
        &self,
        arguments: Vec<Arguments>,
        record_count: usize,
        cx: &Context<'_>,
    ) -> Result<Option<Rows>, Error> {
        let started_at = Instant::now();
        let result = self.database.call(arguments).await;
        let (call_result, status) = result.as_ref().map_or_else(classify_for_metrics, |_| (CallResult::Success, "ok"));
        self.metrics.record_call(cx, call_result, status, record_count, started_at.elapsed());
        result
    }
}

fn evaluate_arguments<'a>(
    mapping: Option<&'a Mapping>,
    message: &Message<'a>,
    cx: &Context<'a>,
) -> Result<Arguments, Problem<'a>> {
    let value = mapping.map_or_else(|| Ok(Value::array(cx.arena(), [])), |mapping| mapping.query(message, cx))?;
    let describe = || cx.arena().join(&["`args_mapping` must give an array, but gave ", value.described()]);
    let values = value.as_array().ok_or_else(|| Problem::new(Kind::Mapping, describe()))?;
    Ok(Arguments::new(values)?)
}

fn classify_for_metrics(error: &Error) -> (CallResult, &str) {
    let (result, status) = match error.class {
        ErrorClass::Rejected | ErrorClass::TooLarge => (CallResult::Rejected, "error"),
        ErrorClass::Denied | ErrorClass::Transient => (CallResult::Failed, "error"),
        ErrorClass::Timeout => (CallResult::Failed, "timeout"),
        ErrorClass::Unavailable => (CallResult::Failed, "unreachable"),
    };
    (result, error.get_sqlstate().unwrap_or(status))
}

/// Tells the circuit breaker of `error`, and returns it as the record's problem.
pub(super) fn report_error<'a>(error: &Error, cx: &Context<'a>) -> Problem<'a> {
    let (kind, transient) = match error.class {
        ErrorClass::Rejected => (Kind::Database, false),
        ErrorClass::TooLarge => (Kind::Limit, false),
        ErrorClass::Timeout => (Kind::Timeout, true),
        ErrorClass::Denied | ErrorClass::Transient | ErrorClass::Unavailable => (Kind::Database, true),
    };
    let shape = &*cx.arena().bump().alloc_str(&error.summary);
    let message = error.server_message.as_deref().filter(|_| cx.may_quote_responses());
    let what = message.map_or(shape, |message| cx.arena().join(&[shape, ": ", message]));
    let is_access_denied = error.class == ErrorClass::Denied;
    let problem = Problem { shape: Some(shape), transient, is_access_denied, ..Problem::new(kind, what) };
    match error.class {
        ErrorClass::Unavailable => cx.report_outage(&problem, Duration::ZERO),
        _ => cx.report_failed_attempt(&problem, false, Duration::ZERO),
    }
    problem
}
