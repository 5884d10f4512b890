//! Processors of Redpanda Connect that Catchment lacks, each with what to use instead.

const OWN: &str = "write it as a processor of your own in Rust, or put it behind a service that the stage calls";

/// A name that ends in `_` stands for all that start with it.
const MISSING: &[(&[&str], &str)] = &[
    (&["benchmark"], "read `catchment_records_total` at /metrics, or the summary that `run --drain` prints"),
    (&["crash"], "use `fail` with `unrecoverable: true`, which stops the stage at that record"),
    (&["jq", "jmespath", "awk"], "use `mapping`"),
    (&["grok", "parse_log"], "use `mapping` with `re_find_object` or `parse_logfmt`"),
    (
        &["group_by", "group_by_value"],
        "a batch is only what one input has become; use `switch` to treat records apart, or routes in `to`",
    ),
    (&["insert_part"], "a batch is only what one input has become; build an array in a `mapping`, then `unarchive` it"),
    (&["select_parts"], "use `mapping` with `root = if batch_index() != 0 { deleted() }`"),
    (&["parallel"], "use `for_each`; records that wait are in flight together already, and `workers` adds threads"),
    (&["workflow"], "use one `branch` after another, in the order in which they depend on each other"),
    (&["sync_response"], "remove it: the input is a topic, and there is no caller to answer"),
    (&["sentry_capture"], "use `log` in a catch, or read the stage's faults with a collector"),
    (
        &["msgpack", "xml", "parquet", "parquet_"],
        "mappings read JSON, Avro, Protobuf, text and bytes; convert the format before the topic, \
         or in a processor of your own in Rust",
    ),
    (&["command", "subprocess", "wasm", "ffi", "redpanda_data_transform", "text_chunker"], OWN),
    (&["sql"], "use `sql_raw`"),
    (&["redis", "redis_", "mongodb", "couchbase", "qdrant", "nats_", "jira", "slack_", "a2a_"], OWN),
    (&["aws_", "azure_", "gcp_", "google_", "openai_", "ollama_", "cohere_"], OWN),
];

pub(crate) fn advice(name: &str) -> Option<&'static str> {
    let covers = |listed: &&str| *listed == name || (listed.ends_with('_') && name.starts_with(listed));
    MISSING.iter().find(|(names, _)| names.iter().any(covers)).map(|(_, advice)| *advice)
}

/// Each group of names as Markdown, with its advice.
pub(crate) fn rows() -> impl Iterator<Item = (String, &'static str)> {
    let shown = |name: &&str| format!("`{name}{}`", if name.ends_with('_') { "*" } else { "" });
    MISSING.iter().map(move |(names, advice)| (names.iter().map(shown).collect::<Vec<_>>().join(", "), *advice))
}
