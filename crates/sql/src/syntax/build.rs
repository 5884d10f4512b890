//! Builds expressions that the file implies but does not spell.

use sqlparser::ast::{
    BinaryOperator, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArgumentList, FunctionArguments, Ident,
    ObjectName, Value,
};
use sqlparser::tokenizer::Span;

use super::tokens::to_span;
use crate::file::{ByteRange, Name};

pub(crate) fn build_identifier(name: &Name) -> Ident {
    Ident::with_span(to_span(&name.at), &name.text)
}

pub(crate) fn build_string(text: &str, span: Span) -> Expr {
    Expr::Value(Value::SingleQuotedString(text.to_owned()).with_span(span))
}

pub(crate) fn build_string_at(text: &str, at: &ByteRange) -> Expr {
    build_string(text, to_span(at))
}

pub(crate) fn build_call(name: Ident, arguments: Vec<Expr>) -> Expr {
    let args = arguments.into_iter().map(|argument| FunctionArg::Unnamed(FunctionArgExpr::Expr(argument))).collect();
    Expr::Function(Function {
        name: ObjectName::from(vec![name]),
        uses_odbc_syntax: false,
        parameters: FunctionArguments::None,
        args: FunctionArguments::List(FunctionArgumentList { duplicate_treatment: None, args, clauses: Vec::new() }),
        within_group: Vec::new(),
        filter: None,
        null_treatment: None,
        over: None,
    })
}

/// `left.column = right.column`, where `qualifiers` are `left` and `right`.
pub(crate) fn build_equality(qualifiers: [&str; 2], column: &Name) -> Expr {
    let [left, right] = qualifiers.map(|qualifier| {
        let qualifier = Ident::with_span(to_span(&column.at), qualifier);
        Box::new(Expr::CompoundIdentifier(vec![qualifier, build_identifier(column)]))
    });
    Expr::BinaryOp { left, op: BinaryOperator::Eq, right }
}
