//! The keys of a table.

use std::num::NonZeroUsize;

use catchment_config::{Diagnostic, Duration, Later, Text};
use catchment_plan::{TableDefinition, TableOrigin};
use catchment_processors::MappingText;
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct TableKeys {
    /// The stream whose latest record for each key is a row. A tombstone deletes one.
    from: Option<Text>,
    /// A CSV, JSON or JSON Lines file, relative to this one.
    file: Option<Text>,
    /// A query for a row's key. The default is the record's key.
    key: Option<MappingText>,
    /// A query for the row to store. The default is the record's value. `key` reads the record, not this row.
    row: Option<MappingText>,
    /// How long a replaced row is kept for `as_of`, in event time. The default is 7d.
    history: Option<Duration>,
    /// The most memory that the rows may take on a node. The default is 2 GiB.
    max_bytes: Option<NonZeroUsize>,
}

pub(crate) fn parse_table(name: &Text, section: &Later<TableKeys>) -> Result<TableDefinition, Diagnostic> {
    let TableKeys { from, file, key, row, history, max_bytes } = section.parse()?;
    let origin = match (from, file) {
        (Some(stream), None) => TableOrigin::Stream(stream),
        (None, Some(path)) if key.is_some() => TableOrigin::File(path),
        (None, Some(_)) => {
            return Err(name
                .error(format!("table {name} is from a file, so it needs a `key`"))
                .help("such as `key: this.id`"));
        }
        _ => {
            return Err(name
                .error(format!("table {name} needs either `from` or `file`"))
                .help("such as `from: planes`"));
        }
    };
    Ok(TableDefinition {
        name: name.clone(),
        origin,
        key,
        row,
        history: history.map(|length| length.0),
        max_bytes: max_bytes.map(NonZeroUsize::get),
        revision_input: section.node.clone(),
    })
}
