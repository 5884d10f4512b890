//! JSON in any layout: an array's elements, or values one after another, each put on one line.

use std::io::Read;

use serde_json::value::RawValue;

use crate::error::ReadError;
use crate::reader::RecordReader;

const CHUNK_BYTES: usize = 256 * 1024;
/// How many times longer than the limit a record may be before its indentation is removed.
const MAX_WHITESPACE_FACTOR: usize = 8;
const HELP: &str = "fix the JSON, or pass --format jsonl to send each line as it is";

#[derive(Clone, Copy)]
enum State {
    Outside,
    ArrayStart,
    AfterElement,
    AfterComma,
}

pub(crate) struct DocumentReader<R> {
    text: R,
    limit: usize,
    buffer: Vec<u8>,
    /// The number of bytes of `buffer` that have been consumed.
    offset: usize,
    line: u64,
    state: State,
}

impl<R: Read> DocumentReader<R> {
    pub fn new(text: R, limit: usize) -> Self {
        Self { text, limit, buffer: Vec::new(), offset: 0, line: 1, state: State::Outside }
    }

    /// At least doubles the unconsumed input, so that reparsing stays linear. Returns `false` at the end of the input.
    fn refill(&mut self) -> Result<bool, ReadError> {
        self.buffer.drain(..self.offset);
        self.offset = 0;
        let more = self.buffer.len().max(CHUNK_BYTES) as u64;
        Ok((&mut self.text).take(more).read_to_end(&mut self.buffer)? > 0)
    }

    fn advance(&mut self, bytes: usize) {
        self.line += count_lines(&self.buffer[self.offset..][..bytes]);
        self.offset += bytes;
    }

    /// The next byte that is not white space.
    fn peek(&mut self) -> Result<Option<u8>, ReadError> {
        loop {
            let rest = &self.buffer[self.offset..];
            self.advance(rest.len() - rest.trim_ascii_start().len());
            if self.offset < self.buffer.len() || !self.refill()? {
                return Ok(self.buffer.get(self.offset).copied());
            }
        }
    }

    fn read_value(&mut self, value: &mut Vec<u8>) -> Result<u64, ReadError> {
        let mut is_eof = false;
        loop {
            let rest = &self.buffer[self.offset..];
            let is_over_limit = rest.len() > self.limit.saturating_mul(MAX_WHITESPACE_FACTOR);
            // A number or an error at the end of the buffer may be the result of truncation, so read more and retry.
            match serde_json::Deserializer::from_slice(rest).into_iter::<&RawValue>().next() {
                Some(Ok(raw)) if is_eof || raw.get().len() < rest.len() => {
                    let (line, length) = (self.line, raw.get().len());
                    write_compact(raw.get().as_bytes(), value);
                    self.advance(length);
                    return Ok(line);
                }
                Some(Err(error)) if is_eof || (!error.is_eof() && !is_at_end(&error, rest)) => {
                    return Err(self.convert_error(&error));
                }
                _ if is_over_limit => return Err(ReadError::too_large(self.line, self.limit)),
                _ => is_eof = !self.refill()?,
            }
        }
    }

    fn convert_error(&self, error: &serde_json::Error) -> ReadError {
        let text = error.to_string();
        let cause = text.rsplit_once(" at line ").map_or(text.as_str(), |(cause, _)| cause);
        let line = self.line + (error.line() as u64).saturating_sub(1);
        match cause {
            "invalid unicode code point" => ReadError::at(line, "the text is not UTF-8", "save the file as UTF-8"),
            _ if error.is_eof() => ReadError::at(line, "the file ends in the middle of a JSON value", HELP),
            _ => ReadError::at(line, format!("invalid JSON: {cause}"), HELP),
        }
    }
}

impl<R: Read> RecordReader for DocumentReader<R> {
    fn read_record(&mut self, value: &mut Vec<u8>) -> Result<Option<u64>, ReadError> {
        loop {
            let next = self.peek()?;
            let create_error = |cause| Err(ReadError::at(self.line, cause, HELP));
            self.state = match (self.state, next) {
                (State::Outside, None) => return Ok(None),
                (State::Outside, Some(b'[')) => State::ArrayStart,
                (State::Outside, Some(_)) => return self.read_value(value).map(Some),
                (_, None) => return create_error("the file ends before the array's closing `]`"),
                (State::AfterComma, Some(b']')) => {
                    return create_error("invalid JSON: a comma before the array's closing `]`");
                }
                (_, Some(b']')) => State::Outside,
                (State::AfterElement, Some(b',')) => State::AfterComma,
                (State::AfterElement, Some(_)) => return create_error("invalid JSON: expected `,` or `]`"),
                (State::ArrayStart | State::AfterComma, Some(_)) => {
                    self.state = State::AfterElement;
                    return self.read_value(value).map(Some);
                }
            };
            self.offset += 1;
        }
    }
}

fn count_lines(bytes: &[u8]) -> u64 {
    memchr::memchr_iter(b'\n', bytes).count() as u64
}

fn is_at_end(error: &serde_json::Error, text: &[u8]) -> bool {
    let last_line = text.len() - memchr::memrchr(b'\n', text).map_or(0, |at| at + 1);
    error.line() as u64 > count_lines(text) && error.column() >= last_line
}

/// Copies valid JSON without the white space between its tokens.
fn write_compact(json: &[u8], out: &mut Vec<u8>) {
    out.clear();
    if !json.iter().fold(false, |spaced, &byte| spaced | (byte <= b' ')) {
        return out.extend_from_slice(json);
    }
    let (mut in_string, mut escaped) = (false, false);
    out.extend(json.iter().filter(|&&byte| {
        in_string ^= byte == b'"' && !escaped;
        escaped = byte == b'\\' && !escaped;
        in_string || byte > b' '
    }));
}
