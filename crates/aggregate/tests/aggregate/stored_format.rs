//! The bytes of states, which later releases must still read.

use catchment_aggregate::Function::{self, *};
use catchment_aggregate::{Aggregator, Ranking, RowOrder, Ties};
use catchment_value::{Arena, Value};

use crate::{MAX_STATE_BYTES, merge_row, parse_decimal};

/// Checks the bytes of a state, and that damage to them gives no panic and no half-merged state.
#[track_caller]
fn check_state<'a>(arena: &'a Arena, functions: &[Function], values: &[Value<'a>], limit: usize, expected_hex: &str) {
    let (aggregator, mut state) = (Aggregator::new(functions.to_vec(), limit), Vec::new());
    for (value, offset) in values.iter().zip(1..) {
        merge_row(&aggregator, &mut state, &vec![*value; functions.len()], offset, arena).unwrap();
    }
    assert_eq!(hex::encode(&state), expected_hex.replace(' ', ""));
    let mut decoding_arena = Arena::new();
    for index in 0..state.len() {
        assert!(index == 0 || aggregator.finish(&state[..index], &decoding_arena).is_err());
        for byte in [0, 1, 2, 3, 9, 0x34, 0x7f, 0x80, 0xff] {
            let mut damaged = state.clone();
            damaged[index] = byte;
            for (target, partial) in [(&state, &damaged), (&damaged, &state)] {
                let mut merged = target.clone();
                assert!(aggregator.merge(&mut merged, partial).is_ok() || merged == *target);
                assert!(aggregator.finish(&merged, &decoding_arena).map_or(true, |all| all.len() == functions.len()));
                decoding_arena.reset();
            }
        }
    }
}

#[test]
fn slots_have_their_golden_bytes() {
    let arena = &Arena::new();
    let check_slots = |functions: &[Function], values, expected| {
        check_state(arena, functions, values, MAX_STATE_BYTES, expected);
    };
    let integers = [Value::Int(3), Value::Null, Value::Int(100)];
    check_slots(&[GroupField, CountRows, Sum, Max], &integers, "050003000000 050003000000 050067000000 050064000000");
    check_slots(&[Count, Avg, First], &integers, "050002000000 050002000000 050067000000 0700000200000306");
    let wide_integers = [Value::Int(-1), Value::Int(i32::MIN.into()), Value::Int(-1)];
    check_slots(&[Sum, Min], &wide_integers, "0900feffff7fffffffff 050000000080");
    let decimals = [parse_decimal(arena, "-1.50")];
    check_slots(&[Sum, Min], &decimals, "050203026aff 11 02084007ffffffffffff 0a052d312e3530");
    let mixed_numbers = [0.75.into(), Value::Int(1)];
    check_slots(&[Sum], &mixed_numbers, "07 03 000101 030103");
    let large_integers = [Value::Uint(u64::MAX)];
    check_slots(&[Sum], &large_integers, "0c 01 0009ffffffffffffffff00");
    let texts = ["a".into(), Value::Bytes(b"b")];
    check_slots(&[Min, Max], &texts, "020461 020562");
    let bool_and_date = [true.into(), Value::Date(0)];
    check_slots(&[Min, Max], &bool_and_date, "07 010474727565 02 10 030c800000000000000000000000 0e00");
    let containers = [Value::array(arena, []), Value::object(arena, [])];
    check_slots(&[Min, Max], &containers, "06 06025b5d 0f00 06 07027b7d 1000");
}

#[test]
fn logs_have_their_golden_bytes() {
    let (arena, functions) = (&Arena::new(), [CountDistinct, Collect, Percentile(0.5), Count]);
    let pending = "000132 010700000200000304 020c0080808080808080 80c00101 0000000c 050001000000 0a000000";
    check_state(arena, &functions, &[Value::Int(2)], MAX_STATE_BYTES, pending);
    let sorted =
        "000132 010700000200000304 010700000400000304 020c0080808080808080 80c00102 23001500 050002000000 0a000000";
    check_state(arena, &functions, &[Value::Int(2); 2], 70, sorted);
}

#[test]
fn rankings_and_distinct_values_have_their_golden_bytes() {
    let arena = &Arena::new();
    let top = Top(Ranking { limit: 2, descending_mask: 1, nulls_first_mask: 0, ties: Ties::Rank });
    let values = [[Value::Int(2), Value::Int(3)], ["a".into(), Value::Null]].map(|items| Value::array(arena, items));
    let format_order = |offset| format!("8000000000000000 80000000 800000000000000{offset} 00000000 00000000");
    let expected =
        format!("51 20 fb9effff {} 0100 26 fd3ffffffffffffffffe {} 020306 2a000000", format_order(2), format_order(1));
    check_state(arena, &[top], &values, MAX_STATE_BYTES, &expected);
    check_state(arena, &[CollectDistinct], &["a".into()], MAX_STATE_BYTES, "00020461 00000004 04000000");
}

#[test]
fn a_compacted_log_has_an_index() {
    let (aggregator, arena) = (Aggregator::new(vec![CountDistinct], MAX_STATE_BYTES), Arena::new());
    let (mut state, mut partial) = (Vec::new(), Vec::new());
    for key in [&b"b"[..], &[b'a'; 253]] {
        aggregator.encode_row(&[Value::Bytes(key)], RowOrder::default(), &arena, &mut partial).unwrap();
        aggregator.merge(&mut state, &partial).unwrap();
    }
    let expected = format!("00fd01{} 000162 00010000 830204830200 06000000", "61".repeat(253));
    assert_eq!(hex::encode(state), expected.replace(' ', ""));
}
