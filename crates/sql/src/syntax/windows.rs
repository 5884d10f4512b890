//! Flink's window functions, ksqlDB's `WINDOW` clause, and lengths of time.

use catchment_config::parse_duration;
use sqlparser::ast::{Expr, Value};
use sqlparser::tokenizer::Token;

use super::Expression;
use super::cursor::{Cursor, Parsed, is_word};
use super::from::{TableSource, read_plain_source};
use crate::file::ByteRange;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Window {
    /// Tumbling, if the two are equal.
    Fixed {
        size_ms: i64,
        every_ms: i64,
    },
    Session {
        gap_ms: i64,
    },
}

impl Window {
    /// `name` is `TUMBLE`, `HOP` or `SESSION`, and `lengths` are its intervals in Flink's order.
    pub fn from_call(name: &str, lengths: &[i64]) -> Result<Self, &'static str> {
        match (name, lengths) {
            ("TUMBLE", &[size_ms]) => Ok(Self::Fixed { size_ms, every_ms: size_ms }),
            ("HOP", &[every_ms, size_ms]) => Ok(Self::Fixed { size_ms, every_ms }),
            ("SESSION", &[gap_ms]) => Ok(Self::Session { gap_ms }),
            ("TUMBLE", [_, _]) | ("HOP", [_, _, _]) => Err("a window's offset is not supported"),
            ("HOP", _) => Err("HOP takes two intervals: the slide, and then the size"),
            _ => Err("TUMBLE and SESSION take one interval"),
        }
    }
}

/// `TUMBLE(TABLE source, DESCRIPTOR(time), …)`, `HOP` or `SESSION`.
pub(crate) struct WindowFunction {
    pub at: ByteRange,
    pub source: TableSource,
    pub partition_by: Vec<Expression>,
    pub time: Expression,
    pub window: Window,
}

pub(crate) struct WindowClause {
    pub at: ByteRange,
    pub window: Window,
    pub grace_ms: Option<i64>,
    pub retention_ms: Option<i64>,
}

/// `text` is such as `10 seconds`.
fn parse_millis(text: &str) -> Option<i64> {
    let length = parse_duration(&text.trim().to_lowercase()).filter(|it| it.subsec_nanos() % 1_000_000 == 0)?;
    i64::try_from(length.as_millis()).ok().filter(|length_ms| *length_ms >= 0)
}

/// The milliseconds of `INTERVAL '10' SECOND`, or `None` if `tree` is no interval of a fixed length.
pub(crate) fn convert_interval(tree: &Expr) -> Option<i64> {
    let Expr::Interval(interval) = tree else { return None };
    let Expr::Value(literal) = &*interval.value else { return None };
    let (Value::SingleQuotedString(amount) | Value::Number(amount, _)) = &literal.value else { return None };
    let unit = interval.leading_field.as_ref().map(ToString::to_string).unwrap_or_default();
    parse_millis(&format!("{amount} {unit}")).filter(|_| interval.last_field.is_none())
}

/// ksqlDB's `10 SECONDS`.
pub(super) fn read_duration(cursor: &mut Cursor<'_>) -> Parsed<i64> {
    let length_ms = match (cursor.peek(0), cursor.peek(1)) {
        (Token::Number(amount, _), Token::Word(unit)) => parse_millis(&format!("{amount} {}", unit.value)),
        _ => None,
    };
    let help = "write a number, and then MILLISECONDS, SECONDS, MINUTES, HOURS or DAYS";
    let length_ms = length_ms.ok_or_else(|| cursor.refuse("expected a length of time", help))?;
    cursor.advance();
    cursor.advance();
    Ok(length_ms)
}

/// Takes `NAME =>`, and returns the name in capitals.
fn take_argument_name(cursor: &mut Cursor<'_>) -> Option<String> {
    let (Token::Word(name), Token::RArrow) = (cursor.peek(0), cursor.peek(1)) else { return None };
    cursor.advance();
    cursor.advance();
    Some(name.value.to_uppercase())
}

pub(super) fn read_window_function(cursor: &mut Cursor<'_>) -> Parsed<WindowFunction> {
    if !cursor.is_at_any(&["TUMBLE", "HOP", "SESSION"]) {
        let message = format!("the table function {} is not supported", cursor.peek(0).to_string().to_uppercase());
        return Err(cursor.refuse(message, "the table functions are TUMBLE, HOP, SESSION and UNNEST"));
    }
    let name = cursor.word("a function")?;
    cursor.expect(&Token::LParen)?;
    take_argument_name(cursor);
    cursor.take_word("TABLE");
    let (source, mut partition_by) = (read_plain_source(cursor)?, Vec::new());
    if cursor.take_words(&["PARTITION", "BY"]) {
        let is_list = *cursor.peek(0) == Token::LParen;
        partition_by = if is_list { cursor.list(Cursor::expression)? } else { vec![cursor.expression()?] };
    }
    cursor.expect(&Token::Comma)?;
    take_argument_name(cursor);
    cursor.expect_word("DESCRIPTOR")?;
    cursor.expect(&Token::LParen)?;
    let (time, mut lengths) = (cursor.expression()?, Vec::new());
    cursor.expect(&Token::RParen)?;
    while cursor.take(&Token::Comma) {
        let is_slide = take_argument_name(cursor).is_some_and(|name| name == "SLIDE");
        let length = cursor.expression()?;
        let length_ms = convert_interval(&length.tree).ok_or_else(|| {
            let help = "write it as INTERVAL '10' MINUTE; months and years have no fixed length";
            cursor.file.error(&length.at, "expected an interval of a fixed length").help(help)
        })?;
        lengths.insert(if is_slide { 0 } else { lengths.len() }, length_ms);
    }
    cursor.expect(&Token::RParen)?;
    let window =
        Window::from_call(&name.text.to_uppercase(), &lengths).map_err(|it| cursor.file.error(&name.at, it))?;
    Ok(WindowFunction { at: name.at, source, partition_by, time, window })
}

pub(super) fn read_window_clause(cursor: &mut Cursor<'_>) -> Parsed<WindowClause> {
    let start = cursor.here();
    cursor.advance();
    let (is_hopping, is_session) = (is_word(cursor.peek(0), "HOPPING"), is_word(cursor.peek(0), "SESSION"));
    if !is_hopping && !is_session && !is_word(cursor.peek(0), "TUMBLING") {
        return Err(cursor.refuse("a named WINDOW is not supported", "after WINDOW write TUMBLING, HOPPING or SESSION"));
    }
    cursor.advance();
    let at = cursor.since(&start);
    cursor.expect(&Token::LParen)?;
    if !is_session {
        cursor.expect_word("SIZE")?;
    }
    let size_ms = read_duration(cursor)?;
    let (mut every_ms, mut grace_ms, mut retention_ms) = ((!is_hopping).then_some(size_ms), None, None);
    while cursor.take(&Token::Comma) {
        let setting = if is_hopping && cursor.take_words(&["ADVANCE", "BY"]) {
            &mut every_ms
        } else if cursor.take_words(&["GRACE", "PERIOD"]) {
            &mut grace_ms
        } else {
            cursor.expect_word("RETENTION").map(|()| &mut retention_ms)?
        };
        *setting = Some(read_duration(cursor)?);
    }
    let every_ms = every_ms.ok_or_else(|| cursor.expected("`,` and ADVANCE BY"))?;
    cursor.expect(&Token::RParen)?;
    let window = if is_session { Window::Session { gap_ms: size_ms } } else { Window::Fixed { size_ms, every_ms } };
    Ok(WindowClause { at, window, grace_ms, retention_ms })
}
