//! Clears a stage's state, and refuses a seek that would count records twice in state that has not been cleared.
//!
//! A reset first marks the stage's [`StateRegistration`], which keeps every worker from running. Each later step is
//! idempotent, and the last one removes the mark. An interrupted reset is therefore completed by repeating it.

use std::collections::{BTreeMap, BTreeSet};

use bumpalo::Bump;
use catchment_broker::{Error, ProducerConfig, Result, TopicScanner, scan_topic};
use catchment_envelope::Fault;
use catchment_plan::Stage;
use catchment_record::{Offset, Partition, Partitioning, RecordBatch, Topic, now_ms};
use catchment_task::{Checkpoint, RetryMetadata, list_internal_topics};
use serde::Serialize;

use crate::operator::Operator;
use crate::position::scan_checkpoints;
use crate::provision::Provisioner;
use crate::redelivery::RedeliveryConfig;
use crate::rows::{Directive, Stop};
use crate::state::{StateRegistration, has_unread_records};

/// What a reset has cleared.
#[derive(Debug, Serialize)]
pub struct ResetReport {
    /// The names of the steps, including those that have left the file.
    pub steps: BTreeSet<String>,
    /// The open faults that arose after a repartition.
    pub discarded_faults: u64,
    /// The unsettled retries and replays of such faults.
    pub discarded_redeliveries: u64,
}

impl Operator<'_> {
    /// Clears the state of a paused stage.
    ///
    /// `discard_faults` must discard those of the given fault ids that are open, and return their number.
    pub fn reset<E: From<Error>>(
        &self,
        provisioner: &mut Provisioner<'_>,
        discard_faults: impl FnOnce(Vec<String>) -> std::result::Result<u64, E>,
    ) -> std::result::Result<ResetReport, E> {
        let (broker, stage) = (self.control.broker, self.stage);
        let (known, current) = self.begin_reset(provisioner)?;
        let steps = || known.steps.iter().chain(&current.steps);
        let repartition_topics: BTreeSet<_> =
            steps().filter(|(_, step)| step.repartition_id.is_some()).map(|(_, step)| &step.partitioned_by).collect();

        self.clear_watermarks()?;
        for name in &repartition_topics {
            if let Some(topic) = broker.describe_topic(name)? {
                broker.fetch_stable_offsets(&stage.group, &topic)?;
                let ends = self.list_ends(&topic)?;
                self.alter_offsets(&stage.group, &topic, &ends.iter().copied().map(Some).collect::<Vec<_>>())?;
                self.delete_records(&topic, &ends)?;
            }
            let mut stop_names = self.table.list_names::<Stop>(&format!("{}/{name}/", stage.id));
            stop_names.try_for_each(|stop_name| self.control.set_row::<Stop>(stop_name, None))?;
        }
        for name in steps().map(|(_, step)| &step.changelog_topic).collect::<BTreeSet<_>>() {
            if let Some(topic) = broker.describe_topic(name)? {
                self.delete_records(&topic, &self.list_ends(&topic)?)?;
            }
        }
        // With the faults closed first, no replay can arrive after the scan of the replay topic.
        let fault_ids = self.list_fault_ids(&repartition_topics)?;
        let discarded_faults = if fault_ids.is_empty() { 0 } else { discard_faults(fault_ids)? };
        let discarded_redeliveries = self.discard_redeliveries(&repartition_topics)?;

        let steps = steps().map(|(name, _)| name.clone()).collect();
        self.control.set_row(&stage.id, Some(&StateRegistration { reset_at_ms: Some(now_ms()), ..current }))?;
        Ok(ResetReport { steps, discarded_faults, discarded_redeliveries })
    }

    /// Marks the stage. Returns the registration of its present state, and that of the empty state which follows.
    fn begin_reset(&self, provisioner: &mut Provisioner<'_>) -> Result<(StateRegistration, StateRegistration)> {
        let (stage @ Stage { role, name, .. }, known) = (self.stage, self.get_state_registration()?);
        if known.steps.is_empty() && stage.get_keyed_steps().is_empty() {
            return Err(Error::Fatal(format!(
                "{role} \"{name}\" has no keyed step, and so no state to reset. To move it, use `catchment seek`"
            )));
        }
        self.require_paused("reset")?;
        list_internal_topics(stage).try_for_each(|name| provisioner.ensure_planned(name).map(drop))?;
        let (current, mut marked) = (StateRegistration::create(self.control.broker, stage)?, known.clone());
        marked.is_resetting = true;
        marked.generation = uuid::Uuid::new_v4().to_string();
        current.steps.iter().for_each(|(name, step)| _ = marked.steps.entry(name.clone()).or_insert(step.clone()));
        self.control.set_row(&stage.id, Some(&marked))?;
        // As after a seek, no earlier skip applies. A `resume` that came after the check above is also undone.
        self.set_directive(Directive { paused: true, ..Directive::default() })?;
        Ok((known, current))
    }

    fn get_state_registration(&self) -> Result<StateRegistration> {
        Ok(self.table.get(&self.stage.id)?.unwrap_or_default())
    }

    /// Commits each input offset again without its metadata, which fails until the stage's workers have left the group.
    fn clear_watermarks(&self) -> Result<()> {
        let (broker, group) = (self.control.broker, &self.stage.group);
        self.stage.iter_streams().try_for_each(|input| {
            let topic = broker.require_topic(&input.topic)?;
            self.alter_offsets_with(group, &topic, || broker.fetch_stable_offsets(group, &topic))
        })
    }

    fn list_ends(&self, topic: &Topic) -> Result<Vec<Offset>> {
        Ok(self.control.broker.list_offsets(topic)?.into_iter().map(|range| range.end).collect())
    }

    fn delete_records(&self, topic: &Topic, ends: &[Offset]) -> Result<()> {
        self.control.broker.delete_records(topic, ends).map_err(|error| {
            Error::Fatal(format!(
                "{error}. Clearing topic \"{}\" needs the ACL Delete, and a cleanup.policy that includes `delete`. \
                 Fix that, and repeat `catchment reset`",
                topic.name
            ))
        })
    }

    fn list_fault_ids(&self, source_topics: &BTreeSet<&String>) -> Result<Vec<String>> {
        let (broker, mut ids) = (self.control.broker, Vec::new());
        if let Some(topic) = broker.describe_topic(&self.stage.fault_topic)?.filter(|_| !source_topics.is_empty()) {
            scan_topic(broker, &topic, &broker.list_offsets(&topic)?, |fetched| {
                if let Some(Ok(Fault { envelope, .. })) = fetched.record.value.map(Fault::parse)
                    && source_topics.iter().any(|name| **name == *envelope.source.topic)
                {
                    ids.push(envelope.id.to_string());
                }
                Ok::<_, Error>(())
            })?;
        }
        Ok(ids)
    }

    /// Writes checkpoints past the unsettled retries and replays of the tasks of `task_topics`, and counts those.
    ///
    /// The tasks resume from their checkpoints, since the metadata of their offsets has been cleared.
    fn discard_redeliveries(&self, task_topics: &BTreeSet<&String>) -> Result<u64> {
        let (broker, stage, mut record_count) = (self.control.broker, self.stage, 0);
        let config = RedeliveryConfig::read(&self.control.read_uncommitted_table()?, stage)?;
        let layout = config.resolve(broker, stage)?;
        for (index, redelivery) in layout.topics.iter().enumerate().filter(|_| !task_topics.is_empty()) {
            let (topic, ranges) = (&redelivery.topic, layout.list_live_offsets(broker, index)?);
            let (checkpoints, mut positions) = (scan_checkpoints(broker, topic, &ranges)?, BTreeMap::new());
            scan_topic(broker, topic, &ranges, |fetched| {
                if let Some((metadata, input)) = RetryMetadata::unwrap(&fetched.record)
                    && let (task_topic, task_partition) = metadata.get_task(&input)
                    && let key = (fetched.source.partition, task_topic.to_owned(), task_partition)
                    && task_topics.contains(&key.1)
                    && checkpoints.get(&key).is_none_or(|next| fetched.offset >= *next)
                {
                    positions.insert(key, fetched.offset.next());
                    record_count += 1;
                }
                Ok::<_, Error>(())
            })?;
            if !positions.is_empty() {
                self.write_checkpoints(topic, &positions)?;
            }
        }
        Ok(record_count)
    }

    /// `positions` are by partition of `topic`, and by the task's topic and partition.
    fn write_checkpoints(
        &self,
        topic: &Topic,
        positions: &BTreeMap<(Partition, String, Partition), Offset>,
    ) -> Result<()> {
        let config = ProducerConfig::new(format!("{}.reset", self.stage.group), [topic.clone()]);
        let (mut producer, arena) = (self.control.broker.open_producer(&config)?, Bump::new());
        for ((partition, task_topic, task_partition), next) in positions {
            let checkpoint = Checkpoint { task: (task_topic, *task_partition), next: *next };
            producer.send(0, Partitioning::Fixed(*partition), &checkpoint.to_record(topic.id, now_ms(), &arena))?;
        }
        producer.commit()
    }

    /// Fails if moving the stage to `targets` would have it read records that its state has already counted.
    pub(crate) fn check_seek(&self, targets: &[(Topic, Vec<Option<Offset>>)]) -> Result<()> {
        let (broker, stage @ Stage { role, name, .. }) = (self.control.broker, self.stage);
        self.get_state_registration()?.require_complete(stage)?;
        if stage.get_keyed_steps().is_empty() {
            return Ok(());
        }
        let (mut is_backward, mut has_offsets, mut has_run) = (false, false, false);
        for (topic, offsets) in targets {
            broker.fetch_stable_offsets(&stage.group, topic)?;
            let positions = broker.fetch_committed(&stage.group, topic)?.into_iter().zip(self.list_ends(topic)?);
            for ((committed, end), target) in positions.zip(offsets) {
                let Some(committed) = committed else { continue };
                // After a truncation, the records past `end` cannot be read again.
                is_backward |= target.is_some_and(|target| target < committed.offset.min(end));
                has_offsets |= target.is_some();
                // Workers commit metadata, and `reset` and `seek` clear it.
                has_run |= !committed.metadata.is_empty();
            }
        }
        let cause = match (has_offsets, is_backward) {
            (true, false) => return Ok(()),
            (true, true) => "moving it backwards would count records twice",
            (false, _) => "its committed offsets are gone, so moving it may count records twice",
        };
        if !has_run && !self.has_stored_state()? {
            return Ok(());
        }
        Err(Error::Fatal(format!(
            "{role} \"{name}\" has state, and {cause}. Clear the state with `catchment reset`, and then `seek`"
        )))
    }

    /// Whether a changelog or a repartition topic has a committed record.
    fn has_stored_state(&self) -> Result<bool> {
        let broker = self.control.broker;
        for name in list_internal_topics(self.stage) {
            let has_records = match broker.describe_topic(name)? {
                None => false,
                Some(_) if self.stage.is_repartition_topic(name) => has_unread_records(broker, self.stage, name)?,
                Some(topic) => TopicScanner::open(broker, &topic, &broker.list_offsets(&topic)?)?
                    .read_batch(&mut RecordBatch::default())?,
            };
            if has_records {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
