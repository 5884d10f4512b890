//! Decodes the text that Catchment reads. No other crate handles a byte-order mark (BOM).
//!
//! This crate must not know any file format.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::DecodeReaderBytesBuilder;

/// Why [`read_file`] failed. The message contains neither the path nor any of the content.
#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("the file is larger than the limit of {max_bytes} bytes")]
    TooLarge { max_bytes: usize },
    #[error("line {line} is not UTF-8")]
    InvalidUtf8 { line: usize },
}

/// Decodes a text file or stream: removes its BOM, and transcodes it to UTF-8 if the BOM is that of UTF-16.
///
/// Invalid UTF-8 passes through unchanged, so that a malformed record keeps its exact bytes.
pub fn decode(reader: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(reader)
}

/// Returns CR if `text` has a CR and no LF, and otherwise LF.
pub fn detect_line_terminator(text: &[u8]) -> u8 {
    if !text.contains(&b'\n') && text.contains(&b'\r') { b'\r' } else { b'\n' }
}

/// Reads the file at `path` through [`decode`]. If its line terminator is CR, that becomes LF.
///
/// `max_bytes` limits the decoded length.
pub fn read_file(path: &Path, max_bytes: usize) -> Result<String, ReadError> {
    let mut bytes = Vec::new();
    if decode(File::open(path)?).take(max_bytes as u64 + 1).read_to_end(&mut bytes)? > max_bytes {
        return Err(ReadError::TooLarge { max_bytes });
    }
    if detect_line_terminator(&bytes) == b'\r' {
        bytes.iter_mut().filter(|byte| **byte == b'\r').for_each(|byte| *byte = b'\n');
    }
    String::from_utf8(bytes).map_err(|error| {
        let valid_prefix = &error.as_bytes()[..error.utf8_error().valid_up_to()];
        ReadError::InvalidUtf8 { line: valid_prefix.split(|&byte| byte == b'\n').count() }
    })
}

/// Removes the UTF-8 BOM from record content that is about to be parsed, without copying it.
///
/// Records hold arbitrary bytes and never pass through [`decode`]. Text from a file does not need this.
#[inline]
pub fn strip_bom(content: &[u8]) -> &[u8] {
    match Encoding::for_bom(content) {
        Some((encoding, bom_length)) if encoding == UTF_8 => &content[bom_length..],
        _ => content,
    }
}

/// Why [`transcode`] failed. The message contains neither the label nor any of the content.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum TranscodeError {
    #[error("its charset is not supported")]
    UnknownCharset,
    #[error("its charset is UTF-16, but it has no byte-order mark")]
    UnknownByteOrder,
    #[error("it is not valid {0}")]
    Malformed(&'static str),
}

/// Transcodes `content` from the charset named `label` to UTF-8. A BOM overrides the label.
///
/// Returns `None` if the bytes stay as they are: for UTF-8, its subset ASCII, and `binary`.
pub fn transcode(content: &[u8], label: &str) -> Result<Option<String>, TranscodeError> {
    let (encoding, bom_length) = match (Encoding::for_bom(content), label.to_ascii_lowercase().as_str()) {
        (_, "binary") | (None, "ascii" | "us-ascii") => return Ok(None),
        (Some(found), _) => found,
        (None, "utf-16") => return Err(TranscodeError::UnknownByteOrder),
        (None, _) => (Encoding::for_label_no_replacement(label.as_bytes()).ok_or(TranscodeError::UnknownCharset)?, 0),
    };
    if encoding == UTF_8 {
        return Ok(None);
    }
    let text = encoding.decode_without_bom_handling_and_without_replacement(&content[bom_length..]);
    text.map(|text| Some(text.into_owned())).ok_or(TranscodeError::Malformed(encoding.name()))
}
