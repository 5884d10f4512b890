use catchment_envelope::{Collector, Columns, ColumnsError, Field, PayloadColumns};

use super::*;

fn row(columns: &Columns, fault: &[u8]) -> String {
    match Collector::new(columns).unwrap().row(fault, &Bump::new()) {
        Ok(row) => text(row).into(),
        Err(error) => format!("{}: {error}", error.kind()),
    }
}

fn only_code() -> Columns {
    Columns { message: None, stage: None, ..Columns::default() }
}

fn with_schema(fields: &[(&str, &str)]) -> Columns {
    let schema = fields.iter().map(|(name, kind)| (name.to_string(), kind.parse().unwrap())).collect();
    Columns { schema: Some(schema), ..Columns::default() }
}

#[test]
fn the_columns_follow_the_originals_fields() {
    let [message, code, stage] = ["errMsg", "errCode", "errStage"].map(|name| Some(name.into()));
    assert_eq!(
        row(&Columns { message, code, stage, ..Columns::default() }, &fault_of(r#"{"A":10,"B":20}"#)),
        r#"{"A":10,"B":20,"errMsg":"invalid","errCode":17,"errStage":"parser"}"#
    );
    assert_eq!(row(&Columns::default(), &fault_of("{ }")), r#"{"msg":"invalid","code":17,"stage":"parser"}"#);
    assert_eq!(row(&Columns { code: None, ..only_code() }, &fault_of("{}")), "{}");
}

#[test]
fn digits_and_escapes_are_untouched() {
    let fields = r#""n":123456789012345678901234567890.10,"e":1E5,"\u00e9":"\/""#;
    assert_eq!(row(&only_code(), &fault_of(format!("{{{fields}}}"))), format!("{{{fields},\"code\":17}}"));
}

#[test]
fn a_taken_name_gains_underscores() {
    assert_eq!(
        row(&only_code(), &fault_of(r#"{"c\u006fde":1,"_code":2}"#)),
        r#"{"c\u006fde":1,"_code":2,"__code":17}"#
    );
    let columns = Columns { stage: Some("_code".into()), ..only_code() };
    assert_eq!(row(&columns, &fault_of(r#"{"code":1}"#)), r#"{"code":1,"__code":17,"_code":"parser"}"#);
}

#[test]
fn an_object_that_could_not_be_inline_still_gives_its_fields() {
    assert_eq!(row(&only_code(), &fault_of("\u{feff}{\"A\":1}")), r#"{"A":1,"code":17}"#);
    assert_eq!(row(&only_code(), &fault_of(r#"{"_error":"mine"}"#)), r#"{"_error":"mine","code":17}"#);
}

#[test]
fn anything_else_goes_reversibly_into_raw() {
    for (fault, raw) in [
        (fault_of(r#"{"A":1,"B":}"#), r#""{\"A\":1,\"B\":}""#),
        (fault_of("[1]"), r#""[1]""#),
        (fault_of(b"\xC3\x28"), r#""base64:wyg=""#),
        (fault_of("base64:"), r#""base64:YmFzZTY0Og==""#),
        (fault_with(None, &INVALID, ROOMY), "null"),
        (fault_with(Some(b"{}"), &INVALID, WriteOptions { reference_only: true, ..ROOMY }), r#""reference:in/0/17""#),
    ] {
        assert_eq!(row(&only_code(), &fault), format!("{{\"raw\":{raw},\"code\":17}}"));
    }
}

#[test]
fn payload_text_always_uses_raw_and_none_leaves_the_original_out() {
    let under = |payload| row(&Columns { payload, ..only_code() }, &fault_of(r#"{"code": 1}"#));
    assert_eq!(under(PayloadColumns::Text), r#"{"raw":"{\"code\": 1}","code":17}"#);
    assert_eq!(under(PayloadColumns::None), r#"{"code":17}"#);
}

#[test]
fn every_envelope_field_can_be_a_column() {
    let fault = fault_with(Some(b"{}"), &INVALID, WriteOptions { reference_only: true, ..ROOMY });
    let whole: serde_json::Value = serde_json::from_slice(&fault).unwrap();
    for name in Field::NAMES {
        let columns = Columns { columns: vec![("x".into(), name.parse().unwrap())], ..only_code() };
        let expected = whole.pointer(&format!("/_error/{}", name.replace('.', "/")));
        let expected = expected.map_or("[]".into(), ToString::to_string);
        assert!(row(&columns, &fault).ends_with(&format!(",\"x\":{expected}}}")), "{name}");
    }
}

#[test]
fn a_schema_fixes_the_fields_and_their_order() {
    let columns = with_schema(&[("msg", "string"), ("B", "int"), ("C", "double?")]);
    assert_eq!(row(&columns, &fault_of(r#"{"A":10,"B":20}"#)), r#"{"msg":"invalid","B":20,"C":null}"#);
}

#[test]
fn a_row_that_does_not_fit_is_a_schema_error() {
    for (original, found) in [
        (r#"{"B":"secret"}"#, "a string"),
        (r#"{"B":null}"#, "null"),
        (r#"{"B":1.5}"#, "a number with a fraction or exponent"),
        (r#"{"B":2147483648}"#, "a number beyond 32 bits"),
        ("broken", "missing"),
    ] {
        assert_eq!(
            row(&with_schema(&[("B", "int")]), &fault_of(original)),
            format!("schema: the row does not fit the collector's schema: \"B\" must be int, but is {found}")
        );
    }
}

#[test]
fn junk_is_a_decode_error() {
    assert_eq!(row(&only_code(), b"{}"), "decode: not a fault record: the value has no `_error` field");
}

#[test]
fn settings_that_cannot_make_rows_are_refused() {
    let refusal = |columns| Collector::new(&columns).unwrap_err();
    assert_eq!(refusal(Columns { stage: Some("code".into()), ..only_code() }), ColumnsError::Repeated("code".into()));
    assert_eq!(refusal(Columns { stage: Some("raw".into()), ..only_code() }), ColumnsError::Raw);
    assert_eq!(refusal(with_schema(&[])), ColumnsError::EmptySchema);
    let unfilled = Columns { payload: PayloadColumns::Text, ..with_schema(&[("A", "int")]) };
    assert_eq!(refusal(unfilled), ColumnsError::NeverFilled("A".into()));
}
