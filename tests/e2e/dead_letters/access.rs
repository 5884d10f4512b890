//! The credentials and the ACLs that the manual lists for a dead-letter topic.

use serde_json::json;

use super::*;
use crate::harness::secured::{self, PASSWORD, grant};

#[test]
fn a_guest_with_the_acls_of_the_manual_reads_and_then_replays() {
    // The topology writes the dead letter, through the listener that needs no credentials.
    let step = r#"{mutation: 'meta "dead-letter-topic" = @kafka_topic'}"#;
    let mut job =
        Job::new(Log::Embedded, &format!("stages: {{copy: {{from: T.in, to: T.dlq, processors: [{step}]}}}}"));
    job.write("in.jsonl", good(0));
    let setup = ["--brokers", &secured::read("bootstrap"), "--input", "T.in=in.jsonl"];
    job.try_drain(&setup).expect(0);

    let ca_file = secured::path("ca.pem").display().to_string();
    let config = blocks(PAGE, "yaml").remove(0).replace("ca.pem", &ca_file);
    let config = config.replace("https://registry.example.com", &registry::Registry::get_shared().url);
    job.write("cluster.yaml", config.replace("kafka.example.com:9093", &secured::read("plain")));
    job.environment = vec![("KAFKA_USER", "guest".into()), ("KAFKA_PASSWORD", PASSWORD.into())];
    job.environment.extend([("REGISTRY_USER", "guest".into()), ("REGISTRY_PASSWORD", PASSWORD.into())]);
    let grant_all = |acls: &[(&str, &str, &[&str])]| {
        let to_json = |(resource, name, operations): &(&str, &str, &[&str])| json!({"resource": resource, "name": job.expand(name), "operations": operations});
        grant(&acls.iter().map(to_json).collect::<Vec<_>>());
    };
    let run_until_allowed = |arguments: &[&str]| {
        let arguments = [&["faults"], arguments, &["--topic", "T.dlq", "--config", "cluster.yaml"]].concat();
        // An ACL takes effect asynchronously.
        wait_for("the ACLs to take effect", || Some(job.call(&arguments, "")).filter(|it| it.status == Some(0)))
    };

    grant_all(&[("Topic", "T.dlq", &["Read"]), ("Group", "T.dlq.reader", &["Describe"])]);
    let shown = run_until_allowed(&["show"]);
    assert_has(&shown.stdout, &[&good(0)]);
    assert_has(&shown.stderr, &["every dead letter is shown as open"]);
    assert!(!shown.stderr.contains(PASSWORD));

    grant_all(&[
        ("Topic", "T.dlq.triage", &["Create", "Read", "Write", "DescribeConfigs"]),
        ("TransactionalId", "T.dlq.triage", &["Write"]),
        ("Topic", "T.in", &["Read", "Write", "DescribeConfigs"]),
    ]);
    assert_has(&run_until_allowed(&["replay", "--all"]).stdout, &["Replayed 1 fault."]);
}
