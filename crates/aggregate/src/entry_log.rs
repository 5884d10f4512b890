//! The entries of collections and of `percentile`, which a merge appends and sometimes compacts.
//!
//! A log is the sorted entries, a sparse index of their offsets, and the pending entries in the order of arrival.
//! An entry is the index of its function and a length-prefixed payload.

use catchment_value::stored::StoredValueError;
use catchment_value::stored::varint::{read_bytes, read_unsigned_as, write_bytes, write_delimited, write_unsigned};

use crate::Function;
use crate::error::DAMAGED;
use crate::percentile::Histogram;

/// The least distance in bytes between two indexed entries. So the index adds at most 1/64 to their size.
const INDEX_INTERVAL: usize = 256;

/// Entries sort by function, then by payload.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Entry<'s> {
    pub(crate) function_index: usize,
    pub(crate) payload: &'s [u8],
}

impl<'s> Entry<'s> {
    #[inline]
    fn read(input: &mut &'s [u8]) -> Result<Self, StoredValueError> {
        Ok(Self { function_index: read_unsigned_as(input)?, payload: read_bytes(input)? })
    }

    /// Returns the number of bytes that it appended.
    pub(crate) fn write(self, output: &mut Vec<u8>) -> usize {
        let start = output.len();
        write_unsigned(self.function_index as u64, output);
        write_bytes(self.payload, output);
        output.len() - start
    }
}

/// The sizes of a log's parts, in bytes. A collection is a `count_distinct`, `collect` or `collect_distinct`.
#[derive(Clone, Copy, Default)]
pub(crate) struct LogSizes {
    sorted_bytes: usize,
    index_bytes: usize,
    pub(crate) sorted_collection_bytes: usize,
    /// Includes repeats, which compaction removes.
    pub(crate) pending_collection_bytes: usize,
}

impl LogSizes {
    pub(crate) fn write(self, output: &mut Vec<u8>) {
        for size in [self.sorted_bytes, self.index_bytes, self.sorted_collection_bytes, self.pending_collection_bytes] {
            write_unsigned(size as u64, output);
        }
    }
}

#[derive(Clone, Copy, Default)]
pub(crate) struct EntryLog<'s> {
    pub(crate) sizes: LogSizes,
    pub(crate) sorted: &'s [u8],
    index: &'s [[u8; 4]],
    pub(crate) pending: &'s [u8],
}

impl<'s> EntryLog<'s> {
    /// Splits `log` by the sizes that it consumes from `header`.
    pub(crate) fn parse(log: &'s [u8], header: &mut &[u8]) -> Result<Self, StoredValueError> {
        let mut read_size = || read_unsigned_as(header).ok().filter(|size| *size <= log.len()).ok_or(DAMAGED);
        let sizes = LogSizes {
            sorted_bytes: read_size()?,
            index_bytes: read_size()?,
            sorted_collection_bytes: read_size()?,
            pending_collection_bytes: read_size()?,
        };
        let (sorted, rest) = log.split_at(sizes.sorted_bytes);
        let (index, pending) = rest.split_at_checked(sizes.index_bytes).ok_or(DAMAGED)?;
        Ok(Self { sizes, sorted, index: index.as_chunks().0, pending })
    }

    pub(crate) fn get_length(&self) -> usize {
        self.sorted.len() + self.sizes.index_bytes + self.pending.len()
    }

    /// Calls `visit` for each entry, whose function is then known to be one of `functions` that uses the log.
    pub(crate) fn visit_entries(
        &self,
        functions: &[Function],
        mut visit: impl FnMut(Entry<'s>) -> Result<(), StoredValueError>,
    ) -> Result<(), StoredValueError> {
        for mut input in [self.sorted, self.pending] {
            while !input.is_empty() {
                let entry = Entry::read(&mut input)?;
                functions.get(entry.function_index).filter(|function| function.uses_log()).ok_or(DAMAGED)?;
                visit(entry)?;
            }
        }
        Ok(())
    }

    /// Whether `entry` is among the sorted entries. It takes logarithmic time.
    pub(crate) fn has_sorted_entry(&self, entry: Entry<'_>) -> Result<bool, StoredValueError> {
        let get_suffix = |offset: &[u8; 4]| self.sorted.get(u32::from_le_bytes(*offset) as usize..).unwrap_or_default();
        let is_at_or_before = |offset: &[u8; 4]| Entry::read(&mut get_suffix(offset)).is_ok_and(|first| first <= entry);
        let mut input =
            self.index[..self.index.partition_point(is_at_or_before)].last().map_or(self.sorted, get_suffix);
        while !input.is_empty() {
            let candidate = Entry::read(&mut input)?;
            if candidate >= entry {
                return Ok(candidate == entry);
            }
        }
        Ok(false)
    }

    /// Writes to the empty `output` one log, with no pending entries, that has the contents of this and `other`.
    pub(crate) fn compact_with(
        &self,
        other: &Self,
        functions: &[Function],
        output: &mut Vec<u8>,
    ) -> Result<LogSizes, StoredValueError> {
        let mut payloads = vec![Vec::new(); functions.len()];
        for log in [self, other] {
            log.collect_payloads(functions, &mut payloads)?;
        }
        let (mut sizes, mut index, mut indexed_offset) = (LogSizes::default(), Vec::new(), 0);
        let mut index_entry = |offset: usize| {
            if offset - indexed_offset >= INDEX_INTERVAL
                && let Ok(short_offset) = u32::try_from(offset)
            {
                index.extend(short_offset.to_le_bytes());
                indexed_offset = offset;
            }
        };
        for (function_index, mut payloads) in payloads.into_iter().enumerate().filter(|(_, all)| !all.is_empty()) {
            if let Function::Percentile(_) = functions[function_index] {
                let histogram = Histogram::merge_payloads(payloads)?;
                index_entry(output.len());
                write_unsigned(function_index as u64, output);
                write_delimited(output, |output| histogram.write_payload(output));
                continue;
            }
            // A search compares the payloads of no other function, so only these need sorting.
            if functions[function_index].is_distinct() {
                payloads.sort();
                payloads.dedup();
            }
            for payload in payloads {
                index_entry(output.len());
                sizes.sorted_collection_bytes += Entry { function_index, payload }.write(output);
            }
        }
        (sizes.sorted_bytes, sizes.index_bytes) = (output.len(), index.len());
        output.extend(index);
        Ok(sizes)
    }

    /// Appends each payload to the item of `payloads` at the index of its function.
    pub(crate) fn collect_payloads(
        &self,
        functions: &[Function],
        payloads: &mut [Vec<&'s [u8]>],
    ) -> Result<(), StoredValueError> {
        self.visit_entries(functions, |entry| {
            payloads[entry.function_index].push(entry.payload);
            Ok(())
        })
    }
}
