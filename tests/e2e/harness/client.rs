//! A plain HTTP client, for a stage that takes requests.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::Value;

use super::{Process, TIMEOUT, wait_for};

#[derive(Clone, Copy)]
pub struct Client(u16);

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub head: String,
    pub body: String,
}

impl Client {
    /// For the port that the node has logged.
    pub fn of(node: &Process) -> Self {
        Self(wait_for("the stage to listen", || {
            node.log().split_once("taking requests at http://127.0.0.1:")?.1.split_once('/')?.0.parse().ok()
        }))
    }

    pub fn address(self) -> String {
        format!("127.0.0.1:{}", self.0)
    }

    /// Connects, and sends these very bytes.
    pub fn open(self, bytes: &str) -> TcpStream {
        let mut socket = TcpStream::connect(self.address()).unwrap();
        socket.set_read_timeout(Some(TIMEOUT)).and_then(|()| socket.write_all(bytes.as_bytes())).unwrap();
        socket
    }

    /// `line` is the method and the path. Each of `headers` ends in CRLF.
    pub fn begin(self, line: &str, headers: &str, body: &str) -> TcpStream {
        self.open(&format!(
            "{line} HTTP/1.1\r\nconnection: close\r\ncontent-length: {}\r\n{headers}\r\n{body}",
            body.len()
        ))
    }

    pub fn post(self, path: &str, body: &str) -> Reply {
        Reply::from(self.begin(&format!("POST {path}"), "", body))
    }
}

impl From<TcpStream> for Reply {
    /// Reads until the server closes the connection.
    fn from(mut socket: TcpStream) -> Self {
        let mut text = String::new();
        let ended = socket.read_to_string(&mut text);
        let (head, body) = text.split_once("\r\n\r\n").unwrap_or_else(|| panic!("no reply: {ended:?}"));
        Self { status: head.split(' ').nth(1).unwrap().parse().unwrap(), head: head.into(), body: body.into() }
    }
}

impl Reply {
    pub fn parts(&self) -> (u16, &str) {
        (self.status, &self.body)
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap()
    }

    /// Checks a reply of Catchment's own.
    #[track_caller]
    pub fn expect(self, status: u16, outcome: &str) -> Self {
        assert_eq!((self.status, self.json()["outcome"].as_str()), (status, Some(outcome)), "{self:?}");
        self
    }
}
