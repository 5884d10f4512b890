//! Caches an OAuth token, and refreshes it after half of its lifetime or when a server rejects it.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use reqwest::Client;
use reqwest::header::HeaderValue;
use tokio::sync::watch;

use crate::{ClientCredentials, get_remaining_lifetime};

/// The least time between two refreshes while the token is valid, and between two that rejections cause.
const MIN_REFRESH_INTERVAL: Duration = Duration::from_secs(1);

type HeaderResult = Result<HeaderValue, String>;

pub struct TokenCache {
    credentials: ClientCredentials,
    client: Client,
    timeout: Duration,
    /// Locked during a refresh, so that concurrent callers share one.
    refresh_lock: Mutex<()>,
    state: Mutex<CacheState>,
}

#[derive(Default)]
struct CacheState {
    token: Option<CachedToken>,
    /// When the last background refresh started, and its result once it has one.
    refresh: Option<(Instant, watch::Receiver<Option<HeaderResult>>)>,
    last_rejection: Option<Instant>,
}

struct CachedToken {
    header: HeaderValue,
    expires_ms: i64,
    /// The token is refreshed once less than this is left of its lifetime.
    refresh_margin: Duration,
}

impl CacheState {
    fn find_fresh_header(&self) -> Option<HeaderValue> {
        let token = self.token.as_ref().filter(|it| get_remaining_lifetime(it.expires_ms) > it.refresh_margin);
        token.map(|token| token.header.clone())
    }

    fn find_valid_header(&self) -> Option<HeaderValue> {
        let token = self.token.as_ref().filter(|token| !get_remaining_lifetime(token.expires_ms).is_zero());
        token.map(|token| token.header.clone())
    }

    fn discard_token(&mut self, rejected: Option<&HeaderValue>) {
        if self.token.take_if(|token| Some(&token.header) == rejected).is_some() {
            // The refresh that stored this token may not have published it yet.
            (self.refresh, self.last_rejection) = (None, Some(Instant::now()));
        }
    }
}

impl TokenCache {
    /// `client` must suit [`send_blocking`](crate::send_blocking).
    pub fn new(credentials: ClientCredentials, client: Client, timeout: Duration) -> Self {
        Self { credentials, client, timeout, refresh_lock: Mutex::default(), state: Mutex::default() }
    }

    fn lock_state(&self) -> MutexGuard<'_, CacheState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns the value of the `Authorization` header, and blocks during a refresh. `rejected` is a header to which
    /// the server has just responded with 401.
    pub fn get_header_blocking(&self, rejected: Option<&HeaderValue>) -> HeaderResult {
        let _refresh_guard = self.refresh_lock.lock().unwrap_or_else(PoisonError::into_inner);
        self.lock_state().discard_token(rejected);
        if let Some(header) = self.lock_state().find_fresh_header() {
            return Ok(header);
        }
        match self.credentials.request_token(&self.client, self.timeout) {
            Ok(token) => {
                let header = format_bearer_authorization(&token.value).expect("a parsed token is printable ASCII");
                let refresh_margin = get_remaining_lifetime(token.expires_ms) / 2;
                self.lock_state().token =
                    Some(CachedToken { header: header.clone(), expires_ms: token.expires_ms, refresh_margin });
                Ok(header)
            }
            // An outage of the provider is harmless until the cached token expires.
            Err(cause) => self.lock_state().find_valid_header().ok_or_else(|| self.describe_failure(&cause)),
        }
    }

    /// [`Self::get_header_blocking`] for many concurrent callers. They wait only if there is no valid token, and then
    /// share the result of one request. A server that rejects every token causes one request for each second.
    pub async fn get_header(self: &Arc<Self>, rejected: Option<&HeaderValue>) -> HeaderResult {
        let mut receiver = {
            let mut state = self.lock_state();
            if state.last_rejection.is_none_or(|time| time.elapsed() >= MIN_REFRESH_INTERVAL) {
                state.discard_token(rejected);
            }
            if let Some(header) = state.find_fresh_header() {
                return Ok(header);
            }
            let valid_header = state.find_valid_header();
            state.refresh.take_if(|(start, receiver)| {
                let is_finished = receiver.borrow().is_some() || receiver.has_changed().is_err();
                is_finished && (valid_header.is_none() || start.elapsed() >= MIN_REFRESH_INTERVAL)
            });
            let (_, receiver) = state.refresh.get_or_insert_with(|| (Instant::now(), self.start_refresh()));
            match valid_header {
                Some(header) => return Ok(header),
                None => receiver.clone(),
            }
        };
        let result = receiver.wait_for(Option::is_some).await.ok().and_then(|result| result.clone());
        result.unwrap_or_else(|| Err(self.describe_failure("the thread that requests it has failed")))
    }

    /// The refresh has a thread of its own, since the caller may be cancelled, and its runtime blocks during commits.
    fn start_refresh(self: &Arc<Self>) -> watch::Receiver<Option<HeaderResult>> {
        let ((sender, receiver), cache) = (watch::channel(None), Arc::clone(self));
        let refresh = move || drop(sender.send(Some(cache.get_header_blocking(None))));
        drop(std::thread::Builder::new().name("oauth-refresh".to_owned()).spawn(refresh));
        receiver
    }

    fn describe_failure(&self, cause: &str) -> String {
        format!("cannot get a token from {}: {cause}", self.credentials.get_origin())
    }
}

/// Returns `None` if `token` has a control character.
pub fn format_bearer_authorization(token: &str) -> Option<HeaderValue> {
    format!("Bearer {token}").parse().ok()
}
