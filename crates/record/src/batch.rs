//! Records in one reusable buffer.

use std::ops::Range;

use bumpalo::Bump;

use crate::{Header, Offset, Record, TopicPartition};

/// A batch counts as full at this many bytes.
const FULL_BYTES: usize = 1 << 20;

/// One record of a [`RecordBatch`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FetchedRecord<'a> {
    pub source: TopicPartition,
    pub offset: Offset,
    pub record: Record<'a>,
}

#[derive(Debug)]
struct RecordSpans {
    source: TopicPartition,
    offset: Offset,
    timestamp: i64,
    key: Option<Range<usize>>,
    value: Option<Range<usize>>,
    headers: Range<usize>,
}

type HeaderSpans = (Range<usize>, Option<Range<usize>>);

/// Copies of records, in the order in which they were added.
#[derive(Debug, Default)]
pub struct RecordBatch {
    bytes: Vec<u8>,
    records: Vec<RecordSpans>,
    headers: Vec<HeaderSpans>,
}

impl RecordBatch {
    /// A batch that holds `fetched` and has no spare capacity.
    pub fn from_record(fetched: &FetchedRecord<'_>) -> Self {
        let mut batch = Self {
            bytes: Vec::with_capacity(fetched.record.size() - Record::FRAMING),
            records: Vec::with_capacity(1),
            headers: Vec::with_capacity(fetched.record.headers.len()),
        };
        batch.push(fetched);
        batch
    }

    pub fn len(&self) -> usize {
        self.records.len()
    }

    pub fn is_empty(&self) -> bool {
        self.records.is_empty()
    }

    /// The memory that its records occupy.
    pub fn size_bytes(&self) -> usize {
        self.bytes.len() + size_of_val(&*self.records) + size_of_val(&*self.headers)
    }

    /// The record at `index`. Only its list of headers, if it has any, is allocated in `arena`.
    #[inline]
    pub fn get<'a>(&'a self, index: usize, arena: &'a Bump) -> FetchedRecord<'a> {
        let spans = &self.records[index];
        let get_bytes = |range: &Option<Range<usize>>| range.clone().map(|range| &self.bytes[range]);
        let headers: &[Header<'_>] = match &self.headers[spans.headers.clone()] {
            [] => &[],
            headers => arena.alloc_slice_fill_iter(
                headers.iter().map(|(name, value)| Header { name: &self.bytes[name.clone()], value: get_bytes(value) }),
            ),
        };
        let record =
            Record { key: get_bytes(&spans.key), value: get_bytes(&spans.value), headers, timestamp: spans.timestamp };
        FetchedRecord { source: spans.source, offset: spans.offset, record }
    }

    /// The partition and offset of the record at `index`.
    #[inline]
    pub fn get_position(&self, index: usize) -> (TopicPartition, Offset) {
        (self.records[index].source, self.records[index].offset)
    }

    /// Removes the records for whose partition and offset `keep` returns `false`.
    pub fn retain(&mut self, mut keep: impl FnMut(TopicPartition, Offset) -> bool) {
        self.records.retain(|spans| keep(spans.source, spans.offset));
    }

    /// Whether it has `max_records` records, or as many bytes as a batch should.
    #[inline]
    pub fn is_full(&self, max_records: usize) -> bool {
        self.len() >= max_records || self.bytes.len() >= FULL_BYTES
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
        self.bytes.shrink_to(2 * FULL_BYTES);
        self.records.clear();
        self.headers.clear();
    }

    #[inline]
    pub fn push(&mut self, fetched: &FetchedRecord<'_>) {
        self.push_with_headers(fetched, fetched.record.headers.iter().copied());
    }

    /// Adds a copy of `fetched` that has `headers` instead of its own, for a caller that has no slice of them.
    #[inline]
    pub fn push_with_headers<'a>(&mut self, fetched: &FetchedRecord<'_>, headers: impl Iterator<Item = Header<'a>>) {
        let FetchedRecord { source, offset, record } = *fetched;
        let mut append = |bytes: &[u8]| {
            let start = self.bytes.len();
            self.bytes.extend_from_slice(bytes);
            start..self.bytes.len()
        };
        let (key, value) = (record.key.map(&mut append), record.value.map(&mut append));
        let first_header = self.headers.len();
        self.headers.extend(headers.map(|header| (append(header.name), header.value.map(&mut append))));
        let headers = first_header..self.headers.len();
        self.records.push(RecordSpans { source, offset, timestamp: record.timestamp, key, value, headers });
    }
}
