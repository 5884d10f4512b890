//! Finds the offsets to which `seek` moves a stage, and commits them.

use std::fmt;
use std::ops::Range;

use catchment_broker::{Error, Result};
use catchment_plan::{Stage, Start};
use catchment_record::{Offset, Topic};
use serde::Serialize;

use crate::backlog::find_start_offsets;
use crate::inputs::list_input_topics;
use crate::operator::Operator;
use crate::rows::{Directive, TopicPartitionOffset};

/// An error lists at most this many of a stage's topics.
const MAX_LISTED_TOPICS: usize = 10;

#[derive(Clone, Copy)]
pub enum SeekTarget {
    Position(Start),
    Offset(Offset),
}

pub struct SeekRequest {
    pub target: SeekTarget,
    /// Names of input streams or topics. Empty selects all.
    pub topics: Vec<String>,
    /// Empty selects all.
    pub partitions: Vec<i32>,
}

#[derive(Serialize)]
pub struct PartitionMove {
    pub topic: String,
    pub partition: i32,
    /// The committed offset, if there is one.
    pub from: Option<i64>,
    pub to: i64,
}

impl PartitionMove {
    /// How many offsets the stage reads again.
    pub fn count_repeated(&self) -> u64 {
        self.from.map_or(0, |from| Offset(self.to).distance_to(Offset(from)))
    }

    /// How many offsets the stage never reads.
    pub fn count_skipped(&self) -> u64 {
        self.from.map_or(0, |from| Offset(from).distance_to(Offset(self.to)))
    }
}

impl fmt::Display for PartitionMove {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let from = self.from.map_or_else(|| "no offset".to_owned(), |offset| offset.to_string());
        write!(f, "{} partition {}: {from} -> {}", self.topic, self.partition, self.to)
    }
}

#[derive(Default)]
pub struct SeekPlan {
    /// Each selected topic, with the new offset of each partition, or `None` for one that is not selected.
    pub targets: Vec<(Topic, Vec<Option<Offset>>)>,
    pub moves: Vec<PartitionMove>,
}

/// Fails if a partition of `request` is in none of `topics`, or if its offset could mean several records by accident.
fn validate_selection(request: &SeekRequest, topics: &[Topic]) -> Result<()> {
    let partition_count = topics.iter().map(|topic| topic.partitions).max().unwrap_or_default();
    let message = match (request.target, topics) {
        _ if let Some(index) = request.partitions.iter().find(|index| **index as usize >= partition_count) => {
            format!("no selected topic has partition {index}; the highest is {}", partition_count.saturating_sub(1))
        }
        (SeekTarget::Offset(_), [_, _, ..]) => "an offset applies to one topic; select it with --topic".to_owned(),
        (SeekTarget::Offset(_), [topic]) if request.partitions.is_empty() && partition_count > 1 => {
            format!("topic \"{}\" has {partition_count} partitions; select one with --partition", topic.name)
        }
        _ => return Ok(()),
    };
    Err(Error::Fatal(message))
}

impl Operator<'_> {
    fn select_topics(&self, names: &[String]) -> Result<Vec<Topic>> {
        let (broker, stage @ Stage { role, name, .. }) = (self.control.broker, self.stage);
        let mut topics = list_input_topics(broker, stage)?;
        topics.retain(|topic| !stage.is_repartition_topic(topic));
        if topics.is_empty() {
            return Err(Error::Fatal(format!("{role} \"{name}\" reads no topic, so it cannot be moved")));
        }
        let is_named = |topic: &String, name: &String| {
            topic == name || stage.find_input(topic).is_some_and(|input| input.stream == *name)
        };
        if let Some(unknown) = names.iter().find(|name| !topics.iter().any(|topic| is_named(topic, name))) {
            let suffix = if topics.len() > MAX_LISTED_TOPICS { " and more" } else { "" };
            let listed = topics[..topics.len().min(MAX_LISTED_TOPICS)].join(", ");
            return Err(Error::Fatal(format!(
                "{role} \"{name}\" does not read {unknown:?}; it reads {listed}{suffix}"
            )));
        }
        topics.retain(|topic| names.is_empty() || names.iter().any(|name| is_named(topic, name)));
        topics.iter().map(|topic| broker.require_topic(topic)).collect()
    }

    fn find_targets(&self, request: &SeekRequest, topic: &Topic) -> Result<Vec<Option<Offset>>> {
        let broker = self.control.broker;
        let is_selected = |index: i32| request.partitions.is_empty() || request.partitions.contains(&index);
        match request.target {
            SeekTarget::Position(position) => {
                let offsets = (0..).zip(find_start_offsets(broker, topic, position)?);
                Ok(offsets.map(|(index, offset)| is_selected(index).then_some(offset)).collect())
            }
            SeekTarget::Offset(offset) => {
                let find_target = |(index, Range { start, end }): (i32, Range<Offset>)| match is_selected(index) {
                    true if !(start..=end).contains(&offset) => Err(Error::Fatal(format!(
                        "offset {offset} is not in partition {index} of \"{}\"; give one from {start} to {end}",
                        topic.name
                    ))),
                    is_selected => Ok(is_selected.then_some(offset)),
                };
                (0..).zip(broker.list_offsets(topic)?).map(find_target).collect()
            }
        }
    }

    /// What [`Self::seek`] would do. It fails where that would, except that the stage need not be paused.
    pub fn plan_seek(&self, request: &SeekRequest) -> Result<SeekPlan> {
        let (topics, mut plan) = (self.select_topics(&request.topics)?, SeekPlan::default());
        validate_selection(request, &topics)?;
        for topic in topics {
            let offsets = self.find_targets(request, &topic)?;
            let committed = self.control.broker.fetch_committed_offsets(&self.stage.group, &topic)?;
            let partitions = (0..).zip(committed).zip(&offsets);
            plan.moves.extend(partitions.filter_map(|((partition, from), to)| {
                Some(PartitionMove { topic: topic.name.clone(), partition, from: from.map(|it| it.0), to: (*to)?.0 })
            }));
            plan.targets.extend(offsets.iter().any(Option::is_some).then_some((topic, offsets)));
        }
        self.check_seek(&plan.targets).map(|()| plan)
    }

    /// Moves a paused stage on the partitions that `request` selects.
    pub fn seek(&self, request: &SeekRequest) -> Result<SeekPlan> {
        // A stage with a source cannot be moved, paused or not.
        if self.stage.source.is_none() {
            self.require_paused("moved")?;
        }
        let (plan, mut skip) = (self.plan_seek(request)?, self.get_directive()?.skip);
        let is_moved = |position: &TopicPartitionOffset| {
            plan.moves.iter().any(|it| (&it.topic, it.partition) == (&position.topic, position.partition))
        };
        let is_partial = !request.topics.is_empty() || !request.partitions.is_empty();
        skip.retain(|position| is_partial && !is_moved(position));
        self.set_directive(Directive { paused: true, skip, ..Directive::default() })?;
        for (index, (topic, offsets)) in plan.targets.iter().enumerate() {
            let mut is_retry = false;
            self.alter_offsets_with(&self.stage.group, topic, || {
                // A worker that had not yet paused may have committed past a target since the last check.
                if std::mem::replace(&mut is_retry, true) {
                    self.check_seek(&plan.targets[index..])?;
                }
                Ok(offsets.clone())
            })?;
        }
        Ok(plan)
    }
}
