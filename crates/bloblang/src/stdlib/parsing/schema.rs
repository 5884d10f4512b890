//! Checks a value's shape, or describes it.

use catchment_text::strip_bom;

use crate::json_schema::{MISMATCH, Schema};
use crate::limits::MAX_VALUE_DEPTH;
use crate::stdlib::{Call, Library, Param};
use crate::{ErrorKind, Narrow, Number, RuntimeError, Value};
use catchment_value::Fallible;
use catchment_value::stack::with_stack_at;

pub(super) fn declare(library: &mut Library) {
    library
        .method("json_schema", "The value, if it matches a JSON Schema. Otherwise fails, and names the rule.")
        .param(Param::string("schema", "The schema as JSON. A `$ref` may only lead to a part of it."))
        .example(r#"root = this.json_schema("""{"required":["id"]}""")"#, r#"{"id":7}"#, r#"{"id":7}"#)
        .run_with_state(
            |_, args| {
                args.map(|args| Schema::compile(strip_bom(args.bytes(0))).map_err(|reason| args.fail(&reason)))
                    .transpose()
            },
            |call, constant| {
                let checked = match constant {
                    Some(schema) => schema.check(call.arena, call.target),
                    None => {
                        call.arena.charge_steps(10_000 + call.bytes(0).len() * 10)?;
                        Schema::compile(strip_bom(call.bytes(0)))
                            .map_err(|_| call.fail("the schema is not valid"))?
                            .check(call.arena, call.target)
                    }
                };
                // A schema that is no literal may come from the record, so nothing of it is quoted.
                checked.map(|()| call.target).map_err(|error| match error.kind() {
                    ErrorKind::Mapping => call.fail(if constant.is_some() { error.text() } else { MISMATCH }),
                    _ => error,
                })
            },
        );
    library
        .method(
            "infer_schema",
            "The types in a value, in Benthos's common schema. The elements of an array must have one type.",
        )
        .example(
            "root = this.infer_schema()",
            r#"{"code":"EWR"}"#,
            r#"{"type":"OBJECT","children":[{"type":"STRING","name":"code"}]}"#,
        )
        .run(|call| Ok(infer(call, "", call.target, 0)?.1));
}

/// The name of the type of `value`, and its schema.
fn infer<'a>(
    call: &Call<'_, 'a>,
    name: &'a str,
    value: Value<'a>,
    depth: usize,
) -> Fallible<'a, (&'static str, Value<'a>)> {
    if depth > MAX_VALUE_DEPTH {
        return Err(RuntimeError::TOO_DEEP);
    }
    call.arena.charge_steps(1)?;
    let child = |name, value| with_stack_at(depth, || infer(call, name, value, depth + 1));
    let mut children = bumpalo::collections::Vec::new_in(call.arena.bump());
    let kind = match value {
        Value::Null => "NULL",
        Value::Bool(_) => "BOOLEAN",
        Value::Narrow(Narrow::Int(_)) => "INT32",
        Value::Narrow(Narrow::Float(_)) => "FLOAT32",
        Value::Int(_) => "INT64",
        Value::NumberText(_) if matches!(value.as_number(), Some(Number::Int(_))) => "INT64",
        Value::Float(_) | Value::NumberText(_) => "FLOAT64",
        Value::Decimal(_) => "DECIMAL",
        Value::Date(_) => "DATE",
        Value::String(_) => "STRING",
        Value::Bytes(_) => "BYTE_ARRAY",
        Value::Time(_) => "TIMESTAMP",
        Value::Array(array) => {
            let mut first_kind = None;
            for item in array.iter() {
                let (kind, schema) = child("", item)?;
                children.extend(first_kind.is_none().then_some(schema));
                if *first_kind.get_or_insert(kind) != kind {
                    return Err(call.fail("an array has elements of more than one type"));
                }
            }
            "ARRAY"
        }
        Value::Object(object) => {
            object
                .sorted()
                .into_iter()
                .try_for_each(|(key, value)| child(key, value).map(|(_, schema)| children.push(schema)))?;
            "OBJECT"
        }
        _ => return Err(call.fail("the schema has no type for an unsigned integer, deleted() or nothing")),
    };
    let name = (!name.is_empty()).then(|| ("name", name.into()));
    let children = (!children.is_empty()).then(|| ("children", children.into()));
    Ok((kind, Value::object(call.arena, [("type", kind.into())].into_iter().chain(name).chain(children))))
}
