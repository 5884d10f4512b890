//! One store's LSM tree. Only this module and `block_index` call the engine.
//!
//! The engine is `lsm-tree`, the core of fjall. The changelog is the write-ahead log and the cache is the memtable, so
//! the tree takes only sorted runs, each of which becomes visible atomically.
//!
//! The tables are in a part of the engine's interface that its documentation hides, so check their use on an upgrade.

use std::collections::HashMap;
use std::fs;
use std::ops::RangeBounds;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use lsm_tree::compaction::Leveled;
use lsm_tree::config::{BlockSizePolicy, CompressionPolicy, HashRatioPolicy, PinningPolicy, RestartIntervalPolicy};
use lsm_tree::table::Table;
use lsm_tree::table::filter::standard_bloom::Builder as BloomBuilder;
use lsm_tree::{
    AbstractTree, AnyIngestion, AnyTree, Cache, Config, DescriptorTable, Guard, SeqNo, SequenceNumberCounter, Slice,
};

use crate::block_index::BlockIndex;
use crate::filter::KeyFilter;
use crate::summaries::{SummarySource, TableSummaries};
use crate::{Result, StateError, files};

const MAX_OPEN_FILES: usize = 256;
/// The number of new runs that starts a compaction.
const COMPACTION_RUN_COUNT: u8 = 8;
/// The number of new runs at which a flush waits for compaction.
const MAX_RUN_COUNT: usize = 24;
const TABLE_TARGET_BYTES: u64 = 16 << 20;
/// A read copies and verifies a whole block, finds a restart point by the block's hash index, and decodes from there.
const DATA_BLOCK_BYTES: u32 = 2 << 10;
const KEYS_PER_RESTART: u8 = 4;
const HASH_BUCKETS_PER_KEY: f32 = 2.0;
/// Reads see every run, and compaction keeps no old version, since there are no snapshots.
const LATEST: SeqNo = SeqNo::MAX;

pub(crate) struct EngineCaches {
    blocks: Arc<Cache>,
    descriptors: Arc<DescriptorTable>,
}

impl EngineCaches {
    pub fn new(block_cache_bytes: usize) -> Self {
        Self {
            blocks: Arc::new(Cache::with_capacity_bytes(block_cache_bytes as u64)),
            descriptors: Arc::new(DescriptorTable::new(MAX_OPEN_FILES)),
        }
    }
}

pub(crate) struct Tree {
    engine: AnyTree,
    descriptors: Arc<DescriptorTable>,
    directory: PathBuf,
    /// The first failure. A failed write leaves partial files that only reopening removes, so it ends all writes.
    failure: OnceLock<StateError>,
    is_damaged: AtomicBool,
    is_queued: AtomicBool,
    is_closed: AtomicBool,
    /// Whether the next read verifies `table_stamps` first. Doing so for every read would double its cost.
    is_verification_due: AtomicBool,
    compaction_lock: Mutex<()>,
    /// The inode, length and modification time of each table, by its id.
    table_stamps: Mutex<HashMap<u64, [u64; 4]>>,
}

impl Tree {
    /// Opens an existing tree and verifies its files. A missing one is reported as damage.
    pub fn recover(directory: &Path, caches: &EngineCaches) -> Result<Self> {
        let convert_error = |error| StateError::from_io(directory, &error);
        files::verify_manifest(directory).map_err(convert_error)?;
        let tree = Self::open(directory, caches)?;
        for table in tree.engine.current_version().iter_tables() {
            files::verify_checksum(&table.path, table.checksum().into_u128()).map_err(convert_error)?;
        }
        tree.verify_table_stamps()?;
        Ok(tree)
    }

    pub fn open(directory: &Path, caches: &EngineCaches) -> Result<Self> {
        let sequence = SequenceNumberCounter::default();
        // Indexes and filters are partitioned and unpinned, so that the block cache bounds their memory.
        let engine = Config::new(directory, sequence.clone(), SequenceNumberCounter::default())
            .use_cache(caches.blocks.clone())
            .use_descriptor_table(Some(caches.descriptors.clone()))
            .data_block_size_policy(BlockSizePolicy::all(DATA_BLOCK_BYTES))
            .data_block_restart_interval_policy(RestartIntervalPolicy::all(KEYS_PER_RESTART))
            .data_block_hash_ratio_policy(HashRatioPolicy::all(HASH_BUCKETS_PER_KEY))
            .data_block_compression_policy(CompressionPolicy::disabled())
            .index_block_compression_policy(CompressionPolicy::disabled())
            .index_block_partitioning_policy(PinningPolicy::all(true))
            .filter_block_partitioning_policy(PinningPolicy::all(true))
            .index_block_pinning_policy(PinningPolicy::disabled())
            .filter_block_pinning_policy(PinningPolicy::disabled())
            .open()
            .map_err(|error| StateError::from_engine(directory, &error))?;
        sequence.set(engine.get_highest_persisted_seqno().map_or(1, |highest| highest + 1));
        Ok(Self {
            engine,
            descriptors: caches.descriptors.clone(),
            directory: directory.to_owned(),
            failure: OnceLock::new(),
            is_damaged: false.into(),
            is_queued: false.into(),
            is_closed: false.into(),
            is_verification_due: false.into(),
            compaction_lock: Mutex::default(),
            table_stamps: Mutex::default(),
        })
    }

    /// Searches the runs from the newest on, as the engine's own `get` would. Its memtable is always empty.
    pub fn get(&self, key: &[u8], summaries: &mut TableSummaries) -> Result<Option<Slice>> {
        self.check_readable()?;
        let (version, hash) = (self.engine.current_version(), BloomBuilder::get_hash(key));
        for table in version.iter_levels().flat_map(|level| level.iter()).filter_map(|run| run.get_for_key(key)) {
            let summary = summaries.get_summary(table.id());
            if !summary.may_contain(hash) {
                continue;
            }
            // If the file is not open, the engine opens it.
            let find_file = || self.descriptors.access_for_table(&(self.engine.id(), table.id()).into());
            let item = match summary.get_index().and_then(|index| Some((index, find_file()?))) {
                Some((index, file)) => index.read_item(&file, key),
                None => table.get(key, LATEST, hash),
            };
            let item = item.map_err(|error| self.record_engine_error(&error))?;
            summary.count_read(item.is_some());
            if let Some(item) = item {
                return Ok((!item.is_tombstone()).then_some(item.value));
            }
        }
        Ok(None)
    }

    pub fn update_summaries(
        &self,
        summaries: &mut TableSummaries,
        max_filter_bytes: usize,
        max_index_bytes: usize,
    ) -> Result<()> {
        let version = self.engine.current_version();
        summaries.update(version.iter_tables().map(|table| (self, table)), max_filter_bytes, max_index_bytes)
    }

    pub fn scan(&self, range: impl RangeBounds<Vec<u8>>) -> Result<impl Iterator<Item = Result<(Slice, Slice)>>> {
        self.check_readable()?;
        let items = self.engine.range(range, LATEST, None);
        Ok(items.map(|item| item.into_inner().map_err(|error| self.record_engine_error(&error))))
    }

    /// Visits every key, in no order, along with some deleted ones. It merges nothing and bypasses the block cache.
    pub fn visit_keys(&self, mut visit_key: impl FnMut(&[u8])) -> Result<()> {
        for table in self.engine.current_version().iter_tables() {
            self.visit_table(table, |key, is_tombstone| {
                if !is_tombstone {
                    visit_key(key);
                }
            })?;
        }
        self.verify_table_stamps()
    }

    /// `visit_key` takes a key, and whether it is a tombstone.
    fn visit_table(&self, table: &Table, mut visit_key: impl FnMut(&[u8], bool)) -> Result<()> {
        for item in table.scan().map_err(|error| self.record_engine_error(&error))? {
            let item = item.map_err(|error| self.record_engine_error(&error))?;
            visit_key(&item.key.user_key, item.is_tombstone());
        }
        Ok(())
    }

    /// Adds one run atomically. `write_run` must write keys in ascending order.
    pub fn ingest(&self, write_run: impl FnOnce(&mut RunWriter) -> Result<()>) -> Result<()> {
        if self.engine.l0_run_count() >= MAX_RUN_COUNT {
            self.compact();
        }
        self.check_failure()?;
        let ingestion = self.engine.ingestion().map_err(|error| self.record_engine_error(&error))?;
        let mut writer = RunWriter { tree: self, ingestion };
        write_run(&mut writer)?;
        writer.ingestion.finish().map_err(|error| self.record_engine_error(&error))?;
        self.verify_table_stamps()
    }

    /// Returns false if the tree is already in the compaction queue.
    pub fn mark_queued(&self) -> bool {
        !self.is_queued.swap(true, SeqCst)
    }

    /// Compacts until no level is over its size. `check_failure` reports a failure.
    pub fn compact(&self) {
        self.is_queued.store(false, SeqCst);
        let _guard = self.compaction_lock.lock().unwrap_or_else(PoisonError::into_inner);
        let strategy = Arc::new(
            Leveled::default().with_l0_threshold(COMPACTION_RUN_COUNT).with_table_target_size(TABLE_TARGET_BYTES),
        );
        while !self.is_closed.load(SeqCst) && self.verify_table_stamps().and_then(|()| self.check_failure()).is_ok() {
            let version_id = self.engine.current_version().id();
            if let Err(error) = self.engine.compact(strategy.clone(), LATEST) {
                self.record_engine_error(&error);
            }
            if self.engine.current_version().id() == version_id {
                break;
            }
        }
    }

    /// Waits for a running compaction, after which nothing writes to the directory.
    pub fn close(&self) {
        self.is_closed.store(true, SeqCst);
        drop(self.compaction_lock.lock());
        // A cached descriptor would keep a deleted table's space allocated.
        for table in self.engine.current_version().iter_tables() {
            self.descriptors.remove_for_table(&(self.engine.id(), table.id()).into());
        }
    }

    pub fn check_failure(&self) -> Result<()> {
        self.failure.get().cloned().map_or(Ok(()), Err)
    }

    pub fn request_verification(&self) {
        self.is_verification_due.store(true, SeqCst);
    }

    fn check_readable(&self) -> Result<()> {
        if self.is_verification_due.swap(false, SeqCst) {
            self.verify_table_stamps()?;
        }
        self.check_failure()
    }

    pub fn is_damaged(&self) -> bool {
        self.is_damaged.load(SeqCst)
    }

    /// Counts old versions and tombstones too.
    pub fn estimate_key_count(&self) -> usize {
        self.engine.approximate_len()
    }

    pub fn get_size_bytes(&self) -> u64 {
        self.engine.disk_space()
    }

    /// Detects a table that was deleted or replaced. A block's checksum does not say which file the block belongs to, so
    /// a read or a compaction would otherwise accept the blocks of another table with the same layout.
    fn verify_table_stamps(&self) -> Result<()> {
        let mut stamps = self.table_stamps.lock().unwrap_or_else(PoisonError::into_inner);
        let mut current_stamps = HashMap::new();
        for table in self.engine.current_version().iter_tables() {
            let metadata = fs::metadata(&*table.path)
                .map_err(|error| self.record_failure(StateError::from_io(&self.directory, &error)))?;
            let stamp = [metadata.ino(), metadata.len(), metadata.mtime() as u64, metadata.mtime_nsec() as u64];
            if stamps.get(&table.id()).is_some_and(|expected| *expected != stamp) {
                let cause = format!("table {} was modified", table.id());
                return Err(self.record_failure(StateError::from_damage(&self.directory, cause)));
            }
            current_stamps.insert(table.id(), stamp);
        }
        *stamps = current_stamps;
        Ok(())
    }

    fn record_engine_error(&self, error: &lsm_tree::Error) -> StateError {
        self.record_failure(StateError::from_engine(&self.directory, error))
    }

    fn record_failure(&self, error: StateError) -> StateError {
        self.is_damaged.fetch_or(error.is_damage(), SeqCst);
        self.failure.get_or_init(|| error.clone());
        error
    }
}

impl SummarySource for (&Tree, &Table) {
    fn get_id(&self) -> u64 {
        self.1.id()
    }

    fn get_key_count(&self) -> usize {
        self.1.metadata.item_count as usize
    }

    fn fill_filter(&self, filter: &mut KeyFilter) -> Result<()> {
        let (tree, table) = self;
        filter.insert_all(|insert| tree.visit_table(table, |key, _| insert(BloomBuilder::get_hash(key))))?;
        tree.verify_table_stamps()
    }

    fn load_index(&self) -> Result<BlockIndex> {
        let (tree, table) = self;
        let index = BlockIndex::load(table).map_err(|error| tree.record_engine_error(&error))?;
        tree.verify_table_stamps().map(|()| index)
    }
}

pub(crate) struct RunWriter<'a> {
    tree: &'a Tree,
    ingestion: AnyIngestion<'a>,
}

impl RunWriter<'_> {
    pub fn write(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<()> {
        match value {
            Some(value) => self.ingestion.write(key, value),
            None => self.ingestion.write_tombstone(key),
        }
        .map_err(|error| self.tree.record_engine_error(&error))
    }
}
