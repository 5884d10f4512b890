//! A connection pool for each thread.

use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Duration;

use catchment_http::ClientSettings;
use reqwest::{Client, ClientBuilder};

/// All requests share one HTTP/2 connection, so one that has died silently must be detected.
const PING_INTERVAL: Duration = Duration::from_secs(10);
/// The most that is buffered of a response that waits for memory.
const STREAM_WINDOW_BYTES: u32 = 256 << 10;
/// Responses that wait for memory must never exhaust it, or they would block all others.
const CONNECTION_WINDOW_BYTES: u32 = 1 << 30;

/// A client for each thread. A connection is driven by the runtime that opened it, so a shared one would stall while
/// that worker commits.
pub(super) struct Clients {
    settings: ClientSettings,
    /// Each with its thread, and whether it offers HTTP/2.
    by_thread: Mutex<Vec<(Weak<()>, bool, Client)>>,
}

thread_local! {
    /// Identifies this thread, and is dropped when it exits.
    static THREAD: Arc<()> = Arc::default();
}

impl Clients {
    pub fn new(settings: ClientSettings) -> Self {
        Self { settings, by_thread: Mutex::default() }
    }

    pub fn get_thread_client(&self, offers_http2: bool) -> reqwest::Result<Client> {
        let mut clients = self.by_thread.lock().unwrap_or_else(PoisonError::into_inner);
        let thread = THREAD.with(Arc::downgrade);
        if let Some((.., client)) =
            clients.iter().find(|(owner, http2, _)| owner.ptr_eq(&thread) && *http2 == offers_http2)
        {
            return Ok(client.clone());
        }
        // A worker that restarts has a new thread.
        clients.retain(|(owner, ..)| owner.strong_count() > 0);
        let client =
            self.settings.build_client(if offers_http2 { configure_http2 } else { ClientBuilder::http1_only })?;
        clients.push((thread, offers_http2, client.clone()));
        Ok(client)
    }
}

fn configure_http2(builder: ClientBuilder) -> ClientBuilder {
    builder
        .http2_keep_alive_interval(PING_INTERVAL)
        .http2_keep_alive_timeout(PING_INTERVAL)
        .http2_initial_stream_window_size(STREAM_WINDOW_BYTES)
        .http2_initial_connection_window_size(CONNECTION_WINDOW_BYTES)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_client_of_a_thread_that_has_exited_is_dropped() {
        let clients = Arc::new(Clients::new(ClientSettings::parse(None, None, "".as_ref()).unwrap()));
        clients.get_thread_client(true).unwrap();
        for _ in 0..3 {
            let clients = Arc::clone(&clients);
            std::thread::spawn(move || clients.get_thread_client(true).unwrap()).join().unwrap();
        }
        clients.get_thread_client(true).unwrap();
        assert_eq!(clients.by_thread.lock().unwrap().len(), 2);
    }
}
