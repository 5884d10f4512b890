//! The settings that each of a topology's own topics must have for no record or state to be lost.

use catchment_broker::{Error, Result as BrokerResult};
use catchment_envelope::FaultWriter;
use catchment_plan::{Source, Stage};
use catchment_record::Topic;

use super::provisioner::Provisioner;
use super::topics::{FAULT_RETENTION_MS, HOUR_MS, TopicPurpose, TopicSpec};

/// Below these, faults would expire before anyone could look at them.
const MIN_FAULT_RETENTION_MS: i64 = HOUR_MS;
const MIN_FAULT_RETENTION_BYTES: i64 = 100 << 20;
/// Kafka's default, and the time for which it keeps the offsets of a stage that is down.
const MIN_REDELIVERY_RETENTION_MS: i64 = 7 * 24 * HOUR_MS;
/// Every version of Kafka accepts this much by default, and the largest control row fits in it.
const MIN_RECORD_BYTES: usize = 1_000_000;

/// The unsafe settings of one topic, each as a reason and the `key=value` that fixes it.
#[derive(Default)]
struct Violations(Vec<(String, String)>);

impl Violations {
    fn add(&mut self, reason: impl Into<String>, key: &str, value: impl ToString) {
        self.0.push((reason.into(), format!("{key}={}", value.to_string())));
    }

    fn into_result(self, topic: &Topic, consequence: &str) -> Result<(), String> {
        let (name, (reasons, settings)): (_, (Vec<_>, Vec<_>)) = (&topic.name, self.0.into_iter().unzip());
        if reasons.is_empty() {
            return Ok(());
        }
        Err(format!(
            "topic \"{name}\" {consequence}: {}. Fix it with `kafka-configs.sh --bootstrap-server BROKERS --alter --topic \
             {name} --add-config {}`",
            reasons.join("; "),
            settings.join(",")
        ))
    }
}

/// Fails if `topic` would lose the faults of a stage with this `source`.
pub fn check_fault_topic(topic: &Topic, source: Option<&Source>) -> Result<(), String> {
    let mut violations = Violations::default();
    if topic.compacted {
        violations.add("it is compacted, so it keeps only the last fault of each key", "cleanup.policy", "delete");
    }
    if topic.retention_ms.is_some_and(|age| age < MIN_FAULT_RETENTION_MS) {
        violations.add("it keeps records for under an hour", "retention.ms", FAULT_RETENTION_MS);
    }
    if topic.retention_bytes.is_some_and(|bytes| bytes < MIN_FAULT_RETENTION_BYTES) {
        violations.add("it keeps under 100 MiB of each partition", "retention.bytes", -1);
    }
    // A source's record cannot be fetched again, so its fault must never shrink to a reference.
    let min_bytes = source.map_or(FaultWriter::MIN_LIMIT, |source| FaultWriter::limit_for(source.max_record_bytes()));
    if topic.max_record_bytes < min_bytes {
        let reason = match source.map(Source::generator) {
            None => "it is too small for an envelope",
            Some(Some(_)) => "it is too small for the largest generated record",
            Some(None) => "it is too small for the largest request, unless you lower max_body_bytes",
        };
        violations.add(reason, "max.message.bytes", min_bytes);
    }
    violations.into_result(topic, "would lose faults")
}

/// For the control topic and a generator's progress.
fn check_state_topic(topic: &Topic) -> Result<(), String> {
    if topic.partitions > 1 {
        let name = &topic.name;
        return Err(format!("topic \"{name}\" must have one partition, to keep its rows in order; create it with one"));
    }
    let mut violations = Violations::default();
    if topic.retention_ms.is_some() || topic.retention_bytes.is_some() {
        violations.add("it deletes old rows", "cleanup.policy", "compact");
    }
    if topic.max_record_bytes < MIN_RECORD_BYTES {
        violations.add("it is too small for the largest row", "max.message.bytes", Topic::DEFAULT_MAX_RECORD_BYTES);
    }
    violations.into_result(topic, "would forget its state")
}

/// For a changelog, which must keep each key's last record, and a repartition topic, which must keep every unread one.
fn check_keyed_step_topic(topic: &Topic, is_changelog: bool) -> Result<(), String> {
    let mut violations = Violations::default();
    if topic.compacted && !is_changelog {
        violations.add("it is compacted", "cleanup.policy", "delete");
    }
    if topic.retention_ms.is_some() {
        violations.add("it deletes old records", "retention.ms", -1);
    }
    if topic.retention_bytes.is_some() {
        violations.add("it deletes records past retention.bytes", "retention.bytes", -1);
    }
    if topic.max_record_bytes < MIN_RECORD_BYTES {
        violations.add("it is too small for the largest value", "max.message.bytes", Topic::DEFAULT_MAX_RECORD_BYTES);
    }
    violations.into_result(topic, if is_changelog { "would lose state" } else { "would lose records" })
}

/// What is wrong with one topic.
#[derive(Default)]
pub struct TopicAudit {
    /// Why `run` refuses its settings.
    pub unsafe_settings: Option<String>,
    /// What `run` needs to do on it, and may not.
    pub missing_acls: Option<String>,
}

impl Provisioner<'_> {
    /// Fails with [`Error::Fatal`] if the settings of `topic` are unreadable, or would lose records or state.
    pub(super) fn check_topic(&mut self, spec: &TopicSpec<'_>, topic: &Topic) -> BrokerResult<()> {
        if spec.is_written() {
            Error::require_settings(topic).map_err(|error| Error::Fatal(error.to_string()))?;
        }
        match (spec.purpose, spec.writer) {
            (TopicPurpose::State, _) => check_state_topic(topic),
            (TopicPurpose::Changelog, _) => check_keyed_step_topic(topic, true),
            (TopicPurpose::Repartition, _) => check_keyed_step_topic(topic, false),
            (TopicPurpose::Faults, Some(stage)) => check_fault_topic(topic, stage.source.as_ref()),
            (_, Some(stage)) if spec.is_redelivery() => {
                self.list_redelivery_violations(spec, stage, topic)?.into_result(topic, "would lose records")
            }
            _ => Ok(()),
        }
        .map_err(Error::Fatal)
    }

    fn list_redelivery_violations(
        &mut self,
        spec: &TopicSpec<'_>,
        stage: &Stage,
        topic: &Topic,
    ) -> BrokerResult<Violations> {
        let mut violations = Violations::default();
        if topic.compacted {
            violations.add("it is compacted", "cleanup.policy", "delete");
        }
        let delay = (1..).zip(&stage.retry_delays).find(|(level, _)| stage.retry_topic(*level) == topic.name);
        let min_retention_ms =
            delay.map_or(0, |(_, delay)| 2 * delay.as_millis() as i64).max(MIN_REDELIVERY_RETENTION_MS);
        // Without the policy `delete` no retention applies, but the topic's value does once that is set.
        if topic.compacted || topic.retention_ms.is_some_and(|age| age < min_retention_ms) {
            violations.add("its records can expire before they are read", "retention.ms", -1);
        }
        if topic.retention_bytes.is_some() {
            violations.add("a backlog over retention.bytes is deleted unread", "retention.bytes", -1);
        }
        if topic.max_record_bytes < MIN_RECORD_BYTES {
            let inputs = self.list_input_sizes(spec)?;
            let required_bytes = spec.get_max_record_bytes(&inputs);
            if topic.max_record_bytes < spec.get_max_input_bytes(&inputs) {
                violations.add("it is too small for the stage's records", "max.message.bytes", required_bytes);
            }
        }
        Ok(violations)
    }

    /// Audits one of the plan's topics, and creates nothing. Returns `None` if it does not exist.
    pub fn audit_topic(&mut self, spec: &TopicSpec<'_>) -> BrokerResult<Option<TopicAudit>> {
        let Some(topic) = self.find_topic(&spec.name)? else { return Ok(None) };
        let unsafe_settings = match self.check_topic(spec, &topic) {
            Ok(()) => None,
            Err(Error::Fatal(reason)) if topic.has_settings => Some(reason),
            Err(error) => return Err(error),
        };
        let ([required, ..], denied) = (self.plan.list_operations(spec), self.broker.list_denied_operations(&topic)?);
        let missing: Vec<_> = required.iter().filter(|it| denied.contains(it)).map(|it| format!("{it:?}")).collect();
        let missing_acls = (!missing.is_empty())
            .then(|| format!("{} on topic \"{}\" {}", missing.join(" and "), topic.name, Error::DENIED));
        Ok(Some(TopicAudit { unsafe_settings, missing_acls }))
    }

    /// Warns of settings of a retry or replay topic that `run` accepts, although they can affect records.
    pub(super) fn list_redelivery_warnings(
        &mut self,
        spec: &TopicSpec<'_>,
        topic: &Topic,
    ) -> BrokerResult<Option<String>> {
        let (mut violations, inputs) = (Violations::default(), self.list_input_sizes(spec)?);
        if topic.retention_ms.is_some() {
            violations.add("its records expire if the stage is down for longer than retention.ms", "retention.ms", -1);
        }
        if topic.max_record_bytes < spec.get_max_input_bytes(&inputs) {
            let reason = "the largest inputs do not fit in it, and stay faults";
            violations.add(reason, "max.message.bytes", spec.get_max_record_bytes(&inputs));
        }
        Ok(violations.into_result(topic, "has a limit").err())
    }
}
