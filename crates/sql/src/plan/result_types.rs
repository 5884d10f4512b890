//! The type of each built-in function's result, from which an output's schema is derived.

use catchment_schema::types::{DataType, Definition, Field, TypeTree};

use super::expression_types::unify_types;
use crate::types::Type;

type ComputeType = fn(&[DataType], &mut TypeTree) -> DataType;

pub(super) enum ResultType {
    Fixed(Type),
    /// An array of strings.
    Strings,
    /// The first argument, or null.
    FirstArgument,
    AnyArgument,
    ArrayOfArguments,
    /// An object whose keys and values are the arguments.
    ObjectOfArguments,
    /// A number of the first argument's kind and scale.
    Magnitude,
    /// A number of the first argument's kind. A decimal has the scale that the second argument gives.
    Rounded,
    /// A timestamp, in nanoseconds if an argument has them.
    Instant,
    Remainder,
    Power,
    /// An integer, unless the first argument is `epoch`.
    DatePart,
    /// A function of the arguments' types.
    Computed(ComputeType),
}

/// `name` is the function's first name.
pub(super) fn get_result_type(name: &str) -> Option<ResultType> {
    Some(ResultType::Fixed(match name {
        "NULLIF" => return Some(ResultType::FirstArgument),
        "GREATEST" | "LEAST" => return Some(ResultType::AnyArgument),
        "JSON_ARRAY" => return Some(ResultType::ArrayOfArguments),
        "JSON_OBJECT" => return Some(ResultType::ObjectOfArguments),
        "SPLIT" => return Some(ResultType::Strings),
        "ABS" => return Some(ResultType::Magnitude),
        "ROUND" | "TRUNC" | "FLOOR" | "CEIL" => return Some(ResultType::Rounded),
        "TO_TIMESTAMP" | "TIMESTAMP_SECONDS" | "TIMEZONE" | "TIMESTAMPADD" | "TIMESTAMPSUB" => {
            return Some(ResultType::Instant);
        }
        "MOD" => return Some(ResultType::Remainder),
        "POWER" => return Some(ResultType::Power),
        "DATE_PART" => return Some(ResultType::DatePart),
        "ARRAY_CONTAINS" | "CONTAINS" | "STARTS_WITH" | "ENDS_WITH" => Type::Bool,
        "CARDINALITY" | "SIGN" | "DIV" | "LENGTH" | "STRPOS" | "UNIX_SECONDS" | "UNIX_MILLIS" | "TIMESTAMPDIFF" => {
            Type::Long
        }
        "YEAR" | "MONTH" | "DAY" | "HOUR" | "MINUTE" | "SECOND" => Type::Long,
        "SQRT" | "EXP" | "LN" | "LOG10" | "LOG2" => Type::Double,
        "||" | "CONCAT" | "CONCAT_WS" | "LOWER" | "UPPER" | "TRIM" | "LTRIM" | "RTRIM" | "SUBSTRING" => Type::String,
        "LEFT" | "RIGHT" | "REPLACE" | "REVERSE" | "REPEAT" | "LPAD" | "RPAD" | "SPLIT_PART" | "FORMAT_TIMESTAMP" => {
            Type::String
        }
        "NOW" | "TIMESTAMP_MILLIS" | "DATE_TRUNC" | "PARSE_TIMESTAMP" => Type::Timestamp,
        "CEIL TO" | "FROM_UNIXTIME" | "TO_TIMESTAMP_LTZ" => Type::Timestamp,
        "CURRENT_DATE" | "TO_DATE" | "DATEADD" | "DATESUB" | "FROM_DAYS" => Type::Date,
        "REGEXP" | "SIMILAR TO" | "JSON_EXISTS" | "IS_JSON_STRING" | "IS JSON" | "JSON_ARRAY_CONTAINS" => Type::Bool,
        "QUARTER" | "WEEK" | "DAYOFWEEK" | "DAYOFYEAR" | "UNIX_TIMESTAMP" | "UNIX_DATE" | "STRINGTOTIMESTAMP" => {
            Type::Long
        }
        "INSTR" | "LOCATE" | "ASCII" | "REGEXP_COUNT" | "ARRAY_POSITION" | "RAND_INTEGER" => Type::Long,
        "LOG" | "CBRT" | "E" | "PI" | "RAND" | "DEGREES" | "RADIANS" | "GEO_DISTANCE" => Type::Double,
        "SIN" | "COS" | "TAN" | "COT" | "ASIN" | "ACOS" | "ATAN" | "ATAN2" | "SINH" | "COSH" | "TANH" => Type::Double,
        "OVERLAY" | "INITCAP" | "REGEXP_REPLACE" | "ARRAY_JOIN" | "TO_JSON_STRING" | "URL_ENCODE" => Type::String,
        "MASK" | "MASK_LEFT" | "MASK_RIGHT" | "MASK_KEEP_LEFT" | "MASK_KEEP_RIGHT" => Type::String,
        "MD5" | "SHA1" | "SHA224" | "SHA256" | "SHA384" | "SHA512" | "SHA2" => Type::String,
        "TO_BASE64" | "FROM_BASE64" | "HEX" | "UUID" | "DATE_FORMAT" | "TIMESTAMPTOSTRING" => Type::String,
        _ => return find_type_function(name).map(ResultType::Computed),
    }))
}

/// For results that depend on an element type, and those that can be null although no argument is.
fn find_type_function(name: &str) -> Option<ComputeType> {
    Some(match name {
        "AS_VALUE" | "CONVERT_TZ" => |types, _| types[0].clone(),
        "SPLIT_INDEX" | "CHR" | "ELT" | "REGEXP_EXTRACT" | "REGEXP_SUBSTR" => |_, _| DataType::String.with_null(),
        "JSON_VALUE" | "JSON_QUERY" | "EXTRACTJSONFIELD" | "PARSE_URL" | "URL_DECODE" => {
            |_, _| DataType::String.with_null()
        }
        "JSON_ARRAY_LENGTH" | "URL_EXTRACT_PORT" => |_, _| DataType::Int64.with_null(),
        _ if name.starts_with("URL_EXTRACT_") => |_, _| DataType::String.with_null(),
        "REGEXP_SPLIT_TO_ARRAY" | "MAP_KEYS" => |_, _| DataType::Array(DataType::String.into()),
        "REGEXP_EXTRACT_ALL" => |_, _| DataType::Array(DataType::String.with_null().into()),
        "JSON_KEYS" => |_, _| DataType::Array(DataType::String.into()).with_null(),
        "GENERATE_SERIES" => |_, _| DataType::Array(DataType::Int64.into()),
        "SPLIT_TO_MAP" => |_, _| DataType::Map(DataType::String.into()),
        "STR_TO_MAP" => |_, _| DataType::Map(DataType::String.with_null().into()),
        "ARRAY_MAX" | "ARRAY_MIN" | "ELEMENT" => |types, tree| unify_elements(types, tree).with_null(),
        "ARRAY_CONCAT" | "ARRAY_UNION" | "MAP_VALUES" => {
            |types, tree| DataType::Array(unify_elements(types, tree).into())
        }
        "ARRAY_DISTINCT" | "ARRAY_EXCEPT" | "ARRAY_INTERSECT" | "ARRAY_REMOVE" | "ARRAY_REVERSE" | "ARRAY_SORT"
        | "SLICE" => |types, tree| DataType::Array(unify_elements(&types[..1], tree).into()),
        "ARRAY_APPEND" | "ARRAY_PREPEND" => |types, tree| {
            DataType::Array(unify_types([unify_elements(&types[..1], tree), types[1].clone()], tree).into())
        },
        "MAP_UNION" => |types, tree| DataType::Map(unify_elements(types, tree).into()),
        "AS_MAP" => |types, tree| DataType::Map(unify_elements(&types[1..], tree).into()),
        "ENTRIES" => |types, tree| define_entries(["K", "V"], &types[..1], tree),
        "MAP_ENTRIES" => |types, tree| define_entries(["key", "value"], types, tree),
        _ => return None,
    })
}

/// The type that holds the elements of all `containers`, which are arrays, maps or records.
fn unify_elements(containers: &[DataType], tree: &TypeTree) -> DataType {
    let list_element_types = |container: &DataType| match tree.get_neutral(&container.without_null()) {
        DataType::Array(element) | DataType::Map(element) => vec![(**element).clone()],
        record if let Some(fields @ [_, ..]) = tree.get_fields(record) => fields
            .iter()
            .map(|field| if field.is_optional { field.data_type.clone().with_null() } else { field.data_type.clone() })
            .collect(),
        _ => vec![DataType::Any],
    };
    unify_types(containers.iter().flat_map(list_element_types), tree)
}

fn define_entries([key, value]: [&str; 2], maps: &[DataType], tree: &mut TypeTree) -> DataType {
    let fields = vec![Field::new(key, DataType::String), Field::new(value, unify_elements(maps, tree))];
    DataType::Array(tree.add_definition("Entry", Definition::Record(fields)).into())
}

#[cfg(test)]
mod tests {
    use catchment_value::{Arena, Value};
    use rand::rngs::SmallRng;
    use rand::seq::IndexedRandom;
    use rand::{RngExt, SeedableRng};

    use super::{ResultType, Type, get_result_type};

    /// Valid arguments for each kind of parameter, and values at the boundaries.
    const ARGUMENTS: &str = r#"[0, 1, -1, 3, 256, 1.5, 1e300, 1357036200000, 9223372036854775807, -9223372036854775808,
        true, "", "é", "a", "(a)|é*", "$1\\", "$.a[0]", "[1]", "{\"a\":[1]}", "http://a:1/b?a=%ff#c", "QUERY", "day",
        "quarter", "km", "DESC", "Asia/Tokyo", "yyyy-MM-dd[ z]", "%Y", "2013-01-01", "0000-01-01",
        "9999-12-31 23:59:59", [], [2, null, 1], ["a", 1, [1]], {}, {"a": [1]}]"#;

    #[test]
    fn every_function_has_a_result_type() {
        for name in crate::functions::all().map(|function| function.names[0]) {
            assert!(get_result_type(name).is_some(), "{name}");
        }
    }

    #[test]
    fn random_arguments_cause_no_panic_and_results_have_their_fixed_type() {
        let (arena, mut random) = (Arena::new(), SmallRng::seed_from_u64(1));
        let values = Value::parse_json(&arena, ARGUMENTS.as_bytes()).unwrap().as_array().unwrap().to_vec(&arena);
        for function in crate::functions::all() {
            let (name, min_count) = (function.names[0], *function.arity.start());
            for _ in 0..1_000 {
                let count = random.random_range(min_count..=*function.arity.end().min(&(min_count + 3)));
                let arguments: Vec<_> = (0..count).map(|_| *values.choose(&mut random).unwrap()).collect();
                if let Ok(result) = function.call(None, &arguments, &arena)
                    && let Some(ResultType::Fixed(declared)) = get_result_type(name)
                {
                    let is_text_as_declared = matches!(result, Value::String(_)) == (declared == Type::String);
                    let fits = !result.is_absent() && is_text_as_declared && declared.fit(result, &arena).is_some();
                    assert!(fits, "{name}{arguments:?} gave {result:?}");
                }
            }
        }
    }
}
