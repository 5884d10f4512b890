//! Hashes, checksums and name-based UUIDs.

use crc::{Algorithm, CRC_32_ISCSI, CRC_32_ISO_HDLC, Crc, Table};
use hmac::{EagerHash, Hmac, KeyInit, Mac};
use md5::Md5;
use sha1::Sha1;
use sha2::{Digest, Sha256, Sha512};
use uuid::Uuid;

use crate::Value;
use crate::stdlib::generators::uuid_text;
use crate::stdlib::{Args, Library, Param};
use catchment_value::Fallible;

type Hasher = Box<dyn Fn(&[u8], &mut Vec<u8>) + Send + Sync>;
type MakeHasher = for<'a> fn(&Args<'a>) -> Fallible<'a, Hasher>;
type Crc32 = Crc<u32, Table<16>>;

const ALGORITHMS: [(&str, MakeHasher); 13] = [
    ("md5", plain::<Md5>),
    ("sha1", plain::<Sha1>),
    ("sha256", plain::<Sha256>),
    ("sha512", plain::<Sha512>),
    ("hmac_sha1", keyed::<Sha1>),
    ("hmac_sha256", keyed::<Sha256>),
    ("hmac_sha512", keyed::<Sha512>),
    ("hmac-sha1", keyed::<Sha1>),
    ("hmac-sha256", keyed::<Sha256>),
    ("hmac-sha512", keyed::<Sha512>),
    ("crc32", crc32),
    ("xxhash64", |_| Ok(decimal(|data| xxhash_rust::xxh64::xxh64(data, 0)))),
    ("fnv32", |_| Ok(decimal(fnv32))),
];

static POLYNOMIALS: [(&str, &Crc32); 3] = [
    ("IEEE", &Crc32::new(&CRC_32_ISO_HDLC)),
    ("Castagnoli", &Crc32::new(&CRC_32_ISCSI)),
    ("Koopman", &Crc32::new(&Algorithm { poly: 0x741b_8cd7, ..CRC_32_ISO_HDLC })),
];

pub(super) fn declare(library: &mut Library) {
    library
        .method("hash", "The hash of a string or bytes, as bytes. `xxhash64` and `fnv32` give decimal digits.")
        .param(Param::string(
            "algorithm",
            "`md5`, `sha1`, `sha256`, `sha512`, `hmac_sha1`, `hmac_sha256`, `hmac_sha512`, `crc32`, `xxhash64` or `fnv32`.",
        ))
        .param(Param::string("key", "The key of an HMAC.").optional())
        .param(Param::string("polynomial", "For `crc32`: `IEEE`, `Castagnoli` or `Koopman`.").default("IEEE"))
        .example(r#"root = this.user.hash("md5").encode("hex")"#, r#"{"user":"abc"}"#, "900150983cd24fb0d6963f7d28e17f72")
        .example(r#"root = content().hash("crc32").encode("hex")"#, "123456789", "cbf43926")
        .run_prepared(
            // As in Benthos, an unknown polynomial fails only when the call runs.
            |args| match args.choice(0, &ALGORITHMS)?(args) {
                Err(_) if args.bytes(0) == b"crc32" => Ok(None),
                hasher => hasher.map(Some),
            },
            |call, hasher| {
                let hasher = hasher.as_ref().ok_or_else(|| call.fail("`polynomial` must be IEEE, Castagnoli or Koopman"))?;
                let data = call.target_bytes()?;
                call.arena.charge_steps(data.len() / 64)?;
                call.arena.write_bytes(|out| hasher(data, out)).map(Value::Bytes)
            },
        );
    library
        .method("uuid_v5", "The UUID that a name always has in a namespace. Null stays null.")
        .param(Param::string("ns", "`dns`, `url`, `oid`, `x500` or a UUID. Without it, the nil UUID.").optional())
        .example(
            r#"root = this.host.uuid_v5("dns")"#,
            r#"{"host":"python.org"}"#,
            "886313e1-3b8a-5372-9b90-0c9aee199e5d",
        )
        .run_prepared(
            |args| Ok(if args.has(0) { namespace(args.bytes(0)) } else { Some(Uuid::nil()) }),
            |call, namespace| {
                if let Value::Null = call.target {
                    return Ok(Value::Null);
                }
                let namespace =
                    namespace.ok_or_else(|| call.fail("`ns` must be `dns`, `url`, `oid`, `x500` or a UUID"))?;
                let name = call.target_bytes()?;
                call.arena.charge_steps(name.len() / 64)?;
                let hash = Sha1::new().chain_update(namespace).chain_update(name).finalize();
                Ok(uuid_text(
                    call.arena,
                    uuid::Builder::from_sha1_bytes(std::array::from_fn(|at| hash[at])).into_uuid(),
                ))
            },
        );
}

fn plain<'a, D: Digest>(_: &Args<'a>) -> Fallible<'a, Hasher> {
    Ok(Box::new(|data, out| out.extend(D::digest(data))))
}

fn keyed<'a, D: EagerHash + 'static>(args: &Args<'a>) -> Fallible<'a, Hasher>
where
    Hmac<D>: Send + Sync,
{
    let key = args.has(1).then(|| args.bytes(1)).filter(|key| !key.is_empty());
    let keyed =
        key.and_then(|key| Hmac::<D>::new_from_slice(key).ok()).ok_or_else(|| args.fail("an HMAC needs a `key`"))?;
    Ok(Box::new(move |data, out| out.extend(keyed.clone().chain_update(data).finalize().into_bytes())))
}

fn crc32<'a>(args: &Args<'a>) -> Fallible<'a, Hasher> {
    let crc = args.choice(2, &POLYNOMIALS)?;
    Ok(Box::new(move |data, out| out.extend(crc.checksum(data).to_be_bytes())))
}

fn decimal(hash: fn(&[u8]) -> u64) -> Hasher {
    Box::new(move |data, out| out.extend(itoa::Buffer::new().format(hash(data)).as_bytes()))
}

/// FNV-1, where libraries offer FNV-1a.
fn fnv32(data: &[u8]) -> u64 {
    data.iter().fold(0x811c_9dc5_u32, |hash, byte| hash.wrapping_mul(0x0100_0193) ^ u32::from(*byte)).into()
}

fn namespace(name: &[u8]) -> Option<Uuid> {
    match name {
        b"dns" | b"DNS" => Some(Uuid::NAMESPACE_DNS),
        b"url" | b"URL" => Some(Uuid::NAMESPACE_URL),
        b"oid" | b"OID" => Some(Uuid::NAMESPACE_OID),
        b"x500" | b"X500" => Some(Uuid::NAMESPACE_X500),
        _ => Uuid::try_parse_ascii(name).ok(),
    }
}
