//! Keys, headers, digits and broken values pass exactly.

use catchment_envelope::{Original, Payload};

use crate::harness::*;

fn drained(topology: &str, input: &[Record]) -> Job {
    let job = Job::new(Log::Kafka, topology);
    job.kafka().create("in", 1, &[("retention.ms", "-1")]);
    job.kafka().produce("in", input);
    job.drain();
    job
}

/// The output, the fault and the collector's row that come of a good and a bad record like this one.
fn output_fault_and_row(like: &Record) -> [Record; 3] {
    let input = [good(1), bad(2)].map(|value| Record { value: Some(value.into()), ..like.clone() });
    let job = drained(&format!("{DOUBLE}{COLLECT}"), &input);
    ["out", "!double", "errors"].map(|stream| job.read_exactly::<1>(stream)[0].clone())
}

#[test]
fn a_tombstone_stays_null_through_two_stages() {
    let second = "  again: {from: T.out, processors: [{mapping: root.id = this.id}], to: T.last}";
    let job =
        drained(&format!("{DOUBLE}{second}"), &[Record::of(good(1)).with_key("k"), Record::default().with_key("k")]);
    let [value, tombstone] = job.read_exactly("last");
    assert_eq!(value.text(), r#"{"id":1}"#);
    assert_eq!((tombstone.key, tombstone.value), (Some("k".into()), None));
    assert_eq!((job.read("!double"), job.read("!again")), (vec![], vec![]));
}

#[test]
fn a_tombstone_that_is_processed_and_fails_is_a_null_fault() {
    let job = drained(&format!("{DOUBLE}    tombstones: process"), &[Record::default().with_key("k"), Record::of("")]);
    let [tombstone, empty] = job.read_exactly("!double");
    assert_eq!((tombstone.fault().original, empty.fault().original), (Original::Null, Original::Bytes(vec![])));
}

#[test]
fn a_binary_key_passes_unchanged() {
    let like = Record::default().with_key([0, 0, 0, 0, 0, 0, 0, 0xFF]);
    for record in output_fault_and_row(&like) {
        assert_eq!(record.key, like.key);
    }
}

#[test]
fn each_broken_value_is_one_fault_with_its_exact_bytes() {
    let broken: [&[u8]; 3] = [br#"{"id":1,"n":"#, br#"{"n":1,"other":004}"#, b"{\"n\":1,\"other\":\"\xC3\x28\"}"];
    let input: Vec<_> = (0..).zip(broken).flat_map(|(id, value)| [Record::of(value), Record::of(good(id))]).collect();
    let job = drained(DOUBLE, &input);
    assert_eq!(numbers(&job.read("out"), "id"), [0, 1, 2]);
    for (record, value) in job.read_exactly::<3>("!double").iter().zip(broken) {
        assert_eq!((&*record.fault().envelope.kind, &record.original()[..]), ("decode", value));
    }
}

#[test]
fn the_language_and_the_envelope_agree_on_what_can_be_inline() {
    let deep = format!(r#"{{"a":{}{}}}"#, "[".repeat(100_000), "]".repeat(100_000));
    let objects = [" { } \r\n", r#"{"\ud800":1e999}"#, r#"{"a":1,"a":2}"#, &deep];
    let others = ["\u{feff}{}", r#"{"_error":1}"#, r#"{"\u005ferror":1}"#, "{}{}", "{}\x0c", "{\"a\":\"\t\"}", "[{}]"];
    let values = [&objects[..], &others].concat();
    let job = drained(&format!("{DOUBLE}{COLLECT}"), &values.iter().map(Record::of).collect::<Vec<_>>());
    let faults = job.read("!double");
    assert_eq!([faults.len(), job.read("errors").len()], [values.len(); 2]);
    for (record, value) in faults.iter().zip(values) {
        assert!(record.original() == value.as_bytes(), "{value:.40}");
        assert_eq!(record.fault().envelope.payload == Payload::Inline, objects.contains(&value), "{value:.40}");
    }
}

#[test]
fn headers_keep_their_order_repeats_and_nulls() {
    let mut like = Record::default();
    for (name, value) in [("t", &b"1"[..]), ("x", b"0"), ("t", b"2"), ("empty", b""), ("binary", b"\0\xFF")] {
        like = like.with_header(name, Some(value));
    }
    let like = like.with_header("null", None);
    for record in output_fault_and_row(&like) {
        assert_eq!(record.headers, like.headers);
    }
}

#[test]
fn a_trace_header_reaches_the_fault_and_the_row() {
    let like =
        Record::default().with_header("traceparent", Some(b"00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"));
    for record in output_fault_and_row(&like) {
        assert_eq!(record.headers, like.headers);
    }
}

#[test]
fn an_output_keeps_its_timestamp_and_a_fault_has_the_time_of_failure() {
    let timestamp = 1_357_034_400_000;
    let [output, fault, _] = output_fault_and_row(&Record { timestamp, ..Record::default() });
    assert_eq!((output.timestamp, fault.fault().envelope.source.timestamp), (timestamp, timestamp));
    assert!(fault.timestamp > timestamp);
}

fn long_numbers_keep_their_digits(log: Log) {
    let fields = r#""a":228930314431312345,"b":9007199254740993,"c":-9223372036854775808,"d":9223372036854775807,"#
        .to_owned()
        + r#""e":18446744073709551615,"f":[123456789012345.678901234567890]"#;
    let job = Job::new(log, &format!("{DOUBLE}{COLLECT}"));
    job.send("in", [format!(r#"{{{fields},"n":1}}"#), format!(r#"{{{fields},"n":null}}"#)]);
    job.drain();
    assert_eq!(texts(&job.read("out")), [format!(r#"{{{fields},"n":1,"twice":2}}"#)]);
    for stream in ["!double", "T.errors"] {
        assert_has(&job.spawn("read", &[stream], "").wait().expect(0).stdout, &[&fields]);
    }
}

#[test]
fn a_fault_holds_the_record_as_it_was_read() {
    let topology = r#"
stages:
  edit:
    from: T.in
    tombstones: pass
    processors:
      - mutation: |
          meta secret = deleted()
          meta kafka_key = "new"
          root.id = 0
      - {label: second, mutation: root.twice = this.n * 2}
    to: T.out
"#;
    let input = [good(1), bad(2)].map(|value| Record::of(value).with_key("old").with_header("secret", Some(b"s")));
    let job = drained(topology, &input);

    let [output] = job.read_exactly("out");
    assert_eq!((output.text(), &output.key), (r#"{"id":0,"n":1,"twice":2}"#, &Some("new".into())));
    assert_eq!(output.headers, []);
    let [fault] = job.read_exactly("!edit");
    assert_eq!((Some(fault.original()), &fault.key), (input[1].value.clone(), &input[1].key));
    assert_eq!(fault.headers, input[1].headers);
    let envelope = fault.fault().envelope;
    assert_eq!([envelope.name, envelope.label, envelope.path], ["mutation", "second", "stages.edit.processors.1"]);
}

#[test]
fn input_in_every_codec_is_read() {
    let job = Job::new(Log::Kafka, DOUBLE);
    job.kafka().create("in", 1, &[]);
    for (round, codec) in (0_u64..).zip(["none", "gzip", "snappy", "lz4", "zstd"]) {
        // The client sends a batch uncompressed unless that would be larger.
        let padded = |id: u64| Record::of(good(round * 20 + id) + &" ".repeat(500));
        job.kafka().produce_compressed("in", codec, &(0..20).map(padded).collect::<Vec<_>>());
    }
    job.drain();
    assert_eq!(numbers(&job.read("out"), "id"), (0..100).collect::<Vec<_>>());
}

on_both_logs!(long_numbers_keep_their_digits);
