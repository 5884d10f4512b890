//! JSON requests and responses.

use std::sync::Arc;

use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use catchment_config::Diagnostic;
use catchment_runtime::run_blocking;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::Semaphore;

pub type ApiResult = Result<Json, ApiError>;

pub struct Json(pub Value);

/// A status code, and an error message for the operator.
pub struct ApiError(pub StatusCode, pub String);

impl IntoResponse for Json {
    fn into_response(self) -> Response {
        ([(header::CONTENT_TYPE, "application/json")], self.0.to_string()).into_response()
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        (self.0, Json(json!({ "error": self.1 }))).into_response()
    }
}

impl ApiError {
    pub fn bad_request(message: impl ToString) -> Self {
        Self(StatusCode::BAD_REQUEST, message.to_string())
    }

    /// The request is valid, but conflicts with the current state.
    pub fn conflict(message: impl ToString) -> Self {
        Self(StatusCode::CONFLICT, message.to_string())
    }

    pub fn unavailable(message: impl ToString) -> Self {
        Self(StatusCode::SERVICE_UNAVAILABLE, message.to_string())
    }
}

impl From<Diagnostic> for ApiError {
    fn from(diagnostic: Diagnostic) -> Self {
        Self::bad_request(diagnostic)
    }
}

impl From<catchment_broker::Error> for ApiError {
    fn from(error: catchment_broker::Error) -> Self {
        Self::unavailable(error)
    }
}

pub fn parse_body<T: DeserializeOwned>(body: &[u8]) -> Result<T, ApiError> {
    serde_json::from_slice(body).map_err(|error| ApiError::bad_request(format!("cannot read the request: {error}")))
}

/// Runs a blocking `task` under a permit, which is held until `task` ends, even if the client has disconnected.
pub async fn run_with_permit<T: Send + 'static>(
    semaphore: &Arc<Semaphore>,
    task: impl FnOnce() -> T + Send + 'static,
) -> T {
    let permit = Arc::clone(semaphore).acquire_owned().await;
    run_blocking(move || (task(), permit).0).await
}
