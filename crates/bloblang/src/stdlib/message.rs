//! The message's content, metadata, batch and failure.

use std::mem;

use super::{Call, Library, Outcome, Param};
use crate::path;
use crate::{Failure, JsonStyle, Message, Object, Value};
use catchment_value::Fallible;

pub(super) const SECTION: &str = "The message";

pub(super) fn declare(library: &mut Library) {
    library.section(SECTION);
    declare_content(library);
    declare_metadata(library);
    declare_batch(library);
    declare_failure(library);
}

fn declare_content(library: &mut Library) {
    library
        .function("content", "The content as bytes, whether or not it is JSON.")
        .example("root.line = content().string()", "GET /health", r#"{"line":"GET /health"}"#)
        .run(|call| call.run.reference().bytes(call.arena).map(Value::Bytes));
    library
        .function("json", "A value of the content, whatever `this` is bound to.")
        .param(Param::string("path", "A dot path. Empty gives the whole document.").default(""))
        .example(r#"root = this.sizes.map_each(this * json("scale"))"#, r#"{"sizes":[1,2],"scale":10}"#, "[10,20]")
        .run(|call| {
            let mut value = call.run.json_of(call.run.reference())?;
            if !call.bytes(0).is_empty() {
                value = path::get(call.arena, value, call.path(0)?)?.unwrap_or_default();
            }
            Ok(match value {
                Value::Time(_) => Value::String(value.to_text(call.arena)?),
                _ => value.as_number().map_or(value, Value::from),
            })
        });
    library
        .function("tracing_id", "The id of the record's trace. Records are not traced, so it is all zeros.")
        .example("root = tracing_id()", "{}", "00000000000000000000000000000000")
        .run(|_| Ok("00000000000000000000000000000000".into()));
    library
        .function("tracing_span", "The record's span. Records are not traced, so it is empty; read `@traceparent`.")
        .example("root = tracing_span()", "{}", "{}")
        .run(|_| Ok(Object::EMPTY.into()));
}

fn declare_metadata(library: &mut Library) {
    let key = || Param::string("key", "The key. Empty gives all metadata as an object.").default("");
    library
        .function("metadata", "A metadata value of the input, or null. Unlike `@key` it ignores this mapping's writes.")
        .param(key())
        .example_with_meta("meta try = 2\nroot = [metadata(\"try\"), @try]", r#"{"try":1}"#, "{}", "[1,2]")
        .run(|call| {
            let message = call.run.reference();
            Ok(match call.str(0)? {
                "" => message.all_meta(call.arena).into(),
                key => message.meta(key).unwrap_or_default(),
            })
        });
    library
        .function("meta", "A metadata value of the input as text, or null if empty. A path after it reads an object.")
        .param(key())
        .example_with_meta(
            r#"root = [meta("try"), meta("error").code]"#,
            r#"{"try":1,"error":{"code":7}}"#,
            "{}",
            r#"["1",7]"#,
        )
        .deprecated_for("metadata")
        .run(|call| meta_as_text(call, call.run.reference()));
    library
        .function("root_meta", "Like `meta`, but it sees this mapping's writes.")
        .param(key())
        .example("meta try = 2\nroot.try = root_meta(\"try\")", "{}", r#"{"try":"2"}"#)
        .deprecated_for("@")
        .run(|call| meta_as_text(call, call.run.output));
}

fn meta_as_text<'a>(call: &Call<'_, 'a>, message: Message<'a>) -> Outcome<'a> {
    let (arena, key) = (call.arena, call.str(0)?);
    // Unlike `.string()`, this leaves `<`, `>` and `&` as they are.
    let text = |value: Value<'a>| match value {
        Value::Array(_) | Value::Object(_) => {
            arena.build_bytes(|out| value.write_json_styled(out, JsonStyle { escape_html: false, indent: None }))
        }
        _ => value.to_text(arena),
    };
    if key.is_empty() {
        let add = |all: Object<'a>, (key, value): (_, Value<'a>)| -> Fallible<'a, _> {
            Ok(all.set(arena, key, Value::String(text(value)?)))
        };
        return Ok(message.all_meta(arena).iter().try_fold(Object::EMPTY, add)?.into());
    }
    Ok(match message.meta(key) {
        Some(object @ Value::Object(_)) if call.is_followed_by_path() => object,
        Some(value) => Some(text(value)?).filter(|text| !text.is_empty()).map_or(Value::Null, Value::String),
        None => Value::Null,
    })
}

fn declare_batch(library: &mut Library) {
    library
        .function("batch_index", "The record's index in its batch, from 0. A batch is what one input has become.")
        .example("root.first = batch_index() == 0", "{}", r#"{"first":true}"#)
        .run(|call| Ok(call.run.index.into()));
    library
        .function("batch_size", "The number of records in the batch.")
        .example("root.parts = batch_size()", "{}", r#"{"parts":1}"#)
        .run(|call| Ok(call.run.batch_size().into()));
    library
        .method("from", "Makes `content`, `json` and `metadata` before it read another record of the batch.")
        .param(Param::int("index", "The record's index. A negative one counts from the end."))
        .example(r#"root.order = json("id").from(0)"#, r#"{"id":7}"#, r#"{"order":7}"#)
        .evaluates_target()
        .run(|call| target_from(call, call.int(0)));
    library
        .method("from_all", "Like `from`, for each record of the batch in turn. Gives an array.")
        .example(r#"root.total = json("price").from_all().sum()"#, r#"{"price":5}"#, r#"{"total":5}"#)
        .evaluates_target()
        .run(|call| {
            let (arena, size) = (call.arena, call.run.batch_size());
            arena.charge_steps(size)?;
            let mut values = bumpalo::collections::Vec::with_capacity_in(size, arena.bump());
            for index in 0..size {
                values.push(target_from(call, index as i64)?);
            }
            Ok(values.into())
        });
}

fn target_from<'a>(call: &mut Call<'_, 'a>, index: i64) -> Outcome<'a> {
    let own = mem::replace(&mut call.run.index, index);
    let outcome = call.try_target();
    call.run.index = own;
    outcome?
}

fn declare_failure(library: &mut Library) {
    library
        .function("errored", "Whether the record has failed. That can be so only in a `catch`.")
        .example("root.failed = errored()", "{}", r#"{"failed":false}"#)
        .reads_failure()
        .run(|call| Ok(failure(call).is_some().into()));
    let mut part = |name, description, example, read: for<'a> fn(&Failure<'a>) -> &'a str| {
        library
            .function(name, description)
            .example(example, "{}", "none")
            .reads_failure()
            .run(move |call| Ok(failure(call).map_or(Value::Null, |failure| read(failure).into())));
    };
    part("error", "In a `catch`, the text of the failure. Else null.", r#"root = error() | "none""#, |it| it.what);
    part(
        "error_source_name",
        "In a `catch`, the type of the processor that failed. Else null.",
        r#"root = error_source_name() | "none""#,
        |it| it.name,
    );
    part(
        "error_source_label",
        "In a `catch`, the label of the processor that failed, which may be empty. Else null.",
        r#"root = error_source_label() | "none""#,
        |it| it.label,
    );
    part(
        "error_source_path",
        "In a `catch`, the path in the topology of the processor that failed. Else null.",
        r#"root = error_source_path() | "none""#,
        |it| it.path,
    );
}

fn failure<'a>(call: &Call<'_, 'a>) -> Option<&'a Failure<'a>> {
    call.run.env.failure.filter(|_| call.run.reads_own_message())
}
