//! Evaluates operands whose branches consist of number literals, which are exact beside a decimal.

use catchment_value::{Fallible, Operand};

use super::{Binary, Node, Operator, Run, Scope};
use crate::{OwnedValue, Value};

impl<'a> Run<'a> {
    /// The result of `binary`, whose operator is not lazy, with its left and right operands.
    #[inline(never)]
    pub(super) fn apply_to_operands(
        &mut self,
        binary: &'a Binary,
        scope: Scope<'_, 'a>,
    ) -> Fallible<'a, (Value<'a>, Operand<'a>, Operand<'a>)> {
        let mut left = self.eval_operand(&binary.left.node, scope)?;
        let mut right = self.eval_operand(&binary.right.node, scope)?;
        left.exact = left.exact.or(binary.exact_left.as_ref().map(OwnedValue::get));
        right.exact = right.exact.or(binary.exact_right.as_ref().map(OwnedValue::get));
        let values = left.select_values(right);
        Ok((self.apply_operator(binary, values.0, values.1)?, left, right))
    }

    fn eval_operand(&mut self, node: &'a Node, scope: Scope<'_, 'a>) -> Fallible<'a, Operand<'a>> {
        match node {
            Node::Constant(value) => Ok(Operand::from_constant(value.get())),
            Node::LiteralBranch(values) => Ok(Operand { value: values[0].get(), exact: Some(values[1].get()) }),
            Node::If(branches, otherwise) => {
                let result = self.find_branch(branches, scope)?.or(otherwise.as_deref());
                result.map_or(Ok(Value::Nothing.into()), |result| self.eval_operand(result, scope))
            }
            Node::Match(matching) => {
                let subject = self.eval_subject(matching, scope)?;
                let scope = scope.with(&subject);
                let result = self.find_case(matching, subject, scope)?;
                result.map_or(Ok(Value::Nothing.into()), |result| self.eval_operand(result, scope))
            }
            Node::Binary(binary) if binary.operator == Operator::Coalesce => {
                match self.recoverable(&binary.left.node, scope)? {
                    Ok(left) if !left.is_absent() => Ok(left.into()),
                    _ => self.eval_operand(&binary.right.node, scope),
                }
            }
            Node::Binary(binary) if let Some(operation) = binary.operator.get_exact_operation() => {
                let (value, left, right) = self.apply_to_operands(binary, scope)?;
                Ok(Operand { value, exact: left.compute_exactly(operation, right, self.env.arena) })
            }
            Node::Deeper(inner) => self.go_deeper(|run| run.eval_operand(inner, scope)),
            _ => self.eval(node, scope).map(Operand::from),
        }
    }
}
