//! Sends a request from synchronous code.

use std::time::Duration;

use reqwest::header::HeaderMap;
use reqwest::{RequestBuilder, StatusCode};

use crate::describe_request_error;

pub struct BufferedResponse {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

/// Blocks until the whole response has arrived. It may be called from within a tokio runtime. The error names no URL.
///
/// Each request has a thread and a runtime of its own, and its connection closes with them. So a client that is used
/// again needs `pool_max_idle_per_host(0)`.
pub fn send_blocking(request: RequestBuilder, timeout: Duration, max_bytes: usize) -> Result<BufferedResponse, String> {
    run_blocking(send_request(request, max_bytes), timeout)
}

/// Runs `requests` on a thread and a runtime of their own, for at most `timeout`.
pub fn run_blocking<T: Send + 'static>(
    requests: impl Future<Output = Result<T, String>> + Send + 'static,
    timeout: Duration,
) -> Result<T, String> {
    let run_request = move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.map_err(|error| format!("cannot start a runtime: {error}"))?;
        let result = runtime.block_on(async { tokio::time::timeout(timeout, requests).await });
        // Dropping the runtime would wait for a DNS lookup that has outlasted `timeout`.
        runtime.shutdown_background();
        result.unwrap_or_else(|_| Err(format!("no response within the timeout of {timeout:?}")))
    };
    let thread = std::thread::Builder::new().name("http-request".to_owned()).spawn(run_request);
    let thread = thread.map_err(|error| format!("cannot start a thread: {error}"))?;
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

async fn send_request(request: RequestBuilder, max_bytes: usize) -> Result<BufferedResponse, String> {
    let mut response = request.send().await.map_err(describe_request_error)?;
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(describe_request_error)? {
        if body.len() + chunk.len() > max_bytes {
            return Err(format!("the response is larger than the limit of {} MiB", max_bytes >> 20));
        }
        body.extend_from_slice(&chunk);
    }
    Ok(BufferedResponse { status: response.status(), headers: std::mem::take(response.headers_mut()), body })
}
