//! Compiles one `SELECT`, in the order in which its clauses apply.

use std::sync::Arc;

use catchment_value::Key;

use super::expression::{Compiled, Term, constant};
use super::grouping::{is_grouped, is_monotonic};
use super::planner::Planner;
use super::projection::{Output, Projection, iter_values, list_aliases, project};
use super::ranking::{RankCall, find_rank_call};
use super::relation::{Changes, Operation, Relation};
use super::shape::{Binding, ShapeColumn};
use super::source::TimeOrigin;
use crate::run::{self, Base, Input, Scalar, Transform, Unnest, fields};
use crate::syntax::{Emit, Select};

impl Planner<'_> {
    /// `outer_conditions` are those of the query that reads its rows.
    pub fn compile_select(
        &self,
        select: &Select,
        output: &Output<'_>,
        outer_conditions: &[Term<'_>],
    ) -> Compiled<Relation> {
        self.count_part(&select.at)?;
        let mut conditions: Vec<_> = select.filter.iter().map(Term::from).collect();
        let mut relation = self.compile_from(select, &mut conditions)?;
        self.compile_clauses(select, &mut relation, conditions, (output, outer_conditions))?;
        Ok(relation)
    }

    /// It is apart from [`Self::compile_select`] so that a subquery does not have its frame on the stack.
    #[inline(never)]
    fn compile_clauses<'q>(
        &self,
        select: &'q Select,
        relation: &mut Relation,
        mut conditions: Vec<Term<'q>>,
        (output, outer_conditions): (&Output<'_>, &[Term<'_>]),
    ) -> Compiled<()> {
        let rank = find_rank_call(self.file, select, outer_conditions)?;
        self.refuse_window_in_filter(select, relation)?;
        let has_groups = is_grouped(select, &self.create_scope(relation));
        let has_explode =
            iter_values(select).any(|value| value.calls.iter().any(|it| it == "EXPLODE" || it == "UNNEST"));
        if has_groups || (has_explode && rank.is_none()) {
            self.push_filter(relation, &std::mem::take(&mut conditions))?;
        }
        let grouping = has_groups.then(|| self.start_grouping(select, relation)).transpose()?;
        if let Some((Emit::Final, at)) =
            select.emit.as_ref().filter(|_| grouping.as_ref().is_none_or(|it| !it.has_window()))
        {
            return Err(self.file.error(at, "EMIT FINAL needs an aggregate with a window").help("write EMIT CHANGES"));
        }
        let mut is_rank_constant = false;
        if let Some(rank) = rank.as_ref().filter(|_| !has_groups) {
            is_rank_constant = self.rank_records(relation, (select, rank), &std::mem::take(&mut conditions))?;
        }

        let mut scope = self.create_scope(relation);
        let grouped_windows = grouping.as_ref().map(|grouping| grouping.result_windows.clone());
        (scope.grouping, scope.explosions) = (grouping, has_explode.then(Vec::new));
        scope.rank = rank.as_ref().map(|rank| (rank.term.tree, is_rank_constant));
        let mut projection = project(&mut scope, relation, select, output)?;
        let explosions = scope.explosions.take().unwrap_or_default();
        // With a ranking or an explosion, the filter is QUALIFY, and a step of its own has applied WHERE.
        projection.step.filter = scope.compile_conditions(&conditions)?;
        if has_groups || rank.is_some() || !select.partition_by.is_empty() || !output.sort_keys.is_empty() {
            scope.aliases = list_aliases(self.file, select).into();
        }
        let having = scope.compile_conditions(&select.having.iter().map(Term::from).collect::<Vec<_>>())?;
        let rank_keys = rank
            .as_ref()
            .zip(grouped_windows.as_ref())
            .map(|(rank, it)| scope.compile_rank_keys(rank, it))
            .transpose()?;
        let qualify =
            scope.compile_conditions(rank.as_ref().map_or(&[], |rank: &RankCall<'_>| &rank.other_conditions))?;
        self.compile_output_key(&mut scope, relation, (select, output), &mut projection)?;
        let sort_fields = projection.add_sort_fields(&mut scope, select, output)?;
        let (definition, grouping) = (projection.format_definition(&scope.definition), scope.grouping.take());

        if let Some(grouping) = grouping {
            grouping.push_aggregate(relation);
        }
        let is_having_monotonic = select.having.as_ref().is_some_and(|having| is_monotonic(having, self.file));
        let mut is_filter_monotonic = false;
        if having.is_some() && (rank_keys.is_some() || !explosions.is_empty()) {
            relation.push_select(
                run::Select { filter: having, ..Default::default() },
                is_having_monotonic,
                "having".to_owned(),
            );
        } else if having.is_some() {
            (projection.step.filter, is_filter_monotonic) = (having, is_having_monotonic);
        }
        if let Some((rank, keys)) = rank.as_ref().zip(rank_keys) {
            if self.push_rank(relation, rank, keys)? {
                let assignments = vec![(Key::new(fields::RANK), Some(constant(1_i64.into())?))];
                relation.push_select(run::Select { assignments, ..Default::default() }, true, "rank".to_owned());
            } else {
                projection.shape.edit_columns(|column| column.key_index = None);
            }
        }
        if !explosions.is_empty() {
            self.start_expansion(relation, &select.at)?;
            relation.hidden_fields.extend(explosions.iter().map(|array| array.field.name.to_string()));
            let unnest = Unnest { arrays: explosions, ordinal: None, is_outer: false };
            relation
                .chain
                .operations
                .push(Operation::Transform(Transform::Unnest(Arc::new(unnest)), "explode".to_owned()));
        }
        projection.step.filter = projection.step.filter.or(qualify);
        push_projection(relation, projection, is_filter_monotonic, definition);
        relation.sort_fields = sort_fields;
        if select.is_distinct && !(has_groups && select.group_by.is_empty() && select.window.is_none()) {
            self.push_distinct(relation, select)?;
        }
        if output.is_final {
            self.assign_windows(relation);
        }
        Ok(())
    }

    /// Returns whether the ranking is a deduplication.
    fn rank_records(
        &self,
        relation: &mut Relation,
        (select, rank): (&Select, &RankCall<'_>),
        conditions: &[Term<'_>],
    ) -> Compiled<bool> {
        let compile_keys = |relation: &Relation| {
            let mut scope = self.create_scope(relation);
            scope.aliases = list_aliases(self.file, select).into();
            scope.compile_rank_keys(rank, &relation.windows)
        };
        // A deduplication leaves each row in its record.
        match compile_keys(relation)?.is_deduplication(rank, relation) {
            true => self.push_filter(relation, conditions)?,
            false => self.store_columns(relation, select, conditions)?,
        }
        let keys = compile_keys(relation)?;
        self.push_rank(relation, rank, keys)
    }

    /// Adds a step that checks the source's columns and applies `conditions`, unless it would do neither.
    pub fn push_filter(&self, relation: &mut Relation, conditions: &[Term<'_>]) -> Compiled<()> {
        if conditions.is_empty() && relation.is_checked {
            return Ok(());
        }
        let source = relation.source_schema.clone().filter(|_| !relation.is_checked).unwrap_or_default();
        let mut scope = self.create_scope(relation);
        scope.checked_column_count = source.columns.len();
        let filter = scope.compile_conditions(conditions)?;
        let definition = format!("filter{}", scope.definition);
        relation.push_select(run::Select { source, filter, ..Default::default() }, false, definition);
        Ok(())
    }

    /// [`Self::push_filter`], which also writes to fields the columns that depend on the record's key or position, so
    /// that the rows can leave it.
    pub fn store_columns(&self, relation: &mut Relation, select: &Select, conditions: &[Term<'_>]) -> Compiled<()> {
        let source = relation.source_schema.clone().unwrap_or_default();
        let is_stored = |it: &ShapeColumn| {
            it.is_from_fields || matches!(it.column.origin, run::Origin::Field | run::Origin::Declared)
        };
        let is_complete = relation.bindings[0].shape.get_columns()[..source.columns.len()].iter().all(is_stored);
        let reads_row_time = self.file.text[select.range.clone()].to_uppercase().contains("ROWTIME");
        let row_time = relation.bindings[0].row_time.clone().filter(|it| reads_row_time && it.column.is_computed());
        if is_complete && row_time.is_none() {
            self.push_filter(relation, conditions)?;
            relation.source_schema = None;
            return Ok(());
        }
        if !conditions.is_empty() {
            self.push_filter(relation, conditions)?;
        }
        let mut assignments = Vec::new();
        if let Some(row_time) = row_time {
            let field = relation.add_hidden_field("rowtime");
            assignments.push((Key::new(&field), Some(row_time.to_node())));
            relation.bindings[0].row_time = Some(row_time.copy_to_field(&field));
        }
        let mut columns = 0..source.columns.len();
        relation.bindings[0].shape.edit_columns(|column| {
            if columns.next().is_some() {
                *column = column.copy_to_field(column.get_name());
            }
        });
        let step = run::Select { source, base: Base::CompletedRecord, assignments, ..Default::default() };
        relation.push_select(step, true, "columns".to_owned());
        relation.source_schema = None;
        Ok(())
    }

    fn push_distinct(&self, relation: &mut Relation, select: &Select) -> Compiled<()> {
        relation.refuse_updates("DISTINCT", &self.to_span(&select.at))?;
        self.assign_windows(relation);
        let shape = &relation.bindings[0].shape;
        let key = match shape.is_open {
            true => Scalar { node: Input::Record.into(), text: "*".to_owned() },
            false => Scalar {
                node: Input::Array(shape.get_columns().iter().map(ShapeColumn::to_node).collect()).into(),
                text: format!("{:?}", shape.iter_names().collect::<Vec<_>>()),
            },
        };
        relation.chain.operations.push(Operation::Dedupe(Arc::new(key)));
        relation.changes = Changes::Never;
        Ok(())
    }
}

fn push_projection(relation: &mut Relation, projection: Projection, is_monotonic: bool, definition: String) {
    let Projection { mut step, shape, .. } = projection;
    if step.base != Base::Empty {
        let removals = relation.hidden_fields.iter().map(|field| (Key::new(field), None));
        step.assignments.extend(removals);
    }
    let is_identity = step.base != Base::Empty
        && (step.source.columns.is_empty() && step.filter.is_none() && step.target.is_none())
        && (step.assignments.is_empty() && step.merges.is_empty() && step.key.is_empty());
    if step.changes_key() && relation.changes != Changes::Always {
        relation.changes = Changes::Never;
    }
    if !is_identity || relation.chain.operations.is_empty() {
        relation.push_select(step, is_monotonic, definition);
    }
    let first = &relation.bindings[0];
    let has_record_time = relation.inputs.iter().all(|input| input.source.time_origin == TimeOrigin::RecordTimestamp);
    let row_time = first.row_time.clone().filter(|it| has_record_time && !it.get_name().starts_with(fields::PREFIX));
    relation.bindings = vec![Binding { row_time, has_metadata: first.has_metadata, ..Binding::new("", shape) }];
    (relation.source_schema, relation.hidden_fields) = (None, Vec::new());
}
