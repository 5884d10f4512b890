//! `ROW_NUMBER`, `RANK` and `DENSE_RANK` with a limit: top-N in a window, the top row of a key, and deduplication.

use std::sync::Arc;

use catchment_aggregate::{Function, Ranking, Ties};
use catchment_value::Value;
use sqlparser::ast::{BinaryOperator, Expr, OrderBySort, WindowSpec, WindowType};

use super::aggregates::{MAX_RANK, find_call};
use super::expression::{Compiled, Scope, Term, constant, label};
use super::grouping::{check_window_keys, choose_field_name};
use super::literals::parse_numeric_literal;
use super::names::{find_path, strip_parentheses};
use super::planner::Planner;
use super::relation::{Aggregate, AggregateValue, Changes, Operation, Relation, Windows};
use super::shape::{Role, ShapeColumn};
use super::windows::WINDOW_FIELDS;
use crate::file::File;
use crate::run::{ExpandRanks, Input, Node, Scalar, fields};
use crate::syntax::{Item, Select};
use crate::types::Type;

/// The most expressions after `ORDER BY` in `OVER`.
const MAX_SORT_KEYS: usize = 32;

pub(super) struct RankCall<'q> {
    pub term: Term<'q>,
    function: String,
    specification: &'q WindowSpec,
    limit: usize,
    /// Those of `QUALIFY` that the limit does not imply.
    pub other_conditions: Vec<Term<'q>>,
}

pub(super) struct RankKeys {
    /// Without the window's columns, and each with its column if it is one.
    partition: Vec<(String, Arc<Scalar>, Option<ShapeColumn>)>,
    has_window: bool,
    sort: Vec<Scalar>,
    first_sort_column: Option<ShapeColumn>,
}

impl RankCall<'_> {
    fn is_descending(&self, index: usize) -> bool {
        self.specification.order_by.get(index).is_some_and(|key| key.options.sort == Some(OrderBySort::Desc))
    }
}

impl RankKeys {
    fn is_by_time(&self, relation: &Relation) -> bool {
        self.first_sort_column
            .as_ref()
            .is_some_and(|it| it.role == Role::ProcessingTime || relation.is_event_time(it, false))
    }

    /// Whether the top row of a key is its first.
    pub fn is_deduplication(&self, call: &RankCall<'_>, relation: &Relation) -> bool {
        let is_by_arrival = self.sort.len() == 1 && self.is_by_time(relation) && !call.is_descending(0);
        !self.has_window && (self.sort.is_empty() || is_by_arrival)
    }
}

fn parse_rank_call(tree: &Expr) -> Option<(String, &WindowSpec)> {
    let (name, call) = find_call(tree).filter(|(name, _)| matches!(&**name, "ROW_NUMBER" | "RANK" | "DENSE_RANK"))?;
    let Some(WindowType::WindowSpec(specification)) = &call.over else { return None };
    (call.args.to_string() == "()" && specification.window_frame.is_none()).then_some((name, specification))
}

/// For `rank <= 3` and the like: the operand, the highest rank that passes, and whether all lower ones do.
fn parse_limit(condition: &Expr) -> Option<(&Expr, usize, bool)> {
    use BinaryOperator::{Eq, Gt, GtEq, Lt, LtEq};
    match strip_parentheses(condition) {
        Expr::Between { expr, negated: false, high, .. } => Some((expr, parse_numeric_literal::<usize>(high)?, false)),
        Expr::BinaryOp { left, op, right } => {
            match (parse_numeric_literal::<usize>(left), op, parse_numeric_literal::<usize>(right)) {
                (None, LtEq, Some(limit)) => Some((left, limit, true)),
                (None, Lt, Some(limit)) => Some((left, limit.checked_sub(1)?, true)),
                (None, Eq, Some(limit)) => Some((left, limit, limit == 1)),
                (Some(limit), GtEq, None) => Some((right, limit, true)),
                (Some(limit), Gt, None) => Some((right, limit.checked_sub(1)?, true)),
                (Some(limit), Eq, None) => Some((right, limit, limit == 1)),
                _ => None,
            }
        }
        _ => None,
    }
}

/// The ranking that `QUALIFY`, or else one of `outer_conditions`, limits.
pub(super) fn find_rank_call<'q>(
    file: &File<'_>,
    select: &'q Select,
    outer_conditions: &[Term<'_>],
) -> Compiled<Option<RankCall<'q>>> {
    let find_selected = |operand: &Expr| {
        let name = &find_path(operand)?.last()?.value;
        select.items.iter().find_map(|item| match item {
            Item::Value(value, Some(alias)) if alias.text == *name => Some(Term::from(&**value)),
            _ => None,
        })
    };
    let create_call = |term: Term<'q>, limit, other_conditions| {
        let (function, specification) = parse_rank_call(term.tree)?;
        Some(RankCall { term, function, specification, limit, other_conditions })
    };
    let Some(qualify) = &select.qualify else {
        let mut conditions = outer_conditions.iter().flat_map(|term| term.split_conjunction());
        return Ok(conditions.find_map(|condition| {
            let (operand, limit, _) = parse_limit(condition.tree)?;
            create_call(find_selected(operand)?, limit, Vec::new())
        }));
    };
    let conditions = Term::from(qualify).split_conjunction();
    let call = conditions.iter().enumerate().find_map(|(index, condition)| {
        let (operand, limit, is_implied) = parse_limit(condition.tree)?;
        let others =
            conditions.iter().enumerate().filter(|(other, _)| *other != index || !is_implied).map(|(_, it)| *it);
        create_call(find_selected(operand).unwrap_or(Term { tree: operand, at: condition.at }), limit, others.collect())
    });
    call.map(Some).ok_or_else(|| {
        let error = file.error(&qualify.at, "QUALIFY is supported only with a limit on ROW_NUMBER, RANK or DENSE_RANK");
        error.help("write QUALIFY ROW_NUMBER() OVER (PARTITION BY id ORDER BY at) = 1")
    })
}

impl Scope<'_> {
    /// `windows` are those of the rows that are ranked.
    pub fn compile_rank_keys(&mut self, call: &RankCall<'_>, windows: &Windows) -> Compiled<RankKeys> {
        let (WindowSpec { partition_by, order_by, .. }, at) = (call.specification, call.term.at);
        let (rank, mut partition) = (self.rank.take(), Vec::<(String, _, _)>::new());
        let columns: Vec<_> = partition_by.iter().map(|tree| self.find_column(tree)).collect();
        let has_window =
            !matches!(windows, Windows::None) && columns.iter().flatten().any(|column| column.role.is_window());
        for (tree, column) in partition_by.iter().zip(columns) {
            if column.as_ref().is_none_or(|column| !windows.is_kept_by_grouping(column.role)) {
                let name = find_path(tree)
                    .and_then(|path| path.last())
                    .map_or_else(|| label(tree).into(), |it| it.value.clone());
                let name =
                    choose_field_name(&name, |name| name == "position" || partition.iter().any(|it| it.0 == name));
                partition.push((name, Arc::new(self.compile_scalar(Term { tree, at })?), column));
            }
        }
        let sort =
            order_by.iter().map(|key| self.compile_scalar(Term { tree: &key.expr, at })).collect::<Compiled<_>>()?;
        let first_sort_column = order_by.first().and_then(|key| self.find_time_column(&key.expr));
        self.rank = rank;
        Ok(RankKeys { partition, has_window, sort, first_sort_column })
    }
}

impl Planner<'_> {
    /// Returns whether it is a deduplication, whose rows all have the rank 1.
    pub fn push_rank(&self, relation: &mut Relation, call: &RankCall<'_>, keys: RankKeys) -> Compiled<bool> {
        let (span, order_by) = (self.to_span(call.term.at), &call.specification.order_by);
        relation.refuse_updates("a ranking", &span)?;
        let limit = u32::try_from(call.limit)
            .ok()
            .filter(|limit| (1..=MAX_RANK).contains(limit) && order_by.len() <= MAX_SORT_KEYS);
        let limit = limit.ok_or_else(|| {
            self.file.error(
                call.term.at,
                format!("a ranking takes a limit from 1 to {MAX_RANK}, and at most {MAX_SORT_KEYS} sort keys"),
            )
        })?;
        let is_single = limit == 1 && call.function == "ROW_NUMBER";
        let is_descending = |index: usize| call.is_descending(index);
        let is_by_time = keys.is_by_time(relation)
            || keys.first_sort_column.as_ref().is_some_and(|it| it.column.declared.kind == Type::Timestamp);
        if !keys.has_window {
            self.assign_windows(relation);
            if !is_single {
                let error = self
                    .file
                    .error(call.term.at, "top-N with no window would need retractions, which are not supported");
                return Err(
                    error.help("add window_start and window_end to PARTITION BY, or keep only ROW_NUMBER() = 1")
                );
            }
            if keys.is_deduplication(call, relation) {
                if let Some(column) = keys.first_sort_column.as_ref().filter(|it| it.role != Role::ProcessingTime) {
                    relation.use_event_time(Some(column), &span)?;
                }
                relation.chain.operations.push(Operation::Dedupe(Arc::new(build_dedupe_key(&keys)?)));
                return Ok(true);
            }
        }
        let windows = if keys.has_window { relation.windows.clone() } else { Windows::None };
        check_window_keys(
            &windows,
            &keys.partition.iter().map(|(.., column)| column.clone()).collect::<Vec<_>>(),
            &span,
        )?;

        let to_mask =
            |test: &dyn Fn(usize) -> bool| (0..order_by.len()).map(|index| u32::from(test(index)) << index).sum();
        let ranking = Ranking {
            limit,
            descending_mask: to_mask(&is_descending),
            nulls_first_mask: to_mask(&|index| order_by[index].options.nulls_first == Some(true)),
            ties: match &*call.function {
                "RANK" => Ties::Rank,
                "DENSE_RANK" => Ties::DenseRank,
                _ if is_by_time && is_descending(0) => Ties::Latest,
                _ => Ties::Earliest,
            },
        };
        let text = keys.sort.iter().map(|key| &*key.text).chain(["*"]).collect::<Vec<_>>().join(", ");
        let mut entry: Vec<Node> = keys.sort.into_iter().map(|key| key.node).collect();
        entry.extend(entry.is_empty().then(|| constant(Value::Null)).transpose()?);
        entry.push(Input::Record.into());
        let query = Some(Arc::new(Scalar { node: Input::Array(entry.into()).into(), text }));
        let aggregate = Aggregate {
            keys: keys.partition.iter().map(|(name, query, _)| (name.clone(), Arc::clone(query))).collect(),
            values: vec![AggregateValue {
                name: fields::RANKED_ROWS.to_owned(),
                function: Function::Top(ranking),
                query,
            }],
            window: windows.find_grouping_window(),
            ..Aggregate::default()
        };
        let key_fields = aggregate.keys.iter().map(|(name, _)| name.clone()).chain(["window_start".to_owned()]);
        let copies_window = matches!(windows, Windows::Pending(_));
        let expansion = ExpandRanks { copies_window, key_fields: (!is_single).then(|| key_fields.collect()) };
        relation.chain.operations.push(Operation::Rank(aggregate, Arc::new(expansion)));

        relation.bindings.iter_mut().for_each(|binding| binding.detach());
        for (index, (.., column)) in keys.partition.iter().enumerate() {
            let is_key = |other: &ShapeColumn| column.as_ref().is_some_and(|it| Arc::ptr_eq(&it.column, &other.column));
            for binding in &mut relation.bindings {
                binding.shape.edit_columns(|it| it.key_index = is_key(it).then_some(index).or(it.key_index));
            }
        }
        relation.key_part_count = keys.partition.len() + usize::from(keys.has_window);
        relation.hidden_fields.push(fields::RANK.to_owned());
        relation.hidden_fields.extend(WINDOW_FIELDS.iter().filter(|_| copies_window).map(|field| (*field).to_owned()));
        relation.changes = if keys.has_window { Changes::ByCorrection } else { Changes::Always };
        relation.windows = windows.close();
        Ok(false)
    }
}

/// Null is a key like any other.
fn build_dedupe_key(keys: &RankKeys) -> Compiled<Scalar> {
    let mut parts: Vec<Node> =
        keys.partition.iter().map(|(_, query, _)| Input::Shared(Arc::clone(query)).into()).collect();
    let text = keys.partition.iter().map(|(_, query, _)| &*query.text).collect::<Vec<_>>().join(", ");
    let node = match parts.pop_if(|_| keys.partition.len() == 1) {
        Some(only) => Node::Coalesce(Box::new([only, constant(Value::string("\0null"))?])),
        None => Input::Array(parts.into()).into(),
    };
    Ok(Scalar { node, text })
}
