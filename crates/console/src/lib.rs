//! A node's web server: the console, the metrics and the health checks.
//!
//! This crate must not know about command-line flags, terminals or actors. It reads from the broker only on request,
//! and never on the actors' thread.

mod assets;
mod auth;
mod background;
mod change;
mod cluster;
mod excerpts;
mod host;
mod indexing;
mod job_rows;
mod jobs;
mod playground;
mod records;
mod response;
mod routes;
mod searches;
mod state;
mod wiring;

pub use auth::Token;
pub use host::{Host, Loader, Reload};
pub use routes::serve;
