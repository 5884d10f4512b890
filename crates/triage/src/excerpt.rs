//! Finds in the topology file the expression at which a record failed.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use catchment_config::{Diagnostic, Node, Shape, Source, Span};
use catchment_envelope::Envelope;
use catchment_plan::LogicalPlan;

use crate::details::FaultDetails;

/// The failing line of the file, with its location and without secrets. `None` if the stage has changed since.
pub fn render_excerpt(topology: &LogicalPlan, fault: &FaultDetails<'_>) -> Option<String> {
    let envelope = Some(&fault.envelope).filter(|envelope| fault.stage.is_defined_as(&envelope.revision))?;
    render_excerpt_from(&topology.document, envelope)
}

/// [`render_excerpt`] from any version of the file, whatever the revision of `envelope`.
pub fn render_excerpt_from(document: &Node, envelope: &Envelope<'_>) -> Option<String> {
    let step = resolve_path(document, &envelope.path)?;
    let body = [&*envelope.name, "check"].into_iter().find_map(|key| step.entry(key)).map_or(step, |(_, body)| body);
    let body = body.entry("message").map_or(body, |(_, message)| message);
    let shape = envelope.shape.as_ref().unwrap_or(&envelope.what);
    let failing_line = match &*envelope.name {
        "javascript" => locate_script_line(body, shape),
        "json_schema" => ["schema", "schema_path"].into_iter().find_map(|key| locate_rule(&body.entry(key)?.1, shape)),
        "schema" => locate_rule(body, shape),
        "branch" => {
            let key = if envelope.what.contains("request mapping failed: ") { "request_map" } else { "result_map" };
            body.entry(key).and_then(|(_, mapping)| locate_mapping_line(mapping, shape))
        }
        _ => locate_mapping_line(body, shape),
    };
    let span = failing_line.unwrap_or_else(|| body.span().clone());
    Some(Diagnostic::at(&span, "").to_string().split_once('\n')?.1.to_owned())
}

/// Resolves `path`, whose names may contain dots. A list item is named by its index or by its label.
fn resolve_path<'n>(node: &'n Node, path: &str) -> Option<&'n Node> {
    if path.is_empty() {
        return Some(node);
    }
    let enter = |name: &str, child: &'n Node| match path.strip_prefix(name)? {
        "" => Some(child),
        rest => resolve_path(child, rest.strip_prefix('.')?),
    };
    if let Shape::Map(entries) = node.shape() {
        return entries.iter().find_map(|(key, child)| enter(key.written(), child));
    }
    node.items().ok()?.iter().enumerate().find_map(|(index, item)| {
        enter(&index.to_string(), item).or_else(|| enter(item.entry("label")?.1.written(), item))
    })
}

/// The line of a Bloblang error. Inside a map it is the map's line, and not the one that applies the map.
fn locate_mapping_line(mapping: &Node, shape: &str) -> Option<Span> {
    let (line, rest) = shape.split_once("failed assignment (line ")?.1.split_once("): ")?;
    let files = mapping.span().get_referenced_files();
    let find_file = |name: &str| files.iter().find(|file| Path::new(file.get_name()).ends_with(name));
    let (file, rest) = rest
        .strip_prefix("in ")
        .and_then(|rest| rest.split_once(": "))
        .and_then(|(name, rest)| Some((Some(find_file(name)?), rest)))
        .unwrap_or((None, rest));
    let locate_in_map = || {
        let (location, _) = rest.strip_prefix("in map ")?.split_once(" (line ")?.1.split_once("): ")?;
        match location.split_once(" of ") {
            Some((line, name)) => locate_line(mapping, Some(find_file(name)?), line),
            None => locate_line(mapping, None, location),
        }
    };
    locate_in_map().or_else(|| locate_line(mapping, file, line))
}

fn locate_script_line(config: &Node, shape: &str) -> Option<Span> {
    let (_, line) = shape.strip_suffix(')')?.rsplit_once(" (line ")?;
    let (_, script) = config.entry("code").or_else(|| config.entry("file"))?;
    locate_line(script, script.span().get_referenced_files().first(), line)
}

/// The line with the number `line` in `file`, or without a file in the text of `node`.
fn locate_line(node: &Node, file: Option<&Arc<Source>>, line: &str) -> Option<Span> {
    locate_range(node, file, |text| {
        let line = text.lines().nth(line.parse::<usize>().ok()?.checked_sub(1)?)?.trim();
        let start = line.as_ptr().addr() - text.as_ptr().addr();
        Some(start..start + line.len())
    })
}

/// The keyword of a JSON Schema that the pointer in `shape` names.
fn locate_rule(schema: &Node, shape: &str) -> Option<Span> {
    let (pointer, _) = shape.split_once(" at `#/")?.1.split_once('`')?;
    if let Shape::Map(_) = schema.shape() {
        return resolve_pointer(schema, pointer);
    }
    locate_range(schema, schema.span().get_referenced_files().first(), |text| {
        Some(resolve_pointer(&catchment_config::parse("", text, &|_| None).ok()?, pointer)?.get_range())
    })
}

/// The span of the key or list item that a JSON Pointer names. `pointer` has no leading slash.
fn resolve_pointer(root: &Node, pointer: &str) -> Option<Span> {
    let (_, span) = pointer.split('/').try_fold((root, root.span()), |(node, _), token| {
        let token = token.replace("~1", "/").replace("~0", "~");
        match node.shape() {
            Shape::List(items) => items.get(token.parse::<usize>().ok()?).map(|item| (item, item.span())),
            _ => node.entry(&token).map(|(key, value)| (value, key.span())),
        }
    })?;
    Some(span.clone())
}

/// The span of the range that `find_range` selects in `file`, or without a file in the text of `node`.
fn locate_range(
    node: &Node,
    file: Option<&Arc<Source>>,
    find_range: impl FnOnce(&str) -> Option<Range<usize>>,
) -> Option<Span> {
    if let Some(file) = file {
        return Some(Span::new(file, find_range(file.get_text())?));
    }
    let text = node.text().ok()?;
    Some(text.locate(find_range(text.as_str())?))
}
