use std::num::NonZeroUsize;

use catchment_config::{Diagnostic, Spanned, Text};
use catchment_postgres::{Operation, number_placeholders};

use super::call::Call;
use super::connection::{ConnectionKeys, DEFAULT_MAX_RESULT_BYTES};
use super::{parse_columns, parse_optional_sql, parse_required_sql};
use crate::{Action, Builder, Config, MappingText};

define_sql_config! {
    /// Queries a [PostgreSQL](postgresql.md) table, and replaces the record's content with an array that has an object
    /// for each row. To keep the record and add to it, put this in a `branch`.
    ///
    /// ```yaml
    /// - sql_select:
    ///     driver: postgres
    ///     dsn: postgres://shop:${DB_PASSWORD}@db.example.com/shop
    ///     table: customers
    ///     columns: [name, tier]
    ///     where: id = ?
    ///     args_mapping: root = [this.customer_id]
    /// ```
    struct SqlSelect {
        /// The table, as SQL.
        table: Text,
        /// The columns, each as SQL, or `*`.
        columns: Spanned<Vec<Text>>,
        /// A condition, in which each `?` is a parameter. Write the operator `?` as `??`.
        r#where: Option<Text>,
        /// Gives an array with a value for each parameter.
        args_mapping: Option<MappingText>,
        /// SQL before `SELECT`.
        prefix: Option<Text>,
        /// SQL at the end, such as `ORDER BY id LIMIT 10`.
        suffix: Option<Text>,
        /// A result that takes more memory fails the record.
        #[schemars(extend("default" = DEFAULT_MAX_RESULT_BYTES))]
        max_result_bytes: Option<NonZeroUsize>,
    }
}

impl Config for SqlSelect {
    fn build(self, builder: &mut Builder<'_>) -> Result<Action, Diagnostic> {
        let (table, columns) = (parse_required_sql(&self.table)?, parse_columns(&self.columns)?.join(", "));
        let (prefix, suffix) = (parse_optional_sql(self.prefix.as_ref())?, parse_optional_sql(self.suffix.as_ref())?);
        let condition = parse_optional_sql(self.r#where.as_ref())?;
        let keyword = if condition.is_empty() { "" } else { "WHERE" };
        let (sql, parameter_count) =
            number_placeholders(&format!("{prefix}\nSELECT {columns} FROM {table}\n{keyword} {condition}\n{suffix}"));
        let mapping = builder.optional(self.args_mapping.as_ref(), Builder::query)?;
        if parameter_count > 0 && mapping.is_none() {
            let text = self.r#where.as_ref().unwrap_or(&self.table);
            return Err(text.error("the query has a `?`, but no `args_mapping`").help("add one that gives an array"));
        }
        let keys = ConnectionKeys { max_result_bytes: self.max_result_bytes, ..self.get_connection_keys() };
        Call::new(&keys, Operation::Select(sql), vec![mapping], None, builder).map(Action::each)
    }
}
