//! What each keyed step gives, and what passes through a repartition.

use super::*;

fn run_steps(log: Log, steps: &str, stage: &str, lines: impl IntoIterator<Item = String>) -> Job {
    let job = Job::new(log, &format_topology("partitions: 1", steps, stage));
    send_keyed(&job, "in", lines);
    close_windows(&job);
    job
}

fn dedupe_goes_by_the_times_that_have_passed(log: Log) {
    // A drop does not renew the key, a record exactly `within` away passes, and so does one before the first.
    let events = [20, 29, 30, 21, 39, 40].into_iter().zip(0..).map(|(seconds, id)| format_event("a", seconds, id));
    let others =
        [format_event("b", 40, 6), format_event("b", 30, 7), format_event("c", 29, 8), r#"{"t":40000}"#.to_owned()];
    let job = run_steps(log, "{dedupe: {within: 10s}}", "", events.chain(others));
    assert_eq!(numbers(&job.read("out"), "v"), [0, 2, 5, 6, 7]);
    assert_eq!(list_fault_kinds(&job), ["late", "null_key"]);
}

fn with_state_keeps_what_a_dropped_record_assigned_until_its_ttl(log: Log) {
    let mapping = "let changed = this.v != @state\\nmeta state = if this.v == 0 { deleted() } else { this.v }\\n\
                   root = if $changed { {\\\"t\\\": this.t} } else { deleted() }";
    let steps = format!("{{with_state: {{ttl: 10s, processors: [{{mapping: \"{mapping}\"}}]}}}}");
    let events = [(0, 1), (8, 1), (16, 1), (26, 1), (27, 2), (28, 0), (29, 2)];
    let job = run_steps(log, &steps, "", events.map(|(seconds, value)| format_event("a", seconds, value)));
    assert_eq!(numbers(&job.read("out"), "t"), [0, 26_000, 27_000, 28_000, 29_000]);
    assert!(job.read("out").iter().all(|record| record.headers.is_empty()));
}

fn the_cache_processor_keeps_its_entries_across_runs(log: Log) {
    let steps = "{cache: {resource: names, operator: add, key: '${! this.k }', value: '${! this.v }'}}, \
                 {catch: [{cache: {resource: names, operator: get, key: '${! this.k }'}}]}";
    let topology = format_topology("partitions: 2", steps, "tombstones: drop");
    let job = Job::new(log, &format!("{topology}cache_resources: [{{label: names, memory: {{default_ttl: 1h}}}}]"));
    for value in ["first", "second"] {
        job.send("in", [format_event("a", 1, value)]);
        job.drain();
    }
    assert_eq!(list_sorted_values(&job, "out"), ["first", &format_event("a", 1, "first")]);
}

fn an_aggregate_computes_every_function_and_skips_nulls(log: Log) {
    let functions =
        ["count", "count_distinct", "sum", "min", "max", "avg", "first", "last", "collect", "collect_distinct"];
    let values = functions.map(|name| format!("{name}: {{{name}: this.v}}")).join(", ");
    let steps = format!(
        "{{aggregate: {{window: {{tumbling: 1m}}, values: {{rows: count, {values}, median: {{percentile: this.v, p: 50}}}}}}}}"
    );
    let events = [(3, json!(4)), (1, json!(9)), (2, json!(null)), (5, json!(1)), (4, json!(4)), (6, json!("text"))];
    let job = run_steps(log, &steps, "", events.map(|(seconds, value)| format_event("a", seconds, value)));
    let [row] = job.read_exactly("out");
    let expected = json!({
        "window_start": "1970-01-01T00:00:00Z", "window_end": "1970-01-01T00:01:00Z", "rows": 5, "count": 4,
        "count_distinct": 3, "sum": 18, "min": 1, "max": 9, "avg": 4.5, "first": 9, "last": 1, "collect": [9, 4, 4, 1],
        "collect_distinct": [1, 4, 9], "median": 4,
    });
    assert_eq!((row.text(), row.timestamp), (&*expected.to_string(), 59_999));
    assert_eq!(job.read_exactly::<1>("!s")[0].original(), format_event("a", 6, "text").as_bytes());
}

fn a_record_counts_in_those_hopping_windows_that_are_still_open(log: Log) {
    let events = [format_event("a", 12, 1), format_event("b", 21, 0), format_event("a", 13, 2)];
    let job = run_steps(log, &WINDOW.replace("tumbling: 10s", "hopping: 20s, every: 10s"), "", events);
    assert_eq!(list_rows(&job), ["a@0 n=1 sum=1", "a@10 n=2 sum=3", "b@10 n=1 sum=0", "b@20 n=1 sum=0"]);
}

fn a_running_aggregate_writes_each_changed_group(log: Log) {
    let steps = "{aggregate: {by: {k: this.k}, ttl: 1d, values: {sum: {sum: this.v}}}}";
    let job = run_steps(log, steps, "", [format_event("a", 1, 1), format_event("b", 1, 2)]);
    job.send("in", [format_event("a", 0, 10)]);
    job.drain();
    assert_eq!(
        list_sorted_values(&job, "out"),
        [r#"{"k":"a","sum":11}"#, r#"{"k":"a","sum":1}"#, r#"{"k":"b","sum":2}"#]
    );
}

fn a_join_includes_its_bounds_and_a_null_key_matches_nothing(log: Log) {
    let steps = "{join: {with: T.other, within: {before: 2s, after: 5s}, into: o.p, type: left, on: {left: this.k, right: this.k}}}, \
                 {mapping: 'root = [this.v, this.o.p.v]'}";
    let job = Job::new(log, &format_topology("partitions: 2", steps, ""));
    let without_key = json!({"t": 10_000, "v": 1}).to_string();
    job.send(
        "other",
        [7, 8, 10].map(|seconds| format_event("a", seconds, seconds)).into_iter().chain([without_key.clone()]),
    );
    job.send("other", [15, 16].map(|seconds| format_event("a", seconds, seconds)));
    job.send("in", [format_event("a", 10, 0), without_key]);
    close_windows(&job);
    assert_eq!(list_sorted_values(&job, "out"), ["[0,10]", "[0,15]", "[0,8]", "[1,null]"]);
}

#[test]
fn a_join_finds_every_pair_of_a_key_that_fills_many_pages() {
    let steps =
        "{join: {with: T.other, within: 1s, into: o, type: left}}, {mapping: 'root = [this.v.id, this.o.v.id]'}";
    let job = Job::new(Log::Embedded, &format_topology("partitions: 1", steps, ""));
    let format_large_event = |seconds, id| format_event("a", seconds, json!({ "id": id, "text": "x".repeat(20_000) }));
    // The seconds 8 and 11 are in one bucket, and too far apart to match.
    for round in 0..2 {
        let ids = round * 20..round * 20 + 20;
        send_keyed(&job, "in", ids.clone().map(|id| format_large_event(if id < 6 { 8 } else { 11 }, id)));
        send_keyed(&job, "other", ids.take(8).map(|id| format_large_event(11, id)));
        job.drain();
    }
    close_windows(&job);
    let list_pairs = |left| match left {
        ..6 => vec![format!("[{left},null]")],
        _ => (0..8).chain(20..28).map(|right| format!("[{left},{right}]")).collect(),
    };
    let mut expected: Vec<_> = (0..40).flat_map(list_pairs).collect();
    expected.sort();
    assert_eq!(list_sorted_values(&job, "out"), expected);
}

fn a_lookup_as_of_takes_the_row_of_the_record_s_time(log: Log) {
    let steps = "{lookup: {table: rates, key: this.k, into: rate, as_of: true, missing: keep}}, {mapping: 'root = [this.v, this.rate.v]'}";
    let job =
        Job::new(log, &format!("{}tables: {{rates: {{from: T.other, key: this.k}}}}", format_topology("", steps, "")));
    job.send("other", [format_event("a", 20, 2), format_event("a", 10, 1), "broken".to_owned()]);
    job.send("in", [9, 10, 19, 20, 99].map(|seconds| format_event("a", seconds, seconds)));
    assert_eq!(job.drain().counts("rates"), [2, 0, 1]);
    assert_eq!(list_sorted_values(&job, "out"), ["[10,1]", "[19,1]", "[20,2]", "[9,null]", "[99,2]"]);
}

#[test]
fn a_record_waits_for_its_row_and_a_tombstone_deletes_one() {
    let delays = ["300ms"; 20].join(", ");
    let topology = format_topology(
        "",
        "{lookup: {table: people, key: this.k, into: person}}",
        &format!("retry: {{delays: [{delays}]}}"),
    );
    let job = Job::new(Log::Kafka, &format!("{topology}tables: {{people: {{from: T.other}}}}"));
    ["in", "other"].into_iter().for_each(|stream| job.kafka().create(stream, 1, &[]));
    job.kafka().produce("other", &[Record::of("{}").with_key("b"), Record::default().with_key("b")]);
    job.kafka().produce("in", &[Record::of(format_event("a", 1, 1)), Record::of(format_event("b", 1, 2))]);
    let node = job.start(&[]);
    wait_until("both records wait", || node.metric("catchment_retries_total", &[("stage", "s")]) >= Some(2.0));
    job.kafka().produce("other", &[Record::of(r#"{"name":"Ann"}"#).with_key("a")]);
    node.await_settled("s", 2);
    assert_eq!(job.read_exactly::<1>("out")[0].json()["person"], json!({"name": "Ann"}));
    assert_eq!(list_fault_kinds(&job), ["missing"]);
}

#[test]
fn key_headers_timestamp_metadata_and_position_pass_through_a_repartition() {
    let steps = "{mutation: 'meta typed = [1]'}, {dedupe: {key: '${! this.k }', within: 1h}}, \
                 {mapping: 'root = [@typed, @kafka_topic.has_suffix(\".in\"), @kafka_partition, @kafka_offset]'}";
    let job = Job::new(Log::Kafka, &format_topology("", steps, "tombstones: drop"));
    job.kafka().create("in", 2, &[]);
    let record = Record { partition: 1, timestamp: 1234, ..Record::of(format_event("a", 1, 1)) };
    let record = record.with_key([0xff, 0]).with_header("h", Some(&[0xfe])).with_header("h", None);
    job.kafka().produce("in", std::slice::from_ref(&record));
    job.drain();
    let [output] = job.read_exactly("out");
    let expected = Record { partition: output.partition, value: Some(b"[[1],true,1,0]".to_vec()), ..record };
    assert_eq!(output, expected.with_header("typed", Some(b"[1]")));
}

fn steps_that_wait_stand_before_and_after_keyed_steps(log: Log) {
    let service = Service::echo(|body| if body.contains("\"v\":13") { 400 } else { 200 });
    let http = format!("{{http: {{url: '{}', retries: 0}}}}", service.url);
    let steps = format!("{{dedupe: {{within: 1h}}}}, {http}, {WINDOW}, {http}");
    // The first record of `b` fails after `dedupe`, so the second is no duplicate.
    let events = [("a", 1), ("a", 2), ("b", 13), ("b", 3), ("b", 4)].map(|(key, value)| format_event(key, 1, value));
    let job = run_steps(log, &steps, "", events);
    assert_eq!(
        (list_rows(&job), list_fault_kinds(&job)),
        (vec!["a@0 n=1 sum=1".to_owned(), "b@0 n=1 sum=3".to_owned()], vec!["http".to_owned()])
    );
}

#[test]
fn a_changed_partition_count_or_a_deleted_changelog_stops_the_stage() {
    let job = run_steps(Log::Kafka, "{dedupe: {within: 1h}}", "", [format_event("a", 1, 1)]);
    job.kafka().delete("s.dedupe.changelog");
    assert_has(&job.try_drain(&[]).expect(1).stderr, &["its changelog topic has been deleted", "`reset`"]);

    let job = run_steps(Log::Kafka, "{dedupe: {within: 1h}}", "", [format_event("a", 1, 1)]);
    job.kafka().widen("in", 2);
    assert_has(&job.try_drain(&[]).expect(1).stderr, &["has 2 partitions", "keys would not find their state"]);
}

#[test]
fn a_second_process_cannot_use_the_state_directory() {
    let job = run_steps(Log::Kafka, "{dedupe: {within: 1h}}", "", [format_event("a", 1, 1)]);
    let node = job.start(&[]);
    node.await_state("s", "running");
    assert_has(&job.try_drain(&["--node-id", "second"]).expect(1).stderr, &["--state-dir"]);
}

fn a_record_that_its_repartition_topic_refuses_is_not_seen_by_the_next_of_its_key(log: Log) {
    // While the first record sleeps, those of `b` complete one after another and cannot settle.
    let steps = "{sleep: {duration: '${! this.v }ms'}}, \
                 {with_state: {ttl: forever, processors: [{mutation: 'meta state = (@state | 0) + 1'}, \
                                                          {mutation: root.n = @state}]}}, \
                 {mutation: 'root.padding = if this.t == 2000 { \"x\".repeat(3000000) }'}, \
                 {dedupe: {key: '${! this.t }', within: 1h}}";
    let events = [("a", 0, 300), ("b", 1, 0), ("b", 2, 0), ("b", 3, 0)];
    let job =
        run_steps(log, steps, "tombstones: drop", events.map(|(key, seconds, ms)| format_event(key, seconds, ms)));
    assert_eq!(numbers(&job.read("out"), "n"), [1, 1, 2]);
    let [fault] = job.read_exactly("!s");
    assert_has(&fault.fault().envelope.what, &["cannot write to topic", "s.dedupe.repartition", "max.message.bytes"]);
}

on_both_logs!(
    a_record_that_its_repartition_topic_refuses_is_not_seen_by_the_next_of_its_key,
    dedupe_goes_by_the_times_that_have_passed,
    with_state_keeps_what_a_dropped_record_assigned_until_its_ttl,
    the_cache_processor_keeps_its_entries_across_runs,
    an_aggregate_computes_every_function_and_skips_nulls,
    a_record_counts_in_those_hopping_windows_that_are_still_open,
    a_running_aggregate_writes_each_changed_group,
    a_join_includes_its_bounds_and_a_null_key_matches_nothing,
    a_lookup_as_of_takes_the_row_of_the_record_s_time,
    steps_that_wait_stand_before_and_after_keyed_steps,
);
