//! Selects, among the topics of a cluster, those that a stage reads by pattern.

use std::collections::{HashMap, HashSet};

use crate::model::Stage;
use crate::names::{self, FAULTS_SUFFIX};

/// Each part of `name` that precedes one of its dots.
fn iter_prefixes(name: &str) -> impl Iterator<Item = &str> {
    name.match_indices('.').map(|(index, _)| &name[..index])
}

/// The internal topics of all topologies among `topics`. A name alone may be that of a table, such as `pg.public.control`,
/// so a stage is recognized by its fault topic together with its topology's control topic.
fn find_internal_topics(topics: &[String]) -> HashSet<String> {
    let existing: HashSet<_> = topics.iter().map(String::as_str).collect();
    let has_control_topic = |namespace: &&str| existing.contains(names::format_control_topic(namespace).as_str());
    let groups = topics.iter().filter_map(|topic| topic.strip_suffix(FAULTS_SUFFIX));
    let namespace_by_group: HashMap<_, _> =
        groups.filter_map(|group| Some((group, iter_prefixes(group).filter(has_control_topic).last()?))).collect();
    let is_stage_topic = |topic: &&String| {
        let mut namespaces = iter_prefixes(topic).filter_map(|group| namespace_by_group.get(group));
        namespaces.any(|namespace| names::is_internal(namespace, topic))
    };
    let control_topics = namespace_by_group.values().map(|namespace| names::format_control_topic(namespace));
    topics.iter().filter(is_stage_topic).cloned().chain(control_topics).collect()
}

impl Stage {
    /// Those of the cluster's `topics` that it reads only by pattern. The internal topics of other topologies are left
    /// out, except fault topics for a pattern that ends in `.faults`.
    pub fn select_matched_topics(&self, mut topics: Vec<String>) -> Vec<String> {
        let internal_topics = find_internal_topics(&topics);
        let fault_patterns = self.input_patterns.iter().filter(|pattern| pattern.get_text().ends_with(FAULTS_SUFFIX));
        topics.retain(|topic| {
            self.reads_by_pattern(topic)
                && (!internal_topics.contains(topic) || fault_patterns.clone().any(|pattern| pattern.matches(topic)))
        });
        topics
    }
}
