//! Compiles what follows `FROM`, and chooses for each join between a table's, an interval's and a window's.

use std::sync::Arc;

use catchment_config::Diagnostic;
use sqlparser::ast::Expr;

use super::expression::{Compiled, Term};
use super::join_condition::{Classifier, JoinConditions};
use super::planner::Planner;
use super::relation::{Relation, Windows};
use crate::run::{Input, Scalar};
use crate::syntax::build::build_equality;
use crate::syntax::{Join, JoinCondition, JoinKind, Select, TableSource};

/// A join that is being compiled.
pub(super) struct JoinContext<'q> {
    pub select: &'q Select,
    pub join: &'q Join,
    pub conditions: JoinConditions<'q>,
}

impl Planner<'_> {
    /// Takes from `conditions`, which are those of `WHERE`, the ones that a join applies.
    pub fn compile_from<'q>(&self, select: &'q Select, conditions: &mut Vec<Term<'q>>) -> Compiled<Relation> {
        let mut relation =
            self.compile_table_reference(&select.from, if select.joins.is_empty() { conditions } else { &[] })?;
        if let Some(as_of) = &select.from.as_of {
            return Err(self.file.error(&as_of.at, "FOR SYSTEM_TIME AS OF belongs to the table after JOIN"));
        }
        if !select.joins.is_empty() {
            *conditions = conditions.iter().flat_map(|term| term.split_conjunction()).collect();
        }
        for join in &select.joins {
            self.count_part(&join.at)?;
            match &join.table.source {
                TableSource::Unnest { array, has_ordinality } => {
                    self.push_unnest(&mut relation, join, array, *has_ordinality)?
                }
                _ => {
                    let right = self.compile_table_reference(&join.table, &[])?;
                    relation = self.compile_join((select, join), [relation, right], conditions)?;
                }
            }
        }
        if let Some(input) = relation.inputs.iter().find(|it| it.source.settings.file.is_some() && !self.is_ad_hoc) {
            let error =
                Diagnostic::at(&input.span, "a table from a file can only follow JOIN, and needs a PRIMARY KEY");
            return Err(error.help("to process its rows, write them to a stream with `catchment send`"));
        }
        Ok(relation)
    }

    #[inline(never)]
    fn compile_join<'q>(
        &self,
        (select, join): (&'q Select, &'q Join),
        [left, mut right]: [Relation; 2],
        conditions: &mut Vec<Term<'q>>,
    ) -> Compiled<Relation> {
        let qualifier = &mut right.bindings[0].qualifier;
        if qualifier.is_empty() {
            *qualifier = format!("subquery{}", left.bindings.len());
        }
        if left.bindings.iter().any(|binding| binding.qualifier == *qualifier) {
            let error = self.file.error(&join.table.at, format!("{qualifier:?} names two streams of this query"));
            return Err(error.help("give one of them an alias"));
        }
        let equalities = self.expand_using(join, &left, &mut right)?;
        let bindings: Vec<_> = left.bindings.iter().chain(&right.bindings).cloned().collect();
        let classifier = Classifier { planner: self, bindings: &bindings };
        let mut terms: Vec<_> = equalities.iter().map(|tree| Term { tree, at: &join.table.at }).collect();
        if let JoinCondition::On(condition) = &join.condition {
            terms = Term::from(&**condition).split_conjunction();
        }
        if join.kind == JoinKind::Inner {
            let is_last_join = select.joins.last().is_some_and(|last| std::ptr::eq(last, join));
            let taken: Vec<_> = conditions.extract_if(.., |term| classifier.can_apply(*term, is_last_join)).collect();
            terms.extend_from_slice(&taken);
        }
        let context = JoinContext { select, join, conditions: classifier.classify(&terms)? };

        let is_window =
            |column: &Option<super::shape::ShapeColumn>| column.as_ref().is_some_and(|it| it.role.is_window());
        let has_windows = [&left, &right].iter().all(|side| !matches!(side.windows, Windows::None));
        let is_table = right.chain.operations.is_empty() && right.inputs[0].source.is_table;
        if let Some(as_of) = join.table.as_of.as_ref().filter(|_| !is_table) {
            let error =
                self.file.error(&as_of.at, "FOR SYSTEM_TIME AS OF is supported only on a table with a PRIMARY KEY");
            return Err(error.help("a view is none; declare the table, or write it with CREATE TABLE … AS SELECT"));
        }
        if is_table {
            self.join_table(left, right, context)
        } else if has_windows && context.conditions.equalities.iter().any(|it| it.columns.iter().all(is_window)) {
            self.join_windows([left, right], context)
        } else {
            self.join_streams([left, right], context)
        }
    }

    /// Returns the equalities of `USING`, after which an unqualified name is that of the left side.
    fn expand_using(&self, join: &Join, left: &Relation, right: &mut Relation) -> Compiled<Vec<Expr>> {
        let JoinCondition::Using(names) = &join.condition else { return Ok(Vec::new()) };
        let first = &left.bindings[0];
        if matches!(join.kind, JoinKind::Right | JoinKind::Full) || first.qualifier.is_empty() {
            let error =
                self.file.error(&names[0].at, "USING is not supported in a RIGHT or FULL join, or with no alias");
            return Err(error.help("write the condition after ON"));
        }
        let right = &mut right.bindings[0];
        let expand = |name: &crate::file::Name| {
            let column = right.shape.find_column(self.file, name)?;
            right.shape.set_column(super::shape::ShapeColumn { is_shadowed: true, ..column });
            let owner = left.bindings.iter().find(|binding| binding.shape.has_column(&name.text)).unwrap_or(first);
            Ok(build_equality([&owner.qualifier, &right.qualifier], name))
        };
        names.iter().map(expand).collect()
    }

    /// The key that `parts` make for a row of `relation`. It is null if one of them is.
    pub fn compile_join_key(&self, relation: &Relation, parts: &[Term<'_>]) -> Compiled<Arc<Scalar>> {
        let mut scope = self.create_scope(relation);
        let mut parts = parts.iter().map(|part| scope.compile_scalar(*part)).collect::<Compiled<Vec<_>>>()?;
        let text = parts.iter().map(|part| &*part.text).collect::<Vec<_>>().join(", ");
        let node = match parts.len() {
            1 => parts.remove(0).node,
            _ => Input::CompleteArray(parts.into_iter().map(|part| part.node).collect()).into(),
        };
        Ok(Arc::new(Scalar { node, text }))
    }
}

impl JoinContext<'_> {
    /// Refuses a RIGHT or FULL join, and returns whether it is a LEFT one.
    pub fn check_kind(&self, planner: &Planner<'_>) -> Compiled<bool> {
        match self.join.kind {
            JoinKind::Inner | JoinKind::Left => Ok(self.join.kind == JoinKind::Left),
            JoinKind::Right | JoinKind::Full => Err(planner
                .file
                .error(&self.join.at, "RIGHT and FULL joins are supported only between equal windows")
                .help("swap the sides, and write LEFT JOIN")),
        }
    }
}
