//! The rows of a table, which every node holds in memory.

use std::hash::BuildHasher;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};
use std::sync::{PoisonError, RwLock, RwLockReadGuard};
use std::time::Duration;

use catchment_bloblang::Arena;
use catchment_record::Partition;
use foldhash::HashMap;
use foldhash::fast::RandomState;
use hashbrown::HashTable;

use crate::duration::to_millis;
use crate::wire::{WireReader, WireWriter};

/// About what the hash table and the allocator need for a row or a version, besides its bytes.
const ROW_OVERHEAD_BYTES: usize = 96;

/// What one record does to its table.
pub(crate) struct TableUpdate<'a> {
    /// For a tombstone, the record's key.
    pub key: &'a [u8],
    /// The record's key, if that differs.
    pub record_key: Option<&'a [u8]>,
    pub row: Option<&'a [u8]>,
    pub time_ms: i64,
}

impl<'a> TableUpdate<'a> {
    pub fn write_to(&self, output: &mut Vec<u8>) {
        output.put_int(self.time_ms);
        [Some(self.key), self.record_key, self.row].into_iter().for_each(|bytes| output.put_optional(bytes));
    }

    fn read_from(mut input: &'a [u8]) -> Option<Self> {
        let (time_ms, key) = (input.take_int()?, input.take_bytes()?);
        Some(Self { key, record_key: input.take_optional()?, row: input.take_optional()?, time_ms })
    }
}

/// The time, the partition and the value.
type Version = (i64, Partition, Option<Box<[u8]>>);

/// What only some tables need of a row.
#[derive(Default)]
struct RowDetails {
    /// The key of the record that wrote it, if that is not the row's.
    record_key: Option<Box<[u8]>>,
    /// By ascending time and then partition, so that no order of fetches changes them.
    versions: Vec<Version>,
    is_pruned: bool,
}

struct Row {
    /// The key, and then the latest value, which is empty if it was deleted.
    bytes: Box<[u8]>,
    key_length: u32,
    partition: Partition,
    time_ms: i64,
    details: Option<Box<RowDetails>>,
}

impl Row {
    fn get_key(&self) -> &[u8] {
        &self.bytes[..self.key_length as usize]
    }

    fn get_size(&self) -> usize {
        let record_key = self.details.as_ref().and_then(|details| details.record_key.as_ref());
        ROW_OVERHEAD_BYTES + self.bytes.len() + record_key.map_or(0, |key| ROW_OVERHEAD_BYTES + 2 * key.len())
    }
}

fn get_version_size((.., row): &Version) -> usize {
    ROW_OVERHEAD_BYTES / 2 + row.as_ref().map_or(0, |row| row.len())
}

#[derive(Default)]
struct Rows {
    rows: HashTable<Row>,
    /// The row that a record key wrote last, where the two keys differ. A tombstone has only the record key.
    keys_by_record_key: HashMap<Box<[u8]>, Box<[u8]>>,
    size_bytes: usize,
}

/// The versions of a row at the requested time have been deleted.
pub(crate) struct Pruned;

pub struct Table {
    pub name: String,
    pub is_file: bool,
    history_ms: i64,
    has_history: AtomicBool,
    hasher: RandomState,
    rows: RwLock<Rows>,
    /// No version at an earlier time is still to come. It is `i64::MAX` while the table is idle.
    watermark_ms: AtomicI64,
    /// The earliest time that has been looked up since the last pruning.
    earliest_lookup_ms: AtomicI64,
}

impl std::fmt::Debug for Table {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Table").field("name", &self.name).finish_non_exhaustive()
    }
}

impl Table {
    pub fn new(name: &str, is_file: bool, history: Duration) -> Self {
        Self {
            name: name.to_owned(),
            is_file,
            history_ms: to_millis(history),
            has_history: AtomicBool::new(false),
            hasher: RandomState::default(),
            rows: RwLock::default(),
            watermark_ms: AtomicI64::new(i64::MAX),
            earliest_lookup_ms: AtomicI64::new(i64::MAX),
        }
    }

    pub(crate) fn enable_history(&self) {
        self.has_history.store(true, Ordering::Relaxed);
    }

    /// Whether a step reads it with `as_of`.
    pub fn has_history(&self) -> bool {
        self.has_history.load(Ordering::Relaxed)
    }

    #[inline]
    pub fn get_watermark(&self) -> i64 {
        self.watermark_ms.load(Ordering::Acquire)
    }

    pub fn set_watermark(&self, watermark_ms: i64) {
        self.watermark_ms.store(watermark_ms, Ordering::Release);
    }

    #[inline]
    fn read_rows(&self) -> RwLockReadGuard<'_, Rows> {
        self.rows.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn get_size_bytes(&self) -> usize {
        self.read_rows().size_bytes
    }

    pub fn clear(&self) {
        *self.rows.write().unwrap_or_else(PoisonError::into_inner) = Rows::default();
    }

    #[inline]
    pub(crate) fn find_latest<'a>(&self, key: &[u8], arena: &'a Arena) -> Option<&'a [u8]> {
        let rows = self.read_rows();
        let value = &rows.rows.find(self.hasher.hash_one(key), |row| row.get_key() == key)?.bytes[key.len()..];
        (!value.is_empty()).then(|| &*arena.bump().alloc_slice_copy(value))
    }

    pub(crate) fn find_as_of<'a>(
        &self,
        key: &[u8],
        time_ms: i64,
        arena: &'a Arena,
    ) -> Result<Option<&'a [u8]>, Pruned> {
        if time_ms < self.earliest_lookup_ms.load(Ordering::Relaxed) {
            self.earliest_lookup_ms.fetch_min(time_ms, Ordering::Relaxed);
        }
        let rows = self.read_rows();
        let row = rows.rows.find(self.hasher.hash_one(key), |row| row.get_key() == key);
        let Some(RowDetails { versions, is_pruned, .. }) = row.and_then(|row| row.details.as_deref()) else {
            return Ok(None);
        };
        match versions[..versions.partition_point(|(version_ms, ..)| *version_ms <= time_ms)].last() {
            Some((.., value)) => Ok(value.as_ref().map(|value| &*arena.bump().alloc_slice_copy(value))),
            None if *is_pruned => Err(Pruned),
            None => Ok(None),
        }
    }

    /// Applies the value that the table's pipeline has written for a record of `partition`. Returns its event time.
    pub fn apply_update(&self, output: &[u8], partition: Partition) -> i64 {
        let update = TableUpdate::read_from(output).expect("a table's pipeline writes only updates");
        let Rows { rows, keys_by_record_key, size_bytes } =
            &mut *self.rows.write().unwrap_or_else(PoisonError::into_inner);
        let written_key = update.row.is_none().then(|| keys_by_record_key.get(update.key).cloned()).flatten();
        let (key, time_ms) = (written_key.as_deref().unwrap_or(update.key), update.time_ms);
        let hash_row = |row: &Row| self.hasher.hash_one(row.get_key());
        let mut entry =
            rows.entry(self.hasher.hash_one(key), |row| row.get_key() == key, hash_row).or_insert_with(|| {
                let row = Row { bytes: key.into(), key_length: key.len() as u32, partition, time_ms, details: None };
                *size_bytes += row.get_size();
                row
            });
        let row = entry.get_mut();
        *size_bytes -= row.get_size();

        // Kafka orders only the records of one partition, so between partitions the time decides.
        if row.partition == partition || (time_ms, partition) > (row.time_ms, row.partition) {
            row.bytes = [key, update.row.unwrap_or_default()].concat().into();
            (row.partition, row.time_ms) = (partition, time_ms);
            if let Some(former) = row.details.as_mut().and_then(|details| details.record_key.take())
                && keys_by_record_key.get(&former).is_some_and(|written| **written == *key)
            {
                keys_by_record_key.remove(&former);
            }
            if let Some(record_key) = update.record_key {
                row.details.get_or_insert_default().record_key = Some(record_key.into());
                keys_by_record_key.insert(record_key.into(), key.into());
            }
        }
        if self.has_history() {
            let (versions, version) =
                (&mut row.details.get_or_insert_default().versions, (time_ms, partition, update.row.map(Into::into)));
            *size_bytes += get_version_size(&version);
            versions.insert(versions.partition_point(|other| (other.0, other.1) <= (time_ms, partition)), version);
        } else if row.bytes.len() == key.len() {
            entry.remove();
            return time_ms;
        }
        *size_bytes += row.get_size();
        time_ms
    }

    /// Deletes the versions that were replaced more than `history` before both `highest_time_ms` and every time that
    /// has been looked up since the last call. So a stage that reads a backlog keeps the versions that it needs.
    pub fn prune_history(&self, highest_time_ms: i64) {
        let earliest_ms = self.earliest_lookup_ms.swap(i64::MAX, Ordering::Relaxed).min(highest_time_ms);
        let horizon_ms = earliest_ms.saturating_sub(self.history_ms);
        let Rows { rows, size_bytes, .. } = &mut *self.rows.write().unwrap_or_else(PoisonError::into_inner);
        for details in rows.iter_mut().filter_map(|row| row.details.as_deref_mut()) {
            let count =
                details.versions.partition_point(|(version_ms, ..)| *version_ms <= horizon_ms).saturating_sub(1);
            *size_bytes -= details.versions.drain(..count).map(|version| get_version_size(&version)).sum::<usize>();
            details.is_pruned |= count > 0;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_of_one_time_do_not_depend_on_the_order_of_fetches() {
        for partitions in [[0, 1], [1, 0]] {
            let (table, arena) = (Table::new("rates", false, Duration::from_secs(60)), Arena::new());
            table.enable_history();
            for partition in partitions {
                let mut output = Vec::new();
                TableUpdate { key: b"k", record_key: None, row: Some(&[partition]), time_ms: 5 }.write_to(&mut output);
                table.apply_update(&output, Partition(partition.into()));
            }
            assert_eq!(table.find_as_of(b"k", 5, &arena).ok(), Some(Some(&[1u8][..])));
        }
    }
}
