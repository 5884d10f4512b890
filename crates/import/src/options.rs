//! The settings that override detection. Error messages refer to them by their command-line flags.

use std::num::NonZeroU64;
use std::str::FromStr;

use catchment_schema::FieldSummary;

/// How to read a file.
#[derive(Clone, Debug)]
pub struct Options {
    /// If `None`, the format is detected from the file's extension, else from its content.
    pub format: Option<Format>,
    /// The dotted path of the field that is each record's key.
    pub key: Option<String>,
    /// The limit on a record's key and value together.
    pub max_record_bytes: usize,
    pub table: TableOptions,
    /// The fields of the records' schema. A table's columns of these names take their types.
    pub fields: Vec<FieldSummary>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            format: None,
            key: None,
            max_record_bytes: 1024 * 1024,
            table: TableOptions::default(),
            fields: Vec::new(),
        }
    }
}

/// How to read CSV and TSV. Other formats ignore these.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TableOptions {
    pub delimiter: Option<Delimiter>,
    /// The line on which the header begins. Earlier lines are skipped, and every later row is a record.
    pub header_line: Option<NonZeroU64>,
    /// The column names of a file that has no header. If it is not empty, `header_line` is ignored.
    pub column_names: Vec<String>,
    pub decimal_mark: Option<DecimalMark>,
    /// Cell texts that are null in every column, including text columns.
    pub null_markers: Vec<String>,
    /// The names of columns that are text whatever their cells contain.
    pub text_columns: Vec<String>,
    /// Accepts a last row that has too few cells and no line terminator.
    pub allow_truncated: bool,
}

/// How a file is split into records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// Each line is a record, valid JSON or not.
    JsonLines,
    /// Valid JSON in any layout: each element of an array is a record, and so is each other value.
    Json,
    /// A table that is delimited by commas, semicolons, tabs or vertical bars.
    Csv,
    /// A table that is delimited by tabs.
    Tsv,
}

impl FromStr for Format {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        match name.to_ascii_lowercase().as_str() {
            "jsonl" | "ndjson" => Ok(Self::JsonLines),
            "json" => Ok(Self::Json),
            "csv" => Ok(Self::Csv),
            "tsv" => Ok(Self::Tsv),
            _ => Err(format!("unknown format {name:?}: use jsonl, json, csv or tsv")),
        }
    }
}

/// The ASCII character between a table's cells.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Delimiter(pub(crate) u8);

impl FromStr for Delimiter {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.as_bytes() {
            b"tab" | br"\t" => Ok(Self(b'\t')),
            &[byte] if !b"\"\r\n".contains(&byte) => Ok(Self(byte)),
            _ => Err(format!("invalid delimiter {text:?}: use `tab`, or one ASCII character except a quote, CR or LF")),
        }
    }
}

/// The character before a number's fraction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DecimalMark {
    Point,
    Comma,
}

impl FromStr for DecimalMark {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        match name {
            "point" | "." => Ok(Self::Point),
            "comma" | "," => Ok(Self::Comma),
            _ => Err(format!("unknown decimal mark {name:?}: use point or comma")),
        }
    }
}
