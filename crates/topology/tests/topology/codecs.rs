//! The processors `schema_registry_decode`, `schema_registry_encode`, `avro` and `protobuf`.

use std::pin::pin;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, Mutex, mpsc};

use catchment_plan::LogicalPlan;
use catchment_processors::Arena;
use catchment_record::{Header, Record};
use expect_test::expect;
use futures_util::future::join_all;

use crate::harness::*;
use crate::server::{Request, Server, reply};

const ORDER: &str = r#"{"type": "record", "name": "Order", "fields": [
    {"name": "note", "type": ["null", "string"]},
    {"name": "price", "type": {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}},
    {"name": "blob", "type": "bytes"}]}"#;
/// The note is "a", and both the unscaled price and the blob are the byte 0x21.
const ORDER_RECORD: &str = "\0\0\0\0\x01\x02\x02a\x02!\x02!";
const CHANGE: &str = r#"{"type": "record", "name": "Change", "fields": [
    {"name": "day", "type": {"type": "int", "connect.name": "io.debezium.time.Date"}},
    {"name": "at", "type": {"type": "long", "connect.name": "io.debezium.time.MicroTimestamp"}}]}"#;
const EVENTS: &str = "syntax = 'proto3'; package shop; enum State { NEW = 0; PAID = 1; } \
    message Order { int64 order_id = 1; State state = 2; int32 count = 3; optional string note = 4; } \
    message Refund { string reason = 1; }";

fn format_version(id: u32, schema_type: &str, schema: &str) -> Vec<u8> {
    let schema = schema.replace('\n', " ");
    reply("200", &format!(r#"{{"id": {id}, "version": 1, "schemaType": "{schema_type}", "schema": {schema:?}}}"#))
}

fn answer_request(request: &Request) -> Vec<u8> {
    match request.line.trim_end_matches("/versions/latest") {
        "GET /schemas/ids/1" | "GET /subjects/orders" | "GET /subjects/shop%2Forders" => {
            format_version(1, "AVRO", ORDER)
        }
        "GET /schemas/ids/2" => format_version(2, "AVRO", CHANGE),
        "GET /schemas/ids/3" | "GET /subjects/events" => format_version(3, "PROTOBUF", EVENTS),
        "GET /schemas/ids/4" | "GET /subjects/json" => format_version(4, "JSON", r#"{"required": ["id"]}"#),
        line if line.contains("/ids/") => reply("404", r#"{"error_code": 40403, "message": "Schema not found"}"#),
        _ => reply("404", r#"{"error_code": 40401, "message": "Subject not found"}"#),
    }
}

/// A stage whose `steps` have the stub registry's address in place of `URL`.
struct Fixture {
    registry: Server,
    plan: LogicalPlan,
}

impl Fixture {
    fn new(steps: &str) -> Self {
        Self::with_registry(steps, answer_request)
    }

    fn with_registry(steps: &str, answer: impl Fn(&Request) -> Vec<u8> + Send + Sync + 'static) -> Self {
        let registry = Server::start(answer);
        Self { plan: load(&topology_of(&steps.replace("URL", &format!("'{}'", registry.url)))), registry }
    }

    /// The outcome, with control characters escaped.
    fn settle_record(&self, record: Record<'_>) -> String {
        let outcome = settle(&self.plan.stages[0], &input("in", record)).replace(&self.registry.url, "URL");
        let escape = |it: char| if it.is_control() { format!("\\{}", u32::from(it)) } else { it.to_string() };
        outcome.trim_end().chars().map(escape).collect()
    }

    fn settle_value(&self, text: &str) -> String {
        self.settle_record(value(text))
    }
}

const DECODE: &str = "- schema_registry_decode: {url: URL}\n";
const ENCODE: &str = "- schema_registry_encode: {url: URL, subject: orders}\n";

#[test]
fn tombstones_pass_without_a_schema_id() {
    let fixture = Fixture::new(&format!(
        "{DECODE}{ENCODE}- avro: {{operator: to_json, schema: long}}\n\
         - avro: {{operator: from_json, encoding: binary, schema: long}}"
    ));
    assert_eq!(fixture.settle_record(Record { value: None, ..value("") }), "out <- <null>");
    assert!(fixture.registry.lines().is_empty());
    expect!["fault decode -1 at stages.s.processors.0 (schema_registry_decode): the content is not in the schema registry's framing: expected a schema id at byte 0"].assert_eq(&fixture.settle_value(""));
}

#[test]
fn registry_timeout_can_be_set_and_is_transient() {
    let (release, released) = mpsc::channel::<()>();
    let released = Mutex::new(released);
    let fixture = Fixture::with_registry("- schema_registry_decode: {url: URL, timeout: 50ms}", move |request| {
        // It returns once `release` is dropped.
        released.lock().unwrap().recv().unwrap_err();
        answer_request(request)
    });
    expect!["fault http -5 at stages.s.processors.0 (schema_registry_decode, transient): GET /schemas/ids/1 to the schema registry at URL failed: no response within the timeout of 50ms; check its URL, its tls settings and that it is running"].assert_eq(&fixture.settle_value(ORDER_RECORD));
    drop(release);
}

#[test]
fn fetching_a_schema_leaves_the_thread_free_and_is_shared_by_waiting_records() {
    let (release, released) = mpsc::channel();
    let released = Mutex::new(released);
    let fixture = Fixture::with_registry(DECODE, move |request| {
        released.lock().unwrap().recv().map(|()| answer_request(request)).unwrap()
    });
    let (stage, arena, input) = (&fixture.plan.stages[0], Arena::new(), input("in", value(ORDER_RECORD)));
    let outcomes = runtime().block_on(async {
        let mut outcomes = pin!(join_all((0..20).map(|_| stage.pipeline.process(&input, &arena))));
        assert!(futures_util::FutureExt::now_or_never(outcomes.as_mut()).is_none());
        release.send(()).unwrap();
        outcomes.await
    });
    assert!(outcomes.iter().all(|outcome| show(stage, outcome).starts_with("out <- ")));
    assert_eq!(fixture.registry.lines(), ["GET /schemas/ids/1"]);
}

#[test]
fn only_the_right_registrys_denial_of_an_id_is_permanent() {
    let fixture = Fixture::new(DECODE);
    let unverified = fixture.settle_value("\0\0\0\0\x09");
    assert!(unverified.contains(", transient)") && unverified.contains("check its URL"), "{unverified}");
    assert!(fixture.settle_value(ORDER_RECORD).starts_with("out <- "));
    expect!["fault decode -1 at stages.s.processors.0 (schema_registry_decode): the value is framed with schema id 9, which the registry does not have"].assert_eq(&fixture.settle_value("\0\0\0\0\x09"));
    for status in ["401", "404", "503"] {
        let outcome = Fixture::with_registry(DECODE, move |_| reply(status, "")).settle_value(ORDER_RECORD);
        assert!(outcome.contains(", transient)"), "{outcome}");
    }
}

#[test]
fn no_catch_sees_an_outage() {
    let fixture =
        Fixture::with_registry(&format!("{DECODE}- catch: [mapping: root = deleted()]"), |_| reply("503", ""));
    let outcome = fixture.settle_value(ORDER_RECORD);
    assert!(outcome.starts_with("fault http") && outcome.contains(", transient)"), "{outcome}");
}

#[test]
fn decimals_are_numbers_and_unions_are_not_wrapped() {
    let fixture = Fixture::new(&format!("{DECODE}- mutation: 'root.id = @schema_id'"));
    assert_eq!(fixture.settle_value(ORDER_RECORD), r#"out <- {"note":"a","price":0.33,"blob":"IQ==","id":1}"#);
}

#[test]
fn debezium_times_are_dates_and_timestamps() {
    let outcome = Fixture::new(DECODE).settle_value("\0\0\0\0\x02\x02\x02");
    assert_eq!(outcome, r#"out <- {"day":"1970-01-02","at":"1970-01-01T00:00:00.000001Z"}"#);
}

#[test]
fn encode_takes_what_decode_gave_also_after_a_mapping() {
    let rebuild = "- mapping: 'root = {\"blob\": this.blob, \"price\": this.price, \"note\": this.note}'\n";
    for between in ["", rebuild, "- mapping: 'root = content()'\n"] {
        let outcome = Fixture::new(&format!("{DECODE}{between}{ENCODE}")).settle_value(ORDER_RECORD);
        assert_eq!(outcome, r"out <- \0\0\0\0\1\2\2a\2!\2!", "with {between}");
    }
}

#[test]
fn subject_with_a_slash_is_found() {
    let fixture = Fixture::new("- schema_registry_encode: {url: URL, subject: 'shop/${! this.note }'}");
    let outcome = fixture.settle_value(r#"{"note": "orders", "price": 0.33, "blob": ""}"#);
    assert_eq!(outcome, r"out <- \0\0\0\0\1\2\12orders\2!\0");
}

#[test]
fn missing_subject_is_transient_unless_the_record_names_it() {
    expect!["fault http -5 at stages.s.processors.0 (schema_registry_encode, transient): the schema registry at URL responded to GET /subjects/none/versions/latest with 404 Not Found (error 40401): Subject not found"].assert_eq(&Fixture::new("- schema_registry_encode: {url: URL, subject: none}").settle_value("{}"));
    let fixture = Fixture::new("- schema_registry_encode: {url: URL, subject: '${! this.s }'}");
    expect!["fault schema -3 at stages.s.processors.0 (schema_registry_encode): the schema registry at URL responded to GET /subjects/none/versions/latest with 404 Not Found (error 40401): Subject not found"].assert_eq(&fixture.settle_value(r#"{"s": "none"}"#));
}

#[test]
fn latest_version_is_refreshed_and_outlives_an_outage() {
    let latest_id = Arc::new(AtomicU32::new(1));
    let fixture = Fixture::with_registry("- schema_registry_encode: {url: URL, subject: s, refresh_period: 0s}", {
        let latest_id = Arc::clone(&latest_id);
        move |_| match latest_id.load(SeqCst) {
            0 => reply("503", ""),
            id => format_version(id, "AVRO", r#""long""#),
        }
    });
    let with_id = |id| format!(r"out <- \0\0\0\0\{id}\14");
    assert_eq!(fixture.settle_value("7"), with_id(1));
    latest_id.store(0, SeqCst);
    let mut request_count = 0;
    while request_count < 8 {
        assert_eq!(fixture.settle_value("7"), with_id(1));
        request_count += fixture.registry.lines().len();
    }
    latest_id.store(2, SeqCst);
    let next_outcome = std::iter::repeat_with(|| fixture.settle_value("7")).find(|outcome| *outcome != with_id(1));
    assert_eq!(next_outcome, Some(with_id(2)));
}

#[test]
fn schema_id_may_be_in_a_header_or_a_default() {
    let headers = &[Header { name: b"__value_schema_id", value: Some(b"\0\0\0\0\x04") }];
    assert_eq!(Fixture::new(DECODE).settle_record(Record { headers, ..value("{}") }), "out <- {}");
    let fixture = Fixture::new("- schema_registry_decode: {url: URL, default_schema_id: 3}");
    assert_eq!(fixture.settle_value("\x08\x07"), r#"out <- {"orderId":7,"state":"NEW","count":0}"#);
}

#[test]
fn protobuf_keys_select_the_style() {
    for (keys, expected) in [
        ("{}", r#"{"orderId":7,"state":"PAID","count":0}"#),
        ("{use_proto_names: true, emit_unpopulated: true}", r#"{"order_id":7,"state":"PAID","count":0,"note":null}"#),
        ("{use_enum_numbers: true, emit_default_values: false}", r#"{"orderId":7,"state":1}"#),
    ] {
        let fixture = Fixture::new(&format!("- schema_registry_decode: {{url: URL, protobuf: {keys}}}"));
        assert_eq!(fixture.settle_value("\0\0\0\0\x03\0\x08\x07\x10\x01"), format!("out <- {expected}"));
    }
}

#[test]
fn encode_takes_the_first_protobuf_message_that_fits_unless_one_is_named() {
    let fixture = Fixture::new("- schema_registry_encode: {url: URL, subject: events}");
    assert_eq!(fixture.settle_value(r#"{"orderId": "7"}"#), r"out <- \0\0\0\0\3\0\8\7");
    assert_eq!(fixture.settle_value(r#"{"reason": "x"}"#), r"out <- \0\0\0\0\3\2\2\10\1x");
    let fixture = Fixture::new("- schema_registry_encode: {url: URL, subject: events, message: Refund}");
    assert_eq!(fixture.settle_value("{}"), r"out <- \0\0\0\0\3\2\2");
}

#[test]
fn encode_validates_json() {
    let fixture = Fixture::new("- schema_registry_encode: {url: URL, subject: json}");
    assert_eq!(fixture.settle_value(r#"{"id":1}"#), r#"out <- \0\0\0\0\4{"id":1}"#);
    expect![[r#"fault schema -3 at stages.s.processors.0 (schema_registry_encode): the value does not match the schema at `#/required`: "id" is missing"#]].assert_eq(&fixture.settle_value("{}"));
}

#[test]
fn redpanda_connect_keys_load() {
    let fixture = Fixture::new(
        "
        - schema_registry_decode:
            url: URL
            avro: {raw_unions: true, preserve_logical_types: true, translate_kafka_connect_types: true}
            protobuf: {serialize_to_json: true}
            cache_duration: 10m
            oauth: {enabled: false, consumer_key: ''}
            jwt: {enabled: false, claims: {}}
            basic_auth: {enabled: true, username: u, password: p}
            tls: {skip_cert_verify: false, enable_renegotiation: false, root_cas: '', client_certs: []}
        - schema_registry_encode:
            url: URL
            subject: orders
            avro_raw_json: true
            schema_metadata: ''
            normalize: true
            avro: {input_encoding: auto, record_name: '', namespace: ''}
        ",
    );
    assert!(fixture.settle_value(ORDER_RECORD).starts_with("out <- "));
    assert_eq!(fixture.registry.requests()[0].header("authorization"), Some("Basic dTpw"));
}

#[test]
fn unsupported_keys_are_refused() {
    refused(
        "
        - schema_registry_decode: {url: 'http://127.0.0.1:1', avro: {raw_unions: false}}
        - schema_registry_decode: {url: 'http://127.0.0.1:1', avro: {preserve_logical_types: false}}
        - schema_registry_decode: {url: 'http://127.0.0.1:1', jwt: {enabled: true}}
        - schema_registry_decode: {}
        - schema_registry_encode: {url: 'http://127.0.0.1:1', subject: s, schema_metadata: schema}
        - avro: {operator: to_json, encoding: single, schema: long}
        - avro: {operator: to_json, schema_path: 'http://127.0.0.1:1/order'}
        - protobuf: {operator: to_json, message: shop.Order, import_paths: [src]}
        ",
        expect![[r#"
            error: `false` is not supported here: a union is never wrapped, so `this.note.string` is `this.note`
             --> t.yaml:8:80
              |
            8 |       - schema_registry_decode: {url: 'http://127.0.0.1:1', avro: {raw_unions: false}}
              |                                                                                ^^^^^
            help: remove this key, and adapt the mappings that use such fields

            error: `false` is not supported here: decimals, dates and timestamps are always values of those types
             --> t.yaml:9:92
              |
            9 |       - schema_registry_decode: {url: 'http://127.0.0.1:1', avro: {preserve_logical_types: false}}
              |                                                                                            ^^^^^
            help: remove this key, and adapt the mappings that use such fields

            error: "jwt" is not supported here
              --> t.yaml:10:61
               |
            10 |       - schema_registry_decode: {url: 'http://127.0.0.1:1', jwt: {enabled: true}}
               |                                                             ^^^
            help: use `basic_auth`, `bearer_token`, `oauth2` or a client certificate in `tls`

            error: the schema registry has no `url`
              --> t.yaml:11:33
               |
            11 |       - schema_registry_decode: {}
               |                                 ^
            help: add it beside this step's other keys

            error: `schema_metadata` is not supported
              --> t.yaml:12:90
               |
            12 |       - schema_registry_encode: {url: 'http://127.0.0.1:1', subject: s, schema_metadata: schema}
               |                                                                                          ^^^^^^
            help: give the output stream a `format` and a `schema`, which `catchment infer` can write

            error: the single-object encoding is not supported
              --> t.yaml:13:45
               |
            13 |       - avro: {operator: to_json, encoding: single, schema: long}
               |                                             ^^^^^^
            help: remove the ten bytes of the header with `root = content().slice(10)`, and use `binary`

            error: a schema is never fetched
              --> t.yaml:14:48
               |
            14 |       - avro: {operator: to_json, schema_path: 'http://127.0.0.1:1/order'}
               |                                                ^^^^^^^^^^^^^^^^^^^^^^^^^^
            help: save it beside the topology, and name that file

            error: none of the 0 .proto files declares "shop.Order"
              --> t.yaml:15:48
               |
            15 |       - protobuf: {operator: to_json, message: shop.Order, import_paths: [src]}
               |                                                ^^^^^^^^^^
            help: give the message's full name, and list the directory of its file in `import_paths`
        "#]],
    );
}

#[test]
fn avro_converts_the_binary_and_the_textual_encoding() {
    let create_step = |keys: &str| format!("- avro: {{{keys}, schema: '{}'}}\n", ORDER.replace('\n', " "));
    let (plain, textual) =
        (r#"{"note":"a","price":0.33,"blob":"IQ=="}"#, r#"{"note":{"string":"a"},"price":"!","blob":"!"}"#);
    for (keys, content, expected) in [
        ("operator: to_json, encoding: binary", &ORDER_RECORD[5..], plain),
        ("operator: from_json, encoding: binary", plain, r"\2\2a\2!\2!"),
        ("operator: to_json", textual, plain),
        ("operator: from_json", plain, textual),
    ] {
        assert_eq!(Fixture::new(&create_step(keys)).settle_value(content), format!("out <- {expected}"));
    }
    for (keys, content, expected) in [
        ("operator: to_json", plain, "not valid in Avro's JSON encoding: field `note`: expected null or a string"),
        ("operator: to_json, encoding: binary", "\x02\x04a", "not valid Avro: field `note`"),
    ] {
        let outcome = Fixture::new(&create_step(keys)).settle_value(content);
        assert!(outcome.starts_with("fault decode") && outcome.contains(expected), "{outcome}");
    }
}

#[test]
fn textual_avro_keeps_every_type() {
    let schema = r#"{"type": "record", "name": "a.R", "fields": [
        {"name": "e", "type": ["null", {"type": "enum", "name": "E", "symbols": ["X"]}]},
        {"name": "f", "type": {"type": "fixed", "name": "F", "size": 1}},
        {"name": "m", "type": {"type": "map", "values": {"type": "array", "items": ["float", "R"]}}},
        {"name": "i", "type": "int", "default": 3}]}"#;
    let create_step = |operator| format!("- avro: {{operator: {operator}, schema: '{}'}}\n", schema.replace('\n', " "));
    let fixture = Fixture::new(&(create_step("to_json") + &create_step("from_json")));
    let nested = r#"{"a.R":{"e":null,"f":"a","m":{},"i":-1}}"#;
    let fields = format!(r#""e":{{"a.E":"X"}},"f":"ÿ","m":{{"k":[{{"float":0.1}},{{"float":"NaN"}},{nested}]}}"#);
    assert_eq!(fixture.settle_value(&format!("{{{fields}}}")), format!(r#"out <- {{{fields},"i":3}}"#));
}

#[test]
fn protobuf_finds_its_message_among_the_import_paths() {
    let directory = tempfile::tempdir().unwrap();
    std::fs::create_dir(directory.path().join("shop")).unwrap();
    for (path, text) in [
        ("shop/events.proto", EVENTS),
        ("broken.proto", "message Batch {"),
        (
            "wrap.proto",
            "syntax = 'proto3'; import 'shop/events.proto'; message Batch { repeated shop.Order all_orders = 1; }",
        ),
    ] {
        std::fs::write(directory.path().join(path), text).unwrap();
    }
    let convert = |keys: &str, content: &str| {
        let step = format!("- protobuf: {{message: Batch, import_paths: [{:?}], {keys}}}", directory.path());
        Fixture::new(&step).settle_value(content)
    };
    let expected = r#"out <- {"allOrders":[{"orderId":7,"state":"NEW","count":0}]}"#;
    assert_eq!(convert("operator: to_json", "\x0a\x02\x08\x07"), expected);
    let content = r#"{"allOrders": [{"order_id": 7, "extra": 1}]}"#;
    assert_eq!(convert("operator: from_json, discard_unknown: true", content), r"out <- \10\2\8\7");
    expect!["fault schema -3 at stages.s.processors.0 (protobuf): field `all_orders[].extra`: the message shop.Order has no such field; delete the field, add it to the schema, or set `unknown_fields: drop`"].assert_eq(&convert("operator: from_json", content));
}
