use std::sync::Arc;

use catchment_avro::{Schema, list_defined_names, list_undefined_names};
use catchment_schema::SchemaSource;
use expect_test::expect;

use crate::support::{build_record, decode, encode, parse_schema};

#[test]
fn an_invalid_schema_is_explained() {
    let texts = [
        "{".to_owned(),
        "7".to_owned(),
        r#"{"type":"record","name":"A"}"#.to_owned(),
        r#"{"type":"fixed","name":"A","size":-1}"#.to_owned(),
        r#"{"type":"enum","name":"A","symbols":["X","X"]}"#.to_owned(),
        build_record("int", &[]),
        build_record("shop.A", &[("a", r#""strin""#)]),
        build_record("A", &[("a", r#"{"type":"array"}"#)]),
        build_record("A", &[("a", r#""int""#), ("a", r#""int""#)]),
        build_record("A", &[("a", &build_record("A", &[]))]),
        build_record("A", &[("a", r#"["int",{"type":"int","logicalType":"date"}]"#)]),
        build_record("A", &[("a", r#"["int",["null"]]"#)]),
    ];
    let errors = texts.map(|text| format!("{}\n", Schema::parse(&SchemaSource::new(text)).unwrap_err()));
    expect![[r#"
        cannot parse the Avro schema: not valid JSON: it ends too early at byte 1
        a type is a name in quotes, an object or an array, but this is a number
        type `A`: "fields" is missing; add an array of objects
        type `A`: "size" must be an integer from 0 to 134217728
        type `A`: the symbol `X` is listed twice; rename one
        `int` is a primitive type; choose another name
        field `a` of `shop.A`: `shop.strin` is not a type; use null, boolean, int, long, float, double, bytes or string, or define it before its first use or in a reference
        field `a` of `A`: "items" is missing; add a type
        type `A`: the field `a` is listed twice; rename one
        field `a` of `A`: `A` is defined twice, or used before its definition; define it at its first use, and refer to it by name after that
        field `a` of `A`: a union has two branches with the type of a date; remove one, or wrap it in a record
        field `a` of `A`: a union has a union as a branch; list all branches in one array
    "#]].assert_eq(&errors.concat());
}

#[test]
fn invalid_names_and_defaults_still_decode_but_do_not_conform() {
    let errors =
        [("a-b", r#""int""#), ("a", r#""int","default":null"#), ("a", r#""int","default":3000000000"#)].map(|field| {
            let text = build_record("A", &[field]);
            assert_eq!(decode(&text, "02"), format!(r#"{{"{}":1}}"#, field.0));
            format!("{}\n", parse_schema(&text).check_conformance().unwrap_err())
        });
    expect![[r#"
        type `A`: `a-b` is not a valid name; use letters, digits and `_`, and do not start with a digit
        field `a` of `A`: its default is not a value of its type; expected an int
        field `a` of `A`: its default is not a value of its type; expected an int
    "#]]
    .assert_eq(&errors.concat());
}

#[test]
fn a_name_is_relative_to_the_enclosing_namespace() {
    let text = r#"{"type":"record","name":"Outer","namespace":"a","fields":[
        {"name":"x","type":{"type":"fixed","name":"Id","size":1}},
        {"name":"y","type":{"type":"record","name":"b.Inner","namespace":"ignored","fields":[
            {"name":"x","type":{"type":"fixed","name":"Id","size":2}},
            {"name":"y","type":"Id"},
            {"name":"z","type":{"type":"a.Id"}}]}},
        {"name":"z","type":{"type":"enum","name":"Flag","namespace":"","symbols":["ON"]}},
        {"name":"w","type":"Flag"}]}"#;
    assert_eq!(list_defined_names(text).unwrap(), ["a.Outer", "a.Id", "b.Inner", "b.Id", "Flag"]);
    assert_eq!(parse_schema(text).get_full_name(), Some("a.Outer"));
    assert_eq!(
        decode(text, "01 0202 0303 04 00 00"),
        r#"{"x":"AQ==","y":{"x":"AgI=","y":"AwM=","z":"BA=="},"z":"ON","w":"ON"}"#
    );
}

#[test]
fn references_define_names_and_may_share_a_reference() {
    let build_source = |text: String, references: &[(&str, &Arc<SchemaSource>)]| {
        let references = references.iter().map(|(name, source)| (name.to_string(), Arc::clone(source))).collect();
        Arc::new(SchemaSource { text, references })
    };
    // Each level refers to the one below by two paths, so there are 2^64 paths to the first.
    let mut source = build_source(build_record("shop.L0", &[]), &[]);
    for level in 1..=64 {
        let text = build_record(&format!("shop.L{level}"), &[("next", &format!(r#"["null","L{}"]"#, level - 1))]);
        source = build_source(text, &[("left", &source), ("right", &source)]);
    }
    assert_eq!(Schema::parse(&source).unwrap().get_full_name(), Some("shop.L64"));
    assert_eq!(list_undefined_names(&source.text).unwrap(), ["shop.L63"]);
    assert_eq!(list_defined_names(&source.text).unwrap(), ["shop.L64"]);

    let invalid = build_source(r#""shop.A""#.to_owned(), &[("shop.A", &build_source("[1]".to_owned(), &[]))]);
    assert!(Schema::parse(&invalid).unwrap_err().0.starts_with("in the reference `shop.A`: "));
}

#[test]
fn defaults_have_avros_json_form() {
    let point = build_record("Point", &[("x", r#""int""#), ("y", r#""int","default":2"#)]);
    let fields = [
        ("bytes", r#""bytes","default":"\u00ff\u0001""#),
        ("second_branch", r#"["null","string"],"default":"a""#),
        ("point", &format!(r#"{point},"default":{{"x":1}}"#)),
        ("map", r#"{"type":"map","values":{"type":"array","items":"long"}},"default":{"k":[1]}"#),
    ];
    assert_eq!(encode(&build_record("A", &fields), "{}"), "04 ff 01 02 02 61 02 04 02 02 6b 02 02 00 00");
}

#[test]
fn top_level_text_types_are_recognized() {
    let classify = |text| (parse_schema(text).is_text(), parse_schema(text).is_bytes());
    let texts = [r#""string""#, r#"{"type":"bytes"}"#, r#"["null","string"]"#, r#"["string","long"]"#];
    assert_eq!(texts.map(classify), [(true, false), (true, true), (true, false), (false, false)]);
}
