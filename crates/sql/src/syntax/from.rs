//! What follows `FROM`: streams, subqueries, table functions and joins.

use sqlparser::tokenizer::Token;

use super::cursor::{Cursor, Parsed, is_word};
use super::items::{read_alias, read_column};
use super::query::{Query, read_subquery};
use super::windows::{WindowFunction, read_duration, read_window_function};
use super::{Expression, missing};
use crate::file::{ByteRange, Name};

pub(crate) struct TableReference {
    pub at: ByteRange,
    pub source: TableSource,
    /// `FOR SYSTEM_TIME AS OF expression`.
    pub as_of: Option<Box<Expression>>,
    pub alias: Option<Name>,
    /// Those that are listed after the alias.
    pub columns: Vec<Name>,
}

pub(crate) enum TableSource {
    /// A stream, a table or a view.
    Named(Name),
    File(Name),
    Subquery(Box<Query>),
    Windows(Box<WindowFunction>),
    Unnest {
        array: Box<Expression>,
        has_ordinality: bool,
    },
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum JoinKind {
    Inner,
    Left,
    Right,
    Full,
}

pub(crate) struct Join {
    /// Its keywords, or its comma.
    pub at: ByteRange,
    pub kind: JoinKind,
    pub table: TableReference,
    /// ksqlDB's `WITHIN`: how much earlier and later the record of `table` may be, in milliseconds.
    pub within: Option<[i64; 2]>,
    pub grace_ms: Option<i64>,
    pub condition: JoinCondition,
}

pub(crate) enum JoinCondition {
    None,
    On(Box<Expression>),
    Using(Vec<Name>),
}

pub(super) fn read_from(cursor: &mut Cursor<'_>) -> Parsed<(TableReference, Vec<Join>)> {
    let (first, mut joins) = (read_table_reference(cursor)?, Vec::new());
    while let Some(join) = read_join(cursor)? {
        joins.push(join);
    }
    Ok((first, joins))
}

fn read_join(cursor: &mut Cursor<'_>) -> Parsed<Option<Join>> {
    const KINDS: [(&str, JoinKind); 5] = [
        ("INNER", JoinKind::Inner),
        ("CROSS", JoinKind::Inner),
        ("LEFT", JoinKind::Left),
        ("RIGHT", JoinKind::Right),
        ("FULL", JoinKind::Full),
    ];
    let start = cursor.here();
    let kind = match KINDS.into_iter().find(|(word, _)| cursor.take_word(word)) {
        Some((_, kind)) => {
            cursor.take_word("OUTER");
            cursor.expect_word("JOIN").map(|()| kind)?
        }
        None if cursor.take_word("JOIN") || cursor.take(&Token::Comma) => JoinKind::Inner,
        None => return Ok(None),
    };
    let (at, table) = (cursor.since(&start), read_table_reference(cursor)?);
    let within = cursor.take_word("WITHIN").then(|| read_within(cursor)).transpose()?;
    let grace_ms = cursor.take_words(&["GRACE", "PERIOD"]).then(|| read_duration(cursor)).transpose()?;
    let condition = if cursor.take_word("ON") {
        JoinCondition::On(Box::new(cursor.expression()?))
    } else if cursor.take_word("USING") {
        JoinCondition::Using(cursor.list(read_column)?)
    } else {
        JoinCondition::None
    };
    Ok(Some(Join { at, kind, table, within, grace_ms, condition }))
}

fn read_within(cursor: &mut Cursor<'_>) -> Parsed<[i64; 2]> {
    if !cursor.take(&Token::LParen) {
        return read_duration(cursor).map(|both_ms| [both_ms; 2]);
    }
    let before_ms = read_duration(cursor)?;
    cursor.expect(&Token::Comma)?;
    let after_ms = read_duration(cursor)?;
    cursor.expect(&Token::RParen).map(|()| [before_ms, after_ms])
}

fn read_table_reference(cursor: &mut Cursor<'_>) -> Parsed<TableReference> {
    let (start, source) = (cursor.here(), read_table_source(cursor)?);
    let at = cursor.since(&start);
    let mut as_of = read_as_of(cursor)?;
    let is_before_join = is_word(cursor.peek(1), "JOIN") || is_word(cursor.peek(1), "LEFT");
    if is_before_join && cursor.is_at_any(&["ANTI", "ASOF", "OUTER", "POSITIONAL", "SEMI"]) {
        let message = format!("{} JOIN is not supported", cursor.peek(0).to_string().to_uppercase());
        return Err(cursor
            .refuse(message, "write JOIN or LEFT JOIN; for the rows with no match, test the right key with IS NULL"));
    }
    let ends_source = *cursor.peek(1) == Token::EOF || is_word(cursor.peek(1), "WHERE");
    let has_alias = ends_source || !cursor.is_at_any(&["FOR", "GRACE", "ON", "USING", "WITHIN"]);
    let alias = if has_alias { read_alias(cursor)? } else { None };
    let has_columns = alias.is_some() && *cursor.peek(0) == Token::LParen;
    let columns = if has_columns { cursor.list(read_column)? } else { Vec::new() };
    if as_of.is_none() {
        as_of = read_as_of(cursor)?;
    }
    match cursor.peek(0) {
        Token::LBracket => Err(cursor.refuse("a filter in brackets is not supported", "put the condition after WHERE")),
        _ => Ok(TableReference { at, source, as_of, alias, columns }),
    }
}

fn read_as_of(cursor: &mut Cursor<'_>) -> Parsed<Option<Box<Expression>>> {
    cursor.take_words(&["FOR", "SYSTEM_TIME", "AS", "OF"]).then(|| cursor.expression().map(Box::new)).transpose()
}

/// A stream, a file or a subquery.
pub(super) fn read_plain_source(cursor: &mut Cursor<'_>) -> Parsed<TableSource> {
    if *cursor.peek(0) == Token::LParen {
        return Ok(TableSource::Subquery(Box::new(read_subquery(cursor)?)));
    }
    cursor.take_string().map_or_else(|| cursor.stream().map(TableSource::Named), |path| Ok(TableSource::File(path)))
}

fn read_table_source(cursor: &mut Cursor<'_>) -> Parsed<TableSource> {
    let is_call = matches!(cursor.peek(0), Token::Word(_)) && *cursor.peek(1) == Token::LParen;
    let is_keyword =
        is_word(cursor.peek(0), "EVERY") || (cursor.is_at_any(&["LATERAL"]) && is_word(cursor.peek(1), "TABLE"));
    if let Some(refusal) = missing::clause(cursor).filter(|_| is_call || is_keyword) {
        return Err(refusal);
    }
    if !is_call {
        return read_plain_source(cursor);
    }
    if cursor.take_word("TABLE") {
        cursor.advance();
        let source = cursor.read_nested(read_table_source)?;
        return cursor.expect(&Token::RParen).map(|()| source);
    }
    if cursor.take_word("UNNEST") {
        cursor.advance();
        let array = Box::new(cursor.expression()?);
        cursor.expect(&Token::RParen)?;
        return Ok(TableSource::Unnest { array, has_ordinality: cursor.take_words(&["WITH", "ORDINALITY"]) });
    }
    Ok(TableSource::Windows(Box::new(read_window_function(cursor)?)))
}
