//! The SQL front end: parses a SQL topology file to a [`PlanDefinition`].
//!
//! This crate must not know the YAML front end, brokers or actors. `catchment-plan` wires, validates and compiles the
//! definition.
//!
//! Each `INSERT` becomes a stage. Its joins and aggregates are the steps that YAML has. Its expressions have their own
//! small evaluator over the values that mappings use, because SQL differs from Bloblang in nulls, types and messages. No
//! source text is generated.

mod file;
mod functions;
mod nested_types;
mod plan;
mod run;
mod syntax;
mod types;

use std::path::Path;

use catchment_config::{Diagnostics, Environment};
use catchment_plan::{LoadOptions, LogicalPlan, PlanDefinition};

use crate::file::File;
pub use crate::file::PlaceholderRule;
pub use crate::plan::{AdHocQuery, QueryContext};

/// Parses `text` as the file at `path`, which names it in diagnostics and gives the default topology name.
pub fn parse_definition(path: &Path, text: &str, environment: Environment<'_>) -> Result<PlanDefinition, Diagnostics> {
    parse_with_placeholders(path, text, environment, None)
}

/// [`parse_definition`], with `placeholder_rule` applied to each option.
pub fn parse_with_placeholders(
    path: &Path,
    text: &str,
    environment: Environment<'_>,
    placeholder_rule: Option<PlaceholderRule<'_>>,
) -> Result<PlanDefinition, Diagnostics> {
    let file = File::new(path, text, environment).with_placeholder_rule(placeholder_rule);
    plan::build_definition(&file, &syntax::parse(&file)?)
}

/// Parses `query`, which is one `SELECT` over the streams of `context`, or over files.
pub fn parse_query(
    context: QueryContext<'_>,
    query: &str,
    environment: Environment<'_>,
) -> Result<AdHocQuery, Diagnostics> {
    plan::compile_ad_hoc_query(context, query, environment)
}

/// Parses and compiles `text` as the file at `path`.
pub fn load_text(path: &Path, text: &str, options: &LoadOptions<'_>) -> Result<LogicalPlan, Diagnostics> {
    catchment_plan::compile(parse_definition(path, text, options.environment)?, path, options)
}
