//! The codec agrees with prost-reflect over seeded random schemas and messages.

mod generator;
mod oracle;

use catchment_protobuf::{Decoder, Encoder, MessageType, Schema};
use catchment_schema::{SchemaSource, UnknownFields};
use catchment_value::{Arena, Value};
use fastrand::Rng;
use prost_reflect::prost::Message;
use prost_reflect::{DynamicMessage, MessageDescriptor};

use generator::{generate_message, generate_schema, parse_descriptor};
use oracle::{convert_message, describe_value};

const SCHEMA_COUNT: u64 = 100;
const MESSAGES_PER_SCHEMA: usize = 5;

/// Both implementations of the message `M0` of one schema.
struct Codecs {
    text: String,
    descriptor: MessageDescriptor,
    message: MessageType,
    decoder: Decoder,
}

impl Codecs {
    fn new(text: String) -> Self {
        let schema = Schema::parse(&SchemaSource::new(&text)).unwrap_or_else(|error| panic!("{error} in\n{text}"));
        let (message, decoder) = (schema.find_message(Some("M0")).unwrap(), Decoder::new(&schema, None).unwrap());
        Self { descriptor: parse_descriptor(&text), text, message, decoder }
    }

    fn generate_bytes(&self, rng: &mut Rng) -> Vec<u8> {
        generate_message(&self.descriptor, 0, rng).encode_to_vec()
    }

    fn decode<'a>(&'a self, bytes: &'a [u8], arena: &'a Arena) -> Value<'a> {
        self.decoder
            .decode(self.message.get_id(), bytes, arena)
            .unwrap_or_else(|error| panic!("{error} in\n{}", self.text))
    }

    fn decode_with_oracle<'a>(&self, bytes: &[u8], arena: &'a Arena) -> Value<'a> {
        convert_message(&DynamicMessage::decode(self.descriptor.clone(), bytes).unwrap(), arena)
    }

    /// Asserts that prost-reflect reads `expected` from the bytes that the encoder writes for `value`.
    #[track_caller]
    fn check_encoding<'a>(&self, value: Value<'a>, expected: Value<'a>, arena: &'a Arena) {
        let mut bytes = Vec::new();
        let result = Encoder::new(&self.message, UnknownFields::Fault).encode(value, arena, &mut bytes);
        assert_eq!(result, Ok(()), "in\n{}", self.text);
        assert_eq!(
            describe_value(self.decode_with_oracle(&bytes, arena)),
            describe_value(expected),
            "in\n{}",
            self.text
        );
    }
}

fn for_each_schema(check: impl Fn(&Codecs, u64, &mut Rng)) {
    for seed in 0..SCHEMA_COUNT {
        println!("seed {seed}");
        check(&Codecs::new(generate_schema(seed, None)), seed, &mut Rng::with_seed(seed));
    }
}

#[test]
fn decoder_agrees_on_messages_and_their_concatenations() {
    for_each_schema(|codecs, _, rng| {
        let mut bytes = Vec::new();
        for _ in 0..MESSAGES_PER_SCHEMA {
            // A concatenation merges, and has fields out of order.
            bytes.extend(codecs.generate_bytes(rng));
            let arena = Arena::new();
            let (value, expected) = (codecs.decode(&bytes, &arena), codecs.decode_with_oracle(&bytes, &arena));
            assert_eq!(describe_value(value), describe_value(expected), "in\n{}", codecs.text);
            codecs.check_encoding(value, expected, &arena);
        }
    });
}

#[test]
fn encoder_agrees_on_built_values_and_their_json() {
    for_each_schema(|codecs, _, rng| {
        for _ in 0..MESSAGES_PER_SCHEMA {
            let arena = Arena::new();
            let value = codecs.decode_with_oracle(&codecs.generate_bytes(rng), &arena);
            codecs.check_encoding(value, value, &arena);
            // JSON has no NaN.
            if let Ok(json) = value.to_json(&arena) {
                codecs.check_encoding(Value::parse_json(&arena, json).unwrap(), value, &arena);
            }
        }
    });
}

#[test]
fn mutation_keeps_its_value_in_a_renumbered_schema() {
    for_each_schema(|codecs, seed, rng| {
        let targets = [None, Some(seed)].map(|numbering_seed| Codecs::new(generate_schema(seed, numbering_seed)));
        for _ in 0..MESSAGES_PER_SCHEMA {
            let (arena, bytes, other_bytes) = (Arena::new(), codecs.generate_bytes(rng), codecs.generate_bytes(rng));
            let mut object = codecs.decode(&bytes, &arena).as_object().unwrap();
            // The members of a oneof are assigned together, so that at most one is set.
            let assigns_oneofs = rng.bool();
            for (name, value) in codecs.decode(&other_bytes, &arena).as_object().unwrap().iter() {
                let is_in_oneof = codecs.descriptor.get_field_by_name(name).unwrap().containing_oneof().is_some();
                if if is_in_oneof { assigns_oneofs } else { rng.u8(..3) == 0 } {
                    object = if rng.bool() { object.remove(&arena, name) } else { object }.set(&arena, name, value);
                }
            }
            for target in &targets {
                target.check_encoding(object.into(), object.into(), &arena);
            }
        }
    });
}
