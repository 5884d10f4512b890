//! The records on retry and replay topics.
//!
//! A redelivered record is the original with one more header, and lies in the partition that its task reads. Tasks
//! outnumber those partitions where a stage has several inputs, so each task has a position of its own there, which it
//! also writes to that partition as a [`Checkpoint`].

use std::fmt::Write;

use bumpalo::Bump;
use catchment_envelope::{Origin, Reference};
use catchment_record::{Header, Input, Offset, Partition, Record, Topic, TopicId};

const RETRY_HEADER: &[u8] = b"catchment-return";
const CHECKPOINT_HEADER: &[u8] = b"catchment-checkpoint";

/// A retry or replay topic of one stage.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RedeliveryTopic {
    pub topic: Topic,
    /// How many of its partitions are used. It is fixed, so that adding partitions strands no record.
    pub partition_count: usize,
    /// Which of the stage's retry delays it serves, from 0. `None` for the replay topic.
    pub retry_index: Option<usize>,
}

impl RedeliveryTopic {
    /// The partition that the task of `input_partition` reads.
    pub fn get_partition(&self, input_partition: Partition) -> Partition {
        Partition((input_partition.index() % self.partition_count) as i32)
    }
}

/// Where the `replay` command stopped looking for later records with the same key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KeyCheck {
    /// In the record's source partition.
    pub end: Offset,
    pub started_ms: i64,
}

/// What a redelivered record carries besides the original.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RetryMetadata<'a> {
    /// Counted from 1 across retries and replays.
    pub attempt: u32,
    /// How many retry topics it has been through since it was first read, or last replayed.
    pub retry_count: usize,
    /// It is not processed before this time.
    pub due_ms: i64,
    /// The value that the source holds, where `replay --mapping` has changed this one.
    pub original: Option<Reference>,
    /// Present if a later record with the same key supersedes this one.
    pub key_check: Option<KeyCheck>,
    /// The input partition whose task processes it, where the stage no longer reads its source.
    pub task: Option<(&'a str, Partition)>,
    pub origin: Origin<'a>,
    /// The watermark with which it was read before it entered a retry topic. Later state must not expire while it waits.
    /// It is never present together with `key_check`.
    pub watermark_ms: Option<i64>,
    /// Whether this is no record to process, but the notice that the record's fault has been discarded.
    pub is_discarded: bool,
    /// Whether `replay --superseded send` has sent it. It is never set together with `key_check` or `watermark_ms`.
    pub is_forced: bool,
}

impl<'a> RetryMetadata<'a> {
    /// The most that [`Self::wrap`] adds to a record that has no `task`, with offsets of up to 15 digits and a
    /// partition of up to 6. The topics of version 0.1 were sized with this value.
    pub const OVERHEAD: usize = 512;

    /// The record that redelivers `input`. Its own timestamp is `now_ms`.
    pub fn wrap<'r>(&self, input: &Input<'r>, now_ms: i64, arena: &'r Bump) -> Record<'r> {
        let (Self { attempt, retry_count, due_ms, .. }, Input { topic, partition, offset, record }) = (self, *input);
        let mut text = bumpalo::collections::String::new_in(arena);
        let mut append = |words: std::fmt::Arguments<'_>| text.write_fmt(words).expect("writing to memory cannot fail");
        append(format_args!("1 {topic} {partition} {offset} {} {attempt} {retry_count} {due_ms}", record.timestamp));
        self.original.iter().for_each(|Reference { length, sha256 }| append(format_args!(" {length} {sha256}")));
        self.key_check
            .iter()
            .for_each(|KeyCheck { end, started_ms }| append(format_args!(" checked={end}@{started_ms}")));
        self.task.iter().for_each(|(topic, partition)| append(format_args!(" task={topic}/{partition}")));
        self.origin.topic_id.iter().for_each(|topic_id| append(format_args!(" id={topic_id}")));
        if self.origin.pass != 0 {
            append(format_args!(" pass={}", self.origin.pass));
        }
        self.watermark_ms.iter().for_each(|watermark_ms| append(format_args!(" watermark={watermark_ms}")));
        if self.is_discarded {
            append(format_args!(" discarded=1"));
        }
        if self.is_forced {
            append(format_args!(" forced=1"));
        }
        let added = Header { name: RETRY_HEADER, value: Some(text.into_bump_str().as_bytes()) };
        let get_header = |index| record.headers.get(index).copied().unwrap_or(added);
        Record {
            headers: arena.alloc_slice_fill_with(record.headers.len() + 1, get_header),
            timestamp: now_ms,
            ..record
        }
    }

    /// The inverse of [`Self::wrap`]. Returns `None` for a record that something else has written.
    pub fn unwrap(record: &Record<'a>) -> Option<(Self, Input<'a>)> {
        let (added, headers) = record.headers.split_last().filter(|(last, _)| last.name == RETRY_HEADER)?;
        let mut words = str::from_utf8(added.value?).ok()?.strip_prefix("1 ")?.split(' ');
        let topic = words.next()?;
        let (partition, offset) = (Partition(words.next()?.parse().ok()?), Offset(words.next()?.parse().ok()?));
        let timestamp = words.next()?.parse().ok()?;
        let mut metadata = Self {
            attempt: words.next()?.parse().ok()?,
            retry_count: words.next()?.parse().ok()?,
            due_ms: words.next()?.parse().ok()?,
            ..Self::default()
        };
        while let Some(word) = words.next() {
            match word.split_once('=') {
                Some(("checked", value)) => {
                    let (end, started_ms) = value.split_once('@')?;
                    metadata.key_check =
                        Some(KeyCheck { end: Offset(end.parse().ok()?), started_ms: started_ms.parse().ok()? });
                }
                Some(("task", value)) => {
                    let (topic, partition) = value.split_once('/')?;
                    metadata.task = Some((topic, Partition(partition.parse().ok()?)));
                }
                Some(("id", value)) => metadata.origin.topic_id = Some(value),
                Some(("pass", value)) => metadata.origin.pass = value.parse().ok()?,
                Some(("watermark", value)) => metadata.watermark_ms = Some(value.parse().ok()?),
                Some(("discarded", _)) => metadata.is_discarded = true,
                Some(("forced", _)) => metadata.is_forced = true,
                Some(_) => {}
                None => {
                    let sha256 =
                        words.next().filter(|it| it.len() == 64 && it.bytes().all(|b| b.is_ascii_hexdigit()))?;
                    metadata.original = Some(Reference { length: word.parse().ok()?, sha256: sha256.to_owned() });
                }
            }
        }
        Some((metadata, Input { topic, partition, offset, record: Record { headers, timestamp, ..*record } }))
    }

    /// [`Self::unwrap`], which treats a record that something else has written as an original at its first attempt.
    pub fn unwrap_or_original(stored: Input<'a>) -> (Self, Input<'a>) {
        Self::unwrap(&stored.record).unwrap_or((Self { attempt: 1, ..Self::default() }, stored))
    }

    /// Whether the record has been a fault. Each retry adds one to both counts, but a replay only to the attempt.
    pub fn is_replayed(&self) -> bool {
        self.attempt as usize > self.retry_count + 1
    }

    /// The input partition whose task processes the record that was first read as `input`.
    pub fn get_task(&self, input: &Input<'a>) -> (&'a str, Partition) {
        self.task.unwrap_or((input.topic, input.partition))
    }
}

/// Says that a task has settled its records in this partition before `next`. It commits with their outputs, and so
/// outlives the group's offsets, which Kafka expires and operators reset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Checkpoint<'a> {
    pub task: (&'a str, Partition),
    pub next: Offset,
}

impl<'a> Checkpoint<'a> {
    /// `topic_id` is that of the retry or replay topic. A late write may reach a later topic of the same name.
    pub fn to_record(self, topic_id: TopicId, now_ms: i64, arena: &Bump) -> Record<'_> {
        let Self { task: (topic, partition), next } = self;
        let text = bumpalo::format!(in arena, "1 {} {} {} {}", topic, partition, next, topic_id).into_bump_str();
        let headers = arena.alloc([Header { name: CHECKPOINT_HEADER, value: Some(text.as_bytes()) }]);
        Record { key: None, value: None, headers, timestamp: now_ms }
    }

    pub fn parse(record: &Record<'a>) -> Option<(Self, TopicId)> {
        let [Header { name: CHECKPOINT_HEADER, value: Some(text) }] = record.headers else { return None };
        let mut words = str::from_utf8(text).ok()?.strip_prefix("1 ")?.split(' ');
        let task = (words.next()?, Partition(words.next()?.parse().ok()?));
        let next = Offset(words.next()?.parse().ok()?);
        Some((Self { task, next }, words.next().and_then(|id| id.parse().ok()).unwrap_or_default()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_is_unwrapped_as_it_was_first_read() {
        /// The year 2286.
        const MAX_TIME_MS: i64 = 9_999_999_999_999;
        const MAX_OFFSET: Offset = Offset(999_999_999_999_999);
        let headers = [Header { name: RETRY_HEADER, value: Some(b"the user's own") }];
        let record = Record { key: Some(b"k"), value: None, headers: &headers, timestamp: i64::MIN };
        let input = Input { topic: &"t".repeat(249), partition: Partition(999_999), offset: MAX_OFFSET, record };
        let metadata = RetryMetadata {
            attempt: u32::MAX,
            retry_count: 20,
            due_ms: MAX_TIME_MS,
            original: Some(Reference { length: u32::MAX.into(), ..Reference::to(b"") }),
            key_check: Some(KeyCheck { end: MAX_OFFSET, started_ms: MAX_TIME_MS }),
            task: None,
            origin: Origin { topic_id: Some("AAAAAAAAAAAAAAAAAAAAAQ"), pass: MAX_TIME_MS },
            watermark_ms: None,
            is_discarded: false,
            is_forced: false,
        };
        let waiting = RetryMetadata { key_check: None, watermark_ms: Some(i64::MIN), ..metadata.clone() };
        let discarded = RetryMetadata { is_discarded: true, ..RetryMetadata::default() };
        let forced = RetryMetadata { key_check: None, is_forced: true, ..metadata.clone() };
        let arena = Bump::new();
        for metadata in [&metadata, &waiting, &forced] {
            assert!(metadata.wrap(&input, 7, &arena).size() <= record.size() + RetryMetadata::OVERHEAD);
        }
        let moved = RetryMetadata { task: Some(("in", Partition(3))), ..metadata };
        for metadata in [moved, waiting, discarded, forced, RetryMetadata::default()] {
            assert_eq!(RetryMetadata::unwrap(&metadata.wrap(&input, 7, &arena)), Some((metadata, input)));
        }
        assert_eq!(RetryMetadata::unwrap(&record), None);
    }

    #[test]
    fn the_header_of_format_1_is_read() {
        let headers = [Header { name: b"catchment-return", value: Some(b"1 in 2 17 1357034400000 3 1 99") }];
        let (metadata, input) = RetryMetadata::unwrap(&Record { headers: &headers, ..Record::default() }).unwrap();
        assert_eq!(metadata, RetryMetadata { attempt: 3, retry_count: 1, due_ms: 99, ..RetryMetadata::default() });
        assert_eq!(
            (input.topic, input.partition.0, input.offset.0, input.record.timestamp),
            ("in", 2, 17, 1_357_034_400_000)
        );
    }

    #[test]
    fn a_redelivered_record_is_never_taken_for_a_checkpoint() {
        let (checkpoint, arena) = (Checkpoint { task: ("in", Partition(2)), next: Offset(9) }, Bump::new());
        let record = checkpoint.to_record(TopicId(5), 7, &arena);
        assert_eq!(Checkpoint::parse(&record), Some((checkpoint, TopicId(5))));
        let input = Input { topic: "in", partition: Partition(0), offset: Offset(0), record };
        assert_eq!(Checkpoint::parse(&RetryMetadata::default().wrap(&input, 7, &arena)), None);
    }
}
