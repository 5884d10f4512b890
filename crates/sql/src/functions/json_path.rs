//! JSON paths that select by key, index and wildcard, such as `$.items[0]['unit price']`.

use catchment_value::{Arena, Value};

use super::InvalidArgument;

/// Selection recurses once for each step.
const MAX_STEPS: usize = 100;

#[derive(Clone, PartialEq)]
enum Step {
    Key(String),
    /// A negative index counts from the end.
    Index(isize),
    Wildcard,
}

#[derive(Clone)]
pub(super) struct JsonPath(Vec<Step>);

impl JsonPath {
    /// The modes `lax` and `strict` select the same values.
    pub fn compile(source: &str, _: &Arena) -> Result<Self, InvalidArgument> {
        let refuse = |rest: &str| {
            InvalidArgument::new("the JSON path is not valid, or not supported").with_excerpt(rest).help(
                "a path is $ followed by .key, ['key'], [0] or [*]; there are no filters, slices or recursive descent",
            )
        };
        let path = match source.trim().split_once(' ') {
            Some((mode, path)) if mode.eq_ignore_ascii_case("lax") || mode.eq_ignore_ascii_case("strict") => {
                path.trim_start()
            }
            _ => source.trim(),
        };
        let (mut rest, mut steps) = (path.strip_prefix('$').ok_or_else(|| refuse(source))?, Vec::new());
        while !rest.is_empty() {
            if steps.len() == MAX_STEPS {
                return Err(InvalidArgument::new(&format!("the JSON path has more than {MAX_STEPS} steps")));
            }
            let step;
            (step, rest) = parse_step(rest).ok_or_else(|| refuse(rest))?;
            steps.push(step);
        }
        Ok(Self(steps))
    }

    /// Compiles a path that selects at most one value.
    pub fn compile_singular(source: &str, arena: &Arena) -> Result<Self, InvalidArgument> {
        let path = Self::compile(source, arena)?;
        if path.has_wildcard() {
            return Err(InvalidArgument::new("this function takes no wildcard in its JSON path")
                .help("JSON_QUERY gives all the matches"));
        }
        Ok(path)
    }

    pub fn has_wildcard(&self) -> bool {
        self.0.contains(&Step::Wildcard)
    }

    pub fn visit_matches<'a>(&self, document: Value<'a>, visit: &mut impl FnMut(Value<'a>)) {
        follow_steps(&self.0, document, visit);
    }

    /// The last match, which is the only one unless the path has a wildcard.
    pub fn select<'a>(&self, document: Value<'a>) -> Option<Value<'a>> {
        let mut selected = None;
        self.visit_matches(document, &mut |value| selected = Some(value));
        selected
    }
}

/// The first step of `path`, and the text after it.
fn parse_step(path: &str) -> Option<(Step, &str)> {
    let after_dot = path.strip_prefix('.');
    if let Some(inside) = after_dot.unwrap_or(path).strip_prefix('[') {
        if let Some((key, rest)) = split_quoted(inside) {
            return Some((key, rest.strip_prefix(']')?));
        }
        let (subscript, rest) = inside.split_once(']')?;
        return Some((
            if subscript == "*" { Step::Wildcard } else { Step::Index(subscript.trim().parse().ok()?) },
            rest,
        ));
    }
    let member = after_dot?;
    split_quoted(member).or_else(|| match member.split_at(member.find(['.', '[']).unwrap_or(member.len())) {
        ("*", rest) => Some((Step::Wildcard, rest)),
        (key, _) if key.is_empty() || key.contains(['(', ']', '\'', '"', '*']) => None,
        (key, rest) => Some((Step::Key(key.to_owned()), rest)),
    })
}

fn split_quoted(text: &str) -> Option<(Step, &str)> {
    let quote = text.chars().next().filter(|first| matches!(first, '\'' | '"'))?;
    let (key, rest) = text[1..].split_once(quote).filter(|(key, _)| !key.contains('\\'))?;
    Some((Step::Key(key.to_owned()), rest))
}

fn follow_steps<'a>(steps: &[Step], value: Value<'a>, visit: &mut impl FnMut(Value<'a>)) {
    let Some((step, rest)) = steps.split_first() else { return visit(value) };
    let descend = |child| follow_steps(rest, child, visit);
    match (step, value) {
        (Step::Key(key), Value::Object(object)) => object.get(key).into_iter().for_each(descend),
        (Step::Index(index), Value::Array(array)) => {
            let from_start = usize::try_from(*index).ok().or_else(|| array.len().checked_add_signed(*index));
            from_start.and_then(|index| array.get(index)).into_iter().for_each(descend);
        }
        (Step::Wildcard, Value::Array(array)) => array.iter().for_each(descend),
        (Step::Wildcard, Value::Object(object)) => object.iter().map(|(_, member)| member).for_each(descend),
        _ => {}
    }
}
