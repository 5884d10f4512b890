//! An HTTP service on loopback, for a stage to call.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;

type Response = (u16, &'static str, String);

pub struct Service {
    pub url: String,
}

impl Service {
    /// Answers each request with its own body, and with the status that `status` gives for that body.
    pub fn echo(status: impl Fn(&str) -> u16 + Send + Sync + 'static) -> Self {
        Self::respond(move |body| (status(body), body.to_owned()))
    }

    /// Answers each request with the status and the body that `handler` returns for its body.
    pub fn respond(handler: impl Fn(&str) -> (u16, String) + Send + Sync + 'static) -> Self {
        Self::respond_with_headers(move |body| {
            let (status, body) = handler(body);
            (status, "", body)
        })
    }

    /// The same, with header lines between the status and the body.
    pub fn respond_with_headers(handler: impl Fn(&str) -> Response + Send + Sync + 'static) -> Self {
        Self::start(move |_, body| handler(body))
    }

    /// Like [`Self::respond`], and `handler` first takes the method and the target, as in `GET /path`.
    pub fn route(handler: impl Fn(&str, &str) -> (u16, String) + Send + Sync + 'static) -> Self {
        Self::start(move |request_line, body| {
            let (status, body) = handler(request_line, body);
            (status, "", body)
        })
    }

    fn start(handler: impl Fn(&str, &str) -> Response + Send + Sync + 'static) -> Self {
        let (listener, handler) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(handler));
        let url = format!("http://{}/", listener.local_addr().unwrap());
        std::thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let handler = Arc::clone(&handler);
                std::thread::spawn(move || serve_connection(&socket, &*handler));
            }
        });
        Self { url }
    }
}

fn serve_connection(mut socket: &TcpStream, handler: &dyn Fn(&str, &str) -> Response) -> std::io::Result<()> {
    let (mut requests, mut line, mut length) = (BufReader::new(socket), String::new(), 0);
    let mut request_line = String::new();
    while requests.read_line(&mut line)? > 0 {
        if let Some(method_and_target) = line.strip_suffix(" HTTP/1.1\r\n") {
            request_line = method_and_target.to_owned();
        } else if let Some(value) = line.to_lowercase().strip_prefix("content-length:") {
            length = value.trim().parse().unwrap();
        } else if line == "\r\n" {
            let mut body = String::new();
            requests.by_ref().take(std::mem::take(&mut length)).read_to_string(&mut body)?;
            let (status, headers, body) = handler(&request_line, &body);
            let reply = format!("HTTP/1.1 {status} -\r\n{headers}content-length: {}\r\n\r\n{body}", body.len());
            socket.write_all(reply.as_bytes())?;
        }
        line.clear();
    }
    Ok(())
}
