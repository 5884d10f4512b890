//! Consumer group membership, which decides who owns each partition and fetches nothing.

use std::any::Any;
use std::sync::Arc;

use catchment_record::{LeaderEpoch, Offset, Topic, TopicPartition};
use tokio::sync::Notify;

use crate::Result;

#[derive(Clone, Debug)]
pub struct MemberConfig {
    pub group: String,
    /// The subscription, and what a [`TopicPartition::topic_index`] refers to.
    pub topics: Vec<Topic>,
    /// This member's index among the `worker_count` members that one process runs for the group.
    pub worker_index: usize,
    pub worker_count: usize,
    /// Kafka's `group.instance.id`. A member that has one stays in the group when it is dropped, and its successor
    /// gets the same partitions if it joins within the session timeout. The embedded log ignores it.
    pub instance_id: Option<String>,
    /// Notified when [`GroupMember::poll`] may have an event.
    pub wakeup: Arc<Notify>,
}

/// What a group has committed for one partition. An offset on an earlier topic of the same name is never returned.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CommittedOffset {
    /// The next offset to read.
    pub offset: Offset,
    /// At most 4,000 bytes. Kafka allows 4,096 by default, and the rest names the topic.
    pub metadata: String,
    /// An epoch under which the log reached `offset`.
    pub leader_epoch: Option<LeaderEpoch>,
}

impl CommittedOffset {
    pub fn new(offset: Offset) -> Self {
        Self { offset, ..Self::default() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum GroupEvent {
    /// The member now also owns these partitions, which may be none. No open transaction holds offsets for them.
    Assigned(Vec<(TopicPartition, Option<CommittedOffset>)>),
    /// The member must give these up. It may still commit for them until its next [`GroupMember::poll`].
    Revoked(Vec<TopicPartition>),
    /// The member was evicted. It owns nothing, and must discard all that it has not committed.
    Lost,
}

/// Identifies a member at one moment, so that the broker can reject the commits of one that was evicted. Only the
/// producer of the same broker can interpret it.
pub type GroupGeneration = Arc<dyn Any + Send + Sync>;

/// Dropping it leaves the group, unless it has a [`MemberConfig::instance_id`].
pub trait GroupMember {
    /// Completes the previous revocation, if any, and returns the next event. Before each transaction call it until
    /// it returns `None`, and never call it while one is open.
    fn poll(&mut self) -> Result<Option<GroupEvent>>;

    /// The generation as of the last [`Self::poll`].
    fn get_generation(&self) -> GroupGeneration;

    /// Leaves the group, also with a [`MemberConfig::instance_id`]. If the broker does not respond within a few
    /// seconds, the member stays until its session ends.
    fn leave(self: Box<Self>) {}
}
