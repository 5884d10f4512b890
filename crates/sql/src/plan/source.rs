//! A stream or a table as queries read and write it.

use std::sync::Arc;
use std::time::Duration;

use catchment_config::{self as config, Diagnostic, Span};
use catchment_processors::stateful::TimeDefinition;
use catchment_processors::{ForeignQuery, MappingText};
use catchment_value::Key;
use sha2::{Digest, Sha256};
use sqlparser::ast::{BinaryOperator, Expr};

use super::expression::{Compiled, Scope, Term};
use super::functions::Functions;
use super::options::StreamSettings;
use super::shape::{Binding, Role, Shape, ShapeColumn};
use crate::file::{File, Name, refuse_repeats};
use crate::nested_types::Members;
use crate::run::{Column, Input, Node, Origin, Scalar, Schema};
use crate::syntax::build::{build_call, build_identifier, build_string_at};
use crate::syntax::{Attribute, AttributeOrigin, Columns, Expression, KeyKind, convert_interval};
use crate::types::Type;

/// The attribute that a fault adds.
pub(super) const ERROR: &str = "_error";

const RECORD_TIMESTAMP: &str = "kafka_timestamp_ms";

/// The functions of a usual event time column, none of which reads anything but its arguments.
const TIME_CONVERSIONS: &[&str] =
    &["CAST", "FROM_UNIXTIME", "PARSE_TIMESTAMP", "TIMESTAMP_MILLIS", "TO_TIMESTAMP", "TO_TIMESTAMP_LTZ"];

/// Stands for a declaration in the definition of each stage that uses it.
pub(super) fn digest(text: &str) -> String {
    hex::encode(Sha256::digest(text))
}

pub(super) fn to_query_node(scalar: &Arc<Scalar>, span: &Span) -> config::Node {
    (Arc::clone(scalar) as Arc<dyn ForeignQuery>).into_node(span, &scalar.text)
}

/// The query that gives `column` as an event time.
pub(super) fn build_time_query(column: &Arc<Column>, span: &Span) -> Compiled<MappingText> {
    let node = match column.declared.kind {
        Type::Long | Type::Timestamp => Input::Column(Arc::clone(column)),
        _ => Input::EpochMillis(Box::new(Input::Column(Arc::clone(column)).into())),
    };
    to_query_node(&Arc::new(Scalar { node: node.into(), text: column.key.name.to_string() }), span).parse()
}

/// Where a stream's records have their event time.
#[derive(Clone, Default, PartialEq)]
pub(super) enum TimeOrigin {
    #[default]
    RecordTimestamp,
    Column(String),
    /// A YAML file gives it as a mapping.
    Mapping,
    /// The query that writes the stream leaves out the column that had it.
    Lost,
}

#[derive(Clone)]
pub(super) struct Source {
    pub shape: Shape,
    /// The same columns, for the step that checks them.
    pub schema: Arc<Schema>,
    /// Its part of a stage's revision.
    pub definition: String,
    pub settings: StreamSettings,
    pub time_origin: TimeOrigin,
    pub row_time: Option<ShapeColumn>,
    pub key_part_count: usize,
    /// Whether a record replaces the earlier one with its key.
    pub is_table: bool,
}

impl Source {
    pub fn new(name: &str, columns: Vec<ShapeColumn>, settings: StreamSettings) -> Self {
        let attributes = columns.iter().map(|it| (it.get_name(), it.column.declared.kind, it.column.is_required));
        let definition = digest(&format!("{:?}", attributes.collect::<Vec<_>>()));
        let schema = Arc::new(Schema { columns: columns.iter().map(|it| Arc::clone(&it.column)).collect() });
        let key_part_count = columns.iter().filter(|column| column.key_index.is_some()).count();
        let mut shape = Shape::new(name, columns);
        shape.edit_columns(|column| column.sources = vec![Arc::clone(&column.column)]);
        (shape.is_open, shape.is_registered) = (schema.columns.is_empty(), settings.is_registered);
        shape.open_sources = vec![name.into()];
        let time_origin = if settings.time.time.is_some() { TimeOrigin::Mapping } else { TimeOrigin::default() };
        let row_time = (time_origin != TimeOrigin::Mapping).then(|| build_row_time(name, read_record_timestamp()));
        Self { shape, schema, definition, settings, time_origin, row_time, key_part_count, is_table: false }
    }

    pub fn from_declaration(
        file: &File<'_>,
        functions: &Functions,
        (name, columns): (&str, &Columns),
        mut settings: StreamSettings,
    ) -> Compiled<Self> {
        refuse_repeats(file, columns.attributes.iter().map(|attribute| &attribute.name), "declared")?;
        let (key_names, is_table) = list_key_columns(file, columns, &settings)?;
        let is_composite = key_names.len() > 1 || settings.has_object_key;
        let create_column = |attribute: &Attribute, origin| {
            let key_index = key_names.iter().position(|key| key.text == attribute.name.text);
            let origin = match (origin, key_index) {
                (Origin::Declared, Some(_)) => Origin::Key { is_composite },
                (origin, _) => origin,
            };
            let is_required = attribute.is_required || (is_table && key_index.is_some());
            let (key, declared) = (Key::new(&attribute.name.text), attribute.declared.clone());
            ShapeColumn { key_index, ..Column { key, declared, is_required, origin, stream: name.into() }.into() }
        };
        let (mut readable, mut extensions) = (Shape::new(name, []), String::new());
        for attribute in &columns.attributes {
            match &attribute.origin {
                AttributeOrigin::Record => readable.set_column(create_column(attribute, Origin::Declared)),
                AttributeOrigin::Metadata(key) => {
                    readable.set_column(create_column(
                        attribute,
                        Origin::Computed(compile_metadata(file, key, attribute)?),
                    ));
                    extensions += &key.text;
                }
                AttributeOrigin::Computed(_) => {}
            }
            if attribute.declared.members != Members::Any {
                extensions += &format!("{:?}", attribute.declared);
            }
        }
        let is_open = readable.get_columns().iter().all(|column| column.column.is_computed());
        readable.is_open = is_open;
        let (bindings, mut all_columns) =
            ([Binding { has_metadata: true, ..Binding::new(name, readable) }], Vec::new());
        for attribute in &columns.attributes {
            let AttributeOrigin::Computed(expression) = &attribute.origin else {
                all_columns.push(bindings[0].shape.find_column(file, &attribute.name)?);
                continue;
            };
            let mut scope = Scope::new(file, functions, &bindings);
            let scalar = scope.compile_scalar(Term::from(&**expression))?;
            let is_conversion = |name: &String| TIME_CONVERSIONS.contains(&&**name) && !functions.0.contains_key(name);
            let is_from_fields = !scope.usage.has_derived_column
                && !scope.usage.binding_indices.is_empty()
                && expression.calls.iter().all(is_conversion);
            extensions += &scalar.text;
            let role = if expression.calls == ["PROCTIME"] { Role::ProcessingTime } else { Role::Plain };
            all_columns.push(ShapeColumn {
                role,
                is_from_fields,
                ..create_column(attribute, Origin::Computed(scalar.node))
            });
        }
        for key in &key_names {
            if bindings[0].shape.has_column(&key.text) || all_columns.iter().any(|it| it.get_name() == key.text) {
                continue;
            }
            // Only a stream whose fields are not declared has it.
            let declared = bindings[0].shape.find_column(file, key)?.column.declared.clone();
            let attribute = Attribute {
                name: key.clone(),
                declared,
                is_required: false,
                key: None,
                origin: AttributeOrigin::Record,
            };
            all_columns.push(create_column(&attribute, Origin::Declared));
        }

        if let Some((column, expression)) = &columns.watermark {
            settings.time.max_delay = Some(parse_max_delay(file, column, expression)?);
            settings.time_column = Some(column.clone());
        }
        let mut source = Self { is_table, ..Self::new(name, all_columns, settings) };
        source.shape.is_open = is_open;
        extensions.extend(key_names.iter().map(|key| format!("{:?} {is_table}", key.text)));
        if !extensions.is_empty() {
            source.definition = digest(&(source.definition + &extensions));
        }
        source.compile_time_column(file, functions)
    }

    /// Applies [`StreamSettings::time_column`].
    pub fn compile_time_column(mut self, file: &File<'_>, functions: &Functions) -> Compiled<Self> {
        let Some(name) = &self.settings.time_column else { return Ok(self) };
        let column = self.shape.find_column(file, name)?;
        if column.role == Role::ProcessingTime {
            return Err(refuse_processing_time(file.span(&name.at)));
        }
        let time = match &self.settings.time_format {
            None => column,
            Some(format) => {
                let function = Name { text: "PARSE_TIMESTAMP".to_owned(), at: format.at.clone() };
                let arguments =
                    vec![Expr::Identifier(build_identifier(name)), build_string_at(&format.text, &format.at)];
                let (tree, bindings) =
                    (build_call(build_identifier(&function), arguments), [Binding::new("", self.shape.clone())]);
                let node = Scope::new(file, functions, &bindings).value(Term { tree: &tree, at: &format.at })?;
                ShapeColumn::new(&format!("{} as {}", name.text, format.text), Type::Timestamp, Origin::Computed(node))
            }
        };
        self.settings.time.time = Some(build_time_query(&time.column, &file.span(&name.at))?);
        self.row_time = Some(build_row_time(&self.shape.name, Input::EpochMillis(Box::new(time.to_node())).into()));
        self.time_origin = TimeOrigin::Column(name.text.clone());
        Ok(self)
    }

    /// The fault stream of this one. A record may be a fault because it does not fit, so its columns have no types.
    pub fn to_fault_stream(&self) -> Self {
        let own = self.iter_stored_columns().map(|column| &*column.key.name).filter(|name| *name != ERROR);
        let name = format!("!{}", self.shape.name);
        let create_column = |column: &str| {
            let (key, stream) = (Key::new(column), name.as_str().into());
            Column { key, declared: Type::Any.into(), is_required: false, origin: Origin::Field, stream }.into()
        };
        let columns = if self.shape.is_open { Vec::new() } else { own.chain([ERROR]).map(create_column).collect() };
        Self::new(&name, columns, StreamSettings::default())
    }

    /// The columns that a query writes.
    pub fn iter_stored_columns(&self) -> impl Iterator<Item = &Arc<Column>> {
        self.schema.columns.iter().filter(|column| !column.is_computed())
    }

    pub fn get_time(&self) -> &TimeDefinition {
        &self.settings.time
    }
}

pub(super) fn refuse_processing_time(span: Span) -> Diagnostic {
    Diagnostic::at(&span, "processing time is not supported here, since a backlog would give other results")
        .help("use a column that has the event time, or ROWTIME")
}

fn read_record_timestamp() -> Node {
    Node::Meta(RECORD_TIMESTAMP.into())
}

/// Whether `column` is declared as `METADATA FROM 'timestamp'`.
pub(super) fn is_record_timestamp(column: &Column) -> bool {
    let node = match &column.origin {
        Origin::Computed(Node::Input(Input::Timestamp(node))) => &**node,
        Origin::Computed(node) => node,
        _ => return false,
    };
    matches!(node, Node::Meta(key) if **key == *RECORD_TIMESTAMP)
}

fn build_row_time(stream: &str, milliseconds: Node) -> ShapeColumn {
    let (key, origin) = (Key::new("ROWTIME"), Origin::Computed(milliseconds));
    let column: ShapeColumn =
        Column { key, declared: Type::Long.into(), is_required: false, origin, stream: stream.into() }.into();
    ShapeColumn { sources: vec![Arc::clone(&column.column)], ..column }
}

/// Also returns whether they are a primary key.
fn list_key_columns(file: &File<'_>, columns: &Columns, settings: &StreamSettings) -> Compiled<(Vec<Name>, bool)> {
    let marked = columns.attributes.iter().filter(|attribute| attribute.key.is_some());
    let is_table = !columns.primary_key.is_empty() || marked.clone().any(|it| it.key == Some(KeyKind::Primary));
    let names = marked.map(|attribute| &attribute.name).chain(&columns.primary_key);
    let names: Vec<_> = names.chain(settings.key_columns.iter().filter(|_| !is_table)).cloned().collect();
    refuse_repeats(file, &names, "a key")?;
    Ok((names, is_table))
}

fn compile_metadata(file: &File<'_>, key: &Name, attribute: &Attribute) -> Compiled {
    const KEYS: [&str; 4] = ["timestamp", "topic", "partition", "offset"];
    match key.text.as_str() {
        "timestamp" if attribute.declared.kind == Type::Timestamp => {
            Ok(Input::Timestamp(Box::new(read_record_timestamp())).into())
        }
        "timestamp" => Ok(read_record_timestamp()),
        known if KEYS.contains(&known) => Ok(Node::Meta(format!("kafka_{known}").into())),
        other => Err(file
            .error(&key.at, format!("the metadata {other:?} is not supported"))
            .help(format!("the keys are {}; for a header, declare `name AS META('header')`", KEYS.join(", ")))),
    }
}

fn parse_max_delay(file: &File<'_>, column: &Name, watermark: &Expression) -> Compiled<Duration> {
    let is_column = |tree: &Expr| matches!(tree, Expr::Identifier(name) if name.value == column.text);
    let delay_ms = match &watermark.tree {
        Expr::BinaryOp { left, op: BinaryOperator::Minus, right } if is_column(left) => convert_interval(right),
        tree => is_column(tree).then_some(0),
    };
    delay_ms.map(|delay_ms| Duration::from_millis(delay_ms.unsigned_abs())).ok_or_else(|| {
        let help = format!("write {} - INTERVAL '5' SECOND", column.text);
        file.error(&watermark.at, "a watermark must be its column less a fixed interval").help(help)
    })
}
