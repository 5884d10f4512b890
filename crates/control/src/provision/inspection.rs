//! Compares a cluster with what a topology needs, and creates nothing.

use catchment_broker::{ProducerConfig, Result};
use catchment_plan::{LogicalPlan, Stage, Start};
use catchment_record::Topic;
use serde::Serialize;

use super::fault_retention::describe_retention_change;
use super::provisioner::Provisioner;
use super::topics::{TopicPurpose, TopicSpec};
use super::validation::TopicAudit;
use crate::backlog::find_start_offsets;
use crate::inputs::{describe_unmatched_patterns, list_input_topics};
use crate::registration::{compute_registration, list_removed_stages};
use crate::state::StateRegistration;
use crate::table::{ControlTable, ControlTopic};

#[derive(Default, Serialize)]
pub struct ClusterInspection {
    /// The topics that exist.
    pub topics: Vec<String>,
    /// The topics that `run` would create.
    pub to_make: Vec<String>,
    pub stages: Vec<StageBacklog>,
    /// What would stop `run`.
    pub problems: Vec<String>,
    #[serde(skip)]
    pub warnings: Vec<String>,
}

#[derive(Serialize)]
pub struct StageBacklog {
    pub name: String,
    /// How many offsets of its inputs it would have to read.
    pub backlog: Option<u64>,
}

/// Warns of each stage whose retry delays may put an old record after a newer one in a compacted topic.
///
/// `compacted` adds to the topics that the file declares so.
pub fn list_retry_warnings(topology: &LogicalPlan, compacted: &[&str]) -> Vec<String> {
    let declared =
        topology.streams.iter().filter(|it| it.config.get("cleanup.policy").is_some_and(|it| it.contains("compact")));
    let mut topics: Vec<_> = declared.map(|stream| stream.topic.as_str()).chain(compacted.iter().copied()).collect();
    topics.sort_unstable();
    topics.dedup();
    let has_unordered_retries = |stage: &&Stage| {
        let has_events = stage.has_event_inputs();
        let has_operator = stage.get_keyed_steps().iter().any(|step| step.operator.is_some());
        !stage.retry_delays.is_empty() && (stage.source.is_some() || has_events || has_operator)
    };
    let mut warnings = Vec::new();
    for Stage { role, name, outputs, patterns, .. } in topology.stages.iter().filter(has_unordered_retries) {
        let writes =
            |topic: &&&str| outputs.iter().any(|it| it.topic == **topic) || patterns.iter().any(|it| it.covers(topic));
        warnings.extend(topics.iter().filter(writes).map(|topic| {
            format!(
                "{role} \"{name}\" has retry delays and writes the compacted topic \"{topic}\", where a retried record \
                 may undo a newer one with its key. Later records wait for a retry only if they come from a stream \
                 with `semantics: updates`, and are not rows of an `aggregate` or a `join`"
            )
        }));
    }
    warnings
}

/// How a topic differs from its entry under `streams:`, which applies only when it is created.
fn list_differences(spec: &TopicSpec<'_>, topic: &Topic) -> Vec<String> {
    let Some(stream) = spec.declared else { return Vec::new() };
    let number = |key: &str| stream.config.get(key).filter(|_| topic.has_settings)?.parse::<i64>().ok();
    let policy = stream.config.get("cleanup.policy").filter(|_| topic.has_settings);
    let compared = [
        ("partitions", stream.partitions.map(i64::from), topic.partitions as i64),
        ("max.message.bytes", number("max.message.bytes"), topic.max_record_bytes as i64),
        ("retention.ms", number("retention.ms").filter(|_| !topic.compacted), topic.retention_ms.unwrap_or(-1)),
    ];
    let differing = compared.into_iter().filter_map(|(key, declared, actual)| {
        declared.filter(|declared| *declared != actual).map(|declared| format!("{key}={actual}, not {declared}"))
    });
    let policy = policy.filter(|policy| policy.contains("compact") != topic.compacted);
    let all = differing.chain(policy.map(|policy| format!("another cleanup.policy than {policy}")));
    all.map(|difference| format!("topic \"{}\" has {difference} as the file declares", topic.name)).collect()
}

impl Provisioner<'_> {
    /// Fails only if the cluster cannot be asked at all.
    pub fn inspect_cluster(&mut self) -> Result<ClusterInspection> {
        let (topology, mut inspection) = (self.plan.topology, ClusterInspection::default());
        let control =
            self.find_topic(&topology.control_topic())?.map(|topic| ControlTopic { broker: self.broker, topic });
        let table = control.as_ref().map(ControlTopic::read_uncommitted_table).transpose();
        let table =
            table.map_err(|error| inspection.problems.push(error.to_string())).ok().flatten().unwrap_or_default();
        self.plan.add_history(&table)?;
        for spec in self.plan.specs.clone() {
            match self.find_topic(&spec.name) {
                Ok(Some(topic)) => {
                    if let Err(error) = self.inspect_topic(&spec, &topic, &mut inspection) {
                        inspection.problems.push(error.to_string());
                    }
                    inspection.warnings.extend(list_differences(&spec, &topic));
                    let owner = spec.writer.filter(|_| spec.purpose == TopicPurpose::Faults);
                    inspection.warnings.extend(owner.and_then(|stage| describe_retention_change(stage, &topic)));
                    inspection.topics.push(spec.name);
                }
                Ok(None) if spec.purpose == TopicPurpose::Retired => {}
                Ok(None) if spec.purpose == TopicPurpose::Replay => inspection.warnings.extend(
                    (!topology.creates_topics())
                        .then(|| format!("`faults replay` will need the topic \"{}\"", spec.name)),
                ),
                Ok(None) if spec.purpose != TopicPurpose::Input && topology.creates_topics() => {
                    inspection.to_make.push(spec.name)
                }
                Ok(None) => {}
                Err(error) => inspection.problems.push(error.to_string()),
            }
        }
        inspection.problems.extend(self.refuse_missing(None).err().map(|error| error.to_string()));
        let compacted: Vec<_> = self.known.values().filter(|it| it.compacted).map(|it| it.name.as_str()).collect();
        inspection.warnings.extend(list_retry_warnings(topology, &compacted));
        for stage in &topology.stages {
            if let Err(error) = self.inspect_patterns(stage, &mut inspection) {
                inspection.problems.push(error.to_string());
            }
            let backlog = self.count_backlog(stage).map_err(|error| inspection.problems.push(error.to_string())).ok();
            inspection.stages.push(StageBacklog { name: stage.name.clone(), backlog });
        }
        inspection.problems.extend(self.check_renames(&table).err().map(|error| error.to_string()));
        for stage in &topology.stages {
            inspection.problems.extend(self.check_state(&table, stage).err().map(|error| error.to_string()));
        }
        if let Some(ControlTopic { topic, .. }) = &control {
            // Counting the backlogs has tested each stage's own group.
            let groups = topology.stages.iter().filter(|stage| self.plan.uses_returns_group(stage));
            let errors =
                groups.map(Stage::returns_group).filter_map(|group| self.broker.fetch_committed(&group, topic).err());
            inspection.problems.extend(errors.map(|error| error.to_string()));
        }
        // Taking an id that nothing else uses shows that transactions are allowed.
        let id = format!("{}check", self.plan.transactional_id_prefix());
        inspection
            .problems
            .extend(self.broker.open_producer(&ProducerConfig::new(id, [])).err().map(|error| error.to_string()));
        let mut seen = std::collections::HashSet::new();
        inspection.problems.retain(|problem| seen.insert(problem.clone()));
        Ok(inspection)
    }

    fn inspect_topic(&mut self, spec: &TopicSpec<'_>, topic: &Topic, inspection: &mut ClusterInspection) -> Result<()> {
        let TopicAudit { unsafe_settings, missing_acls } = self.audit_topic(spec)?.unwrap_or_default();
        if unsafe_settings.is_none() && spec.is_redelivery() {
            inspection.warnings.extend(self.list_redelivery_warnings(spec, topic)?);
        }
        inspection.problems.extend(unsafe_settings.into_iter().chain(missing_acls));
        Ok(())
    }

    fn inspect_patterns(&mut self, stage: &Stage, inspection: &mut ClusterInspection) -> Result<()> {
        let topics = list_input_topics(self.broker, stage)?;
        let warning = describe_unmatched_patterns(stage, &topics);
        inspection.warnings.extend(warning.map(|warning| format!("{} \"{}\": {warning}", stage.role, stage.name)));
        for name in topics.into_iter().filter(|name| stage.reads_by_pattern(name)) {
            let spec = TopicSpec { name, purpose: TopicPurpose::Input, writer: None, declared: None };
            inspection.problems.extend(self.audit_topic(&spec)?.and_then(|audit| audit.missing_acls));
            inspection.topics.extend((!inspection.topics.contains(&spec.name)).then_some(spec.name));
        }
        Ok(())
    }

    /// Fails as `run` would, if the stage cannot continue with its state.
    fn check_state(&self, table: &ControlTable, stage: &Stage) -> Result<()> {
        table.get::<StateRegistration>(&stage.id)?.unwrap_or_default().reconcile(self.broker, stage).map(drop)
    }

    /// Fails as `run` would, if a stage seems to have been renamed.
    fn check_renames(&self, table: &ControlTable) -> Result<()> {
        let (topology, removed) = (self.plan.topology, list_removed_stages(table, self.plan.topology)?);
        let has_inputs = |stage: &&Stage| stage.iter_streams().all(|input| self.known.contains_key(&input.topic));
        topology
            .stages
            .iter()
            .filter(has_inputs)
            .try_for_each(|stage| compute_registration(self.broker, table, &removed, stage).map(drop))
    }

    fn count_backlog(&self, stage: &Stage) -> Result<u64> {
        let mut total = 0;
        let is_stream =
            |topic: &&Topic| stage.find_input(&topic.name).is_some() && !stage.is_repartition_topic(&topic.name);
        for topic in self.known.values().filter(is_stream) {
            let (committed, starts) = (
                self.broker.fetch_committed_offsets(&stage.group, topic)?,
                find_start_offsets(self.broker, topic, stage.start)?,
            );
            let ends = find_start_offsets(self.broker, topic, stage.end.map_or(Start::Latest, Start::Time))?;
            for ((next, start), end) in committed.into_iter().zip(starts).zip(ends) {
                total += next.unwrap_or(start).distance_to(end);
            }
        }
        Ok(total)
    }
}
