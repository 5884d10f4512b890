//! Past a limit a record fails, and below one nothing is quadratic or overflows a 2 MiB stack.

use catchment_bloblang::limits::{MAX_APPLY_DEPTH, MAX_EXPRESSION_DEPTH, MAX_VALUE_DEPTH};

use crate::{check, fails, map, mutate};

fn on_small_stack(test: fn()) {
    std::thread::Builder::new().stack_size(2 << 20).spawn(test).unwrap().join().unwrap();
}

fn nest(opener: &str, inside: &str, closer: &str, depth: usize) -> String {
    format!("{}{inside}{}", opener.repeat(depth), closer.repeat(depth))
}

#[test]
fn json_may_nest_up_to_the_limit() {
    on_small_stack(|| {
        for (opener, closer) in [("[", "]"), ("{\"a\":", "}")] {
            let deepest = nest(opener, "1", closer, MAX_VALUE_DEPTH);
            check("root = this", &deepest.replace('1', " 1"), &deepest);
            check("root = [this == this, this.collapse().length()]", &deepest, "[true,1]");
            check("root = this.string()", &deepest, &deepest);
            fails("root = this", &nest(opener, "1", closer, MAX_VALUE_DEPTH + 1), "nest more than");
            fails("root = this", &opener.repeat(200_000), "nest more than");
        }
    });
}

#[test]
fn a_value_that_is_built_too_deep_fails_where_it_is_walked() {
    on_small_stack(|| {
        let deep = r#"let deep = range(0, 20000).fold(1, {"a": this.tally})"#;
        for walk in ["$deep", "$deep.string()", "$deep == $deep", "$deep.collapse()", "$deep.merge($deep)"] {
            fails(&format!("{deep}\nroot = {walk}"), "", "nest more than");
        }
    });
}

#[test]
fn expressions_may_nest_and_chain_up_to_the_limit() {
    on_small_stack(|| {
        let shapes: [fn(usize) -> String; 8] = [
            |depth| nest("(", "this", ")", depth),
            |depth| nest("[", "this", "].0", depth / 2),
            |depth| nest("if true { ", "this", " }", depth),
            |depth| nest("if true { ", "root = this", " }", depth),
            |depth| nest("match { true.not().not() => ", "this", " }", depth),
            |depth| nest("this.map(", "this", ")", depth),
            |depth| nest("", "this", " * 1", depth),
            |depth| nest("", "this", ".or(0)", depth),
        ];
        for shape in shapes {
            check(&shape(MAX_EXPRESSION_DEPTH - 10), "7", "7");
            assert!(map(&shape(50_000), "7").contains("more than 1,000 levels"), "{}", shape(2));
        }
    });
}

#[test]
fn nested_matches_on_objects_do_not_take_exponential_time() {
    check(&nest("match { ", "this", ": 1 } { _ => \"k\" }", 60), "\"k\"", "k");
}

#[test]
fn maps_may_recurse_up_to_the_limit() {
    on_small_stack(|| {
        let count =
            "map f {\n root = if this == 1 { 1 } else { 1 + (this - 1).apply(\"f\") }\n}\nroot = this.apply(\"f\")";
        check(count, &MAX_APPLY_DEPTH.to_string(), &MAX_APPLY_DEPTH.to_string());
        fails(count, &(MAX_APPLY_DEPTH + 1).to_string(), "endless recursion");
        let deep_and_endless =
            format!("map f {{ root = this.apply(\"f\"){} }}\nroot = 1.apply(\"f\")", " + 1".repeat(900));
        fails(&deep_and_endless, "", "endless recursion");
    });
}

#[test]
fn a_value_cannot_be_made_too_large() {
    fails("root = range(0, 9223372036854775807)", "", "5,000,000 elements");
    fails("root = range(-9223372036854775807, 9223372036854775807)", "", "5,000,000 elements");
    fails(r#"root = "ab".repeat(9223372036854775807)"#, "", "128 MiB");
    fails("root = bytes(1000000000000)", "", "128 MiB");
    fails(r#"root = range(0, 64).fold("x", this.tally + this.tally)"#, "", " MiB");
    fails(r#"root = "x".repeat(1000).replace_all("x", "y".repeat(1000000))"#, "", "128 MiB");
    fails("let wide = range(0, 10000)\nroot = $wide.map_each($wide).flatten()", "", "5,000,000 elements");
}

#[test]
fn a_small_value_that_stands_for_a_vast_text_cannot_be_written() {
    let input = format!("[\"{}\"]", "x".repeat(100_000));
    fails("let leaf = this\nroot = range(0, 200).fold($leaf, [this.tally, this.tally])", &input, "128 MiB");
}

#[test]
fn the_memory_and_steps_of_one_evaluation_are_bounded_and_cannot_be_caught() {
    fails(r#"root = range(0, 1000).map_each("x".repeat(20000000)).catch(0)"#, "", "512 MiB of memory");
    fails("let long = \"x\".repeat(1000000)\nroot = $long.trim($long) | 0", "", "100,000,000 steps");
}

/// Were any of these quadratic, it would run out of memory or steps, since nothing is freed during an evaluation.
#[test]
fn growing_a_value_step_by_step_takes_linear_memory() {
    check("root = range(0, 50000).fold([], this.tally.append(this.value)).length()", "", "50000");
    check(r#"root = range(0, 50000).fold("", this.tally + "0123456789").length()"#, "", "500000");
    check("root = range(0, 50000).fold({}, this.tally.assign({this.value.string(): 1})).length()", "", "50000");
    check(r#"root = range(0, 50000).map_each({"a": this}).squash().a.length()"#, "", "50000");
}

#[test]
fn an_object_may_have_very_many_keys() {
    let members: Vec<_> = (0..100_000).map(|key| format!("\"k{key}\":{key}")).collect();
    let input = format!("{{{},\"k5\":-1}}", members.join(","));
    let mapping = "root.k7 = deleted()\nroot.sum = this.keys().map_each(key -> this.get(key)).sum()";
    let output = mutate(mapping, &input);
    assert!(
        output.contains(r#""k4":4,"k5":-1,"k6":6,"k8":8"#) && output.ends_with(r#""k99999":99999,"sum":4999949987}"#)
    );
}
