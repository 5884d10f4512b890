//! What the decoder and the encoder both know about well-known messages.

use std::ops::RangeInclusive;

pub(crate) const NANOS_PER_SECOND: i64 = 1_000_000_000;
/// The years 1 to 9999.
pub(crate) const TIMESTAMP_SECONDS: RangeInclusive<i64> = -62_135_596_800..=253_402_300_799;
/// 10,000 years either way.
pub(crate) const DURATION_SECONDS: RangeInclusive<i64> = -315_576_000_000..=315_576_000_000;
/// The key that holds the type URL of an unpacked `Any`.
pub(crate) const ANY_TYPE_KEY: &str = "@type";

/// The full name in the type URL of an `Any`.
pub(crate) fn get_type_name(type_url: &str) -> &str {
    type_url.rsplit_once('/').map_or(type_url, |(_, name)| name)
}
