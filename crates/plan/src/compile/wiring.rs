//! Resolves the stream names in stages' inputs and routes to topics.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::num::NonZeroU32;
use std::sync::Arc;

use catchment_config::{Diagnostic, Diagnostics, Spanned, Text};
use catchment_processors::{SourceFilter, TopicSelector};

use super::patterns::StreamDefinitions;
use crate::definition::{StageBody, StageDefinition, StreamDefinition, TemplateDefinition};
use crate::input_pattern::{InputPattern, StageInput};
use crate::model::{StageOutput, Stream};
use crate::names;
use crate::pattern::{Pattern, TopicTemplate};
use crate::settings::Semantics;

const MAX_PARTITIONS: u32 = 100_000;
const DEFAULT_MAX_TOPICS: usize = 100;
/// A worker restarts once it has written to this many topics.
const MAX_CREATED_TOPICS: u32 = 10_000;

/// The topics that one stage reads and writes.
#[derive(Default)]
pub(super) struct Connections {
    /// Each with the stream name that was resolved to it.
    pub inputs: Vec<(StageInput, Text)>,
    pub input_patterns: Vec<(InputPattern, Text)>,
    pub outputs: Vec<StageOutput>,
    pub patterns: Vec<Pattern>,
    /// One for each route. `None` if the route has an error.
    pub route_targets: Vec<Option<RouteTarget>>,
    pub filter: SourceFilter,
    input_index_by_topic: HashMap<String, usize>,
    output_index_by_topic: HashMap<String, usize>,
    pattern_index_by_text: HashMap<String, usize>,
}

impl Connections {
    /// The inputs, and then one for each pattern, whose `topic` is that pattern. Each has its text in the file.
    pub fn iter_inputs_and_patterns(&self) -> impl Iterator<Item = (&StageInput, &Text)> + Clone {
        let patterns = self.input_patterns.iter().map(|(pattern, text)| (&pattern.input, text));
        self.inputs.iter().map(|(input, name)| (input, name)).chain(patterns)
    }

    /// The streams whose formats and schemas apply to the inputs, each with its topics.
    pub fn list_input_streams(&self) -> Vec<(&str, TopicSelector)> {
        let excluded: Arc<HashSet<_>> = Arc::new(self.input_index_by_topic.keys().cloned().collect());
        let select_matching =
            |glob: &String| TopicSelector::Pattern { glob: glob.clone(), excluded: Arc::clone(&excluded) };
        let named = self.inputs.iter().map(|(input, _)| (input.stream.as_str(), input.topic.as_str().into()));
        let pattern_streams = self.input_patterns.iter().flat_map(|(pattern, _)| &pattern.streams);
        named.chain(pattern_streams.map(|input| (input.stream.as_str(), select_matching(&input.topic)))).collect()
    }
}

/// `stream` gives the settings that `stage` does not.
fn build_input(stage: &StageDefinition, name: &Text, topic: &str, stream: Option<&StreamDefinition>) -> StageInput {
    let default_semantics = if stage.has_operator() { Semantics::Events } else { Semantics::default() };
    StageInput {
        stream: name.as_str().to_owned(),
        topic: topic.to_owned(),
        is_faults: false,
        on_error: stage.on_error.or(stream.and_then(|stream| stream.on_error)).unwrap_or_default(),
        semantics: stream.and_then(|stream| stream.semantics).unwrap_or(default_semantics),
    }
}

fn validate_count(count: Option<&Spanned<NonZeroU32>>, max_count: u32) -> Result<Option<u32>, Diagnostic> {
    match count {
        Some(count) if count.value.get() > max_count => {
            Err(Diagnostic::at(&count.span, format!("expected at most {max_count}")))
        }
        _ => Ok(count.map(|count| count.value.get())),
    }
}

fn compile_template(template: &TemplateDefinition) -> Result<TopicTemplate, Diagnostic> {
    let max_topics = validate_count(template.max_topics.as_ref(), MAX_CREATED_TOPICS)?;
    Ok(TopicTemplate {
        partitions: validate_count(template.partitions.as_ref(), MAX_PARTITIONS)?.map(u32::cast_signed),
        replicas: template.replicas.map(|count| count.get().into()),
        config: template.config.clone(),
        max_topics: max_topics.map_or(DEFAULT_MAX_TOPICS, |count| count as usize),
    })
}

#[derive(Clone, Copy)]
pub(super) enum RouteTarget {
    /// An index into [`Connections::outputs`].
    Output(usize),
    /// An index into [`Connections::patterns`].
    Pattern(usize),
}

struct CatalogEntry {
    definition: StreamDefinition,
    is_declared: bool,
}

/// All streams of a topology, declared or only referenced, indexed for constant-time lookup.
pub(super) struct StreamCatalog<'a> {
    namespace: &'a str,
    stages: &'a [StageDefinition],
    pattern_streams: &'a [StreamDefinition],
    stage_by_name: HashMap<&'a str, &'a StageDefinition>,
    stage_by_id: HashMap<&'a str, &'a StageDefinition>,
    fault_topics: HashSet<String>,
    entries: Vec<CatalogEntry>,
    entry_index_by_name: HashMap<String, usize>,
    /// The topic of each stream whose name differs from its topic.
    aliases: BTreeMap<String, String>,
    /// The streams and topics that the file names.
    declared_names: Arc<HashSet<String>>,
    /// The stages that read each topic by a stream name, as opposed to `!name`.
    readers_by_topic: HashMap<String, Vec<&'a StageDefinition>>,
}

impl<'a> StreamCatalog<'a> {
    pub fn new(
        namespace: &'a str,
        stages: &'a [StageDefinition],
        streams: &'a StreamDefinitions,
        errors: &mut Diagnostics,
    ) -> Self {
        let mut catalog = Self {
            namespace,
            stages,
            pattern_streams: &streams.patterns,
            stage_by_name: HashMap::new(),
            stage_by_id: HashMap::new(),
            fault_topics: HashSet::new(),
            entries: Vec::new(),
            entry_index_by_name: HashMap::new(),
            aliases: BTreeMap::new(),
            declared_names: Arc::default(),
            readers_by_topic: HashMap::new(),
        };
        for stage in stages {
            errors.keep(catalog.add_stage(stage));
        }
        let mut configured_topics = HashMap::new();
        for stream @ StreamDefinition { name, .. } in &streams.declared {
            if stream.has_topic_settings()
                && let Some(other) = configured_topics.insert(stream.get_topic().as_str(), name)
            {
                let message = format!("the streams {other} and {name} both give settings for the same topic");
                errors.push(name.error(message).help("give them once"));
            }
            errors.keep(catalog.add_stream(stream, true));
            errors.keep(catalog.validate_fault_retention(stream));
        }
        for stream in &streams.implied {
            errors.keep(catalog.add_stream(stream, false));
        }
        for stage in stages {
            for name in stage.inputs.iter().chain(stage.iter_constant_outputs()) {
                if !name.as_str().starts_with('!') && catalog.find_stream(name.as_str()).is_none() {
                    errors.keep(catalog.add_stream(&StreamDefinition::new(name.clone()), false));
                }
            }
            for name in &stage.inputs {
                if let Some(stream) = catalog.find_stream(name.as_str()) {
                    let topic = stream.get_topic().as_str().to_owned();
                    catalog.readers_by_topic.entry(topic).or_default().push(stage);
                }
            }
        }
        let names = catalog.entry_index_by_name.keys().chain(catalog.aliases.values());
        catalog.declared_names = Arc::new(names.cloned().collect());
        catalog
    }

    fn add_stage(&mut self, stage: &'a StageDefinition) -> Result<(), Diagnostic> {
        let (name, id) = (&stage.name, stage.id());
        self.fault_topics.insert(names::format_fault_topic(self.namespace, id.as_str()));
        if let Some(other) = self.stage_by_name.insert(name.as_str(), stage) {
            let message = format!("a {} is already named {name}", other.role());
            return Err(name.error(message).help("rename one: each needs a group and a fault topic of its own"));
        }
        if let Some(other) = self.stage_by_id.insert(id.as_str(), stage) {
            let message = format!("{} and {name} both have the id {id}", other.name);
            return Err(id.error(message).help("give one another `id`"));
        }
        Ok(())
    }

    /// Fails if `stream` declares a fault topic with a setting that its stage's `fault_retention` would overwrite.
    fn validate_fault_retention(&self, stream: &StreamDefinition) -> Result<(), Diagnostic> {
        let Some(key) = ["retention.ms", "segment.ms"].into_iter().find(|key| stream.config.contains_key(*key)) else {
            return Ok(());
        };
        let topic = stream.get_topic().as_str();
        let owns_topic =
            |stage: &&StageDefinition| names::format_fault_topic(self.namespace, stage.id().as_str()) == topic;
        let mut stages = self.stages.iter().filter(|stage| stage.fault_retention.is_some());
        let Some(stage) = self.is_fault_topic(topic).then(|| stages.find(owns_topic)).flatten() else { return Ok(()) };
        let (name, role) = (&stream.name, stage.role());
        Err(name
            .error(format!("the stream {name} sets {key}, and so does the `fault_retention` of {role} {}", stage.name))
            .help(format!("remove {key} from the stream's `config`, and give the {role} its own `fault_retention`")))
    }

    /// Adds `stream` even if it is invalid, so that references to it cause no further errors.
    fn add_stream(&mut self, stream: &StreamDefinition, is_declared: bool) -> Result<(), Diagnostic> {
        let (name, topic) = (&stream.name, stream.get_topic());
        if name.as_str().starts_with('!') {
            let help = "for its settings, declare its topic, which is named TOPOLOGY.STAGE.faults";
            return Err(name.error(format!("the fault stream {name} exists without being declared")).help(help));
        }
        let is_duplicate = self.entry_index_by_name.insert(name.as_str().to_owned(), self.entries.len()).is_some();
        self.entries.push(CatalogEntry { definition: stream.clone(), is_declared });
        if name.as_str() != topic.as_str() {
            self.aliases.insert(name.as_str().to_owned(), topic.as_str().to_owned());
        }
        if is_duplicate {
            return Err(name.error(format!("the stream {name} is declared twice")));
        }
        validate_count(stream.partitions.as_ref(), MAX_PARTITIONS)?;
        if name.as_str().contains('*') {
            let help = format!("to read all matching topics, write `from: {{pattern: '{}'}}`", name.written());
            return Err(name.error(format!("{name} is a pattern, and names no single topic")).help(help));
        }
        if topic.as_str() == names::format_control_topic(self.namespace) {
            return Err(topic.error(format!("{topic} is the topology's control topic")).help("use another name"));
        }
        if !is_declared
            && let Some(stage_id) = names::parse_retry_or_replay_topic(self.namespace, topic.as_str())
            && let Some(owner) = self.stage_by_id.get(stage_id)
        {
            let message = format!("{topic} holds records that only {} {} may read", owner.role(), owner.name);
            return Err(topic.error(message).help("use another name"));
        }
        names::validate_name(topic, "a topic", 0)
    }

    pub fn find_stream(&self, name: &str) -> Option<&StreamDefinition> {
        self.entry_index_by_name.get(name).map(|&index| &self.entries[index].definition)
    }

    fn is_fault_topic(&self, topic: &str) -> bool {
        self.fault_topics.contains(topic)
    }

    /// Returns all streams except undeclared fault topics.
    pub fn into_streams(mut self) -> Vec<Stream> {
        let entries = std::mem::take(&mut self.entries).into_iter();
        let streams = entries.map(|CatalogEntry { definition, is_declared }| Stream {
            name: definition.name.as_str().to_owned(),
            topic: definition.get_topic().as_str().to_owned(),
            declared: is_declared,
            partitions: definition.partitions.and_then(|count| count.value.get().try_into().ok()),
            replicas: definition.replicas.map(|count| count.get().into()),
            config: definition.config,
        });
        streams.filter(|stream| stream.declared || !self.is_fault_topic(&stream.topic)).collect()
    }

    pub fn connect_stage(&self, stage: &StageDefinition, errors: &mut Diagnostics) -> Connections {
        let mut connections = Connections::default();
        for name in &stage.inputs {
            errors.keep(self.connect_input(stage, name, &mut connections));
        }
        for text in &stage.input_patterns {
            let overlapping =
                self.pattern_streams.iter().filter(|it| names::patterns_overlap(it.name.as_str(), text.as_str()));
            let pattern = InputPattern {
                input: build_input(stage, text, text.as_str(), None),
                streams: overlapping.map(|it| build_input(stage, &it.name, it.name.as_str(), Some(it))).collect(),
                namespace: self.namespace.to_owned(),
            };
            connections.input_patterns.push((pattern, text.clone()));
        }
        for route in stage.routes() {
            let target = match &route.allow {
                None => self.connect_output(stage, &route.stream, &mut connections),
                Some(allow) => self.connect_pattern(allow, route.create.as_deref(), &mut connections),
            };
            connections.route_targets.push(errors.keep(target));
        }
        connections
    }

    fn connect_input(
        &self,
        stage: &StageDefinition,
        name: &Text,
        connections: &mut Connections,
    ) -> Result<(), Diagnostic> {
        let stream = self.find_stream(name.as_str());
        // `source_topic` restricts a fault topic to the faults of records that were read from that topic.
        let mut add_topic = |topic: String, source_topic: Option<&str>| {
            let is_faults = self.is_fault_topic(&topic);
            if is_faults {
                connections.filter.allow(&topic, source_topic);
            }
            if let Some(&index) = connections.input_index_by_topic.get(&topic) {
                let first_name = &connections.inputs[index].1;
                let message = format!("{} {} already reads this topic, as {first_name}", stage.role(), stage.name);
                return if is_faults { Ok(()) } else { Err(name.error(message).help("remove one of the two")) };
            }
            connections.input_index_by_topic.insert(topic.clone(), connections.inputs.len());
            let input = StageInput { is_faults, ..build_input(stage, name, &topic, stream) };
            connections.inputs.push((input, name.clone()));
            Ok(())
        };
        let build_error = |reason: &str| name.error(format!("{} {} reads {name}, {reason}", stage.role(), stage.name));
        if let Some(topic) = stream.map(|stream| stream.get_topic().as_str()) {
            if matches!(stage.body, StageBody::Collector { dead_letters: None, .. })
                && !topic.ends_with(names::FAULTS_SUFFIX)
            {
                let help = format!(
                    "did you mean \"!{}\"? For another tool's dead-letter topic, add `dead_letters: true`",
                    name.written()
                );
                return Err(build_error("which is not a fault stream").help(help));
            }
            return add_topic(topic.to_owned(), None);
        }
        let base_name = name.as_str().strip_prefix('!').unwrap_or_default();
        let get_fault_topic = |owner: &StageDefinition| names::format_fault_topic(self.namespace, owner.id().as_str());
        match (self.stage_by_name.get(base_name), self.find_stream(base_name)) {
            (Some(owner), None) => add_topic(get_fault_topic(owner), None),
            (None, Some(base_stream)) => {
                let source_topic = base_stream.get_topic().as_str();
                let readers = self.readers_by_topic.get(source_topic).ok_or_else(|| {
                    build_error("but no stage reads that stream, so it has no faults")
                        .help("for the faults of the stage that writes it, name that stage")
                })?;
                readers.iter().try_for_each(|reader| add_topic(get_fault_topic(reader), Some(source_topic)))
            }
            (Some(_), Some(_)) => {
                Err(build_error("but both a stage and a stream have that name").help("rename one of them"))
            }
            (None, None) => Err(build_error("but no stage or stream has that name")
                .suggest(name.written(), self.list_fault_streams(stage))),
        }
    }

    /// The `!name` of every other stage than `reader`, and of every stream that has a reader.
    fn list_fault_streams(&self, reader: &StageDefinition) -> impl Iterator<Item = String> {
        let stage_names = self.stages.iter().map(|stage| &stage.name);
        let streams = self.entries.iter().map(|entry| &entry.definition);
        let input_streams = streams.filter(|stream| self.readers_by_topic.contains_key(stream.get_topic().as_str()));
        stage_names
            .filter(|name| name.as_str() != reader.name.as_str())
            .chain(input_streams.map(|stream| &stream.name))
            .map(|name| format!("!{}", name.written()))
    }

    fn connect_output(
        &self,
        stage: &StageDefinition,
        name: &Text,
        connections: &mut Connections,
    ) -> Result<RouteTarget, Diagnostic> {
        let topic = self.find_stream(name.as_str()).map(|stream| stream.get_topic().as_str());
        let Some(topic) = topic.filter(|topic| !self.is_fault_topic(topic)) else {
            let message = format!("{} {} writes to {name}, which is a fault stream", stage.role(), stage.name);
            return Err(name.error(message).help("to make a fault of a record, use the `fail` processor"));
        };
        let has_format = |name: &str| self.find_stream(name).is_some_and(|stream| !stream.format.is_plain());
        if let Some(other) = connections.output_index_by_topic.get(topic).map(|it| &connections.outputs[*it].stream)
            && other != name.as_str()
            && (has_format(other) || has_format(name.as_str()))
        {
            let message = format!("{} {} already writes this topic, as {other:?}", stage.role(), stage.name);
            return Err(name
                .error(message)
                .help("a stage writes a topic in one format, so use one of the two streams"));
        }
        let index = connections.output_index_by_topic.entry(topic.to_owned()).or_insert_with(|| {
            connections.outputs.push(StageOutput { stream: name.as_str().to_owned(), topic: topic.to_owned() });
            connections.outputs.len() - 1
        });
        Ok(RouteTarget::Output(*index))
    }

    fn connect_pattern(
        &self,
        allow: &Text,
        create: Option<&TemplateDefinition>,
        connections: &mut Connections,
    ) -> Result<RouteTarget, Diagnostic> {
        let template = create.map(compile_template).transpose()?;
        let pattern = Pattern::new(allow, template, self.namespace, &self.aliases, &self.declared_names)?;
        let is_conflicting = |other: &&Pattern| other.template != pattern.template && other.overlaps(&pattern.text);
        if let Some(other) = connections.patterns.iter().find(is_conflicting) {
            return Err(allow
                .error(format!("{allow} and {:?} can match the same topic, but differ in `create`", other.text))
                .help("give both routes the same `create`, or narrow one pattern"));
        }
        let index = connections.pattern_index_by_text.entry(pattern.text.clone()).or_insert_with(|| {
            connections.patterns.push(pattern);
            connections.patterns.len() - 1
        });
        Ok(RouteTarget::Pattern(*index))
    }
}
