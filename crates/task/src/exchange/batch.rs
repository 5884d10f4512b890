//! A record of a repartition topic that holds many entries, since most of a client's cost is for each record.

use catchment_processors::stateful::Partial;
use catchment_processors::wire::{WireReader, WireWriter};
use catchment_record::{Header, Record};

use super::frontier::Frontier;

/// Its value is the format's version.
const BATCH_HEADER: Header<'_> = Header { name: b"catchment-batch", value: Some(b"1") };
/// Kafka's own limit on a topic's partitions is lower.
const MAX_PARTITION: i64 = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BatchEntry<'a> {
    Partial(Partial<'a>),
    /// A [`ForwardedRecord`](catchment_processors::stateful::ForwardedRecord).
    Record(&'a [u8]),
    Frontier {
        topic: &'a str,
        partition_index: usize,
        frontier: Frontier,
    },
    /// The versions of a row that has been sent to some partition of the topic, and may replace a row of this one.
    Replacement(&'a [u8]),
}

impl<'a> BatchEntry<'a> {
    #[inline]
    pub fn write_to(&self, output: &mut Vec<u8>) {
        match self {
            Self::Partial(partial) => {
                output.push(1);
                partial.write_to(output);
            }
            Self::Record(record) => {
                output.push(2);
                output.put_bytes(record);
            }
            Self::Frontier { topic, partition_index, frontier } => {
                output.push(3);
                output.put_bytes(topic.as_bytes());
                output.put_int(*partition_index as i64);
                frontier.write_to(output);
            }
            Self::Replacement(row_versions) => {
                output.push(4);
                output.put_bytes(row_versions);
            }
        }
    }

    #[inline]
    pub fn read_from(input: &mut &'a [u8]) -> Option<Self> {
        match input.take_byte()? {
            1 => Partial::read_from(input).map(Self::Partial),
            2 => input.take_bytes().map(Self::Record),
            3 => Some(Self::Frontier {
                topic: input.take_text()?,
                partition_index: input.take_int().filter(|index| (0..MAX_PARTITION).contains(index))? as usize,
                frontier: Frontier::read_from(input)?,
            }),
            4 => input.take_bytes().map(Self::Replacement),
            _ => None,
        }
    }
}

pub fn to_batch_record(entries: &[u8], now_ms: i64) -> Record<'_> {
    Record { key: None, value: Some(entries), headers: &[BATCH_HEADER], timestamp: now_ms }
}

/// The entries of `record`, if it is a batch. One of a later version gives entries that cannot be read.
#[inline]
pub fn find_batch<'a>(record: &Record<'a>) -> Option<&'a [u8]> {
    match record.headers {
        [header] if *header == BATCH_HEADER => record.value,
        [header] if header.name == BATCH_HEADER.name => Some(&[0]),
        _ => None,
    }
}

/// Whether `record`, of a repartition topic, carries no record and no aggregate.
pub fn has_only_frontiers(record: &Record<'_>) -> bool {
    find_batch(record).is_some_and(|mut entries| {
        let is_frontier = |entry| matches!(entry, BatchEntry::Frontier { .. } | BatchEntry::Replacement(_));
        std::iter::from_fn(|| BatchEntry::read_from(&mut entries)).all(is_frontier) && entries.is_empty()
    })
}
