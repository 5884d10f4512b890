//! Evaluates expressions.

use bumpalo::collections::Vec;

use super::{Field, Labelled, Match, Mode, Node, ObjectKey, Outcome, Pattern, Run, Scope, Source};
use crate::limits::MAX_APPLY_DEPTH;
use crate::{Key, path};
use crate::{Message, Object, RuntimeError, Value};
use catchment_value::Fallible;
use catchment_value::stack::with_stack;

impl<'a> Run<'a> {
    /// The commonest kinds are told apart here, in the caller, where the processor predicts them better. A debug build
    /// would only get larger stack frames from that.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn eval(&mut self, node: &'a Node, scope: Scope<'_, 'a>) -> Outcome<'a> {
        let outcome = match node {
            Node::Constant(value) => return Ok(value.get()),
            Node::Field(field) => match self.get_cached_field(field, scope) {
                Some(value) => return Ok(value),
                None => self.any_field(field, scope),
            },
            Node::Binary(binary) => self.binary(binary, scope),
            Node::Call(site) => site.evaluate(self, scope),
            _ => self.eval_other(node, scope),
        };
        match &outcome {
            Ok(value) => Ok(value.copy_by_words()),
            Err(error) => Err(self.attach_source_offset(*error, node)),
        }
    }

    #[cold]
    #[inline(never)]
    fn attach_source_offset(&self, error: RuntimeError<'a>, node: &Node) -> RuntimeError<'a> {
        let offset = match node {
            Node::Call(site) => site.name_offset,
            Node::Binary(binary) => binary.left.end_offset,
            Node::Not(operand) => operand.end_offset,
            Node::Variable(_, undefined) => undefined.1,
            _ => return error,
        };
        error.with_source_offset(self.env.arena, offset)
    }

    #[inline(never)]
    fn eval_other(&mut self, node: &'a Node, scope: Scope<'_, 'a>) -> Outcome<'a> {
        match node {
            Node::Constant(_) | Node::Field(_) | Node::Binary(_) | Node::Call(_) => self.eval(node, scope),
            Node::Variable(slot, undefined) => match Value::copy_from_cell(&self.frame.locals[*slot]) {
                Value::Delete => Err(self.fail(&[&undefined.0])),
                value => Ok(value),
            },
            Node::Meta(key) => Ok(self.output.meta(key).unwrap_or_default()),
            Node::AllMeta => Ok(self.output.all_meta(self.env.arena).into()),
            Node::Not(operand) => match self.eval(&operand.node, scope)? {
                Value::Bool(value) => Ok(Value::Bool(!value)),
                other => Err(self.fail(&["`!` needs a bool, not ", other.described(), &operand.label])),
            },
            Node::If(branches, otherwise) => self.conditional(branches, otherwise.as_deref(), scope),
            Node::Match(matching) => self.matching(matching, scope),
            Node::LiteralBranch(values) => Ok(values[0].get()),
            Node::Array(items) => self.array(items, scope),
            Node::Object(members) => self.object(members, scope),
            Node::Lambda(slot, body) => {
                self.frame.locals[*slot].set(self.this(scope)?);
                self.eval(body, Scope { this: scope.outer, outer: None })
            }
            Node::Within(parts) => {
                let target = self.eval(&parts.0, scope)?;
                self.eval_with(&parts.1, target, scope)
            }
            Node::Deeper(inner) => self.go_deeper(|run| run.eval(inner, scope)),
        }
    }

    /// Evaluates `node` with `value` as `this`, or as its parameter if it is a lambda.
    #[inline(always)]
    pub(crate) fn eval_with(&mut self, node: &'a Node, value: Value<'a>, scope: Scope<'_, 'a>) -> Outcome<'a> {
        match node {
            Node::Lambda(slot, body) => {
                self.frame.locals[*slot].set(value);
                self.eval(body, Scope { this: scope.this, outer: None })
            }
            _ => self.eval(node, scope.with(&value)),
        }
    }

    /// Does `work` on enough stack. The count bounds the stack of deep expressions within deep recursion.
    pub(super) fn go_deeper<T>(&mut self, work: impl FnOnce(&mut Self) -> Fallible<'a, T>) -> Fallible<'a, T> {
        if self.deeper >= 3 * MAX_APPLY_DEPTH {
            return Err(self.recursion_error());
        }
        self.deeper += 1;
        let result = with_stack(|| work(self));
        self.deeper -= 1;
        result
    }

    /// The variable called `name`, if it is defined.
    pub(crate) fn variable(&self, name: &[u8]) -> Option<Value<'a>> {
        let slot =
            self.frame.block.locals.iter().position(|local| local.as_deref().map(str::as_bytes) == Some(name))?;
        Some(self.frame.locals[slot].get()).filter(|value| !matches!(value, Value::Delete))
    }

    #[inline(always)]
    fn this(&mut self, scope: Scope<'_, 'a>) -> Outcome<'a> {
        match scope.this.or(self.document.as_ref()) {
            Some(this) => Ok(this.copy_by_words()),
            None => self.parse_document(),
        }
    }

    #[inline(never)]
    fn parse_document(&mut self) -> Outcome<'a> {
        let document = self.json_of(self.input)?;
        if self.frame.is_this {
            self.frame.root = Some(document);
        }
        Ok(self.document.insert(document).copy_by_words())
    }

    /// The content of `message` as `this` and `json()` read it.
    #[inline]
    pub(crate) fn json_of(&self, message: Message<'a>) -> Outcome<'a> {
        match message.json(self.env.arena)? {
            // As in Benthos.
            Value::Null if self.mode == Mode::Mutate && message.shares_content(&self.input) => {
                Err(self.fail(&["a mutation cannot read the content `null`; use a mapping"]))
            }
            document => Ok(document),
        }
    }

    #[inline(always)]
    fn get_cached_field(&self, field: &'a Field, scope: Scope<'_, 'a>) -> Option<Value<'a>> {
        let start = match &field.source {
            Source::This => scope.this.or(self.document.as_ref()).and_then(|this| this.as_object()),
            Source::Parameter(slot) => self.frame.locals.get(*slot).and_then(|local| local.get().as_object()),
            Source::Root | Source::Expression(_) => None,
        };
        start?.get_cached(&field.path)
    }

    #[inline(never)]
    fn any_field(&mut self, field: &'a Field, scope: Scope<'_, 'a>) -> Outcome<'a> {
        let start = match &field.source {
            Source::This => self.this(scope)?,
            Source::Parameter(slot) => Value::copy_from_cell(&self.frame.locals[*slot]),
            Source::Root => self.root()?,
            Source::Expression(node) => self.eval(node, scope)?,
        };
        self.below(start, &field.path)
    }

    #[inline(always)]
    fn below(&self, start: Value<'a>, mut path: &[Key]) -> Outcome<'a> {
        let Value::Object(mut object) = start else {
            return if path.is_empty() { Ok(start) } else { self.below_any(start, path) };
        };
        while let [key, rest @ ..] = path {
            match object.get_key(key) {
                None => return Ok(Value::Null),
                Some(value) if rest.is_empty() => return Ok(value),
                Some(Value::Object(inner)) => (object, path) = (inner, rest),
                Some(_) => return self.below_any(object.into(), path),
            }
        }
        Ok(object.into())
    }

    #[inline(never)]
    fn below_any(&self, value: Value<'a>, path: &[Key]) -> Outcome<'a> {
        Ok(path::get(self.env.arena, value, path)?.unwrap_or_default())
    }

    #[inline(never)]
    fn conditional(
        &mut self,
        branches: &'a [(Labelled, Node)],
        otherwise: Option<&'a Node>,
        scope: Scope<'_, 'a>,
    ) -> Outcome<'a> {
        self.find_branch(branches, scope)?.or(otherwise).map_or(Ok(Value::Nothing), |result| self.eval(result, scope))
    }

    /// The result of the first branch whose condition is true.
    #[inline]
    pub(super) fn find_branch(
        &mut self,
        branches: &'a [(Labelled, Node)],
        scope: Scope<'_, 'a>,
    ) -> Fallible<'a, Option<&'a Node>> {
        for (condition, result) in branches {
            match self.eval(&condition.node, scope)? {
                Value::Bool(true) => return Ok(Some(result)),
                Value::Bool(false) | Value::Null => {}
                other => return Err(self.not_a_condition(other, condition)),
            }
        }
        Ok(None)
    }

    pub(super) fn not_a_condition(&self, value: Value<'a>, condition: &Labelled) -> RuntimeError<'a> {
        self.fail(&["`if` needs a bool, not ", value.described(), &condition.label])
            .with_source_offset(self.env.arena, condition.end_offset)
    }

    #[inline(never)]
    fn matching(&mut self, matching: &'a Match, scope: Scope<'_, 'a>) -> Outcome<'a> {
        let subject = self.eval_subject(matching, scope)?;
        let scope = scope.with(&subject);
        self.find_case(matching, subject, scope)?.map_or(Ok(Value::Nothing), |result| self.eval(result, scope))
    }

    #[inline]
    pub(super) fn eval_subject(&mut self, matching: &'a Match, scope: Scope<'_, 'a>) -> Outcome<'a> {
        match &matching.subject {
            Some(subject) => self.eval(subject, scope),
            None => Ok(self.this(scope).unwrap_or_default()),
        }
    }

    /// The result of the first case that matches `subject`, which is `this` in `scope`.
    #[inline]
    pub(super) fn find_case(
        &mut self,
        matching: &'a Match,
        subject: Value<'a>,
        scope: Scope<'_, 'a>,
    ) -> Fallible<'a, Option<&'a Node>> {
        for (pattern, result) in &matching.cases {
            let is_match = match pattern {
                Pattern::Any => true,
                Pattern::Equals(literal) => subject.equals(literal.get(), self.env.arena)?,
                Pattern::Test(test) => matches!(self.eval(test, scope)?, Value::Bool(true)),
            };
            if is_match {
                return Ok(Some(result));
            }
        }
        Ok(None)
    }

    #[inline(never)]
    fn array(&mut self, items: &'a [Node], scope: Scope<'_, 'a>) -> Outcome<'a> {
        let mut values = Vec::with_capacity_in(items.len(), self.env.arena.bump());
        for item in items {
            values.extend(Some(self.eval(item, scope)?).filter(|value| !value.is_marker()));
        }
        Ok(values.into())
    }

    #[inline(never)]
    fn object(&mut self, members: &'a [(ObjectKey, Node)], scope: Scope<'_, 'a>) -> Outcome<'a> {
        let mut object = Object::with_capacity(self.env.arena, members.len());
        for (key, value) in members {
            let key = match key {
                ObjectKey::Fixed(key) => key,
                ObjectKey::Computed(key) => self.computed_key(key, scope)?,
            };
            let value = self.eval(value, scope)?;
            if !value.is_marker() {
                object = object.set(self.env.arena, key, value);
            }
        }
        Ok(object.into())
    }

    fn computed_key(&mut self, key: &'a Labelled, scope: Scope<'_, 'a>) -> Fallible<'a, &'a str> {
        let value = self.eval(&key.node, scope)?;
        let Some(bytes) = value.as_bytes() else {
            let hint = "; a key with no quotes is an expression";
            let error = self.fail(&["an object key must be a string, not ", value.described(), &key.label, hint]);
            return Err(error.with_source_offset(self.env.arena, key.end_offset));
        };
        str::from_utf8(bytes).map_err(|_| self.fail(&["an object key", &key.label, " is not valid UTF-8"]))
    }
}
