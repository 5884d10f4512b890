//! The wording of errors.

use catchment_bloblang::{Arena, Env, ErrorKind, Mapping, Message, Options};
use expect_test::expect;

use crate::map;

#[test]
fn a_compile_error_points_at_its_cause_and_helps() {
    let sources = [
        "",
        "root = this.name.upercase()",
        "root = this.name.toUpperCase()",
        "root = length()",
        "root = this.a.deleted()",
        "root = range(start: 1, stpo: 3)",
        "root = range(1)",
        "root = range(1, stop: 2)",
        "root = this.slice(\"a\")",
        "root = this.length(1)",
        "root.a=1",
        "root.a =\n  1",
        "root.my-key = 1",
        "root = this.items[0]",
        "root = 'a'",
        "root = \"a",
        "root = \"\\d\"",
        "root = 1e9",
        "root = this\n  .a",
        "root = if this.a = 1 { 2 }",
        "root = [1, 2",
        "root = {1: 2}",
        "root = this.map_each(x -> x.map_each(x -> x))",
        "this.a.nope()",
        "this.a\nthis.b",
        "$a = 1",
        "map m { meta a = 1 }",
        "if true {\n  root = 1",
        "root = 1 + \"a\"",
        "root =\u{a0}1",
    ];
    let describe = |source: &str| {
        let error = Mapping::compile(source, &Options::default()).unwrap_err();
        let marked =
            format!("{}«{}»{}", &source[..error.span.start], &source[error.span.clone()], &source[error.span.end..]);
        let help = error.help.map(|help| format!("\n    help: {help}")).unwrap_or_default();
        format!("{}\n    {}{help}\n", marked.replace('\n', "⏎"), error.message)
    };
    expect![[r#"
        «»
            the mapping is empty
            help: `root = this` passes a record on as it is
        root = this.name.«upercase»()
            there is no method called `upercase`
            help: did you mean `uppercase`?
        root = this.name.«toUpperCase»()
            there is no method called `toUpperCase`
            help: did you mean `uppercase`?
        root = «length»()
            there is no function called `length`
            help: it is a method: call it on a value, as in `this.x.length()`
        root = this.a.«deleted»()
            there is no method called `deleted`
            help: it is a function: call `deleted()` with no dot before it
        root = range(start: 1, «stpo»: 3)
            `range` has no parameter called `stpo`
            help: did you mean `stop`?
        root = «range(1)»
            `range` needs the argument `stop`
            help: it is called as `range(start, stop, step: 1)`
        root = range(1, stop: «2»)
            name all of the arguments, or none
            help: it is called as `range(start, stop, step: 1)`
        root = this.«slice("a")»
            slice: `low` must be an integer, not a string
            help: it is called as `slice(low, high?)`
        root = this.length(«1»)
            too many arguments for `length`
            help: it is called as `length()`
        root.a«=»1
            `=` needs a space on each side
        root.a =«⏎»  1
            expected an expression, found the end of the line
        root.my«-»key = 1
            expected `=`, found `-`
            help: put quotes around a key with a dash: `root."my-key"`
        root = this.items«[»0]
            expected the end of the line, found `[`
            help: read an element with `.0` or `.index(0)`
        root = «'»a'
            expected an expression, found `'`
            help: strings take plain double quotes
        root = «"»a
            this string has no closing quote on its line
            help: a string of several lines takes triple quotes: `"""…"""`
        root = "«\d»"
            this is not a valid escape
            help: write a backslash as `\\`, or use a raw string: `"""…"""`
        root = 1«e»9
            a number has only digits and a decimal point
            help: for other forms convert a string, as in `"1e9".number()`
        root = this⏎  «.»a
            expected a statement, found `.`
            help: a line may break after a dot, but not before one
        root = if this.a «=» 1 { 2 }
            expected `{`, found `=`
            help: compare with `==`
        root = [1, 2«»
            expected `,` or `]`, found the end of the mapping
        root = {«1»: 2}
            an object key must be a string, not a number
        root = this.map_each(x -> x.map_each(«x» -> x))
            `x` already names the parameter of a lambda around this one
            help: choose another name
        this.a.«nope»()
            there is no method called `nope`
        this.a⏎«t»his.b
            expected the end of the mapping, found `t`
            help: an expression with no `root =` before it must be the whole mapping
        «$»a = 1
            expected a statement, found `$`
            help: write `let name = …`
        map m { «meta» a = 1 }
            a map cannot assign metadata
            help: assign it where the map is applied
        if true {⏎  root = 1«»
            expected `}`, found the end of the mapping
        root = «1 + "a"»
            cannot add a number and a string
        root =« »1
            expected an expression, found `\u{a0}` (U+00A0)
    "#]]
    .assert_eq(&sources.map(describe).concat());
}

#[test]
fn a_runtime_error_names_the_expression_and_types_but_no_contents_or_literals() {
    let mappings = [
        "root.a = 1\nroot.speed = (this.n * 60 / this.missing).round()",
        "root = this.text * 2",
        "root = this.n.uppercase()",
        "root = this.text.number()",
        "root = this.list.map_each(item -> item.abs())",
        "root = this.list.index(this.n)",
        "root = this.list.index(this.text)",
        "root = this.list.sum()",
        "root = {name: 1}",
        "root = this.apply(this.text)",
        "root = this.n.has_prefix(\"SECRET\")",
        "root = metadata(\"key\") + 1",
        "if true {\n  root = !this.text\n}",
        "meta = this.text",
        "root = this.text && true",
    ];
    let errors =
        mappings.map(|mapping| map(mapping, r#"{"n":4242,"text":"SECRET","list":["SECRET"]}"#) + "\n").concat();
    assert!(!errors.contains("SECRET") && !errors.contains("4242"));
    expect![[r#"
        error: failed assignment (line 2): cannot divide a number (this.n * 60) by null (this.missing)
        error: failed assignment (line 1): cannot multiply a string (this.text) by a number
        error: failed assignment (line 1): this.n.uppercase(): expected a string, got a number
        error: failed assignment (line 1): this.text.number(): the text is not a number, or is too large for a float
        error: failed assignment (line 1): item.abs(): expected a number, got a string
        error: failed assignment (line 1): this.list.index(this.n): the index is out of bounds
        error: failed assignment (line 1): this.list.index(this.text): `index` must be an integer, not a string
        error: failed assignment (line 1): this.list.sum(): expected a number, got a string
        error: failed assignment (line 1): an object key must be a string, not null (name); a key with no quotes is an expression
        error: failed assignment (line 1): this.apply(this.text): there is no map of that name
        error: failed assignment (line 1): this.n.has_prefix("…"): expected a string, got a number
        error: failed assignment (line 1): cannot add null (metadata("key")) and a number
        error: failed assignment (line 2): `!` needs a bool, not a string (this.text)
        error: failed assignment (line 1): `meta =` needs an object, not a string
        error: failed assignment (line 1): `&&` and `||` need a bool, not a string (this.text)
    "#]].assert_eq(&errors);
}

#[test]
fn a_json_error_says_what_and_where() {
    let inputs = ["", "{\"a\":1", "{\"a\":01}", "{a:1}", "{\"a\" 1}", "[1,]", "{} x", "\"a\nb\"", "\"\\q\"", "nul"];
    expect![[r#"
        error: failed assignment (line 1): the content is not valid JSON: it is empty
        error: failed assignment (line 1): the content is not valid JSON: it ends too early at byte 6
        error: failed assignment (line 1): the content is not valid JSON: an invalid number at byte 5
        error: failed assignment (line 1): the content is not valid JSON: expected a key in quotes at byte 1
        error: failed assignment (line 1): the content is not valid JSON: expected a colon at byte 5
        error: failed assignment (line 1): the content is not valid JSON: expected a value at byte 3
        error: failed assignment (line 1): the content is not valid JSON: more follows the document at byte 3
        error: failed assignment (line 1): the content is not valid JSON: a control character in a string at byte 2
        error: failed assignment (line 1): the content is not valid JSON: an invalid escape at byte 2
        error: failed assignment (line 1): the content is not valid JSON: expected a value at byte 0
    "#]]
    .assert_eq(&inputs.map(|input| map("root = this", input) + "\n").concat());
}

#[test]
fn each_error_has_its_kind() {
    let kind = |source| {
        let (mapping, arena) = (Mapping::compile(source, &Options::default()).unwrap(), Arena::new());
        mapping.query(Message::new(&arena, b"text", None), &Env::new(&arena)).unwrap_err().kind()
    };
    assert_eq!(kind("this.a"), ErrorKind::Decode);
    assert_eq!(kind("content().abs()"), ErrorKind::Mapping);
    assert_eq!(kind("range(0, 1000000000000)"), ErrorKind::TooLarge);
    assert_eq!(kind("throw(\"no\")"), ErrorKind::Thrown);
}

#[test]
fn an_error_caused_by_an_unset_variable_names_it() {
    for expression in [
        r#"this.hash("hmac_sha256", env("CATCHMENT_UNSET"))"#,
        r#"this.hash("hmac_sha256", env("CATCHMENT_UNSET", true))"#,
        r#""Bearer " + env("CATCHMENT_UNSET")"#,
        r#"this + env("CATCHMENT_UNSET")"#,
        r#"env("CATCHMENT_UNSET").uppercase()"#,
    ] {
        let result = crate::map(&format!("root = {expression}"), r#""text""#);
        assert!(result.contains("error: ") && result.contains(r#"env("CATCHMENT_UNSET""#), "{result}");
    }
}
