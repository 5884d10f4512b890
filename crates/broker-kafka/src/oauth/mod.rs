//! Keeps every client of a cluster supplied with an OAUTHBEARER token.

mod client_handle;
mod msk;
mod oidc;
mod properties;
mod source;
#[cfg(test)]
mod tests;
mod token;

use std::collections::BTreeMap;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use catchment_broker::{Error, Result};

pub use client_handle::ClientHandle;
use source::TokenSource;
use token::Token;

const MIN_REFRESH_DELAY: Duration = Duration::from_secs(1);
const RETRY_DELAY: Duration = Duration::from_secs(5);

struct State {
    token: Token,
    /// Why the last refresh failed, if it did.
    failure: Option<Error>,
    clients: Vec<ClientHandle>,
}

pub struct Tokens {
    state: Mutex<State>,
    /// Dropping it ends the thread that refreshes the token.
    _refresh_guard: Sender<()>,
}

impl Tokens {
    /// Takes the properties that say where tokens come from. If there are any, gets the first token and refreshes it.
    pub fn start(properties: &mut BTreeMap<String, String>) -> Result<Option<Arc<Self>>> {
        let Some(source) = TokenSource::take_from(properties)? else { return Ok(None) };
        let (guard, dropped) = mpsc::channel();
        let token = source.fetch_token()?;
        let mut delay = source.get_refresh_delay(&token);
        let state = Mutex::new(State { token, failure: None, clients: Vec::new() });
        let tokens = Arc::new(Self { state, _refresh_guard: guard });
        let weak = Arc::downgrade(&tokens);
        std::thread::spawn(move || {
            while dropped.recv_timeout(delay.max(MIN_REFRESH_DELAY)) == Err(RecvTimeoutError::Timeout) {
                let fetched = source.fetch_token();
                delay = fetched.as_ref().map_or(RETRY_DELAY, |token| source.get_refresh_delay(token));
                weak.upgrade().inspect(|tokens| tokens.replace_token(fetched));
            }
        });
        Ok(Some(tokens))
    }

    fn lock_state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn replace_token(&self, fetched: Result<Token>) {
        let mut state = self.lock_state();
        state.failure = match fetched {
            Ok(token) if state.clients.iter().all(|client| client.set_token(&token)) => {
                state.token = token;
                None
            }
            Ok(_) => Some(describe_unusable_token()),
            Err(error) => Some(error),
        };
        state.failure.iter().for_each(|error| tracing::warn!("{error}"));
    }

    pub fn get_refresh_error(&self) -> Option<Error> {
        self.lock_state().failure.clone()
    }

    pub fn subscribe(&self, client: ClientHandle) -> Result<()> {
        let mut state = self.lock_state();
        if !client.set_token(&state.token) {
            return Err(state.failure.clone().unwrap_or_else(describe_unusable_token));
        }
        state.clients.push(client);
        Ok(())
    }

    pub fn unsubscribe(&self, client: &ClientHandle) {
        self.lock_state().clients.retain(|other| other != client);
    }
}

fn describe_unusable_token() -> Error {
    let reason = "it has expired, or it or sasl.oauthbearer.extensions holds characters that SASL does not allow";
    Error::Unavailable(format!("cannot use the OAUTHBEARER token: {reason}"))
}
