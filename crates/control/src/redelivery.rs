//! Which retry and replay topics a stage has, and how their partitions are used.

use std::collections::BTreeMap;
use std::ops::Range;

use catchment_broker::{Broker, Error, Result};
use catchment_plan::Stage;
use catchment_record::{Offset, Partition, Topic, TopicId, now_ms};
use catchment_task::RedeliveryTopic;
use serde::{Deserialize, Serialize};

use crate::committed_task::describe_lost_retries;
use crate::pass::PassProgress;
use crate::position_rows::record_settled;
use crate::rows::{Heartbeat, Registration, Replayed};
use crate::table::{ControlTable, ControlTopic, Row};

/// How one retry or replay topic is used. It is named by the topic.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct TopicLayout {
    partition_count: usize,
    /// Positions that were committed under another epoch are ignored.
    pub epoch: i64,
    /// Version 0.1 settled the records before these offsets. `None` until a node has looked them up.
    start_offsets: Option<Vec<i64>>,
    /// The former inputs whose tasks have committed no position under this epoch.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    absent_inputs: Vec<String>,
    #[serde(default)]
    topic_id: TopicId,
    /// The faults that were replayed from these offsets on have a record of where they lie, and so can be reopened.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tracked_offsets: Option<Vec<i64>>,
    /// Says that an earlier topic of this name was deleted with retries in it. It stops the stage.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub loss: Option<String>,
}

impl TopicLayout {
    fn applies_to(&self, topic: &Topic) -> bool {
        !self.topic_id.conflicts_with(topic.id) && self.partition_count <= topic.partitions
    }

    pub fn without_loss(self) -> Self {
        Self { loss: None, ..self }
    }

    /// The layout that follows this one, whose topic `name` has been deleted.
    fn replace(&self, broker: &dyn Broker, stage: &Stage, name: &str, partition_count: usize) -> Result<Self> {
        let loss = match &self.loss {
            None if self.topic_id.is_known() => describe_lost_retries(broker, stage, name, self.topic_id)?,
            loss => loss.clone(),
        };
        Ok(Self { partition_count, epoch: now_ms(), start_offsets: Some(Vec::new()), loss, ..Self::default() })
    }
}

impl Row for TopicLayout {
    const PREFIX: &str = "layout";
}

/// Keeps version 0.1 from starting once tasks read a stage's retry or replay topics, since it would settle their
/// records again. That version reads every `stage/` row as a registration, and quotes this text when it fails.
#[derive(Serialize, Deserialize)]
struct VersionLock(String);

impl Row for VersionLock {
    const PREFIX: &str = Registration::PREFIX;
}

fn get_lock_name(stage: &Stage) -> String {
    format!("{}/version", stage.id)
}

/// Fixes how many partitions of a retry or replay topic are used, unless that is known. `is_new` says that the topic
/// has just been created.
pub fn pin_redelivery_topic(
    control: &ControlTopic<'_>,
    table: &ControlTable,
    stage: &Stage,
    topic: &Topic,
    is_new: bool,
) -> Result<RedeliveryTopic> {
    let previous = table.get::<TopicLayout>(&topic.name)?;
    let mut layout = match &previous {
        Some(layout) if layout.applies_to(topic) && (!is_new || layout.topic_id.is_known()) => layout.clone(),
        Some(layout) => layout.replace(control.broker, stage, &topic.name, topic.partitions)?,
        None => {
            // During a rolling upgrade, version 0.1 may still settle records of a topic that is created now.
            let is_legacy = table.get::<Registration>(&stage.id)?.is_some_and(|it| !it.has_only_task_offsets);
            let start_offsets = (is_new && !is_legacy).then(Vec::new);
            TopicLayout { partition_count: topic.partitions, start_offsets, ..TopicLayout::default() }
        }
    };
    if layout.tracked_offsets.is_none() {
        let retained = control.broker.list_offsets(topic)?;
        record_settled(control, topic, retained.iter().map(|range| range.start))?;
        layout.tracked_offsets = Some(retained.iter().map(|range| range.end.0).collect());
    }
    layout.topic_id = topic.id;
    if previous.as_ref() != Some(&layout) {
        control.set_row(&topic.name, Some(&layout))?;
    }
    Ok(RedeliveryTopic { topic: topic.clone(), partition_count: layout.partition_count, retry_index: None })
}

/// What the control topic says of a stage's retry and replay topics, including retry topics that have left the file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RedeliveryConfig {
    /// Each topic's name and `retry_index`.
    topics: Vec<(String, Option<usize>, Option<TopicLayout>)>,
    /// Whether version 0.1 may have committed offsets on them in its own group.
    has_legacy_group: bool,
    is_locked: bool,
    /// Whether the stage has read any input again after a seek.
    pub has_passes: bool,
    /// Whether version 0.1 runs the stage, if that has a source. It would take a checkpoint for a record.
    pub has_legacy_reader: bool,
}

impl RedeliveryConfig {
    pub fn read(table: &ControlTable, stage: &Stage) -> Result<Self> {
        let registration: Registration = table.get(&stage.id)?.unwrap_or_default();
        let retry_count = registration.retry_topics.max(stage.retry_delays.len());
        let retries = (0..retry_count).map(|index| (stage.retry_topic(index + 1), Some(index)));
        let replay = table.get::<Replayed>(&stage.id)?.map(|_| (stage.replay_topic(), None));
        let add_layout = |(name, retry_index): (String, _)| table.get(&name).map(|layout| (name, retry_index, layout));
        let is_legacy_reader = |node: &Heartbeat| !node.has_tasks && node.stages.contains_key(&stage.id);
        Ok(Self {
            has_legacy_reader: stage.source.is_some() && Heartbeat::list_live(table)?.iter().any(is_legacy_reader),
            topics: retries.chain(replay).map(add_layout).collect::<Result<_>>()?,
            has_legacy_group: !registration.has_only_task_offsets,
            is_locked: table.get::<VersionLock>(&get_lock_name(stage))?.is_some(),
            has_passes: table.list_names::<PassProgress>(&format!("{}/", stage.id)).next().is_some(),
        })
    }

    pub fn is_empty(&self) -> bool {
        self.topics.is_empty()
    }

    #[must_use]
    pub(crate) fn without_retry_topics(mut self) -> Self {
        self.topics.retain(|(_, retry_index, _)| retry_index.is_none());
        self
    }

    /// The retry topics that were deleted with records in them, until `resume --skip` accepts that. Each has its cause.
    pub(crate) fn list_losses(&self) -> impl Iterator<Item = (&str, &str)> {
        self.topics.iter().filter_map(|(name, _, layout)| Some((name.as_str(), layout.as_ref()?.loss.as_deref()?)))
    }

    /// Whether a worker that started with `layout` must restart.
    pub fn invalidates(&self, started_with: &Self, layout: &RedeliveryLayout) -> bool {
        let get_current = |name: &str| layout.topics.iter().zip(&layout.layouts).find(|(it, _)| it.topic.name == name);
        self.topics.len() != started_with.topics.len()
            || (self.has_legacy_reader != started_with.has_legacy_reader && !self.is_empty())
            || self.topics.iter().zip(&started_with.topics).any(|((name, _, now), (_, _, before))| {
                now != before && now.as_ref().map(|it| it.epoch) != get_current(name).map(|(_, layout)| layout.epoch)
            })
    }

    /// Describes the topics. One that is missing holds no records, and is left out unless a retry delay needs it.
    pub fn resolve(&self, broker: &dyn Broker, stage: &Stage) -> Result<RedeliveryLayout> {
        let mut resolved = RedeliveryLayout {
            topics: Vec::new(),
            layouts: Vec::new(),
            prefix_length: stage.group.len() + 1,
            has_source: stage.source.is_some(),
        };
        for (name, retry_index, layout) in &self.topics {
            let topic = match broker.describe_topic(name)? {
                Some(topic) => topic,
                None if retry_index.is_some_and(|index| index < stage.retry_delays.len()) => {
                    return Err(Error::topic_deleted(name));
                }
                None => continue,
            };
            let default = || TopicLayout { partition_count: topic.partitions, ..TopicLayout::default() };
            let mut layout = layout.clone().unwrap_or_else(default);
            if !layout.applies_to(&topic) {
                (layout.partition_count, layout.start_offsets) = (topic.partitions, Some(Vec::new()));
            }
            let partition_count = layout.partition_count;
            resolved.topics.push(RedeliveryTopic { topic, partition_count, retry_index: *retry_index });
            resolved.layouts.push(layout);
        }
        Ok(resolved)
    }

    /// [`Self::resolve`] for a worker, which also replaces the layouts of deleted topics, and takes the topics over from
    /// version 0.1.
    pub fn take_over(&self, control: &ControlTopic<'_>, stage: &Stage) -> Result<RedeliveryLayout> {
        let mut resolved = self.resolve(control.broker, stage)?;
        if self.list_deleted_topics(&resolved).next().is_some() {
            return Self::replace_layouts(control, stage)?.take_over(control, stage);
        }
        if let Some((_, loss)) = self.list_losses().next() {
            return Err(Error::Fatal(format!("{loss}; `catchment resume --skip` accepts that")));
        }
        if self.has_legacy_reader || resolved.topics.is_empty() {
            return Ok(resolved);
        }
        if !self.is_locked {
            let reason =
                format!("the retry and replay topics of {} \"{}\" need Catchment 0.2 or later", stage.role, stage.name);
            control.set_row(&get_lock_name(stage), Some(&VersionLock(reason)))?;
        }
        if stage.source.is_some() {
            return Ok(resolved);
        }
        let unknown =
            resolved.topics.iter().zip(&mut resolved.layouts).filter(|(_, layout)| layout.start_offsets.is_none());
        for (RedeliveryTopic { topic, .. }, layout) in unknown {
            let offsets = if self.has_legacy_group { fetch_legacy_offsets(control, stage, topic)? } else { Vec::new() };
            layout.start_offsets = Some(offsets);
            control.set_row(&topic.name, Some(&*layout))?;
        }
        Ok(resolved)
    }

    /// The layouts whose topic has been deleted, each with its name and the topic that has that name now.
    fn list_deleted_topics<'a>(
        &'a self,
        resolved: &'a RedeliveryLayout,
    ) -> impl Iterator<Item = (&'a str, &'a TopicLayout, Option<&'a Topic>)> {
        self.topics.iter().filter_map(|(name, _, layout)| {
            let (layout, topic) = (layout.as_ref()?, resolved.find_topic(name).map(|it| &resolved.topics[it].topic));
            let is_deleted = topic.map_or(layout.topic_id.is_known(), |topic| !layout.applies_to(topic));
            is_deleted.then_some((name.as_str(), layout, topic))
        })
    }

    /// Returns the result, since the node's copy of the control topic lags behind.
    fn replace_layouts(control: &ControlTopic<'_>, stage: &Stage) -> Result<Self> {
        let mut table = control.read_uncommitted_table()?;
        let config = Self::read(&table, stage)?;
        for (name, layout, topic) in config.list_deleted_topics(&config.resolve(control.broker, stage)?) {
            match topic {
                Some(topic) => _ = pin_redelivery_topic(control, &table, stage, topic, false)?,
                // No topic has this many partitions, so the next one of this name gets a layout of its own.
                None => {
                    control.set_row(name, Some(&layout.replace(control.broker, stage, name, i32::MAX as usize)?))?
                }
            }
        }
        control.update_table(&mut table)?;
        Self::read(&table, stage)
    }
}

/// The final offsets of the group in which version 0.1 read `topic`.
fn fetch_legacy_offsets(control: &ControlTopic<'_>, stage: &Stage, topic: &Topic) -> Result<Vec<i64>> {
    let group = stage.returns_group();
    // The broker accepts this commit only while the group is empty. It is on another topic, so it overwrites nothing.
    if !control.broker.alter_group_offsets(&group, &control.topic, &[Some(Offset(0))])? {
        return Err(Error::Unavailable(format!("a node of version 0.1 is still a member of group \"{group}\"")));
    }
    Ok(control
        .broker
        .fetch_stable_offsets(&group, topic)?
        .into_iter()
        .map(|offset| offset.unwrap_or_default().0)
        .collect())
}

/// A stage's retry and replay topics as they are now.
#[derive(Clone, Debug)]
pub struct RedeliveryLayout {
    pub topics: Vec<RedeliveryTopic>,
    pub(crate) layouts: Vec<TopicLayout>,
    /// The length of what all their names begin with.
    pub(crate) prefix_length: usize,
    /// A stage with a source has no input partitions, and reads these topics as the inputs of a group of their own.
    pub(crate) has_source: bool,
}

impl RedeliveryLayout {
    /// The index of the topic `name`.
    pub fn find_topic(&self, name: &str) -> Option<usize> {
        self.topics.iter().position(|redelivery| redelivery.topic.name == name)
    }

    /// Version 0.1 settled the records of this partition of the `index`th topic before the returned offset.
    pub(crate) fn get_legacy_offset(&self, index: usize, partition: Partition) -> Offset {
        Offset(self.layouts[index].start_offsets.iter().flatten().nth(partition.index()).copied().unwrap_or(0))
    }

    /// The offsets of the `index`th topic that version 0.1 had not settled, and that are not deleted.
    pub(crate) fn list_live_offsets(&self, broker: &dyn Broker, index: usize) -> Result<Vec<Range<Offset>>> {
        let mut ranges = broker.list_offsets(&self.topics[index].topic)?;
        for (range, partition) in ranges.iter_mut().zip((0..).map(Partition)) {
            range.start = self.get_legacy_offset(index, partition).clamp(range.start, range.end);
        }
        Ok(ranges)
    }

    /// For each topic and partition: from the first offset that some task has yet to commit, to the high watermark.
    pub fn list_unsettled(&self, broker: &dyn Broker, stage: &Stage) -> Result<Vec<Vec<Range<Offset>>>> {
        let mut unsettled =
            (0..self.topics.len()).map(|index| self.list_live_offsets(broker, index)).collect::<Result<Vec<_>>>()?;
        if unsettled.iter().flatten().all(Range::is_empty) {
            return Ok(unsettled);
        }
        let mut positions: Vec<BTreeMap<Partition, Offset>> = vec![BTreeMap::new(); self.topics.len()];
        let tasks = self.list_tasks(broker, stage)?;
        for (index, positions) in positions.iter_mut().enumerate() {
            for task in tasks.iter().filter(|task| self.is_reader(index, task)) {
                let position = self.decode_position(index, task).unwrap_or_default().next;
                let lowest = positions.entry(self.get_partition(index, task)).or_insert(position);
                *lowest = position.min(*lowest);
            }
        }
        for ((ranges, positions), redelivery) in unsettled.iter_mut().zip(positions).zip(&self.topics) {
            for (partition, range) in (0..).map(Partition).zip(ranges) {
                // A position past the range is either more recent than it, or was left by a truncation.
                if let Some(&next) = positions.get(&partition).filter(|next| **next > range.end)
                    && let Some(current) = broker.list_offsets(&redelivery.topic)?.into_iter().nth(partition.index())
                    && next > current.end
                {
                    return Err(Error::out_of_range(&redelivery.topic.name, partition, next, current));
                }
                range.start = positions.get(&partition).map_or(range.end, |next| range.start.max(*next).min(range.end));
            }
        }
        Ok(unsettled)
    }

    /// [`Self::list_unsettled`] for the topic `name`. `None` if that is none of these topics.
    pub fn find_unsettled(&self, broker: &dyn Broker, stage: &Stage, name: &str) -> Result<Option<Vec<Range<Offset>>>> {
        self.find_topic(name).map(|index| Ok(self.list_unsettled(broker, stage)?.swap_remove(index))).transpose()
    }

    pub fn count_lag(&self, broker: &dyn Broker, stage: &Stage) -> Result<u64> {
        Ok(self.list_unsettled(broker, stage)?.iter().flatten().map(|range| range.start.distance_to(range.end)).sum())
    }

    /// Call it before deleting records. A former input's tasks have left positions that the deletion may pass, so the
    /// epoch changes when an input becomes absent. Returns whether any row changed.
    pub(crate) fn record_absent_inputs(&self, control: &ControlTopic<'_>, absent_inputs: &[String]) -> Result<bool> {
        let mut has_changed = false;
        for (redelivery, layout) in
            self.topics.iter().zip(&self.layouts).filter(|(_, it)| it.absent_inputs != absent_inputs)
        {
            let is_known = absent_inputs.iter().all(|input| layout.absent_inputs.contains(input));
            let (epoch, absent_inputs) = (if is_known { layout.epoch } else { now_ms() }, absent_inputs.to_vec());
            control.set_row(&redelivery.topic.name, Some(&TopicLayout { epoch, absent_inputs, ..layout.clone() }))?;
            has_changed = true;
        }
        Ok(has_changed)
    }

    /// Has every task find its position in the `index`th topic from the checkpoints that are left.
    pub(crate) fn bump_epoch(&self, control: &ControlTopic<'_>, index: usize) -> Result<()> {
        control.set_row(
            &self.topics[index].topic.name,
            Some(&TopicLayout { epoch: now_ms(), ..self.layouts[index].clone() }),
        )
    }

    /// Whether `replay` has recorded where each record lies in `partition` of the topic `name`, from `offset` on.
    pub fn can_reopen_faults(&self, name: &str, partition: Partition, offset: Offset) -> bool {
        let index = self.find_topic(name).filter(|index| self.topics[*index].retry_index.is_none());
        let tracked = index.and_then(|index| self.layouts[index].tracked_offsets.as_ref());
        tracked.is_some_and(|offsets| offsets.get(partition.index()).is_none_or(|first| offset.0 >= *first))
    }

    /// Whether a node has taken every topic over from version 0.1.
    pub(crate) fn is_taken_over(&self) -> bool {
        self.layouts.iter().all(|layout| layout.start_offsets.is_some())
    }
}
