//! Writes the cells of a column as the schema's field of that name needs them.

use catchment_schema::{FieldSummary, FieldType};
use serde::de::IgnoredAny;

use super::column::{Column, ColumnType, is_default_null_marker, is_null, parse_boolean, write_string};
use super::number::Number;

pub(super) struct TypedColumn {
    column: Column,
    field_type: FieldType,
    is_nullable: bool,
}

impl TypedColumn {
    pub fn new(column: Column, field: &FieldSummary) -> Self {
        Self { column, field_type: field.field_type, is_nullable: field.is_nullable }
    }

    /// Appends this column's key and its value in `cells` to `out`. Returns `false` if the field is left to its default.
    ///
    /// A cell that does not have the field's type is written as a string, so that the encoder reports its line.
    pub fn write_member(&self, cells: &[&str], null_markers: &[String], out: &mut Vec<u8>) -> bool {
        let cell = cells.get(self.column.index).copied().unwrap_or_default();
        let (text, is_typed) = (cell.trim(), !matches!(self.field_type, FieldType::Text | FieldType::Other));
        let is_null = is_null(cell, null_markers) || (self.is_nullable && is_typed && is_default_null_marker(text));
        if is_null && !self.is_nullable && !(cell.is_empty() && self.field_type == FieldType::Text) {
            return false;
        }
        if !is_typed && !is_null {
            self.column.write_member(cells, null_markers, out);
            return true;
        }
        out.extend_from_slice(&self.column.json_key);
        match (self.field_type, self.column.column_type) {
            _ if is_null && self.is_nullable => out.extend_from_slice(b"null"),
            (FieldType::Number, ColumnType::Number(mark)) if let Some(number) = Number::parse(text, mark) => {
                number.write_json(out);
            }
            (FieldType::Number, _) if let Ok(integer) = text.parse::<i128>() => out.extend(integer.to_string().bytes()),
            (FieldType::Boolean, _) if let Some(literal) = parse_boolean(text).or_else(|| parse_bit(text)) => {
                out.extend_from_slice(literal.as_bytes());
            }
            (FieldType::Container, _) if serde_json::from_str::<IgnoredAny>(text).is_ok() => {
                out.extend_from_slice(text.as_bytes());
            }
            _ => write_string(cell, out),
        }
        true
    }
}

fn parse_bit(text: &str) -> Option<&'static str> {
    match text {
        "0" => Some("false"),
        "1" => Some("true"),
        _ => None,
    }
}
