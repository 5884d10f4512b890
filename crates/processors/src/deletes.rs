//! Keeps a filter on a row's columns from dropping its delete, which often has only the primary key.

use catchment_bloblang::{Facts, Message, Value};

use crate::metadata::TOMBSTONE;
use crate::{Kind, Problem};

pub(crate) const OPERATION_KEY: &str = "debezium_op";

/// Whether a mapping reads the operation or the table of a change, which a delete has too.
pub(crate) fn selects_changes(facts: &Facts) -> bool {
    facts.meta_reads().iter().any(|(key, _)| matches!(&**key, OPERATION_KEY | "debezium_table" | "debezium_source"))
}

/// Fails if `message`, which a step drops, is the tombstone of a delete.
pub(crate) fn check_drop(message: &Message<'_>) -> Result<(), Problem<'static>> {
    const REASON: &str = "the step dropped a delete, whose row may have only its primary key; \
        test `@debezium_op` there, to keep or drop deletes on purpose";
    let is_delete = message.meta(OPERATION_KEY).and_then(Value::as_str) == Some("d");
    match is_delete && message.meta(TOMBSTONE).and_then(Value::as_bool) == Some(true) {
        true => Err(Problem::new(Kind::Mapping, REASON)),
        false => Ok(()),
    }
}
