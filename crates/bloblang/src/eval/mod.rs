//! Runs compiled mappings.

mod call;
mod declare;
mod expressions;
mod operands;
mod operators;
mod statements;
mod tree;

use std::cell::Cell;

pub(crate) use call::{Args, Call, CompileFn, Setup, Site};
pub(crate) use declare::Library;
pub use declare::{Declaration, Example, Kind, Param, ParamType};
pub(crate) use operators::{Operator, is_overflow};
pub(crate) use tree::*;

use crate::{Arena, Env, ErrorKind, Message, RuntimeError, Value};
use catchment_value::Fallible;

/// What evaluating an expression gives.
pub(crate) type Outcome<'a> = Fallible<'a, Value<'a>>;

/// What `root` starts as.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    /// Nothing.
    Map,
    /// The input's content, and reads of the input see earlier writes.
    Mutate,
    /// The content of another message.
    Onto,
}

/// What `this` is bound to. `None` is the message's content.
#[derive(Clone, Copy, Default)]
pub(crate) struct Scope<'s, 'a> {
    this: Option<&'s Value<'a>>,
    /// What a lambda restores `this` to once it has named the value.
    outer: Option<&'s Value<'a>>,
}

impl<'s, 'a> Scope<'s, 'a> {
    #[inline(always)]
    pub(crate) fn with(self, this: &'s Value<'a>) -> Self {
        Self { this: Some(this), outer: self.this }
    }
}

/// The state of the mapping itself or of one applied map.
struct Frame<'a> {
    block: &'a Block,
    /// Variables and lambda parameters. [`Value::Delete`] marks one that is not defined.
    locals: &'a [Cell<Value<'a>>],
    /// `None` until it is first needed, if it starts as the content of the output.
    root: Option<Value<'a>>,
    is_written: bool,
    /// Whether a write below root also changes `this`, as it does in a mutation until root is replaced.
    is_this: bool,
}

impl<'a> Frame<'a> {
    #[inline]
    fn new(arena: &'a Arena, block: &'a Block, mode: Mode) -> Self {
        let locals = match block.locals.len() {
            0 => &[][..],
            count => arena.bump().alloc_slice_fill_with(count, |_| Cell::new(Value::Delete)),
        };
        let root = (mode == Mode::Map).then_some(Value::Nothing);
        Self { block, locals, root, is_written: false, is_this: mode == Mode::Mutate }
    }
}

/// One evaluation of a mapping.
pub(crate) struct Run<'a> {
    pub(crate) env: Env<'a>,
    program: &'a Program,
    mode: Mode,
    input: Message<'a>,
    /// Carries the metadata that is being built.
    pub(crate) output: Message<'a>,
    /// The outermost `this`, once it is parsed.
    document: Option<Value<'a>>,
    is_document_edited: bool,
    /// The index in the batch that `from` has chosen.
    pub(crate) index: i64,
    frame: Frame<'a>,
    /// How many maps, and how many [`Node::Deeper`], are being evaluated.
    applied: usize,
    deeper: usize,
}

impl<'a> Run<'a> {
    /// Starts an evaluation with an allowance of its own.
    #[inline(always)]
    pub(crate) fn new(
        program: &'a Program,
        mode: Mode,
        input: Message<'a>,
        output: Message<'a>,
        env: &Env<'a>,
    ) -> Self {
        env.arena.begin_evaluation();
        Self::within_allowance(program, mode, input, output, env)
    }

    #[inline(always)]
    fn within_allowance(
        program: &'a Program,
        mode: Mode,
        input: Message<'a>,
        output: Message<'a>,
        env: &Env<'a>,
    ) -> Self {
        Self {
            env: *env,
            program,
            mode,
            input,
            output,
            document: None,
            is_document_edited: false,
            index: env.index as i64,
            frame: Frame::new(env.arena, &program.main, mode),
            applied: 0,
            deeper: 0,
        }
    }

    /// Runs the statements, and gives root.
    #[inline(always)]
    pub(crate) fn root_after_statements(&mut self) -> Outcome<'a> {
        self.statements(&self.program.main.statements, Scope::default())?;
        Ok(self.frame.root.filter(|_| self.frame.is_written).unwrap_or(Value::Nothing))
    }

    /// Runs the statements, and gives the message that they make.
    #[inline(always)]
    pub(crate) fn finish(&mut self) -> Fallible<'a, Option<Message<'a>>> {
        Ok(match self.root_after_statements()? {
            Value::Delete => None,
            Value::Nothing => Some(self.output),
            Value::String(bytes) | Value::Bytes(bytes) => Some(self.output.with_bytes(self.env.arena, bytes)),
            value => Some(self.output.with_value(self.env.arena, value)),
        })
    }

    /// [`Self::finish`], which also gives a message that is dropped, with `true`.
    pub(crate) fn finish_or_drop(&mut self) -> Fallible<'a, (Message<'a>, bool)> {
        Ok(self.finish()?.map_or((self.output, true), |output| (output, false)))
    }

    /// Runs another program on `value` alone, within this evaluation's limits, and gives its root.
    pub(crate) fn run_nested(&mut self, program: &Program, value: Value<'a>) -> Outcome<'a> {
        let arena = self.env.arena;
        self.allow_apply()?;
        // The program may not live as long as the values, so the value is copied in and the result out.
        let message = Message::new(arena, &[], None).with_value(arena, value.deep_copy(arena.bump(), 0)?);
        let mut nested = Run::within_allowance(program, Mode::Map, message, message, &Env::new(arena));
        (nested.applied, nested.deeper) = (self.applied + 1, self.deeper);
        match catchment_value::stack::with_stack(|| nested.root_after_statements()) {
            Ok(root) => root.deep_copy(arena.bump(), 0),
            Err(error) => Err(RuntimeError::new(arena, error.kind(), &[]).prefixed(arena, error.text())),
        }
    }

    /// How many messages are in the batch.
    pub(crate) fn batch_size(&self) -> usize {
        self.env.batch.len().max(1)
    }

    /// Whether `index` names the message that is being mapped.
    pub(crate) fn reads_own_message(&self) -> bool {
        self.index_in_batch() == self.env.index as i64
    }

    fn index_in_batch(&self) -> i64 {
        if self.index < 0 { self.index + self.batch_size() as i64 } else { self.index }
    }

    /// The message that `content()`, `json()` and `metadata()` read. Outside the batch it is an empty one.
    pub(crate) fn reference(&self) -> Message<'a> {
        let arena = self.env.arena;
        if !self.reads_own_message() {
            let other = usize::try_from(self.index_in_batch()).ok().and_then(|index| self.env.batch.get(index));
            return other.copied().unwrap_or_else(|| Message::new(arena, &[], None));
        }
        match (self.mode, self.document) {
            (Mode::Mutate, Some(document)) if self.is_document_edited => self.output.with_value(arena, document),
            (Mode::Mutate, _) => self.output,
            _ => self.input,
        }
    }

    #[cold]
    fn recursion_error(&self) -> RuntimeError<'a> {
        const { assert!(crate::limits::MAX_APPLY_DEPTH == 5_000) };
        let text = "maps are applied more than 5,000 deep, which may be endless recursion";
        RuntimeError::new(self.env.arena, ErrorKind::TooLarge, &[text])
    }

    #[cold]
    fn fail(&self, parts: &[&str]) -> RuntimeError<'a> {
        RuntimeError::new(self.env.arena, ErrorKind::Mapping, parts)
    }
}

/// Evaluates an expression that depends on no message, while its mapping is compiled.
pub(crate) fn evaluate_constant<T>(arena: &Arena, node: &Node, take: impl for<'a> FnOnce(Outcome<'a>) -> T) -> T {
    let (program, message) = (Program::default(), Message::new(arena, &[], None));
    take(Run::new(&program, Mode::Map, message, message, &Env::new(arena)).eval(node, Scope::default()))
}
