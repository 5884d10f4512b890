//! Where the fields of one message are in a record.
//!
//! The list has an entry only for fields that occur, so its size is bounded by the bytes and not by the schema.

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;

use bumpalo::collections::Vec;
use catchment_value::{Arena, EncodedRecord};
use smallvec::{SmallVec, smallvec};

use crate::schema::Schema;
use crate::schema::model::{Message, Slot};
use crate::wire::Cursor;

/// Adjacent occurrences of one field, with their tags: the field's index, the start offset and the end offset.
/// Unknown fields have the count of fields as their index.
pub(crate) type Run = [u32; 3];

pub(super) const VALIDATED: &str = "the record was validated";

/// Receives the occurrences of fields in wire order.
pub(super) trait RunSink {
    fn add_occurrence(&mut self, slot: Slot, start: usize, end: usize);
}

impl RunSink for () {
    #[inline(always)]
    fn add_occurrence(&mut self, _: Slot, _: usize, _: usize) {}
}

pub(super) struct RunBuilder<'a> {
    runs: Vec<'a, Run>,
    /// One more than the field index of the last run.
    next_field_index: u32,
    is_sorted: bool,
    oneof_occurrence_count: u32,
}

impl RunSink for RunBuilder<'_> {
    #[inline(always)]
    fn add_occurrence(&mut self, slot: Slot, start: usize, end: usize) {
        self.oneof_occurrence_count += u32::from(slot.is_in_oneof);
        if slot.field_index < self.next_field_index {
            match self.runs.last_mut() {
                Some([index, _, run_end]) if (*index, *run_end) == (slot.field_index, start as u32) => {
                    *run_end = end as u32;
                    return;
                }
                _ => self.is_sorted = false,
            }
        }
        self.next_field_index = slot.field_index + 1;
        self.runs.push([slot.field_index, start as u32, end as u32]);
    }
}

impl<'a> RunBuilder<'a> {
    #[inline(always)]
    pub fn new(message: &Message, byte_count: usize, arena: &'a Arena) -> Self {
        let runs = Vec::with_capacity_in(message.fields.len().min(byte_count / 2), arena.bump());
        Self { runs, next_field_index: 0, is_sorted: true, oneof_occurrence_count: 0 }
    }

    #[inline(always)]
    pub fn finish(mut self, message: &'a Message, bytes: &'a [u8]) -> MessageView<'a> {
        if self.oneof_occurrence_count > 1 {
            remove_replaced_members(&mut self.runs, message);
        }
        if !self.is_sorted {
            self.runs.sort_unstable();
        }
        MessageView { message, bytes, runs: self.runs.into_bump_slice() }
    }
}

/// A member of a oneof clears each other member that precedes it.
#[inline(never)]
fn remove_replaced_members(runs: &mut Vec<'_, Run>, message: &Message) {
    let get_oneof = |run: &Run| Some(message.fields.get(run[0] as usize)?.oneof? as usize);
    // By oneof: its last member, and the offset from which no other member occurs.
    let mut last_members: SmallVec<[(u32, u32); 8]> = smallvec![(u32::MAX, 0); message.oneofs.len()];
    for run in runs.iter() {
        if let Some(oneof) = get_oneof(run).filter(|oneof| last_members[*oneof].0 != run[0]) {
            last_members[oneof] = (run[0], run[1]);
        }
    }
    runs.retain(|run| get_oneof(run).is_none_or(|oneof| run[1] >= last_members[oneof].1));
}

/// The schema that gives decoded records their fields.
pub(crate) struct DecodingSchema {
    pub schema: Arc<Schema>,
    /// If false, an unknown field may be one that the writer set and the reader's schema excludes.
    pub is_writer_schema: bool,
}

/// A validated message. All of a record's messages share its bytes, so merging occurrences copies nothing.
#[derive(Clone, Copy)]
pub(crate) struct MessageView<'a> {
    pub message: &'a Message,
    pub bytes: &'a [u8],
    /// In the order of field indices, and for one field in wire order.
    pub runs: &'a [Run],
}

impl<'a> MessageView<'a> {
    /// `None` if `record` has another format.
    #[inline]
    pub fn from_record(record: &EncodedRecord<'a>) -> Option<(&'a DecodingSchema, Self)> {
        let message = (record.layout as &dyn Any).downcast_ref()?;
        Some((record.schema.downcast_ref()?, Self::from_layout(message, record)))
    }

    #[inline]
    pub(super) fn from_layout(message: &'a Message, record: &EncodedRecord<'a>) -> Self {
        Self { message, bytes: record.bytes, runs: record.offsets.as_chunks().0 }
    }

    #[inline]
    pub fn find_runs(self, field_index: usize) -> &'a [Run] {
        let precedes_field = |run: &Run| (run[0] as usize) < field_index;
        // Where each earlier field has one run, this one's first run has the same index as the field.
        let is_dense = self.runs.get(field_index).is_some_and(|run| !precedes_field(run))
            && self.runs[..field_index].last().is_none_or(precedes_field);
        let runs = &self.runs[if is_dense { field_index } else { self.runs.partition_point(precedes_field) }..];
        &runs[..runs.iter().take_while(|run| run[0] as usize == field_index).count()]
    }

    #[inline]
    pub fn iter_occurrences(self, runs: &'a [Run]) -> impl Iterator<Item = Occurrence> + Clone {
        let (mut runs, mut cursor) = (runs.iter(), Cursor::new(self.bytes, 0..0));
        std::iter::from_fn(
            #[inline(always)]
            move || {
                if cursor.is_at_end() {
                    let [_, start, end] = *runs.next()?;
                    cursor = Cursor::new(self.bytes, start as usize..end as usize);
                }
                let start = cursor.offset;
                let (number, wire_type) = cursor.read_tag().expect(VALIDATED);
                let payload = cursor.read_payload(number, wire_type, 0).expect(VALIDATED);
                Some(Occurrence { number, wire_type, payload, extent: start..cursor.offset })
            },
        )
    }
}

/// One tag and its payload.
pub(crate) struct Occurrence {
    pub number: u32,
    pub wire_type: u8,
    pub payload: Range<usize>,
    /// The payload with its tags and its length.
    pub extent: Range<usize>,
}
