//! The column types that the topology names, for events that carry no schema.

use catchment_config::{Diagnostic, Entries, Text};
use catchment_schema::{LogicalType, TimeUnit};
use catchment_value::limits::MAX_DECIMAL_DIGITS;
use catchment_value::stack::with_stack;
use catchment_value::{Arena, Object, Value};

use super::conversion::{Conversion, Converted, convert_elements};

const LOGICAL_TYPES: [(&str, LogicalType); 9] = [
    ("decimal", LogicalType::VariableScaleDecimal),
    ("date", LogicalType::Date),
    ("time_millis", LogicalType::TimeOfDay(TimeUnit::Millis)),
    ("time_micros", LogicalType::TimeOfDay(TimeUnit::Micros)),
    ("time_nanos", LogicalType::TimeOfDay(TimeUnit::Nanos)),
    ("timestamp_millis", LogicalType::Timestamp(TimeUnit::Millis)),
    ("timestamp_micros", LogicalType::Timestamp(TimeUnit::Micros)),
    ("timestamp_nanos", LogicalType::Timestamp(TimeUnit::Nanos)),
    ("zoned_timestamp", LogicalType::ZonedTimestamp),
];

struct NamedType {
    /// `None` stands for every table.
    table: Option<String>,
    column: String,
    conversion: Conversion,
}

/// Those of one table come first. A converted value is not converted again, so they take precedence.
pub(super) struct NamedTypes(Vec<NamedType>);

impl NamedTypes {
    pub fn compile(entries: &Entries<Text>) -> Result<Self, Diagnostic> {
        let compile_entry = |(name, type_name): &(Text, Text)| {
            let (table, column) = name.as_str().split_once('.').unzip();
            let (table, column) = (table.map(str::to_owned), column.unwrap_or(name.as_str()).to_owned());
            if column.contains('.') {
                return Err(name
                    .error("expected `column` or `table.column`")
                    .help("leave out the database and schema"));
            }
            Ok(NamedType { table, column, conversion: parse_type(type_name)? })
        };
        let mut types = entries.0.iter().map(compile_entry).collect::<Result<Vec<_>, _>>()?;
        types.sort_by_key(|named| named.table.is_none());
        Ok(Self(types))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn apply<'a>(&'a self, mut row: Object<'a>, table: Option<&str>, arena: &'a Arena) -> Converted<Object<'a>> {
        for named in self.0.iter().filter(|named| named.table.is_none() || named.table.as_deref() == table) {
            if let Some(value) = row.get(&named.column) {
                let converted = convert_column(&named.conversion, value, arena);
                row = row.set(arena, &named.column, converted.map_err(|error| error.in_field(&named.column))?);
            }
        }
        Ok(row)
    }
}

/// The type of an array column is that of its elements.
fn convert_column<'a>(conversion: &Conversion, value: Value<'a>, arena: &'a Arena) -> Converted<Value<'a>> {
    match value {
        Value::Array(array) => {
            convert_elements(array, arena, |item| with_stack(|| convert_column(conversion, item, arena)))
        }
        _ => conversion.apply(value, arena),
    }
}

fn parse_type(text: &Text) -> Result<Conversion, Diagnostic> {
    let name = text.as_str().to_ascii_lowercase();
    if let Some(arguments) = name.strip_prefix("decimal(") {
        return parse_decimal_arguments(arguments).map(Conversion::NamedDecimal).ok_or_else(|| {
            text.error(format!("expected decimal(precision, scale), with a precision from 1 to {MAX_DECIMAL_DIGITS}"))
                .help("inside { }, put the type in quotes because of its comma")
        });
    }
    match LOGICAL_TYPES.iter().find(|(known, _)| *known == name) {
        Some((_, logical_type)) => Ok(Conversion::Logical(*logical_type)),
        None if name == "bytes" => Ok(Conversion::Bytes),
        None => {
            let names = LOGICAL_TYPES.map(|(name, _)| name).join(", ");
            Err(text.error("unknown type").help(format!("use one of: decimal(p, s), {names}, bytes")))
        }
    }
}

/// Parses `10, 2)`.
fn parse_decimal_arguments(arguments: &str) -> Option<LogicalType> {
    let (precision, scale) = arguments.strip_suffix(')')?.split_once(',')?;
    let (precision, scale): (u32, i32) = (precision.trim().parse().ok()?, scale.trim().parse().ok()?);
    let is_valid = precision > 0 && precision.max(scale.unsigned_abs()) as usize <= MAX_DECIMAL_DIGITS;
    is_valid.then_some(LogicalType::Decimal { precision: Some(precision), scale })
}
