//! Random values of `apache-avro`, and what each is expected to decode to.

use apache_avro::types::Value as Avro;
use apache_avro::{Days, Duration, Millis, Months, Uuid};
use catchment_value::float_text::widen_float;
use catchment_value::{Arena, Decimal, Time, Value};
use fastrand::Rng;

use crate::types::Type;

/// An integer of any bit length up to `max_bits`, so that varints of every length occur.
fn generate_integer(rng: &mut Rng, max_bits: u32) -> i128 {
    rng.i128(..) >> (128 - rng.u32(1..=max_bits))
}

fn generate_text(rng: &mut Rng) -> String {
    let is_ascii = rng.bool();
    (0..rng.usize(..40)).map(|_| if is_ascii { rng.alphanumeric() } else { rng.char(..) }).collect()
}

fn generate_scalar(rng: &mut Rng, name: &str) -> Avro {
    let (int, long) = (generate_integer(rng, 32) as i32, generate_integer(rng, 64) as i64);
    match name {
        "null" => Avro::Null,
        "boolean" => Avro::Boolean(rng.bool()),
        "int" => Avro::Int(int),
        "long" => Avro::Long(long),
        "float" => Avro::Float(int as f32 / 7.0),
        "double" => Avro::Double(long as f64 / 7.0),
        "bytes" => Avro::Bytes((0..rng.usize(..70)).map(|_| rng.u8(..)).collect()),
        "string" => Avro::String(generate_text(rng)),
        "date" => Avro::Date(int),
        "time-millis" => Avro::TimeMillis(rng.i32(0..86_400_000)),
        "time-micros" => Avro::TimeMicros(rng.i64(0..86_400_000_000)),
        "timestamp-millis" => Avro::TimestampMillis(long),
        "timestamp-micros" => Avro::TimestampMicros(long),
        "timestamp-nanos" => Avro::TimestampNanos(long),
        "local-timestamp-millis" => Avro::LocalTimestampMillis(long),
        "local-timestamp-micros" => Avro::LocalTimestampMicros(long),
        "local-timestamp-nanos" => Avro::LocalTimestampNanos(long),
        "decimal" => Avro::Decimal(apache_avro::Decimal::new(generate_integer(rng, 126).to_be_bytes()).unwrap()),
        "uuid" => Avro::Uuid(Uuid::from_u128(rng.u128(..))),
        _ => Avro::Duration(Duration::new(Months::new(rng.u32(..)), Days::new(rng.u32(..)), Millis::new(rng.u32(..)))),
    }
}

/// `parent` is the enclosing record, and `depth` limits its recursion.
pub fn generate_value(rng: &mut Rng, value_type: &Type, parent: &Type, depth: usize) -> Avro {
    let count = rng.usize(..4);
    match value_type {
        Type::Scalar(name, _) | Type::Fixed { logical: Some(name), .. } => generate_scalar(rng, name),
        Type::Fixed { size, .. } => Avro::Fixed(*size, (0..*size).map(|_| rng.u8(..)).collect()),
        Type::Enum { symbols, .. } => {
            let index = rng.usize(..symbols.len());
            Avro::Enum(index as u32, symbols[index].clone())
        }
        Type::Array(item) => Avro::Array((0..count).map(|_| generate_value(rng, item, parent, depth)).collect()),
        Type::Map(item) => {
            Avro::Map((0..count).map(|_| (generate_text(rng), generate_value(rng, item, parent, depth))).collect())
        }
        Type::Union(branches) => {
            let index = rng.usize(..branches.len());
            Avro::Union(index as u32, generate_value(rng, &branches[index], parent, depth).into())
        }
        Type::Recursive(_) if depth == 0 || rng.bool() => Avro::Union(0, Avro::Null.into()),
        Type::Recursive(_) => Avro::Union(1, generate_value(rng, parent, parent, depth - 1).into()),
        Type::Record { fields, .. } => Avro::Record(
            fields
                .iter()
                .map(|field| (field.name.clone(), generate_value(rng, &field.field_type, value_type, depth)))
                .collect(),
        ),
    }
}

/// The value that `avro` is expected to decode to.
pub fn convert_value<'a>(avro: &Avro, arena: &'a Arena) -> Value<'a> {
    let convert_time = |count: i64, per_second: i64| {
        let nanos = (count.rem_euclid(per_second) * (1_000_000_000 / per_second)) as u32;
        Value::Time(arena.bump().alloc(Time { seconds: count.div_euclid(per_second), nanos, offset: 0, zone: "" }))
    };
    let convert_time_of_day = |micros: i64| {
        let seconds = micros / 1_000_000;
        let text =
            format!("{:02}:{:02}:{:02}.{:06}", seconds / 3600, seconds / 60 % 60, seconds % 60, micros % 1_000_000);
        Value::string_in(arena, text.trim_end_matches('0').trim_end_matches('.'))
    };
    let convert_member = |key: &str, value| (&*arena.bump().alloc_str(key), convert_value(value, arena));
    match avro {
        Avro::Null => Value::Null,
        Avro::Boolean(flag) => Value::Bool(*flag),
        Avro::Int(int) => Value::Int((*int).into()),
        Avro::Long(long) => Value::Int(*long),
        Avro::Float(float) => Value::Float(widen_float(*float)),
        Avro::Double(double) => Value::Float(*double),
        Avro::Bytes(bytes) | Avro::Fixed(_, bytes) => Value::Bytes(arena.bump().alloc_slice_copy(bytes)),
        Avro::String(text) | Avro::Enum(_, text) => Value::string_in(arena, text),
        Avro::Uuid(uuid) => Value::string_in(arena, &uuid.to_string()),
        Avro::Date(days) => Value::Date(*days),
        Avro::TimeMillis(millis) => convert_time_of_day(i64::from(*millis) * 1_000),
        Avro::TimeMicros(micros) => convert_time_of_day(*micros),
        Avro::TimestampMillis(count) | Avro::LocalTimestampMillis(count) => convert_time(*count, 1_000),
        Avro::TimestampMicros(count) | Avro::LocalTimestampMicros(count) => convert_time(*count, 1_000_000),
        Avro::TimestampNanos(count) | Avro::LocalTimestampNanos(count) => convert_time(*count, 1_000_000_000),
        Avro::Decimal(decimal) => {
            let bytes = Vec::<u8>::try_from(decimal).unwrap();
            let unscaled =
                bytes[1..].iter().fold(i128::from(bytes[0] as i8), |high, byte| high << 8 | i128::from(*byte));
            Value::Decimal(Decimal::parse(arena, arena.bump().alloc_str(&format!("{unscaled}e-3"))).unwrap())
        }
        Avro::BigDecimal(_) => unreachable!("no generated type is a big-decimal"),
        Avro::Duration(duration) => {
            let counts: [u32; 3] = [duration.months().into(), duration.days().into(), duration.millis().into()];
            Value::object(
                arena,
                ["months", "days", "milliseconds"].into_iter().zip(counts.map(|count| Value::Int(count.into()))),
            )
        }
        Avro::Union(_, value) => convert_value(value, arena),
        Avro::Array(items) => Value::array(arena, items.iter().map(|item| convert_value(item, arena))),
        Avro::Map(members) => {
            let mut members: Vec<_> = members.iter().map(|(key, value)| convert_member(key, value)).collect();
            members.sort_by_key(|(key, _)| *key);
            Value::object(arena, members)
        }
        Avro::Record(fields) => Value::object(arena, fields.iter().map(|(name, value)| convert_member(name, value))),
    }
}

/// Equal values of the same type, where all numbers are one type. Unless `is_any_number`, so are their representations.
pub fn is_same<'a>(left: Value<'a>, right: Value<'a>, is_any_number: bool, arena: &'a Arena) -> bool {
    let is_same = |left, right| is_same(left, right, is_any_number, arena);
    match (left, right) {
        (Value::Array(left), Value::Array(right)) => {
            left.len() == right.len() && left.iter().zip(right.iter()).all(|(left, right)| is_same(left, right))
        }
        (Value::Object(left), Value::Object(right)) => {
            left.len() == right.len()
                && left.iter().all(|(key, left)| right.get(key).is_some_and(|right| is_same(left, right)))
        }
        _ if is_any_number && left.is_number() => right.is_number() && left.equals(right, arena).unwrap(),
        _ => format!("{left:?}") == format!("{right:?}"),
    }
}

/// The type of each scalar in `avro`, by its path and in no order of fields, branches or symbols.
pub fn list_scalar_types(avro: &Avro, path: &str) -> Vec<String> {
    let mut types: Vec<_> = match avro {
        Avro::Union(_, value) => list_scalar_types(value, path),
        Avro::Array(items) => items
            .iter()
            .zip(0..)
            .flat_map(|(item, index)| list_scalar_types(item, &format!("{path}[{index}]")))
            .collect(),
        Avro::Map(members) => {
            members.iter().flat_map(|(key, value)| list_scalar_types(value, &format!("{path}[{key}]"))).collect()
        }
        Avro::Record(fields) => {
            fields.iter().flat_map(|(name, value)| list_scalar_types(value, &format!("{path}.{name}"))).collect()
        }
        _ => vec![format!("{path}: {:?}", std::mem::discriminant(avro))],
    };
    types.sort();
    types
}
