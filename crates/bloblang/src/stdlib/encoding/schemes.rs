//! Bytes as text: base64, hex, Ascii85 and Z85.

use std::borrow::Cow;

use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use base64::{Engine, alphabet};

use crate::Value;
use crate::stdlib::{Library, Param};

/// Go does not look at the spare bits of the last character.
const PADDED: GeneralPurposeConfig = GeneralPurposeConfig::new().with_decode_allow_trailing_bits(true);
const BARE: GeneralPurposeConfig =
    PADDED.with_encode_padding(false).with_decode_padding_mode(DecodePaddingMode::RequireNone);

/// An encoding of bytes as text.
#[derive(Clone, Copy)]
pub enum Scheme {
    Base64(&'static GeneralPurpose),
    Hex,
    Ascii85,
    Z85,
}

const SCHEMES: [(&str, Scheme); 6] = [
    ("base64", Scheme::STANDARD_BASE64),
    ("base64url", Scheme::Base64(&GeneralPurpose::new(&alphabet::URL_SAFE, PADDED))),
    ("base64rawurl", Scheme::Base64(&GeneralPurpose::new(&alphabet::URL_SAFE, BARE))),
    ("hex", Scheme::Hex),
    ("ascii85", Scheme::Ascii85),
    ("z85", Scheme::Z85),
];

pub(super) fn declare(library: &mut Library) {
    let scheme =
        Param::string("scheme", "`base64`, `base64url`, `base64rawurl` (no padding), `hex`, `ascii85` or `z85`.");
    library
        .method("encode", "A string or bytes as text in an encoding.")
        .param(scheme.clone())
        .example(r#"root = this.code.encode("base64")"#, r#"{"code":"JFK!"}"#, "SkZLIQ==")
        .run_prepared(
            |args| args.choice(0, &SCHEMES),
            |call, scheme| {
                let data = call.target_bytes()?;
                let uneven = || call.fail("z85 needs a length that is a multiple of 4");
                call.arena.build_bytes(|out| scheme.encode(data, out).ok_or_else(uneven)).map(Value::String)
            },
        );
    library
        .method("decode", "The bytes that encoded text stands for.")
        .param(scheme)
        .example(r#"root.code = this.code.decode("hex").string()"#, r#"{"code":"4a464b"}"#, r#"{"code":"JFK"}"#)
        .run_prepared(
            |args| args.choice(0, &SCHEMES),
            |call, scheme| {
                let text = call.target_bytes()?;
                let invalid = || call.fail("the text is not valid in this encoding");
                call.arena.build_bytes(|out| scheme.decode(text, out).ok_or_else(invalid)).map(Value::Bytes)
            },
        );
}

impl Scheme {
    /// RFC 4648's standard alphabet, with padding.
    pub const STANDARD_BASE64: Self = Self::Base64(&GeneralPurpose::new(&alphabet::STANDARD, PADDED));

    /// Fills the empty buffer `out`. Only Z85 fails, on a length that is not a multiple of 4.
    pub fn encode(self, data: &[u8], out: &mut Vec<u8>) -> Option<()> {
        match self {
            Self::Base64(engine) => {
                out.resize(data.len().div_ceil(3) * 4, 0);
                let length = engine.encode_slice(data, out).ok()?;
                out.truncate(length);
            }
            Self::Hex => {
                out.resize(data.len() * 2, 0);
                hex::encode_to_slice(data, out).ok()?;
            }
            Self::Ascii85 => data.chunks(4).for_each(|group| encode_ascii85(group, out)),
            Self::Z85 => out.extend(data.len().is_multiple_of(4).then(|| z85::encode(data))?.as_bytes()),
        }
        Some(())
    }

    /// Fills the empty buffer `out`, or fails if `text` is not valid.
    pub fn decode(self, text: &[u8], out: &mut Vec<u8>) -> Option<()> {
        match self {
            Self::Base64(engine) => {
                let unwrapped: Cow<'_, [u8]> = match memchr::memchr2(b'\r', b'\n', text) {
                    Some(_) => text.iter().copied().filter(|byte| !matches!(byte, b'\r' | b'\n')).collect(),
                    None => text.into(),
                };
                engine.decode_vec(unwrapped, out).ok()
            }
            Self::Hex => {
                out.resize(text.len() / 2, 0);
                hex::decode_to_slice(text, out).ok()
            }
            Self::Ascii85 => decode_ascii85(text, out),
            // The library gives a last group that starts with `#` a meaning that the standard does not.
            Self::Z85 if text.rchunks(5).next().is_some_and(|last| last[0] == b'#') => None,
            Self::Z85 => z85::decode(text).ok().map(|bytes| out.extend(bytes)),
        }
    }
}

/// Go's Ascii85 has no `<~` and `~>` around it.
fn encode_ascii85(group: &[u8], out: &mut Vec<u8>) {
    if group == [0; 4] {
        return out.push(b'z');
    }
    let word = u32::from_be_bytes(std::array::from_fn(|at| group.get(at).copied().unwrap_or(0)));
    out.extend(&[4, 3, 2, 1, 0].map(|power| b'!' + (word / 85_u32.pow(power) % 85) as u8)[..=group.len()]);
}

fn decode_ascii85(text: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let add = |word: u32, digit: u8| word.wrapping_mul(85).wrapping_add(digit.into());
    let (mut word, mut digits) = (0, 0);
    for &byte in text.iter().filter(|byte| **byte > b' ') {
        (word, digits) = match byte {
            b'z' if digits == 0 => (0, 5),
            b'!'..=b'u' => (add(word, byte - b'!'), digits + 1),
            _ => return None,
        };
        if digits == 5 {
            out.extend(word.to_be_bytes());
            (word, digits) = (0, 0);
        }
    }
    out.extend(&(digits..5).fold(word, |word, _| add(word, 84)).to_be_bytes()[..digits.max(1) - 1]);
    (digits != 1).then_some(())
}
