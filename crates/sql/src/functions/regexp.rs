//! Functions of regular expressions, on Bloblang's engine.

use std::sync::Arc;

use bumpalo::collections::Vec as ArenaVec;
use catchment_bloblang::stdlib::shared::{Match, Pattern, ReplacementPiece};
use catchment_value::{Arena, ErrorKind, RuntimeError, Value};

use super::numbers::whole;
use super::parameter::{Parameter, get_string_literal};
use super::text::{read_bytes, string};
use super::{Answer, Builtin, Failed, InvalidArgument, Literals, preparing, wrap_closure};

const NO_SUCH_GROUP: &str = "the pattern has no such group";
const MAX_GROUP_REFERENCES: usize = 1_000;

pub(super) static FUNCTIONS: &[Builtin] = &[
    preparing(&["REGEXP", "REGEXP_LIKE"], 2..=2, |literals| {
        let pattern = Parameter::new(literals, 1, compile_pattern)?;
        wrap_closure(move |args, arena| test_match(&*pattern.get(args, arena)?, args[0], arena))
    }),
    preparing(&["SIMILAR TO"], 2..=3, |literals| {
        let escape = match literals {
            [_, _] => None,
            _ => Some(
                get_string_literal(literals, 2)
                    .and_then(|text| text.parse().ok())
                    .ok_or_else(|| InvalidArgument::new("the escape must be a literal of one character"))?,
            ),
        };
        let compile = move |source: &str, arena: &Arena| compile_pattern(&translate_similar(source, escape)?, arena);
        let literal = get_string_literal(literals, 1).map(|source| compile(source, &Arena::new())).transpose()?;
        wrap_closure(move |args, arena| match &literal {
            Some(pattern) => test_match(pattern, args[0], arena),
            None => {
                let pattern =
                    compile(string(args[1], arena)?, arena).map_err(|invalid| arena.join(&[&invalid.reason]))?;
                test_match(&pattern, args[0], arena)
            }
        })
    }),
    preparing(&["REGEXP_COUNT"], 2..=2, |literals| {
        let pattern = Parameter::new(literals, 1, compile_pattern)?;
        wrap_closure(move |args, arena| {
            let mut match_count = 0_usize;
            visit_matches(&*pattern.get(args, arena)?, args[0], 0, arena, |_| {
                match_count += 1;
                Ok(true)
            })?;
            Ok(match_count.into())
        })
    }),
    preparing(&["REGEXP_SUBSTR"], 2..=2, |literals| {
        let pattern = Parameter::new(literals, 1, compile_pattern)?;
        wrap_closure(move |args, arena| extract_first(&*pattern.get(args, arena)?, args[0], 0, arena))
    }),
    preparing(&["REGEXP_EXTRACT"], 2..=3, |literals| {
        let (pattern, text_index) = find_pattern_argument(literals)?;
        wrap_closure(move |args, arena| {
            extract_first(&pattern, args[text_index], read_group(&pattern, args, 0, arena)?, arena)
        })
    }),
    preparing(&["REGEXP_EXTRACT_ALL"], 2..=3, |literals| {
        let (pattern, text_index) = find_pattern_argument(literals)?;
        // The default is group 1 in Flink's argument order, and the whole match in ksqlDB's.
        let default_group = usize::from(text_index == 0 && pattern.names.len() > 1);
        wrap_closure(move |args, arena| {
            let (group, mut items) =
                (read_group(&pattern, args, default_group, arena)?, ArenaVec::new_in(arena.bump()));
            visit_matches(&pattern, args[text_index], group, arena, |found| {
                items.push(found.group(group).map_or(Value::Null, Value::String));
                arena.check_element_count(items.len()).map(|()| true)
            })?;
            Ok(items.into())
        })
    }),
    preparing(&["REGEXP_REPLACE"], 3..=3, |literals| {
        let pattern = Parameter::new(literals, 1, compile_pattern)?;
        let literal_pieces = match (&pattern, get_string_literal(literals, 2)) {
            (Parameter::Literal(pattern), Some(replacement)) => Some(
                parse_replacement(replacement, pattern).map_err(|reason| InvalidArgument::new(reason).with_index(2))?,
            ),
            _ => None,
        };
        wrap_closure(move |args, arena| {
            let pattern = pattern.get(args, arena)?;
            let pieces = match &literal_pieces {
                Some(pieces) => pieces,
                None => &parse_replacement(string(args[2], arena)?, &pattern)?,
            };
            pattern
                .replace_all(arena, read_bytes(args[0], arena)?, pieces)
                .map(Value::String)
                .map_err(RuntimeError::text)
        })
    }),
    preparing(&["REGEXP_SPLIT_TO_ARRAY"], 2..=2, |literals| {
        let pattern = Parameter::new(literals, 1, compile_pattern)?;
        wrap_closure(move |args, arena| {
            Ok(split_at_matches(&*pattern.get(args, arena)?, args[0], usize::MAX, arena)?.into())
        })
    }),
];

pub(super) fn compile_pattern(source: &str, arena: &Arena) -> Result<Arc<Pattern>, InvalidArgument> {
    // RE2 would read Java's `[a-z&&[^b]]` as a class that holds `&`, followed by `]`.
    if source.contains("&&[") && source.contains("]]") {
        return Err(InvalidArgument::new("the pattern is not valid: it has an intersection of classes"));
    }
    Pattern::compile_cached(arena, source, |parts| RuntimeError::new(arena, ErrorKind::Mapping, parts)).map_err(
        |error| {
            InvalidArgument::new(error.text())
                .help("the syntax is RE2's, which has no lookaround, backreferences or possessive quantifiers")
        },
    )
}

fn test_match<'a>(pattern: &Pattern, text: Value<'a>, arena: &'a Arena) -> Answer<'a> {
    pattern.is_match(arena, read_bytes(text, arena)?).map(Value::Bool).map_err(RuntimeError::text)
}

/// Visits matches while `visit` gives true. Of the groups, it can rely only on `group`.
fn visit_matches<'a>(
    pattern: &Pattern,
    text: Value<'a>,
    group: usize,
    arena: &'a Arena,
    visit: impl FnMut(&Match<'_, 'a>) -> Result<bool, RuntimeError<'a>>,
) -> Result<(), Failed<'a>> {
    pattern.each_match(arena, read_bytes(text, arena)?, group > 0, visit).map_err(RuntimeError::text)
}

fn extract_first<'a>(pattern: &Pattern, text: Value<'a>, group: usize, arena: &'a Arena) -> Answer<'a> {
    let mut first = None;
    visit_matches(pattern, text, group, arena, |found| {
        first = found.group(group);
        Ok(false)
    })?;
    Ok(first.map_or(Value::Null, Value::String))
}

/// Splits `text` into at most `max_parts` strings. An empty match at either end does not split.
pub(super) fn split_at_matches<'a>(
    pattern: &Pattern,
    text: Value<'a>,
    max_parts: usize,
    arena: &'a Arena,
) -> Result<ArenaVec<'a, Value<'a>>, Failed<'a>> {
    let (bytes, mut parts, mut start) = (read_bytes(text, arena)?, ArenaVec::new_in(arena.bump()), 0);
    visit_matches(pattern, text, 0, arena, |found| {
        let range = found.range();
        if range.end > 0 && range.start < bytes.len() {
            parts.push(Value::String(&bytes[start..range.start]));
            start = range.end;
        }
        arena.check_element_count(parts.len() + 1).map(|()| parts.len() + 1 < max_parts)
    })?;
    parts.push(Value::String(&bytes[start..]));
    Ok(parts)
}

/// The pattern, which ksqlDB puts first and Flink second, and the index of the text argument.
fn find_pattern_argument(literals: &Literals<'_>) -> Result<(Arc<Pattern>, usize), InvalidArgument> {
    let group = literals.get(2).copied().flatten();
    let compile = |index: usize| {
        let source = get_string_literal(literals, index)?;
        Some(match compile_pattern(source, &Arena::new()) {
            Ok(pattern) if group.is_some_and(|group| find_group(&pattern, group.as_i64()).is_none()) => {
                Err(InvalidArgument::new(NO_SUCH_GROUP).with_index(2))
            }
            Ok(pattern) => Ok((pattern, 1 - index)),
            Err(invalid) => Err(invalid.with_index(index)),
        })
    };
    match (compile(0), compile(1)) {
        (Some(only), None) | (None, Some(only)) => only,
        (Some(Ok(valid)), Some(Err(_))) | (Some(Err(_)), Some(Ok(valid))) if group.is_some() => Ok(valid),
        _ => Err(InvalidArgument::new(
            "cannot tell which argument is the pattern, since ksqlDB puts it first and Flink second",
        )
        .help("make the pattern a literal and the text a column, or use REGEXP_SUBSTR(text, pattern)")),
    }
}

fn find_group(pattern: &Pattern, number: Option<i64>) -> Option<usize> {
    usize::try_from(number?).ok().filter(|group| *group < pattern.names.len())
}

fn read_group<'a>(
    pattern: &Pattern,
    args: &[Value<'a>],
    default: usize,
    arena: &'a Arena,
) -> Result<usize, Failed<'a>> {
    args.get(2).map_or(Ok(default), |group| find_group(pattern, Some(whole(*group, arena)?)).ok_or(NO_SUCH_GROUP))
}

/// Java's syntax: `$1` and `${name}` are groups, and a backslash escapes the next character. Any other `$` is literal.
fn parse_replacement(mut rest: &str, pattern: &Pattern) -> Result<Vec<ReplacementPiece>, Failed<'static>> {
    let (mut pieces, mut text) = (Vec::new(), Vec::new());
    loop {
        let (group, length) = match *rest.as_bytes() {
            [] => break,
            [b'\\', b'0'..=b'9', ..] => return Err("a replacement refers to a group as $1, not as \\1"),
            [b'$', b'{', ..] if let Some((name, _)) = rest[2..].split_once('}') => {
                (pattern.names.iter().position(|known| known == name), name.len() + 3)
            }
            [b'$', first @ b'0'..=b'9', ..] => {
                let two_digits = rest.get(1..3).and_then(|digits| find_group(pattern, digits.parse().ok()));
                two_digits.map_or((find_group(pattern, Some((first - b'0').into())), 2), |group| (Some(group), 3))
            }
            [b'$', b'{', ..] => return Err("the replacement has an unclosed ${"),
            _ => {
                let unescaped = rest.strip_prefix('\\').filter(|unescaped| !unescaped.is_empty()).unwrap_or(rest);
                let character;
                (character, rest) = unescaped.split_at(unescaped.ceil_char_boundary(1));
                text.extend(character.as_bytes());
                continue;
            }
        };
        let group = group.ok_or("the replacement refers to a group that the pattern lacks; \\$ is a dollar sign")?;
        if pieces.len() == MAX_GROUP_REFERENCES {
            return Err("the replacement has more than 1,000 references to groups");
        }
        pieces.push((std::mem::take(&mut text), vec![group]));
        rest = &rest[length..];
    }
    pieces.push((text, Vec::new()));
    Ok(pieces)
}

/// Rewrites a pattern of `SIMILAR TO` in RE2's syntax.
fn translate_similar(source: &str, escape: Option<char>) -> Result<String, InvalidArgument> {
    let (mut translated, mut characters, mut class_depth) = (String::new(), source.chars(), 0_usize);
    while let Some(character) = characters.next() {
        match character {
            _ if Some(character) == escape => {
                let escaped = characters
                    .next()
                    .ok_or_else(|| InvalidArgument::new("the pattern ends in its escape character"))?;
                translated.extend(escaped.is_ascii_punctuation().then_some('\\').into_iter().chain([escaped]));
            }
            '%' if class_depth == 0 => translated += ".*",
            '_' if class_depth == 0 => translated.push('.'),
            '.' | '^' | '$' if class_depth == 0 => translated.extend(['\\', character]),
            '\\' => translated += r"\\",
            _ => {
                class_depth =
                    (class_depth + usize::from(character == '[')).saturating_sub(usize::from(character == ']'));
                translated.push(character);
            }
        }
    }
    Ok(format!("^(?s:{translated})$"))
}
