//! Which faults are replayed or discarded, as rows in the control topic. Every other fault is open, unless a seek has
//! had its record settled again.

use std::collections::BTreeMap;

use catchment_broker::Error;
use catchment_control::{ControlTable, ControlTopic, Registration, Row, Stamp};
use catchment_envelope::{Envelope, Origin, Source};
use catchment_plan::Stage;
use catchment_record::{Topic, TopicId};
use roaring::RoaringTreemap;
use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::fetch::verify_timestamps;
use crate::filter::FaultState;
use crate::offset_codec::decode_offsets;
use crate::position::{PositionSet, RecordPosition};
use crate::replay_offsets::{LostReplays, ReplayOffsets};
use crate::reread::RereadIndex;

/// Faults of one partition that one command closed. The row's name is the stage's id and a random suffix.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct StatusRow {
    pub state: FaultState,
    pub stamp: Stamp,
    pub first_offset: i64,
    /// The fault topic's.
    #[serde(default)]
    pub topic_id: TopicId,
    /// The last fault and its timestamp. Where `topic_id` is unknown, they show whether the topic has been recreated.
    pub last: (RecordPosition, i64),
    pub offsets: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub replays: Vec<ReplayOffsets>,
    /// The topic to which dead letters were replayed instead of their original topics.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub destination: Option<String>,
}

impl Row for StatusRow {
    const PREFIX: &str = "triage";
}

impl StatusRow {
    fn get_partition(&self) -> i32 {
        self.last.0.partition
    }

    /// The offsets of the faults that it closes.
    fn decode_offsets(&self, lost: &LostReplays) -> Option<RoaringTreemap> {
        Some(decode_offsets(&self.offsets, self.last.0.offset as u64)? - lost.select_faults(&self.replays)?)
    }
}

/// The closed faults of one partition.
#[derive(Clone, Default)]
pub(crate) struct ClosedOffsets {
    pub replayed: RoaringTreemap,
    pub discarded: RoaringTreemap,
    /// Those that had a replay which was deleted unread.
    lost: RoaringTreemap,
}

/// The states of one stage's faults.
#[derive(Clone, Default)]
pub(crate) struct FaultStatusIndex {
    rows: Vec<(String, StatusRow)>,
    /// The rows whose faults no longer exist.
    stale_rows: Vec<(String, StatusRow)>,
    lost_replays: LostReplays,
    pub partitions: Vec<ClosedOffsets>,
    pub rereads: RereadIndex,
    pub registration: Registration,
}

fn list_rows(table: &ControlTable, stage: &Stage) -> Result<Vec<(String, StatusRow)>> {
    Ok(table.list_rows(&format!("{}/", stage.id))?.into_iter().map(|(name, row)| (name.to_owned(), row)).collect())
}

impl FaultStatusIndex {
    pub fn read(control: &ControlTopic<'_>, table: &ControlTable, stage: &Stage, topic: &Topic) -> Result<Self> {
        let (broker, mut rows) = (control.broker, list_rows(table, stage)?);
        let mut stale_rows: Vec<_> = rows.extract_if(.., |(_, row)| row.topic_id.conflicts_with(topic.id)).collect();
        rows.sort_by_key(|(_, row)| row.last);
        // If a partition still has the last fault that any row names, all of its rows are valid.
        let by_partition = || rows.chunk_by(|(_, a), (_, b)| a.get_partition() == b.get_partition());
        // A dead-letter topic may be compacted, so there a missing record proves nothing, and the topic's id decides.
        let is_identified = stage.dead_letters.is_some() && topic.id.is_known();
        let latest = by_partition().filter(|_| !is_identified).map(|rows| rows[rows.len() - 1].1.last);
        let latest: Vec<_> = latest.collect();
        let unverified = by_partition().zip(verify_timestamps(broker, topic, &latest)?).filter(|(_, exists)| !exists);
        let unverified: Vec<_> = unverified.flat_map(|(rows, _)| rows).map(|(_, row)| row.last).collect();
        let exists = verify_timestamps(broker, topic, &unverified)?;
        let retained = broker.list_offsets(topic)?;
        let is_stale = |(_, StatusRow { last, .. }): &(String, StatusRow)| {
            retained.get(last.0.partition as usize).is_none_or(|range| last.0.offset < range.start.0)
                || unverified.binary_search(last).is_ok_and(|index| !exists[index])
        };
        stale_rows.extend(rows.extract_if(.., |row| is_stale(row)));
        let lost_replays = LostReplays::find(control, table, stage, rows.iter().flat_map(|(_, row)| &row.replays))?;

        let mut partitions = vec![ClosedOffsets::default(); retained.len()];
        for (name, row) in &rows {
            let closed = &mut partitions[row.get_partition() as usize];
            let offsets = if row.state == FaultState::Replayed { &mut closed.replayed } else { &mut closed.discarded };
            let corrupt = || Error::Fatal(format!("cannot read \"{}/{name}\" in the control topic", StatusRow::PREFIX));
            *offsets |= row.decode_offsets(&lost_replays).ok_or_else(corrupt)?;
            closed.lost |= lost_replays.select_faults(&row.replays).ok_or_else(corrupt)?;
        }
        let (rereads, registration) = (RereadIndex::read(broker, table, stage)?, table.get(&stage.id)?);
        Ok(Self { rows, stale_rows, lost_replays, partitions, rereads, registration: registration.unwrap_or_default() })
    }

    /// Whether `table` has exactly the rows that this index was read from, and no more replays are lost.
    pub fn is_current(&self, control: &ControlTopic<'_>, table: &ControlTable, stage: &Stage) -> Result<bool> {
        let mut known: Vec<_> = self.rows.iter().chain(&self.stale_rows).collect();
        known.sort_by_key(|(name, _)| name);
        let replays = self.rows.iter().flat_map(|(_, row)| &row.replays);
        Ok(list_rows(table, stage)?.iter().eq(known)
            && LostReplays::find(control, table, stage, replays)? == self.lost_replays)
    }

    pub fn has_same_states(&self, other: &Self) -> bool {
        (&self.rows, &self.lost_replays, &self.rereads) == (&other.rows, &other.lost_replays, &other.rereads)
    }

    /// Each [`StatusRow::destination`], with the dead letters that were replayed to it.
    pub fn list_destinations(&self) -> BTreeMap<&str, PositionSet> {
        let mut destinations = BTreeMap::<_, PositionSet>::new();
        for (_, row) in &self.rows {
            if let Some(name) = row.destination.as_deref()
                && let Some(offsets) = row.decode_offsets(&self.lost_replays)
            {
                destinations.entry(name).or_default().insert_all(row.get_partition(), &offsets);
            }
        }
        destinations
    }

    /// The names of the stale rows, except those of partitions that were added after the topic was described.
    pub fn list_deletable_rows(&self) -> Vec<String> {
        let known = 0..self.partitions.len() as i32;
        let deletable = self.stale_rows.iter().filter(|(_, row)| known.contains(&row.get_partition()));
        deletable.map(|(name, _)| name.clone()).collect()
    }

    /// The state of the fault at `position`, whose envelope has `source` and `origin`.
    #[inline]
    pub fn get_state(&self, position: RecordPosition, source: &Source<'_>, origin: Origin<'_>) -> FaultState {
        match self.get_row_state(position) {
            FaultState::Open if self.rereads.find_pass(source, origin).is_some() => FaultState::Replayed,
            state => state,
        }
    }

    /// Whether the fault at `position` is open because its replay was deleted unread.
    pub fn is_replay_lost(&self, position: RecordPosition) -> bool {
        self.get_row_state(position) == FaultState::Open
            && self
                .partitions
                .get(position.partition as usize)
                .is_some_and(|it| it.lost.contains(position.offset as u64))
    }

    /// The state that replays and discards have given the fault at `position`.
    #[inline]
    pub fn get_row_state(&self, position: RecordPosition) -> FaultState {
        match self.partitions.get(position.partition as usize) {
            Some(closed) if closed.replayed.contains(position.offset as u64) => FaultState::Replayed,
            Some(closed) if closed.discarded.contains(position.offset as u64) => FaultState::Discarded,
            _ => FaultState::Open,
        }
    }
}

/// Finds who closed a fault. It caches the rows that it decoded last, since lookups are mostly in offset order.
pub(crate) struct StampLookup<'s> {
    status: &'s FaultStatusIndex,
    decoded_rows: BTreeMap<i32, Vec<(&'s Stamp, RoaringTreemap)>>,
}

impl<'s> StampLookup<'s> {
    pub fn new(status: &'s FaultStatusIndex) -> Self {
        Self { status, decoded_rows: BTreeMap::new() }
    }

    pub fn find_stamp(&mut self, position: RecordPosition, envelope: &Envelope<'_>) -> Option<Stamp> {
        if self.status.get_row_state(position) == FaultState::Open {
            let pass = self.status.rereads.find_pass(&envelope.source, envelope.get_origin());
            return pass.map(|at_ms| Stamp { by: "seek".to_owned(), at_ms });
        }
        let search = |rows: &[(&'s Stamp, RoaringTreemap)]| {
            rows.iter().find(|(_, offsets)| offsets.contains(position.offset as u64)).map(|(stamp, _)| (*stamp).clone())
        };
        let decoded = self.decoded_rows.entry(position.partition).or_default();
        search(decoded).or_else(|| {
            let candidates = self.status.rows.iter().map(|(_, row)| row).filter(|row| {
                row.get_partition() == position.partition
                    && (row.first_offset..=row.last.0.offset).contains(&position.offset)
            });
            *decoded = candidates
                .filter_map(|row| Some((&row.stamp, row.decode_offsets(&self.status.lost_replays)?)))
                .collect();
            search(decoded)
        })
    }
}
