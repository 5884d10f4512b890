//! Steps that fail as the processor that they replace would, for unit tests.

use catchment_config::{Diagnostic, Node, Spanned, Text};
use serde::Deserialize;

use super::{http, sql};
use crate::builder::Precompiled;
use crate::{Context, Flow, Kind, Message, Problem, Processor};

/// The keys of a mock's `fail` that has a `status` or a `kind`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct MockFailure {
    /// An HTTP status, or a SQLSTATE.
    status: Option<Text>,
    /// The body of the HTTP response.
    body: Option<Text>,
    kind: Option<Text>,
    message: Option<Text>,
    code: Option<Spanned<i64>>,
    transient: Option<Spanned<bool>>,
}

impl MockFailure {
    /// `key` and `config` are the processor of the mocked step. Returns a key that compiles to this failure instead.
    pub fn compile(&self, key: &Node, config: &Node) -> Result<Node, Diagnostic> {
        let name = key.written();
        let processor = match (&self.status, name) {
            (None, _) => Precompiled::new(self.build_from_kind(name)?),
            (Some(status), "http") => {
                self.validate_status_keys(Kind::Http)?;
                Precompiled::new(http::MockResponse::new(config, status, self.body.as_ref())?)
            }
            (Some(status), "sql_insert" | "sql_raw" | "sql_select") => {
                self.validate_status_keys(Kind::Database)?;
                Precompiled::new(sql::MockSqlState::new(status)?)
            }
            (Some(status), _) => {
                return Err(status
                    .error(format!("only an `http` or SQL step has a `status`, and this mocks a `{name}`"))
                    .help("mock that step by its own label or pointer, or give a `kind` instead"));
            }
        };
        Ok(Node::compiled(key.span(), name, processor))
    }

    /// Fails if a key contradicts `status`, which decides the whole failure. `kind` is that of the step's statuses.
    fn validate_status_keys(&self, kind: Kind) -> Result<(), Diagnostic> {
        if let Some(name) = self.kind.as_ref().filter(|name| name.as_str() != kind.as_str()) {
            return Err(name.error(format!("a `status` of this step has the kind `{kind}`")).help("remove `kind`"));
        }
        let spans = [
            self.message.as_ref().map(Text::span),
            self.code.as_ref().map(|code| &code.span),
            self.transient.as_ref().map(|flag| &flag.span),
            self.body.as_ref().filter(|_| kind != Kind::Http).map(Text::span),
        ];
        let Some(span) = spans.into_iter().flatten().next() else { return Ok(()) };
        Err(Diagnostic::at(span, "the step derives this from `status`").help("remove it"))
    }

    fn build_from_kind(&self, processor_name: &str) -> Result<KindFailure, Diagnostic> {
        if let Some(body) = &self.body {
            return Err(body.error("`body` needs a `status`").help("add one, such as `status: 503`"));
        }
        let name = self.kind.as_ref().ok_or_else(|| Diagnostic::new("this `fail` needs a `status` or a `kind`"))?;
        let kind = Kind::from_name(name.as_str()).ok_or_else(|| {
            let names = Kind::ALL.iter().map(|kind| kind.as_str());
            name.error(format!("{name} is not a kind of failure")).suggest(name.as_str(), names)
        })?;
        // A call that has no status has had no response.
        let has_no_response = matches!(kind, Kind::Http | Kind::Database | Kind::Timeout);
        let problem = Problem {
            code: self.code.as_ref().map_or(kind.code(), |code| code.value),
            transient: self.transient.as_ref().map_or(has_no_response, |flag| flag.value),
            ..Problem::new(kind, "")
        };
        let message = self.message.as_ref().map(|message| message.as_str().to_owned());
        let what = message.unwrap_or_else(|| format!("a mock failed with the kind {kind}"));
        Ok(KindFailure { what, problem, clears_http_status: processor_name == "http" })
    }
}

struct KindFailure {
    what: String,
    problem: Problem<'static>,
    clears_http_status: bool,
}

impl Processor for KindFailure {
    fn process<'a>(&'a self, message: &mut Message<'a>, cx: &Context<'a>) -> Result<Flow<'a>, Problem<'a>> {
        if self.clears_http_status {
            message.delete_meta(cx.arena(), "http_status_code");
        }
        Err(Problem { what: &self.what, ..self.problem })
    }
}
