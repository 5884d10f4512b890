//! The contract of `SchemaRegistry`, on the embedded registry and on a real one.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use catchment_broker_sqlite::{Embedded, EmbeddedRegistry};
use catchment_record::now_ms;
use catchment_registry::{
    Reference, RegistryError, RegistryKeys, SchemaDocument, SchemaId, SchemaRegistry, SchemaType, Version, fetch_source,
};

fn read_registry_url() -> String {
    let directory = std::env::var("CATCHMENT_TEST_REGISTRY").expect("this test needs a registry: use tests/run");
    std::fs::read_to_string(Path::new(&directory).join("url")).unwrap()
}

fn connect_registry(url: &str) -> Arc<dyn SchemaRegistry> {
    RegistryKeys::default().connect(Some(url), Path::new("")).unwrap()
}

/// An Avro record with these `fields`, which are JSON.
fn create_document(name: &str, fields: &str) -> SchemaDocument {
    let text = format!(r#"{{"type":"record","name":"{name}","fields":[{fields}]}}"#);
    SchemaDocument { schema_type: SchemaType::Avro, text, references: Vec::new() }
}

fn check_contract(registry: &dyn SchemaRegistry) {
    let (subject, other_subject) = (format!("contract/{} a-value", now_ms()), format!("contract-{}-b", now_ms()));
    let first = create_document("Order", r#"{"name":"id","type":"long"}"#);
    let second = create_document("Order", r#"{"name":"id","type":"long"},{"name":"n","type":"int","default":0}"#);
    registry.check_access().unwrap();
    registry.check_compatibility(&subject, &first).unwrap();
    assert!(matches!(registry.fetch_version(&subject, Version::Latest), Err(RegistryError::SubjectNotFound(_))));
    assert!(matches!(registry.find_version(&subject, &first), Err(RegistryError::SchemaNotFound(_))));

    let first_version = registry.register_schema(&subject, &first).unwrap();
    assert!(matches!(registry.find_version(&subject, &second), Err(RegistryError::SchemaNotFound(_))));
    registry.check_compatibility(&subject, &second).unwrap();
    let second_version = registry.register_schema(&subject, &second).unwrap();
    assert_eq!((first_version.version, second_version.version), (1, 2));
    assert_eq!(registry.register_schema(&subject, &first).unwrap(), first_version);
    assert_eq!(registry.find_version(&subject, &first).unwrap(), first_version);
    assert_eq!(registry.fetch_version(&subject, Version::Number(1)).unwrap(), first_version);
    assert_eq!(registry.fetch_version(&subject, Version::Latest).unwrap(), second_version);
    assert!(matches!(registry.fetch_version(&subject, Version::Number(3)), Err(RegistryError::SubjectNotFound(_))));

    // An id is found under any subject, since a topic may hold the schemas of several.
    assert_eq!(registry.fetch_schema(SchemaId::Number(second_version.id), &other_subject).unwrap(), second);
    assert!(matches!(
        registry.fetch_schema(SchemaId::Number(999_999), &subject),
        Err(RegistryError::SchemaNotFound(_))
    ));

    let mut referrer = create_document("Batch", r#"{"name":"order","type":"Order"}"#);
    referrer.references.push(Reference { name: "Order".into(), subject, version: 1 });
    let id = SchemaId::Number(registry.register_schema(&other_subject, &referrer).unwrap().id);
    let source = fetch_source(registry, &registry.fetch_schema(id, "").unwrap()).unwrap();
    assert_eq!((source.references[0].0.as_str(), &source.references[0].1.text), ("Order", &first.text));
}

#[test]
fn the_real_registry_follows_the_contract() {
    check_contract(&*connect_registry(&read_registry_url()));
}

#[test]
fn the_embedded_registry_follows_the_contract() {
    check_contract(&EmbeddedRegistry::in_memory());
    check_contract(&EmbeddedRegistry::open(tempfile::tempdir().unwrap().path()));
}

#[test]
fn the_real_registry_rejects_an_incompatible_or_invalid_schema() {
    let (registry, subject) = (connect_registry(&read_registry_url()), format!("rejecting-{}", now_ms()));
    registry.register_schema(&subject, &create_document("Order", r#"{"name":"id","type":"long"}"#)).unwrap();
    let incompatible = create_document("Order", r#"{"name":"id","type":"string"}"#);
    for result in [
        registry.check_compatibility(&subject, &incompatible),
        registry.register_schema(&subject, &incompatible).map(drop),
        registry.register_schema(&format!("{subject}-new"), &create_document("Order", "{")).map(drop),
    ] {
        assert!(matches!(result, Err(RegistryError::Rejected(_))), "{result:?}");
    }
}

#[test]
fn a_wrong_path_on_the_real_registry_is_not_a_missing_schema() {
    let result = connect_registry(&format!("{}/wrong", read_registry_url())).fetch_schema(SchemaId::Number(1), "");
    assert!(matches!(result, Err(RegistryError::Unavailable { .. })), "{result:?}");
}

#[test]
fn the_embedded_registry_creates_its_file_at_the_first_registration_and_fresh_removes_it() {
    let directory = tempfile::tempdir().unwrap();
    let (reader, document) = (EmbeddedRegistry::open(directory.path()), create_document("Order", ""));
    assert!(reader.fetch_version("a", Version::Latest).is_err());
    assert_eq!(directory.path().read_dir().unwrap().count(), 0);

    let version = EmbeddedRegistry::open(directory.path()).register_schema("a", &document).unwrap();
    drop(Embedded::open(directory.path(), false).unwrap());
    assert!(!directory.path().join("log.sqlite-wal").exists(), "a connection has outlived the log");
    assert_eq!(reader.fetch_schema(SchemaId::Guid(version.guid.unwrap()), "").unwrap(), document);
    drop(Embedded::open(directory.path(), true).unwrap());
    assert!(matches!(reader.fetch_schema(SchemaId::Number(version.id), ""), Err(RegistryError::SchemaNotFound(_))));
}

#[test]
fn concurrent_connections_to_the_embedded_registry_agree_on_ids() {
    let directory = tempfile::tempdir().unwrap();
    let register_all = |subject: &str| {
        let registry = EmbeddedRegistry::open(directory.path());
        let register = |name| registry.register_schema(subject, &create_document(name, "")).unwrap();
        ["A", "B", "C"].map(register).map(|version| (version.id, version.version))
    };
    let results = std::thread::scope(|scope| {
        ["a", "a", "b", "b"].map(|subject| scope.spawn(|| register_all(subject))).map(|thread| thread.join().unwrap())
    });
    assert_eq!(BTreeSet::from(results), BTreeSet::from([[(1, 1), (2, 2), (3, 3)]]));
}

#[test]
fn the_embedded_registry_rejects_a_missing_reference_and_a_later_format() {
    let directory = tempfile::tempdir().unwrap();
    let (registry, mut document) = (EmbeddedRegistry::open(directory.path()), create_document("Order", ""));
    document.references.push(Reference { name: "Item".into(), subject: "item".into(), version: 1 });
    assert!(matches!(registry.register_schema("a", &document), Err(RegistryError::Rejected(_))));
    let connection = rusqlite::Connection::open(directory.path().join("schemas.sqlite")).unwrap();
    connection.execute_batch("PRAGMA user_version = 2").unwrap();
    assert!(registry.check_access().unwrap_err().to_string().ends_with("use a newer Catchment"));
}
