//! Operators and their precedence.

use catchment_value::Decimal;

use super::{Depth, Expr, Parsed, Parser};
use crate::eval::{Binary, Node, Operator};
use crate::{OwnedValue, Value};

/// An operator's symbol, meaning and precedence.
type Spelling = (&'static str, Operator, u8);

const SUBTRACT: Spelling = ("-", Operator::Subtract, 2);

/// A symbol comes before any that it starts with.
const OPERATORS: [Spelling; 14] = [
    ("&&", Operator::And, 0),
    ("||", Operator::Or, 0),
    ("==", Operator::Equal, 1),
    ("!=", Operator::NotEqual, 1),
    ("<=", Operator::LessOrEqual, 1),
    (">=", Operator::GreaterOrEqual, 1),
    ("<", Operator::Less, 1),
    (">", Operator::Greater, 1),
    ("+", Operator::Add, 2),
    SUBTRACT,
    ("*", Operator::Multiply, 3),
    ("/", Operator::Divide, 3),
    ("%", Operator::Remainder, 3),
    ("|", Operator::Coalesce, 3),
];

impl Parser<'_, '_> {
    /// A whole expression, after any spaces.
    pub(super) fn expression(&mut self) -> Parsed<Expr> {
        self.cursor.spaces();
        self.nested(|parser| parser.operation(0))
    }

    /// Operands joined by operators of at least the precedence `lowest`.
    fn operation(&mut self, lowest: u8) -> Parsed<Expr> {
        let mut left = self.operand()?;
        while let Some(spelling) = self.operator(lowest) {
            self.cursor.blanks();
            let right = self.operation(spelling.2 + 1)?;
            let label = format!("{} {} {}", left.label, spelling.0, right.label);
            left = self.combine(left, spelling.1, right, label)?;
        }
        Ok(left)
    }

    fn operator(&mut self, lowest: u8) -> Option<Spelling> {
        let rest = self.cursor.rest().trim_start_matches([' ', '\t']);
        let spelling = OPERATORS.into_iter().find(|(symbol, ..)| rest.starts_with(symbol))?;
        (spelling.2 >= lowest && self.cursor.eat_after_spaces(spelling.0)).then_some(spelling)
    }

    fn combine(&mut self, mut left: Expr, operator: Operator, mut right: Expr, label: String) -> Parsed<Expr> {
        let is_lazy = matches!(operator, Operator::And | Operator::Or | Operator::Coalesce);
        let is_constant = left.is_constant() && right.is_constant() && !is_lazy;
        if operator == Operator::Coalesce {
            right = right.into_branch();
        }
        let has_literal_branch = left.has_literal_branch || right.has_literal_branch;
        let (start, mut depth) = (left.span.start, Depth::default());
        let exact = self.compute_exactly(&left, operator, &right);
        let (exact_left, exact_right) = (left.exact.take(), right.exact.take());
        let (left, right) = (depth.adopt_labelled(left), depth.adopt_labelled(right));
        let binary = Binary { operator, left, right, exact_left, exact_right, has_literal_branch };
        let combined =
            Expr { exact, has_literal_branch, ..self.finish(start, Node::Binary(Box::new(binary)), label, depth)? };
        if is_constant { self.fold(combined) } else { Ok(combined) }
    }

    fn compute_exactly(&self, left: &Expr, operator: Operator, right: &Expr) -> Option<OwnedValue> {
        let (left, right) = (left.exact.as_ref()?.get(), right.exact.as_ref()?.get());
        let result = Decimal::compute(left, operator.get_exact_operation()?, right, &self.session.arena);
        OwnedValue::new(Value::Decimal(result.ok()?)).ok()
    }

    fn operand(&mut self) -> Parsed<Expr> {
        let start = self.cursor.at;
        if !self.cursor.eat("-") {
            return self.negation();
        }
        let zero = self.create_number(start, Value::Int(0), "0")?;
        self.cursor.blanks();
        let operand = self.negation()?;
        let label = format!("-{}", operand.label);
        self.combine(zero, SUBTRACT.1, operand, label)
    }

    fn negation(&mut self) -> Parsed<Expr> {
        let start = self.cursor.at;
        if !self.cursor.eat("!") {
            return self.chain();
        }
        self.cursor.spaces();
        let (operand, mut depth) = (self.chain()?, Depth::default());
        let label = format!("!{}", operand.label);
        let node = Node::Not(Box::new(depth.adopt_labelled(operand)));
        self.finish(start, node, label, depth)
    }
}
