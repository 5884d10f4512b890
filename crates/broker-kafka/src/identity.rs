//! Tells a topic from an earlier one of the same name. Kafka commits offsets by name, and librdkafka keeps its position
//! when a topic's id changes.

use catchment_broker::{CommittedOffset, Error, Result};
use catchment_record::{Topic, TopicId};
use rdkafka::client::Client;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};

use crate::callbacks::Context;
use crate::ffi::{self, TopicDescription, to_c_name};
use crate::retry::{REQUEST_TIMEOUT, retry_until_deadline};

const TAG_PREFIX: &str = "topic=";

/// `None` if the topic does not exist.
pub fn fetch_topic_id(client: &Client<Context>, name: &str) -> Result<Option<TopicId>> {
    Ok(fetch_description(client, name, false)?.map(|description| description.id))
}

pub fn fetch_description(
    client: &Client<Context>,
    name: &str,
    with_operations: bool,
) -> Result<Option<TopicDescription>> {
    let c_name = to_c_name(name)?;
    let is_retriable = |error: &KafkaError| matches!(error, KafkaError::AdminOp(Code::BrokerTransportFailure));
    match retry_until_deadline(
        REQUEST_TIMEOUT,
        |_| ffi::describe_topic(client, &c_name, with_operations, REQUEST_TIMEOUT),
        is_retriable,
    ) {
        Ok(description) => Ok(Some(description)),
        Err(KafkaError::AdminOp(Code::UnknownTopicOrPartition)) => Ok(None),
        Err(error) => Err(client.context().describe_outage(&format!("describe topic \"{name}\""), error)),
    }
}

/// Fails if `current` is the id of another topic than `topic`.
pub fn check_topic_id(topic: &Topic, current: TopicId) -> Result<()> {
    if topic.id.conflicts_with(current) {
        let Topic { name, id, .. } = topic;
        return Err(Error::Unavailable(format!("topic \"{name}\" was recreated: its id was {id}, and is {current}")));
    }
    Ok(())
}

/// Writes and reads the first word of an offset's metadata, which names the cluster and the topic's id.
#[derive(Clone)]
pub struct OffsetTagger {
    cluster_id: String,
}

impl OffsetTagger {
    pub fn new(client: &Client<Context>) -> Result<Self> {
        let describe_timeout = || client.context().describe_outage("read the cluster's id", Code::OperationTimedOut);
        Ok(Self { cluster_id: ffi::fetch_cluster_id(client, REQUEST_TIMEOUT).ok_or_else(describe_timeout)? })
    }

    pub fn add_tag(&self, topic: &Topic, metadata: &str) -> String {
        format!("{TAG_PREFIX}{}:{} {metadata}", self.cluster_id, topic.id)
    }

    /// `None` for an offset on an earlier topic of this name.
    pub fn remove_tag(&self, topic: &Topic, committed: CommittedOffset) -> Option<CommittedOffset> {
        let Some((tag, metadata)) = committed.metadata.strip_prefix(TAG_PREFIX).and_then(|text| text.split_once(' '))
        else {
            return Some(committed);
        };
        match tag.rsplit_once(':').filter(|(cluster_id, _)| *cluster_id == self.cluster_id) {
            Some((_, id)) if id.parse().is_ok_and(|id| topic.id.conflicts_with(id)) => None,
            Some(_) => Some(CommittedOffset { metadata: metadata.to_owned(), ..committed }),
            // A mirroring tool has translated the offset to this cluster, but neither its metadata nor its epoch.
            None => Some(CommittedOffset::new(committed.offset)),
        }
    }
}
