//! A join of equal windows. An aggregate collects the records of both sides, and a step pairs them.

use std::sync::Arc;

use super::expression::{Compiled, Scope, label};
use super::grouping::choose_field_name;
use super::join::JoinContext;
use super::join_condition::Equality;
use super::names::find_path;
use super::planner::Planner;
use super::relation::{Operation, Relation, WindowJoin, Windows, merge_inputs};
use super::shape::Role;
use crate::run::{ExpandPairs, fields};
use crate::syntax::{JoinKind, Window};

/// The window of a side that can be joined, and whether its rows are those of an aggregate.
fn find_window(side: &Relation) -> Option<(Window, bool)> {
    let mut stateful =
        side.chain.operations.iter().filter(|it| !matches!(it, Operation::Transform(..) | Operation::Union(_)));
    match (&side.windows, stateful.next(), stateful.next()) {
        _ if side.bindings.len() > 1 => None,
        (Windows::Pending(pending), None, _) => Some((pending.window, false)),
        (Windows::Closed(window), Some(Operation::Aggregate(_)), None) => Some((*window, true)),
        _ => None,
    }
}

impl Planner<'_> {
    pub fn join_windows(&self, mut sides: [Relation; 2], mut context: JoinContext<'_>) -> Compiled<Relation> {
        let join = context.join;
        let refuse = |message: &str, help: &str| Err(self.file.error(&join.at, message).help(help));
        let window = match sides.each_ref().map(find_window) {
            [Some((Window::Session { .. }, _)), _] => {
                return refuse("a join of sessions is not supported", "use TUMBLE or HOP");
            }
            [Some(left), Some(right)] if left == right => left.0,
            [Some(left), Some(right)] if left.0 != right.0 => {
                return refuse("the windows of the two sides differ", "give both the same");
            }
            _ => {
                return refuse(
                    "a window join supports only two sides that each filter and project, with one aggregate in both or in neither",
                    "to compare a row with the others of its window, use RANK() OVER (PARTITION BY window_start, window_end …)",
                );
            }
        };
        let is_same_window = |equality: &Equality<'_>| matches!(&equality.columns, [Some(left), Some(right)] if left.role.is_window() && left.role == right.role);
        let (window_equalities, equalities): (Vec<_>, Vec<_>) =
            context.conditions.equalities.drain(..).partition(is_same_window);
        let has_window =
            |equality: &Equality<'_>| equality.columns.iter().flatten().any(|column| column.role.is_window());
        if window_equalities.is_empty() || equalities.iter().any(has_window) {
            return refuse("a join of different windows is not supported", "write l.window_start = r.window_start");
        }

        let is_outer = [JoinKind::Left, JoinKind::Right].map(|kind| join.kind == kind || join.kind == JoinKind::Full);
        let mut keys = [Vec::new(), Vec::new()];
        for (index, side) in sides.iter_mut().enumerate() {
            let conditions =
                if is_outer[index] { Vec::new() } else { std::mem::take(&mut context.conditions.one_sided[index]) };
            self.store_columns(side, context.select, &conditions)?;
            keys[index] = equalities
                .iter()
                .map(|it| self.compile_join_key(side, &[it.operands[index]]))
                .collect::<Compiled<_>>()?;
        }
        let mut key_fields = Vec::new();
        for Equality { operands: [left, _], .. } in &equalities {
            let name = find_path(left.tree)
                .and_then(|path| path.last())
                .map_or_else(|| label(left.tree).into(), |it| it.value.clone());
            key_fields.push(choose_field_name(&name, |name| key_fields.iter().any(|other| other == name)));
        }

        let grouping_window = sides[0].windows.find_grouping_window().unwrap_or(window);
        let mut bindings: Vec<_> =
            sides.iter().zip(fields::SIDES).map(|(side, field)| side.bindings[0].clone().nest_in(field)).collect();
        let condition = Scope::new(self.file, &self.catalog.functions, &bindings)
            .compile_conditions(&context.conditions.take_remaining())?;
        // The bounds of a side that may be missing may be null, so they do not stand for the window.
        for (binding, _) in bindings.iter_mut().rev().zip(is_outer).filter(|(_, is_other_outer)| *is_other_outer) {
            binding.shape.edit_columns(|column| column.role = Role::Plain);
        }
        let [mut left, right] = sides;
        merge_inputs(&mut left.inputs, right.inputs)?;
        let pairs = Arc::new(ExpandPairs { key_fields, condition, is_outer });
        let operation = WindowJoin { sides: [left.chain, right.chain], keys, window: grouping_window, pairs };
        let relation = Relation::new(left.inputs, vec![Operation::WindowJoin(Box::new(operation))], bindings);
        Ok(Relation { windows: Windows::Closed(window), ..relation })
    }
}
