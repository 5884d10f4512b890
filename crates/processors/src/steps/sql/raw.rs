use std::num::NonZeroUsize;

use catchment_config::{Diagnostic, Spanned, Text};
use catchment_postgres::{Operation, Query};
use schemars::JsonSchema;
use serde::Deserialize;

use super::call::Call;
use super::connection::{ConnectionKeys, DEFAULT_MAX_RESULT_BYTES};
use super::{SqlBatching, parse_required_sql};
use crate::{Action, Builder, Config, MappingText};

define_sql_config! {
    /// Runs statements on [PostgreSQL](postgresql.md) in one transaction. Unless `exec_only` is set, it replaces the
    /// record's content with an array that has an object for each row.
    ///
    /// ```yaml
    /// - sql_raw:
    ///     driver: postgres
    ///     dsn: postgres://shop:${DB_PASSWORD}@db.example.com/shop
    ///     query: DELETE FROM orders WHERE id = $1
    ///     args_mapping: root = [this.id]
    ///     exec_only: true
    /// ```
    struct SqlRaw {
        /// One statement, whose parameters are `$1`, `$2` and so on.
        query: Option<Text>,
        /// Gives an array with a value for each parameter.
        args_mapping: Option<MappingText>,
        /// Discards the rows, and leaves the record unchanged. It is the default for all statements but the last.
        exec_only: Option<bool>,
        /// Statements that run in order, after any `query`. Each mapping reads the record as it entered the step.
        #[serde(default)]
        queries: Vec<RawQuery>,
        /// Only `false` is supported.
        unsafe_dynamic_query: Option<Spanned<bool>>,
        /// Runs the statements of concurrent records in one transaction, as a [batch](postgresql.md#batches). It needs
        /// `exec_only`.
        batching: Option<Spanned<SqlBatching>>,
        /// A result that takes more memory fails the record.
        #[schemars(extend("default" = DEFAULT_MAX_RESULT_BYTES))]
        max_result_bytes: Option<NonZeroUsize>,
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct RawQuery {
    /// One statement.
    query: Text,
    /// Gives its parameters.
    args_mapping: Option<MappingText>,
    /// Discards its rows. The last statement that does not gives the result.
    exec_only: Option<bool>,
}

impl Config for SqlRaw {
    fn build(mut self, builder: &mut Builder<'_>) -> Result<Action, Diagnostic> {
        if let Some(flag) = self.unsafe_dynamic_query.as_ref().filter(|flag| flag.value) {
            return Err(Diagnostic::at(&flag.span, "`unsafe_dynamic_query` is not supported")
                .help("pass values in `args_mapping`; to choose a statement, use a `switch` with a step for each"));
        }
        if let Some(query) = self.query.take() {
            self.queries
                .insert(0, RawQuery { query, args_mapping: self.args_mapping.take(), exec_only: self.exec_only });
        }
        if self.queries.is_empty() || self.args_mapping.is_some() {
            let help = "add `query`, or list the statements under `queries`, each with its own `args_mapping`";
            return Err(Diagnostic::new("this step has no `query`").help(help));
        }
        let is_exec_only = |(index, query): &(usize, &RawQuery)| {
            query.exec_only.unwrap_or(index + 1 < self.queries.len() || self.exec_only == Some(true))
        };
        let result_index = self.queries.iter().enumerate().rfind(|entry| !is_exec_only(entry)).map(|(index, _)| index);
        let (mut queries, mut mappings) = (Vec::new(), Vec::new());
        for (index, RawQuery { query, args_mapping, .. }) in self.queries.iter().enumerate() {
            queries
                .push(Query { sql: parse_required_sql(query)?.to_owned(), returns_rows: result_index == Some(index) });
            mappings.push(builder.optional(args_mapping.as_ref(), Builder::query)?);
        }
        let limits = match self.batching.take() {
            Some(batching) if result_index.is_some() => {
                let message = "statements that return rows cannot be batched";
                return Err(Diagnostic::at(&batching.span, message).help("set `exec_only: true`, or remove `batching`"));
            }
            batching => batching.map(|batching| batching.value.parse_limits()).transpose()?,
        };
        let keys = ConnectionKeys { max_result_bytes: self.max_result_bytes, ..self.get_connection_keys() };
        Call::new(&keys, Operation::Transaction(queries), mappings, limits, builder).map(Action::each)
    }
}
