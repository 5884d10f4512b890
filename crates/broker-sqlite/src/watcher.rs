//! Notifies each fetcher when one of its own topics has grown, so that a commit costs nothing in unrelated stages.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::thread::Thread;
use std::time::Duration;

use catchment_broker::Result;
use tokio::sync::Notify;

use crate::store::Store;

/// How often the file is checked for commits of other processes.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

pub struct Subscriber {
    /// Set when a topic may have grown, and cleared by the fetcher.
    pub is_stale: AtomicBool,
    wakeup: Arc<Notify>,
    /// The fetcher's thread, which parks in a blocking fetch.
    thread: Thread,
}

pub struct TopicWatcher {
    subscribers: Mutex<HashMap<String, Vec<Weak<Subscriber>>>>,
    /// `None` once the watcher has been stopped.
    store: Mutex<Option<Store>>,
}

impl TopicWatcher {
    /// Starts a thread that polls `store` until the watcher is stopped or dropped.
    pub fn start(store: Store) -> Arc<Self> {
        let watcher = Arc::new(Self { subscribers: Mutex::default(), store: Mutex::new(Some(store)) });
        let weak = Arc::downgrade(&watcher);
        std::thread::spawn(move || {
            let (mut version, mut end_offsets) = (None, HashMap::new());
            while let Some(watcher) = weak.upgrade() {
                if watcher.poll_store(&mut version, &mut end_offsets).is_err() {
                    // Each fetcher then gets the error itself, and reports it.
                    let topics: Vec<_> = watcher.lock_subscribers().keys().cloned().collect();
                    topics.iter().for_each(|topic| watcher.notify_topic(topic));
                }
                drop(watcher);
                std::thread::sleep(POLL_INTERVAL);
            }
        });
        watcher
    }

    /// Closes the connection before it returns.
    pub fn stop(&self) {
        self.store.lock().unwrap_or_else(PoisonError::into_inner).take();
    }

    fn poll_store(&self, version: &mut Option<i64>, end_offsets: &mut HashMap<String, i64>) -> Result<()> {
        let Some(store) = &*self.store.lock().unwrap_or_else(PoisonError::into_inner) else { return Ok(()) };
        let current = Some(store.get_data_version()?);
        if *version != current {
            let current_end_offsets: HashMap<_, _> = store.sum_end_offsets()?.into_iter().collect();
            let changed =
                current_end_offsets.iter().filter(|(topic, end_offset)| end_offsets.get(*topic) != Some(end_offset));
            changed.for_each(|(topic, _)| self.notify_topic(topic));
            (*version, *end_offsets) = (current, current_end_offsets);
        }
        Ok(())
    }

    fn lock_subscribers(&self) -> MutexGuard<'_, HashMap<String, Vec<Weak<Subscriber>>>> {
        self.subscribers.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Subscribes the calling thread for as long as the result is kept.
    pub fn subscribe(&self, topics: &[String], wakeup: &Arc<Notify>) -> Arc<Subscriber> {
        let (wakeup, thread) = (Arc::clone(wakeup), std::thread::current());
        let subscriber = Arc::new(Subscriber { is_stale: AtomicBool::new(true), wakeup, thread });
        let mut by_topic = self.lock_subscribers();
        for topic in topics {
            let subscribers = by_topic.entry(topic.clone()).or_default();
            subscribers.retain(|other| other.strong_count() > 0);
            subscribers.push(Arc::downgrade(&subscriber));
        }
        subscriber
    }

    pub fn notify_topic(&self, topic: &str) {
        for subscriber in self.lock_subscribers().get(topic).into_iter().flatten().filter_map(Weak::upgrade) {
            subscriber.is_stale.store(true, Ordering::SeqCst);
            subscriber.wakeup.notify_one();
            subscriber.thread.unpark();
        }
    }
}
