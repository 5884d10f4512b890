//! A broker that refuses some topic settings, as serverless Kafka services do.

use std::process::Command;

use tempfile::TempDir;

use crate::harness::*;

/// The broker of `tests/kafka/serverless_kafka.py`. Dropping it stops it.
struct ServerlessBroker(TempDir);

impl ServerlessBroker {
    fn run_script(&self, script: &str, arguments: &[&str]) -> Ended {
        let mut command = Command::new(root().join("tests/kafka").join(script));
        Process::spawn(command.args(arguments).arg(self.0.path()), "").wait()
    }
}

impl Drop for ServerlessBroker {
    fn drop(&mut self) {
        self.run_script("local_kafka.py", &["stop"]);
    }
}

#[test]
fn topics_are_created_with_the_settings_that_the_broker_allows() {
    let broker = ServerlessBroker(TempDir::new().unwrap());
    broker.run_script("serverless_kafka.py", &[]).expect(0);
    let address = std::fs::read_to_string(broker.0.path().join("bootstrap")).unwrap();
    let format_topology = |config: &str| {
        format!("kafka: {{brokers: ['{address}']}}\nstreams: {{T.in: {{config: {{{config}}}}}}}{DOUBLE}")
    };
    // The file names the cluster, so the harness must pass no --brokers.
    let job = Job::new(Log::Embedded, &format_topology("segment.ms: 60000"));
    assert_has(&job.try_drain(&[]).expect(1).stderr, &["this service does not let you set segment.ms"]);

    job.rewrite(&format_topology("max.message.bytes: 8388608"));
    let text = Random(1).letters(8_000_000);
    job.send("in", [good(1), format!(r#"{{"n":"x","text":"{text}"}}"#)]);
    let run = job.try_drain(&[]).expect(0);
    assert_eq!(Summary::of(&run).counts("double"), [1, 0, 1]);
    assert_has(&run.stderr, &["without segment.ms", "this service allows no record over 8 MiB"]);
    let [fault] = job.read_exactly("!double");
    assert!(fault.json()["text"] == text, "the fault topic has the largest limit that the broker allows");
}
