//! The index of one stage's fault topic.

use std::ops::Range;

use bumpalo::Bump;
use catchment_broker::Broker;
use catchment_control::{ControlTable, ControlTopic};
use catchment_envelope::Fault;
use catchment_plan::Stage;
use catchment_processors::Arena;
use catchment_record::{FetchedRecord, Offset, Topic, now_ms};
use foldhash::HashMap;
use roaring::RoaringTreemap;

use super::attempts::AttemptIndex;
use super::time_index::TimeIndex;
use super::{FaultGroup, MAX_GROUPS};
use crate::details::DetailsBatch;
use crate::error::Result;
use crate::fetch::verify_timestamps;
use crate::filter::{FaultFilter, FaultState};
use crate::observer::ProgressReporter;
use crate::position::RecordPosition;
use crate::report::ReasonCounts;
use crate::reread::RereadIndex;
use crate::scanner::{OffsetRanges, ResumableScanner, break_if};
use crate::search::FaultSearch;
use crate::status::FaultStatusIndex;
use crate::summary::{Cause, FaultParser, FaultSummary, GroupId};

#[derive(Clone, Default)]
pub struct PartitionIndex {
    /// The offsets that have been read, and are still retained.
    read: Range<Offset>,
    /// The last record that was read, and its timestamp.
    last: Option<(RecordPosition, i64)>,
    pub times: TimeIndex,
    /// The records that are not faults.
    pub invalid: RoaringTreemap,
    /// The faults whose records have failed again.
    pub failed_again: RoaringTreemap,
    /// The faults whose records have settled again after a seek.
    pub reread: RoaringTreemap,
}

/// The faults of one group.
#[derive(Clone)]
pub struct GroupMembers {
    cause: Cause,
    first_ms: i64,
    last_ms: i64,
    /// By partition.
    pub offsets: HashMap<usize, RoaringTreemap>,
}

#[derive(Clone)]
pub struct StageIndex {
    pub name: String,
    pub topic: Topic,
    /// By partition.
    pub partitions: Vec<PartitionIndex>,
    pub members: HashMap<GroupId, GroupMembers>,
    attempts: AttemptIndex,
    pub status: FaultStatusIndex,
    pub groups: Vec<FaultGroup>,
    /// Whether `groups` are out of date.
    is_dirty: bool,
}

impl StageIndex {
    pub fn new(stage: &Stage, topic: Topic) -> Self {
        let (partitions, members, attempts, status, groups) = Default::default();
        Self { name: stage.name.clone(), topic, partitions, members, attempts, status, groups, is_dirty: true }
    }

    /// Updates the topic's settings, on which each group's expiry depends. A recreated topic empties the index.
    pub fn update_topic(&mut self, stage: &Stage, topic: Topic) {
        if topic.id.conflicts_with(self.topic.id) {
            *self = Self::new(stage, topic.clone());
        }
        self.is_dirty |= topic != self.topic;
        self.topic = topic;
    }

    /// Reads the faults that were appended since the last call, and removes those that have expired.
    pub fn read_new_faults(
        &mut self,
        control: &ControlTopic<'_>,
        stage: &Stage,
        (filter, search): (&FaultFilter, &FaultSearch),
        untested: &mut ReasonCounts,
        progress: &mut ProgressReporter<'_>,
    ) -> Result<()> {
        let broker = control.broker;
        let (topic, retained, now) = (self.topic.clone(), broker.list_offsets(&self.topic)?, now_ms());
        if self.partitions.iter().map(|partition_index| &partition_index.read).eq(&retained) {
            return Ok(());
        }
        if self.is_recreated(broker, &retained)? {
            *self = Self::new(stage, topic.clone());
        }
        self.is_dirty = true;
        self.partitions.resize_with(retained.len(), PartitionIndex::default);
        retained
            .iter()
            .enumerate()
            .for_each(|(partition, retained)| self.remove_expired(partition, retained.start, now));

        let mut parser = FaultParser::new(&stage.id);
        let unread = self
            .partitions
            .iter()
            .zip(&retained)
            .map(|(partition_index, retained)| partition_index.read.end..retained.end)
            .collect();
        let status = match search.is_empty() {
            true => FaultStatusIndex::default(),
            false => FaultStatusIndex::read(control, &control.read_table()?, stage, &topic)?,
        };
        let mut scanner = ResumableScanner::for_faults(broker, stage, &topic, unread);
        let (mut batch_arena, mut value_arena, mut has_more) = (Bump::new(), Arena::new(), true);
        while has_more {
            batch_arena.reset();
            let mut candidates = DetailsBatch::new(&batch_arena);
            has_more = scanner.scan(progress, |fetched| {
                let fault = parser.parse(fetched.record.value);
                self.add_record(&fetched, fault.as_ref(), now);
                match fault.filter(|fault| filter.matches(&topic, &fetched, fault)) {
                    Some(fault) if search.is_empty() => {
                        let parse_cause = || Some(Cause::from(&Fault::parse(fetched.record.value?).ok()?.envelope));
                        self.add_member(fault.group, (&fetched).into(), fetched.record.timestamp, &parse_cause);
                    }
                    Some(fault) if search.may_match(stage, &fetched.record, &fault) => candidates.add(&fetched, &fault),
                    _ => {}
                }
                break_if(candidates.is_full())
            })?;
            for fault in candidates.into_details(broker, stage, &status)? {
                value_arena.reset();
                if search.matches(&fault, &value_arena, untested)? {
                    self.add_member(fault.group, fault.position, fault.failed_ms, &|| {
                        Some(Cause::from(&fault.envelope))
                    });
                }
            }
        }
        self.partitions
            .iter_mut()
            .zip(retained)
            .for_each(|(partition_index, retained)| partition_index.read.end = retained.end);
        Ok(())
    }

    fn is_recreated(&self, broker: &dyn Broker, retained: &OffsetRanges) -> Result<bool> {
        let pairs = || self.partitions.iter().zip(retained);
        let has_shrunk = pairs().any(|(partition_index, retained)| {
            retained.start < partition_index.read.start || retained.end < partition_index.read.end
        });
        let last_records = pairs().filter_map(|(partition_index, retained)| {
            partition_index.last.filter(|(position, _)| position.offset >= retained.start.0)
        });
        let last_records: Vec<_> = last_records.take(1).collect();
        Ok(has_shrunk
            || retained.len() < self.partitions.len()
            || verify_timestamps(broker, &self.topic, &last_records)?.contains(&false))
    }

    fn remove_expired(&mut self, partition: usize, start: Offset, now_ms: i64) {
        let (partition_index, first) = (&mut self.partitions[partition], start.0 as u64);
        partition_index.times.compact(first, now_ms);
        if start > partition_index.read.start {
            partition_index.read = start..partition_index.read.end.max(start);
            partition_index.invalid.remove_range(..first);
            self.attempts.remove_before(partition, first);
            self.members.retain(|_, members| {
                members.offsets.get_mut(&partition).map(|offsets| offsets.remove_range(..first));
                members.offsets.values().any(|offsets| !offsets.is_empty())
            });
        }
    }

    #[inline]
    fn add_record(&mut self, fetched: &FetchedRecord<'_>, fault: Option<&FaultSummary<'_>>, now_ms: i64) {
        let (partition, offset, time) =
            (fetched.source.partition.0 as usize, fetched.offset.0 as u64, fetched.record.timestamp);
        let partition_index = &mut self.partitions[partition];
        (partition_index.read.end, partition_index.last) =
            (fetched.offset.next(), Some((RecordPosition::from(fetched), time)));
        let Some(fault) = fault else {
            partition_index.invalid.insert(offset);
            return;
        };
        partition_index.times.insert(offset, time, now_ms);
        // A later attempt counts even if the filter excludes it.
        self.attempts.insert(partition, offset, &fault.source, fault.get_origin(), fault.attempt);
    }

    #[inline]
    fn add_member(
        &mut self,
        group: GroupId,
        position: RecordPosition,
        time: i64,
        get_cause: &dyn Fn() -> Option<Cause>,
    ) {
        let members = match self.members.get_mut(&group) {
            Some(members) => members,
            None => self.create_group(group, get_cause),
        };
        (members.first_ms, members.last_ms) = (members.first_ms.min(time), members.last_ms.max(time));
        members.offsets.entry(position.partition as usize).or_default().insert(position.offset as u64);
    }

    #[cold]
    fn create_group(&mut self, group: GroupId, get_cause: &dyn Fn() -> Option<Cause>) -> &mut GroupMembers {
        let group = if self.members.len() < MAX_GROUPS { group } else { GroupId::OTHER };
        self.members.entry(group).or_insert_with(|| {
            let cause = get_cause().filter(|_| group != GroupId::OTHER);
            let cause = cause
                .unwrap_or_else(|| Cause { shape: format!("causes past the first {MAX_GROUPS}"), ..Cause::default() });
            GroupMembers { cause, first_ms: i64::MAX, last_ms: i64::MIN, offsets: HashMap::default() }
        })
    }

    /// Reads the faults' states from `table`, and recounts the groups.
    pub fn update_states(&mut self, control: &ControlTopic<'_>, stage: &Stage, table: &ControlTable) -> Result<()> {
        if self.status.partitions.len() < self.partitions.len() || !self.status.is_current(control, table, stage)? {
            (self.status, self.is_dirty) = (FaultStatusIndex::read(control, table, stage, &self.topic)?, true);
        } else {
            let rereads = RereadIndex::read(control.broker, table, stage)?;
            self.is_dirty |= rereads != self.status.rereads;
            self.status.rereads = rereads;
        }
        if self.is_dirty {
            let reread = self.attempts.find_reread(&self.status.rereads, self.partitions.len());
            self.partitions.iter_mut().zip(reread).for_each(|(partition_index, it)| partition_index.reread = it);
        }
        if let Some(failed_again) = self.attempts.take_failed_again(self.partitions.len()) {
            self.partitions
                .iter_mut()
                .zip(failed_again)
                .for_each(|(partition_index, failed_again)| partition_index.failed_again = failed_again);
        }
        if std::mem::take(&mut self.is_dirty) {
            self.groups = self.members.iter().map(|(id, members)| self.summarize_group(*id, members)).collect();
            self.groups.retain(|group| group.open + group.replayed + group.discarded > 0);
        }
        Ok(())
    }

    /// The `offsets` whose faults are in `state`, without those that have failed again.
    pub fn filter_by_state(&self, partition: usize, offsets: &RoaringTreemap, state: FaultState) -> RoaringTreemap {
        let Some(closed) = self.status.partitions.get(partition) else { return RoaringTreemap::new() };
        let PartitionIndex { failed_again, reread, .. } = &self.partitions[partition];
        match state {
            FaultState::Open => offsets - &closed.replayed - &closed.discarded - reread,
            FaultState::Replayed => {
                ((offsets & &closed.replayed) | ((offsets & reread) - &closed.discarded)) - failed_again
            }
            FaultState::Discarded => offsets & &closed.discarded,
        }
    }

    fn summarize_group(&self, group: GroupId, members: &GroupMembers) -> FaultGroup {
        let sets = |state| {
            members.offsets.iter().map(move |(index, offsets)| (*index, self.filter_by_state(*index, offsets, state)))
        };
        let count = |state| sets(state).map(|(_, set)| set.len()).sum();
        let find_oldest = |partition: usize, set: &RoaringTreemap| {
            Some(self.partitions[partition].times.find_time(set.min()?)?.clamp(members.first_ms, members.last_ms))
        };
        let oldest_open_ms = sets(FaultState::Open).filter_map(|(index, set)| find_oldest(index, &set)).min();
        FaultGroup {
            group,
            stage: self.name.clone(),
            cause: members.cause.clone(),
            open: count(FaultState::Open),
            replayed: count(FaultState::Replayed),
            discarded: count(FaultState::Discarded),
            first_ms: members
                .offsets
                .iter()
                .filter_map(|(index, set)| find_oldest(*index, set))
                .min()
                .unwrap_or(members.first_ms),
            last_ms: members.last_ms,
            oldest_open_ms,
            expires_ms: oldest_open_ms
                .zip(self.topic.retention_ms)
                .map(|(time, retention)| time.saturating_add(retention)),
        }
    }
}
