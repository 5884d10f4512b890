//! Fills the tables of a test.

use std::collections::BTreeMap;
use std::path::Path;

use catchment_config::{Diagnostic, Entries, Span, Spanned, Text};
use catchment_plan::{LogicalPlan, Stage, TablePlan};
use catchment_processors::{Arena, Kind};
use catchment_record::now_ms;

use crate::case::RecordKeys;
use crate::formats::SchemaLookup;
use crate::given::{self, RecordDefaults};

pub(crate) fn find_table<'t>(topology: &'t LogicalPlan, name: &Text) -> Result<&'t TablePlan, Diagnostic> {
    topology.tables.iter().find(|table| table.rows.name == name.as_str()).ok_or_else(|| {
        let names = topology.tables.iter().map(|table| &table.rows.name);
        name.error(format!("the topology has no table {name}")).suggest(name.as_str(), names)
    })
}

pub(crate) struct TableWriter<'t> {
    topology: &'t LogicalPlan,
    schemas: &'t SchemaLookup<'t>,
    directory: &'t Path,
    /// By table: the highest event time of its rows. A table that is missing has had none.
    highest_times_ms: BTreeMap<&'t str, i64>,
}

impl<'t> TableWriter<'t> {
    pub fn new(topology: &'t LogicalPlan, schemas: &'t SchemaLookup<'t>, directory: &'t Path) -> Self {
        Self { topology, schemas, directory, highest_times_ms: BTreeMap::new() }
    }

    /// Writes `given_rows`, and reads the file of each other table that `stage` looks up.
    pub fn load_tables(
        &mut self,
        stage: &Stage,
        given_rows: &Entries<Vec<Spanned<RecordKeys>>>,
    ) -> Result<(), Diagnostic> {
        for (name, rows) in &given_rows.0 {
            find_table(self.topology, name)?;
            rows.iter().try_for_each(|row| self.write_row(name, &row.value, &row.span))?;
        }
        let needs_file = |table: &&TablePlan| {
            stage.tables.contains(&table.rows.name)
                && given_rows.0.iter().all(|(name, _)| name.as_str() != table.rows.name)
        };
        for table in self.topology.tables.iter().filter(needs_file) {
            table.load_file().map_err(|error| Diagnostic::new(error.to_string()))?;
        }
        Ok(())
    }

    /// A row with no `time` has the highest time of the rows before it, so that it replaces them under `as_of` too.
    pub fn write_row(&mut self, name: &Text, keys: &RecordKeys, span: &Span) -> Result<(), Diagnostic> {
        let (table, arena) = (find_table(self.topology, name)?, Arena::new());
        let stage = self.topology.stages.iter().find(|stage| Some(&stage.id) == table.stage_id.as_ref());
        if !self.highest_times_ms.contains_key(name.as_str()) {
            stage.iter().try_for_each(|stage| self.schemas.bind_stage(self.topology, stage))?;
        }
        let highest_ms = self.highest_times_ms.entry(&table.rows.name).or_default();
        let apply_row = |timestamp| {
            let topic = stage.map_or(table.rows.name.as_str(), given::get_default_topic);
            let defaults = RecordDefaults { topic, offset: 0, timestamp };
            let formats = table.pipeline.get_formats();
            let input = given::from_keys(keys, span, formats, defaults, self.directory, &arena)?;
            Ok::<_, Diagnostic>(table.apply_record(&input, &arena).map_err(|it| (it.kind, it.what.to_owned())))
        };
        let applied = match apply_row(*highest_ms)? {
            // The stream's `time` query has given the row's time, which its timestamp must not lie far behind.
            Err((Kind::Future, _)) => apply_row(now_ms())?,
            applied => applied,
        };
        let describe = |(_, what)| Diagnostic::at(span, format!("table {name} cannot use this row: {what}"));
        *highest_ms = applied.map_err(describe)?.max(*highest_ms);
        Ok(())
    }
}
