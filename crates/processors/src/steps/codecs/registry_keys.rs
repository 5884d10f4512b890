//! Adds the keys of a registry's client to a processor's own.

use std::borrow::Cow;
use std::marker::PhantomData;
use std::sync::Arc;

use catchment_config::{Diagnostic, Node};
use catchment_formats::SchemaCache;
use catchment_registry::RegistryKeys;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value as Json};

use super::lookup::Lookup;
use crate::{Action, Builder, Config};

/// Redpanda Connect's methods of authentication that are accepted only while they are disabled.
const UNSUPPORTED_METHODS: [&str; 2] = ["oauth", "jwt"];

/// The keys of a processor that calls a schema registry, apart from those of the client.
pub(crate) trait RegistryConfig: DeserializeOwned + JsonSchema {
    fn build(self, lookup: Lookup, builder: &mut Builder<'_>) -> Result<Action, Diagnostic>;
}

/// The keys of `C`, with those of a topology's `schema_registry` section beside them.
pub(crate) struct WithRegistry<C>(Node, PhantomData<C>);

impl<'de, C> Deserialize<'de> for WithRegistry<C> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Node::deserialize(deserializer).map(|node| Self(node, PhantomData))
    }
}

fn list_client_properties(generator: &mut SchemaGenerator) -> Map<String, Json> {
    RegistryKeys::json_schema(generator).as_value()["properties"].as_object().cloned().unwrap_or_default()
}

impl<C: JsonSchema> JsonSchema for WithRegistry<C> {
    fn schema_name() -> Cow<'static, str> {
        C::schema_name()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let mut schema = C::json_schema(generator);
        let mut properties = list_client_properties(generator);
        properties.extend(schema.as_value()["properties"].as_object().cloned().unwrap_or_default());
        let disabled = json_schema!({"type": "object", "description": "Not supported. It may be given if disabled."});
        properties.extend(UNSUPPORTED_METHODS.map(|name| (name.to_owned(), disabled.clone().to_value())));
        let mut required = schema.as_value()["required"].as_array().cloned().unwrap_or_default();
        required.push("url".into());
        schema.insert("properties".into(), properties.into());
        schema.insert("required".into(), required.into());
        schema
    }
}

impl<C: RegistryConfig> Config for WithRegistry<C> {
    fn build(self, builder: &mut Builder<'_>) -> Result<Action, Diagnostic> {
        let (node, client_properties) = (self.0, list_client_properties(&mut SchemaGenerator::default()));
        let (mut client_entries, mut own_entries) = (Vec::new(), Vec::new());
        for entry @ (key, value) in node.entries()? {
            if client_properties.contains_key(key.written()) {
                client_entries.push(entry.clone());
            } else if !UNSUPPORTED_METHODS.contains(&key.written()) {
                own_entries.push(entry.clone());
            } else if value.entry("enabled").map_or(Ok(false), |(_, enabled)| enabled.parse())? {
                let help = "use `basic_auth`, `bearer_token`, `oauth2` or a client certificate in `tls`";
                return Err(key.error(format!("{:?} is not supported here", key.written())).help(help));
            }
        }
        let config: C = node.with_entries(own_entries).parse()?;
        if node.entry("url").is_none() {
            return Err(node.error("the schema registry has no `url`").help("add it beside this step's other keys"));
        }
        let client_keys: RegistryKeys = node.with_entries(client_entries).parse()?;
        let cache = Arc::new(SchemaCache::default());
        cache.connect(client_keys.connect(None, builder.setting().directory)?);
        config.build(Lookup::new(cache), builder)
    }
}
