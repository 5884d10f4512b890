//! Carries values into and out of a script. An integer that a float would round travels as a `BigInt`, and such a
//! decimal as an object like those of `JSON.rawJSON`.

use catchment_value::limits::{MAX_BYTES, MAX_ELEMENTS};
use catchment_value::stack::with_stack_at;
use catchment_value::{Arena, Decimal, Number, Object, Value};
use rquickjs::atom::PredefinedAtom;
use rquickjs::function::This;
use rquickjs::object::Property;
use rquickjs::{Coerced, Ctx, Exception, Function, Result, TypedArray, Value as Js};

use crate::MAX_DEPTH;

/// `Number.MAX_SAFE_INTEGER`.
const MAX_SAFE: i128 = (1 << 53) - 1;

/// The only key of an object that stands for a decimal. It has no prototype, so arithmetic on it throws.
const RAW_JSON: &str = "rawJSON";

fn check_depth(ctx: &Ctx<'_>, depth: usize) -> Result<()> {
    if depth <= MAX_DEPTH {
        return Ok(());
    }
    Err(Exception::throw_range(ctx, &format!("a value holds itself, or nests more than {MAX_DEPTH} deep")))
}

/// Whether `value` holds a decimal that a float would round.
pub(crate) fn has_wide_decimal(value: Value<'_>, depth: usize) -> bool {
    let check_child = |child| with_stack_at(depth, || has_wide_decimal(child, depth + 1));
    match value {
        Value::Decimal(decimal) => !decimal.is_float_lossless(),
        Value::Array(items) => items.iter().any(check_child),
        Value::Object(members) => members.iter().any(|(_, member)| check_child(member)),
        _ => false,
    }
}

/// With `keeps_digits`, numbers from JSON text count as decimals.
pub(crate) fn to_js<'js, 'a>(
    ctx: &Ctx<'js>,
    value: Value<'a>,
    keeps_digits: bool,
    arena: &'a Arena,
    depth: usize,
) -> Result<Js<'js>> {
    check_depth(ctx, depth)?;
    let value = match value {
        Value::Decimal(_) | Value::NumberText(_)
            if (keeps_digits || value.is_decimal())
                && let Some(decimal) = value.to_decimal(arena) =>
        {
            if decimal.scale() > 0 && !decimal.is_float_lossless() {
                let raw = rquickjs::Object::new(ctx.clone())?;
                raw.set_prototype(None)?;
                return raw.prop(RAW_JSON, Property::from(decimal.as_str()).enumerable()).map(|()| raw.into_value());
            }
            Value::NumberText(decimal.as_str())
        }
        _ => value,
    };
    let big = |digits: &str| ctx.globals().get::<_, Function<'_>>("BigInt")?.call((digits,));
    Ok(match (value, value.as_number()) {
        (Value::Bool(value), _) => Js::new_bool(ctx.clone(), value),
        (_, Some(number)) if let Some(integer) = number.integer().filter(|integer| integer.abs() > MAX_SAFE) => {
            big(&integer.to_string())?
        }
        (Value::NumberText(text), None | Some(Number::Float(_))) if !text.contains(['.', 'e', 'E']) => big(text)?,
        (_, Some(number)) => Js::new_number(ctx.clone(), number.to_f64()),
        (Value::NumberText(_), None) => return Err(Exception::throw_range(ctx, "a number is too large for a float")),
        (Value::String(_) | Value::Time(_) | Value::Date(_), _) => {
            let text = str::from_utf8(value.as_text(arena).unwrap_or_default());
            let text = text.map_err(|_| Exception::throw_type(ctx, "a string is not UTF-8"))?;
            rquickjs::String::from_str(ctx.clone(), text)?.into_value()
        }
        (Value::Bytes(bytes), _) => TypedArray::<u8>::new_copy(ctx.clone(), bytes)?.into_value(),
        (Value::Array(items), _) => {
            let array = rquickjs::Array::new(ctx.clone())?;
            for (index, item) in items.iter().enumerate() {
                array.set(index, to_js(ctx, item, keeps_digits, arena, depth + 1)?)?;
            }
            array.into_value()
        }
        (Value::Object(members), _) => {
            let object = rquickjs::Object::new(ctx.clone())?;
            for (key, member) in members.iter() {
                // Assigning would let a key `__proto__` set the prototype.
                object.prop(
                    key,
                    Property::from(to_js(ctx, member, keeps_digits, arena, depth + 1)?)
                        .writable()
                        .enumerable()
                        .configurable(),
                )?;
            }
            object.into_value()
        }
        _ => Js::new_null(ctx.clone()),
    })
}

/// Copies what a script made, within limits: a small value may hold the same part many times over.
pub(crate) struct Reader<'a> {
    arena: &'a Arena,
    values_left: usize,
    memory_limit: usize,
}

impl<'a> Reader<'a> {
    pub fn new(arena: &'a Arena) -> Self {
        Self { arena, values_left: MAX_ELEMENTS, memory_limit: arena.used_bytes() + MAX_BYTES }
    }

    pub fn read_value(&mut self, js: &Js<'_>, depth: usize) -> Result<Value<'a>> {
        let ctx = js.ctx();
        check_depth(ctx, depth)?;
        self.values_left = self.values_left.saturating_sub(1);
        if self.values_left == 0 || self.arena.used_bytes() > self.memory_limit {
            return Err(Exception::throw_range(ctx, "the result is too large"));
        }
        if js.is_null() || js.is_undefined() {
            Ok(Value::Null)
        } else if let Some(value) = js.as_bool() {
            Ok(value.into())
        } else if let Some(number) = js.as_number() {
            match Number::Float(number).whole() {
                Some(integer) if integer.abs() <= MAX_SAFE => Ok(Value::Int(integer as i64)),
                _ if number.is_finite() => Ok(Value::Float(number)),
                _ => Err(Exception::throw_range(ctx, "JSON cannot hold NaN or infinity")),
            }
        } else if let Some(text) = js.as_string() {
            self.read_text(text).map(Value::string)
        } else if js.is_big_int() {
            Ok(Value::NumberText(self.read_text(&js.get::<Coerced<rquickjs::String<'_>>>()?.0)?))
        } else if let Some(object) = js.as_object().filter(|_| !js.is_function()) {
            self.read_object(object, depth + 1)
        } else {
            Err(Exception::throw_type(ctx, "JSON cannot hold a function or a symbol"))
        }
    }

    pub fn read_text(&self, text: &rquickjs::String<'_>) -> Result<&'a str> {
        match str::from_utf8(text.clone().to_cstring()?.as_bytes()) {
            Ok(text) => Ok(self.arena.bump().alloc_str(text)),
            Err(_) => Err(Exception::throw_type(text.ctx(), "a string holds half of a surrogate pair")),
        }
    }

    fn read_object<'js>(&mut self, object: &rquickjs::Object<'js>, depth: usize) -> Result<Value<'a>> {
        let arena = self.arena;
        if object.is_array() {
            let length = object.get::<_, f64>(PredefinedAtom::Length)? as u32;
            let items = (0..length).map(|index| self.read_value(&object.get(index)?, depth));
            return Ok(Value::array(arena, items.collect::<Result<Vec<_>>>()?));
        }
        if object.get_prototype().is_none()
            && let Some(text) = object.get::<_, Js<'js>>(RAW_JSON)?.as_string()
            && let Ok(decimal) = Decimal::parse(arena, self.read_text(text)?)
        {
            return Ok(Value::Decimal(decimal));
        }
        if let Some(to_json) = object.get::<_, Js<'js>>(PredefinedAtom::ToJSON)?.as_function() {
            return self.read_value(&to_json.call((This(object.clone()),))?, depth);
        }
        if let Some(bytes) = object.as_typed_array::<u8>() {
            let bytes = (0..bytes.len() as u32).map(|index| object.get(index)).collect::<Result<Vec<u8>>>()?;
            return Ok(Value::Bytes(arena.bump().alloc_slice_copy(&bytes)));
        }
        if !object.get::<_, Js<'js>>(PredefinedAtom::SymbolToStringTag)?.is_undefined() {
            return Err(Exception::throw_type(object.ctx(), "JSON cannot hold a Map, a Set, a Promise or the like"));
        }
        let properties = object.props::<rquickjs::String<'js>, Js<'js>>();
        let mut members = Object::with_capacity(arena, properties.len());
        for member in properties {
            let (key, value) = member?;
            if !value.is_undefined() {
                members = members.set(arena, self.read_text(&key)?, self.read_value(&value, depth)?);
            }
        }
        Ok(members.into())
    }
}
