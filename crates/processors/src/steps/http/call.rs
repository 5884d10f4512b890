//! A call with its retries and its token, and what its result does to a record.

use std::borrow::Cow;
use std::cell::Cell;
use std::sync::Arc;
use std::time::{Duration, Instant};

use backon::{BackoffBuilder, ExponentialBuilder};
use catchment_http::{TokenCache, parse_retry_after};
use catchment_secrets::Scope;
use reqwest::header::{AUTHORIZATION, CONTENT_TYPE, HeaderValue};
use reqwest::{Method, StatusCode};
use tokio::sync::Semaphore;

use super::address::Address;
use super::error::CallError;
use super::exchange::{BufferedResponse, Request, Transport};
use super::headers::{Headers, Names, list_request_secrets};
use super::status::Statuses;
use crate::call_metrics::{CallMetrics, CallResult};
use crate::credentials::mask_in;
use crate::shared::Limiter;
use crate::{Context, Flow, HttpError, Message, Problem, Value, WaitingProcessor};

pub(super) struct Call {
    pub address: Address,
    /// The template of `address`, with its variables substituted.
    pub url_source: String,
    pub method: Method,
    pub headers: Headers,
    pub tokens: Option<Arc<TokenCache>>,
    pub extracted: Names,
    pub transport: Transport,
    pub timeout: Duration,
    pub retries: u32,
    pub retry_period: Duration,
    pub max_backoff: Duration,
    pub statuses: Statuses,
    pub limiter: Option<Arc<Limiter>>,
    pub in_flight: Semaphore,
    pub metrics: CallMetrics,
}

/// What a call carries: one record, or a batch.
pub(super) trait Payload {
    /// Returns the body of the next request, and the number of records in it.
    fn build_body(&self) -> (Option<Vec<u8>>, usize);

    /// `None` if the call must never wait for memory.
    fn get_bytes_to_reserve(&self) -> Option<usize>;

    /// Whether the body of a successful response is needed.
    fn is_response_used(&self) -> bool;

    /// Whether the records are sent again in smaller batches after a transient failure.
    fn is_split_on_failure(&self) -> bool;
}

/// The content of one record, unless the method has no body.
struct RecordPayload<'a>(Option<&'a [u8]>);

impl Payload for RecordPayload<'_> {
    fn build_body(&self) -> (Option<Vec<u8>>, usize) {
        (self.0.map(<[u8]>::to_vec), 1)
    }

    fn get_bytes_to_reserve(&self) -> Option<usize> {
        Some(self.0.map_or(0, <[u8]>::len))
    }

    fn is_response_used(&self) -> bool {
        true
    }

    fn is_split_on_failure(&self) -> bool {
        false
    }
}

type AttemptResult<'a> = Result<BufferedResponse<'a>, CallError>;

impl WaitingProcessor for Call {
    async fn process<'a>(&'a self, message: &mut Message<'a>, cx: &Context<'a>) -> Result<Flow<'a>, Problem<'a>> {
        let mut request = self.build_request(message, "application/octet-stream", cx)?;
        let payload = RecordPayload(if self.has_body() { Some(message.bytes(cx.arena())?) } else { None });
        let result = self.send_with_retries(&mut request, &payload, cx).await;
        self.report_failure(result.as_ref(), cx);
        let body = match &self.apply_result(result.as_ref(), &request, message, cx)?.body {
            Cow::Borrowed(body) => *body,
            Cow::Owned(body) => &*cx.arena().bump().alloc_slice_copy(body),
        };
        *message = message.with_bytes(cx.arena(), body);
        Ok(Flow::Keep)
    }
}

impl Call {
    pub fn has_body(&self) -> bool {
        !matches!(self.method, Method::GET | Method::HEAD)
    }

    pub fn build_request<'a>(
        &'a self,
        message: &Message<'a>,
        default_content_type: &'static str,
        cx: &Context<'a>,
    ) -> Result<Request, Problem<'a>> {
        let (url, mut headers) = (self.address.of(message, cx)?, self.headers.of(message, cx)?);
        if self.has_body() {
            headers.entry(CONTENT_TYPE).or_insert(HeaderValue::from_static(default_content_type));
        }
        Ok(Request { method: self.method.clone(), url, headers })
    }

    /// Sets the metadata of `message`, and returns the response if it is a success.
    pub fn apply_result<'a, 'r, 'b>(
        &self,
        result: Result<&'r BufferedResponse<'b>, &CallError>,
        request: &Request,
        message: &mut Message<'a>,
        cx: &Context<'a>,
    ) -> Result<&'r BufferedResponse<'b>, Problem<'a>> {
        let response = result.map_err(|error| {
            // An earlier step's status must not pass for this one's.
            message.delete_meta(cx.arena(), "http_status_code");
            error.to_problem(cx)
        })?;
        let status = response.status;
        message.set_meta(cx.arena(), "http_status_code", Value::Int(status.as_u16().into()));
        self.extracted.extract(&response.headers, message, cx);
        if self.statuses.is_success(status) {
            return Ok(response);
        }
        let mut secrets = list_request_secrets(&request.headers, &request.url, &self.url_source);
        secrets.extend(cx.list_secrets(message));
        let text = cx.arena().bump().alloc_str(&String::from_utf8_lossy(&response.body));
        let body = mask_in(cx.arena(), text, Scope::Credentials, &secrets);
        let http_error = Some(&*cx.arena().bump().alloc(HttpError { status: status.as_u16(), body }));
        Err(Problem { http_error, ..self.statuses.describe(status, cx) })
    }

    fn get_retry_after(&self, response: &BufferedResponse<'_>) -> Duration {
        parse_retry_after(&response.headers).min(self.max_backoff)
    }

    /// Tells the circuit breaker of `result`, if it is a transient failure.
    pub fn report_failure(&self, result: Result<&BufferedResponse<'_>, &CallError>, cx: &Context<'_>) {
        match result {
            Ok(response) if self.statuses.is_success(response.status) => {}
            Ok(response) => cx.report_failed_attempt(
                &self.statuses.describe(response.status, cx),
                false,
                self.get_retry_after(response),
            ),
            Err(error @ CallError::NoToken(_)) => cx.report_outage(&error.to_problem(cx), Duration::ZERO),
            Err(error) => cx.report_failed_attempt(&error.to_problem(cx), !error.may_depend_on_body(), Duration::ZERO),
        }
    }

    /// Returns the result of the first attempt that is not retried, which the caller passes to
    /// [`Self::report_failure`]. `request` is left with the token that was sent last.
    pub async fn send_with_retries<'a>(
        &self,
        request: &mut Request,
        payload: &impl Payload,
        cx: &Context<'a>,
    ) -> AttemptResult<'a> {
        let mut backoff =
            ExponentialBuilder::new().with_min_delay(self.retry_period).without_max_delay().without_max_times().build();
        let mut retries_left = self.retries;
        loop {
            let result = self.send_with_token(request, payload, cx).await;
            // The halves of a batch are its next attempt, unless the server has asked for a delay.
            let delay = match &result {
                _ if retries_left == 0 => None,
                Ok(response) if !self.statuses.is_retried(response.status) => None,
                Ok(response) if self.statuses.backoff_on.contains(&response.status.as_u16()) => {
                    Some(backoff.next().unwrap_or_default().min(self.max_backoff).max(self.get_retry_after(response)))
                }
                Ok(response) if payload.is_split_on_failure() && self.get_retry_after(response).is_zero() => None,
                Ok(response) => Some(self.retry_period.max(self.get_retry_after(response))),
                Err(error) if !error.is_transient() => None,
                Err(error) if payload.is_split_on_failure() && error.may_depend_on_body() => None,
                Err(_) => Some(self.retry_period),
            };
            let Some(delay) = delay else { return result };
            self.report_failure(result.as_ref(), cx);
            drop(result);
            retries_left -= 1;
            tokio::time::sleep(delay).await;
        }
    }

    /// Makes one attempt, and a second with a new token if the server rejects the first token.
    async fn send_with_token<'a>(
        &self,
        request: &mut Request,
        payload: &impl Payload,
        cx: &Context<'a>,
    ) -> AttemptResult<'a> {
        let mut rejected: Option<(HeaderValue, BufferedResponse<'a>)> = None;
        loop {
            let mut sent_header = None;
            if let Some(tokens) = &self.tokens {
                let start = Instant::now();
                let header = tokens.get_header(rejected.as_ref().map(|(header, _)| header)).await;
                let header = header
                    .map_err(CallError::NoToken)
                    .inspect_err(|error| self.record_call(Err(error), 0, start, cx))?;
                match rejected.take() {
                    Some((previous, response)) if previous == header => return Ok(response),
                    Some(_) => {}
                    None => sent_header = Some(header.clone()),
                }
                request.headers.insert(AUTHORIZATION, header);
            }
            let response = self.attempt(request, payload, cx).await?;
            match sent_header.filter(|_| response.status == StatusCode::UNAUTHORIZED) {
                Some(header) => rejected = Some((header, response)),
                None => return Ok(response),
            }
        }
    }

    async fn attempt<'a>(&self, request: &Request, payload: &impl Payload, cx: &Context<'a>) -> AttemptResult<'a> {
        let bytes_to_reserve = payload.get_bytes_to_reserve();
        let permit = match bytes_to_reserve {
            Some(bytes) => cx.acquire_permit(&self.in_flight, bytes).await,
            None => self.in_flight.acquire().await.expect("the semaphore is never closed"),
        };
        // The rate limit comes last, or the requests that queue for a permit after it would leave in a burst.
        if let Some(limiter) = &self.limiter {
            limiter.admit().await;
        }
        cx.report_call();
        let (start, record_count) = (Instant::now(), Cell::new(0));
        let build_body = || {
            let (body, count) = payload.build_body();
            record_count.set(count);
            body
        };
        let exchange = async {
            let response = self.transport.send_request(request.clone(), build_body, cx).await?;
            if self.statuses.is_success(response.status()) && payload.is_response_used() {
                return self.transport.read_body(response, permit, bytes_to_reserve.is_some(), cx).await;
            }
            Ok(self.transport.read_excerpt(response).await)
        };
        let result = cx.timeout(self.timeout, exchange).await.unwrap_or(Err(CallError::Timeout(self.timeout)));
        self.record_call(result.as_ref().map(|response| response.status), record_count.get(), start, cx);
        result
    }

    fn record_call(
        &self,
        result: Result<StatusCode, &CallError>,
        record_count: usize,
        start: Instant,
        cx: &Context<'_>,
    ) {
        let (call_result, status) = match &result {
            Ok(status) if self.statuses.is_success(*status) => (CallResult::Success, status.as_str()),
            Ok(status) if self.statuses.describe(*status, cx).transient => (CallResult::Failed, status.as_str()),
            Ok(status) => (CallResult::Rejected, status.as_str()),
            Err(error) if error.is_transient() => (CallResult::Failed, error.get_status_label()),
            Err(error) => (CallResult::Rejected, error.get_status_label()),
        };
        self.metrics.record_call(cx, call_result, status, record_count, start.elapsed());
    }
}
