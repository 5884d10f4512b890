//! Records that come from a test or a command line, and not from a topic.

use std::path::Path;

use catchment_config::{Diagnostic, Span};
use catchment_plan::Stage;
use catchment_processors::{Arena, StageFormats};
use catchment_record::{Header, Input, Offset, Partition, Record};
use serde_json::Value;

use crate::case::{RecordKeys, parse_time, read_file};
use crate::document::read_document;
use crate::formats::encode_input;

/// What a record has unless its keys say otherwise.
#[derive(Clone, Copy)]
pub(crate) struct RecordDefaults<'a> {
    pub topic: &'a str,
    pub offset: i64,
    pub timestamp: i64,
}

impl<'a> RecordDefaults<'a> {
    pub fn create_input(self, value: &'a [u8]) -> Input<'a> {
        let record = Record { value: Some(value), timestamp: self.timestamp, ..Record::default() };
        Input { topic: self.topic, partition: Partition(0), offset: Offset(self.offset), record }
    }
}

/// The topic or the pattern of the stage's first input, or the name of its source.
pub(crate) fn get_default_topic(stage: &Stage) -> &str {
    let source_name = stage.source.as_ref().map(|source| &source.name);
    stage.iter_streams_and_patterns().next().map(|input| &input.topic).or(source_name).map_or("", String::as_str)
}

/// The topic of the input of `stage` that is named `stream`, or else `stream` itself if one of its patterns matches.
pub fn find_input_topic<'s>(stage: &'s Stage, stream: &'s str) -> Result<&'s str, Diagnostic> {
    let named = stage.iter_streams_and_patterns().find(|input| input.stream == stream).map(|it| it.topic.as_str());
    named.or_else(|| stage.reads_by_pattern(stream).then_some(stream)).ok_or_else(|| {
        let names: Vec<_> = stage.iter_streams_and_patterns().map(|input| input.stream.as_str()).collect();
        let names = if names.is_empty() { "no stream".to_owned() } else { names.join(", ") };
        Diagnostic::new(format!("stage {:?} does not read the stream {stream:?}", stage.name))
            .help(format!("it reads {names}"))
    })
}

/// A value as the text that a header has for it.
pub(crate) fn text_of(value: &Value) -> Option<String> {
    (!value.is_null()).then(|| value.as_str().map_or_else(|| value.to_string(), str::to_owned))
}

/// Makes metadata the record's headers, but for the keys that tell of the record itself.
pub(crate) fn set_metadata<'a>(
    input: &mut Input<'a>,
    key: &str,
    value: &Value,
    arena: &'a Arena,
) -> Result<(), String> {
    let text = text_of(value).map(|text| &*arena.bump().alloc_str(&text));
    let expected = |what: &str| format!("{key} must be {what}");
    let stated = text.unwrap_or_default();
    match key {
        "kafka_key" => input.record.key = text.map(str::as_bytes),
        "kafka_topic" => input.topic = stated,
        "kafka_partition" => input.partition.0 = stated.parse().map_err(|_| expected("a whole number"))?,
        "kafka_offset" => input.offset.0 = stated.parse().map_err(|_| expected("a whole number"))?,
        "kafka_timestamp_ms" => input.record.timestamp = stated.parse().map_err(|_| expected("a whole number"))?,
        "kafka_tombstone" => {
            let is_tombstone: bool = stated.parse().map_err(|_| expected("true or false"))?;
            input.record.value = input.record.value.filter(|_| !is_tombstone);
        }
        _ => {
            let header = Header { name: arena.bump().alloc_str(key).as_bytes(), value: text.map(str::as_bytes) };
            input.record.headers = arena.bump().alloc_slice_copy(&[input.record.headers, &[header]].concat());
        }
    }
    Ok(())
}

pub(crate) fn read_value<'a>(
    keys: &RecordKeys,
    span: &Span,
    directory: &Path,
    arena: &'a Arena,
) -> Result<&'a [u8], Diagnostic> {
    let value = match (&keys.content, &keys.json_content, &keys.file_content) {
        (text, None, None) => text.clone().unwrap_or_default().into_bytes(),
        (None, Some(json), None) => read_document(&json.node)?.into_bytes(),
        (None, None, Some(file)) => read_file(file, directory)?,
        _ => return Err(Diagnostic::at(span, "give only one of `content`, `json_content` and `file_content`")),
    };
    Ok(arena.bump().alloc_slice_copy(&value))
}

pub(crate) fn from_keys<'a>(
    keys: &RecordKeys,
    span: &Span,
    formats: &StageFormats,
    defaults: RecordDefaults<'a>,
    directory: &Path,
    arena: &'a Arena,
) -> Result<Input<'a>, Diagnostic> {
    let find_metadata = |key: &str| keys.metadata.0.iter().find(|(name, _)| name.as_str() == key);
    let mut input = defaults.create_input(read_value(keys, span, directory, arena)?);
    if let Some(time) = &keys.time {
        if let Some((key, _)) = find_metadata("kafka_timestamp_ms") {
            return Err(key.error("give this or `time`, not both"));
        }
        input.record.timestamp = parse_time(time)?;
    }
    for (key, value) in &keys.metadata.0 {
        set_metadata(&mut input, key.as_str(), value, arena).map_err(|message| key.error(message))?;
    }
    let key = find_metadata("kafka_key").map(|(_, key)| key);
    encode_input(formats, &mut input, key, arena).map_err(|message| Diagnostic::at(span, message))?;
    Ok(input)
}
