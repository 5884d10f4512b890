//! Encodes a value as a parameter.
//!
//! Parameters are in the text format, so the server parses them with their type's own function. That keeps every digit,
//! and works for the types of extensions too. The cases here are those in which it would reject or change a value.

use std::error::Error;
use std::fmt;

use bytes::BytesMut;
use catchment_value::{Arena, Array, Decimal, OwnedValue, RuntimeError, Time, Value};
use tokio_postgres::types::{Format, IsNull, Kind, ToSql, Type, to_sql_checked};

use crate::error::EncodeError;

const MAX_ARRAY_DIMENSIONS: usize = 6;

/// The item at `index` of the array in `values`.
pub(crate) struct Parameter<'a> {
    pub values: &'a OwnedValue,
    pub index: usize,
}

/// The driver can log its parameters, so this omits the value.
impl fmt::Debug for Parameter<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "argument {}", self.index + 1)
    }
}

impl ToSql for Parameter<'_> {
    fn to_sql(&self, data_type: &Type, out: &mut BytesMut) -> Result<IsNull, Box<dyn Error + Sync + Send>> {
        let value = self.values.get().as_array().and_then(|values| values.get(self.index)).unwrap_or_default();
        let data_type = resolve_domain(data_type);
        match value {
            _ if value.is_absent() => return Ok(IsNull::Yes),
            Value::String(bytes) | Value::Bytes(bytes) if !is_temporal(data_type) => out.extend_from_slice(bytes),
            _ => {
                let mut text = Vec::with_capacity(32);
                write_text(value, data_type, &mut text).map_err(|reason| {
                    EncodeError(format!("{self:?} does not fit the type {:?}: {reason}", data_type.name()))
                })?;
                out.extend_from_slice(&text);
            }
        }
        Ok(IsNull::No)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    /// As text, a backslash in a `bytea` would start an escape.
    fn encode_format(&self, data_type: &Type) -> Format {
        if *resolve_domain(data_type) == Type::BYTEA { Format::Binary } else { Format::Text }
    }

    to_sql_checked!();
}

pub(crate) fn resolve_domain(data_type: &Type) -> &Type {
    if let Kind::Domain(base) = data_type.kind() { resolve_domain(base) } else { data_type }
}

fn is_temporal(data_type: &Type) -> bool {
    matches!(*data_type, Type::TIMESTAMP | Type::TIMESTAMPTZ | Type::DATE)
}

fn is_json(data_type: &Type) -> bool {
    matches!(*data_type, Type::JSON | Type::JSONB)
}

fn write_text(value: Value<'_>, data_type: &Type, out: &mut Vec<u8>) -> Result<(), String> {
    let describe_mismatch = |expected: &str| Err(format!("expected {expected}, found {}", value.described()));
    let result = match (value, data_type.kind()) {
        (Value::String(bytes) | Value::Bytes(bytes), _) if *data_type == Type::BYTEA => {
            out.extend_from_slice(format!("\\x{}", hex::encode(bytes)).as_bytes());
            Ok(())
        }
        _ if *data_type == Type::BYTEA => return describe_mismatch("bytes or a string"),
        (Value::String(text) | Value::Bytes(text), _) => match parse_time(text, data_type) {
            Some(time) => return write_time(time, data_type, out),
            None => value.write_text(out),
        },
        _ if is_temporal(data_type) => match value.as_time() {
            Some(time) => return write_time(time, data_type, out),
            None => return describe_mismatch("a timestamp, a date or a string"),
        },
        _ if is_json(data_type) => value.write_json(out),
        (Value::Array(items), Kind::Array(item_type)) => return write_array(items, resolve_domain(item_type), 1, out),
        (Value::Time(_) | Value::Date(_), _) => value.write_text(out),
        (Value::Float(float), _) if !float.is_finite() => value.write_text(out),
        (Value::NumberText(_) | Value::Decimal(_), _) if matches!(*data_type, Type::INT2 | Type::INT4 | Type::INT8) => {
            // The server does not parse `5.0` or `1e3` as an integer.
            write_integer(value, out)
        }
        _ => value.write_json(out),
    };
    result.map_err(|error| error.text().to_owned())
}

/// A number with a fraction keeps it, and the server rejects it.
fn write_integer(number: Value<'_>, out: &mut Vec<u8>) -> Result<(), RuntimeError<'static>> {
    let start = out.len();
    number.write_json(out)?;
    if out[start..].iter().any(|byte| b".eE".contains(byte)) {
        let arena = Arena::new();
        if let Ok(decimal) = Decimal::parse(&arena, &String::from_utf8_lossy(&out[start..])) {
            out.truncate(start);
            out.extend_from_slice(decimal.normalize().as_str().as_bytes());
        }
    }
    Ok(())
}

/// Parses ISO 8601 for the types from which the server would drop an offset or a time of day.
fn parse_time(text: &[u8], data_type: &Type) -> Option<Time<'static>> {
    matches!(*data_type, Type::TIMESTAMP | Type::DATE).then(|| Time::parse_iso8601(text)).flatten()
}

fn write_time(time: Time<'_>, data_type: &Type, out: &mut Vec<u8>) -> Result<(), String> {
    if *data_type != Type::DATE {
        Time { offset: 0, ..time }.write_rfc3339(out);
    } else if time.civil().1.time() == jiff::civil::Time::midnight() {
        time.write_date(out);
    } else {
        return Err("it has a time of day; remove that with ts_format(\"2006-01-02\")".to_owned());
    }
    Ok(())
}

fn write_array(items: Array<'_>, item_type: &Type, dimension: usize, out: &mut Vec<u8>) -> Result<(), String> {
    if dimension > MAX_ARRAY_DIMENSIONS {
        return Err(format!("it has more than {MAX_ARRAY_DIMENSIONS} dimensions"));
    }
    let mut text = Vec::new();
    out.push(b'{');
    for (index, item) in items.iter().enumerate() {
        out.extend((index > 0).then_some(b','));
        match item {
            Value::Array(inner) if !is_json(item_type) => write_array(inner, item_type, dimension + 1, out)?,
            _ if item.is_absent() => out.extend_from_slice(b"NULL"),
            _ => {
                write_text(item, item_type, &mut text)?;
                out.push(b'"');
                for byte in text.drain(..) {
                    out.extend(matches!(byte, b'"' | b'\\').then_some(b'\\'));
                    out.push(byte);
                }
                out.push(b'"');
            }
        }
    }
    out.push(b'}');
    Ok(())
}
