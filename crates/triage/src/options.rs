//! The options of a replay or a dry run.

use std::num::NonZeroU32;

use crate::mapping::ReplayMapping;
use crate::report::Report;
use crate::transaction::MAX_FAULTS_PER_TRANSACTION;

/// What to do with a fault whose source has a later record with the same key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SupersededPolicy {
    /// Leave it open.
    Skip,
    /// Make no check, in the command or in the task.
    Send,
}

#[derive(Clone, Copy, Default)]
pub struct ReplayOptions<'a> {
    /// The maximum number of faults to send, over all stages.
    pub limit: Option<u64>,
    /// In records per second.
    pub rate: Option<NonZeroU32>,
    /// With `None`, one superseded fault fails the whole replay.
    pub superseded: Option<SupersededPolicy>,
    /// Applied to each record before it is sent.
    pub mapping: Option<&'a ReplayMapping>,
    /// Continues even if a node runs another revision of a stage.
    pub force: bool,
    /// Waits until the stages have settled the records, and reports their outcomes.
    pub wait: bool,
}

impl ReplayOptions<'_> {
    pub(crate) fn checks_keys(&self) -> bool {
        self.superseded != Some(SupersededPolicy::Send)
    }

    /// The maximum number of faults in the next batch, which is 0 once `limit` is reached.
    pub(crate) fn get_batch_limit(&self, report: &Report) -> usize {
        self.limit.map_or(u64::MAX, |limit| limit - report.fault_count).min(MAX_FAULTS_PER_TRANSACTION as u64) as usize
    }
}
