//! Operands that are floats beside other numbers, and exact beside a decimal. Bloblang and SQL share them.

use super::{Decimal, Operation, Value};
use crate::Arena;

/// An operand of arithmetic or of a comparison.
#[derive(Clone, Copy, Debug)]
pub struct Operand<'a> {
    pub value: Value<'a>,
    /// The exact value, if it comes from number literals alone.
    pub exact: Option<Value<'a>>,
}

impl<'a> From<Value<'a>> for Operand<'a> {
    #[inline]
    fn from(value: Value<'a>) -> Self {
        Self { value, exact: None }
    }
}

impl<'a> Operand<'a> {
    /// A constant, which is its own exact value if it is an integer.
    #[inline]
    pub fn from_constant(value: Value<'a>) -> Self {
        Self { value, exact: matches!(value, Value::Int(_)).then_some(value) }
    }

    /// The values to apply an operator to: each is the exact one if the other is a decimal.
    #[inline]
    pub fn select_values(self, right: Self) -> (Value<'a>, Value<'a>) {
        match (self.value, right.value) {
            (Value::Decimal(_), _) => (self.value, right.exact.unwrap_or(right.value)),
            (_, Value::Decimal(_)) => (self.exact.unwrap_or(self.value), right.value),
            values => values,
        }
    }

    /// The exact result of `operation`, if both operands have an exact value.
    #[inline]
    pub fn compute_exactly(self, operation: Operation, right: Self, arena: &'a Arena) -> Option<Value<'a>> {
        Decimal::compute(self.exact?, operation, right.exact?, arena).ok().map(Value::Decimal)
    }
}
