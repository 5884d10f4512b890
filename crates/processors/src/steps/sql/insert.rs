use catchment_config::{Diagnostic, Spanned, Text};
use catchment_postgres::{InsertTemplate, Operation, has_parameter, number_placeholders};

use super::call::Call;
use super::{SqlBatching, parse_columns, parse_optional_sql, parse_required_sql};
use crate::{Action, Builder, Config, MappingText};

define_sql_config! {
    /// Inserts a row into a [PostgreSQL](postgresql.md) table, and leaves the record unchanged. The rows of concurrent
    /// records share a transaction, and a rejected batch is bisected so that only the records at fault fail. The records
    /// that one input has become are inserted together or not at all.
    ///
    /// ```yaml
    /// - sql_insert:
    ///     driver: postgres
    ///     dsn: postgres://shop:${DB_PASSWORD}@db.example.com/shop
    ///     table: orders
    ///     columns: [id, total]
    ///     args_mapping: root = [this.id, this.total]
    ///     suffix: ON CONFLICT (id) DO UPDATE SET total = excluded.total
    /// ```
    struct SqlInsert {
        /// The table, as SQL.
        table: Text,
        /// The columns, each as SQL.
        columns: Spanned<Vec<Text>>,
        /// Gives an array with a value for each column.
        args_mapping: MappingText,
        /// SQL before `INSERT`.
        prefix: Option<Text>,
        /// SQL after the values, such as `ON CONFLICT DO NOTHING`.
        suffix: Option<Text>,
        /// The limits of a [batch](postgresql.md#batches).
        batching: Option<SqlBatching>,
    }
}

impl Config for SqlInsert {
    const REFUSED_KEYS: &[(&str, &str)] = &[
        ("options", "PostgreSQL has no such keywords; to skip duplicates, set `suffix: ON CONFLICT DO NOTHING`"),
        ("max_in_flight", "remove it: each worker sends one batch at a time"),
    ];

    fn build(mut self, builder: &mut Builder<'_>) -> Result<Action, Diagnostic> {
        let limits = self.batching.take().unwrap_or_default().parse_limits()?;
        let (prefix, suffix) = (parse_clause(self.prefix.as_ref())?, parse_clause(self.suffix.as_ref())?);
        let (table, columns) = (parse_required_sql(&self.table)?, parse_columns(&self.columns)?);
        let operation = Operation::Insert(InsertTemplate::new(&prefix, table, &columns, &suffix));
        let mappings = vec![Some(builder.query(&self.args_mapping)?)];
        Call::new(&self.get_connection_keys(), operation, mappings, Some(limits), builder).map(Action::all)
    }
}

fn parse_clause(text: Option<&Text>) -> Result<String, Diagnostic> {
    let (sql, _) = number_placeholders(parse_optional_sql(text)?);
    match text {
        // In a batch, `$1` would be the first row's value for every row.
        Some(text) if has_parameter(&sql) => Err(text
            .error("this clause is shared by the rows of a batch, so it cannot have a placeholder")
            .help("refer to a row's value as `excluded.COLUMN`, and write the operator `?` as `??`")),
        _ => Ok(sql),
    }
}
