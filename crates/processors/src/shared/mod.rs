//! What the steps of a node share: rate limits, caches, tables and metrics.

mod cache;
mod cached_result;
mod call_families;
mod families;
mod limiter;
mod table;

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use catchment_config::{Diagnostic, Diagnostics, Later, Text};

pub(crate) use cache::Cache;
pub use cache::CacheResource;
pub(crate) use cached_result::{CachedMessage, CachedResult, has_non_json_type};
pub(crate) use call_families::CallFamilies;
pub(crate) use families::{Family, OWN_LABELS, Sort};
pub(crate) use limiter::Limiter;
pub use limiter::RateLimitResource;
pub use table::Table;
pub(crate) use table::{Pruned, TableUpdate};

/// The `rate_limit_resources` and `cache_resources` of a topology, and the metrics of its steps.
pub struct Shared {
    pub(crate) limiters: Labelled<Limiter>,
    pub(crate) caches: Labelled<Cache<CachedResult>>,
    pub(crate) tables: Labelled<Table>,
    pub(crate) families: families::Families,
    /// Registered by the first step that calls an outside service.
    pub(crate) calls: OnceLock<prometheus::Result<CallFamilies>>,
}

impl Shared {
    pub fn new(
        rate_limits: &[Later<RateLimitResource>],
        caches: &[Later<CacheResource>],
        errors: &mut Diagnostics,
    ) -> Self {
        Self {
            limiters: Labelled::new("rate_limit_resources", rate_limits.iter().map(limiter::read), errors),
            caches: Labelled::new("cache_resources", caches.iter().map(cache::read), errors),
            tables: Labelled { section: "tables", entries: BTreeMap::new() },
            families: Default::default(),
            calls: OnceLock::new(),
        }
    }

    /// Lets `lookup` use a table by its name.
    pub fn add_table(&mut self, name: &Text, table: &Arc<Table>) {
        self.tables.entries.insert(name.as_str().to_owned(), (name.clone(), Arc::clone(table)));
    }
}

/// The resources of one section, by label.
pub(crate) struct Labelled<T> {
    section: &'static str,
    entries: BTreeMap<String, (Text, Arc<T>)>,
}

impl<T> Labelled<T> {
    fn new(
        section: &'static str,
        read: impl Iterator<Item = Result<(Text, T), Diagnostic>>,
        errors: &mut Diagnostics,
    ) -> Self {
        let mut entries = BTreeMap::new();
        for resource in read {
            let Some((label, resource)) = errors.keep(resource) else { continue };
            if entries.insert(label.as_str().to_owned(), (label.clone(), Arc::new(resource))).is_some() {
                errors.push(label.error(format!("two resources are labelled {label}")).help("rename one of them"));
            }
        }
        Self { section, entries }
    }

    pub fn find(&self, label: &Text) -> Result<Arc<T>, Diagnostic> {
        self.entries.get(label.as_str()).map(|(_, resource)| Arc::clone(resource)).ok_or_else(|| {
            let known = self.entries.values().map(|(label, _)| label.written());
            let verb = if self.section == "tables" { "named" } else { "labelled" };
            let unknown = label.error(format!("nothing in `{}` is {verb} {label}", self.section));
            unknown.help("define it there, at the top level of the file").suggest(label.written(), known)
        })
    }
}
