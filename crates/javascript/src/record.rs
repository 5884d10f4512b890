//! The record that this thread's program is running on, and the native functions through which it reaches that.
//!
//! The content and the metadata stay outside the engine until the program asks for them.

use std::cell::RefCell;

use catchment_value::stored::{decode_value, encode_value};
use catchment_value::{Arena, Message, Value};
use rquickjs::{Ctx, Exception, Function, Object, Result, Value as Js};

use crate::convert::{Reader, has_wide_decimal, to_js};

/// The capacity that the content's buffer keeps between records.
const MAX_RETAINED_BYTES: usize = 64 << 10;

/// A copy, since the engine's functions cannot borrow from the record's arena.
#[derive(Default)]
struct CurrentRecord {
    content: Vec<u8>,
    is_content_changed: bool,
    /// Whether numbers in the content count as decimals.
    keeps_digits: bool,
    /// Encoded as a stored value.
    metadata: Vec<u8>,
    /// It lasts, and so knows the keys of earlier records.
    spare_arena: Option<Box<Arena>>,
}

thread_local! {
    static RECORD: RefCell<CurrentRecord> = RefCell::default();
}

/// Makes `message`, whose bytes are `content`, the current record.
pub(crate) fn load_record<'a>(ctx: &Ctx<'_>, message: &Message<'a>, content: &[u8], arena: &'a Arena) -> Result<()> {
    RECORD.with_borrow_mut(|record| {
        record.content.clear();
        record.content.shrink_to(content.len().max(MAX_RETAINED_BYTES));
        record.content.extend_from_slice(content);
        record.is_content_changed = false;
        record.keeps_digits = message.parsed().is_some_and(|value| has_wide_decimal(value, 0));
        record.metadata.clear();
        let encoded = encode_value(message.all_meta(arena).into(), arena, &mut record.metadata);
        encoded.map_err(|error| Exception::throw_range(ctx, error.0))
    })
}

/// A copy in `arena` of the content that the program has set, if it has.
pub(crate) fn copy_changed_content(arena: &Arena) -> Option<&[u8]> {
    RECORD.with_borrow(|record| record.is_content_changed.then(|| &*arena.bump().alloc_slice_copy(&record.content)))
}

/// The argument `native` of `benthos.js`.
pub(crate) fn create_native_functions<'js>(ctx: &Ctx<'js>) -> Result<Object<'js>> {
    let functions = Object::new(ctx.clone())?;
    functions.set("readText", Function::new(ctx.clone(), read_text)?)?;
    functions.set("readJson", Function::new(ctx.clone(), read_json)?)?;
    functions.set("readMetadata", Function::new(ctx.clone(), read_metadata)?)?;
    functions.set("writeText", Function::new(ctx.clone(), write_text)?)?;
    functions.set("writeJson", Function::new(ctx.clone(), write_json)?)?;
    Ok(functions)
}

/// A `toJSON` that calls back while the spare arena is in use gets a new one.
fn with_arena<T>(work: impl FnOnce(&Arena) -> T) -> T {
    let mut arena = RECORD.with_borrow_mut(|record| record.spare_arena.take()).unwrap_or_default();
    let result = work(&arena);
    arena.reset();
    RECORD.with_borrow_mut(|record| record.spare_arena = Some(arena));
    result
}

/// The error has no content in its text.
fn check_utf8<'c>(ctx: &Ctx<'_>, content: &'c [u8]) -> Result<&'c str> {
    str::from_utf8(content).map_err(|_| Exception::throw_type(ctx, "the content is not UTF-8"))
}

fn read_text(ctx: Ctx<'_>) -> Result<rquickjs::String<'_>> {
    RECORD.with_borrow(|record| rquickjs::String::from_str(ctx.clone(), check_utf8(&ctx, &record.content)?))
}

fn read_json(ctx: Ctx<'_>) -> Result<Js<'_>> {
    with_arena(|arena| {
        RECORD.with_borrow(|record| {
            let value = Value::parse_json(arena, check_utf8(&ctx, &record.content)?.as_bytes());
            let describe_error =
                |error: catchment_value::RuntimeError<'_>| Exception::throw_message(&ctx, error.text());
            let value = value.map_err(|error| describe_error(error.prefixed(arena, "the content is ")))?;
            to_js(&ctx, value, record.keeps_digits, arena, 0)
        })
    })
}

fn read_metadata(ctx: Ctx<'_>) -> Result<Js<'_>> {
    with_arena(|arena| {
        RECORD.with_borrow(|record| {
            let metadata = decode_value(&mut &record.metadata[..], arena).expect("`load_record` has encoded it");
            to_js(&ctx, metadata, false, arena, 0)
        })
    })
}

fn replace_content(content: &[u8]) {
    RECORD.with_borrow_mut(|record| {
        record.content.clear();
        record.content.extend_from_slice(content);
        record.is_content_changed = true;
    });
}

fn write_text(text: rquickjs::String<'_>) -> Result<()> {
    with_arena(|arena| Reader::new(arena).read_text(&text).map(|text| replace_content(text.as_bytes())))
}

fn write_json(value: Js<'_>) -> Result<()> {
    with_arena(|arena| {
        let json = Reader::new(arena).read_value(&value, 0)?.to_json(arena);
        json.map(replace_content).map_err(|error| Exception::throw_message(value.ctx(), error.text()))
    })
}
