//! Classifies a failed call by what can have caused it.

use std::error::Error as _;
use std::time::Duration;

use tokio_postgres::error::{DbError, SqlState};

/// Names for common SQLSTATEs, and then for their classes. The server's own message may quote the record.
const CONDITION_NAMES: &[(&str, &str)] = &[
    ("22001", "value too long"),
    ("22003", "numeric value out of range"),
    ("22P02", "invalid text representation"),
    ("23502", "not-null violation"),
    ("23503", "foreign key violation"),
    ("23505", "unique violation"),
    ("23514", "check violation"),
    ("23P01", "exclusion violation"),
    ("25006", "read-only transaction"),
    ("40P01", "deadlock"),
    ("42501", "insufficient privilege"),
    ("42P10", "no unique constraint matches ON CONFLICT"),
    ("53100", "disk full"),
    ("55P03", "lock not available"),
    ("57014", "query canceled"),
    ("08", "connection exception"),
    ("21", "cardinality violation"),
    ("22", "data exception"),
    ("23", "integrity constraint violation"),
    ("26", "unknown prepared statement"),
    ("40", "transaction rollback"),
    ("42", "syntax error or access rule violation"),
    ("53", "insufficient resources"),
    ("54", "program limit exceeded"),
    ("57", "operator intervention"),
    ("58", "system error"),
    ("P0", "PL/pgSQL error"),
    ("XX", "internal error"),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorClass {
    /// The arguments are the cause, and another attempt would fail too.
    Rejected,
    /// Either some arguments are the cause, or every call fails, as with a missing privilege.
    Denied,
    /// Another attempt may succeed. Some arguments may be the cause, as with a locked row.
    Transient,
    /// Like [`Self::Transient`], where the client's timeout has expired.
    Timeout,
    /// The result is larger than the limit.
    TooLarge,
    /// No arguments can be the cause: there is no connection, or the server cannot run the statement at all.
    Unavailable,
}

#[derive(Clone, Debug)]
pub struct Error {
    pub class: ErrorClass,
    pub sqlstate: Option<SqlState>,
    /// It quotes no argument, and no part of the DSN that may be a password.
    pub summary: String,
    /// The server's text, where `summary` leaves it out because it may quote an argument.
    pub server_message: Option<String>,
}

impl Error {
    pub(crate) fn new(class: ErrorClass, summary: String) -> Self {
        Self { class, sqlstate: None, summary, server_message: None }
    }

    pub(crate) fn rejected(summary: String) -> Self {
        Self::new(ErrorClass::Rejected, summary)
    }

    pub(crate) fn unavailable(summary: String) -> Self {
        Self::new(ErrorClass::Unavailable, summary)
    }

    pub(crate) fn from_timeout(timeout: Duration) -> Self {
        Self::new(ErrorClass::Timeout, format!("the statement timed out after {timeout:?}"))
    }

    /// A failure of a request that has no arguments, such as connecting or preparing.
    pub(crate) fn from_setup(context: &str, error: &tokio_postgres::Error) -> Self {
        let reason = match (error.as_db_error(), error.source()) {
            (Some(error), _) => format!("{} (SQLSTATE {})", error.message(), error.code().code()),
            (None, Some(source)) => source.to_string(),
            (None, None) => error.to_string(),
        };
        let context = if error.is_closed() { "lost the connection to PostgreSQL" } else { context };
        let help = if reason.contains("UnknownIssuer") { "; give its authority in the DSN's sslrootcert" } else { "" };
        Self { sqlstate: error.code().cloned(), ..Self::unavailable(format!("{context}: {reason}{help}")) }
    }

    /// A failure of a statement that has `argument_count` parameters for each row.
    pub(crate) fn from_execution(error: &tokio_postgres::Error, argument_count: usize) -> Self {
        if let Some(error) = error.as_db_error() {
            return Self::from_server(error, argument_count);
        }
        match error.source().and_then(|source| source.downcast_ref::<EncodeError>()) {
            Some(EncodeError(reason)) => Self::rejected(reason.clone()),
            None => Self::from_setup("lost the connection to PostgreSQL", error),
        }
    }

    /// The error of a statement that the server has failed with the SQLSTATE `code`.
    pub fn from_sqlstate(code: &str) -> Self {
        let name = CONDITION_NAMES.iter().find(|(prefix, _)| code.starts_with(prefix));
        let mut summary = format!("PostgreSQL returned SQLSTATE {code}");
        summary.extend(name.map(|(_, name)| format!(" ({name})")));
        Self { sqlstate: Some(SqlState::from_code(code)), ..Self::new(classify_sqlstate(code), summary) }
    }

    fn from_server(error: &DbError, argument_count: usize) -> Self {
        let mut result = Self::from_sqlstate(error.code().code());
        result.summary.extend(error.constraint().map(|name| format!(", constraint {name:?}")));
        result.summary.extend(error.column().map(|name| format!(", column {name:?}")));
        let index = find_parameter_index(error).and_then(|index| index.checked_rem(argument_count));
        result.summary.extend(index.map(|index| format!(", argument {}", index + 1)));
        Self { server_message: Some(error.message().to_owned()), ..result }
    }

    pub fn get_sqlstate(&self) -> Option<&str> {
        self.sqlstate.as_ref().map(SqlState::code)
    }
}

/// Why an argument does not fit its parameter's type. It does not quote the value.
#[derive(Debug)]
pub(crate) struct EncodeError(pub String);

impl std::fmt::Display for EncodeError {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl std::error::Error for EncodeError {}

/// The zero-based index of the parameter that the server could not parse.
fn find_parameter_index(error: &DbError) -> Option<usize> {
    let rest = error.where_()?.lines().find_map(|line| line.strip_prefix("unnamed portal parameter $"))?;
    rest.split(' ').next()?.parse::<usize>().ok()?.checked_sub(1)
}

fn classify_sqlstate(code: &str) -> ErrorClass {
    match (code.get(..2).unwrap_or_default(), code) {
        (_, "57014") => ErrorClass::Transient,
        // A server that has become a replica gives 25006. A pooler that has lost a prepared statement gives class 26.
        ("08" | "26" | "57" | "58", _) | (_, "25006" | "25P03" | "53100" | "53300") => ErrorClass::Unavailable,
        ("40" | "53" | "55" | "XX", _) => ErrorClass::Transient,
        // Class HV is a foreign server's failure, and 2200H an exhausted sequence.
        ("0A" | "25" | "28" | "2D" | "3D" | "3F" | "42" | "HV", _) | (_, "2200H") => ErrorClass::Denied,
        _ => ErrorClass::Rejected,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_that_every_row_would_get_is_not_taken_for_a_bad_row() {
        let classes = ["22003", "23505", "2200H", "HV00N"].map(classify_sqlstate);
        assert_eq!(classes, [ErrorClass::Rejected, ErrorClass::Rejected, ErrorClass::Denied, ErrorClass::Denied]);
    }
}
