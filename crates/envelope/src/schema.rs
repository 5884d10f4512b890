//! The types that a collector's schema gives its fields.

use std::fmt;
use std::str::FromStr;

use crate::keyword::{UnknownName, keyword_enum};

keyword_enum! {
    /// What a field may hold. A value is checked, and never converted.
    ValueType, "type" {
        String = "string",
        /// A whole number of 32 bits, written with no fraction or exponent.
        Int = "int",
        /// The same, of 64 bits.
        Long = "long",
        /// The same, of any size.
        Integer = "integer",
        /// Any number.
        Number = "number",
        /// Any number, under the name that other schemas give it.
        Float = "float",
        /// Any number, under the name that other schemas give it.
        Double = "double",
        Boolean = "boolean",
        Object = "object",
        Array = "array",
        Any = "any",
    }
}

/// A field's type, written `int`, or `int?` where the field may be null or missing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ColumnType {
    pub value: ValueType,
    pub nullable: bool,
}

impl FromStr for ColumnType {
    type Err = UnknownName;

    fn from_str(text: &str) -> Result<Self, UnknownName> {
        let name = text.strip_suffix('?');
        Ok(Self { value: name.unwrap_or(text).parse()?, nullable: name.is_some() })
    }
}

impl fmt::Display for ColumnType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.value, if self.nullable { "?" } else { "" })
    }
}

impl ColumnType {
    /// Checks a valid JSON value, or a missing one. The error says what was found, without quoting it.
    pub(crate) fn check(self, json: Option<&str>) -> Result<(), &'static str> {
        use ValueType::*;
        let may_be_null = self.nullable || self.value == Any;
        let Some(json) = json else { return if may_be_null { Ok(()) } else { Err("missing") } };
        let (fits, found) = match json.as_bytes()[0] {
            b'n' => (may_be_null, "null"),
            b'"' => (self.value == String, "a string"),
            b't' | b'f' => (self.value == Boolean, "a boolean"),
            b'{' => (self.value == Object, "an object"),
            b'[' => (self.value == Array, "an array"),
            _ => match self.value {
                Int | Long | Integer if json.contains(['.', 'e', 'E']) => {
                    (false, "a number with a fraction or exponent")
                }
                Int => (json.parse::<i32>().is_ok(), "a number beyond 32 bits"),
                Long => (json.parse::<i64>().is_ok(), "a number beyond 64 bits"),
                other => (matches!(other, Integer | Number | Float | Double), "a number"),
            },
        };
        if fits || self.value == Any { Ok(()) } else { Err(found) }
    }
}
