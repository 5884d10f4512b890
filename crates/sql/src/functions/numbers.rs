//! Functions of numbers. An integer or a decimal stays exact, and a result that JSON cannot hold is a failure.

use catchment_value::{Arena, Decimal, DecimalError, Number, Operation, Rounding, Value};

use super::operators::Arithmetic;
use super::{Answer, Builtin, Failed, expected, strict};

pub(crate) const DIVISION_BY_ZERO: &str = "division by zero";
pub(super) const OUT_OF_RANGE: &str = "a number is out of range; CAST(… AS double) rounds an integer beyond 64 bits";

pub(super) static FUNCTIONS: &[Builtin] = &[
    strict(&["ROUND"], 1..=2, |args, arena| round(args, f64::round, Rounding::HalfUp, arena)),
    strict(&["TRUNC", "TRUNCATE"], 1..=2, |args, arena| round(args, f64::trunc, Rounding::Down, arena)),
    strict(&["FLOOR"], 1..=1, |args, arena| round(args, f64::floor, Rounding::Floor, arena)),
    strict(&["CEIL", "CEILING"], 1..=1, |args, arena| round(args, f64::ceil, Rounding::Ceiling, arena)),
    strict(&["ABS"], 1..=1, |args, arena| {
        if let Value::Decimal(decimal) = args[0] {
            return Ok(Value::Decimal(decimal.abs()));
        }
        let number = number(args[0], arena)?;
        number.integer().map_or_else(|| float(number.to_f64().abs()), |whole| integer(whole.abs()))
    }),
    strict(&["SIGN"], 1..=1, |args, arena| {
        let order = args[0].compare_numbers(Value::Int(0)).map_or_else(|| number(args[0], arena).map(|_| None), Ok)?;
        Ok(Value::Int(order.map_or(0, |order| order as i64)))
    }),
    strict(&["MOD"], 2..=2, |args, arena| Arithmetic::Remainder.apply(args[0], args[1], arena)),
    strict(&["DIV"], 2..=2, |args, arena| {
        if args.iter().all(|value| value.is_number()) && args.iter().any(|value| value.is_decimal()) {
            return convert_decimal_result(divide_truncating(args[0], args[1], arena), arena);
        }
        integer(i128::from(whole(args[0], arena)?).checked_div(whole(args[1], arena)?.into()).ok_or(DIVISION_BY_ZERO)?)
    }),
    strict(&["POWER", "POW"], 2..=2, |args, arena| match (args[0], args[1].as_i64()) {
        (Value::Decimal(base), Some(exponent)) => convert_decimal_result(base.pow(exponent, arena), arena),
        (base, Some(exponent)) if args[1].is_decimal() => {
            convert_result(number(base, arena)?.checked_pow(Number::Int(exponent)))
        }
        (base, _) if base.is_decimal() || args[1].is_decimal() => float(real(base, arena)?.powf(real(args[1], arena)?)),
        (base, _) => convert_result(number(base, arena)?.checked_pow(number(args[1], arena)?)),
    }),
    strict(&["SQRT"], 1..=1, |args, arena| float(real(args[0], arena)?.sqrt())),
    strict(&["EXP"], 1..=1, |args, arena| float(real(args[0], arena)?.exp())),
    strict(&["LN"], 1..=1, |args, arena| float(real(args[0], arena)?.ln())),
    strict(&["LOG10"], 1..=1, |args, arena| float(real(args[0], arena)?.log10())),
    strict(&["LOG2"], 1..=1, |args, arena| float(real(args[0], arena)?.log2())),
    strict(&["LOG"], 1..=2, |args, arena| match *args {
        [base, value] => match real(base, arena)? {
            // A quotient of logarithms is inexact even for a power of the base.
            2.0 => float(real(value, arena)?.log2()),
            10.0 => float(real(value, arena)?.log10()),
            ..=0.0 => Err("the base must be positive"),
            base => float(real(value, arena)?.log(base)),
        },
        _ => float(real(args[0], arena)?.ln()),
    }),
    strict(&["CBRT"], 1..=1, |args, arena| float(real(args[0], arena)?.cbrt())),
    strict(&["E"], 0..=0, |_, _| float(std::f64::consts::E)),
    strict(&["RAND", "RANDOM"], 0..=0, |_, _| float(rand::random())),
    strict(&["RAND_INTEGER"], 1..=1, |args, arena| match whole(args[0], arena)? {
        bound @ 1.. => Ok(Value::Int(rand::random_range(0..bound))),
        _ => Err("the bound must be positive"),
    }),
];

pub(crate) fn integer<'a>(value: i128) -> Answer<'a> {
    Number::from_i128(value).map(Value::from).ok_or("the result does not fit in 64 bits")
}

#[inline]
pub(crate) fn float<'a>(value: f64) -> Answer<'a> {
    // Adding zero turns -0, which SQL does not show, into 0.
    if value.is_finite() { Ok(Value::Float(value + 0.0)) } else { Err("the result is not a finite number") }
}

/// `None` stands for a result that would round an integer.
#[inline]
pub(super) fn convert_result<'a>(result: Option<Number>) -> Answer<'a> {
    match result.ok_or("the result has no exact 64-bit form; use CAST(… AS double) to allow rounding")? {
        Number::Float(value) => float(value),
        integer => Ok(integer.into()),
    }
}

pub(super) fn convert_decimal_result<'a>(result: Result<Decimal<'a>, DecimalError>, arena: &'a Arena) -> Answer<'a> {
    result.map(Value::Decimal).map_err(|error| match error {
        DecimalError::DivisionByZero => DIVISION_BY_ZERO,
        _ => arena.join(&[&error.to_string()]),
    })
}

/// Subtracts the remainder first, since a rounded quotient may reach the next integer.
fn divide_truncating<'a>(
    dividend: Value<'a>,
    divisor: Value<'a>,
    arena: &'a Arena,
) -> Result<Decimal<'a>, DecimalError> {
    let (dividend, divisor) = (Decimal::from_number(arena, dividend)?, Decimal::from_number(arena, divisor)?);
    let multiple = dividend.apply(Operation::Subtract, dividend.apply(Operation::Remainder, divisor, arena)?, arena)?;
    Ok(multiple.apply(Operation::Divide, divisor, arena)?.normalize())
}

#[inline]
pub(super) fn number<'a>(value: Value<'a>, arena: &'a Arena) -> Result<Number, Failed<'a>> {
    value
        .as_number_or_whole_float()
        .ok_or_else(|| if value.is_number() { OUT_OF_RANGE } else { expected("a number", value, arena) })
}

pub(super) fn real<'a>(value: Value<'a>, arena: &'a Arena) -> Result<f64, Failed<'a>> {
    value.as_f64().map_or_else(|| number(value, arena).map(Number::to_f64), Ok)
}

#[inline]
pub(super) fn whole<'a>(value: Value<'a>, arena: &'a Arena) -> Result<i64, Failed<'a>> {
    if let Value::Int(integer) = value {
        return Ok(integer);
    }
    if !value.is_decimal() {
        number(value, arena)?;
    }
    value.as_i64().ok_or("expected a whole number of at most 64 bits")
}

#[inline(always)]
fn round<'a>(args: &[Value<'a>], to_whole: fn(f64) -> f64, rounding: Rounding, arena: &'a Arena) -> Answer<'a> {
    let read_digits = || args.get(1).map_or(Ok(0), |digits| whole(*digits, arena));
    if let Value::Decimal(decimal) = args[0] {
        return convert_decimal_result(decimal.round(read_digits()?, rounding, arena), arena);
    }
    let number = number(args[0], arena)?;
    let digits = read_digits()?.clamp(-400, 400);
    let rounded = match (number, number.integer()) {
        (Number::Float(value), _) if digits == 0 => to_whole(value),
        (_, Some(_)) if digits >= 0 => return Ok(number.into()),
        (_, Some(value)) => {
            let unit = 10_i128.pow(digits.unsigned_abs().min(30) as u32);
            // Only whether the rest reaches a half matters, and a float could blur that.
            let rest = if (value % unit).abs() * 2 >= unit { 0.5 } else { 0.0 };
            return integer((value / unit + to_whole(rest) as i128 * value.signum()) * unit);
        }
        _ => round_float(number.to_f64(), digits, to_whole),
    };
    if digits <= 0 && rounded.abs() < 1e15 { Ok(Value::Int(rounded as i64)) } else { float(rounded) }
}

/// Moves the point in the decimal digits, since multiplying would round 1.005 down.
fn round_float(value: f64, digits: i64, to_whole: fn(f64) -> f64) -> f64 {
    let shifted = |value: f64, by: i64| format!("{value}e{by}").parse().ok().filter(|moved: &f64| moved.is_finite());
    let scaled = shifted(value, digits).filter(|scaled| scaled.abs() < 1e16);
    scaled.and_then(|scaled| shifted(to_whole(scaled), -digits)).unwrap_or(value)
}
