//! The bytes that keyed steps write to repartition and changelog topics.
//!
//! Later releases must read them, so a file in `tests/stored` changes only together with its format's version.

use std::path::Path;
use std::rc::Rc;

use bumpalo::Bump;
use catchment_plan::LoadOptions;
use catchment_processors::{Arena, Outcome, Registry};
use catchment_record::{FetchedRecord, Header, Offset, Partition, Record, RecordBatch, Topic, TopicPartition};
use catchment_state::StateStore;
use catchment_task::{
    InternalTopic, OutcomeSink, OutputValidator, RecordRole, Settlement, StateFailure, TaskContext, TaskManager,
    TaskPosition, TaskRecord,
};

const START_TIME_MS: i64 = 1_000_000;
/// Long enough for each transaction to send its frontier.
const TRANSACTION_INTERVAL_MS: i64 = 1000;

/// The internal records of one transaction.
#[derive(Default)]
struct RecordingSink {
    /// Their `topic_index` is that of the keyed step.
    repartitioned: RecordBatch,
    repartition_lines: Vec<String>,
    changelog_lines: Vec<String>,
}

fn format_bytes(bytes: Option<&[u8]>) -> String {
    bytes.map_or("null".to_owned(), |bytes| format!("[{}]", bytes.escape_ascii()))
}

impl OutcomeSink for RecordingSink {
    type Error = StateFailure;

    fn settle_as<'a>(
        &mut self,
        _: RecordRole,
        _: &TaskRecord<'a>,
        outcome: &Outcome<'a>,
        _: &'a Bump,
    ) -> Result<Settlement, StateFailure> {
        Ok(if matches!(outcome, Outcome::Faulted(_)) { Settlement::Failed } else { Settlement::Succeeded })
    }

    fn send_internal(&mut self, topic: InternalTopic, _: Partition, record: &Record<'_>) -> Result<(), StateFailure> {
        let mut line =
            format!("{topic:?}\n  key {}\n  value {}\n", format_bytes(record.key), format_bytes(record.value));
        for header in record.headers {
            line += &format!("  header {} {}\n", header.name.escape_ascii(), format_bytes(header.value));
        }
        match topic {
            InternalTopic::Changelog(_) => self.changelog_lines.push(line),
            InternalTopic::Repartition(step_index) => {
                let source = TopicPartition::new(step_index, Partition(0));
                self.repartitioned.push(&FetchedRecord { source, offset: Offset(0), record: *record });
                self.repartition_lines.push(line);
            }
        }
        Ok(())
    }

    fn is_full(&self) -> bool {
        false
    }
}

/// Runs `steps` on `inputs`, each a stream, a timestamp and a value. Returns what every transaction writes.
fn record_transactions(steps: &str, inputs: &[(&str, i64, &str)]) -> String {
    let text = format!(
        "name: t
streams: {{ a: {{ max_delay: 1s }} }}
cache_resources: [{{ label: names, memory: {{ default_ttl: 1m }} }}]
stages:
  s: {{ from: a, to: out, tombstones: drop, processors: {steps} }}
"
    );
    let (registry, metrics) = (&Registry::default(), &prometheus::Registry::new());
    let options = LoadOptions { environment: &|_| None, registry, metrics, brokers_overridden: true };
    let plan = catchment_topology::load_text(Path::new("formats.yaml"), &text, &options);
    let stage = &plan.unwrap_or_else(|diagnostics| panic!("{diagnostics}")).stages.remove(0);
    let names: Vec<_> = stage.inputs.iter().map(|input| input.topic.clone()).collect();
    let topics: Vec<_> = names.iter().map(|name| Topic::new(name, 1, |_| None)).collect();
    let validator = Rc::new(OutputValidator::accept_all(stage));
    validator.set_time(START_TIME_MS);
    let context = Rc::new(TaskContext::new(stage, &names, Rc::clone(&validator), 1 << 20).with_input_topics(&topics));
    let mut tasks = TaskManager::new(&context);
    for index in 0..names.len() {
        let stores = context.list_store_steps(index).iter().map(|_| StateStore::in_memory()).collect();
        tasks
            .assign_with_state(TopicPartition::new(index, Partition(0)), TaskPosition::default(), true, stores)
            .unwrap();
    }

    let (mut arena, mut transcript, mut next_offsets) = (Arena::new(), String::new(), vec![0; names.len()]);
    let mut now_ms = START_TIME_MS;
    let mut run_transaction = |records: &[(&str, Record<'_>)]| {
        let mut sink = RecordingSink::default();
        now_ms += TRANSACTION_INTERVAL_MS;
        validator.set_time(now_ms);
        for &(topic, record) in records {
            let index = context.find_topic(topic).unwrap();
            let (source, offset) = (TopicPartition::new(index, Partition(0)), Offset(next_offsets[index]));
            next_offsets[index] += 1;
            tasks.receive(&FetchedRecord { source, offset, record }, now_ms, &arena, &mut sink).unwrap();
        }
        assert!(tasks.run_state(&mut arena, &mut sink).unwrap());
        tasks.prepare_state(|_| None, &mut arena, &mut sink).unwrap();
        tasks.confirm_state(|_, _| None).unwrap();
        // A store writes its keys in no particular order.
        sink.changelog_lines.sort();
        transcript += &[sink.repartition_lines.concat(), sink.changelog_lines.concat()].concat();
        sink.repartitioned
    };
    let (keyed_steps, bump) = (&stage.pipeline.get_dataflow().unwrap().steps, Bump::new());
    let headers = [Header { name: b"trace", value: Some(b"7") }];
    for &(stream, timestamp, value) in inputs {
        let record = Record { key: Some(b"k"), value: Some(value.as_bytes()), headers: &headers, timestamp };
        let batch = run_transaction(&[(stream, record)]);
        let fetched = (0..batch.len()).map(|index| batch.get(index, &bump));
        let get_topic = |step_index: usize| keyed_steps[step_index].repartition_topic.as_deref().unwrap();
        run_transaction(&fetched.map(|it| (get_topic(it.source.topic_index), it.record)).collect::<Vec<_>>());
    }
    transcript
}

fn check(name: &str, steps: &str, inputs: &[(&str, i64, &str)]) {
    let path = format!("{}/tests/stored/{name}.txt", env!("CARGO_MANIFEST_DIR"));
    let (actual, expected) = (record_transactions(steps, inputs), std::fs::read_to_string(&path).ok());
    assert!(expected.as_ref() == Some(&actual), "{path} differs from what is written:\n{actual}END");
}

#[test]
fn a_repartitioned_record_keeps_its_key_headers_and_metadata() {
    let steps = r#"[mutation: 'meta zone = "eu"', dedupe: { key: '${! this.id }', within: 10s }]"#;
    check("repartition", steps, &[("a", 2000, r#"{"id":17}"#)]);
}

#[test]
fn a_repartitioned_record_keeps_types_that_json_lacks() {
    let steps = r#"[mutation: 'root.raw = "x".bytes()', dedupe: { key: '${! this.id }', within: 10s }]"#;
    check("typed_repartition", steps, &[("a", 2000, r#"{"id":17}"#)]);
}

#[test]
fn dedupe_stores_its_times_and_the_retention_by_a_fault() {
    let steps = "[dedupe: { within: 10s }, mapping: root = this.n + 1]";
    check("dedupe", steps, &[("a", 2000, r#"{"n":1}"#), ("a", 12_000, r#"{"n":2}"#), ("a", 22_000, "{}")]);
}

#[test]
fn with_state_stores_a_value_and_deletes_it() {
    let steps = "[with_state: { ttl: forever, processors: [mutation: meta state = this.next] }]";
    let inputs = [("a", 2000, r#"{"next":{"n":1,"list":[true,"x",1.5]}}"#), ("a", 3000, r#"{"next":null}"#)];
    check("with_state", steps, &inputs);
}

#[test]
fn cache_stores_bytes() {
    let steps = "[cache: { resource: names, operator: set, key: '${! @kafka_key }', value: '${! content() }' }]";
    check("cache", steps, &[("a", 2000, "Ada")]);
}

#[test]
fn a_fixed_window_takes_partials_and_closes() {
    let steps =
        "[aggregate: { by: { g: this.g }, window: { tumbling: 10s }, values: { n: count, s: { sum: this.v } } }]";
    check("fixed_window", steps, &[("a", 2000, r#"{"g":"x","v":5}"#), ("a", 11_000, r#"{"g":"x","v":6}"#)]);
}

#[test]
fn a_session_stores_its_index_and_the_row_that_it_replaces() {
    let steps = "[aggregate: { window: { session: 5s }, values: { n: count }, late: correct }]";
    check("session", steps, &[("a", 2000, "{}"), ("a", 20_000, "{}"), ("a", 1000, "{}")]);
}

#[test]
fn a_running_aggregate_stores_each_function() {
    let values = ["count", "count_distinct", "sum", "min", "max", "avg", "first", "last", "collect"]
        .map(|function| format!("{function}: {{ {function}: this.v }}"))
        .join(", ");
    let steps = format!("[aggregate: {{ ttl: 1h, values: {{ {values}, median: {{ percentile: this.v, p: 50 }} }} }}]");
    check("running", &steps, &[("a", 2000, r#"{"v":5}"#), ("a", 3000, r#"{"v":2.5}"#)]);
}

#[test]
fn a_join_stores_both_sides_in_one_page() {
    let steps = "[join: { with: b, within: 5s, into: other, type: left }]";
    check("join", steps, &[("a", 2000, r#"{"l":1}"#), ("b", 3000, r#"{"r":2}"#)]);
}
