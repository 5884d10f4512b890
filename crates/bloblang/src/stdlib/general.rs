//! Markers, errors, fallbacks and maps.

use super::{Args, Library, Param};
use crate::{ErrorKind, RuntimeError, Value};
use catchment_value::Fallible;

pub(super) fn declare(library: &mut Library) {
    library.section("General");
    declare_functions(library);
    declare_methods(library);
}

fn declare_functions(library: &mut Library) {
    library
        .function("deleted", "Removes what it is assigned to. Assigned to `root`, it drops the record.")
        .example("root = this\nroot.card = deleted()", r#"{"id":7,"card":"4111"}"#, r#"{"id":7}"#)
        .example("root = if this.test { deleted() }", r#"{"test":true}"#, "dropped")
        .folded()
        .run(|_| Ok(Value::Delete));
    library
        .function("nothing", "Skips the assignment, as an `if` does when no branch is taken.")
        .example("root.a = 1\nroot.a = nothing()", "{}", r#"{"a":1}"#)
        .folded()
        .run(|_| Ok(Value::Nothing));
    library
        .function("throw", "Fails with your own text. The text may reach logs and fault records.")
        .param(Param::string("why", "The error's text."))
        .example(r#"root.id = this.id | throw("no id")"#, "{}", "error: failed assignment (line 1): no id")
        .run(|call| Err(RuntimeError::new(call.arena, ErrorKind::Thrown, &[&String::from_utf8_lossy(call.bytes(0))])));
    library
        .function("var", "Reads a variable whose name is worked out at run time.")
        .param(Param::string("name", "The name, without its `$`."))
        .example("let eur = 1.1\nroot = var(this.currency)", r#"{"currency":"eur"}"#, "1.1")
        .run(|call| call.run.variable(call.bytes(0)).ok_or_else(|| call.fail("no such variable is defined")));
    library
        .function("pi", "The ratio of a circle's circumference to its diameter.")
        .example("root = (this.radius * 2 * pi()).round()", r#"{"radius":50}"#, "314")
        .run(|_| Ok(std::f64::consts::PI.into()));
    library
        .function("range", "The integers from `start` towards `stop`. There are `(stop - start) / step`, rounded down.")
        .param(Param::int("start", "The first."))
        .param(Param::int("stop", "The bound, which is left out."))
        .param(Param::int("step", "The difference between neighbours.").default(1_i64))
        .example("root = range(0, this.pages)", r#"{"pages":3}"#, "[0,1,2]")
        .example("root = range(10, 0, -3)", "{}", "[10,7,4]")
        .run_prepared(range_length, |call, &length| {
            call.arena.check_element_count(length)?;
            call.arena.charge_steps(length)?;
            let (start, step) = (call.int(0), call.int(2));
            // Every element lies between the bounds, even where a product on the way to it does not.
            Ok(Value::array(call.arena, (0..length).map(|n| start.wrapping_add(step.wrapping_mul(n as i64)).into())))
        });
    library
        .function("bytes", "A run of zero bytes.")
        .param(Param::int("length", "How many."))
        .example("root.padding = bytes(3)", "{}", r#"{"padding":"AAAA"}"#)
        .run(|call| {
            let length = usize::try_from(call.int(0)).map_err(|_| call.fail("`length` cannot be negative"))?;
            call.arena.check_byte_length(length)?;
            Ok(Value::Bytes(call.arena.bump().alloc_slice_fill_copy(length, 0)))
        });
}

fn range_length<'a>(args: &Args<'a>) -> Fallible<'a, usize> {
    let [start, stop, step] = [0, 1, 2].map(|index| i128::from(args.int(index)));
    match step {
        0 => Err(args.fail("`step` cannot be zero")),
        ..0 if stop > start => Err(args.fail("with a negative `step`, `stop` cannot be above `start`")),
        1.. if start >= stop => Err(args.fail("with a positive `step`, `start` must be below `stop`")),
        _ => Ok(usize::try_from((stop - start) / step).unwrap_or(usize::MAX)),
    }
}

fn declare_methods(library: &mut Library) {
    library
        .method("apply", "Runs a `map` with the value as its `this`. The map starts with no variables.")
        .param(Param::string("mapping", "The name of the map."))
        .example(
            "map name {\n  root = this.first + \" \" + this.last\n}\nroot.pilot = this.pilot.apply(\"name\")",
            r#"{"pilot":{"first":"Amy","last":"Johnson"}}"#,
            r#"{"pilot":"Amy Johnson"}"#,
        )
        .run(|call| call.apply(call.str(0)?).unwrap_or_else(|| Err(call.fail("there is no map of that name"))));
    library
        .method("catch", "Gives a fallback if the expression before it fails.")
        .param(Param::query("fallback", "The result in that case. It is given the error's text."))
        .example("root.age = this.age.number().catch(-1)", r#"{"age":"old"}"#, r#"{"age":-1}"#)
        .example(r#"root = throw("late").catch(why -> "skipped: " + why)"#, "{}", "skipped: late")
        .evaluates_target()
        .run(|call| call.try_target()?.or_else(|error| call.query(0, error.text().into())));
    library
        .method("or", "Gives a fallback if the expression before it fails or is null. `a | b` does the same.")
        .param(Param::query("fallback", "The result in that case."))
        .example(r#"root.gate = this.gate.or("unknown")"#, "{}", r#"{"gate":"unknown"}"#)
        .evaluates_target()
        .run(|call| match call.try_target()? {
            Ok(value) if !value.is_absent() => Ok(value),
            _ => call.query_here(0),
        });
    library
        .method("map", "Evaluates an expression on the value. `x.(…)` does the same.")
        .param(Param::query("query", "The expression."))
        .example("root = this.box.map(box -> box.width * box.height)", r#"{"box":{"width":3,"height":4}}"#, "12")
        .run(|call| call.query(0, call.target));
    library
        .method("not", "Negates a bool, as `!` does.")
        .example("root = this.late.not()", r#"{"late":true}"#, "false")
        .run(|call| Ok((!call.target.as_bool().ok_or_else(|| call.wrong_type("a bool", call.target))?).into()));
}
