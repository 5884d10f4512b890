//! CSV by RFC 4180. CSV libraries guess at a stray quote, where Benthos refuses it.

use bumpalo::collections::Vec;
use catchment_text::strip_bom;

use crate::stdlib::{Call, Library, Outcome, Param};
use crate::{Object, RuntimeError, Value};
use catchment_value::Fallible;

pub(super) fn declare(library: &mut Library) {
    library
        .method("parse_csv", "The rows of CSV text, each with as many strings as the first.")
        .param(
            Param::bool(
                "parse_header_row",
                "Makes each row an object, with the first row as keys. Otherwise rows are arrays.",
            )
            .default(true),
        )
        .param(Param::string("delimiter", "One character.").default(","))
        .param(Param::bool("lazy_quotes", "Takes a quote that is out of place as text.").default(false))
        .example(
            "root = this.table.parse_csv()",
            r#"{"table":"code,city\nEWR,\"Newark, NJ\""}"#,
            r#"[{"code":"EWR","city":"Newark, NJ"}]"#,
        )
        .run(parse);
}

fn parse<'a>(call: &mut Call<'_, 'a>) -> Outcome<'a> {
    let (delimiter, arena) = (call.str(1)?, call.arena);
    if delimiter.chars().count() != 1 || delimiter.contains(['"', '\r', '\n', '\0', '\u{fffd}']) {
        return Err(call.fail("`delimiter` must be one character, and not a quote or a line break"));
    }
    let text = strip_bom(call.target_bytes()?);
    arena.charge_steps(text.len() / 16)?;
    let rest = text.strip_suffix(b"\r").unwrap_or(text);
    let mut reader = Reader { call, rest, delimiter: delimiter.as_bytes(), is_lazy: call.bool(2), row: 0 };
    let (mut rows, mut fields) = (Vec::new_in(arena.bump()), Vec::new_in(arena.bump()));
    if !reader.row(&mut fields)? {
        return Err(call.fail("the text has no rows"));
    }
    let (width, mut header) = (fields.len(), Object::EMPTY);
    if call.bool(0) {
        header = fields
            .iter()
            .try_fold(header, |header, name| Ok(header.set(arena, super::key(call, name)?, Value::Null)))?;
        if header.len() != width {
            return Err(call.fail("two columns have the same name"));
        }
    }
    let names = Vec::from_iter_in(header.iter().map(|(name, _)| name), arena.bump());
    while !call.bool(0) && rows.is_empty() || reader.row(&mut fields)? {
        if fields.len() != width {
            return Err(reader.fail("has more or fewer fields than the first"));
        }
        let values = fields.iter().copied().map(Value::String);
        rows.push(if call.bool(0) {
            Value::object(arena, names.iter().copied().zip(values))
        } else {
            Value::array(arena, values)
        });
        arena.check_element_count(rows.len())?;
    }
    Ok(rows.into())
}

struct Reader<'r, 'c, 'a> {
    call: &'r Call<'c, 'a>,
    rest: &'a [u8],
    delimiter: &'a [u8],
    is_lazy: bool,
    row: usize,
}

impl<'a> Reader<'_, '_, 'a> {
    fn fail(&self, problem: &str) -> RuntimeError<'a> {
        self.call.fail(&format!("row {} {problem}", self.row))
    }

    fn eat(&mut self, prefix: &[u8]) -> bool {
        self.rest.strip_prefix(prefix).map(|rest| self.rest = rest).is_some()
    }

    fn ends_field(&self, text: &[u8]) -> bool {
        match text {
            [] | [b'\n', ..] | [b'\r', b'\n', ..] => true,
            [first, ..] => *first == self.delimiter[0] && text.starts_with(self.delimiter),
        }
    }

    /// Reads the next row that is not empty, if there is one.
    fn row(&mut self, fields: &mut Vec<'a, &'a [u8]>) -> Fallible<'a, bool> {
        while self.eat(b"\n") || self.eat(b"\r\n") {}
        fields.clear();
        self.row += 1;
        while fields.is_empty() && !self.rest.is_empty() || self.eat(self.delimiter) {
            fields.push(if self.eat(b"\"") { self.quoted() } else { self.bare() }?);
            self.call.arena.check_element_count(fields.len())?;
        }
        Ok(!fields.is_empty())
    }

    fn bare(&mut self) -> Fallible<'a, &'a [u8]> {
        let field;
        (field, self.rest) =
            self.rest.split_at((0..self.rest.len()).take_while(|at| !self.ends_field(&self.rest[*at..])).count());
        if !self.is_lazy && field.contains(&b'"') {
            Err(self.fail("has a quote inside a field that is not quoted"))
        } else {
            Ok(field)
        }
    }

    fn quoted(&mut self) -> Fallible<'a, &'a [u8]> {
        self.call.arena.build_bytes(|out| {
            while let Some(&byte) = self.rest.split_off_first() {
                match byte {
                    b'"' if self.ends_field(self.rest) => return Ok(()),
                    b'"' if !self.eat(b"\"") && !self.is_lazy => {
                        return Err(self.fail("has text after a closing quote"));
                    }
                    b'\r' if self.rest.starts_with(b"\n") => {}
                    _ => out.push(byte),
                }
            }
            if self.is_lazy { Ok(()) } else { Err(self.fail("has a quote that is not closed")) }
        })
    }
}
