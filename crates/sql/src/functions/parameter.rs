//! String arguments that need compiling: patterns, paths, units and zones.

use std::borrow::Cow;

use catchment_value::{Arena, Value};

use super::text::string;
use super::{Failed, Literals};

/// Why an argument cannot be compiled.
pub(crate) struct InvalidArgument {
    /// It never quotes the argument, which may come from a record.
    pub reason: String,
    /// The invalid part of the argument, which only an error at load shows.
    pub excerpt: Option<String>,
    pub help: Option<&'static str>,
    /// The index of the argument.
    pub index: Option<usize>,
}

impl InvalidArgument {
    pub(super) fn new(reason: &str) -> Self {
        Self { reason: reason.to_owned(), excerpt: None, help: None, index: None }
    }

    pub(super) fn help(self, help: &'static str) -> Self {
        Self { help: Some(help), ..self }
    }

    pub(super) fn with_excerpt(self, excerpt: &str) -> Self {
        Self { excerpt: Some(excerpt.to_owned()), ..self }
    }

    pub(super) fn with_index(self, index: usize) -> Self {
        Self { index: Some(index), ..self }
    }
}

type Compile<T> = fn(&str, &Arena) -> Result<T, InvalidArgument>;

/// An argument that is compiled once if it is a literal, and otherwise in each call.
pub(super) enum Parameter<T> {
    Literal(T),
    Computed { index: usize, compile: Compile<T> },
}

impl<T: Clone> Parameter<T> {
    pub fn new(literals: &Literals<'_>, index: usize, compile: Compile<T>) -> Result<Self, InvalidArgument> {
        let Some(literal) = literals[index] else { return Ok(Self::Computed { index, compile }) };
        let mismatch = || InvalidArgument::new(&format!("expected a string, but found {}", literal.described()));
        let compiled = literal.as_str().ok_or_else(mismatch).and_then(|text| compile(text, &Arena::new()));
        compiled.map(Self::Literal).map_err(|invalid| invalid.with_index(index))
    }

    /// `default` stands for the argument if the call omits it.
    pub fn with_default(
        literals: &Literals<'_>,
        index: usize,
        default: &str,
        compile: Compile<T>,
    ) -> Result<Self, InvalidArgument> {
        if index < literals.len() {
            Self::new(literals, index, compile)
        } else {
            compile(default, &Arena::new()).map(Self::Literal)
        }
    }

    #[inline]
    pub fn get<'a>(&self, args: &[Value<'a>], arena: &'a Arena) -> Result<Cow<'_, T>, Failed<'a>> {
        match self {
            Self::Literal(compiled) => Ok(Cow::Borrowed(compiled)),
            Self::Computed { index, compile } => compile(string(args[*index], arena)?, arena)
                .map(Cow::Owned)
                .map_err(|invalid| arena.join(&[&invalid.reason])),
        }
    }
}

/// The argument at `index`, if it is a string literal.
pub(super) fn get_string_literal<'l>(literals: &Literals<'l>, index: usize) -> Option<&'l str> {
    literals.get(index).copied().flatten()?.as_str()
}
