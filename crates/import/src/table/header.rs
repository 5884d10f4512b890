//! Finds the header of a table. A header that may be a title or a record is an error.

use std::collections::{HashMap, HashSet};

use super::column::{is_default_null_marker, parse_boolean};
use super::delimiter::Sample;
use super::row::Row;
use crate::error::ReadError;
use crate::options::TableOptions;

const MAX_COLUMNS: usize = 20_000;

pub(super) struct Header {
    /// The line on which the table begins.
    pub line: u64,
    /// `None` if the file has no header row.
    pub row: Option<Row>,
    /// `None` for an empty cell.
    pub names: Vec<Option<String>>,
    /// Whether neither `--header-line` nor `--columns` was given.
    pub is_inferred: bool,
}

/// Appends a note to `notes` if it skips a title.
pub(super) fn find_header(
    sample: &Sample,
    options: &TableOptions,
    notes: &mut Vec<String>,
) -> Result<Header, ReadError> {
    let line = sample.first_line;
    if !options.column_names.is_empty() {
        return Ok(Header { line, row: None, names: convert_names(&options.column_names), is_inferred: false });
    }
    let is_inferred = options.header_line.is_none();
    let title_count = match (sample.rows.first(), &sample.error) {
        (None, Some(error)) => return Err(error.clone()),
        (None, None) if is_inferred => return Ok(Header { line, row: None, names: Vec::new(), is_inferred }),
        (Some(_), _) if is_inferred => count_title_rows(&sample.rows)?,
        (Some(row), _) if row.line == line => 0,
        _ => {
            let cause = "--header-line names a line that is blank, or too far into the file";
            return Err(ReadError::at(line, cause, "give the line that has the column names, counting from 1"));
        }
    };
    let row = &sample.rows[title_count];
    if row.width() > MAX_COLUMNS {
        let cause = format!("the table has more than {MAX_COLUMNS} columns");
        return Err(ReadError::at(row.line, cause, "if this is not a table, pass --format"));
    }
    let cells = row.parse_cells()?;
    if is_inferred && let Some(index) = cells.iter().position(|cell| is_typed_value(cell)) {
        let cause = format!("the header is ambiguous: cell {} is a number, a date or a boolean", index + 1);
        let help = format!("pass --header-line {} if these are column names, or --columns if there are none", row.line);
        return Err(ReadError::at(row.line, cause, help));
    }
    if title_count > 0 {
        notes.push(format!("line {} is the header, and the lines above it are skipped as a title", row.line));
    }
    Ok(Header { line: row.line, row: Some(row.clone()), names: convert_names(&cells), is_inferred })
}

fn convert_names(cells: &[impl AsRef<str>]) -> Vec<Option<String>> {
    let names = cells.iter().map(|cell| cell.as_ref().trim().replace("\r\n", "\n"));
    names.map(|name| Some(name).filter(|name| !name.is_empty())).collect()
}

/// Whether `cell` is a boolean, or has digits and no word, as a number, a date or a timestamp does.
fn is_typed_value(cell: &str) -> bool {
    let cell = cell.trim();
    let is_numeric = cell.contains(char::is_numeric)
        && !cell.starts_with(char::is_alphabetic)
        && !cell.contains(|character: char| character.is_alphabetic() && !"eETZ".contains(character));
    is_numeric || parse_boolean(cell).is_some()
}

/// Whether only the first cell of `row` is non-empty.
fn is_single_cell(row: &Row) -> bool {
    row.iter_fields().skip(1).all(|field| field.trim_ascii().is_empty())
}

/// Returns the number of title rows at the start of `rows`.
///
/// Rows of one cell above wider rows are either a title, or a header and records of a table with missing names or
/// quotes. They are a title only if a row of names follows them, and either there are several that all start with `# `
/// or two of three further indications hold. If a name starts with a space, all three must hold.
fn count_title_rows(rows: &[Row]) -> Result<usize, ReadError> {
    let (titles, table) = rows.split_at(rows.iter().take_while(|row| is_single_cell(row)).count());
    let ([first_title, ..], [header, records @ ..]) = (titles, table) else { return Ok(0) };
    let names = header.parse_cells()?;
    let records: Vec<_> = records.iter().filter_map(|row| row.parse_cells().ok()).collect();

    let is_name = |cell: &&str| cell.is_empty() || !(is_typed_value(cell) || is_default_null_marker(cell));
    let all_start_with = |prefix: &[u8]| {
        titles.iter().all(|row| row.iter_fields().next().is_some_and(|field| field.starts_with(prefix)))
    };
    let has_title_form = titles.len() == 1 || all_start_with(b"#");
    let follows_blank_row = header.line > titles[titles.len() - 1].line + 1;
    let has_typed_column = (0..names.len()).any(|index| {
        let cells = records.iter().filter_map(|cells| cells.get(index));
        let mut values = cells.filter(|cell| !is_default_null_marker(cell)).peekable();
        !names[index].is_empty() && values.peek().is_some() && values.all(|cell| is_typed_value(cell))
    });
    let indication_count = [has_title_form, follows_blank_row, has_typed_column].map(u8::from).iter().sum::<u8>();
    // A space after the delimiter suggests an unquoted text cell, such as `Smith, John`.
    let required_count = if header.iter_fields().any(|field| field.starts_with(b" ")) { 3 } else { 2 };
    // A single such row may be the header of one column, as in `# name`.
    let is_comment_block = titles.len() > 1 && all_start_with(b"# ");
    let is_title = (required_count == 2 && is_comment_block) || indication_count >= required_count;
    if is_title && !records.is_empty() && names.iter().all(is_name) {
        return Ok(titles.len());
    }
    let (first, second) = (first_title.line, header.line);
    let cause = format!("the header is ambiguous: line {first} has one cell, but this row has {}", header.width());
    let help = format!("pass --header-line {first}, or --header-line {second} to skip the lines above this one");
    Err(ReadError::at(second, cause, help))
}

impl Header {
    /// Rejects a `row` that equals an inferred header: it is either a record or the header of a concatenated file.
    pub fn reject_repeat(&self, row: &Row) -> Result<(), ReadError> {
        if self.is_inferred && row.width() > 1 && self.row.as_ref().is_some_and(|header| header.has_same_cells(row)) {
            let help = format!("remove it, or pass --header-line {} to send it as a record", self.line);
            return Err(ReadError::at(row.line, "the row repeats the header", help));
        }
        Ok(())
    }

    /// The error for a column that has values but no name, as under a title or a row of group names.
    pub fn create_unnamed_error(&self, column_index: usize) -> ReadError {
        let cause = format!("the header is ambiguous: column {} has values but no name", column_index + 1);
        let help = format!("pass --header-line {} if this is the header, or else the header's line", self.line);
        ReadError::at(self.line, cause, help)
    }

    /// Returns a distinct name for each column: `column_3` for an empty one, and `name_2` for a duplicate.
    pub fn create_unique_names(&self) -> Vec<String> {
        let mut used_names: HashSet<String> = self.names.iter().flatten().cloned().collect();
        let mut counts = HashMap::new();
        let mut unique_names = Vec::new();
        for (index, given) in self.names.iter().enumerate() {
            let base = given.clone().unwrap_or_else(|| format!("column_{}", index + 1));
            let count = counts.entry(base.clone()).or_insert(0);
            unique_names.push(loop {
                *count += 1;
                let name = if *count == 1 { base.clone() } else { format!("{base}_{count}") };
                if (*count == 1 && given.is_some()) || used_names.insert(name.clone()) {
                    break name;
                }
            });
        }
        unique_names
    }
}
