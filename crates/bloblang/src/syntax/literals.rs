//! Numbers, strings, arrays and objects.

use catchment_value::Decimal;

use super::{Depth, Expr, Parsed, Parser};
use crate::escapes::read_escape;
use crate::eval::{Node, ObjectKey};
use crate::{CompileError, OwnedValue, Value};

impl Parser<'_, '_> {
    pub(super) fn constant(&self, start: usize, value: Value<'_>, label: &str) -> Parsed<Expr> {
        let value = OwnedValue::new(value).map_err(|error| CompileError::new(start..self.cursor.at, error.text()))?;
        self.finish(start, Node::Constant(value), label.to_owned(), Depth::default())
    }

    pub(super) fn number(&mut self) -> Parsed<Expr> {
        let start = self.cursor.at;
        let is_negative = self.cursor.eat("-");
        let digits_start = self.cursor.at;
        let digits = |cursor: &mut super::Cursor<'_>| !cursor.eat_while(|digit| digit.is_ascii_digit()).is_empty();
        if !digits(&mut self.cursor) {
            return Err(self.cursor.expected("a number"));
        }
        let has_fraction = self.cursor.attempt(|cursor| cursor.eat(".") && digits(cursor));
        let size = &self.cursor.source[digits_start..self.cursor.at];
        let value = if has_fraction {
            let size = size.parse().ok().filter(|size: &f64| size.is_finite());
            size.map(|size| Value::Float(if is_negative { -size } else { size }))
        } else {
            size.parse().ok().map(|size: i64| Value::Int(if is_negative { -size } else { size }))
        };
        let span = start..self.cursor.at;
        if self.cursor.rest().starts_with(|next: char| next.is_ascii_alphabetic() || next == '_') {
            let error = CompileError::new(self.cursor.next_span(), "a number has only digits and a decimal point");
            return Err(error.help("for other forms convert a string, as in `\"1e9\".number()`"));
        }
        let value = value.ok_or_else(|| {
            CompileError::new(span.clone(), "this number does not fit in 64 bits")
                .help("put it in quotes, and call `.decimal()` on it")
        })?;
        self.create_number(start, value, &self.cursor.source[span])
    }

    /// The constant `value`, which the literal `text` spells.
    pub(super) fn create_number(&self, start: usize, value: Value<'_>, text: &str) -> Parsed<Expr> {
        let exact = Decimal::parse(&self.session.arena, text).ok();
        let exact = exact.and_then(|exact| OwnedValue::new(Value::Decimal(exact)).ok());
        Ok(Expr { exact, ..self.constant(start, value, text)? })
    }

    pub(super) fn string(&mut self) -> Parsed<Expr> {
        let start = self.cursor.at;
        let text = if self.cursor.eat("\"\"\"") {
            let unclosed = || CompileError::new(start..start + 3, "this string has no closing `\"\"\"`");
            let (text, _) = self.cursor.rest().split_once("\"\"\"").ok_or_else(unclosed)?;
            self.cursor.at += text.len() + 3;
            text.replace("\r\n", "\n").into_bytes()
        } else {
            self.quoted_bytes()?
        };
        self.constant(start, Value::String(&text), "\"…\"")
    }

    /// A string in quotes that names something, and so must be UTF-8.
    pub(super) fn quoted(&mut self) -> Parsed<String> {
        let start = self.cursor.at;
        String::from_utf8(self.quoted_bytes()?)
            .map_err(|_| CompileError::new(start..self.cursor.at, "a name must be valid UTF-8"))
    }

    /// A word, or any text in quotes.
    pub(super) fn name(&mut self, what: &str) -> Parsed<String> {
        match self.cursor.word() {
            "" if self.cursor.sees("\"") => self.quoted(),
            "" => Err(self.cursor.expected(what)),
            word => Ok(word.to_owned()),
        }
    }

    fn quoted_bytes(&mut self) -> Parsed<Vec<u8>> {
        let start = self.cursor.at;
        if !self.cursor.eat("\"") {
            return Err(self.cursor.expected("a string in quotes"));
        }
        let mut text = Vec::new();
        loop {
            text.extend(self.cursor.eat_while(|character| !matches!(character, '"' | '\\' | '\n')).bytes());
            let escape_start = self.cursor.at;
            if self.cursor.eat("\"") {
                return Ok(text);
            } else if !self.cursor.eat("\\") {
                let error = CompileError::new(start..start + 1, "this string has no closing quote on its line");
                return Err(error.help("a string of several lines takes triple quotes: `\"\"\"…\"\"\"`"));
            } else if self.escape(&mut text).is_none() {
                let error = CompileError::new(escape_start..self.cursor.next_span().end, "this is not a valid escape");
                return Err(error.help("write a backslash as `\\\\`, or use a raw string: `\"\"\"…\"\"\"`"));
            }
        }
    }

    /// Reads what follows a backslash, as Go does.
    fn escape(&mut self, text: &mut Vec<u8>) -> Option<()> {
        self.cursor.at += read_escape(self.cursor.rest().as_bytes(), b'"', text)?;
        Some(())
    }

    /// Parses items with commas between them, and perhaps one after the last, up to `closer`.
    pub(super) fn list(&mut self, closer: &str, mut item: impl FnMut(&mut Self) -> Parsed<()>) -> Parsed<()> {
        while !self.cursor.eat_after_blanks(closer) {
            self.cursor.blanks();
            item(self)?;
            if !self.cursor.eat_after_spaces(",") {
                self.cursor.blanks();
                if self.cursor.sees(",") {
                    return Err(self
                        .cursor
                        .expected(&format!("`{closer}`"))
                        .help("end the line before with the comma"));
                }
                return self
                    .cursor
                    .eat(closer)
                    .then_some(())
                    .ok_or_else(|| self.cursor.expected(&format!("`,` or `{closer}`")));
            }
        }
        Ok(())
    }

    pub(super) fn array(&mut self, start: usize) -> Parsed<Expr> {
        let (mut items, mut depth) = (Vec::new(), Depth::default());
        self.list("]", |parser| parser.expression().map(|item| items.push(depth.adopt(item))))?;
        let is_constant = items.iter().all(|item| matches!(item, Node::Constant(_)));
        let array = self.finish(start, Node::Array(items), "[…]".to_owned(), depth)?;
        if is_constant { self.fold(array) } else { Ok(array) }
    }

    pub(super) fn object(&mut self, start: usize) -> Parsed<Expr> {
        let (mut members, mut depth) = (Vec::new(), Depth::default());
        self.list("}", |parser| {
            let key = parser.object_key(&mut depth)?;
            parser.cursor.spaces();
            if !parser.cursor.eat(":") {
                return Err(parser.cursor.expected("`:` after the key"));
            }
            parser.cursor.blanks();
            let first_read = parser.session.facts.meta_reads.len();
            let value = depth.adopt(parser.expression()?);
            let reads = first_read..parser.session.facts.meta_reads.len();
            if let ObjectKey::Fixed(name) = &key
                && !reads.is_empty()
            {
                parser.session.object_entries.push((name.to_string(), reads));
            }
            members.push((key, value));
            Ok(())
        })?;
        let is_constant = members.iter().all(|member| matches!(member, (ObjectKey::Fixed(_), Node::Constant(_))));
        let object = self.finish(start, Node::Object(members), "{…}".to_owned(), depth)?;
        if is_constant { self.fold(object) } else { Ok(object) }
    }

    fn object_key(&mut self, depth: &mut Depth) -> Parsed<ObjectKey> {
        if self.cursor.sees("\"") {
            return Ok(ObjectKey::Fixed(self.quoted()?.into()));
        }
        let key = self.expression()?;
        let Node::Constant(constant) = &key.node else { return Ok(ObjectKey::Computed(depth.adopt_labelled(key))) };
        let message = || format!("an object key must be a string, not {}", constant.get().described());
        Ok(ObjectKey::Fixed(
            constant.get().as_str().ok_or_else(|| CompileError::new(key.span.clone(), message()))?.into(),
        ))
    }
}
