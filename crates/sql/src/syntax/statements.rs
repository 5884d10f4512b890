//! `SET`, `INSERT` and the forms of `CREATE`, and telling the statements apart.

use sqlparser::tokenizer::Token;

use super::columns::{Columns, read_columns, read_type};
use super::cursor::{Cursor, Parsed, is_word};
use super::items::read_column;
use super::query::{Query, read_query, read_view, starts_query};
use super::{Options, Statements, body};
use crate::file::{ByteRange, Name};
use crate::types::Type;

/// `CREATE STREAM` or `CREATE TABLE`.
pub(crate) struct CreateStream {
    pub name: Name,
    pub options: Options,
    pub columns: Columns,
    /// For `CREATE … AS SELECT`, the index of its query in [`Statements::inserts`].
    pub insert_index: Option<usize>,
}

pub(crate) struct Insert {
    /// The keyword `INSERT` or `CREATE`.
    pub at: ByteRange,
    pub info: Options,
    pub target: Name,
    /// Those that are listed after the target.
    pub columns: Vec<Name>,
    pub query: Query,
}

pub(crate) struct CreateFunction {
    pub name: Name,
    pub language: Language,
    pub returns: Type,
    /// What is between the braces.
    pub body: ByteRange,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Language {
    Bloblang,
    JavaScript,
}

pub(super) fn read(cursor: &mut Cursor<'_>, statements: &mut Statements) -> Parsed<()> {
    // All the queries of a file run together, so Flink's statement set changes nothing.
    let is_in_set = cursor.take_words(&["EXECUTE", "STATEMENT", "SET", "BEGIN"])
        || cursor.take_words(&["BEGIN", "STATEMENT", "SET"])
        || cursor.take_word("END");
    if is_in_set && cursor.rest().is_empty() {
        return Ok(());
    }
    let info = if cursor.take(&Token::AtSign) { read_info(cursor)? } else { Vec::new() };
    let (at, insert_count) = (cursor.here(), statements.inserts.len());
    if cursor.take_word("SET") {
        statements.settings.push(cursor.option()?);
    } else if cursor.take_word("CREATE") {
        read_create(cursor, statements, &at)?;
    } else if cursor.take_word("INSERT") {
        statements.inserts.push(read_insert(cursor, &at)?);
    } else if starts_query(cursor) {
        let help = "put INSERT INTO and the name of a stream before it, or run it with `catchment query`";
        return Err(cursor.refuse("this query's rows go nowhere", help));
    } else {
        return Err(cursor.expected("CREATE, INSERT or SET"));
    }
    match statements.inserts.get_mut(insert_count) {
        Some(insert) => insert.info = info,
        None if info.is_empty() => {}
        None => return Err(cursor.file.error(&at, "expected INSERT, or CREATE … AS SELECT, after @info")),
    }
    cursor.expect_end()
}

fn read_info(cursor: &mut Cursor<'_>) -> Parsed<Options> {
    if !cursor.take_word("info") {
        let help = "name the topology with SET name = '…', and give a stream its options with WITH (…)";
        return Err(cursor.refuse("the only annotation is @info, before an INSERT", help));
    }
    cursor.list(Cursor::option)
}

fn read_insert(cursor: &mut Cursor<'_>, at: &ByteRange) -> Parsed<Insert> {
    cursor.expect_word("INTO")?;
    let target = cursor.stream()?;
    let has_columns = *cursor.peek(0) == Token::LParen && !starts_query(cursor);
    let columns = if has_columns { cursor.list(read_column)? } else { Vec::new() };
    Ok(Insert { at: at.clone(), info: Vec::new(), target, columns, query: read_query(cursor)? })
}

/// The file is the whole topology, so the modifiers that concern an earlier declaration change nothing.
fn read_create(cursor: &mut Cursor<'_>, statements: &mut Statements, at: &ByteRange) -> Parsed<()> {
    cursor.take_words(&["OR", "REPLACE"]);
    _ = cursor.take_word("TEMPORARY") || cursor.take_word("SOURCE");
    let is_view = is_word(cursor.peek(0), "VIEW");
    if cursor.take_word("FUNCTION") {
        statements.functions.push(create_function(cursor)?);
        return Ok(());
    }
    if !cursor.take_word("STREAM") && !cursor.take_word("TABLE") && !cursor.take_word("VIEW") {
        return Err(cursor.expected("STREAM, TABLE, VIEW or FUNCTION"));
    }
    cursor.take_words(&["IF", "NOT", "EXISTS"]);
    if is_view {
        statements.views.push(read_view(cursor)?);
        return Ok(());
    }
    let mut stream = read_stream(cursor)?;
    if is_word(cursor.peek(0), "AS") && !stream.columns.attributes.is_empty() {
        return Err(cursor.refuse("the query gives this stream its columns", "remove them, or use INSERT INTO"));
    }
    if cursor.take_word("AS") {
        let (target, query) = (stream.name.clone(), read_query(cursor)?);
        stream.insert_index = Some(statements.inserts.len());
        statements.inserts.push(Insert { at: at.clone(), info: Vec::new(), target, columns: Vec::new(), query });
    }
    statements.streams.push(stream);
    Ok(())
}

fn read_stream(cursor: &mut Cursor<'_>) -> Parsed<CreateStream> {
    let (name, mut options, mut columns) = (cursor.stream()?, Vec::new(), None);
    loop {
        if options.is_empty() && cursor.take_word("WITH") {
            options = cursor.list(Cursor::option)?;
        } else if columns.is_none() && *cursor.peek(0) == Token::LParen {
            columns = Some(read_columns(cursor)?);
        } else if !(cursor.take_word("COMMENT") && cursor.take_string().is_some()) {
            return Ok(CreateStream { name, options, columns: columns.unwrap_or_default(), insert_index: None });
        }
    }
}

fn create_function(cursor: &mut Cursor<'_>) -> Parsed<CreateFunction> {
    let name = cursor.word("the name of a function")?;
    if !cursor.take(&Token::LBracket) {
        let help = "a function names no parameters: its arguments are `data` in JavaScript, and `this` in Bloblang";
        return Err(cursor.expected("[javascript] or [bloblang]").help(help));
    }
    let written = cursor.word("javascript or bloblang")?;
    let language = match written.text.to_lowercase().as_str() {
        "javascript" => Language::JavaScript,
        "bloblang" => Language::Bloblang,
        _ => {
            let unknown = cursor.file.error(&written.at, format!("functions cannot be written in {:?}", written.text));
            return Err(unknown.suggest(&written.text, ["javascript", "bloblang"]));
        }
    };
    cursor.expect(&Token::RBracket)?;
    if !cursor.take_word("RETURNS") {
        cursor.expect_word("RETURN")?;
    }
    let (returns, braces) = (read_type(cursor)?.kind, cursor.here());
    cursor.expect(&Token::LBrace)?;
    let body = braces.start + body::start(&cursor.file.text[braces.clone()])..braces.end - 1;
    Ok(CreateFunction { name, language, returns, body })
}
