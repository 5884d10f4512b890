//! Infers the types of a stage's output from samples.

use std::collections::HashMap;

use catchment_value::stack::with_stack;
use catchment_value::{Arena, Narrow, Value};

use super::model::{DEFAULT_DECIMAL_PRECISION, DataType, Field, Language, TypeTree};
use super::names::{is_identifier, to_type_name};
use super::sources::{Observation, Sources};
use crate::{LogicalType, TimeUnit};

/// One output, with the input that it came from.
#[derive(Clone, Copy)]
pub struct Sample<'a> {
    pub input: Value<'a>,
    pub output: Value<'a>,
}

pub struct Inference {
    pub types: TypeTree,
    /// The paths at which no sample has a value other than null. Each has been given the type string.
    pub untyped_paths: Vec<String>,
}

/// The types that hold the output of all `samples`, in a form that `language` has. Where an output's values are copies
/// of an input's field, they keep that field's type in `input_types`.
pub fn infer_types<'a>(
    samples: &[Sample<'a>],
    input_types: Option<&TypeTree>,
    language: Language,
    arena: &'a Arena,
) -> Inference {
    let mut inferrer = Inferrer {
        sources: &input_types.map(Sources::new).unwrap_or_default(),
        types: input_types.cloned().unwrap_or_default(),
        path: Vec::new(),
        untyped_paths: Vec::new(),
        language,
        arena,
    };
    let observations: Vec<_> =
        samples.iter().map(|sample| Observation { value: sample.output, input: sample.input }).collect();
    let mut root = inferrer.infer_field("", &observations).data_type;
    if !samples.iter().any(|sample| sample.output.is_absent()) {
        root = root.without_null();
    }
    Inference { types: TypeTree { root, ..inferrer.types }, untyped_paths: inferrer.untyped_paths }
}

struct Inferrer<'t, 'a> {
    sources: &'t Sources<'t>,
    types: TypeTree,
    path: Vec<Option<&'a str>>,
    untyped_paths: Vec<String>,
    language: Language,
    arena: &'a Arena,
}

impl<'a> Inferrer<'_, 'a> {
    /// The field `name` at the current path.
    fn infer_field(&mut self, name: &str, observations: &[Observation<'a>]) -> Field {
        let source = self.sources.find_source(&self.path, observations, self.arena);
        let mut field = match source.filter(|source| self.types.is_expressible(source.data_type, self.language)) {
            Some(source) => {
                let attributes = source.field.cloned().unwrap_or_default();
                let protobuf_number = attributes.protobuf_number.filter(|_| source.is_sibling_of(&self.path));
                Field { name: name.to_owned(), data_type: source.data_type.clone(), protobuf_number, ..attributes }
            }
            None => Field::new(name, with_stack(|| self.infer_from_values(observations))),
        };
        if observations.iter().any(|it| it.value.is_absent()) && !field.data_type.is_nullable() {
            (field.data_type, field.avro_default) = (field.data_type.with_null(), None);
        }
        field
    }

    /// `segment` is a field's name, or `None` for items.
    fn infer_child(&mut self, segment: Option<&'a str>, observations: &[Observation<'a>]) -> Field {
        self.path.push(segment);
        let field = self.infer_field(segment.unwrap_or_default(), observations);
        self.path.pop();
        field
    }

    /// Ignores nulls.
    fn infer_from_values(&mut self, observations: &[Observation<'a>]) -> DataType {
        let (mut branches, mut numbers, mut objects, mut items) = (Vec::new(), Vec::new(), Vec::new(), None);
        let mut time_unit = None;
        for observation @ &Observation { value, input } in observations {
            match value {
                Value::Bool(_) => branches.push(DataType::Bool),
                Value::String(_) if value.as_str().is_some() => branches.push(DataType::String),
                Value::String(_) | Value::Bytes(_) => branches.push(DataType::Bytes),
                // The clock has nanoseconds too, so the digits alone do not show that they come from the input.
                Value::Time(time) if !time.nanos.is_multiple_of(1_000) && self.sources.has_nanoseconds() => {
                    time_unit = Some(TimeUnit::Nanos);
                }
                Value::Time(_) => time_unit = time_unit.or(Some(TimeUnit::Micros)),
                Value::Date(_) => branches.push(DataType::Logical(LogicalType::Date)),
                Value::Object(_) => objects.push(*observation),
                Value::Array(array) => {
                    items.get_or_insert_with(Vec::new).extend(array.iter().map(|value| Observation { value, input }));
                }
                _ => numbers.extend(value.is_number().then_some(value)),
            }
        }
        branches.extend(time_unit.map(|unit| DataType::Logical(LogicalType::Timestamp(unit))));
        branches.extend((!numbers.is_empty()).then(|| infer_number(&numbers, self.arena)));
        branches.extend(items.map(|items| DataType::Array(self.infer_child(None, &items).data_type.into())));
        branches.extend((!objects.is_empty()).then(|| self.infer_object(&objects)));
        if branches.is_empty() {
            let path: String =
                self.path.iter().map(|it| it.map_or("[]".to_owned(), |name| format!(".{name}"))).collect();
            self.untyped_paths.push(format!("root{path}"));
            return DataType::String;
        }
        DataType::from_branches(branches)
    }

    fn infer_object(&mut self, objects: &[Observation<'a>]) -> DataType {
        let (mut members, mut indices) = (Vec::<(&str, Vec<_>)>::new(), HashMap::new());
        for Observation { value, input } in objects.iter().copied() {
            for (key, value) in value.as_object().unwrap_or_default().iter() {
                let index = *indices.entry(key).or_insert_with(|| {
                    members.push((key, Vec::new()));
                    members.len() - 1
                });
                members[index].1.push(Observation { value, input });
            }
        }
        let has_invalid_name = self.language == Language::Avro && !members.iter().all(|(key, _)| is_identifier(key));
        if has_invalid_name || !self.path.is_empty() && (members.is_empty() || self.sources.has_map_at(&self.path)) {
            let values: Vec<_> = members.into_iter().flat_map(|(_, values)| values).collect();
            return DataType::Map(self.infer_child(None, &values).data_type.into());
        }
        let infer_member = |(key, values): (&'a str, Vec<_>)| {
            let field = self.infer_child(Some(key), &values);
            Field { is_optional: field.is_optional || values.len() < objects.len(), ..field }
        };
        let fields = members.into_iter().map(infer_member).collect();
        let name = self.path.iter().rev().find_map(|name| *name).unwrap_or("root");
        self.types.add_output_record(&to_type_name(name), fields, &self.sources.list_types_at(&self.path))
    }
}

/// The one type that holds all `numbers` exactly, if there is one.
fn infer_number<'a>(numbers: &[Value<'a>], arena: &'a Arena) -> DataType {
    let is_approximate = |number: &Value<'_>| match number {
        Value::NumberText(text) => text.contains(['.', 'e', 'E']),
        _ => matches!(number, Value::Float(_) | Value::Narrow(Narrow::Float(_))),
    };
    let (approximate, exact): (Vec<Value<'a>>, Vec<_>) = numbers.iter().copied().partition(is_approximate);
    let integers: Option<Vec<i64>> = exact.iter().map(|it| it.as_i64().filter(|_| !it.is_decimal())).collect();
    match integers {
        Some(_) if approximate.is_empty() => DataType::Int64,
        _ if numbers.iter().all(|number| matches!(number, Value::Narrow(Narrow::Float(_)))) => DataType::Float32,
        Some(integers) if integers.iter().all(|it| it.unsigned_abs() <= 1 << f64::MANTISSA_DIGITS) => DataType::Float64,
        _ => {
            let decimals: Vec<_> = numbers.iter().filter_map(|number| number.to_decimal(arena)).collect();
            let scale = decimals.iter().map(|decimal| decimal.scale()).max().unwrap_or(0);
            let integer_digits = decimals.iter().map(|decimal| decimal.count_integer_digits()).max().unwrap_or(0);
            let precision = Some(DEFAULT_DECIMAL_PRECISION.max(integer_digits + scale.unsigned_abs()));
            let decimal = DataType::Logical(LogicalType::Decimal { precision, scale });
            // NaN and the infinities are no decimals.
            DataType::from_branches(
                [decimal].into_iter().chain((decimals.len() < numbers.len()).then_some(DataType::Float64)),
            )
        }
    }
}
