//! Reads the tokens of one statement.

use catchment_config::Diagnostic;
use catchment_value::stack::with_stack;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Token, TokenWithSpan};

use super::dialect::{Catchment, MAX_NESTING, MAX_OPERATORS, RESERVED};
use super::{Expression, missing, to_byte_range};
use crate::file::{ByteRange, File, Name};

/// How deeply subqueries, or types, may nest.
const MAX_DEPTH: usize = 16;

pub(super) type Parsed<T> = Result<T, Diagnostic>;

pub(super) fn is_word(token: &Token, word: &str) -> bool {
    matches!(token, Token::Word(found) if found.quote_style.is_none() && found.value.eq_ignore_ascii_case(word))
}

/// See [`Expression::calls`].
fn list_calls(tokens: &[TokenWithSpan]) -> Vec<String> {
    let (mut calls, mut open_calls) = (Vec::new(), Vec::new());
    for (index, token) in tokens.iter().enumerate() {
        match token.token {
            Token::LParen => open_calls.push(index.checked_sub(1).map(|previous| &tokens[previous].token)),
            Token::RParen => {
                let has_over = tokens.get(index + 1).is_some_and(|next| is_word(&next.token, "OVER"));
                if let Some(Some(Token::Word(name))) = open_calls.pop().filter(|_| !has_over) {
                    calls.push(name.value.to_uppercase());
                }
            }
            _ => {}
        }
    }
    calls
}

pub(super) struct Cursor<'c> {
    pub file: &'c File<'c>,
    pub tokens: &'c [TokenWithSpan],
    dialect: &'c Catchment,
    parser: Parser<'c>,
    depth: usize,
}

impl<'c> Cursor<'c> {
    pub fn new(file: &'c File<'c>, dialect: &'c Catchment, tokens: &'c [TokenWithSpan]) -> Self {
        dialect.attempts_left.set(1_000 + 8 * tokens.len());
        let parser = Parser::new(dialect).with_recursion_limit(MAX_NESTING).with_tokens_with_locations(tokens.to_vec());
        Self { file, tokens, dialect, parser, depth: 0 }
    }

    pub fn rest(&self) -> &'c [TokenWithSpan] {
        self.tokens.get(self.parser.index()..).unwrap_or_default()
    }

    pub fn peek(&self, ahead: usize) -> &'c Token {
        self.rest().get(ahead).map_or(&Token::EOF, |next| &next.token)
    }

    /// The byte range of the next token, or else the end of the statement.
    pub fn here(&self) -> ByteRange {
        self.rest().first().map_or(self.end_of_last()..self.end_of_last(), |next| to_byte_range(next.span))
    }

    /// The byte range from `start` to the end of what has been read.
    pub fn since(&self, start: &ByteRange) -> ByteRange {
        start.start..self.end_of_last().max(start.start)
    }

    fn last(&self) -> Option<&TokenWithSpan> {
        self.tokens[..self.tokens.len() - self.rest().len()].last()
    }

    fn end_of_last(&self) -> usize {
        self.last().map_or(0, |last| to_byte_range(last.span).end)
    }

    /// Whether the last token was a number, with no space after it.
    pub fn touches_number(&self) -> bool {
        matches!(self.last(), Some(TokenWithSpan { token: Token::Number(..), .. }))
            && self.end_of_last() == self.here().start
    }

    pub fn advance(&mut self) {
        self.parser.advance_token();
    }

    pub fn take(&mut self, token: &Token) -> bool {
        self.parser.consume_token(token)
    }

    pub fn take_word(&mut self, word: &str) -> bool {
        is_word(self.peek(0), word).then(|| self.advance()).is_some()
    }

    pub fn is_at_any(&self, words: &[&str]) -> bool {
        words.iter().any(|word| is_word(self.peek(0), word))
    }

    /// Takes all of `words`, or none.
    pub fn take_words(&mut self, words: &[&str]) -> bool {
        let is_match = words.iter().enumerate().all(|(index, word)| is_word(self.peek(index), word));
        is_match.then(|| words.iter().for_each(|_| self.advance())).is_some()
    }

    pub fn expect_end(&self) -> Parsed<()> {
        if self.rest().is_empty() { Ok(()) } else { Err(self.expected("`;`")) }
    }

    /// An error at the next token.
    pub fn refuse(&self, message: impl Into<String>, help: &str) -> Diagnostic {
        self.file.error(&self.here(), message).help(help)
    }

    /// Reads a subquery or a type that is part of another.
    pub fn read_nested<T>(&mut self, read: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<T> {
        if self.depth == MAX_DEPTH {
            return Err(self.file.error(&self.here(), format!("this is nested more than {MAX_DEPTH} levels deep")));
        }
        self.depth += 1;
        let result = with_stack(|| read(self));
        self.depth -= 1;
        result
    }

    pub fn read_count(&mut self) -> Parsed<usize> {
        let count = if let Token::Number(digits, _) = self.peek(0) { digits.parse().ok() } else { None };
        count.inspect(|_| self.advance()).ok_or_else(|| self.expected("a whole number"))
    }

    pub fn take_string(&mut self) -> Option<Name> {
        if let Token::SingleQuotedString(text) = self.peek(0) { Some(self.token_as(text)) } else { None }
    }

    pub fn expect(&mut self, token: &Token) -> Parsed<()> {
        if self.take(token) { Ok(()) } else { Err(self.expected(&format!("`{token}`"))) }
    }

    pub fn expect_word(&mut self, word: &str) -> Parsed<()> {
        if self.take_word(word) { Ok(()) } else { Err(self.expected(word)) }
    }

    /// What was found is not quoted, since it may be a secret.
    pub fn expected(&self, what: &str) -> Diagnostic {
        missing::clause(self).unwrap_or_else(|| self.file.error(&self.here(), format!("expected {what}")))
    }

    /// One word, or anything in double quotes or backticks.
    pub fn word(&mut self, what: &str) -> Parsed<Name> {
        match self.peek(0) {
            token if RESERVED.iter().any(|word| is_word(token, word)) => {
                Err(self.expected(what).help("to use a keyword as a name, put it in double quotes"))
            }
            Token::Word(word) => Ok(self.token_as(&word.value)),
            _ => Err(self.expected(what)),
        }
    }

    fn token_as(&mut self, text: &str) -> Name {
        let name = Name { text: text.to_owned(), at: self.here() };
        self.advance();
        name
    }

    /// Words, numbers, dots and dashes with nothing between them, such as a topic's name.
    pub fn name(&mut self, what: &str) -> Parsed<Name> {
        let mut name = self.word(what)?;
        while self.here().start == name.at.end {
            name.text += match self.peek(0) {
                Token::Word(word) => &word.value,
                Token::Number(..) | Token::Period | Token::Minus => &self.file.text[self.here()],
                _ => break,
            };
            name.at.end = self.here().end;
            self.advance();
        }
        Ok(name)
    }

    /// The name of a stream, or with `!` before it that of a fault stream.
    pub fn stream(&mut self) -> Parsed<Name> {
        let start = self.here();
        let mark = if self.take(&Token::ExclamationMark) { "!" } else { "" };
        let name = self.name("the name of a stream")?;
        Ok(Name { text: format!("{mark}{}", name.text), at: self.since(&start) })
    }

    /// `key = 'value'`. A number or a single word needs no quotes.
    pub fn option(&mut self) -> Parsed<(Name, Name)> {
        let key =
            if let Token::SingleQuotedString(key) = self.peek(0) { self.token_as(key) } else { self.name("a key")? };
        self.expect(&Token::Eq)?;
        match self.peek(0) {
            Token::SingleQuotedString(text) | Token::Number(text, _) => Ok((key, self.token_as(text))),
            Token::Word(word) => Ok((key, self.token_as(&word.value))),
            _ => Err(self.expected("a value in single quotes")),
        }
    }

    /// One item or more, with commas between them.
    pub fn read_separated<T>(&mut self, mut item: impl FnMut(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.take(&Token::Comma) {
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// The same, in parentheses.
    pub fn list<T>(&mut self, item: impl FnMut(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        self.expect(&Token::LParen)?;
        let items = self.read_separated(item)?;
        if self.take(&Token::RParen) { Ok(items) } else { Err(self.expected("`,` or `)`")) }
    }

    pub fn expression(&mut self) -> Parsed<Expression> {
        let (start, tokens) = (self.here(), self.rest());
        self.dialect.operators.set(0);
        match self.parser.parse_expr() {
            Ok(tree) => {
                let calls = list_calls(&tokens[..tokens.len() - self.rest().len()]);
                Ok(Expression { tree, at: self.since(&start), calls })
            }
            Err(ParserError::RecursionLimitExceeded) => {
                let limits = format!("it may nest {MAX_NESTING} levels deep, and have {MAX_OPERATORS} operators");
                Err(self.file.error(&start, "this expression is too complex").help(limits))
            }
            Err(ParserError::ParserError(text) | ParserError::TokenizerError(text)) => Err(self.parser_error(&text)),
        }
    }

    /// The parser gives only text, such as `Expected: ), found: FROM at Line: 1, Column: 7`.
    fn parser_error(&self, text: &str) -> Diagnostic {
        let column = text.rsplit_once(" at Line: 1, Column: ").and_then(|(_, column)| column.parse::<usize>().ok());
        let index = self.tokens.iter().position(|token| Some(to_byte_range(token.span).start + 1) == column);
        if let Some(refusal) = index.and_then(|index| missing::refuse_subquery(self, &self.tokens[index.max(1) - 1..]))
        {
            return refusal;
        }
        let found = index.map(|index| to_byte_range(self.tokens[index].span));
        let end = self.tokens.last().map_or(0, |last| to_byte_range(last.span).end);
        let expected = text.strip_prefix("Expected: ").and_then(|rest| rest.split_once(", found: "));
        let message = match expected {
            Some((what, _)) if what.len() == 1 => format!("expected `{what}`"),
            Some((what, _)) => format!("expected {what}"),
            None => "this is not a valid expression".to_owned(),
        };
        self.file.error(&found.unwrap_or(if text.ends_with("EOF") { end..end } else { self.here() }), message)
    }
}
