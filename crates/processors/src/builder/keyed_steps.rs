//! Decides which keyed steps need a repartition, and cuts a stage's steps there.

use std::sync::Arc;

use catchment_bloblang::Message;
use catchment_config::{Diagnostic, Span};

use super::placeholders::UnknownStep;
use crate::stage_info::Identity;
use crate::stateful::{
    Dataflow, Forwarding, InputDefinition, KeySource, KeyedStep, Operator, Segment, Source, StageWiring, Window,
};
use crate::step::Step;
use crate::{Action, Builder, Context, Flow, Problem, Processor, Retention, Steps, Table};

/// How a step's key relates to the partitions of its records.
#[derive(Clone)]
pub(crate) enum KeyPlacement {
    /// With whether the user has declared that equal keys share a partition.
    Keyed { key: Arc<KeySource>, is_same_partition: bool },
    /// The step sends its records to its repartition topic itself.
    Operator(Operator),
}

/// A keyed step, as its config describes it.
pub(crate) struct Declaration {
    pub name: String,
    pub fingerprint: String,
    pub placement: KeyPlacement,
    pub uses_event_time: bool,
    pub identity: Identity,
    pub span: Span,
    /// The index of the top-level step that is, or contains, this one.
    pub top_level_index: usize,
    pub is_nested: bool,
    pub follows_key_assignment: bool,
    pub retentions: Vec<Retention>,
}

/// What the steps of one stage have declared so far.
#[derive(Default)]
pub(crate) struct Declarations {
    /// `None` outside a stage.
    pub wiring: Option<StageWiring>,
    pub steps: Vec<Declaration>,
    /// Each with the index of its top-level step.
    pub temporal_tables: Vec<(usize, Arc<Table>)>,
    /// The top-level indices of the `cache` steps that use the store of an earlier one, with that store's index.
    pub shared_uses: Vec<(usize, usize, Span)>,
    pub top_level_count: usize,
    pub has_assigned_key: bool,
    /// The topics that a `join` reads.
    pub joined_topics: Vec<String>,
    pub unknown_steps: Vec<UnknownStep>,
}

/// Ends a segment: sends each record to the partition of its key.
struct Repartition {
    step_index: usize,
    /// `None` after an operator, whose rows stay in their partition.
    key: Option<Arc<KeySource>>,
}

impl Processor for Repartition {
    fn process<'a>(&'a self, message: &mut Message<'a>, cx: &Context<'a>) -> Result<Flow<'a>, Problem<'a>> {
        let state_key = match &self.key {
            Some(key) => key.require_key(message, cx)?,
            None => cx.input().record.key.unwrap_or_default(),
        };
        let forwarding = Forwarding { step_index: self.step_index, state_key, max_bytes: usize::MAX };
        cx.get_state()?.forward(forwarding, false, message, cx)
    }
}

/// The dataflow that is being built.
struct SegmentBuilder<'d> {
    flow: Dataflow,
    topic_prefix: &'d str,
    /// The steps of the last segment.
    open_steps: Vec<Arc<Step>>,
    /// The keyed step whose repartition topic the last segment reads.
    partitioned_by: Option<usize>,
    /// Whether the last segment runs in an operator's task, where nothing may wait and no store is kept.
    is_after_operator: bool,
}

impl SegmentBuilder<'_> {
    fn get_open_segment(&mut self) -> &mut Segment {
        self.flow.segments.last_mut().expect("a segment is always open")
    }

    fn close_segment(&mut self, next_step: Option<usize>) {
        let steps = Steps::new(std::mem::take(&mut self.open_steps));
        let segment = self.get_open_segment();
        (segment.tombstone_steps, segment.steps) = (steps.select_for_passing_tombstones(), steps);
        segment.next_step = next_step;
    }

    fn open_segment(&mut self) -> usize {
        self.flow.segments.push(Segment::default());
        self.flow.segments.len() - 1
    }

    fn add_keyed_step(&mut self, name: String, fingerprint: String, identity: Identity) -> KeyedStep {
        KeyedStep {
            changelog_topic: format!("{}.{name}.changelog", self.topic_prefix),
            repartition_topic: None,
            partitioned_by: self.partitioned_by,
            operator: None,
            top_level_index: None,
            retentions: Vec::new(),
            segments: [self.flow.segments.len() - 1; 2],
            name,
            fingerprint,
            identity,
        }
    }

    /// Adds the last store of the only segment. No label can have its name.
    fn add_open_fault_store(&mut self, span: &Span, stage_path: &str) -> Result<(), Diagnostic> {
        if let Some(step) = self.flow.steps.iter().find(|step| step.repartition_topic.is_some()) {
            let message =
                format!("`order: strict` cannot hold a key's records across the repartition of {:?}", step.name);
            return Err(Diagnostic::at(span, message).help("move that step into a stage of its own"));
        }
        let identity = Identity { name: "order", label: String::new(), path: format!("{stage_path}.order") };
        let step = self.add_keyed_step("order.strict".to_owned(), "open faults by record key".to_owned(), identity);
        let step_index = self.flow.steps.len();
        self.flow.steps.push(KeyedStep { retentions: vec![Retention::OpenFaults], ..step });
        self.get_open_segment().store_steps.push(step_index);
        Ok(())
    }

    /// Has the step at `step_index` read a repartition topic, to which the open segment sends.
    fn cut_at(&mut self, step_index: usize) {
        self.close_segment(Some(step_index));
        let segment_index = self.open_segment();
        let step = &mut self.flow.steps[step_index];
        step.repartition_topic = Some(format!("{}.{}.repartition", self.topic_prefix, step.name));
        (step.partitioned_by, step.segments) = (Some(step_index), [segment_index; 2]);
        (self.partitioned_by, self.is_after_operator) = (Some(step_index), false);
    }

    fn repartition_for(&mut self, step_index: usize, key: Option<Arc<KeySource>>, takes_tombstones: bool) {
        let partition_step = key.is_some().then_some(step_index);
        let action = Action::new(Repartition { step_index, key });
        let action = if takes_tombstones { action.with_passing_tombstones() } else { action };
        self.open_steps.push(Arc::new(Step { identity: self.flow.steps[step_index].identity.clone(), action }));
        self.cut_at(step_index);
        let segment = self.get_open_segment();
        segment.store_steps.push(step_index);
        segment.partition_step = partition_step;
    }
}

impl Builder<'_> {
    /// Declares a keyed step, and returns its index. `name` is used if it has no label.
    pub(crate) fn declare_keyed_step(
        &mut self,
        fingerprint: String,
        placement: KeyPlacement,
        uses_event_time: bool,
    ) -> Result<usize, Diagnostic> {
        let (identity, span) = self.current_step.clone().expect("a step is being built");
        let name = if identity.label.is_empty() { identity.name } else { &identity.label }.to_owned();
        self.declare_store(name, fingerprint, placement, uses_event_time).map_err(|error| error.or_at(&span))
    }

    pub(crate) fn declare_store(
        &mut self,
        name: String,
        fingerprint: String,
        placement: KeyPlacement,
        uses_event_time: bool,
    ) -> Result<usize, Diagnostic> {
        self.require_input_topics()?;
        let (identity, span) = self.current_step.clone().expect("a step is being built");
        let (is_nested, declared) = (self.depth > 1, &mut self.declarations);
        if declared.steps.iter().any(|other| other.name == name) {
            return Err(Diagnostic::new(format!("two steps of this stage keep their state under the name {name:?}"))
                .help("give each a different `label`"));
        }
        if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte)) {
            return Err(Diagnostic::new(format!("the label {name:?} cannot name this step's topics"))
                .help("use only a-z, A-Z, 0-9, \"_\" and \"-\""));
        }
        declared.steps.push(Declaration {
            name,
            fingerprint,
            placement,
            uses_event_time,
            identity,
            span,
            top_level_index: declared.top_level_count,
            is_nested,
            follows_key_assignment: declared.has_assigned_key,
            retentions: Vec::new(),
        });
        Ok(declared.steps.len() - 1)
    }

    /// Declares for how long a step keeps the entries that it writes to the store at `step_index`.
    pub(crate) fn declare_retention(&mut self, step_index: usize, retention: Retention) {
        self.declarations.steps[step_index].retentions.push(retention);
    }

    /// Fails unless the step is in a stage that reads topics, whose partitions hold state and watermarks.
    pub(crate) fn require_input_topics(&self) -> Result<&StageWiring, Diagnostic> {
        match &self.declarations.wiring {
            None => Err(Diagnostic::new("this step keeps state or uses event time, so it belongs to one stage")
                .help("move it from `processor_resources` into the stage's `processors`")),
            Some(wiring) if wiring.inputs.is_empty() => {
                Err(Diagnostic::new("this step keeps state or uses event time, so its stage must read a stream")
                    .help("write the records to a stream, and put this step in a stage that reads it"))
            }
            Some(wiring) => Ok(wiring),
        }
    }

    /// Cuts `steps`, which are the stage's own. Also returns whether a computed key repartitions its records.
    pub(crate) fn build_dataflow(&mut self, steps: &Steps) -> Result<(Option<Dataflow>, bool), Diagnostic> {
        let declared = std::mem::take(&mut self.declarations);
        declared.check_unknown_steps()?;
        let wiring = declared.wiring.unwrap_or_default();
        let has_state = !declared.steps.is_empty() || wiring.strict_order.is_some();
        if (!has_state && declared.temporal_tables.is_empty()) || !self.errors.is_empty() {
            return Ok((None, false));
        }
        let is_left = |input: &&InputDefinition| !declared.joined_topics.contains(&input.topic);
        let has_one_input = wiring.inputs.iter().filter(is_left).count() == 1;
        let has_key_format = wiring.inputs.iter().filter(is_left).any(|input| input.has_key_format);
        let mut segments = SegmentBuilder {
            flow: Dataflow { steps: Vec::new(), sources: Vec::new(), segments: vec![Segment::default()] },
            topic_prefix: &wiring.topic_prefix,
            open_steps: Vec::new(),
            partitioned_by: None,
            is_after_operator: false,
        };
        for Declaration { name, fingerprint, identity, top_level_index, retentions, .. } in &declared.steps {
            let step = segments.add_keyed_step(name.clone(), fingerprint.clone(), identity.clone());
            let (top_level_index, retentions) = (Some(*top_level_index), retentions.clone());
            segments.flow.steps.push(KeyedStep { top_level_index, retentions, ..step });
        }

        let (mut right_segments, mut has_computed_key, mut is_by_record_key) = (Vec::new(), false, !has_key_format);
        let mut last_operator = None;
        for (top_level_index, step) in steps.iter().enumerate() {
            let own_steps =
                || declared.steps.iter().enumerate().filter(|(_, it)| it.top_level_index == top_level_index);
            let tables = declared.temporal_tables.iter().filter(|(index, _)| *index == top_level_index);
            if let Some(operator_index) = last_operator.filter(|_| segments.is_after_operator)
                && (step.action.waits || tables.clone().next().is_some())
                && own_steps().all(|(_, it)| it.is_nested)
            {
                let KeyedStep { name, identity, .. } = &segments.flow.steps[operator_index];
                let (name, identity) = (format!("{name}.rows"), identity.clone());
                let relay = segments.add_keyed_step(name, "rows".to_owned(), identity);
                segments.flow.steps.push(KeyedStep { top_level_index: Some(top_level_index), ..relay });
                segments.repartition_for(segments.flow.steps.len() - 1, None, false);
            }

            let mut operator_index = None;
            for (step_index, declaration) in own_steps() {
                let (key, is_same_partition) = match &declaration.placement {
                    KeyPlacement::Keyed { key, is_same_partition } => (key, *is_same_partition),
                    KeyPlacement::Operator(_) if declaration.is_nested => return Err(describe_nested(declaration)),
                    KeyPlacement::Operator(operator) => {
                        check_operator_input(declaration, &segments.flow.steps)?;
                        segments.flow.steps[step_index].operator = Some(operator.clone());
                        operator_index = Some(step_index);
                        continue;
                    }
                };
                let is_record_key = matches!(**key, KeySource::RecordKey) && !declaration.follows_key_assignment;
                let has_partitions = last_operator.is_none() && (has_one_input || segments.partitioned_by.is_some());
                if has_partitions && (is_same_partition || (is_record_key && is_by_record_key)) {
                    segments.flow.steps[step_index].partitioned_by = segments.partitioned_by;
                    let segment = segments.get_open_segment();
                    segment.store_steps.push(step_index);
                    segment.has_unknown_keys |= !(is_record_key && is_by_record_key);
                } else if declaration.is_nested {
                    return Err(describe_nested(declaration));
                } else {
                    segments.repartition_for(step_index, Some(Arc::clone(key)), is_record_key);
                    (is_by_record_key, has_computed_key) = (is_record_key, has_computed_key || !is_record_key);
                }
            }
            for (_, step_index, span) in declared.shared_uses.iter().filter(|(index, ..)| *index == top_level_index) {
                if !segments.get_open_segment().store_steps.contains(step_index) {
                    return Err(Diagnostic::at(span, "a repartition separates this step from the first on its cache")
                        .help("keep the steps of one cache together, or use two caches"));
                }
            }
            segments.get_open_segment().temporal_tables.extend(tables.map(|(_, table)| Arc::clone(table)));
            segments.open_steps.push(Arc::clone(step));

            if let Some(step_index) = operator_index {
                segments.cut_at(step_index);
                segments.open_steps.push(Arc::clone(step));
                segments.get_open_segment().local_operator = Some(step_index);
                segments.close_segment(None);
                if let Some(Operator::Join { right_topic, .. }) = segments.flow.steps[step_index].operator.clone() {
                    right_segments.push((right_topic, segments.open_segment()));
                    segments.open_steps.push(Arc::clone(step));
                    segments.close_segment(Some(step_index));
                }
                segments.flow.steps[step_index].segments[1] = segments.open_segment();
                (segments.is_after_operator, last_operator) = (true, Some(step_index));
            }
        }
        segments.close_segment(None);
        if let Some(span) = &wiring.strict_order {
            segments.add_open_fault_store(span, &self.path)?;
        }

        let mut flow = segments.flow;
        let uses_event_time =
            declared.steps.iter().any(|it| it.uses_event_time) || !declared.temporal_tables.is_empty();
        for InputDefinition { stream, topic, time, .. } in &wiring.inputs {
            flow.sources.push(Source {
                topic: topic.clone(),
                time_policy: uses_event_time.then(|| self.compile_time_policy(stream, time)).transpose()?,
                segment_index: right_segments.iter().find(|(right, _)| right == topic).map_or(0, |(_, index)| *index),
            });
        }
        Ok((Some(flow), has_computed_key))
    }
}

fn describe_nested(declaration: &Declaration) -> Diagnostic {
    let help = match declaration.placement {
        KeyPlacement::Operator(_) => "move it to the top level of `processors`",
        KeyPlacement::Keyed { .. } => {
            "move it to the top level of `processors`; if equal keys already share a partition of the stage's only \
             input, set `same_partition: true`"
        }
    };
    Diagnostic::at(&declaration.span, "this step needs a repartition, so it cannot stand inside another").help(help)
}

/// An aggregate that emits changes writes a group's row repeatedly, so an operator after it would count it many times.
fn check_operator_input(declaration: &Declaration, steps: &[KeyedStep]) -> Result<(), Diagnostic> {
    let describe_changes = |step: &KeyedStep| match step.operator {
        Some(Operator::Aggregate { window: Window::Running { .. }, .. }) => Some(("a running aggregate", "a `window`")),
        Some(Operator::Aggregate { emits_changes: true, .. }) => {
            Some(("an aggregate that emits changes", "`emit: final`"))
        }
        _ => None,
    };
    let Some((aggregate, remedy)) = steps.iter().find_map(describe_changes) else { return Ok(()) };
    Err(Diagnostic::at(&declaration.span, format!("this step follows {aggregate}, whose rows replace each other"))
        .help(format!("give that aggregate {remedy}, or compute both from the records")))
}
