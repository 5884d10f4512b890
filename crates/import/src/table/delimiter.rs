//! Detects the delimiter of a table.

use std::num::NonZeroU64;

use super::row::{Row, RowReader};
use crate::error::ReadError;
use crate::head::{Head, SAMPLE_SIZE};
use crate::options::TableOptions;

const CANDIDATES: [u8; 4] = *b",;\t|";
/// A byte that never occurs in UTF-8, so that each row is one cell.
const NO_DELIMITER: u8 = 0xFF;

/// The first rows of a table, split by one delimiter.
pub(super) struct Sample {
    pub delimiter: u8,
    /// The line on which sampling started.
    pub first_line: u64,
    pub rows: Vec<Row>,
    /// The error that ended the sample early.
    pub error: Option<ReadError>,
}

impl Sample {
    fn split(head: &Head, delimiter: u8, first_line: u64) -> Self {
        let mut sample = Self { delimiter, first_line, rows: Vec::new(), error: None };
        sample.error = sample.read_rows(head).err();
        sample
    }

    fn read_rows(&mut self, head: &Head) -> Result<(), ReadError> {
        let (mut reader, mut row) = (RowReader::new(&head.text[..], self.delimiter, usize::MAX), Row::default());
        reader.skip_to_line(self.first_line)?;
        while self.rows.len() < SAMPLE_SIZE && reader.read_row(&mut row)? {
            if row.is_unterminated && !head.is_complete {
                let cause = format!("the row does not end within the first {} bytes", head.text.len());
                return Err(ReadError::at(row.line, cause, "close its quotes; if this is not a table, pass --format"));
            }
            if !row.is_only_delimiters() {
                self.rows.push(row.clone());
            }
        }
        Ok(())
    }

    pub fn split_by_each_delimiter(head: &Head, first_line: u64) -> Vec<Self> {
        CANDIDATES.map(|delimiter| Self::split(head, delimiter, first_line)).into()
    }

    fn count_split_rows(&self) -> usize {
        self.rows.iter().filter(|row| row.width() > 1 && row.parse_cells().is_ok()).count()
    }

    fn splits_first_row(&self) -> bool {
        self.rows.first().is_some_and(|row| row.width() > 1)
    }

    /// Returns the rows from the first one that the delimiter splits.
    fn skip_unsplit_rows(&self) -> &[Row] {
        &self.rows[self.rows.iter().take_while(|row| row.width() == 1).count()..]
    }

    /// Whether the delimiter separates columns, and is not merely a character in some cells of a single column.
    pub fn has_columns(&self) -> bool {
        let split_count = self.rows.iter().filter(|row| row.width() > 1).count();
        self.splits_first_row() || (split_count > 1 && split_count * 2 > self.skip_unsplit_rows().len())
    }

    /// Whether no row has fewer cells than the first one that the delimiter splits, or a further non-empty cell.
    pub fn is_rectangular(&self) -> bool {
        let [first, rest @ ..] = self.skip_unsplit_rows() else { return false };
        let has_extra_cell = |row: &Row| row.iter_fields().skip(first.width()).any(|field| !field.is_empty());
        rest.iter().all(|row| row.width() >= first.width() && !has_extra_cell(row))
    }
}

/// Returns the delimiter that a first line such as `sep=;` declares to a spreadsheet.
pub(super) fn parse_sep_line(head: &Head) -> Option<u8> {
    let line = head.text.split(|byte| b"\r\n".contains(byte)).next()?;
    let line = line.strip_prefix(b"\"").and_then(|rest| rest.strip_suffix(b"\"")).unwrap_or(line);
    match line.split_at_checked(4)? {
        (key, &[delimiter]) if key.eq_ignore_ascii_case(b"sep=") && delimiter != b'"' => Some(delimiter),
        _ => None,
    }
}

/// Samples the table with the delimiter of `options`, else of a `sep=` line, else the one that splits the most rows.
pub(super) fn detect_delimiter(head: &Head, options: &TableOptions) -> Result<Sample, ReadError> {
    let declared = parse_sep_line(head);
    let header_line = options.header_line.filter(|_| options.column_names.is_empty()).map(NonZeroU64::get);
    let first_line = header_line.unwrap_or(if declared.is_some() { 2 } else { 1 });
    if let Some(delimiter) = options.delimiter.map(|delimiter| delimiter.0).or(declared) {
        return Ok(Sample::split(head, delimiter, first_line));
    }
    let has_explicit_header = header_line.is_some() || !options.column_names.is_empty();
    let mut samples = Sample::split_by_each_delimiter(head, first_line);
    samples.retain(|sample| match options.column_names.len() {
        0 if header_line.is_some() => sample.splits_first_row(),
        1 => false,
        _ => sample.has_columns(),
    });
    let compute_score = |sample: &Sample| (sample.count_split_rows(), sample.is_rectangular());
    samples.sort_by_cached_key(compute_score);
    match (samples.pop(), samples.pop()) {
        (Some(best), Some(second)) if best.count_split_rows() > 0 && compute_score(&best) == compute_score(&second) => {
            let [first, second] = [second.delimiter, best.delimiter].map(char::from);
            let cause = format!("the delimiter is ambiguous: both {first:?} and {second:?} split the rows");
            Err(ReadError::at(best.rows[0].line, cause, "pass --delimiter"))
        }
        (Some(best), _) => Ok(best),
        // Under an inferred header of one cell, an unquoted comma is an error: that header may be a title.
        (None, _) => Ok(Sample::split(head, if has_explicit_header { NO_DELIMITER } else { b',' }, first_line)),
    }
}
