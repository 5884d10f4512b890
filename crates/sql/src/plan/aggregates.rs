//! Compiles the calls that are no functions of one row: aggregates, rankings and `EXPLODE`.

use std::sync::Arc;

use catchment_aggregate::{Aggregator, Function, Ranking, Ties};
use catchment_value::{Key, Value};
use sqlparser::ast::{self, DuplicateTreatment, Expr, FunctionArg, FunctionArgExpr, FunctionArguments};

use super::calls::list_values;
use super::expression::{Compiled, Scope, constant, label};
use super::literals::parse_numeric_literal;
use super::names::strip_parentheses;
use crate::run::{Input, Labelled, Node, Scalar, UnnestedArray, fields};

const AGGREGATES: &[&str] = &[
    "ANY_VALUE",
    "APPROX_COUNT_DISTINCT",
    "ARG_MAX",
    "ARG_MIN",
    "ARRAY_AGG",
    "AVG",
    "BOOL_AND",
    "BOOL_OR",
    "COLLECT_LIST",
    "COLLECT_SET",
    "COUNT",
    "COUNT_DISTINCT",
    "EARLIEST_BY_OFFSET",
    "FIRST_VALUE",
    "LAST_VALUE",
    "LATEST_BY_OFFSET",
    "LISTAGG",
    "MAX",
    "MAX_BY",
    "MEDIAN",
    "MIN",
    "MIN_BY",
    "PERCENTILE",
    "STRING_AGG",
    "SUM",
    "TOPK",
    "TOPKDISTINCT",
];

const MISSING_AGGREGATES: &[&str] = &[
    "COLLECT",
    "CORRELATION",
    "DISTINCTCOUNT",
    "HISTOGRAM",
    "JSON_ARRAYAGG",
    "JSON_OBJECTAGG",
    "STDDEV",
    "STDDEV_POP",
    "STDDEV_SAMP",
    "STDDEV_SAMPLE",
    "VARIANCE",
    "VAR_POP",
    "VAR_SAMP",
];

/// The most rows that a ranking or `TOPK` keeps for a group.
pub(super) const MAX_RANK: u32 = 10_000;

/// Takes the name in capitals.
pub(super) fn is_aggregate(name: &str) -> bool {
    AGGREGATES.contains(&name) || MISSING_AGGREGATES.contains(&name)
}

/// The call that `tree` is, with its function's name in capitals.
pub(super) fn find_call(tree: &Expr) -> Option<(String, &ast::Function)> {
    let Expr::Function(call) = strip_parentheses(tree) else { return None };
    let [name] = &call.name.0[..] else { return None };
    Some((name.as_ident()?.value.to_uppercase(), call))
}

/// The arguments of a call that has only values, or only `*`.
pub(super) fn list_arguments(call: &ast::Function) -> Option<Vec<&Expr>> {
    let FunctionArguments::List(list) = &call.args else { return None };
    if !list.clauses.is_empty() || !call.within_group.is_empty() || call.null_treatment.is_some() {
        return None;
    }
    if let [FunctionArg::Unnamed(FunctionArgExpr::Wildcard)] = list.args[..] {
        return Some(Vec::new());
    }
    list_values(&list.args)
}

fn rank_by_one_key(limit: u32, is_descending: bool, ties: Ties) -> Function {
    Function::Top(Ranking { limit, descending_mask: is_descending.into(), nulls_first_mask: 0, ties })
}

impl Scope<'_> {
    /// Compiles `tree` if it is an alias, a column of a group, or a call that belongs here.
    pub fn compile_special_form(&mut self, tree: &Expr) -> Compiled<Option<Node>> {
        if let Some(column) = self.find_grouped_column(tree) {
            return Ok(Some(column.to_node()));
        }
        if let Some(aliased) = self.find_alias(tree) {
            let aliases = self.aliases.take();
            let node = self.node(aliased);
            self.aliases.set(aliases);
            return node.map(Some);
        }
        let Some((name, call)) = find_call(tree).filter(|_| matches!(tree, Expr::Function(_))) else { return Ok(None) };
        let is_window_call = name.split('_').next().is_some_and(|it| matches!(it, "TUMBLE" | "HOP" | "SESSION"));
        match &*name {
            _ if call.over.is_some() => self.compile_rank(&name, tree).map(Some),
            name if self.functions.0.contains_key(name) => Ok(None),
            name if is_aggregate(name) => self.compile_aggregate(name, call, tree).map(Some),
            "EXPLODE" | "UNNEST" => self.compile_explode(call, tree).map(Some),
            "META" if self.grouping.is_some() => Err(self
                .error(tree, "META is neither in GROUP BY nor in an aggregate")
                .help("a group has many records")),
            _ if is_window_call => Err(self
                .error(tree, format!("{name} does not match a window in GROUP BY"))
                .help("write GROUP BY TUMBLE(time, interval), and select TUMBLE_START with the same arguments")),
            _ => Ok(None),
        }
    }

    fn compile_rank(&self, name: &str, tree: &Expr) -> Compiled {
        match self.rank {
            Some((call, true)) if strip_parentheses(call) == tree => constant(Value::Int(1)),
            Some((call, false)) if strip_parentheses(call) == tree => Ok(Node::Field(Key::new(fields::RANK))),
            _ if matches!(name, "ROW_NUMBER" | "RANK" | "DENSE_RANK") => Err(self
                .error(tree, format!("{name} is supported only once in a query, and with a limit"))
                .help("write QUALIFY ROW_NUMBER() OVER (…) <= 3, or select it in a subquery and limit it with WHERE")),
            _ => Err(self
                .error(tree, format!("{name} with OVER is not supported"))
                .help("use a HOP window, GROUP BY, or `with_state` in YAML")),
        }
    }

    fn compile_explode(&mut self, call: &ast::Function, tree: &Expr) -> Compiled {
        let (Some(mut explosions), Some([argument])) =
            (self.explosions.take(), list_arguments(call).and_then(|it| <[_; 1]>::try_from(it).ok()))
        else {
            return Err(self
                .error(tree, "EXPLODE takes one array, and stands only in the list after SELECT, outside any other")
                .help("to use its rows in another clause, select it in a subquery"));
        };
        // Its step comes before the one that reads the columns.
        let checked_column_count = std::mem::take(&mut self.checked_column_count);
        let array = Arc::new(Scalar { node: self.node(argument)?, text: argument.to_string() });
        let field = format!("{}exploded{}", fields::PREFIX, explosions.len());
        explosions.push(UnnestedArray { array, field: Key::new(&field), is_map: false });
        (self.explosions, self.checked_column_count) = (Some(explosions), checked_column_count);
        Ok(Node::Field(Key::new(&field)))
    }

    fn compile_aggregate(&mut self, name: &str, call: &ast::Function, tree: &Expr) -> Compiled {
        if MISSING_AGGREGATES.contains(&name) {
            let help = "the aggregates are listed in the manual's page on SQL with state";
            return Err(self.error(tree, format!("the aggregate {name} is not supported")).help(help));
        }
        let Some(mut grouping) = self.grouping.take() else {
            let error = self.error(tree, format!("the aggregate {name} cannot stand here"));
            return Err(error.help("it belongs after SELECT or HAVING, and outside any other aggregate"));
        };
        let unsupported = |scope: &Self| {
            let help = match name {
                "EARLIEST_BY_OFFSET" | "LATEST_BY_OFFSET" => "it takes one value, and gives one that is not null",
                "ARRAY_AGG" | "COLLECT_LIST" => "it takes one value and no ORDER BY; ARRAY_SORT sorts the result",
                _ => "the aggregates are listed in the manual's page on SQL with state",
            };
            scope.error(tree, format!("{name} does not take these arguments or clauses")).help(help)
        };
        let arguments = list_arguments(call).ok_or_else(|| unsupported(self))?;
        let is_distinct = matches!(&call.args, FunctionArguments::List(it) if it.duplicate_treatment == Some(DuplicateTreatment::Distinct));
        let (aliases, explosions, definition_length) =
            (self.aliases.take(), self.explosions.take(), self.definition.len());

        let collect = if is_distinct { Function::CollectDistinct } else { Function::Collect };
        let (function, inputs): (Function, Vec<&Expr>) = match (name, &arguments[..]) {
            ("COUNT", []) if !is_distinct => (Function::CountRows, Vec::new()),
            ("COUNT", [_, ..]) if is_distinct => (Function::CountDistinct, arguments.clone()),
            ("COUNT", [value]) => (Function::Count, vec![value]),
            ("COUNT_DISTINCT" | "APPROX_COUNT_DISTINCT", [value]) => (Function::CountDistinct, vec![value]),
            ("SUM" | "AVG", [value]) if is_distinct => (collect, vec![value]),
            ("SUM", [value]) => (Function::Sum, vec![value]),
            ("AVG", [value]) => (Function::Avg, vec![value]),
            ("MIN" | "BOOL_AND", [value]) => (Function::Min, vec![value]),
            ("MAX" | "BOOL_OR", [value]) => (Function::Max, vec![value]),
            ("COLLECT_SET", [value]) => (Function::CollectDistinct, vec![value]),
            ("COLLECT_LIST" | "ARRAY_AGG", [value]) | ("LISTAGG" | "STRING_AGG", [value] | [value, Expr::Value(_)]) => {
                (collect, vec![value])
            }
            _ if is_distinct => return Err(unsupported(self)),
            ("FIRST_VALUE" | "EARLIEST_BY_OFFSET" | "ANY_VALUE", [value]) => (Function::First, vec![value]),
            ("LAST_VALUE" | "LATEST_BY_OFFSET", [value]) => (Function::Last, vec![value]),
            ("MEDIAN", [value]) => (Function::Percentile(0.5), vec![value]),
            ("PERCENTILE", [value, rank])
                if let Some(rank) = parse_numeric_literal(rank).filter(|it| (0.0..=1.0).contains(it)) =>
            {
                (Function::Percentile(rank), vec![value])
            }
            ("TOPK", [value, limit]) if let Some(limit @ 1..=MAX_RANK) = parse_numeric_literal(limit) => {
                (rank_by_one_key(limit, true, Ties::Earliest), vec![value, value])
            }
            ("TOPKDISTINCT", [value, limit]) if let Some(1..=MAX_RANK) = parse_numeric_literal(limit) => {
                (Function::CollectDistinct, vec![value])
            }
            ("MAX_BY" | "ARG_MAX", [value, key]) => (rank_by_one_key(1, true, Ties::Earliest), vec![key, value]),
            ("MIN_BY" | "ARG_MIN", [value, key]) => (rank_by_one_key(1, false, Ties::Earliest), vec![key, value]),
            _ => return Err(unsupported(self)),
        };
        let mut text = inputs.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
        let mut input = match inputs[..] {
            [] => None,
            [value] => Some(self.node(value)?),
            _ => Some(Input::CompleteArray(self.nodes(inputs)?).into()),
        };
        if let Some(filter) = &call.filter {
            let branch = (self.labelled(filter, filter)?, input.map_or_else(|| constant(true.into()), Ok)?);
            input = Some(Node::Case {
                subject: None,
                branches: Box::new([branch]),
                otherwise: Box::new(constant(Value::Null)?),
            });
            text += &format!(" WHERE {filter}");
        }
        // This has the digests of the user's functions that it calls.
        text += &self.definition[definition_length..];
        let function = if function == Function::CountRows && input.is_some() { Function::Count } else { function };
        let field = grouping.add_value(&label(tree), function, input.map(|node| Scalar { node, text }));
        (self.grouping, self.explosions) = (Some(grouping), explosions);
        self.aliases.set(aliases);
        self.finish_aggregate(Node::Field(Key::new(&field)), (name, is_distinct), arguments.get(1).copied(), tree)
    }

    /// Computes the result of the aggregate `name` from `field` of its row.
    fn finish_aggregate(
        &mut self,
        field: Node,
        (name, is_distinct): (&str, bool),
        parameter: Option<&Expr>,
        tree: &Expr,
    ) -> Compiled {
        let fold = |function, field| {
            Input::Fold(function, Box::new(Aggregator::new(vec![function], 1 << 20)), Box::new(field)).into()
        };
        let list_payloads = |field| Node::from(Input::Payloads(Box::new(field)));
        Ok(match name {
            "SUM" if is_distinct => fold(Function::Sum, field),
            "AVG" if is_distinct => fold(Function::Avg, field),
            "TOPK" => list_payloads(field),
            "TOPKDISTINCT" => {
                let limit = parameter.and_then(parse_numeric_literal).unwrap_or(1);
                list_payloads(fold(rank_by_one_key(limit, true, Ties::Earliest), field))
            }
            "MAX_BY" | "ARG_MAX" | "MIN_BY" | "ARG_MIN" => {
                Node::Element(Box::new([list_payloads(field), constant(Value::Int(1))?]), label(tree))
            }
            "LISTAGG" | "STRING_AGG" => {
                let Node::Field(key) = &field else { unreachable!("an aggregate's result is a field") };
                let first =
                    Node::Element(Box::new([Node::Field(Key::new(&key.name)), constant(Value::Int(1))?]), label(tree));
                let is_empty = Labelled { node: Node::IsNull(Box::new(first)), label: label(tree) };
                let separator = parameter.map_or_else(|| constant(Value::string(",")), |it| self.node(it))?;
                let joined = self.builtin("ARRAY_JOIN", Box::new([field, separator]), tree)?;
                Node::Case {
                    subject: None,
                    branches: Box::new([(is_empty, constant(Value::Null)?)]),
                    otherwise: Box::new(joined),
                }
            }
            _ => field,
        })
    }
}
