//! Tells the kinds of Debezium's events apart.

use std::rc::Rc;

use catchment_schema::{LogicalType, TimeUnit};
use catchment_value::{Arena, Object, Value};

use super::conversion::Conversion;
use super::wrapper;
use crate::{Kind, Problem};

const NOT_AN_EVENT: &str = "the record is not a Debezium change event: expected an object with `op` (c, r, u, d, t or m), `before` and `after`";

pub(super) enum Event<'a> {
    Change(Change<'a>),
    /// What follows a delete, so that compaction removes the key.
    Tombstone,
    Truncate,
    /// An event that is about no row, as in "a heartbeat".
    Other(&'static str),
}

/// An insert (`c`), a snapshot read (`r`), an update (`u`) or a delete (`d`).
pub(super) struct Change<'a> {
    pub operation: &'a str,
    pub before: Option<Object<'a>>,
    pub after: Option<Object<'a>>,
    pub source: Option<Object<'a>>,
    /// What the wrapper's schema asks for.
    pub conversion: Option<Rc<Conversion>>,
}

impl<'a> Event<'a> {
    pub fn parse(content: Value<'a>, arena: &'a Arena) -> Result<Self, Problem<'a>> {
        let not_an_event = Problem::new(Kind::Schema, NOT_AN_EVENT);
        let content = content.as_object().ok_or(not_an_event)?;
        let (event, schema) = match (content.get("op"), content.get("payload")) {
            (None, Some(Value::Null)) => return Ok(Self::Tombstone),
            (None, Some(payload)) => (payload.as_object().ok_or(not_an_event)?, content.get("schema")),
            _ => (content, None),
        };
        let has_field = |name| event.get(name).is_some();
        Ok(match event.get("op").map(|operation| operation.as_str().unwrap_or_default()) {
            Some(operation @ ("c" | "r" | "u" | "d")) => Self::Change(Change {
                operation,
                before: read_row(event, "before", arena)?,
                after: read_row(event, "after", arena)?,
                source: event.get("source").and_then(Value::as_object),
                conversion: wrapper::get_conversion(schema.unwrap_or_default(), arena)?,
            }),
            Some("t") => Self::Truncate,
            Some("m") => Self::Other("a logical message"),
            None if has_field("ts_ms") && event.iter().all(|(name, _)| name.starts_with("ts_")) => {
                Self::Other("a heartbeat")
            }
            None if has_field("source") && (has_field("ddl") || has_field("tableChanges")) => {
                Self::Other("a schema change")
            }
            None if ["status", "id", "event_count"].into_iter().all(has_field) => Self::Other("a transaction marker"),
            _ => return Err(not_an_event),
        })
    }
}

fn read_row<'a>(event: Object<'a>, side: &str, arena: &'a Arena) -> Result<Option<Object<'a>>, Problem<'a>> {
    let row = match event.get(side).unwrap_or_default() {
        Value::Null => return Ok(None),
        // MongoDB's connector writes a document as JSON text.
        Value::String(json) => Value::parse_json(arena, json).unwrap_or_default(),
        row => row,
    };
    let mismatch = || Problem::new(Kind::Schema, arena.join(&["the change event's `", side, "` is not an object"]));
    row.as_object().map(Some).ok_or_else(mismatch)
}

impl<'a> Change<'a> {
    /// A delete of which nothing but the key is known.
    pub const TOMBSTONE: Self = Self { operation: "d", before: None, after: None, source: None, conversion: None };

    pub fn is_delete(&self) -> bool {
        self.operation == "d"
    }

    pub fn get_table(&self) -> Option<&'a str> {
        ["table", "collection"].into_iter().find_map(|name| self.source?.get(name)?.as_str())
    }

    /// When the database made the change, in the finest unit that the connector gives, or null.
    pub fn get_time(&self, arena: &'a Arena) -> Value<'a> {
        let fields = [("ts_ns", TimeUnit::Nanos), ("ts_us", TimeUnit::Micros), ("ts_ms", TimeUnit::Millis)];
        let time = fields.into_iter().find_map(|(name, unit)| {
            Some(LogicalType::Timestamp(unit).to_value(self.source?.get(name)?.as_i64()?.into(), arena))
        });
        time.unwrap_or_default()
    }
}
