//! A child process whose output is kept in files, so that it never blocks and can be read while it runs.

use std::io::{Read, Seek, Write};
use std::net::TcpStream;
use std::process::{Child, Command};

use tempfile::NamedTempFile;

use super::{TIMEOUT, wait_for, wait_until};

/// Dropping it kills the process.
pub struct Process {
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

#[derive(Debug)]
pub struct Ended {
    /// `None` after a signal.
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Ended {
    /// The output as JSON Lines.
    pub fn lines(&self) -> Vec<serde_json::Value> {
        self.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    #[track_caller]
    pub fn expect(self, status: i32) -> Self {
        assert_eq!(self.status, Some(status), "stdout:\n{:.2000}\nstderr:\n{}", self.stdout, self.stderr);
        self
    }
}

fn text_of(file: &NamedTempFile) -> String {
    String::from_utf8_lossy(&std::fs::read(file).unwrap()).into_owned()
}

impl Process {
    pub fn spawn(command: &mut Command, input: impl AsRef<[u8]>) -> Self {
        let mut stdin = tempfile::tempfile().unwrap();
        stdin.write_all(input.as_ref()).and_then(|()| stdin.rewind()).unwrap();
        let (stdout, stderr) = (NamedTempFile::new().unwrap(), NamedTempFile::new().unwrap());
        let child = command.stdin(stdin).stdout(stdout.reopen().unwrap()).stderr(stderr.reopen().unwrap()).spawn();
        let child = child.unwrap_or_else(|error| panic!("cannot start {:?}: {error}", command.get_program()));
        Self { child, stdout, stderr }
    }

    pub fn output(&self) -> String {
        text_of(&self.stdout)
    }

    pub fn log(&self) -> String {
        text_of(&self.stderr)
    }

    #[track_caller]
    pub fn wait(mut self) -> Ended {
        let status = wait_for("the process to end", || self.child.try_wait().unwrap()).code();
        Ended { status, stdout: text_of(&self.stdout), stderr: self.log() }
    }

    pub fn send_signal(&self, name: &str) {
        let signalled = Command::new("sh").arg("-c").arg(format!("kill -{name} {}", self.child.id())).status();
        assert!(signalled.unwrap().success());
    }

    /// Sends SIGTERM, and waits for the end.
    pub fn terminate(self) -> Ended {
        self.send_signal("TERM");
        self.wait()
    }

    /// Sends SIGKILL to a process that must still be running.
    pub fn kill(mut self) {
        assert_eq!(self.child.try_wait().unwrap(), None, "the process ended by itself");
    }

    /// Asks the address that the node logged, and gives the status and the body.
    pub fn get(&self, path: &str) -> (u16, String) {
        self.send_request(&format!("GET {path} HTTP/1.0\r\n\r\n"))
    }

    pub fn post_json(&self, path: &str, body: &str) -> (u16, String) {
        let headers = format!("content-type: application/json\r\ncontent-length: {}", body.len());
        self.send_request(&format!("POST {path} HTTP/1.0\r\n{headers}\r\n\r\n{body}"))
    }

    fn send_request(&self, request: &str) -> (u16, String) {
        let port: u16 = wait_for("the node to listen", || {
            let log = self.log();
            let rest = log.split_once("listening on http://127.0.0.1:")?.1;
            rest[..rest.find(|c: char| !c.is_ascii_digit())?].parse().ok()
        });
        let (mut socket, mut reply) = (TcpStream::connect(("127.0.0.1", port)).unwrap(), String::new());
        socket.set_read_timeout(Some(TIMEOUT)).unwrap();
        socket.write_all(request.as_bytes()).unwrap();
        socket.read_to_string(&mut reply).unwrap();
        let (head, body) = reply.split_once("\r\n\r\n").unwrap();
        (head.split(' ').nth(1).unwrap().parse().unwrap(), body.into())
    }

    /// The sum of a metric's series that have these labels, or `None` where there is none.
    pub fn metric(&self, name: &str, labels: &[(&str, &str)]) -> Option<f64> {
        let has_labels =
            |line: &&str| labels.iter().all(|(label, value)| line.contains(&format!("{label}=\"{value}\"")));
        let page = self.get("/metrics").1;
        let series = page.lines().filter(|line| line.split(['{', ' ']).next() == Some(name)).filter(has_labels);
        series.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).reduce(|sum, value| sum + value)
    }

    #[track_caller]
    pub fn wait_for_log(&self, text: &str) {
        wait_until(&format!("the log to have {text:?}"), || self.log().contains(text));
    }

    /// Waits until the step labelled `label` has failed to connect, and its stage is waiting.
    #[track_caller]
    pub fn wait_for_outage(&self, stage: &str, label: &str) {
        let labels = [("processor", label), ("status", "unreachable")];
        wait_for(&format!("{label} to fail to connect"), || self.metric("catchment_calls_total", &labels));
        self.await_state(stage, "waiting");
    }

    #[track_caller]
    pub fn await_state(&self, stage: &str, state: &str) {
        let labels = [("stage", stage), ("state", state)];
        wait_until(&format!("{stage} to be {state}"), || self.metric("catchment_stage_state", &labels) == Some(1.0));
    }

    /// Waits until this node has committed at least so many of a stage's inputs.
    #[track_caller]
    pub fn await_settled(&self, stage: &str, count: u64) {
        let settled = || self.metric("catchment_records_total", &[("stage", stage)]) >= Some(count as f64);
        wait_until(&format!("{stage} to settle {count} records"), settled);
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("--- the log of process {}:\n{:.8000}", self.child.id(), self.log());
        }
    }
}
