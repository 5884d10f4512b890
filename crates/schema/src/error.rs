//! The errors of codecs. None of them quotes a record's values, so their text may be logged.

use std::fmt;

/// Why a schema is invalid, or cannot be used as requested. It says where in the schema, and how to fix it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct SchemaError(pub String);

/// The path to a field, such as `items[].price`. It omits array indices and map keys, which come from the record.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FieldPath {
    /// Innermost first, as an error collects them while it propagates.
    segments: Vec<String>,
}

impl FieldPath {
    const ELEMENT: &str = "[]";
    /// A recursive type may nest far deeper than a message can show.
    const MAX_SHOWN_SEGMENTS: usize = 32;
}

impl fmt::Display for FieldPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.segments.is_empty() {
            return f.write_str("the value");
        }
        f.write_str("field `")?;
        for (index, segment) in self.segments.iter().rev().take(Self::MAX_SHOWN_SEGMENTS).enumerate() {
            write!(f, "{}{segment}", if index == 0 || segment == Self::ELEMENT { "" } else { "." })?;
        }
        f.write_str(if self.segments.len() > Self::MAX_SHOWN_SEGMENTS { "…`" } else { "`" })
    }
}

/// Why bytes are not a value of their schema, as in ``field `name`: the string is not UTF-8 at byte 7``.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{path}: {reason} at byte {offset}")]
pub struct DecodeError {
    /// From the start of the bytes that the decoder was given.
    pub offset: usize,
    pub path: FieldPath,
    pub reason: String,
}

/// Why a value does not fit a schema, as in ``field `price`: expected a long, but found a string``.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{path}: {reason}")]
pub struct EncodeError {
    pub path: FieldPath,
    pub reason: String,
}

impl DecodeError {
    /// It is boxed, so that a `Result` fits in registers.
    #[cold]
    pub fn new(offset: usize, reason: impl Into<String>) -> Box<Self> {
        Box::new(Self { offset, path: FieldPath::default(), reason: reason.into() })
    }
}

impl EncodeError {
    /// It is boxed, so that a `Result` fits in registers.
    #[cold]
    pub fn new(reason: impl Into<String>) -> Box<Self> {
        Box::new(Self { path: FieldPath::default(), reason: reason.into() })
    }

    /// `expected` describes the schema's type, as in "a long", and `found` the value's.
    #[cold]
    pub fn mismatch(expected: impl fmt::Display, found: impl fmt::Display) -> Box<Self> {
        Self::new(format!("expected {expected}, but found {found}"))
    }
}

macro_rules! impl_path_builders {
    ($($error:ty),*) => {$(
        impl $error {
            /// The same error, as seen from the record that has the field `name`.
            #[cold]
            #[must_use]
            pub fn in_field(mut self: Box<Self>, name: &str) -> Box<Self> {
                self.path.segments.push(name.to_owned());
                self
            }

            /// The same error, as seen from the array or map that has the element.
            #[cold]
            #[must_use]
            pub fn in_element(self: Box<Self>) -> Box<Self> {
                self.in_field(FieldPath::ELEMENT)
            }
        }
    )*};
}

impl_path_builders!(DecodeError, EncodeError);
