//! The JSON Schema of the topology file, for editors.

use catchment_processors::Registry;
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema};

use crate::file::File;

/// The JSON Schema of a topology that uses the processors of `registry`, and whose `tests` are a `Tests`.
pub fn json_schema<Tests: JsonSchema>(registry: &Registry) -> Schema {
    let mut generator = SchemaSettings::draft07().with_transform(RecursiveTransform(widen_types)).into_generator();
    registry.define_step(&mut generator);
    let tests = generator.subschema_for::<Tests>();
    generator.definitions_mut().insert("Tests".into(), tests.into());
    let mut schema = generator.into_root_schema_for::<File>();
    schema.insert("title".into(), "Catchment topology".into());
    schema.ensure_object()["properties"]["tests"]["$ref"] = "#/definitions/Tests".into();
    schema
}

/// Accepts what the parser does: any scalar as text, a variable as any scalar, and no value as an empty map or list.
fn widen_types(schema: &mut Schema) {
    let Some(declared) = schema.get("type").filter(|_| schema.get("enum").or(schema.get("const")).is_none()) else {
        return;
    };
    let mut types = declared.as_array().cloned().unwrap_or_else(|| vec![declared.clone()]);
    let has_type = |name: &str| types.iter().any(|declared| declared == name);
    let extra_types: &[&str] = if has_type("string") {
        &["number", "boolean"]
    } else if has_type("integer") || has_type("number") || has_type("boolean") {
        schema.insert("pattern".into(), r"\$\{".into());
        &["string"]
    } else if schema.get("required").or(schema.get("oneOf")).is_none() {
        &["null"]
    } else {
        return;
    };
    let missing: Vec<_> = extra_types.iter().filter(|name| !has_type(name)).map(|name| (*name).into()).collect();
    types.extend(missing);
    schema.insert("type".into(), types.into());
}
