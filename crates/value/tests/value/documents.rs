//! Generates JSON documents. The tests of `catchment-bloblang` include this file too.

use catchment_value::{Arena, Value};
use proptest::prelude::*;
use proptest::sample::select;
use serde_json::Value as Json;

/// Few, so that shapes repeat and keys clash. Their lengths lie around those at which the reader changes its method.
const KEYS: &[&str] = &[
    "a",
    "b",
    "c",
    "ab",
    "",
    "é",
    "\\u0061",
    "q\\\"",
    "twelve_chars",
    "thirteen_char",
    "thirteen_chat",
    "twenty_seven_characters_key",
    "twenty_seven_characters_kez",
    "twenty_eight_characters_keys",
];

const SCALARS: &[&str] = &[
    "null",
    "true",
    "false",
    "0",
    "-0",
    "0.5",
    "-0.5",
    "1e2",
    "1.50",
    "12E-1",
    "99999999",
    "-9999999",
    "100000000",
    "12345678901234567",
    "123456789012345678",
    "-9223372036854775808",
    "18446744073709551615",
    "\"\\ud83d\\ude00\"",
    "\"\\/\\b\\u0000\"",
    "\"\u{2028}<\"",
];

pub fn document() -> impl Strategy<Value = String> {
    let scalar = prop_oneof![
        select(SCALARS).prop_map(str::to_owned),
        (-2000..2000_i32).prop_map(|integer| integer.to_string()),
        any::<i32>().prop_map(|integer| integer.to_string()),
        (0..40_usize, select(&["", "", "\"", "\\", "\n", "東"][..]), 0..3_usize)
            .prop_map(|(before, odd, after)| Json::from(["x".repeat(before), odd.into(), "y".repeat(after)].concat())
                .to_string()),
    ];
    let value = scalar.prop_recursive(3, 24, 5, |inner| {
        let array = prop::collection::vec((space(), inner.clone()), 0..6).prop_map(|items| {
            format!(
                "[{}]",
                items.iter().map(|(space, item)| format!("{space}{item}{space}")).collect::<Vec<_>>().join(",")
            )
        });
        prop_oneof![array, object(inner)]
    });
    prop_oneof![4 => object(value.clone()), 1 => value]
}

fn space() -> impl Strategy<Value = &'static str> {
    prop_oneof![30 => Just(""), 1 => select(&[" ", "\r\n\t"][..])]
}

fn object(value: impl Strategy<Value = String>) -> impl Strategy<Value = String> {
    let key = prop_oneof![select(&KEYS[..3]), select(KEYS)];
    let member = ([space(), space(), space(), space()], key, value);
    let member = member.prop_map(|([a, b, c, d], key, value)| format!("{a}\"{key}\"{b}:{c}{value}{d}"));
    (prop::collection::vec(member, 0..7), space()).prop_map(|(members, end)| format!("{{{}{end}}}", members.join(",")))
}

/// A copy that knows nothing of the text it came from.
pub fn to_tree<'a>(arena: &'a Arena, value: Value<'a>) -> Value<'a> {
    match value {
        Value::Array(array) => Value::array(arena, array.iter().map(|item| to_tree(arena, item))),
        Value::Object(object) => Value::object(arena, object.iter().map(|(key, item)| (key, to_tree(arena, item)))),
        scalar => scalar,
    }
}
