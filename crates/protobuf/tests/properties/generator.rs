//! Random schemas, and random messages of them.

use std::fmt::Write;

use fastrand::Rng;
use prost_reflect::{DescriptorPool, DynamicMessage, FieldDescriptor, Kind, MessageDescriptor, Value};

const KEY_TYPES: [&str; 12] = [
    "int32", "int64", "uint32", "uint64", "sint32", "sint64", "fixed32", "fixed64", "sfixed32", "sfixed64", "bool",
    "string",
];
const OTHER_TYPES: [&str; 8] = ["double", "float", "bytes", "E", "M0", "M1", "M2", "M2"];

/// The messages `M0` to `M2`, which may contain each other. Schemas of one `seed` have the same names and types,
/// and `numbering_seed` changes some of their field numbers.
pub fn generate_schema(seed: u64, numbering_seed: Option<u64>) -> String {
    let (rng, mut numbering_rng) = (&mut Rng::with_seed(seed), numbering_seed.map(Rng::with_seed));
    let is_proto2 = rng.bool();
    let mut text = format!("syntax = 'proto{}';\nenum E {{ A = 0; B = 1; C = -5; }}\n", if is_proto2 { 2 } else { 3 });
    for message_index in 0..3 {
        let (mut number, mut fields, mut oneofs) = (0, Vec::new(), [String::new(), String::new()]);
        for index in 0..rng.usize(1..12) {
            number += *rng.choice(&[2, 2, 2, 2, 8, 100, 1_000_000]).unwrap();
            let number = number + numbering_rng.as_mut().map_or(0, |rng| u32::from(rng.u8(..8) == 0));
            let field_type = *rng.choice(KEY_TYPES.iter().chain(&OTHER_TYPES).collect::<Vec<_>>()).unwrap();
            let is_packable = !["string", "bytes"].contains(&field_type) && !field_type.starts_with('M');
            let name = format!("field_{index} = {number}");
            fields.push(match rng.u8(..10) {
                0 => format!("map<{}, {field_type}> {name};", rng.choice(KEY_TYPES).unwrap()),
                1 if is_packable => format!("repeated {field_type} {name} [packed = {}];", rng.bool()),
                1 | 2 => format!("repeated {field_type} {name};"),
                3 | 4 => {
                    write!(oneofs[rng.usize(..2)], " {field_type} {name};").unwrap();
                    continue;
                }
                5 if is_proto2 && is_packable => format!("required {field_type} {name};"),
                6 if is_proto2 && KEY_TYPES[..10].contains(&field_type) => {
                    format!("optional {field_type} {name} [default = 300];")
                }
                7 if is_proto2 => format!("optional group G{index} = {number} {{ optional {field_type} inner = 1; }}"),
                choice if is_proto2 || choice == 5 => format!("optional {field_type} {name};"),
                _ => format!("{field_type} {name};"),
            });
        }
        let oneofs = oneofs.iter().enumerate().filter(|(_, members)| !members.is_empty());
        fields.extend(oneofs.map(|(index, members)| format!("oneof choice_{index} {{{members} }}")));
        rng.shuffle(&mut fields);
        writeln!(text, "message M{message_index} {{\n  {}\n}}", fields.join("\n  ")).unwrap();
    }
    text
}

pub fn parse_descriptor(text: &str) -> MessageDescriptor {
    let mut pool = DescriptorPool::new();
    pool.add_file_descriptor_proto(protox::file::File::from_source("test.proto", text).unwrap().into()).unwrap();
    pool.get_message_by_name("M0").unwrap()
}

pub fn generate_message(descriptor: &MessageDescriptor, depth: u32, rng: &mut Rng) -> DynamicMessage {
    let mut message = DynamicMessage::new(descriptor.clone());
    for field in descriptor.fields() {
        let is_too_deep = depth > 2 && field.kind().as_message().is_some();
        if field.is_required() || !is_too_deep && rng.u8(..4) > 0 {
            message.set_field(&field, generate_field(&field, depth, rng));
        }
    }
    message
}

fn generate_field(field: &FieldDescriptor, depth: u32, rng: &mut Rng) -> Value {
    let (kind, indices) = (field.kind(), 0..rng.u8(..4));
    match kind.as_message() {
        Some(entry) if field.is_map() => {
            let generate_entry = |_| {
                let key = generate_value(&entry.map_entry_key_field().kind(), depth, rng).into_map_key().unwrap();
                (key, generate_value(&entry.map_entry_value_field().kind(), depth, rng))
            };
            Value::Map(indices.map(generate_entry).collect())
        }
        _ if field.is_list() => Value::List(indices.map(|_| generate_value(&kind, depth, rng)).collect()),
        _ => generate_value(&kind, depth, rng),
    }
}

fn generate_value(kind: &Kind, depth: u32, rng: &mut Rng) -> Value {
    let random_bits = rng.u64(..) >> rng.u32(..64);
    let bits = rng.choice([0, u64::MAX, 1 << 63, 1 << 31, random_bits, random_bits, !random_bits]).unwrap();
    let length = rng.choice([0, 1, 5, 130]).unwrap();
    // prost-reflect omits a negative zero, as if it were the default.
    let float_bits = if bits == 1 << 63 || bits as u32 == 1 << 31 { 0 } else { bits };
    match kind {
        Kind::Double => Value::F64(f64::from_bits(float_bits)),
        Kind::Float => Value::F32(f32::from_bits(float_bits as u32)),
        Kind::Int32 | Kind::Sint32 | Kind::Sfixed32 => Value::I32(bits as i32),
        Kind::Int64 | Kind::Sint64 | Kind::Sfixed64 => Value::I64(bits as i64),
        Kind::Uint32 | Kind::Fixed32 => Value::U32(bits as u32),
        Kind::Uint64 | Kind::Fixed64 => Value::U64(bits),
        Kind::Bool => Value::Bool(rng.bool()),
        Kind::String => Value::String((0..length).map(|_| rng.choice(['a', '"', '\0', 'é', '🦀']).unwrap()).collect()),
        Kind::Bytes => Value::Bytes((0..length).map(|_| rng.u8(..)).collect()),
        Kind::Enum(_) => Value::EnumNumber(rng.choice([0, 1, -5, 77]).unwrap()),
        Kind::Message(descriptor) => Value::Message(generate_message(descriptor, depth + 1, rng)),
    }
}
