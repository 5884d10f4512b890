//! Rounding, powers, bits and totals.

use std::cmp::Ordering;

use super::decimals::{convert_error, convert_number, convert_result, round_target, round_with_arguments};
use super::{Call, Library, Outcome, Param};
use crate::{Array, Number, RuntimeError, Value};
use catchment_value::{Decimal, DecimalError, Fallible, Operation, Rounding};

const INEXACT: &str = "the result has no exact 64-bit form; use float64() to allow rounding";

pub(super) fn declare(library: &mut Library) {
    library.section("Numbers");
    library
        .method("abs", "The number without its sign.")
        .example("root = this.delay.abs()", r#"{"delay":-4}"#, "4")
        .run(abs);
    library
        .method("round", "The nearest integer. A half goes away from zero. With an argument, the result is a decimal.")
        .param(Param::int("scale", "The number of digits after the point. -2 rounds to hundreds.").optional())
        .param(
            Param::string(
                "mode",
                "`half_up` (the default), `half_even`, `half_down`, `up` (away from zero), `down`, `ceiling` or `floor`.",
            )
            .optional(),
        )
        .example("root = this.map_each(n -> n.round())", "[2.4,2.5,-2.5]", "[2,3,-3]")
        .example("root = this.map_each(n -> n.round(2))", "[2.675,3]", "[2.68,3.00]")
        .example(r#"root = this.map_each(n -> n.round(1, "half_even"))"#, "[0.25,0.35]", "[0.2,0.4]")
        .run(|call| if call.has_values() { round_with_arguments(call) } else { round_to_integer(call, round, Rounding::HalfUp) });
    library
        .method("floor", "The greatest integer that is not above the number.")
        .example("root = this.map_each(n -> n.floor())", "[2.7,-2.1]", "[2,-3]")
        .run(|call| round_to_integer(call, f64::floor, Rounding::Floor));
    library
        .method("ceil", "The least integer that is not below the number.")
        .example("root = this.map_each(n -> n.ceil())", "[2.1,-2.7]", "[3,-2]")
        .run(|call| round_to_integer(call, f64::ceil, Rounding::Ceiling));
    library
        .method("log", "The natural logarithm.")
        .example("root = this.log().round()", "20", "3")
        .run(|call| Ok(plain_number(call)?.to_f64().ln().into()));
    library
        .method("log10", "The logarithm to base 10.")
        .example("root = this.log10()", "1000", "3")
        .run(|call| Ok(plain_number(call)?.to_f64().log10().into()));
    library
        .method(
            "pow",
            "The number raised to a power. A natural power of an integer is exact, and fails beyond 64 bits.",
        )
        .param(Param::float("exponent", "The power."))
        .example("root = this.pow(0.5)", "81", "9")
        .run(pow);
    let mut of_angle = |name, description, example, output, function: fn(f64) -> f64| {
        let draft = library.method(name, description).example(example, "30", output);
        draft.run(move |call| Ok(function(target_float(call)?).into()));
    };
    of_angle(
        "sin",
        "The sine of an angle in radians.",
        "root = ((this * pi() / 180).sin() * 100).round()",
        "50",
        f64::sin,
    );
    of_angle(
        "cos",
        "The cosine of an angle in radians.",
        "root = ((this * pi() / 180).cos() * 100).round()",
        "87",
        f64::cos,
    );
    of_angle(
        "tan",
        "The tangent of an angle in radians.",
        "root = ((this * pi() / 180).tan() * 100).round()",
        "58",
        f64::tan,
    );
    let mut bitwise = |name, description, example, output, combine: fn(i64, i64) -> i64| {
        let draft = library.method(name, description).param(Param::int("value", "The other integer."));
        draft.example(example, "12", output).run(move |call| {
            let bits =
                if call.target.is_decimal() { call.target.as_truncated() } else { call.target_number()?.truncated() };
            let bits = bits.and_then(|bits| i64::try_from(bits).ok());
            Ok(combine(bits.ok_or_else(|| call.fail("the number does not fit a 64-bit integer"))?, call.int(0)).into())
        });
    };
    bitwise("bitwise_and", "The bits that both integers have.", "root = this.bitwise_and(10)", "8", |a, b| a & b);
    bitwise("bitwise_or", "The bits that either integer has.", "root = this.bitwise_or(10)", "14", |a, b| a | b);
    bitwise("bitwise_xor", "The bits that just one integer has.", "root = this.bitwise_xor(10)", "6", |a, b| a ^ b);
    library
        .method("min", "The least number of an array, which must not be empty.")
        .example("root = this.min()", "[3,-1.5,8]", "-1.5")
        .run(|call| find_extreme(call, Ordering::Less));
    library
        .method("max", "The greatest number of an array, which must not be empty.")
        .example("root = this.max()", "[3,-1.5,8]", "8")
        .run(|call| find_extreme(call, Ordering::Greater));
    library
        .method("sum", "The total of an array of numbers: a float, except for an integer that a float would round. If any is a decimal, so is the total.")
        .example("root = this.sum()", "[3,-1.5,8]", "9.5")
        .example("root = this.sum()", "[9007199254740992,1]", "9007199254740993")
        .run(sum);
}

fn abs<'a>(call: &mut Call<'_, 'a>) -> Outcome<'a> {
    if let Value::Decimal(decimal) = call.target {
        return Ok(Value::Decimal(decimal.abs()));
    }
    match call.target_number()? {
        Number::Int(integer) => integer.checked_abs().map(Value::Int).ok_or_else(|| call.fail("the result overflows")),
        Number::Float(float) => Ok(float.abs().into()),
        Number::Uint(large) if i64::try_from(large).is_err() => Ok(large.into()),
        Number::Uint(_) => Err(call.fail("an unsigned cast cannot come first; it has no sign to remove")),
    }
}

fn pow<'a>(call: &mut Call<'_, 'a>) -> Outcome<'a> {
    let base = match (call.target, call.value(0).as_i64()) {
        (Value::Decimal(decimal), Some(exponent)) => return convert_result(call, decimal.pow(exponent, call.arena)),
        (Value::Decimal(_), None) => Number::Float(target_float(call)?),
        _ => call.number(call.target.with_signed_zero())?,
    };
    let power = base.checked_pow(Number::Float(call.float(0)));
    Ok(power.map_or_else(|| Number::Float(base.to_f64().powf(call.float(0))), Number::float_unless_inexact).into())
}

fn target_float<'a>(call: &Call<'_, 'a>) -> Fallible<'a, f64> {
    match call.target {
        Value::Decimal(decimal) => decimal.to_f64().ok_or_else(|| call.fail("the number is too large for a float")),
        target => call.number(target.with_signed_zero()).map(Number::to_f64),
    }
}

/// The target, which as in Benthos may not be the result of a narrow cast.
#[inline]
fn plain_number<'a>(call: &Call<'_, 'a>) -> Fallible<'a, Number> {
    match call.target {
        Value::Narrow(_) => Err(call.fail("a narrow cast cannot come first; use int64() or float64()")),
        Value::Decimal(_) => target_float(call).map(Number::Float),
        target => target.as_number_or_whole_float().map_or_else(|| call.target_number(), Ok),
    }
}

#[inline]
fn round_to_integer<'a>(call: &Call<'_, 'a>, round: impl Fn(f64) -> f64, rounding: Rounding) -> Outcome<'a> {
    if call.target.is_decimal() {
        return round_target(call, 0, rounding);
    }
    Ok(match plain_number(call)? {
        Number::Float(float) => match round(float) {
            whole if (i64::MIN as f64..i64::MAX as f64).contains(&whole) => Value::Int(whole as i64),
            huge => Value::Float(huge),
        },
        integer => integer.into(),
    })
}

/// Like `f64::round`, which is a library call on baseline x86-64.
#[inline]
fn round(float: f64) -> f64 {
    const JUST_BELOW_HALF: f64 = 0.5_f64.next_down();
    if float.abs() < 1e15 { (float + JUST_BELOW_HALF.copysign(float)) as i64 as f64 } else { float.round() }
}

fn find_extreme<'a>(call: &Call<'_, 'a>, order: Ordering) -> Outcome<'a> {
    let array = call.target_array()?;
    call.arena.charge_steps(array.len())?;
    let read_number = |item: Value<'a>| call.number(item.with_signed_zero());
    let first = read_number(array.get(0).ok_or_else(|| call.fail("the array is empty"))?);
    let extreme = first.and_then(|first| {
        array.iter().skip(1).try_fold(first, |extreme, item| {
            read_number(item).map(|number| if number.compare(extreme) == Some(order) { number } else { extreme })
        })
    });
    extreme.map(|number| number.float_unless_inexact().into()).or_else(|error| {
        reduce_decimals(call, array, error, |extreme, item| {
            let is_beyond = Value::Decimal(item).compare_numbers(Value::Decimal(extreme)) == Some(Some(order));
            Ok(if is_beyond { item } else { extreme })
        })
    })
}

fn sum<'a>(call: &mut Call<'_, 'a>) -> Outcome<'a> {
    if call.target.as_number().is_some() || call.target.is_decimal() {
        return Ok(call.target);
    }
    let array = call.target_array()?;
    call.arena.charge_steps(array.len())?;
    let mut items = array.iter().map(|item| call.number(item));
    let total = items.try_fold(Number::Int(0), |total, item| {
        let item = item?;
        let sum = match (total.integer(), item.integer()) {
            (Some(total), Some(item)) => Number::from_i128(total + item),
            _ => total.apply_as_float(Operation::Add, item),
        };
        sum.ok_or_else(|| call.fail(INEXACT))
    });
    total.map(|total| total.float_unless_inexact().into()).or_else(|error| {
        reduce_decimals(call, array, error, |total, item| total.apply(Operation::Add, item, call.arena))
    })
}

/// Reduces `array` exactly if it has a decimal. Otherwise it returns `error`, from the reduction as integers and floats.
///
/// That reduction comes first and fails at a decimal, so an array without one is traversed only once.
#[cold]
fn reduce_decimals<'a>(
    call: &Call<'_, 'a>,
    array: Array<'a>,
    error: RuntimeError<'a>,
    combine: impl Fn(Decimal<'a>, Decimal<'a>) -> Result<Decimal<'a>, DecimalError>,
) -> Outcome<'a> {
    if !array.iter().any(Value::is_decimal) {
        return Err(error);
    }
    let mut items = array.iter().map(|item| call.arena.charge_steps(1).and_then(|()| convert_number(call, item)));
    let first = items.next().ok_or(error)??;
    let result =
        items.try_fold(first, |result, item| combine(result, item?).map_err(|error| convert_error(call, error)));
    result.map(Value::Decimal)
}
