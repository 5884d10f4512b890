//! Writes JSON objects as a table with aligned columns.

use std::borrow::Cow;
use std::io::{self, Write};

use catchment_processors::{Arena, Value};
use catchment_triage::text::escape_control_characters;
use indexmap::IndexMap;
use unicode_truncate::UnicodeTruncateStr;
use unicode_width::UnicodeWidthStr;

use crate::output::counted;

/// In terminal columns.
const MAX_CELL_WIDTH: usize = 120;
/// Applies where the columns come from the rows, which may each have other fields.
const MAX_INFERRED_COLUMN_COUNT: usize = 1000;
const NULL_TEXT: &str = "NULL";

struct Cell<'a> {
    text: Cow<'a, str>,
    width: usize,
    is_truncated: bool,
}

impl<'a> Cell<'a> {
    fn from_text(text: &'a str) -> Self {
        let text = escape_control_characters(text);
        let width = if text.is_ascii() { text.len() } else { text.width() };
        if width <= MAX_CELL_WIDTH {
            return Self { text, width, is_truncated: false };
        }
        let (prefix, prefix_width) = text.unicode_truncate(MAX_CELL_WIDTH - 1);
        Self { text: format!("{prefix}…").into(), width: prefix_width + 1, is_truncated: true }
    }

    /// A string is shown without quotes, and any other value but null as JSON.
    fn from_value(value: Value<'a>, arena: &'a Arena) -> Self {
        let json = || str::from_utf8(value.to_json(arena).ok()?).ok();
        Self::from_text(if value.is_absent() { NULL_TEXT } else { value.as_str().or_else(json).unwrap_or("?") })
    }
}

struct Column {
    width: usize,
    /// Whether all values are numbers or null. They are then aligned to the right.
    is_numeric: bool,
    /// The number of rows that have the field.
    value_count: usize,
}

impl Column {
    fn new(name: &str) -> Self {
        Self { width: Cell::from_text(name).width, is_numeric: true, value_count: 0 }
    }
}

#[derive(Default)]
struct Layout {
    columns: IndexMap<String, Column>,
    has_omitted_columns: bool,
    truncated_count: u64,
}

fn iter_fields<'a>(row: &'a [u8], arena: &'a Arena) -> impl Iterator<Item = (&'a str, Value<'a>)> {
    Value::parse_json(arena, row).ok().and_then(Value::as_object).unwrap_or_default().iter()
}

impl Layout {
    fn measure_rows(column_names: Option<&[String]>, rows: &[Vec<u8>]) -> Self {
        let columns = column_names.into_iter().flatten().map(|name| (name.clone(), Column::new(name))).collect();
        let (mut layout, mut arena) = (Self { columns, ..Self::default() }, Arena::new());
        for row in rows {
            arena.reset();
            for (name, value) in iter_fields(row, &arena) {
                if column_names.is_none() && !layout.columns.contains_key(name) {
                    match layout.columns.len() < MAX_INFERRED_COLUMN_COUNT {
                        true => _ = layout.columns.insert(name.to_owned(), Column::new(name)),
                        false => layout.has_omitted_columns = true,
                    }
                }
                let Some(column) = layout.columns.get_mut(name) else { continue };
                let cell = Cell::from_value(value, &arena);
                column.width = column.width.max(cell.width);
                column.is_numeric &= value.is_number() || value.is_absent();
                column.value_count += 1;
                layout.truncated_count += u64::from(cell.is_truncated);
            }
        }
        for column in layout.columns.values_mut().filter(|column| column.value_count < rows.len()) {
            column.width = column.width.max(NULL_TEXT.len());
        }
        layout
    }

    fn write_cells<'a>(&self, out: &mut impl Write, cells: impl Iterator<Item = Cell<'a>>) -> io::Result<()> {
        let (mut line, mut padding) = (String::new(), 0);
        for (cell, column) in cells.zip(self.columns.values()) {
            let unused_width = column.width.saturating_sub(cell.width);
            let (left_width, right_width) = if column.is_numeric { (unused_width, 0) } else { (0, unused_width) };
            line.extend(std::iter::repeat_n(' ', padding + left_width));
            line.push_str(&cell.text);
            padding = right_width + 2;
        }
        line.push('\n');
        out.write_all(line.as_bytes())
    }
}

/// Without `column_names`, the columns are the fields of `rows`, in order of appearance.
pub fn write_table(out: &mut impl Write, column_names: Option<&[String]>, rows: &[Vec<u8>]) -> io::Result<()> {
    let layout = Layout::measure_rows(column_names, rows);
    if !layout.columns.is_empty() {
        layout.write_cells(out, layout.columns.keys().map(|name| Cell::from_text(name)))?;
        let rule = "-".repeat(MAX_CELL_WIDTH);
        layout.write_cells(out, layout.columns.values().map(|column| Cell::from_text(&rule[..column.width])))?;
        let mut arena = Arena::new();
        for row in rows {
            arena.reset();
            let values = arena.bump().alloc_slice_fill_copy(layout.columns.len(), Value::Null);
            for (name, value) in iter_fields(row, &arena) {
                layout.columns.get_index_of(name).into_iter().for_each(|index| values[index] = value);
            }
            layout.write_cells(out, values.iter().map(|value| Cell::from_value(*value, &arena)))?;
        }
    }
    let mut notes = vec![counted(rows.len() as u64, "row")];
    if layout.truncated_count > 0 {
        notes.push(format!("{} truncated to {MAX_CELL_WIDTH} characters", counted(layout.truncated_count, "cell")));
    }
    if layout.has_omitted_columns {
        notes.push(format!("only the first {MAX_INFERRED_COLUMN_COUNT} columns are shown"));
    }
    if notes.len() > 1 {
        notes.push("--json prints everything".to_owned());
    }
    writeln!(out, "({})", notes.join("; "))
}
