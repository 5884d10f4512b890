//! The literals and expressions that a template consists of.

use crate::eval::{Mode, Program, Run};
use crate::{Env, Message, RuntimeError, Value};

/// A piece of a template. Two literals are never next to each other, and none is empty.
#[derive(Debug)]
pub enum TemplatePart {
    /// Text that stands as it is.
    Literal(String),
    /// What is inside one `${! … }`.
    Expression(Expression),
}

/// What is inside one `${! … }`.
pub struct Expression(pub(crate) Program);

impl Expression {
    /// The value for `message`.
    pub fn value<'a>(&'a self, message: Message<'a>, env: &Env<'a>) -> Result<Value<'a>, RuntimeError<'a>> {
        Run::new(&self.0, Mode::Map, message, message, env).root_after_statements()
    }

    /// The value for `message`, as text.
    pub fn render<'a>(&'a self, message: Message<'a>, env: &Env<'a>) -> Result<&'a [u8], RuntimeError<'a>> {
        self.value(message, env)?.to_text(env.arena)
    }
}

impl std::fmt::Debug for Expression {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Expression").finish_non_exhaustive()
    }
}
