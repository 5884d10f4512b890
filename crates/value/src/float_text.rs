//! Formats floats with the shortest digits that round-trip, as Go does.

use std::io::Write;

/// Writes the shortest digits, with an exponent of at least two digits below 1e-4 and from 1e6.
pub(crate) fn write_float_as_text(float: f64, out: &mut Vec<u8>) {
    if float.is_nan() {
        out.extend_from_slice(b"NaN");
    } else if float.is_infinite() {
        out.extend_from_slice(if float > 0.0 { b"+Inf" } else { b"-Inf" });
    } else if float == 0.0 || (1e-4..1e6).contains(&float.abs()) {
        write_finite_float(float, out);
    } else {
        write_exponent_form(float, 2, out);
    }
}

/// Writes a finite float as JSON: the shortest digits, with an exponent below 1e-6 and from 1e21.
#[inline]
pub(crate) fn write_finite_float<F: zmij::Float + Into<f64> + Copy>(float: F, out: &mut Vec<u8>) {
    let size = float.into().abs();
    if size == 0.0 || (1e-4..1e12).contains(&size) {
        let mut buffer = zmij::Buffer::new();
        let digits = buffer.format_finite(float);
        out.extend_from_slice(digits.strip_suffix(".0").unwrap_or(digits).as_bytes());
    } else if (1e-6..1e21).contains(&size) {
        let (digits, exponent) = shortest_digits(float);
        out.extend((float.into() < 0.0).then_some(b'-'));
        out.extend_from_slice(insert_decimal_point(digits, exponent + 1).as_bytes());
    } else {
        write_exponent_form(float, 1, out);
    }
}

fn write_exponent_form<F: zmij::Float + Into<f64> + Copy>(float: F, exponent_digits: usize, out: &mut Vec<u8>) {
    let ((digits, exponent), width) = (shortest_digits(float), exponent_digits + 1);
    out.extend((float.into() < 0.0).then_some(b'-'));
    // Writing to a vector cannot fail.
    let _ = write!(out, "{}e{exponent:+0width$}", insert_decimal_point(digits, 1));
}

/// The fewest digits that tell a finite float, and the power of ten of the first. Of two that are equally near, Go takes
/// the even one, and the standard library does not.
pub fn shortest_digits(float: impl zmij::Float) -> (String, i32) {
    let mut buffer = zmij::Buffer::new();
    let text = buffer.format_finite(float).trim_start_matches('-');
    let (text, exponent) = text.split_once('e').unwrap_or((text, "0"));
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let digits = [whole, fraction].concat();
    let Some(first) = digits.find(|digit| digit != '0') else { return ("0".to_owned(), 0) };
    let exponent = exponent.parse().unwrap_or(0) + whole.len() as i32 - 1 - first as i32;
    (digits.trim_matches('0').to_owned(), exponent)
}

/// `digits` with `whole` of them before the point, and the zeros that this takes on either side.
pub fn insert_decimal_point(mut digits: String, whole: i32) -> String {
    match usize::try_from(whole) {
        Ok(0) | Err(_) => return format!("0.{}{digits}", "0".repeat(whole.unsigned_abs() as usize)),
        Ok(whole) if whole < digits.len() => digits.insert(whole, '.'),
        Ok(whole) => digits += &"0".repeat(whole - digits.len()),
    }
    digits
}

/// The `f64` that has the shortest digits of `float`, so that 0.1 stays 0.1. Casting it to `f32` gives `float` again.
pub fn widen_float(float: f32) -> f64 {
    let parsed = zmij::Buffer::new().format(float).parse::<f64>().ok();
    // Rounding twice changes a few values, such as 7.038531e-26. Those and NaN keep their binary value.
    parsed.filter(|wide| *wide as f32 == float).unwrap_or(float.into())
}
