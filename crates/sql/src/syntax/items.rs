//! The list after `SELECT`, and aliases.

use sqlparser::tokenizer::Token;

use super::cursor::{Cursor, Parsed, is_word};
use super::{Expression, missing};
use crate::file::{ByteRange, Name};

/// The infix operators that `NOT` may precede.
const NEGATABLE_OPERATORS: &[&str] = &["BETWEEN", "ILIKE", "IN", "LIKE"];

/// Words that start a clause, and so are an alias only after `AS`.
const CLAUSE_WORDS: &[&str] = &[
    "CROSS",
    "EMIT",
    "FULL",
    "GROUP",
    "HAVING",
    "INNER",
    "LEFT",
    "LIMIT",
    "OFFSET",
    "ORDER",
    "PARTITION",
    "QUALIFY",
    "RIGHT",
    "SET",
    "UNION",
    "WINDOW",
    "WITH",
];

pub(crate) enum Item {
    Star(Star),
    Value(Box<Expression>, Option<Name>),
}

pub(crate) struct Star {
    pub at: ByteRange,
    pub qualifier: Option<Name>,
    pub except: Vec<Name>,
    pub replace: Vec<(Expression, Name)>,
}

/// Skips the `ALL` of `SELECT ALL`. The word is not reserved, so it is a column unless a select item follows it.
pub(super) fn skip_all_quantifier(cursor: &mut Cursor<'_>) -> Parsed<()> {
    if !is_word(cursor.peek(0), "ALL") {
        return Ok(());
    }
    let is_any_word = |index: usize, words: &[&str]| words.iter().any(|word| is_word(cursor.peek(index), word));
    let is_quantifier = match cursor.peek(1) {
        Token::Plus | Token::Minus => {
            let help = "remove ALL, which changes nothing; for a column of that name, write it in double quotes";
            return Err(cursor.file.error(&cursor.here(), "ALL before a sign is ambiguous").help(help));
        }
        Token::Mul => *cursor.peek(2) == Token::Comma || is_any_word(2, &["FROM", "EXCEPT", "EXCLUDE", "REPLACE"]),
        next if is_word(next, "NOT") => !is_any_word(2, NEGATABLE_OPERATORS),
        Token::Word(_) => !is_any_word(1, NEGATABLE_OPERATORS) && !is_any_word(1, &["AND", "AS", "FROM", "IS", "OR"]),
        next => matches!(next, Token::Number(..) | Token::SingleQuotedString(_) | Token::LParen),
    };
    if is_quantifier {
        cursor.advance();
    }
    Ok(())
}

pub(super) fn read_column(cursor: &mut Cursor<'_>) -> Parsed<Name> {
    cursor.word("the name of a column")
}

pub(super) fn read_alias(cursor: &mut Cursor<'_>) -> Parsed<Option<Name>> {
    let starts_clause = || missing::clause(cursor).is_some() || cursor.is_at_any(CLAUSE_WORDS);
    match cursor.peek(0) {
        word if is_word(word, "AS") => {
            cursor.advance();
            cursor.word("a name").map(Some)
        }
        // The tokenizer reads `1_000` as 1 and a name.
        Token::Word(_) if cursor.touches_number() && !starts_clause() && !is_word(cursor.peek(0), "FROM") => {
            let help = "write a number with digits alone; to name its column, use AS";
            Err(cursor.file.error(&cursor.here(), "this runs into the number before it").help(help))
        }
        Token::Word(_) if !starts_clause() => Ok(cursor.word("a name").ok()),
        _ => Ok(None),
    }
}

pub(super) fn read_item(cursor: &mut Cursor<'_>) -> Parsed<Item> {
    let start = cursor.here();
    let is_qualified = (cursor.peek(1), cursor.peek(2)) == (&Token::Period, &Token::Mul);
    let qualifier = is_qualified.then(|| cursor.word("the name of a stream")).transpose()?;
    if is_qualified {
        cursor.advance();
    }
    if !cursor.take(&Token::Mul) {
        return Ok(Item::Value(Box::new(cursor.expression()?), read_alias(cursor)?));
    }
    let mut star = Star { at: cursor.since(&start), qualifier, except: Vec::new(), replace: Vec::new() };
    if cursor.take_word("EXCEPT") || cursor.take_word("EXCLUDE") {
        star.except = cursor.list(read_column)?;
    }
    if cursor.take_word("REPLACE") {
        star.replace = cursor.list(|cursor| {
            let value = cursor.expression()?;
            cursor.expect_word("AS")?;
            Ok((value, read_column(cursor)?))
        })?;
    }
    Ok(Item::Star(star))
}
