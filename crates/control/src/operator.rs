//! What an operator does to a stage, from any machine: inspect, pause, seek and resume it. See also `reset`.

use std::time::Duration;

use backon::{BlockingRetryable, ConstantBuilder};
use catchment_broker::{Error, Result};
use catchment_plan::{Stage, Start};
use catchment_record::{Offset, Partition, Topic};

use crate::backlog::{Backlog, find_start_offsets};
use crate::generator::{GeneratorProgress, count_remaining_records};
use crate::inputs::list_input_topics;
use crate::redelivery::{RedeliveryConfig, TopicLayout};
use crate::rows::{Directive, Heartbeat, Registration, Replayed, Stamp, Stop, TopicPartitionOffset};
use crate::table::{ControlTable, ControlTopic};

/// Waits 30 s: longer than a paused worker takes to finish, and than a dead one stays in its group.
const EMPTY_GROUP_POLLING: ConstantBuilder =
    ConstantBuilder::new().with_delay(Duration::from_millis(100)).with_max_times(300);

/// One stage, as the control topic had it a moment ago.
pub struct Operator<'a> {
    pub control: &'a ControlTopic<'a>,
    pub table: &'a ControlTable,
    pub stage: &'a Stage,
    /// Who is asking.
    pub by: &'a str,
}

impl Operator<'_> {
    pub fn get_directive(&self) -> Result<Directive> {
        Ok(self.table.get(&self.stage.id)?.unwrap_or_default())
    }

    /// How many offsets the stage has yet to commit on its input streams, or how many records it has yet to generate.
    pub fn count_lag(&self) -> Result<u64> {
        let broker = self.control.broker;
        if let Some(generator) = self.stage.generator() {
            return count_remaining_records(broker, generator);
        }
        let mut topics = list_input_topics(broker, self.stage)?;
        topics.retain(|topic| !self.stage.is_repartition_topic(topic));
        let registration: Registration = self.table.get(&self.stage.id)?.unwrap_or_default();
        Backlog::fetch(broker, self.stage, &topics, registration.resolve_end(self.stage).as_ref())?.count_lag(broker)
    }

    /// The same, on its repartition topics. That of a step which has not run yet does not exist.
    pub fn count_repartition_lag(&self) -> Result<u64> {
        let (broker, mut topics) = (self.control.broker, Vec::new());
        for name in self.stage.get_keyed_steps().iter().flat_map(|step| &step.repartition_topic) {
            topics.extend(broker.describe_topic(name)?.map(|topic| topic.name));
        }
        Backlog::fetch(broker, self.stage, &topics, None)?.count_lag(broker)
    }

    /// The same, on its retry and replay topics.
    pub fn count_redelivery_lag(&self) -> Result<u64> {
        let layout = RedeliveryConfig::read(self.table, self.stage)?.resolve(self.control.broker, self.stage)?;
        layout.count_lag(self.control.broker, self.stage)
    }

    /// The stops that the stage has not got past.
    pub fn list_stops(&self) -> Result<Vec<Stop>> {
        let describe_loss = |(topic, cause): (&str, &str)| Stop {
            cause: cause.to_owned(),
            position: TopicPartitionOffset::new(topic, Partition(0), Offset(0)),
            is_gap: true,
            truncated_at: None,
            stamp: Stamp::default(),
        };
        let mut stops: Vec<_> =
            RedeliveryConfig::read(self.table, self.stage)?.list_losses().map(describe_loss).collect();
        for (_, stop) in self.table.list_rows::<Stop>(&format!("{}/", self.stage.id))? {
            stops.extend(self.is_unresolved(&stop)?.then_some(stop));
        }
        Ok(stops)
    }

    /// What `resume --skip` acts on: the stops, and the records that the circuit breaker holds on running nodes.
    pub fn list_skippable(&self) -> Result<Vec<Stop>> {
        let heartbeats =
            Heartbeat::list_live(self.table)?.into_iter().filter_map(|mut it| it.stages.remove(&self.stage.id));
        let held = heartbeats.flat_map(|heartbeat| heartbeat.held).map(|held| Stop {
            cause: format!("{} fails at {}", held.position, held.cause),
            position: held.position,
            is_gap: false,
            truncated_at: None,
            stamp: Stamp::default(),
        });
        Ok(self.list_stops()?.into_iter().chain(held).collect())
    }

    fn is_unresolved(&self, Stop { position, is_gap, truncated_at, .. }: &Stop) -> Result<bool> {
        let (broker, stage, partition) = (self.control.broker, self.stage, position.partition as usize);
        if let Some(source) = stage.source.as_ref().filter(|source| source.name == position.topic) {
            // A request is gone once it has been refused, so there is nothing to get past.
            let progress =
                source.generator().map(|generator| GeneratorProgress::fetch(broker, generator)).transpose()?;
            return Ok(progress.is_some_and(|progress| progress.record_count <= position.offset));
        }
        let Some(topic) = broker.describe_topic(&position.topic)? else { return Ok(false) };
        let Some(available) = broker.list_offsets(&topic)?.into_iter().nth(partition) else { return Ok(false) };
        let next = match self.find_group(&topic) {
            Some(group) => broker.fetch_committed_offsets(&group, &topic)?[partition],
            None if *is_gap => None,
            None => {
                let layout = RedeliveryConfig::read(self.table, stage)?.resolve(broker, stage)?;
                layout.find_unsettled(broker, stage, &topic.name)?.map(|ranges| ranges[partition].start)
            }
        };
        Ok(match is_gap {
            true if truncated_at.is_some() => next.is_none_or(|next| next.0 == position.offset),
            true => !(available.start..=available.end).contains(&next.unwrap_or(Offset(position.offset))),
            false => next.is_none_or(|next| next.0 <= position.offset),
        })
    }

    pub fn pause(&self) -> Result<()> {
        self.set_directive(Directive { paused: true, ..self.get_directive()? })
    }

    /// Lets the stage run. `skipping` are stops to get past: a failing record is faulted, and a gap is accepted.
    pub fn resume(&self, skipping: &[Stop]) -> Result<()> {
        let (gaps, records): (Vec<_>, Vec<_>) = skipping.iter().partition(|stop| stop.is_gap);
        if !gaps.is_empty() {
            self.pause()?;
        }
        gaps.into_iter().try_for_each(|gap| self.accept_gap(gap))?;
        // A skip that was requested earlier stays, since its record may not have been reached yet.
        let mut skip = self.get_directive()?.skip;
        skip.retain(|old| {
            records.iter().all(|new| (&new.position.topic, new.position.partition) != (&old.topic, old.partition))
        });
        skip.extend(records.into_iter().map(|stop| stop.position.clone()));
        let mut stop_names = self.table.list_names::<Stop>(&format!("{}/", self.stage.id));
        stop_names.try_for_each(|name| self.control.set_row::<Stop>(name, None))?;
        self.set_directive(Directive { paused: false, skip, ..Directive::default() })
    }

    fn accept_gap(&self, Stop { position, truncated_at, .. }: &Stop) -> Result<()> {
        let (broker, layout) = (self.control.broker, self.table.get::<TopicLayout>(&position.topic)?);
        let is_retry_topic = layout.is_some() && position.topic != self.stage.replay_topic();
        if is_retry_topic && self.table.get::<Replayed>(&self.stage.id)?.is_some() {
            tracing::warn!(
                stage = self.stage.name,
                "the lost retries of \"{}\" may include replayed records, whose faults stay closed. `faults show --state \
                 replayed --json` exports their originals",
                position.topic
            );
        }
        if let Some(layout) = layout.filter(|layout| layout.loss.is_some()) {
            return self.control.set_row(&position.topic, Some(&layout.without_loss()));
        }
        let topic = broker.require_topic(&position.topic)?;
        if self.stage.find_input(&topic.name).is_none() {
            let layout = RedeliveryConfig::read(self.table, self.stage)?.resolve(broker, self.stage)?;
            let Some(index) = layout.find_topic(&topic.name) else { return Ok(()) };
            let gap = (index, Partition(position.partition));
            layout.accept_gap(self.control, self.stage, gap, truncated_at.map(Offset))?;
        } else if let Some(truncated_at) = truncated_at.filter(|_| !self.stage.is_repartition_topic(&topic.name)) {
            self.record_truncation(&topic, position.partition, truncated_at)?;
        }
        let Some(group) = self.find_group(&topic) else { return Ok(()) };
        let starts = (0..).zip(find_start_offsets(broker, &topic, Start::Earliest)?);
        let get_offset = |start: Offset| start.max(Offset(truncated_at.unwrap_or_default()));
        let offsets: Vec<_> =
            starts.map(|(partition, start)| (partition == position.partition).then(|| get_offset(start))).collect();
        self.alter_offsets(&group, &topic, &offsets)
    }

    /// `action` completes "before it is".
    pub(crate) fn require_paused(&self, action: &str) -> Result<()> {
        let Stage { role, name, .. } = self.stage;
        let refuse =
            || Error::Fatal(format!("{role} \"{name}\" must be paused before it is {action}; use `catchment pause`"));
        self.get_directive()?.paused.then_some(()).ok_or_else(refuse)
    }

    pub(crate) fn set_directive(&self, directive: Directive) -> Result<()> {
        self.control.set_row(&self.stage.id, Some(&Directive { stamp: Stamp::now(self.by), ..directive }))
    }

    /// The group that commits plain offsets on `topic`. There is none for a retry or replay topic that tasks share.
    fn find_group(&self, topic: &Topic) -> Option<String> {
        match self.stage.source {
            Some(_) => Some(self.stage.returns_group()),
            None => self.stage.find_input(&topic.name).map(|_| self.stage.group.clone()),
        }
    }

    pub(crate) fn alter_offsets(&self, group: &str, topic: &Topic, offsets: &[Option<Offset>]) -> Result<()> {
        self.alter_offsets_with(group, topic, || Ok(offsets.to_vec()))
    }

    /// Waits until `group` has no members. Each attempt calls `get_offsets`.
    pub(crate) fn alter_offsets_with(
        &self,
        group: &str,
        topic: &Topic,
        mut get_offsets: impl FnMut() -> Result<Vec<Option<Offset>>>,
    ) -> Result<()> {
        // `None` stands for a group that still has members.
        let alter = || {
            self.record_passes(topic).map_err(Some)?;
            let offsets = get_offsets().map_err(Some)?;
            self.control.broker.alter_group_offsets(group, topic, &offsets).map_err(Some)?.ok_or(None)
        };
        let still_active =
            || Error::Unavailable(format!("group \"{group}\" still has members; `catchment status` shows the nodes"));
        alter
            .retry(EMPTY_GROUP_POLLING)
            .when(Option::is_none)
            .call()
            .map_err(|error| error.unwrap_or_else(still_active))
    }
}
