//! The functions and methods.
//!
//! Each is declared once, with its parameters, description, examples and body. That feeds the compiler, the reference
//! page and a test of every example.

mod arrays;
mod case;
mod coercion;
mod decimals;
mod encoding;
mod environment;
mod escaping;
mod format;
mod general;
mod generators;
mod iteration;
mod message;
mod numbers;
mod objects;
mod ordering;
mod parsing;
mod regexp;
mod strings;
mod time;

/// The implementations that SQL's functions have in common with Bloblang's.
pub mod shared {
    pub use super::case::capitalize;
    pub use super::encoding::Scheme;
    pub use super::escaping::{escape_url_query, unescape_url};
    pub use super::generators::generate_uuid_v4;
    pub use super::parsing::{Url, split_query};
    pub use super::regexp::{Match, Pattern, ReplacementPiece};
    pub use super::time::{MONTHS, Scanner, WEEKDAYS, spelled, write_offset, write_padded};
}

use std::collections::HashMap;
use std::sync::LazyLock;

use crate::eval::{Args, Call, Library, Outcome};
pub use crate::eval::{Declaration, Example, Kind, Param, ParamType};

static DECLARATIONS: LazyLock<Vec<Declaration>> = LazyLock::new(|| {
    let mut library = Library::default();
    general::declare(&mut library);
    message::declare(&mut library);
    coercion::declare(&mut library);
    numbers::declare(&mut library);
    decimals::declare(&mut library);
    strings::declare(&mut library);
    format::declare(&mut library);
    escaping::declare(&mut library);
    regexp::declare(&mut library);
    arrays::declare(&mut library);
    iteration::declare(&mut library);
    ordering::declare(&mut library);
    objects::declare(&mut library);
    time::declare(&mut library);
    parsing::declare(&mut library);
    encoding::declare(&mut library);
    generators::declare(&mut library);
    environment::declare(&mut library);
    library.declarations
});

/// Every function and method.
pub fn declarations() -> &'static [Declaration] {
    &DECLARATIONS
}

/// The function or method called `name`.
pub fn find(kind: Kind, name: &str) -> Option<&'static Declaration> {
    static BY_NAME: LazyLock<HashMap<(Kind, &str), &Declaration>> =
        LazyLock::new(|| declarations().iter().map(|known| ((known.kind, known.name), known)).collect());
    BY_NAME.get(&(kind, name)).copied()
}

/// Whether `declaration` reads the record or its failure, which a mapping given to the `bloblang` method may not.
pub(crate) fn reads_message(declaration: &Declaration) -> bool {
    declaration.reads_failure || declaration.kind == Kind::Function && declaration.section == message::SECTION
}
