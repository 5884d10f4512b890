//! Parses a schema and its references.

mod defaults;
mod logical;
mod named;
mod types;

use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use catchment_schema::{SchemaError, SchemaSource};
use catchment_value::Arena;
use foldhash::HashSet;

use crate::schema::Schema;
use types::Parser;

impl Schema {
    /// Parses `source`, whose references define the named types that it does not define itself.
    pub fn parse(source: &SchemaSource) -> Result<Arc<Self>, SchemaError> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let arena = Arena::new();
        let mut parser = Parser::new(&arena);
        let mut text_length = source.text.len();
        for (name, reference) in sort_references(source) {
            let in_reference = |error| SchemaError(format!("in the reference `{name}`: {error}"));
            parser.parse_document(&reference.text).map_err(in_reference)?;
            text_length += reference.text.len();
        }
        parser.schema.root = parser.parse_document(&source.text)?;
        let mut schema = parser.schema;
        defaults::encode_defaults(&mut schema, &parser.defaults, text_length);
        schema.id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        Ok(Arc::new(schema))
    }
}

/// The full names that `text` uses and does not define, in order of first use.
pub fn list_undefined_names(text: &str) -> Result<Vec<String>, SchemaError> {
    Ok(list_names(text)?.1)
}

/// The full names of the records, enums and fixed types that `text` defines.
pub fn list_defined_names(text: &str) -> Result<Vec<String>, SchemaError> {
    Ok(list_names(text)?.0)
}

/// The defined and the undefined names.
fn list_names(text: &str) -> Result<(Vec<String>, Vec<String>), SchemaError> {
    let arena = Arena::new();
    let mut parser = Parser::new(&arena);
    parser.undefined_names = Some(Vec::new());
    parser.parse_document(text)?;
    let undefined = parser.undefined_names.unwrap_or_default();
    let placeholders: HashSet<&str> = undefined.iter().map(String::as_str).collect();
    let names = parser.schema.nodes.iter().filter_map(|node| Some(&*node.name.as_ref()?.full));
    Ok((names.filter(|name| !placeholders.contains(name)).map(str::to_owned).collect(), undefined))
}

/// Each direct or indirect reference of `root` once, after those that it refers to.
fn sort_references(root: &SchemaSource) -> Vec<(&str, &SchemaSource)> {
    let (mut sorted, mut visited) = (Vec::new(), HashSet::default());
    let mut stack = vec![("", root, root.references.iter())];
    while let Some((name, source, references)) = stack.last_mut() {
        match references.next() {
            Some((name, reference)) if visited.insert(Arc::as_ptr(reference)) => {
                stack.push((name, reference, reference.references.iter()));
            }
            Some(_) => {}
            None => {
                sorted.extend((!ptr::eq(*source, root)).then_some((*name, *source)));
                stack.pop();
            }
        }
    }
    sorted
}
