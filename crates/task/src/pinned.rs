//! The cache entries that served evicted records.
//!
//! An evicted record is executed again after newer records of its key. If its entry had expired by then, it would call
//! the service out of order. So the task keeps a reference to the entry until the record has settled.

use std::cell::{Cell, RefCell};

use catchment_processors::{CacheEntry, CacheKey};
use catchment_record::Offset;
use foldhash::HashMap;

#[derive(Default)]
pub struct PinnedEntries {
    /// Each entry that a key has had, with the last offset that it served.
    entries: RefCell<HashMap<CacheKey, Vec<(Offset, CacheEntry)>>>,
    last_offset: Cell<Option<Offset>>,
}

impl PinnedEntries {
    pub fn pin(&self, offset: Offset, key: CacheKey, entry: CacheEntry) {
        self.last_offset.update(|last| last.max(Some(offset)));
        let mut entries = self.entries.borrow_mut();
        let versions = entries.entry(key).or_default();
        match versions.iter_mut().find(|(_, pinned)| *pinned == entry) {
            Some((last_served, _)) => *last_served = offset.max(*last_served),
            None => versions.push((offset, entry)),
        }
    }

    /// The entry of `key` that served the record at `offset`, or the nearest later record.
    pub fn find_entry(&self, offset: Offset, key: &CacheKey) -> Option<CacheEntry> {
        let entries = self.entries.borrow();
        let versions = entries.get(key)?.iter().filter(|(last_served, _)| offset <= *last_served);
        versions.min_by_key(|(last_served, _)| *last_served).map(|(_, entry)| entry.clone())
    }

    /// Releases the entries once every record that they served has settled.
    pub fn release_through(&self, settled: Offset) {
        if self.last_offset.get().is_some_and(|last| last <= settled) {
            self.last_offset.take();
            self.entries.take();
        }
    }
}
