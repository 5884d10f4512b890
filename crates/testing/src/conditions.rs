//! Judges what came out of a stage.

use std::path::Path;

use catchment_bloblang::{Env, Mapping, Options, OwnedValue};
use catchment_config::{Diagnostic, Later, Text};
use catchment_processors::{Arena, Failure, Message};
use regex::bytes::Regex;
use serde_json::{Value, json};

use crate::case::{FaultKeys, OutputKeys, read_file};
use crate::diff;
use crate::document::read_document;
use crate::given::text_of;

/// A record that was written, or an input that was faulted.
pub(crate) struct Actual<'a> {
    pub content: &'a [u8],
    /// An object.
    pub metadata: OwnedValue,
    pub stage: &'a str,
    /// The stream that it went to, or why it went to none.
    pub route: Result<&'a str, Failure<'a>>,
}

impl Actual<'_> {
    pub fn summary(&self) -> String {
        match &self.route {
            Ok(stream) => format!("a record to {stream}: {}", diff::text(self.content)),
            Err(Failure { kind, code, path, what, .. }) => format!("a fault ({kind}, code {code}) at {path}: {what}"),
        }
    }
}

/// Gives a text for each condition that does not hold. An error is a mistake in the conditions themselves.
pub(crate) fn judge(keys: OutputKeys, actual: &Actual<'_>, directory: &Path) -> Result<Vec<String>, Diagnostic> {
    let query = keys.bloblang.as_ref().map(|text| compile(text, directory)).transpose()?;
    let asks_of_failure = query.as_ref().is_some_and(|query| query.facts().error_use().is_some());
    match (&keys.fault, &actual.route) {
        (None, Err(_)) if !asks_of_failure => return Ok(vec![format!("expected a record, got {}", actual.summary())]),
        (Some(_), Ok(_)) => return Ok(vec![format!("expected a fault, got {}", actual.summary())]),
        _ => {}
    }
    let bytes = |file: &Option<Text>| file.as_ref().map(|file| read_file(file, directory)).transpose();
    let json = |file: &Option<Text>| {
        let read = |file: &Text| {
            let text = catchment_text::read_file(&directory.join(file.as_str()), catchment_bloblang::limits::MAX_BYTES)
                .map_err(|error| file.error(format!("cannot read {file}: {error}")))?;
            diff::compact_json(text.as_bytes()).ok_or_else(|| file.error("this file is not JSON"))
        };
        file.as_ref().map(read).transpose()
    };
    let read_json = |json: Option<Later<Value>>| json.map(|json| read_document(&json.node)).transpose();
    let pattern = |text: &Text| Regex::new(text.as_str()).map_err(|_| text.error("expected a regular expression"));
    let content = actual.content;
    let results = [
        ("fault", keys.fault.zip(actual.route.err()).map(|(keys, failure)| fault(keys, &failure, actual.stage))),
        ("route", keys.route.map(|stream| differences("route", &json!(stream.as_str()), &json!(actual.route.ok())))),
        ("content_equals", keys.content_equals.map(|text| same_bytes(text.as_bytes(), content))),
        ("content_matches", keys.content_matches.as_ref().map(pattern).transpose()?.map(|it| matches(&it, content))),
        ("json_equals", read_json(keys.json_equals)?.map(|value| same_json(&value, content, true))),
        ("json_contains", read_json(keys.json_contains)?.map(|value| same_json(&value, content, false))),
        ("file_equals", bytes(&keys.file_equals)?.map(|bytes| same_bytes(&bytes, content))),
        ("file_json_equals", json(&keys.file_json_equals)?.map(|value| same_json(&value, content, true))),
        ("file_json_contains", json(&keys.file_json_contains)?.map(|value| same_json(&value, content, false))),
        ("metadata_equals", Some(same_metadata(&keys.metadata_equals.0, &actual.metadata))),
        ("bloblang", query.map(|query| holds(&query, actual))),
    ];
    let failed = results.into_iter().filter_map(|(name, text)| Some((name, text.filter(|text| !text.is_empty())?)));
    Ok(failed.map(|(name, text)| format!("{name} does not hold\n{}", text.trim_end())).collect())
}

fn compile(text: &Text, directory: &Path) -> Result<Mapping, Diagnostic> {
    let options = Options { base_dir: directory.to_owned(), ..Options::default() };
    Mapping::compile(text.as_str(), &options).map_err(|error| {
        let span = if error.file.is_some() { text.span().clone() } else { text.locate(error.span) };
        Diagnostic { message: error.message, span: Some(span), help: error.help }
    })
}

// Each of the functions below gives what is wrong, and an empty text where nothing is.

fn differences(path: &str, expected: &Value, actual: &Value) -> String {
    diff::compare_json(path, &expected.to_string(), &actual.to_string()).iter().map(ToString::to_string).collect()
}

fn same_bytes(expected: &[u8], actual: &[u8]) -> String {
    match (str::from_utf8(expected), str::from_utf8(actual)) {
        (Ok(expected), Ok(actual)) => diff::lines(expected, actual),
        _ => diff::lines(&expected.escape_ascii().to_string(), &actual.escape_ascii().to_string()),
    }
}

fn matches(pattern: &Regex, content: &[u8]) -> String {
    if pattern.is_match(content) { String::new() } else { format!("- /{pattern}/\n+ {:?}", diff::text(content)) }
}

fn same_json(expected: &str, content: &[u8], exactly: bool) -> String {
    let Some(actual) = diff::compact_json(content) else {
        return format!("the value is not JSON: {:?}", diff::text(content));
    };
    let changes = diff::compare_json("root", expected, &actual);
    changes.iter().filter(|change| exactly || change.before.is_some()).map(ToString::to_string).collect()
}

/// A header is text, so `5` and `"5"` are the same here.
fn same_metadata(expected: &[(Text, Value)], metadata: &OwnedValue) -> String {
    let arena = Arena::new();
    let metadata = metadata.get().as_object().unwrap_or_default();
    let one = |(key, expected): &(Text, Value)| {
        let value = metadata.get(key.as_str()).filter(|value| !value.is_absent());
        let bytes = value.and_then(|value| value.to_text(&arena).ok());
        let (expected, actual) = match bytes.and_then(|bytes| serde_json::from_slice(bytes).ok()) {
            Some(actual) if !expected.is_string() && !expected.is_null() => (expected.clone(), actual),
            _ => (json!(text_of(expected)), json!(bytes.map(diff::text))),
        };
        differences(&format!("@{}", key.as_str()), &expected, &actual)
    };
    expected.iter().map(one).collect()
}

fn holds(query: &Mapping, actual: &Actual<'_>) -> String {
    let arena = Arena::new();
    let metadata = actual.metadata.get().as_object().unwrap_or_default();
    let failure = actual.route.err().map(|Failure { what, name, label, path, .. }| {
        &*arena.bump().alloc(catchment_bloblang::Failure { what, name, label, path })
    });
    let message = Message::new(&arena, actual.content, Some(arena.bump().alloc(metadata)));
    match query.query(message, &Env { failure, ..Env::new(&arena) }).map(|value| (value.as_bool(), value)) {
        Ok((Some(true), _)) => String::new(),
        Ok((Some(false), _)) => format!("it gave false for {}", actual.summary()),
        Ok((None, other)) => format!("it must give true or false, but gave {}", other.described()),
        Err(error) => format!("it failed: {}", error.text()),
    }
}

fn fault(keys: FaultKeys, failure: &Failure<'_>, stage: &str) -> String {
    let part = keys.what_contains.filter(|part| !failure.what.contains(part));
    let fields = [
        ("code", json!(keys.code), json!(failure.code)),
        ("what", json!(keys.what), json!(failure.what)),
        ("what_contains", json!(part), json!(failure.what)),
        ("kind", json!(keys.kind), json!(failure.kind.as_str())),
        ("transient", json!(keys.transient), json!(failure.transient)),
        ("name", json!(keys.name), json!(failure.name)),
        ("stage", json!(keys.stage), json!(stage)),
        ("label", json!(keys.label), json!(failure.label)),
        ("path", json!(keys.path), json!(failure.path)),
    ];
    let stated = fields.iter().filter(|(_, expected, _)| !expected.is_null());
    stated.map(|(name, expected, actual)| differences(name, expected, actual)).collect()
}
