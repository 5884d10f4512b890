//! The invariants that a simulation checks.

pub(crate) use crate::support::seeds::ensure;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Invariant {
    /// No offset is committed past a record that has not settled.
    NoLoss,
    /// No attempt of a record settles twice, and none settles without its offset being committed.
    NoDuplicate,
    /// The outputs of first attempts commit in partition order.
    OutputOrder,
    /// The calls of one key run one at a time and in order, and none is repeated after it has succeeded.
    CallOrder,
    /// A replayed record reaches neither the service nor the output after a newer record of its key.
    ReplayOrder,
    /// No record is processed while an earlier one of its key is in a retry topic.
    RetryOrder,
    /// An outcome matches what the service answered, a retry waits for its delay, and an outage faults no good record.
    CorrectOutcome,
    /// Once failures stop, every record settles. `resume --skip` is used only where no other record can pass the step.
    Liveness,
}

pub type Violation = crate::support::seeds::Violation<Invariant>;
