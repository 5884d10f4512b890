//! A stream's event time.

use std::time::Duration;

use catchment_bloblang::Message;
use catchment_value::stored::to_epoch_millis;

use crate::stage_info::Identity;
use crate::{Context, Halt, Kind, Mapping, MappingText, Problem};

/// A stream's keys for event time. One that is `None` takes its default.
#[derive(Clone, Debug, Default)]
pub struct TimeDefinition {
    pub time: Option<MappingText>,
    pub max_delay: Option<Duration>,
    pub max_ahead: Option<Duration>,
    pub idle: Option<Duration>,
}

pub struct TimePolicy {
    pub(crate) identity: Identity,
    pub(crate) query: Option<Mapping>,
    pub max_delay_ms: i64,
    pub(crate) max_ahead_ms: i64,
    pub idle_ms: i64,
}

impl TimePolicy {
    /// `time` as the file has it, with no variable substituted.
    pub fn get_written_query(&self) -> Option<&str> {
        self.query.as_ref().map(|query| query.origin.written.as_str())
    }

    /// The event time of the input, which is `message`. A tombstone has none where a query gives it.
    ///
    /// Reading it is no step of the stage, so no catch sees a failure.
    #[inline]
    pub(crate) fn read_time<'a>(
        &'a self,
        message: &Message<'a>,
        now_ms: i64,
        cx: &Context<'a>,
    ) -> Result<Option<i64>, Halt<'a>> {
        let (record, halt) = (&cx.input().record, |problem| cx.enter(&self.identity, false).halt(problem));
        let time_ms = match &self.query {
            None if record.timestamp < 0 => {
                let what = "the record has no timestamp; set the stream's `time` to a field";
                return Err(halt(Problem::new(Kind::Mapping, what)));
            }
            None => record.timestamp,
            Some(_) if record.value.is_none() => return Ok(None),
            Some(query) => {
                let value = query.query(message, cx).map_err(halt)?;
                to_epoch_millis(value).map_err(|error| halt(Problem::new(Kind::Mapping, error.0)))?
            }
        };
        let what = if time_ms > now_ms.saturating_add(self.max_ahead_ms) {
            "the event time is more than the stream's `max_ahead` past the clock"
        } else if record.timestamp >= 0 && time_ms > record.timestamp.saturating_add(self.max_ahead_ms) {
            "the event time is more than the stream's `max_ahead` past the record's own timestamp"
        } else {
            return Ok(Some(time_ms));
        };
        Err(halt(Problem::new(Kind::Future, what)))
    }
}
