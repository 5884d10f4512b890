//! What to tell a user whose call cannot be compiled.

use super::InvalidArgument;

const DEFINE_IT: &str = "define it with CREATE FUNCTION";

/// The planner compiles these before it looks for a scalar function.
const AGGREGATES: &str = "COUNT SUM AVG MIN MAX COUNT_DISTINCT COLLECT_LIST COLLECT_SET LISTAGG ARRAY_AGG TOPK \
    FIRST_VALUE LAST_VALUE EARLIEST_BY_OFFSET LATEST_BY_OFFSET";

/// Functions of ksqlDB and Flink that are missing here, and the help for each group.
const UNSUPPORTED: &[(&str, &str)] = &[
    (
        "TRANSFORM FILTER REDUCE",
        "there are no lambda expressions; a Bloblang function can use map_each, filter or fold",
    ),
    (
        "CURRENT_TIME LOCALTIME FORMAT_TIME PARSE_TIME TIMEADD TIMESUB",
        "there is no type for a time of day; use a timestamp, and DATE_FORMAT(time, 'HH:mm:ss')",
    ),
    ("DATETOSTRING", "write FORMAT_DATE(FROM_DAYS(days), pattern)"),
    ("STRINGTODATE", "write UNIX_DATE(PARSE_DATE(text, pattern))"),
    (
        "ENCODE DECODE TO_BYTES FROM_BYTES UNHEX BIN INT_FROM_BYTES BIGINT_FROM_BYTES DOUBLE_FROM_BYTES",
        "use TO_BASE64, FROM_BASE64 or HEX, or define it with CREATE FUNCTION",
    ),
    ("IS_ALPHA IS_DIGIT IS_DECIMAL REGEXP_INSTR", "use REGEXP(text, pattern), or define it with CREATE FUNCTION"),
    ("ISNULL", "write value IS NULL, or IFNULL(value, default)"),
    ("FIELD", "write ARRAY_POSITION(ARRAY[…], value)"),
    ("ROW", "write STRUCT(name := value, …)"),
    ("PARSE_JSON TRY_PARSE_JSON JSON", "write CAST(text AS object), or TRY_CAST"),
    ("JSON_CONCAT JSON_ITEMS JSON_RECORDS JSON_QUOTE JSON_UNQUOTE TRANSLATE PRINTF TYPEOF", DEFINE_IT),
    ("CURRENT_WATERMARK SOURCE_WATERMARK", "a query cannot read the watermark; a late record becomes a fault"),
    (
        "RANK DENSE_RANK PERCENT_RANK CUME_DIST NTILE LAG LEAD FIRST LAST GROUPING GROUPING_ID GROUP_ID CUBE_EXPLODE \
         STDDEV STDDEV_POP STDDEV_SAMP STDDEV_SAMPLE VARIANCE VAR_POP VAR_SAMP CORRELATION HISTOGRAM TOPKDISTINCT \
         COLLECT JSON_OBJECTAGG JSON_ARRAYAGG",
        "for other computations over several records, write a stage in YAML with with_state",
    ),
];

/// The help for a function that ksqlDB or Flink has and Catchment lacks. `name` is in capitals.
pub(crate) fn find_unsupported(name: &str) -> Option<&'static str> {
    UNSUPPORTED.iter().find(|(names, _)| names.split(' ').any(|known| known == name)).map(|(_, help)| *help)
}

/// The help for the unknown function `name`, which is in capitals. `other_names` are further candidates.
pub(crate) fn suggest_name<'n>(name: &str, other_names: impl Iterator<Item = &'n str>) -> String {
    let builtin_names = super::all().flat_map(|function| function.names).copied().filter(|name| !name.contains(' '));
    let candidates = other_names.chain(builtin_names.chain(AGGREGATES.split(' ')).map(|name| -> &'n str { name }));
    let nearest =
        candidates.filter_map(|candidate| Some((measure_typo(name, &candidate.to_uppercase())?, candidate))).min();
    nearest.map_or(DEFINE_IT.to_owned(), |(_, candidate)| format!("did you mean {candidate:?}?"))
}

/// The edit distance, if `name` is plausibly a typo of `candidate`. One edit separates many unrelated short names, such
/// as `SORT` and `SQRT`, so the shorter the names, the fewer edits count.
fn measure_typo(name: &str, candidate: &str) -> Option<usize> {
    let sort_letters = |text: &str| {
        let mut letters: Vec<_> = text.chars().filter(|letter| *letter != '_').collect();
        letters.sort_unstable();
        letters
    };
    if name.len().abs_diff(candidate.len()) > 2 {
        return None;
    }
    let distance = strsim::osa_distance(name, candidate);
    let is_plausible = match (name.len().min(candidate.len()), distance) {
        (_, 0) => false,
        (3.., 1) if sort_letters(name) == sort_letters(candidate) => true,
        (4, 1) => name.len() != candidate.len() && name.chars().next() == candidate.chars().next(),
        (5.., 1) | (10.., 2) => true,
        _ => false,
    };
    is_plausible.then_some(distance)
}

pub(crate) fn refuse_unix_timestamp() -> InvalidArgument {
    InvalidArgument::new("this UNIX_TIMESTAMP gives milliseconds in ksqlDB, but seconds in Flink")
        .help("write UNIX_MILLIS(time) or UNIX_SECONDS(time); the current time is NOW()")
}

#[cfg(test)]
mod tests {
    #[test]
    fn no_unsupported_function_exists() {
        for name in super::UNSUPPORTED.iter().flat_map(|(names, _)| names.split(' ')) {
            assert!(crate::functions::find(name).is_none(), "{name}");
        }
    }
}
