//! The types of a fault's fields, for a query that reads a fault stream.

use catchment_config::Diagnostic;
use catchment_schema::types::{DataType, Field};
use sqlparser::ast::Ident;

use super::source::ERROR;
use crate::file::File;
use crate::syntax::to_byte_range;

/// The fields of `_error`.
const ERROR_MEMBERS: &[&str] = &[
    "v",
    "id",
    "what",
    "shape",
    "code",
    "kind",
    "topology",
    "revision",
    "stage",
    "name",
    "label",
    "path",
    "source",
    "failed_at",
    "attempt",
    "source_topic_id",
    "pass",
    "node",
    "failed_undos",
    "payload",
    "raw",
    "length",
    "sha256",
    "omitted",
];

const SOURCE_MEMBERS: &[&str] = &["topic", "partition", "offset", "timestamp"];

/// Refuses a path below `_error` that no fault has.
pub(super) fn check_error_members(file: &File<'_>, members: &[Ident]) -> Result<(), Diagnostic> {
    let (owner, name, known) = match members {
        [] => return Ok(()),
        [first, name, ..] if first.value == "source" => ("_error.source", name, SOURCE_MEMBERS),
        [name, ..] => (ERROR, name, ERROR_MEMBERS),
    };
    if known.contains(&&*name.value) {
        return Ok(());
    }
    let error = file.error(&to_byte_range(name.span), format!("{owner} has no field {:?}", name.value));
    Err(error.help(format!("its fields are {}", known.join(", "))))
}

/// The fields of a fault whose original has the schema `schema_fields` and the declared `attributes`, or `None` if it
/// has neither. Each is optional, since a fault may have no fields of its original.
pub(super) fn list_fault_fields(schema_fields: Option<&[Field]>, attributes: Vec<Field>) -> Option<Vec<Field>> {
    if schema_fields.is_none() && attributes.is_empty() {
        return None;
    }
    // A fault's values are not converted to the declared types, so the schema's types take precedence.
    let mut fields = schema_fields.unwrap_or_default().to_vec();
    for attribute in attributes {
        match fields.iter_mut().find(|field| field.name == attribute.name) {
            Some(field) if field.data_type == DataType::Any => field.data_type = attribute.data_type,
            Some(_) => {}
            None => fields.push(attribute),
        }
    }
    let make_optional =
        |field: Field| Field { data_type: field.data_type.with_null(), is_optional: true, avro_default: None, ..field };
    let own_fields = fields.into_iter().filter(|field| field.name != ERROR).map(make_optional);
    Some(own_fields.chain([Field::new(ERROR, DataType::Any)]).collect())
}

/// The type of the scalar at `path` in a fault, if that is within `_error`. Later versions of the envelope may add
/// members, so `_error` itself has no fixed type.
pub(super) fn find_error_member_type(path: &[&str]) -> Option<DataType> {
    let data_type = match path.strip_prefix(&[ERROR])? {
        ["v" | "code" | "attempt"] | ["source", "partition" | "offset" | "timestamp"] => DataType::Int64,
        ["id" | "what" | "shape" | "kind" | "topology" | "stage" | "revision" | "node" | "name" | "label" | "path"]
        | ["failed_at" | "payload" | "raw"]
        | ["source", "topic"] => DataType::String,
        _ => return None,
    };
    Some(data_type.with_null())
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn the_members_are_those_of_the_published_schema() {
        let schema: serde_json::Value =
            serde_json::from_str(include_str!("../../../envelope/fault.schema.json")).unwrap();
        let error = &schema["properties"][ERROR];
        for (object, members) in [(error, ERROR_MEMBERS), (&error["properties"]["source"], SOURCE_MEMBERS)] {
            let published: BTreeSet<_> = object["properties"].as_object().unwrap().keys().map(String::as_str).collect();
            assert_eq!(published, members.iter().copied().collect());
        }
    }
}
