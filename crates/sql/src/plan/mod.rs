//! Checks the statements against each other, and builds the [`PlanDefinition`].
//!
//! A query is compiled to a [`Relation`](relation::Relation), whose operations become the steps of a stage.

mod ad_hoc;
mod aggregates;
mod calls;
mod column_types;
mod expression;
mod expression_types;
mod fault_types;
mod foreign_options;
mod formats;
mod functions;
mod grouping;
mod input_types;
mod join;
mod join_condition;
mod literals;
mod names;
mod options;
mod output_key;
mod planner;
mod predicates;
mod projection;
mod ranking;
mod relation;
mod result_types;
mod select;
mod shape;
mod source;
mod stage;
mod steps;
mod stream_join;
mod streams;
mod table_join;
mod unnest;
mod window_join;
mod windows;

use std::collections::HashSet;

use catchment_config::{Diagnostic, Diagnostics, Node};
use catchment_plan::{PlanDefinition, Resources};

pub(crate) use self::ad_hoc::compile_ad_hoc_query;
pub use self::ad_hoc::{AdHocQuery, QueryContext};
use self::functions::Functions;
use self::stage::QueryStage;
use self::steps::build_map;
use self::streams::Catalog;
use crate::file::File;
use crate::run::{STEP_NAME, Step};
use crate::syntax::Statements;

pub(crate) fn build_definition(file: &File<'_>, statements: &Statements) -> Result<PlanDefinition, Diagnostics> {
    compile_file(file, statements, true).map(|(definition, _)| definition)
}

fn compile_file<'c>(
    file: &'c File<'c>,
    statements: &'c Statements,
    needs_stages: bool,
) -> Result<(PlanDefinition, Catalog<'c>), Diagnostics> {
    let mut errors = Diagnostics::default();
    // An option with an invalid value takes its default, so that `catchment_plan::compile` can report further errors.
    let mut value_errors = Diagnostics::default();
    let mut set_options = foreign_options::translate_settings(&statements.settings);
    let translate = |stream: &crate::syntax::CreateStream| {
        errors
            .keep(foreign_options::translate_stream_options(file, &stream.options, &mut set_options))
            .unwrap_or_default()
    };
    let stream_options: Vec<_> = statements.streams.iter().map(translate).collect();
    let settings = errors.keep(options::parse_settings(file, &set_options, &mut value_errors));
    let functions = Functions::declare(file, &statements.functions, &mut errors);
    let mut catalog =
        Catalog::new(file, functions, settings.as_ref().map(|it| it.defaults.clone()).unwrap_or_default());
    let mut streams = catalog.declare((statements, &stream_options), &mut errors, &mut value_errors);
    if needs_stages && statements.inserts.is_empty() {
        let error = Diagnostic::new(format!("{} has no INSERT, and so no stages", file.path.display()));
        errors.push(error.help("add INSERT INTO target SELECT * FROM source;"));
    }
    // An error in a declaration would be reported again at each of its uses.
    errors.finish()?;
    let settings = settings.expect("an error in the settings has been returned");

    let queries = compile_queries(&catalog, statements, &mut value_errors)?;
    for stream in &mut streams {
        if let Some(source) = catalog.derived_sources.borrow().get(stream.name.as_str()) {
            stream.time = source.get_time().clone();
        }
        // With retention by time, a row that never changes would be lost.
        if queries.iter().any(|query| query.writes_table && query.target == stream.name.as_str()) {
            stream.config.entry("cleanup.policy".to_owned()).or_insert("compact".to_owned());
        }
    }
    let derivations = formats::build_derivations(&streams, &catalog, &queries);
    let stages: Vec<_> = queries.into_iter().map(|query| query.definition).collect();

    // The fault path of a query's first step is `stages.NAME.processors.0`.
    let (span, name) = (file.span(&(0..0)), settings.name);
    let stage_entries = stages.iter().map(|stage| (stage.name.written(), stage.revision_input.clone()));
    let document_entries =
        [("name", Node::literal(name.span(), name.as_str())), ("stages", build_map(&span, stage_entries))];
    let definition = PlanDefinition {
        document: build_map(&span, document_entries),
        name,
        kafka: settings.kafka,
        schema_registry: settings.schema_registry,
        derivations,
        streams,
        stages,
        resources: Resources { tables: catalog.tables.borrow().clone(), ..Resources::default() },
        fault_retention: None,
        extend_registry: |registry| registry.with::<Step>(STEP_NAME),
        tests: None,
        errors: value_errors,
    };
    Ok((definition, catalog))
}

fn compile_queries(
    catalog: &Catalog<'_>,
    statements: &Statements,
    value_errors: &mut Diagnostics,
) -> Result<Vec<QueryStage>, Diagnostics> {
    let (mut errors, mut queries, mut stage_names) = (Diagnostics::default(), Vec::new(), HashSet::new());
    for insert in &statements.inserts {
        for query in errors.keep(stage::build_stages(catalog, insert, value_errors)).into_iter().flatten() {
            let name = &query.definition.name;
            if !stage_names.insert(name.written().to_owned()) {
                let error = name.error(format!("another INSERT is already the stage {name}"));
                errors
                    .push(error.help("put @info(name = '…') before one of them: each needs a group and a fault topic"));
            }
            queries.push(query);
        }
    }
    stage::check_event_times(&queries, &mut errors);
    errors.finish().map(|()| queries)
}
