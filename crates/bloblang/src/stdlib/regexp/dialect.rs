//! Rewrites a pattern in RE2's syntax, as Go reads it, for the `regex` crate.
//!
//! The two differ in small ways that change results: RE2's `\d`, `\w`, `\s` and `\b` are ASCII, a brace that starts no
//! count is plain text, and a class has no nesting or set operators.

use std::fmt::Write;

const MOST_REPEATS: u32 = 1000;
const BAD_ESCAPE: &str = "it has an unknown escape, or a backreference";
const BAD_GROUP: &str = "it has an unknown kind of group, such as a lookahead or lookbehind";
const OPEN_CLASS: &str = "a `[` is not closed";

const NAMED_CLASSES: [&str; 14] = [
    "alnum", "alpha", "ascii", "blank", "cntrl", "digit", "graph", "lower", "print", "punct", "space", "upper", "word",
    "xdigit",
];

type Step<T = ()> = Result<T, &'static str>;

/// The rewritten pattern, and the name of each group: its own, or else its number.
pub(super) fn translate(pattern: &str) -> Step<(String, Vec<String>)> {
    let mut translator = Translator { rest: pattern, out: String::new(), names: vec!["0".to_owned()] };
    translator.pattern()?;
    Ok((translator.out, translator.names))
}

struct Translator<'p> {
    rest: &'p str,
    out: String,
    names: Vec<String>,
}

impl<'p> Translator<'p> {
    fn next(&mut self) -> Option<char> {
        let first = self.rest.chars().next()?;
        self.rest = &self.rest[first.len_utf8()..];
        Some(first)
    }

    fn eat(&mut self, prefix: &str) -> bool {
        self.rest.strip_prefix(prefix).map(|rest| self.rest = rest).is_some()
    }

    fn until(&mut self, end: &str) -> Option<&'p str> {
        let (taken, rest) = self.rest.split_once(end)?;
        self.rest = rest;
        Some(taken)
    }

    fn literal(&mut self, character: char) {
        let _ = write!(self.out, "\\x{{{:x}}}", u32::from(character));
    }

    fn pattern(&mut self) -> Step {
        // A repetition after bare flags applies to what stands before them, so they wait for what comes next.
        let (mut was_repeat, mut flags) = (false, String::new());
        while !self.rest.is_empty() {
            let is_repeat = self.repeat()?;
            if is_repeat && was_repeat {
                return Err("one repetition follows another");
            }
            was_repeat = is_repeat;
            if is_repeat || self.eat("(?)") || self.eat(r"\Q\E") {
                continue;
            } else if let Some(bare) = self.flags(')') {
                flags += &bare;
                continue;
            }
            self.out.extend(flags.drain(..));
            if self.class_escape()? {
                continue;
            }
            if let Some(opener) = self.flags(':') {
                self.out += &opener;
                continue;
            }
            match self.next().unwrap_or_default() {
                '(' => self.group()?,
                '[' => self.class()?,
                '\\' => self.escape()?,
                operator @ (')' | '|' | '^' | '$' | '.') => self.out.push(operator),
                character => self.literal(character),
            }
        }
        self.out += &flags;
        Ok(())
    }

    /// Takes `(?`, flags and `end`, if they are next, and gives them rewritten.
    fn flags(&mut self, end: char) -> Option<String> {
        let inside = self.rest.strip_prefix("(?")?;
        let (flags, rest) = inside.split_at(inside.find(|flag| !"imsU-".contains(flag))?);
        self.rest = rest.strip_prefix(end)?;
        // A flag may be given twice, and the last counts.
        let is_last = |(at, flag): &(usize, char)| *flag == '-' || !flags[at + 1..].contains(*flag);
        Some("(?".chars().chain(flags.char_indices().filter(is_last).map(|(_, flag)| flag)).chain([end]).collect())
    }

    fn repeat(&mut self) -> Step<bool> {
        let length = match self.rest.as_bytes()[0] {
            b'*' | b'+' | b'?' => 1,
            b'{' => {
                let inside =
                    self.rest[1..].split(|next: char| !next.is_ascii_digit() && next != ',').next().unwrap_or_default();
                let (least, most) = inside.split_once(',').unwrap_or((inside, ""));
                let is_count = |digits: &str| digits == "0" || !digits.starts_with('0') && !digits.contains(',');
                if !self.rest[1 + inside.len()..].starts_with('}')
                    || least.is_empty()
                    || !is_count(least)
                    || !is_count(most)
                {
                    return Ok(false);
                } else if [least, most]
                    .iter()
                    .any(|count| !count.is_empty() && !count.parse().is_ok_and(|count: u32| count <= MOST_REPEATS))
                {
                    return Err("a count is above 1000");
                }
                inside.len() + 2
            }
            _ => return Ok(false),
        };
        let repeat;
        (repeat, self.rest) = self.rest.split_at(length + usize::from(self.rest[length..].starts_with('?')));
        // Straight after another repetition, a `?` would make that one lazy.
        self.out.extend(repeat.strip_prefix('?').map_or(["", repeat], |lazy| ["{0,1}", lazy]));
        Ok(true)
    }

    fn group(&mut self) -> Step {
        self.out.push('(');
        if self.eat("?P<") || self.eat("?<") {
            let is_word =
                |name: &&str| !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
            let name = self.until(">").filter(is_word).ok_or(BAD_GROUP)?;
            self.names.push(name.to_owned());
        } else if self.eat("?") {
            return Err(BAD_GROUP);
        } else {
            self.names.push(self.names.len().to_string());
        }
        Ok(())
    }

    fn escape(&mut self) -> Step {
        if self.eat("Q") {
            let text = self.until("\\E").unwrap_or_else(|| std::mem::take(&mut self.rest));
            text.chars().for_each(|character| self.literal(character));
        } else if let Some(anchor) = ["b", "B", "A", "z"].into_iter().find(|anchor| self.eat(anchor)) {
            self.out.extend(["(?-u:\\", anchor, ")"]);
        } else {
            let character = self.escaped_character().ok_or(BAD_ESCAPE)?;
            self.literal(character);
        }
        Ok(())
    }

    fn escaped_character(&mut self) -> Option<char> {
        let octal_digits = self.rest.bytes().take(3).take_while(|byte| matches!(byte, b'0'..=b'7')).count();
        let (digits, radix) = if octal_digits > 1 || self.rest.starts_with('0') {
            (self.take(octal_digits)?, 8)
        } else if self.eat("x{") {
            (self.until("}")?, 16)
        } else if self.eat("x") {
            (self.take(2)?, 16)
        } else {
            let letter = self.next()?;
            let control = "afnrtv".find(letter).map(|at| b"\x07\x0c\n\r\t\x0b"[at].into());
            return control.or((letter.is_ascii() && !letter.is_ascii_alphanumeric()).then_some(letter));
        };
        char::from_u32(u32::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with('+'))?)
    }

    fn take(&mut self, length: usize) -> Option<&'p str> {
        let taken;
        (taken, self.rest) = self.rest.split_at_checked(length)?;
        Some(taken)
    }

    /// Rewrites an escape such as `\d` or `\p{Greek}`, if one is next.
    fn class_escape(&mut self) -> Step<bool> {
        let [b'\\', letter, ..] = *self.rest.as_bytes() else { return Ok(false) };
        let members = match letter.to_ascii_lowercase() {
            b'd' => "0-9",
            b'w' => "0-9A-Za-z_",
            b's' => r"\t\n\f\r ",
            b'p' => "",
            _ => return Ok(false),
        };
        self.take(2);
        if members.is_empty() {
            let name = if self.eat("{") { self.until("}") } else { self.take(1) }.ok_or(BAD_ESCAPE)?;
            let kind = if name.starts_with('^') == (letter == b'P') { "\\p{" } else { "\\P{" };
            self.out.extend([kind, name.strip_prefix('^').unwrap_or(name), "}"]);
        } else {
            self.out.extend([if letter.is_ascii_uppercase() { "[^" } else { "[" }, members, "]"]);
        }
        Ok(true)
    }

    fn class(&mut self) -> Step {
        let opener = if self.eat("^") { "[^" } else { "[" };
        self.out.push_str(opener);
        loop {
            if !self.named_class()? && !self.class_escape()? {
                self.class_character()?;
                if !self.rest.starts_with("-]") && self.eat("-") {
                    self.out.push('-');
                    self.class_character()?;
                }
            }
            if self.eat("]") {
                self.out.push(']');
                return Ok(());
            }
        }
    }

    fn named_class(&mut self) -> Step<bool> {
        let Some((name, rest)) = self.rest.strip_prefix("[:").and_then(|rest| rest.split_once(":]")) else {
            return Ok(false);
        };
        if !NAMED_CLASSES.contains(&name.strip_prefix('^').unwrap_or(name)) {
            return Err("it has an unknown named class");
        }
        self.out.extend(["[:", name, ":]"]);
        self.rest = rest;
        Ok(true)
    }

    fn class_character(&mut self) -> Step {
        let character =
            if self.eat("\\") { self.escaped_character().ok_or(BAD_ESCAPE) } else { self.next().ok_or(OPEN_CLASS) }?;
        self.literal(character);
        Ok(())
    }
}
