//! The `format` method: Go's `Sprintf`, which here fails where Go would write `%!`.

mod numbers;
mod values;

use values::Printer;

use super::{Call, Library, Param};
use crate::Value;
use catchment_value::Fallible;

/// Go takes no wider field or longer precision.
const WIDEST: usize = 1_000_000;

/// One `%…` of a template.
#[derive(Clone, Copy, Default)]
struct Directive {
    verb: char,
    plus: bool,
    minus: bool,
    sharp: bool,
    space: bool,
    zero: bool,
    width: usize,
    precision: Option<usize>,
}

pub(super) fn declare(library: &mut Library) {
    library
        .method("format", "Fills a template that has Go's verbs, such as `%s`, `%d`, `%.2f`, `%q` and `%v`. Fails if they do not suit the values.")
        .variadic(Param::any("values", "One for each verb."))
        .example(r#"root = "%s%04d: $%.2f".format(this.carrier, this.flight, this.fare)"#, r#"{"carrier":"UA","flight":15,"fare":99.5}"#, "UA0015: $99.50")
        .run(|call| {
            let rest = call.target_text()?;
            call.arena.build_bytes(|out| Template { call, rest, next: 0, is_reordered: false }.write(out)).map(Value::String)
        });
}

struct Template<'t, 'c, 'a> {
    call: &'t Call<'c, 'a>,
    rest: &'a [u8],
    /// The argument that the next verb takes.
    next: usize,
    is_reordered: bool,
}

impl<'a> Template<'_, '_, 'a> {
    fn write(&mut self, out: &mut Vec<u8>) -> Fallible<'a, ()> {
        while let Some(at) = self.rest.iter().position(|byte| *byte == b'%') {
            out.extend_from_slice(&self.rest[..at]);
            self.rest = &self.rest[at + 1..];
            match self.directive()? {
                Directive { verb: '%', .. } => out.push(b'%'),
                directive => Printer { args: self.call, directive, out }.argument(self.argument()?)?,
            }
        }
        out.extend_from_slice(self.rest);
        if self.next < self.call.values.len() && !self.is_reordered {
            return Err(self.call.fail("there are more values than verbs"));
        }
        Ok(())
    }

    fn eat(&mut self, byte: u8) -> bool {
        self.rest.strip_prefix(&[byte]).map(|rest| self.rest = rest).is_some()
    }

    fn argument(&mut self) -> Fallible<'a, Value<'a>> {
        self.next += 1;
        self.call.values.get(self.next - 1).copied().ok_or_else(|| self.call.fail("there are more verbs than values"))
    }

    fn directive(&mut self) -> Fallible<'a, Directive> {
        let mut directive = Directive::default();
        loop {
            *match self.rest.first() {
                Some(b'+') => &mut directive.plus,
                Some(b'-') => &mut directive.minus,
                Some(b'#') => &mut directive.sharp,
                Some(b' ') => &mut directive.space,
                Some(b'0') => &mut directive.zero,
                _ => break,
            } = true;
            self.rest = &self.rest[1..];
        }
        let width = self.size()?;
        (directive.width, directive.minus) = (width.unsigned_abs() as usize, directive.minus || width < 0);
        directive.zero &= !directive.minus;
        if self.eat(b'.') {
            directive.precision = Some(self.size()?.try_into().map_err(|_| self.call.fail("a precision is negative"))?);
        }
        self.index()?;
        directive.verb =
            (*self.rest.split_off_first().ok_or_else(|| self.call.fail("the last `%` has no verb"))?).into();
        Ok(directive)
    }

    fn digits(&mut self) -> i64 {
        let mut number = 0_i64;
        while let [digit @ b'0'..=b'9', rest @ ..] = self.rest {
            (number, self.rest) = (number.saturating_mul(10).saturating_add((digit - b'0').into()), rest);
        }
        number
    }

    /// Reads a `[n]` that chooses the next argument, if there is one.
    fn index(&mut self) -> Fallible<'a, bool> {
        if !self.eat(b'[') {
            return Ok(false);
        }
        let number = self.digits() as usize;
        if !self.eat(b']') || !(1..=self.call.values.len()).contains(&number) {
            return Err(self.call.fail("an index in brackets names no value"));
        }
        (self.next, self.is_reordered) = (number - 1, true);
        Ok(true)
    }

    /// Reads a width or precision: digits, or a `*` that takes an argument.
    fn size(&mut self) -> Fallible<'a, i64> {
        let is_indexed = self.index()?;
        let size = match self.rest.first() {
            Some(b'*') => self.eat(b'*').then_some(self.argument()?).and_then(Value::as_i64),
            Some(b'0'..=b'9' | b'.' | b'[') if is_indexed => None,
            _ => Some(self.digits()),
        };
        size.filter(|size| size.unsigned_abs() <= WIDEST as u64)
            .ok_or_else(|| self.call.fail("a width or precision is not valid"))
    }
}
