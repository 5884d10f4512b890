//! The limits of one call. `docs/javascript.md` lists the same figures.

use std::time::Duration;

/// The CPU time that one call may take, unless its script is given another limit.
pub const DEFAULT_TIME_LIMIT: Duration = Duration::from_secs(1);
/// The memory that one call may take.
pub const MAX_MEMORY: usize = 64 << 20;
/// How deeply arrays and objects may nest on their way into or out of a script.
pub const MAX_DEPTH: usize = 200;
