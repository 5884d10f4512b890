//! The types of the records that queries write, from which an output with no schema derives one.

use std::collections::HashMap;
use std::sync::Arc;

use catchment_aggregate::Function;
use catchment_schema::SchemaError;
use catchment_schema::types::{DataType, Definition, Field, Language, TypeTree};

use super::expression_types::{Typer, convert_declared_type, find_aggregate_type, unify_types};
use super::fault_types::list_fault_fields;
use super::relation::{Aggregate, Chain, Operation};
use super::source::Source;
use super::windows::WINDOW_FIELDS;
use crate::run::{Base, Node, Schema, Select, Transform, Unnest, fields};
use crate::types::Type;

/// A stream that a query reads.
pub(super) struct TypedStream {
    pub name: String,
    /// If it is a fault stream, the stream whose records have failed.
    pub original: Option<Arc<Source>>,
}

/// What is known of the fields of a record.
#[derive(Clone, Default)]
struct RecordType {
    fields: Vec<Field>,
    /// The stream with no schema from which it may have other fields.
    untyped_stream: Option<String>,
    reads_faults: bool,
}

impl RecordType {
    fn set_field(&mut self, field: Field) {
        match self.fields.iter_mut().find(|other| other.name == field.name) {
            Some(other) => *other = field,
            None => self.fields.push(field),
        }
    }

    fn add_window(&mut self, names: [&str; 2]) {
        names.iter().for_each(|name| self.set_field(Field::new(name, convert_declared_type(Type::Timestamp, None))));
    }
}

struct Deriver {
    tree: TypeTree,
    streams: HashMap<String, RecordType>,
}

/// The one record type that holds the output of all `chains`. `sources` has the types of each of `streams`, or of its
/// original.
pub(super) fn derive_types(
    chains: &[Arc<Chain>],
    (streams, sources): (&[TypedStream], &[Option<TypeTree>]),
    language: Language,
) -> Result<TypeTree, SchemaError> {
    let mut deriver = Deriver { tree: TypeTree::default(), streams: HashMap::new() };
    deriver.tree.definitions.extend(sources.iter().flatten().flat_map(|source| source.definitions.clone()));
    deriver.tree.reserved_numbers.extend(sources.iter().flatten().flat_map(|source| source.reserved_numbers.clone()));
    for (stream, source) in streams.iter().zip(sources) {
        let source_fields = source.as_ref().and_then(|source| source.get_fields(&source.root));
        let fault_fields = stream.original.as_ref().and_then(|original| {
            let stored = Schema { columns: original.iter_stored_columns().cloned().collect() };
            list_fault_fields(source_fields, deriver.convert_attributes(&stored, source_fields.unwrap_or_default()))
        });
        let fields = fault_fields.or(source_fields.map(<[_]>::to_vec));
        let untyped_stream = fields.is_none().then(|| stream.name.clone());
        let record = RecordType {
            fields: fields.unwrap_or_default(),
            untyped_stream,
            reads_faults: stream.name.starts_with('!'),
        };
        deriver.streams.insert(stream.name.clone(), record);
    }
    let RecordType { fields, untyped_stream, .. } = deriver.merge_chains(chains.iter().map(|chain| &**chain));
    if let Some(stream) = untyped_stream {
        return Err(SchemaError(format!("the columns of `*` are not known, since {stream} has no schema")));
    }
    if let Some(field) =
        fields.iter().find(|field| field.data_type == DataType::Any && language != Language::JsonSchema)
    {
        return Err(SchemaError(format!("the type of the column `{}` is not known", field.name)));
    }
    let (inputs, mut tree): (Vec<_>, _) =
        (sources.iter().flatten().map(|source| source.root.clone()).collect(), deriver.tree);
    tree.root = tree.add_output_record("Row", fields, &inputs);
    if language == Language::JsonSchema {
        make_nullable_fields_optional(&mut tree);
    }
    Ok(tree)
}

/// A JSON Schema that gains a `required` property is not backward compatible.
fn make_nullable_fields_optional(tree: &mut TypeTree) {
    for definition in tree.definitions.values_mut() {
        if let Definition::Record(fields) = definition {
            fields.iter_mut().for_each(|field| field.is_optional |= field.data_type.is_nullable());
        }
    }
}

fn find_number(fields: &[Field], name: &str) -> Option<i32> {
    fields.iter().find(|field| field.name == name)?.protobuf_number
}

impl Deriver {
    fn create_typer<'t>(&'t mut self, record: &'t RecordType, attributes: &'t [Field]) -> Typer<'t> {
        Typer { attributes, source_fields: &record.fields, reads_faults: record.reads_faults, tree: &mut self.tree }
    }

    fn find_type(&mut self, record: &RecordType, node: &Node) -> DataType {
        self.create_typer(record, &[]).find_type(node)
    }

    /// The declared attributes. `known` has the types for those that are `timestamp`, `object`, `array` or `any`.
    fn convert_attributes(&mut self, schema: &Schema, known: &[Field]) -> Vec<Field> {
        let mut typer = Typer { attributes: &[], source_fields: known, reads_faults: false, tree: &mut self.tree };
        schema.columns.iter().map(|column| Field::new(&column.key.name, typer.find_declared_type(column))).collect()
    }

    fn merge_chains<'c>(&mut self, chains: impl Iterator<Item = &'c Chain>) -> RecordType {
        let mut merged = RecordType::default();
        for (index, chain) in chains.enumerate() {
            let RecordType { fields, untyped_stream, .. } = self.apply_chain(chain);
            merged.untyped_stream = merged.untyped_stream.or(untyped_stream);
            for field in merged.fields.iter_mut().filter(|field| fields.iter().all(|other| other.name != field.name)) {
                field.is_optional = true;
            }
            for field in fields {
                match merged.fields.iter_mut().find(|other| other.name == field.name) {
                    Some(other) if *other == field => {}
                    Some(other) => {
                        let data_type = unify_types([other.data_type.clone(), field.data_type], &self.tree);
                        *other = Field {
                            is_optional: other.is_optional || field.is_optional,
                            protobuf_number: other.protobuf_number.or(field.protobuf_number),
                            ..Field::new(&field.name, data_type)
                        };
                    }
                    None => merged.fields.push(Field { is_optional: field.is_optional || index > 0, ..field }),
                }
            }
        }
        merged
    }

    fn apply_chain(&mut self, chain: &Chain) -> RecordType {
        let source = self.streams[&chain.sources[0].shape.name].clone();
        chain.operations.iter().fold(source, |record, operation| self.apply_operation(record, operation))
    }

    fn apply_operation(&mut self, mut record: RecordType, operation: &Operation) -> RecordType {
        match operation {
            Operation::Transform(Transform::Select(select), _) => return self.apply_select(&record, select),
            Operation::Union(chains) => return self.merge_chains(chains.iter()),
            Operation::Aggregate(aggregate) => return self.apply_aggregate(&record, aggregate),
            Operation::Transform(Transform::Unnest(unnest), _) => self.apply_unnest(&mut record, unnest),
            Operation::Transform(..) => record.add_window(WINDOW_FIELDS),
            Operation::Dedupe(_) => {}
            Operation::Rank(..) => {
                record.add_window(WINDOW_FIELDS);
                record.set_field(Field::new(fields::RANK, DataType::Int64));
            }
            Operation::Lookup(lookup) => {
                let check = Select {
                    source: Arc::clone(&lookup.table.schema),
                    base: Base::CompletedRecord,
                    ..Select::default()
                };
                let row = self.apply_select(&self.streams[&lookup.table.shape.name].clone(), &check);
                self.add_joined(&mut record, &lookup.field, row, lookup.is_outer);
            }
            Operation::Join(join) => {
                let right = self.apply_chain(&join.right);
                self.add_joined(&mut record, &join.field, right, join.is_outer);
            }
            Operation::WindowJoin(join) => {
                record = RecordType::default();
                for (index, side) in join.sides.iter().enumerate() {
                    let mut side = self.apply_chain(side);
                    side.add_window(WINDOW_FIELDS);
                    self.add_joined(&mut record, fields::SIDES[index], side, join.pairs.is_outer[1 - index]);
                }
            }
        }
        record
    }

    fn add_joined(&mut self, record: &mut RecordType, field: &str, joined: RecordType, is_nullable: bool) {
        let data_type = self.tree.add_definition("Joined", Definition::Record(joined.fields));
        record.set_field(Field::new(field, if is_nullable { data_type.with_null() } else { data_type }));
        // A `*` over the joined record fails on this entry.
        self.streams.extend(
            joined
                .untyped_stream
                .map(|stream| (field.to_owned(), RecordType { untyped_stream: Some(stream), ..RecordType::default() })),
        );
    }

    fn apply_unnest(&mut self, record: &mut RecordType, unnest: &Unnest) {
        for array in &unnest.arrays {
            let element = match self.find_type(record, &array.array.node).without_null() {
                DataType::Array(element) => *element,
                DataType::Map(value) => {
                    let entry = vec![Field::new("key", DataType::String), Field::new("value", *value)];
                    self.tree.add_definition("Entry", Definition::Record(entry))
                }
                _ => DataType::Any,
            };
            let is_nullable = unnest.is_outer || unnest.arrays.len() > 1;
            record.set_field(Field::new(&array.field.name, if is_nullable { element.with_null() } else { element }));
        }
        unnest.ordinal.iter().for_each(|field| record.set_field(Field::new(&field.name, DataType::Int64.with_null())));
    }

    fn apply_aggregate(&mut self, input: &RecordType, aggregate: &Aggregate) -> RecordType {
        let mut row = RecordType::default();
        for (name, query) in &aggregate.keys {
            row.set_field(Field::new(name, self.find_type(input, &query.node)));
        }
        for value in &aggregate.values {
            let argument = match (value.function, value.query.as_ref().map(|query| &query.node)) {
                (Function::Top(_), Some(Node::Input(crate::run::Input::CompleteArray(parts)))) => {
                    self.find_type(input, &parts[1])
                }
                (Function::Top(_), _) | (_, None) => DataType::Any,
                (_, Some(node)) => self.find_type(input, node),
            };
            row.set_field(Field::new(&value.name, find_aggregate_type(value.function, &argument, &self.tree)));
        }
        row.add_window(["window_start", "window_end"]);
        row
    }

    fn apply_select(&mut self, input: &RecordType, select: &Select) -> RecordType {
        let attributes = self.convert_attributes(&select.source, &input.fields);
        let mut output = if select.base == Base::Empty { RecordType::default() } else { input.clone() };
        if select.base != Base::Empty && !attributes.is_empty() {
            let is_absent = |attribute: &&Field| input.fields.iter().all(|field| field.name != attribute.name);
            output.fields.extend(attributes.iter().filter(is_absent).cloned());
            output.untyped_stream = None;
        }
        let mut typer = self.create_typer(input, &attributes);
        for (key, node) in &select.assignments {
            match node {
                Some(node) => output.set_field(Field {
                    protobuf_number: typer.find_field_name(node).and_then(|name| find_number(&input.fields, name)),
                    ..Field::new(&key.name, typer.find_type(node))
                }),
                None => output.fields.retain(|field| *field.name != *key.name),
            }
        }
        for merge in &select.merges {
            let joined = self.find_type(input, &Node::Field(catchment_value::Key::new(&merge.field.name)));
            let untyped_stream = self.streams.get(&*merge.field.name).and_then(|it| it.untyped_stream.clone());
            output.untyped_stream = output.untyped_stream.or(untyped_stream);
            let joined_fields = self.tree.get_fields(&joined.without_null()).unwrap_or_default();
            for field in joined_fields
                .iter()
                .filter(|it| !it.name.starts_with(fields::PREFIX) && !merge.except.contains(&it.name))
            {
                let is_taken = output.fields.iter().any(|other| other.name == field.name);
                let name = if is_taken { merge.prefix.clone() + &field.name } else { field.name.clone() };
                output
                    .fields
                    .push(Field { is_optional: true, ..Field::new(&name, field.data_type.clone().with_null()) });
            }
        }
        let Some(target) = &select.target else { return output };
        // An attribute that the query does not write is absent, and a `*` may pass on fields that are not declared.
        let declared = self.convert_attributes(target, &output.fields).into_iter().map(|field| Field {
            is_optional: field.data_type.is_nullable(),
            protobuf_number: find_number(&output.fields, &field.name),
            ..field
        });
        let undeclared =
            output.fields.iter().filter(|field| target.columns.iter().all(|column| *column.key.name != *field.name));
        RecordType { fields: declared.chain(undeclared.cloned()).collect(), ..RecordType::default() }
    }
}
