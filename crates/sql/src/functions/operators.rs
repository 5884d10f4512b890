//! Arithmetic, comparison and subscripts.

use std::cmp::Ordering;

use catchment_value::{Arena, Decimal, Operation, Value};
use sqlparser::ast::BinaryOperator;

use super::time::{self, format_date};
use super::{Failed, numbers};

#[derive(Clone, Copy)]
pub(crate) enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

impl Arithmetic {
    pub fn from_operator(operator: &BinaryOperator) -> Option<Self> {
        Some(match operator {
            BinaryOperator::Plus => Self::Add,
            BinaryOperator::Minus => Self::Subtract,
            BinaryOperator::Multiply => Self::Multiply,
            BinaryOperator::Divide => Self::Divide,
            BinaryOperator::Modulo => Self::Remainder,
            _ => return None,
        })
    }

    #[inline]
    pub fn to_operation(self) -> Operation {
        match self {
            Self::Add => Operation::Add,
            Self::Subtract => Operation::Subtract,
            Self::Multiply => Operation::Multiply,
            Self::Divide => Operation::Divide,
            Self::Remainder => Operation::Remainder,
        }
    }

    #[inline(always)]
    pub fn apply<'a>(self, left: Value<'a>, right: Value<'a>, arena: &'a Arena) -> Result<Value<'a>, Failed<'a>> {
        if let (Value::Int(left), Value::Int(right)) = (left, right) {
            let quick = match self {
                Self::Add => left.checked_add(right).map(Value::Int),
                Self::Subtract => left.checked_sub(right).map(Value::Int),
                Self::Multiply => left.checked_mul(right).map(Value::Int),
                Self::Divide => (right != 0 && left.unsigned_abs() < 1 << 53).then(|| {
                    // Below 2^53 no fraction is rounded away, and a whole quotient must stay exact in what follows.
                    let quotient = left as f64 / right as f64;
                    if quotient as i64 as f64 == quotient {
                        Value::Int(quotient as i64)
                    } else {
                        Value::Float(quotient)
                    }
                }),
                Self::Remainder => left.checked_rem(right).map(Value::Int),
            };
            if let Some(result) = quick {
                return Ok(result);
            }
        }
        self.apply_any(left, right, arena)
    }

    #[inline(never)]
    fn apply_any<'a>(self, left: Value<'a>, right: Value<'a>, arena: &'a Arena) -> Result<Value<'a>, Failed<'a>> {
        if left.is_absent() || right.is_absent() {
            return Ok(Value::Null);
        }
        if let (Self::Add, Value::String(left), Value::String(right)) = (self, left, right) {
            return arena.concat(left, right).map(Value::String).map_err(|error| error.text());
        }
        let operation = self.to_operation();
        let Some((x, y)) = left.as_operands(operation, right) else {
            if left.is_number() && right.is_number() {
                if left.is_decimal() || right.is_decimal() {
                    return numbers::convert_decimal_result(Decimal::compute(left, operation, right, arena), arena);
                }
                return Err(numbers::OUT_OF_RANGE);
            }
            let verb = ["add ", "subtract ", "multiply ", "divide ", "divide "][self as usize];
            return Err(arena.join(&["cannot ", verb, left.described(), " and ", right.described()]));
        };
        if matches!(self, Self::Divide | Self::Remainder) && y.to_f64() == 0.0 {
            return Err(numbers::DIVISION_BY_ZERO);
        }
        match (self, x.integer().zip(y.integer())) {
            (Self::Add, Some((x, y))) => numbers::integer(x + y),
            (Self::Subtract, Some((x, y))) => numbers::integer(x - y),
            (Self::Multiply, Some((x, y))) => numbers::integer(x.saturating_mul(y)),
            (Self::Divide, Some((x, y))) if x % y == 0 => numbers::integer(x / y),
            (Self::Remainder, Some((x, y))) => numbers::integer(x % y),
            _ => numbers::convert_result(x.apply_as_float(operation, y)),
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Comparison {
    Equal,
    NotEqual,
    Less,
    AtMost,
    Greater,
    AtLeast,
}

impl Comparison {
    /// `None` is unknown.
    #[inline(always)]
    pub fn apply<'a>(self, left: Value<'a>, right: Value<'a>, arena: &'a Arena) -> Result<Option<bool>, Failed<'a>> {
        let order = match (left, right) {
            (Value::Int(left), Value::Int(right)) => left.cmp(&right),
            (Value::Null, _) | (_, Value::Null) => return Ok(None),
            _ => order(left, right, arena)?,
        };
        Ok(Some(match self {
            Self::Equal => order.is_eq(),
            Self::NotEqual => order.is_ne(),
            Self::Less => order.is_lt(),
            Self::AtMost => order.is_le(),
            Self::Greater => order.is_gt(),
            Self::AtLeast => order.is_ge(),
        }))
    }
}

pub(crate) fn order<'a>(left: Value<'a>, right: Value<'a>, arena: &'a Arena) -> Result<Ordering, Failed<'a>> {
    let order = match (left, right) {
        (Value::String(left), Value::String(right)) => Some(left.cmp(right)),
        (Value::Bool(left), Value::Bool(right)) => Some(left.cmp(&right)),
        (Value::Time(_) | Value::Date(_) | Value::String(_), Value::Time(_) | Value::Date(_) | Value::String(_)) => {
            Some(time::read(left, arena)?.compare(&time::read(right, arena)?))
        }
        _ => left.compare_numbers(right).flatten(),
    };
    order.ok_or_else(|| arena.join(&["cannot compare ", left.described(), " with ", right.described()]))
}

/// `array[1]`, `array[-1]` or `object['key']`, which is null where there is no such part.
pub(crate) fn element<'a>(of: Value<'a>, index: Value<'a>, arena: &'a Arena) -> Result<Value<'a>, Failed<'a>> {
    let index = format_date(index, arena);
    let found = match (index.as_str(), index.as_i64()) {
        (Some(key), _) => of.as_object().and_then(|object| object.get(key)),
        (_, Some(position)) => of.as_array().and_then(|array| {
            let index = if position < 0 { position + array.len() as i64 } else { position - 1 };
            array.get(usize::try_from(index).ok()?)
        }),
        _ if index.is_absent() => None,
        _ => return Err("a subscript must be a whole number or a string"),
    };
    Ok(found.unwrap_or_default())
}
