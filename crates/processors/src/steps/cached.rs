use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use catchment_config::{Diagnostic, Spanned, Text};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::sync::watch;

use crate::length::Length;
use crate::shared::{Cache, CachedMessage, CachedResult};
use crate::{Action, Arena, Batch, Block, Builder, Config, Context, Halt, Item, Mapping, MappingText, Message};
use crate::{CacheEntry, CacheKey, Problem, StepList, Steps, Template, TemplateText, metadata};

const MEMORY_CHECK_INTERVAL: std::time::Duration = std::time::Duration::from_millis(100);

/// Runs steps once for each key, and gives later records with that key the same result: the content that the steps made,
/// and their changes to metadata. A failure is not kept, and neither is a result that copies the record's own metadata,
/// as `meta = @.without("x")` does. Records with the same key that are in flight together wait for the first.
///
/// A `memory` cache is each node's own, and starts empty. An entry lasts `default_ttl` (`5m`; `0s` is no limit). Past
/// `max_bytes` (64 MiB), the entries that were used longest ago go.
///
/// ```yaml
/// cache_resources:
///   - label: airports
///     memory: { default_ttl: 1h }
/// stages:
///   enrich:
///     from: flights
///     processors:
///       - branch:
///           processors:
///             - cached:
///                 cache: airports
///                 key: ${! this.dest }
///                 processors:
///                   - http: { verb: GET, url: "http://localhost:8080/airports/${! this.dest }" }
///           result_map: root.city = this.city
///     to: flights.placed
/// ```
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Cached {
    /// A label in `cache_resources`. Steps that name the same cache share its keys.
    cache: Text,
    /// What the result depends on.
    key: TemplateText,
    /// How long this entry lasts, in place of the cache's `default_ttl`. With zero or less, it is never used.
    ttl: Option<Spanned<TemplateText>>,
    /// Gives true for a result that must not be kept.
    skip_on: Option<MappingText>,
    /// The steps for a key that is not in the cache.
    processors: StepList,
}

impl Config for Cached {
    fn build(self, builder: &mut Builder<'_>) -> Result<Action, Diagnostic> {
        let steps = builder.steps(&self.processors, "processors");
        let reads_failure = builder.uses.reads_failure.clone();
        let skip_on = builder.optional(self.skip_on.as_ref(), Builder::query)?;
        // `skip_on: errored()` is the usual line in Redpanda Connect, and says what happens here in any case.
        builder.uses.reads_failure = reads_failure;
        Ok(Action::each(Compiled {
            steps,
            skip_on,
            pending: builder.uses.waits.then(Pending::default),
            cache: builder.setting().shared.caches.find(&self.cache)?,
            key: builder.compile_key_text(&self.key)?,
            ttl: self.ttl.map(|ttl| Length::compile(&ttl, builder)).transpose()?,
        }))
    }
}

struct Compiled {
    cache: Arc<Cache<CachedResult>>,
    key: Template,
    ttl: Option<Length>,
    skip_on: Option<Mapping>,
    steps: Steps,
    /// Only steps that wait can have records in flight together.
    pending: Option<Pending>,
}

impl Block for Compiled {
    async fn run<'a>(&'a self, batch: &mut Batch<'a>, cx: Context<'a>) -> Result<(), Halt<'a>> {
        let (entered, arena) = (batch[0], cx.arena());
        let key = match self.key.bytes(&entered.message, &cx) {
            Ok(key) => key,
            Err(problem) => return cx.fail(&mut batch[0], problem),
        };
        if cx.is_dry_run() {
            // The cache may be that of a running stage.
            return self.steps.run(batch, cx).await;
        }
        let monitored = cx.get_monitor().map(|monitor| (monitor, CacheKey(cx.get_step_id(), key.into())));
        let pinned = monitored.as_ref().and_then(|(monitor, key)| monitor.find_pinned_entry(key));
        let (mut found, mut _claim) =
            (pinned.and_then(|entry| entry.0.downcast().ok()).or_else(|| self.cache.get(key)), None);
        if let (None, Some(pending)) = (&found, &self.pending) {
            _claim = pending.claim_or_wait(key, &cx).await;
            found = self.cache.get(key);
        }
        // The steps start from a copy with no edits, so that those on its results are all theirs.
        let base = arena.bump().alloc(entered.message.all_meta(arena));
        let blank = Message::new(arena, &[], Some(base)).with_content_of(entered.message);
        if let Some(found) = found {
            batch.clear();
            for cached in &found.0 {
                let message = cached.restore(blank, arena).map_err(|problem| cx.halt(problem))?;
                batch.push(Item { message, ..entered });
            }
            if let Some((monitor, key)) = monitored {
                monitor.hit_cache(key, CacheEntry(found));
            }
        } else {
            batch[0].message = blank;
            self.steps.run(batch, cx).await?;
            if batch.iter().all(|item| item.failure.is_none())
                && let Err(problem) = self.keep(key, &blank, batch, &cx)
            {
                *batch = cx.batch([entered]);
                return cx.fail(&mut batch[0], problem);
            }
        }
        batch.iter_mut().for_each(|item| item.message = apply(&item.message, &entered.message, arena));
        Ok(())
    }
}

impl Compiled {
    fn keep<'a>(
        &'a self,
        key: &[u8],
        entered: &Message<'a>,
        results: &[Item<'a>],
        cx: &Context<'a>,
    ) -> Result<(), Problem<'a>> {
        let mut all = Vec::with_capacity(results.len());
        for Item { message, .. } in results {
            cx.check_limits()?;
            let is_skipped = self.skip_on.as_ref().map_or(Ok(false), |check| check.test(message, cx))?;
            if is_skipped || copies_metadata(message, entered, cx.arena()) {
                return Ok(());
            }
            all.push(CachedMessage::capture(message, entered, cx.arena())?);
        }
        let ttl = self.ttl.as_ref().map(|ttl| ttl.of(entered, cx)).transpose()?;
        self.cache.put(key, CachedResult(all), ttl);
        Ok(())
    }
}

/// Whether the steps replaced all metadata with some of the record's own, such as its key, which no other may get.
fn copies_metadata<'a>(result: &Message<'a>, entered: &Message<'a>, arena: &'a Arena) -> bool {
    let is_own = |(key, value)| entered.meta(key).is_some_and(|own| own.equals(value, arena).unwrap_or(true));
    result.meta_edits().is_some_and(|edits| edits.cleared && edits.set.iter().any(is_own))
}

/// Gives `entered` the content of `result`, and its edits to metadata.
fn apply<'a>(result: &Message<'a>, entered: &Message<'a>, arena: &'a Arena) -> Message<'a> {
    let mut message = entered.with_content_of(*result);
    let Some(edits) = result.meta_edits() else { return message };
    if edits.cleared {
        message.replace_meta(arena, edits.copied);
    }
    edits.deleted.iter().for_each(|(key, _)| message.delete_meta(arena, key));
    let assigned_by_name = edits.set.iter().filter(|(key, _)| edits.copied.get(key).is_none());
    assigned_by_name.for_each(|(key, value)| message.set_meta(arena, key, value));
    if let Some(before) = entered.meta_edits() {
        metadata::keep_record_edits(before, &mut message, arena);
    }
    message
}

/// The keys for which a record is in the steps right now. Each channel closes when that record leaves them.
#[derive(Default)]
struct Pending(Mutex<HashMap<Box<[u8]>, watch::Sender<()>>>);

struct Claim<'p>(&'p Pending, &'p [u8]);

impl Pending {
    /// A record waits only once, so that after a failure the others go ahead together and not one by one.
    async fn claim_or_wait<'p>(&'p self, key: &'p [u8], cx: &Context<'_>) -> Option<Claim<'p>> {
        let mut first = {
            let mut keys = self.0.lock().unwrap_or_else(PoisonError::into_inner);
            let Some(first) = keys.get(key) else {
                keys.insert(key.into(), watch::Sender::new(()));
                return Some(Claim(self, key));
            };
            first.subscribe()
        };
        // The first record may be suspended until this one has settled and freed memory.
        while tokio::time::timeout(MEMORY_CHECK_INTERVAL, first.changed()).await.is_err()
            && !cx.get_monitor().is_some_and(|monitor| monitor.is_memory_exhausted())
        {}
        None
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        self.0.0.lock().unwrap_or_else(PoisonError::into_inner).remove(self.1);
    }
}
