//! Compiles and evaluates Bloblang mappings.
//!
//! No broker, actor or socket is known here.
//!
//! A [`Mapping`] is compiled once and shared between threads. Each worker owns an [`Arena`], which holds every
//! [`Value`] and [`Message`] that evaluation makes, until it is reset.
//!
//! ```
//! use catchment_bloblang::{Arena, Env, Mapping, Message, Options};
//!
//! let mapping = Mapping::compile("root.total = this.price * 2", &Options::default()).unwrap();
//! let arena = Arena::new();
//! let input = Message::new(&arena, br#"{"price":21}"#, None);
//! let output = mapping.mutate(input, &Env::new(&arena)).unwrap().expect("not dropped");
//! assert_eq!(output.bytes(&arena).unwrap(), br#"{"price":21,"total":42}"#);
//! ```

pub mod compression;
mod env;
mod error;
mod escapes;
mod eval;
mod facts;
pub mod json_schema;
pub mod limits;
mod mapping;
mod options;
mod path;
pub mod stdlib;
mod syntax;
mod template;
mod template_part;

pub use catchment_value::{
    Arena, Array, BaseMeta, ErrorKind, JsonStyle, Key, Message, MetaEdits, Narrow, Number, Object, OwnedValue,
    RuntimeError, Time, Value,
};
pub use env::{Env, Failure};
pub use error::{CompileError, ImportedFile};
pub use facts::Facts;
pub use mapping::Mapping;
pub use options::Options;
pub use template::Template;
pub use template_part::{Expression, TemplatePart};
