//! The HTTP server of a stage: it bounds what clients may take, and queues their requests for the workers.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use catchment_broker::{Error, Result};
use catchment_plan::{Listener, Origin};
use http_body_util::{Full, LengthLimitError, Limited};
use hyper::body::{Body, Bytes, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode, header};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Notify, Semaphore, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::body::read_body;
use super::connections::{ConnectionSlot, ConnectionTracker};
use crate::blocking::run_blocking;
use crate::context::StageContext;
use crate::request_queue::{Reply, RequestQueue};
use crate::status::State;
use crate::warnings::WarningKind;

/// How often a queued request checks whether its stage still runs.
const STATE_CHECK_INTERVAL: Duration = Duration::from_millis(100);
/// How often the broker is probed, and how long it may take to respond.
const PROBE_INTERVAL: Duration = Duration::from_secs(1);
const PROBE_TIMEOUT: Duration = Duration::from_secs(5);

/// How often a connection beyond `max_connections` checks for a free slot.
const SLOT_CHECK_INTERVAL: Duration = Duration::from_millis(5);

const BROKER_UNREACHABLE: &str = "the broker is unreachable";
const TOO_MANY_REQUESTS: &str = "too many requests are in flight";

/// A stage's socket, bound and not yet served.
pub struct BoundListener {
    socket: std::net::TcpListener,
    server: Arc<Server>,
}

struct Server {
    context: Arc<StageContext>,
    queue: Arc<RequestQueue>,
    config: Listener,
    permits: Arc<Semaphore>,
    connections: Arc<ConnectionTracker>,
}

impl BoundListener {
    /// Returns `None` for a stage that has no `http` source.
    pub fn bind(context: &Arc<StageContext>) -> Option<Result<Self>> {
        let Origin::Http(config) = &context.stage().source.as_ref()?.origin else { return None };
        let permits = Arc::new(Semaphore::new(config.max_in_flight));
        let server = Arc::new(Server {
            context: Arc::clone(context),
            queue: context.requests.clone()?,
            config: config.clone(),
            permits,
            connections: ConnectionTracker::new(config.max_connections, config.max_in_flight * config.max_body_bytes),
        });
        let socket = std::net::TcpListener::bind(&config.listen).and_then(|it| it.set_nonblocking(true).and(Ok(it)));
        Some(socket.map(|socket| Self { socket, server }).map_err(|error| {
            let (stage, address) = (&context.stage().name, &config.listen);
            Error::Fatal(format!("stage \"{stage}\" cannot listen on {address}: {error}; give it another `listen`"))
        }))
    }

    /// The future takes connections until `closing` changes, and ends when their requests have been answered.
    pub fn serve(self, mut closing: watch::Receiver<()>) -> std::io::Result<impl Future<Output = ()> + use<>> {
        let (socket, server) = (TcpListener::from_std(self.socket)?, self.server);
        let (stage, path) = (&server.context.stage().name, &server.config.path);
        tracing::info!(stage, "taking requests at http://{}{path}", socket.local_addr()?);
        Ok(async move {
            let (mut connections, for_connections) = (JoinSet::new(), closing.clone());
            let mut probing = pin!(server.probe_broker());
            let mut accepting = Box::pin(server.accept_connection(&socket));
            loop {
                tokio::select! {
                    _ = closing.changed() => break,
                    never = &mut probing => match never {},
                    Some(_) = connections.join_next() => {}
                    (stream, slot) = &mut accepting => {
                        connections.spawn(Arc::clone(&server).serve_connection(stream, slot, for_connections.clone()));
                        accepting.set(server.accept_connection(&socket));
                    }
                }
            }
            drop(accepting);
            drop(socket);
            while connections.join_next().await.is_some() {}
        })
    }
}

impl Server {
    /// A worker that only writes would not notice an outage until a request had waited it out.
    async fn probe_broker(&self) -> Infallible {
        loop {
            sleep(PROBE_INTERVAL).await;
            let context = Arc::clone(&self.context);
            let mut probe = pin!(run_blocking(move || context.broker.describe_topic(&context.stage().fault_topic)));
            let answer = match timeout(PROBE_TIMEOUT, &mut probe).await {
                Ok(answer) => answer,
                Err(_) => {
                    let silent = || format!("{} does not answer", self.context.broker.location());
                    self.queue.lock().outage.get_or_insert_with(silent);
                    probe.await
                }
            };
            self.queue.lock().outage = answer.err().map(|error| error.to_string());
        }
    }

    async fn accept_connection(&self, socket: &TcpListener) -> (TcpStream, ConnectionSlot) {
        let stream = loop {
            let accepted = socket.accept().await;
            let warning = accepted.as_ref().err().map(|error| format!("cannot accept a connection: {error}"));
            self.context.set_warning(WarningKind::Listener, warning);
            match accepted {
                Ok((stream, _)) => break stream,
                Err(_) => sleep(STATE_CHECK_INTERVAL).await,
            }
        };
        loop {
            match self.connections.try_add() {
                Some(slot) => return (stream, slot),
                None => sleep(SLOT_CHECK_INTERVAL).await,
            }
        }
    }

    async fn serve_connection(
        self: Arc<Self>,
        stream: TcpStream,
        slot: ConnectionSlot,
        mut closing: watch::Receiver<()>,
    ) {
        _ = stream.set_nodelay(true);
        let has_request = Notify::new();
        let service = service_fn(|request| async {
            has_request.notify_one();
            let reply = self.handle_request(request, &slot).await.unwrap_or_else(|refusal| refusal);
            slot.set_waiting_for_client();
            self.build_response(reply)
        });
        let mut builder = http1::Builder::new();
        // This timeout also ends a connection that is idle between requests.
        builder.timer(TokioTimer::new()).header_read_timeout(self.config.timeout);
        builder.max_header_size(Listener::MAX_HEAD_BYTES);
        let (mut connection, mut is_open) = (pin!(builder.serve_connection(TokioIo::new(stream), service)), true);
        loop {
            tokio::select! {
                _ = &mut connection => return,
                () = slot.eviction.notified() => return,
                _ = closing.changed(), if is_open => {
                    is_open = false;
                    connection.as_mut().graceful_shutdown();
                }
                () = has_request.notified() => {}
                // One timeout is for the answer and one for the next request. This ends a client that does not read.
                () = sleep(3 * self.config.timeout) => return,
            }
        }
    }

    /// Why the stage takes no request now. The cause itself is for the operator, and stays in the log.
    fn find_refusal_reason(&self) -> Option<&'static str> {
        match (self.context.status.get_state(), self.queue.lock().outage.is_some()) {
            (State::Paused(_), _) => Some("the stage is paused"),
            (State::Stopped(_), _) => Some("the stage has stopped"),
            (State::Waiting(_), _) | (_, true) => Some(BROKER_UNREACHABLE),
            (State::Starting | State::Running, false) => None,
        }
    }

    async fn handle_request(
        &self,
        request: Request<Incoming>,
        slot: &ConnectionSlot,
    ) -> std::result::Result<Reply, Reply> {
        let (config, deadline, (head, body)) =
            (&self.config, Instant::now() + self.config.timeout, request.into_parts());
        let too_large = || {
            let reason = format!("the body is longer than {} bytes", config.max_body_bytes);
            Reply::refusal(StatusCode::PAYLOAD_TOO_LARGE, &reason)
        };
        if head.uri.path() != config.path {
            return Err(Reply::refusal(StatusCode::NOT_FOUND, "nothing is served at this path"));
        } else if !config.verbs.iter().any(|verb| verb == head.method.as_str()) {
            return Err(Reply::refusal(StatusCode::METHOD_NOT_ALLOWED, "this method is not allowed"));
        } else if body.size_hint().lower() > config.max_body_bytes as u64 {
            return Err(too_large());
        } else if let Some(reason) = self.find_refusal_reason() {
            return Err(Reply::unavailable(reason));
        } else if self.permits.available_permits() == 0 {
            return Err(Reply::unavailable(TOO_MANY_REQUESTS));
        }
        slot.set_waiting_for_client();
        let reading = read_body(Limited::new(body, config.max_body_bytes), |length| slot.add_body_bytes(length));
        let body = match timeout_at(deadline, reading).await {
            Ok(Ok(body)) => body,
            Ok(Err(error)) if error.is::<LengthLimitError>() => return Err(too_large()),
            Ok(Err(_)) => return Err(Reply::refusal(StatusCode::BAD_REQUEST, "the body is cut short or malformed")),
            Err(_) => return Err(Reply::refusal(StatusCode::REQUEST_TIMEOUT, "the body did not arrive in time")),
        };
        // Only a complete request takes a permit, so that a slow client cannot hold one.
        let permit = Arc::clone(&self.permits).try_acquire_owned().ok().filter(|_| slot.try_protect());
        let permit = permit.ok_or_else(|| Reply::unavailable(TOO_MANY_REQUESTS))?;
        let allowed = head.headers.iter().filter(|(name, _)| config.headers.iter().any(|it| it == name.as_str()));
        let mut queued =
            self.queue.enqueue(allowed.map(|(name, value)| (name.clone(), value.clone())).collect(), body, permit);
        loop {
            if let Ok(reply) = timeout_at(deadline.min(Instant::now() + STATE_CHECK_INTERVAL), &mut queued.reply).await
            {
                return reply.map_err(|_| Reply::unknown("the worker ended"));
            }
            let late = (Instant::now() >= deadline).then_some("the request did not settle in time");
            // A worker that is paused or stopped still answers at once, but one whose broker is unreachable takes long to.
            let no_answer = late.or(self.queue.lock().outage.as_ref().map(|_| BROKER_UNREACHABLE));
            match (no_answer.or_else(|| self.find_refusal_reason()), no_answer) {
                (Some(reason), _) if queued.cancel() => return Err(Reply::unavailable(reason)),
                (_, Some(reason)) => return Err(Reply::unknown(reason)),
                _ => {}
            }
        }
    }

    fn build_response(&self, Reply { status, body, is_record }: Reply) -> hyper::http::Result<Response<Full<Bytes>>> {
        let mut response = Response::builder()
            .status(status)
            .header(header::CONTENT_TYPE, if is_record { &self.config.content_type } else { "application/json" })
            // A reply may echo the request, which a browser must not take for a page.
            .header(header::X_CONTENT_TYPE_OPTIONS, "nosniff");
        if status == StatusCode::METHOD_NOT_ALLOWED {
            response = response.header(header::ALLOW, self.config.verbs.join(", "));
        }
        response.body(body.into())
    }
}
