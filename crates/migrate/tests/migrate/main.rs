//! Converts Redpanda Connect configs, and checks the topologies and the notes.

use std::path::{Path, PathBuf};

use catchment_config::{Node, Shape};
use catchment_migrate::{Conversion, Severity, convert_config};
use catchment_processors::Registry;
use catchment_topology::{LoadOptions, load_text};
use expect_test::{expect, expect_file};

const KAFKA_OUTPUT: &str = "output: {kafka: {addresses: [b], topic: out}}\n";

fn convert(config: &str) -> Conversion {
    convert_config(Path::new("shop.yaml"), config, "shop", &Registry::default()).unwrap_or_else(|it| panic!("{it}"))
}

fn format_notes(conversion: &Conversion, is_included: impl Fn(Severity) -> bool) -> String {
    let notes = conversion.notes.iter().filter(|note| is_included(note.severity));
    notes.map(|note| format!("# {:?} {}: {}\n", note.severity, note.line, note.message)).collect()
}

fn format_unsupported(conversion: &Conversion) -> String {
    format_notes(conversion, |severity| severity == Severity::Unsupported)
}

fn assert_loads(topology: &str) {
    let get_variable = |name: &str| match name.rsplit('_').next() {
        Some("URL") => Some("https://api.example.com".to_owned()),
        Some("DSN") => Some("postgres://db.example.com/shop".to_owned()),
        Some("TIMEOUT") => Some("3s".to_owned()),
        Some("PORT" | "LIMIT") => Some("80".to_owned()),
        _ => Some(name.to_lowercase()),
    };
    let (registry, metrics) = (&Registry::default(), &prometheus::Registry::new());
    let options = LoadOptions { environment: &get_variable, registry, metrics, brokers_overridden: false };
    load_text(Path::new("shop.yaml"), topology, &options).unwrap_or_else(|error| panic!("{topology}\n{error}"));
}

/// Each config in `cases`, with its text.
fn read_cases() -> Vec<(PathBuf, String)> {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/migrate/cases");
    let paths = directory.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let paths = paths.filter(|path| path.extension() == Some("yaml".as_ref()));
    let cases: Vec<_> = paths.map(|path| (path.clone(), std::fs::read_to_string(path).unwrap())).collect();
    assert!(!cases.is_empty());
    cases
}

#[test]
fn each_case_gives_its_notes_and_a_topology_that_loads() {
    for (path, config) in read_cases() {
        let conversion = convert(&config);
        expect_file![path.with_extension("expected")]
            .assert_eq(&(format_notes(&conversion, |_| true) + &conversion.topology));
        assert_loads(&conversion.topology);
    }
}

fn collect_last_keys(node: &Node, keys: &mut Vec<Node>) {
    match node.shape() {
        Shape::List(items) => items.iter().for_each(|item| collect_last_keys(item, keys)),
        Shape::Map(entries) => {
            keys.extend(entries.last().map(|(key, _)| key.clone()));
            entries.iter().for_each(|(_, value)| collect_last_keys(value, keys));
        }
        _ => {}
    }
}

/// A key that is added to any map is either in the topology or in a note.
#[test]
fn no_added_key_is_dropped_silently() {
    let (_, config) = read_cases().into_iter().find(|(path, _)| path.ends_with("every_component.yaml")).unwrap();
    let mut keys = Vec::new();
    collect_last_keys(&catchment_config::parse("", &config, &|_| None).unwrap(), &mut keys);
    assert!(keys.len() > 30);
    for key in keys {
        let offset = key.span().get_range().start;
        let indent = offset - config[..offset].rfind('\n').map_or(0, |index| index + 1);
        let edited = format!("{}surprise: 1\n{:indent$}{}", &config[..offset], "", &config[offset..]);
        let conversion = match convert_config(Path::new("shop.yaml"), &edited, "shop", &Registry::default()) {
            Ok(conversion) => conversion,
            Err(error) => {
                assert!(error.message.contains("surprise"), "{error}");
                continue;
            }
        };
        let line = key.span().get_line_number();
        let is_noted = conversion.notes.iter().any(|note| note.line == line && note.severity == Severity::Unsupported);
        assert!(is_noted || conversion.topology.contains("surprise"), "line {line}:\n{edited}");
    }
}

#[test]
fn regular_expressions_become_patterns() {
    let regexes = [r"^pg\.public\..*$", "^(eu|us)-orders-.+", "^(?:a|b)$", "audit", "^t[0-9]+$", "^(a|b)*$", r"^a\d$"];
    let convert_regex = |regex| {
        let config = format!("input: {{redpanda: {{seed_brokers: [b], regexp_topics_include: ['{regex}']}}}}\n");
        let conversion = convert(&(config + KAFKA_OUTPUT));
        assert_loads(&conversion.topology);
        let note = conversion.notes.iter().find(|note| note.message.contains("regular expression")).unwrap();
        format!("{regex}: {:?}: {}\n", note.severity, note.message)
    };
    expect![[r#"
        ^pg\.public\..*$: Changed: this regular expression became pg.public.*, where only `*` is a wildcard
        ^(eu|us)-orders-.+: Changed: this regular expression became eu-orders-*, us-orders-*, where only `*` is a wildcard
        ^(?:a|b)$: Changed: this regular expression became a, b, where only `*` is a wildcard
        audit: Changed: this regular expression became *audit*, where only `*` is a wildcard
        ^t[0-9]+$: Unsupported: this regular expression is no pattern with `*`; set the stage's `from`
        ^(a|b)*$: Unsupported: this regular expression is no pattern with `*`; set the stage's `from`
        ^a\d$: Unsupported: this regular expression is no pattern with `*`; set the stage's `from`
    "#]].assert_eq(&regexes.map(convert_regex).concat());
}

#[test]
fn scalars_keep_their_text_and_type() {
    let values = r##"["1", 1, "true", true, null, "null", "", " a", "a: b", "#", "!x", "it's", "a\tb", "a\n", " a\nb", "a\n\n", "a\r\nb", "é", "-", "a,b", "*"]"##;
    let step = format!("json_schema: {{schema: {{enum: {values}}}}}");
    let config = format!("input: {{kafka: {{addresses: [b], topics: [in]}}, processors: [{step}]}}\n{KAFKA_OUTPUT}");
    let topology = catchment_config::parse("", &convert(&config).topology, &|_| None).unwrap();
    let topology: serde_json::Value = topology.parse().unwrap();
    let expected: serde_json::Value = serde_json::from_str(values).unwrap();
    assert_eq!(topology["stages"]["main"]["processors"][0]["json_schema"]["schema"]["enum"], expected);
}

#[test]
fn resources_that_refer_to_themselves_are_unsupported() {
    let config = "
input: {kafka: {addresses: [b], topics: [in]}}
output: {resource: twice}
output_resources:
  - {label: twice, fallback: [{resource: twice}, {resource: twice}]}
";
    assert!(format_unsupported(&convert(config)).contains("there are over 1000 outputs, or they nest over 32 deep"));
}

#[test]
fn a_config_with_no_kafka_input_is_refused() {
    let configs = [
        "input: {stdin: {}}",
        "pipeline: {}",
        "- a",
        "input: {resource: a}\ninput_resources: [{label: a, resource: a}]",
    ];
    let get_error =
        |config| convert_config(Path::new("a"), config, "a", &Registry::default()).err().unwrap().message + "\n";
    expect![[r#"
        this input reads no Kafka topic (line 1: the input `stdin` is not imported)
        there is no `input`
        there is no `input`
        this input reads no Kafka topic (line 2: expected an input, and at most 100 in all)
    "#]]
    .assert_eq(&configs.map(get_error).concat());
}
