//! Stages that write each record to several streams, or to none.

use std::sync::{Arc, Mutex};

use crate::harness::*;

fn each_stream_gets_every_record_or_none_does(log: Log) {
    let job = Job::new(
        log,
        "
streams:
  T.in: {partitions: 1}
  T.typed: {schema: {properties: {n: {type: integer}}}}
  T.small: {config: {max.message.bytes: '2000'}}
stages:
  copy: {from: T.in, to: [T.all, T.typed, T.small]}
",
    );
    let oversized = format!(r#"{{"id":2,"n":2,"text":"{}"}}"#, Random(1).letters(20_000));
    job.send("in", [good(0), bad(1), oversized, good(3)]);
    assert_eq!(job.drain().counts("copy"), [2, 0, 2]);
    for stream in ["all", "typed", "small"] {
        assert_eq!(texts(&job.read(stream)), [good(0), good(3)], "{stream}");
    }

    job.rewrite("stages:\n  copy: {from: T.in, to: [T.all, T.other]}");
    assert_eq!(job.faults("replay", &["--all"])[0]["replayed"], 2);
    job.drain();
    assert_eq!((job.read("all").len(), job.read("other").len()), (4, 2));
}

fn a_sink_calls_for_each_record_and_writes_only_faults(log: Log) {
    let bodies = Arc::new(Mutex::new(Vec::new()));
    let service = Service::echo({
        let bodies = Arc::clone(&bodies);
        move |body| {
            bodies.lock().unwrap().push(body.to_owned());
            if body == bad(1) { 400 } else { 200 }
        }
    });
    let steps = format!("[dedupe: {{key: '${{! this.id }}', within: 1h}}, http: {{url: '{}'}}]", service.url);
    let job = Job::new(log, &format!("stages:\n  call: {{from: T.in, tombstones: drop, processors: {steps}}}"));
    job.send("in", [good(0), bad(1), good(0), good(2)]);
    assert_eq!(job.drain().counts("call"), [2, 1, 1]);
    assert_eq!(job.drain().counts("call"), [0, 0, 0]);
    bodies.lock().unwrap().sort();
    assert_eq!(*bodies.lock().unwrap(), [good(0), bad(1), good(2)]);
    assert_eq!(job.faults("replay", &["--dry-run"])[0]["untested"], 1);
}

on_both_logs!(each_stream_gets_every_record_or_none_does, a_sink_calls_for_each_record_and_writes_only_faults);

#[test]
fn a_route_that_continues_writes_no_stream_twice() {
    let job = Job::new(
        Log::Embedded,
        "
stages:
  sort:
    from: T.in
    tombstones: drop
    processors: [unarchive: {format: json_array}]
    to:
      - {check: this > 1, stream: T.large, continue: true}
      - {check: this > 2, stream: T.large, continue: true}
      - {check: this % 2 == 1, stream: T.odd}
      - {check: this > 0, stream: T.even}
",
    );
    job.send("in", ["[1,2,3]", "[4,0]"]);
    assert_eq!(job.drain().counts("sort"), [1, 0, 1]);
    let streams = ["large", "odd", "even"].map(|stream| texts(&job.read(stream)).join(" "));
    assert_eq!(streams, ["2 3", "1 3", "2"]);
}

#[test]
fn a_computed_route_does_not_repeat_the_topic_of_an_earlier_route() {
    let job = Job::new(
        Log::Embedded,
        "
streams: {T.to.alias: {topic: T.to.all}}
stages:
  sort:
    from: T.in
    tombstones: drop
    to:
      - {stream: T.to.all, continue: true}
      - {stream: 'T.to.${! this }', allow: 'T.to.*', create: {}}
",
    );
    let names = [r#""all""#, r#""alias""#, r#""other""#];
    job.send("in", names);
    assert_eq!(job.drain().counts("sort"), [3, 0, 0]);
    assert_eq!(texts(&job.read("to.all")), names);
    assert_eq!(texts(&job.read("to.other")), names[2..]);
}

#[test]
fn a_request_that_fans_out_is_answered_with_one_copy() {
    let job = Job::new(Log::Embedded, "stages:\n  api: {from: {http: {listen: '127.0.0.1:0'}}, to: [T.a, T.b]}");
    let node = job.start(&[]);
    let reply = Reply::from(Client::of(&node).begin("POST /", "", &good(0)));
    assert_eq!(reply.parts(), (200, good(0).as_str()));
    assert_eq!((job.read("a").len(), job.read("b").len()), (1, 1));
}

#[test]
fn a_sink_does_not_skip_a_tombstone() {
    let steps = "[mapping: root = this.id, metric: {type: counter, name: seen}]";
    let job = Job::new(Log::Kafka, &format!("stages:\n  sink: {{from: T.in, processors: {steps}}}"));
    job.kafka().create("in", 1, &[]);
    job.kafka().produce("in", &[Record::of(good(0)).with_key("a"), Record::default().with_key("a")]);
    assert_eq!(job.drain().counts("sink"), [1, 0, 1]);
}

#[test]
fn a_forgotten_to_is_refused() {
    let call = "http: {url: 'http://127.0.0.1:1'}";
    for (keys, expected_status) in [
        (format!("processors: [{call}]"), 0),
        (format!("processors: [{call}, catch: [mapping: root = deleted()]]"), 0),
        (format!("processors: [switch: [{{check: this.ok, processors: [{call}]}}]]"), 0),
        ("processors: [mapping: root = this], to: []".to_owned(), 0),
        (format!("processors: [{call}, mapping: root = this]"), 2),
        (format!("processors: [branch: {{processors: [{call}], result_map: root.x = this}}]"), 2),
        (format!("processors: [try: [branch: {{processors: [{call}], result_map: root.x = this}}]]"), 2),
        ("processors: [http: {url: 'http://127.0.0.1:1', verb: get}]".to_owned(), 2),
        ("processors: [retry: {processors: [mapping: root = this]}]".to_owned(), 2),
        ("processors: []".to_owned(), 2),
    ] {
        let job = Job::new(Log::Embedded, &format!("stages:\n  s: {{from: T.in, {keys}}}"));
        let ended = job.call(&["check", "job.yaml"], "").expect(expected_status);
        assert_eq!(ended.stderr.contains("has no `to`"), expected_status != 0, "{keys}");
    }
}

#[test]
fn unit_tests_see_each_copy_and_a_mocked_sink() {
    let job = Job::new(
        Log::Embedded,
        "
stages:
  copy:
    from: T.in
    processors: [unarchive: {format: json_array}, mutation: meta n = this]
    to: [T.a, T.b]
  call: {from: T.a, processors: [{label: post, http: {url: 'http://127.0.0.1:1'}}]}
tests:
  - name: copies
    target_processors: copy
    input_batch: [content: '[1,2]']
    output_batches:
      - - {metadata_equals: {n: 1}}
        - {metadata_equals: {n: 1}}
        - {metadata_equals: {n: 2}}
        - {metadata_equals: {n: 2}}
  - name: sink
    target_processors: call
    mocks: {post: {mapping: root = 7}}
    input_batch: [content: '1']
    output_batches: [[content_equals: '7']]
",
    );
    assert_has(&job.call(&["test", "job.yaml"], "").expect(0).stdout, &["2 tests, 0 failed."]);
}
