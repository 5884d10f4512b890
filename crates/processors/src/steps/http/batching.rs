//! Sends the records that are in flight together, in one request.

use std::cell::Cell;
use std::sync::Arc;

use catchment_config::{Diagnostic, Later, Spanned, Text};
use reqwest::Url;
use reqwest::header::{HeaderName, HeaderValue};
use schemars::JsonSchema;
use serde::Deserialize;

use super::batch_format::BatchFormat;
use super::call::{Call, Payload};
use super::error::CallError;
use super::exchange::{BufferedResponse, Request};
use crate::batcher::{BatchLimits, BatchOutcome, BatchResponse, Batcher, PendingBatch};
use crate::{Builder, Context, Flow, Message, Problem, WaitingProcessor};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct BatchingKeys {
    /// The most records in one request, up to 4,096.
    #[schemars(extend("default" = 100))]
    count: Option<Spanned<usize>>,
    /// The most bytes of records in one request. A larger record is sent alone.
    #[schemars(extend("default" = 1 << 20))]
    byte_size: Option<usize>,
    /// The longest that a batch waits to fill. With zero, it is sent once no more records are ready.
    #[schemars(extend("default" = "0s"))]
    period: Option<Later<Text>>,
    /// How the records make a body. `lines` ends each with a line feed, and `concatenate` adds nothing.
    #[schemars(extend("default" = "json_array"))]
    format: Option<Spanned<BatchFormat>>,
    /// Replaces each record with its element of the response, which has the same format and order. Otherwise the
    /// records keep their content.
    #[serde(default)]
    split_response: bool,
    /// Makes each worker send one batch at a time to each URL, oldest first.
    #[serde(default)]
    ordered: bool,
}

/// Only requests that differ in nothing but their bodies can be joined.
type BatchKey = (Url, Vec<(HeaderName, HeaderValue)>);
type SharedResult = Arc<Result<SharedResponse, CallError>>;

struct SharedResponse {
    /// Its body is empty after a success.
    response: BufferedResponse<'static>,
    /// The request as it was sent, with a token that the response may echo.
    request: Request,
    /// Each record's content, under `split_response`.
    elements: Vec<Vec<u8>>,
}

pub(super) struct BatchedCall {
    call: Call,
    batcher: Batcher<BatchKey, Vec<u8>, SharedResult>,
    format: BatchFormat,
    splits_response: bool,
}

impl BatchedCall {
    pub fn compile(call: Call, batching: &Later<BatchingKeys>, builder: &mut Builder<'_>) -> Result<Self, Diagnostic> {
        batching.node.refuse_keys(&[
            ("check", "remove it: a batch ends by `count`, `byte_size` or `period`"),
            ("jitter", "remove it"),
            ("processors", "put steps before this one, and choose how records are joined with `format`"),
        ])?;
        if !call.has_body() {
            let message = format!("a {} request has no body, so it cannot carry a batch", call.method);
            return Err(batching.node.error(message).help("remove `batching`, or set `verb` to POST or PUT"));
        }
        let keys = batching.parse()?;
        let format = keys.format.as_ref().map(|format| format.value).unwrap_or_default();
        if let Some(format) = keys.format.filter(|_| format == BatchFormat::Concatenate && keys.split_response) {
            let message = "`split_response` cannot split a response in the format `concatenate`";
            return Err(Diagnostic::at(&format.span, message).help("use `json_array` or `lines`"));
        }
        let period = match keys.period {
            Some(period) if !period.parse()?.as_str().is_empty() => Some(period.node.parse()?),
            _ => None,
        };
        let batcher = Batcher::new(BatchLimits::parse(keys.count, keys.byte_size, period)?, builder);
        let batcher = if keys.ordered { batcher.with_ordering() } else { batcher };
        Ok(Self { call, batcher, format, splits_response: keys.split_response })
    }

    async fn send_batch<'a>(
        &self,
        request: &mut Request,
        batch: &PendingBatch<Vec<u8>, SharedResult>,
        cx: &Context<'a>,
    ) -> BatchOutcome<SharedResult> {
        let payload = BatchPayload { step: self, batch, record_count: Cell::new(0) };
        let response = match self.call.send_with_retries(request, &payload, cx).await {
            Ok(response) => response,
            Err(error) if !error.may_depend_on_body() => return BatchOutcome::Completed(Arc::new(Err(error))),
            Err(error) if error.is_transient() => return BatchOutcome::Failed(Arc::new(Err(error))),
            Err(error) => return BatchOutcome::Rejected(Arc::new(Err(error))),
        };
        let BufferedResponse { status, headers, body } = response;
        let create_result = |body: Vec<u8>, elements| {
            let response = BufferedResponse { status, headers, body: body.into() };
            Arc::new(Ok(SharedResponse { response, request: request.clone(), elements }))
        };
        if !self.call.statuses.is_success(status) {
            let result = create_result(body.into_owned(), Vec::new());
            let is_transient = self.call.statuses.describe(status, cx).transient;
            return if is_transient { BatchOutcome::Failed(result) } else { BatchOutcome::Rejected(result) };
        }
        // The server has accepted the records, so a response that cannot be split is no reason to send them again.
        BatchOutcome::Completed(
            match self.splits_response.then(|| self.format.split_response(&body, payload.record_count.get())) {
                Some(Err(what)) => Arc::new(Err(CallError::Permanent(what))),
                elements => create_result(Vec::new(), elements.and_then(Result::ok).unwrap_or_default()),
            },
        )
    }
}

impl WaitingProcessor for BatchedCall {
    async fn process<'a>(&'a self, message: &mut Message<'a>, cx: &Context<'a>) -> Result<Flow<'a>, Problem<'a>> {
        let mut request = self.call.build_request(message, self.format.get_content_type(), cx)?;
        let content = self.format.encode_record(message, cx)?;
        let headers = request.headers.iter().map(|(name, value)| (name.clone(), value.clone())).collect();
        let key = (request.url.clone(), headers);
        let send = async |batch: &PendingBatch<_, _>| self.send_batch(&mut request, batch, cx).await;
        let BatchResponse { response, index } =
            self.batcher.submit(key, content.to_vec(), content.len(), cx, send).await;
        let result = (*response).as_ref();
        self.call.report_failure(result.map(|shared| &shared.response), cx);
        let sent_request = result.map_or(&request, |shared| &shared.request);
        self.call.apply_result(result.map(|shared| &shared.response), sent_request, message, cx)?;
        if let Some(element) = result.ok().and_then(|shared| shared.elements.get(index)) {
            *message = message.with_bytes(cx.arena(), cx.arena().bump().alloc_slice_copy(element));
        }
        Ok(Flow::Keep)
    }
}

struct BatchPayload<'p> {
    step: &'p BatchedCall,
    batch: &'p PendingBatch<Vec<u8>, SharedResult>,
    /// That of the last attempt.
    record_count: Cell<usize>,
}

impl Payload for BatchPayload<'_> {
    fn build_body(&self) -> (Option<Vec<u8>>, usize) {
        let items = self.batch.list_items();
        let records: Vec<_> = items.iter().map(|item| item.as_slice()).collect();
        self.record_count.set(records.len());
        (Some(self.step.format.join_records(&records)), records.len())
    }

    fn get_bytes_to_reserve(&self) -> Option<usize> {
        None
    }

    fn is_response_used(&self) -> bool {
        self.step.splits_response
    }

    fn is_split_on_failure(&self) -> bool {
        self.batch.is_split_on_failure()
    }
}
