//! The index of one table's data blocks, in memory.
//!
//! The engine reaches a data block through two levels of index and the block cache. Once the tables are far larger than
//! that cache, this costs more than reading the block.

use std::fs::File;

use lsm_tree::table::block::decoder::ParsedItem;
use lsm_tree::table::{Block, BlockHandle, BlockOffset, DataBlock, IndexBlock, KeyedBlockHandle, Table};
use lsm_tree::{CompressionType, InternalValue, Result, SeqNo};

use crate::table::read_word;

struct BlockEntry {
    offset: u32,
    size: u32,
    /// Where the rest of the block's last key ends in `BlockIndex::suffixes`. It starts where that of the previous does.
    suffix_end: u32,
}

pub(crate) struct BlockIndex {
    /// What the last keys of all blocks start with.
    prefix: Box<[u8]>,
    /// The next 8 bytes of each. They are apart, so that most of a search is in the CPU's cache.
    words: Box<[u64]>,
    entries: Box<[BlockEntry]>,
    /// Each block's last key without `prefix`.
    suffixes: Box<[u8]>,
}

fn read_handles(file: &File, handle: BlockHandle) -> Result<Vec<KeyedBlockHandle>> {
    let block = IndexBlock::new(Block::from_file(file, handle, CompressionType::None)?);
    Ok(block.iter().map(|item| item.materialize(block.as_slice())).collect())
}

impl BlockIndex {
    /// `table` must have a partitioned index and no compression.
    pub fn load(table: &Table) -> Result<Self> {
        let (file, mut blocks) = (File::open(&*table.path)?, Vec::new());
        for partition in read_handles(&file, table.regions.tli)? {
            blocks.append(&mut read_handles(&file, partition.into_inner())?);
        }
        Ok(Self::from_blocks(&blocks))
    }

    /// `blocks` are in the order of their keys, and start within 4 GiB: the engine ends a table at 64 MiB.
    fn from_blocks(blocks: &[KeyedBlockHandle]) -> Self {
        let [first, last] = [blocks.first(), blocks.last()].map(|block| block.map_or(&[][..], |it| it.end_key()));
        let prefix = &first[..first.iter().zip(last).take_while(|(left, right)| left == right).count()];
        let (mut words, mut entries, mut suffixes) = (Vec::new(), Vec::new(), Vec::new());
        for block in blocks {
            let suffix = &block.end_key()[prefix.len()..];
            words.push(read_word(suffix, 0));
            suffixes.extend_from_slice(suffix);
            let offset = u32::try_from(*block.offset()).expect("a block starts within 4 GiB");
            entries.push(BlockEntry { offset, size: block.size(), suffix_end: suffixes.len() as u32 });
        }
        Self { prefix: prefix.into(), words: words.into(), entries: entries.into(), suffixes: suffixes.into() }
    }

    fn get_suffix(&self, index: usize) -> &[u8] {
        let start = index.checked_sub(1).map_or(0, |previous| self.entries[previous].suffix_end);
        &self.suffixes[start as usize..self.entries[index].suffix_end as usize]
    }

    /// The first block whose last key is not below `key`.
    fn find_block(&self, key: &[u8]) -> Option<&BlockEntry> {
        let Some(suffix) = key.strip_prefix(&*self.prefix) else {
            return self.entries.first().filter(|_| *key < *self.prefix);
        };
        let word = read_word(suffix, 0);
        let mut low = self.words.partition_point(|other| *other < word);
        if self.words.get(low) == Some(&word) {
            let mut high = self.words.partition_point(|other| *other <= word);
            while low < high {
                let middle = low.midpoint(high);
                (low, high) = if self.get_suffix(middle) < suffix { (middle + 1, high) } else { (low, middle) };
            }
        }
        self.entries.get(low)
    }

    /// Reads `key` from `file`, which is the table's. The block's checksum is verified.
    pub fn read_item(&self, file: &File, key: &[u8]) -> Result<Option<InternalValue>> {
        let Some(entry) = self.find_block(key) else { return Ok(None) };
        let handle = BlockHandle::new(BlockOffset(entry.offset.into()), entry.size);
        Ok(DataBlock::new(Block::from_file(file, handle, CompressionType::None)?).point_read(key, SeqNo::MAX))
    }

    pub fn get_memory_bytes(&self) -> usize {
        self.prefix.len() + size_of_val(&*self.words) + size_of_val(&*self.entries) + self.suffixes.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_finds_the_first_block_that_ends_at_or_after_it() {
        let end_keys =
            ["user-", "user-1", "user-12345678", "user-12345678\0", "user-12345678a", "user-12345678c", "user-3"];
        let probes = ["", "a", "user", "user-0", "user-1\0", "user-12345678b", "user-12345679", "user-4", "user.", "z"];
        for (start, end) in (0..end_keys.len()).flat_map(|start| (start..=end_keys.len()).map(move |end| (start, end)))
        {
            let end_keys = &end_keys[start..end];
            let to_block = |(offset, key): (u64, &&str)| {
                KeyedBlockHandle::new((*key).into(), 0, BlockHandle::new(BlockOffset(offset), 1))
            };
            let index = BlockIndex::from_blocks(&(0..).zip(end_keys).map(to_block).collect::<Vec<_>>());
            for key in probes.iter().chain(end_keys) {
                let found = index.find_block(key.as_bytes()).map(|entry| entry.offset as usize);
                assert_eq!(found, end_keys.iter().position(|end_key| end_key >= key), "{key:?} in {end_keys:?}");
            }
        }
    }
}
