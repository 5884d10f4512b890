//! Arithmetic on large integers gives the exact value or an error.

use crate::{check, fails};

const BIG: &str = "18446744073709551617";
/// The least integer that a float rounds.
const WIDE: &str = "9007199254740993";

#[test]
fn arithmetic_on_an_integer_beyond_64_bits_fails() {
    let operations = ["* 1", "% 10", "+ 0", "- 1", "/ 1", "* 1.0"].map(|operation| format!("this {operation}"));
    let calls = ["-this", "this.abs()", "this.round()", "this.floor()", "this.pow(1)", "[this].sum()", "[this].max()"];
    for expression in operations.iter().map(String::as_str).chain(calls).chain(["this.string().number() * 1"]) {
        for input in [BIG, "-9223372036854775809"] {
            fails(&format!("root = {expression}"), input, "out of range");
        }
    }
    check("root = this.float64() * 1", BIG, "18446744073709552000");
}

#[test]
fn an_integer_beyond_64_bits_keeps_its_digits_and_compares_exactly() {
    for expression in
        ["json()", "content().parse_json()", "content().parse_yaml()", "this.number()", "this.string().number()"]
    {
        check(&format!("root = {expression}"), BIG, BIG);
    }
    let numbers = "[18446744073709551617,18446744073709551616,18446744073709551615,-18446744073709551617,1.5]";
    check(
        "root = [this.0 == this.1, this.0 > this.1, this.1 > this.2, this.3 < this.4]",
        numbers,
        "[false,true,true,true]",
    );
    let sorted = "[-18446744073709551617,1.5,18446744073709551615,18446744073709551616,18446744073709551617]";
    check("root = this.concat(this).sort().unique()", numbers, sorted);
}

#[test]
fn a_whole_result_of_integers_stays_exact() {
    for expression in ["this / 1", "this * 2 / 2", "[this, 0.0].sum()", "this.pow(1)"] {
        check(&format!("root = {expression}"), WIDE, WIDE);
    }
    check("root = this.pow(40)", "3", "12157665459056928801");
    fails("root = [this, 0.5].sum()", WIDE, "float64()");
    fails("root = [this, this].sum()", "18446744073709551615", "float64()");
}

#[test]
fn a_float_operand_gives_a_float_as_in_benthos() {
    for expression in ["this * 1.0", "this + 0.0", "this + 0.5"] {
        check(&format!("root = {expression}"), WIDE, "9007199254740992");
    }
    check("root = [this - 9007199254740992.0, this == 9007199254740992.0]", WIDE, "[0,true]");
    check("root = [(this * 9 + 1) / 3, 2.pow(100)]", WIDE, "[27021597764222980,1.2676506002282294e+30]");
}

#[test]
fn ordinary_float_results_remain() {
    check("root = this / 1000000000", "1700000000500000001", "1700000000.5");
    check("root = [this * this, 10.0.pow(30), 2.pow(-1)]", "1e10", "[100000000000000000000,1e+30,0.5]");
}

#[test]
fn an_integer_with_the_digits_of_a_float_is_accepted_where_the_result_is_a_float() {
    let floats = r#"{"v":150000000000000000000,"w":22000000000000000}"#;
    check("root = [this.v / 2, this.w * 0.9]", floats, "[75000000000000000000,19800000000000000]");
    check("root = [0.5 * this.v, this.v.round()]", floats, "[75000000000000000000,150000000000000000000]");
    for expression in ["this.v + 1", "this.v % 7", "this.v % 7.0"] {
        fails(&format!("root = {expression}"), floats, "out of range");
    }
}

#[test]
fn a_plus_sign_and_leading_zeros_do_not_change_a_big_integer() {
    for (prefix, sign) in [("0", ""), ("+", ""), ("-00", "-")] {
        let input = format!(r#""{prefix}{BIG}""#);
        let expected = format!("[{sign}{BIG},{sign}{BIG},{sign}18446744073709552000]");
        check("root = [this.number(0), this.parse_yaml(), this.float64()]", &input, &expected);
    }
}
