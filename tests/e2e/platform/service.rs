//! A customer service that requires OAuth tokens, issues them, and can be stopped.

use std::collections::HashSet;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use axum::Router;
use axum::extract::{Path, State};
use axum::http::header::{AUTHORIZATION, CONTENT_TYPE};
use axum::http::{HeaderMap, StatusCode};
use axum::response::IntoResponse;
use axum::routing::{get, post};
use base64::prelude::{BASE64_STANDARD, Engine};
use tokio::net::TcpSocket;
use tokio::sync::{oneshot, watch};

pub const CLIENT_SECRET: &str = "secret-of-the-sink";
/// The response is 404.
pub const UNKNOWN_CUSTOMER: u64 = 404;
/// The response is withheld until [`CustomerService::release_slow_customer`].
pub const SLOW_CUSTOMER: u64 = 999;

pub fn get_tier(customer_id: u64) -> &'static str {
    ["gold", "silver", "bronze"][customer_id as usize % 3]
}

/// A restart discards it, so the client's token is then rejected.
struct ServerState {
    tokens: Mutex<HashSet<String>>,
    is_released: watch::Receiver<bool>,
}

pub struct CustomerService {
    pub address: SocketAddr,
    /// It does not listen. It keeps other tests off the port while connections are refused.
    _reservation: TcpSocket,
    is_released: watch::Sender<bool>,
    /// Dropping the sender stops the thread.
    server: Option<(oneshot::Sender<()>, std::thread::JoinHandle<()>)>,
}

fn bind_socket(address: SocketAddr) -> TcpSocket {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_reuseport(true).and_then(|()| socket.bind(address)).unwrap();
    socket
}

impl CustomerService {
    pub fn start() -> Self {
        let reservation = bind_socket(([127, 0, 0, 1], 0).into());
        let (address, is_released) = (reservation.local_addr().unwrap(), watch::Sender::new(false));
        let mut service = Self { address, _reservation: reservation, is_released, server: None };
        service.restart();
        service
    }

    /// Closes the listener and every connection.
    pub fn stop(&mut self) {
        let (shutdown, thread) = self.server.take().unwrap();
        drop(shutdown);
        thread.join().unwrap();
    }

    pub fn restart(&mut self) {
        let state = Arc::new(ServerState { tokens: Mutex::default(), is_released: self.is_released.subscribe() });
        let router = Router::new().route("/token", post(issue_token)).route("/customers/{id}", get(get_customer));
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let listener = runtime.block_on(async { bind_socket(self.address).listen(1024).unwrap() });
        runtime.spawn(axum::serve(listener, router.with_state(state)).into_future());
        let (shutdown, shutdown_signal) = oneshot::channel();
        self.server = Some((shutdown, std::thread::spawn(move || _ = runtime.block_on(shutdown_signal))));
    }

    pub fn release_slow_customer(&self) {
        self.is_released.send_replace(true);
    }
}

fn get_authorization(headers: &HeaderMap) -> &str {
    headers.get(AUTHORIZATION).map_or("", |value| value.to_str().unwrap())
}

async fn issue_token(State(state): State<Arc<ServerState>>, headers: HeaderMap, form: String) -> impl IntoResponse {
    let expected = format!("Basic {}", BASE64_STANDARD.encode(format!("sink:{CLIENT_SECRET}")));
    if get_authorization(&headers) != expected || !form.contains("grant_type=client_credentials") {
        return Err(StatusCode::UNAUTHORIZED);
    }
    let token = format!("token-{}", std::time::UNIX_EPOCH.elapsed().unwrap().as_nanos());
    state.tokens.lock().unwrap().insert(format!("Bearer {token}"));
    let body = serde_json::json!({"access_token": token, "token_type": "Bearer", "expires_in": 3600});
    Ok(([(CONTENT_TYPE, "application/json")], body.to_string()))
}

async fn get_customer(
    State(state): State<Arc<ServerState>>,
    Path(id): Path<u64>,
    headers: HeaderMap,
) -> Result<String, StatusCode> {
    if !state.tokens.lock().unwrap().contains(get_authorization(&headers)) {
        return Err(StatusCode::UNAUTHORIZED);
    }
    match id {
        UNKNOWN_CUSTOMER => return Err(StatusCode::NOT_FOUND),
        SLOW_CUSTOMER => _ = state.is_released.clone().wait_for(|is_released| *is_released).await,
        _ => {}
    }
    Ok(format!(r#"{{"tier":"{}"}}"#, get_tier(id)))
}
