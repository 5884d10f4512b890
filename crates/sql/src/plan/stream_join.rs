//! A join of two streams, by an interval of time or with no bound.

use super::expression::Compiled;
use super::join::JoinContext;
use super::join_condition::TimeBound;
use super::planner::Planner;
use super::relation::{Changes, Operation, Relation, RelationInput, StreamJoin, UNBOUNDED_MS, Windows};
use crate::run::Transform;

impl Planner<'_> {
    pub fn join_streams(
        &self,
        [mut left, mut right]: [Relation; 2],
        mut context: JoinContext<'_>,
    ) -> Compiled<Relation> {
        let (join, is_outer) = (context.join, context.check_kind(self)?);
        let span = self.to_span(&join.at);
        left.refuse_updates("a join", &span)?;
        right.refuse_updates("a join", &span).map_err(|error| match right.has_aggregate() {
            true => error,
            false => error.help("join the table itself, not a subquery on it, and put its conditions after ON"),
        })?;
        self.check_right_side(&left, &right, &context)?;
        if context.conditions.equalities.is_empty() {
            let error = self.file.error(&join.at, "a join with no equality between its sides is not supported");
            return Err(error.help("add one, such as ON b.id = a.id"));
        }

        let within = match join.within {
            Some(within) => [&mut left, &mut right]
                .iter_mut()
                .try_for_each(|side| side.fix_event_time(&span))
                .map(|()| Some(within))?,
            None => self.take_time_bounds([&mut left, &mut right], &mut context)?,
        };
        if is_outer
            && within.is_some()
            && let Some(bound) = context.conditions.time_bounds.first()
        {
            let error = self
                .file
                .error(bound.whole.at, "a LEFT JOIN supports only bounds on the event times that include equal times");
            return Err(error.help("write BETWEEN a.at AND a.at + INTERVAL '1' HOUR"));
        }
        if within.is_none() && is_outer && !self.has_ttl && !self.is_ad_hoc {
            let error = self
                .file
                .error(&join.at, "a LEFT JOIN with no time bound would need retractions, which are not supported");
            return Err(
                error.help("bound it with BETWEEN, WITHIN or @info(ttl = '…'), or give the right side a PRIMARY KEY")
            );
        }
        let left_conditions = if is_outer { Vec::new() } else { std::mem::take(&mut context.conditions.one_sided[0]) };
        self.push_filter(&mut left, &left_conditions)?;
        let right_conditions = std::mem::take(&mut context.conditions.one_sided[1]);
        self.store_columns(&mut right, context.select, &right_conditions)?;
        // The right key is read from the prepared value, which has no metadata.
        let right_binding = &mut right.bindings[0];
        right_binding.row_time.take_if(|column| column.column.is_computed() && !right_binding.has_metadata);

        let equalities = std::mem::take(&mut context.conditions.equalities);
        let list_operands = |side: usize| equalities.iter().map(|equality| equality.operands[side]).collect::<Vec<_>>();
        let keys =
            [self.compile_join_key(&left, &list_operands(0))?, self.compile_join_key(&right, &list_operands(1))?];
        let remaining = context.conditions.take_remaining();
        if let Some(first) = remaining.first().filter(|_| is_outer) {
            let error = self.file.error(
                first.at,
                "a LEFT JOIN of streams supports only equalities, time bounds and conditions on its right side",
            );
            return Err(error.help("move the other conditions to WHERE, or into a subquery"));
        }

        let field = left.add_hidden_field("join");
        left.inputs.extend(right.inputs.into_iter().map(|input| RelationInput { is_joined: true, ..input }));
        left.set_max_delay(join.grace_ms);
        left.bindings.push(right.bindings.remove(0).nest_in(&field));
        left.changes = Changes::Never;
        let within = within.unwrap_or([UNBOUNDED_MS; 2]).map(|bound_ms| bound_ms.min(UNBOUNDED_MS));
        left.chain.operations.push(Operation::Join(StreamJoin { right: right.chain, keys, within, field, is_outer }));
        if within[0] == UNBOUNDED_MS && left.windows.find_grouping_window().is_some() {
            left.fix_event_time(&span)?;
        }
        self.push_filter(&mut left, &remaining).map(|()| left)
    }

    fn check_right_side(&self, left: &Relation, right: &Relation, context: &JoinContext<'_>) -> Compiled<()> {
        let name = &right.inputs[0].source.shape.name;
        let is_projection = |operation: &Operation| matches!(operation, Operation::Transform(Transform::Select(_), _));
        let (message, help) =
            if !right.chain.operations.iter().all(is_projection) || !matches!(right.windows, Windows::None) {
                (
                    "the right side of this join may only filter and project one stream".to_owned(),
                    "swap the sides, join equal windows, or insert the right side into a stream of its own",
                )
            } else if left.inputs.iter().any(|input| input.source.shape.name == *name) {
                (
                    format!("a join of {name} with itself is supported only between equal windows"),
                    "copy the stream with a query of its own",
                )
            } else if name.starts_with('!') {
                ("a fault stream is not supported on the right side of a join".to_owned(), "swap the sides")
            } else {
                return Ok(());
            };
        Err(self.file.error(&context.join.table.at, message).help(help))
    }

    /// Takes the conditions that bound the two event times from both sides, and returns `[before_ms, after_ms]`.
    fn take_time_bounds(
        &self,
        [left, right]: [&mut Relation; 2],
        context: &mut JoinContext<'_>,
    ) -> Compiled<Option<[i64; 2]>> {
        let bounds = &mut context.conditions.time_bounds;
        let find_range = |candidate: &TimeBound<'_>| {
            let peers = bounds.iter().filter(|other| other.has_columns_of(candidate));
            let lowest_ms = peers.clone().filter_map(|bound| bound.lowest_ms).max()?;
            // Only an interval shows that a column with no watermark is a time.
            let may_infer = peers.clone().any(|bound| bound.has_interval);
            let has_times = left.is_event_time(&candidate.columns[0], may_infer)
                && right.is_event_time(&candidate.columns[1], may_infer);
            peers
                .filter_map(|bound| bound.highest_ms)
                .min()
                .filter(|_| has_times)
                .map(|highest_ms| (lowest_ms, highest_ms))
        };
        let Some((index, (lowest_ms, highest_ms))) =
            bounds.iter().enumerate().find_map(|(index, it)| Some((index, find_range(it)?)))
        else {
            return Ok(None);
        };
        let (columns, span) = (bounds[index].columns.clone(), self.to_span(bounds[index].whole.at));
        left.use_event_time(Some(&columns[0]), &span)?;
        right.use_event_time(Some(&columns[1]), &span)?;
        // The step's interval includes equal times, so one that does not is widened, and tested again on each pair.
        if lowest_ms <= 0 && highest_ms >= 0 {
            bounds.retain(|bound| {
                bound.columns.iter().zip(&columns).any(|(own, other)| own.get_name() != other.get_name())
            });
        }
        Ok(Some([lowest_ms.saturating_neg().max(0), highest_ms.max(0)]))
    }
}
