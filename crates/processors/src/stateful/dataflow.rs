//! A stage with keyed steps, cut into segments at each repartition.

use std::sync::Arc;

use catchment_aggregate::{Aggregator, FixedWindows};

use super::{Position, TimePolicy};
use crate::stage_info::Identity;
use crate::{Failure, Kind, Retention, Steps, Table};

#[derive(Clone, Debug)]
pub enum Window {
    Fixed(FixedWindows),
    Session {
        gap_ms: i64,
    },
    /// No window. A group's state ends `ttl_ms` of clock time after its last record.
    Running {
        ttl_ms: Option<i64>,
    },
}

/// A keyed step that writes rows of its own, which its task computes.
#[derive(Clone)]
pub enum Operator {
    Aggregate {
        aggregator: Arc<Aggregator>,
        window: Window,
        /// One for each of the aggregator's functions: the `by` fields, and then the values.
        field_names: Vec<String>,
        group_field_count: usize,
        corrections_ms: i64,
        /// Whether each changed row is written at each commit, as that of a running aggregate always is.
        emits_changes: bool,
    },
    Join {
        /// The topic of `with`.
        right_topic: String,
        /// How much earlier and later than a record its match may be.
        before_ms: i64,
        after_ms: i64,
        into: crate::FieldPath,
        is_left_outer: bool,
        corrections_ms: i64,
    },
}

/// A step that has a store, and so a changelog topic.
pub struct KeyedStep {
    /// Its label, or else its type.
    pub name: String,
    /// What its state depends on. Under another fingerprint, the state would give wrong results.
    pub fingerprint: String,
    pub changelog_topic: String,
    /// Present if its records reach it through a topic of its own.
    pub repartition_topic: Option<String>,
    /// The keyed step whose repartition topic decides its partitions, or `None` for the stage's input.
    pub partitioned_by: Option<usize>,
    pub operator: Option<Operator>,
    /// The index of the top-level step that is, or contains, this one. `None` for the store of `order: strict`.
    pub top_level_index: Option<usize>,
    /// One for each step that writes to its store. An operator has none, since its own fields bound its state.
    pub retentions: Vec<Retention>,
    pub(crate) identity: Identity,
    /// Indices of the segments that start with this step, and after it if it is an operator.
    pub(crate) segments: [usize; 2],
}

impl KeyedStep {
    /// The name of its processor.
    pub fn get_type(&self) -> &'static str {
        self.identity.name
    }

    /// A failure of this step that its task has found.
    pub fn make_failure<'a>(&'a self, kind: Kind, what: &'a str) -> Failure<'a> {
        let Identity { name, label, path } = &self.identity;
        Failure { name, label, ..Failure::outside_steps(kind, what, path) }
    }
}

/// The steps that one task runs on a record.
#[derive(Default)]
pub struct Segment {
    pub(crate) steps: Steps,
    pub(crate) tombstone_steps: Steps,
    /// The keyed steps, other than operators, whose stores these steps use.
    pub store_steps: Vec<usize>,
    /// The keyed step whose key chose the partition of its records.
    pub(crate) partition_step: Option<usize>,
    /// Whether two records that have different keys, as far as the task knows, may use the same state.
    pub has_unknown_keys: bool,
    /// The keyed step to whose repartition topic it sends its records. Without one it writes the stage's outputs.
    pub next_step: Option<usize>,
    /// The operator that is its only step, in the task that has the operator's state.
    pub(crate) local_operator: Option<usize>,
    /// The tables that it reads as of a record's time.
    pub temporal_tables: Vec<Arc<Table>>,
}

/// An input stream.
pub struct Source {
    pub topic: String,
    pub time_policy: Option<TimePolicy>,
    pub(crate) segment_index: usize,
}

pub struct Dataflow {
    pub steps: Vec<KeyedStep>,
    pub sources: Vec<Source>,
    pub(crate) segments: Vec<Segment>,
}

impl Dataflow {
    pub fn get_source_segment(&self, source: &Source) -> &Segment {
        &self.segments[source.segment_index]
    }

    /// Where a record of the repartition topic of the step at `step_index` resumes.
    #[inline]
    pub fn get_segment(&self, step_index: usize, position: Position) -> &Segment {
        &self.segments[self.steps[step_index].segments[position as usize]]
    }

    /// The index of the step whose repartition topic is `topic`.
    pub fn find_repartitioned_step(&self, topic: &str) -> Option<usize> {
        self.steps.iter().position(|step| step.repartition_topic.as_deref() == Some(topic))
    }

    pub fn iter_repartition_topics(&self) -> impl Iterator<Item = &String> {
        self.steps.iter().filter_map(|step| step.repartition_topic.as_ref())
    }

    /// The topics whose tasks send records to the step at `step_index`.
    pub fn list_upstream_topics(&self, step_index: usize) -> Vec<&str> {
        let sends_there = |segment: &Segment| segment.next_step == Some(step_index);
        let sources = self.sources.iter().filter(|it| sends_there(self.get_source_segment(it))).map(|it| &it.topic);
        let steps = (0..self.steps.len()).filter(|index| sends_there(self.get_segment(*index, Position::AfterStep)));
        sources.chain(steps.filter_map(|index| self.steps[index].repartition_topic.as_ref())).map(|it| &**it).collect()
    }

    /// Whether the records of the step at `step_index` are rows of an earlier operator, and so no inputs of the stage.
    #[inline]
    pub fn takes_rows(&self, step_index: usize) -> bool {
        self.steps[..step_index].iter().any(|step| step.operator.is_some())
    }

    /// Whether the step at `step_index` may get a row and its correction in different partitions. An aggregate takes
    /// no correction.
    pub fn may_separate_row_versions(&self, step_index: usize) -> bool {
        match &self.steps[step_index].operator {
            Some(operator) => matches!(operator, Operator::Join { .. }),
            None => self.get_segment(step_index, Position::AtStep).partition_step.is_some(),
        }
    }

    /// Whether each record's event time is read.
    pub fn uses_event_time(&self) -> bool {
        self.sources.iter().any(|source| source.time_policy.is_some())
    }
}
