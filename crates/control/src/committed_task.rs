//! What the metadata of a task's committed offset says of its retries and replays.

use catchment_broker::{Broker, CommittedOffset, Result};
use catchment_plan::Stage;
use catchment_record::{LeaderEpoch, Offset, Partition, Topic, TopicId};

use crate::inputs::describe_inputs;

const DROPPED_PREFIX: &str = "dropped=";

/// A task's position in one topic.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RedeliveryPosition {
    pub next: Offset,
    /// How many of its retries lie from there on. It tells what is lost if the topic is deleted.
    pub waiting_count: i64,
    pub leader_epoch: Option<LeaderEpoch>,
}

/// A task, with what the group has committed for it.
pub struct CommittedTask {
    pub topic: String,
    pub partition: Partition,
    pub committed: Option<CommittedOffset>,
}

/// One word of the offset metadata.
pub(crate) struct PositionWord {
    pub position: RedeliveryPosition,
    pub epoch: i64,
    pub topic_id: TopicId,
}

impl CommittedTask {
    /// The tasks that `group` has on `topic`.
    pub(crate) fn fetch(broker: &dyn Broker, group: &str, topic: &Topic) -> Result<Vec<Self>> {
        let offsets = (0..).map(Partition).zip(broker.fetch_committed(group, topic)?);
        Ok(offsets.map(|(partition, committed)| Self { topic: topic.name.clone(), partition, committed }).collect())
    }

    pub(crate) fn get_id(&self) -> (&str, Partition) {
        (&self.topic, self.partition)
    }

    /// The word of the offset metadata for [`Self::get_dropped_count`].
    pub fn encode_dropped_count(count: u64) -> Option<String> {
        (count > 0).then(|| format!("{DROPPED_PREFIX}{count}"))
    }

    /// How many replayed records its steps have dropped since its offset was last reset.
    pub fn get_dropped_count(&self) -> u64 {
        let mut words = self.committed.iter().flat_map(|committed| committed.metadata.split(' '));
        words.find_map(|word| word.strip_prefix(DROPPED_PREFIX)?.parse().ok()).unwrap_or(0)
    }

    /// Its position in the topic whose name ends in `short_name`, under any epoch and topic id.
    pub(crate) fn find_word(&self, short_name: &str) -> Option<PositionWord> {
        let mut words = self.committed.as_ref()?.metadata.split(' ');
        let (offset, rest) =
            words.find_map(|word| word.strip_prefix(short_name)?.strip_prefix('='))?.split_once('@')?;
        let [epoch, topic_id, waiting_count, leader_epoch] = rest.split(':').collect::<Vec<_>>()[..] else {
            return None;
        };
        let position = RedeliveryPosition {
            next: Offset(offset.parse().ok()?),
            waiting_count: waiting_count.parse().ok()?,
            leader_epoch: leader_epoch.parse().ok().map(LeaderEpoch),
        };
        Some(PositionWord { position, epoch: epoch.parse().ok()?, topic_id: topic_id.parse().ok()? })
    }
}

pub(crate) fn get_short_name<'n>(stage: &Stage, topic_name: &'n str) -> &'n str {
    &topic_name[stage.group.len() + 1..]
}

/// The tasks that `group` has on `topics`, once its open transactions have ended.
pub(crate) fn fetch_stable_tasks(broker: &dyn Broker, group: &str, topics: &[Topic]) -> Result<Vec<CommittedTask>> {
    let mut tasks = Vec::new();
    for topic in topics {
        broker.fetch_stable_offsets(group, topic)?;
        tasks.extend(CommittedTask::fetch(broker, group, topic)?);
    }
    Ok(tasks)
}

pub(crate) fn fetch_input_tasks(broker: &dyn Broker, stage: &Stage) -> Result<Vec<CommittedTask>> {
    fetch_stable_tasks(broker, &stage.group, &describe_inputs(broker, stage)?)
}

/// Why the stage must stop, now that its topic `name` with `deleted_id` is gone.
pub(crate) fn describe_lost_retries(
    broker: &dyn Broker,
    stage: &Stage,
    name: &str,
    deleted_id: TopicId,
) -> Result<Option<String>> {
    if name == stage.replay_topic() {
        return Ok(None);
    }
    let count_waiting = |task: &CommittedTask| {
        let word = task.find_word(get_short_name(stage, name))?;
        Some(if word.topic_id == deleted_id { word.position.waiting_count } else { 0 })
    };
    let counts: Vec<_> = fetch_input_tasks(broker, stage)?.iter().map(count_waiting).collect();
    let is_known = stage.source.is_none() && !counts.contains(&None);
    let is_in_use = (1..=stage.retry_delays.len()).any(|number| stage.retry_topic(number) == name);
    Ok(match counts.into_iter().flatten().sum::<i64>() {
        // A topic that has left `retry.delays` is meant to be deleted once it is empty.
        0 if is_known || !is_in_use => None,
        0 => Some(format!("topic \"{name}\" was deleted, and any retries that waited there are lost")),
        count => Some(format!("topic \"{name}\" was deleted, and the retries that waited there are lost: {count}")),
    })
}
