//! Decodes rows, which the driver receives in the binary format, to values.

use catchment_value::float_text::widen_float;
use catchment_value::{Arena, Decimal, Time, Value};
use postgres_protocol::types as wire;
use tokio_postgres::fallible_iterator::FallibleIterator;
use tokio_postgres::types::{FromSql, Kind, Type};
use tokio_postgres::{Column, Row};

use crate::encode::resolve_domain;
use crate::error::Error;
use crate::numeric::format_numeric;

/// PostgreSQL counts time from 2000-01-01.
const EPOCH_DAYS: i32 = 10_957;
const EPOCH_SECONDS: i64 = EPOCH_DAYS as i64 * 86_400;
const MICROS_PER_SECOND: i64 = 1_000_000;
/// The memory of a column's value and key, apart from its bytes.
const COLUMN_OVERHEAD_BYTES: usize = 48;

type DecodeResult<T> = Result<T, Box<dyn std::error::Error + Sync + Send>>;
type Decoder = for<'a> fn(&[u8], &Type, &'a Arena) -> DecodeResult<Value<'a>>;

/// The result of a query.
#[derive(Default)]
pub struct Rows {
    rows: Vec<Row>,
    size_bytes: usize,
}

impl Rows {
    pub(crate) fn push(&mut self, row: Row) {
        self.size_bytes += row.raw_size_bytes() + COLUMN_OVERHEAD_BYTES * row.len().max(1);
        self.rows.push(row);
    }

    /// About how much memory [`Self::decode`] takes.
    pub fn get_size_bytes(&self) -> usize {
        self.size_bytes
    }

    /// Returns an array with an object for each row.
    pub fn decode<'a>(&self, arena: &'a Arena) -> Result<Value<'a>, Error> {
        let columns = self.rows.first().map(Row::columns).unwrap_or_default();
        let names: Vec<&str> = columns.iter().map(|column| &*arena.bump().alloc_str(column.name())).collect();
        let (mut objects, mut members) = (Vec::with_capacity(self.rows.len()), Vec::with_capacity(columns.len()));
        for row in &self.rows {
            for (index, (column, name)) in columns.iter().zip(&names).enumerate() {
                let value = row.try_get(index).map_err(Into::into).and_then(|field: Option<RawField<'_>>| {
                    decode_field(field.map(|field| field.0), column.type_(), arena)
                });
                let describe = |error| Error::rejected(format!("cannot read the column {name:?}: {error}"));
                members.push((*name, value.map_err(describe)?));
            }
            objects.push(Value::object(arena, members.drain(..)));
        }
        Ok(Value::array(arena, objects))
    }
}

struct RawField<'a>(&'a [u8]);

impl<'a> FromSql<'a> for RawField<'a> {
    fn from_sql(_: &Type, bytes: &'a [u8]) -> DecodeResult<Self> {
        Ok(Self(bytes))
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}

/// Fails if the type of a column has no decoder.
pub(crate) fn check_columns(columns: &[Column]) -> Result<(), Error> {
    let Some(column) = columns.iter().find(|column| find_decoder(column.type_()).is_none()) else { return Ok(()) };
    let (name, type_name) = (column.name(), column.type_().name());
    let help = "cast it to text, or convert it with to_jsonb";
    Err(Error::unavailable(format!("the column {name:?} has the unsupported type {type_name:?}; {help}")))
}

fn decode_field<'a>(bytes: Option<&[u8]>, data_type: &Type, arena: &'a Arena) -> DecodeResult<Value<'a>> {
    let Some(bytes) = bytes else { return Ok(Value::Null) };
    find_decoder(data_type).ok_or("its type is not supported")?(bytes, resolve_domain(data_type), arena)
}

fn find_decoder(data_type: &Type) -> Option<Decoder> {
    let data_type = resolve_domain(data_type);
    let decoder: Decoder = match *data_type {
        Type::BOOL => |bytes, _, _| Ok(Value::Bool(wire::bool_from_sql(bytes)?)),
        Type::INT2 => |bytes, _, _| Ok(Value::Int(wire::int2_from_sql(bytes)?.into())),
        Type::INT4 => |bytes, _, _| Ok(Value::Int(wire::int4_from_sql(bytes)?.into())),
        Type::INT8 => |bytes, _, _| Ok(Value::Int(wire::int8_from_sql(bytes)?)),
        Type::OID => |bytes, _, _| Ok(Value::Int(wire::oid_from_sql(bytes)?.into())),
        Type::FLOAT4 => |bytes, _, _| Ok(convert_float(wire::float4_from_sql(bytes)?.into(), true)),
        Type::FLOAT8 => |bytes, _, _| Ok(convert_float(wire::float8_from_sql(bytes)?, false)),
        Type::NUMERIC => decode_numeric,
        Type::TEXT | Type::VARCHAR | Type::BPCHAR | Type::NAME | Type::CHAR | Type::XML | Type::UNKNOWN => decode_text,
        Type::BYTEA => |bytes, _, arena| Ok(Value::Bytes(arena.bump().alloc_slice_copy(bytes))),
        Type::JSON | Type::JSONB => decode_json,
        Type::UUID => |bytes, _, arena| {
            Ok(Value::string_in(arena, &uuid::Uuid::from_bytes(wire::uuid_from_sql(bytes)?).to_string()))
        },
        Type::DATE => decode_date,
        Type::TIMESTAMP | Type::TIMESTAMPTZ => decode_timestamp,
        Type::TIME => |bytes, _, arena| {
            let nanos = i128::from(wire::time_from_sql(bytes)?) * 1000;
            Ok(Value::string(catchment_schema::format_time_of_day(nanos, arena)))
        },
        Type::INTERVAL => decode_interval,
        Type::INET | Type::CIDR => decode_network,
        Type::VOID => |_, _, _| Ok(Value::Null),
        _ => match data_type.kind() {
            Kind::Array(item_type) if find_decoder(item_type).is_some() => decode_array,
            Kind::Enum(_) => decode_text,
            _ if data_type.name() == "citext" => decode_text,
            _ => return None,
        },
    };
    Some(decoder)
}

/// JSON has no NaN and no infinity, so those become the strings that the server parses.
fn convert_float<'a>(float: f64, is_single_precision: bool) -> Value<'a> {
    match float {
        f64::INFINITY => Value::string("Infinity"),
        f64::NEG_INFINITY => Value::string("-Infinity"),
        _ if float.is_nan() => Value::string("NaN"),
        _ if is_single_precision => Value::Float(widen_float(float as f32)),
        _ => Value::Float(float),
    }
}

fn decode_text<'a>(bytes: &[u8], _: &Type, arena: &'a Arena) -> DecodeResult<Value<'a>> {
    Ok(Value::String(arena.bump().alloc_slice_copy(bytes)))
}

/// A value that no decimal can hold stays a string.
fn decode_numeric<'a>(bytes: &[u8], _: &Type, arena: &'a Arena) -> DecodeResult<Value<'a>> {
    let text = format_numeric(bytes).ok_or("the numeric is malformed")?;
    Ok(Decimal::parse(arena, &text).map_or_else(|_| Value::string_in(arena, &text), Value::Decimal))
}

fn decode_json<'a>(bytes: &[u8], data_type: &Type, arena: &'a Arena) -> DecodeResult<Value<'a>> {
    let text = if *data_type == Type::JSONB { bytes.strip_prefix(&[1]).ok_or("unknown jsonb version")? } else { bytes };
    Ok(Value::parse_json(arena, arena.bump().alloc_slice_copy(text)).map_err(|error| error.text().to_owned())?)
}

fn decode_date<'a>(bytes: &[u8], _: &Type, _: &'a Arena) -> DecodeResult<Value<'a>> {
    Ok(match wire::date_from_sql(bytes)? {
        i32::MAX => Value::string("infinity"),
        i32::MIN => Value::string("-infinity"),
        days => Value::Date(days.checked_add(EPOCH_DAYS).ok_or("the date is out of range")?),
    })
}

fn decode_timestamp<'a>(bytes: &[u8], _: &Type, arena: &'a Arena) -> DecodeResult<Value<'a>> {
    Ok(match wire::timestamp_from_sql(bytes)? {
        i64::MAX => Value::string("infinity"),
        i64::MIN => Value::string("-infinity"),
        micros => {
            let seconds = micros.div_euclid(MICROS_PER_SECOND) + EPOCH_SECONDS;
            let nanos = micros.rem_euclid(MICROS_PER_SECOND) as u32 * 1000;
            Value::Time(arena.bump().alloc(Time { seconds, nanos, offset: 0, zone: "UTC" }))
        }
    })
}

/// Gives ISO 8601 with months, days and seconds, since none of the three converts exactly to another.
fn decode_interval<'a>(bytes: &[u8], _: &Type, arena: &'a Arena) -> DecodeResult<Value<'a>> {
    let (micros, rest) = bytes.split_at_checked(8).ok_or("the interval is malformed")?;
    let (days, months) = rest.split_at_checked(4).ok_or("the interval is malformed")?;
    let (micros, days, months) =
        (wire::int8_from_sql(micros)?, wire::int4_from_sql(days)?, wire::int4_from_sql(months)?);
    let seconds = Decimal::parse(arena, &format!("{micros}e-6"))?.normalize().as_str();
    Ok(Value::string_in(arena, &format!("P{months}M{days}DT{seconds}S")))
}

fn decode_network<'a>(bytes: &[u8], data_type: &Type, arena: &'a Arena) -> DecodeResult<Value<'a>> {
    let network = wire::inet_from_sql(bytes)?;
    let (address, prefix_length) = (network.addr(), network.netmask());
    let is_host = *data_type == Type::INET && prefix_length == if address.is_ipv4() { 32 } else { 128 };
    Ok(Value::string_in(arena, &if is_host { address.to_string() } else { format!("{address}/{prefix_length}") }))
}

fn decode_array<'a>(bytes: &[u8], data_type: &Type, arena: &'a Arena) -> DecodeResult<Value<'a>> {
    let Kind::Array(item_type) = data_type.kind() else { return Err("expected an array type".into()) };
    let array = wire::array_from_sql(bytes)?;
    let mut items: Vec<_> = array.values().map(|item| decode_field(item, item_type, arena)).collect()?;
    let lengths: Vec<usize> = array.dimensions().map(|dimension| Ok(dimension.len.try_into()?)).collect()?;
    for length in lengths.into_iter().skip(1).rev() {
        items = items.chunks(length.max(1)).map(|chunk| Value::array(arena, chunk.iter().copied())).collect();
    }
    Ok(Value::array(arena, items))
}
