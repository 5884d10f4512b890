//! Mappings that are compiled outside any topology.

use std::path::Path;

use catchment_plan::{MappingMode, StandaloneMapping};
use catchment_processors::{Arena, Outcome, Registry, Tombstones};
use catchment_record::{Input, Offset, Partition, Record};

/// Maps `{"a":1}`. Returns the output value, or the compile errors.
fn run_mapping(text: &str, mode: MappingMode, registry: &Registry) -> Result<String, String> {
    let mapping = StandaloneMapping { path: Path::new("fix.blobl"), text, mode, tombstones: Tombstones::Pass };
    let pipeline = mapping.compile(registry).map_err(|errors| errors.to_string())?;
    let record = Record { value: Some(br#"{"a":1}"#), ..Record::default() };
    let input = Input { topic: "in", partition: Partition(0), offset: Offset(0), record };
    match pipeline.process_now(&input, &Arena::new()) {
        Outcome::Written([output]) => Ok(str::from_utf8(output.record.value.unwrap()).unwrap().to_owned()),
        other => panic!("expected one output, got {other:?}"),
    }
}

#[test]
fn a_mapping_builds_a_value_and_a_mutation_edits_it() {
    let registry = &Registry::default();
    assert_eq!(run_mapping("root.b = 2", MappingMode::Mapping, registry).unwrap(), r#"{"b":2}"#);
    assert_eq!(run_mapping("root.b = 2", MappingMode::Mutation, registry).unwrap(), r#"{"a":1,"b":2}"#);
}

#[test]
fn variables_are_not_substituted() {
    let literal = "${PATH} ${{PATH}} ${UNSET:default} ${file:Cargo.toml}";
    let output = run_mapping(&format!("root = {literal:?}"), MappingMode::Mapping, &Registry::default());
    assert_eq!(output.unwrap(), literal);
}

#[test]
fn an_error_has_its_line_and_column_in_the_mapping() {
    let text = "\n# A comment.\nroot = this.a.strng()";
    let error = run_mapping(text, MappingMode::Mapping, &Registry::default()).unwrap_err();
    assert!(error.contains("fix.blobl:3:15") && error.contains("did you mean `string`?"), "{error}");
}

#[test]
fn the_registry_controls_access_to_the_environment() {
    let (text, registry) = (r#"root = env("NAME")"#, Registry::default());
    let registry = registry.with_variables([("NAME".to_owned(), "value".to_owned())].into());
    assert_eq!(run_mapping(text, MappingMode::Mapping, &registry).unwrap(), "value");
    let error = run_mapping(text, MappingMode::Mapping, &registry.without_env_and_files()).unwrap_err();
    assert!(error.contains("fix.blobl:1:8"), "{error}");
}
