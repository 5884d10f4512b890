//! A cache of the topics that a worker's computed routes have named.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use catchment_plan::Pattern;
use catchment_processors::Allowed;
use catchment_record::Topic;
use catchment_secrets::{Scope, mask};

/// A worker that has seen this many topics restarts.
const MAX_TOPICS: usize = 10_000;
/// A topic may be created at any moment, so its absence is cached only for this long, and for this many names.
const MISSING_TTL_MS: u64 = 1000;
const MAX_MISSING: usize = 1000;

/// The broker could not describe a topic. That is an outage, and no fault of the record.
#[derive(Clone, Debug)]
pub struct TopicLookupError(pub String);

pub type TopicLookup<'v> = Box<dyn Fn(&str) -> Result<Option<Topic>, TopicLookupError> + 'v>;

pub struct ComputedTopic {
    pub topic: Topic,
    /// Its index in the sink, once it has been written to.
    pub sink_index: Cell<Option<usize>>,
}

#[derive(Default)]
struct Cache {
    found: HashMap<String, Rc<ComputedTopic>>,
    missing: HashSet<String>,
    missing_since_ms: i64,
}

pub struct ComputedTopics<'v> {
    lookup: TopicLookup<'v>,
    cache: RefCell<Cache>,
}

impl<'v> ComputedTopics<'v> {
    pub fn new(lookup: TopicLookup<'v>) -> Self {
        Self { lookup, cache: RefCell::default() }
    }

    /// The topic of a stream, if it exists.
    pub fn find_topic(
        &self,
        pattern: &Pattern,
        stream: &str,
        now_ms: i64,
    ) -> Result<Option<Rc<ComputedTopic>>, TopicLookupError> {
        let cache = &mut *self.cache.borrow_mut();
        if let Some(found) = cache.found.get(stream) {
            return Ok(Some(Rc::clone(found)));
        }
        if now_ms.abs_diff(cache.missing_since_ms) >= MISSING_TTL_MS || cache.missing.len() >= MAX_MISSING {
            cache.missing.clear();
            cache.missing_since_ms = now_ms;
        }
        if cache.missing.contains(stream) {
            return Ok(None);
        }
        if cache.found.len() >= MAX_TOPICS {
            return Err(TopicLookupError(format!("computed routes have named {MAX_TOPICS} topics")));
        }
        let name = pattern.topic_of(stream);
        let described = (self.lookup)(name);
        // The name comes from a record, and the broker's errors quote it. A name with no topic is in none of them.
        if !matches!(described, Ok(None)) && !pattern.is_declared(stream) {
            catchment_secrets::register_computed_topic(name, &pattern.text);
        }
        let mask_name = |TopicLookupError(text)| TopicLookupError(mask(&text, Scope::All, &[]).into_owned());
        let Some(topic) = described.map_err(mask_name)? else {
            cache.missing.insert(stream.to_owned());
            return Ok(None);
        };
        let found = Rc::new(ComputedTopic { topic, sink_index: Cell::new(None) });
        cache.found.insert(stream.to_owned(), Rc::clone(&found));
        Ok(Some(found))
    }

    pub fn clear(&self) {
        self.cache.take();
    }
}
