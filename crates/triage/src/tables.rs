//! Loads the tables of a stage that runs outside a node.

use catchment_broker::{Broker, scan_topic};
use catchment_config::Diagnostic;
use catchment_plan::{TablePlan, TableSource};
use catchment_processors::Arena;
use catchment_record::Input;

use crate::error::Result;

/// Reads the rows of `table` as they are now: its file, or its topic up to the last committed record.
///
/// A record that is no valid row is skipped, as on a node. A topic that does not exist has no rows.
pub fn load_table(table: &TablePlan, broker: &dyn Broker) -> Result<()> {
    let TableSource::Topic { name, .. } = &table.source else {
        return Ok(table.load_file().map(drop).map_err(|error| Diagnostic::new(error.to_string()))?);
    };
    table.rows.clear();
    let Some(topic) = broker.describe_topic(name)? else { return Ok(()) };
    let starts = broker.list_offsets(&topic)?.into_iter().map(|range| range.start);
    let ranges: Vec<_> = starts.zip(broker.list_stable_offsets(&topic)?).map(|(start, end)| start..end).collect();
    let mut arena = Arena::new();
    scan_topic(broker, &topic, &ranges, |fetched| -> Result<()> {
        arena.reset();
        let input =
            Input { topic: name, partition: fetched.source.partition, offset: fetched.offset, record: fetched.record };
        table.pipeline.get_formats().fetch_schemas_of(&input, arena.bump())?;
        _ = table.apply_record(&input, &arena);
        Ok(table.check_size().map_err(Diagnostic::new)?)
    })
}
