//! Parsing schemas, and selecting their messages.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use catchment_protobuf::{Decoder, Schema, list_imports};
use catchment_schema::SchemaSource;
use prost_reflect::prost::Message;
use prost_reflect::prost_types::FileDescriptorProto;

use crate::support::{Codec, format_hex, parse_hex, parse_schema};

fn convert_to_base64(text: &str) -> String {
    let file = FileDescriptorProto::from(protox::file::File::from_source("authors_name.proto", text).unwrap());
    BASE64_STANDARD.encode(file.encode_to_vec())
}

fn get_parse_error(text: &str) -> String {
    Schema::parse(&SchemaSource::new(text)).unwrap_err().0
}

/// The name of the message that `hex` selects, or the error.
fn read_indexes(schema: &Arc<Schema>, hex: &str) -> String {
    let bytes = parse_hex(hex);
    match Decoder::new(schema, None).unwrap().read_indexes(&bytes) {
        Ok((id, length)) => {
            assert_eq!(length, bytes.len());
            schema.get_message(id).get_full_name().to_owned()
        }
        Err(error) => error.to_string(),
    }
}

#[track_caller]
fn check_indexes(schema: &Arc<Schema>, name: &str, hex: &str) {
    let mut bytes = Vec::new();
    schema.find_message(Some(name)).unwrap().write_indexes(&mut bytes);
    assert_eq!(format_hex(&bytes), hex);
    assert_eq!(read_indexes(schema, hex), name);
}

#[test]
fn indexes_count_messages_only() {
    let schema =
        parse_schema("enum E { X = 0; } message A {} message B { enum F { Y = 0; } message C {} message D {} }");
    check_indexes(&schema, "A", "00");
    check_indexes(&schema, "B", "02 02");
    check_indexes(&schema, "B.D", "04 02 02");
    assert_eq!(read_indexes(&schema, "02 00"), "A");
    assert_eq!(
        read_indexes(&schema, "02 04"),
        "the value: message index 2 is beyond the schema's 2 at that level at byte 1"
    );
    for hex in ["", "01", "04 02", "feffffffffffffff7f"] {
        assert!(read_indexes(&schema, hex).contains("indexes are truncated or negative"), "for {hex}");
    }
}

#[test]
fn map_entry_counts_only_where_the_registered_schema_declares_it() {
    let text = "syntax = 'proto3'; message A { map<string, string> tags = 1; message B {} }";
    check_indexes(&parse_schema(text), "A.B", "04 00 00");
    // A client that was generated from the text counts the entry type.
    assert_eq!(read_indexes(&parse_schema(text), "04 00 02"), "A.B");
    check_indexes(&parse_schema(&convert_to_base64(text)), "A.B", "04 00 02");

    let codec = Codec::from_proto3(
        "repeated TagsEntry tags = 1;
         message TagsEntry { option map_entry = true; string key = 1; string value = 2; } message B {}",
    );
    check_indexes(&codec.schema, "M.B", "04 00 02");
    assert_eq!(codec.decode("0a 03 0a 01 6b"), r#"{"tags":{"k":""}}"#);
}

#[test]
fn message_is_found_by_an_unambiguous_name() {
    let schema = parse_schema("package shop; message A { message C {} } message B { message C {} }");
    let find = |name| schema.find_message(name).map_or_else(|error| error.0, |it| it.get_full_name().to_owned());
    for name in ["shop.A", ".shop.A", "A"] {
        assert_eq!(find(Some(name)), "shop.A");
    }
    assert_eq!(find(None), "the schema has several messages; set `message` to one of shop.A, shop.B");
    assert_eq!(find(Some("C")), "`C` is ambiguous; use one of shop.A.C, shop.B.C");
    assert_eq!(find(Some("X")), "the schema has no message `X`; its messages are shop.A, shop.A.C, shop.B, shop.B.C");
}

#[test]
fn references_are_text_or_base64_at_any_level() {
    let leaf = Arc::new(SchemaSource::new(convert_to_base64("message Leaf {}")));
    let text = "import 'a/leaf.proto'; message Branch { optional Leaf leaf = 1; }".to_owned();
    let branch = Arc::new(SchemaSource { text, references: vec![("a/leaf.proto".into(), leaf)] });
    let text = convert_to_base64(
        "import 'branch.proto'; import 'google/type/date.proto'; message M { optional Branch b = 1; }",
    );
    assert_eq!(list_imports(&text).unwrap(), ["branch.proto"]);
    assert_eq!(
        get_parse_error(&text),
        r#"<schema>: the import "branch.proto" is neither built in nor a reference of the schema"#
    );
    let schema = Schema::parse(&SchemaSource { text, references: vec![("branch.proto".into(), branch)] }).unwrap();
    assert_eq!(schema.find_message(None).unwrap().get_full_name(), "M");
}

#[test]
fn import_cycle_is_an_error() {
    let text = "import 'a.proto';".to_owned();
    let references = vec![("a.proto".into(), Arc::new(SchemaSource::new(&text)))];
    let error = Schema::parse(&SchemaSource { text, references }).unwrap_err();
    assert_eq!(error.0, "imports form a cycle: <schema> -> a.proto -> a.proto");
}

#[test]
fn built_in_imports_need_no_reference() {
    let google_types = "calendar_period color date datetime dayofweek decimal expr fraction interval latlng \
                        localized_text money month phone_number postal_address quaternion timeofday";
    let others = ["confluent/meta", "confluent/type/variant", "confluent/types/decimal", "google/protobuf/api"];
    let paths = google_types.split(' ').map(|name| format!("google/type/{name}")).chain(others.map(String::from));
    let imports: String = paths.map(|path| format!("import '{path}.proto';")).collect();
    let text =
        format!("syntax = 'proto3'; {imports} message M {{ google.type.Money a = 1; google.type.Month b = 2; }}");
    assert!(list_imports(&text).unwrap().is_empty());
    let json = Codec::new(&text).decode("0a 02 10 05 10 0c");
    assert_eq!(json, r#"{"a":{"currency_code":"","units":5,"nanos":0},"b":"DECEMBER"}"#);
}

#[test]
fn errors_give_the_line_and_the_column() {
    assert_eq!(
        get_parse_error("syntax = 'proto3';\nmessage M { int32 a 1; }"),
        "<schema>:2:21: expected '=', but found '1'"
    );
    assert_eq!(get_parse_error("syntax = 'proto3';\nmessage M { X a = 1; }"), "<schema>:2:13: name 'X' is not defined");
}

#[test]
fn editions_are_refused_by_name() {
    let descriptor = FileDescriptorProto { syntax: Some("editions".into()), ..Default::default() };
    for text in ["// Orders.\nedition = \"2023\";\nmessage M {}", &BASE64_STANDARD.encode(descriptor.encode_to_vec())] {
        assert!(get_parse_error(text).contains("Protobuf Editions are not supported"));
    }
}
