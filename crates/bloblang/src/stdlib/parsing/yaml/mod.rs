//! YAML inside strings.

mod read;
mod scalar;
mod write;

use crate::Value;
use crate::stdlib::Library;

pub(super) fn declare(library: &mut Library) {
    library
        .method("parse_yaml", "The value of one YAML document, with its aliases and `<<` merges filled in.")
        .example(
            "root = this.settings.parse_yaml()",
            r#"{"settings":"retries: 3\nhubs: [EWR, JFK]"}"#,
            r#"{"retries":3,"hubs":["EWR","JFK"]}"#,
        )
        .run(|call| read::document(call));
    library
        .method("format_yaml", "The value as YAML in bytes, with sorted keys.")
        .example(
            "root.text = this.format_yaml().string()",
            r#"{"seats":2,"code":"no"}"#,
            r#"{"text":"code: \"no\"\nseats: 2\n"}"#,
        )
        .run(|call| call.arena.build_bytes(|out| write::document(call.arena, call.target, out)).map(Value::Bytes));
}
