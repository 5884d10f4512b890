//! Exact sums. A sum is a decimal term plus a binary term, so that adding never rounds.
//!
//! A slot is a tag, then a 64-bit integer, or the decimal term and for `FLOAT` the binary term.

mod rounding;
mod term;

use catchment_value::stored::StoredValueError;
use catchment_value::{Arena, Decimal, Number, Value};
use term::Term;

use crate::error::{DAMAGED, NOT_FINITE, TOO_MANY_DIGITS, create_number_error};
use crate::integer_slot::{self, TAG as SMALL_INTEGER};

/// The decimal term has at most 2,020 digits (839 bytes), and the binary term 2,162 bits (271 bytes).
pub(crate) const MAX_SLOT_BYTES: usize = 1_200;

// The greater of two tags is the type of their sum.
const INTEGER: u8 = 1;
const DECIMAL: u8 = 2;
const FLOAT: u8 = 3;

struct Sum {
    tag: u8,
    decimal: Term<10>,
    binary: Term<2>,
}

impl Sum {
    fn from_integer(integer: i128) -> Self {
        Self { tag: INTEGER, decimal: Term::new(integer, 0), binary: Term::ZERO }
    }

    fn from_number<'a>(number: Value<'a>, arena: &'a Arena) -> Result<Self, StoredValueError> {
        let (tag, text) = match number {
            Value::Decimal(decimal) => (DECIMAL, decimal.as_str()),
            // A JSON number counts as its digits, so 0.1 and 0.2 add up to the float 0.3.
            Value::NumberText(text) => {
                let has_exponent = text.bytes().any(|byte| matches!(byte, b'e' | b'E'));
                let tag = if has_exponent || text.contains('.') { FLOAT } else { INTEGER };
                if has_exponent || text.len() > 100 {
                    (tag, Decimal::parse(arena, text).map_err(|_| TOO_MANY_DIGITS)?.as_str())
                } else {
                    (tag, text)
                }
            }
            _ => {
                return match number.as_number().ok_or_else(|| create_number_error(number))? {
                    Number::Int(integer) => Ok(Self::from_integer(integer.into())),
                    Number::Uint(integer) => Ok(Self::from_integer(integer.into())),
                    Number::Float(float) if !float.is_finite() => Err(NOT_FINITE),
                    Number::Float(float) => {
                        Ok(Self { tag: FLOAT, decimal: Term::ZERO, binary: Term::from_float(float) })
                    }
                };
            }
        };
        Ok(Self { tag, decimal: Term::parse(text).ok_or(NOT_FINITE)?, binary: Term::ZERO })
    }

    fn read(slot: &[u8]) -> Result<Self, StoredValueError> {
        let (&tag, mut rest) = slot.split_first().ok_or(DAMAGED)?;
        match tag {
            SMALL_INTEGER => Ok(Self::from_integer(integer_slot::read(slot).ok_or(DAMAGED)?.into())),
            INTEGER | DECIMAL => Ok(Self { tag, decimal: Term::read(&mut rest)?, binary: Term::ZERO }),
            FLOAT => Ok(Self { tag, decimal: Term::read(&mut rest)?, binary: Term::read(&mut rest)? }),
            _ => Err(DAMAGED),
        }
    }

    fn write(&self, output: &mut Vec<u8>) {
        if self.tag == INTEGER
            && let Some(Number::Int(integer)) = self.decimal.to_integer().and_then(Number::from_i128)
        {
            return integer_slot::write(integer, output);
        }
        output.push(self.tag);
        self.decimal.write(output);
        if self.tag == FLOAT {
            self.binary.write(output);
        }
    }
}

/// Appends the slot for one number.
pub(crate) fn encode_number<'a>(
    number: &Value<'a>,
    arena: &'a Arena,
    output: &mut Vec<u8>,
) -> Result<(), StoredValueError> {
    Sum::from_number(*number, arena)?.write(output);
    Ok(())
}

pub(crate) fn merge_slots(left: &[u8], right: &[u8], output: &mut Vec<u8>) -> Result<(), StoredValueError> {
    let (left, right) = (Sum::read(left)?, Sum::read(right)?);
    let (decimal, binary) = (left.decimal.add_term(&right.decimal), left.binary.add_term(&right.binary));
    Sum { tag: left.tag.max(right.tag), decimal, binary }.write(output);
    Ok(())
}

pub(crate) fn finish_sum<'a>(slot: &[u8], arena: &'a Arena) -> Result<Value<'a>, StoredValueError> {
    let Sum { tag, decimal, binary } = Sum::read(slot)?;
    if tag == FLOAT {
        return Ok(Value::Float(rounding::round_quotient(&decimal, &binary, 1)));
    }
    if tag == INTEGER
        && let Some(number) = decimal.to_integer().and_then(Number::from_i128)
    {
        return Ok(number.into());
    }
    let text = decimal.format_plain();
    Ok(match Decimal::parse(arena, &text) {
        Ok(decimal) if tag == DECIMAL => Value::Decimal(decimal),
        _ => Value::NumberText(arena.bump().alloc_str(&text)),
    })
}

pub(crate) fn finish_mean(slot: &[u8], count: i64) -> Result<f64, StoredValueError> {
    let sum = Sum::read(slot)?;
    if count <= 0 { Err(DAMAGED) } else { Ok(rounding::round_quotient(&sum.decimal, &sum.binary, count as u64)) }
}
