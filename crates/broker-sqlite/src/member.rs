//! A group member on the embedded log. One process runs a group at a time, and its workers share the partitions.

use std::collections::HashMap;
use std::fs::File;
use std::sync::{Arc, Mutex, PoisonError};

use catchment_broker::{CommittedOffset, Error, GroupEvent, GroupGeneration, GroupMember, MemberConfig, Result};
use catchment_record::{Partition, TopicPartition};

use crate::directory::DataDirectory;
use crate::store::Store;

/// The name of the file lock that a member holds.
pub fn get_member_lock_name(group: &str, worker_index: usize) -> String {
    format!("{group}/{worker_index}")
}

/// The embedded log's [`GroupGeneration`].
pub struct Membership {
    group: String,
    topics: Vec<String>,
    /// What this member believes to be committed. Two processes with different worker counts can overlap, so each
    /// commit is a compare-and-swap.
    expected: Mutex<HashMap<TopicPartition, CommittedOffset>>,
}

impl Membership {
    /// Writes `offsets` in the open transaction of `store`. If that does not commit, the member is of no more use.
    pub fn write_offsets(&self, store: &Store, offsets: Vec<(TopicPartition, CommittedOffset)>) -> Result<()> {
        let mut expected = self.expected.lock().unwrap_or_else(PoisonError::into_inner);
        for (source, committed) in offsets {
            let topic = &self.topics[source.topic_index];
            if store.get_committed(&self.group, topic, source.partition)?.as_ref() != expected.get(&source) {
                return Err(Error::Unavailable("another process has committed offsets for this stage".to_owned()));
            }
            store.set_committed(&self.group, topic, source.partition, &committed)?;
            expected.insert(source, committed);
        }
        Ok(())
    }
}

pub struct EmbeddedMember {
    membership: Arc<Membership>,
    assignment: Option<GroupEvent>,
    _lock: File,
}

impl EmbeddedMember {
    pub fn join(directory: &DataDirectory, store: &Store, config: &MemberConfig) -> Result<Self> {
        let lock = directory.open_lock_file(&get_member_lock_name(&config.group, config.worker_index))?;
        lock.try_lock()
            .map_err(|_| Error::Unavailable("another process runs this stage on the same log".to_owned()))?;
        let topics: Vec<_> = config.topics.iter().map(|topic| topic.name.clone()).collect();
        let mut partitions = Vec::new();
        for (topic_index, topic) in topics.iter().enumerate() {
            let count = store.list_offsets(topic)?.len() as i32;
            partitions.extend((0..count).map(|partition| TopicPartition::new(topic_index, Partition(partition))));
        }
        let get_committed = |source: TopicPartition| {
            Ok((source, store.get_committed(&config.group, &topics[source.topic_index], source.partition)?))
        };
        let owned = partitions.into_iter().skip(config.worker_index).step_by(config.worker_count);
        let assigned = owned.map(get_committed).collect::<Result<Vec<_>>>()?;
        let expected = assigned.iter().filter_map(|(source, committed)| Some((*source, committed.clone()?))).collect();
        let membership = Membership { group: config.group.clone(), topics, expected: Mutex::new(expected) };
        Ok(Self { membership: Arc::new(membership), assignment: Some(GroupEvent::Assigned(assigned)), _lock: lock })
    }
}

impl GroupMember for EmbeddedMember {
    fn poll(&mut self) -> Result<Option<GroupEvent>> {
        Ok(self.assignment.take())
    }

    fn get_generation(&self) -> GroupGeneration {
        Arc::<Membership>::clone(&self.membership)
    }
}
