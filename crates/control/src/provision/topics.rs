//! The topics that a topology needs, and what each is created with. All of this works offline.

use std::collections::{BTreeMap, HashMap, HashSet};

use catchment_broker::{NewTopic, Result};
use catchment_envelope::FaultWriter;
use catchment_plan::{LogicalPlan, Role, Source, Stage, Stream, TopicTemplate};
use catchment_record::Topic;
use catchment_task::RetryMetadata;
use serde::Serialize;

use crate::rows::Registration;
use crate::table::ControlTable;

pub(super) const HOUR_MS: i64 = 3_600_000;
pub(super) const FAULT_RETENTION_MS: i64 = 30 * 24 * HOUR_MS;
/// Settings that managed brokers may refuse, and without which no record is lost.
const OPTIONAL_KEYS: [&str; 6] = [
    "delete.retention.ms",
    "max.message.bytes",
    "message.timestamp.type",
    "min.compaction.lag.ms",
    "segment.bytes",
    "segment.ms",
];
/// Kafka compacts and deletes only closed segments.
const STATE_SEGMENT_BYTES: usize = 64 << 20;
/// What a record gains on its way through a repartition, at most, besides what steps add to it.
const REPARTITION_OVERHEAD_BYTES: usize = 20 << 10;
/// An input's limit bounds its compressed size. In base64, or under another codec, it may compress this much worse.
const RECOMPRESSION_FACTOR: usize = 2;

/// What a topic is for, and so how it is created.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum TopicPurpose {
    /// A stream that nothing here declares or writes by name, so `run` never creates it.
    Input,
    Stream,
    Faults,
    Retry,
    /// A retry topic whose delay has left the file. The stage still reads it, if it exists.
    Retired,
    /// It is created by the first replay.
    Replay,
    /// The control topic, or a generator's progress.
    State,
    /// The state of a keyed step.
    Changelog,
    /// The records on their way to a keyed step.
    Repartition,
}

/// One topic of a topology.
#[derive(Clone)]
pub struct TopicSpec<'a> {
    pub name: String,
    pub purpose: TopicPurpose,
    /// The first stage that writes it, whose inputs decide its size.
    pub writer: Option<&'a Stage>,
    pub declared: Option<&'a Stream>,
}

/// The size of one of a stage's inputs.
#[derive(Clone, Copy)]
pub struct InputSize {
    pub partitions: Option<i32>,
    pub max_record_bytes: usize,
}

impl From<&Topic> for InputSize {
    fn from(topic: &Topic) -> Self {
        Self { partitions: Some(topic.partitions as i32), max_record_bytes: topic.max_record_bytes }
    }
}

/// Every topic of a topology, each after those that decide its size.
pub struct TopicPlan<'a> {
    pub topology: &'a LogicalPlan,
    pub specs: Vec<TopicSpec<'a>>,
    by_name: HashMap<String, usize>,
    pub(super) input_topics: HashSet<&'a str>,
    pub(super) legacy_groups: HashSet<String>,
}

impl<'a> TopicPlan<'a> {
    pub fn new(topology: &'a LogicalPlan) -> Self {
        let streams = || topology.streams.iter().filter(|stream| stream.declared);
        // Of several streams on one topic, at most one has settings.
        let has_settings = |it: &&Stream| it.partitions.is_some() || it.replicas.is_some() || !it.config.is_empty();
        let declared: HashMap<_, _> =
            streams().chain(streams().filter(has_settings)).map(|it| (&it.topic, it)).collect();
        let input_topics = topology.stages.iter().flat_map(|stage| &stage.inputs).map(|it| it.topic.as_str()).collect();
        let mut plan =
            Self { topology, input_topics, specs: Vec::new(), by_name: HashMap::new(), legacy_groups: HashSet::new() };
        let mut add = |name: &String, purpose, writer| {
            plan.by_name.entry(name.clone()).or_insert_with(|| {
                plan.specs.push(TopicSpec {
                    name: name.clone(),
                    purpose,
                    writer,
                    declared: declared.get(name).copied(),
                });
                plan.specs.len() - 1
            });
        };
        for stage in &topology.stages {
            // Stages come upstream first, so an input that any of them writes is here already.
            for input in stage.iter_streams() {
                let purpose =
                    if declared.contains_key(&input.topic) { TopicPurpose::Stream } else { TopicPurpose::Input };
                add(&input.topic, purpose, None);
            }
            let steps = stage.get_keyed_steps().iter();
            steps
                .clone()
                .flat_map(|step| &step.repartition_topic)
                .for_each(|it| add(it, TopicPurpose::Repartition, Some(stage)));
            steps.for_each(|step| add(&step.changelog_topic, TopicPurpose::Changelog, Some(stage)));
            stage.outputs.iter().for_each(|output| add(&output.topic, TopicPurpose::Stream, Some(stage)));
            for stream in streams().filter(|stream| stage.patterns.iter().any(|it| it.covers(&stream.topic))) {
                add(&stream.topic, TopicPurpose::Stream, Some(stage));
            }
            add(&stage.fault_topic, TopicPurpose::Faults, Some(stage));
            (1..=stage.retry_delays.len())
                .for_each(|level| add(&stage.retry_topic(level), TopicPurpose::Retry, Some(stage)));
            add(&stage.replay_topic(), TopicPurpose::Replay, Some(stage));
            stage.generator().iter().for_each(|generator| add(&generator.progress_topic, TopicPurpose::State, None));
        }
        streams().for_each(|stream| add(&stream.topic, TopicPurpose::Stream, None));
        add(&topology.control_topic(), TopicPurpose::State, None);
        plan
    }

    /// Adds what only the control topic knows: the retired retry topics, and the groups that version 0.1 has used.
    pub fn add_history(&mut self, table: &ControlTable) -> Result<()> {
        for stage in &self.topology.stages {
            let Some(registration) = table.get::<Registration>(&stage.id)? else { continue };
            self.legacy_groups.extend((!registration.has_only_task_offsets).then(|| stage.returns_group()));
            for spec in list_retired_specs(stage, registration.retry_topics) {
                self.by_name.insert(spec.name.clone(), self.specs.len());
                self.specs.push(spec);
            }
        }
        Ok(())
    }

    /// The fault, retry, replay, progress, changelog and repartition topics of a stage that has had at most `retry_count` retry topics.
    pub fn list_own_specs<'s>(&self, stage: &'s Stage, retry_count: usize) -> Vec<TopicSpec<'s>>
    where
        'a: 's,
    {
        let names = [stage.fault_topic.clone(), stage.replay_topic()]
            .into_iter()
            .chain((1..=stage.retry_delays.len()).map(|level| stage.retry_topic(level)))
            .chain(stage.generator().map(|generator| generator.progress_topic.clone()))
            .chain(catchment_task::list_internal_topics(stage).cloned());
        let mut specs: Vec<TopicSpec<'s>> = names.filter_map(|name| self.find_spec(&name).cloned()).collect();
        specs.extend(list_retired_specs(stage, retry_count));
        specs
    }

    pub fn find_spec(&self, name: &str) -> Option<&TopicSpec<'a>> {
        self.by_name.get(name).map(|index| &self.specs[*index])
    }

    /// What each topic would be created with, in the order of `specs`, if others' inputs have Kafka's default size.
    pub fn list_new_topics(&self) -> Vec<NewTopic> {
        let mut created: Vec<NewTopic> = Vec::new();
        for spec in &self.specs {
            let size = |name| {
                let NewTopic { partitions, config, .. } = &created[self.by_name[name]];
                let limit = config.get("max.message.bytes").and_then(|limit| limit.parse().ok());
                InputSize {
                    partitions: *partitions,
                    max_record_bytes: limit.unwrap_or(Topic::DEFAULT_MAX_RECORD_BYTES),
                }
            };
            let sizes: Vec<_> = spec.list_sizing_topics().map(size).collect();
            created.push(spec.to_new_topic(&sizes));
        }
        created
    }
}

/// The settings of a fault topic with this `retention`. Kafka deletes only whole segments.
pub(super) fn list_retention_settings(retention: std::time::Duration) -> [(&'static str, i64); 2] {
    let retention_ms = i64::try_from(retention.as_millis()).unwrap_or(i64::MAX);
    [("retention.ms", retention_ms), ("segment.ms", retention_ms / 10)]
}

fn list_retired_specs(stage: &Stage, retry_count: usize) -> impl Iterator<Item = TopicSpec<'_>> {
    let names = (stage.retry_delays.len() + 1..=retry_count).map(|level| stage.retry_topic(level));
    names.map(move |name| TopicSpec { name, purpose: TopicPurpose::Retired, writer: Some(stage), declared: None })
}

impl<'a> TopicSpec<'a> {
    /// A topic that a computed route of `stage` creates.
    pub fn for_computed_topic(stage: &'a Stage, name: &str) -> Self {
        Self { name: name.to_owned(), purpose: TopicPurpose::Stream, writer: Some(stage), declared: None }
    }

    /// [`Self::to_new_topic`], with `template` in place of a declared stream.
    pub fn apply_template(&self, template: &TopicTemplate, inputs: &[InputSize]) -> NewTopic {
        let (TopicTemplate { partitions, replicas, config, .. }, name) = (template.clone(), self.name.clone());
        let stream = Stream { topic: name.clone(), name, declared: true, partitions, replicas, config };
        TopicSpec { declared: Some(&stream), ..self.clone() }.to_new_topic(inputs)
    }

    pub fn is_redelivery(&self) -> bool {
        matches!(self.purpose, TopicPurpose::Retry | TopicPurpose::Retired | TopicPurpose::Replay)
    }

    /// The topics that decide its size.
    pub fn list_sizing_topics(&self) -> impl Iterator<Item = &'a String> + use<'a> {
        let find_step =
            |stage: &'a Stage| stage.get_keyed_steps().iter().find(|step| step.changelog_topic == self.name);
        let partitioning = self.writer.and_then(|stage| Some(crate::get_partitioning_topic(stage, find_step(stage)?)));
        // A fault or a retry may be that of a repartition topic's record, which is larger than the stream's.
        let has_forwarded = self.purpose == TopicPurpose::Faults || self.is_redelivery();
        let inputs = self.writer.filter(|_| partitioning.is_none()).into_iter().flat_map(move |stage| {
            stage
                .inputs
                .iter()
                .map(|input| &input.topic)
                .filter(move |topic| has_forwarded || !stage.is_repartition_topic(topic))
        });
        inputs.chain(partitioning)
    }

    /// The patterns whose topics also decide its size, as far as they exist when it is created.
    pub fn list_sizing_patterns(&self) -> impl Iterator<Item = &'a String> + use<'a> {
        self.writer.into_iter().flat_map(|stage| &stage.input_patterns).map(|pattern| &pattern.input.topic)
    }

    /// The largest record that its writer may read.
    pub(super) fn get_max_input_bytes(&self, inputs: &[InputSize]) -> usize {
        let own = self.writer.and_then(|stage| stage.source.as_ref()).map_or(0, Source::max_record_bytes);
        // A topic that matches a pattern later is assumed to have Kafka's default limit.
        let later = self.list_sizing_patterns().next().map(|_| Topic::DEFAULT_MAX_RECORD_BYTES);
        inputs.iter().map(|input| input.max_record_bytes).chain(later).fold(own, usize::max)
    }

    /// The largest record that its writer may have for it.
    pub(super) fn get_max_record_bytes(&self, inputs: &[InputSize]) -> usize {
        let Some(stage) = self.writer else { return 0 };
        let largest = self.get_max_input_bytes(inputs);
        let recompressed = if stage.source.is_some() { largest } else { RECOMPRESSION_FACTOR * largest };
        match self.purpose {
            TopicPurpose::Faults => FaultWriter::limit_for(recompressed),
            _ if self.is_redelivery() => recompressed + RetryMetadata::OVERHEAD,
            TopicPurpose::Repartition => largest + REPARTITION_OVERHEAD_BYTES,
            TopicPurpose::Changelog => 0,
            // A collector's row may be a little longer than the fault that it flattens.
            _ if stage.role == Role::Collector => largest + FaultWriter::MIN_LIMIT,
            _ => largest,
        }
    }

    /// What it is created with, given the sizes of [`Self::list_sizing_topics`].
    pub fn to_new_topic(&self, inputs: &[InputSize]) -> NewTopic {
        // Kafka counts retention from a record's own timestamp, which passes through stages. Any limit on a stream
        // would therefore remove a backfill's outputs as soon as they were written.
        let (policy, retention_ms) = match self.purpose {
            TopicPurpose::Faults => ("delete", FAULT_RETENTION_MS),
            TopicPurpose::State => ("compact", -1),
            // `reset` deletes its records, which Kafka allows only under the policy `delete`.
            TopicPurpose::Changelog => ("compact,delete", -1),
            _ => ("delete", -1),
        };
        let mut config = BTreeMap::from([
            ("cleanup.policy".to_owned(), policy.to_owned()),
            ("retention.ms".to_owned(), retention_ms.to_string()),
            ("retention.bytes".to_owned(), "-1".to_owned()),
            ("message.timestamp.type".to_owned(), "CreateTime".to_owned()),
        ]);
        let retention = self.writer.filter(|_| self.purpose == TopicPurpose::Faults).and_then(|it| it.fault_retention);
        let retention_settings = retention.into_iter().flat_map(list_retention_settings);
        config.extend(retention_settings.map(|(key, value)| (key.to_owned(), value.to_string())));
        let mut partitions = inputs.iter().filter_map(|input| input.partitions).max();
        if self.purpose == TopicPurpose::State {
            // Kafka compacts only closed segments, and every command reads the whole topic.
            config.insert("segment.ms".to_owned(), "600000".to_owned());
            config.insert("delete.retention.ms".to_owned(), HOUR_MS.to_string());
            partitions = Some(1);
        }
        if matches!(self.purpose, TopicPurpose::Changelog | TopicPurpose::Repartition) {
            config.insert("segment.bytes".to_owned(), STATE_SEGMENT_BYTES.to_string());
        }
        if self.purpose == TopicPurpose::Changelog {
            config.insert("segment.ms".to_owned(), HOUR_MS.to_string());
            config.insert("min.compaction.lag.ms".to_owned(), "0".to_owned());
        }
        let max_bytes = self.get_max_record_bytes(inputs);
        if max_bytes > Topic::DEFAULT_MAX_RECORD_BYTES {
            config.insert("max.message.bytes".to_owned(), max_bytes.min(i32::MAX as usize).to_string());
        }
        let is_declared = |key: &&str| self.declared.is_some_and(|stream| stream.config.contains_key(*key));
        let optional_keys = OPTIONAL_KEYS.into_iter().filter(|key| !is_declared(key)).map(str::to_owned).collect();
        config.extend(self.declared.into_iter().flat_map(|stream| stream.config.clone()));
        NewTopic {
            name: self.name.clone(),
            partitions: self.declared.and_then(|stream| stream.partitions).or(partitions),
            replicas: self.declared.and_then(|stream| stream.replicas),
            config,
            optional_keys,
        }
    }

    /// Whether the topology writes to it, and so must know its settings.
    pub fn is_written(&self) -> bool {
        self.writer.is_some() || self.purpose == TopicPurpose::State
    }

    /// Whether `run` can start without it.
    pub fn is_optional(&self) -> bool {
        matches!(self.purpose, TopicPurpose::Replay | TopicPurpose::Retired)
    }
}
