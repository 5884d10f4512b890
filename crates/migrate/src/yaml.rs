//! Writes a tree as block YAML, with its variables as they were written.

use catchment_config::{Node, Shape};
use serde_json::Value as Json;

/// A list of scalars up to this length is written on one line.
const MAX_FLOW_LIST_BYTES: usize = 80;

/// Renders a topology, with a blank line between its top-level keys.
pub(crate) fn render_document(root: &Node) -> String {
    let entries = root.entries().unwrap_or_default().iter();
    entries.map(|entry| render_node(&root.with_entries(vec![entry.clone()]))).collect::<Vec<_>>().join("\n")
}

pub(crate) fn render_node(node: &Node) -> String {
    let mut text = String::new();
    write_value(&mut text, node, 0, true);
    text.split_off(1)
}

/// Writes what follows a `:` or a `-`. With `is_inline` a collection starts on the current line.
fn write_value(text: &mut String, node: &Node, indent: usize, is_inline: bool) {
    let start_item = |text: &mut String, index: usize| match (index, is_inline) {
        (0, true) => text.push(' '),
        (0, false) => *text += &format!("\n{:indent$}", ""),
        _ => *text += &" ".repeat(indent),
    };
    match node.shape() {
        Shape::Null => *text += " null\n",
        Shape::Map([]) => *text += " {}\n",
        Shape::List(items) if let Some(list) = format_flow_list(items) => *text += &format!(" {list}\n"),
        Shape::Scalar(written) => match format_block_scalar(written, indent) {
            Some(block) => *text += &format!(" {block}"),
            None => *text += &format!(" {}\n", format_scalar(node, "")),
        },
        Shape::List(items) => {
            for (index, item) in items.iter().enumerate() {
                start_item(text, index);
                text.push('-');
                write_value(text, item, indent + 2, true);
            }
        }
        Shape::Map(entries) => {
            for (index, (key, value)) in entries.iter().enumerate() {
                start_item(text, index);
                *text += &format!("{}:", format_scalar(key, ""));
                write_value(text, value, indent + 2, false);
            }
        }
    }
}

fn format_flow_list(items: &[Node]) -> Option<String> {
    let format_item = |item: &Node| matches!(item.shape(), Shape::Scalar(_)).then(|| format_scalar(item, ",[]{}"));
    let list = format!("[{}]", items.iter().map(format_item).collect::<Option<Vec<_>>>()?.join(", "));
    (list.len() <= MAX_FLOW_LIST_BYTES).then_some(list)
}

/// The value of the only key of the YAML `{key}: {text}`.
fn parse_value(text: &str) -> Option<Node> {
    let root = catchment_config::parse("", &format!("key: {text}"), &|_| None).ok()?;
    let [(_, value)] = root.entries().ok()? else { return None };
    Some(value.clone())
}

/// A literal block for text of several lines, if it parses to the same text.
fn format_block_scalar(written: &str, indent: usize) -> Option<String> {
    let header = if written.ends_with('\n') { "|\n" } else { "|-\n" };
    let format_line = |line: &str| if line.is_empty() { "\n".to_owned() } else { format!("{:indent$}{line}\n", "") };
    let block = written.contains('\n').then(|| written.lines().map(format_line).fold(header.to_owned(), |a, b| a + &b));
    block.filter(|block| parse_value(block).is_some_and(|parsed| parsed.written() == written))
}

/// The simplest one-line form that parses to the same text and type. A plain one has none of `indicators`.
fn format_scalar(node: &Node, indicators: &str) -> String {
    let written = node.written();
    let is_same = |candidate: &String| {
        parse_value(candidate).is_some_and(|parsed| {
            let has_same_type = written.contains("${") || parsed.parse::<Json>().ok() == node.parse::<Json>().ok();
            matches!(parsed.shape(), Shape::Scalar(text) if text == written) && has_same_type
        })
    };
    let is_plain = !written.starts_with('!') && !written.contains(|it| indicators.contains(it));
    let candidates = [is_plain.then(|| written.to_owned()), Some(format!("'{}'", written.replace('\'', "''")))];
    let mut candidates = candidates.into_iter().flatten().filter(|_| !written.contains(char::is_control));
    candidates.find(is_same).unwrap_or_else(|| Json::from(written).to_string())
}
