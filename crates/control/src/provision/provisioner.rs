//! Creates the topics that a topology needs, and refuses those whose settings would break the promise.

use std::collections::{HashMap, HashSet};

use catchment_broker::{Broker, Error, Result};
use catchment_plan::{LogicalPlan, Stage};
use catchment_record::Topic;
use catchment_task::RedeliveryTopic;

use super::topics::{InputSize, TopicPlan, TopicPurpose, TopicSpec};
use crate::inputs::list_matched_topics;
use crate::redelivery::pin_redelivery_topic;
use crate::rows::{Replayed, Stamp};
use crate::state_loss::StateLoss;
use crate::table::{ControlTable, ControlTopic};

pub struct Provisioner<'a> {
    pub(super) broker: &'a dyn Broker,
    pub plan: TopicPlan<'a>,
    pub(super) known: HashMap<String, Topic>,
    /// The topics that it has created.
    created: HashSet<String>,
}

impl<'a> Provisioner<'a> {
    pub fn new(broker: &'a dyn Broker, topology: &'a LogicalPlan) -> Self {
        Self { broker, plan: TopicPlan::new(topology), known: HashMap::new(), created: HashSet::new() }
    }

    /// The topic of a stream, created if it is missing. Also says whether it was.
    pub fn ensure_stream(&mut self, name: &str) -> Result<(Topic, bool)> {
        let missing = self.find_topic(name)?.is_none();
        let declared = self.plan.find_spec(name).and_then(|spec| spec.declared);
        // Sending to a stream must not create the inputs of the stage that also writes it.
        Ok((
            self.ensure_topic(&TopicSpec {
                name: name.to_owned(),
                purpose: TopicPurpose::Stream,
                writer: None,
                declared,
            })?,
            missing,
        ))
    }

    pub fn ensure_control_topic(&mut self) -> Result<ControlTopic<'a>> {
        Ok(ControlTopic { broker: self.broker, topic: self.ensure_planned(&self.plan.topology.control_topic())? })
    }

    /// A stage's replay topic, or one of its retry topics, created if it is missing.
    pub fn ensure_redelivery_topic(
        &mut self,
        table: &ControlTable,
        stage: &Stage,
        name: &str,
    ) -> Result<RedeliveryTopic> {
        let topic = self.ensure_planned(name)?;
        pin_redelivery_topic(&self.ensure_control_topic()?, table, stage, &topic, self.created.remove(name))
    }

    /// Creates a stage's replay topic again if it has been deleted since a replay, and topics may be created.
    pub fn recreate_replay_topic(&mut self, table: &ControlTable, stage: &Stage) -> Result<()> {
        let name = stage.replay_topic();
        if table.get::<Replayed>(&stage.id)?.is_some()
            && self.plan.topology.creates_topics()
            && self.find_topic(&name)?.is_none()
        {
            self.ensure_redelivery_topic(table, stage, &name)?;
            tracing::warn!(stage = stage.name, "topic \"{name}\" had been deleted, and was created again");
        }
        Ok(())
    }

    /// If the control topic has lost a stage's replays, records that, and has the stage read its replay topic again.
    ///
    /// It relies on [`Self::check_optional_topics`] to have described that topic.
    pub fn recover_replay_topic(&mut self, table: &ControlTable, stage: &Stage) -> Result<()> {
        let (control, name) = (self.ensure_control_topic()?, stage.replay_topic());
        if table.get::<Replayed>(&stage.id)?.is_none()
            && let Some(topic) = self.known.get(&name)
            && let Some(loss) = StateLoss::find(&control, table, stage, topic)?
        {
            tracing::warn!(stage = stage.name, "the control topic was recreated, so replayed faults are open again");
            control.set_row(&stage.id, Some(&loss))?;
            self.ensure_redelivery_topic(table, stage, &name)?;
            control.set_row(&stage.id, Some(&Replayed(Stamp::now("recovery"))))?;
        }
        Ok(())
    }

    /// Fails if a replay topic or a retired retry topic has unsafe settings.
    pub fn check_optional_topics(&mut self) -> Result<()> {
        for spec in self.plan.specs.clone().iter().filter(|spec| spec.is_optional()) {
            // A stage that has never used the topic runs without its ACLs, and the node's health reports them.
            if let Ok(Some(topic)) = self.find_topic(&spec.name)
                && topic.has_settings
            {
                self.check_topic(spec, &topic)?;
            }
        }
        Ok(())
    }

    /// Creates every missing topic. Nothing is created if an input is missing that nothing declares or writes.
    pub fn ensure_all(&mut self) -> Result<()> {
        self.refuse_missing(None)?;
        self.list_required_specs().iter().try_for_each(|spec| self.ensure_topic(spec).map(drop))
    }

    fn list_required_specs(&self) -> Vec<TopicSpec<'a>> {
        self.plan.specs.iter().filter(|spec| !spec.is_optional()).cloned().collect()
    }

    /// Describes a topic of the topology as it is, or else as it would be created.
    pub fn predict_topic(&mut self, name: &str) -> Result<Topic> {
        if let Some(topic) = self.find_topic(name)? {
            return Ok(topic);
        }
        let spec = self.plan.find_spec(name).expect("the plan holds every topic of the topology").clone();
        let config = spec.to_new_topic(&self.list_input_sizes(&spec)?).config;
        Ok(Topic::new(name, 1, |key| config.get(key).map(String::as_str)))
    }

    /// Fails if a topic is missing that will not be created: one that `run` needs, or `also`.
    pub(super) fn refuse_missing(&mut self, also: Option<&str>) -> Result<()> {
        let (topology, mut missing) = (self.plan.topology, Vec::from_iter(also.map(str::to_owned)));
        for TopicSpec { name, purpose, .. } in self.list_required_specs() {
            let is_made = topology.creates_topics() && purpose != TopicPurpose::Input;
            if !is_made && also != Some(&name) && self.find_topic(&name)?.is_none() {
                missing.push(name);
            }
        }
        let (Some(first), location) = (missing.first(), self.broker.location()) else { return Ok(()) };
        let mut inputs = topology.stages.iter().flat_map(|stage| stage.inputs.iter().map(move |input| (stage, input)));
        Err(Error::Fatal(match inputs.find(|(_, input)| topology.creates_topics() && input.topic == *first) {
            Some((Stage { role, name, .. }, input)) => format!(
                "{role} \"{name}\" reads \"{0}\", but {location} has no topic \"{first}\". Check the name, declare it \
                 under `streams:` to have it created, or fill it with `--input {0}=FILE`",
                input.stream,
            ),
            None => format!(
                "kafka.create_topics is false, and {location} lacks these topics: {}. `catchment topics` lists the \
                 settings to create them with",
                missing.join(", ")
            ),
        }))
    }

    /// Describes each topic that exists only once.
    pub fn find_topic(&mut self, name: &str) -> Result<Option<Topic>> {
        if !self.known.contains_key(name) {
            self.known.extend(self.broker.describe_topic(name)?.map(|topic| (name.to_owned(), topic)));
        }
        Ok(self.known.get(name).cloned())
    }

    /// The sizes of those of [`TopicSpec::list_sizing_topics`] that exist, and of the topics that its patterns match.
    pub(super) fn list_input_sizes(&mut self, spec: &TopicSpec<'_>) -> Result<Vec<InputSize>> {
        let mut names = spec.writer.map_or(Ok(Vec::new()), |stage| list_matched_topics(self.broker, stage))?;
        names.extend(spec.list_sizing_topics().cloned());
        let topics = names.iter().map(|name| self.find_topic(name)).collect::<Result<Vec<_>>>()?;
        Ok(topics.iter().flatten().map(InputSize::from).collect())
    }

    pub(crate) fn ensure_planned(&mut self, name: &str) -> Result<Topic> {
        self.ensure_topic(&self.plan.find_spec(name).expect("the plan holds every topic of the topology").clone())
    }

    fn ensure_topic(&mut self, spec: &TopicSpec<'_>) -> Result<Topic> {
        let topic = match self.find_topic(&spec.name)? {
            Some(topic) if topic.has_settings || !spec.is_written() => topic,
            // Another node may just have created it, and a broker that does not know it yet describes no settings.
            Some(_) => {
                let topic = self.broker.wait_for_topic(&spec.name)?;
                self.known.insert(spec.name.clone(), topic.clone());
                topic
            }
            None => self.create_topic(spec)?,
        };
        self.check_topic(spec, &topic).map(|()| topic)
    }

    fn create_topic(&mut self, spec: &TopicSpec<'_>) -> Result<Topic> {
        if !self.plan.topology.creates_topics() {
            self.refuse_missing(Some(&spec.name))?;
        }
        spec.list_sizing_topics().try_for_each(|input| self.ensure_planned(input).map(drop))?;
        let inputs = self.list_input_sizes(spec)?;
        let topic = self.broker.create_topic(&spec.to_new_topic(&inputs))?;
        tracing::debug!(topic = spec.name, partitions = topic.partitions, "created a topic");
        self.known.insert(spec.name.clone(), topic.clone());
        self.created.insert(spec.name.clone());
        Ok(topic)
    }
}
