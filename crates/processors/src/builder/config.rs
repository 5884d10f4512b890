//! The trait by which a processor is compiled from its keys.

use catchment_config::Diagnostic;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;

use crate::{Action, Builder, Processor};

/// A processor's keys in the topology file. Its doc comments are its reference page.
pub trait Config: DeserializeOwned + JsonSchema {
    /// Keys that Redpanda Connect has and this processor lacks, each with what to do instead.
    const REFUSED_KEYS: &[(&str, &str)] = &[];
    /// Keys that name a stream. Their variables are not masked, as those in a stage's `from` are not.
    const STREAM_KEYS: &[&str] = &[];

    fn build(self, builder: &mut Builder<'_>) -> Result<Action, Diagnostic>;
}

/// A processor with nothing to compile is its own config.
impl<P: Processor + DeserializeOwned + JsonSchema> Config for P {
    fn build(self, builder: &mut Builder<'_>) -> Result<Action, Diagnostic> {
        // It cannot declare whether it splits records.
        builder.splits();
        Ok(Action::new(self))
    }
}
