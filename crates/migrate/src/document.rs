//! Converts the top-level keys of a config, and assembles the topology.

use catchment_config::{Diagnostic, Node};

use crate::cluster::Cluster;
use crate::context::{Context, create_list, create_literal, create_map, create_stub, visit_scalars};
use crate::delivery::{StageSet, create_one_or_many};
use crate::fields::{Fields, IgnoredKeys};
use crate::input::{InputConverter, STUB_TOPIC, Source};
use crate::output::OutputConverter;
use crate::steps::{convert_processor_resource, convert_resource, convert_steps, create_metadata_step};
use crate::variables::find_references;

const IGNORED_KEYS: IgnoredKeys<'_> = &[
    (&["http", "metrics"], "`run --listen` serves health checks and Prometheus metrics, which have other names"),
    (&["logger"], "logging is set on the command line"),
    (&["tracer"], "there is no tracer"),
    (&["shutdown_delay", "shutdown_timeout"], "a node commits or aborts its transactions, and exits"),
    (&["tests"], "`catchment test` runs them on the original config"),
];

pub(crate) fn convert_document(context: &mut Context<'_>) -> Result<Node, Diagnostic> {
    let root = context.root;
    let mut fields = Fields::new(root, context);
    let (input_key, input) = fields.take_entry("input").ok_or_else(|| {
        root.error("there is no `input`").help("give one Redpanda Connect config, with its resources in the same file")
    })?;
    let mut inputs = InputConverter::default();
    let Source { mut topics, mut patterns, steps: input_steps } = inputs.convert_root(&input, context)?;
    note_unused_resources(&fields.take_list("input_resources"), &inputs.used_resources, context);
    let mut steps = Vec::new();
    // An input that does not compile, as in a cycle, gives way to a stub.
    for names in [&mut topics, &mut patterns] {
        names.retain(|name| context.replace_if_rejected(name).map(|stub| steps.push(stub)).is_none());
    }
    topics.extend((topics.is_empty() && patterns.is_empty()).then(|| create_literal(STUB_TOPIC)));
    steps.extend(create_metadata_step(context));
    steps.extend(input_steps);
    steps.extend(convert_pipeline(&mut fields, &input_key, context));

    let mut outputs = OutputConverter::new(inputs.cluster, context);
    let main_name = outputs.stage_set.reserve_name("main");
    let mut delivery = match fields.take("output") {
        Some(output) => outputs.convert(&output),
        None => outputs.convert_stdout(&input_key),
    };
    let OutputConverter { cluster, mut stage_set, used_resources, .. } = outputs;
    note_unused_resources(&fields.take_list("output_resources"), &used_resources, context);

    let mut sections = vec![("name", create_literal(context.topology_name)), ("kafka", cluster.into_node())];
    sections.extend(convert_resources(&mut fields, context));
    note_settings(fields, context);

    delivery.prepend_processors(steps);
    delivery.prepend_processors(context.unguarded_lines.iter().copied().map(create_stub).collect());
    let patterns = (!patterns.is_empty()).then(|| create_map([("pattern", create_one_or_many(patterns))]));
    let from = create_one_or_many(topics.into_iter().chain(patterns).collect());
    let source_keys = [("from", from)].into_iter().chain(inputs.start.map(|start| ("start", start))).collect();
    let main_index = stage_set.stages.len();
    stage_set.add_stage(&main_name, source_keys, delivery, context);
    let StageSet { mut stages, collectors, .. } = stage_set;
    stages[..=main_index].rotate_right(1);
    sections.push(("stages", create_map(stages)));
    sections.extend((!collectors.is_empty()).then(|| ("collectors", create_map(collectors))));
    Ok(create_map(sections))
}

fn convert_pipeline(fields: &mut Fields, input_key: &Node, context: &mut Context<'_>) -> Vec<Node> {
    let pipeline = fields.take_entry("pipeline");
    let mut is_strict = false;
    if let Some(error_handling) = fields.take("error_handling") {
        let mut fields = Fields::new(&error_handling, context);
        is_strict = fields.take_flag("strict", context) == Some(true);
        fields.finish(&[], context);
    }
    let before = if is_strict { "is rejected and read again" } else { "runs the later processors and is written" };
    let message = format!(
        "a record whose failure nothing catches goes to the stage's fault topic, where in Redpanda Connect it \
         {before}; that includes a tombstone that a mapping fails on, unless you set `tombstones: pass`"
    );
    context.note_changed(pipeline.as_ref().map_or(input_key, |(key, _)| key), message);
    let Some((_, pipeline)) = pipeline else { return Vec::new() };
    let mut fields = Fields::new(&pipeline, context);
    let steps = convert_steps(&fields.take_list("processors"), context);
    fields.finish(&[(&["threads"], "set `workers` on the stage")], context);
    steps
}

fn convert_resources(fields: &mut Fields, context: &mut Context<'_>) -> Vec<(&'static str, Node)> {
    let convert_section = |section: &'static str| {
        let convert = |resource: &Node| match section {
            "processor_resources" => Some(convert_processor_resource(resource, context)),
            _ => convert_resource(resource, context),
        };
        let resources: Vec<Node> = fields.take_list(section).iter().filter_map(convert).collect();
        (!resources.is_empty()).then(|| (section, create_list(resources)))
    };
    ["processor_resources", "cache_resources", "rate_limit_resources"].into_iter().filter_map(convert_section).collect()
}

fn note_unused_resources(resources: &[Node], used_labels: &[String], context: &mut Context<'_>) {
    for resource in resources {
        let label = resource.entry("label").map_or("", |(_, label)| label.written());
        if !used_labels.iter().any(|used| used == label) {
            context.note_ignored(resource, "no imported input or output refers to this resource");
        }
    }
}

/// Notes the remaining top-level keys, and the variable references that Catchment would read differently.
fn note_settings(mut fields: Fields, context: &mut Context<'_>) {
    if let Some(block) = fields.take("redpanda") {
        Cluster::parse_shared_block(&block, context);
    }
    if let Some((key, buffer)) = fields.take_entry("buffer") {
        let is_queue = ["none", "memory", "sqlite"].iter().any(|kind| buffer.entry(kind).is_some());
        let mut has_processors = false;
        visit_scalars(&buffer, &mut |scalar| has_processors |= scalar.written().ends_with("processors"));
        if is_queue && !has_processors {
            context.note_ignored(&key, "`buffer`: the input topic holds any backlog");
        } else {
            context.note_unsupported(&key, "a `buffer` with windows or processors is not imported; see `aggregate`");
        }
    }
    fields.finish(IGNORED_KEYS, context);
    let root = context.root;
    visit_scalars(root, &mut |scalar| {
        let text = scalar.written();
        if find_references(text).any(|range| text[range].ends_with("|base64decode}")) {
            context.note_unsupported(scalar, "`|base64decode` is not applied; put the decoded value in the variable");
        }
    });
}
