//! Fifteen things that users of other stream processors complain of.

use serde_json::json;

use super::*;

const DEDUPE: &str = "{dedupe: {within: 1d}}";
const JOIN: &str = "{join: {with: T.other, within: 5s, into: other}}";
const COUNTER: &str =
    "{with_state: {ttl: forever, processors: [{mutation: \"meta state = (@state | 0) + 1\\nroot.n = @state\"}]}}";

fn create_job(log: Log, stream: &str, steps: &str) -> Job {
    Job::new(log, &format_topology(stream, steps, ""))
}

fn in_partition(partition: i32, line: String) -> Record {
    Record { partition, ..Record::of(line) }
}

fn windows_close_although_partitions_are_idle(log: Log) {
    let job = create_job(log, "partitions: 3, idle: 200ms", WINDOW);
    send_keyed(&job, "in", [format_event("a", 1, 1), format_event("a", 9, 2)]);
    let node = job.start(&[]);
    node.await_settled("s", 2);
    wait_until("the window has closed", || !list_rows(&job).is_empty());
    assert_eq!(list_rows(&job), ["a@0 n=2 sum=3"]);
}

fn a_future_timestamp_is_a_fault_and_makes_no_record_late(log: Log) {
    let job = create_job(log, "partitions: 1", WINDOW);
    let future = format_event("a", jiff::Timestamp::now().as_second() + 3600, 5);
    job.send("in", [format_event("a", 1, 1), future.clone(), format_event("a", 2, 2)]);
    assert_eq!(close_windows(&job).counts("s"), [2, 0, 1]);
    assert_eq!(
        (list_rows(&job), list_fault_kinds(&job)),
        (vec!["a@0 n=2 sum=3".to_owned()], vec!["future".to_owned()])
    );
    assert_eq!(job.read("!s")[0].original(), future.as_bytes());
}

fn a_late_record_is_a_fault_with_its_bytes(log: Log) {
    let (job, late) = (create_job(log, "partitions: 1", WINDOW), r#"{ "k": "a", "t": 9999, "v": 1.50 }"#);
    // The watermark is one millisecond short of the window's end, and then reaches it.
    let near = json!({"k": "b", "t": 10_999, "v": 0}).to_string();
    job.send("in", [near, format_event("a", 3, 1), format_event("b", 11, 0), late.to_owned()]);
    assert_eq!(job.drain().counts("s"), [3, 0, 1]);
    let [fault] = job.read_exactly("!s");
    assert_eq!((&*fault.fault().envelope.kind, fault.original()), ("late", late.as_bytes().to_vec()));
    assert_eq!(list_rows(&job), ["a@0 n=1 sum=1"]);
}

fn a_table_is_loaded_before_the_first_lookup(log: Log) {
    let steps = "{lookup: {table: people, key: this.v, into: person}}";
    let job = Job::new(log, &format!("{}tables: {{people: {{from: T.other}}}}", format_topology("", steps, "")));
    send_keyed(&job, "other", (0..20_000).map(|id| json!({"k": id, "name": id}).to_string()));
    job.send("in", (19_990..20_000).map(|id| format_event("a", 1, id)));
    assert_eq!(job.drain().counts("s"), [10, 0, 0]);
    assert!(job.read("out").iter().map(Record::json).all(|row| row["person"]["name"] == row["v"]));
}

#[test]
fn a_backlog_gives_the_results_of_live_traffic() {
    // Partition 0 is a minute ahead of partition 1, and each is up to 3 s out of order.
    let mut random = Random(5);
    let mut create_record = |number: i64| {
        let (partition, key) = (number as i32 % 2, ["a", "b", "c"][random.below(3) as usize]);
        in_partition(
            partition,
            format_event(key, 100 + number / 4 - 60 * i64::from(partition) - random.below(4) as i64, number),
        )
    };
    let records: Vec<_> = (0..400).map(&mut create_record).collect();
    let [backlog, live] = [false, true].map(|is_live| {
        let job = create_job(Log::Kafka, "idle: 100ms", WINDOW);
        job.kafka().create("in", 2, &[]);
        let node = is_live.then(|| job.start(&["--workers", "2"]));
        for (index, chunk) in records.chunks(40).enumerate() {
            job.kafka().produce("in", chunk);
            node.iter().for_each(|node| node.await_settled("s", 40 * (index as u64 + 1)));
        }
        node.map(|node| node.terminate().expect(0));
        close_windows(&job);
        let mut late: Vec<_> = job.read("!s").iter().map(Record::original).collect();
        late.sort();
        (read_last_rows(&job), late)
    });
    assert!(backlog.0.len() > 40 && !backlog.1.is_empty(), "{backlog:?}");
    assert_eq!(backlog, live);
}

#[test]
fn a_partition_with_an_open_transaction_is_not_idle() {
    let job = create_job(Log::Kafka, "idle: 100ms", WINDOW);
    job.kafka().create("in", 2, &[]);
    job.kafka().produce("in", &[in_partition(0, format_event("a", 1, 1)), in_partition(1, format_event("a", 2, 2))]);
    let abort = job.kafka().open_transaction("in", &[in_partition(1, format_event("a", 3, 100))]);
    job.kafka().produce("in", &[in_partition(0, format_event("b", 60, 0)), in_partition(1, format_event("a", 4, 4))]);
    let node = job.start(&[]);
    node.await_settled("s", 3);
    // Partition 0 announces its idleness again and again, so these commits take longer than `idle`.
    let count_commits = || node.metric("catchment_commits_total", &[("result", "committed")]).unwrap();
    let first_count = count_commits();
    wait_until("partition 0 has been idle for a while", || count_commits() > first_count + 10.0);
    assert_eq!(list_rows(&job), [""; 0]);
    abort();
    wait_until("the window has closed", || !list_rows(&job).is_empty());
    assert_eq!(list_rows(&job)[0], "a@0 n=3 sum=7");
}

#[test]
fn a_join_finds_every_match_in_inputs_that_are_not_copartitioned() {
    let job = create_job(Log::Kafka, "", JOIN);
    for (stream, partition_count) in [("in", 2), ("other", 3)] {
        job.kafka().create(stream, partition_count, &[]);
        let create_record =
            |id: i32| in_partition(id * 7 % partition_count, format_event("", 1, id)).with_key(id.to_string());
        job.kafka().produce(stream, &(0..50).map(create_record).collect::<Vec<_>>());
    }
    job.drain();
    assert_eq!(numbers(&job.read("out"), "v"), (0..50).collect::<Vec<_>>());
    assert!(job.read("out").iter().map(Record::json).all(|row| row["other"]["v"] == row["v"]));
}

fn equal_keys_match_whatever_their_bytes(log: Log) {
    let job = Job::new(
        log,
        &format_topology("partitions: 3", "{dedupe: {key: '${! this.k }', within: 1h}}", "tombstones: drop"),
    );
    let keys = ["17", "17.0", "\"17\"", "1.7e1", r#"{"a":1,"b":2}"#, r#"{ "b": 2, "a": 1 }"#, "18"];
    job.send("in", keys.map(|key| format!(r#"{{"k":{key},"t":0}}"#)));
    assert_eq!(job.drain().counts("s"), [3, 4, 0]);
}

#[test]
fn a_crash_keeps_the_local_store() {
    let job = create_job(Log::Kafka, "partitions: 1", DEDUPE);
    send_keyed(&job, "in", (0..100).map(|id| format_event(&id.to_string(), 1, id)));
    job.drain();
    let end = job.kafka().ends("s.dedupe.changelog")[0];
    send_keyed(&job, "in", (100..200).map(|id| format_event(&id.to_string(), 1, id)));
    let node = job.start(&["--node-id", "n"]);
    node.await_settled("s", 100);
    node.kill();

    // Only the local store still has the first hundred keys. The last offset is the commit marker.
    job.kafka().delete_before("s.dedupe.changelog", end - 1);
    send_keyed(&job, "in", (0..201).map(|id| format_event(&id.to_string(), 2, id)));
    assert_eq!(Summary::of(&job.try_drain(&["--node-id", "n"]).expect(0)).counts("s"), [1, 200, 0]);
}

#[test]
fn a_restore_ends_where_the_changelog_ends_in_an_aborted_transaction() {
    let job = create_job(Log::Kafka, "partitions: 2", COUNTER);
    let send_round = || send_keyed(&job, "in", (0..10).map(|id| format_event(&id.to_string(), 1, id)));
    send_round();
    job.drain();
    let junk = [0, 1].map(|partition| in_partition(partition, "junk".to_owned()).with_key("junk"));
    job.kafka().transact("s.with_state.changelog", &junk, false);
    send_round();
    job.try_drain(&["--state-dir", "elsewhere", "--workers", "2"]).expect(0);
    // The first directory has missed a round.
    send_round();
    job.drain();
    assert_eq!(numbers(&job.read("out"), "n"), [[1; 10], [2; 10], [3; 10]].concat());
}

fn state_beyond_the_memory_budget_is_read_from_disk(log: Log) {
    let steps = "{with_state: {ttl: forever, processors: [{mutation: \
                 \"root.known = (@state | \\\"\\\").length()\\nmeta state = this.k.repeat(20000)\"}]}}";
    let job = create_job(log, "partitions: 8", steps);
    // 600 values of 100 kB are nearly twice the budget.
    send_keyed(&job, "in", (0..1200).map(|number| format_event(&format!("{:05}", number % 600), 1, 0)));
    job.try_drain(&["--state-memory", "32MiB"]).expect(0);
    assert_eq!(numbers(&job.read("out"), "known"), [[0; 600], [100_000; 600]].concat());
}

fn an_edit_keeps_the_state_unless_it_changes_the_key(log: Log) {
    let job = create_job(log, "partitions: 2", DEDUPE);
    send_keyed(&job, "in", [format_event("a", 1, 1)]);
    job.drain();
    job.rewrite(&format_topology("", "{mutation: root.new = true}, {dedupe: {within: 2d}}, {noop: {}}", ""));
    send_keyed(&job, "in", [format_event("a", 2, 2), format_event("b", 2, 3)]);
    assert_eq!(job.drain().counts("s"), [1, 1, 0]);

    job.rewrite(&format_topology("", "{dedupe: {key: '${! this.v }', same_partition: true, within: 2d}}", ""));
    assert_has(&job.try_drain(&[]).expect(1).stderr, &["was built for `dedupe by the record key`", "`reset`"]);
}

fn a_value_over_the_limit_faults_its_record_and_leaves_the_state(log: Log) {
    let steps = "{with_state: {ttl: 1d, processors: [{mutation: \
                 \"meta state = (@state | \\\"\\\") + \\\"x\\\".repeat(this.v)\\nroot.n = @state.length()\"}]}}";
    let job = create_job(log, "partitions: 1", steps);
    send_keyed(&job, "in", [500_000, 500_000, 1].map(|length| format_event("a", 1, length)));
    job.drain();
    assert_eq!(
        (numbers(&job.read("out"), "n"), list_fault_kinds(&job)),
        (vec![500_000, 500_001], vec!["limit".to_owned()])
    );
}

fn results_are_final_and_an_outer_miss_waits_for_its_interval(log: Log) {
    let job = create_job(log, "partitions: 1", &JOIN.replace("into:", "type: left, into:"));
    send_keyed(&job, "in", [format_event("a", 1, 1), format_event("b", 1, 2)]);
    send_keyed(&job, "other", [format_event("x", 5, 0)]);
    job.drain();
    assert_eq!(job.read("out"), []);

    send_keyed(&job, "other", [format_event("a", 6, 3), format_event("x", 60, 0)]);
    send_keyed(&job, "in", [format_event("y", 60, 0)]);
    job.drain();
    let expected =
        [r#"{"k":"a","t":1000,"v":1,"other":{"k":"a","t":6000,"v":3}}"#, r#"{"k":"b","t":1000,"v":2,"other":null}"#];
    assert_eq!(list_sorted_values(&job, "out"), expected);
}

#[test]
fn a_tombstone_passes_dedupe_after_the_record_of_its_key() {
    // Two inputs need a repartition, although the step goes by the record key.
    let topology = format_topology("", DEDUPE, "").replace("from: T.in", "from: [T.in, T.other]");
    let job = Job::new(Log::Kafka, &topology);
    ["in", "other"].into_iter().for_each(|stream| job.kafka().create(stream, 1, &[]));
    let record = Record::of(format_event("a", 1, 1)).with_key("a");
    job.kafka().produce("in", &[record.clone(), record.clone(), Record::default().with_key("a")]);
    assert_eq!(job.drain().counts("s"), [2, 1, 0]);
    assert_eq!(job.read("out").iter().map(|it| it.value.clone()).collect::<Vec<_>>(), [record.value, None]);
}

on_both_logs!(
    windows_close_although_partitions_are_idle,
    a_future_timestamp_is_a_fault_and_makes_no_record_late,
    a_late_record_is_a_fault_with_its_bytes,
    a_table_is_loaded_before_the_first_lookup,
    equal_keys_match_whatever_their_bytes,
    state_beyond_the_memory_budget_is_read_from_disk,
    an_edit_keeps_the_state_unless_it_changes_the_key,
    a_value_over_the_limit_faults_its_record_and_leaves_the_state,
    results_are_final_and_an_outer_miss_waits_for_its_interval,
);
