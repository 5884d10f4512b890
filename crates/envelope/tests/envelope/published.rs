//! What others rely on: the version 1 records, the JSON Schema and the manual's page.

use std::collections::BTreeSet;

use catchment_envelope::{FailedUndo, Fault, Field, JSON_SCHEMA, Original, ValueType};
use serde_json::{Value, json};

use super::*;

const PAGE: &str = include_str!("../../../../docs/faults.md");

/// These files are what version 1 wrote. Never edit them: faults outlive the program that wrote them.
const V1: [&str; 4] = [
    include_str!("v1/inline.json").trim_ascii_end(),
    include_str!("v1/base64.json").trim_ascii_end(),
    include_str!("v1/null.json").trim_ascii_end(),
    include_str!("v1/reference.json").trim_ascii_end(),
];

fn one_of_each_form() -> [Vec<u8>; 4] {
    [
        fault_of(r#"{"A":10,"B":20}"#),
        fault_of(b"\xC3\x28"),
        fault_with(None, &INVALID, ROOMY),
        fault_with(Some(b"abc"), &INVALID, WriteOptions { reference_only: true, ..ROOMY }),
    ]
}

#[test]
fn version_1_records_are_read() {
    let [inline, base64, null, reference] = V1.map(|value| Fault::parse(value.as_bytes()).unwrap().original);
    assert_eq!(inline, Original::Bytes(br#"{"A":10,"B":20}"#.to_vec()));
    assert_eq!(base64, Original::Bytes(b"\xC3\x28".to_vec()));
    assert_eq!(null, Original::Null);
    assert!(matches!(reference, Original::Reference(reference) if reference.verify(b"abc")));
}

#[test]
fn version_1_records_are_written() {
    assert_eq!(one_of_each_form().each_ref().map(|value| text(value)), V1);
}

#[test]
fn the_json_schema_describes_exactly_what_is_written() {
    let schema: Value = serde_json::from_str(JSON_SCHEMA).unwrap();
    let validator = jsonschema::options().should_validate_formats(true).build(&schema).unwrap();
    let failed_undos = &vec![FailedUndo { path: "p".into(), what: "w".into() }; 20];
    let origin = Origin { topic_id: Some("AAAAAAAAAAAAAAAAAAAAAQ"), pass: NOW };
    let fullest = fault_with(None, &Cause { failed_undos, origin, shape: Some("shape"), ..INVALID }, ROOMY);
    let keys = |object: &Value| object.as_object().unwrap().keys().cloned().collect::<BTreeSet<_>>();

    let mut written = BTreeSet::new();
    for value in one_of_each_form().iter().chain([&fullest]) {
        let fault: Value = serde_json::from_slice(value).unwrap();
        validator.validate(&fault).unwrap();
        written.extend(keys(&fault["_error"]));
        for field in keys(&fault["_error"]) {
            let mut lacking = fault.clone();
            lacking["_error"].as_object_mut().unwrap().shift_remove(&field);
            assert_eq!(validator.is_valid(&lacking), Fault::parse(lacking.to_string().as_bytes()).is_ok(), "{field}");
        }
    }
    let fields = &schema["properties"]["_error"]["properties"];
    assert_eq!(keys(fields), written);
    assert_eq!(fields["kind"]["examples"], json!(Kind::ALL.iter().map(|kind| kind.as_str()).collect::<Vec<_>>()));
}

#[test]
fn a_given_id_names_one_fault_and_changes_nothing_else() {
    let (id, arena) = ("0b7c6c5e-6f0e-4a55-9d4b-3f1f0c2a7e19", Bump::new());
    let record = record(Some(br#"{"A":10,"B":20}"#));
    let input = Input { topic: "in", partition: Partition(0), offset: Offset(17), record };
    let mut writer = FaultWriter::new("demo", "9f2c41d0", "parser", "n1");
    writer.name_next(id);
    let [named, next] = [(); 2].map(|()| text(writer.write(&input, &INVALID, NOW, ROOMY, &arena).value.unwrap()));
    assert_eq!([named, next], [&V1[0].replace("parser/in/0/17/1", id), V1[0]]);
    assert!(jsonschema::is_valid(&JSON_SCHEMA.parse().unwrap(), &named.parse().unwrap()));
}

#[test]
fn the_page_lists_every_kind_field_and_type() {
    for kind in Kind::ALL {
        let row = format!("| `{kind}` | {} | {} |", kind.code(), kind.meaning());
        assert!(PAGE.contains(&row), "docs/faults.md lacks: {row}");
    }
    for name in Field::NAMES.iter().chain(ValueType::NAMES) {
        assert!(PAGE.contains(&format!("`{name}`")), "docs/faults.md lacks `{name}`");
    }
}

#[test]
fn the_pages_fault_is_the_one_written() {
    let example = PAGE.split("```json\n").nth(1).unwrap().split("```").next().unwrap();
    assert_eq!(example.replace("\n  ", "").trim_end(), V1[0]);
}
