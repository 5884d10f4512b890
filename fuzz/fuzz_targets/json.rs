//! The reader accepts what serde_json does, and what is written back has the same value.
//!
//! An input is several documents with a byte 0x01 between them, so that each is read with the keys of those before it
//! predicted.
#![no_main]

use catchment_value::{Arena, Value};
use serde_json::Value as Json;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let arena = Arena::new();
    // serde_json gives keys with this prefix a meaning of its own.
    let is_comparable = |document: &&[u8]| !document.windows(9).any(|word| word == b"::private");
    for document in input.split(|byte| *byte == 1).filter(is_comparable) {
        let without_bom = document.strip_prefix("\u{feff}".as_bytes()).unwrap_or(document);
        match (Value::parse_json(&arena, document), serde_json::from_slice::<Json>(without_bom)) {
            (Ok(ours), Ok(theirs)) => {
                // The first copies the input's text, and the second decodes every member.
                for written in [ours.to_json(&arena), Value::array(&arena, [ours]).to_text(&arena).map(unwrapped)] {
                    let written = written.expect("what was read can be written");
                    assert!(!written.contains(&b'\n'));
                    assert_eq!(serde_json::from_slice::<Json>(written).expect("the output is JSON"), theirs);
                }
            }
            (Err(_), Err(_)) => {}
            // serde_json has lower limits.
            (Ok(_), Err(error))
                if ["number out of range", "recursion limit"].iter().any(|it| error.to_string().starts_with(it)) => {}
            (ours, theirs) => panic!("{ours:?}, but serde_json gave {theirs:?}"),
        }
    }
});

/// The one element of an array, as JSON.
fn unwrapped(array: &[u8]) -> &[u8] {
    &array[1..array.len() - 1]
}
