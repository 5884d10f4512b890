use catchment_bloblang::compression::{Codec, CodecError};
use catchment_config::{Diagnostic, Text};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{Action, Builder, Config, Context, Flow, Kind, Message, Problem, Processor};

/// Compresses the record's content.
///
/// ```yaml
/// - compress: { algorithm: gzip, level: 6 }
/// ```
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Compress {
    /// `gzip`, `pgzip`, `zlib`, `flate`, `snappy`, `lz4` or `zstd`.
    algorithm: Text,
    /// From 0 to 9, or up to 19 for `zstd`. -1 is the algorithm's own choice, and `snappy` and `lz4` have only that.
    #[schemars(extend("default" = -1))]
    level: Option<i64>,
}

pub(super) fn codec(name: &Text) -> Result<Codec, Diagnostic> {
    let found = Codec::NAMES.iter().find(|(known, _)| *known == name.as_str()).map(|(_, codec)| *codec);
    let known = Codec::NAMES.map(|(known, _)| known);
    found.ok_or_else(|| name.error(format!("unknown algorithm {name}")).suggest(name.written(), known))
}

/// Puts what `convert` makes of the content in its place.
pub(super) fn recode<'a>(
    message: &mut Message<'a>,
    cx: &Context<'a>,
    convert: impl FnOnce(&[u8], &mut Vec<u8>) -> Result<(), CodecError>,
) -> Result<Flow<'a>, Problem<'a>> {
    let (arena, mut converted) = (cx.arena(), Vec::new());
    cx.check_limits()?;
    convert(message.bytes(arena)?, &mut converted).map_err(|error| {
        Problem::display(if error == CodecError::TooLarge { Kind::Limit } else { Kind::Decode }, error, arena)
    })?;
    *message = message.with_bytes(arena, arena.bump().alloc_slice_copy(&converted));
    Ok(Flow::Keep)
}

impl Config for Compress {
    fn build(self, _: &mut Builder<'_>) -> Result<Action, Diagnostic> {
        let (codec, level) = (codec(&self.algorithm)?, self.level.unwrap_or(-1));
        codec.compress(level, b"", &mut Vec::new()).map_err(|error| Diagnostic::new(error.to_string()))?;
        Ok(Action::new(Compiled { codec, level }))
    }
}

struct Compiled {
    codec: Codec,
    level: i64,
}

impl Processor for Compiled {
    fn process<'a>(&'a self, message: &mut Message<'a>, cx: &Context<'a>) -> Result<Flow<'a>, Problem<'a>> {
        recode(message, cx, |content, out| self.codec.compress(self.level, content, out))
    }
}
