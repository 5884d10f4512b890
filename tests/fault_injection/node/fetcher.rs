use std::collections::BTreeMap;
use std::time::Duration;

use catchment_broker::{FetchPosition, Fetcher, Result};
use catchment_record::{LeaderEpoch, Offset, RecordBatch, TopicPartition};

use crate::faults::delegate;

pub struct NonRewindingFetcher {
    inner: Box<dyn Fetcher>,
    positions: BTreeMap<TopicPartition, Offset>,
}

impl NonRewindingFetcher {
    pub fn new(inner: Box<dyn Fetcher>) -> Self {
        Self { inner, positions: BTreeMap::new() }
    }
}

impl Fetcher for NonRewindingFetcher {
    delegate! { &mut self:
        fn unassign(partitions: &[TopicPartition]) -> Result<()>;
        fn get_positions() -> Result<Vec<FetchPosition>>;
        fn restore_leader_epochs(positions: &[(TopicPartition, Offset, Option<LeaderEpoch>)]) -> Result<()>;
    }

    delegate! { &self:
        fn get_leader_epoch(source: TopicPartition, position: Offset) -> Option<LeaderEpoch>;
    }

    fn assign(&mut self, positions: &[(TopicPartition, Offset)]) -> Result<()> {
        let skip_rewind = |&(source, offset): &(TopicPartition, Offset)| {
            (source, offset.max(self.positions.get(&source).copied().unwrap_or(offset)))
        };
        self.inner.assign(&positions.iter().map(skip_rewind).collect::<Vec<_>>())
    }

    fn fetch(&mut self, batch: &mut RecordBatch, max_records: usize, timeout: Duration) -> Result<()> {
        self.inner.fetch(batch, max_records, timeout)?;
        self.positions.extend(self.inner.get_positions()?.iter().map(|position| (position.source, position.next)));
        Ok(())
    }
}
