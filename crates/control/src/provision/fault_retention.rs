//! Gives each fault topic the retention that its stage states.

use std::time::Duration;

use catchment_broker::{Error, Result};
use catchment_plan::Stage;
use catchment_record::Topic;

use super::provisioner::Provisioner;
use super::topics::list_retention_settings;

/// The stage's `fault_retention`, if it has one and its fault `topic` has another.
fn find_change(stage: &Stage, topic: &Topic) -> Option<Duration> {
    let is_current = |retention: &Duration| topic.retention_ms.is_some_and(|ms| ms as u128 == retention.as_millis());
    stage.fault_retention.filter(|retention| topic.has_settings && !is_current(retention))
}

/// What `run` would do to the fault `topic` of `stage`.
pub(super) fn describe_retention_change(stage: &Stage, topic: &Topic) -> Option<String> {
    let (new_ms, old_ms) = (find_change(stage, topic)?.as_millis(), topic.retention_ms.unwrap_or(-1));
    let is_shorter = topic.retention_ms.is_none_or(|old_ms| new_ms < old_ms as u128);
    let consequence = if is_shorter { ", which deletes the older faults, open ones too" } else { "" };
    Some(format!(
        "`fault_retention` changes retention.ms of topic \"{}\" from {old_ms} to {new_ms}{consequence}",
        topic.name
    ))
}

impl Provisioner<'_> {
    /// Changes each existing fault topic whose retention differs from its stage's `fault_retention`.
    pub fn apply_fault_retention(&mut self) -> Result<()> {
        let topology = self.plan.topology;
        for stage in topology.stages.iter().filter(|stage| stage.fault_retention.is_some()) {
            let Some(mut topic) = self.find_topic(&stage.fault_topic)? else { continue };
            let Some(retention) = find_change(stage, &topic) else { continue };
            let (name, [(key, retention_ms), (segment_key, segment_ms)]) =
                (&stage.fault_topic, list_retention_settings(retention));
            let result = match topology.creates_topics() {
                true => self.broker.set_topic_config(name, key, &retention_ms.to_string()).map_err(|it| it.to_string()),
                false => Err("kafka.create_topics is false".to_owned()),
            };
            result.map_err(|reason| {
                Error::Fatal(format!(
                    "topic \"{name}\" does not have the `fault_retention` of {} \"{}\": {reason}. Fix it with \
                     `kafka-configs.sh --bootstrap-server BROKERS --alter --topic {name} --add-config \
                     {key}={retention_ms},{segment_key}={segment_ms}`",
                    stage.role, stage.name
                ))
            })?;
            describe_retention_change(stage, &topic).inspect(|change| tracing::warn!("{change}"));
            // Some managed services refuse this setting.
            if let Err(error) = self.broker.set_topic_config(name, segment_key, &segment_ms.to_string()) {
                tracing::warn!("{error}, so its faults may outlast `fault_retention` by the age of a segment");
            }
            topic.retention_ms = Some(retention_ms);
            self.known.insert(name.clone(), topic);
        }
        Ok(())
    }
}
