//! Detects the format of a file.

use std::path::Path;

use serde::de::IgnoredAny;

use crate::error::ReadError;
use crate::head::Head;
use crate::options::{Format, TableOptions};
use crate::table;

/// Returns the format that the extension of `path` names, else the one that the content has.
pub(crate) fn detect_format(path: Option<&Path>, head: &Head, options: &TableOptions) -> Result<Format, ReadError> {
    reject_binary(&head.text)?;
    let lines = head.sample_lines();
    Ok(match path.and_then(|path| path.extension()?.to_str()?.parse().ok()) {
        // The extensions .json and .jsonl are each used for both formats, and .csv and .tsv for any delimiter.
        Some(Format::Csv | Format::Tsv) => Format::Csv,
        Some(Format::JsonLines) if is_multiline_array(&lines) => Format::Json,
        Some(Format::Json) | None if is_json_document(head, &lines) => Format::Json,
        Some(Format::Json | Format::JsonLines) => Format::JsonLines,
        None if starts_container(&head.text) || lines.iter().any(|line| is_json_object(line)) => Format::JsonLines,
        None if *options != TableOptions::default() => Format::Csv,
        None if !lines.iter().all(|line| is_json_value(line)) && table::is_table(head)? => Format::Csv,
        None => Format::JsonLines,
    })
}

fn reject_binary(prefix: &[u8]) -> Result<(), ReadError> {
    let (file_type, help) = match prefix {
        [0x1F, 0x8B, ..] | [0x28, 0xB5, 0x2F, 0xFD, ..] => ("compressed", "decompress it first"),
        [b'P', b'K', 3, 4, ..] | [0xD0, 0xCF, 0x11, 0xE0, ..] => ("a workbook or an archive", "save the data as CSV"),
        [b'P', b'A', b'R', b'1', 0x15, ..] | [b'O', b'b', b'j', 1, ..] => {
            ("Parquet or Avro", "export it as JSON Lines")
        }
        [_, 0, _, 0, ..] | [0, _, 0, _, ..] => ("binary, or UTF-16 with no byte-order mark", "save it as UTF-8"),
        _ => return Ok(()),
    };
    Err(ReadError::new(format!("the file is {file_type}"), help))
}

fn starts_container(text: &[u8]) -> bool {
    matches!(text.trim_ascii_start(), [b'{' | b'[', ..])
}

fn is_json_value(line: &[u8]) -> bool {
    serde_json::from_slice::<IgnoredAny>(line).is_ok()
}

fn is_json_object(line: &[u8]) -> bool {
    line.starts_with(b"{") && is_json_value(line)
}

/// Whether the first line is a lone `[` that opens an array, and not a malformed record of JSON Lines.
fn is_multiline_array(lines: &[&[u8]]) -> bool {
    matches!(lines, [first, second, rest @ ..]
        if first.trim_ascii() == b"[" && (!is_json_object(second) || rest.first().is_some_and(|&third| third == b"]")))
}

/// Whether the file is a JSON document, valid or not, and not JSON Lines.
fn is_json_document(head: &Head, lines: &[&[u8]]) -> bool {
    let starts_array = head.text.trim_ascii_start().starts_with(b"[");
    if starts_array && lines.len() == 1 {
        return true;
    }
    // The end of an incomplete head truncates its last line.
    let complete_lines = &lines[..lines.len().saturating_sub(usize::from(!head.is_complete))];
    if complete_lines.iter().all(|line| is_json_value(line)) {
        return false;
    }
    let error = serde_json::Deserializer::from_slice(&head.text).into_iter::<IgnoredAny>().find_map(Result::err);
    if starts_container(&head.text) && error.is_none_or(|error| error.is_eof() && !head.is_complete) {
        return true;
    }
    // The file is malformed in both formats. A document must be rejected, not sent as many malformed lines.
    let is_mostly_records = lines.iter().filter(|line| is_json_object(line)).count() * 2 >= lines.len();
    let is_pretty_printed = lines
        .windows(2)
        .any(|pair| matches!(pair[0].trim_ascii(), b"{" | b"[") && matches!(pair[1], [b' ' | b'\t' | b'"' | b'{', ..]));
    let is_indented = lines.get(1).is_some_and(|line| matches!(line, [b' ' | b'\t' | b'"', ..]));
    let starts_document = !is_json_value(lines[0]) && (starts_array || starts_container(&head.text) && is_indented);
    !is_mostly_records && (starts_document || is_pretty_printed)
}
