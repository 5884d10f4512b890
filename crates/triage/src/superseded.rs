//! Counts the selected faults of a stage, and finds those that a later source record supersedes.
//!
//! A later record supersedes a fault if it has the same key and partition, and is not itself an open fault. The scan
//! of the source ends at an offset that each replayed record carries, and the task continues the check from there.
//!
//! Under `order: strict` the task makes the whole check, since only it knows which faults have held their keys.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::BuildHasher;
use std::ops::Range;

use catchment_control::{ControlTable, Registration};
use catchment_dead_letter::ReplayHeader;
use catchment_formats::Serde;
use catchment_plan::{Order, Semantics, Stage};
use catchment_processors::Arena;
use catchment_record::{Offset, Record, now_ms};
use catchment_task::KeyCheck;
use foldhash::HashMap;
use foldhash::quality::RandomState;
use roaring::RoaringTreemap;

use crate::batch::ReplayRecord;
use crate::error::Result;
use crate::keys::{find_key_serde, normalize_key};
use crate::observer::{Phase, ProgressObserver, ProgressReporter};
use crate::position::{PositionSet, RecordPosition};
use crate::scanner::{OffsetRanges, ResumableScanner, break_if, extend_range};
use crate::selection::Selection;
use crate::status::FaultStatusIndex;

/// The limit for one replay of dead letters.
pub(crate) const MAX_SOURCE_TOPICS: usize = 1000;

/// A selected fault that has a key. The order is by key, and then by source offset.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct KeyedFault {
    /// A collision can only make a fault count as superseded, or reorder it needlessly.
    key_hash: u64,
    /// For a request, its timestamp instead. Each worker numbers its requests from 0, so an offset neither identifies
    /// nor orders them.
    source_offset: i64,
    offset: i64,
    partition: i32,
    /// The size of the fault record.
    pub size: u32,
}

impl KeyedFault {
    pub fn get_position(&self) -> RecordPosition {
        RecordPosition { partition: self.partition, offset: self.offset }
    }

    fn has_same_key(&self, other: &Self) -> bool {
        self.key_hash == other.key_hash
    }
}

/// The faults that came from one source partition.
#[derive(Default)]
struct SourcePartition {
    /// The source offsets of all open faults, selected or not.
    open_offsets: RoaringTreemap,
    keyed_faults: Vec<KeyedFault>,
    /// The keys that have a fault which is not known to be superseded.
    keys: HashMap<u64, KeyState>,
}

struct KeyState {
    /// The index of the first such fault in `keyed_faults`.
    first_index: u32,
    /// Whether compaction may have removed records of the key up to the scan's position. It removes a key's records
    /// oldest first, so after the first record that the scan finds, none is missing.
    may_be_compacted: bool,
}

impl SourcePartition {
    /// Whether every record after `offset` is either in `retained` or an open fault.
    fn can_verify(&self, offset: i64, retained: &Range<Offset>) -> bool {
        let deleted = (offset as u64).saturating_add(1)..retained.start.0 as u64;
        (0..retained.end.0).contains(&offset) && (deleted.is_empty() || self.open_offsets.contains_range(deleted))
    }

    /// Adds the faults that the source record at `offset` supersedes to `superseded`.
    #[inline]
    fn apply_record(&mut self, key_hash: u64, offset: i64, superseded: &mut PositionSet) {
        let Some(key) = self.keys.get_mut(&key_hash) else { return };
        if !std::mem::take(&mut key.may_be_compacted) && self.open_offsets.contains(offset as u64) {
            return;
        }
        while let Some(fault) = self.keyed_faults.get(key.first_index as usize).filter(|it| it.key_hash == key_hash) {
            if fault.source_offset >= offset {
                return;
            }
            superseded.insert(fault.get_position());
            key.first_index += 1;
        }
        self.keys.remove(&key_hash);
    }
}

/// The faults that came from one topic.
struct SourceTopic {
    name: String,
    /// See [`Origin::topic_id`](catchment_envelope::Origin::topic_id).
    topic_id: Option<String>,
    partitions: BTreeMap<i32, SourcePartition>,
}

#[derive(Default)]
pub(crate) struct SupersededKeyScan {
    /// The states of the faults when the scan started.
    pub status: FaultStatusIndex,
    pub fault_count: u64,
    /// The source topics of the selected faults, if those are dead letters. It has at most one name too many.
    pub source_topics: BTreeSet<String>,
    /// The smallest ranges of the fault topic that contain all selected faults.
    pub ranges: OffsetRanges,
    pub superseded: PositionSet,
    /// How many faults count as superseded because the source has deleted records that followed them.
    pub unverifiable_count: u64,
    /// The faults of each key for which the order of the fault topic is not the source order, in source order.
    pub reordered_faults: Vec<KeyedFault>,
    pub reordered_positions: PositionSet,
    /// By source topic: its `topic_id`, and for each partition the offset at which the scan for later records ended.
    source_ends: BTreeMap<String, (Option<String>, Vec<Offset>)>,
    /// The input of a stage with `order: strict`.
    strict_topic: Option<String>,
    started_ms: i64,
    hasher: RandomState,
}

/// Hashes keys within a scan, whose callback cannot fail.
struct KeyHasher {
    state: RandomState,
    arena: Arena,
    /// Once it is an error, the scan must end.
    result: Result<()>,
}

impl KeyHasher {
    fn new(state: &RandomState) -> Self {
        Self { state: state.clone(), arena: Arena::new(), result: Ok(()) }
    }

    #[inline]
    fn hash_key(&mut self, serde: Option<&Serde>, record: &Record<'_>) -> Option<u64> {
        if serde.is_some() {
            self.arena.reset();
        }
        let key = normalize_key(serde, record, &self.arena).map_err(|error| self.result = Err(error));
        key.ok()?.map(|key| self.state.hash_one(key))
    }
}

fn has_event_semantics(stage: &Stage, topic: &str) -> bool {
    stage.find_input(topic).is_some_and(|input| input.semantics == Semantics::Events)
}

impl SupersededKeyScan {
    /// Scans each selection, and omits those that have no fault.
    pub fn run_all<'s>(
        selections: Vec<Selection<'s>>,
        table: &ControlTable,
        checks_keys: bool,
        observer: &mut dyn ProgressObserver,
    ) -> Result<Vec<(Selection<'s>, Self)>> {
        let mut scans = Vec::new();
        for selection in selections {
            let scan = Self::run(&selection, selection.read_status(table)?, checks_keys, observer)?;
            scans.extend((scan.fault_count > 0).then_some((selection, scan)));
        }
        Ok(scans)
    }

    /// Without `checks_keys` it only counts the faults.
    pub fn run(
        selection: &Selection<'_>,
        status: FaultStatusIndex,
        checks_keys: bool,
        observer: &mut dyn ProgressObserver,
    ) -> Result<Self> {
        let (stage, mut scan) = (selection.stage, Self { started_ms: now_ms(), ..Self::default() });
        scan.strict_topic = (checks_keys && stage.order == Order::Strict).then(|| stage.inputs[0].topic.clone());
        let progress = &mut ProgressReporter::new(observer, Phase::Reading, &stage.name);
        let sources = scan.scan_faults(selection, &status, checks_keys, progress)?;
        let progress = &mut ProgressReporter::new(observer, Phase::Checking, &stage.name);
        for mut source in sources {
            let partitions = &mut source.partitions;
            partitions.retain(|_, partition| !partition.keyed_faults.is_empty());
            partitions.values_mut().for_each(|partition| scan.sort_faults(stage, &mut partition.keyed_faults));
            // Requests and generated records come from no topic.
            if stage.source.is_none() && !partitions.is_empty() && scan.strict_topic.as_ref() != Some(&source.name) {
                scan.scan_source(selection, &status.registration, &mut source, progress)?;
            }
            source.partitions.into_values().for_each(|partition| scan.find_reordered(partition.keyed_faults));
        }
        scan.reordered_faults.sort_unstable_by_key(|fault| fault.source_offset);
        Ok(Self { status, ..scan })
    }

    fn scan_faults(
        &mut self,
        selection: &Selection<'_>,
        status: &FaultStatusIndex,
        checks_keys: bool,
        progress: &mut ProgressReporter<'_>,
    ) -> Result<Vec<SourceTopic>> {
        // An open fault that is newer than the selection supersedes nothing either.
        let mut ranges = selection.ranges.clone();
        let current = selection.broker.list_offsets(&selection.topic)?;
        ranges.iter_mut().zip(current).for_each(|(range, current)| range.end = current.end);
        self.ranges = vec![Offset(0)..Offset(0); ranges.len()];
        let (mut sources, mut hasher) = (Vec::<SourceTopic>::new(), KeyHasher::new(&self.hasher));
        selection.open_scanner(status, ranges).scan(progress, |fetched, fault| {
            let (is_selected, source) = (selection.contains(fetched, fault), &fault.source);
            if is_selected {
                self.fault_count += 1;
                extend_range(&mut self.ranges[fetched.source.partition.index()], fetched.offset);
                if selection.stage.dead_letters.is_some()
                    && self.source_topics.len() <= MAX_SOURCE_TOPICS
                    && !self.source_topics.contains(&*source.topic)
                {
                    self.source_topics.insert(source.topic.to_string());
                }
            }
            if checks_keys && !has_event_semantics(selection.stage, &source.topic) {
                let (name, topic_id) = (&*source.topic, fault.topic_id.as_deref());
                let index = sources.iter().position(|it| it.name == name && it.topic_id.as_deref() == topic_id);
                let SourceTopic { partitions, .. } = match index {
                    Some(index) => &mut sources[index],
                    None => sources.push_mut(SourceTopic {
                        name: name.to_owned(),
                        topic_id: topic_id.map(str::to_owned),
                        partitions: BTreeMap::new(),
                    }),
                };
                let partition = partitions.entry(source.partition).or_default();
                partition.open_offsets.insert(source.offset as u64);
                let hash_key = || hasher.hash_key(find_key_serde(selection.stage, name), &fetched.record);
                partition.keyed_faults.extend(is_selected.then(hash_key).flatten().map(|key_hash| KeyedFault {
                    key_hash,
                    source_offset: if selection.stage.has_requests() { source.timestamp } else { source.offset },
                    offset: fetched.offset.0,
                    partition: fetched.source.partition.0,
                    size: fetched.record.size() as u32,
                }));
            }
            break_if(hasher.result.is_err())
        })?;
        hasher.result.map(|()| sources)
    }

    /// Sorts `faults`, and marks those that the next one supersedes as a second fault of the same source record.
    fn sort_faults(&mut self, stage: &Stage, faults: &mut [KeyedFault]) {
        faults.sort_unstable();
        // A replay of dead letters has its own check for duplicates.
        if stage.dead_letters.is_some() {
            return;
        }
        for [fault, next] in faults.array_windows() {
            if fault.has_same_key(next) && fault.source_offset == next.source_offset && !stage.has_requests() {
                self.superseded.insert(fault.get_position());
            }
        }
    }

    fn scan_source(
        &mut self,
        selection: &Selection<'_>,
        registration: &Registration,
        SourceTopic { name, topic_id, partitions }: &mut SourceTopic,
        progress: &mut ProgressReporter<'_>,
    ) -> Result<()> {
        let broker = selection.broker;
        // A dead letter may name no topic.
        let topic = if name.is_empty() { None } else { broker.describe_topic(name)? };
        let topic = topic.filter(|topic| registration.get_origin_topic_id(topic) == *topic_id);
        let retained = topic.as_ref().map(|topic| broker.list_offsets(topic)).transpose()?.unwrap_or_default();
        let mut ranges: OffsetRanges = retained.iter().map(|range| range.end..range.end).collect();
        let may_be_compacted = topic.as_ref().is_some_and(|topic| topic.compacted);
        for (&index, partition) in partitions.iter_mut() {
            let index = index as usize;
            for (fault_index, fault) in partition.keyed_faults.iter().enumerate() {
                if retained.get(index).is_some_and(|retained| partition.can_verify(fault.source_offset, retained)) {
                    let key = KeyState { first_index: fault_index as u32, may_be_compacted };
                    partition.keys.entry(fault.key_hash).or_insert(key);
                    ranges[index].start = Offset(fault.source_offset).clamp(retained[index].start, ranges[index].start);
                } else {
                    self.superseded.insert(fault.get_position());
                    self.unverifiable_count += 1;
                }
            }
        }
        let Some(topic) = topic else { return Ok(()) };
        self.source_ends.insert(name.clone(), (topic_id.clone(), retained.iter().map(|range| range.end).collect()));
        let mut key_count: usize = partitions.values().map(|partition| partition.keys.len()).sum();
        let (serde, mut hasher) = (find_key_serde(selection.stage, name), KeyHasher::new(&self.hasher));
        ResumableScanner::new(broker, &topic, ranges).scan(progress, |fetched| {
            // A replayed dead letter counts at the offset of its original.
            let is_replayed = selection.stage.dead_letters.is_some()
                && ReplayHeader::find(&fetched.record, name)
                    .is_some_and(|it| it.partition == fetched.source.partition.0);
            if !is_replayed
                && let Some(partition) = partitions.get_mut(&fetched.source.partition.0)
                && let Some(key_hash) = hasher.hash_key(serde, &fetched.record)
            {
                key_count -= partition.keys.len();
                partition.apply_record(key_hash, fetched.offset.0, &mut self.superseded);
                key_count += partition.keys.len();
            }
            break_if(key_count == 0 || hasher.result.is_err())
        })?;
        hasher.result?;
        // A key that has no record left was deleted by a tombstone, which compaction has removed too.
        for SourcePartition { keyed_faults, keys, .. } in partitions.values() {
            for fault in keyed_faults.iter().filter(|it| keys.get(&it.key_hash).is_some_and(|it| it.may_be_compacted)) {
                self.unverifiable_count += u64::from(self.superseded.insert(fault.get_position()));
            }
        }
        Ok(())
    }

    /// A key's faults are out of order if an older one failed again, came through a retry topic, or is in another
    /// partition of the fault topic.
    fn find_reordered(&mut self, mut faults: Vec<KeyedFault>) {
        faults.retain(|fault| !self.superseded.contains(fault.get_position()));
        for faults in faults.chunk_by(KeyedFault::has_same_key) {
            if !faults.is_sorted_by(|a, b| a.partition == b.partition && a.offset < b.offset) {
                faults.iter().for_each(|fault| _ = self.reordered_positions.insert(fault.get_position()));
                self.reordered_faults.extend(faults);
            }
        }
    }

    /// Where the task must continue the check for a record.
    pub fn get_key_check(&self, ReplayRecord { input, origin, failed_ms, .. }: &ReplayRecord<'_>) -> Option<KeyCheck> {
        if self.strict_topic.as_deref() == Some(input.topic) {
            return input.record.key.map(|_| KeyCheck { end: input.offset.next(), started_ms: *failed_ms });
        }
        let (_, ends) = self.source_ends.get(input.topic).filter(|(id, _)| id.as_deref() == origin.topic_id)?;
        let end = *ends.get(input.partition.index())?;
        input.record.key.map(|_| KeyCheck { end, started_ms: self.started_ms })
    }

    pub fn count_superseded(&self) -> u64 {
        self.superseded.len()
    }

    pub fn get_warning(&self, stage: &Stage) -> Option<String> {
        let (name, count) = (&stage.name, self.unverifiable_count);
        (count > 0).then(|| {
            if stage.dead_letters.is_some() {
                return format!("the later records of {count} dead letters are unknown, so they count as superseded");
            }
            format!("the source of \"{name}\" has lost records that followed {count} of its faults, so they count as superseded")
        })
    }

    /// A record that cannot be sent is reported as refused instead.
    #[inline]
    pub fn is_superseded(&self, record: &ReplayRecord<'_>) -> bool {
        record.unavailable_reason.is_none() && self.superseded.contains(record.position)
    }
}
