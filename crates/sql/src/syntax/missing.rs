//! SQL that Catchment lacks, which is refused by name.

use catchment_config::Diagnostic;
use sqlparser::tokenizer::{Token, TokenWithSpan};

use super::cursor::{Cursor, is_word};
use super::to_byte_range;

const STREAMS: &str = "declare a topic with CREATE STREAM, and fill it with INSERT INTO … SELECT";
const SEND: &str = "write records with `catchment send`";
const USE_JOIN: &str = "use a join with a time bound";

/// The words that start a clause, what it is called, and the advice.
const CLAUSES: &[(&[&str], &str, &str)] = &[
    (&["NATURAL"], "NATURAL JOIN is", "name the columns with USING or ON"),
    (&["LATERAL"], "LATERAL is", "to make a row of each element of an array, use CROSS JOIN UNNEST(…)"),
    (&["FETCH", "TOP"], "this limit on the number of rows is", "`catchment query` takes LIMIT"),
    (&["EVERY", "MATCH_RECOGNIZE"], "patterns such as MATCH_RECOGNIZE are", "use a join, or `with_state` in YAML"),
    (&["INTERSECT"], "INTERSECT is", USE_JOIN),
    (&["EXCEPT", "MINUS"], "EXCEPT between queries is", "to leave columns out, write * EXCEPT (a, b)"),
    (&["VALUES"], "VALUES is", SEND),
    (&["OVERWRITE"], "INSERT OVERWRITE is", "a stream is only ever added to, with INSERT INTO"),
    (&["MATERIALIZED"], "a materialized view is", "write CREATE TABLE … AS SELECT"),
    (&["INDEX", "STORE"], "indexes and stores are", "declare a table with a PRIMARY KEY, and join it"),
    (&["SINK", "CONNECTOR"], "sinks and connectors are", STREAMS),
    (&["AGGREGATION"], "CREATE AGGREGATION is", "write a query with GROUP BY"),
    (&["TRIGGER"], "triggers are", SEND),
    (&["UPDATE", "DELETE", "MERGE", "TRUNCATE"], "changing rows is", "a stream is only ever added to"),
    (&["DROP", "ALTER"], "DROP and ALTER are", "the file is the whole topology: edit it, and run it again"),
];

/// Refuses the clause that starts at the cursor, if it is one that we know and lack.
pub(super) fn clause(cursor: &Cursor<'_>) -> Option<Diagnostic> {
    let (what, help) = match CLAUSES.iter().find(|(words, ..)| cursor.is_at_any(words)) {
        Some((_, what, help)) => (*what, *help),
        None if *cursor.peek(0) == Token::Sharp => ("this form of window is", "use TUMBLE, HOP or SESSION"),
        None => return refuse_subquery(cursor, cursor.rest()),
    };
    Some(cursor.refuse(format!("{what} not supported"), help))
}

/// Refuses `tokens` if they start with a subquery. Only the one after `FROM` or `JOIN` is valid.
pub(super) fn refuse_subquery(cursor: &Cursor<'_>, tokens: &[TokenWithSpan]) -> Option<Diagnostic> {
    let [open, select] = tokens.first_chunk()?;
    (open.token == Token::LParen && is_word(&select.token, "SELECT")).then(|| {
        let error = cursor.file.error(&to_byte_range(select.span), "a subquery in an expression is not supported");
        error.help("put it after FROM or JOIN")
    })
}
