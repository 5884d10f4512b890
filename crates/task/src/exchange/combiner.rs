//! Merges the partial aggregates of one transaction before their repartition.

use std::hash::BuildHasher;
use std::ops::Range;

use catchment_aggregate::Aggregator;
use catchment_processors::stateful::Partial;
use foldhash::fast::RandomState;
use hashbrown::HashTable;

#[derive(Default)]
struct Group {
    key: Range<usize>,
    time_ms: i64,
    /// The ends of its first and its last window, which identify all of them.
    ends_ms: (i64, i64),
    state: Vec<u8>,
}

/// Its allocations are reused from one transaction to the next.
#[derive(Default)]
pub struct Combiner {
    hasher: RandomState,
    indices: HashTable<u32>,
    /// As many are in use as `indices` has.
    groups: Vec<Group>,
    keys: Vec<u8>,
    state_bytes: usize,
}

impl Combiner {
    pub fn size_bytes(&self) -> usize {
        self.keys.len() + self.state_bytes + self.indices.len() * size_of::<Group>()
    }

    /// `aggregator` must be bounded.
    #[inline]
    pub fn add_partial(&mut self, aggregator: &Aggregator, partial: &Partial<'_>, last_end_ms: i64) {
        let Self { hasher, indices, groups, keys, state_bytes } = self;
        let ends_ms = (partial.first_end_ms, last_end_ms);
        let hash = hasher.hash_one((partial.group, ends_ms));
        let get_identity = |index: &u32| (&keys[groups[*index as usize].key.clone()], groups[*index as usize].ends_ms);
        if let Some(index) = indices.find(hash, |index| get_identity(index) == (partial.group, ends_ms)) {
            let state = &mut groups[*index as usize].state;
            *state_bytes -= state.len();
            aggregator.merge(state, partial.state).expect("a bounded aggregate always merges");
            *state_bytes += state.len();
            return;
        }
        let index = indices.len();
        indices.insert_unique(hash, index as u32, |index| hasher.hash_one(get_identity(index)));
        if index == groups.len() {
            groups.push(Group::default());
        }
        let group = &mut groups[index];
        (group.key, group.time_ms, group.ends_ms) =
            (keys.len()..keys.len() + partial.group.len(), partial.time_ms, ends_ms);
        keys.extend_from_slice(partial.group);
        group.state.extend_from_slice(partial.state);
        *state_bytes += partial.state.len();
    }

    /// In the order of their first records.
    pub fn iter_partials(&self) -> impl Iterator<Item = Partial<'_>> {
        self.groups[..self.indices.len()].iter().map(|Group { key, time_ms, ends_ms, state }| Partial {
            time_ms: *time_ms,
            first_end_ms: ends_ms.0,
            group: &self.keys[key.clone()],
            state,
        })
    }

    pub fn clear(&mut self) {
        for group in &mut self.groups[..self.indices.len()] {
            group.state.clear();
            group.state.shrink_to(128);
        }
        self.indices.clear();
        self.keys.clear();
        self.state_bytes = 0;
    }
}
