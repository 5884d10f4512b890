//! One call of a function or method: what its body is given, and how it reports an error.

use std::ops::Deref;
use std::path::Path;
use std::sync::Arc;

use super::declare::Body;
use super::{Declaration, Node, Outcome, Param, ParamType, Program, Run, Scope};
use crate::path;
use crate::{Arena, Array, CompileError, ErrorKind, Facts, Number, Object, Options, RuntimeError, Value};
use catchment_value::Fallible;

/// Compiles the source of a mapping.
pub(crate) type CompileFn = fn(&str, &Options) -> Result<(Program, Facts), CompileError>;

/// Where a call is being compiled.
pub(crate) struct Setup<'s> {
    pub(crate) options: &'s Options,
    /// The directory of the file that the call is in.
    pub(crate) directory: &'s Path,
    /// For a method that compiles a mapping. The compiler depends on the library, so the library cannot import it.
    pub(crate) compile: CompileFn,
}

/// A compiled call.
pub(crate) struct Site {
    declaration: &'static Declaration,
    target: Option<Node>,
    /// One for each parameter, with `None` for those left out.
    arguments: Vec<Option<Node>>,
    /// Whether any argument is given or has a default. Otherwise there is nothing to evaluate.
    has_values: bool,
    body: Arc<dyn Body>,
    label: Box<str>,
    /// The byte offset of the function's or method's name in the source.
    pub(crate) name_offset: usize,
    pub(crate) is_followed_by_path: bool,
}

impl Site {
    /// Checks the constant arguments, and makes the body.
    pub(crate) fn new(
        declaration: &'static Declaration,
        target: Option<Node>,
        arguments: Vec<Option<Node>>,
        label: &str,
        name_offset: usize,
        setup: &Setup<'_>,
        arena: &Arena,
    ) -> Result<Self, String> {
        let mut args = Args { arena, values: &[], label: declaration.name, declaration };
        let is_query = |index| args.parameter(index).ty == ParamType::Query;
        let mut given = arguments.iter().enumerate().filter(|(index, _)| !is_query(*index));
        let are_constant = given.all(|(_, argument)| matches!(argument, None | Some(Node::Constant(_))));
        // As in Benthos, the arguments of a variadic call are checked all together, or not until it runs.
        let are_checked = are_constant || !declaration.is_variadic;
        let values = args.convert_all(&arguments, |node| match node {
            Node::Constant(value) if are_checked => Ok(Some(value.get())),
            _ => Ok(None),
        });
        args.values = values.map_err(|error| error.to_string())?;
        let body = (declaration.make_body)(setup, are_constant.then_some(&args)).map_err(|error| error.to_string())?;
        let has_values = arguments.iter().any(Option::is_some)
            || declaration.parameters.iter().any(|parameter| parameter.default.is_some());
        Ok(Self {
            declaration,
            target,
            arguments,
            has_values,
            body,
            label: label.into(),
            name_offset,
            is_followed_by_path: false,
        })
    }

    #[inline(never)]
    pub(crate) fn evaluate<'a>(&'a self, run: &mut Run<'a>, scope: Scope<'_, 'a>) -> Outcome<'a> {
        let target = match &self.target {
            Some(target) if !self.declaration.evaluates_target => run.eval(target, scope)?,
            _ => Value::Nothing,
        };
        let mut args = Args { arena: run.env.arena, values: &[], label: &self.label, declaration: self.declaration };
        if self.has_values {
            args.values = args.convert_all(&self.arguments, |node| run.eval(node, scope).map(Some))?;
        }
        args.arena.check_cpu_time()?;
        self.body.call(&mut Call { args, target, site: self, run, scope })
    }
}

/// The arguments of a call, each converted to its parameter's type. They are numbered as the parameters are.
///
/// Asking for another type than the declared one, or for an optional argument that was left out, is a bug and panics.
pub(crate) struct Args<'a> {
    pub(crate) arena: &'a Arena,
    /// One that was left out, or is a query, is [`Value::Nothing`]. If all were left out, it may be empty.
    pub(crate) values: &'a [Value<'a>],
    label: &'a str,
    declaration: &'static Declaration,
}

impl<'a> Args<'a> {
    fn parameter(&self, index: usize) -> &'static Param {
        &self.declaration.parameters[if self.declaration.is_variadic { 0 } else { index }]
    }

    #[inline(always)]
    fn convert_all(
        &self,
        arguments: &'a [Option<Node>],
        mut evaluate: impl FnMut(&'a Node) -> Fallible<'a, Option<Value<'a>>>,
    ) -> Fallible<'a, &'a [Value<'a>]> {
        let values = self.arena.bump().alloc_slice_fill_copy(arguments.len(), Value::Nothing);
        for (index, (argument, slot)) in arguments.iter().zip(values.iter_mut()).enumerate() {
            let parameter = self.parameter(index);
            let value = match argument {
                _ if parameter.ty == ParamType::Query => None,
                Some(node) => evaluate(node)?,
                None => parameter.default.as_ref().map(|default| default.get()),
            };
            if let Some(value) = value {
                *slot = self.convert(parameter, value)?;
            }
        }
        Ok(values)
    }

    #[inline(always)]
    fn convert(&self, parameter: &Param, value: Value<'a>) -> Outcome<'a> {
        let converted = match (parameter.ty, value) {
            (ParamType::Any | ParamType::Query, _)
            | (ParamType::Integer, Value::Int(_))
            | (ParamType::Array, Value::Array(_))
            | (ParamType::Object, Value::Object(_)) => Some(value),
            (ParamType::String, _) => value.as_bytes().map(Value::String),
            (ParamType::Bool, _) => value.coerce_to_bool().map(Value::Bool),
            (ParamType::Float, Value::Decimal(decimal)) => decimal.to_f64().map(|_| value),
            (ParamType::Float, _) => value.with_signed_zero().as_f64().map(Value::Float),
            (ParamType::Integer, _) if value.as_f64().is_some() => {
                let integer = value.as_truncated().and_then(|whole| whole.try_into().ok());
                let too_large = || self.fail_with(&["`", parameter.name, "` does not fit a 64-bit integer"]);
                Some(Value::Int(integer.ok_or_else(too_large)?))
            }
            _ => None,
        };
        converted.ok_or_else(|| {
            self.fail_with(&["`", parameter.name, "` must be ", parameter.ty.described(), ", not ", value.described()])
        })
    }

    /// Whether an optional argument other than a query was given.
    pub(crate) fn has(&self, index: usize) -> bool {
        !matches!(self.value(index), Value::Nothing)
    }

    pub(crate) fn value(&self, index: usize) -> Value<'a> {
        self.values.get(index).copied().unwrap_or(Value::Nothing)
    }

    pub(crate) fn bool(&self, index: usize) -> bool {
        self.values[index].as_bool().expect("the parameter is a bool")
    }

    pub(crate) fn int(&self, index: usize) -> i64 {
        let Value::Int(integer) = self.values[index] else { panic!("the parameter is an integer") };
        integer
    }

    pub(crate) fn float(&self, index: usize) -> f64 {
        self.values[index].as_f64().expect("the parameter is a number")
    }

    /// A string argument, which may be any bytes.
    pub(crate) fn bytes(&self, index: usize) -> &'a [u8] {
        self.values[index].as_bytes().expect("the parameter is a string")
    }

    /// A string argument that must be UTF-8.
    pub(crate) fn str(&self, index: usize) -> Fallible<'a, &'a str> {
        str::from_utf8(self.bytes(index))
            .map_err(|_| self.fail_with(&["`", self.parameter(index).name, "` is not valid UTF-8"]))
    }

    /// The one of `choices` that a string argument names.
    pub(crate) fn choice<T: Copy>(&self, index: usize, choices: &[(&str, T)]) -> Fallible<'a, T> {
        let chosen = choices.iter().find(|(name, _)| name.as_bytes() == self.bytes(index));
        chosen.map(|(_, choice)| *choice).ok_or_else(|| {
            let names = choices.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", ");
            self.fail_with(&["`", self.parameter(index).name, "` must be one of ", &names])
        })
    }

    /// A string argument that is a dot path, in segments.
    pub(crate) fn path(&self, index: usize) -> Fallible<'a, &'a [&'a str]> {
        path::split(self.arena, self.str(index)?)
    }

    pub(crate) fn array(&self, index: usize) -> Array<'a> {
        self.values[index].as_array().expect("the parameter is an array")
    }

    /// An error that names this call. `reason` must not quote a value, since that may come from the record.
    pub(crate) fn fail(&self, reason: &str) -> RuntimeError<'a> {
        self.fail_with(&[reason])
    }

    /// Like [`Args::fail`], with the reason in pieces.
    #[cold]
    pub(crate) fn fail_with(&self, reason: &[&str]) -> RuntimeError<'a> {
        let parts: smallvec::SmallVec<[&str; 8]> = [self.label, ": "].iter().chain(reason).copied().collect();
        RuntimeError::new(self.arena, ErrorKind::Mapping, &parts)
    }

    /// An error for `found`, where `expected` is something like "a string or an array".
    pub(crate) fn wrong_type(&self, expected: &str, found: Value<'a>) -> RuntimeError<'a> {
        if matches!(found, Value::NumberText(_)) && found.as_number().is_none() && expected.contains("a number") {
            return self.fail("the number is out of range; float64() rounds an integer beyond 64 bits");
        }
        self.fail_with(&["expected ", expected, ", got ", found.described()])
    }
}

/// One call as it runs. It derefs to its [`Args`].
pub(crate) struct Call<'c, 'a> {
    args: Args<'a>,
    /// The value before the dot. For a function it is [`Value::Nothing`].
    pub(crate) target: Value<'a>,
    site: &'a Site,
    pub(crate) run: &'c mut Run<'a>,
    scope: Scope<'c, 'a>,
}

impl<'a> Deref for Call<'_, 'a> {
    type Target = Args<'a>;

    fn deref(&self) -> &Args<'a> {
        &self.args
    }
}

impl<'a> Call<'_, 'a> {
    /// The target, which must be a string or bytes.
    #[inline]
    pub(crate) fn target_bytes(&self) -> Fallible<'a, &'a [u8]> {
        self.target.as_bytes().ok_or_else(|| self.wrong_type("a string", self.target))
    }

    /// The target, which must be a string, bytes, or a timestamp, which is taken as RFC 3339.
    #[inline]
    pub(crate) fn target_text(&self) -> Fallible<'a, &'a [u8]> {
        self.target.as_text(self.arena).ok_or_else(|| self.wrong_type("a string", self.target))
    }

    #[inline]
    pub(crate) fn target_number(&self) -> Fallible<'a, Number> {
        self.number(self.target)
    }

    #[inline]
    pub(crate) fn target_array(&self) -> Fallible<'a, Array<'a>> {
        self.target.as_array().ok_or_else(|| self.wrong_type("an array", self.target))
    }

    #[inline]
    pub(crate) fn target_object(&self) -> Fallible<'a, Object<'a>> {
        self.target.as_object().ok_or_else(|| self.wrong_type("an object", self.target))
    }

    /// `value`, which must be a number.
    #[inline]
    pub(crate) fn number(&self, value: Value<'a>) -> Fallible<'a, Number> {
        value.as_number().ok_or_else(|| self.wrong_type("a number", value))
    }

    /// `bytes` as bytes if the target is, else as a string.
    #[inline]
    pub(crate) fn like_target(&self, bytes: &'a [u8]) -> Value<'a> {
        if let Value::Bytes(_) = self.target { Value::Bytes(bytes) } else { Value::String(bytes) }
    }

    /// Evaluates the target, for a method that `evaluates_target`. The outer error is one that nothing may handle.
    #[inline]
    pub(crate) fn try_target(&mut self) -> Fallible<'a, Outcome<'a>> {
        self.run.recoverable(self.site.target.as_ref().expect("a method has a target"), self.scope)
    }

    /// Whether any argument was given or has a default.
    #[inline]
    pub(crate) fn has_values(&self) -> bool {
        self.site.has_values
    }

    /// Whether an optional query was given.
    pub(crate) fn has_query(&self, index: usize) -> bool {
        self.site.arguments[index].is_some()
    }

    #[inline]
    fn query_node(&self, index: usize) -> &'a Node {
        self.site.arguments[index].as_ref().expect("the query was given")
    }

    /// Evaluates a query argument on `value`.
    #[inline(always)]
    pub(crate) fn query(&mut self, index: usize, value: Value<'a>) -> Outcome<'a> {
        self.arena.charge_steps(1)?;
        self.run.eval_with(self.query_node(index), value, self.scope)
    }

    /// Evaluates a query argument with `this` as it is around the call.
    pub(crate) fn query_here(&mut self, index: usize) -> Outcome<'a> {
        self.run.eval(self.query_node(index), self.scope)
    }

    /// Runs the map called `name` on the target, if there is one.
    pub(crate) fn apply(&mut self, name: &str) -> Option<Outcome<'a>> {
        self.run.apply(name, self.target, self.scope)
    }

    /// Runs another mapping on `value` alone, within this evaluation's limits, and gives its root.
    pub(crate) fn run_mapping(&mut self, program: &Program, value: Value<'a>) -> Outcome<'a> {
        self.run.run_nested(program, value)
    }

    /// Whether a path such as `.field` follows the call.
    pub(crate) fn is_followed_by_path(&self) -> bool {
        self.site.is_followed_by_path
    }
}
