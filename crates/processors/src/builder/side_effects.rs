//! Tells the calls that may change an outside service from those that only add to the record.

use catchment_config::Node;

/// It goes by the text of `config`, so that the result is the same where a step is not compiled for lack of variables.
pub(super) fn calls_for_effect(step_name: &str, config: &Node, has_nested_call: bool) -> bool {
    let is_read_only = |verb: &Node| ["GET", "HEAD"].iter().any(|it| verb.written().eq_ignore_ascii_case(it));
    match step_name {
        "http" => !config.entry("verb").is_some_and(|(_, verb)| is_read_only(verb)),
        "sql_insert" | "sql_raw" => true,
        "branch" | "cached" => false,
        _ => has_nested_call,
    }
}
