//! A real PostgreSQL server for one test, queried through `psql`.

use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Child, ChildStdout, Command, Stdio};

use serde_json::Value;

use super::{Process, root};

/// The password of the superuser, `app`.
pub const PASSWORD: &str = "correct-horse-battery";

/// `tests/postgres/local_postgres.py` describes its users and certificates. Dropping it stops the server.
pub struct Postgres {
    pub port: u64,
    pub directory: PathBuf,
    psql: PathBuf,
    supervisor: Child,
    replies: BufReader<ChildStdout>,
}

impl Postgres {
    /// Starts a server, and runs `sql` on it.
    pub fn start(sql: &str) -> Self {
        let mut command = Command::new(root().join("tests/postgres/local_postgres.py"));
        let mut supervisor = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (mut replies, mut line) = (BufReader::new(supervisor.stdout.take().unwrap()), String::new());
        replies.read_line(&mut line).unwrap();
        let settings: Value = serde_json::from_str(&line).expect("PostgreSQL did not start");
        let [directory, psql] = ["directory", "psql"].map(|key| settings[key].as_str().unwrap().into());
        let server = Self { port: settings["port"].as_u64().unwrap(), directory, psql, supervisor, replies };
        server.run_sql(sql);
        server
    }

    pub fn get_dsn(&self) -> String {
        format!("postgres://app:{PASSWORD}@127.0.0.1:{}/postgres", self.port)
    }

    /// Replaces `CONNECTION` in the flow mappings of `topology` with the keys `driver` and `dsn`.
    pub fn expand(&self, topology: &str) -> String {
        topology.replace("CONNECTION", &format!("driver: postgres, dsn: '{}'", self.get_dsn()))
    }

    /// Starts `psql` on `sql`.
    pub fn spawn_sql(&self, sql: &str) -> Process {
        let mut command = Command::new(&self.psql);
        command.args(["-XAtq", "--set=ON_ERROR_STOP=1", &format!("{}?sslmode=disable", self.get_dsn())]).env_clear();
        Process::spawn(command.env("PGCLIENTENCODING", "UTF8"), sql)
    }

    /// Returns a line for each row, with `|` between its columns.
    #[track_caller]
    pub fn run_sql(&self, sql: &str) -> Vec<String> {
        self.spawn_sql(sql).wait().expect(0).stdout.lines().map(str::to_owned).collect()
    }

    /// Stops the server with no checkpoint, and no regard for open transactions.
    pub fn crash(&mut self) {
        self.send_command("stop");
    }

    pub fn restart(&mut self) {
        self.send_command("start");
    }

    fn send_command(&mut self, command: &str) {
        writeln!(self.supervisor.stdin.as_ref().unwrap(), "{command}").unwrap();
        let mut reply = String::new();
        self.replies.read_line(&mut reply).unwrap();
        assert_eq!(reply.trim(), command);
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        // This closes the script's standard input first.
        _ = self.supervisor.wait();
    }
}
