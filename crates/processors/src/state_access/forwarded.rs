//! A record in the middle of its stage: in a repartition topic, in a join's state, or in a fault that resumes there.
//!
//! As a Kafka record it keeps its key, headers and timestamp, and its value is its present content. One more header
//! holds the rest, so a fault shows the record as it was, and `replay --mapping` can edit it.

use bumpalo::Bump;
use catchment_bloblang::{Arena, Message, MetaEdits, Value};
use catchment_record::{Header, Input, Offset, Partition, Record};
use catchment_value::stored::{decode_value, encode_value};
use xxhash_rust::xxh3::xxh3_64;

use crate::shared::has_non_json_type;
use crate::wire::{WireReader, WireWriter};
use crate::{Kind, Problem};

const CONTEXT_HEADER: &[u8] = b"catchment-repartition";
const VERSION: u8 = 1;
const AFTER_STEP: u8 = 1;
const REDELIVERED: u8 = 2;
const EDITED: u8 = 4;
const TYPED: u8 = 8;
const VERSIONED: u8 = 16;

/// Where a record resumes, relative to the keyed step whose repartition topic it belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Position {
    AtStep,
    /// It is a row of that step.
    AfterStep,
}

/// What the value of a forwarded record is.
#[derive(Clone, Copy, Debug)]
pub enum Content<'a> {
    /// The value as it was read, in its stream's format.
    AsRead,
    /// What steps have made of it.
    Edited,
    /// JSON for the encoded value, which has types that JSON lacks.
    Typed(&'a [u8]),
    /// An operator's row, which has not been serialized.
    Row(&'a Value<'a>),
}

#[derive(Clone, Copy, Debug)]
pub struct ForwardedRecord<'a> {
    pub position: Position,
    /// The first source's position, key, headers and timestamp, with the present value.
    pub input: Input<'a>,
    pub content: Content<'a>,
    /// The encoded changes to its metadata. Empty if there are none.
    pub metadata: &'a [u8],
    pub time_ms: i64,
    pub watermark_ms: i64,
    pub is_redelivered: bool,
    /// The key that chose its partition.
    pub state_key: &'a [u8],
    /// Its index among the records of its input.
    pub sequence: i64,
    /// The encoded id and version of each operator's row that it derives from, if a later row can replace that one.
    pub row_versions: &'a [u8],
}

fn hash_json(json: &[u8]) -> [u8; 8] {
    xxh3_64(json).to_le_bytes()
}

pub(crate) fn encode<'a>(value: Value<'a>, arena: &'a Arena) -> Result<&'a [u8], Problem<'a>> {
    arena.build_unmetered(|output| encode_value(value, arena, output)).map_err(|it| Problem::new(Kind::Limit, it.0))
}

impl<'a> ForwardedRecord<'a> {
    /// A row whose `record` has the key, headers and timestamp.
    pub fn from_row(input: Input<'a>, row: &'a Value<'a>, time_ms: i64) -> Self {
        Self {
            position: Position::AfterStep,
            input,
            content: Content::Row(row),
            metadata: &[],
            time_ms,
            watermark_ms: i64::MIN,
            is_redelivered: false,
            state_key: &[],
            sequence: 0,
            row_versions: &[],
        }
    }

    /// The [`Self::metadata`] of a row that is written as a tombstone, once its steps have chosen its key and stream.
    pub fn encode_retraction(arena: &'a Arena) -> &'a [u8] {
        let mut message = Message::new(arena, &[], None);
        message.set_meta(arena, crate::metadata::TOMBSTONE, Value::Bool(true));
        message.meta_edits().and_then(|edits| encode_metadata(edits, arena).ok()).expect("a flag can be encoded")
    }

    fn write_context(&self, output: &mut Vec<u8>) {
        let content_flags = match self.content {
            Content::AsRead => 0,
            Content::Edited | Content::Row(_) => EDITED,
            Content::Typed(_) => EDITED | TYPED,
        };
        let position_flag = if self.position == Position::AfterStep { AFTER_STEP } else { 0 };
        let redelivery_flag = if self.is_redelivered { REDELIVERED } else { 0 };
        let version_flag = if self.row_versions.is_empty() { 0 } else { VERSIONED };
        output.extend([VERSION, content_flags | position_flag | redelivery_flag | version_flag]);
        output.put_int(self.time_ms);
        output.put_int(self.watermark_ms.wrapping_sub(self.time_ms));
        output.put_bytes(self.state_key);
        output.put_int(self.sequence);
        output.put_bytes(self.input.topic.as_bytes());
        output.put_int(self.input.partition.0.into());
        output.put_int(self.input.offset.0);
        output.put_bytes(self.metadata);
        if let Content::Typed(encoded) = self.content {
            output.extend(hash_json(self.input.record.value.unwrap_or_default()));
            output.put_bytes(encoded);
        }
        if !self.row_versions.is_empty() {
            output.put_bytes(self.row_versions);
        }
    }

    fn read_context(input: &mut &'a [u8], record: Record<'a>) -> Option<Self> {
        let flags = (input.take_byte()? == VERSION).then(|| input.take_byte())??;
        let time_ms = input.take_int()?;
        let watermark_ms = input.take_int()?.wrapping_add(time_ms);
        let (state_key, sequence, topic) = (input.take_bytes()?, input.take_int()?, input.take_text()?);
        let (partition, offset) = (Partition(input.take_int()?.try_into().ok()?), Offset(input.take_int()?));
        let metadata = input.take_bytes()?;
        let mut content = if flags & EDITED == 0 { Content::AsRead } else { Content::Edited };
        if flags & TYPED != 0 {
            let (hash, encoded) = (input.split_off(..8)?, input.take_bytes()?);
            // `replay --mapping` may have changed the JSON.
            if hash == hash_json(record.value.unwrap_or_default()) {
                content = Content::Typed(encoded);
            }
        }
        Some(Self {
            position: if flags & AFTER_STEP == 0 { Position::AtStep } else { Position::AfterStep },
            input: Input { topic, partition, offset, record },
            content,
            metadata,
            time_ms,
            watermark_ms,
            is_redelivered: flags & REDELIVERED != 0,
            state_key,
            sequence,
            row_versions: if flags & VERSIONED == 0 { &[] } else { input.take_bytes()? },
        })
    }

    /// Appends the form that batches and stores hold. The content must not be a [`Content::Row`].
    #[inline]
    pub fn write_to(&self, output: &mut Vec<u8>) {
        let record = &self.input.record;
        output.put_optional(record.key);
        output.put_optional(record.value);
        output.put_int(record.timestamp);
        output.put_int(record.headers.len() as i64);
        for header in record.headers {
            output.put_bytes(header.name);
            output.put_optional(header.value);
        }
        self.write_context(output);
    }

    #[inline]
    pub fn read_from(mut input: &'a [u8], arena: &'a Bump) -> Option<Self> {
        let (key, value, timestamp) = (input.take_optional()?, input.take_optional()?, input.take_int()?);
        let header_count = usize::try_from(input.take_int()?).ok().filter(|count| *count <= input.len())?;
        let mut read_header = || Some(Header { name: input.take_bytes()?, value: input.take_optional()? });
        let headers = arena.alloc_slice_try_fill_with(header_count, |_| read_header().ok_or(())).ok()?;
        Self::read_context(&mut input, Record { key, value, headers, timestamp })
    }

    /// The form that topics hold. A row that JSON cannot express gets nulls in place of such numbers.
    pub fn to_record(&self, arena: &'a Arena) -> Record<'a> {
        let mut own = *self;
        if let Content::Row(row) = self.content {
            own.input.record.value = Some(catchment_formats::to_lenient_json(*row, arena).unwrap_or(b"null"));
            let encoded = has_non_json_type(*row, 0).then(|| encode(*row, arena).ok()).flatten();
            own.content = encoded.map_or(Content::Edited, Content::Typed);
        }
        let Ok(context) = arena.build_unmetered(|output| {
            own.write_context(output);
            Ok::<_, !>(())
        });
        let (headers, added) = (own.input.record.headers, Header { name: CONTEXT_HEADER, value: Some(context) });
        let get_header = |index| headers.get(index).copied().unwrap_or(added);
        Record { headers: arena.bump().alloc_slice_fill_with(headers.len() + 1, get_header), ..own.input.record }
    }

    /// The inverse of [`Self::to_record`]. Returns `None` for a record that something else has written.
    pub fn from_record(record: &Record<'a>, arena: &'a Bump) -> Option<Self> {
        let index = record.headers.iter().rposition(|header| header.name == CONTEXT_HEADER)?;
        let headers = match record.headers.split_at(index) {
            (before, [_]) => before,
            (before, after) => arena.alloc_slice_copy(&[before, &after[1..]].concat()),
        };
        Self::read_context(&mut record.headers[index].value?, Record { headers, ..*record })
    }

    /// The content as a value. `decode` is for one that is [`Content::AsRead`].
    pub(crate) fn restore_content(&self, blank: Message<'a>, arena: &'a Arena) -> Result<Message<'a>, Problem<'a>> {
        Ok(match self.content {
            Content::AsRead => blank,
            Content::Edited => blank.with_bytes(arena, self.input.record.value.unwrap_or_default()),
            Content::Typed(mut encoded) => blank.with_value(arena, decode(&mut encoded, arena)?),
            Content::Row(row) => blank.with_value(arena, *row),
        })
    }

    pub(crate) fn restore_metadata(&self, message: Message<'a>, arena: &'a Arena) -> Result<Message<'a>, Problem<'a>> {
        let Some((cleared, mut encoded)) = self.metadata.split_first() else { return Ok(message) };
        let mut read_object = || decode(&mut encoded, arena).map(|value| value.as_object().unwrap_or_default());
        let (set, deleted, copied) = (read_object()?, read_object()?, read_object()?);
        Ok(message.with_meta_edits(arena, MetaEdits { cleared: *cleared != 0, set, deleted, copied }))
    }

    /// The content as a value, for a join. A record that is forwarded to one is never in another format than JSON.
    pub fn parse_content(&self, arena: &'a Arena) -> Option<Value<'a>> {
        let message = Message::new(arena, self.input.record.value?, None);
        self.restore_content(message, arena).ok()?.json(arena).ok()
    }
}

fn decode<'a>(input: &mut &'a [u8], arena: &'a Arena) -> Result<Value<'a>, Problem<'a>> {
    decode_value(input, arena).map_err(|error| Problem::new(Kind::Decode, error.0))
}

pub(crate) fn encode_metadata<'a>(edits: &MetaEdits<'a>, arena: &'a Arena) -> Result<&'a [u8], Problem<'a>> {
    let encoded = arena.build_unmetered(|output| {
        output.push(edits.cleared.into());
        [edits.set, edits.deleted, edits.copied].into_iter().try_for_each(|it| encode_value(it.into(), arena, output))
    });
    encoded.map_err(|error| Problem::new(Kind::Limit, error.0))
}
