//! `WITH`, `SELECT` with its clauses, and `UNION ALL`.

use sqlparser::tokenizer::Token;

use super::Expression;
use super::cursor::{Cursor, Parsed, is_word};
use super::from::{Join, TableReference, read_from};
use super::items::{Item, read_column, read_item, skip_all_quantifier};
use super::windows::{WindowClause, read_window_clause};
use crate::file::{ByteRange, Name};

pub(crate) struct Query {
    /// Those after `WITH`.
    pub views: Vec<View>,
    /// Joined by `UNION ALL`.
    pub selects: Vec<Select>,
    /// The keyword of the first of `ORDER BY`, `LIMIT` and `OFFSET`.
    pub final_clause: Option<ByteRange>,
    pub order_by: Vec<SortKey>,
    pub limit: Option<usize>,
    pub offset: usize,
}

pub(crate) struct View {
    pub name: Name,
    pub columns: Vec<Name>,
    pub query: Query,
}

pub(crate) struct SortKey {
    pub value: Expression,
    pub is_descending: bool,
    pub has_nulls_first: bool,
}

pub(crate) struct Select {
    /// The keyword `SELECT`.
    pub at: ByteRange,
    /// All of it.
    pub range: ByteRange,
    pub is_distinct: bool,
    pub items: Vec<Item>,
    pub from: TableReference,
    pub joins: Vec<Join>,
    pub window: Option<WindowClause>,
    pub filter: Option<Expression>,
    pub group_by: Vec<Expression>,
    pub having: Option<Expression>,
    pub qualify: Option<Expression>,
    pub partition_by: Vec<Expression>,
    pub emit: Option<(Emit, ByteRange)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Emit {
    Changes,
    Final,
}

/// Whether a query starts at the cursor, perhaps in parentheses.
pub(super) fn starts_query(cursor: &Cursor<'_>) -> bool {
    let first = cursor.rest().iter().find(|token| token.token != Token::LParen);
    first.is_some_and(|first| is_word(&first.token, "SELECT") || is_word(&first.token, "WITH"))
}

/// `name (columns) AS query`.
pub(super) fn read_view(cursor: &mut Cursor<'_>) -> Parsed<View> {
    let name = cursor.name("a name")?;
    let columns = if *cursor.peek(0) == Token::LParen { cursor.list(read_column)? } else { Vec::new() };
    cursor.expect_word("AS")?;
    Ok(View { name, columns, query: read_query(cursor)? })
}

pub(super) fn read_subquery(cursor: &mut Cursor<'_>) -> Parsed<Query> {
    cursor.expect(&Token::LParen)?;
    let query = cursor.read_nested(read_query)?;
    cursor.expect(&Token::RParen).map(|()| query)
}

pub(super) fn read_query(cursor: &mut Cursor<'_>) -> Parsed<Query> {
    let has_views = cursor.take_word("WITH");
    if has_views && is_word(cursor.peek(0), "RECURSIVE") {
        return Err(cursor.refuse("WITH RECURSIVE is not supported", "a query may use only those before it"));
    }
    let views = if has_views { cursor.read_separated(|cursor| cursor.read_nested(read_view))? } else { Vec::new() };
    let mut query =
        Query { views, selects: Vec::new(), final_clause: None, order_by: Vec::new(), limit: None, offset: 0 };
    loop {
        let at = cursor.here();
        if *cursor.peek(0) != Token::LParen {
            query.selects.push(read_select(cursor)?);
        } else {
            let inner = read_subquery(cursor)?;
            if inner.views.is_empty() && inner.final_clause.is_none() {
                query.selects.extend(inner.selects);
            } else if !has_views && query.selects.is_empty() && !is_word(cursor.peek(0), "UNION") {
                return Ok(inner);
            } else {
                let error = cursor.file.error(&at, "WITH, ORDER BY and LIMIT are not supported in a part of a query");
                return Err(error.help("move them outside the parentheses"));
            }
        }
        if !cursor.take_words(&["UNION", "ALL"]) {
            break;
        }
    }
    if is_word(cursor.peek(0), "UNION") {
        return Err(cursor.refuse("UNION with no ALL is not supported", "write UNION ALL, and SELECT DISTINCT from it"));
    }
    query.final_clause = cursor.is_at_any(&["ORDER", "LIMIT", "OFFSET"]).then(|| cursor.here());
    if cursor.take_words(&["ORDER", "BY"]) {
        query.order_by = cursor.read_separated(read_sort_key)?;
    }
    query.limit = cursor.take_word("LIMIT").then(|| cursor.read_count()).transpose()?;
    query.offset = if cursor.take_word("OFFSET") { cursor.read_count()? } else { 0 };
    Ok(query)
}

fn read_sort_key(cursor: &mut Cursor<'_>) -> Parsed<SortKey> {
    let value = cursor.expression()?;
    let is_descending = !cursor.take_word("ASC") && cursor.take_word("DESC");
    let has_nulls_first = !cursor.take_words(&["NULLS", "LAST"]) && cursor.take_words(&["NULLS", "FIRST"]);
    Ok(SortKey { value, is_descending, has_nulls_first })
}

fn read_select(cursor: &mut Cursor<'_>) -> Parsed<Select> {
    let at = cursor.here();
    cursor.expect_word("SELECT")?;
    skip_all_quantifier(cursor)?;
    if is_word(cursor.peek(0), "TOP") && matches!(cursor.peek(1), Token::Number(..)) {
        return Err(cursor.expected("a column"));
    }
    let is_distinct = cursor.take_word("DISTINCT");
    if is_distinct && is_word(cursor.peek(0), "ON") && *cursor.peek(1) == Token::LParen {
        return Err(cursor.refuse("DISTINCT ON is not supported", "write QUALIFY ROW_NUMBER() OVER (…) = 1"));
    }
    let items = cursor.read_separated(read_item)?;
    if !cursor.take_word("FROM") {
        return Err(cursor.expected("`,` or FROM"));
    }
    let (from, joins) = read_from(cursor)?;
    let window = is_word(cursor.peek(0), "WINDOW").then(|| read_window_clause(cursor)).transpose()?;
    let filter = read_condition(cursor, "WHERE")?;
    let group_by = read_list(cursor, "GROUP")?;
    let (having, qualify) = (read_condition(cursor, "HAVING")?, read_condition(cursor, "QUALIFY")?);
    let partition_by = read_list(cursor, "PARTITION")?;
    let emit = read_emit(cursor)?;
    Ok(Select {
        range: cursor.since(&at),
        at,
        is_distinct,
        items,
        from,
        joins,
        window,
        filter,
        group_by,
        having,
        qualify,
        partition_by,
        emit,
    })
}

fn read_condition(cursor: &mut Cursor<'_>, keyword: &str) -> Parsed<Option<Expression>> {
    cursor.take_word(keyword).then(|| cursor.expression()).transpose()
}

/// The expressions after `keyword` and `BY`.
fn read_list(cursor: &mut Cursor<'_>, keyword: &str) -> Parsed<Vec<Expression>> {
    if !cursor.take_word(keyword) {
        return Ok(Vec::new());
    }
    cursor.expect_word("BY")?;
    cursor.read_separated(|cursor| {
        let is_set = cursor.is_at_any(&["ROLLUP", "CUBE"]) && *cursor.peek(1) == Token::LParen;
        if is_set || (is_word(cursor.peek(0), "GROUPING") && is_word(cursor.peek(1), "SETS")) {
            let help = "write a query for each set, with UNION ALL between them";
            return Err(cursor.refuse("GROUPING SETS, ROLLUP and CUBE are not supported", help));
        }
        if is_word(cursor.peek(0), "ALL") {
            return Err(cursor.refuse(format!("{keyword} BY ALL is not supported"), "list the expressions"));
        }
        cursor.expression()
    })
}

fn read_emit(cursor: &mut Cursor<'_>) -> Parsed<Option<(Emit, ByteRange)>> {
    let at = cursor.here();
    if !cursor.take_word("EMIT") {
        return Ok(None);
    }
    let emit = if cursor.take_word("CHANGES") {
        Emit::Changes
    } else if cursor.take_word("FINAL") {
        Emit::Final
    } else {
        return Err(cursor.expected("CHANGES or FINAL"));
    };
    Ok(Some((emit, cursor.since(&at))))
}
