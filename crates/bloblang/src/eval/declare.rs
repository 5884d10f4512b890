//! How a function or method is declared.

use std::sync::Arc;

use super::{Args, Call, Outcome, Setup};
use crate::{JsonStyle, OwnedValue, Value};
use catchment_value::Fallible;

/// Whether something is called on a value or alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    /// Called as `name()`.
    Function,
    /// Called as `value.name()`.
    Method,
}

/// What an argument must be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ParamType {
    /// Any value.
    Any,
    /// A bool, or a number that is read as one.
    Bool,
    /// A number, whose fraction is dropped.
    Integer,
    /// A number, as a float unless it is a decimal.
    Float,
    /// A string or bytes.
    String,
    /// An array.
    Array,
    /// An object.
    Object,
    /// An expression or lambda that the method evaluates itself.
    Query,
}

impl ParamType {
    /// The type as a sentence needs it.
    pub fn described(self) -> &'static str {
        match self {
            Self::Any => "any value",
            Self::Bool => "a bool",
            Self::Integer => "an integer",
            Self::Float => "a number",
            Self::String => "a string",
            Self::Array => "an array",
            Self::Object => "an object",
            Self::Query => "a lambda or expression",
        }
    }
}

/// One parameter.
#[derive(Clone, Debug)]
pub struct Param {
    /// The name by which the argument may be given.
    pub name: &'static str,
    /// What it means.
    pub description: &'static str,
    /// What it must be.
    pub ty: ParamType,
    /// Whether it may be left out, with no value in its place.
    pub is_optional: bool,
    /// Whether it must be a literal.
    pub must_be_constant: bool,
    pub(crate) stops_folding: bool,
    pub(super) default: Option<Arc<OwnedValue>>,
}

macro_rules! param_constructors {
    ($($constructor:ident => $ty:ident,)*) => {
        $(#[doc = concat!("A parameter of the type [`ParamType::", stringify!($ty), "`].")]
        pub fn $constructor(name: &'static str, description: &'static str) -> Self {
            Self { name, description, ty: ParamType::$ty, is_optional: false, must_be_constant: false, stops_folding: false, default: None }
        })*
    };
}

impl Param {
    param_constructors! {
        any => Any,
        bool => Bool,
        int => Integer,
        float => Float,
        string => String,
        array => Array,
        object => Object,
        query => Query,
    }

    /// The argument may be left out. [`Args::has`] then gives false.
    pub(crate) fn optional(self) -> Self {
        Self { is_optional: true, ..self }
    }

    /// The argument may be left out, and is then `value`.
    pub fn default(self, value: impl Into<Value<'static>>) -> Self {
        Self { default: Some(Arc::new(OwnedValue::new(value.into()).expect("a default is small"))), ..self }
    }

    /// The argument must be a literal.
    pub fn constant(self) -> Self {
        Self { must_be_constant: true, ..self }
    }

    /// Where the argument is true, the call is not evaluated at compile time.
    pub(crate) fn stops_folding(self) -> Self {
        Self { stops_folding: true, ..self }
    }

    /// Whether the argument must be given.
    pub fn is_required(&self) -> bool {
        !self.is_optional && self.default.is_none()
    }

    /// The default, as a mapping would spell it.
    pub fn default_text(&self) -> Option<String> {
        let mut text = Vec::new();
        self.default
            .as_ref()?
            .get()
            .write_json_styled(&mut text, JsonStyle { escape_html: false, indent: None })
            .ok()?;
        String::from_utf8(text).ok()
    }
}

/// A mapping, and what it makes of one input. A test runs every one.
#[derive(Clone, Copy, Debug)]
pub struct Example {
    /// The source.
    pub mapping: &'static str,
    /// The input's metadata as a JSON object, or an empty string.
    pub meta: &'static str,
    /// The input's content.
    pub input: &'static str,
    /// The output's content, or `dropped`, or `error: ` and the error's text.
    pub output: &'static str,
}

/// The code behind one call in one mapping.
pub(crate) trait Body: Send + Sync {
    fn call<'a>(&'a self, call: &mut Call<'_, 'a>) -> Outcome<'a>;
}

struct Plain<F>(F);

impl<F: for<'a> Fn(&mut Call<'_, 'a>) -> Outcome<'a> + Send + Sync> Body for Plain<F> {
    fn call<'a>(&'a self, call: &mut Call<'_, 'a>) -> Outcome<'a> {
        (self.0)(call)
    }
}

struct WithState<T, F>(T, F);

impl<T: Send + Sync, F: for<'a> Fn(&mut Call<'_, 'a>, &'a T) -> Outcome<'a> + Send + Sync> Body for WithState<T, F> {
    fn call<'a>(&'a self, call: &mut Call<'_, 'a>) -> Outcome<'a> {
        (self.1)(call, &self.0)
    }
}

/// Makes the body for one call. It is given the arguments if all but the queries are constant.
type MakeBody = dyn for<'a> Fn(&Setup<'_>, Option<&Args<'a>>) -> Fallible<'a, Arc<dyn Body>> + Send + Sync;

/// One function or method.
#[derive(Clone)]
pub struct Declaration {
    /// Whether it is a function or a method.
    pub kind: Kind,
    /// Its name.
    pub name: &'static str,
    /// The heading under which the reference page lists it.
    pub section: &'static str,
    /// What it does, in Markdown.
    pub description: &'static str,
    /// Its parameters in order.
    pub parameters: Vec<Param>,
    /// Whether its one parameter stands for any number of arguments.
    pub is_variadic: bool,
    /// Its examples.
    pub examples: Vec<Example>,
    /// The name to use in its place, if it is deprecated.
    pub replaced_by: Option<&'static str>,
    pub(crate) is_folded: bool,
    pub(crate) evaluates_target: bool,
    pub(crate) reads_failure: bool,
    pub(crate) needs_env_or_files: bool,
    pub(super) make_body: Arc<MakeBody>,
}

impl Declaration {
    /// How it is called, such as `slice(low, high?)`.
    pub fn signature(&self) -> String {
        let spell = |parameter: &Param| match parameter.default_text() {
            _ if self.is_variadic => format!("{}...", parameter.name),
            Some(default) => format!("{}: {default}", parameter.name),
            None => format!("{}{}", parameter.name, if parameter.is_optional { "?" } else { "" }),
        };
        format!("{}({})", self.name, self.parameters.iter().map(spell).collect::<Vec<_>>().join(", "))
    }
}

/// Collects declarations.
#[derive(Default)]
pub(crate) struct Library {
    pub(crate) declarations: Vec<Declaration>,
    section: &'static str,
}

impl Library {
    /// Sets the heading for the declarations that follow.
    pub(crate) fn section(&mut self, heading: &'static str) {
        self.section = heading;
    }

    pub(crate) fn function(&mut self, name: &'static str, description: &'static str) -> Draft<'_> {
        self.draft(Kind::Function, name, description)
    }

    pub(crate) fn method(&mut self, name: &'static str, description: &'static str) -> Draft<'_> {
        self.draft(Kind::Method, name, description)
    }

    /// Declares `old` as a deprecated name for the method `new`, which is declared already.
    pub(crate) fn old_method_name(&mut self, old: &'static str, new: &'static str) {
        let current = self.declarations.iter().find(|known| known.kind == Kind::Method && known.name == new);
        let current = current.expect("the new name is declared first").clone();
        self.declarations.push(Declaration {
            name: old,
            replaced_by: Some(new),
            description: "",
            examples: Vec::new(),
            ..current
        });
    }

    fn draft(&mut self, kind: Kind, name: &'static str, description: &'static str) -> Draft<'_> {
        let declaration = Declaration {
            kind,
            name,
            section: self.section,
            description,
            parameters: Vec::new(),
            is_variadic: false,
            examples: Vec::new(),
            replaced_by: None,
            is_folded: false,
            evaluates_target: false,
            reads_failure: false,
            needs_env_or_files: false,
            make_body: Arc::new(|_, _| unreachable!("a draft is added only with its body")),
        };
        Draft { library: self, declaration }
    }
}

/// A declaration that is added once one of the `run` methods gives it a body.
#[must_use]
pub(crate) struct Draft<'l> {
    library: &'l mut Library,
    declaration: Declaration,
}

impl Draft<'_> {
    fn with(mut self, change: impl FnOnce(&mut Declaration)) -> Self {
        change(&mut self.declaration);
        self
    }

    pub(crate) fn param(self, parameter: Param) -> Self {
        self.with(|declaration| declaration.parameters.push(parameter))
    }

    /// It takes any number of arguments like `parameter`, by position only.
    pub(crate) fn variadic(self, parameter: Param) -> Self {
        self.param(parameter).with(|declaration| declaration.is_variadic = true)
    }

    pub(crate) fn example(self, mapping: &'static str, input: &'static str, output: &'static str) -> Self {
        self.example_with_meta(mapping, "", input, output)
    }

    pub(crate) fn example_with_meta(
        self,
        mapping: &'static str,
        meta: &'static str,
        input: &'static str,
        output: &'static str,
    ) -> Self {
        self.with(|declaration| declaration.examples.push(Example { mapping, meta, input, output }))
    }

    pub(crate) fn deprecated_for(self, replacement: &'static str) -> Self {
        self.with(|declaration| declaration.replaced_by = Some(replacement))
    }

    /// Where its target and arguments are literals it is evaluated at compile time, and is then a literal itself, or
    /// a compile error. That can be observed, so it is set where Benthos does the same.
    pub(crate) fn folded(self) -> Self {
        self.with(|declaration| declaration.is_folded = true)
    }

    /// The body evaluates the target itself, with [`Call::try_target`].
    pub(crate) fn evaluates_target(self) -> Self {
        self.with(|declaration| declaration.evaluates_target = true)
    }

    pub(crate) fn reads_failure(self) -> Self {
        self.with(|declaration| declaration.reads_failure = true)
    }

    /// It is refused unless [`crate::Options::allow_env_and_files`] is set.
    pub(crate) fn needs_env_or_files(self) -> Self {
        self.with(|declaration| declaration.needs_env_or_files = true)
    }

    fn add(self, make_body: Arc<MakeBody>) {
        self.library.declarations.push(Declaration { make_body, ..self.declaration });
    }

    fn add_shared(self, body: Arc<dyn Body>) {
        self.add(Arc::new(move |_, _| Ok(body.clone())));
    }

    /// Adds the declaration with this body.
    pub(crate) fn run(self, body: impl for<'a> Fn(&mut Call<'_, 'a>) -> Outcome<'a> + Send + Sync + 'static) {
        self.add_shared(Arc::new(Plain(body)));
    }

    /// Like [`Draft::run`], with arguments that `prepare` first checks or compiles: once and at compile time if they
    /// are constant, else for each call.
    pub(crate) fn run_prepared<T: Send + Sync + 'static>(
        self,
        prepare: for<'a> fn(&Args<'a>) -> Fallible<'a, T>,
        body: impl for<'a> Fn(&mut Call<'_, 'a>, &T) -> Outcome<'a> + Copy + Send + Sync + 'static,
    ) {
        self.run_with_state(
            move |_, constant| constant.map(prepare).transpose(),
            move |call, prepared| match prepared {
                Some(prepared) => body(call, prepared),
                None => body(call, &prepare(call)?),
            },
        );
    }

    /// Like [`Draft::run`], with state for each call in a mapping, which results may borrow. `make` runs at compile
    /// time, and is given the arguments if they are constant.
    pub(crate) fn run_with_state<T: Send + Sync + 'static>(
        self,
        make: impl for<'a> Fn(&Setup<'_>, Option<&Args<'a>>) -> Fallible<'a, T> + Send + Sync + 'static,
        body: impl for<'a> Fn(&mut Call<'_, 'a>, &'a T) -> Outcome<'a> + Copy + Send + Sync + 'static,
    ) {
        self.add(Arc::new(move |setup, constant| Ok(Arc::new(WithState(make(setup, constant)?, body)))));
    }
}
