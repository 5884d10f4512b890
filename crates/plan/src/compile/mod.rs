//! Wires, orders, validates and compiles a [`PlanDefinition`].

mod formats;
mod kafka;
mod order;
mod patterns;
mod revision;
mod source;
mod stage;
mod tables;
mod wiring;

use std::path::Path;
use std::sync::Arc;

use catchment_config::{Diagnostic, Diagnostics, Environment};
use catchment_processors::{Compiler, Registry, Setting, Shared};

use self::stage::StageCompiler;
use self::wiring::StreamCatalog;
use crate::definition::{PlanDefinition, StageBody, StageDefinition};
use crate::input_pattern::PatternStream;
use crate::model::LogicalPlan;
use crate::names;

/// The inputs of loading other than the topology file.
#[derive(Clone, Copy)]
pub struct LoadOptions<'a> {
    /// Looks up the value of `${VAR}`.
    pub environment: Environment<'a>,
    /// The processors that the file may use.
    pub registry: &'a Registry,
    /// Where processors register their own metrics.
    pub metrics: &'a prometheus::Registry,
    /// Whether the caller does not need `kafka.brokers`, which is then not validated.
    pub brokers_overridden: bool,
}

/// Compiles `definition`, or returns all errors in it. Imports are relative to the directory of `path`.
pub fn compile(definition: PlanDefinition, path: &Path, options: &LoadOptions<'_>) -> Result<LogicalPlan, Diagnostics> {
    let PlanDefinition {
        name,
        kafka,
        schema_registry,
        streams,
        derivations,
        mut stages,
        resources,
        fault_retention,
        extend_registry,
        tests,
        document,
        mut errors,
    } = definition;
    errors.keep(names::validate_name(&name, "a topology", names::format_control_topic("").len()));
    let namespace = errors.keep(kafka::build_namespace(kafka.as_ref(), &name)).unwrap_or_default();
    let kafka = kafka.map(|kafka| kafka::compile_kafka(kafka, options.brokers_overridden, &mut errors));
    for stage in &mut stages {
        if let StageBody::Processors { steps, .. } = &stage.body
            && stage.source.is_none()
        {
            stage.inputs.extend(steps.list_joined_streams());
        }
    }
    tables::add_table_stages(&resources.tables, &streams, &mut stages);
    for stage in &mut stages {
        stage.fault_retention = stage.fault_retention.take().or_else(|| fault_retention.clone());
        errors.keep(validate_stage_names(&namespace, stage));
    }

    let streams = patterns::apply_patterns(&namespace, streams, &mut stages, &mut errors);
    let all_streams = || streams.declared.iter().chain(&streams.implied).chain(&streams.patterns);
    let catalog = StreamCatalog::new(&namespace, &stages, &streams, &mut errors);
    let connections: Vec<_> = stages.iter().map(|stage| catalog.connect_stage(stage, &mut errors)).collect();
    let order = errors.keep(order::sort_topologically(&namespace, &stages, &connections)).unwrap_or_default();

    let mut shared = Shared::new(&resources.rate_limits, &resources.caches, &mut errors);
    let table_rows = tables::create_tables(&resources.tables, &mut shared);
    let setting = Setting {
        topology: name.as_str(),
        directory: path.parent().unwrap_or(Path::new("")),
        registry: &extend_registry(options.registry.clone()),
        metrics: options.metrics,
        shared: &shared,
    };
    let mut compiler = Compiler::new(setting, &resources.processors);
    for stream in all_streams() {
        if let Some(schema) = stream.format.value.schema.as_ref().filter(|_| stream.format.has_json_values()) {
            compiler.declare_schema(stream.name.as_str(), schema);
        }
    }
    let schema_cache = Arc::default();
    let formats = formats::compile_formats(all_streams(), &derivations, setting.directory, &schema_cache, &mut errors);
    let fault_topics = stages.iter().map(|stage| names::format_fault_topic(&namespace, stage.id().as_str()));
    let fault_formats = formats::find_fault_formats(&formats, fault_topics.zip(&connections));
    let mut stage_compiler = StageCompiler {
        namespace: &namespace,
        catalog: &catalog,
        formats: (&formats, &fault_formats),
        compiler,
        tables: (&resources.tables, &table_rows),
        table_policies: Vec::new(),
    };
    let mut compiled_stages = Vec::new();
    for (stage, connections) in stages.iter().zip(connections) {
        compiled_stages.push(errors.keep(stage_compiler.compile_stage(stage, connections)).flatten());
    }
    let compile_table =
        |index| errors.keep(stage_compiler.compile_table(index, &compiled_stages, setting.directory)).flatten();
    let tables = (0..resources.tables.len()).filter_map(compile_table).collect();
    errors.extend(stage_compiler.compiler.finish());
    errors.finish()?;

    let pattern_streams = streams.patterns.iter().map(|stream| PatternStream {
        name: stream.name.as_str().to_owned(),
        format: stream.format.clone(),
        directory: setting.directory.to_owned(),
    });
    let (pattern_streams, streams) = (pattern_streams.collect(), catalog.into_streams());
    let stages = order.into_iter().filter_map(|index| compiled_stages[index].take()).collect();
    let formats = formats.into_iter().map(|(stream, (_, format))| (stream, format)).collect();
    Ok(LogicalPlan {
        name: name.as_str().to_owned(),
        namespace,
        kafka,
        schema_registry,
        schema_cache,
        formats,
        streams,
        pattern_streams,
        stages,
        tables,
        tests,
        document,
    })
}

fn validate_stage_names(namespace: &str, stage: &StageDefinition) -> Result<(), Diagnostic> {
    let (subject, extra_length) =
        (format!("a {}", stage.role()), names::format_group(namespace, names::LONGEST_SUFFIX).len());
    [&stage.name, stage.id()].into_iter().try_for_each(|name| names::validate_name(name, &subject, extra_length))
}
