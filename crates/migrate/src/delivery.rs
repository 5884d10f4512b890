//! What an output becomes, and the stages and collectors that are made of it.

use std::collections::HashSet;

use catchment_config::Node;

use crate::context::{Context, create_list, create_literal, create_map};
use crate::fields::remove_duplicates;
use crate::template::quote_string;

/// The steps that end a stage, and where it then writes.
#[derive(Default)]
pub(crate) struct Delivery {
    pub steps: Vec<Node>,
    /// Whether a step may do more than set the key and the headers.
    pub has_processors: bool,
    /// Whether no record passes the steps.
    pub is_terminal: bool,
    pub destination: Destination,
    pub dead_letters: Vec<DeadLetter>,
}

#[derive(Default)]
pub(crate) enum Destination {
    #[default]
    None,
    /// Each record goes to all of them.
    Topics(Vec<Node>),
    Routes(Vec<Node>),
    /// The steps assign the topic to `@kafka_topic`, which is never written as a header.
    Selected(Selection),
}

/// The topics that steps may select.
#[derive(Default)]
pub(crate) struct Selection {
    pub topics: Vec<Node>,
    pub patterns: Vec<Node>,
}

/// The output for the faults of the stage that has it.
pub(crate) struct DeadLetter {
    pub delivery: Delivery,
    /// More stages whose faults it takes.
    pub other_stages: Vec<String>,
}

impl Delivery {
    /// A delivery that writes nothing, because no record passes `step`.
    pub fn create_terminal(step: Node) -> Self {
        Self { steps: vec![step], has_processors: true, is_terminal: true, ..Self::default() }
    }

    pub fn from_topic(topic: Node) -> Self {
        Self { destination: Destination::Topics(vec![topic]), ..Self::default() }
    }

    pub fn prepend_processors(&mut self, steps: Vec<Node>) {
        self.has_processors |= !steps.is_empty();
        self.steps.splice(..0, steps);
    }

    /// The topics, if every record goes to them and failures need no other output.
    pub fn get_plain_topics(&self) -> Option<&[Node]> {
        match &self.destination {
            Destination::Topics(topics) if self.dead_letters.is_empty() => Some(topics),
            _ => None,
        }
    }

    /// The topic, if it is the only one and the record's content reaches it unchanged.
    pub fn get_only_topic(&self) -> Option<&Node> {
        self.get_plain_topics().filter(|topics| topics.len() == 1 && !self.has_processors)?.first()
    }
}

impl Destination {
    fn into_node(self, context: &Context<'_>) -> Node {
        match self {
            Self::None => create_list([]),
            Self::Topics(topics) => create_one_or_many(topics),
            Self::Routes(routes) => create_list(routes),
            Self::Selected(selection) => create_list(selection.list_routes(context)),
        }
    }
}

impl Selection {
    pub fn merge(&mut self, other: Self) {
        for (names, added_names) in [(&mut self.topics, other.topics), (&mut self.patterns, other.patterns)] {
            names.extend(added_names);
            remove_duplicates(names);
        }
    }

    fn list_routes(self, context: &Context<'_>) -> Vec<Node> {
        let mut routes = Vec::new();
        for topic in self.topics {
            let check = context.create_text(&topic, &format!("@kafka_topic == {}", quote_string(topic.written())));
            routes.push(create_map([("check", check), ("stream", topic)]));
        }
        let pattern_count = self.patterns.len();
        for (number, pattern) in (1..).zip(self.patterns) {
            let mut literals = pattern.written().split('*').map(quote_string);
            let (prefix, suffix) = (literals.next().unwrap_or_default(), literals.next_back().unwrap_or_default());
            let check = format!("@kafka_topic.has_prefix({prefix}) && @kafka_topic.has_suffix({suffix})");
            let check = (number < pattern_count).then(|| ("check", context.create_text(&pattern, &check)));
            let stream = context.create_text(&pattern, "${! @kafka_topic }");
            routes.push(create_map(check.into_iter().chain([("stream", stream), ("allow", pattern)])));
        }
        routes
    }
}

pub(crate) fn create_one_or_many(mut nodes: Vec<Node>) -> Node {
    if nodes.len() == 1 { nodes.remove(0) } else { create_list(nodes) }
}

/// The stages and collectors of the topology, by name.
#[derive(Default)]
pub(crate) struct StageSet {
    pub stages: Vec<(String, Node)>,
    pub collectors: Vec<(String, Node)>,
    names: HashSet<String>,
}

impl StageSet {
    /// `prefix`, with a number if a stage or collector already has that name.
    pub fn reserve_name(&mut self, prefix: &str) -> String {
        let mut candidates = [prefix.to_owned()].into_iter().chain((2_usize..).map(|it| format!("{prefix}_{it}")));
        let name = candidates.find(|name| !self.names.contains(name.as_str())).unwrap_or_default();
        self.names.insert(name.clone());
        name
    }

    /// Adds the stage `name`, which starts with `source_keys`, and what reads its faults.
    pub fn add_stage(&mut self, name: &str, source_keys: Vec<(&str, Node)>, delivery: Delivery, context: &Context<'_>) {
        let Delivery { steps, destination, dead_letters, .. } = delivery;
        let mut keys = source_keys;
        // Redpanda Connect runs its processors on tombstones too.
        keys.push(("tombstones", create_literal("process")));
        keys.extend((!steps.is_empty()).then(|| ("processors", create_list(steps))));
        keys.push(("to", destination.into_node(context)));
        self.stages.push((name.to_owned(), create_map(keys)));
        for DeadLetter { delivery, other_stages } in dead_letters {
            let stages = [name].into_iter().chain(other_stages.iter().map(String::as_str));
            let from = ("from", create_one_or_many(stages.map(|it| create_literal(&format!("!{it}"))).collect()));
            let reader_name = self.reserve_name("dead_letters");
            match delivery.get_only_topic() {
                Some(topic) => self.collectors.push((reader_name, create_map([from, ("to", topic.clone())]))),
                None => self.add_stage(&reader_name, vec![from], delivery, context),
            }
        }
    }
}
