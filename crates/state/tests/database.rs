//! Locks, identities and the memory budget.

use std::convert::Infallible;
use std::fs;

use catchment_state::{Checkpoint, StateDatabase, StateStore};

const CHECKPOINT: Checkpoint = Checkpoint { offset: 3, at_ms: 4 };

fn commit_store(store: &mut StateStore) {
    let Ok(()) = store.prepare_commit(|_, _| Ok::<_, Infallible>(()));
    store.confirm_commit(CHECKPOINT).unwrap();
}

#[test]
fn directory_is_locked_until_its_last_store_is_dropped() {
    let directory = tempfile::tempdir().unwrap();
    let store = StateDatabase::open(directory.path(), 1 << 20).unwrap().open_store("store", 0, "").unwrap();
    let error = StateDatabase::open(directory.path(), 1 << 20).err().unwrap();
    assert!(!error.is_damage() && error.to_string().contains("its own --state-dir"), "{error}");
    drop(store);
    StateDatabase::open(directory.path(), 1 << 20).unwrap();
}

#[test]
fn deleted_directory_is_locked_again() {
    let directory = tempfile::tempdir().unwrap();
    let database = StateDatabase::open(directory.path(), 1 << 20).unwrap();
    fs::remove_dir_all(directory.path()).unwrap();
    database.open_store("store", 0, "").unwrap();
    assert!(StateDatabase::open(directory.path(), 1 << 20).is_err());
}

#[test]
fn file_in_place_of_the_directory_is_an_error_and_is_kept() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let error = StateDatabase::open(file.path(), 1 << 20).err().unwrap();
    assert!(!error.is_damage() && error.to_string().contains("--state-dir"), "{error}");
    assert!(file.path().is_file());
}

#[test]
fn store_has_one_handle_at_a_time() {
    let directory = tempfile::tempdir().unwrap();
    let database = StateDatabase::open(directory.path(), 1 << 20).unwrap();
    let stores =
        [("../a", 0), ("../a", 1), ("___a", 0)].map(|(name, index)| database.open_store(name, index, "").unwrap());
    for _ in 0..2 {
        let error = database.open_store("../a", 0, "").err().unwrap();
        assert_eq!(error.to_string(), r#"partition 0 of state store "../a" is already open"#);
    }
    drop(stores);
    database.open_store("../a", 0, "").unwrap();
}

#[test]
fn another_identity_empties_the_store() {
    let directory = tempfile::tempdir().unwrap();
    let database = StateDatabase::open(directory.path(), 1 << 20).unwrap();
    let mut store = database.open_store("store", 0, "first").unwrap();
    store.put(b"key", b"value");
    commit_store(&mut store);
    drop(store);
    for (identity, is_kept) in [("first", true), ("second", false), ("first", false)] {
        let mut store = database.open_store("store", 0, identity).unwrap();
        assert_eq!(store.get_checkpoint(), is_kept.then_some(CHECKPOINT));
        assert_eq!(store.get(b"key").unwrap(), is_kept.then_some(&b"value"[..]));
    }
}

#[test]
fn restore_that_ends_before_any_checkpoint_leaves_nothing() {
    let directory = tempfile::tempdir().unwrap();
    let database = StateDatabase::open(directory.path(), 0).unwrap();
    database.open_store("store", 0, "").unwrap().restore_record(b"\x01\x00key", Some(b"value")).unwrap();
    assert_eq!(database.open_store("store", 0, "").unwrap().get(b"key").unwrap(), None);
}

#[test]
fn transaction_is_full_at_its_share_of_the_budget_or_at_16_mib() {
    let directory = tempfile::tempdir().unwrap();
    let database = StateDatabase::open(directory.path(), 8 << 20).unwrap();
    let stores = [(database.open_store("store", 0, "").unwrap(), 1 << 20), (StateStore::in_memory(), 16 << 20)];
    for (mut store, expected_bytes) in stores {
        let key_count = (0_usize..).find(|index| {
            store.put(&index.to_be_bytes(), &[0; 1000]);
            store.is_transaction_full()
        });
        assert!((expected_bytes / 1300..expected_bytes / 800).contains(&key_count.unwrap()), "{key_count:?}");
        commit_store(&mut store);
        assert!(!store.is_transaction_full());
    }
}

#[test]
fn large_value_is_edited_in_place() {
    let mut store = StateStore::in_memory();
    store.put(b"key", &[0; 100_000]);
    let mut read_capacity = || {
        let edit = |value: &mut Vec<u8>| Ok::<_, ()>((value.capacity(), value.reserve_exact(50_000)).0);
        store.update(b"key", edit).unwrap().unwrap()
    };
    // A copy would lose the spare capacity.
    assert_eq!([read_capacity(), read_capacity()], [100_000, 150_000]);
}

/// The store is several times its block cache, and is read often enough for its tables to get filters and indexes.
#[test]
fn reopened_store_finds_the_newest_version_of_each_key() {
    const KEY_COUNT: u64 = 12_000;
    // Half of the keys differ only after a long prefix.
    let build_key = |index: u64| {
        let prefix = if index.is_multiple_of(2) { &[7; 20][..] } else { &[] };
        [prefix, &index.wrapping_mul(0x9e37_79b9_7f4a_7c15).to_be_bytes()].concat()
    };
    let (directory, mut random) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(1));
    let database = StateDatabase::open(directory.path(), 4 << 20).unwrap();
    let mut expected = vec![None; KEY_COUNT as usize];
    for round in 0..4_u8 {
        let mut store = database.open_store("store", 0, "").unwrap();
        for index in (0..KEY_COUNT).filter(|index| index % 3 != u64::from(round)) {
            let (key, expected) = (build_key(index), &mut expected[index as usize]);
            assert_eq!(store.get(&key).unwrap(), expected.as_ref().map(<[u8; 100]>::as_slice), "key {index}");
            if round == 0 || random.bool() {
                *expected = (random.u8(..4) > 0).then_some([round; 100]);
                match expected {
                    Some(value) => store.put(&key, value),
                    None => store.delete(&key),
                }
            }
            if random.u8(..100) == 0 {
                commit_store(&mut store);
            }
        }
        commit_store(&mut store);
    }
}

#[test]
fn stores_on_several_threads_hold_more_than_their_shared_budget() {
    const KEY_COUNT: u32 = 4000;
    let directory = tempfile::tempdir().unwrap();
    let database = StateDatabase::open(directory.path(), 512 << 10).unwrap();
    std::thread::scope(|scope| {
        for partition in 0..4 {
            let mut store = database.open_store("store", partition.into(), "").unwrap();
            scope.spawn(move || {
                for index in 0..KEY_COUNT {
                    store.put(&index.to_le_bytes(), &[partition; 100]);
                    store.schedule_timer(0, (index / 10).into(), &index.to_le_bytes());
                    if store.is_transaction_full() {
                        commit_store(&mut store);
                    }
                }
                commit_store(&mut store);
                assert!((400_000..800_000).contains(&store.get_size_bytes()), "{}", store.get_size_bytes());
                let mut key = Vec::new();
                for index in 0..KEY_COUNT {
                    assert_eq!(store.pop_timer(0, i64::MAX, &mut key).unwrap(), Some((index / 10).into()));
                    assert_eq!(key, index.to_le_bytes());
                    assert_eq!(store.get(&key).unwrap(), Some(&[partition; 100][..]));
                }
            });
        }
    });
}
