//! Why a call has no usable response.

use std::time::Duration;

use catchment_http::describe_request_error;

use crate::{Context, Kind, Problem};

/// Its text never quotes the URL. It is owned, since the records of a batch share it.
#[derive(Debug, thiserror::Error)]
pub(super) enum CallError {
    #[error("cannot connect: {0}")]
    Unreachable(String),
    #[error("the request failed: {0}")]
    Interrupted(String),
    #[error("the request timed out after {0:?}")]
    Timeout(Duration),
    /// The OAuth provider has issued no token.
    #[error("{0}")]
    NoToken(String),
    #[error("{0}")]
    Permanent(String),
}

impl From<reqwest::Error> for CallError {
    fn from(error: reqwest::Error) -> Self {
        if error.is_builder() {
            Self::Permanent(format!("the request failed: {}", describe_request_error(error)))
        } else if error.is_connect() {
            Self::Unreachable(describe_request_error(error))
        } else {
            Self::Interrupted(describe_request_error(error))
        }
    }
}

impl CallError {
    pub fn is_transient(&self) -> bool {
        !matches!(self, Self::Permanent(_))
    }

    pub fn may_depend_on_body(&self) -> bool {
        !matches!(self, Self::Unreachable(_) | Self::NoToken(_))
    }

    /// The value of the `status` label in metrics.
    pub fn get_status_label(&self) -> &'static str {
        match self {
            Self::Unreachable(_) => "unreachable",
            Self::Timeout(_) => "timeout",
            Self::NoToken(_) => "no_token",
            Self::Interrupted(_) | Self::Permanent(_) => "error",
        }
    }

    pub fn to_problem<'a>(&self, cx: &Context<'a>) -> Problem<'a> {
        let kind = if let Self::Timeout(_) = self { Kind::Timeout } else { Kind::Http };
        let (transient, is_outage) = (self.is_transient(), matches!(self, Self::NoToken(_)));
        Problem { transient, is_outage, ..Problem::display(kind, self, cx.arena()) }
    }
}
