//! Lines of `key=value` pairs.

use catchment_text::strip_bom;

use crate::stdlib::escaping::unquote;
use crate::stdlib::{Call, Library, Outcome};
use crate::{Object, Value};

pub(super) fn declare(library: &mut Library) {
    library
        .method("parse_logfmt", "The `key=value` pairs of a log line as strings. A key alone is `true`.")
        .example(
            "root = content().parse_logfmt()",
            r#"level=warn msg="gate changed" late"#,
            r#"{"level":"warn","msg":"gate changed","late":true}"#,
        )
        .run(parse);
}

fn parse<'a>(call: &mut Call<'_, 'a>) -> Outcome<'a> {
    let (mut rest, mut pairs) = (strip_bom(call.target_text()?).trim_ascii(), Object::EMPTY);
    let word = |text: &'a [u8], is_key: bool| {
        text.split_at(
            text.iter().position(|byte| byte.is_ascii_whitespace() || is_key && *byte == b'=').unwrap_or(text.len()),
        )
    };
    while !rest.is_empty() {
        let (key, value);
        (key, rest) = word(rest, true);
        (value, rest) = match rest {
            _ if key.is_empty() => return Err(call.fail("a `=` has no key before it")),
            [b'=', quoted @ ..] if quoted.starts_with(b"\"") => {
                let mut end = 1;
                while *quoted.get(end).ok_or_else(|| call.fail("a quote is not closed"))? != b'"' {
                    end += if quoted[end] == b'\\' { 2 } else { 1 };
                }
                let text = call.arena.build_bytes(|out| {
                    unquote(&quoted[..=end], out).ok_or_else(|| call.fail("a quoted value is not valid"))
                })?;
                (Value::String(text), &quoted[end + 1..])
            }
            [b'=', bare @ ..] => (Value::String(word(bare, false).0), word(bare, false).1),
            _ => (Value::Bool(true), rest),
        };
        (pairs, rest) = (pairs.set(call.arena, super::key(call, key)?, value), rest.trim_ascii_start());
        call.arena.charge_steps(1)?;
    }
    Ok(pairs.into())
}
