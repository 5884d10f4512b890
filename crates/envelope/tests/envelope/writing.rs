use catchment_envelope::{FailedUndo, Fault, Original, Payload};
use catchment_record::Header;

use super::*;

#[track_caller]
fn check(value: impl AsRef<[u8]>, payload: Payload) {
    let written = fault_of(&value);
    let fault = Fault::parse(&written).unwrap();
    assert_eq!(fault.envelope.payload, payload);
    assert!(fault.original == Original::Bytes(value.as_ref().to_vec()));
}

#[test]
fn objects_are_inline_whatever_their_spacing() {
    for value in
        ["{}", "{ }", " {\n}\r\n", "\t{ \"a\" : 1.10 }  ", r#"{"a":{}}"#, r#"{"a":"{"}"#, r#"{"\ud800":1e999}"#]
    {
        check(value, Payload::Inline);
    }
    check(r#"{"a":{"_error":1},"b":"_error"}"#, Payload::Inline);
}

#[test]
fn everything_else_is_base64() {
    for value in ["", "[{}]", "7", "{", "{}{}", r#"{"a":004}"#, r#"{"a":1,}"#, "\u{feff}{}", "{}\x0c", "{\"a\":\"\n\"}"]
    {
        check(value, Payload::Base64);
    }
    check(b"{\"a\":\"\xC3\x28\"}", Payload::Base64);
}

#[test]
fn an_error_key_counts_however_it_is_spelt() {
    check(r#"{"_error":1}"#, Payload::Base64);
    check(r#"{"a":1,"\u005ferr\u006fr":1}"#, Payload::Base64);
}

#[test]
fn a_fault_of_a_fault_keeps_the_first_whole() {
    check(fault_of(r#"{"A":10}"#), Payload::Base64);
}

#[test]
fn a_million_levels_of_nesting_need_no_stack() {
    check(format!("{{\"a\":{}{}}}", "[".repeat(1_000_000), "]".repeat(1_000_000)), Payload::Inline);
    check(format!("{}}}", "{\"a\":".repeat(1_000_000)), Payload::Base64);
}

#[test]
fn a_long_message_is_cut_between_characters() {
    let written = fault_with(None, &Cause { what: &"東".repeat(200_000), ..INVALID }, ROOMY);
    assert_eq!(Fault::parse(&written).unwrap().envelope.what, "東".repeat(340) + "…");
}

#[test]
fn a_value_that_just_fits_is_kept_and_one_byte_less_room_gives_a_reference() {
    for value in [format!("{{\"a\":\"{}\"}}", "x".repeat(20_000)), "x".repeat(20_000)] {
        let arena = Bump::new();
        let size = write(record(Some(value.as_bytes())), &INVALID, ROOMY, &arena).size();
        let under = |limit| fault_with(Some(value.as_bytes()), &INVALID, WriteOptions { limit, ..ROOMY });
        assert_eq!(under(size), fault_of(&value));
        let Original::Reference(reference) = Fault::parse(&under(size - 1)).unwrap().original else { panic!() };
        assert!(reference.verify(value.as_bytes()));
        assert!(!reference.verify(value.replace('x', "y").as_bytes()));
    }
}

#[test]
fn a_key_or_headers_that_cannot_fit_are_left_off_and_named() {
    let (big, small) = (&[7; 20_000][..], &[7; 10][..]);
    for (key, header, omitted) in
        [(small, big, &["headers"][..]), (big, small, &["key"]), (big, big, &["key", "headers"])]
    {
        let (arena, headers) = (Bump::new(), [Header { name: b"h", value: Some(header) }]);
        let original = Record { key: Some(key), headers: &headers, ..record(Some(b"{}")) };
        let written = write(original, &INVALID, WriteOptions { limit: FaultWriter::MIN_LIMIT, ..ROOMY }, &arena);
        assert_eq!(Fault::parse(written.value.unwrap()).unwrap().envelope.omitted, omitted);
        assert_eq!((written.key.is_some(), !written.headers.is_empty()), (key == small, header == small));
    }
}

#[test]
fn the_largest_envelope_fits_the_least_limit() {
    let long = "\0".repeat(5000);
    let failed_undos = &vec![FailedUndo { path: long.as_str().into(), what: long.as_str().into() }; 100];
    let cause = Cause {
        what: &long,
        shape: Some(&long[1..]),
        name: &long,
        label: &long,
        path: &long,
        code: i64::MIN,
        failed_undos,
        ..INVALID
    };
    let (arena, value) = (Bump::new(), vec![0xFF; 1 << 20]);
    let input = Input { topic: &long, partition: Partition(0), offset: Offset(0), record: record(Some(&value)) };
    let mut writer = FaultWriter::new(&long, &long, &long, &long);
    for (limit, payload) in
        [(FaultWriter::MIN_LIMIT, Payload::Reference), (FaultWriter::limit_for(input.record.size()), Payload::Base64)]
    {
        let written = writer.write(&input, &cause, NOW, WriteOptions { limit, ..ROOMY }, &arena);
        assert!(written.size() <= limit);
        let envelope = Fault::parse(written.value.unwrap()).unwrap().envelope;
        assert_eq!((envelope.payload, envelope.omitted), (payload, vec!["failed_undos".into()]));
    }
}
