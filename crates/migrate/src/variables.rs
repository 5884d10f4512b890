//! Parses a config without the values of its variables, and chooses placeholders with which it compiles.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::Path;

use catchment_config::{Diagnostic, Environment, Node, Shape, Span};

/// YAML's flow indicators, each with the private-use character that replaces it inside a `${…}` reference.
const MASKS: [(char, char); 5] =
    [('{', '\u{e000}'), ('}', '\u{e001}'), ('[', '\u{e002}'), (']', '\u{e003}'), (',', '\u{e004}')];

/// The values that are tried in turn for a variable with no default. `NAME` stands for its name, which keeps two topics
/// distinct. None is ever connected to.
const PLACEHOLDERS: [&str; 9] =
    ["NAME", "http://NAME.invalid", "1", "1s", "true", "postgres://NAME.invalid/db", "INFO", "http", "postgres"];

/// The longest `${…}` reference that is recognized.
const MAX_REFERENCE_BYTES: usize = 4096;

pub(crate) struct SourceConfig {
    root: Node,
    /// The text that `root` was parsed from.
    text: String,
    is_masked: bool,
    /// The range in `text` and the name of each reference that has no default, in order.
    references: Vec<(Range<usize>, String)>,
    /// For each of those names, an index into [`PLACEHOLDERS`]. It is past the end once all have been tried.
    placeholder_indexes: BTreeMap<String, usize>,
}

impl SourceConfig {
    /// Redpanda Connect substitutes variables before it parses, so `[ ${BROKER} ]` is valid there but is not YAML.
    pub fn parse(path: &Path, original: &str) -> Result<Self, Diagnostic> {
        let parse = |text: &str| catchment_config::parse(&path.display().to_string(), text, &|_| None);
        let (root, text, is_masked) = match parse(original) {
            Ok(root) => (root, original.to_owned(), false),
            Err(error) if original.contains(MASKS.map(|(_, mask)| mask)) => return Err(error),
            Err(error) => {
                let text = mask_references(original);
                let get_line = |error: &Diagnostic| error.span.as_ref().map(Span::get_line_number);
                let root = parse(&text).map_err(|it| if get_line(&it) == get_line(&error) { error } else { it })?;
                (root, text, true)
            }
        };
        let (opening, closing) = if is_masked { ("$\u{e000}", '\u{e001}') } else { ("${", '}') };
        let find_reference = |(start, _): (usize, &str)| {
            let name = get_leading_name(&text[start + opening.len()..])?;
            let end = start + opening.len() + name.len();
            text[end..].starts_with(closing).then(|| (start..end, name.to_owned()))
        };
        let references: Vec<_> = text.match_indices(opening).filter_map(find_reference).collect();
        let placeholder_indexes = references.iter().map(|(_, name)| (name.clone(), 0)).collect();
        Ok(Self { root, text, is_masked, references, placeholder_indexes })
    }

    /// A value for each `env("NAME")` of a mapping, which the compiler would otherwise read from the process.
    pub fn list_env_placeholders(&self) -> BTreeMap<String, String> {
        let arguments = self.text.split("env(").skip(1).map(|call| call.trim_start_matches(['\\', '"', ' ']));
        arguments.filter_map(get_leading_name).map(|name| (name.to_owned(), "1".to_owned())).collect()
    }

    pub fn get_placeholder(&self, name: &str) -> Option<String> {
        let placeholder = PLACEHOLDERS.get(*self.placeholder_indexes.get(name)?).unwrap_or(&PLACEHOLDERS[0]);
        Some(placeholder.replace("NAME", &format!("{}_value", name.to_lowercase().replace('.', "_"))))
    }

    fn list_variables(&self, span: &Span) -> impl Iterator<Item = &String> {
        let Range { start, end } = span.get_range();
        let first = self.references.partition_point(|(range, _)| range.end <= start);
        self.references[first..].iter().take_while(move |(range, _)| range.start < end).map(|(_, name)| name)
    }

    pub fn has_placeholder(&self, span: &Span) -> bool {
        self.list_variables(span).next().is_some()
    }

    /// Takes the next placeholder for each variable in `error_spans`, and returns whether any changed.
    pub fn advance_placeholders<'s>(&mut self, error_spans: impl Iterator<Item = &'s Span>) -> bool {
        let names: BTreeSet<String> = error_spans.flat_map(|span| self.list_variables(span)).cloned().collect();
        let indexes = self.placeholder_indexes.iter_mut().filter(|(name, _)| names.contains(*name));
        indexes.filter(|(_, index)| **index < PLACEHOLDERS.len()).map(|(_, index)| *index += 1).count() > 0
    }

    /// The config, with the values of its variables from `environment`.
    pub fn substitute(&self, environment: Environment<'_>) -> Node {
        self.substitute_node(&self.root, environment)
    }

    fn substitute_node(&self, node: &Node, environment: Environment<'_>) -> Node {
        let substitute = |child| self.substitute_node(child, environment);
        match node.shape() {
            Shape::List(items) => node.with_items(items.iter().map(substitute).collect()),
            Shape::Map(entries) => {
                node.with_entries(entries.iter().map(|(key, value)| (substitute(key), substitute(value))).collect())
            }
            Shape::Scalar(written) if written.contains('$') => {
                let unmask = |character| MASKS.iter().find(|it| it.1 == character).map_or(character, |it| it.0);
                let written: String =
                    if self.is_masked { written.chars().map(unmask).collect() } else { written.into() };
                let is_quoted = self.text[node.span().get_range()].starts_with(['"', '\'']);
                let unquoted = unquote_default(&written).filter(|_| !is_quoted);
                Node::with_variables(node.span(), unquoted.as_ref().unwrap_or(&written), is_quoted, environment)
            }
            _ => node.clone(),
        }
    }
}

fn get_leading_name(text: &str) -> Option<&str> {
    let length = text.find(|it: char| !it.is_ascii_alphanumeric() && !matches!(it, '_' | '.')).unwrap_or(text.len());
    (length > 0).then(|| &text[..length])
}

/// Each `${NAME…}` in `text`, as its range.
pub(crate) fn find_references(text: &str) -> impl Iterator<Item = Range<usize>> {
    text.match_indices("${").filter_map(|(start, _)| {
        let rest = &text[start + 2..text.floor_char_boundary(start + MAX_REFERENCE_BYTES)];
        get_leading_name(rest)?;
        let length = rest.find(['}', '\n']).filter(|index| rest[*index..].starts_with('}'))?;
        Some(start..start + length + 3)
    })
}

fn mask_references(text: &str) -> String {
    let mask = |character| MASKS.iter().find(|it| it.0 == character).map_or(character, |it| it.1);
    let (mut masked, mut copied) = (String::new(), 0);
    for range in find_references(text) {
        if range.start >= copied {
            masked.push_str(&text[copied..range.start]);
            copied = range.end;
            masked.extend(text[range].chars().map(mask));
        }
    }
    masked + &text[copied..]
}

/// `${NAME:text}` for the whole scalar `${NAME:"text"}`, whose quotes Redpanda Connect's YAML parser removes.
fn unquote_default(written: &str) -> Option<String> {
    let (name, default) = written.strip_prefix("${")?.strip_suffix('}')?.split_once(':')?;
    let default = ['"', '\''].into_iter().find_map(|quote| default.strip_prefix(quote)?.strip_suffix(quote))?;
    (get_leading_name(name) == Some(name) && !default.contains(['}', '\\'])).then(|| format!("${{{name}:{default}}}"))
}
