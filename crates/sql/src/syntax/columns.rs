//! The list of columns in `CREATE STREAM` and `CREATE TABLE`, and their types.

use std::sync::Arc;

use sqlparser::tokenizer::Token;

use super::Expression;
use super::cursor::{Cursor, Parsed, is_word};
use super::items::read_column;
use crate::file::Name;
use crate::nested_types::{DeclaredType, Members};
use crate::types::Type;

#[derive(Default)]
pub(crate) struct Columns {
    /// Empty where the stream may hold any object.
    pub attributes: Vec<Attribute>,
    /// Those of `PRIMARY KEY (…)`.
    pub primary_key: Vec<Name>,
    /// `WATERMARK FOR column AS expression`.
    pub watermark: Option<(Name, Expression)>,
}

pub(crate) struct Attribute {
    pub name: Name,
    pub declared: DeclaredType,
    pub is_required: bool,
    pub key: Option<KeyKind>,
    pub origin: AttributeOrigin,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum KeyKind {
    /// `KEY`: it is part of the record's key.
    Stream,
    /// `PRIMARY KEY`: a record also replaces the earlier one with its key.
    Primary,
}

pub(crate) enum AttributeOrigin {
    Record,
    /// `name AS expression`.
    Computed(Box<Expression>),
    /// `METADATA FROM 'key'`.
    Metadata(Name),
}

pub(super) fn read_columns(cursor: &mut Cursor<'_>) -> Parsed<Columns> {
    let mut columns = Columns::default();
    cursor.list(|cursor| {
        if is_word(cursor.peek(0), "CONSTRAINT") && is_word(cursor.peek(2), "PRIMARY") {
            cursor.advance();
            cursor.advance();
        }
        let at = cursor.here();
        let is_repeated = if cursor.take_words(&["PRIMARY", "KEY"]) {
            let previous = std::mem::replace(&mut columns.primary_key, cursor.list(read_column)?);
            cursor.take_words(&["NOT", "ENFORCED"]);
            !previous.is_empty()
        } else if cursor.take_words(&["WATERMARK", "FOR"]) {
            let column = read_column(cursor)?;
            cursor.expect_word("AS")?;
            columns.watermark.replace((column, cursor.expression()?)).is_some()
        } else {
            columns.attributes.push(read_attribute(cursor)?);
            false
        };
        if is_repeated { Err(cursor.file.error(&at, "this is declared twice")) } else { Ok(()) }
    })?;
    Ok(columns)
}

fn read_attribute(cursor: &mut Cursor<'_>) -> Parsed<Attribute> {
    let name = cursor.word("the name of an attribute")?;
    let (declared, origin) = match cursor.take_word("AS") {
        true => (Type::Any.into(), AttributeOrigin::Computed(Box::new(cursor.expression()?))),
        false => (read_type(cursor)?, AttributeOrigin::Record),
    };
    let mut attribute = Attribute { name, declared, is_required: false, key: None, origin };
    loop {
        if cursor.take_word("NOT") {
            cursor.expect_word("NULL")?;
            attribute.is_required = true;
        } else if cursor.take_word("KEY") {
            attribute.key = Some(KeyKind::Stream);
        } else if cursor.take_words(&["PRIMARY", "KEY"]) {
            cursor.take_words(&["NOT", "ENFORCED"]);
            attribute.key = Some(KeyKind::Primary);
        } else if cursor.take_word("METADATA") {
            let key = if cursor.take_word("FROM") { cursor.take_string() } else { Some(attribute.name.clone()) };
            attribute.origin = AttributeOrigin::Metadata(key.ok_or_else(|| cursor.expected("a key in single quotes"))?);
            cursor.take_word("VIRTUAL");
        } else if cursor.is_at_any(&["HEADER", "HEADERS"]) {
            return Err(cursor.refuse("a HEADER column is not supported", "declare it as `name AS META('header')`"));
        } else if !(cursor.take_word("NULL") || (cursor.take_word("COMMENT") && cursor.take_string().is_some())) {
            return Ok(attribute);
        }
    }
}

pub(super) fn read_type(cursor: &mut Cursor<'_>) -> Parsed<DeclaredType> {
    let name = cursor.word("a type")?;
    let (kind, members) = match (name.text.to_uppercase().as_str(), cursor.peek(0)) {
        ("STRUCT" | "ROW", Token::Lt | Token::LParen) => (Type::Object, cursor.read_nested(read_fields)?),
        ("ARRAY", Token::Lt) => (Type::Array, cursor.read_nested(|cursor| read_elements(cursor, false))?),
        ("MAP", Token::Lt) => (Type::Object, cursor.read_nested(|cursor| read_elements(cursor, true))?),
        // JSON has neither, so their values are passed on as they are.
        ("BYTES" | "TIME", _) => (Type::Any, Members::Any),
        _ => (read_scalar_type(cursor, name)?, Members::Any),
    };
    Ok(DeclaredType { kind, members })
}

fn read_member_type(cursor: &mut Cursor<'_>) -> Parsed<DeclaredType> {
    let declared = read_type(cursor)?;
    match is_word(cursor.peek(0), "NOT") {
        true => Err(cursor.refuse("NOT NULL within a type is not supported", "remove it")),
        false => Ok(declared),
    }
}

fn read_fields(cursor: &mut Cursor<'_>) -> Parsed<Members> {
    let end = if *cursor.peek(0) == Token::Lt { Token::Gt } else { Token::RParen };
    cursor.advance();
    let fields = cursor.read_separated(|it| Ok((it.word("the name of a field")?.text, read_member_type(it)?)))?;
    cursor.expect(&end)?;
    Ok(Members::Fields(fields.into()))
}

fn read_elements(cursor: &mut Cursor<'_>, has_key_type: bool) -> Parsed<Members> {
    cursor.advance();
    if has_key_type {
        read_member_type(cursor)?;
        cursor.expect(&Token::Comma)?;
    }
    let element = read_member_type(cursor)?;
    cursor.expect(&Token::Gt)?;
    Ok(Members::Elements(Arc::new(element)))
}

fn read_scalar_type(cursor: &mut Cursor<'_>, mut name: Name) -> Parsed<Type> {
    if name.text.eq_ignore_ascii_case("double") {
        cursor.take_word("PRECISION");
    } else if *cursor.peek(0) == Token::LParen {
        let arguments = cursor.list(|cursor| cursor.read_count().map(|count| count.to_string()))?;
        name = Name { text: format!("{}({})", name.text, arguments.join(",")), at: cursor.since(&name.at) };
    } else if *cursor.peek(0) == Token::Lt {
        name.text += "<";
    }
    let kind = Type::named(&name.text).map_err(|error| error.or_at(&cursor.file.span(&name.at)))?;
    if kind == Type::Timestamp {
        _ = cursor.take_words(&["WITH", "LOCAL", "TIME", "ZONE"])
            || cursor.take_words(&["WITH", "TIME", "ZONE"])
            || cursor.take_words(&["WITHOUT", "TIME", "ZONE"]);
    }
    Ok(kind)
}
