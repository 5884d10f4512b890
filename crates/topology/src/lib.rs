//! The YAML front end: parses a YAML or JSON topology file to a [`PlanDefinition`](catchment_plan::PlanDefinition).
//!
//! This crate must not know SQL, brokers or actors. `catchment-plan` wires, validates and compiles the definition.

mod collector;
mod duration;
mod file;
mod schema;
mod source;
mod stage;
mod stream;
mod table;
mod transient;

use std::path::Path;

pub use catchment_config::{Diagnostic, Diagnostics};
pub use catchment_plan::LoadOptions;
use catchment_plan::LogicalPlan;
pub use file::parse_definition;
pub use schema::json_schema;

/// Compiles YAML `text` as the file at `path`, which names it in diagnostics and is the base of relative imports.
pub fn load_text(path: &Path, text: &str, options: &LoadOptions<'_>) -> Result<LogicalPlan, Diagnostics> {
    let root = catchment_config::parse(&path.display().to_string(), text, options.environment)?;
    catchment_plan::compile(parse_definition(&root)?, path, options)
}
