//! A real schema registry, and a client for it that shares no code with the binary.

use std::io::Write;
use std::net::TcpStream;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Process, Reply, TIMEOUT, root};

/// Its compatibility level is `BACKWARD`. It assigns no GUIDs.
pub struct Registry {
    /// It has a path.
    pub url: String,
    /// Present if this test started the registry.
    directory: Option<TempDir>,
}

impl Registry {
    /// The registry that `tests/run` started. Tests share it, so their subjects must start with the job's name.
    pub fn get_shared() -> Self {
        let directory = std::env::var("CATCHMENT_TEST_REGISTRY").expect("this test needs a registry: use tests/run");
        let url = std::fs::read_to_string(Path::new(&directory).join("url"));
        Self { url: url.expect("CATCHMENT_TEST_REGISTRY holds no registry"), directory: None }
    }

    /// A registry for this test alone, which takes about ten seconds to start.
    pub fn start_private() -> Self {
        let mut registry = Self { url: String::new(), directory: Some(TempDir::new().unwrap()) };
        registry.url = registry.run_script("start");
        registry
    }

    /// Sends SIGKILL.
    pub fn kill(&self) {
        self.run_script("stop");
    }

    /// Starts it again, with the same URL and no schemas.
    pub fn restart(&self) {
        self.run_script("start");
    }

    fn run_script(&self, action: &str) -> String {
        let directory = self.directory.as_ref().expect("other tests use the shared registry");
        let mut command = Command::new(root().join("tests/kafka/local_registry.py"));
        Process::spawn(command.arg(action).arg(directory.path()), "").wait().expect(0).stdout.trim().to_owned()
    }

    /// Returns the status and the JSON of the response. A null `body` is not sent.
    pub fn send_request(&self, method: &str, path: &str, body: &Value) -> (u16, Value) {
        let (address, prefix) = self.url.strip_prefix("http://").and_then(|rest| rest.split_once('/')).unwrap();
        let body = if body.is_null() { String::new() } else { body.to_string() };
        // The registry sometimes closes an HTTP/1.0 connection before it has sent the response.
        let request = format!(
            "{method} /{prefix}{path} HTTP/1.1\r\nhost: {address}\r\nconnection: close\r\n\
             content-type: application/json\r\ncontent-length: {}\r\n\r\n{body}",
            body.len()
        );
        let mut socket = TcpStream::connect(address).unwrap();
        socket.set_read_timeout(Some(TIMEOUT)).and_then(|()| socket.write_all(request.as_bytes())).unwrap();
        let mut reply = Reply::from(socket);
        if reply.head.to_lowercase().contains("transfer-encoding: chunked") {
            reply.body = reply.body.split("\r\n").skip(1).step_by(2).collect();
        }
        (reply.status, reply.json())
    }

    /// Returns the schema's id. `schema_type` is `AVRO`, `PROTOBUF` or `JSON`.
    #[track_caller]
    pub fn register_schema(&self, subject: &str, schema_type: &str, text: &str) -> u32 {
        let path = format!("/subjects/{}/versions", subject.replace('/', "%2F"));
        let (status, response) = self.send_request("POST", &path, &json!({"schemaType": schema_type, "schema": text}));
        assert_eq!(status, 200, "{response}");
        response["id"].as_u64().unwrap() as u32
    }

    /// Returns an object with `id`, `version`, `schema` and any `references`.
    #[track_caller]
    pub fn fetch_latest(&self, subject: &str) -> Value {
        let path = format!("/subjects/{}/versions/latest", subject.replace('/', "%2F"));
        let (status, response) = self.send_request("GET", &path, &Value::Null);
        assert_eq!(status, 200, "{response}");
        response
    }
}

impl Drop for Registry {
    fn drop(&mut self) {
        if self.directory.is_some() {
            self.kill();
        }
    }
}

/// Puts the registry's magic byte and `schema_id` before `body`.
pub fn add_prefix(schema_id: u32, body: &[u8]) -> Vec<u8> {
    [&[0][..], &schema_id.to_be_bytes(), body].concat()
}
