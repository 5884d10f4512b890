//! A compiled script, and the ways to call it.

use std::sync::Arc;
use std::time::Duration;

use catchment_value::{Arena, Message, Value};

use crate::convert::{Reader, to_js};
use crate::engine::{Definition, Engine};
use crate::errors::{ScriptError, SyntaxError};
use crate::record::{copy_changed_content, load_record};
use crate::types::restore_types;

/// The body of a function. Each thread that calls it compiles it once, in an engine of its own.
pub struct Script(Arc<Definition>);

impl Script {
    /// Checks the body of a function that takes its arguments as the array `data`, for [`Self::call`].
    pub fn function(body: &str, time_limit: Duration) -> Result<Self, SyntaxError> {
        Self::new(Definition { parameter: "data", body: body.to_owned(), time_limit })
    }

    /// Checks code that works on a record through `benthos`, for [`Self::edit`].
    pub fn program(code: &str, time_limit: Duration) -> Result<Self, SyntaxError> {
        Self::new(Definition { parameter: "benthos", body: code.to_owned(), time_limit })
    }

    fn new(definition: Definition) -> Result<Self, SyntaxError> {
        definition.check().map(|()| Self(Arc::new(definition)))
    }

    /// Calls the function.
    pub fn call<'a>(&self, arguments: Value<'a>, arena: &'a Arena) -> Result<Value<'a>, ScriptError> {
        Engine::run(&self.0, |ctx, function, _| {
            Reader::new(arena).read_value(&function.call((to_js(ctx, arguments, false, arena, 0)?,))?, 0)
        })
    }

    /// Runs the program, and gives the record as it left it.
    pub fn edit<'a>(&self, message: Message<'a>, arena: &'a Arena) -> Result<Message<'a>, ScriptError> {
        let content = message.bytes(arena).map_err(|error| error.to_string())?;
        let metadata_changes = Engine::run(&self.0, |ctx, program, edit| {
            load_record(ctx, &message, content, arena)?;
            Reader::new(arena).read_value(&edit.call((program,))?, 0)
        })?;
        let mut edited = copy_changed_content(arena).map_or(message, |bytes| message.with_bytes(arena, bytes));
        if let Some(original) = message.parsed().filter(|_| !edited.shares_content(&message))
            && let Ok(result) = edited.json(arena)
            && let Some(restored) = restore_types(original, result, arena, 0)
        {
            edited = edited.with_value(arena, restored);
        }
        for (key, value) in metadata_changes.as_object().unwrap_or_default().iter() {
            edited.set_meta(arena, key, value);
        }
        Ok(edited)
    }
}
