//! Corners in which a run of generated mappings has shown what Benthos does. Every expected result is its own.

use crate::{Mode, check, fails, map, mutate, run_as};

#[track_caller]
fn refused(mapping: &str, reason: &str) {
    let result = map(mapping, "");
    assert!(result.starts_with("compile error: ") && result.contains(reason), "{mapping} gave {result}");
}

#[test]
fn a_bare_name_cannot_start_with_a_constant() {
    refused("root = nullable", "a bare name");
    check("nullable = this.nullable", r#"{"nullable":2}"#, r#"{"nullable":2}"#);
}

#[test]
fn some_casts_cannot_be_followed_by_what_would_not_change_them() {
    fails("root = 1.float32().float32()", "", "already");
    fails("root = 1.uint8().abs()", "", "unsigned");
}

#[test]
fn a_mutation_cannot_read_the_content_null() {
    assert!(mutate("root.b = this.a", "null").contains("use a mapping"));
    assert_eq!(mutate(r#"root.b = json().catch("none")"#, "null"), r#"{"b":"none"}"#);
    check("root.b = this.a", "null", r#"{"b":null}"#);
}

#[test]
fn negative_zero_keeps_its_sign_only_as_a_float() {
    check(
        "root = [this / 100, this.sin(), this.pow(1), 1.number(this), this * 1.5, this + 0]",
        "-0",
        "[-0,-0,-0,1,0,0]",
    );
}

#[test]
fn of_two_shortest_forms_of_a_float_the_even_one_is_written() {
    let mapping = r#"root = this.number().(n -> [n, n.string(), "%v".format(n)])"#;
    check(mapping, "1234567890123456.25", r#"[1234567890123456.2,"1.2345678901234562e+15","1.2345678901234562e+15"]"#);
    check(mapping, "-0.0000125", r#"[-0.0000125,"-1.25e-05","-1.25e-05"]"#);
    check(mapping, "1e20", r#"[100000000000000000000,"1e+20","1e+20"]"#);
    check(mapping, "1e-7", r#"[1e-7,"1e-07","1e-07"]"#);
}

#[test]
fn a_word_starts_in_title_case_and_may_end_in_a_final_sigma() {
    check("root = content().capitalize()", "ǆa Aǅ ᾳβ ქართ ŉ ΟΔΟΣ ΑΣ.Α", "ǅa Aǆ ᾼβ ქართ ʼN Οδος Ασ.α");
    check(r#"root = content().decode("hex").capitalize().encode("hex")"#, "61ff61", "41ff41");
}

#[test]
fn a_repetition_reaches_back_over_flags_and_empty_groups() {
    for (pattern, found) in [("a(?)b", r#"["ab"]"#), ("a(?i)(?s)+B", r#"["aab"]"#), (r"a+\Q\E?b", r#"["aab"]"#)] {
        check(&format!(r#"root = content().re_find_all("""{pattern}""")"#), "aab", found);
    }
}

#[test]
fn a_short_html_reference_needs_its_semicolon() {
    check("root = content().unescape_html()", "&#9 &#9;&#65 &#x;&amp;&#7", "&#9 \tA \u{fffd}&&#7");
}

#[test]
fn a_narrow_cast_cannot_be_sorted() {
    fails("root = this.sort_by(n -> n.float32())", "[2,1]", "narrow cast");
    check("root = [2.int8(), 1].sort()", "", "[1,2]");
}

#[test]
fn yaml_escapes_all_that_follows_a_bom() {
    check("root = this.a.format_yaml()", r#"{"a":"\ufeffa é\u00a0\n"}"#, "\"\\uFEFF\\x61\\x20\\xE9\\_\\n\"\n");
}

#[test]
fn format_names_the_types_of_null_and_the_markers() {
    check(r#"root = "%.2T %T %#v".format(null, deleted(), nothing())"#, "", "<nil> value.Delete (value.Nothing)(nil)");
}

#[test]
fn a_schema_of_any_draft_checks_a_uuid() {
    let mapping = r#"root = content().string().json_schema("""{"format":"uuid"}""").length()"#;
    check(mapping, "6ba7b810-9dad-11d1-80b4-00c04fd430c8", "36");
    fails(mapping, "6ba7b8109dad11d180b400c04fd430c8", "#/format");
}

#[test]
fn only_some_mistakes_in_literals_are_refused_before_a_record_comes() {
    refused(r#"root = "9999999h".parse_duration()"#, "does not fit");
    fails(r#"root = "".compress("lz4", 10)"#, "", "`level` must be");
    fails(r#"root = "".encrypt_aes("gcm", "sixteen bytes ok", "sixteen bytes ok")"#, "", "12 bytes");
}

#[test]
fn the_first_week_number_sets_the_day_for_a_later_one() {
    check(r#"root = content().parse_timestamp_strptime("%U %W")"#, "09 09", "1900-03-04T00:00:00Z");
    check(r#"root = content().parse_timestamp_strptime("%V %U")"#, "50 49", "1900-12-10T00:00:00Z");
}

#[test]
fn a_bracket_can_only_start_a_host() {
    fails("root = content().parse_url()", "//[[::1]/", "host or port");
}

#[test]
fn an_appended_marker_is_enumerated_as_null() {
    check("root = [].append(deleted()).enumerated()", "", r#"[{"index":0,"value":null}]"#);
}

#[test]
fn the_bounds_of_a_counter_are_whole_and_may_be_text() {
    check(r#"root = [counter("5"), counter(2.0), counter(1, 9, 2.5)]"#, "", "[5,2,2]");
    fails("root = counter(1, 9.5)", "", "no fraction");
    fails("root = random_int(1.5)", "", "no fraction");
}

#[test]
fn metadata_as_text_is_not_escaped_for_html() {
    let output = run_as(Mode::Map, r#"root = meta("k") + meta().k"#, r#"{"k":{"b":"<","a":1}}"#, b"");
    assert_eq!(output, r#"{"a":1,"b":"<"}"#.repeat(2));
}
