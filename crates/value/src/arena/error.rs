//! Errors of evaluation, whose text is allocated in the arena.

use std::fmt;

use super::Arena;
use crate::limits;

/// The class of a [`RuntimeError`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// The content is not JSON.
    Decode,
    /// An expression met a value that it cannot take, or made one that cannot be written.
    Mapping,
    /// One of the [`limits`] was passed.
    TooLarge,
    /// A [`CpuBudget`](crate::cpu_time::CpuBudget) is exhausted.
    Timeout,
    /// The evaluated code raised it, with a text of its own.
    Thrown,
}

/// Why evaluation failed. Its text never quotes the record, apart from an [`ErrorKind::Thrown`].
///
/// One cause gives one text, except that a JSON syntax error ends in ` at byte N`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RuntimeError<'a>(&'a ErrorDetails<'a>);

#[derive(Debug, PartialEq, Eq)]
struct ErrorDetails<'a> {
    kind: ErrorKind,
    text: &'a str,
    /// Whether the text already has a source location, so that recursion does not add one for each level.
    has_location: bool,
    /// The byte offset of the innermost failing expression in its source, until the text has a prefix.
    source_offset: Option<usize>,
}

macro_rules! fixed_errors {
    ($($name:ident = $kind:ident $text:literal;)*) => {
        impl RuntimeError<'static> {
            $(#[doc = $text] pub const $name: Self = Self(&ErrorDetails { kind: ErrorKind::$kind, text: $text, has_location: false, source_offset: None });)*
        }
    };
}

fixed_errors! {
    TOO_DEEP = TooLarge "arrays and objects nest more than 1,000 deep";
    TOO_MANY_BYTES = TooLarge "a value would be larger than 128 MiB";
    TOO_MANY_ELEMENTS = TooLarge "an array or object would have more than 5,000,000 elements";
    OUT_OF_MEMORY = TooLarge "the record needs more than 512 MiB of memory";
    OUT_OF_STEPS = TooLarge "the mapping takes more than 100,000,000 steps";
    OUT_OF_CPU_TIME = Timeout "the CPU time limit is exceeded";
    NOT_FINITE = Mapping "cannot write NaN or infinity as JSON";
    NOT_UTF8 = Mapping "cannot write a string that is not valid UTF-8 as JSON; use .bytes() or .encode() for binary data";
    YEAR_OUT_OF_RANGE = Mapping "cannot write a timestamp or date outside the years 0 to 9999 as JSON";
}

// The texts above spell the limits out.
const _: () = assert!(
    limits::MAX_VALUE_DEPTH == 1_000
        && limits::MAX_BYTES == 128 << 20
        && limits::MAX_ELEMENTS == 5_000_000
        && limits::MAX_MEMORY == 512 << 20
        && limits::MAX_STEPS == 100_000_000
);

impl<'a> RuntimeError<'a> {
    /// Makes an error whose text is `parts` joined.
    pub fn new(arena: &'a Arena, kind: ErrorKind, parts: &[&str]) -> Self {
        Self(arena.bump().alloc(ErrorDetails {
            kind,
            text: arena.join(parts),
            has_location: false,
            source_offset: None,
        }))
    }

    /// The class of the error.
    #[inline]
    pub fn kind(self) -> ErrorKind {
        self.0.kind
    }

    /// What went wrong.
    #[inline]
    pub fn text(self) -> &'a str {
        self.0.text
    }

    /// The byte offset of the innermost failing expression in its source.
    pub fn get_source_offset(self) -> Option<usize> {
        self.0.source_offset
    }

    /// The same error at the byte `offset` of its source. An earlier offset stays, and an error of a limit gets none.
    pub fn with_source_offset(self, arena: &'a Arena, offset: usize) -> Self {
        if self.0.source_offset.is_some() || !matches!(self.0.kind, ErrorKind::Mapping | ErrorKind::Thrown) {
            return self;
        }
        Self(arena.bump().alloc(ErrorDetails { source_offset: Some(offset), ..*self.0 }))
    }

    /// The same error with `prefix` before its text.
    pub fn prefixed(self, arena: &'a Arena, prefix: &str) -> Self {
        Self(arena.bump().alloc(ErrorDetails {
            text: arena.join(&[prefix, self.0.text]),
            source_offset: None,
            ..*self.0
        }))
    }

    /// Like [`Self::prefixed`], unless the error already has a `location`.
    pub fn with_location(self, arena: &'a Arena, location: &str) -> Self {
        let text = if self.0.has_location { self.0.text } else { arena.join(&[location, self.0.text]) };
        Self(arena.bump().alloc(ErrorDetails { text, has_location: true, source_offset: None, ..*self.0 }))
    }
}

impl fmt::Display for RuntimeError<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.text)
    }
}

impl std::error::Error for RuntimeError<'_> {}

/// The result of anything that can fail a record.
pub type Fallible<'a, T> = Result<T, RuntimeError<'a>>;
