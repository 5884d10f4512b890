//! Predicts whether a record that is over a topic's limit fits it when compressed.

use crate::Record;

/// The level at which such a record is sent. It compresses at least as well as other clients do by default.
pub const ZSTD_LEVEL: i32 = 6;

/// librdkafka triples its buffer until a zstd batch fits, and stops at 100 MB by default. So consumers that use it
/// may be unable to read a larger record.
pub const MAX_DECOMPRESSED_BYTES: usize = 33_000_000;

/// Whether a batch of this record alone takes at most `limit` bytes under zstd.
#[cold]
pub(crate) fn fits_compressed(record: &Record<'_>, limit: usize) -> bool {
    if record.size() > MAX_DECOMPRESSED_BYTES {
        return false;
    }
    let headers = record.headers.iter().flat_map(|header| [header.name, header.value.unwrap_or_default()]);
    let parts: Vec<_> = record.key.into_iter().chain(record.value).chain(headers).collect();
    let mut output = vec![0; limit.saturating_sub(Record::FRAMING)];
    zstd_safe::compress(output.as_mut_slice(), &parts.concat(), ZSTD_LEVEL).is_ok()
}
