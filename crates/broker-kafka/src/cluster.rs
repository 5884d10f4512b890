//! The broker traits on a Kafka cluster.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use catchment_broker::{
    Admin, Broker, CommittedOffset, Error, Fetcher, FetcherConfig, GroupMember, MemberConfig, NewTopic, Operation,
    ProducerConfig, Result, TransactionalProducer,
};
use catchment_record::{Offset, Partition, Record, Topic};
use futures_executor::block_on;
use rdkafka::Offset as Position;
use rdkafka::admin::{AdminClient, AdminOptions, ResourceSpecifier};
use rdkafka::consumer::{CommitMode, Consumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::metadata::Metadata;

use crate::callbacks::Context;
use crate::connection::{Connected, connect};
use crate::consumer::{ConsumerClient, NamedPartition, build_partition_list};
use crate::fetcher::KafkaFetcher;
use crate::ffi::{NativeProducer, keep_openssl_at_exit, set_leader_epochs, set_topic_config, to_c_name};
use crate::identity::{OffsetTagger, fetch_description, fetch_topic_id};
use crate::member::KafkaMember;
use crate::producer::KafkaProducer;
use crate::retry::{REQUEST_TIMEOUT, TRANSACTION_WAIT_TIMEOUT, is_coordinator_changing, retry_until_deadline};
use crate::settings::Settings;
use crate::topic_creation::create_topic;

/// How long a broker may take to learn the settings of a new topic.
const SETTINGS_TIMEOUT: Duration = Duration::from_secs(4);
/// The longest that a single record waits for the throttle time of the one before.
const MAX_MUTE_TIME: Duration = Duration::from_secs(1);

/// A Kafka cluster.
pub struct Kafka {
    settings: Arc<Settings>,
    admin: Connected<AdminClient<Context>>,
    observer: ConsumerClient,
    /// A client can query only its own group. Callers query one group many times, so the last client is cached.
    group_observer: Mutex<Option<(String, ConsumerClient)>>,
    /// The producer of the topic that `produce_record` last wrote to.
    single_record_producer: Mutex<Option<(String, NativeProducer)>>,
}

impl Kafka {
    /// Checks the settings, and gets a token if they need one. No request is sent to the cluster yet.
    ///
    /// Fetchers never join `reader_group`, but need the Describe ACL on it.
    pub fn new(brokers: &str, properties: &BTreeMap<String, String>, reader_group: &str) -> Result<Self> {
        keep_openssl_at_exit();
        let settings = Arc::new(Settings::new(brokers, properties, reader_group)?);
        let admin = connect(&settings.get_admin_config())?;
        let observer = ConsumerClient::connect(&settings.get_observer_config(None), None)?;
        Ok(Self {
            settings,
            admin,
            observer,
            group_observer: Mutex::default(),
            single_record_producer: Mutex::default(),
        })
    }

    fn query_group<T>(
        &self,
        group: &str,
        topic: &Topic,
        query: impl FnOnce(&ConsumerClient) -> Result<T>,
    ) -> Result<T> {
        let mut cached = self.group_observer.lock().unwrap_or_else(PoisonError::into_inner);
        let (_, client) = match cached.take().filter(|(name, _)| name == group) {
            Some(entry) => cached.insert(entry),
            None => {
                let client = ConsumerClient::connect(&self.settings.get_observer_config(Some(group)), None)?;
                // Where the group is denied, other requests wait silently for a coordinator.
                let any = build_partition_list([((topic.name.as_str(), Partition(0)), Position::Invalid)]);
                client.request_until_rejected(
                    &format!("use group \"{group}\""),
                    TRANSACTION_WAIT_TIMEOUT,
                    |timeout| client.committed_offsets(any.clone(), timeout),
                )?;
                cached.insert((group.to_owned(), client))
            }
        };
        client.discard_events();
        query(client)
    }

    /// Of one topic, or with `None` of all that this client may describe.
    fn fetch_metadata(&self, topic_name: Option<&str>) -> Result<Metadata> {
        let (observer, operation) = (&self.observer, format!("reach {}", self.location()));
        observer.request_until_rejected(&operation, REQUEST_TIMEOUT, |timeout| {
            let started_at = Instant::now();
            let metadata = observer.fetch_metadata(topic_name, timeout)?;
            self.settings.round_trip.observe(started_at.elapsed());
            Ok(metadata)
        })
    }

    fn get_partition_count(&self, name: &str) -> Result<Option<usize>> {
        let metadata = self.fetch_metadata(Some(name))?;
        let Some(topic) = metadata.topics().first() else { return Ok(None) };
        match topic.error().map(Code::from) {
            None if !topic.partitions().is_empty() => Ok(Some(topic.partitions().len())),
            Some(Code::UnknownTopicOrPartition) => Ok(None),
            code => {
                let code = code.unwrap_or(Code::LeaderNotAvailable);
                Err(self.observer.context().describe_failure(&format!("describe topic \"{name}\""), code, code))
            }
        }
    }

    /// The client does not repeat an admin request whose broker has disconnected, although another could answer it.
    fn send_admin_request<T>(&self, operation: &str, request: impl Fn(&AdminOptions) -> KafkaResult<T>) -> Result<T> {
        let options = AdminOptions::new().request_timeout(Some(2 * REQUEST_TIMEOUT));
        let is_retriable = |error: &KafkaError| matches!(error, KafkaError::AdminOp(Code::BrokerTransportFailure));
        self.observer.check(operation, retry_until_deadline(REQUEST_TIMEOUT, |_| request(&options), is_retriable))
    }
}

fn list_partitions(topic: &Topic) -> Vec<NamedPartition<'_>> {
    (0..topic.partitions as i32).map(|partition| (topic.name.as_str(), Partition(partition))).collect()
}

fn pair_partitions(topic: &Topic) -> Vec<(&Topic, Partition)> {
    (0..topic.partitions as i32).map(|partition| (topic, Partition(partition))).collect()
}

impl Admin for Kafka {
    fn location(&self) -> String {
        format!("Kafka at {}", self.settings.brokers)
    }

    fn get_background_error(&self) -> Option<Error> {
        self.settings.tokens.as_ref()?.get_refresh_error()
    }

    fn list_topics(&self) -> Result<Vec<String>> {
        Ok(self.fetch_metadata(None)?.topics().iter().map(|topic| topic.name().to_owned()).collect())
    }

    fn describe_topic(&self, name: &str) -> Result<Option<Topic>> {
        let Some(partitions) = self.get_partition_count(name)? else { return Ok(None) };
        let Some(id) = fetch_topic_id(self.admin.inner(), name)? else { return Ok(None) };
        let described = self.send_admin_request(&format!("read the settings of topic \"{name}\""), |options| {
            block_on(self.admin.describe_configs([&ResourceSpecifier::Topic(name)], options))
        })?;
        // The wrapper reports a denial as a topic with no settings.
        let resource = described.into_iter().flatten().find(|it| !it.entries.is_empty());
        let mut topic = Topic::new(name, partitions, |key| resource.as_ref()?.get(key)?.value.as_deref());
        (topic.id, topic.has_settings) = (id, resource.is_some());
        Ok(Some(topic))
    }

    fn list_denied_operations(&self, topic: &Topic) -> Result<Vec<Operation>> {
        Ok(fetch_description(self.admin.inner(), &topic.name, true)?.map(|it| it.denied_operations).unwrap_or_default())
    }

    fn create_topic(&self, topic: &NewTopic) -> Result<Topic> {
        create_topic(self.admin.inner(), topic)?;
        self.wait_for_topic(&topic.name)
    }

    fn set_topic_config(&self, topic: &str, key: &str, value: &str) -> Result<()> {
        let texts = [to_c_name(topic)?, to_c_name(key)?, to_c_name(value)?];
        self.send_admin_request(&format!("set {key} of topic \"{topic}\""), |_| {
            set_topic_config(self.admin.inner(), texts.each_ref().map(|text| text.as_c_str()), 2 * REQUEST_TIMEOUT)
        })
    }

    /// The metadata of a new topic reaches each broker asynchronously.
    fn wait_for_topic(&self, name: &str) -> Result<Topic> {
        let started_at = Instant::now();
        let describe = |_| match self.describe_topic(name) {
            // A user who lacks the DescribeConfigs ACL never gets the settings.
            Ok(Some(topic)) if topic.has_settings || started_at.elapsed() > SETTINGS_TIMEOUT => Ok(topic),
            Ok(_) => Err(Error::Unavailable(format!("topic \"{name}\" did not appear in the metadata"))),
            Err(error) => Err(error),
        };
        retry_until_deadline(REQUEST_TIMEOUT, describe, |_| true)
    }

    fn get_throttle_time(&self) -> Option<Duration> {
        self.settings.quota_limiter.get_throttle_time(Instant::now())
    }

    fn list_offsets(&self, topic: &Topic) -> Result<Vec<Range<Offset>>> {
        self.observer.list_offsets(&list_partitions(topic))
    }

    fn list_stable_offsets(&self, topic: &Topic) -> Result<Vec<Offset>> {
        let config = self.settings.build_consumer_config(&self.settings.reader_group, &[]);
        let ranges = ConsumerClient::connect(&config, None)?.list_offsets(&list_partitions(topic))?;
        Ok(ranges.into_iter().map(|range| range.end).collect())
    }

    fn find_offsets_at(&self, topic: &Topic, timestamp: i64) -> Result<Vec<Offset>> {
        // The ends come first, so that a record which arrives between the two requests is not skipped.
        let ranges = self.list_offsets(topic)?;
        let found = self.observer.find_offsets(&list_partitions(topic), Position::Offset(timestamp.max(0)))?;
        Ok(found.into_iter().zip(ranges).map(|(found, range)| found.unwrap_or(range.end)).collect())
    }

    fn fetch_committed(&self, group: &str, topic: &Topic) -> Result<Vec<Option<CommittedOffset>>> {
        self.query_group(group, topic, |client| client.fetch_committed(&pair_partitions(topic)))
    }

    fn fetch_stable_offsets(&self, group: &str, topic: &Topic) -> Result<Vec<Option<Offset>>> {
        // Only the cached client reports a denied group.
        self.query_group(group, topic, |_| Ok(()))?;
        let client = ConsumerClient::connect(&self.settings.build_consumer_config(group, &[]), None)?;
        Ok(client
            .fetch_committed(&pair_partitions(topic))?
            .into_iter()
            .map(|committed| Some(committed?.offset))
            .collect())
    }

    fn alter_group_offsets(&self, group: &str, topic: &Topic, offsets: &[Option<Offset>]) -> Result<bool> {
        let given = list_partitions(topic).into_iter().zip(offsets);
        let given: Vec<_> = given.filter_map(|(named, offset)| Some((named, (*offset)?))).collect();
        if given.is_empty() {
            return Ok(true);
        }
        let mut offsets =
            build_partition_list(given.iter().map(|(named, offset)| (*named, Position::Offset(offset.0))));
        set_leader_epochs(&mut offsets, self.observer.fetch_leader_epochs(&given)?);
        // The broker accepts a commit from outside a group only while the group is empty.
        let commit = |client: &ConsumerClient| {
            let request = |_| client.commit(&offsets, CommitMode::Sync);
            retry_until_deadline(TRANSACTION_WAIT_TIMEOUT, request, is_coordinator_changing)
        };
        self.query_group(group, topic, |client| match commit(client) {
            Err(KafkaError::ConsumerCommit(
                Code::UnknownMemberId | Code::RebalanceInProgress | Code::IllegalGeneration,
            )) => Ok(false),
            result => client.check("alter the group's offsets", result).map(|()| true),
        })
    }

    fn delete_records(&self, topic: &Topic, before: &[Offset]) -> Result<()> {
        let positions = before.iter().map(|offset| Position::Offset(offset.0));
        let offsets = build_partition_list(list_partitions(topic).into_iter().zip(positions));
        let operation = format!("delete settled records from \"{}\"", topic.name);
        let results =
            self.send_admin_request(&operation, |options| block_on(self.admin.delete_records(&offsets, options)))?;
        results.elements().iter().try_for_each(|partition| self.observer.check(&operation, partition.error()))
    }

    fn produce_record(&self, topic: &Topic, record: &Record<'_>) -> Result<()> {
        let mut cached = self.single_record_producer.lock().unwrap_or_else(PoisonError::into_inner);
        let native = match cached.take().filter(|(name, _)| *name == topic.name) {
            Some((_, native)) => native,
            None => {
                let mut native = NativeProducer::new(connect(&self.settings.get_single_record_config())?);
                native.add_topic(&topic.name, false).map(|()| native)?
            }
        };
        let context = native.get_context();
        let flush = |()| if native.producer.flush(2 * REQUEST_TIMEOUT) { Ok(()) } else { Err(Code::MessageTimedOut) };
        let sent = native.send(0, None, record, false).and_then(flush);
        let failed_delivery = context.lock_state().failed_delivery.take().map(|(_, error)| error);
        if let Some(error) = failed_delivery.or(sent.err().map(Into::into)) {
            return Err(context.describe_failure(&format!("write to \"{}\"", topic.name), error.code, error));
        }
        // A muted client would delay the next heartbeat by the whole throttle time, and the node would count as dead.
        let is_muted = context.lock_state().muted_until.is_some_and(|time| time > Instant::now() + MAX_MUTE_TIME);
        *cached = (!is_muted).then(|| (topic.name.clone(), native));
        Ok(())
    }
}

impl Broker for Kafka {
    fn open_fetcher(&self, config: &FetcherConfig) -> Result<Box<dyn Fetcher>> {
        Ok(Box::new(KafkaFetcher::open(&self.settings, config)?))
    }

    fn open_producer(&self, config: &ProducerConfig) -> Result<Box<dyn TransactionalProducer>> {
        Ok(Box::new(KafkaProducer::open(&self.settings, config)?))
    }

    fn join_group(&self, config: &MemberConfig) -> Result<Box<dyn GroupMember>> {
        Ok(Box::new(KafkaMember::join(&self.settings, config, OffsetTagger::new(self.observer.client())?)?))
    }
}
