//! Arithmetic, comparison and logic.

use std::cmp::Ordering;

use super::{Binary, Labelled, Outcome, Run, Scope};
use crate::{Number, OwnedValue, RuntimeError, Value};
use catchment_value::{Decimal, Fallible, Operation};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    And,
    Or,
    Coalesce,
}

impl Operator {
    /// The words of an error: the verb, and what stands between the operands.
    fn wording(self) -> (&'static str, &'static str) {
        match self {
            Self::Add => ("add ", " and "),
            Self::Subtract => ("take the difference of ", " and "),
            Self::Multiply => ("multiply ", " by "),
            Self::Divide => ("divide ", " by "),
            Self::Remainder => ("take the remainder of ", " by "),
            _ => ("compare ", " with "),
        }
    }

    /// The operation, if it means the same for floats and decimals. `%` drops the fractions of floats.
    pub(crate) fn get_exact_operation(self) -> Option<Operation> {
        matches!(self, Self::Add | Self::Subtract | Self::Multiply | Self::Divide).then(|| get_operation(self))
    }

    fn is_comparison(self) -> bool {
        use Operator::*;
        matches!(self, Equal | NotEqual | Less | LessOrEqual | Greater | GreaterOrEqual)
    }

    #[inline(always)]
    fn holds(self, order: Option<Ordering>) -> bool {
        match self {
            Self::Less => order.is_some_and(Ordering::is_lt),
            Self::LessOrEqual => order.is_some_and(Ordering::is_le),
            Self::Greater => order.is_some_and(Ordering::is_gt),
            _ => order.is_some_and(Ordering::is_ge),
        }
    }
}

const OVERFLOWS: &str = ": the result overflows a 64-bit integer";

/// Whether `error` is an overflow, which fails at run time even between two literals.
pub(crate) fn is_overflow(error: RuntimeError<'_>) -> bool {
    error.text().ends_with(OVERFLOWS)
}

impl<'a> Run<'a> {
    #[inline(never)]
    pub(super) fn binary(&mut self, binary: &'a Binary, scope: Scope<'_, 'a>) -> Outcome<'a> {
        use Operator::*;
        if let And | Or | Coalesce = binary.operator {
            return self.short_circuit(binary, scope);
        }
        if binary.has_literal_branch {
            return self.apply_to_operands(binary, scope).map(|(value, ..)| value);
        }
        let left = self.eval(&binary.left.node, scope)?;
        let right = self.eval(&binary.right.node, scope)?;
        self.apply_operator(binary, left, right)
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn apply_operator(&self, binary: &'a Binary, left: Value<'a>, right: Value<'a>) -> Outcome<'a> {
        use Operator::*;
        use Value::{Float, Int};
        let operator = binary.operator;
        if let (Int(left), Int(right)) = (left, right) {
            let exact = match operator {
                Add => left.checked_add(right),
                Subtract => left.checked_sub(right),
                Multiply => left.checked_mul(right),
                Divide if right != 0 && left.unsigned_abs() < 1 << 53 => return Ok(Float(left as f64 / right as f64)),
                Divide => None,
                Remainder => left.checked_rem(right),
                Equal => return Ok(Value::from_bool(left == right)),
                NotEqual => return Ok(Value::from_bool(left != right)),
                _ => return Ok(Value::from_bool(operator.holds(left.partial_cmp(&right)))),
            };
            if let Some(exact) = exact {
                return Ok(Int(exact));
            }
        }
        if let (Add, Value::String(left), Value::String(right)) = (operator, left, right) {
            return Ok(Value::String(self.env.arena.concat(left, right)?));
        }
        self.any_binary(binary, left, right)
    }

    #[inline(never)]
    fn short_circuit(&mut self, binary: &'a Binary, scope: Scope<'_, 'a>) -> Outcome<'a> {
        if binary.operator == Operator::Coalesce {
            return match self.recoverable(&binary.left.node, scope)? {
                Ok(left) if !left.is_absent() => Ok(left),
                _ => self.eval(&binary.right.node, scope),
            };
        }
        let left = self.truth(&binary.left, scope)?;
        Ok(Value::Bool(if left == (binary.operator == Operator::Or) {
            left
        } else {
            self.truth(&binary.right, scope)?
        }))
    }

    /// Evaluates `node` for a caller that handles its failure. Nothing handles the end of the allowance.
    #[inline]
    pub(crate) fn recoverable(&mut self, node: &'a super::Node, scope: Scope<'_, 'a>) -> Fallible<'a, Outcome<'a>> {
        let outcome = self.eval(node, scope);
        if outcome.is_err() {
            self.env.arena.charge_steps(1)?;
        }
        Ok(outcome)
    }

    fn truth(&mut self, operand: &'a Labelled, scope: Scope<'_, 'a>) -> Fallible<'a, bool> {
        let value = self.eval(&operand.node, scope)?;
        value
            .coerce_to_bool()
            .ok_or_else(|| self.fail(&["`&&` and `||` need a bool, not ", value.described(), &operand.label]))
    }

    #[inline(never)]
    fn any_binary(&self, binary: &'a Binary, left: Value<'a>, right: Value<'a>) -> Outcome<'a> {
        let (arena, operator) = (self.env.arena, binary.operator);
        let (left, right) = match (left, right) {
            (Value::Decimal(_), _) => (left, binary.exact_right.as_ref().map_or(right, OwnedValue::get)),
            (_, Value::Decimal(_)) => (binary.exact_left.as_ref().map_or(left, OwnedValue::get), right),
            _ if operator.is_comparison() => round_beside_float(left, right),
            operands => operands,
        };
        let left = if operator == Operator::Divide { left.with_signed_zero() } else { left };
        let refuse = |reason: &str| {
            let (verb, between) = operator.wording();
            let (left_label, right_label) = (&*binary.left.label, &*binary.right.label);
            self.fail(&["cannot ", verb, left.described(), left_label, between, right.described(), right_label, reason])
        };
        match (operator, left) {
            (Operator::Equal, _) => Ok(left.equals(right, arena)?.into()),
            (Operator::NotEqual, _) => Ok((!left.equals(right, arena)?).into()),
            (Operator::Less | Operator::LessOrEqual | Operator::Greater | Operator::GreaterOrEqual, _) => {
                Ok(operator.holds(left.compare_scalars(right, arena)?.ok_or_else(|| refuse(""))?).into())
            }
            (Operator::Add, Value::String(text) | Value::Bytes(text)) => {
                Ok(Value::String(arena.concat(text, right.as_text(arena).ok_or_else(|| refuse(""))?)?))
            }
            (Operator::Add, Value::Narrow(_)) if !right.is_decimal() => {
                Err(refuse(": a narrow cast cannot be on the left; use int64()"))
            }
            _ => match left.as_operands(get_operation(operator), right) {
                Some((left, right)) => arithmetic(operator, left, right).map(Value::from).map_err(refuse),
                _ if !left.is_number() || !right.is_number() => Err(refuse("")),
                _ if left.is_decimal() || right.is_decimal() => {
                    Decimal::compute(left, get_operation(operator), right, arena)
                        .map(Value::Decimal)
                        .map_err(|error| refuse(&format!(": {error}")))
                }
                _ => Err(refuse(": one is out of range; float64() rounds an integer beyond 64 bits")),
            },
        }
    }
}

/// An operator compares an integer with a float as two floats, as in Benthos.
#[inline]
fn round_beside_float<'a>(left: Value<'a>, right: Value<'a>) -> (Value<'a>, Value<'a>) {
    // Only an integer of 16 digits or more can change.
    let may_round = |value| match value {
        Value::Int(integer) => integer.unsigned_abs() >= 10_u64.pow(15),
        Value::NumberText(text) => text.len() >= 16,
        other => matches!(other, Value::Uint(_)),
    };
    if (may_round(left) || may_round(right))
        && let Some((left, right)) = left.as_number().zip(right.as_number())
        && left.integer().and(right.integer()).is_none()
    {
        return (Value::Float(left.to_f64()), Value::Float(right.to_f64()));
    }
    (left, right)
}

fn get_operation(operator: Operator) -> Operation {
    match operator {
        Operator::Add => Operation::Add,
        Operator::Subtract => Operation::Subtract,
        Operator::Divide => Operation::Divide,
        Operator::Remainder => Operation::Remainder,
        _ => Operation::Multiply,
    }
}

fn arithmetic(operator: Operator, left: Number, right: Number) -> Result<Number, &'static str> {
    const BY_ZERO: &str = ": the divisor is zero";
    let exact = match (operator, left.integer().zip(right.integer())) {
        (Operator::Divide, _) => {
            return match left.integer().and(right.integer()) {
                _ if right.to_f64() == 0.0 => Err(BY_ZERO),
                Some(_) if let Some(quotient) = left.apply_as_float(Operation::Divide, right) => Ok(quotient),
                _ => Ok(Number::Float(left.to_f64() / right.to_f64())),
            };
        }
        (Operator::Remainder, _) => {
            let (left, right) = left.truncated().zip(right.truncated()).ok_or(OVERFLOWS)?;
            return Number::from_i128(left.checked_rem(right).ok_or(BY_ZERO)?).ok_or(OVERFLOWS);
        }
        (_, None) => return Ok(Number::Float(get_operation(operator).apply(left.to_f64(), right.to_f64()))),
        (Operator::Add, Some((left, right))) => left.checked_add(right),
        (Operator::Subtract, Some((left, right))) => left.checked_sub(right),
        (_, Some((left, right))) => left.checked_mul(right),
    };
    let exact = exact.ok_or(OVERFLOWS)?;
    let result = match (left, right) {
        (Number::Int(_), Number::Int(_)) => exact.try_into().ok().map(Number::Int),
        (Number::Uint(_), Number::Uint(_)) => exact.try_into().ok().map(Number::Uint),
        _ => Number::from_i128(exact),
    };
    result.ok_or(OVERFLOWS)
}
