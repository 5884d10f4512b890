//! Turns what a script throws into text that does not quote the record.

use std::iter;

use rquickjs::{Coerced, Ctx, Error, Object, Value};

use crate::shape::{ENGINE_ERRORS, format_line, format_shape, without_data};

/// What stack traces call the user's code.
pub(crate) const FILE_NAME: &str = "script";

/// The most classes of a thrown error that are inspected. A proxy can have an endless prototype chain.
const MAX_CLASS_DEPTH: usize = 16;

/// Why a script does not compile.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SyntaxError {
    pub message: String,
    /// The byte of the code at which the mistake was found.
    pub at: usize,
}

/// Why a call of a script failed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ScriptError {
    /// Quotes the record only where the script's own `throw` does.
    pub message: String,
    /// The class, the constant parts of the message, and the line. It never quotes the record.
    pub shape: String,
    /// Whether the call exceeded a CPU time limit.
    pub is_timeout: bool,
}

impl From<String> for ScriptError {
    fn from(message: String) -> Self {
        Self { shape: message.clone(), message, is_timeout: false }
    }
}

#[derive(Default)]
pub(crate) struct Thrown {
    /// Empty for a value that is no `Error`.
    class: String,
    message: String,
    /// The name of the constructor, which unlike `class` cannot be copied from a record. Empty for a value that is no
    /// `Error`.
    constructor: String,
    /// The line and column in the user's code, from 1.
    location: Option<(usize, usize)>,
}

impl Thrown {
    pub fn take(ctx: &Ctx<'_>, error: &Error) -> Self {
        if !error.is_exception() {
            return Self { message: error.to_string(), ..Self::default() };
        }
        Self::of(ctx, &ctx.catch())
    }

    pub fn of(ctx: &Ctx<'_>, thrown: &Value<'_>) -> Self {
        let text = |value: Value<'_>| value.get::<Coerced<String>>().map(|text| text.0).unwrap_or_default();
        let taken = match thrown.as_object() {
            Some(object) if object.contains_key("message").unwrap_or(false) => {
                let field = |name: &str| object.get::<_, Option<Value<'_>>>(name).ok().flatten().map(text);
                let constructors = if thrown.is_error() { list_constructors(object) } else { Vec::new() };
                let location = field("stack").and_then(|stack| parse_location(&stack, &constructors));
                Self {
                    class: field("name").unwrap_or_default(),
                    message: field("message").unwrap_or_default(),
                    constructor: constructors.into_iter().next().unwrap_or_default(),
                    location,
                }
            }
            _ => Self { message: text(thrown.clone()), ..Self::default() },
        };
        // Reading the fields runs the script's own code, which may have thrown again.
        ctx.catch();
        taken
    }

    /// With no room for an `Error`, the engine throws null.
    pub fn is_out_of_memory(&self) -> bool {
        matches!((&*self.class, &*self.message), ("InternalError", "out of memory") | ("", "null"))
    }

    pub fn in_code(self, code: &str) -> SyntaxError {
        let (line, column) = self.location.unwrap_or((1, 1));
        let before: usize = code.split_inclusive('\n').take(line.saturating_sub(1)).map(str::len).sum();
        SyntaxError { message: self.message, at: (before + column.saturating_sub(1)).min(code.trim_end().len()) }
    }

    pub fn into_error(self, code: &str) -> ScriptError {
        let Self { class, message, constructor, location } = self;
        let line = location.map(|(line, _)| line);
        let shape = format_shape(&constructor, &message, line, code);
        let message = match class.as_str() {
            "" | "Error" => message,
            engine if ENGINE_ERRORS.contains(&engine) => {
                format!("{class}: {}{}", without_data(&message, |part| code.contains(part)), format_line(line))
            }
            _ => format!("{class}: {message}"),
        };
        ScriptError { message, shape, is_timeout: false }
    }
}

/// The names of the constructors in the prototype chain of `object`, most derived first.
fn list_constructors(object: &Object<'_>) -> Vec<String> {
    let prototypes = iter::successors(object.get_prototype(), Object::get_prototype).take(MAX_CLASS_DEPTH);
    prototypes.filter_map(|prototype| prototype.get::<_, Object<'_>>("constructor").ok()?.get("name").ok()).collect()
}

/// The first location in the user's code, which begins on the second line of what was compiled. The frames of the
/// error's own `constructors` are skipped.
fn parse_location(stack: &str, constructors: &[String]) -> Option<(usize, usize)> {
    stack.lines().find_map(|frame| {
        let (function, position) = frame.rsplit_once(&format!("{FILE_NAME}:"))?;
        let function = function.strip_suffix([' ', '('])?.trim().trim_start_matches("at ");
        let mut numbers = position.split([':', ')']).map(str::parse::<usize>);
        let location = (numbers.next()?.ok()?.saturating_sub(1), numbers.next().and_then(Result::ok).unwrap_or(1));
        constructors.iter().all(|constructor| constructor != function).then_some(location)
    })
}
