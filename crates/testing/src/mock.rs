//! Compiles the `fail` steps of a mock that imitate the mocked step.

use catchment_config::{Diagnostic, Node, Shape};
use catchment_processors::MockFailure;

const OPTION_KEYS: [&str; 4] = ["label", "enabled", "timeout", "undo"];

/// Returns `mock`, in which each `fail` that has a `status` or a `kind`, at any depth, fails as `original` would.
pub(crate) fn compile_failures(mock: &Node, original: &Node, root: &Node) -> Result<Node, Diagnostic> {
    let compile = |node: &Node| compile_failures(node, original, root);
    let entries = match mock.shape() {
        Shape::List(items) => return Ok(mock.with_items(items.iter().map(compile).collect::<Result<_, _>>()?)),
        Shape::Map(entries) => entries,
        Shape::Null | Shape::Scalar(_) => return Ok(mock.clone()),
    };
    let mut compiled = Vec::new();
    for (key, value) in entries {
        if key.written() != "fail" || value.entry("status").or(value.entry("kind")).is_none() {
            compiled.push((key.clone(), compile(value)?));
            continue;
        }
        let step = resolve_resource(original, root);
        let mut processors = step.entries()?.iter().filter(|(key, _)| !OPTION_KEYS.contains(&key.written()));
        let (name, config) = processors.next().ok_or_else(|| key.error("the mocked step names no processor"))?;
        let failure: MockFailure = value.parse()?;
        compiled.push((failure.compile(name, config).map_err(|error| error.or_at(key.span()))?, config.clone()));
        compiled.extend(step.entry("label").filter(|_| mock.entry("label").is_none()).cloned());
    }
    Ok(mock.with_entries(compiled))
}

/// The resource that `step` uses, or else `step` itself.
fn resolve_resource<'n>(step: &'n Node, root: &'n Node) -> &'n Node {
    let Some((_, label)) = step.entry("resource") else { return step };
    let resources = root.entry("processor_resources").and_then(|(_, list)| list.items().ok()).unwrap_or_default();
    let has_label = |resource: &&Node| resource.entry("label").is_some_and(|(_, own)| own.written() == label.written());
    resources.iter().find(has_label).unwrap_or(step)
}
