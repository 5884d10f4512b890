use catchment_avro::{Decoder, Schema};
use catchment_schema::SchemaSource;
use catchment_value::{Arena, Value};

use crate::support::{build_array, build_record, decode, encode, encode_value, parse_schema, resolve, transcode};

#[track_caller]
fn assert_contains(text: &str, expected: &str) {
    assert!(text.contains(expected), "{text}");
}

/// A type with 2^`depth` nulls and no bytes. `attributes` follow each field's type.
fn build_doubling_record(depth: usize, attributes: &str) -> String {
    (0..depth).fold(build_record("L0", &[]), |inner, level| {
        let fields = [format!("{inner}{attributes}"), format!(r#""L{level}"{attributes}"#)];
        build_record(&format!("L{}", level + 1), &[("a", &fields[0]), ("b", &fields[1])])
    })
}

#[test]
fn items_that_take_no_bytes_are_limited() {
    let nulls = build_array(r#""null""#);
    assert_eq!(decode(&nulls, "06 00"), "[null,null,null]");
    for count in ["fe ff ff ff ff ff ff ff ff 01", "ff ff ff ff ff ff ff ff ff 01 00", &"80 80 04".repeat(3)] {
        assert_contains(&decode(&nulls, &format!("{count} 00")), "item count is too large");
    }
    assert_contains(
        &decode(&build_array(&nulls), &format!("06 {} 00", "80 80 04 00".repeat(3))),
        "item count is too large",
    );
    assert_contains(&decode(&build_doubling_record(64, ""), ""), "too many nested records");
}

#[test]
fn values_nest_a_thousand_deep_and_no_deeper() {
    let list = build_record("List", &[("next", r#"["null","List"]"#)]);
    let reversed = build_record("List", &[("next", r#"["List","null"]"#)]);
    let deepest = format!("{}00", "02 ".repeat(999));
    let json = decode(&list, &deepest);
    assert_eq!(json.matches("next").count(), 1000);
    assert_eq!(encode(&list, &json), deepest);
    assert_eq!(resolve(&list, Some(&reversed), &deepest), json);
    assert_eq!(transcode(&list, &deepest, &[], &reversed), format!("{}02", "00 ".repeat(999)));
    assert_contains(&decode(&list, &format!("02 {deepest}")), "values nest more than 1000 deep at byte 1000");
    assert_contains(&decode(&build_record("Loop", &[("next", r#""Loop""#)]), ""), "values nest more than 1000 deep");
}

#[test]
fn memory_is_linear_in_the_depth() {
    let list = build_record("List", &[("next", r#"["null","List"]"#)]);
    let decoder = Decoder::new(&parse_schema(&list), None).unwrap();
    let (bytes, arena) = ([vec![2; 999], vec![0]].concat(), Arena::new());
    decoder.decode(&bytes, &arena).unwrap().to_json(&arena).unwrap();
    assert!(arena.used_bytes() < 500 * bytes.len(), "{}", arena.used_bytes());
}

#[test]
fn a_deep_schema_parses_or_is_refused() {
    let parse_error = |text: String| Schema::parse(&SchemaSource::new(text)).unwrap_err().0;
    let records =
        (0..300).fold(r#""int""#.to_owned(), |inner, level| build_record(&format!("L{level}"), &[("a", &inner)]));
    assert_eq!(resolve(&records, Some(&records.replace("int", "long")), "02"), decode(&records, "02"));
    assert_contains(
        &parse_error((0..100).fold(r#""int""#.to_owned(), |inner, _| build_array(&inner))),
        "more than 64 deep",
    );
    assert_contains(&parse_error("[".repeat(100_000)), "cannot parse the Avro schema");
}

#[test]
fn defaults_that_are_cyclic_or_exponential_are_invalid() {
    let check = |text: String| parse_schema(&text).check_conformance().unwrap_err().0;
    assert_contains(&check(build_doubling_record(64, r#","default":{}"#)), "too large");
    assert_contains(&check(build_record("Loop", &[("next", r#""Loop","default":{}"#)])), "not a value of its type");
}

#[test]
fn resolution_visits_each_pair_of_types_once() {
    let writer = build_doubling_record(64, "");
    let reader = writer.replace(r#""fields":[]"#, r#""fields":[{"name":"x","type":"int"}]"#);
    assert_contains(&resolve(&writer, Some(&reader), ""), "the writer's schema lacks it");
}

#[test]
fn defaults_cannot_multiply_the_input() {
    let default = format!(r#""string","default":"{}""#, "a".repeat(1000));
    let (writer, reader) = (build_array(&build_record("R", &[])), build_array(&build_record("R", &[("a", &default)])));
    assert_contains(&resolve(&writer, Some(&reader), "80 80 04 00"), "the reader's defaults add too much to 4 bytes");
}

#[test]
fn nested_unions_do_not_take_exponential_time() {
    let second = build_record("B", &[("next", r#"["A","B"]"#)]);
    let schema = build_record("A", &[("next", &format!(r#"["A",{second}]"#))]);
    let arena = Arena::new();
    let value = (0..64).fold(Value::Null, |inner, _| Value::object(&arena, [("next", inner)]));
    assert_contains(&encode_value(&schema, value, &arena), "encoding visits too many values");
}

#[test]
fn decimal_scales_cannot_multiply_the_input() {
    let decimals = build_array(r#"{"type":"bytes","logicalType":"big-decimal"}"#);
    // 1,000 items with the unscaled value 1, and the scale 999 or 38.
    let create_hex = |item: &str| format!("d0 0f {} 00", item.repeat(1000));
    assert_contains(&decode(&decimals, &create_hex("08 02 01 ce 0f")), "decimals add too many digits");
    assert!(decode(&decimals, &create_hex("06 02 01 4c")).starts_with("[0.000"));
    assert!(decode(&decimals, "02 08 02 01 ce 0f 00").starts_with("[0.000"));
}
