//! Reads the records at given positions.

use std::ops::ControlFlow;

use catchment_broker::Broker;
use catchment_plan::Stage;
use catchment_record::Offset;
use catchment_record::{FetchedRecord, Topic};

use crate::error::Result;
use crate::observer::Phase;
use crate::observer::ProgressReporter;
use crate::position::RecordPosition;
use crate::scanner::{ResumableScanner, extend_range};

/// Scanning this many records costs about as much as opening another fetcher.
const MAX_SCANNED_GAP: i64 = 50_000;

/// Calls `visit` with the index and the record of each of `positions` that still has a record.
///
/// `stage` is present if `topic` is its fault topic, and `visit` needs fault records.
pub(crate) fn fetch_records(
    broker: &dyn Broker,
    stage: Option<&Stage>,
    topic: &Topic,
    positions: impl IntoIterator<Item = RecordPosition>,
    mut visit: impl FnMut(usize, &FetchedRecord<'_>),
) -> Result<()> {
    let mut pending: Vec<(RecordPosition, usize)> = positions.into_iter().zip(0..).collect();
    if pending.is_empty() {
        return Ok(());
    }
    let retained = broker.list_offsets(topic)?;
    pending.retain(|(position, _)| {
        retained.get(position.partition as usize).is_some_and(|retained| retained.contains(&Offset(position.offset)))
    });
    pending.sort_unstable();
    while !pending.is_empty() {
        let mut ranges = vec![Offset(0)..Offset(0); retained.len()];
        let is_near = |(position, _): &mut (RecordPosition, usize)| {
            let range = &mut ranges[position.partition as usize];
            let is_near = range.is_empty() || position.offset - range.end.0 < MAX_SCANNED_GAP;
            is_near.then(|| extend_range(range, Offset(position.offset))).is_some()
        };
        let batch: Vec<_> = pending.extract_if(.., is_near).collect();
        let mut scanner = match stage {
            Some(stage) => ResumableScanner::for_faults(broker, stage, topic, ranges),
            None => ResumableScanner::new(broker, topic, ranges),
        };
        scanner.scan(&mut ProgressReporter::new(&mut (), Phase::Reading, ""), |fetched| {
            let current = RecordPosition::from(&fetched);
            let remaining = &batch[batch.partition_point(|(position, _)| *position < current)..];
            remaining
                .iter()
                .take_while(|(position, _)| *position == current)
                .for_each(|(_, index)| visit(*index, &fetched));
            ControlFlow::Continue(())
        })?;
    }
    Ok(())
}

/// Returns whether each position has a record with the expected timestamp. In a recreated topic, none has.
pub(crate) fn verify_timestamps(
    broker: &dyn Broker,
    topic: &Topic,
    expected: &[(RecordPosition, i64)],
) -> Result<Vec<bool>> {
    let mut found = vec![false; expected.len()];
    fetch_records(broker, None, topic, expected.iter().map(|(position, _)| *position), |index, fetched| {
        found[index] = fetched.record.timestamp == expected[index].1;
    })?;
    Ok(found)
}
