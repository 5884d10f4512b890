//! Writes timestamps, dates, decimals and plain values as well-known messages.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use catchment_schema::{EncodeError, LogicalType, TimeUnit};
use catchment_value::{Decimal, Object, Time, Value};

use super::field::{Writer, create_message_mismatch};
use super::scalar::EncodeResult;
use crate::decode::runs::MessageView;
use crate::schema::model::{Message, Types, WellKnown};
use crate::schema::well_known::{ANY_TYPE_KEY, DURATION_SECONDS, NANOS_PER_SECOND, TIMESTAMP_SECONDS, get_type_name};
use crate::wire;

impl<'a: 's, 's> Writer<'a, 's> {
    /// `logical_type` is that of the field which holds the message.
    #[inline(never)]
    pub(super) fn write_well_known(
        &mut self,
        kind: WellKnown,
        message: &Message,
        logical_type: Option<LogicalType>,
        value: Value<'a>,
    ) -> EncodeResult<()> {
        let create_error = |found| EncodeError::mismatch(format_args!("a {}", message.full_name), found);
        match (kind, value) {
            (WellKnown::JsonValue, _) => self.write_json_value(message, value),
            (WellKnown::Wrapper, _) if !value.is_absent() => {
                let base = logical_type.map_or(Ok(value), |logical_type| logical_type.to_base(value, self.arena))?;
                self.write_unnamed_field(&message.fields[0], base)
            }
            (WellKnown::Any, Value::Object(object)) if let Some(type_url) = object.get(ANY_TYPE_KEY) => {
                self.pack_any(message, type_url, object.remove(self.arena, ANY_TYPE_KEY))
            }
            (_, Value::Object(object)) => self.write_object(message, object),
            (WellKnown::Timestamp, Value::String(_) | Value::Time(_) | Value::Date(_)) => {
                let time = if let Value::String(text) = value { Time::parse_iso8601(text) } else { value.as_time() };
                let time = time.ok_or_else(|| create_error("a string that is not RFC 3339"))?;
                if !TIMESTAMP_SECONDS.contains(&time.seconds) {
                    return Err(create_error("a timestamp outside the years 1 to 9999"));
                }
                self.write_integers(message, &[time.seconds, time.nanos.into()])
            }
            (WellKnown::Date, Value::String(_) | Value::Time(_) | Value::Date(_)) => {
                let days = LogicalType::Date.to_base(value, self.arena)?.as_i64().expect("a date's base is an integer");
                match Time::from_date(days as i32).civil() {
                    (year @ 1..=9999, date) => {
                        self.write_integers(message, &[year, date.month().into(), date.day().into()])
                    }
                    _ => Err(create_error("a date outside the years 1 to 9999")),
                }
            }
            (WellKnown::TimeOfDay, Value::String(_)) => {
                let nanos = LogicalType::TimeOfDay(TimeUnit::Nanos).to_base(value, self.arena)?.as_i64();
                let nanos = nanos.filter(|nanos| (0..25 * 3600 * NANOS_PER_SECOND).contains(nanos));
                let nanos = nanos.ok_or_else(|| create_error("a time that is negative or longer than a day"))?;
                let seconds = nanos / NANOS_PER_SECOND;
                self.write_integers(
                    message,
                    &[seconds / 3600, seconds / 60 % 60, seconds % 60, nanos % NANOS_PER_SECOND],
                )
            }
            (WellKnown::Duration, Value::String(_)) => {
                let parts = value.as_str().and_then(|text| self.parse_duration(text));
                let found = "a string that is not a count of seconds within 10,000 years, such as \"1.5s\"";
                self.write_integers(message, &parts.ok_or_else(|| create_error(found))?)
            }
            (WellKnown::FieldMask, _) if let Some(text) = value.as_str() => {
                let paths = text.split(',').filter(|path| !path.is_empty());
                let paths = paths.map(|path| Value::string_in(self.arena, &convert_to_snake_case(path)));
                self.write_unnamed_field(&message.fields[0], Value::array(self.arena, paths))
            }
            (WellKnown::TextDecimal, _) => {
                let decimal = LogicalType::VariableScaleDecimal.read_decimal(value, self.arena)?;
                self.write_unnamed_field(&message.fields[0], Value::string(decimal.as_str()))
            }
            (WellKnown::BinaryDecimal { unscaled_index, .. }, _) => {
                self.write_binary_decimal(message, unscaled_index, logical_type, value)
            }
            _ => Err(create_message_mismatch(message, value)),
        }
    }

    /// Writes `integers` to the fields of `message`, in order.
    fn write_integers(&mut self, message: &Message, integers: &[i64]) -> EncodeResult<()> {
        let mut fields = message.fields.iter().zip(integers);
        fields.try_for_each(|(field, integer)| self.write_unnamed_field(field, Value::Int(*integer)))
    }

    fn parse_duration(&self, text: &str) -> Option<[i64; 2]> {
        let decimal = Decimal::parse(self.arena, text.strip_suffix('s')?).ok()?.normalize();
        let (seconds, fraction) = decimal.as_str().split_once('.').unwrap_or((decimal.as_str(), "0"));
        let nanos = fraction.parse::<i64>().ok()? * 10_i64.pow(9_usize.checked_sub(fraction.len())? as u32);
        let sign = if seconds.starts_with('-') { -1 } else { 1 };
        Some([seconds.parse().ok().filter(|seconds| DURATION_SECONDS.contains(seconds))?, sign * nanos])
    }

    /// `logical_type` fixes the scale, as Kafka Connect requires. Without it the value keeps its own.
    fn write_binary_decimal(
        &mut self,
        message: &Message,
        unscaled_index: u8,
        logical_type: Option<LogicalType>,
        value: Value<'a>,
    ) -> EncodeResult<()> {
        let decimal = LogicalType::VariableScaleDecimal.read_decimal(value, self.arena)?;
        let (precision, scale) = match logical_type {
            Some(LogicalType::Decimal { precision, scale }) => (precision, scale),
            _ => (None, decimal.scale()),
        };
        let unscaled = LogicalType::Decimal { precision, scale }.to_base(Value::Decimal(decimal), self.arena)?;
        let count_digits = || {
            let integer = Decimal::from_unscaled_bytes(self.arena, unscaled.as_bytes()?, 0).ok()?;
            Some(integer.count_integer_digits().max(1))
        };
        let (precision, scale) = (precision.or_else(count_digits).unwrap_or(0), Value::Int(scale.into()));
        let values: &[Value<'a>] =
            if unscaled_index == 0 { &[unscaled, Value::Int(precision.into()), scale] } else { &[scale, unscaled] };
        message.fields.iter().zip(values).try_for_each(|(field, value)| self.write_unnamed_field(field, *value))
    }

    fn write_json_value(&mut self, message: &Message, value: Value<'a>) -> EncodeResult<()> {
        let (field_index, value) = match value {
            _ if value.is_absent() => (0, Value::Int(0)),
            _ if value.is_number() => (1, value),
            Value::Bool(_) => (3, value),
            Value::Object(_) => (4, value),
            Value::Array(_) => (5, value),
            Value::Bytes(bytes) => {
                let text = STANDARD.encode(bytes);
                (2, Value::string_in(self.arena, &text))
            }
            _ => (2, value),
        };
        self.write_occurrence(&message.fields[field_index], value)
    }

    /// The packed type comes from the output's schema, or else from the schema that decoded `object`.
    fn pack_any(&mut self, any: &Message, type_url: Value<'a>, object: Object<'a>) -> EncodeResult<()> {
        let source_types =
            object.get_encoded().and_then(MessageView::from_record).map(|(source, _)| &source.schema.types);
        let find_type = |types: &'s Types| Some((types, types.find_message(get_type_name(type_url.as_str()?))?));
        let Some((types, message)) = find_type(self.types).or_else(|| find_type(source_types?)) else {
            let reason = "the schema has no message of that type; import the file that declares it";
            return Err(EncodeError::new(reason).in_field(ANY_TYPE_KEY));
        };
        let value = match message.well_known {
            Some(_) => object.get("value").filter(|_| object.len() == 1).ok_or_else(|| {
                EncodeError::new(format!("expected only `{ANY_TYPE_KEY}` and `value` for a {}", message.full_name))
            })?,
            None => Value::Object(object),
        };
        self.write_unnamed_field(&any.fields[0], type_url)?;
        wire::write_tag(any.fields[1].number, wire::LENGTH_DELIMITED, self.output.bytes);
        let prefix = self.output.begin_length_delimited();
        let outer_types = std::mem::replace(&mut self.types, types);
        self.write_child(message, None, value)?;
        self.types = outer_types;
        self.output.end_length_delimited(prefix);
        Ok(())
    }
}

fn convert_to_snake_case(path: &str) -> String {
    let convert_letter = |letter: char| letter.is_ascii_uppercase().then_some('_').into_iter().chain([letter]);
    path.chars().flat_map(convert_letter).collect::<String>().to_ascii_lowercase()
}
