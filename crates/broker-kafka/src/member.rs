//! A consumer that joins a group and fetches nothing. It accepts each assignment as empty, which the group cannot tell.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use catchment_broker::{Error, GroupEvent, GroupGeneration, GroupMember, MemberConfig, Result};
use catchment_record::{Partition, Topic, TopicPartition};
use rdkafka::TopicPartitionList;
use rdkafka::consumer::Consumer;
use rdkafka::error::RDKafkaErrorCode as Code;

use crate::callbacks::Rebalance;
use crate::consumer::ConsumerClient;
use crate::ffi::{GroupMetadata, has_group_generation};
use crate::identity::{OffsetTagger, check_topic_id, fetch_topic_id};
use crate::instance_ids::describe_duplicate;
use crate::retry::TRANSACTION_WAIT_TIMEOUT;
use crate::settings::{STATISTICS_INTERVAL, Settings};
use crate::static_membership::{has_unowned_partition, leave_classic_group, leave_consumer_group};

/// How long after a static member's first assignment the second round of a cooperative rebalance may take to begin.
const OWNER_CHECK_DELAY: Duration = Duration::from_secs(3);

/// Kafka's [`GroupGeneration`].
pub struct Membership {
    pub metadata: GroupMetadata,
    pub subscription: Arc<Subscription>,
}

pub struct Subscription {
    pub topics: Vec<Topic>,
    pub tagger: OffsetTagger,
}

pub struct KafkaMember {
    client: ConsumerClient,
    settings: Arc<Settings>,
    config: MemberConfig,
    subscription: Arc<Subscription>,
    membership: Arc<Membership>,
    owned: BTreeSet<TopicPartition>,
    /// The group waits until this is completed.
    pending_revocation: Option<Rebalance>,
    uses_classic_protocol: bool,
    has_reported_assignment: bool,
    /// When to call [`has_unowned_partition`], unless a rebalance comes first.
    owner_check_time: Option<Instant>,
}

impl KafkaMember {
    pub fn join(settings: &Arc<Settings>, config: &MemberConfig, tagger: OffsetTagger) -> Result<Self> {
        let uses_classic_protocol = settings.uses_classic_protocol();
        let client_config = settings.get_member_config(config, uses_classic_protocol);
        let client = ConsumerClient::connect(&client_config, Some(&config.wakeup))?;
        client.check("join the group", client.subscribe(&list_topic_names(config)))?;
        let subscription = Arc::new(Subscription { topics: config.topics.clone(), tagger });
        let membership = read_membership(&client, &subscription);
        Ok(Self {
            client,
            settings: Arc::clone(settings),
            config: config.clone(),
            subscription,
            membership,
            owned: BTreeSet::new(),
            pending_revocation: None,
            uses_classic_protocol,
            has_reported_assignment: false,
            owner_check_time: None,
        })
    }

    fn index_partitions(&self, list: &TopicPartitionList) -> Vec<TopicPartition> {
        let find_topic = |name: &str| self.subscription.topics.iter().position(|topic| topic.name == name);
        let elements = list.elements();
        elements
            .iter()
            .filter_map(|it| Some(TopicPartition::new(find_topic(it.topic())?, Partition(it.partition()))))
            .collect()
    }

    fn complete_rebalance(&self, rebalance: &Rebalance) -> Result<()> {
        self.client.check("complete a rebalance", rebalance.complete(&self.client))
    }

    fn complete_pending_revocation(&mut self) {
        if let Some(Err(error)) = self.pending_revocation.take().map(|it| self.complete_rebalance(&it)) {
            tracing::debug!(%error, "could not complete a revocation while closing");
        }
    }

    /// Under KIP-848 the client raises no event for a first assignment that is empty, and stays in the join state
    /// `init`. Only its member epoch shows that it has joined. This is checked once for each statistics report.
    fn detect_empty_assignment(&self) -> bool {
        let context = self.client.context();
        let is_initial = std::mem::take(&mut context.lock_state().is_join_state_initial);
        let has_joined = is_initial && !self.uses_classic_protocol && has_group_generation(&self.client);
        if has_joined {
            context.lock_state().rebalancing_report_count = 0;
        }
        has_joined
    }

    /// A client whose connection fails during a rebalance can wait for minutes, silently, for a lost response.
    fn check_join_timeout(&self) -> Result<()> {
        let context = self.client.context();
        if STATISTICS_INTERVAL * context.lock_state().rebalancing_report_count < TRANSACTION_WAIT_TIMEOUT {
            return Ok(());
        }
        Err(context
            .describe_outage("join the group", format!("no response in {} s", TRANSACTION_WAIT_TIMEOUT.as_secs())))
    }

    /// A coordinator sends an assignment only once. The client repeats a heartbeat that has timed out without asking for
    /// it again, and the group then waits for a revocation until `max.poll.interval.ms`. A new member has no such gap.
    fn check_heartbeat_timeout(&self) -> Result<()> {
        let has_timed_out = self.client.context().lock_state().has_heartbeat_timed_out;
        let reason = "a heartbeat timed out, so the worker joins its group again";
        if has_timed_out { Err(Error::Unavailable(reason.to_owned())) } else { Ok(()) }
    }

    /// A conflict over the instance id is fatal to the client, which then drops its partitions without an event.
    fn check_instance_id(&self) -> Result<()> {
        let Some(instance_id) = &self.config.instance_id else { return Ok(()) };
        match self.client.client().fatal_error() {
            Some((Code::FencedInstanceId, _)) => Err(describe_duplicate(instance_id)),
            Some((Code::UnreleasedInstanceId, _)) => {
                Err(self.settings.refusal_times.record_refusal(&self.config.group, instance_id, Instant::now()))
            }
            _ => Ok(()),
        }
    }

    /// Starts a rebalance, by leaving, if the assignment that a static member has inherited omits a partition.
    fn check_partition_owners(&mut self) -> Result<()> {
        if self.owner_check_time.take_if(|time| *time <= Instant::now()).is_none() {
            return Ok(());
        }
        match has_unowned_partition(&self.client, &self.config.group, &self.config.topics) {
            Some(true) => {
                leave_classic_group(&self.client);
                let reason = "a partition has no owner, so the worker joins its group again";
                return Err(Error::Unavailable(reason.to_owned()));
            }
            Some(false) => {}
            None => self.owner_check_time = Some(Instant::now() + TRANSACTION_WAIT_TIMEOUT),
        }
        Ok(())
    }

    fn accept_assignment(&mut self, partitions: Vec<TopicPartition>) -> Result<GroupEvent> {
        let topics = &self.subscription.topics;
        let paired: Vec<_> = partitions.iter().map(|it| (&topics[it.topic_index], it.partition)).collect();
        let committed = self.client.fetch_committed(&paired)?;
        // An offset that looks outdated may be that of a later topic, which this member must not overwrite.
        let uncommitted = partitions.iter().zip(&committed).filter(|(_, committed)| committed.is_none());
        for index in uncommitted.map(|(it, _)| it.topic_index).collect::<BTreeSet<_>>() {
            check_topic_id(
                &topics[index],
                fetch_topic_id(self.client.client(), &topics[index].name)?.unwrap_or_default(),
            )?;
        }
        self.owned.extend(&partitions);
        if !std::mem::replace(&mut self.has_reported_assignment, true)
            && let Some(instance_id) = &self.config.instance_id
        {
            self.settings.refusal_times.clear_refusals(&self.config.group, instance_id);
            self.owner_check_time = self.uses_classic_protocol.then(|| Instant::now() + OWNER_CHECK_DELAY);
        }
        Ok(GroupEvent::Assigned(partitions.into_iter().zip(committed).collect()))
    }

    fn begin_revocation(&mut self, partitions: Vec<TopicPartition>) -> Result<GroupEvent> {
        partitions.iter().for_each(|partition| _ = self.owned.remove(partition));
        // The member may have been evicted after this event was queued. The broker does not fence a commit that has no
        // generation, so it must not make one.
        match !self.client.assignment_lost() && has_group_generation(&self.client) {
            true => Ok(GroupEvent::Revoked(partitions)),
            false if self.owned.is_empty() => Ok(GroupEvent::Lost),
            false => Err(Error::Unavailable("the worker was evicted from its group during a rebalance".to_owned())),
        }
    }
}

fn list_topic_names(config: &MemberConfig) -> Vec<&str> {
    config.topics.iter().map(|topic| topic.name.as_str()).collect()
}

fn read_membership(client: &ConsumerClient, subscription: &Arc<Subscription>) -> Arc<Membership> {
    Arc::new(Membership { metadata: GroupMetadata::read(client), subscription: Arc::clone(subscription) })
}

impl GroupMember for KafkaMember {
    fn poll(&mut self) -> Result<Option<GroupEvent>> {
        self.pending_revocation.take().map_or(Ok(()), |revocation| self.complete_rebalance(&revocation))?;
        // The metadata is read before events are served. That of an evicted member has no generation, which the broker
        // does not fence; in this order the loss of its partitions is seen before it can commit.
        self.membership = read_membership(&self.client, &self.subscription);
        let rebalance = self.client.poll_rebalance(&self.config.group, &self.subscription.topics[0].name);
        self.check_instance_id()?;
        let Some(rebalance) = rebalance? else {
            if self.detect_empty_assignment() && !self.has_reported_assignment {
                return self.accept_assignment(Vec::new()).map(Some);
            }
            self.check_heartbeat_timeout().and(self.check_join_timeout())?;
            return self.check_partition_owners().map(|()| None);
        };
        self.owner_check_time = None;
        let partitions = self.index_partitions(&rebalance.partitions);
        if rebalance.is_assignment {
            self.complete_rebalance(&rebalance)?;
            return self.accept_assignment(partitions).map(Some);
        }
        self.pending_revocation = Some(rebalance);
        self.begin_revocation(partitions).map(Some)
    }

    fn get_generation(&self) -> GroupGeneration {
        Arc::<Membership>::clone(&self.membership)
    }

    fn leave(mut self: Box<Self>) {
        // After a fatal error the instance id may belong to another member, which must stay.
        if self.config.instance_id.is_none() || self.client.client().fatal_error().is_some() {
            return;
        }
        self.complete_pending_revocation();
        if self.uses_classic_protocol {
            return leave_classic_group(&self.client);
        }
        let (classic_config, config) = (self.settings.get_member_config(&self.config, true), self.config.clone());
        drop(self);
        if let Err(error) = leave_consumer_group(&classic_config, &list_topic_names(&config)) {
            tracing::warn!(%error, "the member stays in its group until its session ends");
        }
    }
}

impl Drop for KafkaMember {
    fn drop(&mut self) {
        // The client cannot close until the revocation is complete.
        self.complete_pending_revocation();
    }
}
