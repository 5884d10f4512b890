//! The input of [`compile`](crate::compile): typed, unvalidated definitions with source spans.
//!
//! An optional field that is `None` takes its default.

use std::collections::BTreeMap;
use std::num::{NonZeroU16, NonZeroU32};
use std::sync::Arc;
use std::time::Duration;

use catchment_config::{Diagnostic, Diagnostics, Later, Node, Span, Spanned, Text};
use catchment_envelope::Columns;
use catchment_formats::{Derivation, FormatDefinition};
use catchment_processors::stateful::TimeDefinition;
use catchment_processors::{CacheResource, MappingText, RateLimitResource, Registry, StepList, Tombstones};
use catchment_registry::RegistryKeys;

use crate::breaker::Window;
use crate::settings::{FaultPayload, OnError, Order, Role, Semantics, Start};
use crate::time::Time;

/// A topology as a front end has parsed it.
#[derive(Clone)]
pub struct PlanDefinition {
    pub name: Text,
    /// `None` selects the embedded log.
    pub kafka: Option<KafkaDefinition>,
    pub schema_registry: RegistryKeys,
    pub streams: Vec<StreamDefinition>,
    /// One for each stream that SQL queries write.
    pub derivations: Vec<Arc<Derivation>>,
    /// Stages and collectors, in source order.
    pub stages: Vec<StageDefinition>,
    pub resources: Resources,
    /// For each stage that has none of its own.
    pub fault_retention: Option<Spanned<Duration>>,
    /// Registers the processors that only this front end uses.
    pub extend_registry: fn(Registry) -> Registry,
    /// See [`LogicalPlan::tests`](crate::LogicalPlan::tests).
    pub tests: Option<Node>,
    /// See [`LogicalPlan::document`](crate::LogicalPlan::document).
    pub document: Node,
    /// The errors from which the front end recovered. `compile` reports them together with its own.
    pub errors: Diagnostics,
}

/// What steps refer to by label.
#[derive(Clone, Default)]
pub struct Resources {
    pub processors: StepList,
    pub rate_limits: Arc<[Later<RateLimitResource>]>,
    pub caches: Arc<[Later<CacheResource>]>,
    pub tables: Vec<TableDefinition>,
}

#[derive(Clone)]
pub struct TableDefinition {
    pub name: Text,
    pub origin: TableOrigin,
    /// `None` takes each record's key.
    pub key: Option<MappingText>,
    /// The row to store. `None` takes each record's value.
    pub row: Option<MappingText>,
    pub history: Option<Duration>,
    pub max_bytes: Option<usize>,
    /// See [`StageDefinition::revision_input`].
    pub revision_input: Node,
}

#[derive(Clone)]
pub enum TableOrigin {
    /// A path, relative to the topology file.
    File(Text),
    Stream(Text),
}

#[derive(Clone)]
pub struct KafkaDefinition {
    pub span: Span,
    /// A parse error here, such as an unset variable, is reported only if the brokers are not overridden.
    pub brokers: Option<Result<Vec<Text>, Diagnostic>>,
    /// librdkafka properties. A parse error in a value is reported only if its property may be set.
    pub properties: Vec<(Text, Node)>,
    pub create_topics: Option<bool>,
    pub prefix: Option<Text>,
}

#[derive(Clone)]
pub struct StreamDefinition {
    pub name: Text,
    pub topic: Option<Text>,
    pub partitions: Option<Spanned<NonZeroU32>>,
    pub replicas: Option<NonZeroU16>,
    pub config: BTreeMap<String, String>,
    pub on_error: Option<OnError>,
    pub semantics: Option<Semantics>,
    pub format: FormatDefinition,
    pub time: TimeDefinition,
}

impl StreamDefinition {
    /// A stream with default settings.
    pub fn new(name: Text) -> Self {
        Self {
            name,
            topic: None,
            partitions: None,
            replicas: None,
            config: BTreeMap::new(),
            on_error: None,
            semantics: None,
            format: FormatDefinition::default(),
            time: TimeDefinition::default(),
        }
    }

    pub(crate) fn get_topic(&self) -> &Text {
        self.topic.as_ref().unwrap_or(&self.name)
    }

    /// Whether it gives a setting with which its topic is created.
    pub(crate) fn has_topic_settings(&self) -> bool {
        self.partitions.is_some() || self.replicas.is_some() || !self.config.is_empty()
    }
}

/// A stage or a collector.
#[derive(Clone)]
pub struct StageDefinition {
    pub name: Text,
    pub id: Option<Text>,
    /// The names of the input streams. Empty if the stage has a `source`.
    pub inputs: Vec<Text>,
    /// The patterns of further input topics.
    pub input_patterns: Vec<Text>,
    /// For this stage alone, each takes the place of the event time of the stream that it names.
    pub event_times: BTreeMap<String, TimeDefinition>,
    pub source: Option<SourceDefinition>,
    pub body: StageBody,
    pub on_error: Option<OnError>,
    pub start: Option<Spanned<Start>>,
    pub end: Option<Spanned<Time>>,
    pub workers: Option<Spanned<NonZeroU16>>,
    pub fault_payload: Option<Spanned<FaultPayload>>,
    pub fault_retention: Option<Spanned<Duration>>,
    /// Whether it has no route because the file leaves `to` out, which may be a mistake.
    pub is_to_omitted: bool,
    pub retry_delays: Option<Spanned<Vec<Duration>>>,
    pub order: Option<Spanned<Order>>,
    pub breaker: Option<BreakerDefinition>,
    /// The CPU time allowed for each record.
    pub cpu_limit: Option<Spanned<Duration>>,
    /// The tree from which [`Stage::revision`](crate::Stage::revision) is hashed. Stored faults carry that hash, so a
    /// front end must give the same tree for the same source in every release.
    pub revision_input: Node,
}

impl StageDefinition {
    /// A stage with no inputs and default settings.
    pub fn new(name: Text, body: StageBody, revision_input: Node) -> Self {
        Self {
            name,
            id: None,
            inputs: Vec::new(),
            input_patterns: Vec::new(),
            event_times: BTreeMap::new(),
            source: None,
            body,
            on_error: None,
            start: None,
            end: None,
            workers: None,
            fault_payload: None,
            fault_retention: None,
            is_to_omitted: false,
            retry_delays: None,
            order: None,
            breaker: None,
            cpu_limit: None,
            revision_input,
        }
    }

    pub(crate) fn id(&self) -> &Text {
        self.id.as_ref().unwrap_or(&self.name)
    }

    pub(crate) fn role(&self) -> Role {
        match self.body {
            StageBody::Processors { .. } => Role::Stage,
            StageBody::Collector { .. } => Role::Collector,
            StageBody::Table(_) => Role::Table,
            StageBody::Invalid(role) => role,
        }
    }

    pub(crate) fn routes(&self) -> &[RouteDefinition] {
        match &self.body {
            StageBody::Processors { routes, .. } => routes,
            StageBody::Collector { route, .. } => std::slice::from_ref(route),
            StageBody::Table(_) | StageBody::Invalid(_) => &[],
        }
    }

    /// The streams of the routes that are not computed.
    pub(crate) fn iter_constant_outputs(&self) -> impl Iterator<Item = &Text> {
        self.routes().iter().filter(|route| route.allow.is_none()).map(|route| &route.stream)
    }

    /// Whether it has an `aggregate` or a `join`.
    pub(crate) fn has_operator(&self) -> bool {
        matches!(&self.body, StageBody::Processors { steps, .. } if steps.has_operator())
    }
}

#[derive(Clone)]
pub enum StageBody {
    /// `routes` is empty in a stage that writes no stream.
    Processors { steps: StepList, routes: Vec<RouteDefinition>, tombstones: Option<Tombstones> },
    /// `route` is [unconditional](RouteDefinition::unconditional).
    Collector { columns: Columns, route: RouteDefinition, dead_letters: Option<DeadLetterDefinition> },
    /// The stage that [`compile`](crate::compile) adds for the table with this index in [`Resources::tables`].
    Table(usize),
    /// The stage has an error in [`PlanDefinition::errors`]. Its name stays defined, so that references to its fault
    /// stream cause no further errors.
    Invalid(Role),
}

/// Lets a collector read other tools' dead-letter topics.
#[derive(Clone)]
pub struct DeadLetterDefinition {
    pub convention: Option<MappingText>,
}

#[derive(Clone)]
pub struct RouteDefinition {
    /// `None` matches every record.
    pub check: Option<MappingText>,
    /// The name of the output stream, or a template for it if `allow` is set.
    pub stream: Text,
    /// The pattern that a computed stream name must match.
    pub allow: Option<Text>,
    /// Present only with `allow`.
    pub create: Option<Box<TemplateDefinition>>,
    /// Whether a record that takes it also tries the later routes.
    pub continues: bool,
}

/// The unvalidated form of [`TopicTemplate`](crate::TopicTemplate).
#[derive(Clone)]
pub struct TemplateDefinition {
    pub partitions: Option<Spanned<NonZeroU32>>,
    pub replicas: Option<NonZeroU16>,
    pub config: BTreeMap<String, String>,
    pub max_topics: Option<Spanned<NonZeroU32>>,
}

impl RouteDefinition {
    /// A route that writes every record to `stream`.
    pub fn unconditional(stream: Text) -> Self {
        Self { check: None, stream, allow: None, create: None, continues: false }
    }
}

#[derive(Clone)]
pub enum BreakerDefinition {
    Enabled(Spanned<bool>),
    FaultRatio { max_ratio: Spanned<f64>, window: Option<Window> },
}

#[derive(Clone)]
pub enum SourceDefinition {
    Http(ListenerDefinition),
    Generate(GeneratorDefinition),
}

/// The unvalidated form of [`Listener`](crate::Listener).
#[derive(Clone)]
pub struct ListenerDefinition {
    pub listen: Text,
    pub path: Option<Text>,
    pub verbs: Option<Vec<Text>>,
    pub headers: Vec<Text>,
    pub content_type: Option<Text>,
    pub max_body_bytes: Option<Spanned<NonZeroU32>>,
    pub max_in_flight: Option<NonZeroU16>,
    pub max_connections: Option<NonZeroU16>,
    pub timeout: Option<Spanned<Duration>>,
}

/// The unvalidated form of [`Generator`](crate::Generator).
#[derive(Clone)]
pub struct GeneratorDefinition {
    pub mapping: MappingText,
    pub count: Option<Spanned<u32>>,
    pub interval: Option<Duration>,
}
