//! Routes that compute their stream.

use crate::harness::{input, load, settle, try_load, value};

fn routed(from: &str, route: &str) -> String {
    format!("name: shop\nstages:\n  split:\n    from: {from}\n    tombstones: drop\n    to: [{route}]\n")
}

/// The outcome of each value holds the text beside it.
#[track_caller]
fn check(yaml: &str, cases: &[(&str, &str)]) {
    let topology = load(yaml);
    for (text, expected) in cases {
        let outcome = settle(&topology.stages[0], &input("in", value(text)));
        assert!(outcome.contains(expected), "{text}: {outcome}");
    }
}

#[test]
fn only_a_star_is_special_in_a_pattern() {
    let topology = routed("in", "{stream: '${! content() }', allow: 'a.*.b*b'}");
    check(&topology, &[("a..bb", "a..bb <- "), ("a.x.y.bxb", "a.x.y.bxb <- ")]);
    check(&topology, &[("a.x.b", "outside"), ("aX..bb", "outside"), ("a.é.bb", "not a valid"), ("", "not a valid")]);
}

#[test]
fn a_topologys_own_topics_are_out_of_reach() {
    let alias = "streams: {shop.x: {topic: shop.split.faults}}";
    let topology = routed("in", "{stream: 'shop.${! content() }', allow: 'shop.*'}") + alias;
    let own = ["control", "split.faults", "split.retry.2", "gone.replay", "split.progress", "x"];
    check(&topology, &own.map(|name| (name, "only Catchment")));
    check(&topology, &[("split", "shop.split <- ")]);
}

#[test]
fn mistakes_in_a_computed_route_are_refused() {
    for (from, route, expected) in [
        ("shop.raw", "{stream: 'shop.${! @table }', allow: 'shop.*'}", "narrow \"shop.*\""),
        ("in", "{stream: 'shop.${! @table }'}", "needs `allow`"),
        ("in", "{stream: out, allow: 'o*'}", "is constant"),
        ("in", "{stream: 'shop.${! @table }', allow: 'shop.[a-z]*'}", "no other wildcard"),
    ] {
        let shown = try_load(&routed(from, route)).expect_err(route).to_string();
        assert!(shown.contains(expected), "{shown}");
    }
}

#[test]
fn a_computed_route_precedes_the_readers_of_the_topics_that_it_covers() {
    let plan = load(
        "
        name: t
        streams: {shop.old: {topic: archive}, shop.moved: {topic: unread}, raw: {topic: shop.moved}}
        stages:
          shadowed: {from: raw, to: out}
          by_alias: {from: archive, to: out}
          by_name: {from: shop.orders, to: out}
          split: {from: in, tombstones: drop, to: [{stream: 'shop.${! @table }', allow: 'shop.*'}]}
        ",
    );
    let names: Vec<_> = plan.stages.iter().map(|stage| stage.name.as_str()).collect();
    assert_eq!(names, ["shadowed", "split", "by_alias", "by_name"]);
}
