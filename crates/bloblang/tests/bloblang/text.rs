//! Patterns, templates and escapes.

use crate::{check, fails, map};

fn matches(pattern: &str) -> String {
    format!(r#"root = content().re_find_all("""{pattern}""")"#)
}

#[test]
fn patterns_are_in_the_dialect_of_re2() {
    for (pattern, text, found) in [
        (r"\d+", "1٢3", r#"["1","3"]"#),
        (r"\w+\b", "café", r#"["caf"]"#),
        (r"[^\s]+", "a\u{a0}b c", "[\"a\u{a0}b\",\"c\"]"),
        (r"a{,2}|{x}", "aa a{,2} {x}", r#"["a{,2}","{x}"]"#),
        (r"[[a&&]+", "[&a]", r#"["[&a"]"#),
        (r"\Q1+1\E\<\101", "1+1<A", r#"["1+1<A"]"#),
        (r"\p{^Lu}[[:digit:]]", "A1 b2", r#"["b2"]"#),
        (r"a(?i){2}b", "aaB", r#"["aaB"]"#),
        (r"(?ii)a(?i-i)b", "AB Ab", r#"["Ab"]"#),
        (r"x*", "éx", r#"["","x"]"#),
    ] {
        check(&matches(pattern), text, found);
    }
    for pattern in ["a**", "(?=a)", r"(a)\1", "a{1001}", "(?x)a", "[a", "(a"] {
        assert!(map(&matches(pattern), "").starts_with("compile error: "), "{pattern}");
    }
}

#[test]
fn a_byte_that_is_not_utf8_matches_as_one_character() {
    check(r#"root = "61ff62fe".decode("hex").re_replace_all("a(.)b", "$1$1").encode("hex")"#, "", "fffffe");
}

#[test]
fn a_replacement_names_groups_as_in_go() {
    check(r#"root = content().re_replace_all("(?P<n>a)", "[$1x|${1}x|$n|$$|$]")"#, "a", "[|ax|a|$|$]");
}

#[test]
fn a_pattern_past_the_limits_faults_the_record() {
    let mapping = r#"root = "".re_match(content())"#;
    fails(mapping, r"(\pL{1000}){1000}", "more than 10 MiB");
    fails(mapping, &"a".repeat(70_000), "longer than 64 KiB");
    fails(mapping, &format!("{}a{}", "(".repeat(20_000), ")".repeat(20_000)), "nested");
}

#[test]
fn format_has_the_verbs_of_go() {
    for (call, text) in [
        (r#""%5d|%-5d|%05d|%+d|%#x|%o|%b".format(42, 42, -42, 42, 255, 8, 5)"#, "   42|42   |-0042|+42|0xff|10|101"),
        (
            r#""%e|%g|%.3g|%8.2f|%v".format(1234.5, 0.00001, 1234.5, 2.675, 1000000.0)"#,
            "1.234500e+03|1e-05|1.23e+03|    2.67|1e+06",
        ),
        (r#""%x|%.1x|%b".format(1.5, 1.999, 1.5)"#, "0x1.8p+00|0x1.0p+01|6755399441055744p-52"),
        (r#""%q|%3s|%.1s|%X|%c|%U".format("a\n", "é", "éa", "hi", 233, 233)"#, r#""a\n"|  é|é|6869|é|U+00E9"#),
        (r#""%v %v %t".format({"b": [1, null], "a": "x"}, "ab".bytes(), true)"#, "map[a:x b:[1 <nil>]] [97 98] true"),
        (r#""%[2]s %[1]s 100%%".format("a", "b")"#, "b a 100%"),
        (r#""%*d".format(4, 7)"#, "   7"),
    ] {
        check(&format!("root = {call}"), "", text);
    }
}

#[test]
fn format_takes_any_number_and_fails_where_go_writes_a_mark() {
    check(
        r#"root = "%d %.2f %s %d".format(this.a, this.a, this.b, this.c)"#,
        r#"{"a":5,"b":1.50,"c":2.0}"#,
        "5 5.00 1.50 2",
    );
    fails(r#"root = "%d".format(this)"#, "1.5", "%d cannot take a number that is not whole");
    fails(r#"root = "%s".format(this)"#, "null", "%s cannot take null");
    fails(r#"root = "%s %s".format(this)"#, "1", "more verbs than values");
    fails(r#"root = "%s".format(this, this)"#, "1", "more values than verbs");
    fails(r#"root = "%9999999999d".format(this)"#, "1", "width or precision");
}

#[test]
fn quoting_comes_back_and_refuses_what_go_refuses() {
    check(r#"root = (content().string() + "\xff").quote()"#, "é\u{a0}\"", r#""é\u00a0\"\xff""#);
    check(r#"root = "\xff\n😀".quote().unquote().encode("hex")"#, "", "ff0af09f9880");
    for text in ["a", "\"a", "'ab'", r#""a"b""#, r#""\'""#, r#""\ud800""#] {
        fails("root = content().unquote()", text, "not a valid quoted string");
    }
}

#[test]
fn paths_are_cleaned_when_joined() {
    for (parts, path) in
        [("[]", ""), (r#"["a",".."]"#, "."), (r#"["","/","../a//"]"#, "/a"), (r#"["..","a","../.."]"#, "../..")]
    {
        check("root = this.filepath_join()", parts, path);
    }
}
