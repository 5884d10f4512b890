//! What `sqlparser` needs to know of our SQL, and the limits on one expression.

use std::cell::Cell;

use sqlparser::ast::{Expr, Ident};
use sqlparser::dialect::{Dialect, Precedence};
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::Token;

use super::build::{build_call, build_string};
use super::cursor::is_word;

/// How deeply parentheses, calls and the like may nest.
pub(crate) const MAX_NESTING: usize = 64;
/// The most operators in one expression. The parser's tree grows a level for each, and is dropped by recursion.
pub(crate) const MAX_OPERATORS: usize = 2_000;

/// Words that are never a name unless they are in quotes, so that a missing operand is reported where it is missing.
pub(super) const RESERVED: &[&str] = &[
    "AND", "AS", "BETWEEN", "CREATE", "DISTINCT", "ELSE", "FROM", "INSERT", "INTO", "IS", "JOIN", "LIKE", "OR",
    "SELECT", "THEN", "WHEN", "WHERE",
];

#[derive(Debug, Default)]
pub(super) struct Catchment {
    /// Those of the expression that is being read.
    pub operators: Cell<usize>,
    /// How many more operands the parser may try. It backtracks, and without this could take exponential time.
    pub attempts_left: Cell<usize>,
}

/// ksqlDB's `STRUCT(name := value)` and `MAP(key := value)`, and Flink's `MAP[key, value]`.
fn parse_constructor(parser: &mut Parser<'_>) -> Result<Expr, ParserError> {
    let keyword = parser.next_token();
    let has_names = is_word(&keyword.token, "STRUCT");
    let (separator, end) = match !has_names && parser.consume_token(&Token::LBracket) {
        true => (Token::Comma, Token::RBracket),
        false => parser.expect_token(&Token::LParen).map(|_| (Token::Assignment, Token::RParen))?,
    };
    let pairs = parser.parse_comma_separated(|parser| {
        let key = match has_names {
            true => parser.parse_identifier().map(|name| build_string(&name.value, name.span))?,
            false => parser.parse_expr()?,
        };
        parser.expect_token(&separator)?;
        Ok([key, parser.parse_expr()?])
    })?;
    parser.expect_token(&end)?;
    Ok(build_call(Ident::with_span(keyword.span, "JSON_OBJECT"), pairs.into_flattened()))
}

impl Dialect for Catchment {
    fn is_identifier_start(&self, character: char) -> bool {
        character.is_alphabetic() || character == '_'
    }

    fn is_identifier_part(&self, character: char) -> bool {
        character.is_alphanumeric() || character == '_'
    }

    fn supports_nested_comments(&self) -> bool {
        true
    }

    fn supports_comma_separated_trim(&self) -> bool {
        true
    }

    fn supports_filter_during_aggregation(&self) -> bool {
        true
    }

    fn is_reserved_for_identifier(&self, keyword: Keyword) -> bool {
        matches!(keyword, Keyword::CASE | Keyword::CAST | Keyword::TRY_CAST | Keyword::NOT | Keyword::EXISTS)
    }

    fn parse_prefix(&self, parser: &mut Parser<'_>) -> Option<Result<Expr, ParserError>> {
        let Some(left) = self.attempts_left.get().checked_sub(1) else {
            return Some(Err(ParserError::RecursionLimitExceeded));
        };
        self.attempts_left.set(left);
        let next = parser.peek_token_ref();
        if RESERVED.iter().any(|word| is_word(&next.token, word)) {
            return Some(parser.expected_ref("an expression", next));
        }
        let is_constructor = is_word(&next.token, "STRUCT") || is_word(&next.token, "MAP");
        is_constructor.then(|| parser.maybe_parse(parse_constructor).transpose()).flatten()
    }

    fn parse_infix(&self, _: &mut Parser<'_>, _: &Expr, _: u8) -> Option<Result<Expr, ParserError>> {
        self.operators.update(|count| count + 1);
        (self.operators.get() > MAX_OPERATORS).then_some(Err(ParserError::RecursionLimitExceeded))
    }

    /// As in PostgreSQL, `||` binds less tightly than `+`, and a comparison less than `LIKE`, `IN` and `BETWEEN`.
    fn get_next_precedence(&self, parser: &Parser<'_>) -> Option<Result<u8, ParserError>> {
        let just_below = match parser.peek_token_ref().token {
            Token::Assignment => return Some(Ok(0)),
            Token::StringConcat => Precedence::PlusMinus,
            Token::Eq | Token::DoubleEq | Token::Neq | Token::Lt | Token::LtEq | Token::Gt | Token::GtEq => {
                Precedence::Like
            }
            _ => return None,
        };
        Some(Ok(self.prec_value(just_below) - 1))
    }
}
