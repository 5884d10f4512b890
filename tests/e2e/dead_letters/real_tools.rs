//! Dead letters that Kafka Connect, Spring Kafka and Kafka Streams write. The programs are in `tests/dead_letters`.

use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;

use super::*;

static CLASS_PATH: LazyLock<String> = LazyLock::new(|| {
    let (sources, classes) = (root().join("tests/dead_letters"), Path::new(env!("CARGO_TARGET_TMPDIR")).join("java"));
    // Maven may have to download the jars, so this has no timeout.
    let mut resolve = Command::new(root().join("tests/kafka/local_kafka.py"));
    let resolved = resolve.arg("classpath").arg(sources.join("pom.xml")).output().unwrap();
    assert!(resolved.status.success(), "{}", String::from_utf8_lossy(&resolved.stderr));
    let jars = String::from_utf8(resolved.stdout).unwrap().trim().to_owned();
    let mut javac = Command::new("javac");
    javac.args(["-J-XX:TieredStopAtLevel=1", "-proc:none", "-cp", &jars, "-d"]).arg(&classes);
    javac.args(
        ["Orders", "ConnectSink", "SpringListener", "StreamsApplication"].map(|it| sources.join(format!("{it}.java"))),
    );
    Process::spawn(&mut javac, "").wait().expect(0);
    format!("{jars}:{}:{}", classes.display(), sources.display())
});

fn start_program(job: &Job, main_class: &str) -> Process {
    let mut java = Command::new("java");
    java.args([
        "-Xmx256m",
        "-XX:TieredStopAtLevel=1",
        "-XX:+UseSerialGC",
        "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
    ]);
    java.args(["-cp", &CLASS_PATH, main_class, &bootstrap()]).args(["T.app", "T.in", "T.dlq"].map(|it| job.expand(it)));
    Process::spawn(java.current_dir(&job.directory), "")
}

fn create_order(key: &str, quantity: &str, partition: i32) -> Record {
    let record =
        Record::of(format!(r#"{{"quantity":"{quantity}"}}"#)).with_key(key).with_header("trace-id", Some(b"t"));
    Record { partition, timestamp: catchment_record::now_ms() - 60_000, ..record }
}

fn list_processed_keys(program: &Process) -> Vec<String> {
    let mut keys: Vec<_> =
        program.output().lines().filter_map(|it| it.strip_prefix("processed ")).map(String::from).collect();
    keys.sort();
    keys
}

fn find_group(groups: &[Value], exception: &str) -> Value {
    let found = groups.iter().find(|group| group["name"].as_str().unwrap().ends_with(exception));
    found.unwrap_or_else(|| panic!("no group has the exception {exception}: {groups:#?}")).clone()
}

/// Lets the program fail on orders for two causes, and replays one cause with a fix and the other without.
fn group_and_replay(main_class: &str, convention: &str) -> (Job, Process) {
    let job = create_job(2);
    let orders = [("a", "1", 0), ("b", "two", 0), ("c", "0", 0), ("d", "three", 1), ("e", "-4", 1), ("f", "five", 1)];
    let orders = orders.map(|(key, quantity, partition)| create_order(key, quantity, partition));
    job.kafka().produce("in", &orders);
    let program = start_program(&job, main_class);
    let wait_for_letters = |count| wait_until("the dead letters", || job.kafka().read("dlq").len() == count);
    wait_for_letters(5);

    let groups = run_faults(&job, "list", &[]);
    let [malformed, invalid] = ["NumberFormatException", "IllegalArgumentException"].map(|it| find_group(&groups, it));
    assert_eq!((groups.len(), &malformed["open"], &invalid["open"]), (2, &3.into(), &2.into()));
    assert_eq!(malformed["shape"], "java.lang.NumberFormatException: For input string: \"…\"");
    assert_eq!(malformed["path"], "Orders.process(Orders.java:9)");
    assert_eq!(invalid["path"], "Orders.process(Orders.java:11)");
    let [fault] = &run_faults(&job, "show", &["--key", "f"])[..] else { panic!("the key f has one dead letter") };
    assert_eq!(
        (&fault["topic"], &fault["partition"], &fault["offset"]),
        (&job.expand("T.in").into(), &1.into(), &2.into())
    );
    assert_eq!((&fault["timestamp"], &fault["node"]), (&orders[5].timestamp.into(), &convention.into()));
    assert_has(fault["stack_trace"].as_str().unwrap(), &["For input string: \"five\"", "\tat Orders.process"]);

    job.write("fix.blobl", "root.quantity = \"1\"");
    let arguments = ["--group", malformed["group"].as_str().unwrap(), "--mapping", "fix.blobl"];
    assert_eq!(run_faults(&job, "replay", &arguments)[0]["replayed"], 3);
    wait_until("the replayed orders to be processed", || list_processed_keys(&program) == ["a", "b", "d", "f"]);

    assert_eq!(run_faults(&job, "replay", &["--all"])[0]["replayed"], 2);
    wait_for_letters(7);
    assert_eq!(count_states(&job), [2, 3, 0]);
    let [fault] = &run_faults(&job, "show", &["--key", "e"])[..] else {
        panic!("the key e has one current dead letter")
    };
    assert_eq!((&fault["attempt"], &fault["offset"], &fault["state"]), (&2.into(), &1.into(), &"open".into()));

    let records = job.kafka().read("in");
    let replayed = records.iter().rfind(|record| record.key == orders[4].key).unwrap();
    let source = job.expand("T.in/1/1/2");
    assert_eq!(*replayed, orders[4].clone().with_header("catchment-replayed", Some(source.as_bytes())));
    assert_eq!(records.len(), 11);
    (job, program)
}

#[test]
fn the_dead_letters_of_kafka_connect_are_grouped_and_replayed() {
    let (job, _worker) = group_and_replay("ConnectSink", "kafka-connect");
    // These fail in the converter, before they reach the task.
    job.kafka().produce("in", &["oops", "nonsense"].map(|value| Record::of(value).with_key(value)));
    wait_until("the dead letters", || job.kafka().read("dlq").len() == 9);
    let group = find_group(&run_faults(&job, "list", &[]), "JsonParseException");
    assert_eq!((&group["open"], &group["label"]), (&2.into(), &"org.apache.kafka.connect.errors.DataException".into()));
}

#[test]
fn the_dead_letters_of_spring_kafka_are_grouped_and_replayed() {
    group_and_replay("SpringListener", "spring-kafka");
}

#[test]
fn the_dead_letters_of_kafka_streams_are_grouped_and_replayed() {
    group_and_replay("StreamsApplication", "kafka-streams");
}
