use std::cell::OnceCell;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use catchment_config::Diagnostic;
use catchment_plan::{LogicalPlan, Stage, TableSource};
use catchment_testing::{SchemaLookup, Tracer, find_input_topic};
use catchment_triage::load_table;
use clap::Args;
use serde_json::{Map, Value};

use crate::app::App;
use crate::exit::Reported;
use crate::lines::LineReader;
use crate::output::{stdout, write_json};
use crate::target::{Access, Target};

/// Show each line of input after each step of a stage, offline
///
/// Nothing is written to a topic, but the steps run as they are: an `http` step makes its call. The lines share the
/// stage's state, which starts empty. A table from a stream is read from the log, if there is one. Exit status: 1 if a
/// record was faulted or the trace broke off.
#[derive(Args)]
pub struct Trace {
    #[command(flatten)]
    target: Target,
    /// The stage or collector
    stage: String,
    /// A file with one record on each line [default: standard input]
    file: Option<PathBuf>,
    /// Lines of another input stream of the stage, such as a join's `with`. They are traced first
    #[arg(long, value_name = "STREAM=FILE", value_parser = parse_stream_file)]
    input: Vec<(String, PathBuf)>,
    /// Stop at the first failure, before any catch
    #[arg(long)]
    break_on_error: bool,
    /// Each record's headers, and kafka_key and the like, as a JSON object
    #[arg(long, value_name = "JSON", value_parser = |text: &str| serde_json::from_str::<Map<String, Value>>(text))]
    meta: Option<Map<String, Value>>,
}

impl Trace {
    pub fn run(self, app: &App<'_>) -> anyhow::Result<()> {
        let tracer = Tracer::new(self.break_on_error)?;
        let topology = self.target.load_offline(&App { registry: &tracer.registry(app.registry), ..*app })?;
        let stage = topology.stage(&self.stage)?;
        let connect = |topology: &_| self.target.connect_registry(topology);
        SchemaLookup::new(&connect, self.target.names_registry()).bind_stage(&topology, stage)?;
        self.input.iter().try_for_each(|(stream, _)| find_input_topic(stage, stream).map(drop))?;
        load_tables(&self.target, &topology, stage)?.iter().for_each(|warning| tracing::warn!("{warning}"));

        let (mut tracer, metadata) = (tracer.start_stage(stage), self.meta.unwrap_or_default());
        let (mut out, mut has_faults) = (stdout(), false);
        let mut print_trace = |trace: catchment_testing::Trace| {
            if app.json { write_json(&mut out, &trace) } else { write!(out, "{trace}") }?;
            out.flush()?;
            has_faults |= trace.is_faulted();
            if trace.has_stopped() { Err(Reported.into()) } else { anyhow::Ok(()) }
        };
        let other_inputs = self.input.iter().map(|(stream, file)| (Some(stream.as_str()), Some(file.as_path())));
        for (stream, file) in other_inputs.chain([(None, self.file.as_deref())]) {
            let (mut lines, mut record) = (LineReader::new(catchment_text::decode(open_input(file)?))?, Vec::new());
            while let Some(number) = lines.read_line(&mut record)? {
                if !record.trim_ascii().is_empty() {
                    print_trace(tracer.trace_record(stream, number, &record, &metadata)?)?;
                }
            }
        }
        tracer.close_windows()?.into_iter().try_for_each(print_trace)?;
        if has_faults { Err(Reported.into()) } else { Ok(()) }
    }
}

fn open_input(file: Option<&Path>) -> Result<Box<dyn Read>, Diagnostic> {
    let Some(path) = file else { return Ok(Box::new(io::stdin().lock())) };
    let describe = |error| Diagnostic::new(format!("cannot read {}: {error}", path.display()));
    Ok(Box::new(File::open(path).map_err(describe)?))
}

pub(super) fn parse_stream_file(text: &str) -> Result<(String, PathBuf), &'static str> {
    let parts = text.split_once('=').filter(|(stream, file)| !stream.is_empty() && !file.is_empty());
    parts.map(|(stream, file)| (stream.to_owned(), file.into())).ok_or("expected STREAM=FILE")
}

/// Loads the tables that `stage` looks up. Returns a message for each table from a stream that stays empty.
///
/// A log that cannot be read is an error only if a flag names it, since the command works offline.
pub(super) fn load_tables(target: &Target, topology: &LogicalPlan, stage: &Stage) -> anyhow::Result<Vec<String>> {
    let (log, mut messages) = (OnceCell::new(), Vec::new());
    for table in topology.tables.iter().filter(|table| stage.tables.contains(&table.rows.name)) {
        let TableSource::Topic { name: topic, .. } = &table.source else {
            table.load_file()?.iter().for_each(|note| tracing::warn!("{note}"));
            continue;
        };
        let loaded = match log.get_or_init(|| target.open(topology, Access::Read)) {
            Ok(broker) => load_table(table, &**broker).map_err(|error| error.to_string()),
            Err(error) => Err(error.to_string()),
        };
        let name = &table.rows.name;
        match loaded {
            Err(reason) if target.names_log() => anyhow::bail!("cannot read table \"{name}\": {reason}"),
            Err(reason) => {
                table.rows.clear();
                messages.push(format!("table \"{name}\" is empty, since topic \"{topic}\" cannot be read: {reason}"));
            }
            Ok(()) if table.rows.get_size_bytes() == 0 => {
                messages.push(format!("table \"{name}\" is empty, since topic \"{topic}\" has no valid row"));
            }
            Ok(()) => {}
        }
    }
    Ok(messages)
}
