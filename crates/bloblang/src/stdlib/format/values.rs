//! Writes one value for one verb.

use std::sync::LazyLock;

use super::Directive;
use crate::limits::MAX_VALUE_DEPTH;
use crate::stdlib::Args;
use crate::stdlib::escaping::quote;
use crate::stdlib::time::Layout;
use crate::{Narrow, RuntimeError, Value};
use catchment_value::Fallible;
use catchment_value::stack::with_stack_at;

static TIME_LAYOUT: LazyLock<Layout> = LazyLock::new(|| Layout::new(b"2006-01-02 15:04:05.999999999 -0700 MST"));

pub(super) struct Printer<'p, 'a> {
    pub(super) args: &'p Args<'a>,
    pub(super) directive: Directive,
    pub(super) out: &'p mut Vec<u8>,
}

impl<'a> Printer<'_, 'a> {
    pub(super) fn argument(&mut self, value: Value<'a>) -> Fallible<'a, ()> {
        match (self.directive.verb, value) {
            ('v' | 'T', Value::Null) => self.padded(b"<nil>"),
            ('T', _) => self.text(go_type(value).as_bytes()),
            (_, Value::Null) => return Err(self.unsuited(value)),
            _ => self.value(value, 0)?,
        }
        self.args.arena.check_byte_length(self.out.len())
    }

    pub(super) fn is_go_syntax(&self) -> bool {
        self.directive.sharp && self.directive.verb == 'v'
    }

    fn unsuited(&self, value: Value<'a>) -> RuntimeError<'a> {
        let verb = self.directive.verb;
        if !"vtbcdoOqxXUeEfFgGs".contains(verb) {
            return self.args.fail("the template has an unknown verb; write `%%` for a percent sign");
        }
        if value.is_decimal() {
            return self.args.fail(&format!("%{verb} cannot take this decimal; use %f or %v, or convert it first"));
        }
        let fraction = if value.as_number().is_some() && verb != 't' { " that is not whole" } else { "" };
        self.args.fail(&format!("%{verb} cannot take {}{fraction}", value.described()))
    }

    fn value(&mut self, value: Value<'a>, depth: usize) -> Fallible<'a, ()> {
        if depth > MAX_VALUE_DEPTH {
            return Err(RuntimeError::TOO_DEEP);
        }
        self.args.arena.charge_steps(1)?;
        self.args.arena.check_byte_length(self.out.len())?;
        match (value, self.directive.verb) {
            (Value::Null, _) if self.is_go_syntax() => self.out.extend(b"interface {}(nil)"),
            (Value::Null, _) => self.out.extend(b"<nil>"),
            (Value::Delete | Value::Nothing, 'v') if self.is_go_syntax() => {
                self.out.extend(format!("({})(nil)", go_type(value)).as_bytes())
            }
            (Value::Delete | Value::Nothing, 'v') => self.padded(b"<nil>"),
            (Value::Bool(value), 't' | 'v') => self.padded(if value { b"true" } else { b"false" }),
            (Value::String(text), 'v' | 's' | 'q' | 'x' | 'X') | (Value::Bytes(text), 's' | 'q' | 'x' | 'X') => {
                self.string(text)
            }
            (Value::Time(time), 'v' | 's' | 'q' | 'x' | 'X') => {
                self.string(self.args.arena.write_bytes(|out| TIME_LAYOUT.write(time, out))?)
            }
            (Value::Bytes(bytes), _) => {
                let items = bytes.iter().map(|byte| (None, Value::Uint((*byte).into())));
                self.members(if depth == 0 { "[]byte" } else { "[]uint8" }, "[", items, depth)?;
            }
            (Value::Array(array), _) => {
                self.members(go_type(value), "[", array.iter().map(|item| (None, item)), depth)?
            }
            (Value::Object(object), _) => {
                self.members(
                    go_type(value),
                    "map[",
                    object.sorted().into_iter().map(|(key, value)| (Some(key), value)),
                    depth,
                )?;
            }
            (Value::Decimal(_) | Value::Date(_), 'v' | 's' | 'q') => self.string(value.to_text(self.args.arena)?),
            (Value::Decimal(decimal), _) => self.write_decimal(decimal).ok_or_else(|| self.unsuited(value))?,
            (Value::NumberText(text), 'v' | 's' | 'q') => self.string(text.as_bytes()),
            (_, 's') if value.as_number().is_some() => self.text(value.to_text(self.args.arena)?),
            _ => self.number(value).ok_or_else(|| self.unsuited(value))?,
        }
        Ok(())
    }

    fn members(
        &mut self,
        go_type: &str,
        opener: &str,
        members: impl Iterator<Item = (Option<&'a str>, Value<'a>)>,
        depth: usize,
    ) -> Fallible<'a, ()> {
        let [start, brace, separator, end] =
            if self.is_go_syntax() { [go_type, "{", ", ", "}"] } else { [opener, "", " ", "]"] };
        self.out.extend(start.bytes().chain(brace.bytes()));
        for (place, (key, value)) in members.enumerate() {
            self.out.extend(if place == 0 { "" } else { separator }.as_bytes());
            if let Some(key) = key {
                self.value(key.into(), depth + 1)?;
                self.out.push(b':');
            }
            with_stack_at(depth, || self.value(value, depth + 1))?;
        }
        self.out.extend(end.as_bytes());
        Ok(())
    }

    fn string(&mut self, text: &[u8]) {
        let Directive { verb, sharp, plus, space, precision, .. } = self.directive;
        let start = self.out.len();
        match verb {
            'x' | 'X' => {
                for (place, byte) in text.iter().take(precision.unwrap_or(usize::MAX)).enumerate() {
                    self.out.extend((space && place > 0).then_some(b' '));
                    self.out.extend(if sharp && (space || place == 0) { "0x" } else { "" }.as_bytes());
                    self.out.extend([byte >> 4, byte & 15].map(|digit| b"0123456789abcdef"[usize::from(digit)]));
                }
                if verb == 'X' {
                    self.out[start..].make_ascii_uppercase();
                }
            }
            'q' if sharp && fits_backticks(self.cut(text)) => self.out.extend([b"`", self.cut(text), b"`"].concat()),
            _ if verb == 'q' || self.is_go_syntax() => quote(self.cut(text), '"', plus && verb == 'q', self.out),
            _ => self.out.extend_from_slice(self.cut(text)),
        }
        self.pad_from(start, self.directive.zero);
    }

    /// As many characters as the precision allows.
    fn cut<'t>(&self, text: &'t [u8]) -> &'t [u8] {
        self.directive.precision.map_or(text, |most| &text[..character_lengths(text).take(most).sum()])
    }

    fn text(&mut self, text: &[u8]) {
        self.padded(self.cut(text));
    }

    pub(super) fn padded(&mut self, text: &[u8]) {
        self.out.extend_from_slice(text);
        self.pad_from(self.out.len() - text.len(), self.directive.zero);
    }

    /// Widens what was written from `start` on.
    #[inline]
    pub(super) fn pad_from(&mut self, start: usize, with_zeros: bool) {
        let Directive { width, minus, .. } = self.directive;
        if width > 0 {
            let missing = width - character_lengths(&self.out[start..]).take(width).count();
            let at = if minus { self.out.len() } else { start };
            self.out.splice(at..at, std::iter::repeat_n(if with_zeros { b'0' } else { b' ' }, missing));
        }
    }
}

fn character_lengths(text: &[u8]) -> impl Iterator<Item = usize> {
    crate::stdlib::strings::characters(text).map(<[u8]>::len)
}

fn fits_backticks(text: &[u8]) -> bool {
    let is_unfit =
        |character: char| character.is_ascii_control() && character != '\t' || matches!(character, '`' | '\u{feff}');
    str::from_utf8(text).is_ok_and(|text| !text.contains(is_unfit))
}

fn go_type(value: Value<'_>) -> &'static str {
    match value {
        Value::Null => "<nil>",
        Value::Delete => "value.Delete",
        Value::Nothing => "value.Nothing",
        Value::Bool(_) => "bool",
        Value::Int(_) => "int64",
        Value::Uint(_) => "uint64",
        Value::Float(_) => "float64",
        Value::NumberText(_) | Value::Decimal(_) => "json.Number",
        Value::Narrow(Narrow::Int(_)) => "int32",
        Value::Narrow(Narrow::Uint(_)) => "uint32",
        Value::Narrow(Narrow::Float(_)) => "float32",
        Value::String(_) => "string",
        Value::Bytes(_) => "[]uint8",
        Value::Time(_) | Value::Date(_) => "time.Time",
        Value::Array(_) => "[]interface {}",
        Value::Object(_) => "map[string]interface {}",
    }
}
