use std::sync::Arc;

use catchment_config::{Diagnostic, Text};
use catchment_value::stored::decode_value;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::outline::describe_key;
use crate::shared::Pruned;
use crate::stateful::KeySource;
use crate::{Action, Builder, Config, Context, FieldPath, Flow, Kind, MappingText, Message, Problem, Processor, Table};

/// Copies a table's row into a field. Every node holds the whole table, so it needs no repartition. See
/// [state](state.md#lookup).
///
/// ```yaml
/// tables:
///   planes: { from: planes }
/// stages:
///   enrich:
///     from: flights
///     processors:
///       - lookup: { table: planes, key: this.tailnum, into: plane, missing: keep }
///     to: flights.enriched
/// ```
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Lookup {
    /// A name in `tables`.
    table: Text,
    /// A query that gives the row's key. The default is the record's key.
    key: Option<MappingText>,
    /// The field that gets the row.
    into: Text,
    /// What becomes of a record whose key is null, or has no row.
    #[serde(default)]
    missing: MissingPolicy,
    /// Takes the row as it was at the record's event time, and waits until the table has reached that time or is idle.
    #[serde(default)]
    as_of: bool,
}

#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum MissingPolicy {
    /// It fails. The stage's `retry` delays apply, so it can wait for its row.
    #[default]
    Fault,
    /// It goes on, with null in the field.
    Keep,
    /// It is dropped.
    Drop,
}

impl Config for Lookup {
    fn build(self, builder: &mut Builder<'_>) -> Result<Action, Diagnostic> {
        let table = builder.setting().shared.tables.find(&self.table)?;
        if self.as_of {
            if table.is_file {
                return Err(self.table.error("a table from a file has no history").help("remove `as_of`"));
            }
            builder.require_input_topics()?;
            table.enable_history();
            let declared = &mut builder.declarations;
            declared.temporal_tables.push((declared.top_level_count, Arc::clone(&table)));
        }
        builder.uses.tables.insert(table.name.clone());
        builder.uses.assigns_fields = true;
        let (key, into) = (builder.compile_key_query(self.key.as_ref())?.0, FieldPath::parse(&self.into)?);
        let key_text = describe_key(self.key.as_ref().map(|key| &key.0));
        let as_of_text = if self.as_of { ", as of the event time" } else { "" };
        let description = format!("{} {key_text} into {}{as_of_text}", self.table.written(), self.into.written());
        let compiled = Compiled { table, key, into, missing: self.missing, is_temporal: self.as_of };
        Ok(Action::new(compiled).with_description(description))
    }
}

struct Compiled {
    table: Arc<Table>,
    key: KeySource,
    into: FieldPath,
    missing: MissingPolicy,
    is_temporal: bool,
}

impl Compiled {
    fn find_row<'a>(&self, key: &[u8], cx: &Context<'a>) -> Result<Option<&'a [u8]>, Problem<'a>> {
        if !self.is_temporal {
            return Ok(self.table.find_latest(key, cx.arena()));
        }
        self.table.find_as_of(key, cx.get_state()?.time_ms.get(), cx.arena()).map_err(|Pruned| {
            Problem::new(Kind::Late, "the table no longer has the row as of the record's time; raise its `history`")
        })
    }
}

impl Processor for Compiled {
    fn process<'a>(&'a self, message: &mut Message<'a>, cx: &Context<'a>) -> Result<Flow<'a>, Problem<'a>> {
        let (arena, key) = (cx.arena(), self.key.find_key(message, cx)?);
        let row = match (key.map(|key| self.find_row(key, cx)).transpose()?.flatten(), self.missing) {
            (Some(mut row), _) => decode_value(&mut row, arena).map_err(|it| Problem::new(Kind::Decode, it.0))?,
            (None, MissingPolicy::Keep) => Default::default(),
            (None, MissingPolicy::Drop) => return Ok(Flow::Drop),
            (None, MissingPolicy::Fault) if key.is_none() => return Err(self.key.describe_null_key()),
            (None, MissingPolicy::Fault) => {
                let what = arena.join(&["the table \"", &self.table.name, "\" has no row with the record's key"]);
                return Err(Problem { transient: true, ..Problem::new(Kind::Missing, what) });
            }
        };
        *message = message.with_value(arena, self.into.set_field(message.json(arena)?, row, arena)?);
        Ok(Flow::Keep)
    }
}
