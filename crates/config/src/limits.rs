//! Bounds on the size of a configuration file.

/// The largest file that is read.
pub const MAX_FILE_BYTES: usize = 8 << 20;
/// The largest size of a file after its aliases are expanded, and of a scalar after its variables are substituted.
pub const MAX_EXPANDED_BYTES: usize = 2 * MAX_FILE_BYTES;
/// The maximum nesting depth of lists and maps, including through aliases.
pub const MAX_DEPTH: usize = 128;
