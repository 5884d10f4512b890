//! The limits on values and on one evaluation. `docs/bloblang.md` lists the same figures.

/// How deeply arrays and objects may nest, when JSON is read and when a value is written, compared or copied.
pub const MAX_VALUE_DEPTH: usize = 1_000;

/// The most bytes in one string, byte array or JSON document that is read or created.
pub const MAX_BYTES: usize = 128 << 20;

/// The most elements in one array or object that is created.
pub const MAX_ELEMENTS: usize = 5_000_000;

/// The most digits in a decimal, before and after the point together.
pub const MAX_DECIMAL_DIGITS: usize = 1_000;

/// The most memory, in bytes, that one evaluation or one JSON document may take from the arena.
pub const MAX_MEMORY: usize = 512 << 20;

/// The most steps in one evaluation. A step is one call, or one element visited.
pub const MAX_STEPS: u64 = 100_000_000;
