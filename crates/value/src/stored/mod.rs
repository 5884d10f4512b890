//! The encodings of values, keys and event times in state stores and internal topics.
//!
//! These are stored formats. They carry no version, so the caller must store one.

mod event_time;
mod key;
mod value;
pub mod varint;

pub use event_time::to_epoch_millis;
pub use key::encode_key;
pub use value::{decode_value, encode_value};

/// Why a value cannot be encoded, decoded or read as a time. The text never quotes the value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct StoredValueError(pub &'static str);

impl StoredValueError {
    /// The bytes are truncated, or no encoder wrote them.
    pub const DAMAGED: Self = Self("the stored bytes are damaged");
}

impl From<crate::RuntimeError<'static>> for StoredValueError {
    fn from(error: crate::RuntimeError<'static>) -> Self {
        Self(error.text())
    }
}
