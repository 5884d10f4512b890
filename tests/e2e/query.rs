//! `catchment query`.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use rdkafka::ClientConfig;
use rdkafka::consumer::{BaseConsumer, Consumer};
use serde_json::{Value, json};

use crate::harness::registry::Registry;
use crate::harness::*;

const ENRICH: &str = "
streams:
  T.orders: {partitions: 3, time: this.at, max_delay: 1m}
  T.customers: {partitions: 2}
tables:
  customers: {from: T.customers, key: this.id}
stages:
  enrich:
    from: T.orders
    processors:
      - switch: [{check: this.total < 0, processors: [{fail: {message: negative, code: 17}}]}]
      - mutation: root.twice = this.total * 2
    to: T.enriched
";

fn run_query(job: &Job, sql: &str, flags: &[&str]) -> Ended {
    job.spawn("query", &[&[sql], flags].concat(), "").wait()
}

#[track_caller]
fn query_rows(job: &Job, sql: &str) -> Value {
    let ended = run_query(job, sql, &["--json"]).expect(0);
    assert!(!ended.stderr.contains("faulted"), "{}", ended.stderr);
    ended.lines().into()
}

fn format_order(id: u64, customer: u64, total: impl Into<Value>, minute: u64) -> String {
    let at = format!("2026-01-01T{:02}:{:02}:00Z", minute / 60, minute % 60);
    json!({"id": id, "customer": customer, "total": total.into(), "at": at}).to_string()
}

/// Spreads the orders over the partitions by their ids.
fn send_orders(job: &Job, orders: impl IntoIterator<Item = String>) {
    let input: String = orders.into_iter().map(|order| order + "\n").collect();
    job.spawn("send", &["T.orders", "--key", "id"], input).wait().expect(0);
}

fn create_job(log: Log) -> Job {
    let job = Job::new(log, ENRICH);
    job.send("customers", [r#"{"id":1,"name":"Old"}"#, r#"{"id":1,"name":"Ada"}"#, r#"{"id":2,"name":"Bob"}"#]);
    job
}

fn faults_are_grouped_by_code_while_a_node_runs(log: Log) {
    let job = create_job(log);
    let totals = [json!(5), json!(-1), json!("x"), json!(-2)];
    send_orders(&job, (0..).zip(totals).map(|(id, total)| format_order(id, 1, total, 0)));
    let sql = "SELECT _error.code, COUNT(*) AS n FROM !enrich GROUP BY 1";
    assert_eq!(query_rows(&job, sql), json!([]));
    assert_eq!(query_rows(&job, "SELECT COUNT(*) AS n, MAX(id) AS id FROM !enrich"), json!([{"n": 0, "id": null}]));

    let node = job.start(&[]);
    node.await_settled("enrich", 4);
    let mapping_code = catchment_envelope::Kind::Mapping.code();
    let mut expected = [(17, 2), (mapping_code, 1)];
    expected.sort_unstable();
    assert_eq!(query_rows(&job, sql), json!(expected.map(|(code, n)| json!({"code": code, "n": n}))));
    assert_eq!(query_rows(&job, "SELECT COUNT(*) AS n FROM !enrich"), json!([{"n": 3}]));
    let table = run_query(&job, "SELECT _error.code, COUNT(*) FROM !enrich GROUP BY 1", &[]).expect(0).stdout;
    assert!(table.starts_with("code") && table.ends_with("(2 rows)\n"), "{table}");
    node.terminate().expect(0);
}

fn all_windows_close_and_rows_are_sorted_by_key(log: Log) {
    let job = create_job(log);
    send_orders(&job, (0..120).map(|id| format_order(id, 9 + id % 2, 1, id)));
    let sql = "SELECT customer, window_start, COUNT(*) AS n
        FROM TUMBLE(TABLE T.orders, DESCRIPTOR(at), INTERVAL '1' HOUR) GROUP BY customer, window_start, window_end";
    let build_row =
        |(customer, hour)| json!({"customer": customer, "window_start": format!("2026-01-01T0{hour}:00:00Z"), "n": 30});
    assert_eq!(query_rows(&job, sql), json!([(9, 0), (9, 1), (10, 0), (10, 1)].map(build_row)));

    let sql = "SELECT customer, COUNT(*) AS n
        FROM SESSION(TABLE T.orders, DESCRIPTOR(at), INTERVAL '2' MINUTE) GROUP BY customer, window_start, window_end";
    assert_eq!(query_rows(&job, sql), json!([{"customer": 9, "n": 60}, {"customer": 10, "n": 60}]));
}

fn a_table_is_loaded_before_the_stream(log: Log) {
    let job = create_job(log);
    job.send("customers", [r#"{"name":"no id"}"#]);
    send_orders(&job, (0..4).map(|id| format_order(id, id, 10 * id, 0)));
    let sql = "SELECT o.id, c.name FROM T.orders o LEFT JOIN customers c ON c.id = o.customer
        ORDER BY o.total DESC LIMIT 3 OFFSET 1";
    let ended = run_query(&job, sql, &["--json"]).expect(0);
    let expected = [json!({"id": 2, "name": "Bob"}), json!({"id": 1, "name": "Ada"}), json!({"id": 0, "name": null})];
    assert_eq!(ended.lines(), expected);
    assert_has(&ended.stderr, &["omits 1 record that faulted", &job.expand("(first at T.customers partition")]);

    let sorted = run_query(&job, "SELECT total, id FROM T.orders ORDER BY id DESC LIMIT 1", &["--json"]).expect(0);
    assert_eq!(sorted.stdout, "{\"total\":30,\"id\":3}\n");
}

fn faults_are_counted_by_cause(log: Log) {
    let job = Job::new(log, &format!("streams: {{T.in: {{partitions: 1}}}}{DOUBLE}"));
    job.send("in", [good(1), r#"{"n":0}"#.to_owned(), "MARKER".to_owned(), r#"{"n":0}"#.to_owned()]);
    let ended = run_query(&job, "SELECT SUM(6 / n) AS total FROM T.in", &["--json"]).expect(0);
    assert_eq!(ended.lines()[0]["total"].as_f64(), Some(6.0));
    let [first, second] = [1, 2].map(|offset| job.expand(&format!("(first at T.in partition 0 offset {offset})")));
    assert_has(&ended.stderr, &["omits 3 records that faulted", "2  mapping: division by zero", &first]);
    assert_has(&ended.stderr, &["1  decode: ", &second]);
    assert!(!ended.stderr.contains("MARKER"));

    let ended = run_query(&job, "SELECT * FROM T.out", &[]).expect(1);
    assert_has(&ended.stderr, &[&job.expand("has no topic \"T.out\"")]);
}

fn avro_is_decoded_and_no_schema_is_registered(log: Log) {
    let registry = (log == Log::Kafka).then(Registry::get_shared);
    let setting = registry.as_ref().map(|it| format!("SET schema_registry.url = '{}';", it.url)).unwrap_or_default();
    let topology = "CREATE STREAM T.in WITH (format = 'avro', schema = 'order.avsc');
        CREATE STREAM T.out WITH (format = 'avro');
        INSERT INTO T.out SELECT id FROM T.in;";
    let job = Job::in_sql(log, &format!("{setting}\n{topology}"));
    let schema = r#"{"type":"record","name":"Order","fields":[{"name":"id","type":"int"},
        {"name":"price","type":{"type":"bytes","logicalType":"decimal","precision":9,"scale":2}}]}"#;
    job.write("order.avsc", schema);
    job.send("in", [r#"{"id":1,"price":0.10}"#, r#"{"id":2,"price":0.20}"#]);
    let read_embedded_registry =
        || std::fs::read(job.directory.path().join(format!(".catchment/{}/schemas.sqlite", job.name))).ok();
    let before = read_embedded_registry();

    let ended = run_query(&job, "SELECT SUM(price) AS total, MAX(id) AS id FROM T.in", &["--json"]).expect(0);
    assert_eq!(ended.stdout, "{\"total\":0.30,\"id\":2}\n");
    match registry {
        Some(registry) => {
            let (_, subjects) = registry.send_request("GET", "/subjects", &Value::Null);
            let own_subjects =
                subjects.as_array().unwrap().iter().filter_map(|it| it.as_str()?.strip_prefix(&job.name));
            assert_eq!(own_subjects.collect::<Vec<_>>(), [".in-value"]);
        }
        None => assert!(before.is_some() && read_embedded_registry() == before),
    }
}

/// All that the log has of the job's topics and groups.
fn describe_log(job: &Job) -> Value {
    if job.log == Log::Embedded {
        let directory = job.directory.path().join(".catchment").join(&job.name);
        let read_file = |name| std::fs::read(directory.join(name)).ok();
        return json!([read_file("log.sqlite").unwrap(), read_file("log.sqlite-wal")]);
    }
    let client: BaseConsumer = ClientConfig::new().set("bootstrap.servers", bootstrap()).create().unwrap();
    let prefix = job.expand("T.");
    let (metadata, groups) = (client.fetch_metadata(None, TIMEOUT).unwrap(), client.fetch_group_list(None, TIMEOUT));
    let topics = metadata.topics().iter().filter_map(|topic| topic.name().strip_prefix(&prefix));
    let mut names: Vec<_> = topics.map(|name| format!("topic {name} {:?}", job.kafka().ends(name))).collect();
    let groups = groups.unwrap();
    names.extend(groups.groups().iter().filter(|it| it.name().starts_with(&prefix)).map(|it| it.name().to_owned()));
    names.sort();
    json!([names, job.kafka().offsets("enrich", "orders"), job.kafka().offsets("reader", "orders")])
}

fn topics_groups_and_offsets_do_not_change(log: Log) {
    let job = create_job(log);
    send_orders(&job, (0..10).map(|id| format_order(id, 1, -1, id)));
    job.drain();
    send_orders(&job, (10..20).map(|id| format_order(id, 2, 1, id)));
    let before = describe_log(&job);
    let sql = "SELECT c.name, COUNT(*) AS n FROM T.orders o JOIN customers c ON c.id = o.customer GROUP BY c.name";
    assert_eq!(query_rows(&job, sql), json!([{"name": "Ada", "n": 10}, {"name": "Bob", "n": 10}]));
    assert_eq!(query_rows(&job, "SELECT COUNT(*) AS n FROM !enrich"), json!([{"n": 10}]));
    assert!(describe_log(&job) == before);
    assert_eq!(job.drain().counts("enrich"), [10, 0, 0]);
}

on_both_logs!(
    faults_are_grouped_by_code_while_a_node_runs,
    all_windows_close_and_rows_are_sorted_by_key,
    a_table_is_loaded_before_the_stream,
    faults_are_counted_by_cause,
    avro_is_decoded_and_no_schema_is_registered,
    topics_groups_and_offsets_do_not_change,
);

#[test]
fn aborted_records_are_not_read() {
    let job = Job::new(Log::Kafka, DOUBLE);
    job.kafka().create("in", 1, &[]);
    for (id, is_committed) in [(1, true), (2, false), (3, true), (4, false)] {
        job.kafka().transact("in", &[Record::of(good(id))], is_committed);
    }
    assert_eq!(query_rows(&job, "SELECT id FROM T.in"), json!([{"id": 1}, {"id": 3}]));
}

#[test]
fn limit_stops_reading_and_an_interrupt_ends_the_wait_for_an_open_transaction() {
    let job = Job::new(Log::Kafka, DOUBLE);
    job.kafka().create("in", 1, &[]);
    job.kafka().produce("in", &[Record::of(good(1)), Record::of(good(2))]);
    let abort = job.kafka().open_transaction("in", &[Record::of(good(3))]);
    assert_eq!(query_rows(&job, "SELECT id FROM T.in LIMIT 1 OFFSET 1"), json!([{"id": 2}]));

    let process = job.spawn("query", &["SELECT id FROM T.in"], "");
    wait_until("the query to open the log", || process.log().contains("using "));
    let ended = process.terminate();
    assert_eq!((ended.status, ended.stdout.as_str()), (None, ""));
    abort();
}

#[test]
fn a_file_needs_no_topology_and_leaves_no_trace() {
    let job = Job::new(Log::Embedded, DOUBLE);
    let long_text = "x".repeat(200);
    job.write("cities.csv", format!("city;people\n東京;140\n\"a\tb\u{1b}\";9\nOslo;\n{long_text};1000\n"));
    let table = job.call(&["query", "SELECT * FROM 'cities.csv' LIMIT 3"], "").expect(0).stdout;
    let expected = "\
city        people
----------  ------
東京           140
a\\tb\\u001b       9
Oslo          NULL
(3 rows)
";
    assert_eq!(table, expected);

    let sql = "SELECT city FROM 'cities.csv' WHERE people > 500";
    let table = run_query(&job, sql, &[]).expect(0).stdout;
    assert_has(&table, &[&format!("\n{}…\n", &long_text[..119]), "(1 row; 1 cell truncated to 120 characters;"]);
    assert_eq!(query_rows(&job, sql), json!([{"city": long_text}]));

    let ended = job.call(&["query", "SELECT 1 / (people - 9) AS x FROM 'cities.csv'"], "").expect(0);
    assert_has(&ended.stderr, &["(first at record 2 of cities.csv)"]);
    assert_has(&run_query(&job, "SELECT * FROM T.in", &[]).expect(1).stderr, &["there is no embedded log"]);
    assert_eq!(std::fs::read_dir(&job.directory).unwrap().count(), 2);
}

#[test]
fn invalid_calls_are_refused_with_their_cause() {
    let job = Job::new(Log::Embedded, DOUBLE);
    for (arguments, status, expected) in [
        (&["job.yaml"][..], 2, "expected a query after the topology file"),
        (&["SELECT * FROM orders"], 2, "no topology is given"),
        (&["job.yaml", "SELECT * FROM !doubel"], 2, "did you mean"),
        (&["SELECT * FROM 'missing.csv'"], 1, "missing.csv: cannot read it"),
    ] {
        assert_has(&job.call(&[&["query"], arguments].concat(), "").expect(status).stderr, &[expected]);
    }
}

/// 20 MB of rows with distinct texts.
fn create_job_with_large_file() -> Job {
    let (job, padding) = (Job::new(Log::Embedded, DOUBLE), "x".repeat(4000));
    job.write("large.jsonl", (0..5000).map(|id| format!("{{\"text\":\"{id}{padding}\"}}\n")).collect::<String>());
    job
}

#[test]
fn held_rows_and_state_are_limited_but_streamed_rows_are_not() {
    let job = create_job_with_large_file();
    let run_limited = |sql, flags: &[&str]| run_query(&job, sql, &[&["--memory", "16MiB"], flags].concat());
    let count_groups = "SELECT COUNT(*) AS n FROM 'large.jsonl' GROUP BY text";
    for sql in ["SELECT * FROM 'large.jsonl'", count_groups] {
        let ended = run_limited(sql, &[]).expect(1);
        assert_has(&ended.stderr, &["exceed the memory limit of 16.0 MiB", "raise --memory"]);
        assert_eq!(ended.stdout, "");
    }
    assert_eq!(run_limited("SELECT * FROM 'large.jsonl'", &["--json"]).expect(0).stdout.lines().count(), 5000);
}

#[test]
fn a_row_that_is_updated_after_a_commit_is_printed_once() {
    let job = create_job_with_large_file();
    let path = job.directory.path().join("large.jsonl");
    job.write("large.jsonl", std::fs::read(path).unwrap().repeat(2));
    let rows = query_rows(&job, "SELECT COUNT(*) AS n FROM 'large.jsonl' GROUP BY text");
    assert!(rows == json!(vec![json!({"n": 2}); 5000]));
    assert!(query_rows(&job, "SELECT COUNT(*) AS n FROM 'large.jsonl' GROUP BY text HAVING COUNT(*) = 1") == json!([]));
}

#[test]
fn a_closed_pipe_ends_the_query_without_an_error() {
    let job = create_job_with_large_file();
    let mut command = job.command(&["query", "SELECT * FROM 'large.jsonl'", "--json"]);
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let first_line = BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    assert!(first_line.starts_with(r#"{"text":"0x"#));
    let output = child.wait_with_output().unwrap();
    assert_eq!((output.status.code(), &output.stderr[..]), (Some(0), &b""[..]));
}
