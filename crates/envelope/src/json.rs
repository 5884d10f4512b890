//! JSON handled as text, so that digits, escapes and key order are never rewritten.

use std::borrow::Cow;
use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserializer;
use serde::de::{MapAccess, Visitor};
use serde_json::value::RawValue;

/// The member that holds the envelope.
pub const ERROR_KEY: &str = "_error";

/// One member of an object, both halves as they are spelt in the text.
#[derive(Clone, Copy)]
pub(crate) struct Member<'a> {
    pub key: &'a str,
    pub value: &'a str,
}

/// The text that a valid, quoted JSON string stands for.
pub(crate) fn unquote(quoted: &str) -> Cow<'_, str> {
    let inner = &quoted[1..quoted.len() - 1];
    if !inner.bytes().any(|byte| byte == b'\\') {
        return Cow::Borrowed(inner);
    }
    // Half a surrogate pair has no text. Left as it is spelt, it still differs from every ordinary name.
    serde_json::from_str(quoted).map_or(Cow::Borrowed(inner), Cow::Owned)
}

/// Calls `each` for every member of the object that `text` holds, and says whether it is a valid object.
///
/// Values are skipped without recursion, so their depth has no limit.
pub(crate) fn members<'a>(text: &'a str, each: impl FnMut(Member<'a>)) -> bool {
    struct Members<F>(F);

    impl<'a, F: FnMut(Member<'a>)> Visitor<'a> for Members<F> {
        type Value = ();

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("an object")
        }

        fn visit_map<A: MapAccess<'a>>(mut self, mut map: A) -> Result<(), A::Error> {
            while let Some((key, value)) = map.next_entry::<&RawValue, &RawValue>()? {
                self.0(Member { key: key.get(), value: value.get() });
            }
            Ok(())
        }
    }

    let mut parser = serde_json::Deserializer::from_str(text);
    has_braces(text.as_bytes()) && parser.deserialize_map(Members(each)).and_then(|()| parser.end()).is_ok()
}

/// Whether the bytes begin and end as an object does. This spares most broken values a parse.
pub(crate) fn has_braces(bytes: &[u8]) -> bool {
    matches!(bytes.trim_ascii(), [b'{', .., b'}'])
}

/// Appends to JSON text under assembly.
pub(crate) trait Assemble {
    /// Appends text that is JSON already.
    fn put(&mut self, json: &str);
    fn put_number(&mut self, number: impl itoa::Integer);
    /// Appends a quoted string.
    fn put_string(&mut self, text: &str);
    /// Appends a string's inside, at most `most` bytes of it once escaped. A cut one ends in an ellipsis.
    fn put_capped(&mut self, text: &str, most: usize);
    fn put_base64(&mut self, bytes: &[u8]);
}

impl Assemble for Vec<u8> {
    #[inline]
    fn put(&mut self, json: &str) {
        self.extend_from_slice(json.as_bytes());
    }

    #[inline]
    fn put_number(&mut self, number: impl itoa::Integer) {
        self.put(itoa::Buffer::new().format(number));
    }

    fn put_string(&mut self, text: &str) {
        self.put("\"");
        put_escaped(self, text);
        self.put("\"");
    }

    #[inline]
    fn put_capped(&mut self, text: &str, most: usize) {
        if text.len() <= most {
            let start = self.len();
            put_escaped(self, text);
            if self.len() - start <= most {
                return;
            }
            self.truncate(start);
        }
        put_cut(self, text, most);
    }

    fn put_base64(&mut self, bytes: &[u8]) {
        let start = self.len();
        self.resize(start + base64_length(bytes.len()), 0);
        BASE64_STANDARD.encode_slice(bytes, &mut self[start..]).expect("the room was just made");
    }
}

pub(crate) const fn base64_length(bytes: usize) -> usize {
    bytes.div_ceil(3).saturating_mul(4)
}

#[inline]
fn put_escaped(out: &mut Vec<u8>, text: &str) {
    // A fold has no early exit, which lets the compiler test many bytes at once.
    if !text.bytes().fold(false, |found, byte| found | (byte < 0x20) | (byte == b'"') | (byte == b'\\')) {
        return out.put(text);
    }
    let start = out.len();
    serde_json::to_writer(&mut *out, text).expect("writing to memory cannot fail");
    out.pop();
    out.remove(start);
}

#[cold]
fn put_cut(out: &mut Vec<u8>, text: &str, most: usize) {
    const ELLIPSIS: &str = "…";
    let end = out.len() + most - ELLIPSIS.len();
    for character in text.chars() {
        let before = out.len();
        put_escaped(out, character.encode_utf8(&mut [0; 4]));
        if out.len() > end {
            out.truncate(before);
            break;
        }
    }
    out.put(ELLIPSIS);
}
