//! A compiled mapping, and the ways to run one.

use crate::eval::{Mode, Program, Run};
use crate::{CompileError, Env, Facts, Message, Options, RuntimeError, Value, syntax};

/// A compiled mapping. Results may borrow its constants, so it must outlive them.
pub struct Mapping {
    program: Program,
    facts: Facts,
}

impl Mapping {
    /// Compiles `source`, and reads the files that it imports.
    pub fn compile(source: &str, options: &Options) -> Result<Self, CompileError> {
        let (program, facts) = syntax::compile_mapping(source, options)?;
        Ok(Self { program, facts })
    }

    /// Builds new content from `message`, as the `mapping` processor does. `None` means that it is dropped.
    pub fn map<'a>(&'a self, message: Message<'a>, env: &Env<'a>) -> Result<Option<Message<'a>>, RuntimeError<'a>> {
        Run::new(&self.program, Mode::Map, message, message, env).finish()
    }

    /// Edits the content of `message`, as the `mutation` processor does. `None` means that it is dropped.
    pub fn mutate<'a>(&'a self, message: Message<'a>, env: &Env<'a>) -> Result<Option<Message<'a>>, RuntimeError<'a>> {
        Run::new(&self.program, Mode::Mutate, message, message, env).finish()
    }

    /// [`Self::mutate`] or [`Self::map`], which also gives a message that is dropped, with `true`. That message has
    /// the metadata that was assigned.
    pub fn apply<'a>(
        &'a self,
        is_mutation: bool,
        message: Message<'a>,
        env: &Env<'a>,
    ) -> Result<(Message<'a>, bool), RuntimeError<'a>> {
        let mode = if is_mutation { Mode::Mutate } else { Mode::Map };
        Run::new(&self.program, mode, message, message, env).finish_or_drop()
    }

    /// Edits `target`, while `this`, `content()`, `json()`, `meta()` and `metadata()` read `reference`. This is the
    /// `result_map` of a `branch`. `None` means that root was deleted.
    pub fn map_onto<'a>(
        &'a self,
        target: Message<'a>,
        reference: Message<'a>,
        env: &Env<'a>,
    ) -> Result<Option<Message<'a>>, RuntimeError<'a>> {
        Run::new(&self.program, Mode::Onto, reference, target, env).finish()
    }

    /// The value that the mapping assigns to root, as for a check: [`Value::Nothing`] if it assigns none.
    #[inline]
    pub fn query<'a>(&'a self, message: Message<'a>, env: &Env<'a>) -> Result<Value<'a>, RuntimeError<'a>> {
        if let Some(key) = self.program.find_sole_field()
            && let Ok(Value::Object(record)) = message.json(env.arena)
        {
            return Ok(record.get_key(key).unwrap_or_default());
        }
        Run::new(&self.program, Mode::Map, message, message, env).root_after_statements()
    }

    /// What is known of the mapping without running it.
    pub fn facts(&self) -> &Facts {
        &self.facts
    }

    /// See [`Facts::assigns_meta`].
    pub fn assigns_meta(&self, key: &str) -> bool {
        self.facts.assigns_meta(key)
    }
}

impl std::fmt::Debug for Mapping {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Mapping").finish_non_exhaustive()
    }
}
