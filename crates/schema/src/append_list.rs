//! A map for compiled codecs, which all workers read for each record.

use std::sync::OnceLock;

/// A linked list that only grows, so that reading it takes no lock and its values never move.
#[derive(Debug)]
pub struct AppendOnlyList<K, V>(OnceLock<Box<(K, V, Self)>>);

impl<K, V> Default for AppendOnlyList<K, V> {
    fn default() -> Self {
        Self(OnceLock::new())
    }
}

impl<K: Copy + Eq, V> AppendOnlyList<K, V> {
    #[inline]
    pub fn get(&self, key: K) -> Option<&V> {
        let mut entries = std::iter::successors(self.0.get(), |entry| entry.2.0.get());
        entries.find(|entry| entry.0 == key).map(|entry| &entry.1)
    }

    #[inline]
    pub fn get_or_insert_with(&self, key: K, create_value: impl Fn() -> V) -> &V {
        let mut link = self;
        loop {
            let (own_key, value, next) = &**link.0.get_or_init(|| Box::new((key, create_value(), Self::default())));
            if *own_key == key {
                return value;
            }
            link = next;
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.get().is_none()
    }
}

impl<K, V> Drop for AppendOnlyList<K, V> {
    /// Iterates, since the default would recurse once for each entry.
    fn drop(&mut self) {
        let mut entry = self.0.take();
        while let Some(mut current) = entry {
            entry = current.2.0.take();
        }
    }
}
