//! A group member, a fetcher and a producer, combined as a stage combines them.

use std::collections::BTreeMap;
use std::sync::Arc;

use catchment_broker::{
    CommittedOffset, Fetcher, GroupEvent, GroupMember, GroupOffsets, MemberConfig, ProducerConfig, Result,
    TransactionalProducer,
};
use catchment_record::{Offset, Topic, TopicPartition};
use tokio::sync::Notify;

use crate::fixture::{
    BY_KEY, FIRST_PARTITION, Fixture, create_fetcher_config, create_offset, create_record, fetch_values, wait_until,
};

pub struct Worker {
    // The producer drops first, so that its transaction is aborted before the member leaves.
    pub producer: Box<dyn TransactionalProducer>,
    pub fetcher: Box<dyn Fetcher>,
    pub member: Box<dyn GroupMember>,
    pub commit_wakeup: Arc<Notify>,
    /// The owned partitions, each with the offset that its `Assigned` event carried.
    pub assignment: BTreeMap<TopicPartition, Option<CommittedOffset>>,
}

impl Worker {
    pub fn join(fixture: &Fixture, input: &Topic, output: &Topic, index: usize, count: usize) -> Result<Self> {
        let member = fixture.broker.join_group(&MemberConfig {
            group: fixture.get_group(),
            topics: vec![input.clone()],
            worker_index: index,
            worker_count: count,
            instance_id: None,
            wakeup: Arc::default(),
        })?;
        let config = ProducerConfig::new(fixture.qualify_name(&format!("worker-{index}")), [output.clone()]);
        Ok(Self {
            commit_wakeup: Arc::clone(&config.wakeup),
            producer: fixture.broker.open_producer(&ProducerConfig { is_fenced_by_group: true, ..config })?,
            fetcher: fixture.broker.open_fetcher(&create_fetcher_config(input))?,
            member,
            assignment: BTreeMap::new(),
        })
    }

    /// Joins as the only member, and waits until it owns every partition.
    pub fn join_alone(fixture: &Fixture, input: &Topic, output: &Topic) -> Self {
        let mut worker = Self::join(fixture, input, output, 0, 1).unwrap();
        wait_until("the assignment", || worker.poll_group().is_none() && worker.assignment.len() == input.partitions);
        worker
    }

    /// Applies the next group event to the fetcher, and returns it.
    pub fn poll_group(&mut self) -> Option<GroupEvent> {
        let event = self.member.poll().unwrap()?;
        match &event {
            GroupEvent::Assigned(partitions) => {
                for (source, committed) in partitions {
                    assert!(self.assignment.insert(*source, committed.clone()).is_none(), "{source:?} assigned twice");
                    self.fetcher.assign(&[(*source, committed.as_ref().map_or(Offset(0), |it| it.offset))]).unwrap();
                }
            }
            GroupEvent::Revoked(partitions) => {
                assert!(partitions.iter().all(|source| self.assignment.remove(source).is_some()), "{event:?}");
                self.fetcher.unassign(partitions).unwrap();
            }
            GroupEvent::Lost => {
                self.fetcher.unassign(&std::mem::take(&mut self.assignment).into_keys().collect::<Vec<_>>()).unwrap();
            }
        }
        Some(event)
    }

    #[track_caller]
    pub fn fetch_values(&mut self, count: usize) -> Vec<String> {
        fetch_values(&mut *self.fetcher, count).unwrap()
    }

    pub fn send_value(&mut self, value: &str) -> Result<()> {
        self.producer.send(0, BY_KEY, &create_record(value))
    }

    pub fn start_commit(&mut self, offsets: Vec<(TopicPartition, CommittedOffset)>) -> Result<()> {
        self.producer.start_commit(Some(GroupOffsets { generation: self.member.get_generation(), offsets }))
    }

    pub fn commit_offsets(&mut self, offsets: Vec<(TopicPartition, CommittedOffset)>) -> Result<()> {
        self.start_commit(offsets)?;
        self.producer.finish_commit()
    }

    /// Commits the transaction with an offset for partition 0.
    pub fn commit_offset(&mut self, offset: i64, metadata: &str) -> Result<()> {
        self.commit_offsets(vec![(FIRST_PARTITION, create_offset(offset, metadata))])
    }
}
