//! A Bloom filter of all the keys on a store's disk, or of those in one table.
//!
//! The engine has a filter for each table, but consulting them costs a lock, a cache lookup and several cache misses for
//! each run. This one reads a single word.

/// Reading this many keys into a filter costs about as much as one read of the engine that finds nothing.
pub(crate) const KEYS_PER_MISS: usize = 32;
/// How many hashes are inserted at once.
const BATCH_LENGTH: usize = 64;
/// Below this density, more than 3% of absent keys pass.
const MIN_BITS_PER_KEY: usize = 8;
/// The highest density of a new filter, which lets the keys grow eightfold before a rebuild.
const MAX_INITIAL_BITS_PER_KEY: usize = 64;
/// The lowest density of a new filter. With less, it would need a rebuild too soon.
const MIN_INITIAL_BITS_PER_KEY: usize = 12;

pub(crate) struct KeyFilter {
    words: Vec<u64>,
    key_count: usize,
}

impl KeyFilter {
    /// Returns `None` if `max_bytes` is too small for `expected_key_count`.
    pub fn new(expected_key_count: usize, max_bytes: usize) -> Option<Self> {
        let word_count = (expected_key_count.max(1024) * MAX_INITIAL_BITS_PER_KEY / 64).min(max_bytes / 8).max(1);
        (word_count * 64 >= expected_key_count * MIN_INITIAL_BITS_PER_KEY)
            .then(|| Self { words: vec![0; word_count], key_count: 0 })
    }

    /// Takes a batch so that the cache misses overlap.
    pub fn insert_batch(&mut self, hashes: impl Iterator<Item = u64>) {
        for hash in hashes {
            let (index, mask) = self.locate_bits(hash);
            self.key_count += usize::from(self.words[index] & mask != mask);
            self.words[index] |= mask;
        }
    }

    /// Inserts each hash that `visit_hashes` passes to its argument.
    pub fn insert_all<E>(&mut self, visit_hashes: impl FnOnce(&mut dyn FnMut(u64)) -> Result<(), E>) -> Result<(), E> {
        let mut hashes = Vec::with_capacity(BATCH_LENGTH);
        visit_hashes(&mut |hash| {
            hashes.push(hash);
            if hashes.len() == BATCH_LENGTH {
                self.insert_batch(hashes.drain(..));
            }
        })?;
        self.insert_batch(hashes.into_iter());
        Ok(())
    }

    pub fn may_contain(&self, hash: u64) -> bool {
        let (index, mask) = self.locate_bits(hash);
        self.words[index] & mask == mask
    }

    pub fn is_saturated(&self) -> bool {
        self.key_count * MIN_BITS_PER_KEY > self.words.len() * 64
    }

    pub fn get_memory_bytes(&self) -> usize {
        self.words.len() * 8
    }

    fn locate_bits(&self, hash: u64) -> (usize, u64) {
        let index = (u128::from(hash) * self.words.len() as u128) >> 64;
        (index as usize, (0..4).fold(0, |mask, field| mask | 1 << (hash >> (6 * field) & 63)))
    }
}
