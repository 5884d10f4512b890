//! Classifies the status of a response.

use reqwest::StatusCode;

use crate::{Context, Kind, Problem};

pub(super) struct Statuses {
    pub backoff_on: Vec<u16>,
    pub drop_on: Vec<u16>,
    pub successful_on: Vec<u16>,
    pub transient_on: Vec<u16>,
}

impl Statuses {
    pub const DEFAULT_BACKOFF_ON: [u16; 1] = [429];

    pub fn is_success(&self, status: StatusCode) -> bool {
        let code = status.as_u16();
        (status.is_success() || self.successful_on.contains(&code))
            && !self.drop_on.contains(&code)
            && !self.backoff_on.contains(&code)
    }

    pub fn is_transient(&self, status: StatusCode) -> bool {
        matches!(status.as_u16(), 408 | 429 | 500..=599) || self.transient_on.contains(&status.as_u16())
    }

    /// Whether the step makes another attempt after this status.
    pub fn is_retried(&self, status: StatusCode) -> bool {
        let code = status.as_u16();
        !self.is_success(status)
            && !self.drop_on.contains(&code)
            && (self.is_transient(status) || self.backoff_on.contains(&code))
    }

    /// The problem of a record whose response has `status`, which is no success.
    pub fn describe<'a>(&self, status: StatusCode, cx: &Context<'a>) -> Problem<'a> {
        let is_access_denied = self.is_access_denied(status);
        let transient = is_access_denied || self.is_transient(status);
        let (separator, reason) = status.canonical_reason().map_or(("", ""), |reason| (" ", reason));
        let what = cx.arena().join(&["the server answered ", status.as_str(), separator, reason]);
        Problem { transient, is_access_denied, ..Problem::new(Kind::Http, what) }
    }

    /// Whether the cause may be the step's credentials, and so affect every record.
    pub fn is_access_denied(&self, status: StatusCode) -> bool {
        let code = status.as_u16();
        matches!(code, 401 | 403 | 407) && !self.is_transient(status) && !self.drop_on.contains(&code)
    }
}
