//! How a stage frames, copies, re-encodes and faults the records of streams that have a format.

use serde_json::json;

use crate::harness::registry::{Registry, add_prefix};
use crate::harness::*;

const USER: &str =
    r#"{"type":"record","name":"User","fields":[{"name":"id","type":"long"},{"name":"name","type":"string"}]}"#;
/// `{"id": 1, "name": "a"}`
const USER_BODY: &[u8] = b"\x02\x02a";
const VALUE_ID_HEADER: &str = "__value_schema_id";

struct Fixture {
    job: Job,
    registry: Registry,
    /// The id of [`USER`], which is the schema of the subject `T.in-value`.
    user_id: u32,
}

impl Fixture {
    /// One stage, `convert`, from `T.in` in Avro to `T.out`.
    fn new(input_keys: &str, output_keys: &str, steps: &str) -> Self {
        let registry = Registry::get_shared();
        let topology = format!(
            "schema_registry: {{url: '{}'}}
streams:
  T.in: {{format: avro, {input_keys}}}
  T.out: {{{output_keys}}}
stages:
  convert: {{from: T.in, tombstones: pass, processors: [{steps}], to: T.out}}",
            registry.url
        );
        let job = Job::new(Log::Kafka, &topology);
        job.kafka().create("in", 1, &[]);
        let user_id = registry.register_schema(&job.expand("T.in-value"), "AVRO", USER);
        Self { job, registry, user_id }
    }

    fn register(&self, subject: &str, schema: &str) -> u32 {
        self.registry.register_schema(&self.job.expand(subject), "AVRO", schema)
    }

    fn get_user(&self) -> Record {
        Record::of(add_prefix(self.user_id, USER_BODY))
    }

    /// The same user, with its schema id in a header.
    fn get_user_with_header(&self) -> Record {
        Record::of(USER_BODY).with_header(VALUE_ID_HEADER, Some(&add_prefix(self.user_id, &[])))
    }

    #[track_caller]
    fn convert<const N: usize>(&self, input: &[Record]) -> [Record; N] {
        self.job.kafka().produce("in", input);
        self.job.drain();
        self.job.read_exactly("out")
    }
}

#[test]
fn an_untouched_record_keeps_its_bytes_and_needs_no_subject() {
    let steps = "{mapping: 'root = if this.id != 1 { deleted() }'}, {mutation: 'meta = deleted()'}";
    let fixture = Fixture::new("", "format: avro", steps);
    // The id 1 is written in two bytes, which an encoder would not do.
    let padded = Record::of(add_prefix(fixture.user_id, b"\x82\x00\x02a"));
    let dropped = Record::of(add_prefix(fixture.user_id, b"\x04\x02a"));
    let [first, second] = fixture.convert(&[padded.clone(), dropped, fixture.get_user_with_header()]);
    assert_eq!((first.value, first.headers), (padded.value, vec![]));
    let expected = fixture.get_user_with_header();
    assert_eq!((second.value, second.headers), (expected.value, expected.headers));
}

#[test]
fn a_stated_framing_moves_the_id_of_an_untouched_record() {
    for framing in ["prefix", "header"] {
        let fixture = Fixture::new("", &format!("format: avro, framing: {framing}"), "");
        let expected = if framing == "prefix" { fixture.get_user() } else { fixture.get_user_with_header() };
        for output in fixture.convert::<2>(&[fixture.get_user(), fixture.get_user_with_header()]) {
            assert_eq!((&output.value, &output.headers), (&expected.value, &expected.headers), "{framing}");
        }
    }
}

#[test]
fn json_output_loses_the_schema_id_header_and_keeps_the_key_bytes() {
    let fixture = Fixture::new("key_format: avro", "", "{mutation: 'meta = @'}, {mutation: root.key = @kafka_key}");
    let key = add_prefix(fixture.register("T.in-key", r#""long""#), b"\x0e");
    let [output] = fixture.convert(&[fixture.get_user_with_header().with_key(&key)]);
    assert_eq!((output.text(), &output.headers, &output.key), (r#"{"id":1,"name":"a","key":7}"#, &vec![], &Some(key)));
}

#[test]
fn a_tombstone_gets_the_same_new_key_as_its_row() {
    let fixture = Fixture::new("", "format: avro, key_format: avro, key_schema: long", "");
    let [row, tombstone] = fixture.convert(&[fixture.get_user().with_key("7"), Record::default().with_key("7")]);
    let key_id = fixture.registry.fetch_latest(&fixture.job.expand("T.out-key"))["id"].as_u64().unwrap() as u32;
    assert_eq!(row.key, Some(add_prefix(key_id, b"\x0e")));
    assert_eq!((tombstone.key, tombstone.value), (row.key, None));
}

#[test]
fn a_schema_of_bytes_has_no_length_in_the_framing() {
    let fixture = Fixture::new("", "format: avro, schema: bytes", "{mapping: root = this.name.uppercase()}");
    let [output] = fixture.convert(&[fixture.get_user()]);
    assert_eq!(output.value.unwrap()[5..], *b"A");
}

#[test]
fn a_top_level_decimal_keeps_its_type() {
    let fixture = Fixture::new("", "", "");
    let id = fixture.register("T.price-value", r#"{"type":"bytes","logicalType":"decimal","precision":9,"scale":2}"#);
    assert_eq!(texts(&fixture.convert::<1>(&[Record::of(add_prefix(id, b"\x09\xf6"))])), ["25.50"]);
}

#[test]
fn a_string_for_a_bytes_field_is_base64() {
    let output_keys = "format: avro, framing: none, schema: {type: record, name: R, fields: [{name: b, type: bytes}]}";
    let fixture = Fixture::new("", output_keys, r#"{mapping: 'root.b = "/wAB"'}"#);
    assert_eq!(fixture.convert::<1>(&[fixture.get_user()])[0].value.as_deref(), Some(&b"\x06\xff\x00\x01"[..]));
}

#[test]
fn a_framed_key_is_not_framed_again() {
    let fixture = Fixture::new("", "key_format: avro, key_schema: string", "");
    fixture.convert::<0>(&[fixture.get_user().with_key(add_prefix(1, b"\x027"))]);
    assert_has(&fixture.job.read("!convert")[0].fault().envelope.what, &["set `key_format` on the input"]);
}

#[test]
fn a_new_key_loses_the_schema_id_header_of_the_old_one() {
    let fixture = Fixture::new("", "", "{mutation: meta kafka_key = this.name}");
    let input = fixture.get_user().with_key(b"\x0e").with_header("__key_schema_id", Some(&add_prefix(1, &[])));
    let [output] = fixture.convert(&[input]);
    assert_eq!((output.key, output.headers), (Some("a".into()), vec![]));
}

#[test]
fn bytes_that_look_like_a_guid_are_a_fault_on_a_registry_without_guids() {
    let fixture = Fixture::new("", "", "");
    fixture.convert::<1>(&[Record::of([1; 20]), fixture.get_user()]);
    assert_eq!(fixture.job.read_exactly::<1>("!convert")[0].original(), [1; 20]);
}

#[test]
fn bad_bytes_are_faulted_with_their_path_and_offset() {
    let fixture = Fixture::new("", "", "");
    let broken =
        [add_prefix(fixture.user_id, b"\x02\x08a"), br#"{"id":1}"#.to_vec(), Vec::new(), add_prefix(9_999_999, b"")];
    let input: Vec<_> = broken.iter().map(Record::of).chain([fixture.get_user()]).collect();
    fixture.convert::<1>(&input);
    let expected: [&[&str]; 4] = [&["field `name`", "at byte 6"], &["framing"], &["framing"], &["9999999"]];
    for ((fault, bytes), expected) in fixture.job.read_exactly::<4>("!convert").iter().zip(broken).zip(expected) {
        let envelope = fault.fault().envelope;
        assert_has(&envelope.what, expected);
        assert_eq!((&*envelope.kind, fault.original()), ("decode", bytes));
        assert_eq!(envelope.path, fixture.job.expand("streams.T.in.format"));
    }
}

#[test]
fn an_encoding_fault_has_the_exact_bytes_and_the_decoded_fields() {
    let fixture = Fixture::new("", "format: avro", "{mutation: root.id = this.name}");
    let id = fixture.register("T.out-value", USER);
    fixture.convert::<0>(&[fixture.get_user()]);
    let [record] = fixture.job.read_exactly("!convert");
    let (envelope, json) = (record.fault().envelope, record.json());
    assert_has(&envelope.what, &["field `id`", "long", "string"]);
    assert_eq!((&*envelope.kind, Some(record.original())), ("schema", fixture.get_user().value));
    assert_eq!((&json["id"], &json["name"], &json["_error"]["payload"]), (&json!(1), &json!("a"), &json!("base64")));
    assert!(envelope.revision.ends_with(&format!("-{id}")), "{}", envelope.revision);
}

#[test]
fn a_field_that_the_schema_lacks_is_a_fault_unless_it_is_dropped() {
    for (policy, counts) in [("fault", [0, 0, 1]), ("drop", [1, 0, 0])] {
        let output_keys = format!("format: avro, schema: {USER}, unknown_fields: {policy}");
        let fixture = Fixture::new("", &output_keys, "{mutation: root.extra = 1}");
        fixture.job.kafka().produce("in", &[fixture.get_user()]);
        assert_eq!(fixture.job.drain().counts("convert"), counts, "{policy}");
        for record in fixture.job.read("!convert") {
            let error = &record.json()["_error"];
            assert_eq!(["what", "shape"].map(|key| error[key].as_str().unwrap().contains("extra")), [true, false]);
        }
    }
}

#[test]
fn a_missing_subject_stops_the_stage_and_faults_nothing() {
    // The first is known to need the subject at start, and the second only at its first record.
    for steps in ["{mutation: root.id = 2}", "{mapping: 'root = this.merge({})'}"] {
        let fixture = Fixture::new("", "format: avro", steps);
        fixture.job.kafka().produce("in", &[fixture.get_user()]);
        let run = fixture.job.try_drain(&[]).expect(1);
        assert_has(&run.stderr, &[&fixture.job.expand("T.out-value"), "`schema`"]);
        fixture.register("T.out-value", USER);
        assert_eq!(fixture.job.drain().counts("convert"), [1, 0, 0]);
        assert_eq!(fixture.job.read("!convert"), []);
    }
}

#[test]
fn an_unregistered_or_incompatible_schema_fails_the_start() {
    let fixture = Fixture::new("", &format!("format: avro, schema: {USER}, register: false"), "");
    assert_has(&fixture.job.try_drain(&[]).expect(1).stderr, &["register: false"]);
    let fixture = Fixture::new("", &format!("format: avro, schema: {USER}"), "");
    fixture.register("T.out-value", &USER.replace("long", "boolean"));
    assert_has(&fixture.job.try_drain(&[]).expect(1).stderr, &["cannot write stream", "409"]);
}

#[test]
fn a_record_for_the_wrong_registry_waits_and_can_be_skipped() {
    let fixture = Fixture::new("subject: T.absent", "", "");
    fixture.job.kafka().produce("in", &[Record::of(add_prefix(9_999_998, USER_BODY))]);
    let node = fixture.job.start(&[]);
    node.await_state("convert", "waiting");
    assert_has(&node.get("/healthz").1, &["9999998", "URL"]);
    assert_eq!(fixture.job.read("!convert"), []);
    wait_until("the skip to be accepted", || {
        fixture.job.spawn("resume", &["convert", "--skip"], "").wait().status == Some(0)
    });
    node.await_settled("convert", 1);
    node.terminate().expect(0);
    fixture.job.read_exactly::<1>("!convert");
}

#[test]
fn a_stage_that_waits_and_computes_its_route_writes_each_stream_in_its_format() {
    let job = Job::new(
        Log::Kafka,
        &format!(
            "streams: {{T.to.a: {{format: avro, schema: {USER}, framing: none}}, T.to.b: {{}}}}
stages:
  route:
    from: T.in
    tombstones: drop
    processors: [sleep: {{duration: 1ms}}]
    to: [{{stream: 'T.to.${{! this.name }}', allow: 'T.to.*'}}]"
        ),
    );
    job.send("in", [r#"{"id":1,"name":"a"}"#, r#"{"id":1,"name":"b"}"#]);
    job.drain();
    assert_eq!(job.read("to.a")[0].value.as_deref(), Some(USER_BODY));
    assert_eq!(texts(&job.read("to.b")), [r#"{"id":1,"name":"b"}"#]);
}

#[test]
fn an_http_source_replies_with_json() {
    let topology = format!(
        "streams: {{T.out: {{format: avro, schema: {USER}, framing: none}}}}
stages:
  accept: {{from: {{http: {{listen: '127.0.0.1:0'}}}}, to: T.out}}"
    );
    let job = Job::new(Log::Kafka, &topology);
    let node = job.start(&[]);
    assert_eq!(Client::of(&node).post("/", r#"{"id":1,"name":"a"}"#).parts(), (200, r#"{"id":1,"name":"a"}"#));
    assert_eq!(job.read("out")[0].value.as_deref(), Some(USER_BODY));
}

#[test]
fn a_json_stream_names_format_when_it_meets_the_framing() {
    let job = Job::new(Log::Kafka, DOUBLE);
    job.kafka().create("in", 1, &[]);
    job.kafka().produce("in", &[Record::of(add_prefix(1, USER_BODY))]);
    job.drain();
    assert_has(&job.read("!double")[0].fault().envelope.what, &["schema registry's framing", "`format`"]);
}
