//! A cache in memory, bounded in bytes.

use std::num::NonZeroUsize;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use catchment_config::{Diagnostic, Later, Text};
use lru::LruCache;
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::time::Instant;

/// About what the table and the allocator need for an entry, besides its bytes.
const ENTRY_OVERHEAD: usize = 192;

const OTHER_KINDS: &[&str] = &[
    "lru",
    "ttlru",
    "ristretto",
    "file",
    "multilevel",
    "noop",
    "redis",
    "memcached",
    "mongodb",
    "couchbase",
    "sql",
    "nats_kv",
    "redpanda",
    "aws_s3",
    "aws_dynamodb",
    "gcp_cloud_storage",
];

const REFUSED_KEYS: &[(&str, &str)] = &[
    ("compaction_interval", "remove it: an entry is gone as soon as it expires, and `default_ttl: 0s` keeps entries"),
    ("shards", "remove it: all workers of a node share one table"),
    ("init_values", "put fixed values in a mapping, as an object or with `file()`"),
];

/// A cache, which `cached` uses by its label.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CacheResource {
    label: Text,
    /// A cache in each node's memory, which starts empty.
    memory: Later<Memory>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Memory {
    /// How long an entry lasts. `0s` is no limit.
    #[schemars(extend("default" = "5m"))]
    default_ttl: Option<catchment_config::Duration>,
    /// The most that the cache holds. Past it, the entries that were used longest ago go.
    #[schemars(extend("default" = 64 << 20))]
    max_bytes: Option<NonZeroUsize>,
}

pub(super) fn read<T>(resource: &Later<CacheResource>) -> Result<(Text, Cache<T>), Diagnostic> {
    let instead = "use `memory: {default_ttl, max_bytes}`";
    OTHER_KINDS.iter().try_for_each(|kind| resource.node.refuse_keys(&[(kind, instead)]))?;
    let CacheResource { label, memory } = resource.parse()?;
    memory.node.refuse_keys(REFUSED_KEYS)?;
    let Memory { default_ttl, max_bytes } = memory.parse()?;
    let cache = Cache {
        default_ttl: default_ttl.map_or(Duration::from_secs(300), |length| length.0),
        max_bytes: max_bytes.map_or(64 << 20, NonZeroUsize::get),
        table: Mutex::new(Table { entries: LruCache::unbounded(), bytes: 0 }),
    };
    Ok((label, cache))
}

/// What knows how much memory it holds.
pub(crate) trait Weighed {
    fn bytes(&self) -> usize;
}

pub(crate) struct Cache<T> {
    pub default_ttl: Duration,
    max_bytes: usize,
    table: Mutex<Table<T>>,
}

struct Table<T> {
    entries: LruCache<Box<[u8]>, Entry<T>>,
    bytes: usize,
}

struct Entry<T> {
    value: Arc<T>,
    bytes: usize,
    expires: Option<Instant>,
}

impl<T: Weighed> Cache<T> {
    pub fn get(&self, key: &[u8]) -> Option<Arc<T>> {
        let mut table = self.table();
        let entry = table.entries.get(key)?;
        entry.expires.is_none_or(|end| Instant::now() < end).then(|| Arc::clone(&entry.value))
    }

    /// Without a `ttl` of its own, the entry lasts the default time, for which zero means no limit.
    pub fn put(&self, key: &[u8], value: T, ttl: Option<Duration>) {
        let bytes = ENTRY_OVERHEAD + key.len() + value.bytes();
        if bytes > self.max_bytes {
            return;
        }
        let ttl = ttl.or(Some(self.default_ttl).filter(|ttl| !ttl.is_zero()));
        let entry =
            Entry { value: Arc::new(value), bytes, expires: ttl.and_then(|ttl| Instant::now().checked_add(ttl)) };
        let mut table = self.table();
        let replaced = table.entries.put(key.into(), entry).map_or(0, |old| old.bytes);
        table.bytes = table.bytes + bytes - replaced;
        while table.bytes > self.max_bytes
            && let Some((_, oldest)) = table.entries.pop_lru()
        {
            table.bytes -= oldest.bytes;
        }
    }

    fn table(&self) -> MutexGuard<'_, Table<T>> {
        self.table.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
