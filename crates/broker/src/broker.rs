//! The factory for clients.

use crate::{Admin, Fetcher, FetcherConfig, GroupMember, MemberConfig, ProducerConfig, Result, TransactionalProducer};

/// A log of topics, and of the offsets that consumer groups have committed on them.
pub trait Broker: Admin {
    fn open_fetcher(&self, config: &FetcherConfig) -> Result<Box<dyn Fetcher>>;

    /// When this returns, no earlier producer with the same `transactional_id` can commit.
    fn open_producer(&self, config: &ProducerConfig) -> Result<Box<dyn TransactionalProducer>>;

    fn join_group(&self, config: &MemberConfig) -> Result<Box<dyn GroupMember>>;
}
