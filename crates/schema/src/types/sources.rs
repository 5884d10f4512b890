//! Finds the input field that an output field is a copy of, by comparing their values in every sample.

use std::mem;

use catchment_value::stack::with_stack;
use catchment_value::{Arena, Value};

use super::model::{DataType, Field, TypeTree};

/// A recursive type has endless paths, so only this many of the shortest are candidates.
const MAX_SOURCES: usize = 2_000;
const MAX_PATH_LENGTH: usize = 16;
/// An item of an output's array is compared with this many items of an input's.
const MAX_COMPARED_ITEMS: usize = 1_000;

/// Field names, and `None` for the items of an array or map.
pub(super) type Path<'p> = [Option<&'p str>];

/// A value in an output, and the whole input that the output came from.
#[derive(Clone, Copy)]
pub(super) struct Observation<'a> {
    pub value: Value<'a>,
    pub input: Value<'a>,
}

/// A type within the input's schema.
pub(super) struct Source<'t> {
    path: Vec<Option<&'t str>>,
    pub data_type: &'t DataType,
    pub field: Option<&'t Field>,
}

impl Source<'_> {
    /// Whether it has the same parent in the input as `path` has in the output.
    pub fn is_sibling_of(&self, path: &Path<'_>) -> bool {
        self.path.len() == path.len() && self.path.iter().zip(path).rev().skip(1).all(|(left, right)| left == right)
    }
}

#[derive(Default)]
pub(super) struct Sources<'t>(Vec<Source<'t>>);

impl<'t> Sources<'t> {
    pub fn new(tree: &'t TypeTree) -> Self {
        let (mut sources, mut index) = (vec![Source { path: Vec::new(), data_type: &tree.root, field: None }], 0);
        while index < sources.len() && sources.len() < MAX_SOURCES && sources[index].path.len() < MAX_PATH_LENGTH {
            let (parent_path, parent_type) = (sources[index].path.clone(), sources[index].data_type);
            let extend_path = |segment| [&parent_path[..], &[segment]].concat();
            for branch in parent_type.get_branches() {
                if let DataType::Array(item) | DataType::Map(item) = branch {
                    sources.push(Source { path: extend_path(None), data_type: item, field: None });
                }
                sources.extend(tree.get_fields(branch).into_iter().flatten().map(|field| Source {
                    path: extend_path(Some(&field.name)),
                    data_type: &field.data_type,
                    field: Some(field),
                }));
            }
            index += 1;
        }
        Self(sources)
    }

    /// Whether the input has a map at `path`.
    pub fn has_map_at(&self, path: &Path<'_>) -> bool {
        self.list_types_at(path).iter().any(|branch| matches!(branch, DataType::Map(_)))
    }

    /// The types, none of them a union, that the input has at `path`.
    pub fn list_types_at(&self, path: &Path<'_>) -> Vec<DataType> {
        self.0.iter().filter(|source| source.path == path).flat_map(|it| it.data_type.get_branches()).cloned().collect()
    }

    /// Whether the input has a timestamp in nanoseconds.
    pub fn has_nanoseconds(&self) -> bool {
        self.0.iter().any(|source| source.data_type.has_nanoseconds())
    }

    /// The source that has the value of each of `observations`, which are at `path` in the outputs. It is the one with
    /// the same path, or else with the same name, or else any, if the values are distinctive and the type is unambiguous.
    pub fn find_source<'a>(
        &self,
        path: &Path<'_>,
        observations: &[Observation<'a>],
        arena: &'a Arena,
    ) -> Option<&Source<'t>> {
        let is_match =
            |source: &&Source<'_>| observations.iter().all(|it| contains_at(it.input, &source.path, it.value, arena));
        let same_path = self.0.iter().filter(|source| source.path == path).find(is_match);
        if same_path.is_some() || observations.is_empty() {
            return same_path;
        }
        let name = path.last().filter(|name| name.is_some());
        if let Some(source) = self.0.iter().filter(|source| name.is_some() && source.path.last() == name).find(is_match)
        {
            return Some(source);
        }
        let is_distinctive = observations.iter().any(|it| !matches!(it.value, Value::Null | Value::Bool(_)));
        let mut matches = self.0.iter().filter(|_| is_distinctive).filter(is_match);
        matches.next().filter(|first| matches.all(|other| other.data_type == first.data_type))
    }
}

/// Whether `parent` has `expected` at `path`. What is missing counts as null.
fn contains_at<'a>(parent: Value<'a>, path: &Path<'_>, expected: Value<'a>, arena: &'a Arena) -> bool {
    let Some((segment, rest)) = path.split_first() else { return is_identical(parent, expected, arena) };
    let contains = |child| contains_at(child, rest, expected, arena);
    match (segment, parent) {
        (Some(name), Value::Object(object)) => contains(object.get(name).unwrap_or_default()),
        (None, Value::Array(array)) => array.iter().take(MAX_COMPARED_ITEMS).any(contains),
        (None, Value::Object(object)) => object.iter().take(MAX_COMPARED_ITEMS).map(|(_, value)| value).any(contains),
        _ => matches!(expected, Value::Null),
    }
}

/// Equal, and of the same types throughout, so that a converted value does not count as a copy.
fn is_identical<'a>(left: Value<'a>, right: Value<'a>, arena: &'a Arena) -> bool {
    let is_identical = |left, right| with_stack(|| is_identical(left, right, arena));
    match (left, right) {
        (Value::Array(left), Value::Array(right)) => {
            left.len() == right.len() && left.iter().zip(right.iter()).all(|(left, right)| is_identical(left, right))
        }
        (Value::Object(left), Value::Object(right)) => {
            left.len() == right.len()
                && left.iter().all(|(key, left)| right.get(key).is_some_and(|it| is_identical(left, it)))
        }
        (Value::Int(left), Value::Int(right)) => left == right,
        _ => {
            mem::discriminant(&left) == mem::discriminant(&right)
                && left.to_text(arena).ok() == right.to_text(arena).ok()
        }
    }
}
