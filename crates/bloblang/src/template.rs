//! Text with `${! … }` in it.

use crate::{CompileError, Env, Facts, Message, Options, RuntimeError, TemplatePart, syntax};

/// Text in which each `${! expression }` stands for a value. `${{! … }}` gives the text `${! … }` itself.
#[derive(Debug)]
pub struct Template {
    parts: Vec<TemplatePart>,
    facts: Facts,
}

impl Template {
    /// Compiles `source`.
    pub fn compile(source: &str, options: &Options) -> Result<Self, CompileError> {
        let (parts, facts) = syntax::compile_template(source, options)?;
        Ok(Self { parts, facts })
    }

    /// The text, if it is the same for every message.
    pub fn as_static(&self) -> Option<&str> {
        match self.parts.as_slice() {
            [] => Some(""),
            [TemplatePart::Literal(text)] => Some(text),
            _ => None,
        }
    }

    /// The pieces in order, for a caller that must escape what comes from the record.
    pub fn parts(&self) -> &[TemplatePart] {
        &self.parts
    }

    /// What is known of the template without running it.
    pub fn facts(&self) -> &Facts {
        &self.facts
    }

    /// The text for `message`, which may be any bytes.
    pub fn render<'a>(&'a self, message: Message<'a>, env: &Env<'a>) -> Result<&'a [u8], RuntimeError<'a>> {
        let mut text: &[u8] = &[];
        for part in &self.parts {
            let piece = match part {
                TemplatePart::Literal(literal) => literal.as_bytes(),
                TemplatePart::Expression(expression) => expression.render(message, env)?,
            };
            text = if text.is_empty() { piece } else { env.arena.concat(text, piece)? };
        }
        Ok(text)
    }
}
