use catchment_envelope::{Fault, Original, source_topic};

use super::*;

fn edited(value: &str, from: &str, to: &str) -> String {
    let fault = fault_of(value);
    assert!(text(&fault).contains(from));
    text(&fault).replace(from, to)
}

#[test]
fn kinds_and_fields_of_later_versions_are_tolerated() {
    let later = edited(r#"{"A":1}"#, r#""kind":"rejected""#, r#""kind":"quota","region":{"_error":[1]}"#);
    let fault = Fault::parse(later.as_bytes()).unwrap();
    assert_eq!((&*fault.envelope.kind, fault.envelope.known_kind()), ("quota", None));
    assert_eq!(fault.original, Original::Bytes(br#"{"A":1}"#.to_vec()));
}

#[test]
fn junk_is_explained_and_never_quoted() {
    for (junk, expected) in [
        (r#""secret""#.into(), "not a JSON object"),
        (r#"{"secret":"#.into(), "not valid JSON (EOF"),
        (r#"{"secret":1}"#.into(), "no `_error` field"),
        (r#"{"_error":"secret"}"#.into(), "a wrong type"),
        (r#"{"_error":{"v":1}}"#.into(), "missing field `id`"),
        (edited("{}", "inline", "secret"), "unknown `payload`"),
        (edited("x", "eA==", "secret!"), "no valid `raw`"),
        (edited("{}", "inline", "reference"), "no valid `length`"),
        (edited("{}", "\"inline\"}", r#""inline"},"secret":{}"#), "rewritten"),
        (edited(r#"{"A":1}"#, ",\"_error", ", \"_error"), "rewritten"),
    ] {
        let error = Fault::parse(junk.as_bytes()).unwrap_err().to_string();
        assert!(error.contains(expected) && !error.contains("secret"), "{junk}: {error}");
    }
}

#[test]
fn the_source_topic_is_the_envelopes_and_no_look_alike() {
    let decoy = r#"{"source":{"topic":"decoy"}}"#;
    let fault = fault_with(Some(decoy.as_bytes()), &Cause { what: decoy, ..INVALID }, ROOMY);
    assert_eq!(source_topic(&fault).as_deref(), Some("in"));
    assert_eq!(source_topic(edited("{}", "\"source\":", "\"source\": ").as_bytes()).as_deref(), Some("in"));
    assert_eq!(source_topic(b"junk"), None);
}
