//! The streams that a computed route may write.

use std::collections::{BTreeMap, HashSet};
use std::ops::Bound;
use std::sync::Arc;

use catchment_config::{Diagnostic, Text};
use catchment_processors::{Allowed, matches_glob};

use crate::names;

/// The `create` of a computed route.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TopicTemplate {
    pub partitions: Option<i32>,
    pub replicas: Option<i32>,
    pub config: BTreeMap<String, String>,
    /// No topic is created while this many match the pattern, whoever has created them.
    pub max_topics: usize,
}

/// The `allow` of a computed route.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pattern {
    /// A stream name in which each `*` matches any characters.
    pub text: String,
    /// Present if the route creates its missing topics.
    pub template: Option<TopicTemplate>,
    namespace: String,
    /// The topic of each matching stream whose name differs from its topic.
    aliases: BTreeMap<String, String>,
    /// The streams and topics that the file names.
    declared_names: Arc<HashSet<String>>,
}

impl Pattern {
    /// `all_aliases` has the topic of every stream whose name differs from its topic.
    pub(crate) fn new(
        allow: &Text,
        template: Option<TopicTemplate>,
        namespace: &str,
        all_aliases: &BTreeMap<String, String>,
        declared_names: &Arc<HashSet<String>>,
    ) -> Result<Self, Diagnostic> {
        let text = allow.as_str();
        names::validate_pattern(allow)?;
        let mut pattern = Self {
            text: text.to_owned(),
            template,
            namespace: namespace.to_owned(),
            aliases: BTreeMap::new(),
            declared_names: Arc::clone(declared_names),
        };
        let matching = pattern.find_matches(all_aliases);
        pattern.aliases = matching.map(|(stream, topic)| (stream.clone(), topic.clone())).collect();
        Ok(pattern)
    }

    /// The entries of `map` whose keys match. It scans only the keys that start with [`Self::prefix`].
    pub(crate) fn find_matches<'a, V>(
        &self,
        map: &'a BTreeMap<String, V>,
    ) -> impl Iterator<Item = (&'a String, &'a V)> {
        let prefix = self.prefix();
        map.range::<str, _>((Bound::Included(prefix), Bound::Unbounded))
            .take_while(move |(name, _)| name.starts_with(prefix))
            .filter(|(name, _)| matches_glob(&self.text, name))
    }

    /// Whether the file names `stream`, so that a message reveals nothing of a record by quoting it.
    pub fn is_declared(&self, stream: &str) -> bool {
        self.declared_names.contains(stream)
    }

    /// Whether the route can write to `topic`, under any stream name.
    pub fn covers(&self, topic: &str) -> bool {
        (self.topic_of(topic) == topic && self.refusal(topic).is_none())
            || self.aliased_topics().any(|aliased| aliased == topic)
    }

    /// The topics that the route can write to under a different stream name.
    pub fn aliased_topics(&self) -> impl Iterator<Item = &str> {
        self.aliases.iter().filter(|(stream, _)| self.refusal(stream).is_none()).map(|(_, topic)| topic.as_str())
    }

    /// The text before the first `*`.
    pub fn prefix(&self) -> &str {
        names::split_pattern(&self.text).0
    }

    /// Whether the route can write to a topic that matches `pattern`.
    pub(crate) fn overlaps(&self, pattern: &str) -> bool {
        names::patterns_overlap(&self.text, pattern)
    }

    /// Whether the route can write to `input`, which is a topic or an input pattern.
    pub fn feeds(&self, input: &str) -> bool {
        if input.contains('*') { self.overlaps(input) } else { self.covers(input) }
    }
}

impl Allowed for Pattern {
    fn topic_of<'a>(&'a self, stream: &'a str) -> &'a str {
        self.aliases.get(stream).map_or(stream, String::as_str)
    }

    fn refusal(&self, name: &str) -> Option<String> {
        let reason = if !names::is_valid_topic(name) {
            "is not a valid name for a topic"
        } else if !matches_glob(&self.text, name) {
            "is outside the pattern"
        } else if names::is_internal(&self.namespace, self.topic_of(name)) {
            "is a topic that only Catchment or Kafka itself writes"
        } else {
            return None;
        };
        Some(format!("the stream computed for \"{}\" {reason}", self.text))
    }
}
