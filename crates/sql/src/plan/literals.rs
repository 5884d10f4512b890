//! Compiles literals. One with a fraction is a float, except where it meets a decimal.

use catchment_value::{Arena, Decimal, Number, OwnedValue, Value};
use sqlparser::ast::{self, Expr, UnaryOperator};

use crate::functions::operators::Arithmetic;

/// The number that `digits` spell. A fraction that a float would round keeps its text, and an integer beyond 64 bits is a
/// decimal.
pub(super) fn parse_number<'a>(digits: &str, arena: &'a Arena) -> Option<Value<'a>> {
    let exact = Decimal::parse(arena, digits).ok();
    match (Number::parse(digits).map(Value::from), exact) {
        (Some(Value::Float(_)), Some(exact)) if exact.scale() > 0 && !exact.is_float_lossless() => {
            Some(Value::NumberText(exact.as_str()))
        }
        (number, exact) => number.or(exact.map(Value::Decimal)),
    }
}

/// The negation of a literal that keeps its text. Subtracting it from zero would round it.
pub(super) fn negate_long_literal(tree: &Expr) -> Option<Box<OwnedValue>> {
    let Expr::Value(ast::ValueWithSpan { value: ast::Value::Number(digits, _), .. }) = tree else { return None };
    let arena = Arena::new();
    let negated = parse_number(&format!("-{digits}"), &arena).filter(|number| matches!(number, Value::NumberText(_)));
    OwnedValue::new(negated?).ok().map(Box::new)
}

/// The exact value of arithmetic on literals alone, such as `1 - 0.07`.
pub(super) fn fold_exactly(tree: &Expr) -> Option<Box<OwnedValue>> {
    OwnedValue::new(Value::Decimal(evaluate_exactly(tree, &Arena::new())?)).ok().map(Box::new)
}

fn evaluate_exactly<'a>(tree: &Expr, arena: &'a Arena) -> Option<Decimal<'a>> {
    match tree {
        Expr::Value(literal) if let ast::Value::Number(digits, _) = &literal.value => {
            Decimal::parse(arena, digits).ok()
        }
        Expr::Nested(inner) | Expr::UnaryOp { op: UnaryOperator::Plus, expr: inner } => evaluate_exactly(inner, arena),
        Expr::UnaryOp { op: UnaryOperator::Minus, expr } => Some(evaluate_exactly(expr, arena)?.negate(arena)),
        Expr::BinaryOp { left, op, right } => {
            let operation = Arithmetic::from_operator(op)?.to_operation();
            let right = evaluate_exactly(right, arena)?;
            evaluate_exactly(left, arena)?.apply(operation, right, arena).ok()
        }
        _ => None,
    }
}

/// The value of `tree`, if it is a numeric literal that fits in `T`.
pub(super) fn parse_numeric_literal<T: std::str::FromStr>(tree: &Expr) -> Option<T> {
    let Expr::Value(literal) = tree else { return None };
    if let ast::Value::Number(digits, _) = &literal.value { digits.parse().ok() } else { None }
}
