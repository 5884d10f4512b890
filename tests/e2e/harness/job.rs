//! One test's topology, with a directory and topic names of its own.

use std::cell::OnceCell;
use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::SystemTime;

use serde_json::Value;
use tempfile::TempDir;

use super::kafka::Kafka;
use super::{Ended, Process, Record, bootstrap};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Log {
    Kafka,
    Embedded,
}

/// In a topology's text and in arguments, `T.` stands for the job's name and a dot. Methods add that to a stream's name.
pub struct Job {
    pub name: String,
    pub log: Log,
    pub binary: PathBuf,
    pub directory: TempDir,
    /// The topology, in the directory.
    pub file: &'static str,
    /// The whole environment of the binary.
    pub environment: Vec<(&'static str, String)>,
    kafka: OnceCell<Kafka>,
}

impl Job {
    /// `topology` is all of the file but its `name`.
    pub fn new(log: Log, topology: &str) -> Self {
        static JOBS: AtomicU32 = AtomicU32::new(0);
        let millis = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis();
        let job = Self {
            name: format!("t{millis:x}n{}", JOBS.fetch_add(1, Ordering::Relaxed)),
            log,
            binary: env!("CARGO_BIN_EXE_catchment").into(),
            directory: TempDir::new().unwrap(),
            file: "job.yaml",
            environment: Vec::new(),
            kafka: OnceCell::new(),
        };
        job.rewrite(topology);
        job
    }

    /// Runs `tests/fault_injection/node` in place of the binary, with these faults enabled.
    pub fn with_injected_faults(self, faults: &str) -> Self {
        let binary = self.binary.with_file_name("examples/fault_injection");
        assert!(binary.exists(), "build it with `cargo build --example fault_injection`, or use tests/run");
        Self { binary, environment: vec![("INJECTED_FAULTS", faults.to_owned())], ..self }
    }

    pub fn in_sql(log: Log, topology: &str) -> Self {
        let job = Self { file: "job.sql", ..Self::new(log, "") };
        job.write(job.file, format!("SET name = '{}';\n{}", job.name, job.expand(topology)));
        job
    }

    pub fn rewrite(&self, topology: &str) {
        self.write("job.yaml", format!("name: {}\n{}", self.name, self.expand(topology)));
    }

    pub fn write(&self, file: &str, content: impl AsRef<[u8]>) {
        std::fs::write(self.directory.path().join(file), content).unwrap();
    }

    pub fn expand(&self, text: &str) -> String {
        text.replace("T.", &format!("{}.", self.name))
    }

    pub fn kafka(&self) -> &Kafka {
        assert_eq!(self.log, Log::Kafka);
        self.kafka.get_or_init(|| Kafka::new(&self.name))
    }

    /// The binary in the job's directory. Its environment is empty, so it can know of no other cluster.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(&self.binary);
        command.args(arguments.iter().map(|argument| self.expand(argument))).current_dir(&self.directory).env_clear();
        command.envs(self.environment.iter().cloned());
        command
    }

    pub fn call(&self, arguments: &[&str], input: impl AsRef<[u8]>) -> Ended {
        Process::spawn(&mut self.command(arguments), input).wait()
    }

    /// Starts `catchment VERB job.yaml ARGUMENTS` on the job's log.
    pub fn spawn(&self, verb: &str, arguments: &[&str], input: impl AsRef<[u8]>) -> Process {
        let mut command = self.command(&[&verb.split(' ').collect::<Vec<_>>()[..], &[self.file], arguments].concat());
        if self.log == Log::Kafka {
            command.args(["--brokers", &bootstrap()]);
        }
        if verb == "run" {
            command.args(["--listen", "127.0.0.1:0"]);
        }
        Process::spawn(&mut command, input)
    }

    /// Starts a node that runs until it is ended.
    pub fn start(&self, arguments: &[&str]) -> Process {
        self.spawn("run", arguments, "")
    }

    pub fn try_drain(&self, arguments: &[&str]) -> Ended {
        self.start(&[&["--drain", "--json"], arguments].concat()).wait()
    }

    #[track_caller]
    pub fn drain(&self) -> Summary {
        Summary::of(&self.try_drain(&[]).expect(0))
    }

    /// What `catchment status --json` prints.
    #[track_caller]
    pub fn get_status(&self) -> Value {
        self.spawn("status", &["--json"], "").wait().expect(0).lines().remove(0)
    }

    /// Polls `status` until `condition` holds. It reads heartbeats, which lag behind a node's own endpoints.
    #[track_caller]
    pub fn wait_for_status(&self, description: &str, condition: impl Fn(&Value) -> bool) -> Value {
        // The command fails, and prints nothing, until a node has created the control topic.
        super::wait_for(description, || self.spawn("status", &["--json"], "").wait().lines().pop().filter(&condition))
    }

    /// Waits until a heartbeat has the first stage running. Until then `pause` and `faults replay` may miss the node.
    #[track_caller]
    pub fn wait_for_heartbeat(&self) -> Value {
        self.wait_for_status("a heartbeat of a running stage", |status| status["stages"][0]["state"] == "running")
    }

    /// The lines that `catchment faults VERB --json` prints. It must succeed.
    #[track_caller]
    pub fn faults(&self, verb: &str, arguments: &[&str]) -> Vec<Value> {
        self.spawn(&format!("faults {verb} --json"), arguments, "").wait().expect(0).lines()
    }

    /// How many faults are open, replayed and discarded.
    #[track_caller]
    pub fn states(&self, filter: &[&str]) -> [u64; 3] {
        let groups = self.faults("list", filter);
        ["open", "replayed", "discarded"].map(|state| groups.iter().map(|group| group[state].as_u64().unwrap()).sum())
    }

    /// Sends lines through the binary, on either log.
    #[track_caller]
    pub fn send(&self, stream: &str, lines: impl IntoIterator<Item = impl AsRef<str>>) {
        let input: String = lines.into_iter().map(|line| format!("{}\n", line.as_ref())).collect();
        self.spawn("send", &[&format!("T.{stream}")], input).wait().expect(0);
    }

    /// All that is committed to a stream, or to a stage's faults as `!stage`. On Kafka the binary has no part in it.
    #[track_caller]
    pub fn read(&self, stream: &str) -> Vec<Record> {
        let stage = stream.strip_prefix('!');
        match self.log {
            Log::Kafka => self.kafka().read(&stage.map_or(stream.into(), |stage| format!("{stage}.faults"))),
            Log::Embedded => {
                let stream = if stage.is_some() { stream.into() } else { format!("T.{stream}") };
                let listing = self.spawn("read", &[&stream, "--json"], "").wait().expect(0).stdout;
                listing.lines().map(Record::from_listing).collect()
            }
        }
    }

    /// The same, where there must be exactly `N` records.
    #[track_caller]
    pub fn read_exactly<const N: usize>(&self, stream: &str) -> [Record; N] {
        let records = self.read(stream);
        assert_eq!(records.len(), N, "the number of records in {stream}");
        records.try_into().unwrap()
    }
}

/// What `run --drain --json` printed.
pub struct Summary(pub Value);

impl Summary {
    pub fn of(run: &Ended) -> Self {
        Self(serde_json::from_str(&run.stdout).unwrap_or_else(|error| panic!("no summary ({error}) in {run:?}")))
    }

    pub fn stage(&self, name: &str) -> &Value {
        self.0["stages"].as_array().unwrap().iter().find(|stage| stage["name"] == name).unwrap()
    }

    /// How many inputs a stage wrote, dropped and faulted.
    pub fn counts(&self, name: &str) -> [u64; 3] {
        let count = |outcome| self.stage(name)[outcome].as_u64().unwrap();
        let counts = ["written", "dropped", "faulted"].map(count);
        assert_eq!(count("read"), counts.iter().sum::<u64>(), "{}", self.0);
        counts
    }
}
