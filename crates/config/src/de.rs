//! Reads a [`Node`] through serde, and puts each error at the node that caused it.

use std::cell::Cell;
use std::fmt::{self, Display};
use std::slice;
use std::str::FromStr;

use serde::de::{self, Deserialize, DeserializeSeed, Deserializer, Expected, IntoDeserializer, Unexpected, Visitor};

use crate::node::Content;
use crate::text::Style;
use crate::{Diagnostic, Node, Shape};

/// The name by which a type asks for the node itself.
const NODE: &str = "$catchment_config::Node";

thread_local! {
    /// Serde carries only plain data from a deserializer to a visitor, so a node crosses here, within one call.
    static HANDED_OVER: Cell<Option<Node>> = const { Cell::new(None) };
    /// Serde makes an error only from text, so a whole diagnostic crosses here, likewise.
    static CARRIED: Cell<Option<Diagnostic>> = const { Cell::new(None) };
}

/// Gives the text to call `Error::custom` with, which then gives back the whole diagnostic.
pub(crate) fn carry(diagnostic: Diagnostic) -> String {
    let message = diagnostic.message.clone();
    CARRIED.set(Some(diagnostic));
    message
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Take;
        impl Visitor<'_> for Take {
            type Value = Node;
            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a value that is read straight from the file, not through `flatten` or `untagged`")
            }
            fn visit_unit<E: de::Error>(self) -> Result<Node, E> {
                HANDED_OVER.take().ok_or_else(|| E::invalid_type(Unexpected::Unit, &self))
            }
        }
        deserializer.deserialize_newtype_struct(NODE, Take)
    }
}

/// Serde's own wording quotes the value, which may be a variable's.
impl de::Error for Diagnostic {
    fn custom<T: Display>(message: T) -> Self {
        let message = message.to_string();
        CARRIED.take().filter(|carried| carried.message == message).unwrap_or_else(|| Self::new(message))
    }

    fn invalid_type(_: Unexpected<'_>, expected: &dyn Expected) -> Self {
        Self::new(format!("expected {expected}"))
    }

    fn invalid_value(_: Unexpected<'_>, expected: &dyn Expected) -> Self {
        let expected = expected.to_string();
        Self::new(format!("expected {}", if expected.starts_with("a nonzero") { "1 or more" } else { &expected }))
    }

    fn unknown_field(name: &str, known: &'static [&'static str]) -> Self {
        Self::new(format!("unknown key {name:?}")).suggest(name, known)
    }

    fn unknown_variant(_: &str, known: &'static [&'static str]) -> Self {
        Self::new(format!("expected one of: {}", known.join(", ")))
    }

    fn missing_field(name: &'static str) -> Self {
        Self::new(format!("the key {name:?} is missing"))
    }
}

impl Node {
    fn scalar<T: FromStr>(&self, expected: impl FnOnce() -> String) -> Result<T, Diagnostic> {
        let Shape::Scalar(_) = self.shape() else { return Err(self.mismatch(&expected())) };
        self.text()?.as_str().trim().to_ascii_lowercase().parse().or_else(|_| match self.find_placeholder() {
            Some(missing) => "1".parse().map_err(|_| missing),
            None => Err(self.mismatch(&expected())),
        })
    }

    fn give<'de, S: DeserializeSeed<'de>>(&self, seed: S) -> Result<S::Value, Diagnostic> {
        seed.deserialize(self).map_err(|error| error.or_at(&self.span))
    }
}

macro_rules! integers {
    ($($method:ident $visit:ident $type:ty),*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Diagnostic> {
            let number: i128 = self.scalar(|| "a whole number".to_owned())?;
            let (least, most) = (<$type>::MIN, <$type>::MAX);
            let beyond = || if number < 0 { format!("{least} or more") } else { format!("at most {most}") };
            visitor.$visit(number.try_into().map_err(|_| self.mismatch(&beyond()))?)
        }
    )*};
}

macro_rules! alike {
    ($target:ident: $($method:ident($($parameter:ty),*)),*) => {$(
        fn $method<V: Visitor<'de>>(self, $(_: $parameter,)* visitor: V) -> Result<V::Value, Diagnostic> {
            self.$target(visitor)
        }
    )*};
}

impl<'de> Deserializer<'de> for &Node {
    type Error = Diagnostic;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Diagnostic> {
        let plain = match (&self.content, self.shape()) {
            (_, Shape::Null) => return visitor.visit_unit(),
            (Content::List(_), _) => return self.deserialize_seq(visitor),
            (Content::Map(_), _) => return self.deserialize_map(visitor),
            (Content::Scalar(scalar), _) => scalar.style == Style::Plain,
        };
        let text = self.text()?;
        match text.as_str() {
            text if !plain => visitor.visit_str(text),
            "true" | "True" | "TRUE" => visitor.visit_bool(true),
            "false" | "False" | "FALSE" => visitor.visit_bool(false),
            text if let Ok(number) = text.parse() => visitor.visit_i64(number),
            text if let Ok(number) = text.parse() => visitor.visit_u64(number),
            text => match text.parse::<f64>() {
                Ok(number) if number.is_finite() => visitor.visit_f64(number),
                _ => visitor.visit_str(text),
            },
        }
    }

    integers!(
        deserialize_i8 visit_i8 i8, deserialize_i16 visit_i16 i16, deserialize_i32 visit_i32 i32,
        deserialize_i64 visit_i64 i64, deserialize_u8 visit_u8 u8, deserialize_u16 visit_u16 u16,
        deserialize_u32 visit_u32 u32, deserialize_u64 visit_u64 u64
    );
    alike!(deserialize_f64: deserialize_f32());
    alike!(deserialize_str: deserialize_char(), deserialize_string(), deserialize_identifier());
    alike!(deserialize_str: deserialize_bytes(), deserialize_byte_buf());
    alike!(deserialize_seq: deserialize_tuple(usize), deserialize_tuple_struct(&'static str, usize));
    alike!(deserialize_unit: deserialize_unit_struct(&'static str));

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Diagnostic> {
        visitor.visit_bool(self.scalar(|| "true or false".to_owned())?)
    }

    fn deserialize_f64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Diagnostic> {
        visitor.visit_f64(self.scalar(|| "a number".to_owned())?)
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Diagnostic> {
        visitor.visit_str(self.text()?.as_str())
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Diagnostic> {
        if matches!(self.shape(), Shape::Null) { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_unit<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Diagnostic> {
        match self.entries()?.first() {
            Some((key, _)) => Err(key.error(format!("unknown key {:?}", key.written())).help("this takes no keys")),
            None => visitor.visit_unit(),
        }
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Diagnostic> {
        visitor.visit_unit()
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, name: &str, visitor: V) -> Result<V::Value, Diagnostic> {
        if name != NODE {
            return visitor.visit_newtype_struct(self);
        }
        HANDED_OVER.set(Some(self.clone()));
        visitor.visit_unit()
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Diagnostic> {
        visitor.visit_seq(Items(self.items()?.iter()))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Diagnostic> {
        visitor.visit_map(Pairs { pairs: self.entries()?.iter(), value: self })
    }

    fn deserialize_struct<V: Visitor<'de>>(self, _: &str, keys: &[&str], visitor: V) -> Result<V::Value, Diagnostic> {
        match self.entries() {
            Err(error) if !keys.is_empty() => Err(error.help(format!("the keys are: {}", keys.join(", ")))),
            _ => self.deserialize_map(visitor),
        }
    }

    fn deserialize_enum<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value, Diagnostic> {
        let variant = visitor.visit_enum(self.text()?.as_str().into_deserializer());
        variant.map_err(|error| self.find_placeholder().unwrap_or(error))
    }
}

struct Items<'a>(slice::Iter<'a, Node>);

impl<'de> de::SeqAccess<'de> for Items<'_> {
    type Error = Diagnostic;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Diagnostic> {
        self.0.next().map(|item| item.give(seed)).transpose()
    }
}

struct Pairs<'a> {
    pairs: slice::Iter<'a, (Node, Node)>,
    value: &'a Node,
}

impl<'de> de::MapAccess<'de> for Pairs<'_> {
    type Error = Diagnostic;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Diagnostic> {
        let Some((key, value)) = self.pairs.next() else { return Ok(None) };
        self.value = value;
        key.give(seed).map(Some).map_err(|error| match key.text() {
            Ok(text) if text.as_str() != text.written() => key.error(format!("unknown key {text}")),
            _ => error,
        })
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Diagnostic> {
        self.value.give(seed)
    }
}
