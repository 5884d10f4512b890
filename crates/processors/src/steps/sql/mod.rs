//! The processors that run statements on PostgreSQL.

#[macro_use]
mod connection;
mod call;
mod insert;
mod mock;
mod raw;
mod select;

use catchment_config::{Diagnostic, Spanned, Text};
use schemars::JsonSchema;
use serde::Deserialize;

pub(crate) use self::insert::SqlInsert;
pub(super) use self::mock::MockSqlState;
pub(crate) use self::raw::SqlRaw;
pub(crate) use self::select::SqlSelect;
use crate::batcher::BatchLimits;

const DEFAULT_BATCH_COUNT: usize = 1000;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct SqlBatching {
    /// The most records in a batch, up to 4,096.
    #[schemars(extend("default" = DEFAULT_BATCH_COUNT))]
    count: Option<Spanned<usize>>,
    /// The most bytes of arguments in a batch. A larger record is sent alone.
    #[schemars(extend("default" = 1 << 20))]
    byte_size: Option<usize>,
    /// How long a batch waits to fill. With `0s` it is sent once no more records are ready.
    #[schemars(extend("default" = "0s"))]
    period: Option<catchment_config::Duration>,
}

impl SqlBatching {
    fn parse_limits(self) -> Result<BatchLimits, Diagnostic> {
        let has_count = self.count.as_ref().is_some_and(|count| count.value > 0);
        let limits = BatchLimits::parse(self.count, self.byte_size, self.period)?;
        Ok(if has_count { limits } else { BatchLimits { count: DEFAULT_BATCH_COUNT, ..limits } })
    }
}

/// Returns a part of a statement, which must be the same for every record.
fn parse_sql(text: &Text) -> Result<&str, Diagnostic> {
    let Some(start) = text.as_str().find("${!") else { return Ok(text.as_str().trim()) };
    Err(Diagnostic::at(&text.locate(start..start + 3), "the text of a statement cannot come from a record")
        .help("pass values in `args_mapping`; to choose a table, use a `switch` with a step for each"))
}

fn parse_optional_sql(text: Option<&Text>) -> Result<&str, Diagnostic> {
    text.map_or(Ok(""), parse_sql)
}

fn parse_required_sql(text: &Text) -> Result<&str, Diagnostic> {
    Some(parse_sql(text)?).filter(|sql| !sql.is_empty()).ok_or_else(|| text.error("expected SQL, found empty text"))
}

fn parse_columns(columns: &Spanned<Vec<Text>>) -> Result<Vec<&str>, Diagnostic> {
    /// PostgreSQL's limit for a table.
    const MAX_COLUMN_COUNT: usize = 1600;
    if !(1..=MAX_COLUMN_COUNT).contains(&columns.value.len()) {
        return Err(Diagnostic::at(&columns.span, format!("`columns` needs from 1 to {MAX_COLUMN_COUNT} items")));
    }
    columns.value.iter().map(parse_required_sql).collect()
}
