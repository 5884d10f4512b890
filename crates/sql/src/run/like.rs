//! The patterns of `LIKE` and `ILIKE`.

use catchment_value::{Arena, Value, cpu_time};

use super::CPU_TIME_EXCEEDED;
use crate::functions::{Failed, text};

/// Matching takes time in proportion to the text times the pattern, so the pattern is limited.
const MAX_PATTERN: usize = 1_000;

#[derive(Clone, Copy, PartialEq)]
enum Part {
    AnyRun,
    AnyOne,
    Exactly(char),
}

/// How a pattern is read.
#[derive(Clone, Copy)]
pub(crate) struct Rules {
    pub escape: Option<char>,
    pub ignores_case: bool,
}

pub(crate) struct Pattern {
    parts: Vec<Part>,
    ignores_case: bool,
}

impl Rules {
    /// Tests a subject against a pattern that is known only now.
    pub fn test<'a>(self, subject: Value<'a>, pattern: Value<'a>, arena: &'a Arena) -> Result<Value<'a>, Failed<'a>> {
        if subject.is_absent() || pattern.is_absent() {
            return Ok(Value::Null);
        }
        Pattern::new(text::string(pattern, arena)?, self)?.test(subject, arena)
    }
}

impl Pattern {
    pub fn new(pattern: &str, Rules { escape, ignores_case }: Rules) -> Result<Self, Failed<'static>> {
        if pattern.chars().nth(MAX_PATTERN).is_some() {
            return Err("a pattern may have at most 1,000 characters");
        }
        let (mut parts, mut characters) = (Vec::new(), pattern.chars());
        while let Some(character) = characters.next() {
            parts.push(match character {
                _ if Some(character) == escape => Part::Exactly(fold(
                    characters.next().ok_or("the pattern ends in its escape character")?,
                    ignores_case,
                )),
                '%' => Part::AnyRun,
                '_' => Part::AnyOne,
                _ => Part::Exactly(fold(character, ignores_case)),
            });
        }
        Ok(Self { parts, ignores_case })
    }

    pub fn test<'a>(&self, subject: Value<'a>, arena: &'a Arena) -> Result<Value<'a>, Failed<'a>> {
        self.matches(text::string(subject, arena)?).map(Value::Bool)
    }

    fn matches(&self, text: &str) -> Result<bool, Failed<'static>> {
        let (mut parts, mut characters) = (self.parts.as_slice(), text.chars());
        // Only the latest `%` is ever worth giving one more character.
        let mut retry = None;
        loop {
            if let [Part::AnyRun, rest @ ..] = parts {
                (parts, retry) = (rest, Some((rest, characters.clone())));
                continue;
            }
            let Some(character) = characters.next() else { return Ok(parts.is_empty()) };
            match (parts, &mut retry) {
                ([Part::AnyOne, rest @ ..], _) => parts = rest,
                ([Part::Exactly(expected), rest @ ..], _) if *expected == fold(character, self.ignores_case) => {
                    parts = rest
                }
                _ if cpu_time::is_expired() => return Err(CPU_TIME_EXCEEDED),
                (_, Some((after_run, from))) => {
                    from.next();
                    (parts, characters) = (*after_run, from.clone());
                }
                (_, None) => return Ok(false),
            }
        }
    }
}

fn fold(character: char, ignores_case: bool) -> char {
    if ignores_case { character.to_lowercase().next().unwrap_or(character) } else { character }
}
