//! The open faults of one key under `order: strict`, as a sorted, doubly linked list in a store.
//!
//! A key may have any number of them, and each change writes at most three small entries.

use catchment_envelope::Reference;
use catchment_record::Offset;
use catchment_state::StateStore;

use super::Rank;
use crate::state_failure::StateFailure;

type Result<T> = std::result::Result<T, StateFailure>;

/// Begin a store key, and are the version of its format. The keys of other stores begin with lower bytes.
const PLAIN_KEY_PREFIX: u8 = 16;
const HASHED_KEY_PREFIX: u8 = 17;
const MAX_PLAIN_KEY_BYTES: usize = 256;
/// The list is circular. This node lies between its last fault and its first, and is absent while it is empty.
const SENTINEL: Rank = Rank::MIN;

#[derive(Clone, Copy)]
struct Links {
    previous: Rank,
    next: Rank,
    /// When the node's record last became a fault.
    failed_ms: i64,
}

fn encode_rank(Rank { pass, offset }: Rank) -> [u8; 16] {
    (u128::from(pass as u64) << 64 | u128::from(offset.0 as u64)).to_be_bytes()
}

fn decode_rank(bytes: [u8; 16]) -> Rank {
    let number = u128::from_be_bytes(bytes);
    Rank { pass: (number >> 64) as i64, offset: Offset(number as i64) }
}

pub struct OpenFaults<'s> {
    store: &'s mut StateStore,
    /// A prefix, the record key, and the rank of the node that was last accessed.
    store_key: Vec<u8>,
}

impl<'s> OpenFaults<'s> {
    pub fn new(store: &'s mut StateStore, key: &[u8]) -> Self {
        let store_key = match key.len() <= MAX_PLAIN_KEY_BYTES {
            true => [&[PLAIN_KEY_PREFIX], key, &[0; 16]].concat(),
            false => [&[HASHED_KEY_PREFIX], Reference::to(key).sha256.as_bytes(), &[0; 16]].concat(),
        };
        Self { store, store_key }
    }

    fn select_node(&mut self, rank: Rank) {
        *self.store_key.last_chunk_mut().expect("it ends with a rank") = encode_rank(rank);
    }

    fn find_links(&mut self, rank: Rank) -> Result<Option<Links>> {
        self.select_node(rank);
        let decode = |value: &[u8]| {
            let (&[previous, next], time) = value.as_chunks() else { return None };
            let failed_ms = i64::from_be_bytes(time.try_into().ok()?);
            Some(Links { previous: decode_rank(previous), next: decode_rank(next), failed_ms })
        };
        let value = self.store.get(&self.store_key)?;
        value.map(|value| decode(value).ok_or(StateFailure::Malformed("an open fault"))).transpose()
    }

    fn get_links(&mut self, rank: Rank) -> Result<Links> {
        let empty_list = (rank == SENTINEL).then_some(Links { previous: SENTINEL, next: SENTINEL, failed_ms: 0 });
        self.find_links(rank)?.or(empty_list).ok_or(StateFailure::Malformed("the open faults of a key"))
    }

    fn put_links(&mut self, rank: Rank, Links { previous, next, failed_ms }: Links) {
        self.select_node(rank);
        match [rank, previous, next] == [SENTINEL; 3] {
            true => self.store.delete(&self.store_key),
            false => self.store.put(
                &self.store_key,
                &[&encode_rank(previous)[..], &encode_rank(next), &failed_ms.to_be_bytes()].concat(),
            ),
        }
    }

    fn edit_links(&mut self, rank: Rank, edit: impl FnOnce(Links) -> Links) -> Result<()> {
        self.get_links(rank).map(|links| self.put_links(rank, edit(links)))
    }

    pub fn contains(&mut self, rank: Rank) -> Result<bool> {
        Ok(self.find_links(rank)?.is_some())
    }

    /// The last node before `rank`, which is not in the list. It nearly always follows all of them.
    fn find_previous(&mut self, rank: Rank) -> Result<Rank> {
        let Links { mut previous, next: first, .. } = self.get_links(SENTINEL)?;
        if rank < first {
            return Ok(SENTINEL);
        }
        while previous > rank {
            previous = self.get_links(previous)?.previous;
        }
        Ok(previous)
    }

    /// The last fault before `rank`. It removes those from before `expired_ms`, which nobody can close any more.
    pub fn find_predecessor(&mut self, rank: Rank, expired_ms: i64) -> Result<Option<Rank>> {
        while let Some(previous) = self.find_last_before(rank)? {
            if self.get_links(previous)?.failed_ms >= expired_ms {
                return Ok(Some(previous));
            }
            self.remove(previous)?;
        }
        Ok(None)
    }

    fn find_last_before(&mut self, rank: Rank) -> Result<Option<Rank>> {
        let Some(Links { previous: last, .. }) = self.find_links(SENTINEL)? else { return Ok(None) };
        let previous = match last < rank {
            true => last,
            false => self.find_links(rank)?.map_or_else(|| self.find_previous(rank), |links| Ok(links.previous))?,
        };
        Ok((previous != SENTINEL).then_some(previous))
    }

    pub fn insert(&mut self, rank: Rank, failed_ms: i64) -> Result<()> {
        if rank == SENTINEL || self.contains(rank)? {
            return self.edit_links(rank, |links| Links { failed_ms, ..links });
        }
        let previous = self.find_previous(rank)?;
        let next = self.get_links(previous)?.next;
        self.put_links(rank, Links { previous, next, failed_ms });
        self.edit_links(previous, |links| Links { next: rank, ..links })?;
        self.edit_links(next, |links| Links { previous: rank, ..links })
    }

    pub fn remove(&mut self, rank: Rank) -> Result<()> {
        let Some(Links { previous, next, .. }) = self.find_links(rank)?.filter(|_| rank != SENTINEL) else {
            return Ok(());
        };
        self.store.delete(&self.store_key);
        self.edit_links(previous, |links| Links { next, ..links })?;
        self.edit_links(next, |links| Links { previous, ..links })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn the_lists_of_several_keys_agree_with_sorted_sets() {
        let (mut store, mut random) = (StateStore::in_memory(), fastrand::Rng::with_seed(1));
        let mut models = [&b""[..], b"a", &[b'a'; 20_000]].map(|key| (key, BTreeSet::new()));
        for _ in 0..2000 {
            let (key, model) = &mut models[random.usize(..3)];
            let rank = Rank { pass: random.i64(0..2), offset: Offset(random.i64(0..4)) };
            let mut faults = OpenFaults::new(&mut store, key);
            assert_eq!(faults.contains(rank).unwrap(), model.contains(&rank));
            assert_eq!(faults.find_predecessor(rank, 0).unwrap().as_ref(), model.range(..rank).next_back());
            match random.bool() {
                true => _ = (faults.insert(rank, 0).unwrap(), model.insert(rank)),
                false => _ = (faults.remove(rank).unwrap(), model.remove(&rank)),
            }
        }
        for (key, model) in models {
            let mut faults = OpenFaults::new(&mut store, key);
            model.into_iter().for_each(|rank| faults.remove(rank).unwrap());
            assert!(!faults.contains(SENTINEL).unwrap());
        }
    }

    #[test]
    fn an_expired_fault_holds_nothing_unless_it_has_failed_again() {
        let [first, second, third] = [1, 2, 3].map(|offset| Rank { pass: 0, offset: Offset(offset) });
        let mut store = StateStore::in_memory();
        let mut faults = OpenFaults::new(&mut store, b"k");
        for (rank, failed_ms) in [(first, 10), (second, 20), (first, 30)] {
            faults.insert(rank, failed_ms).unwrap();
        }
        let predecessors = [20, 30, 31].map(|expired_ms| faults.find_predecessor(third, expired_ms).unwrap());
        assert_eq!(predecessors, [Some(second), Some(first), None]);
    }
}
