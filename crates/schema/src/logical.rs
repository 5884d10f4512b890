//! Logical types: what a base value such as an integer or bytes means, and the conversions in both directions.

use std::fmt;

use catchment_value::{Arena, Decimal, DecimalError, Time, Value};

use crate::{EncodeError, time_of_day};

const NANOS_PER_SECOND: i64 = 1_000_000_000;

/// The unit in which a base integer counts time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum TimeUnit {
    Millis,
    Micros,
    Nanos,
}

impl TimeUnit {
    fn to_nanos(self) -> i64 {
        match self {
            Self::Millis => 1_000_000,
            Self::Micros => 1_000,
            Self::Nanos => 1,
        }
    }
}

/// A type that a schema stores as a simpler base type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum LogicalType {
    /// A decimal. The base is the bytes of its unscaled integer.
    Decimal { precision: Option<u32>, scale: i32 },
    /// A decimal. The base is an object with its `scale`, and the bytes of its unscaled integer as `value`.
    VariableScaleDecimal,
    /// A date. The base counts days since 1970-01-01.
    Date,
    /// A string `HH:MM:SS[.fraction]`. The base counts from midnight, and may be negative or exceed a day.
    TimeOfDay(TimeUnit),
    /// A timestamp in UTC. The base counts from the start of 1970.
    Timestamp(TimeUnit),
    /// A timestamp. The base is RFC 3339 text, and stays a string if it does not parse.
    ZonedTimestamp,
}

impl LogicalType {
    /// The name of Kafka Connect's decimal, which is not a logical type unless it has a `scale` parameter.
    pub const CONNECT_DECIMAL_NAME: &str = "org.apache.kafka.connect.data.Decimal";

    /// The type that Kafka Connect or Debezium calls `name`. `get_parameter` looks up the schema's parameters.
    pub fn from_connect_name(name: &str, get_parameter: impl Fn(&str) -> Option<String>) -> Option<Self> {
        Some(match name {
            Self::CONNECT_DECIMAL_NAME => Self::Decimal {
                precision: get_parameter("connect.decimal.precision")
                    .and_then(|text| text.parse().ok())
                    .filter(|precision| *precision > 0),
                scale: get_parameter("scale")?.parse().ok()?,
            },
            "io.debezium.data.VariableScaleDecimal" => Self::VariableScaleDecimal,
            "org.apache.kafka.connect.data.Date" | "io.debezium.time.Date" => Self::Date,
            "org.apache.kafka.connect.data.Time" | "io.debezium.time.Time" => Self::TimeOfDay(TimeUnit::Millis),
            "io.debezium.time.MicroTime" => Self::TimeOfDay(TimeUnit::Micros),
            "io.debezium.time.NanoTime" => Self::TimeOfDay(TimeUnit::Nanos),
            "org.apache.kafka.connect.data.Timestamp" | "io.debezium.time.Timestamp" => {
                Self::Timestamp(TimeUnit::Millis)
            }
            "io.debezium.time.MicroTimestamp" => Self::Timestamp(TimeUnit::Micros),
            "io.debezium.time.NanoTimestamp" => Self::Timestamp(TimeUnit::Nanos),
            "io.debezium.time.ZonedTimestamp" => Self::ZonedTimestamp,
            _ => return None,
        })
    }

    /// Fails if `base` is a decimal that [`LogicalType::to_value`] cannot convert.
    #[inline]
    pub fn check_base(self, base: Value<'_>) -> Result<(), DecimalError> {
        self.get_unscaled(base).map_or(Ok(()), |(bytes, scale)| Decimal::check_unscaled_bytes(bytes, scale))
    }

    /// The value that `base` stands for. A `base` of another type, such as null, is returned unchanged.
    pub fn to_value<'a>(self, base: Value<'a>, arena: &'a Arena) -> Value<'a> {
        let to_time_value = |time| Value::Time(arena.bump().alloc(time));
        let value = match self {
            Self::Decimal { .. } | Self::VariableScaleDecimal => self
                .get_unscaled(base)
                .and_then(|(bytes, scale)| Decimal::from_unscaled_bytes(arena, bytes, scale).ok())
                .map(Value::Decimal),
            Self::Date => base.as_i64().and_then(|days| days.try_into().ok()).map(Value::Date),
            Self::TimeOfDay(unit) => base.as_i64().map(|count| {
                Value::string(time_of_day::format(i128::from(count) * i128::from(unit.to_nanos()), arena))
            }),
            Self::Timestamp(unit) => base.as_i64().map(|count| {
                let per_second = NANOS_PER_SECOND / unit.to_nanos();
                let nanos = (count.rem_euclid(per_second) * unit.to_nanos()) as u32;
                to_time_value(Time { seconds: count.div_euclid(per_second), nanos, offset: 0, zone: "" })
            }),
            Self::ZonedTimestamp => base.as_bytes().and_then(Time::parse_iso8601).map(to_time_value),
        };
        value.unwrap_or(base)
    }

    /// The base that stores `value`, which has this type, or is its JSON text, or for dates and times the base itself.
    ///
    /// A decimal is never rounded. A time is rounded down to its unit. A timestamp is a date only at midnight.
    pub fn to_base<'a>(self, value: Value<'a>, arena: &'a Arena) -> Result<Value<'a>, Box<EncodeError>> {
        let out_of_range = || EncodeError::new(format!("the value is out of range for {self}"));
        let count_units = |nanos: i128, unit: TimeUnit| {
            nanos.div_euclid(unit.to_nanos().into()).try_into().map(Value::Int).map_err(|_| out_of_range())
        };
        match (self, value) {
            (Self::Decimal { precision, scale }, _) => {
                self.encode_decimal(self.read_decimal(value, arena)?, scale, precision, arena)
            }
            (Self::VariableScaleDecimal, _) => {
                let decimal = self.read_decimal(value, arena)?;
                let bytes = self.encode_decimal(decimal, decimal.scale(), None, arena)?;
                Ok(Value::object(arena, [("scale", Value::Int(decimal.scale().into())), ("value", bytes)]))
            }
            (Self::ZonedTimestamp, Value::String(_)) => Ok(value),
            (Self::ZonedTimestamp, _) => {
                let time = self.read_time(value)?;
                arena.write_bytes(|out| time.write_rfc3339(out)).map(Value::String).map_err(|_| out_of_range())
            }
            (Self::Date, _) if let Some(days) = value.as_i64() => {
                i32::try_from(days).map(|_| Value::Int(days)).map_err(|_| out_of_range())
            }
            (_, _) if let Some(count) = value.as_i64() => Ok(Value::Int(count)),
            (Self::Date, _) => {
                let time = self.read_time(value)?;
                let days = time.to_date().ok_or_else(out_of_range)?;
                let is_midnight =
                    time.nanos == 0 && time.seconds + i64::from(time.offset) == Time::from_date(days).seconds;
                is_midnight.then_some(Value::Int(days.into())).ok_or_else(|| {
                    EncodeError::mismatch(self, "a timestamp with a time of day; convert it to a date first")
                })
            }
            (Self::TimeOfDay(unit), Value::String(text)) => {
                let nanos = time_of_day::parse(text);
                count_units(nanos.ok_or_else(|| EncodeError::mismatch(self, "a string that is not HH:MM:SS"))?, unit)
            }
            (Self::TimeOfDay(_), _) => Err(EncodeError::mismatch(self, value.described())),
            (Self::Timestamp(unit), _) => {
                let time = self.read_time(value)?;
                count_units(i128::from(time.seconds) * i128::from(NANOS_PER_SECOND) + i128::from(time.nanos), unit)
            }
        }
    }

    /// The unscaled integer and the scale in the base of a decimal.
    #[inline]
    fn get_unscaled<'a>(self, base: Value<'a>) -> Option<(&'a [u8], i32)> {
        match (self, base) {
            (Self::Decimal { scale, .. }, Value::Bytes(bytes)) => Some((bytes, scale)),
            (Self::VariableScaleDecimal, Value::Object(object)) => {
                let Value::Bytes(bytes) = object.get("value")? else { return None };
                Some((bytes, object.get("scale")?.as_i64()?.try_into().ok()?))
            }
            _ => None,
        }
    }

    /// The decimal that `value` is, or is the text of.
    pub fn read_decimal<'a>(self, value: Value<'a>, arena: &'a Arena) -> Result<Decimal<'a>, Box<EncodeError>> {
        let decimal =
            value.as_str().map_or_else(|| Decimal::from_number(arena, value), |text| Decimal::parse(arena, text));
        decimal.map_err(|error| match value {
            Value::String(_) => EncodeError::mismatch(self, "a string that is not a decimal number"),
            _ if value.is_number() => EncodeError::new(format!("expected {self}, but {error}")),
            _ => EncodeError::mismatch(self, value.described()),
        })
    }

    fn encode_decimal<'a>(
        self,
        decimal: Decimal<'_>,
        scale: i32,
        precision: Option<u32>,
        arena: &'a Arena,
    ) -> Result<Value<'a>, Box<EncodeError>> {
        let bytes = arena.build_unmetered(|out| decimal.write_unscaled_bytes(scale, precision, out));
        bytes.map(Value::Bytes).map_err(|error| EncodeError::new(format!("expected {self}, but {error}")))
    }

    fn read_time<'a>(self, value: Value<'a>) -> Result<Time<'a>, Box<EncodeError>> {
        match value {
            Value::String(text) => Time::parse_iso8601(text)
                .ok_or_else(|| EncodeError::mismatch(self, "a string that is neither RFC 3339 nor YYYY-MM-DD")),
            _ => value.as_time().ok_or_else(|| EncodeError::mismatch(self, value.described())),
        }
    }
}

impl fmt::Display for LogicalType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Decimal { precision: Some(precision), scale } => write!(f, "a decimal({precision}, {scale})"),
            Self::Decimal { precision: None, scale } => write!(f, "a decimal with a scale of {scale}"),
            Self::VariableScaleDecimal => f.write_str("a decimal"),
            Self::Date => f.write_str("a date"),
            Self::TimeOfDay(_) => f.write_str("a time of day"),
            Self::Timestamp(_) | Self::ZonedTimestamp => f.write_str("a timestamp"),
        }
    }
}
