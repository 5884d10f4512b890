//! Selects the front end for a topology file by its extension: SQL for `.sql`, and otherwise YAML.
//!
//! This is the only crate that knows both front ends. It must not know brokers or actors.

mod requirements;

use std::path::Path;

use catchment_config::{Diagnostics, Environment, Node};
use catchment_plan::{LoadOptions, LogicalPlan, PlanDefinition};
pub use catchment_sql::AdHocQuery;
use catchment_sql::{QueryContext, parse_query};
pub use requirements::Requirements;

/// A topology file that has been parsed, but not compiled.
pub enum TopologyFile {
    /// The YAML tree, whose keys have not been checked. A unit test may use part of a file that is not a topology.
    Yaml(Node),
    Sql(Box<PlanDefinition>),
}

impl TopologyFile {
    pub fn read(path: &Path, environment: Environment<'_>) -> Result<Self, Diagnostics> {
        if is_sql(path) {
            let text = catchment_config::read_text(path)?;
            return Ok(Self::Sql(Box::new(catchment_sql::parse_definition(path, &text, environment)?)));
        }
        Ok(Self::Yaml(catchment_config::read(path, environment)?))
    }

    /// See [`LogicalPlan::document`].
    pub fn get_document(&self) -> &Node {
        match self {
            Self::Yaml(root) => root,
            Self::Sql(definition) => &definition.document,
        }
    }
}

fn is_sql(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("sql"))
}

/// Reads and compiles the topology file at `path`.
pub fn load(path: &Path, options: &LoadOptions<'_>) -> Result<LogicalPlan, Diagnostics> {
    catchment_plan::compile(read_definition(path, options.environment)?, path, options)
}

/// Reads the topology file at `path`, and does not compile it.
pub fn read_definition(path: &Path, environment: Environment<'_>) -> Result<PlanDefinition, Diagnostics> {
    Ok(match TopologyFile::read(path, environment)? {
        TopologyFile::Yaml(root) => catchment_topology::parse_definition(&root)?,
        TopologyFile::Sql(definition) => *definition,
    })
}

/// Reads the topology file at `path` for a command that runs none of its steps, and so needs few of its variables.
pub fn read_partial_definition(
    path: &Path,
    environment: Environment<'_>,
    requirements: Requirements,
) -> Result<PlanDefinition, Diagnostics> {
    if is_sql(path) {
        let rule = |key: &str, value: &Node| requirements.apply_to_setting(key, value);
        let text = catchment_config::read_text(path)?;
        return catchment_sql::parse_with_placeholders(path, &text, environment, Some(&rule));
    }
    let root = requirements.apply_to_document(&catchment_config::read(path, environment)?);
    Ok(catchment_topology::parse_definition(&root)?)
}

/// Parses `query`, which may read the streams, tables and faults of the topology file at `path`.
pub fn read_query(path: Option<&Path>, query: &str, environment: Environment<'_>) -> Result<AdHocQuery, Diagnostics> {
    let requirements = Requirements { table_rows: true, ..Requirements::default() };
    let placeholder_rule = &|key: &str, value: &Node| requirements.apply_to_setting(key, value);
    let context = match path {
        None => QueryContext::None,
        Some(path) if is_sql(path) => {
            QueryContext::Sql { path, text: &catchment_config::read_text(path)?, placeholder_rule }
        }
        Some(path) => {
            QueryContext::Yaml { path, definition: Box::new(read_partial_definition(path, environment, requirements)?) }
        }
    };
    parse_query(context, query, environment)
}
