//! Graphs of references.

use std::sync::Arc;

use catchment_registry::{RegistryError, SchemaId, fetch_source};
use catchment_schema::SchemaSource;
use serde_json::json;

use crate::connect;
use crate::stub::{Stub, format_response};

/// Each schema is a version of the subject `s`, and schema id 1 is version 0. Returns the request lines too.
fn fetch_graph(
    subject: &str,
    list_references: fn(u32) -> Vec<u32>,
) -> (Result<Arc<SchemaSource>, RegistryError>, Vec<String>) {
    let stub = Stub::start(move |request| {
        let version = request.line.split_once("/versions/").map_or("0", |(_, rest)| rest.split('?').next().unwrap());
        let create_reference = |to| json!({"name": format!("v{to}"), "subject": "s", "version": to});
        let references: Vec<_> = list_references(version.parse().unwrap()).into_iter().map(create_reference).collect();
        format_response(200, &json!({"schema": version, "references": references}).to_string())
    });
    let registry = connect(&stub.url, "");
    let result = fetch_source(&*registry, &registry.fetch_schema(SchemaId::Number(1), subject).unwrap());
    (result, stub.take_request_lines())
}

#[test]
fn a_schema_that_many_paths_reach_is_fetched_once() {
    let (result, lines) = fetch_graph("", |version| (version + 1..30).collect());
    let source = result.unwrap();
    assert_eq!(lines.len(), 30);
    assert_eq!((source.references[1].0.as_str(), source.references[1].1.text.as_str()), ("v2", "2"));
    assert!(Arc::ptr_eq(&source.references[1].1, &source.references[0].1.references[0].1));
}

#[test]
fn references_stay_in_their_context_and_may_be_soft_deleted() {
    let (result, lines) = fetch_graph(":.eu:orders-value", |version| (version + 1..3).take(1).collect());
    result.unwrap();
    assert_eq!(lines[1..], [1, 2].map(|version| format!("GET /subjects/%3A.eu%3As/versions/{version}?deleted=true")));
}

#[test]
fn a_cycle_or_an_endless_chain_is_rejected() {
    let (cycle, chain) =
        (fetch_graph("", |version| vec![version % 2 + 1]).0, fetch_graph("", |version| vec![version + 1]).0);
    for (result, expected) in [(cycle, "is part of a cycle"), (chain, "exceeds the limit of 100 levels")] {
        assert!(matches!(&result, Err(RegistryError::Rejected(text)) if text.contains(expected)), "{result:?}");
    }
}
