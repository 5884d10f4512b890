//! Confluent's Python client, on a job's topics and the shared registry.

use std::process::Command;

use serde_json::{Value, json};

use super::registry::Registry;
use super::{Job, Log, Process, bootstrap, root};

/// A job whose topics `T.in` and `T.out` have one partition. In its files, `T.` stands for the job's name and a dot.
pub struct Interop {
    pub job: Job,
    format: &'static str,
}

impl Interop {
    pub fn new(format: &'static str, topology: &str, files: &[(&str, &str)]) -> Self {
        let job =
            Job::new(Log::Kafka, &format!("schema_registry: {{url: '{}'}}\n{topology}", Registry::get_shared().url));
        files.iter().for_each(|(name, text)| job.write(&job.expand(name), job.expand(text)));
        ["in", "out"].iter().for_each(|topic| job.kafka().create(topic, 1, &[]));
        Self { job, format }
    }

    /// Writes to `T.in`. `tests/e2e/confluent_client.py` describes `batches`.
    #[track_caller]
    pub fn produce(&self, batches: Value) {
        self.run_client(json!({"topic": "T.in", "batches": batches}));
    }

    /// The `key` and `value` of each record in `T.out`.
    #[track_caller]
    pub fn consume(&self) -> Vec<Value> {
        // This waits for the last transaction's markers.
        self.job.read("out");
        self.run_client(json!({"topic": "T.out"}))
    }

    #[track_caller]
    fn run_client(&self, mut request: Value) -> Vec<Value> {
        request["brokers"] = bootstrap().into();
        request["registry"] = Registry::get_shared().url.as_str().into();
        request["format"] = self.format.into();
        let mut python = Command::new(std::env::var("PYTHON").expect("this test needs confluent-kafka: use tests/run"));
        python.arg(root().join("tests/e2e/confluent_client.py")).current_dir(&self.job.directory).env_clear();
        Process::spawn(&mut python, self.job.expand(&request.to_string())).wait().expect(0).lines()
    }
}
