//! The kinds of event in a history.

pub(crate) use crate::support::history::*;

define_events! {
    Produced, Fetched, Assigned, Revoked, Frozen, Evicted, ZombieFenced, Crashed, Rewound, ClockJumped,
    Committed, CommitAborted, AcknowledgementLost, OutputsStaged, RestoredFromCheckpoints,
    Called, CalledInOutage, CacheProbed, EvictedRecordsRefetched, MemoryExhausted,
    Written, Retried, Deferred, Faulted, Replayed, ReplayWritten, KeysScanned, Superseded, Skipped,
}
