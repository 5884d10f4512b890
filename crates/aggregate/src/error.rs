//! The error of aggregation.

use std::fmt;

use catchment_value::Value;
use catchment_value::stored::StoredValueError;

pub(crate) const DAMAGED: StoredValueError = StoredValueError::DAMAGED;
pub(crate) const TOO_MANY_DIGITS: StoredValueError = StoredValueError("the number has more than 1,000 digits");
pub(crate) const NOT_FINITE: StoredValueError = StoredValueError("expected a finite number, but got NaN or infinity");

/// Why a row cannot be aggregated, or a state cannot be read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AggregateError {
    /// The index of the function that failed, if the error concerns one.
    pub function_index: Option<usize>,
    /// Never quotes a value.
    pub reason: String,
    /// Whether the cause is `max_state_bytes`.
    pub is_limit: bool,
}

impl AggregateError {
    #[cold]
    pub(crate) fn from_function(function_index: usize, error: StoredValueError) -> Self {
        Self { function_index: Some(function_index), ..error.into() }
    }
}

impl From<StoredValueError> for AggregateError {
    #[cold]
    fn from(error: StoredValueError) -> Self {
        Self { function_index: None, reason: error.0.to_owned(), is_limit: false }
    }
}

impl fmt::Display for AggregateError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.reason)
    }
}

impl std::error::Error for AggregateError {}

/// The error for a `value` that is not a finite number.
#[cold]
pub(crate) fn create_number_error(value: Value<'_>) -> StoredValueError {
    StoredValueError(match value {
        Value::Bool(_) => "expected a number, but got a bool",
        Value::String(_) => "expected a number, but got a string",
        Value::Bytes(_) => "expected a number, but got bytes",
        Value::Time(_) => "expected a number, but got a timestamp",
        Value::Date(_) => "expected a number, but got a date",
        Value::Array(_) => "expected a number, but got an array",
        Value::Object(_) => "expected a number, but got an object",
        Value::NumberText(_) | Value::Decimal(_) => "the number is beyond the range of a 64-bit float",
        _ => NOT_FINITE.0,
    })
}
