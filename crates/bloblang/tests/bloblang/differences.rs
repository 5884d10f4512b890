//! Where Catchment differs from Benthos on purpose. Each test is named as `docs/bloblang.md` names the rule.

use catchment_bloblang::{Arena, Env, Mapping, Message, Options};

use crate::{Mode, check, fails, map, mutate, run_as};

#[test]
fn overflow() {
    for mapping in ["9223372036854775807 + 1", "this - 1", "this * 2", "-this", "this.abs()", "1.uint64() - 2.uint64()"]
    {
        fails(mapping, "-9223372036854775808", "overflows");
    }
    fails("this % 2", "1e30", "overflows");
    fails(r#""P400Y".parse_duration_iso8601()"#, "", "overflows");
    fails("256.bitwise_and(this)", "1e30", "does not fit");
    fails("this.number().float32()", "1e308", "does not fit");
    fails(r#""%.s%x".decode("z85")"#, "", "not valid");
    fails("this.ts_unix()", "1e30", "out of range");
    check(r#"0.ts_add_iso8601("P400Y0.5D").ts_format("2006", "UTC")"#, "", "2370");
    check("this % -1", "-9223372036854775808", "0");
    check("(9223372036854775807 + 1).catch(0)", "", "0");
}

#[test]
fn unwritable() {
    fails("root.a = 0.log()", "", "cannot write NaN or infinity");
    fails("root = [0.log()].string()", "", "cannot write NaN or infinity");
    fails("root.a = 253402300800.timestamp()", "", "outside the years 0 to 9999");
    check("root = 0.log().string()", "", "-Inf");
}

#[test]
fn utf8() {
    fails(r#"root.a = "héé".slice(0, 2)"#, "", "not valid UTF-8");
    check(r#"root = "héé".slice(0, 2).length()"#, "", "2");
    check(r#"root = "61ff".decode("hex").uppercase().encode("hex")"#, "", "41ff");
    check(r#"root = "61ff".decode("hex").string().reverse().encode("hex")"#, "", "ff61");
    fails("root = this.a", r#"{"a":"\ud800"}"#, "a lone surrogate");
    assert!(run_as(Mode::Map, "root = this", "", b"\"\xff\"").contains("invalid UTF-8 at byte 1"));
    assert_eq!(run_as(Mode::Map, "root = content().length()", "", b"\xff"), "1");
}

#[test]
fn key_order() {
    let input = r#"{"z":1.50,"\u0061":"\u003c","m":[1E2]}"#;
    assert_eq!(mutate("root.b = 2\nroot.z = 0", input), r#"{"z":0,"\u0061":"\u003c","m":[1E2],"b":2}"#);
    check("root = this.string()", input, r#"{"a":"\u003c","m":[1E2],"z":1.50}"#);
    check("root = this", "{\n  \"b\": [1, 2],\n  \"a\": 0, \"b\": \" \"\n}", r#"{"b":" ","a":0}"#);
}

#[test]
fn value_order() {
    check(
        "root = [this.values(), this.key_values().map_each(it -> it.key)]",
        r#"{"b":1,"a":2}"#,
        r#"[[2,1],["a","b"]]"#,
    );
}

#[test]
fn atomic_mutation() {
    let compile = |source| Mapping::compile(source, &Options::default()).unwrap();
    let (first, failing) = (compile("root.a = 2\nmeta a = 2"), compile("root.a = 3\nmeta a = 3\nroot = throw(\"no\")"));
    let arena = Arena::new();
    let env = Env::new(&arena);
    let message = first.mutate(Message::new(&arena, br#"{"a":1}"#, None), &env).unwrap().unwrap();
    assert!(failing.mutate(message, &env).is_err());
    assert_eq!(message.bytes(&arena).unwrap(), br#"{"a":2}"#);
    assert_eq!(message.meta("a").unwrap().as_i64(), Some(2));
}

#[test]
fn mutation_of_text() {
    assert!(mutate("root.a = 1", r#"{"id":7,"na"#).contains("the content is not valid JSON"));
    assert!(mutate("root.a = deleted()", "text").contains("the content is not valid JSON"));
    assert_eq!(mutate("root.a = 1", ""), r#"{"a":1}"#);
    assert_eq!(mutate("root = {}\nroot.a = content().string()", "text"), r#"{"a":"text"}"#);
}

#[test]
fn unassigned_root() {
    assert_eq!(mutate("meta a = this", r#""a""#), r#""a""#);
    assert_eq!(mutate("root = content()", r#"{"b": 1, "a": 2}"#), r#"{"b": 1, "a": 2}"#);
}

#[test]
fn stray_nulls() {
    assert_eq!(mutate("root = content().length()", "null"), "4");
    check(r#"root = [[].string(), " ".bytes().trim()]"#, "", r#"["[]",""]"#);
    check(r#"root = content().re_find_object("a(b)?")"#, "a", r#"{"0":"YQ==","1":""}"#);
    fails(r#"root = [].json_schema("""{"type":"null"}""")"#, "", "does not match");
}

#[test]
fn snapshots() {
    assert_eq!(mutate("let old = this\nroot.a = 2\nroot.b = $old.a", r#"{"a":1}"#), r#"{"a":2,"b":1}"#);
    check("root = [this.merge(this), this]", r#"{"a":{"b":1}}"#, r#"[{"a":{"b":[1,1]}},{"a":{"b":1}}]"#);
}

#[test]
fn last_digit() {
    check("root = [1000000000000000.log10(), 83.tan(), this.log10().round()]", "5e-324", "[15,3.880596310384246,-323]");
}

#[test]
fn leniency() {
    check("root = 1 # one", "", "1");
    check("root = 1\n# one", "", "1");
    check("root = [5].find(5).round()", "", "0");
    check(r#"root = {"a": []}.collapse(true).a.append(1)"#, "", "[1]");
}

#[test]
fn given_mappings() {
    check(r#"root = [1].bloblang("root = this.concat([2]).from_all()")"#, "", "[[1,2]]");
    assert!(map(r#"root = 1.bloblang("root = @key")"#, "").starts_with("compile error: "));
}

#[test]
fn crashes() {
    check(r#"root = bytes(-1).catch("caught")"#, "", "caught");
}

#[test]
fn format_verbs() {
    fails(r#"root = "%p".format([1])"#, "", "unknown verb");
    check(r#"root = "%x %.1v".format(this, this)"#, "255", "ff 255");
}

#[test]
fn inferred_numbers() {
    check("root = this.map_each(n -> n.infer_schema().type)", "[1,1.5]", r#"["INT64","FLOAT64"]"#);
}

#[test]
fn dates() {
    check(r#"root = content().ts_parse("2006 -0700 MST").string()"#, "2020 -0500 UTC", "2020-01-01T00:00:00-05:00");
}

#[test]
fn json_schema() {
    let checked = |schema| format!(r#"root = this.json_schema("""{schema}""")"#);
    check(&checked(r#"{"type":["string","null"],"format":"email"}"#), "null", "null");
    check(&checked(r#"{"minLength":3,"maxLength":2}"#), "1", "1");
    fails(&checked(r#"{"format":"date-time"}"#), r#""2020-01-02""#, "#/format");
}

#[test]
fn generated_bytes() {
    let from_benthos = "H4sIAAAJbogA/wAFAPr/MTI6MzAAAAD//wMA22MP+wUAAAA=";
    check(r#"root = content().decode("base64").decompress("gzip")"#, from_benthos, "12:30");
}

#[test]
fn cut_off_data() {
    fails(r#"root = content().decode("hex").decompress("flate")"#, "2b2e294a3c3c3fb5181b", "cut short");
}

#[test]
fn yaml_separators() {
    check("root = this.format_yaml()", r#"["a\u2028b"]"#, "- \"a\\Lb\"\n");
    check("root = this.format_yaml().parse_yaml() == this", r#"{"a\u2029":["a\u2028b","c\n\u2028d"]}"#, "true");
}

#[test]
fn malformed_yaml() {
    fails("root = content().parse_yaml()", " a: 1\nb: 2", "not valid YAML");
    check("root = content().parse_yaml()", "a: 1\n: 2", r#"{"a":1,"null":2}"#);
}

#[test]
fn huge_numbers() {
    check(r#"root = [json("a"), json("a").type()]"#, r#"{"a":1e400}"#, r#"[1e400,"number"]"#);
    fails("root = this.unique()", "[1e400]", "out of range");
}

#[test]
fn bom() {
    assert_eq!(mutate("root.b = this.a", "\u{feff}{\"a\":1}"), r#"{"a":1,"b":1}"#);
}

#[test]
fn meta_object() {
    let output = run_as(Mode::Map, r#"root = [meta("error").what, meta("error")]"#, r#"{"error":{"what":"x"}}"#, b"");
    assert_eq!(output, r#"["x","{\"what\":\"x\"}"]"#);
}

#[test]
fn exact_integers() {
    let pair = "[9007199254740993,9007199254740992]";
    check("root = [this.max(), this.0.string().number(), [this.0, 0].sum()].unique()", pair, "[9007199254740993]");
    check("root = [this.sort(), this.sort_by(this)].flatten().unique()", pair, "[9007199254740992,9007199254740993]");
    check("root = [this.find(this.1), [this.0].contains(this.1), [this.0] == [this.1]]", pair, "[1,false,false]");
    check("root = match this.0 { 9007199254740992 => 1, _ => 2 }", pair, "2");
    check(
        "root = [this - 1, this.uint64(), this > 9223372036854775807]",
        "18446744073709551615",
        "[18446744073709551614,18446744073709551615,true]",
    );
    check("root = [1000000].sum().string()", "", "1e+06");
}

#[test]
fn key_clash() {
    fails("root = this.map_each_key(key -> key.lowercase())", r#"{"a":1,"A":2}"#, "two keys would be the same");
    fails("root = this.collapse()", r#"{"a.b":1,"a":{"b":2}}"#, "two keys would be the same");
}

#[test]
fn instants() {
    let input = r#"["2020-01-01T10:00:00+09:00","2020-01-01T05:00:00Z","2020-01-01T01:00:00Z"]"#;
    check("let t = this.map_each(this.timestamp())\nroot = [$t.0 < $t.1, $t.0 == $t.2]", input, "[true,true]");
}
