//! Reads the selected faults in batches, in the order in which they must be replayed.

use std::ops::ControlFlow;

use bumpalo::Bump;
use catchment_record::FetchedRecord;

use crate::batch::{MAX_BATCH_BYTES, ReplayBatch, ReplayRecord};
use crate::error::Result;
use crate::fetch::fetch_records;
use crate::observer::ProgressReporter;
use crate::scanner::break_if;
use crate::selection::{OpenFaultScanner, Selection};
use crate::status::FaultStatusIndex;
use crate::summary::FaultParser;
use crate::superseded::{KeyedFault, SupersededKeyScan};

/// Bounds the faults that are fetched again when large originals fill a batch early.
const MAX_REORDERED_PER_BATCH: usize = 16_384;

/// Returns faults in the order of the fault topic, and then those that the key scan has reordered.
pub(crate) struct ReplayReader<'s> {
    selection: &'s Selection<'s>,
    status: &'s FaultStatusIndex,
    key_scan: Option<&'s SupersededKeyScan>,
    /// `None` once it has reached the end.
    scanner: Option<OpenFaultScanner<'s>>,
    reordered_faults: &'s [KeyedFault],
}

impl<'s> ReplayReader<'s> {
    /// If `key_scan` has checked keys, it must have seen the same `status`.
    pub fn new(
        selection: &'s Selection<'s>,
        status: &'s FaultStatusIndex,
        key_scan: Option<&'s SupersededKeyScan>,
    ) -> Self {
        let ranges = key_scan.map_or(&selection.ranges, |scan| &scan.ranges).clone();
        let reordered_faults = key_scan.map_or(&[][..], |scan| &scan.reordered_faults);
        Self { selection, status, key_scan, scanner: Some(selection.open_scanner(status, ranges)), reordered_faults }
    }

    pub fn has_more(&self) -> bool {
        self.scanner.is_some() || !self.reordered_faults.is_empty()
    }

    /// Returns at most `max_count` records, which must be at least 1.
    pub fn read_batch<'a>(
        &mut self,
        max_count: usize,
        arena: &'a Bump,
        progress: &mut ProgressReporter<'_>,
    ) -> Result<Vec<ReplayRecord<'a>>> {
        let mut batch = ReplayBatch::new(arena);
        match &mut self.scanner {
            Some(scanner) => {
                let has_more = scanner.scan(progress, |fetched, fault| {
                    let is_reordered = self.key_scan.is_some_and(|it| it.reordered_positions.contains(fetched.into()));
                    if is_reordered || !self.selection.contains(fetched, fault) {
                        return ControlFlow::Continue(());
                    }
                    batch.add(fetched, fault);
                    break_if(batch.records.len() >= max_count || batch.is_full())
                })?;
                self.scanner.take_if(|_| !has_more);
            }
            None => self.read_reordered(max_count.min(MAX_REORDERED_PER_BATCH), &mut batch)?,
        }
        batch.resolve_references(self.selection.broker, &self.status.registration)
    }

    fn read_reordered(&mut self, max_count: usize, batch: &mut ReplayBatch<'_>) -> Result<()> {
        let (Selection { broker, stage, topic, .. }, mut byte_count) = (self.selection, 0);
        let fits = |fault: &&KeyedFault| {
            let fits = byte_count < MAX_BATCH_BYTES;
            byte_count += fault.size as usize;
            fits
        };
        let faults = self.reordered_faults.iter().take(max_count).take_while(fits);
        let positions: Vec<_> = faults.map(KeyedFault::get_position).collect();
        let (arena, mut parser) = (Bump::new(), FaultParser::new(&stage.id));
        let mut records: Vec<_> = positions.iter().map(|_| None).collect();
        fetch_records(*broker, Some(*stage), topic, positions, |index, fetched| {
            let record = fetched.record.copy_to(&arena);
            records[index] = Some(FetchedRecord { source: fetched.source, offset: fetched.offset, record });
        })?;
        for fetched in records {
            // A fault that has expired since the scan is missing.
            if let Some(fetched) = fetched
                && let Some(fault) = parser.parse(fetched.record.value)
            {
                batch.add(&fetched, &fault);
            }
            self.reordered_faults = &self.reordered_faults[1..];
            if batch.is_full() {
                break;
            }
        }
        Ok(())
    }
}
