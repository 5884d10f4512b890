//! Runs statements and applies maps.

use std::mem;

use super::{Action, Frame, Labelled, Location, Mode, Outcome, Run, Scope, Statement, Target};
use crate::Key;
use crate::limits::MAX_APPLY_DEPTH;
use crate::path::{self, PathError};
use crate::{ErrorKind, Object, RuntimeError, Value};
use catchment_value::Fallible;

impl<'a> Run<'a> {
    pub(super) fn statements(&mut self, statements: &'a [Statement], scope: Scope<'_, 'a>) -> Fallible<'a, ()> {
        for statement in statements {
            match &statement.action {
                Action::Assign(target, node) => {
                    let assigned = match self.eval(node, scope) {
                        Ok(Value::Nothing) => continue,
                        Ok(value) => self.assign(target, value),
                        Err(error) => Err(error),
                    };
                    assigned.map_err(|error| self.locate(error, statement))?;
                }
                Action::If(branches, otherwise) => {
                    let chosen = self.choose(branches, scope).map_err(|error| self.locate(error, statement))?;
                    self.go_deeper(|run| run.statements(chosen.unwrap_or(otherwise), scope))?;
                }
            }
        }
        Ok(())
    }

    #[cold]
    fn locate(&self, error: RuntimeError<'a>, statement: &Statement) -> RuntimeError<'a> {
        let arena = self.env.arena;
        let Some(Location { before_line, after_line, offset, line_starts }) = &statement.location else {
            return error.prefixed(arena, "failed interpolation: ");
        };
        let offset = error.get_source_offset().unwrap_or(*offset);
        let line = line_starts.partition_point(|start| *start <= offset);
        let prefix = arena.join(&[before_line, itoa::Buffer::new().format(line), after_line]);
        if statement.is_in_map { error.with_location(arena, prefix) } else { error.prefixed(arena, prefix) }
    }

    #[inline(never)]
    fn choose(
        &mut self,
        branches: &'a [(Labelled, Vec<Statement>)],
        scope: Scope<'_, 'a>,
    ) -> Fallible<'a, Option<&'a [Statement]>> {
        for (condition, statements) in branches {
            match self.eval(&condition.node, scope)? {
                Value::Bool(true) => return Ok(Some(statements)),
                Value::Bool(false) => {}
                other => return Err(self.not_a_condition(other, condition)),
            }
        }
        Ok(None)
    }

    #[inline(always)]
    fn assign(&mut self, target: &'a Target, value: Value<'a>) -> Fallible<'a, ()> {
        if let Target::Root { path, .. } = target
            && let [key] = path.as_slice()
            && let Some(Value::Object(object)) = self.frame.root
        {
            self.edit_root(object.set_key(self.env.arena, key, value).into());
            return Ok(());
        }
        self.assign_any(target, value)
    }

    #[inline(always)]
    fn edit_root(&mut self, root: Value<'a>) {
        (self.frame.root, self.frame.is_written) = (Some(root), true);
        if self.frame.is_this {
            (self.document, self.is_document_edited) = (Some(root), true);
        }
    }

    #[inline(never)]
    fn assign_any(&mut self, target: &'a Target, value: Value<'a>) -> Fallible<'a, ()> {
        let arena = self.env.arena;
        match (target, value) {
            (Target::Root { path, .. }, _) if path.is_empty() => {
                self.frame.is_this = false;
                self.edit_root(value);
            }
            (Target::Root { path, label }, _) => return self.assign_below_root(path, label, value),
            (Target::Variable(slot), _) => self.frame.locals[*slot].set(value),
            (Target::Meta(_) | Target::AllMeta, _) if self.applied > 0 => {
                return Err(self.fail(&["a map cannot assign metadata"]));
            }
            (Target::Meta(key), Value::Delete) => self.output.delete_meta(arena, key),
            (Target::Meta(key), _) => self.output.set_meta(arena, key, value),
            (Target::AllMeta, Value::Delete) => self.output.replace_meta(arena, Object::EMPTY),
            (Target::AllMeta, Value::Object(all)) => self.output.replace_meta(arena, all),
            (Target::AllMeta, _) => return Err(self.fail(&["`meta =` needs an object, not ", value.described()])),
        }
        Ok(())
    }

    #[inline(always)]
    fn assign_below_root(&mut self, path: &'a [Key], label: &str, value: Value<'a>) -> Fallible<'a, ()> {
        let arena = self.env.arena;
        let root = match self.frame.root.map_or_else(|| self.load_root(), Ok)? {
            Value::Nothing | Value::Null => {
                self.frame.is_this = false;
                Object::with_capacity(arena, self.frame.block.statements.len().min(64)).into()
            }
            root => root,
        };
        let root = match (root, path, value) {
            (Value::Object(object), [key], _) => object.set_key(arena, key, value).into(),
            // Benthos cannot remove an element of a root array, and says nothing.
            (Value::Array(_), [_], Value::Delete) => root,
            (_, _, Value::Delete) => path::delete(arena, root, path).unwrap_or(root),
            _ => path::set(arena, root, path, value).map_err(|error| match error {
                PathError::Scalar(found) => self.fail(&["cannot assign ", label, ": it is below ", found.described()]),
                PathError::NoSuchElement => self.fail(&["cannot assign ", label, ": an array there has no such index"]),
            })?,
        };
        self.edit_root(root);
        arena.charge_steps(1)
    }

    /// The value of `root`, which is nothing while it is content that is not JSON.
    pub(super) fn root(&mut self) -> Outcome<'a> {
        match self.frame.root.map_or_else(|| self.load_root(), Ok) {
            Err(error) if error.kind() == ErrorKind::Decode => Ok(Value::Nothing),
            root => root,
        }
    }

    #[inline]
    fn load_root(&mut self) -> Outcome<'a> {
        let is_empty = self.output.raw_bytes().is_some_and(<[u8]>::is_empty);
        let root = if is_empty { Value::Nothing } else { self.output.json(self.env.arena)? };
        Ok(*self.frame.root.insert(root))
    }

    pub(super) fn allow_apply(&self) -> Fallible<'a, ()> {
        if self.applied >= MAX_APPLY_DEPTH { Err(self.recursion_error()) } else { self.env.arena.charge_steps(1) }
    }

    /// Runs the map called `name` on `value`. Gives `None` if there is no such map.
    pub(crate) fn apply(&mut self, name: &str, value: Value<'a>, scope: Scope<'_, 'a>) -> Option<Outcome<'a>> {
        let block = self.program.maps.get(name)?;
        Some(self.allow_apply().and_then(|()| {
            let caller = mem::replace(&mut self.frame, Frame::new(self.env.arena, block, Mode::Map));
            self.applied += 1;
            let result = self.go_deeper(|run| run.statements(&block.statements, scope.with(&value)));
            self.applied -= 1;
            let root = mem::replace(&mut self.frame, caller).root;
            result.map(|()| root.unwrap_or(Value::Nothing))
        }))
    }
}
