//! What a store keeps in memory to speed up the reads of single tables on disk.
//!
//! A read passes the newer tables by their filters, and finds its block by the index of the table that has the key. A
//! table gets each of the two once its reads have cost about as much as building it.

use foldhash::HashMap;

use crate::Result;
use crate::block_index::BlockIndex;
use crate::filter::{KEYS_PER_MISS, KeyFilter};

/// Adding this many keys' blocks to an index costs about as much as the index saves on one hit.
const KEYS_PER_HIT: usize = 1024;
const FILTER_BITS_PER_KEY: usize = 12;

#[derive(Default)]
pub(crate) struct TableSummary {
    filter: Option<KeyFilter>,
    index: Option<BlockIndex>,
    /// Known once the index has been loaded, so that one which does not fit is not loaded again.
    index_bytes: usize,
    hit_count: usize,
    /// Since the filter was built.
    miss_count: usize,
}

impl TableSummary {
    #[inline]
    pub fn may_contain(&self, hash: u64) -> bool {
        self.filter.as_ref().is_none_or(|filter| filter.may_contain(hash))
    }

    /// Returns `None` where most reads miss, since the engine's filter then saves reading a block.
    pub fn get_index(&self) -> Option<&BlockIndex> {
        self.index.as_ref().filter(|_| self.filter.is_some() || self.hit_count > self.miss_count)
    }

    pub fn count_read(&mut self, is_hit: bool) {
        *(if is_hit { &mut self.hit_count } else { &mut self.miss_count }) += 1;
    }
}

/// A table, as its summary needs it.
pub(crate) trait SummarySource {
    fn get_id(&self) -> u64;
    fn get_key_count(&self) -> usize;
    /// Inserts every key, tombstones included.
    fn fill_filter(&self, filter: &mut KeyFilter) -> Result<()>;
    fn load_index(&self) -> Result<BlockIndex>;
}

/// By table id. A table never changes, and an open tree never reuses an id.
#[derive(Default)]
pub(crate) struct TableSummaries {
    tables: HashMap<u64, TableSummary>,
    filter_bytes: usize,
    index_bytes: usize,
}

impl TableSummaries {
    #[inline]
    pub fn get_summary(&mut self, table_id: u64) -> &mut TableSummary {
        self.tables.entry(table_id).or_default()
    }

    /// Builds what is due, and drops the summaries of all but `tables`. The first of those have priority for memory.
    pub fn update(
        &mut self,
        tables: impl Iterator<Item = impl SummarySource>,
        max_filter_bytes: usize,
        max_index_bytes: usize,
    ) -> Result<()> {
        let mut previous = std::mem::take(self).tables;
        for table in tables {
            let Some(mut summary) = previous.remove(&table.get_id()) else { continue };
            let key_count = table.get_key_count();
            let filter_bytes = (key_count * FILTER_BITS_PER_KEY).div_ceil(64) * size_of::<u64>();
            if self.filter_bytes + filter_bytes > max_filter_bytes {
                summary.filter = None;
            } else if summary.filter.is_none() && summary.miss_count * KEYS_PER_MISS >= key_count {
                (summary.filter, summary.miss_count) = (KeyFilter::new(key_count, filter_bytes), 0);
                summary.filter.iter_mut().try_for_each(|filter| table.fill_filter(filter))?;
            }
            let free_bytes = max_index_bytes - self.index_bytes;
            if summary.index.is_none()
                && summary.index_bytes < free_bytes
                && summary.hit_count * KEYS_PER_HIT >= key_count
            {
                summary.index_bytes = summary.index.insert(table.load_index()?).get_memory_bytes();
            }
            summary.index.take_if(|_| summary.index_bytes >= free_bytes);
            self.filter_bytes += summary.filter.as_ref().map_or(0, KeyFilter::get_memory_bytes);
            self.index_bytes += summary.index.as_ref().map_or(0, BlockIndex::get_memory_bytes);
            self.tables.insert(table.get_id(), summary);
        }
        Ok(())
    }

    pub fn get_memory_bytes(&self) -> usize {
        self.filter_bytes + self.index_bytes
    }
}
