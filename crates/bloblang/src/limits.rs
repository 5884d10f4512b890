//! How much one mapping, or one record, may ask for.
//!
//! Past a limit, compilation or that record fails quickly. `docs/bloblang.md` lists the same figures.

pub use catchment_value::limits::*;

/// How deeply a mapping's expressions and blocks may nest. Each operator or method of a chain is one level.
pub const MAX_EXPRESSION_DEPTH: usize = 1_000;

/// How deeply `apply` may recurse.
pub const MAX_APPLY_DEPTH: usize = 5_000;

/// How many files one mapping may import, directly or not.
pub const MAX_IMPORTS: usize = 1_000;

/// The longest regular expression or time layout.
pub const MAX_PATTERN_BYTES: usize = 64 << 10;

/// The most memory that one compiled regular expression may take.
pub const MAX_COMPILED_PATTERN_BYTES: usize = 10 << 20;

/// The longest JSON Schema, and the longest mapping that the `bloblang` method compiles.
pub const MAX_SOURCE_BYTES: usize = 4 << 20;

/// The most references in one JSON Schema.
pub const MAX_SCHEMA_REFERENCES: usize = 5_000;

/// The most subschemas that a JSON Schema applies to one value, where each counts once for every way to it.
pub const MAX_APPLIED_SUBSCHEMAS: usize = 100_000;

/// The most memory that the names given to `count` may take in one process.
pub const MAX_COUNTER_NAME_BYTES: usize = 64 << 20;
