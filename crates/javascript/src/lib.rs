//! Runs users' JavaScript in QuickJS, within limits of time, memory and stack.
//!
//! No broker, topology or processor is known here. A script can reach no file, socket or environment variable, because
//! the engine has none of its own and is given none.

mod convert;
mod engine;
mod errors;
mod interrupt;
mod limits;
mod record;
mod script;
mod shape;
mod types;

pub use errors::{ScriptError, SyntaxError};
pub use limits::{DEFAULT_TIME_LIMIT, MAX_DEPTH, MAX_MEMORY};
pub use script::Script;
