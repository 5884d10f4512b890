//! Reads the file's statements. Tokens and expressions are `sqlparser`'s, and the forms of the statements are ours.

mod body;
pub(crate) mod build;
mod columns;
mod cursor;
mod dialect;
mod from;
mod items;
mod missing;
mod query;
mod statements;
mod tokens;
mod windows;

use catchment_config::Diagnostics;
use sqlparser::ast::Expr;

pub(crate) use columns::{Attribute, AttributeOrigin, Columns, KeyKind};
pub(crate) use from::{Join, JoinCondition, JoinKind, TableReference, TableSource};
pub(crate) use items::{Item, Star};
pub(crate) use query::{Emit, Query, Select, SortKey, View};
pub(crate) use statements::{CreateFunction, CreateStream, Insert, Language};
pub(crate) use tokens::to_byte_range;
pub(crate) use windows::{Window, WindowFunction, convert_interval};

use crate::file::{ByteRange, File, Name};

/// Keys with their values.
pub(crate) type Options = Vec<(Name, Name)>;

pub(crate) struct Expression {
    pub tree: Expr,
    pub at: ByteRange,
    /// The functions that it calls with no `OVER`, in capitals.
    pub calls: Vec<String>,
}

/// The statements by their kind. Their order in the file means nothing.
#[derive(Default)]
pub(crate) struct Statements {
    pub settings: Options,
    pub streams: Vec<CreateStream>,
    pub views: Vec<View>,
    pub functions: Vec<CreateFunction>,
    pub inserts: Vec<Insert>,
}

pub(crate) fn parse(file: &File<'_>) -> Result<Statements, Diagnostics> {
    let (mut statements, mut errors) = (Statements::default(), Diagnostics::default());
    let dialect = dialect::Catchment::default();
    for tokens in tokens::statements(file)? {
        errors.keep(statements::read(&mut cursor::Cursor::new(file, &dialect, &tokens), &mut statements));
    }
    errors.finish().map(|()| statements)
}

/// Parses a text that is one query.
pub(crate) fn parse_query(file: &File<'_>) -> Result<Query, Diagnostics> {
    let (dialect, statements) = (dialect::Catchment::default(), tokens::statements(file)?);
    if let Some([first, ..]) = statements.get(1).map(Vec::as_slice) {
        return Err(file.error(&to_byte_range(first.span), "expected only one query").into());
    }
    let mut cursor = cursor::Cursor::new(file, &dialect, statements.first().map_or(&[], Vec::as_slice));
    let query = query::read_query(&mut cursor)?;
    cursor.expect_end()?;
    Ok(query)
}
