//! Compiled expressions, and their evaluation under SQL's rules for null.

use std::sync::Arc;

use catchment_processors::{Context, Kind, Message, Problem};
use catchment_value::{Arena, Key, Object, Operand, OwnedValue, Value, cpu_time};

use super::{CPU_TIME_EXCEEDED, Input, Pattern, Rules, UserFunction};
use crate::functions::operators::{Arithmetic, Comparison, element};
use crate::functions::{Builtin, Failed, Prepared, time};
use crate::types::Type;

/// A longer string is worth a check of the record's memory.
const LONG_STRING: usize = 4096;

/// The problem is behind a pointer so that a result is no larger than a value.
pub(super) type Outcome<'a, T = Value<'a>> = Result<T, &'a Problem<'a>>;

/// An expression, with its text for the errors that arise in it.
pub(crate) struct Labelled {
    pub node: Node,
    pub label: Box<str>,
}

pub(crate) enum Node {
    Constant(Box<OwnedValue>),
    /// A declared attribute, by its index.
    Column(usize),
    /// A field of a record whose stream declares none.
    Field(Key),
    Input(Input),
    Member(Box<Self>, Key),
    Element(Box<[Self; 2]>, Box<str>),
    Arithmetic(Arithmetic, Box<[Self; 2]>, Box<str>),
    /// An expression of number literals alone, and the exact value that it has beside a decimal.
    Literals(Box<Self>, Box<OwnedValue>),
    /// Arithmetic with an operand whose value may come from [`Node::Literals`].
    LiteralArithmetic(Arithmetic, Box<[Self; 2]>, Box<str>),
    /// A comparison with such an operand.
    LiteralCompare(Comparison, Box<[Self; 2]>, Box<str>),
    Compare(Comparison, Box<[Self; 2]>, Box<str>),
    NotDistinct(Box<[Self; 2]>, Box<str>),
    IsNull(Box<Self>),
    Is(Option<bool>, Box<Labelled>),
    Not(Box<Labelled>),
    /// `AND`, which false decides, or `OR`, which true decides.
    Logic {
        decisive: bool,
        operands: Box<[Labelled]>,
    },
    /// Compares the first operand with each of the others: all must hold for `BETWEEN`, and any for `IN`.
    Against {
        decisive: bool,
        subject: Box<Labelled>,
        others: Box<[(Comparison, Self)]>,
    },
    Like(Box<Labelled>, Box<Pattern>),
    LikeComputed(Rules, Box<[Self; 2]>, Box<str>),
    Case {
        subject: Option<Box<Self>>,
        branches: Box<[(Labelled, Self)]>,
        otherwise: Box<Self>,
    },
    Coalesce(Box<[Self]>),
    Cast {
        to: Type,
        or_null: bool,
        operand: Box<Labelled>,
    },
    Shift(Box<Labelled>, Box<jiff::Span>),
    Meta(Box<str>),
    Builtin(&'static Builtin, Box<[Self]>, Box<str>),
    /// A function whose literal patterns, paths, units or zones have been compiled.
    Prepared(&'static Builtin, Prepared, Box<[Self]>, Box<str>),
    Call(Arc<UserFunction>, Box<[Self]>),
}

impl Node {
    /// Whether the value may come from [`Node::Literals`].
    pub fn may_be_literal(&self) -> bool {
        match self {
            Self::Literals(..) => true,
            Self::Case { branches, otherwise, .. } => {
                otherwise.may_be_literal() || branches.iter().any(|(_, result)| result.may_be_literal())
            }
            Self::Coalesce(operands) => operands.iter().any(Self::may_be_literal),
            Self::LiteralArithmetic(_, operands, _) => {
                operands.iter().all(|operand| matches!(operand, Self::Constant(_)) || operand.may_be_literal())
            }
            _ => false,
        }
    }
}

/// What an expression sees.
pub(super) struct Row<'r, 'a> {
    pub record: Object<'a>,
    pub columns: &'r [Value<'a>],
    pub message: Message<'a>,
    pub cx: &'r Context<'a>,
    pub arena: &'a Arena,
}

impl<'a> Row<'_, 'a> {
    #[inline(always)]
    pub fn eval(&self, node: &'a Node) -> Outcome<'a> {
        match node {
            Node::Column(index) => Ok(self.columns[*index]),
            Node::Constant(value) => Ok(value.get()),
            _ => self.eval_common(node),
        }
    }

    #[inline(never)]
    fn eval_common(&self, node: &'a Node) -> Outcome<'a> {
        if cpu_time::is_expired() {
            return Err(self.raise(Problem::new(Kind::Timeout, CPU_TIME_EXCEEDED)));
        }
        match node {
            Node::Field(key) => Ok(self.record.get_key(key).unwrap_or_default()),
            Node::Input(input) => input.evaluate(self),
            Node::Arithmetic(operator, operands, label) => {
                self.within(label, operator.apply(self.eval(&operands[0])?, self.eval(&operands[1])?, self.arena))
            }
            Node::LiteralArithmetic(operator, operands, label) => {
                let (left, right) = self.eval_pair(operands)?;
                self.within(label, operator.apply(left, right, self.arena))
            }
            Node::Compare(operator, operands, label) => {
                let holds = operator.apply(self.eval(&operands[0])?, self.eval(&operands[1])?, self.arena);
                self.within(label, holds).map(three_valued)
            }
            Node::Builtin(function, arguments, label) => self.builtin(function, None, arguments, label),
            _ => self.eval_other(node),
        }
    }

    #[inline(never)]
    fn eval_other(&self, node: &'a Node) -> Outcome<'a> {
        let arena = self.arena;
        Ok(match node {
            Node::Column(_) | Node::Constant(_) | Node::Field(_) | Node::Input(_) => self.eval(node)?,
            Node::Arithmetic(..) | Node::LiteralArithmetic(..) | Node::Compare(..) | Node::Builtin(..) => {
                self.eval(node)?
            }
            Node::Literals(expression, _) => self.eval(expression)?,
            Node::LiteralCompare(operator, operands, label) => {
                let (left, right) = self.eval_pair(operands)?;
                three_valued(self.within(label, operator.apply(left, right, arena))?)
            }
            Node::Member(of, key) => {
                self.eval(of)?.as_object().and_then(|object| object.get_key(key)).unwrap_or_default()
            }
            Node::Element(operands, label) => {
                self.within(label, element(self.eval(&operands[0])?, self.eval(&operands[1])?, arena))?
            }
            Node::NotDistinct(operands, label) => {
                let (left, right) = self.eval_pair(operands)?;
                let equal = self.within(label, Comparison::Equal.apply(left, right, arena))?;
                equal.unwrap_or(left.is_absent() && right.is_absent()).into()
            }
            Node::IsNull(operand) => self.eval(operand)?.is_absent().into(),
            Node::Is(truth, operand) => (self.truth(operand)? == *truth).into(),
            Node::Not(operand) => three_valued(self.truth(operand)?.map(|truth| !truth)),
            Node::Logic { decisive, operands } => {
                decide(*decisive, operands.iter().map(|operand| self.truth(operand)))?
            }
            Node::Against { decisive, subject, others } => {
                let operand = self.eval_operand(&subject.node)?;
                let compare = |(operator, other): &'a (Comparison, Node)| {
                    let (left, right) = operand.select_values(self.eval_operand(other)?);
                    self.within(&subject.label, operator.apply(left, right, arena))
                };
                decide(*decisive, others.iter().map(compare))?
            }
            Node::Like(subject, pattern) => self.unary(subject, |text| pattern.test(text, arena))?,
            Node::LikeComputed(rules, operands, label) => {
                self.within(label, rules.test(self.eval(&operands[0])?, self.eval(&operands[1])?, arena))?
            }
            Node::Case { subject, branches, otherwise } => {
                self.eval(self.choose(subject.as_deref(), branches)?.unwrap_or(otherwise))?
            }
            Node::Coalesce(operands) => {
                let mut values = operands.iter().map(|operand| self.eval(operand));
                values.find(|value| !matches!(value, Ok(Value::Null))).transpose()?.unwrap_or_default()
            }
            Node::Cast { to, or_null: true, operand } => to.cast(self.eval(&operand.node)?, arena).unwrap_or_default(),
            Node::Cast { to, operand, .. } => self.unary(operand, |value| to.cast(value, arena))?,
            Node::Shift(operand, span) => self.unary(operand, |value| time::shift(value, span, arena))?,
            Node::Meta(key) => self.message.meta(key).unwrap_or_default(),
            Node::Prepared(function, prepared, arguments, label) => {
                self.builtin(function, Some(prepared), arguments, label)?
            }
            Node::Call(function, arguments) => {
                let result = function.call(self.values(arguments)?, self.message, arena);
                self.cx.check_limits().and(result).map_err(|problem| self.raise(problem))?
            }
        })
    }

    #[inline]
    fn eval_pair(&self, operands: &'a [Node; 2]) -> Outcome<'a, (Value<'a>, Value<'a>)> {
        Ok(self.eval_operand(&operands[0])?.select_values(self.eval_operand(&operands[1])?))
    }

    #[inline]
    fn eval_operand(&self, node: &'a Node) -> Outcome<'a, Operand<'a>> {
        match node {
            Node::Constant(value) => Ok(Operand::from_constant(value.get())),
            Node::Literals(expression, exact) => {
                Ok(Operand { value: self.eval(expression)?, exact: Some(exact.get()) })
            }
            Node::Case { .. } | Node::Coalesce(_) | Node::LiteralArithmetic(..) => self.eval_compound_operand(node),
            _ => self.eval(node).map(Operand::from),
        }
    }

    #[inline(never)]
    fn eval_compound_operand(&self, node: &'a Node) -> Outcome<'a, Operand<'a>> {
        match node {
            Node::Case { subject, branches, otherwise } => {
                self.eval_operand(self.choose(subject.as_deref(), branches)?.unwrap_or(otherwise))
            }
            Node::Coalesce(nodes) => {
                let mut operands = nodes.iter().map(|node| self.eval_operand(node));
                let present = operands.find(|operand| !matches!(operand, Ok(Operand { value: Value::Null, .. })));
                present.unwrap_or(Ok(Value::Null.into()))
            }
            Node::LiteralArithmetic(operator, operands, label) => {
                let (left, right) = (self.eval_operand(&operands[0])?, self.eval_operand(&operands[1])?);
                let values = left.select_values(right);
                let value = self.within(label, operator.apply(values.0, values.1, self.arena))?;
                Ok(Operand { value, exact: left.compute_exactly(operator.to_operation(), right, self.arena) })
            }
            _ => self.eval(node).map(Operand::from),
        }
    }

    /// True, false, or unknown.
    pub fn truth(&self, condition: &'a Labelled) -> Outcome<'a, Option<bool>> {
        match self.eval(&condition.node)? {
            Value::Null => Ok(None),
            Value::Bool(truth) => Ok(Some(truth)),
            other => Err(self
                .fail(self.arena.join(&["expected true or false, but found ", other.described()]), &condition.label)),
        }
    }

    fn choose(&self, subject: Option<&'a Node>, branches: &'a [(Labelled, Node)]) -> Outcome<'a, Option<&'a Node>> {
        let subject = subject.map(|subject| self.eval(subject)).transpose()?;
        for (when, then) in branches {
            let truth = match subject {
                Some(subject) => {
                    self.within(&when.label, Comparison::Equal.apply(subject, self.eval(&when.node)?, self.arena))?
                }
                None => self.truth(when)?,
            };
            if truth == Some(true) {
                return Ok(Some(then));
            }
        }
        Ok(None)
    }

    fn unary(
        &self,
        operand: &'a Labelled,
        apply: impl FnOnce(Value<'a>) -> Result<Value<'a>, Failed<'a>>,
    ) -> Outcome<'a> {
        match self.eval(&operand.node)? {
            Value::Null => Ok(Value::Null),
            value => self.checked(self.within(&operand.label, apply(value))?),
        }
    }

    #[inline(always)]
    fn values(&self, nodes: &'a [Node]) -> Outcome<'a, &'a [Value<'a>]> {
        let values = self.arena.bump().alloc_slice_fill_copy(nodes.len(), Value::Null);
        for (slot, node) in values.iter_mut().zip(nodes) {
            *slot = self.eval(node)?;
        }
        Ok(values)
    }

    #[inline(always)]
    fn builtin(
        &self,
        function: &Builtin,
        prepared: Option<&Prepared>,
        arguments: &'a [Node],
        label: &str,
    ) -> Outcome<'a> {
        let arguments = self.values(arguments)?;
        if !function.takes_null && arguments.iter().any(|argument| matches!(argument, Value::Null)) {
            return Ok(Value::Null);
        }
        let result = function.call(prepared, arguments, self.arena);
        // A function that was interrupted returns an incomplete result.
        if cpu_time::is_expired() {
            return self.within(label, Err(CPU_TIME_EXCEEDED));
        }
        self.checked(self.within(label, result)?)
    }

    #[inline(always)]
    fn checked(&self, value: Value<'a>) -> Outcome<'a> {
        if matches!(value, Value::String(text) if text.len() > LONG_STRING)
            || matches!(value, Value::Array(_) | Value::Object(_))
        {
            self.cx.check_limits().map_err(|problem| self.raise(problem))?;
        }
        Ok(value)
    }

    #[inline(always)]
    fn within<T>(&self, label: &str, result: Result<T, Failed<'a>>) -> Outcome<'a, T> {
        result.map_err(|reason| self.fail(reason, label))
    }

    #[cold]
    fn fail(&self, reason: &str, label: &str) -> &'a Problem<'a> {
        self.raise(Problem::new(Kind::Mapping, self.arena.join(&[reason, " in `", label, "`"])))
    }

    #[cold]
    fn raise(&self, problem: Problem<'a>) -> &'a Problem<'a> {
        self.arena.bump().alloc(problem)
    }
}

fn three_valued<'a>(truth: Option<bool>) -> Value<'a> {
    truth.map_or(Value::Null, Value::Bool)
}

/// Stops at the first `decisive` operand. Without one, an unknown operand makes the whole unknown.
fn decide<'a>(decisive: bool, operands: impl Iterator<Item = Outcome<'a, Option<bool>>>) -> Outcome<'a> {
    let mut otherwise = Value::Bool(!decisive);
    for operand in operands {
        match operand? {
            Some(truth) if truth == decisive => return Ok(decisive.into()),
            Some(_) => {}
            None => otherwise = Value::Null,
        }
    }
    Ok(otherwise)
}
