//! The bytes of changelog records, and which writes produce them.

use std::convert::Infallible;

use catchment_state::{Checkpoint, MAX_KEY_BYTES, MAX_VALUE_BYTES, StateDatabase, StateStore, decode_changelog_key};

/// Commits, and returns each changelog record as `key=value` in hexadecimal, with `null` for a tombstone.
fn commit_store(store: &mut StateStore) -> Vec<String> {
    let mut records = Vec::new();
    let Ok(()) = store.prepare_commit(|key, value| {
        records.push(format!("{}={}", hex::encode(key), value.map_or("null".into(), hex::encode)));
        Ok::<_, Infallible>(())
    });
    store.confirm_commit(Checkpoint { offset: 1, at_ms: 1 }).unwrap();
    records
}

#[test]
fn records_have_the_bytes_of_version_1() {
    let mut store = StateStore::in_memory();
    store.put(b"a", b"old");
    store.put(b"a", b"new");
    store.put(b"", b"");
    store.schedule_timer(2, 1000, b"x");
    store.schedule_timer(2, -1, &[0xee; 128]);
    store.schedule_timer(2, 1000, b"yz");
    assert_eq!(
        commit_store(&mut store),
        [
            "010061=6e6577",
            "0100=",
            &format!("0101027fffffffffffffff0000000000000001=8080{}", "ee".repeat(128)),
            "01010280000000000003e80000000000000000=017802797a",
        ]
    );

    store.delete(b"a");
    for expected_time in [-1, 1000] {
        assert_eq!(store.pop_timer(2, 1000, &mut Vec::new()).unwrap(), Some(expected_time));
    }
    assert_eq!(
        commit_store(&mut store),
        ["010061=null", "0101027fffffffffffffff0000000000000001=null", "01010280000000000003e80000000000000000=02797a"]
    );
}

#[test]
fn key_and_timer_that_end_within_a_transaction_write_nothing() {
    let directory = tempfile::tempdir().unwrap();
    let mut store = StateDatabase::open(directory.path(), 0).unwrap().open_store("store", 0, "").unwrap();
    store.put(b"evicted", b"1");
    commit_store(&mut store);

    for key in [&b"transient"[..], b"evicted"] {
        store.put(key, b"2");
        store.delete(key);
    }
    store.schedule_timer(0, 5, b"transient");
    assert_eq!(store.pop_timer(0, 5, &mut Vec::new()).unwrap(), Some(5));
    assert_eq!(commit_store(&mut store), [format!("0100{}=null", hex::encode("evicted"))]);
}

#[test]
fn timers_of_one_time_share_records_of_at_most_64_kib() {
    let mut store = StateStore::in_memory();
    (0..10_000_u128).for_each(|index| store.schedule_timer(0, 5, &index.to_be_bytes()));
    let lengths: Vec<_> =
        commit_store(&mut store).iter().map(|text| text.split_once('=').unwrap().1.len() / 2).collect();
    assert_eq!(lengths.len(), 3);
    assert_eq!(lengths.iter().sum::<usize>(), 170_000);
    assert!(lengths.iter().all(|length| *length <= 64 << 10), "{lengths:?}");
}

#[test]
fn largest_key_and_value_and_extreme_times_survive_reopening() {
    let directory = tempfile::tempdir().unwrap();
    let database = StateDatabase::open(directory.path(), 1 << 20).unwrap();
    let (key, value) = (vec![0xff; MAX_KEY_BYTES + 1024], vec![2; MAX_VALUE_BYTES + 1024]);
    let mut store = database.open_store("store", 0, "").unwrap();
    store.put(&key, &value);
    store.schedule_timer(7, i64::MAX, &key);
    store.schedule_timer(7, i64::MIN, &key);
    commit_store(&mut store);
    drop(store);

    let mut store = database.open_store("store", 0, "").unwrap();
    assert!(store.get(&key).unwrap() == Some(&value));
    for expected_time in [Some(i64::MIN), Some(i64::MAX), None] {
        let mut timer_key = Vec::new();
        assert_eq!(store.pop_timer(7, i64::MAX, &mut timer_key).unwrap(), expected_time);
        assert_eq!(timer_key == key, expected_time.is_some());
    }
}

#[test]
fn changelog_key_decodes_to_the_key_of_a_value_only() {
    assert_eq!(decode_changelog_key(b"\x01\x00key").unwrap(), Some(&b"key"[..]));
    assert_eq!(decode_changelog_key(&hex::decode("01010280000000000003e80000000000000000").unwrap()).unwrap(), None);
}

#[test]
fn unknown_version_and_malformed_records_are_refused() {
    let timer_key = "01010080000000000003e80000000000000000";
    for (key, value, expected_message) in [
        ("020061", "", "format version 2, but this release reads version 1; upgrade"),
        ("", "", "malformed key"),
        ("0109", "", "malformed key"),
        ("010100ff", "0161", "malformed key"),
        ("01010880000000000003e80000000000000000", "0161", "malformed key"),
        ("010100ffffffffffffffffffffffffffffffff", "0161", "malformed key"),
        (&format!("0100{}", "61".repeat(70_000)), "", "malformed key"),
        (timer_key, "", "malformed list of timers"),
        (timer_key, "016105", "malformed list of timers"),
        (timer_key, "80", "malformed list of timers"),
    ] {
        let (key, value) = (hex::decode(key).unwrap(), hex::decode(value).unwrap());
        let error = StateStore::in_memory().restore_record(&key, Some(&value)).unwrap_err();
        assert!(!error.is_damage() && error.to_string().contains(expected_message), "{error}");
    }
}
