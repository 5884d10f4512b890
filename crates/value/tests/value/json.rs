//! The JSON reader and writer against serde_json.

use std::cell::RefCell;

use catchment_value::{Arena, Value};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use serde_json::Value as Json;

use crate::create_seeded_config;
use crate::documents::{document, to_tree};

/// Reads `value` member by member.
fn to_serde(value: Value<'_>) -> Json {
    match value {
        Value::Null => Json::Null,
        Value::Bool(value) => value.into(),
        Value::Int(integer) => integer.into(),
        Value::NumberText(text) => text.parse().unwrap(),
        Value::Array(array) => array.iter().map(to_serde).collect(),
        Value::Object(object) => {
            assert_eq!(object.len(), object.iter().count());
            object.iter().map(|(key, _)| (key, to_serde(object.get(key).unwrap()))).collect()
        }
        text => text.as_str().unwrap().into(),
    }
}

fn assert_read_like_serde(arena: &Arena, bytes: &[u8]) {
    let shown = String::from_utf8_lossy(bytes);
    match (Value::parse_json(arena, bytes), serde_json::from_slice::<Json>(bytes)) {
        (Ok(ours), Ok(theirs)) => {
            assert_eq!(to_serde(ours).to_string(), theirs.to_string(), "{shown}");
            for written in [ours, to_tree(arena, ours)].map(|value| value.to_json(arena).unwrap()) {
                assert!(!written.contains(&b'\n'));
                assert_eq!(serde_json::from_slice::<Json>(written).unwrap().to_string(), theirs.to_string(), "{shown}");
            }
        }
        (Err(_), Err(_)) => {}
        // Numbers keep their text here, so none is too large.
        (Ok(_), Err(error)) if error.to_string().starts_with("number out of range") => {}
        (ours, theirs) => panic!("{shown} gave {ours:?}, and in serde_json {theirs:?}"),
    }
}

#[test]
fn valid_and_corrupted_documents_are_read_as_serde_json_reads_them() {
    let arena = RefCell::new(Arena::new());
    let corruption = (any::<Index>(), 0..4, select(&b"\"\\,:{}[]-+.eE01a \0\x1f\xff\xc3u"[..]));
    proptest!(create_seeded_config(700), |(text in document(), corruptions in prop::collection::vec(corruption, 12))| {
        let mut arena = arena.borrow_mut();
        assert_read_like_serde(&arena, text.as_bytes());
        for (index, operation, byte) in corruptions {
            // Each corrupted copy is read while the keys of the valid one are predicted.
            assert!(Value::parse_json(&arena, text.as_bytes()).is_ok());
            let (mut bytes, at) = (text.clone().into_bytes(), index.index(text.len()));
            match operation {
                0 => bytes[at] = byte,
                1 => bytes.insert(at, byte),
                2 => _ = bytes.remove(at),
                _ => bytes.truncate(at),
            }
            assert_read_like_serde(&arena, &bytes);
        }
        arena.reset();
    });
}

#[test]
fn every_corruption_of_one_byte_of_a_predicted_record_is_noticed() {
    let record = br#"{"id":10,"delay":-5,"zero":0,"a_rather_long_key":"UA","nested":{"x":1,"y":"z"},"tail":"N14228 and more","n":7}"#;
    let mut arena = Arena::new();
    for (at, byte) in (0..record.len()).flat_map(|at| b"\"\\,:{}[]-.e019a \0".map(|byte| (at, byte))) {
        let (mut replaced, mut inserted) = (record.to_vec(), record.to_vec());
        replaced[at] = byte;
        inserted.insert(at, byte);
        for corrupted in [replaced, inserted] {
            assert!(Value::parse_json(&arena, record).is_ok());
            assert_read_like_serde(&arena, &corrupted);
        }
        arena.reset();
    }
}

#[test]
fn records_are_still_read_once_the_shape_cache_is_full() {
    let mut arena = Arena::new();
    for number in 0..6000 {
        let key = |exponent: u32| number / 10_u32.pow(exponent) % 10;
        let text =
            format!(r#"{{"a{}":{{"x":1}},"b{}":2,"c{}":3,"d{}":{{"x":4,"x":5}}}}"#, key(0), key(1), key(2), key(3));
        assert_read_like_serde(&arena, text.as_bytes());
        if number % 1000 == 999 {
            arena.reset();
        }
    }
}
