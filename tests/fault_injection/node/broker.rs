use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use catchment_broker::{
    Admin, Broker, CommittedOffset, Error, Fetcher, FetcherConfig, GroupMember, MemberConfig, NewTopic, ProducerConfig,
    Result, TransactionalProducer,
};
use catchment_record::{Offset, Partition, Record, Topic};

use crate::faults::{delegate, has_triggered, is_enabled, trigger_once};
use crate::fetcher::NonRewindingFetcher;
use crate::producer::FaultyProducer;

pub struct FaultyBroker {
    pub inner: Arc<dyn Broker>,
}

impl Admin for FaultyBroker {
    delegate! { &self:
        fn list_topics() -> Result<Vec<String>>;
        fn create_topic(topic: &NewTopic) -> Result<Topic>;
        fn set_topic_config(topic: &str, key: &str, value: &str) -> Result<()>;
        fn wait_for_topic(name: &str) -> Result<Topic>;
        fn get_throttle_time() -> Option<Duration>;
        fn list_offsets(topic: &Topic) -> Result<Vec<Range<Offset>>>;
        fn find_offsets_at(topic: &Topic, timestamp: i64) -> Result<Vec<Offset>>;
        fn fetch_stable_offsets(group: &str, topic: &Topic) -> Result<Vec<Option<Offset>>>;
        fn alter_group_offsets(group: &str, topic: &Topic, offsets: &[Option<Offset>]) -> Result<bool>;
        fn delete_records(topic: &Topic, before: &[Offset]) -> Result<()>;
    }

    fn location(&self) -> String {
        assert!(!(has_triggered("panic-supervisor") && trigger_once("panic-root")), "injected fault");
        self.inner.location()
    }

    fn fetch_committed(&self, group: &str, topic: &Topic) -> Result<Vec<Option<CommittedOffset>>> {
        // Maintenance runs on the blocking pool.
        let is_maintenance = std::thread::current().name().is_some_and(|name| name.starts_with("tokio"));
        assert!(!(is_maintenance && trigger_once("panic-maintenance")), "injected fault");
        self.inner.fetch_committed(group, topic)
    }

    fn produce_record(&self, topic: &Topic, record: &Record<'_>) -> Result<()> {
        let has_prefix = |prefix: &[u8]| record.key.is_some_and(|key| key.starts_with(prefix));
        assert!(!(has_prefix(b"stop/") && trigger_once("panic-supervisor")), "injected fault");
        assert!(!(has_prefix(b"node/") && trigger_once("panic-follower")), "injected fault");
        self.inner.produce_record(topic, record)
    }

    fn describe_topic(&self, name: &str) -> Result<Option<Topic>> {
        if Path::new("outage").exists() {
            return Err(Error::Unavailable("injected fault".to_owned()));
        }
        self.inner.describe_topic(name)
    }
}

impl Broker for FaultyBroker {
    fn open_fetcher(&self, config: &FetcherConfig) -> Result<Box<dyn Fetcher>> {
        let fetcher = self.inner.open_fetcher(config)?;
        Ok(if is_enabled("skip-rewind") { Box::new(NonRewindingFetcher::new(fetcher)) } else { fetcher })
    }

    fn open_producer(&self, config: &ProducerConfig) -> Result<Box<dyn TransactionalProducer>> {
        Ok(Box::new(FaultyProducer::new(self.inner.open_producer(config)?, !config.is_fenced_by_group)))
    }

    fn join_group(&self, config: &MemberConfig) -> Result<Box<dyn GroupMember>> {
        static HAS_STOPPED_STAGE: AtomicBool = AtomicBool::new(false);
        if is_enabled("panic-supervisor") && !HAS_STOPPED_STAGE.swap(true, Ordering::Relaxed) {
            return Err(Error::out_of_range(&config.topics[0].name, Partition(0), Offset(0), Offset(1)..Offset(1)));
        }
        self.inner.join_group(config)
    }
}
