//! What a stage's state was built with. State that another definition built would give wrong results.

use std::collections::BTreeMap;

use catchment_broker::{Broker, Error, Result};
use catchment_plan::Stage;
use catchment_processors::stateful::KeyedStep;
use catchment_record::TopicId;
use serde::{Deserialize, Serialize};

use crate::table::{ControlTable, ControlTopic, Row};

const REMEDY: &str = "`pause`, `reset` and `seek` the stage to build its state again; see `catchment reset --help`";

/// The state of one keyed step.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct StepRegistration {
    pub fingerprint: String,
    /// The topic whose tasks have the stores, with its partition count.
    pub partitioned_by: String,
    pub partition_count: usize,
    pub changelog_topic: String,
    pub changelog_id: TopicId,
    /// Present if `partitioned_by` is the step's own repartition topic.
    pub repartition_id: Option<TopicId>,
}

/// It is named by the stage's id.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct StateRegistration {
    /// It differs after each `reset`, and between logs. A local store of another generation is discarded.
    pub generation: String,
    /// By name. A step that has left the file stays here until the next `reset`.
    pub steps: BTreeMap<String, StepRegistration>,
    /// Whether a `reset` has begun and not ended. The state may then be partly cleared.
    pub is_resetting: bool,
    /// When the last `reset` ended.
    pub reset_at_ms: Option<i64>,
}

impl Row for StateRegistration {
    const PREFIX: &str = "state";
}

/// The topic whose tasks have the stores of `step`.
pub fn get_partitioning_topic<'s>(stage: &'s Stage, step: &KeyedStep) -> &'s String {
    let repartition = step.partitioned_by.and_then(|index| stage.get_keyed_steps()[index].repartition_topic.as_ref());
    repartition.unwrap_or_else(|| &stage.inputs[0].topic)
}

impl StepRegistration {
    /// What `step` would build its state with. A topic that does not exist has no id and no partitions.
    pub fn describe(broker: &dyn Broker, stage: &Stage, step: &KeyedStep) -> Result<Self> {
        let partitioned_by = get_partitioning_topic(stage, step).clone();
        let (partitioning, changelog) =
            (broker.describe_topic(&partitioned_by)?, broker.describe_topic(&step.changelog_topic)?);
        if let Some((partitioning, changelog)) = partitioning.as_ref().zip(changelog.as_ref())
            && changelog.partitions < partitioning.partitions
        {
            return Err(Error::Fatal(format!(
                "topic \"{partitioned_by}\" has {} partitions, but the state \"{}\" of stage \"{}\" is divided into {}, so \
                 keys would not find their state. Run `kafka-topics.sh --bootstrap-server BROKERS --alter --topic {} \
                 --partitions {}`, and then {REMEDY}",
                partitioning.partitions,
                step.name,
                stage.name,
                changelog.partitions,
                changelog.name,
                partitioning.partitions
            )));
        }
        Ok(Self {
            fingerprint: step.fingerprint.clone(),
            partition_count: partitioning.as_ref().map_or(0, |topic| topic.partitions),
            changelog_topic: step.changelog_topic.clone(),
            changelog_id: changelog.map(|topic| topic.id).unwrap_or_default(),
            repartition_id: step
                .repartition_topic
                .as_ref()
                .map(|_| partitioning.map(|topic| topic.id).unwrap_or_default()),
            partitioned_by,
        })
    }

    /// Why state that was built as `self` cannot be used as `current`.
    fn find_conflict(&self, current: &Self) -> Option<String> {
        let is_replaced = |known: TopicId, current: TopicId| known.is_known() && known != current;
        let (topic, ids) = (&current.partitioned_by, self.repartition_id.zip(current.repartition_id));
        Some(if self.fingerprint != current.fingerprint {
            format!("was built for `{}`, and the step is now `{}`", self.fingerprint, current.fingerprint)
        } else if self.partitioned_by != *topic {
            format!("follows the partitions of \"{}\", and would now follow those of \"{topic}\"", self.partitioned_by)
        } else if is_replaced(self.changelog_id, current.changelog_id) {
            "is lost, since its changelog topic has been deleted".to_owned()
        } else if ids.is_some_and(|(known, current)| is_replaced(known, current)) {
            format!("may lack records, since topic \"{topic}\" has been deleted")
        } else if self.partition_count != current.partition_count {
            format!(
                "is divided into {} partitions, and \"{topic}\" now has {}",
                self.partition_count, current.partition_count
            )
        } else {
            return None;
        })
    }
}

impl StateRegistration {
    /// That of state which starts empty now.
    pub fn create(broker: &dyn Broker, stage: &Stage) -> Result<Self> {
        let describe = |step: &KeyedStep| Ok((step.name.clone(), StepRegistration::describe(broker, stage, step)?));
        let steps = stage.get_keyed_steps().iter().map(describe).collect::<Result<_>>()?;
        Ok(Self { generation: uuid::Uuid::new_v4().to_string(), steps, ..Self::default() })
    }

    /// Adds the steps that are new in `stage`. Fails if it cannot go on with this state.
    pub fn reconcile(&self, broker: &dyn Broker, stage: &Stage) -> Result<Self> {
        self.require_complete(stage)?;
        let mut current = Self { reset_at_ms: self.reset_at_ms, ..Self::create(broker, stage)? };
        for (step_name, known) in &self.steps {
            let conflict = match current.steps.get(step_name) {
                Some(step) => known.find_conflict(step),
                None if known.repartition_id.is_some()
                    && broker.describe_topic(&known.partitioned_by)?.is_some()
                    && has_unread_records(broker, stage, &known.partitioned_by)? =>
                {
                    Some(format!("has left the file, but \"{}\" still has records for it", known.partitioned_by))
                }
                None => None,
            };
            if let Some(conflict) = conflict {
                return Err(describe_conflict(stage, step_name, &conflict));
            }
            current.steps.entry(step_name.clone()).or_insert_with(|| known.clone());
        }
        Ok(if self.generation.is_empty() { current } else { Self { generation: self.generation.clone(), ..current } })
    }

    /// Fails while a `reset` is under way, and after one that was interrupted.
    pub fn require_complete(&self, stage: &Stage) -> Result<()> {
        match self.is_resetting {
            false => Ok(()),
            true => Err(Error::Fatal(format!(
                "the reset of stage \"{}\" has not finished, so its state may be partly cleared. `catchment pause` the \
                 stage, and repeat `catchment reset`",
                stage.name
            ))),
        }
    }

    /// Fails unless `stage` has exactly the registered steps, as the file that a `reset` was given has.
    pub fn require_same_steps(&self, stage: &Stage) -> Result<()> {
        let own: BTreeMap<_, _> = stage.get_keyed_steps().iter().map(|it| (&it.name, &it.fingerprint)).collect();
        match own.into_iter().eq(self.steps.iter().map(|(name, step)| (name, &step.fingerprint))) {
            true => Ok(()),
            false => Err(Error::Fatal(format!(
                "stage \"{}\" has been reset with other keyed steps than this node runs. Restart the node with the file \
                 that `catchment reset` was given",
                stage.name
            ))),
        }
    }

    /// Whether `step` has run. Fails if its changelog does not hold state that `step` can decode.
    pub fn has_readable_state(&self, broker: &dyn Broker, stage: &Stage, step: &KeyedStep) -> Result<bool> {
        self.require_complete(stage)?;
        let Some(known) = self.steps.get(&step.name) else { return Ok(false) };
        if known.fingerprint != step.fingerprint {
            return Err(Error::Fatal(format!(
                "the state \"{}\" of stage \"{}\" was built for `{}`, and the step is now `{}`. Read it with the file that \
                 built it, or clear it with `catchment reset`",
                step.name, stage.name, known.fingerprint, step.fingerprint
            )));
        }
        let changelog = broker.describe_topic(&step.changelog_topic)?;
        self.check_topic_id(stage, &step.changelog_topic, changelog.map(|topic| topic.id)).map(|()| true)
    }

    /// Fails if `topic_name` is a changelog or a repartition topic that has been deleted since it was registered.
    ///
    /// `topic_id` is that of the topic which has the name now, if there is one.
    pub fn check_topic_id(&self, stage: &Stage, topic_name: &str, topic_id: Option<TopicId>) -> Result<()> {
        for (step_name, step) in &self.steps {
            let known_id = match step.changelog_topic == topic_name {
                true => Some(step.changelog_id),
                false => step.repartition_id.filter(|_| step.partitioned_by == topic_name),
            };
            if known_id.is_some_and(|known_id| topic_id.is_none_or(|id| id.conflicts_with(known_id))) {
                return Err(Error::Fatal(format!(
                    "the state \"{step_name}\" of stage \"{}\" is incomplete, since topic \"{topic_name}\" has been \
                     deleted. To recover, {REMEDY}",
                    stage.name
                )));
            }
        }
        Ok(())
    }
}

fn describe_conflict(Stage { name, .. }: &Stage, step_name: &str, conflict: &str) -> Error {
    Error::Fatal(format!("the state \"{step_name}\" of stage \"{name}\" {conflict}. Undo that change, or {REMEDY}"))
}

/// Whether a repartition topic has a committed record that the stage has not read. Frontiers are none.
pub(crate) fn has_unread_records(broker: &dyn Broker, stage: &Stage, topic_name: &str) -> Result<bool> {
    let topic = broker.require_topic(topic_name)?;
    let mut ranges = broker.list_offsets(&topic)?;
    for (range, committed) in ranges.iter_mut().zip(broker.fetch_committed_offsets(&stage.group, &topic)?) {
        range.start = committed.map_or(range.start, |next| next.max(range.start));
    }
    let (mut scanner, mut batch) = (catchment_broker::TopicScanner::open(broker, &topic, &ranges)?, Default::default());
    let arena = bumpalo::Bump::new();
    while scanner.read_batch(&mut batch)? {
        if (0..batch.len()).any(|index| !catchment_task::has_only_frontiers(&batch.get(index, &arena).record)) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Records the keyed steps of `stage` before it runs. Fails if its state was built with others.
pub fn register_state(control: &ControlTopic<'_>, table: &ControlTable, stage: &Stage) -> Result<()> {
    let known: StateRegistration = table.get(&stage.id)?.unwrap_or_default();
    if known.steps.is_empty() && stage.get_keyed_steps().is_empty() {
        return Ok(());
    }
    let current = known.reconcile(control.broker, stage)?;
    if current == known { Ok(()) } else { control.set_row(&stage.id, Some(&current)) }
}
