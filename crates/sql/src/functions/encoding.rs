//! Hashes, encodings and UUIDs.

use catchment_bloblang::stdlib::shared::{Scheme, generate_uuid_v4};
use catchment_value::{Arena, Value};
use md5::Md5;
use sha1::Sha1;
use sha2::{Digest, Sha224, Sha256, Sha384, Sha512};

use super::numbers::whole;
use super::text::read_bytes;
use super::{Answer, Builtin, Failed, InvalidArgument, Run, build_string, preparing, strict, wrap_closure};

pub(super) static FUNCTIONS: &[Builtin] = &[
    strict(&["MD5"], 1..=1, compute_hash::<Md5>),
    strict(&["SHA1"], 1..=1, compute_hash::<Sha1>),
    strict(&["SHA224"], 1..=1, compute_hash::<Sha224>),
    strict(&["SHA256"], 1..=1, compute_hash::<Sha256>),
    strict(&["SHA384"], 1..=1, compute_hash::<Sha384>),
    strict(&["SHA512"], 1..=1, compute_hash::<Sha512>),
    preparing(&["SHA2"], 2..=2, |literals| {
        literals[1].map(select_sha2).transpose().map_err(|reason| InvalidArgument::new(reason).with_index(1))?;
        wrap_closure(|args, arena| select_sha2(args[1])?(args, arena))
    }),
    strict(&["TO_BASE64"], 1..=1, |args, arena| {
        let data = read_binary(args[0], arena)?;
        build_string(arena, |output| _ = Scheme::STANDARD_BASE64.encode(data, output))
    }),
    strict(&["FROM_BASE64"], 1..=1, |args, arena| {
        let text = read_binary(args[0], arena)?;
        let decoded = arena.build_unmetered(|output| {
            Scheme::STANDARD_BASE64.decode(text, output).ok_or("the string is not valid base64")
        })?;
        str::from_utf8(decoded).map(Value::from).map_err(|_| "the decoded bytes are not UTF-8")
    }),
    strict(&["HEX"], 1..=1, |args, arena| {
        if args[0].is_number() {
            return Ok(Value::string_in(arena, &format!("{:X}", whole(args[0], arena)?)));
        }
        let data = read_binary(args[0], arena)?;
        build_string(arena, |output| {
            Scheme::Hex.encode(data, output);
            output.make_ascii_uppercase();
        })
    }),
    strict(&["UUID"], 0..=0, |_, arena| Ok(generate_uuid_v4(arena))),
];

fn read_binary<'a>(value: Value<'a>, arena: &'a Arena) -> Result<&'a [u8], Failed<'a>> {
    value.as_bytes().map_or_else(|| read_bytes(value, arena), Ok)
}

/// The hash of the first argument, in lowercase hexadecimal.
fn compute_hash<'a, D: Digest>(args: &[Value<'a>], arena: &'a Arena) -> Answer<'a> {
    let hash = D::digest(read_binary(args[0], arena)?);
    build_string(arena, |output| _ = Scheme::Hex.encode(&hash, output))
}

fn select_sha2(bit_count: Value<'_>) -> Result<Run, Failed<'static>> {
    Ok(match bit_count.as_i64() {
        Some(224) => compute_hash::<Sha224>,
        Some(256) => compute_hash::<Sha256>,
        Some(384) => compute_hash::<Sha384>,
        Some(512) => compute_hash::<Sha512>,
        _ => return Err("the hash length must be 224, 256, 384 or 512"),
    })
}
