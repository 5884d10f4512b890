//! Turns Debezium's change events into rows.

mod conversion;
mod event;
mod named_types;
mod placeholder;
mod wrapper;

use catchment_config::{Diagnostic, Entries, Text};
use catchment_value::{Arena, Object, Value};
use schemars::JsonSchema;
use serde::Deserialize;

use self::event::{Change, Event};
use self::named_types::NamedTypes;
use self::placeholder::Placeholder;
use crate::metadata::{DEBEZIUM_KEYS, KEY, TOMBSTONE};
use crate::{Action, Builder, Config, Context, Flow, Kind, Message, Problem, Processor};

/// Turns a Debezium change event into its row, from Avro or from JSON with or without the schema wrapper. Decimals,
/// dates and times become values of those types, and a delete becomes a tombstone. `@debezium_op`, `@debezium_table`,
/// `@debezium_time` and `@debezium_before` describe the change, and are never written as headers.
/// [Change data capture](debezium.md) has the details.
///
/// ```yaml
/// - debezium: {}
/// ```
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Debezium {
    /// The types of columns that no schema describes, by `column` or `table.column`: `decimal(p, s)`, `decimal`, `date`,
    /// `time_millis`, `time_micros`, `time_nanos`, `timestamp_millis`, `timestamp_micros`, `timestamp_nanos`,
    /// `zoned_timestamp` or `bytes`.
    #[serde(default)]
    types: Entries<Text>,
    /// What a delete becomes: `tombstone` (the default), `row` for the row as it was, or `drop`.
    #[serde(default)]
    deletes: Deletes,
    /// What a truncate becomes: `fault` (the default) or `drop`.
    truncates: Option<Rejection>,
    /// What a heartbeat, schema change, transaction marker or logical message becomes: `drop` (the default) or `fault`.
    other_events: Option<Rejection>,
    /// What becomes of a row with a column whose value Debezium could not read, such as an unchanged TOAST value:
    /// `fault` (the default), or `omit` to remove the column.
    #[serde(default)]
    unavailable_values: UnavailableValues,
    /// The connector's `unavailable.value.placeholder`, if it sets one.
    unavailable_placeholder: Option<Text>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Deletes {
    #[default]
    Tombstone,
    Row,
    Drop,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Rejection {
    Fault,
    Drop,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum UnavailableValues {
    #[default]
    Fault,
    Omit,
}

impl Config for Debezium {
    fn build(self, builder: &mut Builder<'_>) -> Result<Action, Diagnostic> {
        DEBEZIUM_KEYS.iter().for_each(|key| builder.hide_metadata(key));
        builder.uses.assigns_fields = true;
        let compiled = Compiled {
            types: NamedTypes::compile(&self.types)?,
            placeholder: Placeholder::compile(self.unavailable_placeholder.as_ref())?,
            deletes: self.deletes,
            truncates: self.truncates.unwrap_or(Rejection::Fault),
            other_events: self.other_events.unwrap_or(Rejection::Drop),
            unavailable_values: self.unavailable_values,
        };
        // The tombstone that follows a delete must get the same key as the row.
        Ok(Action::new(compiled).with_passing_tombstones())
    }
}

struct Compiled {
    types: NamedTypes,
    placeholder: Placeholder,
    deletes: Deletes,
    truncates: Rejection,
    other_events: Rejection,
    unavailable_values: UnavailableValues,
}

impl Rejection {
    fn apply(self, what: &str) -> Result<Flow<'_>, Problem<'_>> {
        match self {
            Self::Fault => Err(Problem::new(Kind::Schema, what)),
            Self::Drop => Ok(Flow::Drop),
        }
    }
}

impl Processor for Compiled {
    fn process<'a>(&'a self, message: &mut Message<'a>, cx: &Context<'a>) -> Result<Flow<'a>, Problem<'a>> {
        let arena = cx.arena();
        let is_tombstone = cx.input().record.value.is_none() && message.is_untouched();
        let event = if is_tombstone { Event::Tombstone } else { Event::parse(message.json(arena)?, arena)? };
        let change = match event {
            Event::Change(change) => change,
            Event::Tombstone if self.deletes == Deletes::Tombstone => Change::TOMBSTONE,
            Event::Tombstone => return Ok(Flow::Drop),
            Event::Truncate => {
                return self.truncates.apply(
                    "the table was truncated, which no row can express; \
                     remove its rows downstream, or set `truncates: drop` to ignore this",
                );
            }
            Event::Other(kind) => return self.other_events.apply(arena.join(&["the event is ", kind, ", not a row"])),
        };
        if change.is_delete() && self.deletes == Deletes::Drop {
            return Ok(Flow::Drop);
        }
        let mut output = self.extract_row(&change, *message, arena)?;
        if is_tombstone {
            output = output.with_content_of(*message);
        }
        if let Some(key) = wrapper::unwrap_key(message.meta(KEY).unwrap_or_default(), arena)? {
            output.set_meta(arena, KEY, key);
        }
        let becomes_tombstone = change.is_delete() && self.deletes == Deletes::Tombstone;
        if becomes_tombstone && !is_tombstone {
            output.set_meta(arena, TOMBSTONE, true.into());
        }
        *message = output;
        Ok(if becomes_tombstone { Flow::Tombstone } else { Flow::Keep })
    }
}

impl Compiled {
    /// `message` with the row as its content, and with the rest of `change` as metadata.
    fn extract_row<'a>(
        &'a self,
        change: &Change<'a>,
        message: Message<'a>,
        arena: &'a Arena,
    ) -> Result<Message<'a>, Problem<'a>> {
        let (mut unavailable, mut unavailable_before) = (Vec::new(), Vec::new());
        let before = change
            .before
            .map(|row| self.convert_row(row, change, "before", &mut unavailable_before, arena))
            .transpose()?;
        let row = match (change.is_delete(), change.after) {
            (true, _) if self.deletes == Deletes::Tombstone => before.unwrap_or_default(),
            (true, _) => {
                unavailable = unavailable_before;
                before.ok_or(Problem::new(Kind::Schema, "the delete has no row in `before`"))?
            }
            (false, Some(after)) => self.convert_row(after, change, "after", &mut unavailable, arena)?,
            (false, None) => return Err(Problem::new(Kind::Schema, "the change event has no row in `after`")),
        };
        if let (Some(column), UnavailableValues::Fault) = (unavailable.first(), self.unavailable_values) {
            const REASON: &str = "a column holds Debezium's placeholder for an unavailable value";
            let fix = "`; set REPLICA IDENTITY FULL on the table, or `unavailable_values: omit`";
            let what = arena.join(&[REASON, ": `", column, fix]);
            return Err(Problem { shape: Some(REASON), ..Problem::new(Kind::Schema, what) });
        }
        let values = [
            change.operation.into(),
            change.get_table().map_or(Value::Null, Value::string),
            change.get_time(arena),
            before.map_or(Value::Null, Value::Object),
            change.source.map_or(Value::Null, Value::Object),
            Value::array(arena, unavailable.into_iter().map(Value::string)),
        ];
        let mut output = message.with_value(arena, row.into());
        for (key, value) in DEBEZIUM_KEYS.into_iter().zip(values) {
            output.set_meta(arena, key, value);
        }
        Ok(output)
    }

    /// Converts the columns of the row in the field `side` of `change`, and moves the names of those without a value
    /// to `unavailable`.
    fn convert_row<'a>(
        &'a self,
        row: Object<'a>,
        change: &Change<'a>,
        side: &str,
        unavailable: &mut Vec<&'a str>,
        arena: &'a Arena,
    ) -> Result<Object<'a>, Problem<'a>> {
        // A placeholder may not be valid in its column's type, so it is removed before the conversion.
        let row = self.placeholder.remove_from(row, unavailable, arena);
        let conversion = change.conversion.as_deref().and_then(|conversion| conversion.find_field(side));
        if conversion.is_none() && self.types.is_empty() {
            return Ok(row);
        }
        let converted = conversion.map_or(Ok(row.into()), |conversion| conversion.apply(row.into(), arena));
        let converted = converted
            .and_then(|converted| self.types.apply(converted.as_object().unwrap_or(row), change.get_table(), arena))
            .map_err(|error| conversion::report_mismatch(&error.in_field(side), arena))?;
        // In an array of decimals, it can be recognized only now.
        Ok(self.placeholder.remove_from(converted, unavailable, arena))
    }
}
