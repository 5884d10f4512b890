//! Selects input topics by name, or by a pattern in which `*` matches any characters.

use std::collections::HashSet;
use std::sync::Arc;

/// Matches each literal at its first occurrence, which leaves the longest remainder, so it never backtracks.
///
/// `pattern` must contain a `*`.
pub fn matches_glob(pattern: &str, name: &str) -> bool {
    let mut literals = pattern.split('*');
    let (first, last) = (literals.next().unwrap_or_default(), literals.next_back().unwrap_or_default());
    let middle = name.strip_prefix(first).and_then(|rest| rest.strip_suffix(last));
    middle.and_then(|middle| literals.try_fold(middle, |rest, literal| Some(rest.split_once(literal)?.1))).is_some()
}

/// The input topics to which a stream's format or schema applies.
#[derive(Clone, Debug)]
pub enum TopicSelector {
    Name(String),
    /// `excluded` has the topics that the stage reads by name, which have settings of their own.
    Pattern {
        glob: String,
        excluded: Arc<HashSet<String>>,
    },
}

impl TopicSelector {
    #[inline]
    pub(crate) fn matches(&self, topic: &str) -> bool {
        match self {
            Self::Name(name) => name == topic,
            Self::Pattern { glob, excluded } => matches_glob(glob, topic) && !excluded.contains(topic),
        }
    }
}

impl From<&str> for TopicSelector {
    fn from(name: &str) -> Self {
        Self::Name(name.to_owned())
    }
}
