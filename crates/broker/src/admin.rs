//! Requests about topics and groups, outside any transaction.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use catchment_record::{Offset, Record, Topic};

use crate::{CommittedOffset, Error, Result};

/// A topic to create. What is left out is the broker's default.
#[derive(Clone, Debug, Default)]
pub struct NewTopic {
    pub name: String,
    pub partitions: Option<i32>,
    pub replicas: Option<i32>,
    /// Settings under Kafka's names.
    pub config: BTreeMap<String, String>,
    /// The keys of `config` that are left out if the broker refuses them. `max.message.bytes` is lowered instead.
    pub optional_keys: BTreeSet<String>,
}

/// What an ACL allows, under Kafka's names. Each of `Read`, `Write` and `Delete` implies `Describe`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
pub enum Operation {
    Read,
    Write,
    Create,
    Delete,
    Describe,
    DescribeConfigs,
}

/// Where a method returns a `Vec` of offsets, it has one item for each partition, in order.
pub trait Admin: Send + Sync {
    /// The kind of log and its address, for messages.
    fn location(&self) -> String;

    /// Why this client's own background work, such as refreshing a token, last failed, unless it has since succeeded.
    fn get_background_error(&self) -> Option<Error> {
        None
    }

    /// The names of all topics that this client may describe, in any order.
    fn list_topics(&self) -> Result<Vec<String>>;

    fn describe_topic(&self, name: &str) -> Result<Option<Topic>>;

    /// [`Self::describe_topic`] for a topic that is known to have existed.
    fn require_topic(&self, name: &str) -> Result<Topic> {
        self.describe_topic(name)?.ok_or_else(|| Error::topic_deleted(name))
    }

    /// Those of `Read`, `Write` and `Delete` that this client may not do on `topic`, as far as the broker tells.
    fn list_denied_operations(&self, _topic: &Topic) -> Result<Vec<Operation>> {
        Ok(Vec::new())
    }

    /// Creates a topic, unless it exists by now, and describes it.
    fn create_topic(&self, topic: &NewTopic) -> Result<Topic>;

    /// Changes one setting of a topic, and leaves the others. It may take a moment to be described.
    fn set_topic_config(&self, topic: &str, key: &str, value: &str) -> Result<()>;

    /// [`Self::require_topic`] for a topic that may be so new that not every broker knows it or its settings.
    fn wait_for_topic(&self, name: &str) -> Result<Topic> {
        self.require_topic(name)
    }

    /// For how long a broker last throttled this process's transactions, if one has in the last minute.
    fn get_throttle_time(&self) -> Option<Duration> {
        None
    }

    /// From the log start offset to the high watermark, which includes open transactions.
    fn list_offsets(&self, topic: &Topic) -> Result<Vec<Range<Offset>>>;

    /// The last stable offset: the first of an open transaction, or else the high watermark.
    fn list_stable_offsets(&self, topic: &Topic) -> Result<Vec<Offset>> {
        Ok(self.list_offsets(topic)?.into_iter().map(|range| range.end).collect())
    }

    /// The first offset whose timestamp is `timestamp` or later, or the high watermark where there is none.
    fn find_offsets_at(&self, topic: &Topic, timestamp: i64) -> Result<Vec<Offset>>;

    /// What `group` has committed. It does not wait for open transactions.
    fn fetch_committed(&self, group: &str, topic: &Topic) -> Result<Vec<Option<CommittedOffset>>>;

    /// [`Self::fetch_committed`] without the metadata.
    fn fetch_committed_offsets(&self, group: &str, topic: &Topic) -> Result<Vec<Option<Offset>>> {
        Ok(self.fetch_committed(group, topic)?.into_iter().map(|committed| Some(committed?.offset)).collect())
    }

    /// The same, once no open transaction holds offsets for `group`.
    fn fetch_stable_offsets(&self, group: &str, topic: &Topic) -> Result<Vec<Option<Offset>>> {
        self.fetch_committed_offsets(group, topic)
    }

    /// Sets a group's offsets, where one is given, and clears their metadata. While the group has members it changes
    /// nothing and returns `false`.
    fn alter_group_offsets(&self, group: &str, topic: &Topic, offsets: &[Option<Offset>]) -> Result<bool>;

    /// Advances each partition's log start offset to `before`.
    fn delete_records(&self, topic: &Topic, before: &[Offset]) -> Result<()>;

    /// Produces one record outside any transaction, and waits for its acknowledgement.
    fn produce_record(&self, topic: &Topic, record: &Record<'_>) -> Result<()>;
}
