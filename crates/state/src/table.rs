//! A hash table of byte strings, packed into pages: the structure of each layer in memory.
//!
//! An entry is a header of 7 bytes, the key, and space for the value. A large value has a `Vec` of its own, whose index
//! takes the value's space. Iteration follows the pages, so its order does not depend on the hash seed.

use std::hash::{BuildHasher, Hasher};
use std::hint::black_box;
use std::mem;
use std::sync::LazyLock;

use foldhash::quality::RandomState;
use hashbrown::HashTable;

const PAGE_BYTES: usize = 1 << 16;
const HEADER_BYTES: usize = 7;
const MAX_INLINE_BYTES: usize = 512;
const LARGE_INDEX_BYTES: usize = size_of::<u32>();

const REMOVED: u8 = 1;
const TOMBSTONE: u8 = 2;
const LARGE: u8 = 4;
const DIRTY: u8 = 8;

/// A key with its hash, which every layer and the filter share.
#[derive(Clone, Copy)]
pub(crate) struct HashedKey<'a> {
    pub bytes: &'a [u8],
    pub hash: u64,
}

impl<'a> HashedKey<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        // The seed is random because keys come from records, and could be chosen to collide.
        static HASH_STATE: LazyLock<RandomState> = LazyLock::new(RandomState::default);
        let mut hasher = HASH_STATE.build_hasher();
        hasher.write(bytes);
        Self { bytes, hash: hasher.finish() }
    }
}

/// The page index and the offset of an entry, in 16 bits each. Any write to the table may invalidate it.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Position(u32);

impl Position {
    fn new(page_index: usize, offset: usize) -> Self {
        Self(u32::try_from(page_index * PAGE_BYTES + offset).expect("a layer has less than 4 GiB of pages"))
    }

    fn split(self) -> (usize, usize) {
        (self.0 as usize / PAGE_BYTES, self.0 as usize % PAGE_BYTES)
    }
}

/// Has half of the hash, so that the index grows without reading the pages.
struct Slot {
    hash: u32,
    position: Position,
}

fn widen_hash(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

#[derive(Clone, Copy)]
struct Header {
    flags: u8,
    key_length: usize,
    value_capacity: usize,
    value_length: usize,
}

impl Header {
    fn decode(entry: &[u8]) -> Self {
        let bytes = &entry[..HEADER_BYTES];
        let read_length = |index: usize| usize::from(u16::from_le_bytes([bytes[index], bytes[index + 1]]));
        Self {
            flags: bytes[0],
            key_length: read_length(1),
            value_capacity: read_length(3),
            value_length: read_length(5),
        }
    }

    fn encode(self) -> [u8; HEADER_BYTES] {
        let [key, capacity, value] =
            [self.key_length, self.value_capacity, self.value_length].map(|length| (length as u16).to_le_bytes());
        [self.flags, key[0], key[1], capacity[0], capacity[1], value[0], value[1]]
    }

    fn get_entry_bytes(self) -> usize {
        HEADER_BYTES + self.key_length + self.value_capacity
    }

    fn get_key(self, entry: &[u8]) -> &[u8] {
        &entry[HEADER_BYTES..][..self.key_length]
    }

    fn get_inline_value(self, entry: &[u8]) -> &[u8] {
        &entry[HEADER_BYTES + self.key_length..][..self.value_length]
    }

    fn get_large_index(self, entry: &[u8]) -> Option<usize> {
        let bytes = (self.flags & LARGE != 0).then(|| self.get_inline_value(entry).first_chunk())??;
        Some(u32::from_le_bytes(*bytes) as usize)
    }
}

pub(crate) struct Entry<'a> {
    pub position: Position,
    pub key: &'a [u8],
    /// `None` is a tombstone.
    pub value: Option<&'a [u8]>,
    /// Whether the disk lacks this version.
    pub is_dirty: bool,
}

#[derive(Default)]
pub(crate) struct Table {
    index: HashTable<Slot>,
    pages: Vec<Vec<u8>>,
    large_values: Vec<Vec<u8>>,
    /// The capacity of `pages` and `large_values`.
    allocated_bytes: usize,
    /// The part of `allocated_bytes` that `compact` would free.
    garbage_bytes: usize,
    /// The capacity that `index` takes at the first write.
    expected_entry_count: usize,
}

impl Table {
    pub fn with_expected_entry_count(expected_entry_count: usize) -> Self {
        Self { expected_entry_count, ..Self::default() }
    }

    pub fn get_entry_count(&self) -> usize {
        self.index.len()
    }

    pub fn is_empty(&self) -> bool {
        self.index.is_empty()
    }

    pub fn get_data_bytes(&self) -> usize {
        self.allocated_bytes - self.garbage_bytes
    }

    pub fn get_memory_bytes(&self) -> usize {
        self.allocated_bytes + self.index.allocation_size()
    }

    pub fn find(&self, key: HashedKey) -> Option<Position> {
        let hash = key.hash as u32;
        let is_match = |slot: &Slot| slot.hash == hash && self.get_key(slot.position) == key.bytes;
        self.index.find(widen_hash(hash), is_match).map(|slot| slot.position)
    }

    pub fn get_key(&self, position: Position) -> &[u8] {
        let entry = self.get_bytes(position);
        Header::decode(entry).get_key(entry)
    }

    #[inline]
    pub fn get_entry(&self, position: Position) -> Entry<'_> {
        let entry = self.get_bytes(position);
        let header = Header::decode(entry);
        let value = match header.get_large_index(entry) {
            Some(index) => Some(self.large_values[index].as_slice()),
            None => (header.flags & TOMBSTONE == 0).then(|| header.get_inline_value(entry)),
        };
        Entry { position, key: header.get_key(entry), value, is_dirty: header.flags & DIRTY != 0 }
    }

    pub fn iter(&self) -> impl Iterator<Item = Entry<'_>> {
        let (mut page_index, mut offset) = (0, 0);
        std::iter::from_fn(move || {
            loop {
                let entry = &self.pages.get(page_index)?[offset..];
                if entry.is_empty() {
                    (page_index, offset) = (page_index + 1, 0);
                    continue;
                }
                let (header, position) = (Header::decode(entry), Position::new(page_index, offset));
                offset += header.get_entry_bytes();
                if header.flags & REMOVED == 0 {
                    return Some(self.get_entry(position));
                }
            }
        })
    }

    /// Loads entries into the CPU's cache. The cache misses of a tight loop overlap, while those of whole operations
    /// come one after another.
    pub fn prefetch_entries(&self, positions: impl Iterator<Item = Position>) {
        // A short entry may straddle two cache lines.
        let read_ends = |entry: &[u8]| entry[0] ^ entry.get(32).unwrap_or(&0);
        black_box(positions.fold(0, |bits, position| bits ^ read_ends(self.get_bytes(position))));
    }

    /// Inserts or replaces a dirty entry.
    pub fn put(&mut self, key: HashedKey, value: Option<&[u8]>) {
        match self.find(key) {
            Some(position) => self.replace(key, position, value),
            None => self.insert(key, value, true),
        }
    }

    /// Adds `key`, which must be absent.
    pub fn insert(&mut self, key: HashedKey, value: Option<&[u8]>, is_dirty: bool) {
        if self.pages.is_empty() {
            self.index = HashTable::with_capacity(self.expected_entry_count);
        }
        let position = self.append_entry(key.bytes, value, if is_dirty { DIRTY } else { 0 }, 0);
        let hash = key.hash as u32;
        self.index.insert_unique(widen_hash(hash), Slot { hash, position }, |slot| widen_hash(slot.hash));
    }

    pub fn remove(&mut self, key: HashedKey) {
        if let Some(position) = self.find(key) {
            self.discard_entry(position);
            if let Ok(slot) = self.index.find_entry(widen_hash(key.hash as u32), |slot| slot.position == position) {
                slot.remove();
            }
        }
    }

    /// Edits the value at `position`: a large one in place, and any other in `buffer`.
    pub fn edit<T, E>(
        &mut self,
        key: HashedKey,
        position: Position,
        buffer: &mut Vec<u8>,
        edit: impl FnOnce(&mut Vec<u8>) -> Result<T, E>,
    ) -> Result<T, E> {
        let entry = self.get_bytes(position);
        let header = Header::decode(entry);
        if let Some(index) = header.get_large_index(entry) {
            let value = &mut self.large_values[index];
            self.allocated_bytes -= value.capacity();
            let result = edit(value);
            self.allocated_bytes += value.capacity();
            return result;
        }
        buffer.clear();
        buffer.extend_from_slice(header.get_inline_value(entry));
        edit(buffer).inspect(|_| self.replace(key, position, Some(buffer)))
    }

    pub fn mark_all_clean(&mut self) {
        for page in &mut self.pages {
            let mut offset = 0;
            while offset < page.len() {
                page[offset] &= !DIRTY;
                offset += Header::decode(&page[offset..]).get_entry_bytes();
            }
        }
    }

    /// Rebuilds the table if more than half of it is garbage.
    pub fn compact(&mut self) {
        if self.garbage_bytes > self.allocated_bytes / 2 {
            let previous = mem::replace(self, Self::with_expected_entry_count(self.index.len()));
            for entry in previous.iter() {
                self.insert(HashedKey::new(entry.key), entry.value, entry.is_dirty);
            }
        }
    }

    /// Returns the dirty entries in key order.
    pub fn sort_dirty_entries(&self) -> Vec<SortItem> {
        let mut items = Vec::with_capacity(self.iter().filter(|entry| entry.is_dirty).count());
        let dirty_entries = self.iter().filter(|entry| entry.is_dirty);
        items.extend(dirty_entries.map(|entry| SortItem { word: read_word(entry.key, 0), position: entry.position }));
        self.sort_items(&mut items, 0);
        items
    }

    /// Sorts by 8 bytes at a time, since a comparison that reads the pages costs two cache misses.
    fn sort_items(&self, items: &mut [SortItem], key_offset: usize) {
        const MAX_KEY_OFFSET: usize = 128;
        items.sort_unstable_by_key(|item| item.word);
        for group in items.chunk_by_mut(|left, right| { left.word } == { right.word }).filter(|group| group.len() > 1) {
            if key_offset == MAX_KEY_OFFSET || group.len() <= 4 {
                group.sort_unstable_by_key(|item| self.get_key(item.position));
            } else {
                group.iter_mut().for_each(|item| item.word = read_word(self.get_key(item.position), key_offset + 8));
                self.sort_items(group, key_offset + 8);
            }
        }
    }

    fn get_bytes(&self, position: Position) -> &[u8] {
        let (page_index, offset) = position.split();
        &self.pages[page_index][offset..]
    }

    fn get_bytes_mut(&mut self, position: Position) -> &mut [u8] {
        let (page_index, offset) = position.split();
        &mut self.pages[page_index][offset..]
    }

    fn replace(&mut self, key: HashedKey, position: Position, value: Option<&[u8]>) {
        let entry = self.get_bytes_mut(position);
        let header = Header::decode(entry);
        let bytes = value.unwrap_or_default();
        if header.flags & LARGE == 0 && bytes.len() <= header.value_capacity {
            let flags = if value.is_some() { DIRTY } else { DIRTY | TOMBSTONE };
            entry[..HEADER_BYTES].copy_from_slice(&Header { flags, value_length: bytes.len(), ..header }.encode());
            entry[HEADER_BYTES + header.key_length..][..bytes.len()].copy_from_slice(bytes);
            return;
        }
        self.discard_entry(position);
        // A value that has grown is likely to grow again.
        let spare_bytes = if header.flags & LARGE == 0 { header.value_capacity / 2 } else { 0 };
        let new_position = self.append_entry(key.bytes, value, DIRTY, spare_bytes);
        if let Some(slot) = self.index.find_mut(widen_hash(key.hash as u32), |slot| slot.position == position) {
            slot.position = new_position;
        }
    }

    fn discard_entry(&mut self, position: Position) {
        let entry = self.get_bytes_mut(position);
        let header = Header::decode(entry);
        entry[0] |= REMOVED;
        if let Some(index) = header.get_large_index(entry) {
            self.allocated_bytes -= mem::take(&mut self.large_values[index]).capacity();
            self.garbage_bytes += size_of::<Vec<u8>>();
        }
        self.garbage_bytes += header.get_entry_bytes();
    }

    fn append_entry(&mut self, key: &[u8], value: Option<&[u8]>, mut flags: u8, spare_bytes: usize) -> Position {
        let large_index: [u8; LARGE_INDEX_BYTES] = (self.large_values.len() as u32).to_le_bytes();
        let (bytes, value_capacity) = match value {
            None => {
                flags |= TOMBSTONE;
                (&[][..], 0)
            }
            Some(value) if value.len() > MAX_INLINE_BYTES => {
                flags |= LARGE;
                self.large_values.push(value.to_vec());
                self.allocated_bytes += value.len() + size_of::<Vec<u8>>();
                (&large_index[..], LARGE_INDEX_BYTES)
            }
            Some(value) => (value, (value.len() + spare_bytes).min(MAX_INLINE_BYTES)),
        };
        let header = Header { flags, key_length: key.len(), value_capacity, value_length: bytes.len() };
        let entry_bytes = header.get_entry_bytes();
        if self.pages.last().is_none_or(|page| page.capacity().min(PAGE_BYTES) - page.len() < entry_bytes) {
            // Pages start small, because a node may have a thousand stores with a few keys each.
            let capacity = (256_usize << self.pages.len().min(8)).max(entry_bytes.next_power_of_two());
            self.pages.push(Vec::with_capacity(capacity));
            self.allocated_bytes += capacity;
        }
        let page_index = self.pages.len() - 1;
        let page = &mut self.pages[page_index];
        let offset = page.len();
        page.extend_from_slice(&header.encode());
        page.extend_from_slice(key);
        page.extend_from_slice(bytes);
        page.resize(offset + entry_bytes, 0);
        Position::new(page_index, offset)
    }
}

/// Packed, since a flush allocates one for each dirty entry.
#[derive(Clone, Copy)]
#[repr(Rust, packed(4))]
pub(crate) struct SortItem {
    word: u64,
    pub position: Position,
}

/// Returns the 8 bytes of `key` at `offset`, padded with zeros.
pub(crate) fn read_word(key: &[u8], offset: usize) -> u64 {
    let bytes = key.get(offset..).unwrap_or_default();
    u64::from_be_bytes(bytes.first_chunk().copied().unwrap_or_else(|| {
        let mut word = [0; 8];
        word[..bytes.len()].copy_from_slice(bytes);
        word
    }))
}
