//! An HTTP server on loopback, with or without TLS, that notes what it is asked.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;

use rustls::{ServerConfig, ServerConnection, StreamOwned};

#[derive(Clone, Debug)]
pub struct Request {
    /// Such as `GET /a?b`.
    pub line: String,
    /// Each as `name: value`.
    pub headers: Vec<String>,
    pub body: String,
}

impl Request {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find_map(|header| header.strip_prefix(name)?.strip_prefix(": "))
    }
}

/// A response. `head` is the status, and any headers on lines after it.
pub fn reply(head: &str, body: &str) -> Vec<u8> {
    reply_with_bytes(head, body.as_bytes())
}

pub fn reply_with_bytes(head: &str, body: &[u8]) -> Vec<u8> {
    let (status, headers) = head.split_once('\n').map_or((head, String::new()), |(status, headers)| {
        (status, headers.lines().map(|header| format!("{header}\r\n")).collect())
    });
    [format!("HTTP/1.1 {status} Private\r\n{headers}content-length: {}\r\n\r\n", body.len()).as_bytes(), body].concat()
}

pub struct Server {
    pub url: String,
    state: Arc<State>,
}

type Handler = dyn Fn(&Request) -> Vec<u8> + Send + Sync;

struct State {
    answer: Box<Handler>,
    requests: Mutex<Vec<Request>>,
    connections: AtomicUsize,
}

impl Server {
    pub fn start(answer: impl Fn(&Request) -> Vec<u8> + Send + Sync + 'static) -> Self {
        Self::start_with(None, answer)
    }

    pub fn start_with(tls: Option<ServerConfig>, answer: impl Fn(&Request) -> Vec<u8> + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http{}://{}", if tls.is_some() { "s" } else { "" }, listener.local_addr().unwrap());
        let state = Arc::new(State { answer: Box::new(answer), requests: Mutex::default(), connections: 0.into() });
        let (shared, tls) = (Arc::clone(&state), tls.map(Arc::new));
        thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                shared.connections.fetch_add(1, Ordering::Relaxed);
                let (state, tls) = (Arc::clone(&shared), tls.clone());
                thread::spawn(move || match tls {
                    Some(tls) => state.serve(StreamOwned::new(ServerConnection::new(tls).unwrap(), socket)),
                    None => state.serve(socket),
                });
            }
        });
        Self { url, state }
    }

    /// The requests since the last call.
    pub fn requests(&self) -> Vec<Request> {
        std::mem::take(&mut self.state.requests.lock().unwrap())
    }

    pub fn lines(&self) -> Vec<String> {
        self.requests().into_iter().map(|request| request.line).collect()
    }

    pub fn connections(&self) -> usize {
        self.state.connections.load(Ordering::Relaxed)
    }
}

impl State {
    fn serve(&self, stream: impl Read + Write) -> io::Result<()> {
        let mut stream = BufReader::new(stream);
        loop {
            let mut head = stream.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
            let Some(line) = head.next() else { return Ok(()) };
            let mut request =
                Request { line: line.replace(" HTTP/1.1", ""), headers: head.collect(), body: String::new() };
            let length = request.header("content-length").map_or(0, |length| length.parse().unwrap());
            stream.by_ref().take(length).read_to_string(&mut request.body)?;
            self.requests.lock().unwrap().push(request.clone());
            stream.get_mut().write_all(&(self.answer)(&request))?;
            stream.get_mut().flush()?;
        }
    }
}
