//! Creating and rounding exact decimals.

use catchment_value::{Decimal, DecimalError, Fallible, Rounding};

use super::{Args, Call, Library, Outcome, Param};
use crate::{RuntimeError, Value};

const ROUNDING_MODES: &[(&str, Rounding)] = &[
    ("half_up", Rounding::HalfUp),
    ("half_even", Rounding::HalfEven),
    ("half_down", Rounding::HalfDown),
    ("up", Rounding::Up),
    ("down", Rounding::Down),
    ("ceiling", Rounding::Ceiling),
    ("floor", Rounding::Floor),
];

pub(super) fn declare(library: &mut Library) {
    library
        .method("decimal", "A number, or its text, as an exact [decimal](bloblang.md#decimals) with the same digits.")
        .example("root = this.price.decimal() * 3", r#"{"price":1.10}"#, "3.30")
        .example("root = this.price.decimal() + 0.2", r#"{"price":"0.1"}"#, "0.3")
        .folded()
        .run(|call| {
            let decimal = match call.target.as_bytes() {
                Some(text) => Decimal::parse(call.arena, &String::from_utf8_lossy(text)),
                None if call.target.is_number() => Decimal::from_number(call.arena, call.target),
                None => return Err(call.wrong_type("a number or a string", call.target)),
            };
            convert_result(call, decimal)
        });
    library
        .method(
            "parse_big_decimal",
            "The text of a decimal that Kafka Connect or Debezium stored as the bytes of a big-endian two's complement \
             integer. As in Bento the result is a string, which `decimal()` converts to a number.",
        )
        .param(Param::int("scale", "The number of digits after the point."))
        .example(
            r#"root.total = this.total.decode("base64").parse_big_decimal(scale: 2)"#,
            r#"{"total":"+DE="}"#,
            r#"{"total":"-19.99"}"#,
        )
        .example(
            r#"root.total = this.total.decode("base64").parse_big_decimal(2).decimal()"#,
            r#"{"total":"CfY="}"#,
            r#"{"total":25.50}"#,
        )
        .run_prepared(
            |args| match args.int(0) {
                scale @ 0.. => i32::try_from(scale).map_err(|_| convert_error(args, DecimalError::Overflow)),
                _ => Err(args.fail("`scale` must not be negative")),
            },
            |call, scale| match call.target_bytes()? {
                [] => Err(call.fail("a decimal has at least one byte")),
                bytes => Decimal::from_unscaled_bytes(call.arena, bytes, *scale)
                    .map(|decimal| Value::string(decimal.as_str()))
                    .map_err(|error| convert_error(call, error)),
            },
        );
}

/// `round`, with its optional arguments `scale` and `mode`.
pub(super) fn round_with_arguments<'a>(call: &Call<'_, 'a>) -> Outcome<'a> {
    let rounding = if call.has(1) { call.choice(1, ROUNDING_MODES)? } else { Rounding::HalfUp };
    round_target(call, if call.has(0) { call.int(0) } else { 0 }, rounding)
}

pub(super) fn round_target<'a>(call: &Call<'_, 'a>, scale: i64, rounding: Rounding) -> Outcome<'a> {
    convert_result(call, convert_number(call, call.target)?.round(scale, rounding, call.arena))
}

/// `number`, which may be of any numeric type, as a decimal.
pub(super) fn convert_number<'a>(args: &Args<'a>, number: Value<'a>) -> Fallible<'a, Decimal<'a>> {
    if !number.is_number() {
        return Err(args.wrong_type("a number", number));
    }
    Decimal::from_number(args.arena, number).map_err(|error| convert_error(args, error))
}

pub(super) fn convert_result<'a>(args: &Args<'a>, result: Result<Decimal<'a>, DecimalError>) -> Outcome<'a> {
    result.map(Value::Decimal).map_err(|error| convert_error(args, error))
}

pub(super) fn convert_error<'a>(args: &Args<'a>, error: DecimalError) -> RuntimeError<'a> {
    args.fail(&error.to_string())
}
