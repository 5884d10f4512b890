//! `${VAR:default}` in each YAML scalar style.

use catchment_config::{Diagnostic, parse};

/// Returns one YAML document for each scalar style, in which `key` is `text`.
fn write_in_each_style(text: &str) -> [String; 5] {
    [
        format!("key: {text}"),
        format!("key: '{}'", text.replace('\'', "''")),
        format!("key: {text:?}"),
        format!("key: |-\n  {text}"),
        format!("key: >-\n  {text}"),
    ]
}

/// Returns the value of `key`, with the environment variable `VAR` set to `variable`.
fn read_value(yaml: &str, variable: Option<&str>) -> Result<String, Diagnostic> {
    let root = parse("test.yaml", yaml, &|name| variable.filter(|_| name == "VAR").map(str::to_owned))?;
    root.entry("key").unwrap().1.parse()
}

#[track_caller]
fn assert_rejected(yaml: &str, expected: &str) {
    for variable in [None, Some("value")] {
        let error = read_value(yaml, variable).expect_err(yaml).to_string();
        assert!(error.contains(expected) && error.contains("test.yaml:"), "{yaml}\n{error}");
    }
}

#[test]
fn a_default_is_the_same_in_every_style() {
    for default in ["", "a b", "http://host:80/a?b=c#d", "it's", r#"a"b"#, r"C:\new", "-1", "null", r#"{"a":{"b":1}}"#]
    {
        for yaml in write_in_each_style(&format!("${{VAR:{default}}}")) {
            assert_eq!(read_value(&yaml, None).unwrap(), default, "{yaml}");
            assert_eq!(read_value(&yaml, Some("")).unwrap(), default, "{yaml}");
            assert_eq!(read_value(&yaml, Some(r#"'a': "b\n" #c"#)).unwrap(), r#"'a': "b\n" #c"#, "{yaml}");
        }
    }
}

#[test]
fn quotes_around_a_default_are_rejected_in_every_style() {
    for default in [r#""a""#, "'a'", r#""""#, "''", r#""a}b""#, r#""}""#] {
        for yaml in write_in_each_style(&format!("${{VAR:{default}}}")) {
            assert_rejected(&yaml, "the default of VAR starts with a quote");
        }
    }
    assert_rejected(r#"key: '${VAR: "a"}'"#, "the default of VAR starts with a quote");
}

#[test]
fn an_unclosed_reference_is_rejected_in_every_style() {
    for yaml in ["${VAR:a", "${VAR:{a}"].into_iter().flat_map(write_in_each_style) {
        assert_rejected(&yaml, "the reference to VAR has no closing");
    }
}

#[test]
fn a_default_that_a_yaml_comment_truncates_is_rejected() {
    assert_rejected("key: ${VAR:room #4}", "the reference to VAR has no closing");
    assert_eq!(read_value("key: '${VAR:room #4}'", None).unwrap(), "room #4");
}

#[test]
fn an_escaped_reference_is_literal_text() {
    for yaml in write_in_each_style(r#"${{VAR:"{a}"}} ${{VAR}} ${1} ${!this}"#) {
        assert_eq!(read_value(&yaml, Some("value")).unwrap(), r#"${VAR:"{a}"} ${VAR} ${1} ${!this}"#, "{yaml}");
    }
}
