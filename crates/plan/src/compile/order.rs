//! Sorts stages topologically, and rejects cycles.

use std::collections::{BTreeMap, VecDeque};

use catchment_config::{Diagnostic, Text};

use super::wiring::Connections;
use crate::definition::StageDefinition;
use crate::input_pattern::StageInput;
use crate::names;

#[derive(Clone, Copy, PartialEq)]
enum VisitState {
    Unvisited,
    /// On the depth-first search stack, at this depth.
    OnStack(usize),
    Finished,
}

/// A stage on the search stack, and the input whose writers are being visited.
struct Frame {
    stage_index: usize,
    input_index: usize,
}

/// Returns the indices of `stages`: each writer before its readers, and otherwise in source order.
pub(super) fn sort_topologically(
    namespace: &str,
    stages: &[StageDefinition],
    connections: &[Connections],
) -> Result<Vec<usize>, Diagnostic> {
    let mut writers_by_topic = index_writers(namespace, stages, connections);
    let inputs: Vec<Vec<_>> = connections.iter().map(|it| it.iter_inputs_and_patterns().collect()).collect();
    let (mut order, mut states) = (Vec::new(), vec![VisitState::Unvisited; stages.len()]);
    // The stack is on the heap because a chain can be as long as the file.
    let mut stack = Vec::new();
    for root_index in 0..stages.len() {
        if states[root_index] == VisitState::Unvisited {
            states[root_index] = VisitState::OnStack(0);
            stack.push(Frame { stage_index: root_index, input_index: 0 });
        }
        while let Some(frame) = stack.last_mut() {
            let Some((input, _)) = inputs[frame.stage_index].get(frame.input_index) else {
                states[frame.stage_index] = VisitState::Finished;
                order.push(frame.stage_index);
                stack.pop();
                continue;
            };
            let writers = writers_by_topic.get_mut(&input.topic).expect("every input topic is indexed");
            match writers.front().map(|&writer| (writer, states[writer])) {
                None => frame.input_index += 1,
                // Removing a finished writer keeps the search linear when a topic has many writers and many readers.
                Some((_, VisitState::Finished)) => drop(writers.pop_front()),
                Some((writer, VisitState::Unvisited)) => {
                    states[writer] = VisitState::OnStack(stack.len());
                    stack.push(Frame { stage_index: writer, input_index: 0 });
                }
                Some((_, VisitState::OnStack(depth))) => {
                    return Err(describe_cycle(&stack[depth..], stages, &inputs));
                }
            }
        }
    }
    Ok(order)
}

/// Maps each topic or pattern that a stage reads to the indices of the stages that write it.
fn index_writers(
    namespace: &str,
    stages: &[StageDefinition],
    connections: &[Connections],
) -> BTreeMap<String, VecDeque<usize>> {
    let inputs = connections.iter().flat_map(Connections::iter_inputs_and_patterns);
    let mut writers_by_topic: BTreeMap<_, _> =
        inputs.map(|(input, _)| (input.topic.clone(), VecDeque::new())).collect();
    let input_patterns: Vec<_> = writers_by_topic.keys().filter(|name| name.contains('*')).cloned().collect();
    for (stage_index, (stage, connections)) in stages.iter().zip(connections).enumerate() {
        let mut topics = vec![names::format_fault_topic(namespace, stage.id().as_str())];
        topics.extend(connections.outputs.iter().map(|output| output.topic.clone()));
        for pattern in &connections.patterns {
            let matches = pattern.find_matches(&writers_by_topic).map(|(topic, _)| topic.as_str());
            let covered = matches.filter(|topic| pattern.covers(topic)).chain(pattern.aliased_topics());
            topics.extend(covered.map(str::to_owned));
            topics.extend(input_patterns.iter().filter(|input| pattern.overlaps(input)).cloned());
        }
        for topic in topics {
            if let Some(writers) = writers_by_topic.get_mut(&topic) {
                writers.push_back(stage_index);
            }
        }
    }
    writers_by_topic
}

/// Each frame of `cycle` reads from the next, and the last reads from the first.
fn describe_cycle(cycle: &[Frame], stages: &[StageDefinition], inputs: &[Vec<(&StageInput, &Text)>]) -> Diagnostic {
    let get_edge = |frame: &Frame| -> (&StageDefinition, &Text) {
        (&stages[frame.stage_index], inputs[frame.stage_index][frame.input_index].1)
    };
    let edges = || cycle.iter().rev().map(get_edge);
    let help = match edges().flat_map(|(reader, _)| reader.routes()).find_map(|route| route.allow.as_ref()) {
        Some(allow) => format!("a computed route counts as writing all that its `allow` matches; narrow {allow}"),
        None => "write to a new stream; to retry a record, use a loop or a catch inside the stage".to_owned(),
    };
    let path: String =
        edges().map(|(reader, stream)| format!(" → {stream} → {} {}", reader.role(), reader.name)).collect();
    let (first, input) = get_edge(&cycle[0]);
    let message = "this input creates a cycle, in which records would loop indefinitely";
    input.error(format!("{message}: {} {}{path}", first.role(), first.name)).help(help)
}
