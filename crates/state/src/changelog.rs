//! The format of changelog records, which the disk shares.
//!
//! | Record | Key | Value |
//! |---|---|---|
//! | Value | `01 00`, key | The value |
//! | Timer chunk | `01 01`, queue (1 byte), time (8), sequence (8) | Timer keys, each after its length |
//!
//! The first byte is the format version. Integers are big-endian, and the time has its sign bit flipped, so that keys
//! sort by time. A length below 128 takes one byte. Any other takes two, with the top bit set.

use crate::{MAX_STORED_KEY_BYTES, Result, StateError, TIMER_QUEUE_COUNT};

const FORMAT_VERSION: u8 = 1;
const VALUE_KIND: u8 = 0;
const TIMER_KIND: u8 = 1;
pub(crate) const VALUE_PREFIX: [u8; 2] = [FORMAT_VERSION, VALUE_KIND];
pub(crate) const TIMER_KEY_BYTES: usize = 19;

/// A position in the changelog that the store is consistent with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Checkpoint {
    /// The next changelog offset.
    pub offset: i64,
    /// When the store was known to be current, in milliseconds since the epoch.
    pub at_ms: i64,
}

/// Orders the chunks of one queue by time, and then by sequence number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ChunkId(u128);

impl ChunkId {
    pub const MAX: Self = Self(u128::MAX);

    pub fn new(time: i64, sequence: u64) -> Self {
        Self(u128::from((time ^ i64::MIN).cast_unsigned()) << 64 | u128::from(sequence))
    }

    pub fn get_time(self) -> i64 {
        ((self.0 >> 64) as u64).cast_signed() ^ i64::MIN
    }

    pub fn get_sequence(self) -> u64 {
        self.0 as u64
    }

    pub fn get_successor(self) -> Self {
        Self(self.0 + 1)
    }
}

pub(crate) enum ChangelogKey<'a> {
    Value(&'a [u8]),
    Timer { queue: u8, id: ChunkId },
}

impl<'a> ChangelogKey<'a> {
    pub fn decode(bytes: &'a [u8]) -> Result<Self> {
        match bytes {
            [FORMAT_VERSION, VALUE_KIND, key @ ..] if key.len() <= MAX_STORED_KEY_BYTES => Ok(Self::Value(key)),
            [FORMAT_VERSION, TIMER_KIND, queue, id @ ..] if usize::from(*queue) < TIMER_QUEUE_COUNT => {
                match id.try_into().map(|id| ChunkId(u128::from_be_bytes(id))) {
                    // The bound leaves room to count on from any restored sequence number.
                    Ok(id) if id.get_sequence() < 1 << 63 => Ok(Self::Timer { queue: *queue, id }),
                    _ => Err(build_malformed_error("key")),
                }
            }
            [version, ..] if *version != FORMAT_VERSION => Err(StateError::new(format!(
                "a changelog record has format version {version}, but this release reads version {FORMAT_VERSION}; \
                 upgrade Catchment"
            ))),
            _ => Err(build_malformed_error("key")),
        }
    }
}

/// Returns the caller's key in `changelog_key`, or `None` if the record holds timers.
pub fn decode_changelog_key(changelog_key: &[u8]) -> Result<Option<&[u8]>> {
    Ok(match ChangelogKey::decode(changelog_key)? {
        ChangelogKey::Value(key) => Some(key),
        ChangelogKey::Timer { .. } => None,
    })
}

pub(crate) fn encode_value_key<'a>(key: &[u8], buffer: &'a mut Vec<u8>) -> &'a [u8] {
    buffer.clear();
    buffer.extend_from_slice(&VALUE_PREFIX);
    buffer.extend_from_slice(key);
    buffer
}

pub(crate) fn encode_timer_key(queue: u8, id: ChunkId) -> [u8; TIMER_KEY_BYTES] {
    let mut bytes = [0; TIMER_KEY_BYTES];
    bytes[..3].copy_from_slice(&[FORMAT_VERSION, TIMER_KIND, queue]);
    bytes[3..].copy_from_slice(&id.0.to_be_bytes());
    bytes
}

pub(crate) fn append_timer(chunk: &mut Vec<u8>, key: &[u8]) {
    chunk.reserve(key.len() + 2);
    match key.len() {
        length @ ..0x80 => chunk.push(length as u8),
        length => chunk.extend_from_slice(&(length as u16 | 0x8000).to_be_bytes()),
    }
    chunk.extend_from_slice(key);
}

/// Returns the first timer's key and the rest of `chunk`.
pub(crate) fn split_timer(chunk: &[u8]) -> Option<(&[u8], &[u8])> {
    match chunk {
        [length @ ..0x80, rest @ ..] => rest.split_at_checked(usize::from(*length)),
        [high, low, rest @ ..] => rest.split_at_checked(usize::from(u16::from_be_bytes([high & 0x7f, *low]))),
        _ => None,
    }
}

/// Checks that `chunk` is one or more whole timers.
pub(crate) fn validate_chunk(mut chunk: &[u8]) -> Result<()> {
    loop {
        (_, chunk) = split_timer(chunk).ok_or_else(|| build_malformed_error("list of timers"))?;
        if chunk.is_empty() {
            return Ok(());
        }
    }
}

fn build_malformed_error(part: &str) -> StateError {
    StateError::new(format!(
        "a changelog record has a malformed {part}; check that no other producer writes to the changelog"
    ))
}
