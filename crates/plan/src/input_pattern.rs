//! The topics that a stage reads by pattern, and the streams that give their settings.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use catchment_config::Diagnostic;
use catchment_formats::{FormatDefinition, SchemaCache, StreamContext, StreamFormat};
use catchment_processors::matches_glob;

use crate::names;
use crate::settings::{OnError, Semantics};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StageInput {
    /// The name in `from`, such as `orders` or `!enrich`.
    pub stream: String,
    pub topic: String,
    /// Whether the topic is the fault topic of a stage in this topology.
    pub is_faults: bool,
    pub on_error: OnError,
    /// The `semantics` of the stream named in `from`, whatever other streams share its topic.
    pub semantics: Semantics,
}

/// A `pattern` in a stage's `from`. In its inputs, `stream` and `topic` are patterns too.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InputPattern {
    /// It has the settings of a topic that none of `streams` matches.
    pub input: StageInput,
    /// One for each [`PatternStream`] that overlaps the pattern.
    pub(crate) streams: Vec<StageInput>,
    pub(crate) namespace: String,
}

/// Topics such as `_schemas` belong to other services, so only a pattern that starts with `_` matches them.
pub(crate) fn matches_topic(namespace: &str, pattern: &str, topic: &str) -> bool {
    matches_glob(pattern, topic)
        && !names::is_internal(namespace, topic)
        && (pattern.starts_with('_') || !topic.starts_with('_'))
}

impl InputPattern {
    pub fn get_text(&self) -> &str {
        &self.input.topic
    }

    /// The text before the first `*`.
    pub fn get_prefix(&self) -> &str {
        names::split_pattern(self.get_text()).0
    }

    pub fn matches(&self, topic: &str) -> bool {
        matches_topic(&self.namespace, self.get_text(), topic)
    }

    /// The settings with which `topic` is read, if it matches.
    pub(crate) fn find_input(&self, topic: &str) -> Option<&StageInput> {
        let find_stream = || self.streams.iter().find(|stream| matches_glob(&stream.topic, topic));
        self.matches(topic).then(|| find_stream().unwrap_or(&self.input))
    }
}

/// An entry of `streams` whose name is a pattern. No two of them overlap.
#[derive(Clone)]
pub struct PatternStream {
    pub(crate) name: String,
    pub(crate) format: FormatDefinition,
    /// The topology's directory.
    pub(crate) directory: PathBuf,
}

impl PatternStream {
    /// The stream's format with the subjects of `topic`, which writing to that topic needs.
    pub(crate) fn compile_format(
        &self,
        topic: &str,
        cache: &Arc<SchemaCache>,
    ) -> Result<Option<Arc<StreamFormat>>, Diagnostic> {
        let context = StreamContext { stream: &self.name, topic, directory: &self.directory, cache, derivation: None };
        Ok(self.format.compile(&context)?.map(Arc::new))
    }
}

impl fmt::Debug for PatternStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PatternStream").field("name", &self.name).finish_non_exhaustive()
    }
}
