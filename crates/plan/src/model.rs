//! A topology that has been validated and compiled.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use catchment_config::{Diagnostic, Node};
use catchment_formats::{SchemaCache, StreamFormat};
use catchment_processors::stateful::KeyedStep;
use catchment_processors::{Output, Pipeline, matches_glob};
use catchment_registry::RegistryKeys;

use crate::breaker::Breaker;
use crate::dead_letters::DeadLetterTopic;
use crate::input_pattern::{InputPattern, PatternStream, StageInput};
use crate::names;
use crate::pattern::Pattern;
use crate::settings::{FaultPayload, Order, Role, Semantics, Start};
use crate::source::{Generator, Source};
use crate::table::TablePlan;
use crate::time::Time;

#[derive(Clone, Debug)]
pub struct LogicalPlan {
    pub name: String,
    /// `kafka.prefix` followed by `name`: the prefix of every internal topic, group id and transactional id.
    pub namespace: String,
    pub kafka: Option<Kafka>,
    pub schema_registry: RegistryKeys,
    /// All streams share it. It has no registry until the caller connects one.
    pub schema_cache: Arc<SchemaCache>,
    /// By stream name, for each stream whose values are not plain JSON or whose keys are not bytes.
    pub formats: BTreeMap<String, Arc<StreamFormat>>,
    /// Every stream that the file mentions. Several may share a topic. A fault topic is here only if it is declared.
    pub streams: Vec<Stream>,
    /// They are not among `streams`, but `formats` has their formats.
    pub pattern_streams: Vec<PatternStream>,
    /// Stages and collectors, in topological order.
    pub stages: Vec<Stage>,
    pub tables: Vec<TablePlan>,
    /// The file's unit tests, unparsed.
    pub tests: Option<Node>,
    /// The tree in which a fault's `path` identifies a node. Its span is in the source file.
    pub document: Node,
}

#[derive(Clone)]
pub struct Kafka {
    /// `None` only where the command line overrides them.
    pub brokers: Option<String>,
    pub properties: BTreeMap<String, String>,
    pub create_topics: bool,
}

/// Omits the properties, whose values contain credentials.
impl fmt::Debug for Kafka {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Kafka").field("create_topics", &self.create_topics).finish_non_exhaustive()
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stream {
    pub name: String,
    pub topic: String,
    /// Whether the file declares it, rather than only reading or writing it.
    pub declared: bool,
    pub partitions: Option<i32>,
    pub replicas: Option<i32>,
    pub config: BTreeMap<String, String>,
}

/// A stage or a collector.
#[derive(Clone, Debug)]
pub struct Stage {
    pub name: String,
    /// Identifies its group, its topics and its rows in the control topic. It is stable across a rename.
    pub id: String,
    pub role: Role,
    pub group: String,
    pub fault_topic: String,
    /// Their topics are distinct. Empty if the stage has a source. Its own repartition topics come last.
    pub inputs: Vec<StageInput>,
    /// It also reads each other topic that matches one of these. Those that the file names are among `inputs`.
    pub input_patterns: Vec<InputPattern>,
    /// The names of the tables that it looks up.
    pub tables: Vec<String>,
    pub source: Option<Source>,
    /// Their topics are distinct. An output's `route` is an index into these, followed by `patterns`.
    pub outputs: Vec<StageOutput>,
    /// What its computed routes may write.
    pub patterns: Vec<Pattern>,
    pub start: Start,
    /// Whether the file sets `start` explicitly.
    pub start_stated: bool,
    /// Each partition of its streams is read up to the first record with this timestamp or a later one.
    pub end: Option<Time>,
    pub workers: usize,
    /// Whether `workers` is set explicitly, so that a node never adds any.
    pub workers_stated: bool,
    pub fault_payload: FaultPayload,
    /// How long its fault topic must keep records, if the file says.
    pub fault_retention: Option<Duration>,
    /// How long a record that failed transiently waits in each retry topic.
    pub retry_delays: Vec<Duration>,
    pub order: Order,
    pub breaker: Breaker,
    /// Eight hexadecimal digits: a hash of the definition, with the resources and imports that it uses.
    pub revision: String,
    pub pipeline: Arc<Pipeline>,
    /// Present if the stage only stands for another tool, whose dead letters `fault_topic` has. It is then the only stage.
    pub dead_letters: Option<Arc<DeadLetterTopic>>,
}

impl Stage {
    /// `revision`, followed by `-ID` for each schema id that has been looked up for an output.
    pub fn get_revision(&self) -> String {
        let ids = self.pipeline.get_formats().list_looked_up_ids();
        ids.fold(self.revision.clone(), |revision, id| format!("{revision}-{id}"))
    }

    /// Whether `revision`, from a fault or a node, is that of this definition, with whichever schema ids.
    pub fn is_defined_as(&self, revision: &str) -> bool {
        revision.split('-').next() == Some(&self.revision)
    }

    /// Whether `topic` is one of its repartition topics.
    pub fn is_repartition_topic(&self, topic: &str) -> bool {
        self.pipeline.get_dataflow().is_some_and(|dataflow| dataflow.find_repartitioned_step(topic).is_some())
    }

    /// The inputs that the file names, which are all but its repartition topics.
    pub fn iter_streams(&self) -> impl Iterator<Item = &StageInput> + Clone {
        self.inputs.iter().filter(|input| !self.is_repartition_topic(&input.topic))
    }

    /// [`Self::iter_streams`], and then an input for each pattern, whose `topic` is that pattern.
    pub fn iter_streams_and_patterns(&self) -> impl Iterator<Item = &StageInput> + Clone {
        self.iter_streams().chain(self.input_patterns.iter().map(|pattern| &pattern.input))
    }

    /// The settings with which it reads `topic`, by name or by pattern. In the latter case their `topic` is a pattern.
    pub fn find_input(&self, topic: &str) -> Option<&StageInput> {
        let find_matching = || self.input_patterns.iter().find_map(|pattern| pattern.find_input(topic));
        self.inputs.iter().find(|input| input.topic == topic).or_else(find_matching)
    }

    /// Whether it reads `topic` only because a pattern matches it.
    pub fn reads_by_pattern(&self, topic: &str) -> bool {
        self.find_input(topic).is_some_and(|input| input.topic != topic)
    }

    /// Whether one of its streams, or some topic that it may read by pattern, has `semantics: events`.
    pub fn has_event_inputs(&self) -> bool {
        let pattern_streams = self.input_patterns.iter().flat_map(|pattern| &pattern.streams);
        self.iter_streams().chain(pattern_streams).any(|input| input.semantics == Semantics::Events)
    }

    /// Its steps that keep state.
    pub fn get_keyed_steps(&self) -> &[KeyedStep] {
        self.pipeline.get_dataflow().map_or(&[], |dataflow| &dataflow.steps)
    }

    pub fn generator(&self) -> Option<&Generator> {
        self.source.as_ref()?.generator()
    }

    /// Whether its records are the requests of an `http` source.
    pub fn has_requests(&self) -> bool {
        self.source.as_ref().is_some_and(|source| source.generator().is_none())
    }

    /// The stream that an output goes to, or `(reply)` or `(sink)` in a stage that has no `to`.
    pub fn stream_of<'a>(&'a self, output: &Output<'a>) -> &'a str {
        let fallback = if self.has_requests() { "(reply)" } else { "(sink)" };
        output.computed.unwrap_or_else(|| self.outputs.get(output.route).map_or(fallback, |output| &output.stream))
    }

    /// The metric labels of outputs, indexed by `route`: streams, and then patterns.
    pub fn destinations(&self) -> impl Iterator<Item = &str> {
        let patterns = self.patterns.iter().map(|pattern| pattern.text.as_str());
        self.outputs.iter().map(|output| output.stream.as_str()).chain(patterns)
    }

    /// The first `level` is 1.
    pub fn retry_topic(&self, level: usize) -> String {
        format!("{}{level}", self.retry_topic_prefix())
    }

    pub fn retry_topic_prefix(&self) -> String {
        format!("{}.retry.", self.group)
    }

    pub fn replay_topic(&self) -> String {
        format!("{}.replay", self.group)
    }

    /// The group that reads the retry and replay topics.
    pub fn returns_group(&self) -> String {
        format!("{}.returns", self.group)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StageOutput {
    pub stream: String,
    pub topic: String,
}

/// The topics that contain the records of a stream.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Resolved {
    /// One topic, unless the name is `!stream` and several stages read that stream.
    pub topics: Vec<String>,
    /// For `!stream`: only the faults with this `source.topic` belong to it.
    pub source_topic: Option<String>,
    pub is_faults: bool,
}

impl LogicalPlan {
    pub fn control_topic(&self) -> String {
        let state_topic = self.get_dead_letters().map(|dead_letters| dead_letters.state_topic.clone());
        state_topic.unwrap_or_else(|| names::format_control_topic(&self.namespace))
    }

    /// See [`Stage::dead_letters`].
    pub fn get_dead_letters(&self) -> Option<&DeadLetterTopic> {
        self.stages.first()?.dead_letters.as_deref()
    }

    /// The group id used to scan topics. No consumer joins it.
    pub fn reader_group(&self) -> String {
        names::format_group(&self.namespace, "reader")
    }

    /// Whether missing topics are created.
    pub fn creates_topics(&self) -> bool {
        self.kafka.as_ref().is_none_or(|kafka| kafka.create_topics)
    }

    /// Finds a stage or collector by its name.
    pub fn stage(&self, name: &str) -> Result<&Stage, Diagnostic> {
        self.stages.iter().find(|stage| stage.name == name).ok_or_else(|| {
            Diagnostic::new(format!("topology {:?} has no stage or collector {name:?}", self.name))
                .suggest(name, self.stages.iter().map(|stage| &stage.name))
        })
    }

    /// The format of the stream `name`, or else of a stream whose topic has that name.
    pub fn find_format(&self, name: &str) -> Option<&Arc<StreamFormat>> {
        let is_stream = self.streams.iter().any(|stream| stream.name == name);
        let mut streams = self.streams.iter().filter(|it| if is_stream { it.name == name } else { it.topic == name });
        let format = streams.find_map(|stream| self.formats.get(&stream.name));
        format.or_else(|| self.formats.get(&self.find_pattern_stream(name)?.name))
    }

    /// [`Self::find_format`] for writing, which for a topic of a pattern stream needs the subjects of that topic.
    pub fn resolve_output_format(&self, name: &str) -> Result<Option<Arc<StreamFormat>>, Diagnostic> {
        match self.find_pattern_stream(name) {
            Some(stream) => stream.compile_format(name, &self.schema_cache),
            None => Ok(self.find_format(name).cloned()),
        }
    }

    /// The pattern stream that gives the settings of `topic`, if the file does not name that topic.
    fn find_pattern_stream(&self, topic: &str) -> Option<&PatternStream> {
        let is_named = || self.streams.iter().any(|stream| stream.name == topic || stream.topic == topic);
        let stream = self.pattern_streams.iter().find(|stream| matches_glob(&stream.name, topic));
        stream.filter(|_| names::is_valid_topic(topic) && !names::is_internal(&self.namespace, topic) && !is_named())
    }

    /// Finds a stream, or the faults that `!stage` or `!stream` names.
    pub fn resolve(&self, name: &str) -> Result<Resolved, Diagnostic> {
        let Some(base) = name.strip_prefix('!') else {
            let stream = self.streams.iter().find(|stream| stream.name == name);
            let topic = stream.map_or(name, |stream| &stream.topic);
            let is_faults = self.stages.iter().any(|stage| stage.fault_topic == topic);
            let is_computed = self.stages.iter().flat_map(|stage| &stage.patterns).any(|pattern| pattern.covers(topic));
            let is_matched = names::is_valid_topic(topic) && self.stages.iter().any(|it| it.reads_by_pattern(topic));
            if !is_faults && !is_computed && !is_matched && !self.streams.iter().any(|stream| stream.topic == topic) {
                return Err(self.build_unknown_stream_error(name));
            }
            return Ok(Resolved { topics: vec![topic.to_owned()], source_topic: None, is_faults });
        };
        let stage = self.stages.iter().find(|stage| stage.name == base);
        match (stage, self.streams.iter().find(|stream| stream.name == base)) {
            (Some(stage), None) => {
                Ok(Resolved { topics: vec![stage.fault_topic.clone()], source_topic: None, is_faults: true })
            }
            (None, Some(stream)) => {
                let is_reader = |stage: &&Stage| stage.inputs.iter().any(|input| input.topic == stream.topic);
                let topics: Vec<_> =
                    self.stages.iter().filter(is_reader).map(|stage| stage.fault_topic.clone()).collect();
                if topics.is_empty() {
                    return Err(Diagnostic::new(format!("no stage reads {base:?}, so {name:?} has no records")));
                }
                Ok(Resolved { topics, source_topic: Some(stream.topic.clone()), is_faults: true })
            }
            (Some(stage), Some(_)) => Err(Diagnostic::new(format!("{name:?} could name a {} or a stream", stage.role))
                .help(format!("for the faults of the {}, name its topic: {}", stage.role, stage.fault_topic))),
            (None, None) => Err(self.build_unknown_stream_error(name)),
        }
    }

    fn build_unknown_stream_error(&self, name: &str) -> Diagnostic {
        let streams = self.streams.iter().map(|stream| stream.name.clone());
        let faults = self.stages.iter().map(|stage| format!("!{}", stage.name));
        Diagnostic::new(format!("topology {:?} has no stream {name:?}", self.name)).suggest(name, streams.chain(faults))
    }
}
