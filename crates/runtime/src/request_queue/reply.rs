//! The reply to a request.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use catchment_processors::Failure;
use catchment_record::Offset;
use catchment_task::RequestOutcome;
use hyper::StatusCode;
use serde_json::json;

pub struct Reply {
    pub status: StatusCode,
    pub body: Vec<u8>,
    /// Whether the body is a record, rather than JSON of our own.
    pub is_record: bool,
}

impl Reply {
    fn from_json(status: StatusCode, body: &serde_json::Value) -> Self {
        Self { status, body: body.to_string().into_bytes(), is_record: false }
    }

    /// Nothing of the request is committed, or ever will be.
    pub fn refusal(status: StatusCode, reason: &str) -> Self {
        Self::from_json(status, &json!({ "outcome": "not_committed", "error": reason }))
    }

    pub fn unavailable(reason: &str) -> Self {
        Self::refusal(StatusCode::SERVICE_UNAVAILABLE, reason)
    }

    /// The request may be committed, now or later.
    pub fn unknown(reason: &str) -> Self {
        Self::from_json(StatusCode::SERVICE_UNAVAILABLE, &json!({ "outcome": "unknown", "error": reason }))
    }

    fn from_outcome(outcome: RequestOutcome<'_>) -> Self {
        match outcome {
            RequestOutcome::Written(outputs) => {
                let status = outputs.iter().find_map(|output| StatusCode::from_u16(output.http_status?).ok());
                let originals = outputs.iter().filter(|output| !output.is_copy);
                let values: Vec<_> = originals.filter_map(|output| output.reply_body.or(output.record.value)).collect();
                Self { status: status.unwrap_or(StatusCode::OK), body: values.join(&b'\n'), is_record: true }
            }
            RequestOutcome::Dropped => Self { status: StatusCode::NO_CONTENT, body: Vec::new(), is_record: true },
            RequestOutcome::Retried => Self::from_json(StatusCode::ACCEPTED, &json!({ "outcome": "retrying" })),
            // The failure's text describes the topology, so a client gets it only from a catch of the user's.
            RequestOutcome::Failed(Failure { code, kind, .. }, id) => {
                let outcome = if id.is_some() { "faulted" } else { "dropped" };
                let body = json!({ "outcome": outcome, "id": id, "kind": kind.as_str(), "code": code });
                Self::from_json(StatusCode::INTERNAL_SERVER_ERROR, &body)
            }
        }
    }
}

/// The replies that wait for their transaction to commit, by the request's offset.
#[derive(Clone, Default)]
pub struct PendingReplies(Rc<RefCell<HashMap<Offset, Reply>>>);

impl PendingReplies {
    pub fn insert(&self, offset: Offset, outcome: RequestOutcome<'_>) {
        self.0.borrow_mut().insert(offset, Reply::from_outcome(outcome));
    }

    pub fn remove(&self, offset: Offset) -> Option<Reply> {
        self.0.borrow_mut().remove(&offset)
    }

    pub fn clear(&self) {
        self.0.take();
    }
}
