//! Infers one type for each column from all of its cells, and writes cells as JSON.

use super::number::Number;
use crate::error::ReadError;
use crate::options::DecimalMark::{self, Comma, Point};

/// Whether `text` is null in a column of numbers or booleans.
pub(super) fn is_default_null_marker(text: &str) -> bool {
    let markers = ["", "NA", "N/A", "#N/A", "null", "NaN", "None", "\\N", "-"];
    markers.iter().any(|marker| text.eq_ignore_ascii_case(marker))
}

/// Returns the JSON literal for `text`, if it is a boolean in any letter case.
pub(super) fn parse_boolean(text: &str) -> Option<&'static str> {
    ["true", "false"].into_iter().find(|literal| text.eq_ignore_ascii_case(literal))
}

pub(super) fn is_null(cell: &str, null_markers: &[String]) -> bool {
    cell.is_empty() || null_markers.iter().any(|marker| marker == cell)
}

/// A column's numbers, as parsed with one decimal mark.
#[derive(Clone, Copy, Default)]
struct MarkStats {
    /// The first line with a number that only the other mark parses.
    first_invalid_line: Option<u64>,
    has_fraction: bool,
}

/// What the cells of one column contain.
#[derive(Clone, Default)]
pub(super) struct ColumnStats {
    /// Whether any cell is non-empty.
    pub has_text: bool,
    point: MarkStats,
    comma: MarkStats,
    number_count: u64,
    boolean_count: u64,
    string_count: u64,
    /// The first line that is neither a number nor null.
    first_non_number_line: Option<u64>,
    /// The first line with a decimal mark or a thousands separator.
    first_separator_line: Option<u64>,
    /// The first line with a cell such as `12e3`.
    first_identifier_line: Option<u64>,
    first_na_line: Option<u64>,
}

impl ColumnStats {
    pub fn add_cell(&mut self, cell: &str, line: u64, null_markers: &[String]) {
        self.has_text |= !cell.is_empty();
        if is_null(cell, null_markers) {
            return;
        }
        let text = cell.trim();
        let (point, comma) = (Number::parse(text, Point), Number::parse(text, Comma));
        if point.is_none() && comma.is_none() {
            if text == "NA" {
                self.first_na_line.get_or_insert(line);
            } else if !is_default_null_marker(text) {
                self.first_non_number_line.get_or_insert(line);
                *if parse_boolean(text).is_some() { &mut self.boolean_count } else { &mut self.string_count } += 1;
            }
            return;
        }
        self.number_count += 1;
        if point.as_ref().is_some_and(Number::may_be_identifier) {
            self.first_identifier_line.get_or_insert(line);
        }
        if point.as_ref().is_none_or(|number| number.has_fraction() || number.has_grouping()) {
            self.first_separator_line.get_or_insert(line);
        }
        for (stats, number) in [(&mut self.point, point), (&mut self.comma, comma)] {
            match number {
                Some(number) => stats.has_fraction |= number.has_fraction(),
                None => _ = stats.first_invalid_line.get_or_insert(line),
            }
        }
    }

    fn get_mark_stats(&self, mark: DecimalMark) -> MarkStats {
        if mark == Point { self.point } else { self.comma }
    }

    /// Whether every cell is null or a number under `mark`, and at least one has a fraction.
    fn allows_mark(&self, mark: DecimalMark) -> bool {
        let stats = self.get_mark_stats(mark);
        self.first_non_number_line.is_none() && stats.first_invalid_line.is_none() && stats.has_fraction
    }

    /// Whether `mark` is the only decimal mark under which every cell parses.
    fn requires_mark(&self, mark: DecimalMark) -> bool {
        self.allows_mark(mark) && self.point.first_invalid_line.or(self.comma.first_invalid_line).is_some()
    }
}

/// What the options and the file as a whole determine about numbers.
#[derive(Clone, Copy)]
pub(super) struct NumberFormat {
    explicit_mark: Option<DecimalMark>,
    /// The decimal mark of a column such as `1.234`, whose cells are valid under both marks.
    default_mark: Option<DecimalMark>,
    /// In a comma-delimited file, `"1,5"` may be a list.
    allows_decimal_comma: bool,
}

impl NumberFormat {
    pub fn new<'a>(
        explicit_mark: Option<DecimalMark>,
        delimiter: u8,
        columns: impl Iterator<Item = &'a ColumnStats> + Clone,
    ) -> Self {
        let is_required = |mark| columns.clone().any(|column| column.requires_mark(mark));
        let default_mark = match (is_required(Point), is_required(Comma)) {
            (true, false) => Some(Point),
            (false, true) => Some(Comma),
            // The semicolon is the delimiter of locales in which a point separates thousands.
            (false, false) if delimiter != b';' => Some(Point),
            _ => None,
        };
        Self { explicit_mark, default_mark, allows_decimal_comma: delimiter != b',' }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum ColumnType {
    Number(DecimalMark),
    Boolean,
    Text,
}

/// Returns the type of the column `name`, and the reason if it is text although it contains numbers.
fn infer_type(
    name: &str,
    stats: &ColumnStats,
    format: NumberFormat,
) -> Result<(ColumnType, Option<String>), ReadError> {
    let create_text = |reason: String| Ok((ColumnType::Text, Some(reason)));
    let create_number = |mark| Ok((ColumnType::Number(mark), None));
    let create_error = |line, cause: &str| {
        let help = format!("pass --decimal-mark point or --decimal-mark comma for numbers, or --text-column {name:?}");
        Err(ReadError::at(line, format!("column {name:?} is ambiguous: {cause}"), help))
    };
    if stats.number_count == 0 {
        let is_boolean = stats.boolean_count > 0 && stats.string_count == 0;
        return Ok((if is_boolean { ColumnType::Boolean } else { ColumnType::Text }, None));
    }
    if let Some(line) = stats.first_non_number_line {
        let is_mostly_numbers = stats.number_count >= stats.string_count + stats.boolean_count;
        return Ok((ColumnType::Text, is_mostly_numbers.then(|| format!("line {line} is not a number"))));
    }
    if let Some(mark) = format.explicit_mark {
        return match stats.get_mark_stats(mark).first_invalid_line {
            Some(line) => create_text(format!("line {line} is not a number under the given --decimal-mark")),
            None => create_number(mark),
        };
    }
    let Some(line) = stats.first_separator_line else {
        return match stats.first_identifier_line {
            Some(line) => create_error(line, "a cell of the form 12e3 is either a number or an identifier"),
            None => create_number(Point),
        };
    };
    if let (Some(point_line), Some(comma_line)) = (stats.point.first_invalid_line, stats.comma.first_invalid_line) {
        return create_text(format!("line {point_line} needs a decimal comma, and line {comma_line} a decimal point"));
    }
    let is_determined = |mark| {
        (stats.requires_mark(mark) || format.default_mark == Some(mark) && stats.allows_mark(mark))
            && (mark == Point || format.allows_decimal_comma)
    };
    match [Point, Comma].into_iter().find(|&mark| is_determined(mark)) {
        Some(mark) => create_number(mark),
        None if stats.requires_mark(Comma) => {
            create_error(line, "its comma is either a decimal mark or part of a text")
        }
        None if stats.allows_mark(Point) || stats.allows_mark(Comma) => {
            create_error(line, "its separator is either a decimal mark or a thousands separator")
        }
        // Telephone numbers and IP addresses also consist of groups of three digits.
        None => create_text(format!("line {line} has digit groups and no fraction; --decimal-mark makes it numbers")),
    }
}

pub(super) struct Column {
    /// The index of this column's cell in a row.
    pub index: usize,
    /// The name as a JSON string, followed by a colon.
    pub json_key: Vec<u8>,
    pub column_type: ColumnType,
}

impl Column {
    pub fn new_text(index: usize, name: &str) -> Self {
        let mut json_key = Vec::new();
        write_string(name, &mut json_key);
        json_key.push(b':');
        Self { index, json_key, column_type: ColumnType::Text }
    }

    /// Infers the type from `stats`, and appends to `notes` where the result may be unexpected.
    pub fn infer(
        index: usize,
        name: &str,
        stats: &ColumnStats,
        format: NumberFormat,
        notes: &mut Vec<String>,
    ) -> Result<Self, ReadError> {
        let (column_type, text_reason) = infer_type(name, stats, format)?;
        notes.extend(text_reason.map(|reason| format!("column {name:?} is text, because {reason}")));
        if let (ColumnType::Text, Some(line)) = (column_type, stats.first_na_line) {
            notes.push(format!("column {name:?} keeps NA as text, first on line {line}; --null NA makes it null"));
        }
        Ok(Self { column_type, ..Self::new_text(index, name) })
    }

    /// For a column that is known to have numbers: infers only their decimal mark.
    pub fn infer_number(
        index: usize,
        name: &str,
        stats: &ColumnStats,
        format: NumberFormat,
        notes: &mut Vec<String>,
    ) -> Result<Self, ReadError> {
        let stats = ColumnStats {
            number_count: stats.number_count.max(1),
            first_non_number_line: None,
            first_identifier_line: None,
            first_na_line: None,
            ..*stats
        };
        Self::infer(index, name, &stats, format, notes)
    }

    /// Appends this column's key and its value in `cells` to `out`.
    pub fn write_member(&self, cells: &[&str], null_markers: &[String], out: &mut Vec<u8>) {
        out.extend_from_slice(&self.json_key);
        let Some(cell) = cells.get(self.index).filter(|cell| !is_null(cell, null_markers)) else {
            return out.extend_from_slice(b"null");
        };
        // In a column of numbers or booleans, a cell that does not parse is a default null marker.
        match self.column_type {
            ColumnType::Number(mark) => match Number::parse(cell.trim(), mark) {
                Some(number) => number.write_json(out),
                None => out.extend_from_slice(b"null"),
            },
            ColumnType::Boolean => out.extend_from_slice(parse_boolean(cell.trim()).unwrap_or("null").as_bytes()),
            ColumnType::Text if cell.contains('\r') => write_string(&cell.replace("\r\n", "\n"), out),
            ColumnType::Text => write_string(cell, out),
        }
    }
}

pub(super) fn write_string(text: &str, out: &mut Vec<u8>) {
    serde_json::to_writer(out, text).expect("writing to a Vec cannot fail");
}
