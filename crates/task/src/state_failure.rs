//! Why a task cannot use its state.

use std::fmt;

use catchment_state::StateError;

/// Nothing that the task has not committed may be kept after it.
#[derive(Clone, Debug)]
pub enum StateFailure {
    /// Opening the store again may help.
    Store(StateError),
    /// These bytes have passed the checksums of the store or the broker, so another program or version wrote them.
    Malformed(&'static str),
}

impl From<StateError> for StateFailure {
    fn from(error: StateError) -> Self {
        Self::Store(error)
    }
}

impl fmt::Display for StateFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Store(error) => error.fmt(f),
            Self::Malformed(what) => write!(
                f,
                "{what} is not in a format that this version reads; upgrade this node, or `catchment reset` the stage"
            ),
        }
    }
}
