//! Keeps the replay of a failed row from overwriting a newer row of the same window, group or left record.
//!
//! An operator gives each row that can be replaced an id and a version, which the row carries through repartitions and
//! in its fault. The task in which it fails stores a marker for the id, and raises the marker's version whenever it sees
//! a newer row. So the check needs nothing of the window, which may be deleted or in another task.

use bumpalo::Bump;
use catchment_envelope::Kind;
use catchment_processors::Outcome;
use catchment_state::StateStore;
use xxhash_rust::xxh3::xxh3_128_with_seed;

use super::FAILED_ROW_PREFIX;
use super::timers::{FAILED_ROW_QUEUE, round_up};
use crate::context::TaskContext;
use crate::sink::{Settlement, TaskRecord};
use crate::state_failure::StateFailure;

type Result<T> = std::result::Result<T, StateFailure>;

/// How long a marker outlives the last failure of its id. A fault topic is created with a retention of 30 days.
const RETENTION_MS: i64 = 35 * 24 * 3_600_000;
const ID_BYTES: usize = 16;
const ENCODED_BYTES: usize = ID_BYTES + 8;

/// One item of [`ForwardedRecord::row_versions`](catchment_processors::stateful::ForwardedRecord::row_versions).
#[derive(Clone, Copy)]
pub struct RowVersion {
    id: [u8; ID_BYTES],
    /// 0 for a row that replaces none.
    number: i64,
}

impl RowVersion {
    /// Rows replace each other if they have the same `key` and `time_ms`.
    #[inline]
    pub fn new(key: &[u8], time_ms: i64, number: i64) -> Self {
        Self { id: xxh3_128_with_seed(key, time_ms as u64).to_le_bytes(), number }
    }

    pub fn encode(self) -> [u8; ENCODED_BYTES] {
        let mut bytes = [0; ENCODED_BYTES];
        bytes[..ID_BYTES].copy_from_slice(&self.id);
        bytes[ID_BYTES..].copy_from_slice(&self.number.to_le_bytes());
        bytes
    }

    #[inline]
    fn decode_all(versions: &[u8]) -> impl Iterator<Item = Self> {
        versions.as_chunks::<ENCODED_BYTES>().0.iter().map(|bytes| Self {
            id: std::array::from_fn(|index| bytes[index]),
            number: i64::from_le_bytes(std::array::from_fn(|index| bytes[ID_BYTES + index])),
        })
    }

    fn build_marker_key(self) -> [u8; 1 + ID_BYTES] {
        std::array::from_fn(|index| if index == 0 { FAILED_ROW_PREFIX } else { self.id[index - 1] })
    }
}

/// Whether the row that has `versions` may replace another.
#[inline]
pub fn is_replacement(versions: &[u8]) -> bool {
    RowVersion::decode_all(versions).any(|version| version.number > 0)
}

/// Whether the row that has `versions` replaces the one that has `other_versions`.
pub fn replaces_row(versions: &[u8], other_versions: &[u8]) -> bool {
    RowVersion::decode_all(versions)
        .any(|own| RowVersion::decode_all(other_versions).any(|other| own.id == other.id && own.number > other.number))
}

struct Marker {
    /// The highest version that the task has seen since the first failure.
    number: i64,
    expires_ms: i64,
}

impl Marker {
    fn read(store: &mut StateStore, key: &[u8]) -> Result<Option<Self>> {
        let Some(value) = store.get(key)? else { return Ok(None) };
        let (&[number, expires_ms], []) = value.as_chunks() else {
            return Err(StateFailure::Malformed("a failed row's marker"));
        };
        Ok(Some(Self { number: i64::from_le_bytes(number), expires_ms: i64::from_le_bytes(expires_ms) }))
    }

    fn write(&self, store: &mut StateStore, key: &[u8]) {
        store.put(key, [self.number.to_le_bytes(), self.expires_ms.to_le_bytes()].as_flattened());
    }
}

/// The outcome of a retried or replayed `record` that must not be processed, given its row's `versions`.
pub fn check_redelivered_row<'a>(
    store: &mut StateStore,
    (record, versions): (&TaskRecord<'_>, &[u8]),
    context: &TaskContext<'_>,
    arena: &'a Bump,
) -> Result<Option<Outcome<'a>>> {
    let mut is_verified = true;
    for version in RowVersion::decode_all(versions) {
        let marker_number = Marker::read(store, &version.build_marker_key())?.map(|marker| marker.number);
        if marker_number > Some(version.number) {
            return Ok(Some(Outcome::Dropped));
        }
        is_verified &= marker_number == Some(version.number);
    }
    // A dry run has empty state.
    if is_verified || context.is_dry_run || record.retry.as_ref().is_some_and(|retry| retry.is_forced) {
        return Ok(None);
    }
    let what = "the row was not replayed, because the stage cannot tell whether a newer row has replaced it, which it \
                tracks for 35 days; discard the fault, or write the row with `faults replay --superseded send`";
    Ok(Some(Outcome::Faulted(context.validator.make_failure(Kind::Superseded, what, arena))))
}

/// Notes a row that has passed, here or in another partition.
#[inline]
pub fn record_passed_row(store: &mut StateStore, versions: &[u8]) -> Result<()> {
    for version in RowVersion::decode_all(versions).filter(|version| version.number > 0) {
        let key = version.build_marker_key();
        if let Some(marker) = Marker::read(store, &key)?.filter(|marker| marker.number < version.number) {
            Marker { number: version.number, ..marker }.write(store, &key);
        }
    }
    Ok(())
}

/// Notes a row that has settled. One that was refused as unverifiable must stay so, and gets no marker.
#[inline]
pub fn record_settled_row(
    store: &mut StateStore,
    versions: &[u8],
    (outcome, settlement): (&Outcome<'_>, Settlement),
    now_ms: i64,
) -> Result<()> {
    match (outcome, settlement) {
        (_, Settlement::Succeeded) => record_passed_row(store, versions),
        (Outcome::Faulted(failure), _) if failure.kind == Kind::Superseded => Ok(()),
        (_, Settlement::Failed) => record_failed_row(store, versions, now_ms),
        (_, Settlement::Stopped) => Ok(()),
    }
}

#[cold]
fn record_failed_row(store: &mut StateStore, versions: &[u8], now_ms: i64) -> Result<()> {
    let expires_ms = round_up(now_ms + RETENTION_MS, RETENTION_MS);
    for version in RowVersion::decode_all(versions) {
        let key = version.build_marker_key();
        let previous = Marker::read(store, &key)?;
        let number = previous.as_ref().map_or(version.number, |marker| marker.number.max(version.number));
        Marker { number, expires_ms }.write(store, &key);
        if previous.is_none_or(|marker| marker.expires_ms != expires_ms) {
            store.schedule_timer(FAILED_ROW_QUEUE, expires_ms, &key);
        }
    }
    Ok(())
}

/// Deletes the markers that have expired. Returns `false` if the transaction filled up first.
pub fn expire_markers(store: &mut StateStore, now_ms: i64) -> Result<bool> {
    let mut key = Vec::new();
    while store.pop_timer(FAILED_ROW_QUEUE, now_ms, &mut key)?.is_some() {
        if Marker::read(store, &key)?.is_some_and(|marker| marker.expires_ms <= now_ms) {
            store.delete(&key);
        }
        if store.is_transaction_full() {
            return Ok(false);
        }
    }
    Ok(true)
}
