//! An HTTP or HTTPS server that records its requests.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use rustls::{ServerConfig, ServerConnection, StreamOwned};

#[derive(Clone, Debug)]
pub struct Request {
    /// The method and the target, as in `GET /subjects`.
    pub line: String,
    /// By their names in lower case.
    pub headers: BTreeMap<String, String>,
    pub body: String,
}

impl Request {
    pub fn get_authorization(&self) -> &str {
        self.headers.get("authorization").map_or("", String::as_str)
    }
}

pub struct Stub {
    pub url: String,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Stub {
    /// `handler` returns the whole response, as [`format_response`] does.
    pub fn start(handler: impl FnMut(&Request) -> String + Send + 'static) -> Self {
        Self::start_with_tls(None, handler)
    }

    pub fn start_constant(status: u16, body: &str) -> Self {
        let response = format_response(status, body);
        Self::start(move |_| response.clone())
    }

    pub fn start_with_tls(
        tls: Option<ServerConfig>,
        mut handler: impl FnMut(&Request) -> String + Send + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("{}://{}", if tls.is_some() { "https" } else { "http" }, listener.local_addr().unwrap());
        let (stub, tls) = (Self { url, requests: Arc::default() }, tls.map(Arc::new));
        let requests = Arc::clone(&stub.requests);
        let mut record_and_handle = move |request: Request| {
            requests.lock().unwrap().push(request.clone());
            handler(&request)
        };
        std::thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                // Some tests make the client fail the handshake, or disconnect.
                _ = match tls.clone().map(|config| ServerConnection::new(config).unwrap()) {
                    Some(connection) => serve_request(StreamOwned::new(connection, socket), &mut record_and_handle),
                    None => serve_request(socket, &mut record_and_handle),
                };
            }
        });
        stub
    }

    /// The requests since the last call.
    pub fn take_requests(&self) -> Vec<Request> {
        std::mem::take(&mut self.requests.lock().unwrap())
    }

    pub fn take_request_lines(&self) -> Vec<String> {
        self.take_requests().into_iter().map(|request| request.line).collect()
    }
}

pub fn format_response(status: u16, body: &str) -> String {
    format_response_with_header(status, "content-type: application/json", body)
}

pub fn format_response_with_header(status: u16, header: &str, body: &str) -> String {
    format!("HTTP/1.1 {status} -\r\n{header}\r\ncontent-length: {}\r\n\r\n{body}", body.len())
}

fn serve_request(mut stream: impl Read + Write, handler: impl FnOnce(Request) -> String) -> io::Result<()> {
    let mut reader = BufReader::new(&mut stream);
    let lines = reader.by_ref().lines().take_while(|line| !matches!(line.as_deref(), Ok("")));
    let head = lines.collect::<io::Result<Vec<_>>>()?;
    let line = head.first().ok_or(io::ErrorKind::UnexpectedEof)?.replace(" HTTP/1.1", "");
    let headers = head.iter().filter_map(|line| line.split_once(": "));
    let headers: BTreeMap<_, _> = headers.map(|(name, value)| (name.to_lowercase(), value.to_owned())).collect();
    let length = headers.get("content-length").map_or(0, |length| length.parse().unwrap());
    let body = io::read_to_string(reader.take(length))?;
    stream.write_all(handler(Request { line, headers, body }).as_bytes()).and_then(|()| stream.flush())
}
