//! Formats in SQL, and the schemas that queries imply.

use serde_json::{Value, json};

use crate::harness::registry::{Registry, add_prefix};
use crate::harness::*;

const ORDER: &str = r#"{"type":"record","name":"Order","fields":[{"name":"id","type":"int"},
  {"name":"price","type":{"type":"bytes","logicalType":"decimal","precision":9,"scale":2}}]}"#;
/// `{"id": 1, "price": 25.50}`
const ORDER_BODY: &[u8] = b"\x02\x04\x09\xf6";

/// `select` runs on one order in Avro, and writes `T.out`.
fn create_kafka_job(select: &str) -> (Job, Registry) {
    let (job, registry) = (Job::in_sql(Log::Kafka, ""), Registry::get_shared());
    rewrite_query(&job, &registry, select);
    let id = registry.register_schema(&job.expand("T.in-value"), "AVRO", ORDER);
    job.kafka().create("in", 1, &[]);
    job.kafka().produce("in", &[Record::of(add_prefix(id, ORDER_BODY))]);
    (job, registry)
}

fn rewrite_query(job: &Job, registry: &Registry, select: &str) {
    let topology = format!(
        "SET name = '{}';
SET schema_registry.url = '{}';
CREATE STREAM T.in WITH (format = 'avro');
CREATE STREAM T.out WITH (FORMAT = 'Avro');
INSERT INTO T.out SELECT {select} FROM T.in;",
        job.name, registry.url
    );
    job.write(job.file, job.expand(&topology));
}

/// The id and the fields of the output's latest schema.
fn fetch_output_schema(job: &Job, registry: &Registry) -> (u32, Value) {
    let latest = registry.fetch_latest(&job.expand("T.out-value"));
    let schema: Value = serde_json::from_str(latest["schema"].as_str().unwrap()).unwrap();
    (latest["id"].as_u64().unwrap() as u32, schema["fields"].clone())
}

#[test]
fn an_output_with_no_schema_derives_one_that_follows_the_query() {
    let (job, registry) = create_kafka_job("id, price * 2 AS total");
    job.drain();
    let (id, fields) = fetch_output_schema(&job, &registry);
    let total = json!({"type": "bytes", "logicalType": "decimal", "precision": 38, "scale": 2});
    assert_eq!(fields, json!([{"name": "id", "type": "int"}, {"name": "total", "type": total}]));
    assert_eq!(job.read_exactly::<1>("out")[0].value, Some(add_prefix(id, b"\x02\x04\x13\xec")));

    rewrite_query(&job, &registry, "id, price * 2 AS total, NULLIF(id, 1) AS other");
    job.drain();
    assert_eq!(
        fetch_output_schema(&job, &registry).1[2],
        json!({"name": "other", "type": ["null", "int"], "default": null})
    );
}

#[test]
fn a_subject_that_a_user_has_registered_is_not_changed() {
    let (job, registry) = create_kafka_job("id");
    let schema = r#"{"type":"record","name":"Out","fields":[{"name":"id","type":["null","long"]}]}"#;
    let id = registry.register_schema(&job.expand("T.out-value"), "AVRO", schema);
    job.drain();
    assert_eq!(job.read_exactly::<1>("out")[0].value, Some(add_prefix(id, b"\x02\x02")));
}

#[test]
fn a_bare_star_keeps_each_records_schema_id() {
    let (job, _) = create_kafka_job("*");
    job.drain();
    assert_eq!(job.read_exactly::<1>("out")[0].value, job.read_exactly::<1>("in")[0].value);
}

#[test]
fn a_derived_schema_holds_each_kind_of_expression_in_each_format() {
    let columns = "*, n + 1 AS a, n / 2 AS b, price * (1 - 0.07) AS c, price / 7 AS d, ROUND(price / 7, 3) AS e,
        COALESCE(note, name) AS f, CASE WHEN n > 1 THEN n ELSE 0.5 END AS g, UPPER(note) AS h, n IN (1, 7) AS i,
        at + INTERVAL '1' DAY AS j, CAST(at AS date) AS k, EXTRACT(HOUR FROM at) AS l, SPLIT(name, 'd') AS m,
        JSON_OBJECT('who', name, 'all', ARRAY[n, 2]) AS o, META('kafka_offset') AS p, GREATEST(price, n) AS q";
    for format in ["avro", "protobuf", "json_schema"] {
        let topology = format!(
            "CREATE STREAM T.in (n int NOT NULL, price decimal(9, 2), name string, note string, at timestamp);
CREATE STREAM T.out WITH (format = '{format}');
INSERT INTO T.out SELECT {columns} FROM T.in;
INSERT INTO T.json SELECT * FROM T.out;
INSERT INTO T.expected SELECT {columns} FROM T.in;"
        );
        let job = Job::in_sql(Log::Embedded, &topology);
        job.send("in", [r#"{"n":7,"price":25.50,"name":"Ada","at":"2027-01-04T09:30:00Z"}"#]);
        job.drain();
        let read_numbers_as_floats = |stream| {
            let row: Value = serde_json::from_str(texts(&job.read_exactly::<1>(stream))[0]).unwrap();
            let columns = row
                .as_object()
                .unwrap()
                .iter()
                .map(|(name, it)| (name.clone(), it.as_f64().map_or(it.clone(), Value::from)));
            columns.collect::<Value>()
        };
        assert_eq!(read_numbers_as_floats("json"), read_numbers_as_floats("expected"), "{format}");
    }
}

#[test]
fn infer_prints_the_declared_types_with_no_samples() {
    let job = Job::in_sql(
        Log::Embedded,
        "CREATE STREAM T.out (id long NOT NULL, price decimal(9, 2), day date); INSERT INTO T.out SELECT a, b, c FROM T.in;",
    );
    let schema = job.spawn("infer", &["T.out", "--format", "avro"], "").wait().expect(0).stdout;
    let expected = json!([
        {"name": "id", "type": "long"},
        {"name": "price", "type": ["null", {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}], "default": null},
        {"name": "day", "type": ["null", {"type": "int", "logicalType": "date"}], "default": null},
    ]);
    assert_eq!(serde_json::from_str::<Value>(&schema).unwrap()["fields"], expected);
}

#[test]
fn a_column_of_unknown_type_needs_samples() {
    let job = Job::in_sql(
        Log::Embedded,
        "CREATE STREAM T.out WITH (format = 'protobuf'); INSERT INTO T.out SELECT a FROM T.in;",
    );
    job.send("in", [r#"{"a":1.5}"#]);
    assert_has(&job.try_drain(&[]).stderr, &["the type of the column `a` is not known", "catchment infer"]);
    assert_has(&job.spawn("infer", &["T.out"], r#"{"a":1.5}"#).wait().expect(0).stdout, &["double a = 1;"]);
}

#[test]
fn a_reader_of_faults_gets_the_types_of_the_failed_record() {
    let (job, registry) = create_kafka_job("id / 0 AS id");
    job.drain();
    // A new process has cached no schema, so the reader of the fault must fetch it.
    let topology = format!(
        "SET name = '{}';
SET schema_registry.url = '{}';
CREATE STREAM T.in WITH (format = 'avro');
CREATE STREAM T.out WITH (format = 'avro');
INSERT INTO T.out SELECT id / 0 AS id FROM T.in;
INSERT INTO T.problems SELECT price, price * 0.07 AS tax, _error.kind AS kind FROM !T.in;
INSERT INTO T.copies SELECT * FROM !T.in;",
        job.name, registry.url
    );
    job.write(job.file, job.expand(&topology));
    job.drain();
    assert_eq!(texts(&job.read_exactly::<1>("problems")), [r#"{"price":25.50,"tax":1.7850,"kind":"mapping"}"#]);
    assert!(texts(&job.read_exactly::<1>("copies"))[0].starts_with(r#"{"id":1,"price":25.50,"_error":{"#));
}

#[test]
fn a_derived_protobuf_schema_evolves_in_the_registry() {
    let (job, registry) = create_kafka_job("id");
    let run_query = |select| {
        rewrite_query(&job, &registry, select);
        job.write(
            job.file,
            std::fs::read_to_string(job.directory.path().join(job.file)).unwrap().replace("'Avro'", "'protobuf'"),
        );
        job.drain();
        registry.fetch_latest(&job.expand("T.out-value"))
    };
    run_query("id, JSON_OBJECT('n', id) AS nested, id + 1 AS next");
    let evolved = run_query("'a' AS label, id + 1 AS next, id");
    let text = evolved["schema"].as_str().unwrap();
    for declaration in ["id = 1;", "reserved 2;", "next = 3;", "label = 4;"] {
        assert!(text.contains(declaration), "{text}");
    }
    assert_eq!(run_query("'a' AS label, id + 1 AS next, id")["version"], evolved["version"]);
}

#[test]
fn a_name_that_differs_from_the_registered_field_only_in_case_is_a_fault() {
    let (job, _registry) = create_kafka_job("CAST(ID AS int) AS id");
    job.drain();
    let [fault] = job.read_exactly(&format!("!{0}.in_to_{0}.out", job.name));
    assert_has(&fault.json()["_error"]["what"].to_string(), &["`ID` of", "is spelled `id` in the record"]);
}
