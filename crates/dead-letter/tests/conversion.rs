//! Dead letters become fault records. `tests/e2e/dead_letters` has those that the real tools write.

use catchment_bloblang::{Arena, Mapping, Options};
use catchment_dead_letter::{Convention, ReplayHeader, split_headers};
use catchment_envelope::{Envelope, Fault, Original};
use catchment_record::{Header, Input, Offset, Partition, Record};

type Headers<'a> = &'a [(&'a str, &'a [u8])];

/// Converts a record at offset 9 of partition 0 of `dlq`, and passes the fault and its record to `check`.
fn convert<T>(
    convention: &Convention,
    value: Option<&[u8]>,
    headers: Headers<'_>,
    check: impl FnOnce(Fault<'_>, Record<'_>) -> T,
) -> T {
    let headers: Vec<_> =
        headers.iter().map(|(name, value)| Header { name: name.as_bytes(), value: Some(value) }).collect();
    let record = Record { key: Some(b"k"), value, headers: &headers, timestamp: 5000 };
    let (input, arena) = (Input { topic: "dlq", partition: Partition(0), offset: Offset(9), record }, Arena::new());
    let fault = convention.convert_to_fault(&input, &arena);
    check(Fault::parse(fault.value.unwrap()).unwrap(), fault)
}

fn format_envelope(envelope: &Envelope<'_>) -> String {
    let Envelope { source, attempt, what, label, path, .. } = envelope;
    format!("{}/{}/{}/{attempt} | {what} | {label} | {path}", source.topic, source.partition, source.offset)
}

fn describe_headers(headers: Headers<'_>) -> String {
    convert(&Convention::default(), Some(b"{}"), headers, |fault, _| format_envelope(&fault.envelope))
}

fn list_header_names(record: &Record<'_>) -> Vec<String> {
    split_headers(record.headers).0.iter().map(|header| header.name.escape_ascii().to_string()).collect()
}

fn compile_convention(source: &str) -> Convention {
    Convention::from_mapping(Mapping::compile(source, &Options::default()).unwrap())
}

#[test]
fn the_root_cause_and_its_top_frame_outside_the_jdk_describe_the_failure() {
    let trace = "a.Wrapper: failed\r\n\tat a.Container.run(Container.java:1)\r\n\
        Caused by: java.lang.NumberFormatException: For input string: \"x\"\r\n\
        \tat java.base/java.lang.Integer.parseInt(Integer.java:2)\r\n\tat app//shop.Orders.parse(Orders.java:3)\r\n\
        \tSuppressed: a.Other\r\n\tCaused by: a.Inner\r\n\t\tat a.Inner.run(Inner.java:4)\r\n";
    let headers: Headers<'_> = &[
        ("__streams.errors.exception", b"a.Wrapper"),
        ("__streams.errors.stacktrace", trace.as_bytes()),
        ("__streams.errors.topic", b"in"),
        ("__streams.errors.partition", b"2"),
        ("__streams.errors.offset", b"1234"),
    ];
    assert_eq!(
        describe_headers(headers),
        "in/2/1234/1 | java.lang.NumberFormatException: For input string: \"x\" | a.Wrapper | shop.Orders.parse(Orders.java:3)"
    );
}

#[test]
fn spring_retry_topics_have_binary_positions_and_their_headers_are_removed() {
    let headers: Headers<'_> = &[
        ("trace-id", b"t"),
        ("retry_topic-attempts", &[0, 0, 0, 4]),
        ("kafka_original-topic", b"in"),
        ("kafka_original-partition", &3_i32.to_be_bytes()),
        ("kafka_original-offset", &0x3132_3334_i64.to_be_bytes()),
        ("kafka_original-timestamp", &77_i64.to_be_bytes()),
        ("kafka_exception-fqcn", b"a.Wrapper"),
        ("kafka_exception-cause-fqcn", b"a.Cause"),
        ("kafka_exception-message", b"failed"),
    ];
    convert(&Convention::default(), Some(b"{}"), headers, |Fault { envelope, .. }, record| {
        assert_eq!(format_envelope(&envelope), "in/3/825373492/1 | a.Cause: failed | a.Wrapper | ");
        assert_eq!((envelope.source.timestamp, record.timestamp, &*envelope.id), (77, 5000, "dlq/0/9/1"));
        assert_eq!(list_header_names(&record), ["trace-id"]);
    });
}

#[test]
fn the_headers_of_the_latest_failure_count() {
    let connect: Headers<'_> = &[
        ("kafka_dlt-original-topic", b"other"),
        ("__connect.errors.topic", b"old"),
        ("__connect.errors.topic", b"new"),
    ];
    let smallrye: Headers<'_> = &[("dead-letter-topic", b"new"), ("dead-letter-topic", b"old")];
    for headers in [connect, smallrye] {
        assert!(describe_headers(headers).starts_with("new/-1/-1/1 |"), "{headers:?}");
    }
}

#[test]
fn a_value_that_smallrye_could_not_deserialize_is_not_taken_for_a_tombstone() {
    let headers: Headers<'_> = &[
        ("dead-letter-exception-class-name", b"a.RecordDeserializationException"),
        ("dead-letter-topic", b"in"),
        ("dead-letter-partition", b"1"),
        ("dead-letter-offset", b"8"),
        ("deserialization-failure-reason", b"bad magic byte"),
        ("deserialization-failure-value-data", b"\xff\x01"),
    ];
    convert(&Convention::default(), None, headers, |Fault { envelope, original }, record| {
        assert_eq!(format_envelope(&envelope), "in/1/8/1 | a.RecordDeserializationException: bad magic byte |  | ");
        assert_eq!((original, list_header_names(&record).len()), (Original::Bytes(b"\xff\x01".to_vec()), 0));
    });
}

#[test]
fn earlier_versions_of_smallrye_have_one_header_for_the_bytes_of_keys_and_values() {
    let marker: (&str, &[u8]) = ("deserialization-failure-key", b"true");
    let [key, value]: [(&str, &[u8]); 2] =
        [("deserialization-failure-data", b"raw key"), ("deserialization-failure-data", b"raw value")];
    let cases: [(Headers<'_>, &str, Original); 3] = [
        (&[value], "k", Original::Bytes(b"raw value".to_vec())),
        (&[marker, key], "raw key", Original::Null),
        (&[marker, key, value], "raw key", Original::Bytes(b"raw value".to_vec())),
    ];
    let topic: Headers<'_> = &[("dead-letter-topic", b"in")];
    for (headers, expected_key, expected_value) in cases {
        convert(&Convention::default(), None, &[topic, headers].concat(), |fault, record| {
            assert_eq!((record.key, fault.original), (Some(expected_key.as_bytes()), expected_value));
        });
    }
}

#[test]
fn missing_or_malformed_headers_give_an_unknown_source() {
    let malformed: Headers<'_> = &[
        ("__connect.errors.topic", b"no such/topic"),
        ("__connect.errors.partition", b"99999999999"),
        ("__connect.errors.offset", b"\xff\xfe\xfd"),
        ("__connect.errors.exception.message", b"\xff"),
    ];
    for headers in [&[], malformed] {
        assert_eq!(describe_headers(headers), "/-1/-1/1 | the record has no error headers of a known convention |  | ");
    }
}

#[test]
fn a_replayed_record_that_fails_again_keeps_its_first_source() {
    let arena = Arena::new();
    let header = ReplayHeader { topic: "in", partition: 0, offset: 5, attempt: 2 };
    let value = header.append_to(&Record::default(), &arena).headers[0].value.unwrap();
    for (topic, expected) in [("in", "in/0/5/2 |"), ("downstream", "downstream/0/100/1 |")] {
        let description = describe_headers(&[
            ("catchment-replayed", value),
            ("__connect.errors.topic", topic.as_bytes()),
            ("__connect.errors.partition", b"0"),
            ("__connect.errors.offset", b"100"),
        ]);
        assert!(description.starts_with(expected), "{description}");
    }
}

#[test]
fn a_shape_omits_what_varies_between_records() {
    for (message, expected) in [
        ("order 17 costs -1.5 at 2027-01-02T10:30:00Z.", "order … costs … at …."),
        ("For input string: \"O'Brien\"", "For input string: \"…\""),
        ("can't find 'O'Brien' in byte[]", "can't find '…' in byte[]"),
        ("no user ann@example.com, id=ann\nsecond line", "no user …, id=…"),
        ("unknown currency: XYZ", "unknown currency: …"),
        ("failed: connection refused", "failed: connection refused"),
        ("bad {\"a\":{\"b\":[1]}} and [東, [x]] here", "bad {…} and […] here"),
        ("customer ann of order k is not annual", "customer … of order … is not annual"),
        ("unclosed 'é", "unclosed '…'"),
    ] {
        let headers: Headers<'_> = &[("dead-letter-reason", message.as_bytes())];
        let value = br#"{"customer":"ann","plan":"not annual"}"#;
        let shape =
            convert(&Convention::default(), Some(value), headers, |fault, _| fault.envelope.shape.map(String::from));
        assert_eq!(shape.as_deref().unwrap_or(message), expected);
    }
}

#[test]
fn a_mapping_unwraps_the_original_and_removes_headers() {
    let convention = compile_convention(
        "root = this.error\nroot.offset = @offset\nroot.value = this.payload\nroot.key = null\nmeta offset = deleted()",
    );
    let value = br#"{"error":{"topic":"in","partition":1,"message":"bad","code":7},"payload":{"b":1.10,"a":2}}"#;
    let headers: Headers<'_> = &[("offset", &300_i64.to_be_bytes()), ("trace-id", b"t")];
    convert(&convention, Some(value), headers, |Fault { envelope, original }, record| {
        assert_eq!((format_envelope(&envelope), envelope.code), ("in/1/300/1 | bad |  | ".to_owned(), 7));
        assert_eq!((original, record.key), (Original::Bytes(br#"{"b":1.10,"a":2}"#.to_vec()), None));
        assert_eq!(list_header_names(&record), ["trace-id"]);
    });
}

#[test]
fn a_mapping_gives_a_tombstone_only_on_request() {
    let convention = compile_convention("root.value = this.payload\nroot.tombstone = this.payload == null");
    let is_null = |value| convert(&convention, Some(value), &[], |fault, _| fault.original == Original::Null);
    assert_eq!([is_null(br#"{"payload":null}"#), is_null(br#"{"payload":1234}"#)], [true, false]);
}

#[test]
fn the_topic_is_unknown_where_the_order_of_two_tools_headers_is() {
    let describe = |topic| describe_headers(&[("dead-letter-topic", b"first"), ("__streams.errors.topic", topic)]);
    assert!(describe(b"other").starts_with("/-1/"));
    assert!(describe(b"first").starts_with("first/-1/"));
}

#[test]
fn a_mapping_may_fall_back_to_the_known_headers_or_fail() {
    for (source, expected) in [
        ("root = deleted()", "in/-1/-1/1 |"),
        ("root.tpoic = \"in\"", "/-1/-1/1 | the convention mapping failed: the result may have only the fields topic,"),
        ("root.topic = \"in\"\nroot.value = this.paylod", "/-1/-1/1 | the convention mapping failed: `value` is null"),
        ("root = 1", "/-1/-1/1 | the convention mapping failed: the result must be an object"),
    ] {
        let (convention, headers): (_, Headers<'_>) = (compile_convention(source), &[("dead-letter-topic", b"in")]);
        let description = convert(&convention, Some(b"{}"), headers, |fault, _| format_envelope(&fault.envelope));
        assert!(description.starts_with(expected), "{description}");
    }
}
