//! The SQLite file: its format, and the queries on it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use catchment_broker::{CommittedOffset, Error, NewTopic, Result};
use catchment_record::{Offset, Partition, Topic, now_ms};
use rusqlite::{Connection, ErrorCode, OptionalExtension, params};

use crate::block::Block;
use crate::identity::FileIdentity;

/// The format of a file until compaction first changes it.
const INITIAL_FORMAT_VERSION: i32 = 1;
/// The latest format. It adds sparse blocks, and offsets at a partition's end that no block holds.
const FORMAT_VERSION: i32 = 2;
/// Identifies the file type: "Ctch".
const APPLICATION_ID: i32 = 0x4374_6368;

/// How long a write waits for another.
pub const LOCK_TIMEOUT: Duration = Duration::from_secs(60);
const LOCK_POLL_INTERVAL: Duration = Duration::from_millis(2);

/// `only_key` is null in every block that this build writes.
const TABLES: &str = "
    CREATE TABLE settings (topic TEXT, key TEXT, value TEXT NOT NULL, PRIMARY KEY (topic, key)) WITHOUT ROWID;
    CREATE TABLE partitions (
        topic TEXT, partition INTEGER, start INTEGER NOT NULL, end INTEGER NOT NULL, bytes INTEGER NOT NULL,
        PRIMARY KEY (topic, partition)) WITHOUT ROWID;
    CREATE TABLE blocks (
        topic TEXT NOT NULL, partition INTEGER NOT NULL, start INTEGER NOT NULL, end INTEGER NOT NULL,
        appended_at INTEGER NOT NULL, latest_timestamp INTEGER NOT NULL, checksum INTEGER NOT NULL,
        only_key BLOB, records BLOB NOT NULL, UNIQUE (topic, partition, end));
    CREATE INDEX blocks_by_key ON blocks (topic, only_key, appended_at) WHERE only_key IS NOT NULL;
    CREATE TABLE offsets (
        consumer_group TEXT, topic TEXT, partition INTEGER, next INTEGER NOT NULL,
        PRIMARY KEY (consumer_group, topic, partition)) WITHOUT ROWID;";

/// Added without a new format: they change no table of format 1, and a file that lacks them has no rows for them.
const ADDED_TABLES: &str = "
    CREATE TABLE IF NOT EXISTS offset_metadata (
        consumer_group TEXT, topic TEXT, partition INTEGER, metadata TEXT NOT NULL,
        PRIMARY KEY (consumer_group, topic, partition)) WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS compaction (
        topic TEXT, partition INTEGER, clean_end INTEGER NOT NULL, last_cleaned_at INTEGER,
        PRIMARY KEY (topic, partition)) WITHOUT ROWID";

#[derive(Clone, Copy)]
pub struct BlockMetadata {
    pub start: Offset,
    pub end: Offset,
    pub appended_at: i64,
    pub byte_count: usize,
}

/// From a row that starts with `start, end, appended_at, length(records)`.
impl TryFrom<&rusqlite::Row<'_>> for BlockMetadata {
    type Error = rusqlite::Error;

    fn try_from(row: &rusqlite::Row<'_>) -> rusqlite::Result<Self> {
        let (start, end, appended_at, byte_count): (_, _, _, u32) = row.try_into()?;
        Ok(Self { start: Offset(start), end: Offset(end), appended_at, byte_count: byte_count as usize })
    }
}

fn classify_error(error: rusqlite::Error) -> Error {
    match error.sqlite_error_code() {
        Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => {
            Error::Fatal(format!("the embedded log is damaged: {error}; restore it, or empty it with --fresh"))
        }
        _ => Error::Unavailable(format!("cannot use the embedded log: {error}")),
    }
}

/// One connection to the file, and the files that must stay in place for its commits to last.
pub struct Store(Connection, Arc<[FileIdentity]>);

impl Store {
    pub fn open(file: &Path) -> Result<Self> {
        let mut connection = Connection::open(file).map_err(classify_error)?;
        let wait_while_busy = |attempts| {
            std::thread::sleep(LOCK_POLL_INTERVAL);
            LOCK_POLL_INTERVAL * (attempts as u32) < LOCK_TIMEOUT
        };
        connection.busy_handler(Some(wait_while_busy)).map_err(classify_error)?;
        let store = Self(connection, Arc::new([]));
        store.execute_batch("PRAGMA synchronous = FULL; PRAGMA journal_size_limit = 67108864")?;
        Ok(store)
    }

    #[must_use]
    pub fn with_files(self, files: &Arc<[FileIdentity]>) -> Self {
        Self(self.0, Arc::clone(files))
    }

    fn verify_files(&self) -> Result<()> {
        self.1.iter().try_for_each(FileIdentity::verify)
    }

    /// Creates the missing tables, and refuses a file that this build cannot read.
    pub fn prepare_schema(&self) -> Result<()> {
        let get_pragma =
            |name| self.0.pragma_query_value(None, name, |row| row.get::<_, i32>(0)).map_err(classify_error);
        match (get_pragma("application_id")?, get_pragma("user_version")?) {
            (APPLICATION_ID, INITIAL_FORMAT_VERSION..=FORMAT_VERSION) => Ok(()),
            (APPLICATION_ID, later) => Err(Error::Fatal(format!(
                "the embedded log has format {later}, and this Catchment reads format {FORMAT_VERSION}; use a newer Catchment"
            ))),
            (0, 0) if get_pragma("schema_version")? <= 1 => self.execute_batch(&format!(
                "PRAGMA page_size = 32768; PRAGMA journal_mode = WAL;
                 BEGIN; {TABLES} PRAGMA application_id = {APPLICATION_ID};
                 PRAGMA user_version = {INITIAL_FORMAT_VERSION}; COMMIT"
            )),
            _ => Err(Error::Fatal("the file is another program's database; give --data another directory".to_owned())),
        }?;
        self.execute_batch(ADDED_TABLES)
    }

    /// Takes effect with the open transaction.
    pub fn set_latest_format(&self) -> Result<()> {
        self.0.pragma_update(None, "user_version", FORMAT_VERSION).map_err(classify_error)
    }

    fn execute_batch(&self, statements: &str) -> Result<()> {
        self.0.execute_batch(statements).map_err(classify_error)
    }

    pub fn begin(&self) -> Result<()> {
        self.verify_files()?;
        self.execute("BEGIN IMMEDIATE", []).map(drop)
    }

    pub fn commit(&self) -> Result<()> {
        self.execute("COMMIT", [])?;
        self.verify_files()
    }

    /// Does nothing if no transaction is open.
    pub fn roll_back(&self) -> Result<()> {
        if self.0.is_autocommit() { Ok(()) } else { self.execute("ROLLBACK", []).map(drop) }
    }

    pub fn query_rows<T: for<'a> TryFrom<&'a rusqlite::Row<'a>, Error = rusqlite::Error>>(
        &self,
        query: &str,
        values: impl rusqlite::Params,
    ) -> Result<Vec<T>> {
        let mut statement = self.0.prepare_cached(query).map_err(classify_error)?;
        statement.query_map(values, |row| T::try_from(row)).and_then(Iterator::collect).map_err(classify_error)
    }

    pub fn execute(&self, statement: &str, values: impl rusqlite::Params) -> Result<usize> {
        self.0.prepare_cached(statement).and_then(|mut statement| statement.execute(values)).map_err(classify_error)
    }

    /// A number that differs whenever another connection has committed.
    pub fn get_data_version(&self) -> Result<i64> {
        self.verify_files()?;
        Ok(self.query_rows::<(i64,)>("PRAGMA data_version", [])?[0].0)
    }

    /// Each topic, with the sum of its partitions' end offsets.
    pub fn sum_end_offsets(&self) -> Result<Vec<(String, i64)>> {
        self.query_rows("SELECT topic, sum(end) FROM partitions GROUP BY topic", [])
    }

    pub fn describe_topic(&self, name: &str) -> Result<Option<Topic>> {
        self.verify_files()?;
        let partitions = self.list_offsets(name)?.len();
        let settings = self.read_settings(name)?;
        Ok((partitions > 0).then(|| Topic::new(name, partitions, |key| settings.get(key).map(String::as_str))))
    }

    pub fn read_settings(&self, topic: &str) -> Result<BTreeMap<String, String>> {
        Ok(self.query_rows("SELECT key, value FROM settings WHERE topic = ?", [topic])?.into_iter().collect())
    }

    pub fn create_topic(&self, topic: &NewTopic) -> Result<()> {
        if self.list_offsets(&topic.name)?.is_empty() {
            for partition in 0..topic.partitions.unwrap_or(1) {
                self.execute("INSERT INTO partitions VALUES (?, ?, 0, 0, 0)", params![topic.name, partition])?;
            }
            for (key, value) in &topic.config {
                self.set_setting(&topic.name, key, value)?;
            }
        }
        Ok(())
    }

    pub fn set_setting(&self, topic: &str, key: &str, value: &str) -> Result<()> {
        self.execute("REPLACE INTO settings VALUES (?, ?, ?)", [topic, key, value]).map(drop)
    }

    pub fn list_offsets(&self, topic: &str) -> Result<Vec<Range<Offset>>> {
        let rows = self.query_rows("SELECT start, end FROM partitions WHERE topic = ? ORDER BY partition", [topic])?;
        Ok(rows.into_iter().map(|(start, end)| Offset(start)..Offset(end)).collect())
    }

    pub fn get_offset_range(&self, topic: &str, partition: Partition) -> Result<Range<Offset>> {
        self.verify_files()?;
        let query = "SELECT start, end FROM partitions WHERE topic = ? AND partition = ?";
        let row = self.query_rows(query, params![topic, partition.0])?.pop();
        row.map(|(start, end)| Offset(start)..Offset(end)).ok_or_else(|| Error::topic_deleted(topic))
    }

    pub fn get_committed(&self, group: &str, topic: &str, partition: Partition) -> Result<Option<CommittedOffset>> {
        let query = "SELECT next, coalesce(metadata, '') FROM offsets
                     LEFT JOIN offset_metadata USING (consumer_group, topic, partition)
                     WHERE consumer_group = ? AND topic = ? AND partition = ?";
        let row = self.query_rows(query, params![group, topic, partition.0])?.pop();
        Ok(row.map(|(next, metadata)| CommittedOffset { offset: Offset(next), metadata, leader_epoch: None }))
    }

    pub fn set_committed(
        &self,
        group: &str,
        topic: &str,
        partition: Partition,
        committed: &CommittedOffset,
    ) -> Result<()> {
        let CommittedOffset { offset, metadata, .. } = committed;
        self.execute("REPLACE INTO offsets VALUES (?, ?, ?, ?)", params![group, topic, partition.0, offset.0])?;
        match metadata.as_str() {
            "" => self.execute(
                "DELETE FROM offset_metadata WHERE consumer_group = ? AND topic = ? AND partition = ?",
                params![group, topic, partition.0],
            ),
            _ => self.execute(
                "REPLACE INTO offset_metadata VALUES (?, ?, ?, ?)",
                params![group, topic, partition.0, metadata],
            ),
        }
        .map(drop)
    }

    pub fn append_block(&self, topic: &Topic, partition: Partition, block: &Block) -> Result<()> {
        let (name, partition, count, bytes) = (&topic.name, partition.0, block.record_count, block.bytes());
        self.execute(
            "INSERT INTO blocks SELECT topic, partition, end, end + ?3, ?4, ?5, ?6, NULL, ?7
             FROM partitions WHERE topic = ?1 AND partition = ?2",
            params![name, partition, count, now_ms(), block.latest_timestamp, crc32fast::hash(bytes), bytes],
        )?;
        let update = "UPDATE partitions SET end = end + ?3, bytes = bytes + ?4 WHERE topic = ?1 AND partition = ?2";
        match self.execute(update, params![name, partition, count, bytes.len() as i64])? {
            0 => Err(Error::topic_deleted(name)),
            _ => Ok(()),
        }
    }

    /// Loads the first block that ends after `offset` and has a timestamp of `since` or later.
    pub fn load_block(
        &self,
        topic: &str,
        partition: Partition,
        offset: Offset,
        since: i64,
        buffer: &mut Vec<u8>,
    ) -> Result<Option<BlockMetadata>> {
        let mut query = self
            .0
            .prepare_cached(
                "SELECT start, end, appended_at, length(records), checksum, records FROM blocks
             WHERE topic = ? AND partition = ? AND end > ? AND latest_timestamp >= ? ORDER BY end LIMIT 1",
            )
            .map_err(classify_error)?;
        buffer.clear();
        let found = query.query_row(params![topic, partition.0, offset.0, since], |row| {
            buffer.extend_from_slice(row.get_ref(5)?.as_blob()?);
            Ok((BlockMetadata::try_from(row)?, row.get::<_, u32>(4)?))
        });
        match found.optional().map_err(classify_error)? {
            Some((BlockMetadata { start, .. }, checksum)) if checksum != crc32fast::hash(buffer) => {
                Err(Error::Fatal(format!(
                    "the embedded log is damaged at offset {start} of partition {partition} of \"{topic}\"; \
                 restore it, or empty it with --fresh"
                )))
            }
            found => Ok(found.map(|(block, _)| block)),
        }
    }

    /// Removes the blocks that are too old, counted from when they were written, or past the topic's size.
    pub fn apply_retention(&self, topic: &Topic) -> Result<()> {
        if topic.retention_ms.is_none() && topic.retention_bytes.is_none() {
            return Ok(());
        }
        let min_appended_at = topic.retention_ms.map_or(i64::MIN, |age| now_ms() - age);
        let query = "SELECT b.end, b.appended_at < ?3 OR p.bytes - length(b.records) >= ?4
                     FROM blocks AS b JOIN partitions AS p USING (topic, partition)
                     WHERE topic = ?1 AND partition = ?2 ORDER BY b.end LIMIT 1";
        for partition in 0..topic.partitions as i32 {
            let limits = params![topic.name, partition, min_appended_at, topic.retention_bytes.unwrap_or(i64::MAX)];
            while let [(end, true)] = self.query_rows::<(i64, bool)>(query, limits)?[..] {
                self.delete_records(&topic.name, Partition(partition), Offset(end))?;
            }
        }
        Ok(())
    }

    /// Makes `before` the partition's first offset, and removes the blocks that end at or before it.
    pub fn delete_records(&self, topic: &str, partition: Partition, before: Offset) -> Result<()> {
        let delete = "DELETE FROM blocks WHERE topic = ? AND partition = ? AND end <= ? RETURNING length(records)";
        let freed_bytes: i64 = self
            .query_rows(delete, params![topic, partition.0, before.0])?
            .into_iter()
            .map(|(bytes,): (i64,)| bytes)
            .sum();
        let update =
            "UPDATE partitions SET start = max(start, ?3), bytes = bytes - ?4 WHERE topic = ?1 AND partition = ?2";
        self.execute(update, params![topic, partition.0, before.0, freed_bytes]).map(drop)
    }
}
