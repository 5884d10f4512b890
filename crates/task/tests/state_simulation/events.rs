//! The kinds of event in a history.

pub(crate) use crate::support::history::*;

define_events! {
    Assigned, Restored, Revoked, Evicted, ZombieFenced, Crashed, Rewound, Paused, Drained,
    Committed, CommitAborted, OutputsStaged, FilledByState,
    Written, Corrected, Retracted, Faulted, FaultedAsLate, RowFaulted, Replayed,
}

/// 2020-01-02T00:00:00Z, a day after the first event time.
pub const START_TIME_MS: i64 = 1_577_923_200_000;
