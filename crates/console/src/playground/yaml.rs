//! Writes part of a topology as block-style YAML, with its variables as they were written.

use catchment_config::{Node, Shape};
use serde_json::Value;

/// The keys whose values are code. They are written as literal blocks, in which no character needs quoting.
const CODE_KEYS: &[&str] = &["bloblang", "code", "mapping", "mutation", "request_map", "result_map"];

pub fn render_yaml(node: &Node) -> String {
    render_lines(node, false).join("\n") + "\n"
}

/// Whether both nodes have the same text and types, whatever their styles.
pub fn is_same_yaml(one: &Node, other: &Node) -> bool {
    match (one.shape(), other.shape()) {
        (Shape::Null, Shape::Null) => true,
        (Shape::Scalar(a), Shape::Scalar(b)) => a == b && is_number_or_boolean(one) == is_number_or_boolean(other),
        (Shape::List(a), Shape::List(b)) => a.len() == b.len() && a.iter().zip(b).all(|(a, b)| is_same_yaml(a, b)),
        (Shape::Map(a), Shape::Map(b)) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| is_same_yaml(&a.0, &b.0) && is_same_yaml(&a.1, &b.1))
        }
        _ => false,
    }
}

fn is_number_or_boolean(scalar: &Node) -> bool {
    !scalar.written().contains("${") && scalar.parse::<Value>().is_ok_and(|value| !value.is_string())
}

/// In a literal block, the lines after the first are already indented.
fn render_lines(node: &Node, is_code: bool) -> Vec<String> {
    let indent = |line: String| if line.is_empty() { line } else { format!("  {line}") };
    let mut lines = Vec::new();
    match node.shape() {
        Shape::Null => lines.push("null".to_owned()),
        Shape::List([]) => lines.push("[]".to_owned()),
        Shape::Map([]) => lines.push("{}".to_owned()),
        Shape::Scalar(_) => lines.extend(render_scalar(node, is_code).split('\n').map(str::to_owned)),
        Shape::List(items) => {
            for item in items {
                let mut item_lines = render_lines(item, false).into_iter();
                lines.extend(item_lines.next().map(|line| format!("- {line}")));
                lines.extend(item_lines.map(indent));
            }
        }
        Shape::Map(entries) => {
            for (key, value) in entries {
                let is_plain = key.written().starts_with(|it: char| it.is_ascii_alphabetic() || "_$".contains(it))
                    && key.written().chars().all(|it| it.is_ascii_alphanumeric() || "_$.-".contains(it))
                    && !key.written().eq_ignore_ascii_case("null");
                let name = if is_plain { key.written().to_owned() } else { Value::from(key.written()).to_string() };
                let mut value_lines = render_lines(value, CODE_KEYS.contains(&key.written())).into_iter();
                if let Shape::List([_, ..]) | Shape::Map([_, ..]) = value.shape() {
                    lines.push(format!("{name}:"));
                    lines.extend(value_lines.map(indent));
                } else {
                    lines.extend(value_lines.next().map(|line| format!("{name}: {line}")));
                    lines.extend(value_lines);
                }
            }
        }
    }
    lines
}

/// Chooses the first style that the parser reads back as `scalar`.
fn render_scalar(scalar: &Node, is_code: bool) -> String {
    let text = scalar.written();
    let header = if text.ends_with('\n') { "|" } else { "|-" };
    let block = text.lines().fold(header.to_owned(), |block, line| block + "\n  " + line);
    let (plain, quoted) = (text.to_owned(), format!("'{}'", text.replace('\'', "''")));
    let styles = if is_code || text.contains('\n') { vec![block] } else { vec![plain, quoted] };
    let round_trips = |style: &String| {
        let parsed = catchment_config::parse("", &format!("key: {style}\n"), &|_| None);
        parsed.is_ok_and(|map| map.entry("key").is_some_and(|(_, value)| is_same_yaml(value, scalar)))
    };
    styles.into_iter().find(round_trips).unwrap_or_else(|| Value::from(text).to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Node {
        catchment_config::parse("test", text, &|_| None).unwrap()
    }

    #[test]
    fn rendered_yaml_parses_to_the_same_tree() {
        let tree = parse(
            r##"{a: ["1", 1, true, "true", "null", null, "", "a: b", "# c", "it's", "${UNSET}", " x", "x\n", "x\n\ny"],
                "b: c": [[], {}, [[1, 2], {code: " indented\nfirst", mapping: "a\r\nb\n\n"}]], "null": "\u0007"}"##,
        );
        let text = render_yaml(&tree);
        assert!(is_same_yaml(&parse(&text), &tree), "{text}");
        assert!(!is_same_yaml(&parse("a: 1"), &parse("a: '1'")));
    }

    #[test]
    fn code_is_written_as_a_literal_block() {
        let tree = parse(r#"{try: [{label: a, mapping: "root.a = 1\nroot.b = 2\n"}, {mutation: root.c = 3}]}"#);
        let expected = "try:\n  - label: a\n    mapping: |\n      root.a = 1\n      root.b = 2\n  - mutation: |-\n      root.c = 3\n";
        assert_eq!(render_yaml(&tree), expected);
    }
}
