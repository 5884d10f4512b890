use expect_test::expect;

use crate::support::{build_array, build_logical, build_record, resolve};

const INT: &str = r#""int""#;

fn resolve_field(writer: &str, reader: &str, hex: &str) -> String {
    resolve(&build_record("R", &[("a", writer)]), Some(&build_record("R", &[("a", reader)])), hex)
}

#[test]
fn fields_match_by_name_or_alias_and_missing_ones_take_defaults() {
    let writer = build_record("old.R", &[("a", INT), ("extra", &build_array(r#""string""#)), ("b", INT)]);
    let fields = [("c", r#""long","aliases":["b"]"#), ("d", r#"["null","int"],"default":null"#), ("a", INT)];
    assert_eq!(
        resolve(&writer, Some(&build_record("new.R", &fields)), "02 02 02 61 00 04"),
        r#"{"c":2,"d":null,"a":1}"#
    );
    let renamed = r#"{"type":"record","name":"S","aliases":["old.R"],"fields":[{"name":"b","type":"int"}]}"#;
    assert_eq!(resolve(&writer, Some(renamed), "02 00 04"), r#"{"b":2}"#);
}

#[test]
fn primitives_are_promoted() {
    for reader in [r#""long""#, r#""float""#, r#""double""#, r#"["null","string","double"]"#] {
        assert_eq!(resolve(INT, Some(reader), "06"), "3");
    }
    assert_eq!(resolve(r#""float""#, Some(r#""double""#), "cd cc cc 3d"), "0.10000000149011612");
    assert_eq!(resolve(r#""string""#, Some(r#""bytes""#), "02 61"), r#""YQ==""#);
    assert_eq!(resolve(r#""bytes""#, Some(r#""string""#), "02 61"), r#""a""#);
    assert_eq!(resolve(r#""long""#, Some(r#"["float","long"]"#), "82 80 80 10"), "16777217");
}

#[test]
fn an_unknown_symbol_takes_the_enums_default() {
    let writer = r#"{"type":"enum","name":"E","symbols":["A","B"]}"#;
    let reader = r#"{"type":"enum","name":"E","symbols":["OTHER","A"],"default":"OTHER"}"#;
    assert_eq!(["00", "02"].map(|hex| resolve(writer, Some(reader), hex)), [r#""A""#, r#""OTHER""#]);
}

#[test]
fn another_unit_or_scale_keeps_the_meaning() {
    let (millis, micros) = (build_logical("long", "timestamp-millis"), build_logical("long", "timestamp-micros"));
    assert_eq!(resolve(&millis, Some(&micros), "02"), r#""1970-01-01T00:00:00.001Z""#);
    assert_eq!(resolve(&millis, Some(r#""long""#), "02"), "1");
    let build_decimal = |scale| format!(r#"{{"type":"bytes","logicalType":"decimal","precision":9,"scale":{scale}}}"#);
    assert_eq!(resolve(&build_decimal(1), Some(&build_decimal(2)), "02 01"), "0.10");
}

#[test]
fn recursive_types_resolve() {
    let next = ("next", r#"["null","List"]"#);
    let reader = build_record("List", &[next, ("n", r#""double""#), ("tag", r#""string","default":"t""#)]);
    assert_eq!(
        resolve(&build_record("List", &[("n", INT), next]), Some(&reader), "02 02 04 00"),
        r#"{"next":{"next":null,"n":2,"tag":"t"},"n":1,"tag":"t"}"#
    );
}

#[test]
fn a_mismatch_that_every_value_has_fails_at_once() {
    let items = |fields: &[(&str, &str)]| build_array(&build_record("Item", fields));
    let errors = [
        resolve_field(r#""long""#, INT, "02"),
        resolve_field(r#"["null","string"]"#, INT, "00"),
        resolve_field(&items(&[]), &items(&[("b", INT)]), "00"),
        resolve_field(&build_record("A", &[]), &build_record("B", &[]), ""),
    ];
    expect![[r#"
        the reader's schema cannot read the writer's: field `a`: the writer's schema has a long, but the reader's has an int
        the reader's schema cannot read the writer's: field `a`: the writer's schema has null or a string, but the reader's has an int
        the reader's schema cannot read the writer's: field `a[].b`: the writer's schema lacks it, and in the reader's schema it has no default
        the reader's schema cannot read the writer's: field `a`: the writer's schema has the record `A`, but the reader's has the record `B`, which needs the writer's name among its "aliases""#]].assert_eq(&errors.join("\n"));
}

#[test]
fn a_mismatch_that_some_values_have_fails_only_those() {
    assert_eq!(resolve_field(r#"["null","int"]"#, INT, "02 02"), r#"{"a":1}"#);
    let build_enum = |symbols| format!(r#"{{"type":"enum","name":"E","symbols":{symbols}}}"#);
    let errors = [
        resolve_field(r#"["null","int"]"#, INT, "00"),
        resolve_field(&build_enum(r#"["A","B"]"#), &build_enum(r#"["A"]"#), "02"),
        resolve_field(r#""bytes""#, r#""string""#, "02 ff"),
    ];
    expect![[r#"
        field `a`: the writer's schema has null, but the reader's has an int at byte 1
        field `a`: in the reader's schema, the enum `E` lacks the symbol and has no default at byte 0
        field `a`: the string is not UTF-8 at byte 0"#]]
    .assert_eq(&errors.join("\n"));
}
