//! Random schemas and values, on which the codec must agree with the `apache-avro` crate.

mod types;
mod values;

use std::sync::Arc;

use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::types::Value as Avro;
use apache_avro::writer::datum::GenericDatumWriter;
use catchment_avro::{Decoder, Encoder, Schema};
use catchment_schema::{SchemaSource, UnknownFields};
use catchment_value::{Arena, Value};
use fastrand::Rng;
use types::Type;
use values::{convert_value, generate_value, is_same, list_scalar_types};

const SEED_COUNT: u64 = 250;

/// One schema, as both implementations have parsed it.
struct Version {
    own: Arc<Schema>,
    apache: apache_avro::Schema,
}

impl Version {
    fn new(schema_type: &Type) -> Self {
        let json = schema_type.to_json();
        println!("{json}");
        let own = Schema::parse(&SchemaSource::new(&json)).unwrap();
        own.check_conformance().unwrap();
        Self { own, apache: apache_avro::Schema::parse_str(&json).unwrap() }
    }

    fn read_with_apache(&self, mut bytes: &[u8]) -> Avro {
        let value = GenericDatumReader::builder(&self.apache).build().unwrap().read_value(&mut bytes).unwrap();
        assert!(bytes.is_empty());
        value
    }

    /// What `apache-avro` reads from our encoding of `value`.
    fn encode<'a>(&self, value: Value<'a>, unknown_fields: UnknownFields, arena: &'a Arena) -> Avro {
        let mut bytes = Vec::new();
        Encoder::new(&self.own, unknown_fields).encode(value, arena, &mut bytes).unwrap();
        self.read_with_apache(&bytes)
    }
}

/// A random value, with the bytes that `apache-avro` has written for it.
struct Case {
    rng: Rng,
    schema_type: Type,
    writer: Version,
    value: Avro,
    bytes: Vec<u8>,
}

/// The output of a failed test ends with the seed and the schemas.
fn generate_cases(generate_type: fn(&mut Rng) -> Type) -> impl Iterator<Item = Case> {
    (0..SEED_COUNT).map(move |seed| {
        println!("seed {seed}");
        let mut rng = Rng::with_seed(seed);
        let schema_type = generate_type(&mut rng);
        let (writer, value) = (Version::new(&schema_type), generate_value(&mut rng, &schema_type, &schema_type, 2));
        let apache_writer = GenericDatumWriter::builder(&writer.apache).validate(false).build().unwrap();
        let bytes = apache_writer.write_value_to_vec(value.clone()).unwrap();
        Case { rng, schema_type, writer, value, bytes }
    })
}

fn generate_any_type(rng: &mut Rng) -> Type {
    if rng.bool() { Type::generate(rng, 3, None) } else { generate_record_type(rng) }
}

fn generate_record_type(rng: &mut Rng) -> Type {
    Type::generate_record(rng, 3)
}

#[track_caller]
fn assert_same<'a>(actual: Value<'a>, expected: &Avro, is_any_number: bool, arena: &'a Arena) {
    let expected = convert_value(expected, arena);
    assert!(is_same(actual, expected, is_any_number, arena), "  actual: {actual:?}\nexpected: {expected:?}");
}

#[test]
fn we_read_what_apache_writes_and_refuse_each_prefix_of_it() {
    for Case { mut rng, writer, value, bytes, .. } in generate_cases(generate_any_type) {
        let (decoder, arena) = (Decoder::new(&writer.own, None).unwrap(), Arena::new());
        assert_same(decoder.decode(&bytes, &arena).unwrap(), &value, false, &arena);
        for length in (0..10).filter_map(|_| rng.choice(0..bytes.len())) {
            assert!(decoder.decode(&bytes[..length], &arena).unwrap_err().offset <= length);
        }
    }
}

#[test]
fn apache_reads_the_assigned_values_that_we_write() {
    for Case { writer, value, .. } in generate_cases(generate_any_type) {
        let arena = Arena::new();
        let read = writer.encode(convert_value(&value, &arena), UnknownFields::Fault, &arena);
        assert_same(convert_value(&read, &arena), &value, true, &arena);
    }
}

#[test]
fn untouched_fields_keep_their_values_and_branches_in_a_reordered_version() {
    for Case { mut rng, schema_type, writer, value, bytes } in generate_cases(generate_record_type) {
        let (decoder, arena) = (Decoder::new(&writer.own, None).unwrap(), Arena::new());
        let decoded = decoder.decode(&bytes, &arena).unwrap();
        assert_eq!(writer.encode(decoded, UnknownFields::Fault, &arena), value);
        let read = Version::new(&schema_type.evolve(&mut rng, false)).encode(decoded, UnknownFields::Fault, &arena);
        assert_same(convert_value(&read, &arena), &value, false, &arena);
        assert_eq!(list_scalar_types(&read, ""), list_scalar_types(&value, ""));
    }
}

#[test]
fn edited_fields_replace_the_decoded_ones() {
    for Case { mut rng, schema_type, writer, bytes, .. } in generate_cases(generate_record_type) {
        let (decoder, arena) = (Decoder::new(&writer.own, None).unwrap(), Arena::new());
        let mut object = decoder.decode(&bytes, &arena).unwrap().as_object().unwrap();
        let other = convert_value(&generate_value(&mut rng, &schema_type, &schema_type, 1), &arena);
        let mut fields = other.as_object().unwrap().sorted();
        rng.shuffle(&mut fields);
        for (name, value) in fields {
            object = match rng.u8(..3) {
                0 => object.set(&arena, name, value),
                1 => object.remove(&arena, name).set(&arena, name, value),
                _ => object,
            };
        }
        let read =
            Version::new(&schema_type.evolve(&mut rng, false)).encode(object.into(), UnknownFields::Fault, &arena);
        assert_same(object.into(), &read, true, &arena);
    }
}

#[test]
fn resolution_agrees_with_apache() {
    for Case { mut rng, schema_type, writer, value, bytes } in generate_cases(generate_any_type) {
        let reader = Version::new(&schema_type.evolve(&mut rng, true));
        let (decoder, arena) = (Decoder::new(&writer.own, Some(&reader.own)).unwrap(), Arena::new());
        assert_same(decoder.decode(&bytes, &arena).unwrap(), &value.resolve(&reader.apache).unwrap(), false, &arena);
    }
}
