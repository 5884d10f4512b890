//! Reads the few fields that a scan of millions of faults needs, with no parse and no allocation.

use std::sync::LazyLock;

use memchr::memmem::Finder;

use crate::Origin;
use crate::json::has_braces;

/// Part of a fault, read by the layout that [`FaultWriter`](crate::FaultWriter) gives it.
///
/// Where there is none, the value may still be a fault, which [`Fault::parse`](crate::Fault::parse) reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Glance<'a> {
    pub id: &'a [u8],
    /// Opaque. Where it is equal, so are the shape, code, kind, stage and step.
    pub cause: &'a [u8],
    pub topic: &'a str,
    pub partition: i32,
    pub offset: i64,
    pub timestamp: i64,
    pub attempt: u32,
    pub origin: Origin<'a>,
    /// The original's bytes, in two pieces, if they are inline and nothing was omitted.
    pub inline: Option<[&'a [u8]; 2]>,
}

const OPENING: &str = r#""_error":{"v":1,"id":""#;
const SHAPE: &str = r#"","shape":""#;
const SOURCE: &str = r#"","source":{"topic":""#;

impl<'a> Glance<'a> {
    #[inline]
    pub fn at(value: &'a [u8]) -> Option<Self> {
        static FINDERS: LazyLock<[Finder<'static>; 3]> = LazyLock::new(|| [OPENING, SHAPE, SOURCE].map(Finder::new));
        let [opening, shape, source] = &*FINDERS;
        let closed = value.trim_ascii_end();
        // The envelope comes last, and quotes within its strings are escaped, so each match is the envelope's own.
        let start = opening.find_iter(closed).last().filter(|_| has_braces(value) && closed.ends_with(b"}}"))?;
        let mut rest = Rest(&closed[start + OPENING.len()..]);
        let id = rest.plain_text()?;
        rest.skip(r#"","what":""#)?;
        let cause = rest.take(source.find(rest.0)?);
        let cause = shape.find(cause).map_or(cause, |at| &cause[at + SHAPE.len()..]);
        let topic = str::from_utf8(rest.skip(SOURCE)?.plain_text()?).ok()?;
        let partition = rest.skip(r#"","partition":"#)?.number()?;
        let offset = rest.skip(r#","offset":"#)?.number()?;
        let timestamp = rest.skip(r#","timestamp":"#)?.number()?;
        rest.skip(r#"},"failed_at":""#)?.plain_text()?;
        let attempt = rest.skip(r#"","attempt":"#)?.number()?;
        let mut origin = Origin::default();
        if rest.skip(r#","source_topic_id":""#).is_some() {
            origin.topic_id = Some(str::from_utf8(rest.plain_text()?).ok()?);
            rest.skip("\"")?;
        }
        if rest.skip(r#","pass":"#).is_some() {
            origin.pass = rest.number()?;
        }
        rest.skip(r#","node":""#)?.plain_text()?;
        let before = &value[..start];
        let before = before.strip_suffix(b",").or((before.trim_ascii() == b"{").then_some(before))?;
        let inline = (rest.0 == br#"","payload":"inline"}}"#).then(|| [before, &value[closed.len() - 1..]]);
        Some(Self { id, cause, topic, partition, offset, timestamp, attempt, origin, inline })
    }
}

struct Rest<'a>(&'a [u8]);

impl<'a> Rest<'a> {
    #[inline]
    fn take(&mut self, length: usize) -> &'a [u8] {
        let taken;
        (taken, self.0) = self.0.split_at(length);
        taken
    }

    #[inline]
    fn skip(&mut self, text: &str) -> Option<&mut Self> {
        self.0 = self.0.strip_prefix(text.as_bytes())?;
        Some(self)
    }

    /// The inside of a string that has no escape.
    #[inline]
    fn plain_text(&mut self) -> Option<&'a [u8]> {
        memchr::memchr2(b'"', b'\\', self.0).filter(|&end| self.0[end] == b'"').map(|end| self.take(end))
    }

    /// An integer of up to 18 digits, which cannot overflow.
    #[inline]
    fn number<T: TryFrom<i64>>(&mut self) -> Option<T> {
        let sign = if self.skip("-").is_some() { -1 } else { 1 };
        let length =
            self.0.iter().position(|byte| !byte.is_ascii_digit()).filter(|length| (1..=18).contains(length))?;
        (sign * self.take(length).iter().fold(0, |sum, digit| sum * 10 + i64::from(digit - b'0'))).try_into().ok()
    }
}
