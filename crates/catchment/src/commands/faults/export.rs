//! Rows as JSON Lines or CSV, in which records' text is never more than text.

use std::io::{self, Write};

use catchment_triage::text::escape_control_characters;
use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;

/// Includes the apostrophe that escapes the others, so that escaping is reversible.
const FORMULA_STARTS: &str = "=+-@＝＋－＠'";

pub fn format_time(milliseconds: i64) -> String {
    Timestamp::from_millisecond(milliseconds).map_or_else(|_| milliseconds.to_string(), |time| format!("{time:.3}"))
}

/// JSON itself lets through some characters that a terminal acts on.
pub fn write_line(out: &mut impl Write, row: &impl Serialize) -> io::Result<()> {
    writeln!(out, "{}", escape_control_characters(&serde_json::to_string(row)?))
}

pub fn write_header(out: &mut impl Write, columns: &[&str]) -> io::Result<()> {
    write!(out, "{}\r\n", columns.join(","))
}

/// Writes these fields of an object.
pub fn write_row(out: &mut impl Write, columns: &[&str], row: &Value) -> io::Result<()> {
    write!(out, "{}\r\n", columns.iter().map(|column| format_cell(&row[column])).collect::<Vec<_>>().join(","))
}

fn format_cell(value: &Value) -> String {
    let text = match value {
        Value::Null => return String::new(),
        Value::Number(number) => return number.to_string(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    };
    let is_formula = text.starts_with(|first: char| first.is_whitespace() || FORMULA_STARTS.contains(first));
    let mut cell = String::from(if is_formula || is_convertible(&text) { "\"'" } else { "\"" });
    // Where lists are separated by semicolons, a spreadsheet ignores these quotes, and begins a cell at each break.
    for (index, piece) in text.split_inclusive([';', '\n', '\t']).enumerate() {
        if index > 0 && piece.trim_start_matches('"').starts_with(|first| FORMULA_STARTS.contains(first)) {
            cell.push('\'');
        }
        let plain = piece.trim_end_matches(['\n', '\t']);
        cell.extend([&*escape_control_characters(plain).replace('"', "\"\""), &piece[plain.len()..]]);
    }
    cell + "\""
}

/// Whether a spreadsheet may take text for a number, a date or a boolean, and so change it.
fn is_convertible(text: &str) -> bool {
    const MONTHS: &str = "january february march april may june july august september october november december";
    let is_word = |word: &str| {
        let word = word.to_ascii_lowercase();
        matches!(&*word, "" | "e" | "am" | "pm")
            || (word.len() > 2 && MONTHS.split(' ').any(|it| it.starts_with(&word)))
    };
    let is_numeric = |it: char| it.is_ascii_digit() || " .,:/%()$€£¥+-".contains(it);
    ["true", "false"].iter().any(|boolean| text.eq_ignore_ascii_case(boolean))
        || (text.split(is_numeric).all(is_word) && text.contains(|it: char| it.is_ascii_digit()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_part_of_a_cell_is_run_or_converted() {
        for (text, expected) in [
            ("a;=1+1;b", "a;'=1+1;b"),
            ("a\n@SUM(1)\t-2", "a\n'@SUM(1)\t'-2"),
            ("a;\"=1", "a;'\"\"=1"),
            ("a;'b; c", "a;''b; c"),
            ("SEPT2", "'SEPT2"),
            ("1-Mar", "'1-Mar"),
            ("10:30 PM", "'10:30 PM"),
            ("€5", "'€5"),
            ("1e5", "'1e5"),
            ("true", "'true"),
            ("may", "may"),
            ("market 5", "market 5"),
            ("2027-01-02T14:00:00.000Z", "2027-01-02T14:00:00.000Z"),
        ] {
            assert_eq!(format_cell(&text.into()), format!("\"{expected}\""));
        }
    }
}
