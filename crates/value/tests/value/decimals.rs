//! Decimals against integer arithmetic as a model, and against algebraic laws at widths beyond it.

use std::cmp::Ordering;

use catchment_value::{Arena, Decimal, DecimalError, Operation, Rounding, Value};
use proptest::prelude::*;

use crate::create_seeded_config;

/// The text of `unscaled × 10^-scale`.
fn format_model(unscaled: i128, scale: u32) -> String {
    let (sign, unit) = (if unscaled < 0 { "-" } else { "" }, 10_u128.pow(scale));
    let (integer, fraction) = (unscaled.unsigned_abs() / unit, unscaled.unsigned_abs() % unit);
    if scale == 0 { format!("{sign}{integer}") } else { format!("{sign}{integer}.{fraction:0>0$}", scale as usize) }
}

fn parse<'a>(arena: &'a Arena, text: &str) -> Decimal<'a> {
    Decimal::parse(arena, text).unwrap()
}

fn apply(left: &str, operation: Operation, right: &str) -> Result<String, DecimalError> {
    let arena = Arena::new();
    parse(&arena, left).apply(operation, parse(&arena, right), &arena).map(|result| result.as_str().to_owned())
}

fn compare(left: &str, right: &str) -> Ordering {
    let arena = Arena::new();
    Value::Decimal(parse(&arena, left)).compare_numbers(Value::Decimal(parse(&arena, right))).flatten().unwrap()
}

/// An unscaled integer and its scale. Zero, one and powers of ten are frequent, since the library treats them apart.
fn generate_model() -> impl Strategy<Value = (i128, u32)> {
    let unscaled = prop_oneof![-2..3_i64, -2_000..2_000_i64, any::<i64>(), (0..9_u32).prop_map(|n| 10_i64.pow(n))];
    (unscaled.prop_map(i128::from), 0..9_u32)
}

fn generate_wide_text() -> impl Strategy<Value = String> {
    "-?[1-9][0-9]{0,90}(\\.[0-9]{1,60})?|-?0\\.[0-9]{0,60}[1-9]"
}

proptest! {
    #![proptest_config(create_seeded_config(1_000))]

    #[test]
    fn arithmetic_and_order_agree_with_integers((a, a_scale) in generate_model(), (b, b_scale) in generate_model()) {
        let (left, right, scale) = (format_model(a, a_scale), format_model(b, b_scale), a_scale.max(b_scale));
        let (x, y) = (a * 10_i128.pow(scale - a_scale), b * 10_i128.pow(scale - b_scale));
        prop_assert_eq!(apply(&left, Operation::Add, &right), Ok(format_model(x + y, scale)));
        prop_assert_eq!(apply(&left, Operation::Subtract, &right), Ok(format_model(x - y, scale)));
        prop_assert_eq!(apply(&left, Operation::Multiply, &right), Ok(format_model(a * b, a_scale + b_scale)));
        let remainder = x.checked_rem(y).map(|remainder| format_model(remainder, scale));
        prop_assert_eq!(apply(&left, Operation::Remainder, &right), remainder.ok_or(DecimalError::DivisionByZero));
        prop_assert_eq!(compare(&left, &right), x.cmp(&y));
    }

    #[test]
    fn rounding_agrees_with_integers((unscaled, scale) in generate_model(), dropped_digits in 1..12_u32) {
        let arena = Arena::new();
        let (decimal, unit) = (parse(&arena, &format_model(unscaled, scale)), 10_i128.pow(dropped_digits));
        for (rounding, multiple) in [
            (Rounding::Down, unscaled / unit),
            (Rounding::Floor, unscaled.div_euclid(unit)),
            (Rounding::Ceiling, -(-unscaled).div_euclid(unit)),
            (Rounding::HalfUp, (unscaled + unscaled.signum() * unit / 2) / unit),
        ] {
            let expected = match scale.checked_sub(dropped_digits) {
                Some(scale) => format_model(multiple, scale),
                None => format_model(multiple * 10_i128.pow(dropped_digits - scale), 0),
            };
            let rounded = decimal.round(i64::from(scale) - i64::from(dropped_digits), rounding, &arena).unwrap();
            prop_assert_eq!(rounded.as_str(), expected, "{:?}", rounding);
        }
    }

    #[test]
    fn unscaled_bytes_agree_with_integers(unscaled in any::<i128>(), shift in 0..128_u32, scale in 0..30_u32) {
        let (arena, unscaled) = (Arena::new(), unscaled >> shift);
        let decimal = Decimal::from_unscaled_bytes(&arena, &unscaled.to_be_bytes(), scale as i32).unwrap();
        prop_assert_eq!(decimal.as_str(), format_model(unscaled, scale));
        let mut bytes = Vec::new();
        decimal.write_unscaled_bytes(scale as i32, None, &mut bytes).unwrap();
        let bit_count = 129 - if unscaled < 0 { unscaled.leading_ones() } else { unscaled.leading_zeros() };
        prop_assert_eq!(bytes, &unscaled.to_be_bytes()[16 - bit_count.div_ceil(8) as usize..]);
    }

    #[test]
    fn wide_decimals_round_trip_and_obey_inverse_laws(left in generate_wide_text(), right in generate_wide_text()) {
        let (arena, mut bytes) = (Arena::new(), Vec::new());
        let decimal = parse(&arena, &left);
        decimal.write_unscaled_bytes(decimal.scale(), None, &mut bytes).unwrap();
        prop_assert_eq!(Decimal::from_unscaled_bytes(&arena, &bytes, decimal.scale()).unwrap().as_str(), &left);
        for (operation, inverse) in [(Operation::Add, Operation::Subtract), (Operation::Multiply, Operation::Divide)] {
            let restored = apply(&apply(&left, operation, &right).unwrap(), inverse, &right).unwrap();
            prop_assert_eq!(compare(&restored, &left), Ordering::Equal);
        }
    }

    #[test]
    fn a_quotient_is_within_half_a_unit_of_its_38th_digit(left in generate_wide_text(), right in generate_wide_text()) {
        let quotient = apply(&left, Operation::Divide, &right).unwrap();
        let product = apply(&quotient, Operation::Multiply, &right).unwrap();
        let error = apply(&product, Operation::Subtract, &left).unwrap();
        let bound = apply(left.trim_start_matches('-'), Operation::Multiply, "5e-38").unwrap();
        prop_assert!(compare(error.trim_start_matches('-'), &bound).is_le(), "{}", quotient);
    }

    #[test]
    fn checking_bytes_agrees_with_converting_them(bytes in prop::collection::vec(any::<u8>(), 0..520), scale in -1_100..1_100) {
        let converted = Decimal::from_unscaled_bytes(&Arena::new(), &bytes, scale).map(drop);
        prop_assert_eq!(Decimal::check_unscaled_bytes(&bytes, scale), converted);
    }

    #[test]
    fn a_float_converts_to_a_decimal_and_back(float in prop::num::f64::NORMAL | prop::num::f64::SUBNORMAL) {
        prop_assert_eq!(Value::Float(float).to_decimal(&Arena::new()).unwrap().to_f64(), Some(float));
    }
}

#[test]
fn text_is_normalized_and_keeps_its_scale() {
    let arena = Arena::new();
    let cases =
        [("+.50", "0.50"), ("-0.00", "0.00"), ("007.", "7"), ("1.5e3", "1500"), ("-15E-3", "-0.015"), ("0e9", "0")];
    for (text, expected) in cases {
        assert_eq!(parse(&arena, text).as_str(), expected);
    }
    for text in ["", ".", "-", "1e", "e1", "1e+-1", "--1", "1_000", " 1", "1,5", "NaN", "0x10", "1.2.3", "١"] {
        assert_eq!(Decimal::parse(&arena, text).err(), Some(DecimalError::NotANumber), "{text}");
    }
}

#[test]
fn a_quotient_has_38_significant_digits_and_at_least_the_scale_of_the_dividend() {
    let divide = |left, right| apply(left, Operation::Divide, right).unwrap();
    assert_eq!([divide("10.00", "4"), divide("1", "8"), divide("100", "0.5")], ["2.50", "0.125", "200"]);
    assert_eq!(divide("0.00", "7"), "0.00");
    assert_eq!(divide("-2", "3"), format!("-0.{}7", "6".repeat(37)));
    assert_eq!(divide("1000", "3"), format!("333.{}", "3".repeat(35)));
    assert_eq!(divide("1e-5", "3e30"), format!("0.{}{}", "0".repeat(35), "3".repeat(38)));
    assert_eq!(divide("2e50", "3"), format!("{}7", "6".repeat(49)));
}

#[test]
fn more_than_1000_digits_overflow() {
    let (arena, nines) = (Arena::new(), "9".repeat(1_000));
    assert_eq!(apply(&nines, Operation::Subtract, &nines).as_deref(), Ok("0"));
    assert_eq!(apply(&nines, Operation::Add, "1"), Err(DecimalError::Overflow));
    assert_eq!(apply("1e-600", Operation::Multiply, "1e-600"), Err(DecimalError::Overflow));
    for text in ["1e1000", "1e-1001", "1e99999999999999999999", "0e-99999999999999999999"] {
        assert_eq!(Decimal::parse(&arena, text).err(), Some(DecimalError::Overflow), "{text}");
    }
    for scale in [i32::MIN, i32::MAX] {
        assert_eq!(Decimal::from_unscaled_bytes(&arena, &[1], scale).err(), Some(DecimalError::Overflow));
    }
    let two = parse(&arena, "2");
    assert_eq!(two.round(i64::MIN, Rounding::HalfUp, &arena).err(), Some(DecimalError::Overflow));
    assert_eq!(two.pow(4_000_000_000, &arena).err(), Some(DecimalError::Overflow));
}

#[test]
fn writing_bytes_never_rounds() {
    let write = |text, scale, precision| {
        let (arena, mut bytes) = (Arena::new(), Vec::new());
        parse(&arena, text).write_unscaled_bytes(scale, precision, &mut bytes).map(|()| bytes)
    };
    assert_eq!(write("-1.2800", 2, Some(3)), Ok(vec![0x80]));
    assert_eq!(write("1200", -2, None), Ok(vec![12]));
    assert_eq!(write("1.005", 2, None), Err(DecimalError::ScaleExceeded { scale: 2 }));
    assert_eq!(write("10", 2, Some(3)), Err(DecimalError::PrecisionExceeded { precision: 3, scale: 2 }));
}
