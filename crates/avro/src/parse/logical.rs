//! Reads `logicalType` and `connect.name`. An unknown or invalid one leaves the base type, as the specification requires.

use catchment_schema::LogicalType::{self, Date, Decimal, TimeOfDay, Timestamp, VariableScaleDecimal, ZonedTimestamp};
use catchment_schema::TimeUnit::{Micros, Millis, Nanos};
use catchment_value::{Object, Value};

use crate::schema::{Kind, Logical, NodeId, Primitive, Schema};

pub(super) fn parse_logical_type(object: Object<'_>, schema: &Schema, node: NodeId) -> Option<Logical> {
    parse_avro_type(object, &schema[node].kind)
        .or_else(|| parse_connect_type(object, schema, node).map(Logical::Shared))
}

fn parse_avro_type(object: Object<'_>, kind: &Kind) -> Option<Logical> {
    use Primitive::{Bytes, Int, Long, String};
    Some(Logical::Shared(match (object.get("logicalType")?.as_str()?, kind) {
        ("uuid", Kind::Primitive(String) | Kind::Fixed(16)) => return Some(Logical::Uuid),
        ("duration", Kind::Fixed(12)) => return Some(Logical::Duration),
        ("big-decimal", Kind::Primitive(Bytes)) => return Some(Logical::BigDecimal),
        ("decimal", Kind::Primitive(Bytes)) => parse_decimal(object, u32::MAX)?,
        // These many digits fit the bits of `size` bytes, less the sign.
        ("decimal", Kind::Fixed(size)) => parse_decimal(object, ((*size as f64 * 8.0 - 1.0) * 2_f64.log10()) as u32)?,
        ("date", Kind::Primitive(Int)) => Date,
        ("time-millis", Kind::Primitive(Int)) => TimeOfDay(Millis),
        ("time-micros", Kind::Primitive(Long)) => TimeOfDay(Micros),
        ("timestamp-millis" | "local-timestamp-millis", Kind::Primitive(Long)) => Timestamp(Millis),
        ("timestamp-micros" | "local-timestamp-micros", Kind::Primitive(Long)) => Timestamp(Micros),
        ("timestamp-nanos" | "local-timestamp-nanos", Kind::Primitive(Long)) => Timestamp(Nanos),
        _ => return None,
    }))
}

fn parse_decimal(object: Object<'_>, max_precision: u32) -> Option<LogicalType> {
    let precision = u32::try_from(object.get("precision")?.as_i64()?).ok()?;
    let scale = i32::try_from(object.get("scale").map_or(Some(0), Value::as_i64)?).ok()?;
    let is_valid =
        (1..=max_precision).contains(&precision) && u32::try_from(scale).is_ok_and(|scale| scale <= precision);
    is_valid.then_some(Decimal { precision: Some(precision), scale })
}

fn parse_connect_type(object: Object<'_>, schema: &Schema, node: NodeId) -> Option<LogicalType> {
    let get_parameter = |key: &str| {
        let value = object.get("connect.parameters")?.as_object()?.get(key)?;
        value.as_str().map(str::to_owned).or_else(|| Some(value.as_i64()?.to_string()))
    };
    let logical = LogicalType::from_connect_name(object.get("connect.name")?.as_str()?, get_parameter)?;
    let has_valid_base = match (logical, &schema[node].kind) {
        (Decimal { .. }, Kind::Primitive(Primitive::Bytes) | Kind::Fixed(_))
        | (Date | TimeOfDay(_), Kind::Primitive(Primitive::Int))
        | (TimeOfDay(_) | Timestamp(_), Kind::Primitive(Primitive::Long))
        | (ZonedTimestamp, Kind::Primitive(Primitive::String)) => true,
        (VariableScaleDecimal, Kind::Record(id)) => {
            let record = &schema[*id];
            let has_field = |index: usize, name: &str, primitive: Primitive| {
                let node = &schema[record.fields[index].node];
                record.get_field_name(index) == name
                    && node.logical.is_none()
                    && matches!(node.kind, Kind::Primitive(own) if own == primitive)
            };
            record.fields.len() == 2 && has_field(0, "scale", Primitive::Int) && has_field(1, "value", Primitive::Bytes)
        }
        _ => false,
    };
    has_valid_base.then_some(logical)
}
