//! The broker traits on a data directory.

use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use catchment_broker::{
    Admin, Broker, CommittedOffset, Error, Fetcher, FetcherConfig, GroupMember, MemberConfig, NewTopic, ProducerConfig,
    Result, TransactionalProducer,
};
use catchment_record::{Offset, Partition, Partitioning, Record, Topic};
use parking_lot::MutexGuard;

use crate::block::Block;
use crate::compaction::compact_log;
use crate::cursor::BlockCursor;
use crate::directory::DataDirectory;
use crate::fetcher::EmbeddedFetcher;
use crate::maintenance::{MaintenanceTask, MaintenanceThread};
use crate::member::{EmbeddedMember, get_member_lock_name};
use crate::producer::{EmbeddedProducer, choose_partition};
use crate::store::Store;

/// How often a process that runs stages applies retention to topics that nobody writes to.
const RETENTION_INTERVAL: Duration = Duration::from_secs(60);
/// How often it looks for partitions to compact.
const COMPACTION_INTERVAL: Duration = Duration::from_secs(5);

/// A durable, transactional log in a directory.
pub struct Embedded {
    directory: Arc<DataDirectory>,
    /// Started by the first group member.
    maintenance: OnceLock<[MaintenanceThread; 2]>,
}

impl Embedded {
    /// Opens the log in `path`, and creates it if it is missing. `fresh` empties it first.
    pub fn open(path: &Path, fresh: bool) -> Result<Self> {
        let directory = Arc::new(DataDirectory::open(path, fresh)?);
        Ok(Self { directory, maintenance: OnceLock::new() })
    }

    /// Whether `path` holds a log.
    pub fn exists(path: &Path) -> bool {
        DataDirectory::exists(path)
    }

    /// Applies each topic's retention now. Producers also apply it to the topics that they write.
    pub fn apply_retention(&self) -> Result<()> {
        self.directory.connections.transact(apply_retention)
    }

    /// Compacts each partition that is due now.
    pub fn compact(&self) -> Result<()> {
        compact_log(&self.directory, &|| false)
    }

    fn start_maintenance(&self) -> [MaintenanceThread; 2] {
        let retention_task: MaintenanceTask = |directory, _| directory.connections.transact(apply_retention);
        [
            MaintenanceThread::start(&self.directory, "apply retention", RETENTION_INTERVAL, retention_task),
            MaintenanceThread::start(&self.directory, "compact the log", COMPACTION_INTERVAL, compact_log),
        ]
    }

    fn lock_reader(&self) -> MutexGuard<'_, Store> {
        self.directory.connections.lock_reader()
    }
}

fn apply_retention(store: &Store) -> Result<()> {
    let apply = |name: &String| store.describe_topic(name)?.map_or(Ok(()), |topic| store.apply_retention(&topic));
    store.sum_end_offsets()?.iter().try_for_each(|(name, _)| apply(name))
}

impl Admin for Embedded {
    fn location(&self) -> String {
        format!("the embedded log in {}", self.directory.path.display())
    }

    fn get_background_error(&self) -> Option<Error> {
        self.maintenance.get()?.iter().find_map(MaintenanceThread::get_error)
    }

    fn list_topics(&self) -> Result<Vec<String>> {
        Ok(self.lock_reader().sum_end_offsets()?.into_iter().map(|(name, _)| name).collect())
    }

    fn describe_topic(&self, name: &str) -> Result<Option<Topic>> {
        self.lock_reader().describe_topic(name)
    }

    fn create_topic(&self, topic: &NewTopic) -> Result<Topic> {
        self.directory.connections.transact(|store| store.create_topic(topic))?;
        let created = self.describe_topic(&topic.name)?;
        created.ok_or_else(|| Error::Fatal(format!("topic \"{}\" needs a partition", topic.name)))
    }

    fn set_topic_config(&self, topic: &str, key: &str, value: &str) -> Result<()> {
        self.directory.connections.transact(|store| store.set_setting(topic, key, value))
    }

    fn list_offsets(&self, topic: &Topic) -> Result<Vec<Range<Offset>>> {
        self.lock_reader().list_offsets(&topic.name)
    }

    fn find_offsets_at(&self, topic: &Topic, timestamp: i64) -> Result<Vec<Offset>> {
        let (store, mut cursor) = (self.lock_reader(), BlockCursor::default());
        let find = |(partition, available): (Partition, Range<Offset>)| {
            Ok(cursor.find_offset(&store, &topic.name, partition, available.start, timestamp)?.unwrap_or(available.end))
        };
        (0..).map(Partition).zip(store.list_offsets(&topic.name)?).map(find).collect()
    }

    fn fetch_committed(&self, group: &str, topic: &Topic) -> Result<Vec<Option<CommittedOffset>>> {
        let store = self.lock_reader();
        (0..topic.partitions as i32).map(|index| store.get_committed(group, &topic.name, Partition(index))).collect()
    }

    fn alter_group_offsets(&self, group: &str, topic: &Topic, offsets: &[Option<Offset>]) -> Result<bool> {
        // Any other member that is still running fails its next compare-and-swap, and restarts from the new offset.
        let first_member = self.directory.open_lock_file(&get_member_lock_name(group, 0))?;
        if first_member.try_lock().is_err() {
            return Ok(false);
        }
        let mut given =
            (0..).map(Partition).zip(offsets).filter_map(|(partition, offset)| Some((partition, (*offset)?)));
        self.directory.connections.transact(|store| {
            given.try_for_each(|(partition, offset)| {
                store.set_committed(group, &topic.name, partition, &CommittedOffset::new(offset))
            })
        })?;
        Ok(true)
    }

    fn delete_records(&self, topic: &Topic, before: &[Offset]) -> Result<()> {
        let mut partitions = (0..).map(Partition).zip(before);
        self.directory.connections.transact(|store| {
            partitions.try_for_each(|(partition, before)| store.delete_records(&topic.name, partition, *before))
        })
    }

    fn produce_record(&self, topic: &Topic, record: &Record<'_>) -> Result<()> {
        let mut block = Block::default();
        block.push(record);
        let partition = Partition(choose_partition(topic, Partitioning::ByKey { fallback: 0 }, record) as i32);
        self.directory.connections.transact(|store| store.append_block(topic, partition, &block))?;
        self.directory.watcher.notify_topic(&topic.name);
        Ok(())
    }
}

impl Broker for Embedded {
    fn open_fetcher(&self, config: &FetcherConfig) -> Result<Box<dyn Fetcher>> {
        Ok(Box::new(EmbeddedFetcher::open(&self.directory, config)))
    }

    fn open_producer(&self, config: &ProducerConfig) -> Result<Box<dyn TransactionalProducer>> {
        Ok(Box::new(EmbeddedProducer::open(&self.directory, config)?))
    }

    fn join_group(&self, config: &MemberConfig) -> Result<Box<dyn GroupMember>> {
        self.maintenance.get_or_init(|| self.start_maintenance());
        Ok(Box::new(EmbeddedMember::join(&self.directory, &self.lock_reader(), config)?))
    }
}
