use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{anyhow, bail, ensure};
use catchment_bloblang::limits::MAX_BYTES;
use catchment_config::{Diagnostic, Node, Spanned};
use catchment_formats::{
    Derivation, Format, FormatDefinition, Framing, JsonEncoder, Recorder, SchemaType, Substitute, get_language,
};
use catchment_import::{FileRecord, Options, Source};
use catchment_plan::{LogicalPlan, PlanDefinition, Stage, StreamDefinition, TableSource};
use catchment_processors::stateful::Operator;
use catchment_schema::types::{TypeTree, to_type_name};
use catchment_secrets::{Scope, mask};
use catchment_testing::{Sampler, find_input_topic};
use clap::{Args, ValueEnum};
use serde_json::{Map, Value};

use super::trace::{load_tables, parse_stream_file};
use crate::app::App;
use crate::output::{stdout, write_json};
use crate::target::Target;

/// Print a schema for an output stream, from sample input that runs through the stage which writes it
///
/// Fields that pass through keep their types from the input's schema. For a SQL query whose columns have known types no
/// samples are needed. Nothing is written to a topic or registered, but the steps run as they are: an `http` step makes
/// its call. Tables are read from their files, or from the log.
#[derive(Args)]
pub struct Infer {
    #[command(flatten)]
    target: Target,
    /// The output stream
    stream: String,
    /// Sample input for the stage, as JSON Lines, JSON or CSV [default: standard input]
    file: Option<PathBuf>,
    /// Samples of another input stream of the stage, such as a join's `with`
    #[arg(long, value_name = "STREAM=FILE", value_parser = parse_stream_file)]
    input: Vec<(String, PathBuf)>,
    /// The schema's language [default: that of the stream's format]
    #[arg(long)]
    format: Option<SchemaFormat>,
    /// The stage that the samples are for, where several write the stream
    #[arg(long)]
    stage: Option<String>,
    /// The field of each sample that is its key
    #[arg(long, value_name = "FIELD")]
    key: Option<String>,
    /// Each sample's headers, as a JSON object
    #[arg(long, value_name = "JSON", value_parser = |text: &str| serde_json::from_str::<Map<String, Value>>(text))]
    meta: Option<Map<String, Value>>,
}

#[derive(Clone, Copy, ValueEnum)]
#[value(rename_all = "snake_case")]
enum SchemaFormat {
    Avro,
    Protobuf,
    #[value(alias = "json")]
    JsonSchema,
}

/// What the topology says of the output stream.
#[derive(Default)]
struct OutputDefinition {
    format: FormatDefinition,
    derivation: Option<Arc<Derivation>>,
}

impl Infer {
    pub fn run(self, app: &App<'_>) -> anyhow::Result<()> {
        let mut output = OutputDefinition::default();
        let topology = self.target.load_edited(app, |definition| output = self.prepare_lookups(definition))?;
        topology.resolve(&self.stream)?;
        if topology.formats.values().any(|format| format.iter_serdes().any(|serde| serde.schema.is_none())) {
            self.target.connect_registry(&topology)?;
        }
        let schema_type = match self.format {
            Some(SchemaFormat::Avro) => SchemaType::Avro,
            Some(SchemaFormat::Protobuf) => SchemaType::Protobuf,
            Some(SchemaFormat::JsonSchema) => SchemaType::Json,
            None => output.format.value.format.map_or(SchemaType::Json, |format| format.value.get_schema_type()),
        };
        let name = output.format.value.message.map_or_else(|| to_type_name(&self.stream), |it| it.as_str().to_owned());
        let language = get_language(schema_type);
        let derived = output.derivation.and_then(|derivation| {
            let types = derivation.derive_types(language).inspect_err(|error| tracing::info!("{error}")).ok()?;
            Some((types.format_schema(language, &name).ok()?, types))
        });
        let text = match derived {
            Some((text, _)) if self.file.is_none() => text,
            derived => {
                self.infer_from_samples(app, &topology, (schema_type, &name), derived.map(|(_, types)| types))?
            }
        };
        let mut out = stdout();
        match schema_type {
            SchemaType::Protobuf if app.json => write_json(&mut out, &text)?,
            _ => write!(out, "{text}")?,
        }
        Ok(out.flush()?)
    }

    /// `derived` has the types that the stream's SQL queries imply.
    fn infer_from_samples(
        &self,
        app: &App<'_>,
        topology: &LogicalPlan,
        (schema_type, name): (SchemaType, &str),
        derived: Option<TypeTree>,
    ) -> anyhow::Result<String> {
        let stage = self.find_stage(topology)?;
        self.check_other_inputs(stage)?;
        let recorder = Recorder::default();
        let mut substitutes = vec![(self.stream.as_str(), Substitute::Recorder(recorder.clone()))];
        let (first_stream, mut input_types) = (stage.inputs.first().map_or("", |input| &input.stream), None);
        for stream in self.input.iter().map(|(stream, _)| stream.as_str()).chain([first_stream]) {
            let Some(serde) = topology.formats.get(stream).and_then(|format| format.value.as_ref()) else { continue };
            let Some(schema) = serde.find_schema()? else {
                tracing::warn!("the input has no `schema` and no subject, so the samples are plain JSON");
                continue;
            };
            if stream == first_stream {
                input_types = Some(schema.to_type_tree()?);
            }
            substitutes.push((stream, Substitute::Unframed(schema)));
        }

        let table_streams = list_table_streams(topology, stage);
        let topology =
            self.target.load_edited(app, |definition| substitute_formats(definition, substitutes, &table_streams))?;
        let stage = topology.stage(&stage.name)?;
        if !table_streams.is_empty() {
            self.target.connect_registry(&topology)?;
        }
        if let Some(message) = load_tables(&self.target, &topology, stage)?.first() {
            bail!("{message}\nhelp: the types of its fields come from its rows, so `catchment send` some first");
        }
        let sampler = self.run_samples(&topology, stage, recorder)?;

        let (text, untyped_paths) = sampler
            .infer_schema((schema_type, name), derived, input_types.as_ref())
            .map_err(|reason| anyhow!("no {schema_type} schema holds the output: {reason}"))?;
        untyped_paths.iter().for_each(|path| tracing::warn!("no sample has a value for {path}, so it is a string"));
        Ok(text)
    }

    /// Removes the output's format, whose `schema` file may not exist yet, and makes every other schema one to look up.
    fn prepare_lookups(&self, definition: &mut PlanDefinition) -> OutputDefinition {
        let mut output = OutputDefinition::default();
        for StreamDefinition { name, format, .. } in &mut definition.streams {
            if name.as_str() == self.stream {
                output.format = std::mem::take(format);
            } else if let Some(schema) = format.value.schema.clone().filter(|_| format.has_json_values()) {
                let span = schema.span().clone();
                *format = FormatDefinition::default();
                format.value.format = Some(Spanned { value: Format::JsonSchema, span: span.clone() });
                (format.value.schema, format.framing) = (Some(schema), Some(Spanned { value: Framing::None, span }));
            }
        }
        output.derivation = definition.derivations.iter().find(|derivation| derivation.stream == self.stream).cloned();
        output
    }

    fn find_stage<'t>(&self, topology: &'t LogicalPlan) -> Result<&'t Stage, Diagnostic> {
        if let Some(name) = &self.stage {
            return topology.stage(name);
        }
        let is_writer = |stage: &&Stage| stage.outputs.iter().any(|output| output.stream == self.stream);
        let mut writers: Vec<_> = topology.stages.iter().filter(is_writer).collect();
        if writers.is_empty() {
            writers.extend(topology.stages.iter().filter(|stage| !stage.patterns.is_empty()));
        }
        let names: Vec<_> = writers.iter().map(|stage| stage.name.as_str()).collect();
        match writers[..] {
            [stage] => Ok(stage),
            [] => Err(Diagnostic::new(format!("no stage writes {:?}", self.stream)).help("name an output stream")),
            _ => Err(Diagnostic::new(format!("several stages write {:?}", self.stream))
                .help(format!("pass --stage with the one that the samples are for: {}", names.join(", ")))),
        }
    }

    /// Without records of its other stream, a join would give no rows, or only those with no match.
    fn check_other_inputs(&self, stage: &Stage) -> Result<(), Diagnostic> {
        let topics = self.input.iter().map(|(stream, _)| find_input_topic(stage, stream));
        let topics = topics.collect::<Result<Vec<_>, _>>()?;
        let is_joined = |topic: &str| {
            let mut operators = stage.get_keyed_steps().iter().flat_map(|step| &step.operator);
            operators.any(|operator| matches!(operator, Operator::Join { right_topic, .. } if right_topic == topic))
        };
        match stage.iter_streams().find(|input| is_joined(&input.topic) && !topics.contains(&input.topic.as_str())) {
            Some(input) => {
                Err(Diagnostic::new(format!("stage {:?} joins {:?}, which has no samples", stage.name, input.stream))
                    .help(format!("add --input {}=FILE", input.stream)))
            }
            None => Ok(()),
        }
    }

    fn run_samples<'s>(
        &self,
        topology: &LogicalPlan,
        stage: &'s Stage,
        recorder: Recorder,
    ) -> anyhow::Result<Sampler<'s>> {
        const MAX_WARNINGS: usize = 10;
        let (mut sampler, metadata) = (Sampler::new(stage, recorder)?, self.meta.clone().unwrap_or_default());
        let (mut sample_count, mut fault_count) = (0, 0);
        let other_inputs = self.input.iter().map(|(stream, file)| (Some(stream.as_str()), Some(file.as_path())));
        for (stream, file) in other_inputs.chain([(None, self.file.as_deref())]) {
            let topic = stream.map(|stream| find_input_topic(stage, stream)).transpose()?;
            let stream = stream.or(stage.inputs.first().map(|input| input.stream.as_str())).unwrap_or_default();
            self.open_samples(topology, stream, file)?.for_each(|FileRecord { key, value, .. }| {
                sample_count += 1;
                if let Err(reason) = sampler.add_input(topic, (key, value), &metadata) {
                    fault_count += 1;
                    // This is the command's result and no log line, since a failure's text may quote the sample.
                    if fault_count <= MAX_WARNINGS {
                        eprintln!("sample {sample_count} failed: {}", mask(&reason, Scope::All, &[]));
                    }
                }
                anyhow::Ok(())
            })?;
        }
        if let Err(reason) = sampler.close_windows() {
            eprintln!("a row failed: {}", mask(&reason, Scope::All, &[]));
        }
        if fault_count > 0 {
            tracing::warn!("{fault_count} of {sample_count} samples failed, and do not count");
        }
        ensure!(sampler.has_outputs(), "none of the {sample_count} samples gave a record on {:?}", self.stream);
        Ok(sampler)
    }

    /// The fields of the schema of `stream` give the columns of a CSV file their types.
    fn open_samples(&self, topology: &LogicalPlan, stream: &str, file: Option<&Path>) -> anyhow::Result<Source> {
        let encoder = topology.formats.get(stream).map(|format| JsonEncoder::bind(format, false)).transpose()?;
        let fields = encoder.map_or_else(Vec::new, |encoder| encoder.get_value_fields().to_vec());
        let options = Options { key: self.key.clone(), max_record_bytes: MAX_BYTES, fields, ..Options::default() };
        let mut source = Source::open(file, &options)?;
        source.check()?.notes.iter().for_each(|note| tracing::warn!("{note}"));
        Ok(source)
    }
}

/// The streams of the tables that `stage` looks up.
fn list_table_streams<'t>(topology: &'t LogicalPlan, stage: &Stage) -> Vec<&'t str> {
    let has_table = |topic: &str| {
        let mut tables = topology.tables.iter().filter(|table| stage.tables.contains(&table.rows.name));
        tables.any(|table| matches!(&table.source, TableSource::Topic { name, .. } if name == topic))
    };
    topology.streams.iter().filter(|stream| has_table(&stream.topic)).map(|stream| stream.name.as_str()).collect()
}

/// Makes every stream plain JSON, apart from those that have a substitute, and those whose rows are read from the log.
fn substitute_formats(definition: &mut PlanDefinition, substitutes: Vec<(&str, Substitute)>, table_streams: &[&str]) {
    let is_replaced =
        |name: &str| !table_streams.contains(&name) || substitutes.iter().any(|(other, _)| *other == name);
    for stream in definition.streams.iter_mut().filter(|stream| is_replaced(stream.name.as_str())) {
        stream.format = FormatDefinition::default();
    }
    for (name, substitute) in substitutes {
        if definition.streams.iter().all(|stream| stream.name.as_str() != name) {
            let text = Node::literal(definition.name.span(), name).text().expect("a literal is text");
            definition.streams.push(StreamDefinition::new(text));
        }
        for stream in definition.streams.iter_mut().filter(|stream| stream.name.as_str() == name) {
            stream.format.substitute = Some(substitute.clone());
        }
    }
}
