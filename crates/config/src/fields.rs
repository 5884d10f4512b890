//! Types for the fields of a config struct.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::marker::PhantomData;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer};

use crate::{Diagnostic, Node, Shape, Span, Text};

/// Tells a key with no value from one that is left out, as `#[serde(default, deserialize_with = "given")]` on an
/// `Option<Option<T>>`.
pub fn given<'de, T: Deserialize<'de>, D: Deserializer<'de>>(deserializer: D) -> Result<Option<T>, D::Error> {
    T::deserialize(deserializer).map(Some)
}

/// Reads the node, and keeps the place and help of any mistake on its way through serde's error type.
fn through_node<'de, T, D: Deserializer<'de>>(
    deserializer: D,
    read: impl FnOnce(&Node) -> Result<T, Diagnostic>,
) -> Result<T, D::Error> {
    read(&Node::deserialize(deserializer)?).map_err(|diagnostic| D::Error::custom(crate::de::carry(diagnostic)))
}

/// Gives a type the JSON Schema of another, or a literal one.
macro_rules! schema {
    ([$($generics:tt)*] $type:ty, $generator:ident => $schema:expr) => {
        impl<$($generics)*> JsonSchema for $type {
            fn inline_schema() -> bool {
                true
            }

            fn schema_name() -> Cow<'static, str> {
                std::any::type_name::<Self>().into()
            }

            fn json_schema($generator: &mut SchemaGenerator) -> Schema {
                $schema
            }
        }
    };
}

schema!([] Node, _generator => json_schema!({}));
schema!([] Text, _generator => json_schema!({ "type": "string" }));

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        through_node(deserializer, Node::text)
    }
}

/// A value with its place, for checks that are made after it is read.
#[derive(Clone, Debug)]
pub struct Spanned<T> {
    pub value: T,
    pub span: Span,
}

schema!([T: JsonSchema] Spanned<T>, generator => generator.subschema_for::<T>());

impl<'de, T: DeserializeOwned> Deserialize<'de> for Spanned<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        through_node(deserializer, |node| Ok(Self { value: node.parse()?, span: node.span().clone() }))
    }
}

/// A `T` that is read apart from its parent, so that a mistake in it does not hide the others.
#[derive(Clone, Debug)]
pub struct Later<T> {
    pub node: Node,
    read_as: PhantomData<T>,
}

impl<T: DeserializeOwned> Later<T> {
    pub fn parse(&self) -> Result<T, Diagnostic> {
        self.node.parse()
    }
}

schema!([T: JsonSchema] Later<T>, generator => generator.subschema_for::<T>());

impl<'de, T> Deserialize<'de> for Later<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Node::deserialize(deserializer).map(|node| Self { node, read_as: PhantomData })
    }
}

/// A map whose keys keep their order and their places.
#[derive(Clone, Debug)]
pub struct Entries<T>(pub Vec<(Text, T)>);

impl<T> Default for Entries<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

schema!([T: JsonSchema] Entries<T>, generator => generator.subschema_for::<BTreeMap<String, T>>());

impl<'de, T: DeserializeOwned> Deserialize<'de> for Entries<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        through_node(deserializer, |node| {
            let entries = node.entries()?.iter().map(|(key, value)| Ok((key.text()?, value.parse()?)));
            entries.collect::<Result<_, _>>().map(Self)
        })
    }
}

/// One value, or a list of at least one.
#[derive(Clone, Debug)]
pub struct OneOrMany<T>(pub Vec<T>);

schema!([T: JsonSchema] OneOrMany<T>, generator => {
    json_schema!({ "anyOf": [generator.subschema_for::<T>(), generator.subschema_for::<Vec<T>>()] })
});

impl<'de, T: DeserializeOwned> Deserialize<'de> for OneOrMany<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        through_node(deserializer, |node| match node.shape() {
            Shape::List([]) => Err(node.error("this list needs at least one item")),
            Shape::List(_) => node.parse().map(Self),
            _ => node.parse().map(|one| Self(vec![one])),
        })
    }
}

/// Parses a length of time, in which a day has 24 hours.
pub fn parse_duration(text: &str) -> Option<jiff::SignedDuration> {
    let parse_with_days =
        || text.parse::<jiff::Span>().ok()?.to_duration(jiff::SpanRelativeTo::days_are_24_hours()).ok();
    text.parse().ok().or_else(parse_with_days)
}

/// A length of time, such as `500ms`, `1m30s` or `2d`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Duration(pub std::time::Duration);

schema!([] Duration, _generator => json_schema!({ "type": "string", "title": "duration" }));

impl<'de> Deserialize<'de> for Duration {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        through_node(deserializer, |node| {
            let placeholder = || node.find_placeholder().map(|_| jiff::SignedDuration::from_secs(1));
            let length = parse_duration(node.text()?.as_str()).or_else(placeholder);
            length.and_then(|length| length.try_into().ok()).map(Self).ok_or_else(|| {
                node.mismatch("a length of time").help("write a number with its unit, such as 500ms, 5s or 1m30s")
            })
        })
    }
}
