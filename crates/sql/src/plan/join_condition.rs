//! Sorts the conditions of a join by what they do.

use sqlparser::ast::{BinaryOperator, Expr, UnaryOperator};

use super::expression::{Compiled, Scope, Term};
use super::literals::parse_numeric_literal;
use super::names::strip_parentheses;
use super::planner::Planner;
use super::shape::{Binding, ShapeColumn};
use crate::syntax::convert_interval;
use crate::types::Type;

/// `left = right`, each of which reads only its own side.
pub(super) struct Equality<'q> {
    pub whole: Term<'q>,
    pub operands: [Term<'q>; 2],
    pub columns: [Option<ShapeColumn>; 2],
}

/// Bounds on the right column less the left one, in milliseconds and inclusive.
pub(super) struct TimeBound<'q> {
    pub whole: Term<'q>,
    pub columns: [ShapeColumn; 2],
    pub lowest_ms: Option<i64>,
    pub highest_ms: Option<i64>,
    pub has_interval: bool,
}

#[derive(Default)]
pub(super) struct JoinConditions<'q> {
    /// For each side, those that read only it.
    pub one_sided: [Vec<Term<'q>>; 2],
    pub equalities: Vec<Equality<'q>>,
    pub time_bounds: Vec<TimeBound<'q>>,
    pub others: Vec<Term<'q>>,
}

/// Finds out what expressions read. The last binding is the right side.
pub(super) struct Classifier<'c> {
    pub planner: &'c Planner<'c>,
    pub bindings: &'c [Binding],
}

impl Classifier<'_> {
    fn create_scope(&self) -> Scope<'_> {
        Scope::new(self.planner.file, &self.planner.catalog.functions, self.bindings)
    }

    /// Whether `term` reads the left side, and whether it reads the right one.
    fn find_sides(&self, term: Term<'_>) -> Compiled<[bool; 2]> {
        let mut scope = self.create_scope();
        scope.value(term)?;
        let reads_right = scope.usage.binding_indices.remove(&(self.bindings.len() - 1));
        Ok([!scope.usage.binding_indices.is_empty(), reads_right])
    }

    /// Whether `term` means the same here as it does once the later streams have been joined.
    pub fn can_apply(&self, term: Term<'_>, is_last_join: bool) -> bool {
        let mut scope = self.create_scope();
        // A qualifier that is not known yet would be taken for a field, and so count as unqualified.
        scope.value(term).is_ok() && (is_last_join || !scope.usage.has_unqualified_name)
    }

    pub fn classify<'q>(&self, terms: &[Term<'q>]) -> Compiled<JoinConditions<'q>> {
        let mut conditions = JoinConditions::default();
        for &term in terms {
            match self.find_sides(term)? {
                [true, false] => conditions.one_sided[0].push(term),
                [false, true] => conditions.one_sided[1].push(term),
                _ if let Some(equality) = self.parse_equality(term) => conditions.equalities.push(equality),
                _ if let Some(bound) = self.parse_time_bound(term) => conditions.time_bounds.push(bound),
                _ => conditions.others.push(term),
            }
        }
        Ok(conditions)
    }

    fn parse_equality<'q>(&self, whole: Term<'q>) -> Option<Equality<'q>> {
        let Expr::BinaryOp { left, op: BinaryOperator::Eq, right } = strip_parentheses(whole.tree) else { return None };
        let [first, second] = [left, right].map(|tree| Term { tree, at: whole.at });
        let operands = match (self.find_sides(first).ok()?, self.find_sides(second).ok()?) {
            ([true, false], [false, true]) => [first, second],
            ([false, true], [true, false]) => [second, first],
            _ => return None,
        };
        Some(Equality { whole, operands, columns: operands.map(|term| self.create_scope().find_column(term.tree)) })
    }

    /// For `column + INTERVAL …`: the column, whether it is of the right side, and the milliseconds that are added.
    fn parse_shifted_column(&self, term: Term<'_>) -> Option<(ShapeColumn, bool, i64)> {
        let (tree, shift) = match strip_parentheses(term.tree) {
            Expr::BinaryOp { left, op: BinaryOperator::Plus, right } => (&**left, Some((1, &**right))),
            Expr::BinaryOp { left, op: BinaryOperator::Minus, right } => (&**left, Some((-1, &**right))),
            tree => (tree, None),
        };
        let column = self.create_scope().find_column(tree)?;
        let offset_ms = shift.map_or(Some(0), |(sign, length)| match length {
            Expr::UnaryOp { op: UnaryOperator::Minus, .. } => None,
            // A number is a length only for a column that is known to count milliseconds.
            _ if let Some(length_ms) = parse_numeric_literal::<usize>(length) => i64::try_from(length_ms)
                .ok()
                .filter(|_| column.column.declared.kind != Type::Timestamp)
                .map(|it| sign * it),
            _ => convert_interval(length).map(|length_ms| sign * length_ms),
        })?;
        Some((column, self.find_sides(Term { tree, at: term.at }).ok()?[1], offset_ms))
    }

    /// The bound that `lower <= upper` sets, or with `is_strict` that `lower < upper` does.
    fn parse_comparison<'q>(
        &self,
        whole: Term<'q>,
        [lower, upper]: [&Expr; 2],
        is_strict: bool,
    ) -> Option<TimeBound<'q>> {
        let (lower, is_lower_right, lower_ms) = self.parse_shifted_column(Term { tree: lower, at: whole.at })?;
        let (upper, is_upper_right, upper_ms) = self.parse_shifted_column(Term { tree: upper, at: whole.at })?;
        let least_gap_ms = lower_ms.checked_sub(upper_ms)?.checked_add(is_strict.into())?;
        let has_interval = whole.tree.to_string().contains("INTERVAL");
        match (is_lower_right, is_upper_right) {
            (false, true) => Some(TimeBound {
                whole,
                columns: [lower, upper],
                lowest_ms: Some(least_gap_ms),
                highest_ms: None,
                has_interval,
            }),
            (true, false) => Some(TimeBound {
                whole,
                columns: [upper, lower],
                lowest_ms: None,
                highest_ms: least_gap_ms.checked_neg(),
                has_interval,
            }),
            _ => None,
        }
    }

    fn parse_time_bound<'q>(&self, whole: Term<'q>) -> Option<TimeBound<'q>> {
        use BinaryOperator::{Gt, GtEq, Lt, LtEq};
        match strip_parentheses(whole.tree) {
            Expr::BinaryOp { left, op: op @ (Lt | LtEq), right } => {
                self.parse_comparison(whole, [left, right], *op == Lt)
            }
            Expr::BinaryOp { left, op: op @ (Gt | GtEq), right } => {
                self.parse_comparison(whole, [right, left], *op == Gt)
            }
            Expr::Between { expr, negated: false, low, high } => {
                let (first, second) = (
                    self.parse_comparison(whole, [low, expr], false)?,
                    self.parse_comparison(whole, [expr, high], false)?,
                );
                let (lowest_ms, highest_ms) =
                    (first.lowest_ms.or(second.lowest_ms), first.highest_ms.or(second.highest_ms));
                first.has_columns_of(&second).then_some(TimeBound { lowest_ms, highest_ms, ..first })
            }
            _ => None,
        }
    }
}

impl TimeBound<'_> {
    pub fn has_columns_of(&self, other: &Self) -> bool {
        self.columns.iter().zip(&other.columns).all(|(own, other)| own.get_name() == other.get_name())
    }
}

impl<'q> JoinConditions<'q> {
    /// Takes all that are left, to be tested on each pair.
    pub fn take_remaining(&mut self) -> Vec<Term<'q>> {
        let mut terms = std::mem::take(&mut self.one_sided).concat();
        terms.extend(self.equalities.drain(..).map(|equality| equality.whole));
        terms.extend(self.time_bounds.drain(..).map(|bound| bound.whole));
        terms.append(&mut self.others);
        terms
    }
}
