//! Converts the `${! … }` templates of an output to Bloblang.

use catchment_config::Node;
use serde_json::Value as Json;

use crate::context::visit_scalars;

enum Part<'t> {
    Literal(&'t str),
    Expression(&'t str),
}

pub(crate) struct Template<'t>(Vec<Part<'t>>);

impl<'t> Template<'t> {
    /// Returns `None` if an expression has no closing brace, or `text` has the escape `${{!`.
    pub fn parse(text: &'t str) -> Option<Self> {
        let (mut parts, mut rest) = (Vec::new(), text);
        while let Some((literal, expression)) = rest.split_once("${!") {
            let length = find_unnested(expression, '}')?;
            parts.extend([Part::Literal(literal), Part::Expression(expression[..length].trim())]);
            rest = &expression[length + 1..];
        }
        parts.push(Part::Literal(rest));
        parts.retain(|part| !matches!(part, Part::Literal("")));
        (!text.contains("${{!")).then_some(Self(parts))
    }

    pub fn is_constant(&self) -> bool {
        self.0.iter().all(|part| matches!(part, Part::Literal(_)))
    }

    /// A query with the template's text. A template that is one expression gives that expression's value.
    pub fn to_query(&self) -> String {
        let format_part = |part: &Part<'_>| match part {
            Part::Literal(text) => quote_string(text),
            Part::Expression(expression) if self.0.len() == 1 => (*expression).to_owned(),
            Part::Expression(expression) => format!("({expression}).string()"),
        };
        self.0.iter().map(format_part).collect::<Vec<_>>().join(" + ")
    }

    /// The template with `*` for each expression.
    pub fn to_pattern(&self) -> String {
        self.0.iter().map(|part| if let Part::Literal(text) = part { text } else { "*" }).collect()
    }

    /// The metadata key, if the template is its value and nothing else.
    pub fn get_metadata_key(&self) -> Option<&'t str> {
        let [Part::Expression(expression)] = self.0[..] else { return None };
        let get_argument = |function| expression.strip_prefix(function)?.strip_suffix(')');
        let key =
            expression.strip_prefix('@').or_else(|| get_argument("meta(")).or_else(|| get_argument("metadata("))?;
        let key = key.trim().trim_matches('"');
        key.chars().all(|it| it.is_alphanumeric() || matches!(it, '_' | '-')).then_some(key)
    }
}

/// `text` as a Bloblang string literal.
pub(crate) fn quote_string(text: &str) -> String {
    Json::from(text).to_string()
}

/// The index of the first `terminator` in Bloblang `source` that is outside all strings and brackets.
fn find_unnested(source: &str, terminator: char) -> Option<usize> {
    let (mut depth, mut is_in_string, mut is_escaped) = (0_usize, false, false);
    source.find(|character| {
        match character {
            _ if is_escaped => is_escaped = false,
            '\\' => is_escaped = is_in_string,
            '"' => is_in_string = !is_in_string,
            _ if is_in_string => {}
            _ if depth == 0 && character == terminator => return true,
            '{' | '(' | '[' => depth += 1,
            '}' | ')' | ']' => depth = depth.saturating_sub(1),
            _ => {}
        }
        false
    })
}

/// The string literals that the mappings in `root` assign to the metadata `key`, directly or in a branch of `if` or
/// `match`. Returns none if an assignment has no such literal.
pub(crate) fn list_assigned_literals(root: &Node, key: &str) -> Vec<String> {
    let (mut literals, mut is_complete) = (Vec::new(), true);
    visit_scalars(root, &mut |mapping| {
        for statement in mapping.written().split("meta ").skip(1) {
            let target = statement.split_once('=').filter(|(target, _)| target.trim().trim_matches('"') == key);
            let Some((_, value)) = target else { continue };
            let pieces: Vec<&str> = value[..find_unnested(value, '\n').unwrap_or(value.len())].split('"').collect();
            let is_result = |[before, _, after]: &&[&str; 3]| {
                let before = before.trim_end();
                (before.is_empty() || before.ends_with(['{', '|']) || before.ends_with("=>"))
                    && after.trim_start_matches(' ').chars().next().is_none_or(|it| "},\n#".contains(it))
            };
            let results = pieces.array_windows().step_by(2).filter(is_result);
            let earlier_count = literals.len();
            literals.extend(results.map(|[_, literal, _]| (*literal).to_owned()));
            is_complete &= literals.len() > earlier_count;
        }
    });
    if is_complete { literals } else { Vec::new() }
}
