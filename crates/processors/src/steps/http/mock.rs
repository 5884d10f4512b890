//! A fixed response in place of the request, for unit tests.

use catchment_config::{Diagnostic, Node, Text};
use reqwest::StatusCode;

use super::status::Statuses;
use crate::{Context, Flow, HttpError, Message, Problem, Processor, Value};

pub(crate) struct MockResponse {
    statuses: Statuses,
    status: StatusCode,
    body: String,
    /// A step with `batching` leaves the content unchanged.
    replaces_content: bool,
}

impl MockResponse {
    /// Reads only the status lists of `config`, so the step's other keys need no variables.
    pub fn new(config: &Node, status: &Text, body: Option<&Text>) -> Result<Self, Diagnostic> {
        let parse_list = |key| config.entry(key).map_or(Ok(None), |(_, list)| list.parse::<Option<Vec<u16>>>());
        let statuses = Statuses {
            backoff_on: parse_list("backoff_on")?.unwrap_or_else(|| Statuses::DEFAULT_BACKOFF_ON.to_vec()),
            drop_on: parse_list("drop_on")?.unwrap_or_default(),
            successful_on: parse_list("successful_on")?.unwrap_or_default(),
            transient_on: parse_list("transient_on")?.unwrap_or_default(),
        };
        Ok(Self {
            statuses,
            status: status.as_str().parse().map_err(|_| status.error("expected an HTTP status, such as 503"))?,
            body: body.map_or_default(|body| body.as_str().to_owned()),
            replaces_content: config.entry("batching").is_none(),
        })
    }
}

impl Processor for MockResponse {
    fn process<'a>(&'a self, message: &mut Message<'a>, cx: &Context<'a>) -> Result<Flow<'a>, Problem<'a>> {
        let status = self.status.as_u16();
        message.set_meta(cx.arena(), "http_status_code", Value::Int(status.into()));
        if !self.statuses.is_success(self.status) {
            let http_error = Some(&*cx.arena().bump().alloc(HttpError { status, body: &self.body }));
            return Err(Problem { http_error, ..self.statuses.describe(self.status, cx) });
        }
        if self.replaces_content {
            *message = message.with_bytes(cx.arena(), self.body.as_bytes());
        }
        Ok(Flow::Keep)
    }
}
