//! Encodings, ciphers, parsers and schemas.

use catchment_bloblang::compression::{Codec, CodecError};
use catchment_bloblang::limits::MAX_BYTES;

use crate::{check, fails, map};

#[test]
fn encodings_agree_with_published_samples() {
    for (scheme, hex, text) in [
        ("base64", "fbff", "+/8="),
        ("base64url", "fbff", "-_8="),
        ("base64rawurl", "fbff", "-_8"),
        ("ascii85", "4d616e20000000002e", "9jqo^z/c"),
        ("z85", "864fd26fb559f75b", "HelloWorld"),
    ] {
        check(&format!(r#"root = content().decode("hex").encode("{scheme}")"#), hex, text);
        check(&format!(r#"root = content().decode("{scheme}").encode("hex")"#), text, hex);
    }
    check(r#"root = content().decode("base64")"#, "SkZL\r\nIQ==\n", "JFK!");
    fails(r#"root = content().decode("base64")"#, "SkZLIQ", "not valid");
}

#[test]
fn checksums_and_gcm_agree_with_published_samples() {
    check(r#"root = content().hash("crc32", "", "Castagnoli").encode("hex")"#, "123456789", "e3069283");
    check(r#"root = content().hash("xxhash64")"#, "", "17241709254077376921");
    let sealed = "0388dace60b6a392f328c2b971b2fe78ab6e47d42cec13bdf53a67b21257bddf";
    check(r#"root = bytes(16).encrypt_aes("gcm", bytes(16), bytes(12)).encode("hex")"#, "", sealed);
    let open = r#"root = content().decode("hex").decrypt_aes("gcm", bytes(16), bytes(12)).length()"#;
    check(open, sealed, "16");
    fails(open, &sealed.replacen('0', "1", 1), "was changed");
}

#[test]
fn each_codec_reads_its_own_output_and_refuses_half_of_it() {
    let data: Vec<u8> = (0..20_000_u32).flat_map(|number| (number / 3).to_le_bytes()).collect();
    for (name, codec) in Codec::NAMES.into_iter().filter(|(_, codec)| *codec != Codec::Bzip2) {
        let (mut packed, mut unpacked) = (Vec::new(), Vec::new());
        codec.compress(-1, &data, &mut packed).unwrap();
        codec.decompress(&packed, &mut unpacked).unwrap();
        assert!(unpacked == data, "{name}");
        assert_eq!(codec.decompress(&packed[..packed.len() / 2], &mut unpacked), Err(CodecError::Corrupt), "{name}");
    }
}

#[test]
fn decompression_stops_at_the_size_limit() {
    for codec in [Codec::Gzip, Codec::Zstd, Codec::Lz4] {
        let (mut frame, mut out) = (Vec::new(), Vec::new());
        codec.compress(1, &vec![0; 1 << 20], &mut frame).unwrap();
        assert_eq!(codec.decompress(&frame.repeat(1000), &mut out), Err(CodecError::TooLarge), "{codec:?}");
        assert_eq!(out.len(), MAX_BYTES + 1);
    }
    fails(r#"root = "ffffffff0f00".decode("hex").decompress("snappy")"#, "", "damaged");
}

#[test]
fn parse_json_keeps_large_integers_and_refuses_a_second_document() {
    let mapping = "root = content().parse_json().map_each(n -> n.string())";
    check(mapping, "[9007199254740993, 1000000, 1.50]", r#"["9007199254740993","1e+06","1.5"]"#);
    fails(mapping, "[1] [2]", "more follows");
}

#[test]
fn yaml_is_read_as_go_reads_it() {
    let mapping = "root = content().parse_yaml()";
    check(
        mapping,
        "[0x1f, 017, 1_000, .5, yes, ~, '1', !!str 2, 2001-12-14]",
        r#"[31,15,1000,0.5,"yes",null,"1","2","2001-12-14T00:00:00Z"]"#,
    );
    check(
        mapping,
        "\u{feff}a: &a {x: 1, y: 2}\r\nb:\r\n  <<: *a\r\n  y: 3\r\n",
        r#"{"a":{"x":1,"y":2},"b":{"y":3,"x":1}}"#,
    );
    check(mapping, "200: ok", r#"{"200":"ok"}"#);
    fails(mapping, "a: 1\na: 2", "same key twice");
    fails(mapping, "a: 1\n---\nb: 2", "more than one");
}

#[test]
fn yaml_that_swells_or_nests_too_far_faults_the_record() {
    let mapping = "root = content().parse_yaml().length()";
    let levels = (1..40).map(|level| format!("- &a{level} [*a{0}, *a{0}, *a{0}]\n", level - 1));
    fails(mapping, &format!("- &a0 x\n{}", levels.collect::<String>()), "5,000,000 elements");
    fails(mapping, "&a [*a]", "contains itself");
    check(mapping, &"- ".repeat(1000), "1");
    fails(mapping, &"- ".repeat(100_000), "1,000 deep");
    assert!(map(mapping, &"[".repeat(100_000)).starts_with("error: "));
}

#[test]
fn yaml_is_written_as_go_writes_it_but_numbers_stay_numbers() {
    let input = r#"{"a10":[{"k":[1.50]},[]],"a9":"x\ny\n","n":5,"q":["","1:30","a: b","\t"]}"#;
    let yaml = "a9: |\n    x\n    y\na10:\n    - k:\n        - 1.50\n    - []\n\"n\": 5\nq:\n    - \"\"\n    - \"1:30\"\n    - 'a: b'\n    - \"\\t\"\n";
    check("root = this.format_yaml()", input, yaml);
}

#[test]
fn every_document_parser_ignores_a_leading_bom() {
    for (expression, content) in [
        ("content().parse_csv().index(0).sku", "sku,qty\r\nA1,2"),
        ("content().parse_csv().index(0).sku", "\"sku\",qty\r\nA1,2"),
        ("content().string().parse_csv(false).index(0).index(0)", "A1,2"),
        ("content().parse_logfmt().sku", "sku=A1 qty=2"),
        ("content().parse_form_url_encoded().sku", "sku=A1&qty=2"),
        ("content().parse_json().sku", r#"{"sku":"A1"}"#),
        ("content().parse_yaml().sku", "sku: A1"),
        (r#""A1".json_schema(content().string())"#, r#"{"type":"string"}"#),
        (r#""a1".bloblang(content().string())"#, "root = this.uppercase()"),
    ] {
        check(&format!("root = {expression}"), &format!("\u{feff}{content}"), "A1");
    }
}

#[test]
fn csv_is_strict_unless_quotes_are_lazy() {
    let mapping = "root = content().parse_csv()";
    check(mapping, "a,b\r\n\r\n\"x\"\"\r\ny\",\r\n", r#"[{"a":"x\"\ny","b":""}]"#);
    fails(mapping, "a,a\n1,2", "same name");
    fails(mapping, "a,b\n1", "row 2 has more or fewer");
    fails(mapping, "a\n\"x", "not closed");
    fails(mapping, "a\n5\" nail", "quote inside");
    check(r#"root = content().parse_csv(false, "é", true)"#, "5\" nailé\"a\"b\"", r#"[["5\" nail","a\"b"]]"#);
}

#[test]
fn a_url_is_split_without_being_rewritten() {
    let mapping = r#"root = content().parse_url().filter(part -> part.value != "")"#;
    check(
        mapping,
        "HTTP://u:p%40@[::1]:80/a%2Fb",
        r#"{"scheme":"http","host":"[::1]:80","path":"/a/b","raw_path":"/a%2Fb","user":{"name":"u","password":"p@"}}"#,
    );
    check(mapping, "mailto:amy@example.com?x", r#"{"scheme":"mailto","opaque":"amy@example.com","raw_query":"x"}"#);
    fails(mapping, "http://host:port/", "host or port");
}

fn checked_by(schema: &str) -> String {
    format!(r#"root = this.json_schema("""{schema}""").type()"#)
}

#[test]
fn a_schema_names_the_broken_rule_and_fetches_nothing() {
    fails(&checked_by(r#"{"properties":{"id":{"type":"integer"}}}"#), r#"{"id":"7"}"#, "at `#/properties/id/type`");
    fails(&checked_by(r#"{"minimum":1,"exclusiveMinimum":true}"#), "1", "does not match");
    check(&checked_by(r##"{"items":{"$ref":"#"}}"##), &("[".repeat(1000) + &"]".repeat(1000)), "array");
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join("other.json"), "{}").unwrap();
    let refused = map(&checked_by(&format!(r#"{{"$ref":"file://{}/other.json"}}"#, directory.path().display())), "1");
    assert!(refused.contains("compile error: json_schema: a reference must lead to a part of the schema"), "{refused}");
}

#[test]
fn a_given_mapping_sees_only_its_value() {
    for source in ["root = content()", "root = @key", r#"root = env("HOME")"#, r#"root = file("x")"#, r#"import "x""#] {
        fails("root = 1.bloblang(content())", source, "the given mapping");
    }
    fails("root = content().string().(text -> text.bloblang(text))", "root = this.bloblang(this)", "5,000 deep");
}

#[test]
fn no_error_quotes_the_record_or_a_key() {
    let input = r#"{"s":"a: *hunter2 \"%hunter2\\","o":{"hunter2":"hunter2"},"m":"root = this.hunter2 * 2"}"#;
    for call in [
        "s.parse_json()",
        "s.parse_yaml()",
        "s.parse_csv()",
        "s.slice(1).parse_url()",
        "s.parse_form_url_encoded()",
        "s.parse_duration()",
        "s.unquote()",
        "s.format()",
        "s.ts_unix()",
        "s.ts_parse(this.m)",
        "s.ts_strptime(this.m)",
        "s.ts_tz(this.s)",
        "s.decode(\"hex\")",
        "s.decompress(\"gzip\")",
        "s.hash(this.s)",
        "s.uuid_v5(this.s)",
        "s.encrypt_aes(\"cbc\", \"hunter2hunter2hu\", bytes(16))",
        "s.re_match(\"(\" + this.m)",
        "s.bloblang(this.s)",
        "s.bloblang(this.m)",
        "s.json_schema(this.o.hunter2)",
        r#"o.json_schema({"required": [this.s]}.string())"#,
        r#"o.json_schema("""{"additionalProperties":false}""")"#,
        r#"o.json_schema("""{"additionalProperties":{"type":"integer"}}""")"#,
        r#"o.json_schema("""{"propertyNames":{"maxLength":1}}""")"#,
        "s.(file(this))",
    ] {
        let error = map(&format!("root = this.{call}"), input).replace("this.o.hunter2", "");
        assert!(error.starts_with("error: ") && !error.contains("hunter2"), "{call} gave {error}");
    }
}

#[test]
fn a_recursive_schema_refuses_a_deep_value_without_trying_every_way() {
    let schema =
        r##"{"anyOf":[{"type":"array","items":{"$ref":"#"}},{"minItems":1,"type":"array","items":{"$ref":"#"}}]}"##;
    fails(&checked_by(schema), &format!("{}1{}", "[".repeat(100), "]".repeat(100)), "at an `anyOf`");
}

#[test]
fn a_long_chain_of_references_never_overflows_the_stack() {
    let chain = |length: usize| {
        let links: String = (0..length)
            .map(|at| format!(r##""{at}":{{"minItems":0,"allOf":[{{"$ref":"#/definitions/{}"}}]}},"##, at + 1))
            .collect();
        checked_by(&format!(
            r##"{{"$ref":"#/definitions/0","definitions":{{{links}"{length}":{{"items":{{"$ref":"#"}}}}}}}}"##
        ))
    };
    let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
    check(&chain(4_990), &nested(5), "array");
    fails(&chain(4_990), &nested(1000), "512 MiB");
    assert!(map(&chain(5_000), "[]").contains("more than 5000 references"));
}

#[test]
fn a_schema_whose_references_double_at_each_level_is_refused() {
    let doubling = |levels: usize, head: &str, keyword: &str| {
        let level = |at| {
            let next = format!(r##"{{"$ref":"#/$defs/{}"}}"##, at + 1);
            format!(r#""{at}":{{"{keyword}":[{next},{next}],"unevaluatedProperties":false}},"#)
        };
        let (levels, last) = ((0..levels).map(level).collect::<String>(), format!(r#""{levels}":{{}}"#));
        checked_by(&format!(r##"{{{head}"allOf":[{{"$ref":"#/$defs/0"}}],"$defs":{{{levels}{last}}}}}"##))
    };
    let latest = r#""$schema":"https://json-schema.org/draft/2020-12/schema","$id":"urn:example:order","#;
    for (head, keyword) in [("", "allOf"), (latest, "allOf"), (latest, "anyOf")] {
        check(&doubling(8, head, keyword), "{}", "object");
        let refused = map(&doubling(40, head, keyword), r#"{"a":1}"#);
        assert!(refused.starts_with("compile error: ") && refused.contains("100000 subschemas"), "{refused:.300}");
    }
}

#[test]
fn mistakes_show_when_they_do_in_benthos() {
    assert!(map(r#"root = this.bool(env("CATCHMENT_NEVER_SET"))"#, "1").starts_with("compile error: "));
    fails(r#"root = content().hash("crc32", "", "other")"#, "", "`polynomial` must be");
}

#[test]
fn the_least_number_may_be_negative_zero() {
    check("root = this.min()", "[2,-0]", "-0");
}
