//! Bundles a JSON Schema with those that it refers to, so that the validator never needs to fetch one.

use std::collections::BTreeSet;

use catchment_schema::{SchemaError, SchemaSource};
use serde_json::Value as Json;

/// The member of the bundle that lists the referenced schemas.
const REFERENCES_KEY: &str = "x-references";

fn parse_document(text: &str) -> Result<Json, SchemaError> {
    serde_json::from_str(text).map_err(|error| SchemaError(format!("the schema is not JSON: {error}")))
}

fn visit_references(json: &mut Json, visit: &mut impl FnMut(&mut String)) {
    match json {
        Json::Array(items) => items.iter_mut().for_each(|item| visit_references(item, visit)),
        Json::Object(members) => members.iter_mut().for_each(|(key, value)| match value {
            Json::String(reference) if key == "$ref" => visit(reference),
            _ => visit_references(value, visit),
        }),
        _ => {}
    }
}

/// Splits a `$ref` into its document, which is empty for the same one, and its fragment.
fn split_reference(reference: &str) -> (&str, &str) {
    reference.split_once('#').unwrap_or((reference, ""))
}

/// The files that the schema in `text` refers to.
pub(crate) fn list_referenced_files(text: &str) -> Result<Vec<String>, SchemaError> {
    let mut names = BTreeSet::new();
    visit_references(&mut parse_document(text)?, &mut |reference| {
        names.insert(split_reference(reference).0.to_owned());
    });
    // A URL may be the `$id` of a part of the schema. If it is not, the validator reports it.
    Ok(names.into_iter().filter(|name| !name.is_empty() && !name.contains(':')).collect())
}

/// A `$ref` may be relative where the name of the registry's reference is a URL, and the other way round.
fn find_reference<'s>(source: &'s SchemaSource, name: &str) -> Option<&'s SchemaSource> {
    let get_file_name = |path: &str| path.rsplit('/').next().map(str::to_owned);
    let exact = source.references.iter().find(|(other, _)| other == name);
    let similar = || source.references.iter().find(|(other, _)| get_file_name(other) == get_file_name(name));
    exact.or_else(similar).map(|(_, referenced)| &**referenced)
}

pub(crate) fn bundle_references(root: &SchemaSource) -> Result<Json, SchemaError> {
    let (mut sources, mut documents) = (vec![root], Vec::new());
    let get_pointer = |index: usize| index.checked_sub(1).map_or(String::new(), |at| format!("/{REFERENCES_KEY}/{at}"));
    while let Some(&source) = sources.get(documents.len()) {
        let (own_index, mut document) = (documents.len(), parse_document(&source.text)?);
        visit_references(&mut document, &mut |reference| {
            let (name, fragment) = split_reference(reference);
            let target_index = match find_reference(source, name) {
                _ if name.is_empty() => own_index,
                Some(target) => sources.iter().position(|known| std::ptr::eq(*known, target)).unwrap_or_else(|| {
                    sources.push(target);
                    sources.len() - 1
                }),
                None => return,
            };
            let is_anchor = !fragment.is_empty() && !fragment.starts_with('/');
            *reference = format!("#{}{fragment}", if is_anchor { String::new() } else { get_pointer(target_index) });
        });
        // An identifier would change the base against which the rewritten references resolve.
        if let Some(members) = document.as_object_mut().filter(|_| own_index > 0) {
            members.retain(|key, _| !["$id", "id", "$schema"].contains(&key.as_str()));
        }
        documents.push(document);
    }
    let mut bundle = documents.remove(0);
    if !documents.is_empty() {
        bundle[REFERENCES_KEY] = documents.into();
    }
    Ok(bundle)
}
