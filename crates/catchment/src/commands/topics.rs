use std::collections::BTreeMap;
use std::fmt;

use catchment_broker::NewTopic;
use catchment_control::{Acl, AclPurpose, ControlTopic, TopicPlan, TopicPurpose, TopicSpec};
use catchment_plan::Stage;
use clap::Args;
use serde::Serialize;

use crate::app::App;
use crate::output::print;
use crate::partial_load::Requirements;
use crate::target::{Access, Target};

/// List the topics that a topology needs, with their settings, and its groups and ACLs
#[derive(Args)]
pub struct Topics {
    #[command(flatten)]
    target: Target,
    /// Also ask the cluster for the retry topics and groups that stages have used before
    #[arg(long)]
    cluster: bool,
}

#[derive(Serialize)]
struct Listing<'a> {
    topology: &'a str,
    create_topics: bool,
    topics: Vec<Entry<'a>>,
    /// The `allow` of each computed route.
    patterns: Vec<&'a str>,
    /// Those of `patterns` whose route has `create`, each with the settings of a new topic.
    templates: Vec<Template<'a>>,
    /// The `pattern` of each input.
    input_patterns: Vec<&'a str>,
    groups: Vec<String>,
    transactional_id_prefixes: [String; 1],
    acls: Vec<Acl>,
}

#[derive(Serialize)]
struct Entry<'a> {
    name: String,
    purpose: TopicPurpose,
    /// `None` where it is the most that `partitions_like` have, or with none of those the broker's default.
    partitions: Option<i32>,
    partitions_like: Vec<&'a String>,
    replicas: Option<i32>,
    config: BTreeMap<String, String>,
}

#[derive(Serialize)]
struct Template<'a> {
    #[serde(flatten)]
    entry: Entry<'a>,
    max_topics: usize,
}

fn list_templates(stage: &Stage) -> impl Iterator<Item = Template<'_>> {
    stage.patterns.iter().filter_map(move |pattern| {
        let template = pattern.template.as_ref()?;
        let spec = TopicSpec::for_computed_topic(stage, &pattern.text);
        let entry = Entry::new((&spec, spec.apply_template(template, &[])));
        Some(Template { entry, max_topics: template.max_topics })
    })
}

impl<'a> Entry<'a> {
    fn new((spec, NewTopic { name, partitions, replicas, config, .. }): (&TopicSpec<'a>, NewTopic)) -> Self {
        // A repartition topic has as many partitions as the streams. Only a changelog must follow it exactly.
        let is_implied = |topic: &&String| {
            spec.purpose != TopicPurpose::Changelog
                && spec.writer.is_some_and(|stage| stage.is_repartition_topic(topic))
        };
        let sizing_topics = spec.list_sizing_topics().chain(spec.list_sizing_patterns());
        let partitions_like = sizing_topics.filter(|it| partitions.is_none() && !is_implied(it)).collect();
        let config = if spec.purpose == TopicPurpose::Input { BTreeMap::new() } else { config };
        Self { name, purpose: spec.purpose, partitions, partitions_like, replicas, config }
    }
}

impl Topics {
    pub fn run(self, app: &App<'_>) -> anyhow::Result<()> {
        let requirements = Requirements { topic_settings: true, ..Requirements::default() };
        let topology = match self.cluster {
            true => self.target.load_partial(app, requirements)?,
            false => self.target.load_partial_offline(app, requirements)?,
        };
        let mut plan = TopicPlan::new(&topology);
        if self.cluster || self.target.names_log() {
            match self.add_history(&mut plan) {
                // The listing is also needed before the first ACL is granted.
                Err(error) if !self.cluster => tracing::warn!("retired retry topics are not listed: {error:#}"),
                result => result?,
            }
        }
        let listing = Listing {
            topology: &topology.name,
            create_topics: topology.creates_topics(),
            topics: plan.specs.iter().zip(plan.list_new_topics()).map(Entry::new).collect(),
            patterns: topology.stages.iter().flat_map(|stage| &stage.patterns).map(|it| it.text.as_str()).collect(),
            templates: topology.stages.iter().flat_map(list_templates).collect(),
            input_patterns: topology.stages.iter().flat_map(|it| &it.input_patterns).map(|it| it.get_text()).collect(),
            groups: plan.list_groups(),
            transactional_id_prefixes: [plan.transactional_id_prefix()],
            acls: plan.list_acls().into_iter().collect(),
        };
        print(app.json, &listing, &listing.to_string())
    }

    fn add_history(&self, plan: &mut TopicPlan<'_>) -> anyhow::Result<()> {
        let broker = self.target.open(plan.topology, Access::Read)?;
        if let Some(topic) = broker.describe_topic(&plan.topology.control_topic())? {
            plan.add_history(&ControlTopic { broker: &*broker, topic }.read_uncommitted_table()?)?;
        }
        Ok(())
    }
}

impl fmt::Display for Entry<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let purpose = match self.purpose {
            TopicPurpose::Input => return writeln!(f, "  {}: an input, which must exist", self.name),
            TopicPurpose::Stream => "a stream",
            TopicPurpose::Faults => "faults",
            TopicPurpose::Retry => "retries",
            TopicPurpose::Retired => "retries of a former delay, needed until they have settled",
            TopicPurpose::Replay => "replays, needed from the first one",
            TopicPurpose::State => "state",
            TopicPurpose::Changelog => "the state of a keyed step",
            TopicPurpose::Repartition => "records on their way to a keyed step",
        };
        write!(f, "  {}: {purpose}; partitions: ", self.name)?;
        match (self.partitions, self.partitions_like.as_slice()) {
            (Some(count), _) => write!(f, "{count}"),
            (None, []) => write!(f, "any"),
            (None, like) => write!(f, "as {}", like.iter().map(|it| it.as_str()).collect::<Vec<_>>().join(" or ")),
        }?;
        self.replicas.iter().try_for_each(|count| write!(f, "; replicas: {count}"))?;
        let config: Vec<_> = self.config.iter().map(|(key, value)| format!("{key}={value}")).collect();
        writeln!(f, "\n      {}", config.join(" "))
    }
}

impl fmt::Display for Listing<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "Topics, which {}:", if self.create_topics { "are made if missing" } else { "you must make" })?;
        self.topics.iter().try_for_each(|topic| write!(f, "{topic}"))?;
        self.input_patterns.iter().try_for_each(|it| writeln!(f, "  {it}: inputs, which are read once they exist"))?;
        for pattern in &self.patterns {
            match self.templates.iter().find(|template| template.entry.name == *pattern) {
                None => writeln!(f, "  {pattern}: computed streams, which are never made"),
                Some(Template { entry, max_topics }) => {
                    writeln!(
                        f,
                        "{entry}      computed, and made at its first record while fewer than {max_topics} match"
                    )
                }
            }?;
        }
        writeln!(f, "Keep the retry topics of former delays too, which `topics --cluster` lists.")?;
        writeln!(f, "\nGroups: {}", self.groups.join(", "))?;
        writeln!(f, "Transactional ids begin with: {}", self.transactional_id_prefixes.join(", "))?;
        let name = |acl: &Acl| format!("{}{}", acl.name, if acl.prefixed { " (prefixed)" } else { "" });
        let width = self.acls.iter().map(|acl| name(acl).len()).max().unwrap_or(0);
        for acls in self.acls.chunk_by(|one, other| one.purpose == other.purpose) {
            let heading = match acls[0].purpose {
                AclPurpose::Run => "ACLs for run, check --cluster, status, state, pause, resume, reset and seek",
                AclPurpose::CreateTopics => "Also, unless kafka.create_topics is false",
                AclPurpose::Send => "Also, for send and run --input",
                AclPurpose::Read => "Also, for read and faults",
            };
            writeln!(f, "\n{heading}:")?;
            for acl in acls {
                let operations: Vec<_> = acl.operations.iter().map(|operation| format!("{operation:?}")).collect();
                writeln!(f, "  {:15}  {:width$}  {}", format!("{:?}", acl.resource), name(acl), operations.join(", "))?;
            }
        }
        Ok(())
    }
}
