//! Splits the text of a table into rows and cells.

use std::io::BufRead;

use csv_core::{ReadRecordResult, Reader, ReaderBuilder};

use crate::error::ReadError;

/// A row whose quotes and encoding have not been validated.
#[derive(Clone, Default)]
pub(super) struct Row {
    /// The line on which it begins.
    pub line: u64,
    /// Whether the input ends in this row, with no line terminator.
    pub is_unterminated: bool,
    delimiter: u8,
    raw: Vec<u8>,
    /// The concatenated fields, without delimiters or quoting.
    unquoted: Vec<u8>,
    /// The offset in `unquoted` at which each field ends.
    field_ends: Vec<usize>,
}

impl Row {
    pub fn width(&self) -> usize {
        self.field_ends.len()
    }

    pub fn iter_fields(&self) -> impl Iterator<Item = &[u8]> {
        self.field_ends.iter().scan(0, |start, &end| Some(&self.unquoted[std::mem::replace(start, end)..end]))
    }

    /// Whether the row has several cells and all are empty, as a spreadsheet writes a blank row.
    pub fn is_only_delimiters(&self) -> bool {
        self.width() > 1 && self.unquoted.trim_ascii().is_empty()
    }

    pub fn has_same_cells(&self, other: &Self) -> bool {
        self.field_ends == other.field_ends && self.unquoted == other.unquoted
    }

    /// Validates the row and returns its cells. Unquoted cells are trimmed.
    pub fn parse_cells(&self) -> Result<Vec<&str>, ReadError> {
        let create_utf8_error = || ReadError::at(self.line, "the text is not UTF-8", "save the file as \"CSV UTF-8\"");
        let text = str::from_utf8(&self.unquoted).map_err(|_| create_utf8_error())?;
        let (mut cells, mut start, mut raw_offset) = (Vec::with_capacity(self.width()), 0, 0);
        for &end in &self.field_ends {
            let field = text.get(start..end).ok_or_else(create_utf8_error)?;
            let is_quoted = self.raw.get(raw_offset) == Some(&b'"');
            raw_offset += field.len();
            // The parser accepts an unclosed quote, and joins all rows up to the next quote into one field.
            if is_quoted {
                raw_offset += field.matches('"').count() + 2;
                let is_closed = self.raw.get(raw_offset - 1) == Some(&b'"')
                    && self.raw.get(raw_offset).is_none_or(|next| [self.delimiter, b'\r', b'\n'].contains(next));
                if !is_closed {
                    let cause = format!("cell {} opens a quote that does not close at its end", cells.len() + 1);
                    let help = "close the quote, and write a quote within a cell twice";
                    return Err(ReadError::at(self.line, cause, help));
                }
            }
            cells.push(if is_quoted { field } else { trim_field(field) });
            (start, raw_offset) = (end, raw_offset + 1);
        }
        Ok(cells)
    }
}

/// Removes surrounding whitespace, and then quotes, which the parser does not recognize after a space.
fn trim_field(field: &str) -> &str {
    let field = field.trim();
    let inner = field.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
    inner.filter(|inner| !inner.contains('"')).unwrap_or(field)
}

/// Counts lines that end in LF, CRLF or CR.
struct LineCounter {
    line: u64,
    follows_cr: bool,
}

impl LineCounter {
    fn add_byte(&mut self, byte: u8) {
        self.line += u64::from(byte == b'\r' || (byte == b'\n' && !self.follows_cr));
        self.follows_cr = byte == b'\r';
    }
}

pub(super) struct RowReader<R> {
    text: R,
    parser: Reader,
    delimiter: u8,
    max_row_bytes: usize,
    position: LineCounter,
}

impl<R: BufRead> RowReader<R> {
    pub fn new(text: R, delimiter: u8, max_row_bytes: usize) -> Self {
        let parser = ReaderBuilder::new().delimiter(delimiter).build();
        Self { text, parser, delimiter, max_row_bytes, position: LineCounter { line: 1, follows_cr: false } }
    }

    /// Discards the input before `line` without parsing it, so that a quote in a title has no effect.
    pub fn skip_to_line(&mut self, line: u64) -> Result<(), ReadError> {
        while self.position.line < line
            && let Some(&byte) = self.text.fill_buf()?.first()
        {
            self.position.add_byte(byte);
            self.text.consume(1);
        }
        Ok(())
    }

    /// Reads the next row that is not a blank line into `row`. Returns `false` at the end of the input.
    pub fn read_row(&mut self, row: &mut Row) -> Result<bool, ReadError> {
        while self.read_row_or_blank(row)? {
            if !row.raw.trim_ascii().is_empty() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn read_row_or_blank(&mut self, row: &mut Row) -> Result<bool, ReadError> {
        let (mut bytes, mut ends) = ([0; 512], [0; 32]);
        row.delimiter = self.delimiter;
        row.raw.clear();
        row.unquoted.clear();
        row.field_ends.clear();
        loop {
            let input = self.text.fill_buf()?;
            let (result, read_count, byte_count, end_count) = self.parser.read_record(input, &mut bytes, &mut ends);
            row.is_unterminated = input.is_empty();
            row.unquoted.extend_from_slice(&bytes[..byte_count]);
            row.field_ends.extend_from_slice(&ends[..end_count]);
            for &byte in &input[..read_count] {
                self.position.add_byte(byte);
                if row.raw.is_empty() {
                    row.line = self.position.line;
                }
                if !row.raw.is_empty() || !matches!(byte, b'\r' | b'\n') {
                    row.raw.push(byte);
                }
            }
            self.text.consume(read_count);
            match result {
                ReadRecordResult::End => return Ok(false),
                _ if row.unquoted.len() + row.width() > self.max_row_bytes => {
                    return Err(ReadError::too_large(row.line, self.max_row_bytes));
                }
                ReadRecordResult::Record => return Ok(true),
                _ => {}
            }
        }
    }
}
