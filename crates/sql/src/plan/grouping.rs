//! `GROUP BY`: the keys and the window of an aggregate, and the columns of its rows.

use std::collections::HashMap;
use std::sync::Arc;

use catchment_aggregate::Function;
use catchment_config::{Diagnostic, Span};
use sqlparser::ast::{BinaryOperator, Expr};
use sqlparser::dialect::GenericDialect;
use sqlparser::tokenizer::{Token, Tokenizer};

use super::aggregates::{find_call, is_aggregate};
use super::expression::{Compiled, Scope, Term, label};
use super::literals::parse_numeric_literal;
use super::names::{find_path, strip_parentheses};
use super::planner::Planner;
use super::projection::{iter_values, list_aliases, reads_name};
use super::relation::{Aggregate, AggregateValue, Changes, Operation, Relation, Windows};
use super::shape::{Role, ShapeColumn, WINDOW_COLUMNS};
use super::windows::validate_window;
use crate::file::File;
use crate::run::{Input, Labelled, Node, Origin, Scalar};
use crate::syntax::{Emit, Expression, Item, Select, Window, convert_interval};
use crate::types::Type;

/// Where an aggregate's row has the bounds of its window.
const ROW_WINDOW_FIELDS: [&str; 2] = ["window_start", "window_end"];

pub(super) struct Grouping {
    pub aggregate: Aggregate,
    /// For each key: its signature, and its column in the aggregate's rows.
    key_columns: Vec<(String, ShapeColumn)>,
    /// How the input relates to windows.
    input_windows: Windows,
    pub result_windows: Windows,
    /// The arguments of `GROUP BY TUMBLE(…)`, which `TUMBLE_START` and the like repeat.
    window_arguments: Option<String>,
}

/// Returns a name for a field of an aggregate's row that `is_taken` does not have.
pub(super) fn choose_field_name(name: &str, is_taken: impl Fn(&str) -> bool) -> String {
    let mut candidates = std::iter::successors(Some(name.to_owned()), |name| Some(format!("{name}_")));
    candidates.find(|name| !is_taken(name) && !ROW_WINDOW_FIELDS.contains(&&**name)).unwrap_or_default()
}

/// Whether `select` has an aggregate, which `scope` is the input of.
pub(super) fn is_grouped(select: &Select, scope: &Scope<'_>) -> bool {
    let calls_aggregate =
        |value: &Expression| value.calls.iter().any(|it| is_aggregate(it) && !scope.functions.0.contains_key(it));
    let is_window = |value: &Expression| scope.find_column(&value.tree).is_some_and(|column| column.role.is_window());
    !select.group_by.is_empty()
        || select.having.is_some()
        || select.window.is_some()
        || iter_values(select).any(calls_aggregate)
        || (select.is_distinct && iter_values(select).any(is_window))
}

/// Whether a group that has passed `having` passes it ever after.
pub(super) fn is_monotonic(having: &Expression, file: &File<'_>) -> bool {
    let is_constant = |tree: &Expr| matches!(tree, Expr::Value(_));
    let is_growing = |tree: &Expr, names: &[&str]| find_call(tree).is_some_and(|(name, _)| names.contains(&&*name));
    let has_minus = file.text[having.at.clone()].contains('-');
    Term::from(having).split_conjunction().iter().all(|term| match term.tree {
        Expr::BinaryOp { left, op: BinaryOperator::Gt | BinaryOperator::GtEq, right } => {
            is_constant(right) && is_growing(left, &["COUNT", "COUNT_DISTINCT", "MAX"])
        }
        Expr::BinaryOp { left, op: BinaryOperator::Lt | BinaryOperator::LtEq, right } => {
            (is_constant(right) && !has_minus) && is_growing(left, &["MIN"])
        }
        _ => false,
    })
}

/// Refuses to group the rows by other keys than those of their sessions, or by windows that were taken as values.
pub(super) fn check_window_keys(windows: &Windows, keys: &[Option<ShapeColumn>], span: &Span) -> Compiled<()> {
    let has_key = |name: &String| keys.iter().flatten().any(|column| column.get_name() == name);
    match windows {
        Windows::Expanded => Err(Diagnostic::at(
            span,
            "grouping by a hopping window whose bounds have been used as values is not supported",
        )
        .help("use window_start and window_end only after the grouping, as in HAVING")),
        Windows::Pending(pending)
            if !pending.partition_by.is_empty()
                && (keys.len() != pending.partition_by.len() || !pending.partition_by.iter().all(has_key)) =>
        {
            Err(Diagnostic::at(
                span,
                "grouping sessions by other columns than those of their PARTITION BY is not supported",
            ))
        }
        _ => Ok(()),
    }
}

impl Grouping {
    pub fn has_window(&self) -> bool {
        self.aggregate.window.is_some()
    }

    /// Returns the name of the field that has the result.
    pub fn add_value(&mut self, text: &str, function: Function, query: Option<Scalar>) -> String {
        let Aggregate { keys, values, .. } = &mut self.aggregate;
        let is_same = |it: &&AggregateValue| {
            it.function == function && it.query.as_ref().map(|it| &it.text) == query.as_ref().map(|it| &it.text)
        };
        if let Some(value) = values.iter().find(is_same) {
            return value.name.clone();
        }
        let name = choose_field_name(text, |name| {
            keys.iter().any(|it| it.0 == name) || values.iter().any(|it| it.name == name)
        });
        values.push(AggregateValue { name: name.clone(), function, query: query.map(Arc::new) });
        name
    }

    pub fn push_aggregate(mut self, relation: &mut Relation) {
        if self.aggregate.keys.is_empty() && self.aggregate.values.is_empty() {
            self.add_value("COUNT(*)", Function::CountRows, None);
        }
        let is_updating = self.aggregate.emits_changes || !self.has_window();
        relation.changes = if is_updating { Changes::Always } else { Changes::ByCorrection };
        // No column stands for the window's part of the key.
        relation.key_part_count = self.aggregate.keys.len() + usize::from(self.has_window());
        relation.bindings.iter_mut().for_each(|binding| (binding.has_metadata, binding.row_time) = (false, None));
        (relation.windows, relation.hidden_fields) = (self.result_windows, Vec::new());
        relation.chain.operations.push(Operation::Aggregate(self.aggregate));
    }
}

impl Scope<'_> {
    /// A text that is the same for two spellings of one expression, such as `lower(b.name)` and `LOWER(name)`.
    fn format_signature(&self, tree: &Expr) -> String {
        let text = strip_parentheses(tree).to_string();
        let Ok(tokens) = Tokenizer::new(&GenericDialect, &text).tokenize() else { return text };
        let is_in_path = |left: &Token, right: &Token| {
            matches!((left, right), (Token::Word(_), Token::Period) | (Token::Period, Token::Word(_)))
        };
        let (mut signature, mut parts) = (String::new(), tokens.chunk_by(is_in_path).peekable());
        while let Some(part) = parts.next() {
            let names = part.iter().filter_map(|it| {
                if let Token::Word(word) = it { Some(word.to_ident(sqlparser::tokenizer::Span::empty())) } else { None }
            });
            let names: Vec<_> = names.collect();
            signature += &match (&part[0], parts.peek()) {
                (Token::Word(name), Some([Token::LParen])) => name.value.to_uppercase(),
                (Token::Word(_), _) if let Ok(resolved) = self.resolve(&names) => {
                    let members: Vec<_> = resolved.members.iter().map(|name| &name.value).collect();
                    format!("#{} {:?}{members:?}", resolved.binding_index, resolved.column.get_name())
                }
                _ => format!("{part:?}"),
            };
        }
        signature
    }

    /// The column of the aggregate's rows that `tree` is, if it is a key or belongs to the window.
    pub fn find_grouped_column(&self, tree: &Expr) -> Option<ShapeColumn> {
        let grouping = self.grouping.as_ref().filter(|_| !matches!(tree, Expr::Value(_)))?;
        let signature = self.format_signature(tree);
        if let Some((_, column)) = grouping.key_columns.iter().find(|(known, _)| *known == signature) {
            return Some(column.clone());
        }
        grouping.aggregate.window?;
        let to_column = |role| ShapeColumn::from_window(&label(tree), role, ROW_WINDOW_FIELDS);
        if let Some((name, call)) = find_call(tree) {
            let role = match name.split_once('_')? {
                ("TUMBLE" | "HOP" | "SESSION", "START") => Role::WindowStart,
                ("TUMBLE" | "HOP" | "SESSION", "END") => Role::WindowEnd,
                ("TUMBLE" | "HOP" | "SESSION", "ROWTIME") => Role::WindowTime,
                _ => return None,
            };
            let is_same_window = grouping.window_arguments.as_ref()?.eq_ignore_ascii_case(&call.args.to_string());
            return is_same_window.then(|| to_column(role));
        }
        let path = find_path(tree)?;
        let to_millis = |role| {
            let mut node = to_column(role).to_node();
            // In ksqlDB a session ends at its last record, and not one gap later.
            if let (Role::WindowEnd, Some(Window::Session { gap_ms })) = (role, grouping.aggregate.window) {
                let gap = jiff::Span::new().try_milliseconds(-gap_ms).ok()?;
                node = Node::Shift(Box::new(Labelled { node, label: label(tree) }), Box::new(gap));
            }
            Some(ShapeColumn::new(
                &label(tree),
                Type::Long,
                Origin::Computed(Input::EpochMillis(Box::new(node)).into()),
            ))
        };
        let role = self.resolve(path).ok().filter(|it| it.members.is_empty()).map_or(Role::Plain, |it| it.column.role);
        match (path, &grouping.input_windows) {
            _ if grouping.input_windows.is_kept_by_grouping(role) => Some(to_column(role)),
            ([name], _) if name.value.eq_ignore_ascii_case("WINDOWSTART") => to_millis(Role::WindowStart),
            ([name], _) if name.value.eq_ignore_ascii_case("WINDOWEND") => to_millis(Role::WindowEnd),
            ([name], Windows::None) => {
                WINDOW_COLUMNS.iter().find(|(it, _)| *it == name.value).map(|(_, role)| to_column(*role))
            }
            _ => None,
        }
    }
}

impl Planner<'_> {
    /// The expressions after `GROUP BY`, with numbers and aliases replaced by what they select.
    fn list_group_terms<'q>(&self, select: &'q Select, relation: &Relation) -> Compiled<Vec<Term<'q>>> {
        if select.is_distinct && select.group_by.is_empty() {
            return Ok(iter_values(select)
                .filter(|value| !value.calls.iter().any(|it| is_aggregate(it)))
                .map(Term::from)
                .collect());
        }
        let mut scope = self.create_scope(relation);
        let aliases = list_aliases(self.file, select);
        scope.aliases = aliases.clone().into();
        let to_term = |value: &'q Expression| match parse_numeric_literal::<usize>(&value.tree) {
            Some(ordinal) => match select.items.get(ordinal.wrapping_sub(1)) {
                Some(Item::Value(selected, _)) => Ok(Term::from(&**selected)),
                _ => Err(self.file.error(&value.at, format!("the query has no column {ordinal}"))),
            },
            None => {
                let aliased = scope
                    .find_alias(&value.tree)
                    .and_then(|tree| aliases.iter().find(|it| std::ptr::eq(it.tree, tree)));
                Ok(Term { tree: aliased.map_or(&value.tree, |alias| alias.tree), at: &value.at })
            }
        };
        select.group_by.iter().map(to_term).collect()
    }

    /// The window of `GROUP BY TUMBLE(time, …)`, `HOP` or `SESSION`, with its arguments as text.
    fn compile_group_window(&self, term: Term<'_>, relation: &mut Relation) -> Compiled<Option<(Window, String)>> {
        let Some((name, call)) =
            find_call(term.tree).filter(|(name, _)| matches!(&**name, "TUMBLE" | "HOP" | "SESSION"))
        else {
            return Ok(None);
        };
        let invalid = |message: &str| self.file.error(term.at, message);
        let arguments = super::aggregates::list_arguments(call).unwrap_or_default();
        let (time, lengths) =
            arguments.split_first().ok_or_else(|| invalid("expected a time column and an interval"))?;
        let lengths: Option<Vec<_>> = lengths.iter().map(|length| convert_interval(length)).collect();
        let window = Window::from_call(&name, &lengths.ok_or_else(|| invalid("expected intervals of a fixed length"))?)
            .map_err(invalid)?;
        self.use_event_time(relation, Term { tree: time, at: term.at })?;
        Ok(Some((window, call.args.to_string())))
    }

    /// On a stream whose fields are not declared, a window's bound in `WHERE` would be an absent field.
    pub fn refuse_window_in_filter(&self, select: &Select, relation: &Relation) -> Compiled<()> {
        let Some(filter) = select.filter.as_ref().filter(|_| select.window.is_some()) else { return Ok(()) };
        let is_bound = |name: &&str| {
            reads_name(self.file, filter, name)
                && relation.bindings.iter().all(|binding| !binding.shape.has_column(name))
        };
        ["window_start", "window_end", "WINDOWSTART", "WINDOWEND"].into_iter().find(is_bound).map_or(Ok(()), |name| {
            Err(self
                .file
                .error(&filter.at, format!("{name} is not known before the grouping"))
                .help("test it after HAVING"))
        })
    }

    pub fn start_grouping(&self, select: &Select, relation: &mut Relation) -> Compiled<Grouping> {
        let span = self.to_span(select.group_by.first().map_or(&select.at, |first| &first.at));
        relation.refuse_updates("an aggregate", &span)?;
        let (mut windows, mut window_arguments, mut terms) = (Vec::new(), None, Vec::new());
        if let Some(clause) = &select.window {
            relation.fix_event_time(&self.to_span(&clause.at))?;
            relation.set_max_delay(clause.grace_ms);
            windows.push(clause.window);
        }
        for term in self.list_group_terms(select, relation)? {
            match self.compile_group_window(term, relation)? {
                Some((window, arguments)) => (windows.push(window), window_arguments = Some(arguments)).0,
                None => terms.push(term),
            }
        }

        let mut scope = self.create_scope(relation);
        let columns: Vec<_> = terms.iter().map(|term| scope.find_column(term.tree)).collect();
        let has_window_column = columns.iter().flatten().any(|column| column.role.is_window());
        let input_windows = if has_window_column { relation.windows.clone() } else { Windows::None };
        let (mut keys, mut key_columns, mut own_columns) =
            (Vec::<(String, _)>::new(), Vec::<(String, _)>::new(), Vec::new());
        let aliases = list_aliases(self.file, select).into_iter().rev();
        let aliases: HashMap<_, _> = aliases.map(|alias| (scope.format_signature(alias.tree), alias.name)).collect();
        for (term, column) in terms.into_iter().zip(columns) {
            let signature = scope.format_signature(term.tree);
            if column.as_ref().is_some_and(|it| input_windows.is_kept_by_grouping(it.role))
                || key_columns.iter().any(|it| it.0 == signature)
            {
                continue;
            }
            let alias = aliases.get(&signature).copied();
            let text = label(term.tree);
            let name =
                alias.or(find_path(term.tree).and_then(|path| path.last()).map(|it| &*it.value)).unwrap_or(&text);
            let name = choose_field_name(name, |name| keys.iter().any(|(other, _)| other == name));
            let input = column.clone().unwrap_or_else(|| ShapeColumn::new("", Type::Any, Origin::Field));
            key_columns.push((
                signature,
                ShapeColumn { key_index: Some(keys.len()), sources: Vec::new(), ..input.copy_to_field(&name) },
            ));
            keys.push((name, Arc::new(scope.compile_scalar(term)?)));
            own_columns.push(column);
        }
        check_window_keys(&input_windows, &own_columns, &span)?;
        if !has_window_column {
            self.assign_windows(relation);
        }

        let mut result_windows =
            windows.first().map_or_else(|| input_windows.close(), |window| Windows::Closed(*window));
        windows.extend(input_windows.find_grouping_window());
        if windows.len() > 1 {
            return Err(Diagnostic::at(&span, "a query can group by only one window"));
        }
        let window = windows.pop();
        window
            .map(validate_window)
            .transpose()
            .map_err(|it| it.or_at(&select.window.as_ref().map_or(span, |it| self.to_span(&it.at))))?;
        // As in ksqlDB, its WINDOW clause writes changes unless the query says otherwise.
        let emits_changes = window.is_some()
            && select.emit.as_ref().map_or(select.window.is_some(), |(emit, _)| *emit == Emit::Changes);
        if emits_changes {
            result_windows = Windows::None;
        }
        let retention_ms = select.window.as_ref().and_then(|clause| clause.retention_ms);
        let aggregate = Aggregate { keys, values: Vec::new(), window, emits_changes, retention_ms };
        Ok(Grouping { aggregate, key_columns, input_windows, result_windows, window_arguments })
    }
}
