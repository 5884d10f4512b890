//! Compiles calls of functions, also those that SQL writes with keywords.

use std::sync::Arc;

use catchment_config::Diagnostic;
use catchment_value::Value;
use sqlparser::ast::{
    CastKind, CeilFloorKind, DateTimeField, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArgOperator,
    FunctionArgumentClause, FunctionArguments, Interval, JsonNullClause, TrimWhereField,
};

use super::expression::{Compiled, Scope, constant, label, string_literal};
use crate::functions::{self, InvalidArgument, hints};
use crate::run::Node;

/// Those that are compiled here, because they do not evaluate all their arguments.
const LAZY: &[&str] = &["COALESCE", "IFNULL", "NVL", "IF", "META"];

/// Those whose first argument is a unit of time, which needs no quotes.
const UNIT_FIRST: &[&str] = &["TIMESTAMPDIFF", "TIMESTAMPADD", "TIMESTAMPSUB", "DATEADD", "DATESUB"];

impl Scope<'_> {
    pub fn call(&mut self, tree: &Expr, call: &Function) -> Compiled {
        let name = get_name(call);
        let own = self.functions.0.get(&name);
        if own.is_none()
            && let Some(rewritten) = rewrite_json_clauses(&name, call)
        {
            return self.node(&rewritten);
        }
        let arguments = list_plain_arguments(call).ok_or_else(|| {
            match hints::find_unsupported(&name).filter(|_| own.is_none()) {
                Some(_) => self.unknown_function(&name, tree),
                None => self.error(tree, "a function takes only values, with commas between them"),
            }
        })?;
        if let Some(own) = own {
            self.definition += &own.definition;
            return Ok(Node::Call(Arc::clone(own), self.nodes(arguments)?));
        }
        match (name.as_str(), arguments.as_slice()) {
            ("COALESCE", [_, ..]) | ("IFNULL" | "NVL", [_, _]) => {
                let operands = arguments.iter().map(|argument| self.compile_operand(argument));
                Ok(Node::Coalesce(operands.collect::<Compiled<_>>()?))
            }
            ("IF", [condition, then, otherwise]) => {
                let branch = (self.labelled(condition, condition)?, self.compile_operand(then)?);
                Ok(Node::Case {
                    subject: None,
                    branches: Box::new([branch]),
                    otherwise: Box::new(self.compile_operand(otherwise)?),
                })
            }
            ("META", [key]) if let Some(key) = string_literal(key) => Ok(Node::Meta(key.into())),
            (name, _) if LAZY.contains(&name) => {
                let help = "write COALESCE(a, …), IFNULL(a, b), IF(condition, a, b) or META('key')";
                Err(self.error(tree, format!("{name} does not take these arguments")).help(help))
            }
            (name, [Expr::Identifier(unit), rest @ ..]) if UNIT_FIRST.contains(&name) => {
                self.compile_with_unit(name, &unit.value, rest, tree)
            }
            ("FROM_UNIXTIME", [time, pattern @ ..])
                if pattern.len() < 2
                    && let Some([]) = self.find_builtin_arguments(time, "UNIX_TIMESTAMP").as_deref() =>
            {
                // The two engines' units cancel out.
                let now = self.builtin("NOW", Box::new([]), tree)?;
                let [pattern] = pattern else { return Ok(now) };
                let arguments = [now, self.node(pattern)?];
                self.builtin("DATE_FORMAT", arguments.into(), tree)
            }
            ("FROM_UNIXTIME", [seconds, pattern]) => {
                let seconds = self.nodes([*seconds])?;
                let whole_seconds = self.builtin("FLOOR", seconds, tree)?;
                let arguments =
                    [self.builtin("TIMESTAMP_SECONDS", Box::new([whole_seconds]), tree)?, self.node(pattern)?];
                self.builtin("DATE_FORMAT", arguments.into(), tree)
            }
            ("UNIX_TIMESTAMP", [text]) if is_cast_to_string(text) => {
                self.nodes(arguments).and_then(|arguments| self.builtin("UNIX_SECONDS", arguments, tree))
            }
            ("UNIX_TIMESTAMP", [time]) if self.find_builtin_arguments(time, "FROM_UNIXTIME").is_some() => {
                Err(self.describe_invalid_argument(hints::refuse_unix_timestamp(), tree))
            }
            _ => self.nodes(arguments).and_then(|arguments| self.builtin(&name, arguments, tree)),
        }
    }

    /// The arguments of `tree`, if it is a call of the built-in function `name`.
    fn find_builtin_arguments<'e>(&self, tree: &'e Expr, name: &str) -> Option<Vec<&'e Expr>> {
        let Expr::Function(call) = tree else { return None };
        list_plain_arguments(call).filter(|_| get_name(call) == name && !self.functions.0.contains_key(name))
    }

    fn compile_with_unit(&mut self, name: &str, unit: &str, others: &[&Expr], tree: &Expr) -> Compiled {
        let unit = constant(Value::string(unit.trim_matches('\'')))?;
        let arguments = std::iter::once(unit).chain(self.nodes(others.iter().copied())?).collect();
        self.builtin(name, arguments, tree)
    }

    /// The forms with keywords, such as `TRIM(LEADING 'x' FROM a)`. Anything else is refused here.
    pub fn special_call(&mut self, tree: &Expr) -> Compiled {
        const WHOLE: CeilFloorKind = CeilFloorKind::DateTimeField(DateTimeField::NoDateTime);
        let (name, arguments): (&str, Vec<&Expr>) = match tree {
            Expr::Ceil { expr, field } if *field == WHOLE => ("CEIL", vec![expr]),
            Expr::Floor { expr, field } if *field == WHOLE => ("FLOOR", vec![expr]),
            Expr::Ceil { expr, field: CeilFloorKind::DateTimeField(unit) } => {
                return self.compile_with_unit("CEIL TO", &unit.to_string(), &[expr], tree);
            }
            Expr::Floor { expr, field: CeilFloorKind::DateTimeField(unit) } => {
                return self.compile_with_unit("DATE_TRUNC", &unit.to_string(), &[expr], tree);
            }
            Expr::Overlay { expr, overlay_what, overlay_from, overlay_for } => {
                ("OVERLAY", [&**expr, overlay_what, overlay_from].into_iter().chain(overlay_for.as_deref()).collect())
            }
            Expr::Position { expr, r#in } => ("STRPOS", vec![r#in, expr]),
            Expr::AtTimeZone { timestamp, time_zone } => ("TIMEZONE", vec![time_zone, timestamp]),
            Expr::Array(array) => ("JSON_ARRAY", array.elem.iter().collect()),
            Expr::Substring { expr, substring_from: Some(from), substring_for, .. } => {
                ("SUBSTRING", [&**expr, from].into_iter().chain(substring_for.as_deref()).collect())
            }
            Expr::Trim { trim_where, trim_what, expr, trim_characters } => {
                let name = match trim_where {
                    Some(TrimWhereField::Leading) => "LTRIM",
                    Some(TrimWhereField::Trailing) => "RTRIM",
                    _ => "TRIM",
                };
                (
                    name,
                    [&**expr].into_iter().chain(trim_what.as_deref()).chain(trim_characters.iter().flatten()).collect(),
                )
            }
            Expr::Extract { field, expr, .. } => {
                return self.compile_with_unit("DATE_PART", &field.to_string(), &[expr], tree);
            }
            Expr::Interval(_) => {
                return Err(self.error(tree, "an interval can only be added to a timestamp, or taken from one"));
            }
            Expr::Subquery(_) | Expr::Exists { .. } => return Err(self.error(tree, "subqueries are not supported")),
            _ => return Err(self.error(tree, format!("`{}` is not supported", label(tree)))),
        };
        self.nodes(arguments).and_then(|arguments| self.builtin(name, arguments, tree))
    }

    pub fn builtin(&self, name: &str, arguments: Box<[Node]>, tree: &Expr) -> Compiled {
        let function = functions::find(name).ok_or_else(|| self.unknown_function(name, tree))?;
        if !function.arity.contains(&arguments.len()) {
            let expected = match (*function.arity.start(), *function.arity.end()) {
                (1, 1) => "1 argument".to_owned(),
                (least, most) if least == most => format!("{least} arguments"),
                (least, usize::MAX) => format!("{least} or more arguments"),
                (least, most) if most == least + 1 => format!("{least} or {most} arguments"),
                (least, most) => format!("{least} to {most} arguments"),
            };
            return Err(self.error(tree, format!("{name} takes {expected}, but is given {}", arguments.len())));
        }
        let literals: Vec<_> = arguments
            .iter()
            .map(|argument| match argument {
                Node::Constant(value) if !value.get().is_absent() => Some(value.get()),
                _ => None,
            })
            .collect();
        Ok(match function.prepare(&literals).map_err(|invalid| self.describe_invalid_argument(invalid, tree))? {
            Some(prepared) => Node::Prepared(function, prepared, arguments, label(tree)),
            None => Node::Builtin(function, arguments, label(tree)),
        })
    }

    fn describe_invalid_argument(&self, invalid: InvalidArgument, tree: &Expr) -> Diagnostic {
        let argument = match (tree, invalid.index) {
            (Expr::Function(call), Some(index)) => list_plain_arguments(call).and_then(|all| all.get(index).copied()),
            (Expr::RLike { pattern, .. } | Expr::SimilarTo { pattern, .. }, _) => Some(&**pattern),
            (Expr::AtTimeZone { time_zone, .. }, _) => Some(&**time_zone),
            _ => None,
        };
        let excerpt = invalid.excerpt.map(|excerpt| format!(": {excerpt}")).unwrap_or_default();
        let error = self.error(argument.unwrap_or(tree), invalid.reason + &excerpt);
        Diagnostic { help: invalid.help.map(str::to_owned), ..error }
    }

    fn unknown_function(&self, name: &str, tree: &Expr) -> Diagnostic {
        if let Some(help) = hints::find_unsupported(name) {
            return self.error(tree, format!("the function {name} is not supported")).help(help);
        }
        let own = self.functions.0.values().map(|function| function.name.as_str());
        self.error(tree, format!("unknown function {name}"))
            .help(hints::suggest_name(name, own.chain(LAZY.iter().copied())))
    }

    /// `time + INTERVAL '1' DAY`, or with `'1 day'`.
    pub fn shift(&mut self, tree: &Expr, time: &Expr, interval: &Interval, is_back: bool) -> Compiled {
        let amount = string_literal(&interval.value).map_or_else(|| label(&interval.value).into(), str::to_owned);
        let unit = interval.leading_field.as_ref().map(ToString::to_string).unwrap_or_default();
        let text = format!("{amount} {unit}").to_lowercase();
        let span =
            text.trim().parse::<jiff::Span>().ok().filter(|_| interval.last_field.is_none()).ok_or_else(|| {
                self.error(&interval.value, "this is not a length of time")
                    .help("write INTERVAL '2' DAY or INTERVAL '1 hour 30 minutes'")
            })?;
        Ok(Node::Shift(Box::new(self.labelled(time, tree)?), Box::new(if is_back { span.negate() } else { span })))
    }
}

/// In capitals.
fn get_name(call: &Function) -> String {
    let parts: Vec<_> = call.name.0.iter().filter_map(|part| part.as_ident()).map(|part| &*part.value).collect();
    parts.join(".").to_uppercase()
}

fn is_cast_to_string(tree: &Expr) -> bool {
    let Expr::Cast { data_type, .. } = tree else { return false };
    matches!(&*data_type.to_string().to_uppercase(), "STRING" | "VARCHAR" | "TEXT")
}

/// `JSON_VALUE(… RETURNING type)` as a cast, and `JSON_OBJECT('key' VALUE value)` with commas.
fn rewrite_json_clauses(name: &str, call: &Function) -> Option<Expr> {
    let FunctionArguments::List(list) = &call.args else { return None };
    let build_call = |args| {
        let list = sqlparser::ast::FunctionArgumentList {
            args,
            clauses: Vec::new(),
            duplicate_treatment: list.duplicate_treatment,
        };
        Expr::Function(Function { args: FunctionArguments::List(list), ..call.clone() })
    };
    let split_pair = |argument: &FunctionArg| {
        let (key, value) = match argument {
            FunctionArg::Named { name, arg, operator: FunctionArgOperator::Value }
                if name.quote_style == Some('\'') =>
            {
                (Expr::Value(sqlparser::ast::Value::SingleQuotedString(name.value.clone()).with_span(name.span)), arg)
            }
            FunctionArg::Named { name, arg, operator: FunctionArgOperator::Value } => {
                (Expr::Identifier(name.clone()), arg)
            }
            FunctionArg::ExprNamed { name, arg, operator: FunctionArgOperator::Value } => (name.clone(), arg),
            _ => return None,
        };
        Some([FunctionArgExpr::Expr(key), value.clone()].map(FunctionArg::Unnamed))
    };
    match (name, list.clauses.as_slice()) {
        ("JSON_VALUE", [FunctionArgumentClause::JsonReturningClause(returning)]) => Some(Expr::Cast {
            kind: CastKind::TryCast,
            expr: Box::new(build_call(list.args.clone())),
            data_type: returning.data_type.clone(),
            format: None,
        }),
        ("JSON_OBJECT", [] | [FunctionArgumentClause::JsonNullClause(JsonNullClause::NullOnNull)])
            if !list.args.is_empty() =>
        {
            Some(build_call(list.args.iter().map(split_pair).collect::<Option<Vec<_>>>()?.into_flattened()))
        }
        _ => None,
    }
}

/// `None` if any argument is named, or is `*`.
pub(super) fn list_values(arguments: &[FunctionArg]) -> Option<Vec<&Expr>> {
    let get_value = |argument| {
        if let &FunctionArg::Unnamed(FunctionArgExpr::Expr(ref value)) = argument { Some(value) } else { None }
    };
    arguments.iter().map(get_value).collect()
}

/// The arguments of a call that has nothing else in it.
fn list_plain_arguments(call: &Function) -> Option<Vec<&Expr>> {
    let has_clauses =
        call.over.is_some() || call.filter.is_some() || call.null_treatment.is_some() || !call.within_group.is_empty();
    match &call.args {
        _ if has_clauses || call.parameters != FunctionArguments::None => None,
        FunctionArguments::None => Some(Vec::new()),
        FunctionArguments::List(list) if list.duplicate_treatment.is_none() && list.clauses.is_empty() => {
            list_values(&list.args)
        }
        _ => None,
    }
}
