//! Finds the records whose key occurs again, by an external merge sort, so that memory does not limit the key count.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, BufReader, BufWriter, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::Path;

use catchment_record::Offset;
use roaring::RoaringTreemap;

/// A key's 128-bit hash, and an offset. The hash is keyed at random, so no input can be made to collide.
type Entry = [u64; 3];

pub struct KeyIndex<'a> {
    hashers: [RandomState; 2],
    buffer: Vec<Entry>,
    max_buffer_length: usize,
    temporary_directory: &'a Path,
    /// It has no name, so a crash leaves nothing behind.
    file: Option<File>,
    /// The byte range in `file` of each sorted run.
    runs: Vec<Range<u64>>,
    superseded: RoaringTreemap,
}

impl<'a> KeyIndex<'a> {
    pub fn new(temporary_directory: &'a Path, max_buffer_length: usize) -> Self {
        let (hashers, buffer, file, runs, superseded) = Default::default();
        Self { hashers, buffer, max_buffer_length, temporary_directory, file, runs, superseded }
    }

    pub fn insert(&mut self, key: &[u8], offset: Offset) -> io::Result<()> {
        self.buffer.push([self.hashers[0].hash_one(key), self.hashers[1].hash_one(key), offset.0 as u64]);
        if self.buffer.len() == self.max_buffer_length {
            self.deduplicate_buffer();
            if self.buffer.len() > self.max_buffer_length / 4 {
                self.write_run()?;
            }
        }
        Ok(())
    }

    /// Sorts the buffer, and keeps the last offset of each key.
    fn deduplicate_buffer(&mut self) {
        self.buffer.sort_unstable();
        self.buffer.dedup_by(|later, earlier| {
            let is_same_key = later[..2] == earlier[..2];
            if is_same_key {
                self.superseded.insert(std::mem::replace(earlier, *later)[2]);
            }
            is_same_key
        });
    }

    fn write_run(&mut self) -> io::Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            None => self.file.insert(tempfile::tempfile_in(self.temporary_directory)?),
        };
        let (start, mut writer) = (file.stream_position()?, BufWriter::with_capacity(64 << 10, file));
        self.buffer.drain(..).try_for_each(|entry| writer.write_all(entry.map(u64::to_ne_bytes).as_flattened()))?;
        writer.flush()?;
        self.runs.push(start..writer.stream_position()?);
        Ok(())
    }

    /// Every inserted offset but the highest of each key.
    pub fn into_superseded(mut self) -> io::Result<RoaringTreemap> {
        self.deduplicate_buffer();
        if self.file.is_some() {
            self.write_run()?;
        }
        let Self { file: Some(file), runs, mut superseded, .. } = self else { return Ok(self.superseded) };
        let mut readers: Vec<_> =
            runs.into_iter().map(|unread| BufReader::new(RunReader { file: &file, unread })).collect();
        let mut heads = BinaryHeap::new();
        for (index, reader) in readers.iter_mut().enumerate() {
            heads.extend(read_entry(reader)?.map(|entry| Reverse((entry, index))));
        }
        let mut previous: Option<Entry> = None;
        while let Some(Reverse((entry, index))) = heads.pop() {
            if let Some(earlier) = previous.replace(entry).filter(|earlier| earlier[..2] == entry[..2]) {
                superseded.insert(earlier[2]);
            }
            heads.extend(read_entry(&mut readers[index])?.map(|entry| Reverse((entry, index))));
        }
        Ok(superseded)
    }
}

/// Reads one run, while other readers use the same file.
struct RunReader<'a> {
    file: &'a File,
    unread: Range<u64>,
}

impl Read for RunReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.file.seek(SeekFrom::Start(self.unread.start))?;
        let length = self.file.take(self.unread.end - self.unread.start).read(buffer)?;
        self.unread.start += length as u64;
        Ok(length)
    }
}

fn read_entry(reader: &mut BufReader<RunReader<'_>>) -> io::Result<Option<Entry>> {
    if reader.buffer().is_empty() && reader.get_ref().unread.is_empty() {
        return Ok(None);
    }
    let mut words = [[0; 8]; 3];
    reader.read_exact(words.as_flattened_mut())?;
    Ok(Some(words.map(u64::from_ne_bytes)))
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    #[test]
    fn all_but_the_last_offset_of_each_key_are_superseded_with_any_buffer_length() {
        let directory = tempfile::tempdir().unwrap();
        // With 3 keys nothing is written, and a run of 1,000 entries exceeds a reader's buffer.
        for (key_count, buffer_length) in [(3, 100), (700, 1), (700, 100), (3000, 1000), (3000, 10_000)] {
            let (mut index, mut last_offsets) = (KeyIndex::new(directory.path(), buffer_length), HashMap::new());
            let mut expected = RoaringTreemap::new();
            for offset in 0..5000u64 {
                let key = (murmur2::murmur64a(&offset.to_le_bytes(), 1) % key_count).to_string();
                index.insert(key.as_bytes(), Offset(offset as i64)).unwrap();
                expected.extend(last_offsets.insert(key, offset));
            }
            assert_eq!(index.file.is_some(), key_count > 3 && buffer_length < 5000);
            assert_eq!(index.into_superseded().unwrap(), expected, "{key_count} keys, {buffer_length} in memory");
        }
    }
}
