//! The ACLs that a topology needs.

use std::collections::BTreeSet;

use catchment_broker::Operation;
use catchment_plan::Stage;
use serde::Serialize;

use super::topics::{TopicPlan, TopicPurpose, TopicSpec};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Resource {
    Topic,
    Group,
    TransactionalId,
}

/// For a topic whose records are deleted once they have settled, or by `reset`.
const REDELIVERY_OPERATIONS: &[Operation] =
    &[Operation::Read, Operation::Write, Operation::Delete, Operation::DescribeConfigs];

/// What an ACL is for. The others need all that `Run` does, and list only what they add.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum AclPurpose {
    /// `run`, `check --cluster`, `status`, `state`, `pause`, `resume`, `reset` and `seek`.
    Run,
    /// Creating the missing topics.
    CreateTopics,
    /// `send`, and `run --input`.
    Send,
    /// `read`, and `faults`.
    Read,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Acl {
    #[serde(rename = "for")]
    pub purpose: AclPurpose,
    pub resource: Resource,
    pub name: String,
    /// Whether it holds for every name that begins so.
    pub prefixed: bool,
    pub operations: Vec<Operation>,
}

/// The [`Acl::name`] and [`Acl::prefixed`] for `prefix`. Kafka has no empty prefix, but takes the name `*` for any topic.
fn to_prefixed_name(prefix: &str) -> (&str, bool) {
    if prefix.is_empty() { ("*", false) } else { (prefix, true) }
}

impl TopicPlan<'_> {
    pub(super) fn uses_returns_group(&self, stage: &Stage) -> bool {
        stage.source.is_some() || self.legacy_groups.contains(&stage.returns_group())
    }

    /// The groups that the topology's stages join, or take offsets over from.
    pub fn list_groups(&self) -> Vec<String> {
        let list_own = |stage: &Stage| {
            [stage.group.clone()].into_iter().chain(self.uses_returns_group(stage).then(|| stage.returns_group()))
        };
        self.topology.stages.iter().flat_map(list_own).collect()
    }

    /// What each of its transactional ids begins with.
    pub fn transactional_id_prefix(&self) -> String {
        format!("{}.", self.topology.namespace)
    }

    /// What `run` needs on a topic, and what `send` and `read` each add.
    pub(super) fn list_operations(&self, spec: &TopicSpec<'_>) -> [&'static [Operation]; 3] {
        use Operation::{Describe, DescribeConfigs, Read, Write};
        let is_input = spec.purpose == TopicPurpose::Input || self.input_topics.contains(spec.name.as_str());
        match (spec.purpose, spec.is_written(), is_input) {
            _ if spec.is_redelivery() => [REDELIVERY_OPERATIONS, &[], &[]],
            (TopicPurpose::Changelog | TopicPurpose::Repartition, ..) => [REDELIVERY_OPERATIONS, &[], &[]],
            // The console and the metrics of open faults read the fault topics.
            (TopicPurpose::State | TopicPurpose::Faults, ..) | (_, true, true) => {
                [&[Read, Write, DescribeConfigs], &[], &[]]
            }
            (_, true, false) => [&[Write, DescribeConfigs], &[], &[Read]],
            (_, false, true) => [&[Read], &[Write, DescribeConfigs], &[]],
            (_, false, false) => [&[Describe], &[Write, DescribeConfigs], &[Read]],
        }
    }

    pub fn list_acls(&self) -> BTreeSet<Acl> {
        use Operation::{Create, Describe, DescribeConfigs, Read, Write};
        let (mut acls, stages) = (BTreeSet::new(), &self.topology.stages);
        let mut add = |purpose, resource, (name, prefixed): (&str, bool), operations: &[Operation]| {
            if !operations.is_empty() {
                acls.insert(Acl {
                    purpose,
                    resource,
                    name: name.to_owned(),
                    prefixed,
                    operations: operations.to_vec(),
                });
            }
        };
        for spec in &self.specs {
            let (topic, [run, send, read]) = ((spec.name.as_str(), false), self.list_operations(spec));
            add(AclPurpose::Run, Resource::Topic, topic, run);
            add(AclPurpose::Send, Resource::Topic, topic, send);
            add(AclPurpose::Read, Resource::Topic, topic, read);
            if self.topology.creates_topics() && spec.purpose != TopicPurpose::Retired {
                let purpose =
                    if spec.purpose == TopicPurpose::Input { AclPurpose::Send } else { AclPurpose::CreateTopics };
                add(
                    purpose,
                    Resource::Topic,
                    topic,
                    if spec.is_written() || purpose == AclPurpose::Send {
                        &[Create]
                    } else {
                        &[Create, DescribeConfigs]
                    },
                );
            }
        }
        for pattern in stages.iter().flat_map(|stage| &stage.patterns) {
            let matched = to_prefixed_name(pattern.prefix());
            if pattern.template.is_some() {
                add(AclPurpose::Run, Resource::Topic, matched, &[Create]);
            }
            for topics in pattern.aliased_topics().map(|topic| (topic, false)).chain([matched]) {
                add(AclPurpose::Run, Resource::Topic, topics, &[Write, DescribeConfigs]);
                add(AclPurpose::Read, Resource::Topic, topics, &[Read]);
            }
        }
        for pattern in stages.iter().flat_map(|stage| &stage.input_patterns) {
            let matched = to_prefixed_name(pattern.get_prefix());
            add(AclPurpose::Run, Resource::Topic, matched, &[Read]);
            add(AclPurpose::Send, Resource::Topic, matched, &[Write, DescribeConfigs]);
            if self.topology.creates_topics() {
                add(AclPurpose::Send, Resource::Topic, matched, &[Create]);
            }
        }
        // The file does not tell how many retry topics a stage has had, nor whether version 0.1 has run it.
        for stage in stages {
            add(AclPurpose::Run, Resource::Topic, (&stage.retry_topic_prefix(), true), REDELIVERY_OPERATIONS);
            add(AclPurpose::Run, Resource::Group, (&stage.group, false), &[Read]);
            add(AclPurpose::Run, Resource::Group, (&stage.returns_group(), false), &[Read]);
        }
        add(AclPurpose::Run, Resource::Group, (&self.topology.reader_group(), false), &[Describe]);
        add(AclPurpose::Run, Resource::TransactionalId, (&self.transactional_id_prefix(), true), &[Write]);
        acls
    }
}
