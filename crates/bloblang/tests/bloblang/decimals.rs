//! Decimals and dates in operators and methods.

use crate::{check, fails};

const WIDE: &str = "123456789012345678901234567890123456.78";

/// Checks `expression`, in which `$price` is the decimal 25.50, `$wide` is [`WIDE`] and `$day` is 2013-01-05.
#[track_caller]
fn check_expression(expression: &str, expected: &str) {
    check(&create_mapping(expression), &create_input(), &format!("[{expected}]"));
}

#[track_caller]
fn check_error(expression: &str, reason: &str) {
    fails(&create_mapping(expression), &create_input(), reason);
}

fn create_mapping(expression: &str) -> String {
    format!(
        "let price = this.price.decimal()\nlet wide = this.wide.decimal()\nlet day = this.day.date()\nroot = [{expression}]"
    )
}

fn create_input() -> String {
    format!(r#"{{"price":25.50,"wide":{WIDE},"rate":0.070,"big":18446744073709551617,"day":"2013-01-05"}}"#)
}

#[test]
fn arithmetic_with_any_number_is_exact() {
    check_expression("$price * 3, 3 - $price, -$price, $price % 2, $price / 4", "76.50,-22.50,-25.50,1.50,6.375");
    check_expression("$price * 1.19, $price * 1.10, $price * this.rate", "30.3450,28.0500,1.78500");
    check_expression(
        "$wide + 0.01, this.big + $price",
        "123456789012345678901234567890123456.79,18446744073709551642.50",
    );
    check_expression("2.int32() + $price, $price + 0.1.float32()", "27.50,25.60");
    check_error("$price / 0.0", "the divisor is zero");
    check_error("$wide.pow(20) * $wide.pow(20)", "overflows the limit of 1,000 digits");
    check_error(r#"$price + "inf".number()"#, "not a finite decimal number");
    check_error(r#"$price + "1""#, "cannot add a number ($price) and a string");
}

#[test]
fn literals_are_exact_beside_a_decimal_and_floats_elsewhere() {
    check_expression("$price * (1 - 0.07), 1 - 0.07", "23.7150,0.9299999999999999");
    check_expression(&format!("$wide == {WIDE}, -{WIDE} == -$wide, {WIDE}.decimal()"), &format!("true,true,{WIDE}"));
    check_expression("this.price * this.rate", "1.7850000000000001");
}

#[test]
fn comparison_ignores_the_scale_and_never_rounds() {
    check_expression(
        "$price == 25.5, 25.5 == $price, $price != 25, $price < 26, $price == this.price",
        "true,true,true,true,true",
    );
    check_expression("$wide + 0.01 > $wide, $wide + 0.01 == this.wide, $wide > this.big", "true,false,true");
    check_expression(r#"$price == "25.50", [25.5].contains($price), {"a":$price} == {"a":25.5}"#, "false,true,true");
    check_expression(
        r#"$price < "inf".number(), $price == "nan".number(), match $price { 25.5 => 1 }"#,
        "true,false,1",
    );
}

#[test]
fn numeric_methods_return_decimals() {
    check_expression("$price.round(), $price.floor(), (-$price).ceil(), (-$price).abs()", "26,25,-25,25.50");
    check_expression(r#"$price.round(1), $price.round(-1), $price.round(mode: "half_down")"#, "25.5,30,25");
    check_expression("($wide * 100).round() / 100, $wide.number()", &format!("{WIDE},{WIDE}"));
    check_expression("$price.pow(2), 2.decimal().pow(-2), 81.decimal().pow(0.5)", "650.2500,0.25,9");
    check_expression(
        "[0.1, 0.2, $price].sum(), [this.big, $price].max(), [30, $price].min()",
        "25.80,18446744073709551617,25.50",
    );
    check_error(r#"[$price, "1"].sum()"#, "expected a number, got a string");
    check_error(r#"$price.round(2, "nearest")"#, "`mode` must be one of half_up");
}

#[test]
fn sorting_and_uniqueness_are_exact() {
    check_expression(
        "[$wide + 0.01, $wide, 26, $price].sort().map_each(n -> n - $wide > 0)",
        "[false,false,false,true]",
    );
    check_expression("[$price, 25.5, $price.round(4), 2, 2.round(2), $wide, $wide + 0.01].unique().length()", "4");
}

#[test]
fn conversions_keep_the_digits_or_fail() {
    check_expression(
        "$price.type(), $price.string(), $price.bool(), $price.float64()",
        r#""number","25.50",true,25.5"#,
    );
    check_expression(r#"($price * 2).int64(), "abc".slice(1.decimal()), 12.decimal().bitwise_and(10)"#, r#"51,"bc",8"#);
    check_expression(
        r#""%v %.1f %08.3f %d %x".format($price, $wide, -$price, $wide.floor(), $price * 2)"#,
        r#""25.50 123456789012345678901234567890123456.8 -025.500 123456789012345678901234567890123456 33""#,
    );
    check_expression(r#"{"a":$price,"b":$day}.format_yaml().string()"#, r#""a: 25.50\nb: 2013-01-05\n""#);
    check_expression(r#""-0.000000001".decimal().ts_tz("UTC")"#, r#""1969-12-31T23:59:59.999999999Z""#);
    check_expression(r#"$price.json_schema("""{"type":"number","maximum":26}""")"#, "25.50");
    check_error("$price.int64()", "has a fraction");
    check_error("$wide.floor().int64()", "does not fit");
    check_error(r#""%e".format($price)"#, "%e cannot take this decimal");
    check_error(r#"this.day.decimal()"#, "not a finite decimal number");
}

#[test]
fn parse_big_decimal_reads_any_width() {
    let parse = |hex: &str, scale: i32| format!(r#""{hex}".decode("hex").parse_big_decimal({scale})"#);
    check_expression(&parse("ff", 2), r#""-0.01""#);
    check_expression(
        &parse(&format!("80{}", "00".repeat(19)), 10),
        r#""-73075081866545145910184241635814150982.7966271488""#,
    );
    check_error(&parse("", 2), "at least one byte");
}

#[test]
fn a_date_is_its_start_in_utc() {
    check_expression(
        "$day, $day.type(), $day.ts_unix(), $day.string()",
        r#""2013-01-05","date",1357344000,"2013-01-05""#,
    );
    check_expression(r#"$day.ts_add_iso8601("P1M").date(), $day.ts_format("Mon MST")"#, r#""2013-02-05","Sat UTC""#);
    check_expression(r#"$day == "2013-01-05", "2013-01-04T23:00:00-05:00" > $day, $day == "x""#, "true,true,false");
    check_expression(
        r#"$day == 1357344000.timestamp(), [$day, 0.date()].sort()"#,
        r#"true,["1970-01-01","2013-01-05"]"#,
    );
    check_error("$day < 1", "cannot compare a date ($day) with a number");
}

#[test]
fn a_timestamp_compares_with_text_as_an_instant() {
    let time = r#""2024-01-01T00:00:00.5Z".timestamp()"#;
    check_expression(&format!(r#"{time} > "2024-01-01T00:00:00Z", "2024-01-01T01:00:00+02:00" < {time}"#), "true,true");
    check_expression(&format!(r#"{time} == "2024-01-01T02:00:00.500+02:00", {time} == "x""#), "true,false");
}

#[test]
fn literals_in_a_branch_are_exact_beside_a_decimal() {
    let branches = [
        "if this.rate > 0 { 1 - 0.07 } else { 1 }",
        "(1 - if this.rate < 0 { 0 } else { 0.07 })",
        "match this.price { 0 => 1, _ => if this > 0 { 1 - 0.07 } }",
        "(this.absent | (1 - 0.07))",
    ];
    for branch in branches {
        check_expression(&format!("$price * {branch}, ({branch}) == 0.93.decimal()"), "23.7150,true");
        check_expression(&format!("1 * {branch}"), "0.9299999999999999");
    }
}
