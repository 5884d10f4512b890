//! Compiles tables. One that is from a stream gets a stage, which writes its faults once for the cluster.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use catchment_config::{Diagnostic, Node, Spanned, Text};
use catchment_processors::{Shared, Table};

use super::stage::StageCompiler;
use crate::definition::{StageBody, StageDefinition, StreamDefinition, TableDefinition, TableOrigin};
use crate::model::Stage;
use crate::settings::Start;
use crate::table::{TablePlan, TableSource};

const DEFAULT_HISTORY: Duration = Duration::from_hours(7 * 24);
const DEFAULT_MAX_BYTES: usize = 2 << 30;

fn format_stage_id(table: &TableDefinition) -> String {
    format!("{}.table", table.name.as_str())
}

pub(super) fn add_table_stages(
    tables: &[TableDefinition],
    streams: &[StreamDefinition],
    stages: &mut Vec<StageDefinition>,
) {
    let mut added = Vec::new();
    for (index, table) in tables.iter().enumerate() {
        let TableOrigin::Stream(stream) = &table.origin else { continue };
        let id: Text = Node::literal(table.name.span(), &format_stage_id(table)).text().expect("a literal is text");
        let stage_names = stages.iter().flat_map(|stage| {
            stage.inputs.iter().chain(stage.routes().iter().map(|route| &route.stream)).chain([&stage.name])
        });
        let table_streams =
            tables.iter().filter_map(|it| if let TableOrigin::Stream(name) = &it.origin { Some(name) } else { None });
        // `!NAME` must mean one thing. Where the table has the name of its stream, that names these faults already.
        let is_taken = stage_names
            .chain(table_streams)
            .chain(streams.iter().map(|it| &it.name))
            .any(|it| it.as_str() == table.name.as_str());
        let name = if is_taken { id.clone() } else { table.name.clone() };
        added.push(StageDefinition {
            id: Some(id),
            inputs: vec![stream.clone()],
            start: Some(Spanned { value: Start::Earliest, span: table.name.span().clone() }),
            ..StageDefinition::new(name, StageBody::Table(index), table.revision_input.clone())
        });
    }
    stages.splice(..0, added);
}

pub(super) fn create_tables(tables: &[TableDefinition], shared: &mut Shared) -> Vec<Arc<Table>> {
    let create_table = |table: &TableDefinition| {
        let is_file = matches!(table.origin, TableOrigin::File(_));
        let rows = Arc::new(Table::new(table.name.as_str(), is_file, table.history.unwrap_or(DEFAULT_HISTORY)));
        shared.add_table(&table.name, &rows);
        rows
    };
    tables.iter().map(create_table).collect()
}

impl StageCompiler<'_> {
    /// Returns `None` if the table's stage has an error.
    pub fn compile_table(
        &mut self,
        index: usize,
        stages: &[Option<Stage>],
        directory: &Path,
    ) -> Result<Option<TablePlan>, Diagnostic> {
        let (table, rows) = (&self.tables.0[index], Arc::clone(&self.tables.1[index]));
        let (source, pipeline, stage_id) = match &table.origin {
            TableOrigin::File(name) => {
                let path = directory.join(name.as_str());
                if !name.allows_placeholders()
                    && let Err(error) = std::fs::File::open(&path)
                {
                    return Err(name
                        .error(format!("cannot read {name}: {error}"))
                        .help("the path is relative to this file"));
                }
                let (pipeline, ..) = self.compiler.table(&rows, table.key.as_ref(), table.row.as_ref(), None)?;
                (TableSource::File(path), Arc::new(pipeline), None)
            }
            TableOrigin::Stream(_) => {
                let stage = stages.iter().flatten().find(|stage| stage.id == format_stage_id(table));
                let policy = self.table_policies.iter().find(|(other, _)| *other == index);
                let Some((stage, (_, policy))) = stage.zip(policy) else { return Ok(None) };
                let [input] = &stage.inputs[..] else {
                    return Err(table.name.error("a table reads one topic").help("for faults, name one stage"));
                };
                let source = TableSource::Topic { name: input.topic.clone(), time_policy: Arc::clone(policy) };
                (source, Arc::clone(&stage.pipeline), Some(stage.id.clone()))
            }
        };
        Ok(Some(TablePlan {
            rows,
            source,
            stage_id,
            max_bytes: table.max_bytes.unwrap_or(DEFAULT_MAX_BYTES),
            history_ms: table.history.unwrap_or(DEFAULT_HISTORY).as_millis().try_into().unwrap_or(i64::MAX),
            pipeline,
        }))
    }
}
