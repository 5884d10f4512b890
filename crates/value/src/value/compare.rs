//! Equality and order.

use std::cmp::Ordering;

use super::Value;
use crate::Fallible;
use crate::limits::MAX_VALUE_DEPTH;
use crate::stack::with_stack_at;
use crate::{Arena, RuntimeError, Time};

impl<'a> Value<'a> {
    /// Loose equality, as in Benthos. It is not symmetric: `true == 1`, but `1 != true`.
    #[inline]
    pub fn equals(self, other: Self, arena: &'a Arena) -> Result<bool, RuntimeError<'a>> {
        match (self, other) {
            (Self::String(left), Self::String(right)) if left.len() < 256 => Ok(left == right),
            (Self::Int(left), Self::Int(right)) => Ok(left == right),
            _ => self.equals_at(other, arena, 0),
        }
    }

    fn equals_at(self, other: Self, arena: &'a Arena, depth: usize) -> Fallible<'a, bool> {
        let children_equal = |left: Self, right: Self| {
            if depth >= MAX_VALUE_DEPTH {
                return Err(RuntimeError::TOO_DEEP);
            }
            arena.charge_steps(1)?;
            with_stack_at(depth, || left.equals_at(right, arena, depth + 1))
        };
        match (self, other) {
            (Self::Null, Self::Null) => Ok(true),
            (Self::Bool(left), _) => Ok(other.coerce_to_bool() == Some(left)),
            (Self::NumberText(left), Self::NumberText(right)) if left == right => Ok(true),
            (Self::Array(left), Self::Array(right)) if left.len() == right.len() => {
                for (left, right) in left.iter().zip(right.iter()) {
                    if !children_equal(left, right)? {
                        return Ok(false);
                    }
                }
                Ok(true)
            }
            (Self::Object(left), Self::Object(right)) if left.len() == right.len() => {
                for (key, left) in left.iter() {
                    // As in Benthos, a missing member counts as null.
                    if !children_equal(left, right.get(key).unwrap_or_default())? {
                        return Ok(false);
                    }
                }
                Ok(true)
            }
            _ => Ok(self.compare_scalars(other, arena)? == Some(Some(Ordering::Equal))),
        }
    }

    /// How two numbers, two timestamps or two texts compare. Gives `None` for other types, and `Some(None)` for NaN.
    ///
    /// A date compares with a timestamp as its start in UTC. Beside either, text in ISO 8601 is an instant.
    pub fn compare_scalars(self, other: Self, arena: &'a Arena) -> Fallible<'a, Option<Option<Ordering>>> {
        if let Some(left) = self.as_time()
            && let Some(right) = other.as_time()
        {
            return Ok(Some(Some(left.compare(&right))));
        }
        if let Some(order) = self.compare_numbers(other) {
            return Ok(Some(order));
        }
        if matches!((self, other), (Self::Date(_) | Self::Time(_), _) | (_, Self::Date(_) | Self::Time(_))) {
            let read_time = |value: Self| value.as_time().or_else(|| Time::parse_iso8601(value.as_bytes()?));
            if let Some((left, right)) = read_time(self).zip(read_time(other)) {
                return Ok(Some(Some(left.compare(&right))));
            }
        }
        let Some((left, right)) = self.as_text(arena).zip(other.as_text(arena)) else { return Ok(None) };
        arena.charge_steps(left.len().min(right.len()) / 256)?;
        Ok(Some(Some(left.cmp(right))))
    }
}
