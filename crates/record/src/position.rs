//! Partitions and offsets.

use std::fmt;

/// A partition's number within its topic.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Partition(pub i32);

/// A record's position within its partition.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Offset(pub i64);

/// Counts the changes of a partition's leader. With an offset it identifies a position even after a truncation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LeaderEpoch(pub i32);

/// A partition of one of the topics that a client was opened with.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TopicPartition {
    /// An index into the client's topics, so that no name is compared or copied for each record.
    pub topic_index: usize,
    pub partition: Partition,
}

/// How a produced record gets its partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Partitioning {
    /// The key decides, as in Java clients. A record with no key goes to `fallback` modulo the partition count.
    ByKey {
        fallback: u32,
    },
    Fixed(Partition),
}

/// The partition that Java clients choose for `key`, as does [`Partitioning::ByKey`]. `partition_count` must not be 0.
#[inline]
pub fn get_partition_for_key(key: &[u8], partition_count: usize) -> Partition {
    let hash = murmur2::murmur2(key, murmur2::KAFKA_SEED) & 0x7fff_ffff;
    Partition((hash as usize % partition_count) as i32)
}

impl Offset {
    /// The position after this one.
    #[must_use]
    pub fn next(self) -> Self {
        Self(self.0 + 1)
    }

    /// How many offsets lie from this one up to `end`. Zero if `end` is earlier.
    pub fn distance_to(self, end: Self) -> u64 {
        end.0.saturating_sub(self.0).max(0) as u64
    }
}

impl Partition {
    /// The index into a list that has one item for each partition.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

impl TopicPartition {
    pub fn new(topic_index: usize, partition: Partition) -> Self {
        Self { topic_index, partition }
    }
}

impl fmt::Display for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Display for Offset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
