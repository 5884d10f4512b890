//! One attempt's request and response, with its redirects.

use std::borrow::Cow;
use std::task::Waker;

use bumpalo::collections::Vec as ArenaVec;
use reqwest::header::{
    CONTENT_ENCODING, CONTENT_LANGUAGE, CONTENT_LOCATION, CONTENT_TYPE, HeaderMap, HeaderValue, LOCATION,
};
use reqwest::{Method, Response, StatusCode, Url};
use tokio::sync::SemaphorePermit;

use super::client::Clients;
use super::decode::{DecodeError, decode_body, update_headers};
use super::error::CallError;
use crate::Context;

const MAX_REDIRECTS: usize = 10;
/// The body of a failed response is truncated to this length, since the memory budget does not cover it.
const MAX_ERROR_BODY_BYTES: usize = 64 << 10;

#[derive(Clone)]
pub(super) struct Request {
    pub method: Method,
    pub url: Url,
    pub headers: HeaderMap,
}

pub(super) struct BufferedResponse<'a> {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Cow<'a, [u8]>,
}

pub(super) struct Transport {
    pub clients: Clients,
    pub allows_http2: bool,
    pub follows_redirects: bool,
    pub max_response_bytes: usize,
}

impl Transport {
    /// Returns the first response that is not followed as a redirect. `build_body` is called for each request.
    pub async fn send_request(
        &self,
        mut request: Request,
        build_body: impl Fn() -> Option<Vec<u8>>,
        cx: &Context<'_>,
    ) -> Result<Response, CallError> {
        // Responses that wait for memory may hold all streams of a connection, and only this record may free memory.
        let offers_http2 = self.allows_http2 && !cx.get_monitor().is_some_and(|monitor| monitor.is_memory_exhausted());
        let client = self.clients.get_thread_client(offers_http2)?;
        let mut has_body = true;
        for _ in 0..=MAX_REDIRECTS {
            let builder = client.request(request.method.clone(), request.url.clone()).headers(request.headers.clone());
            let body = has_body.then(&build_body).flatten();
            let response = body.into_iter().fold(builder, |builder, body| builder.body(body)).send().await?;
            match response.headers().get(LOCATION) {
                Some(location)
                    if self.follows_redirects && matches!(response.status().as_u16(), 301..=303 | 307 | 308) =>
                {
                    request.redirect(response.status(), location)?;
                    has_body &= response.status() != StatusCode::SEE_OTHER;
                }
                _ => return Ok(response),
            }
        }
        Err(CallError::Permanent(format!("the server redirected more than {MAX_REDIRECTS} times")))
    }

    /// Reads the whole body. Unless `may_wait`, it does so even if that exceeds the memory budget.
    pub async fn read_body<'a>(
        &self,
        mut response: Response,
        permit: SemaphorePermit<'_>,
        may_wait: bool,
        cx: &Context<'a>,
    ) -> Result<BufferedResponse<'a>, CallError> {
        let (status, stated_length) = (response.status(), response.content_length().unwrap_or(0));
        let (mut headers, mut permit) = (std::mem::take(response.headers_mut()), Some(permit));
        let mut wait_for_memory = |bytes| {
            // The record whose completion frees memory may be waiting for a permit, or for the breaker.
            permit.take();
            cx.report_pass();
            cx.reserve_memory(bytes)
        };
        let describe = |error: DecodeError| CallError::Permanent(error.to_string());
        let try_reserve = |bytes| !may_wait || cx.try_reserve_memory(bytes, Waker::noop());
        let mut body = ArenaVec::new_in(cx.arena().bump());
        while let Some(chunk) = response.chunk().await? {
            let length = body.len() + chunk.len();
            if length > self.max_response_bytes {
                return Err(describe(DecodeError::TooLarge(self.max_response_bytes)));
            }
            if length > body.capacity() {
                let capacity = (stated_length as usize).max(2 * body.capacity()).clamp(length, self.max_response_bytes);
                if !try_reserve(capacity) {
                    wait_for_memory(capacity).await;
                }
                body.reserve_exact(capacity - body.len());
            }
            body.extend_from_slice_copy(&chunk);
        }
        let mut body = body.into_bump_slice();
        // The decoded copy is outside the memory budget, so it is dropped during a wait and decoded again.
        while let Cow::Owned(decoded) = decode_body(&headers, body, self.max_response_bytes).map_err(describe)? {
            let length = decoded.len();
            if try_reserve(length) {
                body = cx.arena().bump().alloc_slice_copy(&decoded);
                update_headers(&mut headers, length);
                break;
            }
            drop(decoded);
            wait_for_memory(length).await;
        }
        Ok(BufferedResponse { status, headers, body: body.into() })
    }

    /// For a response whose status decides the result. A body that cannot be read or decoded is left out.
    pub async fn read_excerpt(&self, mut response: Response) -> BufferedResponse<'static> {
        let (status, headers) = (response.status(), std::mem::take(response.headers_mut()));
        let mut body = Vec::new();
        while body.len() <= MAX_ERROR_BODY_BYTES
            && let Ok(Some(chunk)) = response.chunk().await
        {
            body.extend_from_slice(&chunk);
        }
        let body = decode_body(&headers, &body, usize::max(body.len(), self.max_response_bytes)).unwrap_or_default();
        BufferedResponse { status, headers, body: body[..body.len().min(MAX_ERROR_BODY_BYTES)].to_vec().into() }
    }
}

impl Request {
    fn redirect(&mut self, status: StatusCode, location: &HeaderValue) -> Result<(), CallError> {
        let next = str::from_utf8(location.as_bytes()).ok().and_then(|location| self.url.join(location).ok());
        let next = next.filter(|next| next.scheme() == "https" || next.scheme() == self.url.scheme());
        let next = next.ok_or_else(|| {
            CallError::Permanent("the server redirected to a URL that is broken or less secure".into())
        })?;
        if status == StatusCode::SEE_OTHER && self.method != Method::HEAD {
            self.method = Method::GET;
            for name in [CONTENT_TYPE, CONTENT_ENCODING, CONTENT_LANGUAGE, CONTENT_LOCATION] {
                self.headers.remove(name);
            }
        }
        if next.origin() != self.url.origin() {
            // Any header may hold a credential. These two are needed to read the body.
            let kept = [CONTENT_TYPE, CONTENT_ENCODING].into_iter();
            self.headers = kept.filter_map(|name| self.headers.remove(&name).map(|value| (name, value))).collect();
        }
        self.url = next;
        Ok(())
    }
}
