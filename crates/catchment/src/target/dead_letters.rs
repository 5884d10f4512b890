//! Builds the plan for another tool's dead-letter topic: one stage that never runs, and has it as its fault topic.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, bail};
use catchment_bloblang::{Mapping, Options};
use catchment_broker::Broker;
use catchment_config::{Diagnostic, Node, Source, Span};
use catchment_dead_letter::{Convention, is_valid_topic};
use catchment_formats::FormatDetector;
use catchment_plan::{DeadLetterTopic, LogicalPlan};
use clap::Args;

use super::{Access, ConnectionOptions, Target, get_variable};
use crate::app::App;

/// The rest of the topology. The names in it are replaced once it is compiled, since a topic's name may be too long.
const PLACEHOLDER_TOPOLOGY: &str = "{name: triage, stages: {triage: {from: input, to: output}}}";
const PLACEHOLDER_NAME: &str = "triage";
const CONFIG_KEYS: [&str; 2] = ["kafka", "schema_registry"];
/// A fault's id has at most 256 bytes, and holds the topic's name, a partition, an offset and an attempt.
const MAX_TOPIC_LENGTH: usize = 220;

#[derive(Args, Clone)]
#[command(next_help_heading = "Another tool's dead-letter topic")]
pub struct DeadLetterOptions {
    /// A dead-letter topic of Kafka Connect, Spring Kafka, Kafka Streams or SmallRye. It needs no topology
    #[arg(long, value_name = "TOPIC", value_parser = parse_topic)]
    pub topic: Option<String>,
    /// A YAML file with the `kafka` and `schema_registry` sections of a topology, for TLS and credentials
    #[arg(long, value_name = "FILE", requires = "topic")]
    config: Option<PathBuf>,
    /// A Bloblang file that reads the dead letters of any other tool
    #[arg(long, value_name = "FILE", requires = "topic")]
    convention: Option<PathBuf>,
    /// The compacted topic that records what is replayed or discarded [default: TOPIC.triage]
    #[arg(long, value_name = "TOPIC", requires = "topic", value_parser = parse_topic)]
    state_topic: Option<String>,
}

pub fn parse_topic(name: &str) -> Result<String, &'static str> {
    is_valid_topic(name).then(|| name.to_owned()).ok_or("use 1 to 249 of a-z, A-Z, 0-9, \".\", \"_\" and \"-\"")
}

impl DeadLetterOptions {
    /// Builds the plan, and opens the log, which must have the topic. `replay_topic` is the value of `--to`.
    pub fn open(
        &self,
        app: &App<'_>,
        connection: &ConnectionOptions,
        replay_topic: Option<&str>,
    ) -> anyhow::Result<(LogicalPlan, Arc<dyn Broker>)> {
        let topic = self.topic.as_ref().context("--topic is missing")?;
        let target = Target::new(self.config.clone().unwrap_or_default(), connection.clone());
        let definition = catchment_topology::parse_definition(&self.build_document()?)?;
        let mut plan = target.compile(app, definition, &prometheus::Registry::new(), target.names_log())?;
        if target.is_embedded(&plan) && !target.names_log() {
            bail!(Diagnostic::new("--topic needs a cluster").help("add --brokers HOSTS, or --config FILE"));
        }
        plan.namespace = format!("{}{topic}", plan.namespace.strip_suffix(PLACEHOLDER_NAME).unwrap_or_default());
        let has_registry = target.select_registry(&plan)?;
        let dead_letters = DeadLetterTopic {
            topic: topic.clone(),
            state_topic: self.state_topic.clone().unwrap_or_else(|| format!("{}.triage", plan.namespace)),
            replay_topic: replay_topic.map(str::to_owned),
            convention: self.convention.as_deref().map(compile_convention).transpose()?.unwrap_or_default(),
            format_detector: has_registry.then(|| FormatDetector::new(topic, &plan.schema_cache)),
        };
        validate_topics(&dead_letters)?;
        (plan.name, plan.streams) = (topic.clone(), Vec::new());
        let stage = &mut plan.stages[0];
        (stage.name, stage.id, stage.fault_topic) = (topic.clone(), topic.clone(), topic.clone());
        (stage.inputs, stage.outputs, stage.revision) = Default::default();
        stage.dead_letters = Some(Arc::new(dead_letters));

        let broker = target.open(&plan, Access::Read)?;
        if broker.describe_topic(topic)?.is_none() {
            bail!("{} has no topic \"{topic}\"", broker.location());
        }
        Ok((plan, broker))
    }

    fn build_document(&self) -> anyhow::Result<Node> {
        let placeholder = catchment_config::parse("--topic", PLACEHOLDER_TOPOLOGY, &get_variable)?;
        let Some(path) = &self.config else { return Ok(placeholder) };
        let config = catchment_config::read(path, &get_variable)?;
        if let Some((key, _)) = config.entries()?.iter().find(|(key, _)| !CONFIG_KEYS.contains(&key.written())) {
            let error = key.error("the file of --config may have only the keys `kafka` and `schema_registry`");
            bail!(error.suggest(key.written(), CONFIG_KEYS));
        }
        Ok(config.with_entries([config.entries()?, placeholder.entries()?].concat()))
    }
}

fn validate_topics(dead_letters: &DeadLetterTopic) -> Result<(), Diagnostic> {
    let DeadLetterTopic { topic, state_topic, replay_topic, .. } = dead_letters;
    if topic.len() > MAX_TOPIC_LENGTH {
        return Err(Diagnostic::new(format!("--topic: the name has over {MAX_TOPIC_LENGTH} characters")));
    }
    if state_topic == topic || !is_valid_topic(state_topic) {
        let message = format!("\"{state_topic}\" cannot hold the states of the dead letters");
        return Err(Diagnostic::new(message).help("give --state-topic another name"));
    }
    match replay_topic.as_ref().filter(|name| !dead_letters.is_valid_destination(name)) {
        Some(name) => Err(Diagnostic::new(format!("--to: cannot replay to \"{name}\""))
            .help("name another topic than the dead-letter topic, its state topic and those that start with \"__\"")),
        None => Ok(()),
    }
}

fn compile_convention(path: &Path) -> Result<Convention, Diagnostic> {
    let text = catchment_config::read_text(path)?;
    let options = Options { base_dir: path.parent().unwrap_or(Path::new("")).to_owned(), ..Options::default() };
    Mapping::compile(&text, &options).map(Convention::from_mapping).map_err(|error| {
        let (path, text) = error.file.as_ref().map_or((path, &text), |file| (&file.path, &file.text));
        let span = Span::new(&Source::new(path.display().to_string(), text), error.span.clone());
        error.help.iter().fold(Diagnostic::at(&span, &error.message), |diagnostic, help| diagnostic.help(help))
    })
}
