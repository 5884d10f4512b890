//! The stage key `cpu_limit`.

use catchment_processors::{Arena, Outcome};
use expect_test::expect;

use crate::harness::{input, load, refused, value};

/// Takes time quadratic in the length of the string.
const SLOW_MAPPING: &str = r#"'root = "A".repeat(2000000).re_find_all(".*[^A-Z]|[A-Z]")'"#;

#[test]
fn the_limit_applies_to_processors_and_to_a_generator() {
    let stage = format!("from: {{generate: {{mapping: {SLOW_MAPPING}}}}}, processors: [mapping: {SLOW_MAPPING}]");
    let plan = load(&format!("name: t\nstages: {{s: {{{stage}, to: out, cpu_limit: 50ms}}}}"));
    let (stage, input, arena) = (&plan.stages[0], input("in", value("{}")), Arena::new());
    for pipeline in [&stage.pipeline, &stage.generator().unwrap().mapping] {
        let Outcome::Faulted(failure) = pipeline.process_now(&input, &arena) else { panic!("expected a fault") };
        assert!(failure.what.contains("more than 50ms of CPU time"), "{}", failure.what);
    }
}

#[test]
fn the_limit_must_be_above_zero() {
    refused(
        "name: t\nstages: {s: {from: in, to: out, cpu_limit: 0s}}",
        expect![[r#"
        error: expected a `cpu_limit` above 0s
         --> t.yaml:2:44
          |
        2 | stages: {s: {from: in, to: out, cpu_limit: 0s}}
          |                                            ^^
        help: it is the CPU time allowed for each record; the default is 5s
    "#]],
    );
}
