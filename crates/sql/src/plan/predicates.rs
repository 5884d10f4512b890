//! Compiles the tests that SQL writes with keywords: `IS`, `NOT`, `IN`, `BETWEEN`, `LIKE`, `RLIKE` and `SIMILAR TO`.

use catchment_value::{Time, Value};
use sqlparser::ast::{Expr, Ident, InTarget, UnaryOperator};

use super::expression::{Compiled, Scope, constant, label, string_literal};
use super::names::find_path;
use crate::functions::operators::Comparison;
use crate::run::{Labelled, Node, Pattern, Rules};

impl Scope<'_> {
    /// A test, and whether it is negated.
    pub fn predicate(&mut self, tree: &Expr) -> Compiled<Option<(Node, bool)>> {
        let mut is = |truth, operand| self.labelled(operand, tree).map(|operand| Node::Is(truth, Box::new(operand)));
        Ok(Some(match tree {
            Expr::IsTrue(operand) => (is(Some(true), operand)?, false),
            Expr::IsNotTrue(operand) => (is(Some(true), operand)?, true),
            Expr::IsFalse(operand) => (is(Some(false), operand)?, false),
            Expr::IsNotFalse(operand) => (is(Some(false), operand)?, true),
            Expr::IsUnknown(operand) => (is(None, operand)?, false),
            Expr::IsNotUnknown(operand) => (is(None, operand)?, true),
            Expr::UnaryOp { op: UnaryOperator::Not, expr } => (self.node(expr)?, true),
            Expr::IsNull(operand) => (Node::IsNull(Box::new(self.node(operand)?)), false),
            Expr::IsNotNull(operand) => (Node::IsNull(Box::new(self.node(operand)?)), true),
            Expr::IsNotDistinctFrom(left, right) | Expr::IsDistinctFrom(left, right) => (
                Node::NotDistinct(self.compared_pair(left, right)?, label(tree)),
                matches!(tree, Expr::IsDistinctFrom(..)),
            ),
            Expr::In { expr, target: InTarget::List(list), negated, .. } => {
                (self.against(tree, expr, list.iter().map(|item| (Comparison::Equal, item)), true)?, *negated)
            }
            Expr::Between { expr, negated, low, high } => (
                self.against(tree, expr, [(Comparison::AtLeast, &**low), (Comparison::AtMost, high)], false)?,
                *negated,
            ),
            Expr::Like { negated, any: false, expr, pattern, escape_char }
            | Expr::ILike { negated, any: false, expr, pattern, escape_char } => {
                (self.like(tree, expr, pattern, escape_char.as_deref())?, *negated)
            }
            Expr::RLike { negated, expr, pattern, .. } => {
                self.refuse_text_in_double_quotes(expr, pattern)?;
                let arguments = self.nodes([&**expr, pattern])?;
                (self.builtin("REGEXP", arguments, tree)?, *negated)
            }
            Expr::SimilarTo { negated, expr, pattern, escape_char } => {
                self.refuse_text_in_double_quotes(expr, pattern)?;
                let arguments = self.nodes([&**expr, pattern].into_iter().chain(escape_char.as_deref()))?;
                (self.builtin("SIMILAR TO", arguments, tree)?, *negated)
            }
            Expr::IsJson { expr, kind, unique_keys: None, negated } => {
                let kind = kind.as_ref().map(ToString::to_string).unwrap_or_default();
                let arguments = [self.node(expr)?, constant(Value::string(&kind))?];
                (self.builtin("IS JSON", arguments.into(), tree)?, *negated)
            }
            _ => return Ok(None),
        }))
    }

    fn against<'e>(
        &mut self,
        tree: &Expr,
        subject: &Expr,
        others: impl IntoIterator<Item = (Comparison, &'e Expr)>,
        decisive: bool,
    ) -> Compiled {
        let (left, subject) =
            (subject, Box::new(Labelled { node: self.compile_compared(subject)?, label: label(tree) }));
        let others = others.into_iter().map(|(operator, other)| {
            self.refuse_text_in_double_quotes(left, other)?;
            Ok((operator, self.compile_compared_with(other, left)?))
        });
        Ok(Node::Against { decisive, subject, others: others.collect::<Compiled<_>>()? })
    }

    fn like(&mut self, tree: &Expr, subject: &Expr, pattern: &Expr, escape: Option<&Expr>) -> Compiled {
        let one_character = |escape| {
            string_literal(escape)
                .and_then(|text| text.parse().ok())
                .ok_or_else(|| self.error(escape, "expected one character"))
        };
        let escape = escape.map(one_character).transpose()?;
        let rules = Rules { escape, ignores_case: matches!(tree, Expr::ILike { .. }) };
        let Some(text) = string_literal(pattern) else {
            self.refuse_text_in_double_quotes(subject, pattern)?;
            return Ok(Node::LikeComputed(rules, self.pair(subject, pattern)?, label(tree)));
        };
        let compiled = Pattern::new(text, rules).map_err(|reason| self.error(pattern, reason))?;
        Ok(Node::Like(Box::new(self.labelled(subject, tree)?), Box::new(compiled)))
    }

    pub fn compared_pair(&mut self, left: &Expr, right: &Expr) -> Compiled<Box<[Node; 2]>> {
        self.refuse_text_in_double_quotes(left, right)?;
        Ok(Box::new([self.compile_compared_with(left, right)?, self.compile_compared_with(right, left)?]))
    }

    /// Where fields are not declared, a name in another case than capitals is taken for a field.
    fn is_millis_pseudocolumn(&self, path: &[Ident]) -> bool {
        let (name, is_declared) = (&path[path.len() - 1].value, self.bindings.iter().all(|it| it.shape.is_declared()));
        let is_named = |expected: &str| name == expected || (is_declared && name.eq_ignore_ascii_case(expected));
        let is_bound = path.len() == 1 && self.grouping.is_some() && (is_named("WINDOWSTART") || is_named("WINDOWEND"));
        let is_row_time = is_named("ROWTIME") && self.resolve(path).is_ok_and(|it| it.members.is_empty());
        (is_bound || is_row_time) && self.bindings.iter().all(|binding| !binding.shape.has_column(name))
    }

    /// As in ksqlDB, a string that is compared with `ROWTIME` or a window's bound is a time in milliseconds.
    fn compile_compared_with(&mut self, operand: &Expr, other: &Expr) -> Compiled {
        let name = find_path(other).filter(|path| self.is_millis_pseudocolumn(path)).and_then(<[_]>::last);
        let Some((text, name)) = string_literal(operand).zip(name) else { return self.compile_compared(operand) };
        let time = Time::parse_iso8601(text.as_bytes()).ok_or_else(|| {
            let error = self.error(operand, format!("{} is a time, but this string is none", name.value));
            error.help("write a time such as '2020-01-01T00:00:00', or milliseconds since 1970")
        })?;
        constant(Value::Int(time.seconds * 1000 + i64::from(time.nanos / 1_000_000)))
    }

    /// In `state = "open"` the right side would be an absent field, and every record would be dropped without a word.
    pub fn refuse_text_in_double_quotes(&self, left: &Expr, right: &Expr) -> Compiled<()> {
        let is_quoted = |tree: &Expr| matches!(tree, Expr::Identifier(name) if name.quote_style == Some('"'));
        if self.source.is_declared() || is_quoted(left) || !is_quoted(right) {
            return Ok(());
        }
        Err(self
            .error(right, "this could be meant as text or as a field")
            .help("put text in 'single quotes', or a field in `backticks`"))
    }
}
