//! Moves retried and replayed records that no task would read to a partition where one does, and deletes settled ones.
//!
//! Version 0.1 partitioned these records by key. Others have lost their task, because their input has left the file.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

use bumpalo::Bump;
use catchment_broker::{Error, ProducerConfig, Result, TransactionalProducer, scan_topic};
use catchment_plan::Stage;
use catchment_record::{FetchedRecord, Input, Offset, Partition, Partitioning, Topic, TopicId, now_ms};
use catchment_task::{Checkpoint, RedeliveryTopic, RetryMetadata};

use crate::inputs::{list_input_topics, require_inputs};
use crate::position::scan_checkpoints;
use crate::redelivery::RedeliveryLayout;
use crate::rows::Registration;
use crate::table::ControlTopic;

/// The relocator has a checkpoint for each task whose records it has moved, under the task's topic with this prefix.
const RELOCATOR_PREFIX: &str = "*";
const MAX_TRANSACTION_BYTES: usize = 8 << 20;

/// Remembers how far each topic is known to hold no misplaced record that has not been moved.
#[derive(Default)]
pub struct Relocator(HashMap<(String, TopicId, i64), Vec<Offset>>);

fn get_key(layout: &RedeliveryLayout, index: usize) -> (String, TopicId, i64) {
    let Topic { name, id, .. } = &layout.topics[index].topic;
    (name.clone(), *id, layout.layouts[index].epoch)
}

/// A record that must move.
struct Misplaced<'a> {
    metadata: RetryMetadata<'a>,
    input: Input<'a>,
    /// The task that it was addressed to.
    task: (&'a str, Partition),
    task_exists: bool,
}

fn find_misplaced<'a>(
    fetched: &FetchedRecord<'a>,
    redelivery: &'a RedeliveryTopic,
    inputs: &'a [Topic],
) -> Option<Misplaced<'a>> {
    let (partition, offset, record) = (fetched.source.partition, fetched.offset, fetched.record);
    if Checkpoint::parse(&record).is_some() {
        return None;
    }
    let (mut metadata, input) =
        RetryMetadata::unwrap_or_original(Input { topic: &redelivery.topic.name, partition, offset, record });
    let task = metadata.get_task(&input);
    if inputs.iter().any(|topic| topic.name == task.0 && task.1.index() < topic.partitions) {
        return (redelivery.get_partition(task.1) != partition).then_some(Misplaced {
            metadata,
            input,
            task,
            task_exists: true,
        });
    }
    metadata.task = Some((&inputs[0].name, Partition((task.1.index() % inputs[0].partitions) as i32)));
    Some(Misplaced { metadata, input, task, task_exists: false })
}

impl Relocator {
    /// Returns whether no record had to be moved. All running nodes must have the same inputs for the stage.
    pub fn relocate(&mut self, control: &ControlTopic<'_>, stage: &Stage, layout: &RedeliveryLayout) -> Result<bool> {
        if stage.source.is_some() || !layout.is_taken_over() {
            return Ok(stage.source.is_some());
        }
        let (broker, mut is_clean) = (control.broker, true);
        for (index, redelivery) in layout.topics.iter().enumerate() {
            let mut ranges = layout.list_live_offsets(broker, index)?;
            let checked = self.0.entry(get_key(layout, index)).or_default();
            ranges.iter_mut().zip(&*checked).for_each(|(range, checked)| range.start = range.start.max(*checked));
            if !ranges.iter().all(Range::is_empty) {
                let inputs = require_inputs(broker, stage)?;
                // The records stay where they are until a pattern matches a topic again.
                if inputs.is_empty() {
                    continue;
                }
                let mut has_misplaced = false;
                scan_topic(broker, &redelivery.topic, &ranges, |fetched| {
                    has_misplaced |= find_misplaced(&fetched, redelivery, &inputs).is_some();
                    Ok::<_, Error>(())
                })?;
                is_clean &= !has_misplaced || !move_records(control, stage, layout, index)?;
            }
            *checked = ranges.iter().map(|range| range.end).collect();
        }
        Ok(is_clean)
    }

    /// Deletes the records that every task has settled, as far as [`Self::relocate`] has checked them.
    pub fn delete_settled(
        &self,
        control: &ControlTopic<'_>,
        stage: &Stage,
        registration: &Registration,
        layout: &RedeliveryLayout,
    ) -> Result<()> {
        let inputs: BTreeSet<_> = list_input_topics(control.broker, stage)?.into_iter().collect();
        let is_absent = |topic: &&String| !inputs.contains(*topic);
        let absent_inputs: Vec<_> = registration.inputs.keys().filter(is_absent).cloned().collect();
        if layout.record_absent_inputs(control, &absent_inputs)? {
            return Ok(());
        }
        let unsettled = layout.list_unsettled(control.broker, stage)?;
        for (index, unsettled) in unsettled.into_iter().enumerate() {
            let mut before: Vec<_> = unsettled.iter().map(|range| range.start).collect();
            if stage.source.is_none() {
                let Some(checked) = self.0.get(&get_key(layout, index)) else { continue };
                before = before.into_iter().zip(checked).map(|(settled, checked)| settled.min(*checked)).collect();
            }
            layout.delete_before(control, index, &before)?;
        }
        Ok(())
    }
}

/// Returns whether any record was moved. The transactional id fences other nodes, and checkpoints commit with the
/// copies, so each record is moved once.
fn move_records(control: &ControlTopic<'_>, stage: &Stage, layout: &RedeliveryLayout, index: usize) -> Result<bool> {
    let (broker, redelivery) = (control.broker, &layout.topics[index]);
    let config = ProducerConfig::new(format!("{}.relocate", stage.group), [redelivery.topic.clone()]);
    let (producer, topic_id) = (broker.open_producer(&config)?, redelivery.topic.id);
    let mut transaction = MoveTransaction { producer, topic_id, positions: HashMap::new(), bytes: 0 };
    let ranges = layout.list_live_offsets(broker, index)?;
    // They are listed after `ranges`, so that a record there cannot belong to a task that is newer than the list.
    let inputs = &require_inputs(broker, stage)?;
    if inputs.is_empty() {
        return Err(Error::Unavailable("the stage's last input topic has been deleted".to_owned()));
    }
    let checkpoints = scan_checkpoints(broker, &redelivery.topic, &ranges)?;
    let (mut has_moved, mut former_tasks) = (false, BTreeSet::new());
    scan_topic(broker, &redelivery.topic, &ranges, |fetched| {
        let Some(Misplaced { metadata, input, task, task_exists }) = find_misplaced(&fetched, redelivery, inputs)
        else {
            return Ok(());
        };
        let former_task = (!task_exists).then_some(task);
        let owners =
            [format!("{RELOCATOR_PREFIX}{}", task.0)].into_iter().chain(former_task.map(|(topic, _)| topic.to_owned()));
        let keys: Vec<_> = owners.map(|owner| (fetched.source.partition, owner, task.1)).collect();
        if keys.iter().any(|key| checkpoints.get(key).is_some_and(|next| fetched.offset < *next)) {
            return Ok(());
        }
        // Should that input return to the file, its tasks must not trust the positions that they last committed.
        if former_task.is_some_and(|(topic, _)| former_tasks.insert(topic.to_owned())) {
            layout.bump_epoch(control, index)?;
        }
        let arena = Bump::new();
        let (record, target) =
            (metadata.wrap(&input, now_ms(), &arena), redelivery.get_partition(metadata.get_task(&input).1));
        transaction.producer.send(0, Partitioning::Fixed(target), &record)?;
        transaction.positions.extend(keys.into_iter().map(|key| (key, fetched.offset.next())));
        (has_moved, transaction.bytes) = (true, transaction.bytes + record.size());
        if transaction.bytes >= MAX_TRANSACTION_BYTES { transaction.commit() } else { Ok(()) }
    })?;
    transaction.commit().map(|()| has_moved)
}

struct MoveTransaction {
    producer: Box<dyn TransactionalProducer>,
    topic_id: TopicId,
    positions: HashMap<(Partition, String, Partition), Offset>,
    bytes: usize,
}

impl MoveTransaction {
    fn commit(&mut self) -> Result<()> {
        let arena = Bump::new();
        for ((partition, topic, input_partition), next) in self.positions.drain() {
            let checkpoint = Checkpoint { task: (&topic, input_partition), next };
            self.producer.send(
                0,
                Partitioning::Fixed(partition),
                &checkpoint.to_record(self.topic_id, now_ms(), &arena),
            )?;
        }
        self.bytes = 0;
        self.producer.commit()
    }
}
