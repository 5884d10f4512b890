//! Consumer lag, from the offsets that the broker has.

use std::ops::Range;

use catchment_broker::{Broker, CommittedOffset, Error, Result};
use catchment_plan::{Stage, Start};
use catchment_record::{Offset, Partition, Topic};

use crate::rows::EndTime;

/// The offsets of `earliest`, `latest` or a time.
pub fn find_start_offsets(broker: &dyn Broker, topic: &Topic, start: Start) -> Result<Vec<Offset>> {
    match start {
        Start::Earliest => Ok(broker.list_offsets(topic)?.into_iter().map(|range| range.start).collect()),
        Start::Latest => Ok(broker.list_offsets(topic)?.into_iter().map(|range| range.end).collect()),
        Start::Time(time) => broker.find_offsets_at(topic, time.resolve_ms()),
    }
}

struct TopicBacklog {
    topic: Topic,
    ranges: Vec<Range<Offset>>,
    /// Where the broker finds the stage's `end` in each partition. Empty if it has none.
    estimated_ends: Vec<Offset>,
}

/// Input topics of a stage, with the offsets that they held at one moment.
pub struct Backlog {
    group: String,
    topics: Vec<TopicBacklog>,
    /// The result of [`EndTime::encode`].
    end_word: Option<String>,
}

impl Backlog {
    pub fn fetch(broker: &dyn Broker, stage: &Stage, topic_names: &[String], end: Option<&EndTime>) -> Result<Self> {
        let fetch_topic = |name: &String| {
            let topic = broker.require_topic(name)?;
            let end = end.filter(|_| !stage.is_repartition_topic(name));
            let estimated_ends = end.map_or(Ok(Vec::new()), |end| broker.find_offsets_at(&topic, end.time_ms))?;
            Ok(TopicBacklog { ranges: broker.list_offsets(&topic)?, topic, estimated_ends })
        };
        let topics = topic_names.iter().map(fetch_topic).collect::<Result<_>>()?;
        Ok(Self { group: stage.group.clone(), topics, end_word: end.map(EndTime::encode) })
    }

    /// Removes the topics that are not among `topic_names`.
    pub fn retain_topics(&mut self, topic_names: &[String]) {
        self.topics.retain(|backlog| topic_names.contains(&backlog.topic.name));
    }

    /// How many of those offsets the stage has yet to commit.
    pub fn count_lag(&self, broker: &dyn Broker) -> Result<u64> {
        self.topics.iter().map(|backlog| self.count_topic_lag(broker, backlog)).sum()
    }

    fn count_topic_lag(&self, broker: &dyn Broker, backlog: &TopicBacklog) -> Result<u64> {
        let (TopicBacklog { topic, ranges, estimated_ends }, mut lag) = (backlog, 0);
        let committed = broker.fetch_committed(&self.group, topic)?;
        let is_past = |committed: &Option<CommittedOffset>, range: &Range<Offset>| {
            committed.as_ref().is_some_and(|committed| committed.offset > range.end)
        };
        // An offset past these may be recent work, or be left from a topic that has since been recreated.
        if committed.iter().zip(ranges).any(|(committed, range)| is_past(committed, range)) {
            let mut current = (0..).map(Partition).zip(&committed).zip(broker.list_offsets(topic)?);
            if let Some(((partition, Some(committed)), range)) = current.find(|((_, it), range)| is_past(it, range)) {
                return Err(Error::out_of_range(&topic.name, partition, committed.offset, range));
            }
        }
        for (index, (committed, range)) in committed.iter().zip(ranges).enumerate() {
            let mut words = committed.iter().flat_map(|committed| committed.metadata.split(' '));
            if words.any(|word| Some(word) == self.end_word.as_deref()) {
                continue;
            }
            // The estimate is too low where it is the offset of an aborted record or a transaction marker.
            let next = committed.as_ref().map_or(range.start, |committed| committed.offset);
            lag += next.distance_to(estimated_ends.get(index).copied().filter(|end| *end > next).unwrap_or(range.end));
        }
        Ok(lag)
    }
}
