//! Steps as the topology file has them, before they are compiled.

use std::borrow::Cow;

use catchment_config::{Node, Text};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;

/// A list of steps in a config, which [`Builder::steps`](crate::Builder::steps) compiles.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct StepList(pub(crate) Vec<Node>);

impl StepList {
    fn iter_configs<'s>(&'s self, processor: &'s str) -> impl Iterator<Item = &'s Node> {
        let is_enabled = |step: &&Node| step.entry("enabled").is_none_or(|(_, flag)| flag.parse().unwrap_or(true));
        self.0.iter().filter(is_enabled).filter_map(move |step| step.entry(processor)).map(|(_, config)| config)
    }

    /// The `with` of each `join`. A stage reads those streams too, so they must be known before it is compiled.
    pub fn list_joined_streams(&self) -> Vec<Text> {
        self.iter_configs("join").filter_map(|config| config.entry("with")?.1.text().ok()).collect()
    }

    /// Whether it has an `aggregate` or a `join`, which change the defaults of its stage.
    pub fn has_operator(&self) -> bool {
        self.iter_configs("aggregate").chain(self.iter_configs("join")).next().is_some()
    }
}

impl JsonSchema for StepList {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        "StepList".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let step = format!("#{}/Step", generator.settings().definitions_path.trim_matches('#').trim_end_matches('/'));
        json_schema!({ "title": "steps", "type": ["array", "null"], "items": { "$ref": step } })
    }
}
