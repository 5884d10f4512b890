//! Applies the patterns in `streams` and `from` to the streams that the file names, before stages are wired.
//!
//! Such a stream becomes an ordinary input of each stage whose pattern matches it. Only other topics are matched at run
//! time.

use std::collections::HashSet;

use catchment_config::{Diagnostic, Diagnostics, Text};
use catchment_formats::FormatDefinition;
use catchment_processors::matches_glob;

use crate::definition::{StageDefinition, StreamDefinition};
use crate::input_pattern::matches_topic;
use crate::names;

/// The limit on the pattern streams of a topology, and on the patterns of one stage. They are compared in pairs.
const MAX_PATTERNS: usize = 100;

/// The streams of a topology.
pub(super) struct StreamDefinitions {
    /// The entries of `streams` that name one topic.
    pub declared: Vec<StreamDefinition>,
    /// The undeclared streams that stages name, and that have the settings of one of `patterns`.
    pub implied: Vec<StreamDefinition>,
    /// The entries of `streams` whose name is a pattern.
    pub patterns: Vec<StreamDefinition>,
}

fn describe_excess(pattern: &Text) -> Diagnostic {
    pattern.error(format!("expected at most {MAX_PATTERNS} patterns")).help("use fewer, wider ones")
}

fn validate_pattern_stream(stream: &StreamDefinition, earlier: &[StreamDefinition]) -> Result<(), Diagnostic> {
    let name = &stream.name;
    names::validate_pattern(name)?;
    if earlier.len() == MAX_PATTERNS {
        return Err(describe_excess(name));
    }
    if stream.topic.is_some() || stream.has_topic_settings() {
        return Err(name
            .error(format!("{name} is a pattern, so it takes no `topic`, `partitions`, `replicas` or `config`"))
            .help("declare each topic by its name, or give the settings in the `create` of a computed route"));
    }
    match earlier.iter().find(|other| names::patterns_overlap(other.name.as_str(), name.as_str())) {
        None => Ok(()),
        Some(other) => Err(name
            .error(format!("the streams {} and {name} can match the same topic", other.name))
            .help("narrow one of them; a stream that names a single topic may override a pattern")),
    }
}

/// Takes the settings that `stream` does not give from `pattern`. The keys of a format count as one setting.
fn inherit_settings(stream: &mut StreamDefinition, pattern: &StreamDefinition) {
    let FormatDefinition { value, key, substitute, .. } = &stream.format;
    if value.format.is_none() && value.schema.is_none() && key.format.is_none() && substitute.is_none() {
        stream.format = pattern.format.clone();
    }
    stream.on_error = stream.on_error.or(pattern.on_error);
    stream.semantics = stream.semantics.or(pattern.semantics);
    let (time, inherited) = (&mut stream.time, &pattern.time);
    time.time = time.time.take().or_else(|| inherited.time.clone());
    time.max_delay = time.max_delay.or(inherited.max_delay);
    time.max_ahead = time.max_ahead.or(inherited.max_ahead);
    time.idle = time.idle.or(inherited.idle);
}

fn list_undeclared_streams(stages: &[StageDefinition], declared: &[StreamDefinition]) -> Vec<StreamDefinition> {
    let mut known_names: HashSet<_> = declared.iter().map(|stream| stream.name.as_str()).collect();
    let names = stages.iter().flat_map(|stage| stage.inputs.iter().chain(stage.iter_constant_outputs()));
    let names = names.filter(|name| names::is_valid_topic(name.as_str()) && known_names.insert(name.as_str()));
    names.cloned().map(StreamDefinition::new).collect()
}

/// Adds the matching streams to the inputs of each of `stages`, and removes the input patterns that have an error.
pub(super) fn apply_patterns(
    namespace: &str,
    streams: Vec<StreamDefinition>,
    stages: &mut [StageDefinition],
    errors: &mut Diagnostics,
) -> StreamDefinitions {
    let (candidates, mut declared): (Vec<_>, Vec<_>) =
        streams.into_iter().partition(|it| it.name.as_str().contains('*'));
    let mut patterns = Vec::new();
    for stream in candidates {
        if errors.keep(validate_pattern_stream(&stream, &patterns)).is_some() {
            patterns.push(stream);
        }
    }
    let mut implied = list_undeclared_streams(stages, &declared);
    let all_streams: Vec<_> = declared.iter().chain(&implied).collect();
    for stage in stages {
        errors.keep(validate_computed_formats(stage, &patterns));
        expand_input_patterns(namespace, stage, &all_streams, errors);
    }
    let apply_pattern = |stream: &mut StreamDefinition| {
        let topic = stream.get_topic().as_str();
        let is_match = |pattern: &&StreamDefinition| matches_glob(pattern.name.as_str(), topic);
        let pattern = patterns.iter().find(is_match).filter(|_| !names::is_internal(namespace, topic));
        pattern.map(|pattern| inherit_settings(stream, pattern)).is_some()
    };
    declared.iter_mut().for_each(|stream| _ = apply_pattern(stream));
    implied.retain_mut(apply_pattern);
    StreamDefinitions { declared, implied, patterns }
}

/// A serializer is bound to one subject before the stage starts, and a computed topic would need its own.
fn validate_computed_formats(stage: &StageDefinition, patterns: &[StreamDefinition]) -> Result<(), Diagnostic> {
    for allow in stage.routes().iter().filter_map(|route| route.allow.as_ref()) {
        let mut formatted = patterns.iter().filter(|stream| !stream.format.is_plain());
        if let Some(stream) = formatted.find(|it| names::patterns_overlap(it.name.as_str(), allow.as_str())) {
            return Err(allow
                .error(format!("a computed route cannot write the format of the pattern stream {}", stream.name))
                .help("declare each stream that the route writes by its name, with its format"));
        }
    }
    Ok(())
}

fn expand_input_patterns(
    namespace: &str,
    stage: &mut StageDefinition,
    streams: &[&StreamDefinition],
    errors: &mut Diagnostics,
) {
    let mut patterns = std::mem::take(&mut stage.input_patterns);
    if patterns.is_empty() {
        return;
    }
    patterns.split_off(patterns.len().min(MAX_PATTERNS)).iter().take(1).for_each(|it| errors.push(describe_excess(it)));
    let list_topics = |names: HashSet<&str>| -> Vec<_> {
        streams.iter().filter(|it| names.contains(it.name.as_str())).map(|it| it.get_topic().as_str()).collect()
    };
    let output_topics = list_topics(stage.iter_constant_outputs().map(Text::as_str).collect());
    let mut input_topics: HashSet<_> =
        list_topics(stage.inputs.iter().map(Text::as_str).collect()).into_iter().collect();
    patterns.retain(|pattern| errors.keep(validate_input_pattern(namespace, stage, pattern, &output_topics)).is_some());
    for stream in streams {
        let topic = stream.get_topic().as_str();
        if patterns.iter().any(|it| matches_topic(namespace, it.as_str(), topic)) && input_topics.insert(topic) {
            stage.inputs.push(stream.name.clone());
        }
    }
    stage.input_patterns = patterns;
}

fn validate_input_pattern(
    namespace: &str,
    stage: &StageDefinition,
    pattern: &Text,
    output_topics: &[&str],
) -> Result<(), Diagnostic> {
    names::validate_pattern(pattern)?;
    let constant = output_topics.iter().copied().find(|topic| matches_topic(namespace, pattern.as_str(), topic));
    let mut allowed = stage.routes().iter().filter_map(|route| Some(route.allow.as_ref()?.as_str()));
    let Some(output) = constant.or_else(|| allowed.find(|allow| names::patterns_overlap(allow, pattern.as_str())))
    else {
        return Ok(());
    };
    Err(pattern
        .error(format!("{pattern} can match {output:?}, which stage {} writes, so records would loop", stage.name))
        .help("narrow the pattern, or give the output another prefix"))
}
