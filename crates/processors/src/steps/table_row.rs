//! The only step of a table's pipeline.

use std::sync::Arc;

use catchment_record::now_ms;
use catchment_value::stored::encode_value;

use crate::shared::TableUpdate;
use crate::stateful::{KeySource, TimePolicy};
use crate::{Batch, Block, Context, Halt, Kind, Mapping, Message, Problem, Table, Value};

/// Replaces a record's content with a [`TableUpdate`], or fails it.
pub(crate) struct ReadTableRow {
    pub table: Arc<Table>,
    pub key: KeySource,
    /// `None` stores the record's value.
    pub row: Option<Mapping>,
    /// `None` for a file.
    pub time_policy: Option<Arc<TimePolicy>>,
}

impl ReadTableRow {
    fn compute_row<'a>(&'a self, message: &Message<'a>, cx: &Context<'a>) -> Result<Value<'a>, Problem<'a>> {
        match self.row.as_ref().map(|row| row.query(message, cx)).transpose()? {
            None | Some(Value::Nothing) => Ok(message.json(cx.arena())?),
            Some(Value::Delete) => {
                Err(Problem::new(Kind::Mapping, "`row` gave `deleted()`, but only a tombstone deletes a row"))
            }
            Some(row) => Ok(row),
        }
    }

    fn encode_update<'a>(
        &'a self,
        message: &Message<'a>,
        time_ms: i64,
        cx: &Context<'a>,
    ) -> Result<&'a [u8], Problem<'a>> {
        let (arena, record_key) = (cx.arena(), KeySource::RecordKey.find_key(message, cx)?);
        let (key, row) = match cx.input().record.value {
            None => (KeySource::RecordKey.require_key(message, cx)?, None),
            Some(_) => {
                let value = self.compute_row(message, cx)?;
                let row = arena.build_unmetered(|output| encode_value(value, arena, output));
                (self.key.require_key(message, cx)?, Some(row.map_err(|error| Problem::new(Kind::Limit, error.0))?))
            }
        };
        let update = TableUpdate { key, record_key: record_key.filter(|it| *it != key), row, time_ms };
        arena.build_unmetered(|output| {
            update.write_to(output);
            Ok(())
        })
    }
}

impl Block for ReadTableRow {
    async fn run<'a>(&'a self, batch: &mut Batch<'a>, cx: Context<'a>) -> Result<(), Halt<'a>> {
        let (item, policy) = (&mut batch[0], self.time_policy.as_ref().filter(|_| self.table.has_history()));
        let time_ms = policy.map(|policy| policy.read_time(&item.message, now_ms(), &cx)).transpose()?.flatten();
        match self.encode_update(&item.message, time_ms.unwrap_or(cx.input().record.timestamp), &cx) {
            Ok(update) => item.message = item.message.with_bytes(cx.arena(), update),
            Err(problem) => return cx.fail(item, problem),
        }
        Ok(())
    }
}
