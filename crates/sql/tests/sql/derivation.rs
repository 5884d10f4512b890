//! The schemas that queries imply, and how they change from one version to the next.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use catchment_formats::{Schema, SelectedSchema};
use catchment_registry::{
    RegistryError, SchemaDocument, SchemaId, SchemaRegistry, SchemaType, SubjectVersion, Version,
};
use catchment_schema::SchemaSource;
use catchment_schema::types::{Language, Sample, infer_types};
use catchment_value::{Arena, Time, Value};
use expect_test::expect;
use serde_json::{Value as Json, json};

use crate::harness::{follow, load};

/// Has the latest schema of each subject, and accepts every new one.
#[derive(Default)]
struct MockRegistry(Mutex<BTreeMap<String, SchemaDocument>>);

impl SchemaRegistry for MockRegistry {
    fn get_location(&self) -> String {
        "the mock registry".to_owned()
    }

    fn fetch_schema(&self, _: SchemaId, _: &str) -> Result<SchemaDocument, RegistryError> {
        unimplemented!("no test reads a framed record")
    }

    fn fetch_version(&self, subject: &str, _: Version) -> Result<SubjectVersion, RegistryError> {
        let document = self.0.lock().unwrap().get(subject).cloned();
        let document = document.ok_or_else(|| RegistryError::SubjectNotFound(subject.to_owned()))?;
        Ok(SubjectVersion { id: 1, guid: None, version: 1, document })
    }

    fn find_version(&self, _: &str, _: &SchemaDocument) -> Result<SubjectVersion, RegistryError> {
        unimplemented!("no test sets `register = false`")
    }

    fn register_schema(&self, subject: &str, document: &SchemaDocument) -> Result<SubjectVersion, RegistryError> {
        self.0.lock().unwrap().insert(subject.to_owned(), document.clone());
        self.fetch_version(subject, Version::Latest)
    }

    fn check_compatibility(&self, _: &str, _: &SchemaDocument) -> Result<(), RegistryError> {
        Ok(())
    }

    fn check_access(&self) -> Result<(), RegistryError> {
        Ok(())
    }
}

/// The schema that `sql` registers for the stream `o`. A restart must register the same one.
fn register_output(registry: &Arc<MockRegistry>, sql: &str) -> Result<String, String> {
    let register = || {
        let topology = load(sql).unwrap();
        topology.schema_cache.connect(registry.clone());
        let serializer = topology.formats["o"].value.as_ref().unwrap().get_serializer().unwrap();
        serializer.bind().map_err(|error| error.to_string())?;
        Ok(registry.fetch_version("o-value", Version::Latest).unwrap().document.text)
    };
    let result = register();
    assert_eq!(register(), result);
    result
}

/// `declarations` are those of a Protobuf source. Returns the derived message on one line.
fn derive_protobuf(registry: &Arc<MockRegistry>, declarations: &str, columns: &str) -> String {
    let sql = format!(
        "CREATE STREAM a WITH (format = 'protobuf', message = 'In', schema = '{declarations}');
         CREATE STREAM o WITH (format = 'protobuf');
         INSERT INTO o SELECT {columns} FROM a;"
    );
    format_message(&register_output(registry, &sql).unwrap())
}

fn format_message(schema: &str) -> String {
    schema[schema.find("message").unwrap()..].split_whitespace().collect::<Vec<_>>().join(" ")
}

/// The type of each field of the Avro schema that `sql` derives for `o`.
fn derive_avro_types(sql: &str) -> Json {
    let schema: Json = serde_json::from_str(&register_output(&Arc::default(), sql).unwrap()).unwrap();
    let fields = schema["fields"].as_array().unwrap().iter();
    fields.map(|field| (field["name"].as_str().unwrap(), field["type"].clone())).collect()
}

const PERSON: &str = r#"syntax = "proto3";
    enum St { ST_UNKNOWN = 0; NEW = 5; PAID = 10; VOID = -1; }
    message Address { string city = 3; string zip = 7; }
    message In { int64 id = 2; string name = 4; string email = 6; St st = 8; Address home = 9;
      map<string, string> labels = 10; reserved 12; }"#;

const TIMES: &str = r#"{"type":"record","name":"In","fields":[
    {"name":"ns","type":{"type":"long","logicalType":"timestamp-nanos"}},
    {"name":"ms","type":{"type":"long","logicalType":"timestamp-millis"}}]}"#;

const PRICES: &str = r#"{"type":"record","name":"In","fields":[{"name":"id","type":"int","default":0},
    {"name":"price","type":{"type":"bytes","logicalType":"decimal","precision":9,"scale":2}}]}"#;

#[test]
fn first_version_keeps_the_input_numbers() {
    let columns = "id AS copy, st, id, name AS title, home, home.city, 1 AS one";
    let expected = "message O { int64 copy = 13; St st = 8; int64 id = 2; string title = 4; \
        optional Address home = 9; optional string city = 14; int64 one = 15; \
        enum St { ST_UNKNOWN = 0; VOID = -1; NEW = 5; PAID = 10; } \
        message Address { string city = 3; string zip = 7; } }";
    assert_eq!(derive_protobuf(&Arc::default(), PERSON, columns), expected);
}

#[test]
fn later_versions_keep_numbers_by_name_and_never_reuse_one() {
    let registry = Arc::default();
    let queries = ["id, name, labels", "id, email, name, labels", "name, id", "email, name, id"];
    expect![[r#"
        message O { int64 id = 2; string name = 4; map<string, string> labels = 10; }
        message O { int64 id = 2; string email = 11; string name = 4; map<string, string> labels = 10; }
        message O { string name = 4; int64 id = 2; reserved 10, 11; reserved "email", "labels"; }
        message O { string email = 12; string name = 4; int64 id = 2; reserved 10, 11; reserved "labels"; }"#]]
    .assert_eq(&queries.map(|columns| derive_protobuf(&registry, PERSON, columns)).join("\n"));
}

#[test]
fn nested_messages_keep_their_names_and_numbers() {
    let registry = Arc::default();
    let queries = [
        "JSON_OBJECT('x', id, 'y', name) AS p",
        "JSON_OBJECT('z', id) AS q, JSON_OBJECT('w', id, 'y', name) AS p",
        "JSON_OBJECT('z', id) AS q",
    ];
    expect![[r#"
        message O { Object p = 13; message Object { int64 x = 1; string y = 2; } }
        message O { Object2 q = 14; Object p = 13; message Object2 { int64 z = 1; } message Object { int64 w = 3; string y = 2; reserved 1; reserved "x"; } }
        message O { Object2 q = 14; reserved 13; reserved "p"; message Object2 { int64 z = 1; } message Object { reserved 1, 2, 3; reserved "w", "x", "y"; } }"#]]
    .assert_eq(&queries.map(|columns| derive_protobuf(&registry, PERSON, columns)).join("\n"));
}

#[test]
fn enum_symbols_keep_their_numbers_across_versions() {
    let registry = Arc::default();
    let derive = |symbols| {
        let declarations =
            format!(r#"syntax = "proto2"; enum St {{ {symbols} }} message In {{ optional St st = 1; }}"#);
        derive_protobuf(&registry, &declarations, "st")
    };
    let versions = ["NEW = 5; PAID = 10;", "HELD = 1; NEW = 6;", "HELD = 1; NEW = 6; LOST = 10;"];
    expect![[r#"
        message O { optional St st = 1; enum St { ST_UNSPECIFIED = 0; NEW = 5; PAID = 10; } }
        message O { optional St st = 1; enum St { ST_UNSPECIFIED = 0; HELD = 1; NEW = 5; reserved 10; } }
        message O { optional St st = 1; enum St { ST_UNSPECIFIED = 0; HELD = 1; NEW = 5; LOST = 11; reserved 10; } }"#]]
    .assert_eq(&versions.map(derive).join("\n"));
}

#[test]
fn avro_symbols_are_numbered_by_name_in_each_scope() {
    let registry = Arc::default();
    let derive = |symbols| {
        let sql = format!(
            r#"CREATE STREAM a WITH (format = 'avro', schema = '{{"type":"record","name":"In","fields":[
                 {{"name":"x","type":{{"type":"enum","name":"X","symbols":["B"]}}}},
                 {{"name":"y","type":{{"type":"enum","name":"Y","symbols":{symbols}}}}}]}}');
               CREATE STREAM o WITH (format = 'protobuf');
               INSERT INTO o SELECT x, y FROM a;"#
        );
        format_message(&register_output(&registry, &sql).unwrap())
    };
    expect![[r#"
        message O { X x = 1; Y.Enum y = 2; enum X { B = 0; } message Y { enum Enum { A = 0; B = 1; } } }
        message O { X x = 1; Y.Enum y = 2; enum X { B = 0; } message Y { enum Enum { A = 0; B = 1; C = 2; } } }"#]]
    .assert_eq(&[r#"["A","B"]"#, r#"["C","B"]"#].map(derive).join("\n"));
}

#[test]
fn new_field_numbers_are_valid() {
    let derive = |body| {
        derive_protobuf(&Arc::default(), &format!(r#"syntax = "proto3"; message In {{ {body} }}"#), "id, 1 AS one")
    };
    assert_eq!(derive("int64 id = 18999;"), "message O { int64 id = 18999; int64 one = 20000; }");
    assert_eq!(derive("int64 id = 1; reserved 100 to max;"), "message O { int64 id = 1; int64 one = 2; }");
}

fn infer_schema<'a>(
    input: (SchemaType, &str, Option<&str>),
    sample: Sample<'a>,
    language: Language,
    arena: &'a Arena,
) -> String {
    let (schema_type, text, message) = input;
    let schema = Schema::parse(schema_type, &SchemaSource::new(text)).unwrap();
    let types = SelectedSchema { schema, message: message.map(str::to_owned) }.to_type_tree().unwrap();
    infer_types(&[sample], Some(&types), language, arena).types.format_schema(language, "Out").unwrap()
}

#[test]
fn inference_keeps_the_input_numbers() {
    let arena = Arena::new();
    let [input, output] = [
        r#"{"id":1,"name":"Ada","st":"NEW","home":{"city":"Oslo","zip":"1"}}"#,
        r#"{"ok":true,"city":"Oslo","title":"Ada","st":"NEW","home":{"floor":2,"zip":"1"},"id":1}"#,
    ]
    .map(|json| Value::parse_json(&arena, json.as_bytes()).unwrap());
    let schema =
        infer_schema((SchemaType::Protobuf, PERSON, Some("In")), Sample { input, output }, Language::Protobuf, &arena);
    let expected = "message Out { bool ok = 13; string city = 14; string title = 4; St st = 8; Home home = 9; int64 id = 2; \
        enum St { ST_UNKNOWN = 0; VOID = -1; NEW = 5; PAID = 10; } \
        message Home { int64 floor = 8; string zip = 7; } }";
    assert_eq!(format_message(&schema), expected);
}

#[test]
fn inference_keeps_nanoseconds_only_if_the_input_has_them() {
    let arena = Arena::new();
    let time = Time { seconds: 1, nanos: 1, offset: 0, zone: "" };
    for (input_schema, expected) in [(TIMES, "timestamp-nanos"), (PRICES, "timestamp-micros")] {
        let sample = Sample { input: Value::Null, output: Value::Time(&time) };
        let schema = infer_schema((SchemaType::Avro, input_schema, None), sample, Language::Avro, &arena);
        assert!(schema.contains(expected), "{schema}");
    }
}

#[test]
fn timestamps_keep_the_finer_unit() {
    let check = |source_attributes: &str, target_attributes: &str, expression: &str, unit: &str| {
        let types = derive_avro_types(&format!(
            "CREATE STREAM a WITH (format = 'avro', schema = '{TIMES}') {source_attributes};
             CREATE STREAM o WITH (format = 'avro') {target_attributes};
             INSERT INTO o SELECT {expression} AS x FROM a;"
        ));
        assert_eq!(types["x"], json!({"type": "long", "logicalType": format!("timestamp-{unit}")}), "{expression}");
    };
    for (expression, unit) in [
        ("ns + INTERVAL '1' HOUR", "nanos"),
        ("CAST(ns AS timestamp)", "nanos"),
        ("ns AT TIME ZONE 'Europe/Oslo'", "nanos"),
        ("TO_TIMESTAMP(ns)", "nanos"),
        ("TO_TIMESTAMP(CAST(1 AS decimal(20, 9)))", "nanos"),
        ("COALESCE(ms, ns)", "nanos"),
        ("GREATEST(ms, ns)", "nanos"),
        ("ms + INTERVAL '1 nanosecond'", "nanos"),
        ("ms + INTERVAL '1' HOUR", "micros"),
        ("DATE_TRUNC('day', ns)", "micros"),
    ] {
        check("", "", expression, unit);
    }
    check("(ns timestamp NOT NULL)", "", "ns", "nanos");
    check("", "(x timestamp NOT NULL)", "ns", "nanos");
}

#[test]
fn nullable_columns_are_not_required_in_a_json_schema() {
    let sql = "CREATE STREAM a (id long NOT NULL, note string);
               CREATE STREAM o WITH (format = 'json_schema');
               INSERT INTO o SELECT id, note, JSON_OBJECT('id', id, 'note', note) AS nested FROM a;";
    let schema: Json = serde_json::from_str(&register_output(&Arc::default(), sql).unwrap()).unwrap();
    assert_eq!(schema["required"], json!(["id", "nested"]));
    assert_eq!(schema["properties"]["nested"]["required"], json!(["id"]));
}

fn build_fault_topology(declaration: &str, columns: &str, source: &str) -> String {
    format!(
        "CREATE STREAM a {declaration};
         CREATE STREAM o WITH (format = 'avro');
         INSERT INTO b SELECT * FROM a;
         INSERT INTO o SELECT {columns} FROM {source};"
    )
}

#[test]
fn fault_fields_have_the_nullable_types_of_the_original() {
    let with_schema = format!("WITH (format = 'avro', schema = '{PRICES}')");
    let with_both = format!("{with_schema} (id int, price double)");
    let expected = json!({
        "id": ["null", "int"],
        "price": ["null", {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}],
        "what": ["null", "string"],
        "partition": ["null", "long"],
    });
    for declaration in ["(id int NOT NULL, price decimal(9, 2))", &with_schema, &with_both] {
        for source in ["!a", "!a_to_b"] {
            let sql = build_fault_topology(declaration, "id, price, _error.what, _error.source.partition", source);
            assert_eq!(derive_avro_types(&sql), expected, "{sql}");
        }
    }
}

#[test]
fn function_results_have_element_types_and_nullability() {
    let strings = json!({"type": "array", "items": "string"});
    for (expression, expected) in [
        ("MD5(s)", json!("string")),
        ("REGEXP_EXTRACT(s, 'a')", json!(["null", "string"])),
        ("JSON_VALUE(s, '$.a' RETURNING int)", json!(["null", "int"])),
        ("TO_DATE(s, 'yyyy')", json!({"type": "int", "logicalType": "date"})),
        ("FROM_UNIXTIME(1, 'yyyy')", json!("string")),
        ("CONVERT_TZ(s, 'UTC', 'UTC')", json!("string")),
        ("ARRAY_DISTINCT(SPLIT(s, ','))", strings.clone()),
        ("MAP_VALUES(JSON_OBJECT('a', s))", strings),
        ("ARRAY_MAX(ARRAY_APPEND(GENERATE_SERIES(1, 2), 0.5))", json!(["null", "double"])),
        ("AS_MAP(ARRAY[s], ARRAY[1])", json!({"type": "map", "values": "long"})),
        ("ENTRIES(SPLIT_TO_MAP(s, ',', '='), true)[1]['V']", json!(["null", "string"])),
    ] {
        let types = derive_avro_types(&format!(
            "CREATE STREAM a (s string NOT NULL);
             CREATE STREAM o WITH (format = 'avro');
             INSERT INTO o SELECT {expression} AS x FROM a;"
        ));
        assert_eq!(types["x"], expected, "{expression}");
    }
}

#[test]
fn untyped_fault_field_needs_a_cast_or_a_declared_target() {
    let derive =
        |declaration, columns| register_output(&Arc::default(), &build_fault_topology(declaration, columns, "!a"));
    let advice = "is not known; use CAST, or declare the attributes of o";
    assert!(derive("", "id").unwrap_err().ends_with(&format!("`id` {advice}")));
    assert!(derive("(id int)", "*").unwrap_err().ends_with(&format!("`_error` {advice}")));
    assert!(derive("", "CAST(id AS int)").unwrap().contains(r#""int""#));
}

#[test]
fn a_decimal_becomes_a_float_where_double_is_declared() {
    let run = |source_attributes: &str, target_attributes: &str| {
        let sql = format!(
            "CREATE STREAM a WITH (format = 'avro', framing = 'none', schema = '{PRICES}') {source_attributes};
             CREATE STREAM o {target_attributes};
             INSERT INTO o SELECT price / 7 AS x FROM a;"
        );
        // {"id": 1, "price": 1.00}
        follow(&load(&sql).unwrap(), "a", "\x02\x02\x64")
    };
    let expected = format!("o <- {{\"x\":{}}}\n", 1.0 / 7.0);
    assert_eq!(run("(price double)", ""), expected);
    assert_eq!(run("", "(x float)"), expected);
    assert_ne!(run("", ""), expected);
}

#[test]
fn types_pass_through_joins_aggregates_and_rankings() {
    let sql = format!(
        "CREATE STREAM a WITH (format = 'avro', schema = '{PRICES}');
         CREATE TABLE t (id int PRIMARY KEY, name string NOT NULL, tags ARRAY<string>);
         CREATE STREAM o WITH (format = 'avro');
         INSERT INTO o SELECT tag, WINDOWEND AS until, COUNT(*) AS n, SUM(a.price) AS total, AVG(a.id) AS mean,
             TOPK(t.name, 2) AS names, ROW_NUMBER() OVER (PARTITION BY tag ORDER BY COUNT(*) DESC) AS place
         FROM a JOIN t ON t.id = a.id CROSS JOIN UNNEST(t.tags) AS u (tag)
         WINDOW TUMBLING (SIZE 1 HOUR) GROUP BY tag QUALIFY place = 1 EMIT FINAL;"
    );
    let expected = json!({
        "tag": ["null", "string"],
        "until": ["null", "long"],
        "n": "long",
        "total": ["null", {"type": "bytes", "logicalType": "decimal", "precision": 38, "scale": 2}],
        "mean": ["null", "double"],
        "names": ["null", {"type": "array", "items": "string"}],
        "place": "long",
    });
    assert_eq!(derive_avro_types(&sql), expected);
}
