//! AES in four modes.

use aes::cipher::consts::{U12, U16};
use aes::cipher::{
    Array, BlockCipherDecrypt, BlockCipherEncrypt, BlockModeDecrypt, BlockModeEncrypt, BlockSizeUser, InnerIvInit,
    KeyInit, StreamCipher,
};
use aes::{Aes128, Aes192, Aes256};
use aes_gcm::{AeadInOut, AesGcm};

use crate::Value;
use crate::stdlib::{Args, Call, Library, Param};
use catchment_value::Fallible;

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Ctr,
    Ofb,
    Cbc,
    Gcm,
}

const MODES: [(&str, Mode); 4] = [("ctr", Mode::Ctr), ("gcm", Mode::Gcm), ("ofb", Mode::Ofb), ("cbc", Mode::Cbc)];

/// Encrypts or decrypts a buffer in place.
type Transform = Box<dyn Fn(&mut Vec<u8>) -> Result<(), &'static str> + Send + Sync>;

pub(super) fn declare(library: &mut Library) {
    let scheme = Param::string("scheme", "`gcm`, `ctr`, `ofb`, or `cbc`, which adds no padding.");
    let key = Param::string("key", "16, 24 or 32 bytes.");
    let iv = Param::string("iv", "12 bytes for `gcm`, else 16. Never use one twice with a key.");
    library
        .method("encrypt_aes", "Encrypts a string or bytes. Use `encode` on the result before it goes into JSON.")
        .param(scheme.clone())
        .param(key.clone())
        .param(iv.clone())
        .example(
            r#"root = this.pin.encrypt_aes("ctr", bytes(16), bytes(16)).encode("hex")"#,
            r#"{"pin":"1234"}"#,
            "57db78e0",
        )
        .run_prepared(|args| prepare(args, true), |call, transform| apply(call, transform).map(Value::String));
    library
        .method(
            "decrypt_aes",
            "The bytes that `encrypt_aes` was given. Only `gcm` notices a wrong key or changed data.",
        )
        .param(scheme)
        .param(key)
        .param(iv)
        .example(
            r#"root = this.pin.decode("hex").decrypt_aes("ctr", bytes(16), bytes(16))"#,
            r#"{"pin":"57db78e0"}"#,
            "1234",
        )
        .run_prepared(|args| prepare(args, false), |call, transform| apply(call, transform).map(Value::Bytes));
}

fn apply<'a>(call: &Call<'_, 'a>, transform: &Transform) -> Fallible<'a, &'a [u8]> {
    let data = call.target_bytes()?;
    call.arena.build_bytes(|out| {
        out.extend_from_slice(data);
        transform(out).map_err(|reason| call.fail(reason))
    })
}

fn prepare<'a>(args: &Args<'a>, encrypts: bool) -> Fallible<'a, Transform> {
    let (mode, key, iv) = (args.choice(0, &MODES)?, args.bytes(1), args.bytes(2));
    let transform = match key.len() {
        16 => transform::<Aes128>(mode, key, iv, encrypts),
        24 => transform::<Aes192>(mode, key, iv, encrypts),
        32 => transform::<Aes256>(mode, key, iv, encrypts),
        _ => return Err(args.fail("`key` must be 16, 24 or 32 bytes long")),
    };
    transform.ok_or_else(|| args.fail("`iv` must be 16 bytes long for this scheme"))
}

fn transform<C>(mode: Mode, key: &[u8], iv: &[u8], encrypts: bool) -> Option<Transform>
where
    C: BlockCipherEncrypt
        + BlockCipherDecrypt
        + BlockSizeUser<BlockSize = U16>
        + KeyInit
        + Clone
        + Send
        + Sync
        + 'static,
{
    let cipher = C::new_from_slice(key).ok()?;
    if mode == Mode::Gcm {
        let (gcm, nonce) = (AesGcm::<C, U12>::from(cipher), Array::try_from(iv).ok());
        return Some(Box::new(move |data| {
            // As in Benthos, this shows only when the call runs.
            let nonce = nonce.ok_or("`iv` must be 12 bytes long for gcm")?;
            if encrypts {
                let tag = gcm.encrypt_inout_detached(&nonce, b"", data.as_mut_slice().into());
                data.extend(tag.map_err(|_| "the data is too long")?);
                return Ok(());
            }
            let (sealed, tag) = data.split_last_chunk_mut::<16>().ok_or("the data is too short")?;
            let opened = gcm.decrypt_inout_detached(&nonce, b"", sealed.into(), &Array(*tag));
            data.truncate(data.len() - 16);
            opened.map_err(|_| "the key or iv is wrong, or the data was changed")
        }));
    }
    let iv = Array::<u8, U16>::try_from(iv).ok()?;
    Some(Box::new(move |data| {
        match mode {
            Mode::Ctr => ctr::Ctr128BE::from_core(ctr::CtrCore::inner_iv_init(&cipher, &iv)).apply_keystream(data),
            Mode::Ofb => ofb::Ofb::from_core(ofb::OfbCore::inner_iv_init(&cipher, &iv)).apply_keystream(data),
            _ => match Array::slice_as_chunks_mut(data) {
                (blocks, []) if encrypts => cbc::Encryptor::inner_iv_init(&cipher, &iv).encrypt_blocks(blocks),
                (blocks, []) => cbc::Decryptor::inner_iv_init(&cipher, &iv).decrypt_blocks(blocks),
                _ => return Err("cbc needs a length that is a multiple of 16"),
            },
        }
        Ok(())
    }))
}
