//! What a scalar without quotes stands for, as Go's YAML library reads it.

use std::sync::LazyLock;

use crate::stdlib::coercion::parse_integer;
use crate::stdlib::time::Layout;
use crate::{Arena, Number, Value};

static TIME_LAYOUTS: LazyLock<[Layout; 4]> = LazyLock::new(|| {
    ["2006-1-2T15:4:5Z07:00", "2006-1-2t15:4:5Z07:00", "2006-1-2 15:4:5", "2006-1-2"]
        .map(|layout| Layout::new(layout.as_bytes()))
});

pub(super) fn resolve<'a>(arena: &'a Arena, text: &'a str) -> Value<'a> {
    match text {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "true" | "True" | "TRUE" => true.into(),
        "false" | "False" | "FALSE" => false.into(),
        ".nan" | ".NaN" | ".NAN" => f64::NAN.into(),
        ".inf" | ".Inf" | ".INF" | "+.inf" | "+.Inf" | "+.INF" => f64::INFINITY.into(),
        "-.inf" | "-.Inf" | "-.INF" => f64::NEG_INFINITY.into(),
        _ if text.starts_with(|first: char| first.is_ascii_digit() || "+-.".contains(first)) => {
            let mut layouts = TIME_LAYOUTS.iter().filter(|_| text.as_bytes().get(4) == Some(&b'-'));
            match layouts.find_map(|layout| layout.parse(text.as_bytes()).ok()) {
                Some(time) => Value::Time(arena.bump().alloc(time)),
                None => parse_big_integer(arena, text).or_else(|| number(text).map(Value::from)).unwrap_or(text.into()),
            }
        }
        _ => text.into(),
    }
}

/// An octal integer is not one, although its digits may exceed 64 bits as a decimal.
fn parse_big_integer<'a>(arena: &'a Arena, text: &'a str) -> Option<Value<'a>> {
    let text: &'a str = if text.contains('_') { arena.bump().alloc_str(&text.replace('_', "")) } else { text };
    Value::parse_big_integer(arena, text).filter(|_| parse_integer(text).and_then(Number::from_i128).is_none())
}

fn number(text: &str) -> Option<Number> {
    if text.contains('_') {
        return number(&text.replace('_', ""));
    }
    let float = || text.parse().ok().filter(|float: &f64| float.is_finite()).map(Number::Float);
    parse_integer(text).and_then(Number::from_i128).or_else(float)
}
