//! Any bytes decode as Avro or are refused with an offset inside them, and what was decoded encodes to the same value.
//!
//! An input is a length and that many bytes that select a schema's types, then an index and a byte that change one of
//! them to give a second version of the schema, and then the value's bytes.
#![no_main]

use std::sync::Arc;

use catchment_avro::{Decoder, Encoder, Schema};
use catchment_schema::{SchemaSource, UnknownFields};
use catchment_value::{Arena, Value};

/// `#` stands for a number that makes the name unique.
const SCALARS: &[&str] = &[
    r#""null""#,
    r#""boolean""#,
    r#""int""#,
    r#""long""#,
    r#""float""#,
    r#""double""#,
    r#""bytes""#,
    r#""string""#,
    r#"{"type":"enum","name":"T#","symbols":["A","B","C"]}"#,
    r#"{"type":"enum","name":"T#","symbols":["C","A"],"default":"A"}"#,
    r#"{"type":"fixed","name":"T#","size":2}"#,
    r#"{"type":"fixed","name":"T#","size":2,"logicalType":"decimal","precision":4,"scale":1}"#,
    r#"{"type":"fixed","name":"T#","size":12,"logicalType":"duration"}"#,
    r#"{"type":"fixed","name":"T#","size":16,"logicalType":"uuid"}"#,
    r#"{"type":"string","logicalType":"uuid"}"#,
    r#"{"type":"bytes","logicalType":"decimal","precision":50,"scale":2}"#,
    r#"{"type":"bytes","logicalType":"big-decimal"}"#,
    r#"{"type":"int","logicalType":"date"}"#,
    r#"{"type":"int","logicalType":"time-millis"}"#,
    r#"{"type":"long","logicalType":"time-micros"}"#,
    r#"{"type":"long","logicalType":"timestamp-millis"}"#,
    r#"{"type":"long","logicalType":"timestamp-nanos"}"#,
    r#"{"type":"string","connect.name":"io.debezium.time.ZonedTimestamp"}"#,
    r#"{"type":"record","name":"T#","connect.name":"io.debezium.data.VariableScaleDecimal",
        "fields":[{"name":"scale","type":"int"},{"name":"value","type":"bytes"}]}"#,
];

/// Beyond this, the shorter bytes of a round trip may exceed the decoder's limits for their length.
const MAX_ARENA_BYTES: usize = 200_000;

fn build_type(selectors: &mut impl Iterator<Item = u8>, name_count: &mut usize) -> String {
    let selector = usize::from(selectors.next().unwrap_or(2));
    let (variant, name_index) = (selector / 8, *name_count);
    if selector % 8 < 4 {
        let scalar = SCALARS[variant % SCALARS.len()];
        *name_count += usize::from(scalar.contains('#'));
        return scalar.replace('#', &name_index.to_string());
    }
    *name_count += usize::from(selector % 8 == 7);
    let mut build_child = || build_type(selectors, name_count);
    match selector % 8 {
        4 => format!(r#""T{}""#, variant % name_index.max(1)),
        5 if variant % 2 == 0 => format!(r#"{{"type":"array","items":{}}}"#, build_child()),
        5 => format!(r#"{{"type":"map","values":{}}}"#, build_child()),
        6 => format!("[{}]", (0..=variant % 4).map(|_| build_child()).collect::<Vec<_>>().join(",")),
        _ => {
            let default = ["", r#","default":null"#, r#","default":1"#, r#","default":{}"#][variant / 8];
            let build_field =
                |index| format!(r#"{{"name":"f{}","type":{}{default}}}"#, index ^ variant / 4 % 2, build_child());
            let fields: Vec<_> = (0..variant % 4).map(build_field).collect();
            format!(r#"{{"type":"record","name":"T{name_index}","fields":[{}]}}"#, fields.join(","))
        }
    }
}

fn build_schema(selectors: &[u8]) -> Option<Arc<Schema>> {
    Schema::parse(&SchemaSource::new(build_type(&mut selectors.iter().copied(), &mut 0))).ok()
}

fn is_same<'a>(left: Value<'a>, right: Value<'a>, arena: &'a Arena) -> bool {
    match (left, right) {
        (Value::Array(left), Value::Array(right)) => {
            left.len() == right.len() && left.iter().zip(right.iter()).all(|(left, right)| is_same(left, right, arena))
        }
        (Value::Object(left), Value::Object(right)) => {
            left.len() == right.len()
                && left.iter().all(|(key, left)| right.get(key).is_some_and(|right| is_same(left, right, arena)))
        }
        _ if [left, right].iter().all(|value| value.as_f64().is_some_and(f64::is_nan)) => true,
        _ => left.described() == right.described() && left.equals(right, arena).unwrap(),
    }
}

/// Whether `value` has a decimal with more digits than the type of its scale in [`SCALARS`] allows.
fn exceeds_precision(value: Value<'_>) -> bool {
    match value {
        Value::Array(items) => items.iter().any(exceeds_precision),
        Value::Object(fields) => fields.iter().any(|(_, field)| exceeds_precision(field)),
        Value::Decimal(decimal) => matches!((decimal.scale(), decimal.count_integer_digits()), (1, 4..) | (2, 49..)),
        _ => false,
    }
}

/// Encodes `value` as it was decoded, and as a copy that is no view, and decodes both again.
fn check_round_trip<'a>(value: Value<'a>, schema: &Arc<Schema>, decoder: &'a Decoder, arena: &'a Arena) {
    let copy = value.deep_copy(arena.bump(), 0).expect("the decoder limits the depth");
    if arena.used_bytes() > MAX_ARENA_BYTES {
        return;
    }
    let encoder = Encoder::new(schema, UnknownFields::Fault);
    for input in [value, copy] {
        let mut bytes = Vec::new();
        match encoder.encode(input, arena, &mut bytes) {
            Ok(()) => {
                let decoded = decoder.decode(arena.bump().alloc_slice_copy(&bytes), arena).expect("the output decodes");
                assert!(is_same(value, decoded, arena), "{value:?} became {decoded:?}");
            }
            // The decoder accepts a decimal that exceeds its precision, and the encoder does not produce one.
            Err(error) if exceeds_precision(value) || error.reason.contains("visits too many") => {}
            Err(error) => panic!("{value:?}: {error}"),
        }
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((length, rest)) = input.split_first() else { return };
    let Some((selectors, [index, replacement, bytes @ ..])) = rest.split_at_checked(1 + usize::from(length % 32))
    else {
        return;
    };
    let mut changed = selectors.to_vec();
    changed[usize::from(*index) % selectors.len()] = *replacement;
    let Some((writer, reader)) = build_schema(selectors).zip(build_schema(&changed)) else { return };
    let [decoder, reader_decoder] = [&writer, &reader].map(|schema| Decoder::new(schema, None).unwrap());
    let (resolver, arena) = (Decoder::new(&writer, Some(&reader)), Arena::new());

    // Most inputs are longer than their value, and the error gives the value's length.
    let length = decoder.decode(bytes, &arena).map_or_else(|error| error.offset, |_| bytes.len());
    let bytes = &bytes[..length];
    let Ok(value) = decoder.decode(bytes, &arena) else { return };
    check_round_trip(value, &writer, &decoder, &arena);

    if let Ok(Ok(resolved)) = resolver.as_ref().map(|resolver| resolver.decode(bytes, &arena)) {
        check_round_trip(resolved, &reader, &reader_decoder, &arena);
    }
    let edited =
        value.as_object().map(|object| object.set(&arena, "f0", object.get("f1").unwrap_or(Value::Delete)).into());
    let encoder = Encoder::new(&reader, UnknownFields::Drop);
    for input in edited.into_iter().chain([value]) {
        let mut converted = Vec::new();
        if encoder.encode(input, &arena, &mut converted).is_ok() && arena.used_bytes() <= MAX_ARENA_BYTES {
            reader_decoder.decode(&converted, &Arena::new()).expect("the output decodes");
        }
    }
});
