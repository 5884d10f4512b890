//! A query that runs once, up to the present end of its inputs.

use std::cmp::Ordering;
use std::path::{Path, PathBuf};
use std::time::Duration;

use catchment_config::{Diagnostics, Environment, Node};
use catchment_plan::{PlanDefinition, StreamDefinition};

use catchment_value::{Arena, Key, Value};

use super::options::{StateOptions, StreamSettings};
use super::planner::{Planner, StatementState};
use super::projection::{Naming, Output};
use super::relation::{Changes, Relation, UNBOUNDED_MS};
use super::shape::ShapeColumn;
use super::source::{Source, TimeOrigin};
use super::stage::{Info, StageContext};
use super::streams::Catalog;
use crate::file::{File, PlaceholderRule};
use crate::functions::{operators, time};
use crate::run::{self, Origin, fields};
use crate::syntax::{self, Query, Statements};
use crate::types::Type;

const OUTPUT_STREAM: &str = "query.output";

/// What a query can name besides files.
pub enum QueryContext<'c> {
    None,

    Yaml { path: &'c Path, definition: Box<PlanDefinition> },
    Sql { path: &'c Path, text: &'c str, placeholder_rule: PlaceholderRule<'c> },
}

pub struct AdHocQuery {
    /// The context's topology, with the query's stages, tables and streams added.
    pub definition: PlanDefinition,
    /// The stages to run. None reads what another writes. The other stages are there so that `!name` resolves.
    pub stage_names: Vec<String>,
    /// The name of each stream that stands for a file, and the file's path.
    pub files: Vec<(String, PathBuf)>,
    /// Whether a later row replaces an earlier one with the same record key.
    pub is_updating: bool,
    /// The columns in order, where they are known at load.
    pub columns: Option<Vec<String>>,
    pub offset: usize,
    pub limit: Option<usize>,
    sort_keys: Vec<SortField>,
}

struct SortField {
    name: String,
    is_descending: bool,
    has_nulls_first: bool,
}

impl SortField {
    fn compare<'a>(&self, left: Value<'a>, right: Value<'a>, arena: &'a Arena) -> Ordering {
        // Values of different types have no order in SQL, but a sort needs one.
        let get_rank = |value: Value<'_>| match value {
            Value::Bool(_) => 0,
            _ if value.is_number() => 1,
            Value::Time(_) => 2,
            Value::String(_) => 3,
            _ => 4,
        };
        if left.is_absent() || right.is_absent() {
            let order = left.is_absent().cmp(&right.is_absent());
            return if self.has_nulls_first { order.reverse() } else { order };
        }
        let by_value = || {
            operators::order(left, right, arena)
                .unwrap_or_else(|_| left.to_text(arena).ok().cmp(&right.to_text(arena).ok()))
        };
        let order = get_rank(left).cmp(&get_rank(right)).then_with(by_value);
        if self.is_descending { order.reverse() } else { order }
    }
}

impl AdHocQuery {
    pub fn is_ordered(&self) -> bool {
        !self.sort_keys.is_empty()
    }

    /// Sorts `rows`, which are JSON objects, by `ORDER BY`, and removes the fields that were added only for that.
    pub fn sort_rows(&self, rows: &mut Vec<Vec<u8>>) -> Result<(), String> {
        let (key_arena, mut row_arena, key_count) = (Arena::new(), Arena::new(), self.sort_keys.len());
        let (mut keys, mut entries) = (Vec::with_capacity(rows.len() * key_count), Vec::with_capacity(rows.len()));
        for row in rows.drain(..) {
            row_arena.reset();
            let record = Value::parse_json(&row_arena, &row)
                .ok()
                .and_then(Value::as_object)
                .ok_or("a row is not a JSON object")?;
            let first_key_index = keys.len();
            for key in &self.sort_keys {
                // A row has its timestamps as text, whose order is not theirs.
                let value = match record.get(&key.name).unwrap_or_default() {
                    text @ Value::String(bytes) if bytes.get(10) == Some(&b'T') => {
                        time::instant(text, &row_arena).unwrap_or(text)
                    }
                    value => value,
                };
                keys.push(value.deep_copy(key_arena.bump(), 0).map_err(|error| error.text().to_owned())?);
            }
            let hidden_keys = self.sort_keys.iter().filter(|key| key.name.starts_with(fields::PREFIX));
            let (record, mut text) =
                (hidden_keys.fold(record, |it, key| it.remove(&row_arena, &key.name)), Vec::with_capacity(row.len()));
            Value::from(record).write_json(&mut text).map_err(|error| error.text().to_owned())?;
            entries.push((first_key_index, text));
        }
        entries.sort_by(|(left, _), (right, _)| {
            let compare =
                |(index, key): (usize, &SortField)| key.compare(keys[left + index], keys[right + index], &key_arena);
            self.sort_keys.iter().enumerate().map(compare).find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
        });
        rows.extend(entries.into_iter().map(|(_, text)| text));
        Ok(())
    }
}

/// Declares the streams of a YAML topology, and those of its tables whose key is one field.
fn declare_yaml_streams(catalog: &mut Catalog<'_>, definition: &PlanDefinition) {
    let create_settings = |stream: &StreamDefinition| StreamSettings {
        is_registered: !stream.format.has_json_values(),
        time: stream.time.clone(),
        ..StreamSettings::default()
    };
    for stream in &definition.streams {
        catalog.add_source(Source::new(stream.name.as_str(), Vec::new(), create_settings(stream)), stream.on_error);
    }
    for table in &definition.resources.tables {
        let field = table
            .key
            .as_ref()
            .filter(|_| table.row.is_none())
            .and_then(|key| key.get_written().trim().strip_prefix("this."));
        let Some(field) = field.filter(|field| field.chars().all(|it| it.is_alphanumeric() || it == '_')) else {
            continue;
        };
        let key = ShapeColumn { key_index: Some(0), ..ShapeColumn::new(field, Type::Any, Origin::Field) };
        let mut settings = definition
            .streams
            .iter()
            .find(|it| it.name.as_str() == table.name.as_str())
            .map(create_settings)
            .unwrap_or_default();
        settings.file =
            if let catchment_plan::TableOrigin::File(path) = &table.origin { Some(path.clone()) } else { None };
        let mut source = Source { is_table: true, ..Source::new(table.name.as_str(), vec![key], settings) };
        source.shape.is_open = true;
        catalog.add_source(source, None);
    }
    catalog.tables.get_mut().clone_from(&definition.resources.tables);
}

pub(crate) fn compile_ad_hoc_query(
    context: QueryContext<'_>,
    text: &str,
    environment: Environment<'_>,
) -> Result<AdHocQuery, Diagnostics> {
    let query_file = File::new(Path::new("query"), text, environment);
    let query = syntax::parse_query(&query_file)?;
    // The empty file stands beside the YAML one, whose relative paths it resolves.
    let yaml_path =
        if let QueryContext::Yaml { path, .. } = &context { path.with_file_name("query") } else { "query".into() };
    let (topology_file, statements) = match context {
        QueryContext::Sql { path, text, placeholder_rule } => {
            let file = File::new(path, text, environment).with_placeholder_rule(Some(placeholder_rule));
            let statements = syntax::parse(&file)?;
            (file, statements)
        }
        _ => (File::new(&yaml_path, "", environment), Statements::default()),
    };
    let (mut definition, mut catalog) = super::compile_file(&topology_file, &statements, false)?;
    if let QueryContext::Yaml { definition: yaml, .. } = context {
        definition = PlanDefinition { extend_registry: definition.extend_registry, ..*yaml };
        declare_yaml_streams(&mut catalog, &definition);
    }
    Ok(add_query(definition, &catalog, &query_file, &query)?)
}

fn add_query(
    mut definition: PlanDefinition,
    catalog: &Catalog<'_>,
    file: &File<'_>,
    query: &Query,
) -> Result<AdHocQuery, catchment_config::Diagnostic> {
    let (state, span) = (StatementState::default(), file.span(&query.selects[0].at));
    let mut planner = Planner::new(catalog, file, &state);
    planner.is_ad_hoc = true;
    let output = Output { naming: Naming::ByText, is_final: true, sort_keys: &query.order_by, ..Output::default() };
    let relations = planner.compile_statement(query, &output)?;

    let first = &relations[0];
    let shape = &first.bindings[0].shape;
    let sort_keys = query.order_by.iter().zip(&first.sort_fields).map(|(key, name)| SortField {
        name: name.clone(),
        is_descending: key.is_descending,
        has_nulls_first: key.has_nulls_first,
    });
    let (sort_keys, is_updating) = (sort_keys.collect(), first.changes != Changes::Never && relations.len() == 1);
    let has_known_columns =
        shape.is_declared() && !query.selects[0].items.iter().any(|it| matches!(it, syntax::Item::Star(_)));
    let columns = has_known_columns.then(|| shape.iter_names().map(str::to_owned).collect());

    let mut files: Vec<_> =
        state.files.borrow().iter().map(|(name, path)| (name.clone(), PathBuf::from(path))).collect();
    let mut stage_names = Vec::new();
    for mut relation in relations {
        for input in &relation.inputs {
            let directory = catalog.file.path.parent().unwrap_or(Path::new(""));
            let declared_file = input
                .source
                .settings
                .file
                .as_ref()
                .map(|it| (input.source.shape.name.clone(), directory.join(it.as_str())));
            files.extend(declared_file.filter(|file| !files.contains(file)));
        }
        relax_event_times(&mut relation);
        key_table_rows(&mut relation);
        stage_names.push(format!("query.{}", stage_names.len() + 1));
        let (name, target) =
            (Node::literal(&span, &stage_names[stage_names.len() - 1]), Node::literal(&span, OUTPUT_STREAM));
        let tombstones = if relation.inputs[0].source.is_table { "pass" } else { "drop" };
        let options = [("tombstones", tombstones), ("on_error", "stream"), ("start", "earliest")];
        let info = Info(options.map(|(key, value)| (key, Node::literal(&span, value))).into());
        let context = StageContext { name, target, span: &span, info: &info, state_options: &StateOptions::default() };
        let stage = context.build_stage(relation, &mut definition.errors)?.definition;
        definition.stages.push(stage);
    }
    definition.resources.tables = catalog.tables.borrow().clone();
    Ok(AdHocQuery {
        definition,
        stage_names,
        files,
        is_updating,
        columns,
        offset: query.offset,
        limit: query.limit,
        sort_keys,
    })
}

/// A stream that does not declare its time says nothing of its order, and all windows close at the end anyway.
fn relax_event_times(relation: &mut Relation) {
    let unbounded = Some(Duration::from_millis(UNBOUNDED_MS.unsigned_abs()));
    for input in &mut relation.inputs {
        let is_declared = !matches!(input.source.time_origin, TimeOrigin::RecordTimestamp | TimeOrigin::Lost);
        if !is_declared && input.source.get_time().max_delay.is_none() {
            (input.time.max_delay, input.time.max_ahead) = (unbounded, unbounded);
        }
    }
}

/// The rows of a table replace each other by its key columns, even where its records have no key.
fn key_table_rows(relation: &mut Relation) {
    let table = &relation.inputs[0].source;
    let key_columns = table.shape.find_key_columns(table.key_part_count).filter(|_| table.is_table).unwrap_or_default();
    if key_columns.is_empty() {
        return;
    }
    let parts = key_columns.iter().map(|column| column.to_node()).collect();
    let key = run::Node::Coalesce(Box::new([run::Node::Meta("kafka_key".into()), run::Input::Array(parts).into()]));
    let step = run::Select { key: vec![(Key::new("the primary key"), Some(key))], ..Default::default() };
    let transform = run::Transform::Select(std::sync::Arc::new(step));
    relation.chain.operations.insert(0, super::relation::Operation::Transform(transform, "key".to_owned()));
}
