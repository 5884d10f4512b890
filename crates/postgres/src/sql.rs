//! Builds the text of statements. No part of it comes from a record.

use std::fmt::Write;
use std::sync::LazyLock;

use regex::{Captures, Regex};

/// The most parameters in one statement. The protocol counts them in 16 bits.
const MAX_PARAMETERS: usize = i16::MAX as usize;
/// Longer statements are no faster, and their plans take more of the server's memory.
const MAX_ROWS_PER_STATEMENT: usize = 128;

/// A quoted text, a comment, a placeholder or a numbered parameter. A `$` within an identifier starts none of them.
static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(?s)\b[eE]'(?:\\.|''|[^'\\])*'|'[^']*'|"[^"]*"|\B\$\$.*?\$\$|--[^\n]*|/\*.*?\*/|\?\??|\B\$(\d+)"#)
        .expect("a valid pattern")
});

/// Whether `sql` has a parameter such as `$1`, outside quotes and comments.
pub fn has_parameter(sql: &str) -> bool {
    TOKEN.captures_iter(sql).any(|token| token.get(1).is_some())
}

/// Replaces each `?` with `$1`, `$2` and so on, and `??` with `?`, except in quotes and comments.
///
/// Returns the text and the number of placeholders.
pub fn number_placeholders(sql: &str) -> (String, usize) {
    let mut count = 0;
    let numbered = TOKEN.replace_all(sql, |token: &Captures<'_>| match &token[0] {
        "?" => {
            count += 1;
            format!("${count}")
        }
        "??" => "?".to_owned(),
        quoted => quoted.to_owned(),
    });
    (numbered.into_owned(), count)
}

/// An `INSERT` for each row count that is a power of two, so that a connection prepares few statements.
pub struct InsertTemplate {
    /// The statement at index `n` inserts `2^n` rows.
    statements: Vec<String>,
}

impl InsertTemplate {
    /// `columns` must have from 1 to 32,767 items.
    pub fn new(prefix: &str, table: &str, columns: &[&str], suffix: &str) -> Self {
        let format_statement = |row_count: usize| {
            let mut sql = format!("{prefix}\nINSERT INTO {table} ({}) VALUES (", columns.join(", "));
            for index in 0..row_count * columns.len() {
                let separator = match index {
                    0 => "",
                    _ if index.is_multiple_of(columns.len()) => "),(",
                    _ => ",",
                };
                // Writing to a string cannot fail.
                let _ = write!(sql, "{separator}${}", index + 1);
            }
            format!("{sql})\n{suffix}")
        };
        let max_row_count = MAX_ROWS_PER_STATEMENT.min(MAX_PARAMETERS / columns.len());
        Self { statements: (0..=max_row_count.ilog2()).map(|exponent| format_statement(1 << exponent)).collect() }
    }

    /// The longest statement with at most `row_count` rows, which must be positive, and its number of rows.
    pub(crate) fn select_statement(&self, row_count: usize) -> (&str, usize) {
        let exponent = (row_count.ilog2() as usize).min(self.statements.len() - 1);
        (&self.statements[exponent], 1 << exponent)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn placeholders_are_numbered_outside_quotes_and_comments() {
        let sql = "a = ? AND b ?? '?''?' AND \"c?\" = E'\\'?' /* ? */ -- it's ?\nAND d = ?";
        let expected = "a = $1 AND b ? '?''?' AND \"c?\" = E'\\'?' /* ? */ -- it's ?\nAND d = $2";
        assert_eq!(number_placeholders(sql), (expected.to_owned(), 2));
    }

    #[test]
    fn a_parameter_is_found_only_outside_quotes_and_identifiers() {
        assert!(has_parameter("SET total=$2"));
        assert!(!has_parameter("SET a$1 = '$1', b = $$ $1 $$ -- $1"));
        assert_eq!(number_placeholders("a = $$?$$ AND b = ?"), ("a = $$?$$ AND b = $1".to_owned(), 1));
    }

    #[test]
    fn an_insert_stays_within_the_limit_of_parameters() {
        let narrow = InsertTemplate::new("", "t", &["a", "b"], "ON CONFLICT DO NOTHING");
        let expected = "\nINSERT INTO t (a, b) VALUES ($1,$2),($3,$4)\nON CONFLICT DO NOTHING";
        assert_eq!(narrow.select_statement(3), (expected, 2));
        assert_eq!(narrow.select_statement(5000).1, MAX_ROWS_PER_STATEMENT);
        assert_eq!(InsertTemplate::new("", "t", &["a"; 1600], "").select_statement(5000).1, 16);
    }
}
