//! What a good file loads as.

use std::path::Path;

use catchment_plan::{Format, LogicalPlan, OnError, Semantics, Start};
use expect_test::expect;

use crate::harness::{SECRET, load, topology_of, try_load, with_options};

const SHOP: &str = "
    name: shop
    error_handling: {strict: true}
    streams:
      orders: {topic: shop.orders, partitions: 4, replicas: 3, config: {retention.ms: -1}, on_error: log}
    collectors:
      errors:
        from:
          - !ship
          - !orders
        to: rows
    stages:
      ship: {from: [clean, orders], to: shipped, on_error: stop, start: 2027-01-02T15:00:00+01:00, workers: 2}
      parse: {from: [orders, legacy], to: clean}
    tests: [{name: \"${UNSET}\"}]
    ";

fn summary(topology: &LogicalPlan) -> String {
    let mut lines: Vec<_> = topology.streams.iter().map(|stream| format!("{stream:?}")).collect();
    for stage in &topology.stages {
        lines.push(format!("{} {}: group {}, faults {}", stage.role, stage.name, stage.group, stage.fault_topic));
        lines.extend(stage.inputs.iter().map(|input| format!("  {input:?}")));
        lines.extend(stage.outputs.iter().map(|output| format!("  {output:?}")));
    }
    lines.join("\n") + "\n"
}

#[test]
fn stages_come_upstream_first_with_their_topics() {
    let topology = load(SHOP);
    expect![[r#"
        Stream { name: "orders", topic: "shop.orders", declared: true, partitions: Some(4), replicas: Some(3), config: {"retention.ms": "-1"} }
        Stream { name: "clean", topic: "clean", declared: false, partitions: None, replicas: None, config: {} }
        Stream { name: "shipped", topic: "shipped", declared: false, partitions: None, replicas: None, config: {} }
        Stream { name: "legacy", topic: "legacy", declared: false, partitions: None, replicas: None, config: {} }
        Stream { name: "rows", topic: "rows", declared: false, partitions: None, replicas: None, config: {} }
        stage parse: group shop.parse, faults shop.parse.faults
          StageInput { stream: "orders", topic: "shop.orders", is_faults: false, on_error: Log, semantics: Updates }
          StageInput { stream: "legacy", topic: "legacy", is_faults: false, on_error: Stream, semantics: Updates }
          StageOutput { stream: "clean", topic: "clean" }
        stage ship: group shop.ship, faults shop.ship.faults
          StageInput { stream: "clean", topic: "clean", is_faults: false, on_error: Stop, semantics: Updates }
          StageInput { stream: "orders", topic: "shop.orders", is_faults: false, on_error: Stop, semantics: Updates }
          StageOutput { stream: "shipped", topic: "shipped" }
        collector errors: group shop.errors, faults shop.errors.faults
          StageInput { stream: "!ship", topic: "shop.ship.faults", is_faults: true, on_error: Stream, semantics: Updates }
          StageInput { stream: "!orders", topic: "shop.parse.faults", is_faults: true, on_error: Stream, semantics: Updates }
          StageOutput { stream: "rows", topic: "rows" }
    "#]].assert_eq(&summary(&topology));
    let [parse, ship, _] = topology.stages.as_slice() else { panic!("there are three") };
    assert_eq!((parse.start, parse.start_stated, parse.workers), (Start::Earliest, false, 1));
    assert_eq!(
        (ship.start, ship.start_stated, ship.workers),
        (Start::Time(catchment_plan::Time::Absolute(1_798_898_400_000)), true, 2)
    );
    assert_eq!(ship.inputs[1].on_error, OnError::Stop);
    assert_eq!(topology.control_topic(), "shop.control");
    assert!(topology.tests.is_some());
}

#[test]
fn the_stream_named_in_from_decides_the_semantics() {
    let plan = load(
        "
        name: t
        streams: {clicks: {semantics: events}, last_click: {topic: clicks}}
        stages:
          count: {from: [clicks, other], to: counts}
          table: {from: [last_click, '!count'], to: rows}
        ",
    );
    let semantics: Vec<_> = plan.stages.iter().flat_map(|stage| &stage.inputs).map(|input| input.semantics).collect();
    assert_eq!(semantics, [Semantics::Events, Semantics::Updates, Semantics::Updates, Semantics::Updates]);
}

#[test]
fn names_resolve_to_topics() {
    let topology = load(SHOP);
    let names = ["orders", "shop.orders", "!ship", "!orders", "shop.ship.faults", "!rows", "!shp", "ordres"];
    let shown =
        names.map(|name| topology.resolve(name).map_or_else(|e| format!("{e}\n"), |found| format!("{found:?}\n")));
    expect![[r#"
        Resolved { topics: ["shop.orders"], source_topic: None, is_faults: false }
        Resolved { topics: ["shop.orders"], source_topic: None, is_faults: false }
        Resolved { topics: ["shop.ship.faults"], source_topic: None, is_faults: true }
        Resolved { topics: ["shop.parse.faults", "shop.ship.faults"], source_topic: Some("shop.orders"), is_faults: true }
        Resolved { topics: ["shop.ship.faults"], source_topic: None, is_faults: true }
        error: no stage reads "rows", so "!rows" has no records
        error: topology "shop" has no stream "!shp"
        help: did you mean "!ship"?
        error: topology "shop" has no stream "ordres"
        help: did you mean "orders"?
    "#]].assert_eq(&shown.concat());
}

#[test]
fn names_stay_text_in_a_graph() {
    let topology = load(
        r#"
        name: t
        streams: {'a"] --> <b>\N': {topic: in}}
        stages: {_end_: {from: 'a"] --> <b>\N', to: out}}
        collectors: {errors: {from: !_end_, to: rows}}
        "#,
    );
    expect![[r##"
        flowchart LR
          n0["#95;end_"]
          n1["errors"]
          n2(["!#95;end_"])
          n3(["!errors"])
          n4(["a#34;#93; --#62; #60;b#62;#92;N"])
          n5(["out"])
          n6(["rows"])
          n4 --> n0
          n0 --> n5
          n0 -.-> n2
          n2 -.-> n1
          n1 --> n6
          n1 -.-> n3
        digraph "t" {
          rankdir=LR;
          n0 [label="_end_", shape=box];
          n1 [label="errors", shape=box];
          n2 [label="!_end_", shape=box, style=rounded];
          n3 [label="!errors", shape=box, style=rounded];
          n4 [label="a&#34;&#93; --&#62; &#60;b&#62;\\N", shape=box, style=rounded];
          n5 [label="out", shape=box, style=rounded];
          n6 [label="rows", shape=box, style=rounded];
          n4 -> n0;
          n0 -> n5;
          n0 -> n2 [style=dashed];
          n2 -> n1 [style=dashed];
          n1 -> n6;
          n1 -> n3 [style=dashed];
        }
    "##]]
    .assert_eq(&(topology.graph(Format::Mermaid) + &topology.graph(Format::Dot)));
}

#[test]
fn variables_are_substituted_after_parsing() {
    let topology = load(
        r#"
        name: ${NAME:shop}
        kafka:
          brokers: ["a:${PORT:9092}", "b:${EMPTY:9093}"]
          properties:
            sasl.password: ${SECRET}
            tricky: ${TRICKY}
            kept: ${{SIX}} ${1} ${! this } $SIX ${EMPTY}.
            number: 007
        streams:
          in${SIX}:
            partitions: ${SIX}
            replicas: "${REPLICAS:2}"
        stages: {s: {from: in6, to: out}}
        "#,
    );
    let kafka = topology.kafka.as_ref().unwrap();
    assert_eq!((topology.name.as_str(), kafka.brokers.as_deref()), ("shop", Some("a:9092,b:9093")));
    assert_eq!((topology.streams[0].partitions, topology.streams[0].replicas), (Some(6), Some(2)));
    expect![[r#"
        {
            "kept": "${SIX} ${1} ${! this } $SIX .",
            "number": "007",
            "sasl.password": "hunter2",
            "tricky": "a: [b, \"c\"] # ${SIX}\n- d",
        }
    "#]]
    .assert_debug_eq(&kafka.properties);
    assert!(!format!("{topology:?}").contains(SECRET));
}

#[test]
fn brokers_are_needed_only_where_nothing_overrides_them() {
    for kafka in ["{brokers: '${UNSET}'}", "{brokers: ''}", "{properties: {compression.type: none}}", ""] {
        let yaml = format!("name: t\nkafka: {kafka}\nstages: {{s: {{from: a, to: b}}}}");
        assert!(try_load(&yaml).unwrap_err().to_string().contains("--brokers"), "{kafka}");
        let topology = with_options(true, |options| catchment_topology::load_text(Path::new("t"), &yaml, options));
        assert_eq!(topology.unwrap().kafka.unwrap().brokers, None);
    }
}

#[test]
fn the_revision_is_blind_to_how_the_file_is_written() {
    let yaml = "name: t\nstages:\n  s:\n    from: a\n    to: b\n    processors:\n      - mapping: |\n          root.a = 1\n          root.b = 2\n";
    let json = r#"{"stages": {"s": {"to": "b", "processors": [{"mapping": "root.a = 1\nroot.b = 2"}], "from": "a"}}, "name": "t"}"#;
    let merged = r#"{name: t, stages: {r: &r {from: a, to: c, processors: [mapping: "root.a = 1\nroot.b = 2"]}, s: {<<: *r, to: b}}}"#;
    let revision = |text: &str| load(text).stages.pop().unwrap().revision;
    let saved_on_windows = format!("\u{feff}# A comment.\n{yaml}").replace('\n', "\r\n");
    for same in [json, merged, &saved_on_windows, &format!("---\n{yaml}...\n")] {
        assert_eq!(revision(same), revision(yaml), "{same}");
    }
    assert_eq!(revision(yaml).len(), 8);
    assert_ne!(revision(&yaml.replace("= 2", "= 3")), revision(yaml));
}

#[test]
fn the_revision_covers_the_resources_and_imports_that_are_used_but_no_variables_value() {
    let directory = tempfile::tempdir().unwrap();
    let revision = |used: u8, unused: u8, imported: u8, variable: &str| {
        std::fs::write(directory.path().join("m.blobl"), format!("root = {imported}")).unwrap();
        let yaml = format!(
            "name: t\nstages: {{s: {{from: a, to: b, processors: [resource: outer, mapping: 'root = ${{V}}']}}}}\n\
             processor_resources:\n- {{label: outer, try: [resource: used, mapping: from \"m.blobl\"]}}\n\
             - {{label: used, mapping: root = {used}}}\n- {{label: unused, mapping: root = {unused}}}"
        );
        let loaded = with_options(false, |options| {
            let options = catchment_topology::LoadOptions { environment: &|_| Some(variable.to_owned()), ..*options };
            catchment_topology::load_text(&directory.path().join("t.yaml"), &yaml, &options)
        });
        loaded.unwrap().stages.remove(0).revision
    };
    let first = revision(1, 1, 1, "1");
    assert_eq!(revision(1, 2, 1, "2"), first);
    assert_ne!(revision(2, 1, 1, "1"), first);
    assert_ne!(revision(1, 1, 2, "1"), first);
}

#[test]
fn a_long_chain_loads() {
    let stages: String = (0..5_000).rev().map(|n| format!("  s{n}: {{from: t{n}, to: t{}}}\n", n + 1)).collect();
    let topology = load(&format!("name: t\nstages:\n{stages}"));
    assert!(topology.stages.iter().enumerate().all(|(n, stage)| stage.name == format!("s{n}")));
}

/// Every prefix, and the file without each of its characters, either loads or is refused in words.
#[test]
fn a_damaged_file_never_panics() {
    let yaml = topology_of(
        "- mapping: \"root.é = \\\"${SIX}\\u00e9\\\"\"\n- &a {fail: {message: 'it''s ${! this }'}}\n- catch: [*a]",
    );
    for (at, character) in yaml.char_indices() {
        for damaged in [yaml[..at].to_owned(), format!("{}{}", &yaml[..at], &yaml[at + character.len_utf8()..])] {
            if let Err(diagnostics) = try_load(&damaged) {
                assert!(diagnostics.to_string().starts_with("error: "), "{damaged}");
            }
        }
    }
}

/// The console loads text that its visitors write.
#[test]
fn text_that_is_no_file_reads_none() {
    let yaml =
        format!("name: t\nstages: {{s: {{from: in, to: '${{file:{}/Cargo.toml}}'}}}}", env!("CARGO_MANIFEST_DIR"));
    let shown = crate::harness::try_load(&yaml).unwrap_err().to_string();
    assert!(shown.contains("only a file may refer to another"), "{shown}");
}
