//! Converts faults back into the records that the stage read, one batch at a time.

use std::collections::BTreeMap;

use bumpalo::Bump;
use catchment_broker::Broker;
use catchment_control::Registration;
use catchment_envelope::{Fault, Origin, Original, Reference, Source};
use catchment_record::{FetchedRecord, Input, Offset, Partition, Record};

use crate::error::Result;
use crate::fetch::fetch_records;
use crate::position::RecordPosition;
use crate::summary::FaultSummary;

/// A batch exceeds this by at most one record.
pub(crate) const MAX_BATCH_BYTES: usize = 48 << 20;
const MAX_TOPIC_NAME_LENGTH: usize = 249;

const SOURCE_DELETED: &str = "the fault only refers to its source record, which is gone";
const SOURCE_CHANGED: &str = "the fault only refers to its source record, which is not the one that failed";
const FAULT_CORRUPT: &str = "the fault record is corrupt";

/// One fault, with its original record.
pub(crate) struct ReplayRecord<'a> {
    id: &'a [u8],
    /// In the fault topic.
    pub position: RecordPosition,
    pub failed_ms: i64,
    pub attempt: u32,
    pub origin: Origin<'a>,
    pub input: Input<'a>,
    /// If present, `input` is not the original and must not be used.
    pub unavailable_reason: Option<&'static str>,
}

pub(crate) struct ReplayBatch<'a> {
    pub records: Vec<ReplayRecord<'a>>,
    arena: &'a Bump,
    byte_count: usize,
    /// By source topic: the index of each record to fetch, with its value's hash unless the value is null.
    references: BTreeMap<&'a str, Vec<(usize, Option<Reference>)>>,
}

impl<'a> ReplayBatch<'a> {
    pub fn new(arena: &'a Bump) -> Self {
        Self { records: Vec::new(), arena, byte_count: 0, references: BTreeMap::new() }
    }

    pub fn is_full(&self) -> bool {
        self.byte_count >= MAX_BATCH_BYTES
    }

    #[inline]
    pub fn add(&mut self, fetched: &FetchedRecord<'_>, fault: &FaultSummary<'_>) {
        let Source { ref topic, partition, offset, timestamp } = fault.source;
        let previous_topic = self.records.last().map(|record| record.input.topic).filter(|previous| previous == topic);
        let topic = previous_topic.unwrap_or_else(|| self.arena.alloc_str(topic));
        let mut record = Record { value: None, timestamp, ..fetched.record }.copy_to(self.arena);
        let mut unavailable_reason = None;
        if let Some(slices) = fault.inline {
            let mut value = bumpalo::collections::Vec::new_in(self.arena);
            value.extend_from_slices_copy(&slices);
            record.value = Some(value.into_bump_slice());
        } else {
            (record.value, unavailable_reason) = self.parse_original(fetched.record.value.unwrap_or_default(), topic);
        }
        let topic_id = fault.topic_id.as_deref().map(|id| &*self.arena.alloc_str(id));
        // The retry header can hold only a valid topic name and id.
        if [topic].into_iter().chain(topic_id).any(|it| it.len() > MAX_TOPIC_NAME_LENGTH || it.contains(' ')) {
            unavailable_reason = Some(FAULT_CORRUPT);
        }
        self.byte_count += record.size();
        self.records.push(ReplayRecord {
            id: self.arena.alloc_slice_copy(&fault.id),
            position: fetched.into(),
            failed_ms: fetched.record.timestamp,
            attempt: fault.attempt,
            origin: Origin { topic_id, pass: fault.pass },
            input: Input { topic, partition: Partition(partition), offset: Offset(offset), record },
            unavailable_reason,
        });
    }

    /// Returns the original value, and why it is unavailable. A reference is unavailable until it is resolved.
    fn parse_original(&mut self, value: &[u8], topic: &'a str) -> (Option<&'a [u8]>, Option<&'static str>) {
        let Ok(Fault { envelope, original }) = Fault::parse(value) else { return (None, Some(FAULT_CORRUPT)) };
        let reference = match original {
            Original::Bytes(bytes) => return (Some(self.arena.alloc_slice_copy(&bytes)), None),
            Original::Null if envelope.omitted.iter().all(|part| part == "failed_undos") => return (None, None),
            Original::Null => None,
            Original::Reference(reference) => Some(reference),
        };
        self.byte_count += reference.as_ref().map_or(0, |it| it.length.min(MAX_BATCH_BYTES as u64) as usize);
        self.references.entry(topic).or_default().push((self.records.len(), reference));
        (None, Some(SOURCE_DELETED))
    }

    /// Fetches and verifies the originals that the faults only refer to, and returns all records.
    pub fn resolve_references(
        mut self,
        broker: &dyn Broker,
        registration: &Registration,
    ) -> Result<Vec<ReplayRecord<'a>>> {
        for (name, mut references) in self.references {
            references.retain(|(index, _)| self.records[*index].unavailable_reason == Some(SOURCE_DELETED));
            let topic = if references.is_empty() { None } else { broker.describe_topic(name)? };
            let Some(topic) = topic else { continue };
            let topic_id = registration.get_origin_topic_id(&topic);
            let positions: Vec<_> = references.iter().map(|(index, _)| self.records[*index].get_source()).collect();
            fetch_records(broker, None, &topic, positions, |index, FetchedRecord { record, .. }| {
                let (replay, reference) = (&mut self.records[references[index].0], &references[index].1);
                let is_same_value = match (reference, record.value) {
                    (Some(reference), Some(value)) => reference.verify(value),
                    (None, None) => true,
                    _ => false,
                };
                let is_same_topic = replay.origin.topic_id == topic_id.as_deref();
                if is_same_topic && is_same_value && record.timestamp == replay.input.record.timestamp {
                    (replay.input.record, replay.unavailable_reason) = (record.copy_to(self.arena), None);
                } else {
                    replay.unavailable_reason = Some(SOURCE_CHANGED);
                }
            })?;
        }
        Ok(self.records)
    }
}

impl ReplayRecord<'_> {
    pub fn get_id(&self) -> String {
        String::from_utf8_lossy(self.id).into_owned()
    }

    /// The position of the original in its source topic.
    pub fn get_source(&self) -> RecordPosition {
        RecordPosition { partition: self.input.partition.0, offset: self.input.offset.0 }
    }
}
