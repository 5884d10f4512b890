//! Turns the outputs of a query's stages into its result: replaces updated rows, sorts, and applies OFFSET and LIMIT.

use std::collections::BTreeMap;
use std::io;

use bytesize::ByteSize;
use catchment_processors::{Arena, Value};
use catchment_record::Record;
use catchment_sql::AdHocQuery;

use crate::error::{QueryError, Stop};

/// About what its containers and the allocator need for a row, besides its bytes.
const ROW_OVERHEAD_BYTES: usize = 48;

pub(crate) type RowWriter<'w> = dyn FnMut(&[u8]) -> io::Result<()> + 'w;

/// How the outputs of one stage become rows.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum OutputMode {
    /// Each is a row, in the order of writing.
    Append,
    /// Each is a row, in the order of the record keys.
    SortByKey,
    /// The last of each record key is a row, unless it is a tombstone. They are in the order of their keys.
    Upsert,
}

pub(crate) struct RowCollector<'q, 'w> {
    query: &'q AdHocQuery,
    /// Takes each row whose index in the result is final. Without it all rows are held.
    writer: Option<&'q mut RowWriter<'w>>,
    memory_limit: ByteSize,
    /// The rows of the current stage, by sort key, and then by a sequence number unless they replace each other.
    keyed_rows: BTreeMap<(Box<[u8]>, u64), Vec<u8>>,
    last_sequence: u64,
    rows: Vec<Vec<u8>>,
    /// The number of rows whose index is final, including those that OFFSET skips.
    final_count: usize,
    row_bytes: usize,
    /// The size of the tables and the state.
    other_bytes: usize,
    arena: Arena,
}

impl<'q, 'w> RowCollector<'q, 'w> {
    pub fn new(query: &'q AdHocQuery, writer: Option<&'q mut RowWriter<'w>>, memory_limit: ByteSize) -> Self {
        let (keyed_rows, rows, arena) = Default::default();
        let (last_sequence, final_count, row_bytes, other_bytes) = Default::default();
        Self {
            query,
            writer,
            memory_limit,
            keyed_rows,
            last_sequence,
            rows,
            final_count,
            row_bytes,
            other_bytes,
            arena,
        }
    }

    /// Counts `size_bytes` of tables and state against the memory limit, in place of the previous figure.
    pub fn set_other_bytes(&mut self, size_bytes: usize) -> Result<(), Stop> {
        self.other_bytes = size_bytes;
        self.check_memory()
    }

    fn check_memory(&self) -> Result<(), Stop> {
        match (self.row_bytes + self.other_bytes) as u64 <= self.memory_limit.as_u64() {
            true => Ok(()),
            false => Err(QueryError::MemoryLimit(self.memory_limit).into()),
        }
    }

    /// Takes an output of the current stage. One that is sorted by key is held until [`Self::finish_stage`].
    pub fn add_output(&mut self, record: &Record<'_>, mode: OutputMode) -> Result<(), Stop> {
        if mode == OutputMode::Append {
            return record.value.map_or(Ok(()), |row| self.add_row(row));
        }
        self.last_sequence += 1;
        let sequence = if mode == OutputMode::Upsert && record.key.is_some() { 0 } else { self.last_sequence };
        self.arena.reset();
        let sort_key = encode_sort_key(record.key.unwrap_or_default(), &self.arena);
        let key_length = sort_key.len();
        let get_size = |row: &[u8]| 2 * ROW_OVERHEAD_BYTES + key_length + row.len();
        let replaced = match record.value {
            Some(row) => self.keyed_rows.insert((sort_key, sequence), row.to_vec()),
            None => self.keyed_rows.remove(&(sort_key, sequence)),
        };
        self.row_bytes += record.value.map_or(0, get_size);
        self.row_bytes -= replaced.as_deref().map_or(0, get_size);
        self.check_memory()
    }

    pub fn finish_stage(&mut self) -> Result<(), Stop> {
        for ((sort_key, _), row) in std::mem::take(&mut self.keyed_rows) {
            self.row_bytes -= 2 * ROW_OVERHEAD_BYTES + sort_key.len() + row.len();
            self.add_row(&row)?;
        }
        Ok(())
    }

    fn add_row(&mut self, row: &[u8]) -> Result<(), Stop> {
        if self.query.is_ordered() {
            return self.hold_row(row);
        }
        self.final_count += 1;
        if self.final_count > self.query.offset {
            match &mut self.writer {
                Some(write_row) => write_row(row).map_err(QueryError::Output)?,
                None => self.hold_row(row)?,
            }
        }
        self.check_limit()
    }

    fn hold_row(&mut self, row: &[u8]) -> Result<(), Stop> {
        self.rows.push(row.to_vec());
        self.row_bytes += ROW_OVERHEAD_BYTES + row.len();
        self.check_memory()
    }

    pub fn check_limit(&self) -> Result<(), Stop> {
        match self.query.limit {
            Some(limit) if self.final_count.saturating_sub(self.query.offset) >= limit => Err(Stop::LimitReached),
            _ => Ok(()),
        }
    }

    /// Returns the rows of the result that the writer has not taken.
    pub fn into_rows(mut self) -> Result<Vec<Vec<u8>>, QueryError> {
        if self.query.is_ordered() {
            self.query.sort_rows(&mut self.rows).map_err(QueryError::Execution)?;
            self.rows.drain(..self.query.offset.min(self.rows.len()));
            self.rows.truncate(self.query.limit.unwrap_or(usize::MAX));
        }
        Ok(self.rows)
    }
}

/// Returns bytes that are distinct for each `record_key`, and that sort a JSON object by the values of its fields.
///
/// Booleans come first, then numbers, text, arrays and objects, and null.
fn encode_sort_key<'a>(record_key: &'a [u8], arena: &'a Arena) -> Box<[u8]> {
    let mut output = Vec::with_capacity(2 * record_key.len());
    let key = Value::parse_json(arena, record_key).unwrap_or_default();
    let mut append_value = |value: Value<'_>| match value {
        Value::Null => output.push(5),
        Value::Bool(flag) => output.extend([1, flag.into()]),
        Value::String(text) => output.extend([3].iter().chain(text).chain(&[0])),
        _ if let Some(number) = value.as_f64() => {
            let bits = if number.is_sign_negative() { !number.to_bits() } else { number.to_bits() | 1 << 63 };
            output.extend([2].into_iter().chain(bits.to_be_bytes()));
        }
        _ => output.push(4),
    };
    match key.as_object() {
        Some(fields) => fields.iter().for_each(|(_, value)| append_value(value)),
        None => append_value(key),
    }
    output.push(0);
    output.extend_from_slice(record_key);
    output.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sort_keys_ascend_by_the_values_of_fields() {
        let keys = [
            r#"{"a":false,"b":1}"#,
            r#"{"a":-10,"b":1}"#,
            r#"{"a":-9.5,"b":1}"#,
            r#"{"a":9,"b":2}"#,
            r#"{"a":9,"b":10}"#,
            r#"{"a":10,"b":1}"#,
            r#"{"a":9007199254740992,"b":1}"#,
            r#"{"a":9007199254740993,"b":1}"#,
            r#"{"a":"x","b":9}"#,
            r#"{"a":"x y","b":1}"#,
            r#"{"a":[1],"b":1}"#,
            r#"{"a":[2],"b":1}"#,
            r#"{"a":null,"b":1}"#,
        ];
        let arena = Arena::new();
        for [lesser, greater] in keys.array_windows() {
            assert!(
                encode_sort_key(lesser.as_bytes(), &arena) < encode_sort_key(greater.as_bytes(), &arena),
                "{lesser}"
            );
        }
    }
}
