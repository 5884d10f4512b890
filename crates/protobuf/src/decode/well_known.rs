//! Reads well-known messages as timestamps, dates, decimals and plain values.

use std::io::Write;

use catchment_schema::{LogicalType, TimeUnit};
use catchment_value::{Decimal, Time, Value};

use super::read::Reader;
use super::runs::MessageView;
use super::scan::Validator;
use crate::schema::model::WellKnown;
use crate::schema::well_known::{ANY_TYPE_KEY, DURATION_SECONDS, NANOS_PER_SECOND, TIMESTAMP_SECONDS, get_type_name};

impl<'a> Reader<'a> {
    /// `None` if the fields are no value of that type, as in a date with no year. The message is then read as an
    /// object, which loses nothing.
    #[inline(never)]
    pub(super) fn read_well_known(self, kind: WellKnown, view: MessageView<'a>) -> Option<Value<'a>> {
        let read_integer = |index| self.read_field(view, index).as_i64();
        let read_below = |index, limit| read_integer(index).filter(|integer| (0..limit).contains(integer));
        match kind {
            WellKnown::Wrapper => Some(self.read_field(view, 0)),
            WellKnown::JsonValue => Some(match view.runs.first() {
                Some(&[index @ 1..=5, ..]) => self.read_field(view, index as usize),
                _ => Value::Null,
            }),
            WellKnown::Timestamp => {
                let seconds = read_integer(0).filter(|seconds| TIMESTAMP_SECONDS.contains(seconds))?;
                let time = Time { seconds, nanos: read_below(1, NANOS_PER_SECOND)? as u32, offset: 0, zone: "" };
                Some(Value::Time(self.arena.bump().alloc(time)))
            }
            WellKnown::Date => {
                let year = read_below(0, 10_000).filter(|year| *year > 0)?;
                let date = jiff::civil::Date::new(year as i16, read_below(1, 13)? as i8, read_below(2, 32)? as i8);
                Some(Value::Date((date.ok()?.duration_since(jiff::civil::date(1970, 1, 1)).as_hours() / 24) as i32))
            }
            WellKnown::TimeOfDay => {
                let seconds = (read_below(0, 25)? * 60 + read_below(1, 60)?) * 60 + read_below(2, 60)?;
                let nanos = seconds * NANOS_PER_SECOND + read_below(3, NANOS_PER_SECOND)?;
                Some(LogicalType::TimeOfDay(TimeUnit::Nanos).to_value(Value::Int(nanos), self.arena))
            }
            WellKnown::Duration => self.format_duration(read_integer(0)?, read_integer(1)?),
            WellKnown::TextDecimal => {
                let text = self.read_field(view, 0).as_str()?;
                Decimal::parse(self.arena, if text.is_empty() { "0" } else { text }).ok().map(Value::Decimal)
            }
            WellKnown::BinaryDecimal { unscaled_index, scale_index } => {
                let unscaled = self.read_field(view, unscaled_index.into()).as_bytes()?;
                let scale = read_integer(scale_index.into())? as i32;
                Decimal::from_unscaled_bytes(self.arena, unscaled, scale).ok().map(Value::Decimal)
            }
            WellKnown::FieldMask => {
                let is_plain = |path: &&str| !path.is_empty() && !path.contains(|c: char| c == ',' || c.is_uppercase());
                let paths = self.read_field(view, 0).as_array()?.iter().map(|path| path.as_str().filter(is_plain));
                Some(Value::string_in(self.arena, &paths.collect::<Option<Vec<_>>>()?.join(",")))
            }
            WellKnown::Any => self.unpack_any(view),
        }
    }

    fn format_duration(self, seconds: i64, nanos: i64) -> Option<Value<'a>> {
        if !DURATION_SECONDS.contains(&seconds) || nanos.abs() >= NANOS_PER_SECOND || seconds.signum() * nanos < 0 {
            return None;
        }
        let text = self.arena.write_bytes(|out| {
            let sign = if seconds < 0 || nanos < 0 { "-" } else { "" };
            // Writing to a vector cannot fail.
            let _ = write!(out, "{sign}{}.{:09}", seconds.abs(), nanos.abs());
            while out.pop_if(|digit| *digit == b'0').is_some() {}
            out.pop_if(|point| *point == b'.');
            out.push(b's');
        });
        text.ok().map(Value::String)
    }

    /// The fields of the packed message beside `@type`, if the schema has its type.
    fn unpack_any(self, view: MessageView<'a>) -> Option<Value<'a>> {
        let type_url = self.read_field(view, 0);
        let message = self.types.find_message(get_type_name(type_url.as_str()?))?;
        // Nothing bounds how deeply these would recurse.
        if message.well_known == Some(WellKnown::Any) {
            return None;
        }
        let validator = Validator::new(self.types, self.read_field(view, 1).as_bytes()?);
        let packed_view = validator.validate_record(message, self.arena).ok()?;
        Some(match message.well_known {
            Some(_) => Value::object(self.arena, [(ANY_TYPE_KEY, type_url), ("value", self.read_message(packed_view))]),
            None => Value::Object(self.create_object(packed_view).set(self.arena, ANY_TYPE_KEY, type_url)),
        })
    }
}
