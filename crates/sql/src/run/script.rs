//! The functions of `CREATE FUNCTION`.

use catchment_bloblang::{Arena, Env, ErrorKind, Mapping, Message, RuntimeError, Value};
use catchment_javascript::{Script, ScriptError};
use catchment_processors::{Kind, Problem};

use crate::functions::time::format_date;
use crate::types::Type;

pub(crate) struct UserFunction {
    pub name: String,
    pub returns: Type,
    pub body: Body,
    /// Its part of a stage's revision.
    pub definition: String,
}

pub(crate) enum Body {
    Bloblang(Box<Mapping>),
    JavaScript(Script),
}

impl UserFunction {
    pub(super) fn call<'a>(
        &'a self,
        arguments: &[Value<'a>],
        message: Message<'a>,
        arena: &'a Arena,
    ) -> Result<Value<'a>, Problem<'a>> {
        let arguments = Value::array(arena, arguments.iter().map(|argument| format_date(*argument, arena)));
        // What the user's code throws may quote the record, so logs and summaries get `shape` instead.
        let failed = |kind, what: &str, shape: Option<&str>| Problem {
            shape: shape.map(|shape| arena.join(&["the function ", &self.name, " failed", shape])),
            ..Problem::new(kind, arena.join(&[&self.name, ": ", what]))
        };
        let (kind, result) = match &self.body {
            Body::Bloblang(mapping) => {
                let result = mapping.query(message.with_value(arena, arguments), &Env::new(arena));
                let failed = |error: RuntimeError<'a>| {
                    failed(Problem::from(error).kind, error.text(), (error.kind() == ErrorKind::Thrown).then_some(""))
                };
                (Kind::Mapping, result.map_err(failed)?)
            }
            Body::JavaScript(script) => {
                let result = script.call(arguments, arena).map_err(|ScriptError { message, shape, is_timeout }| {
                    let shape = (!is_timeout).then(|| arena.join(&[": ", &shape]));
                    failed(if is_timeout { Kind::Timeout } else { Kind::Script }, &message, shape)
                });
                (Kind::Script, result?)
            }
        };
        let result = if result.is_absent() { Value::Null } else { result };
        self.returns.fit(result, arena).ok_or_else(|| {
            let what = arena.join(&[
                &self.name,
                " must return ",
                &self.returns.to_string(),
                ", but returned ",
                self.returns.misfit(result, arena),
            ]);
            Problem { shape: Some(what), ..Problem::new(kind, what) }
        })
    }
}
