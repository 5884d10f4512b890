//! The replay of dead letters, which goes to their original topics or to one that the user names.

use std::collections::BTreeSet;
use std::hash::BuildHasher;

use bumpalo::Bump;
use catchment_broker::Error::Fatal;
use catchment_dead_letter::ReplayHeader;
use catchment_plan::{DeadLetterTopic, Stage};
use catchment_processors::Arena;
use catchment_record::{Offset, Partitioning, Record, Refusal, Topic};
use foldhash::HashSet;
use foldhash::quality::RandomState;

use crate::batch::{ReplayBatch, ReplayRecord};
use crate::error::Result;
use crate::filter::FaultState;
use crate::observer::{Phase, ProgressObserver, ProgressReporter};
use crate::scanner::{ResumableScanner, break_if};
use crate::selection::Selection;
use crate::status::FaultStatusIndex;
use crate::summary::FaultParser;
use crate::superseded::MAX_SOURCE_TOPICS;

/// A consumer has at least this long, or else half of the topic's retention, to read a replayed record.
const MIN_LIFETIME_MS: i64 = 24 * 3_600_000;

const NO_TOPIC: &str = "the dead letter names no original topic; replay it with --to TOPIC";
const UNUSABLE_TOPIC: &str = "its original topic does not exist, or must not be written; replay it with --to TOPIC";

/// [`Topic::check_record`] or [`Topic::check_compressed_record`].
pub(crate) type RecordCheck = fn(&Topic, &Record<'_>, i64) -> std::result::Result<(), Refusal>;

pub(crate) enum Delivery<'a> {
    /// `topic_index` is an index into [`TopicTarget::topics`].
    Send {
        topic_index: usize,
        partitioning: Partitioning,
        record: Record<'a>,
    },
    /// Another dead letter of the same record and attempt has been sent to the destination.
    Duplicate,
    Refused(&'static str),
}

pub(crate) struct TopicTarget<'s> {
    stage: &'s Stage,
    /// Sorted by name.
    pub topics: Vec<Topic>,
    has_replay_topic: bool,
    /// Those of the dead letters that have been sent, by this command or an earlier one.
    fingerprints: HashSet<[u64; 2]>,
    hashers: [RandomState; 2],
}

impl<'s> TopicTarget<'s> {
    /// `source_topics` are those that the selected dead letters name. No topic is created.
    pub fn resolve(
        selection: &Selection<'s>,
        dead_letters: &DeadLetterTopic,
        source_topics: &BTreeSet<String>,
    ) -> Result<Self> {
        let Selection { broker, stage, .. } = *selection;
        let topics = match &dead_letters.replay_topic {
            Some(name) => {
                let missing = || Fatal(format!("--to: {} has no topic \"{name}\"", broker.location()));
                vec![broker.describe_topic(name)?.ok_or_else(missing)?]
            }
            None if source_topics.len() > MAX_SOURCE_TOPICS => {
                let message = format!("the dead letters name over {MAX_SOURCE_TOPICS} topics; narrow the filter");
                return Err(Fatal(message).into());
            }
            None if source_topics.iter().all(String::is_empty) => {
                let message = "no selected dead letter names its original topic, so nothing was replayed\n\
                    help: add --to TOPIC, or describe the topic's error headers with --convention FILE";
                return Err(Fatal(message.to_owned()).into());
            }
            // The names come from records, so they are not trusted.
            None => (source_topics.iter().filter(|name| dead_letters.is_valid_destination(name)))
                .filter_map(|name| broker.describe_topic(name).transpose())
                .collect::<catchment_broker::Result<_>>()?,
        };
        let (has_replay_topic, (fingerprints, hashers)) = (dead_letters.replay_topic.is_some(), Default::default());
        Ok(Self { stage, topics, has_replay_topic, fingerprints, hashers })
    }

    /// Replaces the known fingerprints with those of the dead letters that `status` has as replayed.
    pub fn read_fingerprints(
        &mut self,
        selection: &Selection<'_>,
        status: &FaultStatusIndex,
        observer: &mut dyn ProgressObserver,
    ) -> Result<()> {
        self.fingerprints.clear();
        let destinations = status.list_destinations();
        let ranges = status.partitions.iter().zip(&selection.ranges).map(|(closed, retained)| {
            let (first, last) = closed.replayed.min().zip(closed.replayed.max()).unwrap_or((1, 0));
            Offset(first as i64).max(retained.start)..Offset(last as i64 + 1)
        });
        let mut scanner =
            ResumableScanner::for_faults(selection.broker, self.stage, &selection.topic, ranges.collect());
        let progress = &mut ProgressReporter::new(observer, Phase::Reading, &self.stage.name);
        let (mut parser, mut arena, mut has_more) = (FaultParser::new(&self.stage.id), Bump::new(), true);
        while has_more {
            arena.reset();
            let mut batch = ReplayBatch::new(&arena);
            has_more = scanner.scan(progress, |fetched| {
                if status.get_row_state((&fetched).into()) == FaultState::Replayed {
                    parser.parse(fetched.record.value).inspect(|fault| batch.add(&fetched, fault));
                }
                break_if(batch.is_full())
            })?;
            for record in &batch.records {
                let destination = destinations.iter().find(|(_, positions)| positions.contains(record.position));
                let destination = destination.map_or(record.input.topic, |(name, _)| *name);
                self.fingerprints.extend(self.compute_fingerprint(record, destination));
            }
        }
        Ok(())
    }

    /// Identifies the delivery of one attempt of one record to `destination`. It may have several dead letters, since
    /// these tools write at least once, and since several consumers may fail on it.
    ///
    /// The contents count too, since a recreated source topic uses its offsets again.
    fn compute_fingerprint(&self, fault: &ReplayRecord<'_>, destination: &str) -> Option<[u64; 2]> {
        let input = &fault.input;
        let delivery = (input.topic, input.partition, input.offset, fault.attempt, destination);
        let contents = (input.record.key, input.record.value);
        (input.offset.0 >= 0).then(|| self.hashers.each_ref().map(|hasher| hasher.hash_one((delivery, contents))))
    }

    /// `record` is the original of `fault`, after any mapping. The caller must send it if the result says so.
    pub fn prepare_delivery<'a>(
        &mut self,
        fault: &ReplayRecord<'_>,
        record: &Record<'a>,
        (check_record, now_ms): (RecordCheck, i64),
        arena: &'a Arena,
    ) -> Delivery<'a> {
        let source = &fault.input;
        let topic_index = match self.topics.binary_search_by_key(&source.topic, |topic| topic.name.as_str()) {
            _ if self.has_replay_topic => 0,
            Ok(index) => index,
            Err(_) => return Delivery::Refused(if source.topic.is_empty() { NO_TOPIC } else { UNUSABLE_TOPIC }),
        };
        let topic = &self.topics[topic_index];
        let (partition, offset, attempt) = (source.partition.0, source.offset.0, fault.attempt.saturating_add(1));
        let header = ReplayHeader { topic: source.topic, partition, offset, attempt };
        let mut record = if offset >= 0 { header.append_to(record, arena) } else { *record };

        // Kafka counts retention from a record's timestamp, so it could delete an old one before it is read.
        let max_age_ms = topic.retention_ms.map(|retention| retention - MIN_LIFETIME_MS.min(retention / 2));
        let is_expiring = max_age_ms.is_some_and(|max_age| now_ms.saturating_sub(record.timestamp) > max_age);
        let is_out_of_range = matches!(
            topic.check_record(&record, now_ms),
            Err(Refusal::TooFarAhead { .. } | Refusal::TooFarBehind { .. })
        );
        if record.timestamp <= 0 || is_expiring || is_out_of_range {
            record.timestamp = now_ms;
        }
        match check_record(topic, &record, now_ms) {
            Ok(()) => {}
            Err(Refusal::NoKey) => return Delivery::Refused("the record has no key, and its destination is compacted"),
            Err(_) => {
                return Delivery::Refused("the record exceeds a limit of its destination, such as max.message.bytes");
            }
        }
        // The producer of the original may have had any partitioner.
        let keeps_partition = topic.name == source.topic
            && record.key == source.record.key
            && source.partition.index() < topic.partitions;
        let partitioning = match keeps_partition {
            true => Partitioning::Fixed(source.partition),
            false => Partitioning::ByKey { fallback: partition.max(0) as u32 },
        };
        match self.compute_fingerprint(fault, &topic.name) {
            Some(fingerprint) if !self.fingerprints.insert(fingerprint) => Delivery::Duplicate,
            _ => Delivery::Send { topic_index, partitioning, record },
        }
    }

    /// Says where the records go.
    pub fn describe_destinations(&self) -> String {
        let names: Vec<_> = self.topics.iter().map(|topic| format!("\"{}\"", topic.name)).collect();
        match names.len() {
            0 => "No destination topic exists.".to_owned(),
            1 => format!("The destination is {}.", names[0]),
            _ => format!("The destinations are {}.", names.join(", ")),
        }
    }
}
