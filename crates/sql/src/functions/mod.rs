//! The built-in functions.

mod arrays;
mod encoding;
mod epoch;
mod general;
pub(crate) mod hints;
mod java_pattern;
mod json;
mod json_path;
mod maps;
mod mask;
pub(crate) mod numbers;
pub(crate) mod operators;
mod parameter;
mod regexp;
pub(crate) mod text;
pub(crate) mod time;
mod time_text;
mod trigonometry;
mod url;
mod zones;

use std::ops::RangeInclusive;
use std::sync::Arc;

use catchment_value::{Arena, RuntimeError, Value};

pub(crate) use self::parameter::InvalidArgument;

/// Why a function or an operator failed. It never quotes a value, and the caller adds the expression.
pub(crate) type Failed<'a> = &'a str;

type Answer<'a> = Result<Value<'a>, Failed<'a>>;
type Run = for<'a> fn(&[Value<'a>], &'a Arena) -> Answer<'a>;
/// For each argument of a call, its value if it is a literal other than null.
type Literals<'l> = [Option<Value<'l>>];
type Preparation = Result<Prepared, InvalidArgument>;
type Prepare = fn(&Literals<'_>) -> Preparation;

/// A function together with what it has compiled from its literal arguments.
pub(crate) type Prepared = Arc<dyn for<'a> Fn(&[Value<'a>], &'a Arena) -> Answer<'a> + Send + Sync>;

const MANY: usize = usize::MAX;

pub(crate) struct Builtin {
    pub names: &'static [&'static str],
    /// How many arguments it may be given.
    pub arity: RangeInclusive<usize>,
    /// Otherwise a null argument makes the result null, and the function is not called.
    pub takes_null: bool,
    body: Body,
}

enum Body {
    Direct(Run),
    Preparing(Prepare),
}

impl Builtin {
    /// Validates and compiles the literal arguments, if this function has any to compile.
    pub fn prepare(&self, literals: &Literals<'_>) -> Result<Option<Prepared>, InvalidArgument> {
        if let Body::Preparing(prepare) = self.body { prepare(literals).map(Some) } else { Ok(None) }
    }

    /// `prepared` is the result of [`Self::prepare`]. Without it, every argument counts as a literal of this one call.
    #[inline(always)]
    pub fn call<'a>(&self, prepared: Option<&Prepared>, args: &[Value<'a>], arena: &'a Arena) -> Answer<'a> {
        match (prepared, &self.body) {
            (Some(prepared), _) => {
                // Regular expressions charge steps, which must not add up over the records that share an arena.
                arena.begin_evaluation();
                prepared(args, arena)
            }
            (None, Body::Direct(run)) => run(args, arena),
            (None, Body::Preparing(prepare)) => prepare_and_call(*prepare, args, arena),
        }
    }
}

#[cold]
fn prepare_and_call<'a>(prepare: Prepare, args: &[Value<'a>], arena: &'a Arena) -> Answer<'a> {
    let literals: Vec<_> = args.iter().copied().map(Some).collect();
    prepare(&literals).map_err(|invalid| arena.join(&[&invalid.reason]))?(args, arena)
}

const fn strict(names: &'static [&'static str], arity: RangeInclusive<usize>, run: Run) -> Builtin {
    Builtin { names, arity, takes_null: false, body: Body::Direct(run) }
}

const fn lenient(names: &'static [&'static str], arity: RangeInclusive<usize>, run: Run) -> Builtin {
    Builtin { names, arity, takes_null: true, body: Body::Direct(run) }
}

/// A strict function that compiles its literal arguments at load.
const fn preparing(names: &'static [&'static str], arity: RangeInclusive<usize>, prepare: Prepare) -> Builtin {
    Builtin { names, arity, takes_null: false, body: Body::Preparing(prepare) }
}

fn wrap_closure(run: impl for<'a> Fn(&[Value<'a>], &'a Arena) -> Answer<'a> + Send + Sync + 'static) -> Preparation {
    Ok(Arc::new(run))
}

pub(crate) fn all() -> impl Iterator<Item = &'static Builtin> {
    let modules = [
        arrays::FUNCTIONS,
        encoding::FUNCTIONS,
        epoch::FUNCTIONS,
        general::FUNCTIONS,
        json::FUNCTIONS,
        maps::FUNCTIONS,
        mask::FUNCTIONS,
        numbers::FUNCTIONS,
        regexp::FUNCTIONS,
        text::FUNCTIONS,
        time::FUNCTIONS,
        time_text::FUNCTIONS,
        trigonometry::FUNCTIONS,
        url::FUNCTIONS,
    ];
    modules.into_iter().flatten()
}

/// Takes the name in capitals.
pub(crate) fn find(name: &str) -> Option<&'static Builtin> {
    all().find(|function| function.names.contains(&name))
}

/// The string that `write` puts in an empty buffer, within the limits on size and memory.
#[inline]
fn build_string(arena: &Arena, write: impl FnOnce(&mut Vec<u8>)) -> Answer<'_> {
    arena.write_bytes(write).map(Value::String).map_err(RuntimeError::text)
}

fn check_element_count(count: usize, arena: &Arena) -> Result<(), Failed<'static>> {
    arena.check_element_count(count).map_err(RuntimeError::text)
}

#[cold]
fn expected<'a>(wanted: &str, found: Value<'_>, arena: &'a Arena) -> Failed<'a> {
    arena.join(&["expected ", wanted, ", but found ", found.described()])
}

#[cfg(test)]
mod tests {
    #[test]
    fn no_name_is_declared_twice() {
        let mut names = std::collections::HashSet::new();
        for name in super::all().flat_map(|function| function.names) {
            assert!(names.insert(name), "{name}");
        }
    }
}
