use catchment_config::Diagnostic;
use schemars::JsonSchema;
use serde::Deserialize;

use super::mapping::Map;
use crate::{Action, Builder, Config, MappingText};

/// Another name for `mapping`.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct Bloblang(MappingText);

impl Config for Bloblang {
    fn build(self, builder: &mut Builder<'_>) -> Result<Action, Diagnostic> {
        Map(self.0).build(builder)
    }
}
