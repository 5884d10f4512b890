//! The value types and their JSON representation.

mod arithmetic;
mod array;
mod compare;
mod decimal;
mod edits;
mod encoded;
mod index;
mod json;
mod key;
mod number;
mod object;
mod operand;
mod raw;
mod text;
mod time;

use bumpalo::Bump;

pub use arithmetic::Operation;
pub use array::Array;
pub use decimal::{Decimal, DecimalError, Rounding};
pub use encoded::{EncodedRecord, FieldEdit, FieldNames, RecordLayout};
pub(crate) use index::KeyIndex;
pub use json::JsonStyle;
pub use key::Key;
pub use number::{Narrow, Number};
pub use object::Object;
pub use operand::Operand;
pub use raw::OwnedValue;
pub use time::Time;

use crate::Fallible;
use crate::limits::{MAX_MEMORY, MAX_VALUE_DEPTH};
use crate::stack::with_stack_at;
use crate::{Arena, RuntimeError};

/// A dynamically typed value. It borrows from the record, a compiled program or the arena, and never changes.
#[derive(Clone, Copy, Debug, Default)]
#[repr(u64)]
pub enum Value<'a> {
    /// `null`.
    #[default]
    Null,
    /// `true` or `false`.
    Bool(bool),
    /// A signed integer.
    Int(i64),
    /// An unsigned integer.
    Uint(u64),
    /// A floating-point number.
    Float(f64),
    /// A number from JSON that keeps its text, such as `1.50`. Short plain integers are read as [`Value::Int`].
    NumberText(&'a str),
    /// The result of a cast to fewer than 64 bits.
    Narrow(Narrow),
    /// An exact decimal number.
    Decimal(Decimal<'a>),
    /// Text. As in Go it is bytes, which a slice or a coercion can leave as invalid UTF-8.
    String(&'a [u8]),
    /// Binary data, which JSON shows in base64.
    Bytes(&'a [u8]),
    /// A timestamp.
    Time(&'a Time<'a>),
    /// A calendar date, in days since 1970-01-01.
    Date(i32),
    /// An array.
    Array(Array<'a>),
    /// An object.
    Object(Object<'a>),
    /// A marker: assigning it removes the target.
    Delete,
    /// A marker: assigning it leaves the target unchanged.
    Nothing,
}

impl<'a> Value<'a> {
    /// A string that borrows `text`.
    #[inline]
    pub fn string(text: &'a str) -> Self {
        Self::String(text.as_bytes())
    }

    /// A string with a copy of `text`.
    pub fn string_in(arena: &'a Arena, text: &str) -> Self {
        Self::string(arena.bump().alloc_str(text))
    }

    /// An array of `items`.
    pub fn array(arena: &'a Arena, items: impl IntoIterator<Item = Self>) -> Self {
        Self::Array(Array::from_vec(bumpalo::collections::Vec::from_iter_in(items, arena.bump())))
    }

    /// An object of `members`, in their order. Where a key repeats, the last value counts.
    pub fn object(arena: &'a Arena, members: impl IntoIterator<Item = (&'a str, Self)>) -> Self {
        let members = members.into_iter();
        let empty = Object::with_capacity(arena, members.size_hint().0);
        Self::Object(members.fold(empty, |object, (key, value)| object.set(arena, key, value)))
    }

    /// A bool whose words are all written, so that [`Value::copy_by_words`] does not stall on it.
    #[inline(always)]
    pub fn from_bool(test: bool) -> Self {
        let both = const { &[Value::Bool(false), Value::Bool(true)] };
        both[usize::from(test)].copy_by_words()
    }

    /// The name of the value's type.
    pub fn type_name(self) -> &'static str {
        let described = self.described();
        described.rsplit(' ').next().unwrap_or(described)
    }

    /// The type as a sentence needs it: "a number", "null".
    pub fn described(self) -> &'static str {
        match self {
            Self::Null => "null",
            Self::Bool(_) => "a bool",
            Self::Int(_)
            | Self::Uint(_)
            | Self::Float(_)
            | Self::NumberText(_)
            | Self::Narrow(_)
            | Self::Decimal(_) => "a number",
            Self::String(_) => "a string",
            Self::Bytes(_) => "bytes",
            Self::Time(_) => "a timestamp",
            Self::Date(_) => "a date",
            Self::Array(_) => "an array",
            Self::Object(_) => "an object",
            Self::Delete => "delete",
            Self::Nothing => "nothing",
        }
    }

    /// The text of a string that is valid UTF-8.
    pub fn as_str(self) -> Option<&'a str> {
        if let Self::String(text) = self { str::from_utf8(text).ok() } else { None }
    }

    /// The bytes of a string or of a byte array.
    #[inline]
    pub fn as_bytes(self) -> Option<&'a [u8]> {
        if let Self::String(bytes) | Self::Bytes(bytes) = self { Some(bytes) } else { None }
    }

    /// The value of a bool.
    #[inline]
    pub fn as_bool(self) -> Option<bool> {
        if let Self::Bool(value) = self { Some(value) } else { None }
    }

    /// The value of a whole number that fits.
    pub fn as_i64(self) -> Option<i64> {
        self.as_whole()?.try_into().ok()
    }

    /// The value of a whole number: any that fits a signed or an unsigned 64-bit integer, or a decimal that fits.
    #[inline]
    pub fn as_whole(self) -> Option<i128> {
        if let Self::Decimal(decimal) = self { decimal.to_i128() } else { self.as_number()?.whole() }
    }

    /// Whether this is a number of any type or size.
    #[inline]
    pub fn is_number(self) -> bool {
        matches!(
            self,
            Self::Int(_) | Self::Uint(_) | Self::Float(_) | Self::NumberText(_) | Self::Narrow(_) | Self::Decimal(_)
        )
    }

    /// A timestamp, or the start of a date in UTC.
    #[inline]
    pub fn as_time(self) -> Option<Time<'a>> {
        match self {
            Self::Time(time) => Some(*time),
            Self::Date(days) => Some(Time::from_date(days)),
            _ => None,
        }
    }

    /// The nearest float to a number.
    #[inline]
    pub fn as_f64(self) -> Option<f64> {
        self.as_number().map(Number::to_f64).or_else(|| match self {
            Self::Decimal(decimal) => decimal.to_f64(),
            _ => self.as_big_integer()?.parse().ok().filter(|float: &f64| float.is_finite()),
        })
    }

    /// The array, if this is one.
    #[inline]
    pub fn as_array(self) -> Option<Array<'a>> {
        if let Self::Array(array) = self { Some(array) } else { None }
    }

    /// The object, if this is one.
    #[inline]
    pub fn as_object(self) -> Option<Object<'a>> {
        if let Self::Object(object) = self { Some(object) } else { None }
    }

    /// Whether this is one of the markers, delete and nothing.
    #[inline]
    pub fn is_marker(self) -> bool {
        matches!(self, Self::Delete | Self::Nothing)
    }

    /// Whether this is null or a marker.
    #[inline]
    pub fn is_absent(self) -> bool {
        matches!(self, Self::Null | Self::Delete | Self::Nothing)
    }

    /// A bool, or a number read as one.
    #[inline]
    pub fn coerce_to_bool(self) -> Option<bool> {
        match self {
            Self::Bool(value) => Some(value),
            // Benthos looks at the text, so `0.0` from the input is true.
            Self::NumberText(text) => Some(text != "0"),
            Self::Decimal(decimal) => Some(!decimal.is_zero()),
            _ => self.as_f64().map(|number| number != 0.0),
        }
    }

    /// A deep copy in which no array or object has spare capacity, so that it is never written in place.
    pub fn deep_copy<'b>(self, bump: &'b Bump, depth: usize) -> Fallible<'static, Value<'b>> {
        if depth > MAX_VALUE_DEPTH {
            return Err(RuntimeError::TOO_DEEP);
        }
        if bump.allocated_bytes() > MAX_MEMORY {
            return Err(RuntimeError::OUT_OF_MEMORY);
        }
        let copy = |child: Self| with_stack_at(depth, || child.deep_copy(bump, depth + 1));
        Ok(match self {
            Self::Null => Value::Null,
            Self::Bool(value) => Value::Bool(value),
            Self::Int(value) => Value::Int(value),
            Self::Uint(value) => Value::Uint(value),
            Self::Float(value) => Value::Float(value),
            Self::NumberText(text) => Value::NumberText(bump.alloc_str(text)),
            Self::Narrow(value) => Value::Narrow(value),
            Self::Decimal(decimal) => Value::Decimal(decimal.copy_into(bump)),
            Self::Date(days) => Value::Date(days),
            Self::String(text) => Value::String(bump.alloc_slice_copy(text)),
            Self::Bytes(bytes) => Value::Bytes(bump.alloc_slice_copy(bytes)),
            Self::Time(time) => Value::Time(bump.alloc(time.copy_into(bump))),
            Self::Array(array) => {
                let mut items = bumpalo::collections::Vec::with_capacity_in(array.len(), bump);
                for item in array.iter() {
                    items.push(copy(item)?);
                }
                Value::Array(Array::from_vec(items))
            }
            Self::Object(object) => {
                let mut members = Object::with_capacity_in(bump, object.len());
                for (key, value) in object.iter() {
                    members = members.set_in(bump, bump.alloc_str(key), copy(value)?);
                }
                assert!(members.is_full(), "a shared object must have no spare capacity");
                Value::Object(members)
            }
            Self::Delete => Value::Delete,
            Self::Nothing => Value::Nothing,
        })
    }
}

macro_rules! value_from {
    ($($source:ty => $make:expr,)*) => {
        $(impl<'a> From<$source> for Value<'a> {
            #[inline]
            fn from(source: $source) -> Self {
                $make(source)
            }
        })*
    };
}

value_from! {
    bool => Value::Bool,
    i64 => Value::Int,
    u64 => Value::Uint,
    f64 => Value::Float,
    usize => |count| Value::Int(count as i64),
    &'a str => Value::string,
    Array<'a> => Value::Array,
    Object<'a> => Value::Object,
    bumpalo::collections::Vec<'a, Value<'a>> => |items| Value::Array(Array::from_vec(items)),
}
