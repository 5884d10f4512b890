//! The rows of a query or of a part of one, with the operations that make them.

use std::sync::Arc;

use catchment_aggregate::Function;
use catchment_config::{Diagnostic, Span};
use catchment_processors::stateful::TimeDefinition;

use super::expression::Compiled;
use super::shape::{Binding, Role, ShapeColumn};
use super::source::{Source, TimeOrigin, build_time_query, is_record_timestamp, refuse_processing_time};
use crate::run::{ExpandPairs, ExpandRanks, FilterMiss, Scalar, Schema, Select, Transform};
use crate::syntax::Window;

/// The bound of state that the query does not bound: 100 years.
pub(super) const UNBOUNDED_MS: i64 = 36_525 * 86_400_000;

pub(super) enum Operation {
    /// With the text that stands for it in the stage's revision.
    Transform(Transform, String),
    Union(Vec<Chain>),
    Lookup(Lookup),
    Join(StreamJoin),
    WindowJoin(Box<WindowJoin>),
    Dedupe(Arc<Scalar>),
    Aggregate(Aggregate),
    Rank(Aggregate, Arc<ExpandRanks>),
}

/// Operations with the streams that they start from.
pub(super) struct Chain {
    /// Several only if the first operation is a union or a window join.
    pub sources: Vec<Arc<Source>>,
    pub operations: Vec<Operation>,
}

pub(super) struct Lookup {
    pub table: Arc<Source>,
    pub key: Arc<Scalar>,
    pub field: String,
    pub is_outer: bool,
    pub is_temporal: bool,
}

pub(super) struct StreamJoin {
    /// It has only filters and projections.
    pub right: Chain,
    pub keys: [Arc<Scalar>; 2],
    /// How much earlier and later the right record may be, in milliseconds.
    pub within: [i64; 2],
    pub field: String,
    pub is_outer: bool,
}

pub(super) struct WindowJoin {
    /// Either both have one aggregate, or neither has.
    pub sides: [Chain; 2],
    /// For each side, one for each of [`ExpandPairs::key_fields`].
    pub keys: [Vec<Arc<Scalar>>; 2],
    pub window: Window,
    pub pairs: Arc<ExpandPairs>,
}

#[derive(Clone, Default)]
pub(super) struct Aggregate {
    pub keys: Vec<(String, Arc<Scalar>)>,
    pub values: Vec<AggregateValue>,
    pub window: Option<Window>,
    pub emits_changes: bool,
    pub retention_ms: Option<i64>,
}

#[derive(Clone)]
pub(super) struct AggregateValue {
    pub name: String,
    pub function: Function,
    pub query: Option<Arc<Scalar>>,
}

/// How the rows relate to windows.
#[derive(Clone, Default)]
pub(super) enum Windows {
    #[default]
    None,
    /// A window function applies to the rows, and no operation has grouped them yet.
    Pending(PendingWindows),
    /// Each row has been copied for each of its hopping windows.
    Expanded,
    /// Each row is a result of one window, and has its last millisecond as its time.
    Closed(Window),
}

#[derive(Clone)]
pub(super) struct PendingWindows {
    pub window: Window,
    /// Identifies the window function, if its columns have not been computed. They then cost nothing.
    pub unassigned_id: Option<usize>,
    /// The columns after `PARTITION BY`.
    pub partition_by: Vec<String>,
}

impl Windows {
    /// The window with which an operation groups the rows by their window columns.
    pub fn find_grouping_window(&self) -> Option<Window> {
        let tumble = |size_ms| Window::Fixed { size_ms, every_ms: size_ms };
        match self {
            Self::None | Self::Expanded => None,
            Self::Pending(pending) => Some(pending.window),
            // These end wherever one of the closed windows does.
            Self::Closed(Window::Fixed { size_ms, every_ms }) => Some(tumble(num_integer::gcd(*size_ms, *every_ms))),
            Self::Closed(Window::Session { .. }) => Some(tumble(1)),
        }
    }

    /// Whether a column of `role` has the same value in the grouping window.
    pub fn is_kept_by_grouping(&self, role: Role) -> bool {
        match self {
            Self::Closed(window) if role == Role::WindowStart => Some(*window) == self.find_grouping_window(),
            _ => role.is_window() && self.find_grouping_window().is_some(),
        }
    }

    /// What the rows are once they have been grouped.
    pub fn close(&self) -> Self {
        match self {
            Self::Pending(pending) => Self::Closed(pending.window),
            other => other.clone(),
        }
    }
}

/// Whether a row may replace an earlier one with its record key.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Changes {
    Never,
    ByCorrection,
    Always,
}

/// A stream that the stage reads.
pub(super) struct RelationInput {
    pub source: Arc<Source>,
    pub span: Span,
    pub time: TimeDefinition,
    pub time_origin: TimeOrigin,
    /// Whether an operation has used its event time.
    pub is_time_fixed: bool,
    /// Whether it is the right side of a [`StreamJoin`].
    pub is_joined: bool,
}

impl RelationInput {
    /// Whether its event time is the record's timestamp, by default or through a `METADATA` column.
    pub fn goes_by_timestamp(&self) -> bool {
        let shape = &self.source.shape;
        match &self.time_origin {
            TimeOrigin::Column(name) => {
                shape.find_index(name).is_some_and(|index| is_record_timestamp(&shape.get_columns()[index].column))
            }
            origin => *origin == TimeOrigin::RecordTimestamp,
        }
    }

    fn is_row_time(&self, column: &Arc<crate::run::Column>) -> bool {
        self.source.row_time.as_ref().is_some_and(|it| Arc::ptr_eq(&it.column, column))
    }
}

pub(super) struct Relation {
    pub inputs: Vec<RelationInput>,
    pub chain: Chain,
    pub bindings: Vec<Binding>,
    /// Present while the record is still that of a source. The first columns of the first binding are then these.
    pub source_schema: Option<Arc<Schema>>,
    pub is_checked: bool,
    /// The fields of the record that are no columns.
    pub hidden_fields: Vec<String>,
    pub windows: Windows,
    pub changes: Changes,
    /// Whether a filter may have made a row a tombstone.
    pub has_deleted_rows: bool,
    pub key_part_count: usize,
    /// The fields of the output by which `ORDER BY` sorts.
    pub sort_fields: Vec<String>,
}

impl Relation {
    pub fn new(inputs: Vec<RelationInput>, operations: Vec<Operation>, bindings: Vec<Binding>) -> Self {
        Self {
            chain: Chain { sources: inputs.iter().map(|input| Arc::clone(&input.source)).collect(), operations },
            inputs,
            bindings,
            source_schema: None,
            is_checked: true,
            hidden_fields: Vec::new(),
            windows: Windows::None,
            changes: Changes::Never,
            has_deleted_rows: false,
            key_part_count: 0,
            sort_fields: Vec::new(),
        }
    }

    pub fn from_source(source: Arc<Source>, span: Span) -> Self {
        let binding = Binding::new(source.shape.name.trim_start_matches('!'), source.shape.clone());
        let binding = Binding { row_time: source.row_time.clone(), has_metadata: true, ..binding };
        let (time, time_origin) = (source.get_time().clone(), source.time_origin.clone());
        let input = RelationInput {
            source: Arc::clone(&source),
            span,
            time,
            time_origin,
            is_time_fixed: false,
            is_joined: false,
        };
        Self {
            source_schema: Some(Arc::clone(&source.schema)),
            is_checked: source.schema.columns.is_empty(),
            changes: if source.is_table { Changes::Always } else { Changes::Never },
            key_part_count: source.key_part_count,
            ..Self::new(vec![input], Vec::new(), vec![binding])
        }
    }

    /// Adds `select`, whose filter is monotonic if no row that it passes is replaced by one that it does not.
    pub fn push_select(&mut self, mut select: Select, is_monotonic: bool, definition: String) {
        select.takes_deleted_rows = self.has_deleted_rows;
        select.on_miss = match self.changes {
            _ if is_monotonic || select.filter.is_none() => FilterMiss::Drop,
            Changes::Never => FilterMiss::Drop,
            Changes::ByCorrection => FilterMiss::DeleteIfCorrection,
            Changes::Always => FilterMiss::Delete,
        };
        self.has_deleted_rows |= select.on_miss != FilterMiss::Drop;
        self.is_checked = true;
        self.chain.operations.push(Operation::Transform(Transform::Select(Arc::new(select)), definition));
    }

    /// Returns the name of a new field that is no column.
    pub fn add_hidden_field(&mut self, kind: &str) -> String {
        let name = format!("{}{kind}{}", crate::run::fields::PREFIX, self.hidden_fields.len());
        self.hidden_fields.push(name.clone());
        name
    }

    /// Whether an operation has put the rows in records of their own.
    pub fn has_aggregate(&self) -> bool {
        let is_aggregate =
            |it: &Operation| matches!(it, Operation::Aggregate(_) | Operation::Rank(..) | Operation::WindowJoin(_));
        self.chain.operations.iter().any(is_aggregate)
    }

    /// The inputs whose records' timestamps the rows keep.
    pub fn iter_copied_inputs(&self) -> impl Iterator<Item = &RelationInput> {
        self.inputs.iter().filter(|input| !input.is_joined && !self.has_aggregate())
    }

    /// Refuses `operation`, such as "an aggregate", on rows that replace each other.
    pub fn refuse_updates(&self, operation: &str, span: &Span) -> Compiled<()> {
        if self.changes != Changes::Always {
            return Ok(());
        }
        let rows = if self.has_aggregate() { "a result that updates" } else { "a table" };
        let help = match self.has_aggregate() {
            true => "give the inner query a window whose rows are final, or compute both from the records",
            false => "to take each of its records as an event, declare its topic as a stream with no PRIMARY KEY",
        };
        Err(Diagnostic::at(span, format!("{operation} over {rows} would need retractions, which are not supported"))
            .help(help))
    }

    /// Notes that an operation goes by the event time that the inputs have now.
    pub fn fix_event_time(&mut self, span: &Span) -> Compiled<()> {
        if let Some(input) = self.inputs.iter().find(|input| input.time_origin == TimeOrigin::Lost) {
            let message =
                format!("{} has no event time, since its query leaves out that column", input.source.shape.name);
            return Err(
                Diagnostic::at(span, message).help("select the column there, or name another with WITH (time = '…')")
            );
        }
        if self.chain.operations.iter().any(|it| matches!(it, Operation::Join(join) if join.within[0] >= UNBOUNDED_MS))
        {
            let error = Diagnostic::at(span, "the rows of a join with no time bound have no event time");
            return Err(error.help("bound the join with BETWEEN or WITHIN"));
        }
        self.inputs.iter_mut().for_each(|input| input.is_time_fixed = true);
        Ok(())
    }

    /// Whether `column` is the event time of the rows. With `may_infer`, whether it can be made so.
    pub fn is_event_time(&self, column: &ShapeColumn, may_infer: bool) -> bool {
        let is_time_of_input = |source: &Arc<crate::run::Column>| {
            let Some(input) = self.inputs.iter().find(|input| *input.source.shape.name == *source.stream) else {
                return false;
            };
            match &input.time_origin {
                origin if input.is_row_time(source) => *origin == input.source.time_origin,
                TimeOrigin::Column(name) => **name == *source.key.name,
                _ => may_infer && !input.is_time_fixed,
            }
        };
        match column.role {
            Role::WindowTime => matches!(self.windows, Windows::Closed(_)),
            Role::Plain => !column.sources.is_empty() && column.sources.iter().all(is_time_of_input),
            _ => false,
        }
    }

    /// Has the next operation go by `column`. A stream that declares no event time takes it from there.
    pub fn use_event_time(&mut self, column: Option<&ShapeColumn>, span: &Span) -> Compiled<()> {
        if column.is_some_and(|column| column.role == Role::ProcessingTime) {
            return Err(refuse_processing_time(span.clone()));
        }
        let not_event_time = || {
            Diagnostic::at(span, "this is not the event time of its rows").help(
                "name the column of the stream's WATERMARK; after a join it is that of the left side, and after an \
                 aggregate it is window_time",
            )
        };
        let column = column.filter(|column| self.is_event_time(column, true)).ok_or_else(not_event_time)?;
        for source in &column.sources {
            for input in
                self.inputs.iter_mut().filter(|it| *it.source.shape.name == *source.stream && !it.is_row_time(source))
            {
                if !matches!(input.time_origin, TimeOrigin::Column(_)) {
                    input.time.time = Some(build_time_query(source, span)?);
                    input.time_origin = TimeOrigin::Column(source.key.name.to_string());
                }
            }
        }
        // The branches of a union may have taken different columns of one stream.
        if !self.is_event_time(column, false) {
            return Err(not_event_time());
        }
        self.fix_event_time(span)
    }

    /// ksqlDB's `GRACE PERIOD`.
    pub fn set_max_delay(&mut self, delay_ms: Option<i64>) {
        for input in self.inputs.iter_mut().filter(|_| delay_ms.is_some()) {
            input.time.max_delay = delay_ms.map(|delay_ms| std::time::Duration::from_millis(delay_ms.unsigned_abs()));
        }
    }
}

/// Adds `more` to `inputs`, in which each stream stands once.
pub(super) fn merge_inputs(inputs: &mut Vec<RelationInput>, more: Vec<RelationInput>) -> Compiled<()> {
    for input in more {
        match inputs.iter().find(|other| other.source.shape.name == input.source.shape.name) {
            None => inputs.push(input),
            Some(other) if other.time_origin == input.time_origin => {}
            Some(_) => {
                let message =
                    format!("this query takes the event time of {} from two columns", input.source.shape.name);
                return Err(Diagnostic::at(&input.span, message).help("use one, and declare it with WATERMARK FOR"));
            }
        }
    }
    Ok(())
}
