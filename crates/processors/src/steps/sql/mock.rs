//! A fixed SQLSTATE in place of the call, for unit tests.

use catchment_config::{Diagnostic, Text};
use catchment_postgres::Error;

use super::call::report_error;
use crate::{Context, Flow, Message, Problem, Processor};

pub(crate) struct MockSqlState(Error);

impl MockSqlState {
    pub fn new(status: &Text) -> Result<Self, Diagnostic> {
        let code = status.as_str();
        if code.len() != 5 || !code.bytes().all(|byte| byte.is_ascii_digit() || byte.is_ascii_uppercase()) {
            return Err(status.error("expected a SQLSTATE of five digits or capital letters, such as 23505"));
        }
        Ok(Self(Error::from_sqlstate(code)))
    }
}

impl Processor for MockSqlState {
    fn process<'a>(&'a self, _: &mut Message<'a>, cx: &Context<'a>) -> Result<Flow<'a>, Problem<'a>> {
        Err(report_error(&self.0, cx))
    }
}
