//! Any text parses as an Avro schema or is refused, and the defaults of one that parses can be decoded.
//!
//! An input is one schema, or a reader's and a writer's with a byte 0x01 between them.
#![no_main]

use catchment_avro::{Decoder, Encoder, Schema, list_defined_names, list_undefined_names};
use catchment_schema::{SchemaSource, UnknownFields};
use catchment_value::{Arena, Object};

libfuzzer_sys::fuzz_target!(|input: &str| {
    let mut schemas = Vec::new();
    for text in input.splitn(2, '\u{1}') {
        let parsed = Schema::parse(&SchemaSource::new(text));
        assert_eq!(parsed.is_ok(), list_undefined_names(text).is_ok_and(|names| names.is_empty()));
        let Ok(schema) = parsed else { return };
        if let Some(name) = schema.get_full_name() {
            assert_eq!(list_defined_names(text).unwrap()[0], name);
        }
        let decoder = Decoder::new(&schema, Some(&schema)).expect("a schema resolves to itself");
        let (arena, mut bytes) = (Arena::new(), Vec::new());
        if Encoder::new(&schema, UnknownFields::Fault).encode(Object::EMPTY.into(), &arena, &mut bytes).is_ok() {
            decoder.decode(&bytes, &arena).expect("the defaults are values of their types");
        }
        schemas.push((schema, bytes));
    }
    if let [(reader, _), (writer, bytes)] = &schemas[..]
        && let Ok(decoder) = Decoder::new(writer, Some(reader))
    {
        let arena = Arena::new();
        _ = decoder.decode(bytes, &arena).map(|value| value.to_json(&arena));
    }
});
