//! The queries that only compaction makes.

use catchment_broker::Result;
use catchment_record::{Offset, Partition, Topic};
use rusqlite::params;

use crate::block::SparseBlock;
use crate::store::{BlockMetadata, Store};

/// What the last complete pass over a partition left.
#[derive(Default)]
pub struct Progress {
    /// No key has two records before this offset.
    pub clean_end: Offset,
    /// The latest `cleaned_at` of the remaining tombstones.
    pub last_cleaned_at: Option<i64>,
}

/// One block that takes the place of consecutive others. If it is empty, they are only deleted.
#[derive(Default)]
pub struct Replacement {
    pub replaced_ends: Vec<Offset>,
    pub block: SparseBlock,
    /// Whether it differs from what it replaces.
    pub is_changed: bool,
}

impl Store {
    pub fn list_compacted_topics(&self) -> Result<Vec<Topic>> {
        let query = "SELECT topic FROM settings WHERE key = 'cleanup.policy' AND instr(value, 'compact')";
        let names = self.query_rows::<(String,)>(query, [])?;
        names.iter().filter_map(|(name,)| self.describe_topic(name).transpose()).collect()
    }

    pub fn read_progress(&self, topic: &str, partition: Partition) -> Result<Progress> {
        let query = "SELECT clean_end, last_cleaned_at FROM compaction WHERE topic = ? AND partition = ?";
        let row = self.query_rows(query, params![topic, partition.0])?.pop();
        Ok(row.map(|(end, last_cleaned_at)| Progress { clean_end: Offset(end), last_cleaned_at }).unwrap_or_default())
    }

    pub fn write_progress(&self, topic: &str, partition: Partition, progress: &Progress) -> Result<()> {
        let values = params![topic, partition.0, progress.clean_end.0, progress.last_cleaned_at];
        self.execute("REPLACE INTO compaction VALUES (?, ?, ?, ?)", values).map(drop)
    }

    /// The size of the blocks that end at or before `offset`, and that of the others.
    pub fn count_bytes(&self, topic: &str, partition: Partition, offset: Offset) -> Result<(i64, i64)> {
        let query = "SELECT coalesce(sum(length(records)), 0),
                         (SELECT bytes FROM partitions WHERE topic = ?1 AND partition = ?2)
                     FROM blocks WHERE topic = ?1 AND partition = ?2 AND end <= ?3";
        let (earlier, total): (i64, i64) = self.query_rows(query, params![topic, partition.0, offset.0])?[0];
        Ok((earlier, total - earlier))
    }

    /// The first `limit` blocks that end after `offset`.
    pub fn list_blocks(
        &self,
        topic: &str,
        partition: Partition,
        offset: Offset,
        limit: u32,
    ) -> Result<Vec<BlockMetadata>> {
        let query = "SELECT start, end, appended_at, length(records) FROM blocks
                     WHERE topic = ? AND partition = ? AND end > ? ORDER BY end LIMIT ?";
        self.query_rows(query, params![topic, partition.0, offset.0, limit])
    }

    /// Returns `false` if a block to replace is missing. The transaction must then be rolled back.
    pub fn replace_blocks(&self, topic: &str, partition: Partition, replacement: &Replacement) -> Result<bool> {
        let SparseBlock { bytes, offsets, latest_timestamp, appended_at } = &replacement.block;
        let mut growth = bytes.len() as i64;
        for end in &replacement.replaced_ends {
            let delete = "DELETE FROM blocks WHERE topic = ? AND partition = ? AND end = ? RETURNING length(records)";
            match self.query_rows::<(i64,)>(delete, params![topic, partition.0, end.0])?[..] {
                [(freed_bytes,)] => growth -= freed_bytes,
                _ => return Ok(false),
            }
        }
        if !bytes.is_empty() {
            let (start, end, checksum) = (offsets.start.0, offsets.end.0, crc32fast::hash(bytes));
            self.execute(
                "INSERT INTO blocks VALUES (?, ?, ?, ?, ?, ?, ?, NULL, ?)",
                params![topic, partition.0, start, end, appended_at, latest_timestamp, checksum, bytes],
            )?;
        }
        let update = "UPDATE partitions SET bytes = bytes + ?3 WHERE topic = ?1 AND partition = ?2";
        self.execute(update, params![topic, partition.0, growth])?;
        self.set_latest_format().map(|()| true)
    }
}
