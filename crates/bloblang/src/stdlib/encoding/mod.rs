//! Encodings, compression, hashes and ciphers.

mod cipher;
mod hash;
mod schemes;

pub use schemes::Scheme;

use super::{Call, Library, Outcome, Param};
use crate::compression::{Codec, CodecError};
use crate::{RuntimeError, Value};

pub(super) fn declare(library: &mut Library) {
    library.section("Encoding and encryption");
    schemes::declare(library);
    library
        .method("compress", "A string or bytes, compressed.")
        .param(Param::string("algorithm", "`gzip`, `pgzip`, `zlib`, `flate`, `snappy`, `lz4` or `zstd`."))
        .param(
            Param::int("level", "From 0 to 9, or to 19 for `zstd`. `snappy` and `lz4` have one level.").default(-1_i64),
        )
        .example(r#"root = this.text.repeat(500).compress("gzip").length() < 100"#, r#"{"text":"la"}"#, "true")
        .run_prepared(
            |args| args.choice(0, &Codec::NAMES[..Codec::NAMES.len() - 1]),
            |call, codec| run_codec(call, |data, out| codec.compress(call.int(1), data, out)),
        );
    library
        .method("decompress", "The bytes that compressed data stands for.")
        .param(Param::string("algorithm", "One that `compress` takes, or `bzip2`."))
        .example(r#"root = this.body.decode("hex").decompress("snappy")"#, r#"{"body":"0308455752"}"#, "EWR")
        .run_prepared(
            |args| args.choice(0, &Codec::NAMES),
            |call, codec| run_codec(call, |data, out| codec.decompress(data, out)),
        );
    hash::declare(library);
    cipher::declare(library);
}

fn run_codec<'a>(call: &Call<'_, 'a>, run: impl FnOnce(&[u8], &mut Vec<u8>) -> Result<(), CodecError>) -> Outcome<'a> {
    let data = call.target_text()?;
    call.arena.charge_steps(100 + data.len() / 16)?;
    let bytes = call.arena.build_bytes(|out| {
        run(data, out).map_err(|error| match error {
            CodecError::TooLarge => RuntimeError::TOO_MANY_BYTES,
            _ => call.fail(&error.to_string()),
        })
    });
    bytes.map(Value::Bytes)
}
