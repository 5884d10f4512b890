//! A map by schema id whose values never move, so that records can borrow from them. Reading it takes no lock.

use catchment_registry::SchemaId;
use catchment_schema::AppendOnlyList;

const BUCKET_COUNT: usize = 32;

pub(crate) struct AppendMap<V>(Box<[AppendOnlyList<SchemaId, V>; BUCKET_COUNT]>);

impl<V> AppendMap<V> {
    pub fn new() -> Self {
        Self(Box::default())
    }

    #[inline]
    fn get_bucket(&self, id: SchemaId) -> &AppendOnlyList<SchemaId, V> {
        let hash = match id {
            SchemaId::Number(number) => number as usize,
            SchemaId::Guid(bytes) => bytes[15].into(),
        };
        &self.0[hash % BUCKET_COUNT]
    }

    #[inline]
    pub fn get(&self, id: SchemaId) -> Option<&V> {
        self.get_bucket(id).get(id)
    }

    /// Keeps the existing value if `id` has one.
    pub fn insert_with(&self, id: SchemaId, create_value: impl Fn() -> V) {
        self.get_bucket(id).get_or_insert_with(id, create_value);
    }

    pub fn is_empty(&self) -> bool {
        self.0.iter().all(AppendOnlyList::is_empty)
    }
}
