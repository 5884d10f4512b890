//! The grammar, operators and assignment.

use crate::{Mode, check, fails, map, mutate, run_as};

#[test]
fn operators_bind_as_in_benthos() {
    check("root = 1 + 2 * 3 - 4", "", "3");
    check("root = this.a | 2 * 3", r#"{"a":5}"#, "15");
    check("root = true || false && false", "", "false");
    check("root = !this.a.contains(1) && -this.b < 0", r#"{"a":[2],"b":1}"#, "true");
    check("root = 1 +\n  # why\n  this.\n  a", r#"{"a":2}"#, "3");
}

#[test]
fn arithmetic_keeps_integers_except_in_division() {
    check("root = [this.a * 2, this.a / 2, this.a % 2, 7.5 % 2, this.a + 0.5]", r#"{"a":7}"#, "[14,3.5,1,1,7.5]");
    check(r#"root = [(this * 1000).string(), (this * 1000.0).string()]"#, "1000", r#"["1000000","1e+06"]"#);
    fails("root = 1 / this", "0", "the divisor is zero");
    assert!(map("root = 1 / 0", "").starts_with("compile error"));
}

#[test]
fn floats_are_written_as_go_writes_them() {
    let mapping = "root = this.map_each(n -> n.float64())";
    let input = "[2.0,-0.0,1e20,1e21,1e-6,1.5e-7,123456789012.5,0.0001]";
    check(mapping, input, "[2,-0,100000000000000000000,1e+21,0.000001,1.5e-7,123456789012.5,0.0001]");
    check(
        "root = this.map_each(n -> n.float64().string())",
        "[1e-5,999999,1234567.5]",
        r#"["1e-05","999999","1.2345675e+06"]"#,
    );
}

#[test]
fn rounding_is_exact_next_to_a_half() {
    let input = "[0.49999999999999994,0.5,-0.5,1.5,2.5,4503599627370497.0,1e300]";
    check("root = this.map_each(n -> n.round())", input, "[0,1,-1,2,3,4503599627370497,1e+300]");
}

#[test]
fn equality_is_false_across_types_and_order_is_an_error() {
    check(r#"root = [1 == "1", true == 1, 1 == true, [1] == [1.0], null == null]"#, "", "[false,true,false,true,true]");
    fails("root = this < 1", "null", "cannot compare null (this) with a number");
}

#[test]
fn a_missing_path_is_null() {
    check("root = [this.x.y, this.a.b.c, this.l.5, this.l.0]", r#"{"a":1,"l":[9]}"#, "[null,null,null,9]");
}

#[test]
fn a_star_fans_out_over_an_array() {
    check(r#"root = this."*".a"#, r#"[{"a":1},{},{"a":null}]"#, "[1,null]");
}

#[test]
fn assignment_makes_parents_and_appends() {
    check(
        "root.a.b = 1\nroot.l = [1]\nroot.l.\"-\" = 2\nroot.l.0 = 0\nx = root.a.b",
        "",
        r#"{"a":{"b":1},"l":[0,2],"x":1}"#,
    );
    fails("root.a = 1\nroot.a.b = 2", "", "cannot assign root.a.b: it is below a number");
    fails("root = [1]\nroot.3 = 2", "", "no such index");
}

#[test]
fn content_passes_unchanged_if_root_is_not_assigned() {
    check("meta a = 1\nroot = if false { 1 }", "not json", "not json");
    assert_eq!(mutate("let a = this.a", "{ \"a\": 1 }"), "{ \"a\": 1 }");
}

#[test]
fn markers_vanish_from_literals() {
    check(r#"root = [1, deleted(), {"a": nothing(), "b": this}]"#, "2", r#"[1,{"b":2}]"#);
}

#[test]
fn a_lambda_leaves_this_alone_and_an_expression_rebinds_it() {
    check("root = this.l.map_each(n -> n * this.k)", r#"{"l":[1,2],"k":10}"#, "[10,20]");
    check("root = this.l.map_each(this + 1)", r#"{"l":[1,2]}"#, "[2,3]");
    check("root = this.a.(x -> this.b.(y -> x + y))", r#"{"a":1,"b":2}"#, "3");
}

#[test]
fn match_takes_literals_tests_and_an_object_as_its_subject() {
    let mapping = "root = this.map_each(n -> match n {\n 1 => \"one\", this > 5 => \"many\"\n _ => \"few\"\n})";
    check(mapping, "[1,3,9]", r#"["one","few","many"]"#);
    check(r#"root = match {"a": 1} { this.a == 1 => "yes" }"#, "", "yes");
    check(r#"root = match { this.a == 1 => "yes" }"#, r#"{"a":1}"#, "yes");
}

#[test]
fn a_null_condition_is_false_in_an_expression_and_an_error_in_a_statement() {
    check("root = if this.a { 1 } else if true { 2 } else { 3 }", "{}", "2");
    fails("if this.a { root = 1 }", "{}", "`if` needs a bool, not null (this.a)");
}

#[test]
fn a_map_can_recurse_and_has_its_own_variables() {
    check(
        "map f {\n root = if this < 2 { 1 } else { this * (this - 1).apply(\"f\") }\n}\nroot = this.apply(\"f\")",
        "5",
        "120",
    );
    fails(
        "let a = 1\nmap f { root = $a }\nroot = 0.apply(\"f\")",
        "",
        "in map f (line 2): the variable $a is not defined",
    );
}

#[test]
fn arguments_go_by_position_or_by_name() {
    check("root = [range(0, 4, 2), range(stop: 4, start: 2)]", "", "[[0,2],[2,3]]");
}

#[test]
fn a_variadic_call_with_a_computed_argument_is_checked_as_it_runs() {
    assert!(map("root = [].concat(1)", "").starts_with("compile error"));
    fails("root = [].concat(this, 1)", "[]", "`arrays` must be an array, not a number");
}

#[test]
fn numbers_are_read_from_text_as_go_reads_them() {
    let input = r#"["1_000","_1","0x1p4","+.5","1e999","010"," 1"]"#;
    check("root = this.map_each(this.number(-1))", input, "[1000,-1,16,0.5,-1,10,-1]");
    check("root = this.map_each(this.int64().catch(-1))", input, "[1000,-1,-1,-1,-1,8,-1]");
}

#[test]
fn strings_take_go_escapes() {
    check(r#"root = "\x41\101\u00e9\U0001F600\t\"""#, "", "AAé😀\t\"");
    check("root = \"\"\"a\\n\"b\"\nc\"\"\"", "", "a\\n\"b\"\nc");
}

#[test]
fn crlf_in_the_source_changes_nothing() {
    let clean = "# note\nroot.a = \"\"\"x\ny\"\"\" # why\nif true {\n  root.b = [\n1,\n]\n}\n";
    assert_eq!(map(&clean.replace('\n', "\r\n"), ""), r#"{"a":"x\ny","b":[1]}"#);
}

#[test]
fn this_sees_earlier_writes_in_a_mutation_until_root_is_replaced() {
    let mapping = "root.a = 2\nroot.b = this.a\nroot = {\"b\": root.b}\nroot.a = 3\nroot.c = this.a";
    assert_eq!(mutate(mapping, r#"{"a":1}"#), r#"{"b":2,"a":3,"c":2}"#);
    assert_eq!(map(mapping, r#"{"a":1}"#), r#"{"b":1,"a":3,"c":1}"#);
    assert_eq!(mutate("root.a = 2\nroot.b = content().string()", r#"{"a":1}"#), r#"{"a":2,"b":"{\"a\":2}"}"#);
}

#[test]
fn metadata_functions_see_earlier_writes_only_in_a_mutation() {
    let mapping = "meta a = 2\nmeta b = deleted()\nroot = [@, metadata()]";
    let run = |mode| run_as(mode, mapping, r#"{"a":1,"b":1}"#, b"{}");
    assert_eq!(run(Mode::Map), r#"[{"a":2},{"a":1,"b":1}]"#);
    assert_eq!(run(Mode::Mutate), r#"[{"a":2},{"a":2}]"#);
}

#[test]
fn a_constant_is_not_changed_by_what_is_built_on_it() {
    let mapping = r#"root = [1, 2].map_each(n -> [[0].append(n), {"a": 0}.merge({"a": n})])"#;
    check(mapping, "", r#"[[[0,1],{"a":[0,1]}],[[0,2],{"a":[0,2]}]]"#);
}

#[test]
fn values_that_grow_from_the_same_one_stay_apart() {
    check("let a = [].append(0)\nroot = [$a.append(1), $a.append(2), $a]", "", "[[0,1],[0,2],[0]]");
    let mapping = r#"let a = "x".repeat(300) + "-"
        root = [$a + "1", $a + "2", $a + $a, $a].map_each(text -> [text.length(), text.slice(-2)])"#;
    check(mapping, "", r#"[[302,"-1"],[302,"-2"],[602,"x-"],[301,"x-"]]"#);
}

#[test]
fn sorting_is_stable_and_survives_an_inconsistent_comparison() {
    check("root = range(0, 40).sort_by(n -> n % 2).slice(18, 22)", "", "[36,38,1,3]");
    check("root = range(0, 40).sort(true).sum()", "", "780");
}
