//! Runs many small mappings quickly, for comparing them with another implementation of Bloblang.
//!
//! Each input line is a JSON object with `mapping`, and optionally `id`, `input` or `input_base64`, `meta`, `mutation`
//! and `files` (imports, by name). Each output line has the `id` and one of `value` or `value_base64` with `meta`,
//! `dropped`, `error` and `compile_error`.

use std::collections::BTreeMap;
use std::error::Error;
use std::io::{self, BufRead, Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use catchment_bloblang::{Arena, BaseMeta, Env, Mapping, Message, Options, RuntimeError, Value};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value as Json, json};

/// The members of a request or reply as text, since a tree would round the numbers in `meta`.
type Members = BTreeMap<String, Box<RawValue>>;

fn main() -> Result<(), Box<dyn Error>> {
    let (mut arena, mut out) = (Arena::new(), io::BufWriter::new(io::stdout().lock()));
    for line in io::stdin().lock().lines() {
        let mut request: Members = serde_json::from_str(&line?)?;
        let (meta, id) = (request.remove("meta").unwrap_or_default(), request.remove_entry("id"));
        let (reply, meta) = answer(&arena, &serde_json::to_value(request)?, meta.get())?;
        let mut reply: Members = serde_json::from_str(to_raw_value(&reply)?.get())?;
        reply.extend(meta.map(RawValue::from_string).transpose()?.map(|meta| ("meta".to_owned(), meta)));
        reply.extend(id);
        writeln!(out, "{}", serde_json::to_string(&reply)?)?;
        arena.reset();
    }
    Ok(out.flush()?)
}

/// The reply, and apart from it any metadata as JSON.
fn answer(arena: &Arena, request: &Json, meta: &str) -> Result<(Json, Option<String>), Box<dyn Error>> {
    let (mut options, mut directory) = (Options::default(), None);
    for (name, text) in request["files"].as_object().into_iter().flatten() {
        if directory.is_none() {
            options.base_dir = directory.insert(tempfile::tempdir()?).path().to_owned();
        }
        let path = options.base_dir.join(name);
        std::fs::create_dir_all(path.parent().ok_or("a file has no name")?)?;
        std::fs::write(path, text.as_str().ok_or("a file is not a string")?)?;
    }
    let mapping = match Mapping::compile(request["mapping"].as_str().ok_or("no mapping")?, &options) {
        Ok(mapping) => mapping,
        Err(error) => return Ok((json!({ "compile_error": error.message, "help": error.help }), None)),
    };
    let input = match request["input_base64"].as_str() {
        Some(encoded) => BASE64_STANDARD.decode(encoded)?,
        None => request["input"].as_str().unwrap_or_default().into(),
    };
    let result = run(arena, &mapping, request["mutation"] == true, &input, meta.as_bytes());
    Ok(result.unwrap_or_else(|error| (json!({ "error": error.text() }), None)))
}

fn run<'a>(
    arena: &'a Arena,
    mapping: &'a Mapping,
    is_mutation: bool,
    input: &'a [u8],
    meta: &'a [u8],
) -> Result<(Json, Option<String>), RuntimeError<'a>> {
    let meta: &dyn BaseMeta<'a> = arena.bump().alloc(Value::parse_json(arena, meta)?.as_object().unwrap_or_default());
    let (message, env) = (Message::new(arena, input, Some(meta)), Env::new(arena));
    let output = if is_mutation { mapping.mutate(message, &env) } else { mapping.map(message, &env) }?;
    let Some(output) = output else { return Ok((json!({ "dropped": true }), None)) };
    let mut meta = output.all_meta(arena);
    // What JSON cannot hold is shown as the text that a header would get.
    for (key, value) in meta.iter().filter(|(_, value)| value.to_json(arena).is_err()) {
        meta = meta.set(arena, key, Value::String(value.to_text(arena)?));
    }
    let (meta, bytes) = (Value::from(meta).to_json(arena)?, output.bytes(arena)?);
    let reply = match str::from_utf8(bytes) {
        Ok(text) => json!({ "value": text }),
        Err(_) => json!({ "value_base64": BASE64_STANDARD.encode(bytes) }),
    };
    Ok((reply, Some(String::from_utf8_lossy(meta).into_owned())))
}
