//! Converts a regular expression for topics to patterns whose only wildcard is `*`.

use crate::variables::find_references;

/// The most patterns that the alternations of one regular expression may expand to.
const MAX_PATTERNS: usize = 64;

/// The patterns that match what `regex` matches, except that a single `.` is a literal dot and `.+` is `*`.
///
/// Returns `None` for any other syntax than `^`, `$`, `.*`, `.+`, escapes and groups of alternatives.
pub(crate) fn convert_regex(regex: &str) -> Option<Vec<String>> {
    if find_references(regex).next().is_some() || regex.matches('(').count() > MAX_PATTERNS {
        return None;
    }
    let (mut pending, mut patterns) = (vec![regex.to_owned()], Vec::new());
    while let Some(regex) = pending.pop() {
        let (before, group, after) = match regex.split_once(')') {
            Some((start, after)) => start.rsplit_once('(').map(|(before, group)| (before, group, after))?,
            None if regex.contains('|') => ("", regex.as_str(), ""),
            None => {
                patterns.push(convert_sequence(&regex)?);
                continue;
            }
        };
        if after.starts_with(['*', '+', '?', '{']) || before.ends_with('\\') {
            return None;
        }
        let alternatives = group.strip_prefix("?:").unwrap_or(group).rsplit('|');
        pending.extend(alternatives.take(MAX_PATTERNS + 1).map(|it| format!("{before}{it}{after}")));
        if pending.len() + patterns.len() > MAX_PATTERNS {
            return None;
        }
    }
    Some(patterns)
}

/// Converts a regular expression that has no alternatives. Without anchors it matches any part of a name.
fn convert_sequence(regex: &str) -> Option<String> {
    let regex = regex.strip_prefix('^').map_or_else(|| format!(".*{regex}"), str::to_owned);
    let regex = regex.strip_suffix('$').map_or_else(|| format!("{regex}.*"), str::to_owned);
    let (mut pattern, mut characters) = (String::new(), regex.chars().peekable());
    while let Some(character) = characters.next() {
        match character {
            '.' if characters.next_if(|it| matches!(it, '*' | '+')).is_some() => {
                pattern.extend((!pattern.ends_with('*')).then_some('*'));
            }
            '\\' => pattern.push(characters.next().filter(|it| matches!(it, '.' | '-' | '_'))?),
            '.' | '-' | '_' | 'a'..='z' | 'A'..='Z' | '0'..='9' => pattern.push(character),
            _ => return None,
        }
    }
    Some(pattern)
}
