//! The kinds of failure, each with its name and its code.

use std::fmt;

macro_rules! kinds {
    ($(#[doc = $meaning:literal] $variant:ident = $name:literal, $code:literal;)*) => {
        /// What sort of failure made a fault. Later versions may add kinds.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[non_exhaustive]
        pub enum Kind {
            $(#[doc = $meaning] $variant,)*
        }

        impl Kind {
            /// Every kind that this version knows.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// The name that envelopes and metrics use.
            pub const fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }

            /// The code of a failure whose cause gives none. It is negative, and never changes.
            pub const fn code(self) -> i64 {
                match self {
                    $(Self::$variant => $code,)*
                }
            }

            /// One sentence on when this kind is given.
            pub const fn meaning(self) -> &'static str {
                match self {
                    $(Self::$variant => $meaning.trim_ascii_start(),)*
                }
            }
        }
    };
}

kinds! {
    /// The value is not in the format that the step reads, such as broken JSON.
    Decode = "decode", -1;
    /// A mapping failed.
    Mapping = "mapping", -2;
    /// The record does not fit a schema.
    Schema = "schema", -3;
    /// A `fail` step rejected the record.
    Rejected = "rejected", -4;
    /// An HTTP call failed.
    Http = "http", -5;
    /// A step, a script or a record exceeded its time limit.
    Timeout = "timeout", -6;
    /// An output is larger than its topic allows.
    TooLarge = "too_large", -7;
    /// The broker refused an output, such as one with no key for a compacted topic.
    Refused = "refused", -8;
    /// A processor panicked.
    Panic = "panic", -9;
    /// The record matched no route.
    NoRoute = "no_route", -10;
    /// The record passed a limit of size, nesting or work.
    Limit = "limit", -11;
    /// A script failed.
    Script = "script", -12;
    /// A replayed record was not processed, because a later record with its key was processed first.
    Superseded = "superseded", -13;
    /// The watermark had passed the record's window, or the state that it needs has expired.
    Late = "late", -14;
    /// The record's event time is too far ahead.
    Future = "future", -15;
    /// A table or a cache has no row with the record's key.
    Missing = "missing", -16;
    /// The key that a step needs is null.
    NullKey = "null_key", -17;
    /// Its key has an open fault under `order: strict`, or it had to wait for a retry and did not fit that topic.
    Held = "held", -18;
    /// A corrected row reached a second aggregate, which may have counted the row that it replaces.
    Correction = "correction", -19;
    /// A database statement failed.
    Database = "database", -20;
    /// Another tool wrote the record to its dead-letter topic.
    External = "external", -21;
}

impl Kind {
    /// The kind of that name, or `None` for one that this version does not know.
    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|kind| kind.as_str() == name)
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}
