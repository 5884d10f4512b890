//! Converts the JSON form of Kafka Connect's types to values.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use catchment_schema::{EncodeError, LogicalType};
use catchment_value::stack::with_stack;
use catchment_value::{Arena, Array, Value};

use crate::{Kind, Problem};

pub(super) type Converted<T> = Result<T, Box<EncodeError>>;

/// How to convert a value. It covers only the parts of a schema that need converting.
pub(super) enum Conversion {
    Logical(LogicalType),
    /// A `decimal(p, s)` under `types`. No schema says whether its text is base64 or a number.
    NamedDecimal(LogicalType),
    /// From base64.
    Bytes,
    Struct(Vec<(Box<str>, Self)>),
    Array(Box<Self>),
    /// A map is an object if its keys are strings, and otherwise an array of pairs.
    Map {
        keys: Option<Box<Self>>,
        values: Option<Box<Self>>,
    },
}

/// The path in `error` consists of keys from the record, which are kept out of logs.
pub(super) fn report_mismatch<'a>(error: &EncodeError, arena: &'a Arena) -> Problem<'a> {
    Problem { shape: Some(arena.join(&["a field: ", &error.reason])), ..Problem::display(Kind::Schema, error, arena) }
}

impl Conversion {
    /// Compiles a schema in the form of Kafka Connect's JSON converter. Gives `None` if nothing needs converting.
    pub fn compile<'a>(schema: Value<'a>, arena: &'a Arena) -> Converted<Option<Self>> {
        let get_member = |of: Value<'a>, name: &str| of.as_object().and_then(|of| of.get(name)).unwrap_or_default();
        let compile_part = |part| with_stack(|| Self::compile(part, arena));
        let compile_member = |name| -> Converted<_> {
            Ok(compile_part(get_member(schema, name)).map_err(EncodeError::in_element)?.map(Box::new))
        };
        let get_parameter = |name: &str| {
            let parameter = get_member(get_member(schema, "parameters"), name);
            Some(String::from_utf8_lossy(parameter.to_text(arena).ok()?).into_owned())
        };
        let name = get_member(schema, "name").as_str().unwrap_or_default();
        if let Some(logical_type) = LogicalType::from_connect_name(name, get_parameter) {
            return Ok(Some(Self::Logical(logical_type)));
        }
        Ok(match get_member(schema, "type").as_str().unwrap_or_default() {
            "bytes" if name == LogicalType::CONNECT_DECIMAL_NAME => {
                return Err(EncodeError::new("the schema of this decimal has no valid `scale` parameter"));
            }
            "bytes" => Some(Self::Bytes),
            "array" => compile_member("items")?.map(Self::Array),
            "map" => match (compile_member("keys")?, compile_member("values")?) {
                (None, None) => None,
                (keys, values) => Some(Self::Map { keys, values }),
            },
            "struct" => {
                let mut fields = Vec::new();
                for field in get_member(schema, "fields").as_array().iter().flat_map(|fields| fields.iter()) {
                    let name = get_member(field, "field").as_str().unwrap_or_default();
                    let conversion = compile_part(field).map_err(|error| error.in_field(name))?;
                    fields.extend(conversion.map(|conversion| (name.into(), conversion)));
                }
                (!fields.is_empty()).then_some(Self::Struct(fields))
            }
            _ => None,
        })
    }

    pub fn find_field(&self, name: &str) -> Option<&Self> {
        let Self::Struct(fields) = self else { return None };
        fields.iter().find(|(field, _)| **field == *name).map(|(_, conversion)| conversion)
    }

    /// Null, and a value that a stream's format has converted already, stay as they are.
    pub fn apply<'a>(&self, value: Value<'a>, arena: &'a Arena) -> Converted<Value<'a>> {
        let apply_part = |conversion: &Self, part| with_stack(|| conversion.apply(part, arena));
        let apply_optional = |conversion: &Option<Box<Self>>, part| {
            conversion.as_deref().map_or(Ok(part), |conversion| apply_part(conversion, part))
        };
        match (self, value) {
            (_, Value::Null)
            | (Self::Logical(_) | Self::NamedDecimal(_), Value::Decimal(_) | Value::Date(_) | Value::Time(_)) => {
                Ok(value)
            }
            (Self::Logical(logical_type @ LogicalType::TimeOfDay(_)), Value::String(_)) => {
                logical_type.to_base(value, arena).map(|_| value)
            }
            (Self::NamedDecimal(logical_type), _) => convert_named_decimal(*logical_type, value, arena),
            (Self::Logical(logical_type), _) => convert_logical(*logical_type, value, arena),
            (Self::Bytes, _) => decode_base64(value, arena).ok_or_else(|| describe_mismatch("bytes in base64", value)),
            (Self::Struct(fields), Value::Object(object)) => {
                let mut converted = object;
                for (name, conversion) in fields {
                    if let Some(field) = object.get(name).filter(|field| !field.is_absent()) {
                        let field = apply_part(conversion, field).map_err(|error| error.in_field(name))?;
                        converted = converted.set(arena, arena.bump().alloc_str(name), field);
                    }
                }
                Ok(converted.into())
            }
            (Self::Array(items), Value::Array(array)) => convert_elements(array, arena, |item| apply_part(items, item)),
            (Self::Map { values, .. }, Value::Object(object)) => {
                let converted = object.iter().try_fold(object, |converted, (key, member)| {
                    apply_optional(values, member).map(|member| converted.set(arena, key, member))
                });
                converted.map(Value::Object).map_err(EncodeError::in_element)
            }
            (Self::Map { keys, values }, Value::Array(pairs)) => convert_elements(pairs, arena, |pair| {
                let (key, member) = (pair.as_array().and_then(|pair| pair.get(0).zip(pair.get(1))))
                    .ok_or_else(|| describe_mismatch("a key with its value", pair))?;
                Ok(Value::array(arena, [apply_optional(keys, key)?, apply_optional(values, member)?]))
            }),
            (Self::Array(_), _) => Err(EncodeError::mismatch("an array", value.described())),
            (Self::Struct(_) | Self::Map { .. }, _) => Err(EncodeError::mismatch("an object", value.described())),
        }
    }
}

pub(super) fn convert_elements<'a>(
    array: Array<'a>,
    arena: &'a Arena,
    convert: impl Fn(Value<'a>) -> Converted<Value<'a>>,
) -> Converted<Value<'a>> {
    let mut elements = array.to_vec(arena);
    for element in &mut elements {
        *element = convert(*element).map_err(EncodeError::in_element)?;
    }
    Ok(elements.into())
}

/// Checks the precision. Text is read as base64 or as a number, whichever fits `logical_type`.
fn convert_named_decimal<'a>(logical_type: LogicalType, value: Value<'a>, arena: &'a Arena) -> Converted<Value<'a>> {
    let convert = |value| -> Converted<Value<'a>> {
        let decimal = convert_logical(logical_type, value, arena)?;
        logical_type.to_base(decimal, arena).map(|_| decimal)
    };
    let (Value::String(_), Ok(number)) = (value, logical_type.read_decimal(value, arena)) else {
        return convert(value);
    };
    match (convert(Value::Decimal(number)), convert(value)) {
        (Ok(_), Ok(_)) => Err(EncodeError::new(format!(
            "the text is {logical_type} both as a number and as base64; if the connector writes numbers as text, name the \
             type `decimal`, and otherwise apply `decode(\"base64\")` to the column before this step"
        ))),
        (Err(_), Ok(decimal)) => Ok(decimal),
        (from_number, Err(_)) => from_number,
    }
}

fn convert_logical<'a>(logical_type: LogicalType, value: Value<'a>, arena: &'a Arena) -> Converted<Value<'a>> {
    let is_empty = |bytes: &Value<'_>| bytes.as_bytes().is_some_and(<[u8]>::is_empty);
    let base = match (logical_type, value) {
        (LogicalType::Decimal { .. }, _) if is_empty(&value) => {
            return Err(EncodeError::mismatch(logical_type, "no bytes"));
        }
        (LogicalType::Decimal { .. }, Value::String(_) | Value::Bytes(_)) => {
            decode_base64(value, arena).ok_or_else(|| describe_mismatch(&format!("{logical_type} in base64"), value))?
        }
        (LogicalType::VariableScaleDecimal, Value::Object(object)) => {
            let bytes =
                object.get("value").filter(|bytes| !is_empty(bytes)).and_then(|bytes| decode_base64(bytes, arena));
            object.set(arena, "value", bytes.unwrap_or_default()).into()
        }
        // The converter's `decimal.format=numeric` writes a plain number, and some connector settings write text.
        _ => logical_type.to_base(value, arena)?,
    };
    logical_type.check_base(base).map_err(|error| EncodeError::new(error.to_string()))?;
    match logical_type.to_value(base, arena) {
        Value::Object(_) => Err(EncodeError::mismatch(logical_type, "an object without a valid `scale` and `value`")),
        converted => Ok(converted),
    }
}

fn decode_base64<'a>(value: Value<'a>, arena: &'a Arena) -> Option<Value<'a>> {
    match value {
        Value::Bytes(_) => Some(value),
        Value::String(text) => arena.build_unmetered(|out| STANDARD.decode_vec(text, out)).ok().map(Value::Bytes),
        _ => None,
    }
}

fn describe_mismatch(expected: &str, found: Value<'_>) -> Box<EncodeError> {
    EncodeError::mismatch(expected, if let Value::String(_) = found { "other text" } else { found.described() })
}
