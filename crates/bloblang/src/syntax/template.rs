//! Text with `${! … }` in it.

use super::{Parsed, Parser, Session};
use crate::{CompileError, Expression, Facts, Options, TemplatePart};

pub(crate) fn compile_template(source: &str, options: &Options) -> Parsed<(Vec<TemplatePart>, Facts)> {
    let mut session = Session::new(options);
    let mut parser = Parser::new(source, None, &mut session);
    let mut parts = Vec::new();
    while !parser.cursor.is_at_end() {
        match (parser.template_part()?, parts.last_mut()) {
            (TemplatePart::Literal(text), Some(TemplatePart::Literal(before))) => before.push_str(&text),
            (part, _) => parts.push(part),
        }
    }
    Ok((parts, session.facts))
}

impl Parser<'_, '_> {
    fn template_part(&mut self) -> Parsed<TemplatePart> {
        let start = self.cursor.at;
        if self.cursor.eat("${{!") {
            let unclosed = || CompileError::new(start..self.cursor.at, "this `${{!` has no closing `}}`");
            let (inside, _) = self.cursor.rest().split_once("}}").ok_or_else(unclosed)?;
            self.cursor.at += inside.len() + 2;
            Ok(TemplatePart::Literal(format!("${{!{inside}}}")))
        } else if self.cursor.eat("${!") {
            self.cursor.blanks();
            let value = self.expression()?;
            self.cursor.require("}")?;
            Ok(TemplatePart::Expression(Expression(self.program_of(value, None))))
        } else {
            self.cursor.eat("$");
            self.cursor.eat_while(|character| character != '$');
            Ok(TemplatePart::Literal(self.cursor.source[start..self.cursor.at].to_owned()))
        }
    }
}
