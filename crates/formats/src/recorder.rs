//! An encoder that keeps its values, from which a schema can then be inferred.

use std::sync::{Arc, Mutex, PoisonError};

use catchment_value::{OwnedValue, Value};

use crate::error::FormatError;

/// Keeps the values that are written to a stream, with the types that they have before any encoding.
#[derive(Clone, Default)]
pub struct Recorder(Arc<Mutex<Vec<OwnedValue>>>);

impl Recorder {
    pub(crate) fn record_value(&self, value: Value<'_>) -> Result<(), FormatError> {
        let copy = OwnedValue::new(value).map_err(|error| FormatError::Mismatch(error.text().to_owned()))?;
        self.0.lock().unwrap_or_else(PoisonError::into_inner).push(copy);
        Ok(())
    }

    /// Removes the values that have been written since the last call.
    pub fn take_values(&self) -> Vec<OwnedValue> {
        std::mem::take(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }
}
