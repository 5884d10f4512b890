//! Compiles the parser's expressions.

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::fmt::{self, Write};

use catchment_bloblang::{Arena, OwnedValue, Value};
use catchment_config::Diagnostic;
use catchment_value::stack::with_stack;
use sqlparser::ast::{self, AccessExpr, BinaryOperator, CastKind, DataType, Expr, UnaryOperator};

use super::functions::Functions;
use super::grouping::Grouping;
use super::literals::{fold_exactly, negate_long_literal, parse_number};
use super::names::strip_parentheses;
use super::shape::{Binding, Shape};
use crate::file::{ByteRange, File};
use crate::functions::operators::{Arithmetic, Comparison};
use crate::run::{Labelled, Node, Scalar, UnnestedArray};
use crate::syntax::{Expression, to_byte_range};
use crate::types::Type;

/// How deep a compiled expression may be. A run of `AND`, `OR` or `||` is one level.
const MAX_DEPTH: usize = 128;
/// An error quotes so many bytes of its expression.
const MAX_LABEL: usize = 120;

pub(super) type Compiled<T = Node> = Result<T, Diagnostic>;

/// An expression, or a part of one.
#[derive(Clone, Copy)]
pub(super) struct Term<'t> {
    pub tree: &'t Expr,
    /// That of the whole expression.
    pub at: &'t ByteRange,
}

impl<'t> From<&'t Expression> for Term<'t> {
    fn from(expression: &'t Expression) -> Self {
        Self { tree: &expression.tree, at: &expression.at }
    }
}

impl Term<'_> {
    /// The conditions that must all hold, in order.
    pub fn split_conjunction(self) -> Vec<Self> {
        let (mut pending, mut terms) = (vec![self.tree], Vec::new());
        while let Some(tree) = pending.pop() {
            match strip_parentheses(tree) {
                Expr::BinaryOp { left, op: BinaryOperator::And, right } => pending.extend([&**right, left]),
                tree => terms.push(Self { tree, at: self.at }),
            }
        }
        terms
    }
}

/// The name of a selected column, which the later clauses may use.
#[derive(Clone, Copy)]
pub(super) struct Alias<'a> {
    pub name: &'a str,
    pub tree: &'a Expr,
    /// Whether a selected column reads an input of that name, as in `UPPER(x) AS x`.
    pub is_input_name: bool,
}

/// What the compiled expressions read.
#[derive(Default)]
pub(super) struct Usage {
    pub binding_indices: HashSet<usize>,
    pub has_unqualified_name: bool,
    /// Whether a column is read that is no field, such as a key.
    pub has_derived_column: bool,
}

/// What the names in one step of a query mean.
pub(super) struct Scope<'s> {
    pub file: &'s File<'s>,
    pub functions: &'s Functions,
    pub bindings: &'s [Binding],
    /// That of the first binding.
    pub source: &'s Shape,
    /// How many of its columns the step reads before any expression.
    pub checked_column_count: usize,
    /// The window function whose columns have no values yet, and the set to which reading one adds it.
    pub unassigned_windows: Option<(usize, &'s RefCell<HashSet<usize>>)>,
    /// Present where expressions are over the rows of an aggregate.
    pub grouping: Option<Grouping>,
    pub aliases: Cell<Vec<Alias<'s>>>,
    /// The query's ranking, and whether it is always 1.
    pub rank: Option<(&'s Expr, bool)>,
    /// Present where `EXPLODE` may stand.
    pub explosions: Option<Vec<UnnestedArray>>,
    pub usage: Usage,
    /// All that has been compiled, without its comments and layout.
    pub definition: String,
    /// The whole expression that is being compiled.
    at: ByteRange,
    pub depth: usize,
}

impl<'s> Scope<'s> {
    pub fn new(file: &'s File<'s>, functions: &'s Functions, bindings: &'s [Binding]) -> Self {
        Self {
            file,
            functions,
            bindings,
            source: &bindings[0].shape,
            checked_column_count: 0,
            unassigned_windows: None,
            grouping: None,
            aliases: Cell::default(),
            rank: None,
            explosions: None,
            usage: Usage::default(),
            definition: String::new(),
            at: 0..0,
            depth: 0,
        }
    }

    pub fn value(&mut self, term: Term<'_>) -> Compiled {
        self.at = term.at.clone();
        let node = self.node(term.tree)?;
        self.definition += &format!(" {};", term.tree);
        Ok(node)
    }

    /// Compiles a query for another step than the one that has read the columns.
    pub fn compile_scalar(&mut self, term: Term<'_>) -> Compiled<Scalar> {
        let (definition_length, checked_column_count) =
            (self.definition.len(), std::mem::take(&mut self.checked_column_count));
        let node = self.value(term)?;
        self.checked_column_count = checked_column_count;
        Ok(Scalar { node, text: self.definition[definition_length..].trim_start().trim_end_matches(';').to_owned() })
    }

    /// The condition that all of `terms` hold, if there are any.
    pub fn compile_conditions(&mut self, terms: &[Term<'_>]) -> Compiled<Option<Labelled>> {
        let compile = |term: &Term<'_>| Ok(Labelled { node: self.value(*term)?, label: label(term.tree) });
        let mut operands = terms.iter().map(compile).collect::<Compiled<Vec<_>>>()?;
        if operands.len() < 2 {
            return Ok(operands.pop());
        }
        let label = operands.iter().map(|operand| &*operand.label).collect::<Vec<_>>().join(" AND ").into();
        Ok(Some(Labelled { node: Node::Logic { decisive: false, operands: operands.into() }, label }))
    }

    /// The parser knows the places of names and literals only, so a mistake elsewhere marks the nearest of those.
    pub fn error(&self, mut near: &Expr, message: impl Into<String>) -> Diagnostic {
        let span = loop {
            near = match near {
                Expr::Identifier(name) => break Some(name.span),
                Expr::CompoundIdentifier(names) => break names.first().map(|name| name.span),
                Expr::Value(value) | Expr::TypedString(ast::TypedString { value, .. }) => break Some(value.span),
                Expr::Function(call) => {
                    break call.name.0.first().and_then(|name| name.as_ident()).map(|name| name.span);
                }
                Expr::Nested(inner) | Expr::BinaryOp { left: inner, .. } | Expr::UnaryOp { expr: inner, .. } => inner,
                Expr::Cast { expr: inner, .. } | Expr::Interval(ast::Interval { value: inner, .. }) => inner,
                _ => break None,
            };
        };
        self.file.error(&span.map(to_byte_range).filter(|at| !at.is_empty()).unwrap_or(self.at.clone()), message)
    }

    pub fn node(&mut self, tree: &Expr) -> Compiled {
        self.deeper(1)?;
        let node = with_stack(|| match tree {
            _ if let Some(node) = self.compile_special_form(tree)? => Ok(node),
            Expr::Nested(inner) => self.node(inner),
            Expr::BinaryOp { left, op, right } => self.binary(tree, left, op, right),
            Expr::Function(call) => self.call(tree, call),
            _ => self.other(tree),
        });
        self.depth -= 1;
        node
    }

    pub fn deeper(&mut self, levels: usize) -> Compiled<()> {
        self.depth += levels;
        if self.depth <= MAX_DEPTH {
            return Ok(());
        }
        let deep = self.file.error(&self.at, format!("this expression is more than {MAX_DEPTH} operations deep"));
        Err(deep.help("compute a part of it in an INSERT of its own, or in a function"))
    }

    pub fn nodes<'e>(&mut self, trees: impl IntoIterator<Item = &'e Expr>) -> Compiled<Box<[Node]>> {
        trees.into_iter().map(|tree| self.node(tree)).collect()
    }

    /// Compiles `part`, whose errors will quote `whole`.
    pub fn labelled(&mut self, part: &Expr, whole: &Expr) -> Compiled<Labelled> {
        Ok(Labelled { node: self.node(part)?, label: label(whole) })
    }

    pub fn pair(&mut self, left: &Expr, right: &Expr) -> Compiled<Box<[Node; 2]>> {
        Ok(Box::new([self.node(left)?, self.node(right)?]))
    }

    fn other(&mut self, tree: &Expr) -> Compiled {
        match tree {
            Expr::Value(literal) => self.literal(tree, &literal.value),
            Expr::Identifier(name) => self.compile_path(std::slice::from_ref(name), &[], tree),
            Expr::CompoundIdentifier(names) => self.compile_path(names, &[], tree),
            Expr::CompoundFieldAccess { root, access_chain } if let Expr::Identifier(first) = &**root => {
                let dotted = access_chain.iter().map_while(|access| match access {
                    AccessExpr::Dot(Expr::Identifier(name)) => Some(name),
                    _ => None,
                });
                let names: Vec<_> = std::iter::once(first).chain(dotted).cloned().collect();
                self.compile_path(&names, &access_chain[names.len() - 1..], tree)
            }
            Expr::CompoundFieldAccess { root, access_chain } => {
                self.node(root).and_then(|root| self.compile_access((root, None), &[], access_chain, tree))
            }
            Expr::UnaryOp { op: UnaryOperator::Minus, expr } if let Some(negated) = negate_long_literal(expr) => {
                Ok(Node::Constant(negated))
            }
            Expr::UnaryOp { op: op @ (UnaryOperator::Minus | UnaryOperator::Plus), expr } => {
                let operator = if *op == UnaryOperator::Minus { Arithmetic::Subtract } else { Arithmetic::Add };
                Ok(Node::Arithmetic(operator, Box::new([constant(Value::Int(0))?, self.node(expr)?]), label(tree)))
            }
            Expr::Cast { kind, expr, data_type, format: None } => {
                self.cast(tree, expr, data_type, matches!(kind, CastKind::TryCast | CastKind::SafeCast))
            }
            Expr::TypedString(typed) => self.cast(tree, &Expr::Value(typed.value.clone()), &typed.data_type, false),
            Expr::Case { operand, conditions, else_result, .. } => {
                let subject = operand.as_deref().map(|subject| self.node(subject).map(Box::new)).transpose()?;
                let branches = conditions.iter().map(|branch| {
                    operand.iter().try_for_each(|left| self.refuse_text_in_double_quotes(left, &branch.condition))?;
                    let quoted = if subject.is_some() { tree } else { &branch.condition };
                    Ok((self.labelled(&branch.condition, quoted)?, self.compile_operand(&branch.result)?))
                });
                let branches = branches.collect::<Compiled<_>>()?;
                let otherwise =
                    else_result.as_deref().map_or(constant(Value::Null), |result| self.compile_operand(result))?;
                Ok(Node::Case { subject, branches, otherwise: Box::new(otherwise) })
            }
            _ => match self.predicate(tree)? {
                Some((node, false)) => Ok(node),
                Some((node, true)) => Ok(Node::Not(Box::new(Labelled { node, label: label(tree) }))),
                None => self.special_call(tree),
            },
        }
    }

    fn binary(&mut self, tree: &Expr, left: &Expr, op: &BinaryOperator, right: &Expr) -> Compiled {
        use BinaryOperator::*;
        let comparison = match (op, left, right) {
            (Plus | Minus, time, Expr::Interval(interval)) | (Plus, Expr::Interval(interval), time) => {
                return self.shift(tree, time, interval, *op == Minus);
            }
            (And | Or, ..) => {
                let operands = run_of(op, tree).into_iter().map(|operand| self.labelled(operand, operand));
                return Ok(Node::Logic { decisive: *op == Or, operands: operands.collect::<Compiled<_>>()? });
            }
            (StringConcat, ..) => {
                return self.nodes(run_of(op, tree)).and_then(|parts| self.builtin("||", parts, tree));
            }
            _ if let Some(operator) = Arithmetic::from_operator(op) => {
                return self.compile_arithmetic(tree, left, operator, right);
            }
            (Eq, ..) => Comparison::Equal,
            (NotEq, ..) => Comparison::NotEqual,
            (Lt, ..) => Comparison::Less,
            (LtEq, ..) => Comparison::AtMost,
            (Gt, ..) => Comparison::Greater,
            (GtEq, ..) => Comparison::AtLeast,
            _ => return Err(self.error(right, format!("the operator {op} is not supported"))),
        };
        let operands = self.compared_pair(left, right)?;
        let create_node = if operands.iter().any(Node::may_be_literal) { Node::LiteralCompare } else { Node::Compare };
        Ok(create_node(comparison, operands, label(tree)))
    }

    fn compile_arithmetic(&mut self, tree: &Expr, left: &Expr, operator: Arithmetic, right: &Expr) -> Compiled {
        let operands = Box::new([self.compile_operand(left)?, self.compile_operand(right)?]);
        let has_literal = operands.iter().any(Node::may_be_literal);
        let create_node = if has_literal { Node::LiteralArithmetic } else { Node::Arithmetic };
        Ok(create_node(operator, operands, label(tree)))
    }

    /// Compiles an expression whose value may meet a decimal. If it consists of literals, it keeps its exact value.
    pub fn compile_operand(&mut self, tree: &Expr) -> Compiled {
        Ok(match self.node(tree)? {
            Node::Constant(value) if matches!(value.get(), Value::Int(_)) => Node::Constant(value),
            node => attach_exact_value(node, tree),
        })
    }

    /// Compiles an operand of a comparison. A single literal compares exactly as it is.
    pub fn compile_compared(&mut self, tree: &Expr) -> Compiled {
        Ok(match self.node(tree)? {
            node @ Node::Constant(_) => node,
            node => attach_exact_value(node, tree),
        })
    }

    fn literal(&self, tree: &Expr, literal: &ast::Value) -> Compiled {
        let arena = Arena::new();
        constant(match literal {
            ast::Value::Null => Value::Null,
            ast::Value::Boolean(value) => Value::Bool(*value),
            ast::Value::SingleQuotedString(text) => Value::string(text),
            ast::Value::Number(digits, _) => {
                parse_number(digits, &arena).ok_or_else(|| self.error(tree, "this number is out of range"))?
            }
            _ => {
                return Err(self
                    .error(tree, "this kind of literal is not supported")
                    .help("write text as 'text', and a name as \"name\""));
            }
        })
    }

    fn cast(&mut self, tree: &Expr, operand: &Expr, to: &DataType, or_null: bool) -> Compiled {
        let to =
            Type::named(&to.to_string()).map_err(|error| Diagnostic { span: self.error(tree, "").span, ..error })?;
        let mut compiled = self.labelled(operand, tree)?;
        if let Type::Decimal(_) = to
            && let Some(exact) = fold_exactly(operand)
        {
            compiled.node = Node::Constant(exact);
        }
        match compiled {
            Labelled { node: Node::Constant(value), .. } if !or_null => {
                constant(to.cast(value.get(), &Arena::new()).map_err(|reason| self.error(tree, reason))?)
            }
            operand => Ok(Node::Cast { to, or_null, operand: Box::new(operand) }),
        }
    }
}

fn attach_exact_value(node: Node, tree: &Expr) -> Node {
    match fold_exactly(tree) {
        Some(exact) => Node::Literals(Box::new(node), exact),
        None => node,
    }
}

pub(super) fn constant(value: Value<'_>) -> Compiled {
    OwnedValue::new(value).map(|value| Node::Constant(Box::new(value))).map_err(|error| Diagnostic::new(error.text()))
}

pub(super) fn string_literal(tree: &Expr) -> Option<&str> {
    if let Expr::Value(ast::ValueWithSpan { value: ast::Value::SingleQuotedString(text), .. }) = tree {
        Some(text)
    } else {
        None
    }
}

/// The operands of `a AND b AND c`, which the parser nests to the left.
fn run_of<'e>(operator: &BinaryOperator, mut tree: &'e Expr) -> Vec<&'e Expr> {
    let mut operands = Vec::new();
    while let Expr::BinaryOp { left, op, right } = tree
        && op == operator
    {
        operands.push(&**right);
        tree = left;
    }
    operands.push(tree);
    operands.reverse();
    operands
}

/// The expression on one line, cut where it is long.
pub(super) fn label(tree: &Expr) -> Box<str> {
    struct Short(String);
    impl Write for Short {
        fn write_str(&mut self, text: &str) -> fmt::Result {
            let fitting = text.floor_char_boundary(MAX_LABEL.saturating_sub(self.0.len()));
            self.0 += &text[..fitting];
            if fitting == text.len() { Ok(()) } else { Err(fmt::Error) }
        }
    }
    let mut short = Short(String::new());
    let ending = if write!(short, "{tree}").is_ok() { "" } else { "…" };
    (short.0 + ending).into()
}
