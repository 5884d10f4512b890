//! Creates the topics of computed routes that have `create`.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use catchment_broker::{Broker, NewTopic, Result};
use catchment_plan::Stage;
use catchment_record::Topic;

use super::topics::{InputSize, TopicSpec};

/// A new topic counts for this long even if a broker's metadata does not list it yet.
const METADATA_DELAY: Duration = Duration::from_secs(30);
/// A pattern that is at its limit is not counted again for this long, so that refused records cost no listing each.
const LIMIT_CACHE_TTL: Duration = Duration::from_secs(5);

#[derive(Default)]
struct Reservations {
    /// When each topic was admitted.
    admitted_at: HashMap<String, Instant>,
    /// By pattern: when it was last found at its limit.
    exhausted_at: HashMap<String, Instant>,
}

/// The workers of one stage on one node share it, and so cannot exceed `max_topics` between them.
#[derive(Default)]
pub struct TopicCreator(Mutex<Reservations>);

/// Kafka refuses a topic whose name differs from an existing one only in `.` and `_`, since their metrics would collide.
fn names_collide(first: &str, second: &str) -> bool {
    let normalize = |byte| if byte == b'.' { b'_' } else { byte };
    first.bytes().map(normalize).eq(second.bytes().map(normalize))
}

impl TopicCreator {
    /// Describes the topic `name` of a computed route of `stage`, and creates it if it is missing and the route may.
    ///
    /// `inputs` are the stage's, and decide the settings that the route's template does not give.
    pub fn ensure_topic(
        &self,
        broker: &dyn Broker,
        stage: &Stage,
        inputs: &[Topic],
        name: &str,
    ) -> Result<Option<Topic>> {
        match broker.describe_topic(name)? {
            None => self.admit_topic(broker, stage, inputs, name)?.map(|topic| broker.create_topic(&topic)).transpose(),
            topic => Ok(topic),
        }
    }

    /// [`Self::ensure_topic`] for a dry run. It creates nothing.
    pub fn predict_topic(
        &self,
        broker: &dyn Broker,
        stage: &Stage,
        inputs: &[Topic],
        name: &str,
    ) -> Result<Option<Topic>> {
        let predict = |topic: NewTopic| Topic::new(name, 1, |key| topic.config.get(key).map(String::as_str));
        match broker.describe_topic(name)? {
            None => Ok(self.admit_topic(broker, stage, inputs, name)?.map(predict)),
            topic => Ok(topic),
        }
    }

    fn lock_reservations(&self) -> MutexGuard<'_, Reservations> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// What the missing topic `name` is created with, or `None` if it must not be created.
    fn admit_topic(
        &self,
        broker: &dyn Broker,
        stage: &Stage,
        inputs: &[Topic],
        name: &str,
    ) -> Result<Option<NewTopic>> {
        let mut templates = stage.patterns.iter().filter_map(|pattern| Some((pattern, pattern.template.as_ref()?)));
        let Some((pattern, template)) = templates.find(|(pattern, _)| pattern.covers(name)) else { return Ok(None) };
        let Reservations { admitted_at, exhausted_at } = &mut *self.lock_reservations();
        admitted_at.retain(|_, time| time.elapsed() < METADATA_DELAY);
        if !admitted_at.contains_key(name) {
            if exhausted_at.get(&pattern.text).is_some_and(|time| time.elapsed() < LIMIT_CACHE_TTL) {
                return Ok(None);
            }
            let mut others: BTreeSet<_> =
                broker.list_topics()?.into_iter().chain(admitted_at.keys().cloned()).collect();
            // Another node may have created it since it was described.
            others.remove(name);
            if others.iter().filter(|topic| pattern.covers(topic)).count() >= template.max_topics {
                exhausted_at.insert(pattern.text.clone(), Instant::now());
                return Ok(None);
            }
            if others.iter().any(|topic| names_collide(topic, name)) {
                return Ok(None);
            }
            admitted_at.insert(name.to_owned(), Instant::now());
        }
        // The name comes from a record, and creating a topic may log it.
        if !pattern.is_declared(name) {
            catchment_secrets::register_computed_topic(name, &pattern.text);
        }
        let sizes: Vec<_> = inputs.iter().map(InputSize::from).collect();
        Ok(Some(TopicSpec::for_computed_topic(stage, name).apply_template(template, &sizes)))
    }
}
