//! The `schema` and `payload` wrapper that Kafka Connect's JSON converter puts around each key and value.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use catchment_value::{Arena, Value};

use super::conversion::{Conversion, report_mismatch};
use crate::Problem;

/// The total length of the schemas in one thread's cache, past which it is emptied.
const MAX_CACHED_BYTES: usize = 8 << 20;

/// The conversions of the schemas that this thread has seen, by their JSON text.
#[derive(Default)]
struct ConversionCache {
    conversions: HashMap<Box<[u8]>, Option<Rc<Conversion>>, foldhash::fast::RandomState>,
    byte_count: usize,
}

thread_local! {
    static CACHE: RefCell<ConversionCache> = RefCell::default();
}

/// The conversion that `schema` asks for, if any. Every record repeats its schema, so each is compiled only once.
pub(super) fn get_conversion<'a>(schema: Value<'a>, arena: &'a Arena) -> Result<Option<Rc<Conversion>>, Problem<'a>> {
    if schema.as_object().is_none() {
        return Ok(None);
    }
    let text = schema.to_json(arena)?;
    CACHE.with_borrow_mut(|cache| {
        if let Some(conversion) = cache.conversions.get(text) {
            return Ok(conversion.clone());
        }
        let conversion =
            Conversion::compile(schema, arena).map_err(|error| report_mismatch(&error, arena))?.map(Rc::new);
        if cache.byte_count + text.len() > MAX_CACHED_BYTES {
            *cache = ConversionCache::default();
        }
        cache.byte_count += text.len();
        cache.conversions.insert(text.into(), conversion.clone());
        Ok(conversion)
    })
}

/// The converted payload of `key`, if `key` is JSON in the wrapper.
pub(super) fn unwrap_key<'a>(key: Value<'a>, arena: &'a Arena) -> Result<Option<Value<'a>>, Problem<'a>> {
    let json = key.as_bytes().filter(|bytes| bytes.starts_with(b"{"));
    let wrapper = json.and_then(|json| Value::parse_json(arena, json).ok()?.as_object()).unwrap_or_default();
    let (2, Some(schema @ (Value::Object(_) | Value::Null)), Some(mut payload)) =
        (wrapper.len(), wrapper.get("schema"), wrapper.get("payload"))
    else {
        return Ok(None);
    };
    if let Some(conversion) = get_conversion(schema, arena)? {
        payload = conversion.apply(payload, arena).map_err(|error| report_mismatch(&error.in_field("key"), arena))?;
    }
    Ok(Some(payload))
}
