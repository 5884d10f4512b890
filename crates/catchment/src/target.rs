//! The topology that a command is about, and the log that it runs on.

mod dead_letters;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, bail};
use catchment_broker::{Broker, Error};
use catchment_broker_kafka::Kafka;
use catchment_broker_sqlite::{Embedded, EmbeddedRegistry};
use catchment_config::Diagnostic;
use catchment_control::ControlTopic;
use catchment_loader::AdHocQuery;
use catchment_plan::{LoadOptions, LogicalPlan, PlanDefinition};
use clap::Args;
use clap::builder::NonEmptyStringValueParser;

use crate::app::App;
pub use dead_letters::{DeadLetterOptions, parse_topic};

#[derive(Args, Clone)]
pub struct Target {
    /// The topology file
    pub topology: PathBuf,
    #[command(flatten)]
    connection: ConnectionOptions,
}

#[derive(Args, Clone)]
pub struct ConnectionOptions {
    /// Use the Kafka cluster at these addresses, whatever the file says
    #[arg(long, value_name = "HOSTS", conflicts_with = "data", value_parser = NonEmptyStringValueParser::new())]
    brokers: Option<String>,
    /// Use the embedded log in this directory, whatever the file says [default without Kafka: .catchment/NAME]
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    /// Use the schema registry at this URL, whatever the file says
    #[arg(long, value_name = "URL", value_parser = NonEmptyStringValueParser::new())]
    registry: Option<String>,
}

/// What a command may do to the embedded log.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    /// It must exist.
    Read,
    /// It is made if it is missing.
    Write,
    /// It is emptied first.
    Fresh,
}

impl Target {
    pub fn new(topology: PathBuf, connection: ConnectionOptions) -> Self {
        Self { topology, connection }
    }

    /// Parses `sql` against the topology at `path`, if there is one, and compiles both for a command that only reads.
    pub fn load_query(
        &self,
        app: &App<'_>,
        path: Option<&Path>,
        sql: &str,
    ) -> anyhow::Result<(AdHocQuery, LogicalPlan)> {
        let query = catchment_loader::read_query(path, sql, &get_variable)?;
        let topology = self.compile(app, query.definition.clone(), &prometheus::Registry::new(), self.names_log())?;
        self.connect_registry(&topology)?;
        Ok((query, topology))
    }

    /// Loads the topology for a command that will open its log. Its processors' metrics go into `metrics`.
    pub fn load(&self, app: &App<'_>, metrics: &prometheus::Registry) -> anyhow::Result<LogicalPlan> {
        let mut topology = self.load_with(app, metrics, self.names_log(), |_| ())?;
        // Nobody else can make a topic in the embedded log.
        topology.kafka.iter_mut().for_each(|kafka| kafka.create_topics |= self.connection.data.is_some());
        self.connect_registry(&topology)?;
        Ok(topology)
    }

    /// Chooses the schema registry, and sends it no request. Without one, a command fails only if it needs a schema.
    pub fn connect_registry(&self, topology: &LogicalPlan) -> Result<(), Diagnostic> {
        if topology.formats.is_empty() { Ok(()) } else { self.select_registry(topology).map(drop) }
    }

    /// Returns whether there is a schema registry.
    fn select_registry(&self, topology: &LogicalPlan) -> Result<bool, Diagnostic> {
        // With `--data` in place of the file's cluster, schemas must not be registered in that cluster's registry.
        let has_url =
            topology.schema_registry.has_url() && (topology.kafka.is_none() || self.connection.data.is_none());
        if has_url || self.connection.registry.is_some() {
            let directory = self.topology.parent().unwrap_or(Path::new(""));
            topology
                .schema_cache
                .connect(topology.schema_registry.connect(self.connection.registry.as_deref(), directory)?);
        } else if self.is_embedded(topology) {
            topology.schema_cache.connect(Arc::new(EmbeddedRegistry::open(&self.get_data_directory(topology))));
        }
        Ok(topology.schema_cache.get_registry().is_ok())
    }

    pub fn get_data_directory(&self, topology: &LogicalPlan) -> PathBuf {
        self.connection.data.clone().unwrap_or_else(|| Path::new(".catchment").join(&topology.name))
    }

    /// Loads the topology for a command that has no need of its brokers.
    pub fn load_offline(&self, app: &App<'_>) -> anyhow::Result<LogicalPlan> {
        self.load_edited(app, |_| ())
    }

    /// Like [`Self::load_offline`], after `edit` has changed the definition.
    pub fn load_edited(&self, app: &App<'_>, edit: impl FnOnce(&mut PlanDefinition)) -> anyhow::Result<LogicalPlan> {
        self.load_with(app, &prometheus::Registry::new(), true, edit)
    }

    fn load_with(
        &self,
        app: &App<'_>,
        metrics: &prometheus::Registry,
        brokers_overridden: bool,
        edit: impl FnOnce(&mut PlanDefinition),
    ) -> anyhow::Result<LogicalPlan> {
        let mut definition = catchment_loader::read_definition(&self.topology, &get_variable)?;
        edit(&mut definition);
        self.compile(app, definition, metrics, brokers_overridden)
    }

    fn compile(
        &self,
        app: &App<'_>,
        definition: PlanDefinition,
        metrics: &prometheus::Registry,
        brokers_overridden: bool,
    ) -> anyhow::Result<LogicalPlan> {
        let options = LoadOptions { environment: &get_variable, registry: app.registry, metrics, brokers_overridden };
        Ok(catchment_plan::compile(definition, &self.topology, &options)?)
    }

    fn brokers<'a>(&'a self, topology: &'a LogicalPlan) -> Option<&'a str> {
        let in_file = || topology.kafka.as_ref()?.brokers.as_deref();
        self.connection.brokers.as_deref().or_else(in_file).filter(|_| self.connection.data.is_none())
    }

    /// Whether `--brokers` or `--data` is given.
    pub fn names_log(&self) -> bool {
        self.connection.brokers.is_some() || self.connection.data.is_some()
    }

    /// Whether `--registry` is given.
    pub fn names_registry(&self) -> bool {
        self.connection.registry.is_some()
    }

    pub fn is_embedded(&self, topology: &LogicalPlan) -> bool {
        self.brokers(topology).is_none()
    }

    /// Opens the log, and says which it is.
    pub fn open(&self, topology: &LogicalPlan, access: Access) -> anyhow::Result<Arc<dyn Broker>> {
        let broker: Arc<dyn Broker> = match self.brokers(topology) {
            Some(_) if access == Access::Fresh => {
                let refusal = Diagnostic::new("--fresh empties only the embedded log, and this topology is on Kafka");
                bail!(refusal.help("to start again on Kafka, give the topology and its streams new names"))
            }
            Some(brokers) => {
                let properties = topology.kafka.as_ref().map_or_else(BTreeMap::new, |kafka| kafka.properties.clone());
                let kafka =
                    Kafka::new(brokers, &properties, &topology.reader_group()).map_err(|error| match error {
                        Error::Fatal(mistake) => anyhow::Error::from(Diagnostic::new(mistake)),
                        other => other.into(),
                    })?;
                Arc::new(kafka)
            }
            None => {
                let directory = self.get_data_directory(topology);
                if access == Access::Read && !Embedded::exists(&directory) {
                    bail!(
                        "there is no embedded log in {}; run the topology first, or give --data or --brokers",
                        directory.display()
                    );
                }
                Arc::new(Embedded::open(&directory, access == Access::Fresh)?)
            }
        };
        tracing::info!("using {}", broker.location());
        Ok(broker)
    }
}

fn get_variable(name: &str) -> Option<String> {
    std::env::var(name).ok()
}

pub fn host() -> String {
    gethostname::gethostname().to_string_lossy().into_owned()
}

/// Who is running the command, for the record.
pub fn caller() -> String {
    format!("{}@{}", std::env::var("USER").unwrap_or_else(|_| "unknown".to_owned()), host())
}

/// The control topic of a topology that has run before.
pub fn existing_control<'a>(broker: &'a dyn Broker, topology: &LogicalPlan) -> anyhow::Result<ControlTopic<'a>> {
    let missing = || format!("topology \"{}\" has not run on {}", topology.name, broker.location());
    Ok(ControlTopic { broker, topic: broker.describe_topic(&topology.control_topic())?.with_context(missing)? })
}
