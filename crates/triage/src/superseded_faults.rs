//! Lists the faults that are superseded, so that they can be marked and filtered.

use crate::context::Triage;
use crate::error::{Error, Result};
use crate::filter::FaultFilter;
use crate::observer::{Progress, ProgressObserver};
use crate::position::FaultSet;
use crate::superseded::SupersededKeyScan;

impl Triage<'_> {
    /// The open faults that match `filter` and that a replay would find superseded. It reads their sources.
    pub fn find_superseded(&self, filter: &FaultFilter, observer: &mut dyn ProgressObserver) -> Result<FaultSet> {
        let (selections, mut faults) = (self.select_faults(filter)?, FaultSet::default());
        for (selection, scan) in SupersededKeyScan::run_all(selections, &self.control.read_table()?, true, observer)? {
            faults.insert(&selection.topic, scan.superseded);
        }
        Ok(faults)
    }

    /// [`Self::find_superseded`], or `None` if that must read more than `max_record_count` records of one topic.
    pub fn find_superseded_within(&self, filter: &FaultFilter, max_record_count: u64) -> Result<Option<FaultSet>> {
        match self.find_superseded(filter, &mut ReadLimit { max_record_count, is_exceeded: false }) {
            Err(Error::Cancelled) => Ok(None),
            result => result.map(Some),
        }
    }
}

struct ReadLimit {
    max_record_count: u64,
    is_exceeded: bool,
}

impl ProgressObserver for ReadLimit {
    fn on_progress(&mut self, progress: Progress<'_>) {
        self.is_exceeded |= progress.done > self.max_record_count;
    }

    fn is_cancelled(&self) -> bool {
        self.is_exceeded
    }
}
