//! Builds and validates the names of topics and consumer groups.

use catchment_config::{Diagnostic, Text};

/// Kafka's limit on the length of a topic name.
const MAX_TOPIC_LENGTH: usize = 249;

pub(crate) const FAULTS_SUFFIX: &str = ".faults";

/// The longest suffix that follows the group id in a stage's topic names.
pub(crate) const LONGEST_SUFFIX: &str = ".retry.99";

/// `namespace` is the Kafka prefix followed by the topology name.
pub(crate) fn format_group(namespace: &str, stage_id: &str) -> String {
    format!("{namespace}.{stage_id}")
}

pub(crate) fn format_fault_topic(namespace: &str, stage_id: &str) -> String {
    format_group(namespace, stage_id) + FAULTS_SUFFIX
}

pub(crate) fn format_control_topic(namespace: &str) -> String {
    format!("{namespace}.control")
}

fn strip_namespace<'a>(namespace: &str, topic: &'a str) -> Option<&'a str> {
    topic.strip_prefix(namespace)?.strip_prefix('.')
}

/// Returns the stage id in `topic`, if that has the form of a retry or replay topic in `namespace`.
pub(crate) fn parse_retry_or_replay_topic<'a>(namespace: &str, topic: &'a str) -> Option<&'a str> {
    let local_name = strip_namespace(namespace, topic)?;
    local_name.strip_suffix(".replay").or_else(|| {
        let (stage_id, level) = local_name.rsplit_once(".retry.")?;
        level.parse::<u8>().is_ok().then_some(stage_id)
    })
}

/// Whether `topic` is internal to Kafka or to `namespace`, including the topics of stages that have been removed.
pub(crate) fn is_internal(namespace: &str, topic: &str) -> bool {
    let suffixes = [FAULTS_SUFFIX, ".progress", ".changelog", ".repartition"];
    let is_reserved = |name: &str| name == "control" || suffixes.iter().any(|suffix| name.ends_with(suffix));
    topic.starts_with("__")
        || strip_namespace(namespace, topic).is_some_and(is_reserved)
        || parse_retry_or_replay_topic(namespace, topic).is_some()
}

fn has_valid_characters(name: &str) -> bool {
    !matches!(name, "" | "." | "..") && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
}

pub(crate) fn is_valid_topic(topic: &str) -> bool {
    topic.len() <= MAX_TOPIC_LENGTH && has_valid_characters(topic)
}

pub(crate) fn validate_pattern(pattern: &Text) -> Result<(), Diagnostic> {
    if pattern.as_str().contains('*') && is_valid_topic(&pattern.as_str().replace('*', "x")) {
        return Ok(());
    }
    Err(pattern
        .error(format!("{pattern} is not a pattern of streams"))
        .help("write a stream's name with \"*\" for any characters, such as 'shop.*'; there is no other wildcard"))
}

/// The text before the first `*` of `pattern`, and that after its last.
pub(crate) fn split_pattern(pattern: &str) -> (&str, &str) {
    (pattern.split('*').next().unwrap_or_default(), pattern.rsplit('*').next().unwrap_or_default())
}

/// Whether some name matches both patterns. Each has a `*`, which can match all the inner literals of the other.
pub(crate) fn patterns_overlap(first: &str, second: &str) -> bool {
    let ((first_prefix, first_suffix), (second_prefix, second_suffix)) = (split_pattern(first), split_pattern(second));
    (first_prefix.starts_with(second_prefix) || second_prefix.starts_with(first_prefix))
        && (first_suffix.ends_with(second_suffix) || second_suffix.ends_with(first_suffix))
}

/// Validates `name` as part of a topic name that is `extra_length` characters longer. `subject` is what it names.
pub(crate) fn validate_name(name: &Text, subject: &str, extra_length: usize) -> Result<(), Diagnostic> {
    if !has_valid_characters(name.as_str()) {
        return Err(name
            .error(format!("{name} cannot name {subject}"))
            .help("Kafka allows only a-z, A-Z, 0-9, \".\", \"_\" and \"-\" in the name of a topic"));
    }
    let topic_length = name.as_str().len() + extra_length;
    if topic_length > MAX_TOPIC_LENGTH {
        return Err(name
            .error(format!("this name results in a topic name of {topic_length} characters"))
            .help(format!("Kafka allows at most {MAX_TOPIC_LENGTH}")));
    }
    Ok(())
}
