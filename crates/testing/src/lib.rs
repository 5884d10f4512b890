//! Runs a topology's unit tests, traces records through its steps, and infers the schemas of its outputs.
//!
//! No broker or actor is known here. Records go through the same compiled stages as in a running node.

mod case;
mod conditions;
mod diff;
mod discovery;
mod document;
mod formats;
mod given;
mod inference;
mod mock;
mod runner;
mod script;
mod tables;
mod target;
mod trace;

pub use discovery::find_tested_files;
pub use formats::SchemaLookup;
pub use given::find_input_topic;
pub use inference::Sampler;
pub use runner::{Verdict, run_tests};
pub use trace::{StageTracer, Trace, Tracer};

/// The JSON Schema of a topology file, with its `tests`.
pub fn topology_schema(registry: &catchment_processors::Registry) -> schemars::Schema {
    catchment_topology::json_schema::<Vec<case::Case>>(registry)
}

fn runtime() -> Result<tokio::runtime::Runtime, catchment_config::Diagnostic> {
    let built = tokio::runtime::Builder::new_current_thread().enable_all().build();
    built.map_err(|error| catchment_config::Diagnostic::new(format!("cannot start a runtime: {error}")))
}
