//! Examples of each function's result.

use catchment_aggregate::Function::{self, *};
use catchment_aggregate::{Aggregator, RowOrder};
use catchment_value::{Arena, Narrow, Time, Value};

use crate::{MAX_STATE_BYTES, format_results, merge_row, parse_decimal};

/// Checks the result and its type, with the rows in both directions.
#[track_caller]
fn check_result<'a>(arena: &'a Arena, function: Function, values: &[Value<'a>], expected: Value<'_>) {
    let aggregator = Aggregator::new(vec![function], MAX_STATE_BYTES);
    let mut rows: Vec<_> = values.iter().zip(0..).collect();
    for _ in 0..2 {
        let mut state = Vec::new();
        rows.iter().for_each(|(value, offset)| merge_row(&aggregator, &mut state, &[**value], *offset, arena).unwrap());
        assert_eq!(format_results(&aggregator, &state), [format!("{expected:?}")], "{function:?} of {values:?}");
        rows.reverse();
    }
}

#[test]
fn nulls_are_skipped() {
    let arena = &Arena::new();
    for values in [&[][..], &[Value::Null, Value::Nothing, Value::Delete]] {
        check_result(arena, CountRows, values, values.len().into());
        check_result(arena, Count, values, Value::Int(0));
        check_result(arena, CountDistinct, values, Value::Int(0));
        check_result(arena, Collect, values, Value::array(arena, []));
        check_result(arena, CollectDistinct, values, Value::array(arena, []));
        for function in [Sum, Min, Max, Avg, First, Last, Percentile(0.5), GroupField] {
            check_result(arena, function, values, Value::Null);
        }
    }
}

#[test]
fn integer_and_decimal_sums_are_exact() {
    let arena = &Arena::new();
    let (max, min) = (Value::Int(i64::MAX), Value::Int(i64::MIN));
    check_result(arena, Sum, &[max, max, min, min], Value::Int(-2));
    check_result(arena, Sum, &[max, max], Value::Uint(u64::MAX - 1));
    check_result(arena, Sum, &[min, min], Value::NumberText("-18446744073709551616"));
    let huge = Value::NumberText("170141183460469231731687303715884105727");
    check_result(arena, Sum, &[huge, Value::Int(1)], Value::NumberText("170141183460469231731687303715884105728"));
    let decimals = [parse_decimal(arena, "0.10"), parse_decimal(arena, "-1.2"), Value::Int(1)];
    check_result(arena, Sum, &decimals, parse_decimal(arena, "-0.10"));
    let decimals = [parse_decimal(arena, "0.10"), parse_decimal(arena, "-0.1")];
    check_result(arena, Sum, &decimals, parse_decimal(arena, "0.00"));
    let extremes = [parse_decimal(arena, "1e999"), parse_decimal(arena, "1e-1000")];
    check_result(arena, Sum, &extremes, Value::NumberText(&format!("1{0}.{0}1", "0".repeat(999))));
}

#[test]
fn many_integer_functions_merge_together() {
    let (aggregator, arena, mut state) = (Aggregator::new(vec![Sum; 40], MAX_STATE_BYTES), Arena::new(), Vec::new());
    for integer in [i32::MAX, 1, -5] {
        merge_row(&aggregator, &mut state, &[Value::Int(integer.into()); 40], 0, &arena).unwrap();
    }
    assert_eq!(format_results(&aggregator, &state), ["Int(2147483643)"; 40]);
}

#[test]
fn float_sums_are_rounded_once() {
    let arena = &Arena::new();
    let check_sum = |floats: &[f64], expected: f64| {
        check_result(arena, Sum, &floats.iter().copied().map(Value::Float).collect::<Vec<_>>(), expected.into());
    };
    check_sum(&[1e300, 5e-324, -1e300], 5e-324);
    check_sum(&[0.1; 10], 1.0);
    check_sum(&[f64::MAX, f64::MAX, -f64::MAX], f64::MAX);
    check_sum(&[f64::MAX, f64::MAX], f64::INFINITY);
    check_sum(&[1.0, f64::EPSILON / 2.0], 1.0);
    check_sum(&[1.0, f64::EPSILON / 2.0, 1e-300], 1.0 + f64::EPSILON);
    check_result(arena, Sum, &[Value::NumberText("0.1"), Value::NumberText("2e-1")], 0.3.into());
    check_result(arena, Sum, &[0.25.into(), parse_decimal(arena, "0.1"), Value::Int(1)], 1.35.into());
    check_result(arena, Avg, &[f64::MAX.into(); 3], f64::MAX.into());
    check_result(arena, Avg, &[Value::Int(1), Value::Null, Value::Int(2)], 1.5.into());
}

#[test]
fn min_and_max_follow_one_total_order() {
    let arena = &Arena::new();
    let ascending = [
        false.into(),
        true.into(),
        f64::NEG_INFINITY.into(),
        parse_decimal(arena, "-1e400"),
        Value::Int(-1),
        Value::Narrow(Narrow::Float(0.1)),
        Value::NumberText("0.10000000000000000001"),
        Value::Int(i64::MAX),
        Value::Float(9_223_372_036_854_775_808.0),
        Value::Uint((1 << 63) + 1),
        Value::Time(&Time { seconds: -1, nanos: 0, offset: 7_200, zone: "" }),
        Value::Date(0),
        Value::Time(&Time { seconds: 0, nanos: 1, offset: -7_200, zone: "" }),
        "".into(),
        Value::Bytes(b"10"),
        "9".into(),
        Value::array(arena, []),
        Value::object(arena, []),
    ];
    for (index, lesser) in ascending.iter().enumerate() {
        for greater in &ascending[index..] {
            check_result(arena, Min, &[*lesser, *greater], *lesser);
            check_result(arena, Max, &[*lesser, *greater], *greater);
        }
    }
}

#[test]
fn equal_keys_count_once_and_have_one_representative() {
    let arena = &Arena::new();
    let equal_keys = ["17".into(), 17.0.into(), Value::Int(17), parse_decimal(arena, "17.00")];
    check_result(arena, CountDistinct, &equal_keys, Value::Int(1));
    check_result(arena, CollectDistinct, &equal_keys, Value::array(arena, [Value::Int(17)]));
    let values = ["b".into(), "17".into(), Value::Int(17), true.into(), "b".into(), Value::Int(9)];
    check_result(arena, CollectDistinct, &values, Value::array(arena, [3, 5, 2, 0].map(|index| values[index])));
    check_result(arena, GroupField, &equal_keys, Value::Int(17));
    check_result(arena, CountDistinct, &["".into(), Value::Null], Value::Int(1));
}

#[test]
fn percentiles_interpolate() {
    let arena = &Arena::new();
    let values = [Value::Int(10), Value::Int(-2), 4.0.into(), Value::NumberText("4.0"), Value::Int(20)];
    for (fraction, expected) in [(0.0, -2.0), (0.125, 1.0), (0.3, 4.0), (0.625, 7.0), (1.0, 20.0)] {
        check_result(arena, Percentile(fraction), &values, expected.into());
    }
    check_result(arena, Percentile(0.5), &[f64::MIN.into(), f64::MAX.into()], 0.0.into());
}

#[test]
fn invalid_values_fail_in_their_row() {
    let arena = &Arena::new();
    for (function, value, expected) in [
        (Sum, "secret".into(), "expected a number, but got a string"),
        (Avg, f64::INFINITY.into(), "expected a finite number, but got NaN or infinity"),
        (Sum, Value::NumberText("1e5000"), "the number has more than 1,000 digits"),
        (Min, Value::NumberText("1e-5000"), "the number has more than 1,000 digits"),
        (Max, f64::NAN.into(), "NaN cannot be compared"),
        (Percentile(0.5), f64::NAN.into(), "expected a finite number, but got NaN or infinity"),
        (Percentile(0.5), true.into(), "expected a number, but got a bool"),
        (Percentile(0.5), Value::NumberText("1e400"), "the number is beyond the range of a 64-bit float"),
    ] {
        let aggregator = Aggregator::new(vec![Count, function], MAX_STATE_BYTES);
        let error = aggregator.encode_row(&[value, value], RowOrder::default(), arena, &mut Vec::new()).unwrap_err();
        assert_eq!((error.function_index, &*error.reason, error.is_limit), (Some(1), expected, false));
    }
}
