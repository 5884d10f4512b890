use catchment_bloblang::compression::Codec;
use catchment_config::{Diagnostic, Text};
use schemars::JsonSchema;
use serde::Deserialize;

use super::compress::{codec, recode};
use crate::{Action, Builder, Config, Context, Flow, Message, Problem, Processor};

/// Decompresses the record's content. Damaged content fails with the kind `decode`, and content that grows past 128 MiB
/// with the kind `limit`.
///
/// ```yaml
/// - decompress: { algorithm: gzip }
/// ```
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Decompress {
    /// `gzip`, `pgzip`, `zlib`, `flate`, `snappy`, `lz4`, `zstd` or `bzip2`.
    algorithm: Text,
}

impl Config for Decompress {
    fn build(self, _: &mut Builder<'_>) -> Result<Action, Diagnostic> {
        Ok(Action::new(Compiled(codec(&self.algorithm)?)))
    }
}

struct Compiled(Codec);

impl Processor for Compiled {
    fn process<'a>(&'a self, message: &mut Message<'a>, cx: &Context<'a>) -> Result<Flow<'a>, Problem<'a>> {
        recode(message, cx, |content, out| self.0.decompress(content, out))
    }
}
