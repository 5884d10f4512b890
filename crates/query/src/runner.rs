//! Loads a query's tables, and runs its stages one after the other.

use std::collections::BTreeMap;
use std::path::Path;

use bytesize::ByteSize;
use catchment_broker::Broker;
use catchment_import::Options;
use catchment_plan::{LogicalPlan, Stage, TablePlan, TableSource};
use catchment_processors::stateful::{ForwardedRecord, KeyedStep, Operator, Window};
use catchment_processors::{Arena, Outcome, Value};
use catchment_record::{Input, Offset, Partition, Record, now_ms};
use catchment_sql::AdHocQuery;
use catchment_task::{LocalDriver, LocalError, LocalObserver, SettledRecord};
use futures_util::FutureExt;

use crate::error::{MAX_STATE_SIZE, QueryError, Stop};
use crate::faults::{FaultCause, FaultCounter};
use crate::inputs::Inputs;
use crate::rows::{OutputMode, RowCollector, RowWriter};

/// The size of the state is checked after this many records.
const STATE_CHECK_INTERVAL: u64 = 256;

pub struct QueryResult {
    /// The rows that have not been passed to the writer, as JSON objects.
    pub rows: Result<Vec<Vec<u8>>, QueryError>,
    /// Of the records that were read, also if the query has failed.
    pub fault_causes: Vec<FaultCause>,
}

pub struct QueryRunner<'q> {
    query: &'q AdHocQuery,
    plan: &'q LogicalPlan,
    stages: Vec<&'q Stage>,
    tables: Vec<&'q TablePlan>,
    /// By the topic that stands for the file.
    file_paths: BTreeMap<String, &'q Path>,
}

impl<'q> QueryRunner<'q> {
    /// `plan` must have been compiled from the definition of `query`.
    pub fn new(query: &'q AdHocQuery, plan: &'q LogicalPlan) -> Self {
        let find_stage = |name: &String| plan.stage(name).expect("the plan has the query's stages");
        let stages: Vec<_> = query.stage_names.iter().map(find_stage).collect();
        let is_used = |table: &&TablePlan| stages.iter().any(|stage| stage.tables.contains(&table.rows.name));
        let find_topic = |name| plan.streams.iter().find(|stream| stream.name == name).map(|it| it.topic.clone());
        let file_paths = query.files.iter().filter_map(|(name, path)| Some((find_topic(name.as_str())?, &**path)));
        let (tables, file_paths) = (plan.tables.iter().filter(is_used).collect(), file_paths.collect());
        Self { query, plan, stages, tables, file_paths }
    }

    /// The topics that the query reads from the log, each once.
    pub fn list_topics(&self) -> Vec<&'q str> {
        let streams = self.stages.iter().flat_map(|stage| stage.iter_streams()).map(|input| input.topic.as_str());
        let mut topics: Vec<_> = streams.chain(self.tables.iter().filter_map(|table| get_table_topic(table))).collect();
        topics.retain(|topic| !self.file_paths.contains_key(*topic));
        topics.sort_unstable();
        topics.dedup();
        topics
    }

    /// Runs the query. `writer` takes each row as soon as its index in the result is final.
    ///
    /// # Panics
    ///
    /// If `broker` is `None`, and [`Self::list_topics`] is not empty.
    pub fn run(
        &self,
        broker: Option<&dyn Broker>,
        file_options: &Options,
        memory_limit: ByteSize,
        writer: Option<&mut RowWriter<'_>>,
    ) -> QueryResult {
        let start_ms = now_ms();
        let mut execution = Execution {
            inputs: Inputs::new(start_ms),
            rows: RowCollector::new(self.query, writer, memory_limit),
            faults: FaultCounter::new(&self.file_paths),
            table_bytes: 0,
        };
        let rows = match self.execute(&mut execution, broker, file_options) {
            Ok(()) | Err(Stop::LimitReached) => execution.rows.into_rows(),
            Err(Stop::Failed(error)) => Err(error),
        };
        QueryResult { rows, fault_causes: execution.faults.into_causes() }
    }

    fn execute<'e>(
        &self,
        execution: &mut Execution<'e, '_>,
        broker: Option<&'e dyn Broker>,
        file_options: &Options,
    ) -> Result<(), Stop> {
        for topic in self.list_topics() {
            let is_fault_topic = self.plan.stages.iter().any(|stage| stage.fault_topic == topic);
            execution.inputs.add_topic(broker.expect("the query reads a topic"), topic, is_fault_topic)?;
        }
        for (topic, path) in &self.file_paths {
            execution.inputs.add_file(topic, path, file_options)?;
        }
        execution.rows.check_limit()?;
        self.tables.iter().try_for_each(|table| execution.load_table(table))?;
        self.stages.iter().try_for_each(|stage| execution.run_stage(stage, self.choose_output_mode(stage)))
    }

    fn choose_output_mode(&self, stage: &Stage) -> OutputMode {
        match iter_aggregates(stage).last() {
            _ if self.query.is_updating => OutputMode::Upsert,
            Some((_, true)) => OutputMode::Upsert,
            Some((_, false)) => OutputMode::SortByKey,
            None => OutputMode::Append,
        }
    }
}

/// The window of each aggregate, and whether that aggregate emits changes.
fn iter_aggregates(stage: &Stage) -> impl Iterator<Item = (&Window, bool)> {
    stage.get_keyed_steps().iter().filter_map(|step| match &step.operator {
        Some(Operator::Aggregate { window, emits_changes, .. }) => Some((window, *emits_changes)),
        _ => None,
    })
}

fn get_table_topic(table: &TablePlan) -> Option<&str> {
    if let TableSource::Topic { name, .. } = &table.source { Some(name) } else { None }
}

struct Execution<'e, 'w> {
    inputs: Inputs<'e>,
    rows: RowCollector<'e, 'w>,
    faults: FaultCounter<'e>,
    /// The size of the tables that have been loaded.
    table_bytes: usize,
}

impl Execution<'_, '_> {
    fn load_table(&mut self, table: &TablePlan) -> Result<(), Stop> {
        table.load_file()?.iter().for_each(|note| tracing::warn!("{note}"));
        let mut arena = Arena::new();
        self.inputs.visit_records(get_table_topic(table).as_slice(), table.pipeline.get_formats(), |input| {
            arena.reset();
            if let Err(failure) = table.apply_record(input, &arena) {
                self.faults.add_fault(input, &failure, |_| false);
            }
            table.check_size().map_err(QueryError::Execution)?;
            self.rows.set_other_bytes(self.table_bytes + table.rows.get_size_bytes())
        })?;
        self.table_bytes += table.rows.get_size_bytes();
        self.rows.set_other_bytes(self.table_bytes)
    }

    fn run_stage(&mut self, stage: &Stage, output_mode: OutputMode) -> Result<(), Stop> {
        // The clock stands still, so no partition becomes idle and no `ttl` ends.
        let mut driver = LocalDriver::new(stage, now_ms());
        // An additional, empty partition keeps all sessions open until the end, so no row needs a correction.
        let has_sessions = iter_aggregates(stage).any(|(window, _)| matches!(window, Window::Session { .. }));
        let topics: Vec<_> = stage.iter_streams().map(|input| input.topic.as_str()).collect();
        for topic in &topics {
            driver.set_partition_count(topic, self.inputs.get_partition_count(topic) + usize::from(has_sessions));
        }

        let mut sink = StageSink {
            stage,
            rows: &mut self.rows,
            faults: &mut self.faults,
            output_mode,
            empty_aggregate: stage.get_keyed_steps().iter().find(|step| is_global_aggregate(step)),
        };
        let mut record_count = 0;
        self.inputs.visit_records(&topics, stage.pipeline.get_formats(), |input| {
            sink.collect_outcomes(|observer| complete_now(driver.process_uncommitted(input, observer)))?;
            record_count += 1;
            if record_count % STATE_CHECK_INTERVAL != 0 {
                return Ok(());
            }
            match driver.get_state_bytes() {
                state_bytes if state_bytes > MAX_STATE_SIZE.as_u64() => Err(QueryError::StateLimit.into()),
                state_bytes => sink.rows.set_other_bytes(self.table_bytes + state_bytes as usize),
            }
        })?;
        sink.collect_outcomes(|observer| complete_now(driver.close_windows(observer)))?;
        let arena = Arena::new();
        if let Some(row) = sink.empty_aggregate.and_then(|step| build_empty_row(step, &arena)) {
            sink.collect_outcomes(|observer| complete_now(driver.replay(&row, observer)))?;
        }
        drop(driver);
        self.rows.set_other_bytes(self.table_bytes)?;
        self.rows.finish_stage()
    }
}

fn complete_now<T>(future: impl Future<Output = T>) -> T {
    future.now_or_never().expect("no step of a query waits")
}

/// Whether `step` aggregates all records into one row.
fn is_global_aggregate(step: &KeyedStep) -> bool {
    matches!(step.operator, Some(Operator::Aggregate { window: Window::Running { .. }, group_field_count: 0, .. }))
}

/// The row that SQL defines for an aggregate of no records, as a record that resumes after `step`.
fn build_empty_row<'a>(step: &'a KeyedStep, arena: &'a Arena) -> Option<Input<'a>> {
    let Some(Operator::Aggregate { aggregator, field_names, .. }) = &step.operator else { return None };
    let values = aggregator.finish(&[], arena).expect("the empty state is valid");
    let row = Value::object(arena, field_names.iter().map(String::as_str).zip(values.iter().copied()));
    let record = Record { key: Some(b"{}"), value: Some(&[]), headers: &[], timestamp: now_ms() };
    let input = Input { topic: step.repartition_topic.as_ref()?, partition: Partition(0), offset: Offset(0), record };
    let forwarded = ForwardedRecord::from_row(input, arena.bump().alloc(row), record.timestamp);
    Some(Input { record: forwarded.to_record(arena), ..input })
}

/// Takes the outcomes of one stage.
struct StageSink<'s, 'e, 'w> {
    stage: &'s Stage,
    rows: &'s mut RowCollector<'e, 'w>,
    faults: &'s mut FaultCounter<'e>,
    output_mode: OutputMode,
    /// The stage's global aggregate, until that has written a row.
    empty_aggregate: Option<&'s KeyedStep>,
}

impl StageSink<'_, '_, '_> {
    /// Passes an observer to `call_driver`. The outcomes that follow a [`Stop`] are ignored.
    fn collect_outcomes(
        &mut self,
        call_driver: impl FnOnce(&mut LocalObserver<'_>) -> Result<(), LocalError>,
    ) -> Result<(), Stop> {
        let mut result = Ok(());
        call_driver(&mut |settled| {
            if result.is_ok() {
                result = self.add_outcome(settled);
            }
        })?;
        result
    }

    fn add_outcome(&mut self, SettledRecord { input, outcome, .. }: &SettledRecord<'_>) -> Result<(), Stop> {
        self.empty_aggregate.take_if(|step| step.repartition_topic.as_deref() == Some(input.topic));
        match outcome {
            Outcome::Written(outputs) => {
                outputs.iter().try_for_each(|output| self.rows.add_output(&output.record, self.output_mode))?;
            }
            Outcome::Faulted(failure) => {
                self.faults.add_fault(input, failure, |topic| self.stage.is_repartition_topic(topic));
            }
            Outcome::Dropped | Outcome::Skipped => {}
        }
        Ok(())
    }
}
