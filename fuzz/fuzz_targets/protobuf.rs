//! The Protobuf decoder accepts what prost-reflect does, reads the same value, and that value encodes to itself.
//!
//! The first byte of an input selects the message.
#![no_main]

#[path = "../../crates/protobuf/tests/properties/oracle.rs"]
mod oracle;

use std::sync::LazyLock;

use catchment_protobuf::{Decoder, Encoder, MessageType, Schema};
use catchment_schema::{SchemaSource, UnknownFields};
use catchment_value::{Arena, Value};
use oracle::{convert_message, describe_value};
use prost_reflect::{DescriptorPool, DynamicMessage, MessageDescriptor};

const PROTO3: &str = "syntax = 'proto3'; enum E { A = 0; B = 1; C = -1; }
    message M {
      int32 a = 1; uint64 b = 2; sint32 c = 3; string d = 4; bytes e = 5; float f = 6; optional double g = 7; M h = 8;
      repeated E i = 9; repeated M j = 10; map<sint64, M> k_map = 11; map<string, bool> l_map = 12;
      oneof o { M m = 13; uint32 n = 14; } repeated sfixed32 p = 15; sint64 q = 2000;
    }";
const PROTO2: &str = "syntax = 'proto2'; enum E { A = 1; B = 2; }
    message M {
      optional string a = 1 [default = 'x']; optional E b = 2 [default = B]; repeated fixed64 c = 3;
      optional group G = 4 { required int32 d = 1; optional M e = 2; } repeated group H = 5 { optional M f = 1; }
      map<bool, E> i_map = 6; oneof o { M j = 7; G k = 8; }
    }";
const WELL_KNOWN: &str = "syntax = 'proto3'; package p; import 'google/protobuf/any.proto';
    import 'google/protobuf/duration.proto'; import 'google/protobuf/field_mask.proto';
    import 'google/protobuf/struct.proto'; import 'google/protobuf/timestamp.proto';
    import 'google/protobuf/wrappers.proto'; import 'google/type/date.proto'; import 'google/type/decimal.proto';
    import 'google/type/timeofday.proto'; import 'confluent/type/decimal.proto';
    message M {
      google.protobuf.Any a = 1; google.protobuf.Duration b = 2; google.protobuf.FieldMask c = 3;
      google.protobuf.Struct d = 4; repeated google.protobuf.Value e = 5; google.protobuf.Timestamp f = 6;
      google.protobuf.BytesValue g = 7; google.type.Date h = 8; google.type.Decimal i = 9; google.type.TimeOfDay j = 10;
      confluent.type.Decimal k = 11; oneof o { google.protobuf.Value l = 12; google.protobuf.ListValue m = 13; }
    }";

struct Codec {
    message: MessageType,
    decoder: Decoder,
    /// The oracle knows no well-known messages.
    descriptor: Option<MessageDescriptor>,
}

static CODECS: LazyLock<[Codec; 3]> = LazyLock::new(|| {
    [PROTO3, PROTO2, WELL_KNOWN].map(|text| {
        let schema = Schema::parse(&SchemaSource::new(text)).unwrap();
        let descriptor = (text != WELL_KNOWN).then(|| {
            let mut pool = DescriptorPool::new();
            pool.add_file_descriptor_proto(protox::file::File::from_source("m.proto", text).unwrap().into()).unwrap();
            pool.get_message_by_name("M").unwrap()
        });
        Codec { message: schema.find_message(None).unwrap(), decoder: Decoder::new(&schema, None).unwrap(), descriptor }
    })
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((selector, bytes)) = input.split_first() else { return };
    let (codec, arena) = (&CODECS[usize::from(*selector) % CODECS.len()], Arena::new());
    if let Ok((_, length)) = codec.decoder.read_indexes(bytes) {
        assert!(length <= bytes.len());
    }
    let result = codec.decoder.decode(codec.message.get_id(), bytes, &arena);
    let contains_any = |text: String, parts: &[&str]| parts.iter().any(|part| text.contains(part));
    match (&result, codec.descriptor.clone().map(|descriptor| DynamicMessage::decode(descriptor, bytes))) {
        (Ok(value), Some(Ok(message))) => {
            assert_eq!(describe_value(*value), describe_value(convert_message(&message, &arena)));
        }
        // prost-reflect nests 100 levels, and requires UTF-8 in proto2 too.
        (Ok(_), Some(Err(error))) => {
            let allowed: &[&str] = if selector % 3 == 1 { &["recursion limit", "UTF-8"] } else { &["recursion limit"] };
            assert!(contains_any(error.to_string(), allowed), "only prost-reflect fails: {error}");
        }
        // prost-reflect truncates integers, and ignores `required` and the wire type of a map.
        (Err(error), Some(Ok(_))) => {
            let allowed = ["out of range", "is required", "_map[]`: expected a message"];
            assert!(contains_any(error.to_string(), &allowed), "only we fail: {error}");
        }
        _ => {}
    }
    match result {
        Ok(value) => check_round_trip(codec, value, &arena),
        Err(error) => assert!(error.offset <= bytes.len()),
    }
});

/// A view is copied as bytes, and a deep copy is encoded field by field.
fn check_round_trip<'a>(codec: &'a Codec, value: Value<'a>, arena: &'a Arena) {
    let expected = describe_value(value);
    for value in [value, value.deep_copy(arena.bump(), 0).unwrap()] {
        let mut bytes = Vec::new();
        Encoder::new(&codec.message, UnknownFields::Fault).encode(value, arena, &mut bytes).unwrap();
        assert_eq!(describe_value(codec.decoder.decode(codec.message.get_id(), &bytes, arena).unwrap()), expected);
    }
}
