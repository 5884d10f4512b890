//! CSV and TSV: each row below the header becomes a JSON object.

mod column;
mod delimiter;
mod header;
mod number;
mod row;
mod typed_column;

use std::collections::HashMap;
use std::io::BufRead;

use catchment_schema::{FieldSummary, FieldType};

use self::column::{Column, ColumnStats, NumberFormat, is_default_null_marker};
use self::delimiter::Sample;
use self::header::Header;
use self::row::{Row, RowReader};
use self::typed_column::TypedColumn;
use crate::error::ReadError;
use crate::head::Head;
use crate::options::TableOptions;
use crate::reader::RecordReader;

/// Whether text of unknown format is a table: at least two rows, with the same number of cells and more than one.
pub(crate) fn is_table(head: &Head) -> Result<bool, ReadError> {
    let samples = Sample::split_by_each_delimiter(head, 1);
    let mut tables = samples.iter().filter(|sample| sample.has_columns() && sample.rows.len() > 1).peekable();
    let Some(first_line) = tables.peek().map(|sample| sample.rows[0].line) else { return Ok(false) };
    if tables.any(|sample| sample.is_rectangular()) || delimiter::parse_sep_line(head).is_some() {
        return Ok(true);
    }
    let cause = "the format is ambiguous: the lines contain delimiters, but have different numbers of cells";
    Err(ReadError::at(first_line, cause, "pass --format csv, or --format jsonl to send each line as it is"))
}

/// The layout and the column types of a table.
pub(crate) struct Table {
    delimiter: u8,
    header: Header,
    columns: Vec<Column>,
    /// Those that the schema has a field for.
    typed_columns: Vec<TypedColumn>,
    null_markers: Vec<String>,
    pub notes: Vec<String>,
}

/// Counts the rows to which one note applies.
#[derive(Default)]
struct RowCounter {
    row_count: u64,
    first_line: Option<u64>,
}

impl RowCounter {
    fn add_row(&mut self, line: u64) {
        self.first_line.get_or_insert(line);
        self.row_count += 1;
    }

    fn format_note(&self, message: &str) -> Option<String> {
        self.first_line.map(|line| match self.row_count {
            1 => format!("line {line}: {message}"),
            row_count => format!("line {line} and {} more: {message}", row_count - 1),
        })
    }
}

impl Table {
    /// Reads all of `text`, validates each row, and infers the types of the columns that `fields` does not decide.
    pub fn infer(
        head: &Head,
        text: impl BufRead,
        options: &TableOptions,
        fields: &[FieldSummary],
        max_record_bytes: usize,
    ) -> Result<Self, ReadError> {
        let sample = delimiter::detect_delimiter(head, options)?;
        let mut notes = Vec::new();
        let header = header::find_header(&sample, options, &mut notes)?;
        let null_markers = options.null_markers.clone();
        let mut table = Self {
            delimiter: sample.delimiter,
            header,
            columns: Vec::new(),
            typed_columns: Vec::new(),
            null_markers,
            notes,
        };
        let stats = table.scan_rows(text, options, max_record_bytes)?;
        table.add_columns(&stats, options, fields)?;
        Ok(table)
    }

    fn scan_rows(
        &mut self,
        text: impl BufRead,
        options: &TableOptions,
        max_record_bytes: usize,
    ) -> Result<Vec<ColumnStats>, ReadError> {
        let mut stats = vec![ColumnStats::default(); self.header.names.len()];
        let required_width = self.header.names.iter().rposition(Option::is_some).map_or(0, |index| index + 1);
        let [mut empty_rows, mut short_rows, mut total_rows, mut marker_rows] = <[RowCounter; 4]>::default();
        let (mut reader, mut row) = (self.open_rows(text, max_record_bytes)?, Row::default());
        while reader.read_row(&mut row)? {
            if row.is_only_delimiters() {
                empty_rows.add_row(row.line);
                continue;
            }
            self.header.reject_repeat(&row)?;
            let cells = row.parse_cells()?;
            let create_width_error = |help: &str| {
                let cause = format!("the row has {} cells, but the header has {}", cells.len(), stats.len());
                ReadError::at(row.line, cause, help)
            };
            if cells.iter().skip(stats.len()).any(|cell| !cell.is_empty()) {
                return Err(create_width_error(&format!(
                    "put quotes around a cell that contains {:?}; if line {} is not the header, pass --header-line",
                    char::from(self.delimiter),
                    self.header.line,
                )));
            }
            if cells.len() < required_width {
                if row.is_unterminated && short_rows.row_count == 0 && !options.allow_truncated {
                    return Err(create_width_error(
                        "the file may be truncated; if it is complete, pass --allow-truncated",
                    ));
                }
                short_rows.add_row(row.line);
            }
            if is_total_label(cells[0]) {
                total_rows.add_row(row.line);
            }
            if cells.len() > 1 && cells.iter().all(|cell| is_default_null_marker(cell)) {
                marker_rows.add_row(row.line);
            }
            for (column, cell) in stats.iter_mut().zip(cells) {
                column.add_cell(cell, row.line, &self.null_markers);
            }
        }
        let notes = [
            empty_rows.format_note("skipped as blank, because it contains only delimiters"),
            short_rows.format_note("fewer cells than the header, so the last fields are null"),
            total_rows.format_note("labelled as a total, and sent as a record like every other row"),
            marker_rows.format_note("only empty cells and null markers, and sent as a record like every other row"),
        ];
        self.notes.extend(notes.into_iter().flatten());
        Ok(stats)
    }

    fn add_columns(
        &mut self,
        stats: &[ColumnStats],
        options: &TableOptions,
        fields: &[FieldSummary],
    ) -> Result<(), ReadError> {
        let fields: HashMap<_, _> = fields.iter().map(|field| (&field.name, field)).collect();
        let names = self.header.create_unique_names();
        if let Some(unknown) = options.text_columns.iter().find(|name| !names.is_empty() && !names.contains(name)) {
            let cause = format!("--text-column names {unknown:?}, which is not a column");
            return Err(ReadError::at(self.header.line, cause, "give the name exactly as the header has it"));
        }
        let is_text = |name: &String| {
            options.text_columns.contains(name) || fields.get(name).is_some_and(|it| it.field_type == FieldType::Text)
        };
        let inferred_stats = stats.iter().zip(&names).filter(|(_, name)| !is_text(name));
        let number_format = NumberFormat::new(options.decimal_mark, self.delimiter, inferred_stats.map(|pair| pair.0));
        for (index, (name, stats)) in names.iter().zip(stats).enumerate() {
            match &self.header.names[index] {
                None if !stats.has_text => continue,
                None if self.header.is_inferred && index > 0 => return Err(self.header.create_unnamed_error(index)),
                Some(given) if given == name => {}
                _ => self.notes.push(format!("column {} has no unique name, so it is called {name:?}", index + 1)),
            }
            let field = fields.get(name);
            let column = match field.map(|field| field.field_type) {
                _ if is_text(name) => Column::new_text(index, name),
                Some(FieldType::Boolean | FieldType::Container) => Column::new_text(index, name),
                Some(FieldType::Number) => Column::infer_number(index, name, stats, number_format, &mut self.notes)?,
                _ => Column::infer(index, name, stats, number_format, &mut self.notes)?,
            };
            match field {
                Some(field) => self.typed_columns.push(TypedColumn::new(column, field)),
                None => self.columns.push(column),
            }
        }
        Ok(())
    }

    fn open_rows<R: BufRead>(&self, text: R, max_record_bytes: usize) -> Result<RowReader<R>, ReadError> {
        let mut reader = RowReader::new(text, self.delimiter, max_record_bytes);
        reader.skip_to_line(self.header.line)?;
        if self.header.row.is_some() {
            reader.read_row(&mut Row::default())?;
        }
        Ok(reader)
    }

    pub fn open_records<R: BufRead>(&self, text: R, max_record_bytes: usize) -> Result<TableReader<'_, R>, ReadError> {
        Ok(TableReader { table: self, rows: self.open_rows(text, max_record_bytes)?, row: Row::default() })
    }
}

/// Only causes a note: such a row may be a record, so it is sent.
fn is_total_label(cell: &str) -> bool {
    let label = cell.trim_end_matches(':');
    ["total", "totals", "grand total"].iter().any(|total| label.eq_ignore_ascii_case(total))
}

pub(crate) struct TableReader<'a, R> {
    table: &'a Table,
    rows: RowReader<R>,
    row: Row,
}

impl<R: BufRead> RecordReader for TableReader<'_, R> {
    fn read_record(&mut self, value: &mut Vec<u8>) -> Result<Option<u64>, ReadError> {
        while self.rows.read_row(&mut self.row)? {
            if self.row.is_only_delimiters() {
                continue;
            }
            let cells = self.row.parse_cells()?;
            value.clear();
            value.push(b'{');
            for column in &self.table.typed_columns {
                if column.write_member(&cells, &self.table.null_markers, value) {
                    value.push(b',');
                }
            }
            for column in &self.table.columns {
                column.write_member(&cells, &self.table.null_markers, value);
                value.push(b',');
            }
            value.pop_if(|last| *last == b',');
            value.push(b'}');
            return Ok(Some(self.row.line));
        }
        Ok(None)
    }
}
