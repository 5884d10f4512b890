//! JSON inside strings.

use crate::stdlib::{Call, Library, Outcome, Param};
use crate::{ErrorKind, JsonStyle, Value};
use catchment_value::stack::with_stack_at;

pub(super) fn declare(library: &mut Library) {
    library
        .method(
            "parse_json",
            "The value of one JSON document. Numbers become floats, except integers that a float would round.",
        )
        .param(Param::bool("use_number", "Numbers keep their text, as those of the record do.").optional())
        .example("root = this.body.parse_json()", r#"{"body":"{\"price\": 1.50}"}"#, r#"{"price":1.5}"#)
        .example("root = this.body.parse_json(use_number: true)", r#"{"body":"[1.50]"}"#, "[1.50]")
        .run(|call| {
            let text = call.target_bytes()?;
            call.arena.charge_steps(text.len() / 16)?;
            let value = Value::parse_json(call.arena, text).map_err(|error| match error.kind() {
                ErrorKind::Decode => call.fail_with(&["the text is ", error.text()]),
                _ => error,
            })?;
            if call.has(0) && call.bool(0) { Ok(value) } else { with_floats(call, value, 0) }
        });
    library
        .method("format_json", "The value as JSON in bytes, with sorted keys.")
        .param(Param::string("indent", "What each level is indented by.").default("    "))
        .param(Param::bool("no_indent", "Writes one line.").default(false))
        .param(Param::bool("escape_html", "Writes `<`, `>` and `&` as `\\u` escapes.").default(true))
        .example("root = this.format_json(no_indent: true)", r#"{"b":"<", "a":1}"#, r#"{"a":1,"b":"\u003c"}"#)
        .run(|call| {
            let indent = Some(call.bytes(0)).filter(|indent| !indent.is_empty() && !call.bool(1));
            let style = JsonStyle { escape_html: call.bool(2), indent };
            call.arena.build_bytes(|out| call.target.write_json_styled(out, style)).map(Value::Bytes)
        });
}

fn with_floats<'a>(call: &Call<'_, 'a>, value: Value<'a>, depth: usize) -> Outcome<'a> {
    let convert = |child| with_stack_at(depth, || with_floats(call, child, depth + 1));
    match value {
        Value::Int(_) | Value::NumberText(_) if value.as_big_integer().is_none() => {
            Ok(call.number(value.with_signed_zero())?.float_unless_inexact().into())
        }
        Value::Array(array) => {
            call.arena.check_element_count(array.len())?;
            let mut items = array.to_vec(call.arena);
            items.iter_mut().try_for_each(|item| convert(*item).map(|converted| *item = converted))?;
            Ok(items.into())
        }
        Value::Object(object) => {
            call.arena.check_element_count(object.len())?;
            let mut members =
                object.iter().filter(|(_, value)| !matches!(value, Value::String(_) | Value::Bool(_) | Value::Null));
            members
                .try_fold(object, |object, (key, value)| Ok(object.set(call.arena, key, convert(value)?)))
                .map(Value::Object)
        }
        _ => Ok(value),
    }
}
