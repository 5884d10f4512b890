//! `TUMBLE`, `HOP` and `SESSION` after `FROM`.

use std::sync::Arc;

use catchment_aggregate::FixedWindows;
use catchment_config::Diagnostic;

use super::expression::{Compiled, Term};
use super::planner::Planner;
use super::relation::{Operation, PendingWindows, Relation, Windows};
use super::shape::{Role, ShapeColumn, WINDOW_COLUMNS};
use crate::run::{AssignWindows, Input, Scalar, Transform, fields};
use crate::syntax::{Window, WindowFunction};

/// The fields in which a step gives a record the bounds of its window.
pub(super) const WINDOW_FIELDS: [&str; 2] = [fields::WINDOW_START, fields::WINDOW_END];

/// Returns the windows, unless they are sessions.
pub(super) fn validate_window(window: Window) -> Compiled<Option<FixedWindows>> {
    match window {
        Window::Session { gap_ms: 0 } => Err(Diagnostic::new("the gap of a session must be greater than zero")),
        Window::Session { .. } => Ok(None),
        Window::Fixed { size_ms, every_ms } if every_ms > size_ms && size_ms > 0 => {
            Err(Diagnostic::new("the windows would leave gaps, since they advance by more than their size")
                .help("HOP takes the slide first, and then the size"))
        }
        Window::Fixed { size_ms, every_ms } => {
            FixedWindows::new(size_ms, every_ms, None).map(Some).map_err(Diagnostic::new)
        }
    }
}

impl Planner<'_> {
    pub fn compile_window_function(&self, function: &WindowFunction) -> Compiled<Relation> {
        let (window, span) = (function.window, self.to_span(&function.at));
        let fixed_windows = validate_window(window).map_err(|error| error.or_at(&span))?;
        let mut relation = self.compile_table_source(&function.source, &function.at, &[])?;
        relation.refuse_updates("a window", &span)?;
        self.assign_windows(&relation);
        let time = self.use_event_time(&mut relation, Term::from(&function.time))?;

        let mut partition_by = Vec::new();
        for key in &function.partition_by {
            let mut scope = self.create_scope(&relation);
            scope.value(key.into())?;
            let column = scope.find_column(&key.tree).filter(|_| fixed_windows.is_none());
            let misplaced = || self.file.error(&key.at, "only SESSION takes PARTITION BY, and only of columns");
            partition_by.push(column.ok_or_else(misplaced)?.get_name().to_owned());
        }
        let id = std::ptr::from_ref(function).addr();
        let is_assigned = self.state.assigned_windows.borrow().contains(&id);
        if is_assigned {
            let windows = fixed_windows.ok_or_else(|| {
                Diagnostic::at(&span, "a session's bounds are supported only once its records have been grouped")
                    .help("add GROUP BY window_start, window_end, and put conditions on them after HAVING")
            })?;
            self.push_filter(&mut relation, &[])?;
            let definition = format!("{windows:?} of {}", time.text);
            let transform = Transform::AssignWindows(Arc::new(AssignWindows { windows, time }));
            relation.chain.operations.push(Operation::Transform(transform, definition));
            relation.hidden_fields.extend(WINDOW_FIELDS.map(str::to_owned));
        }
        let is_hopping = matches!(window, Window::Fixed { size_ms, every_ms } if size_ms != every_ms);
        relation.windows = match is_assigned && is_hopping {
            true => Windows::Expanded,
            false => {
                Windows::Pending(PendingWindows { window, unassigned_id: (!is_assigned).then_some(id), partition_by })
            }
        };

        let shape = &mut relation.bindings[0].shape;
        shape.edit_columns(|column| column.role = if column.role.is_window() { Role::Plain } else { column.role });
        for (name, role) in WINDOW_COLUMNS {
            if relation.source_schema.is_some() && shape.has_column(name) {
                let error = Diagnostic::at(&span, format!("{} has a column {name:?} already", shape.name));
                return Err(error.help("give it another name in a subquery"));
            }
            shape.set_column(ShapeColumn::from_window(name, role, WINDOW_FIELDS));
        }
        Ok(relation)
    }

    /// Has the next operation go by the time in `term`, and returns that in milliseconds.
    pub fn use_event_time(&self, relation: &mut Relation, term: Term<'_>) -> Compiled<Arc<Scalar>> {
        let mut scope = self.create_scope(relation);
        let Scalar { node, text } = scope.compile_scalar(term)?;
        let column = scope.find_time_column(term.tree);
        relation.use_event_time(column.as_ref(), &self.to_span(term.at))?;
        let source = &relation.inputs[0].source;
        let has_format = source.settings.time_format.is_some() && relation.source_schema.is_some();
        let node = source.row_time.as_ref().filter(|_| has_format).map_or(node, ShapeColumn::to_node);
        Ok(Arc::new(Scalar { node: Input::EpochMillis(Box::new(node)).into(), text }))
    }
}
