//! Loads a topology for a command that runs none of its steps, without the variables and files of the application.

use std::sync::Arc;

use catchment_broker::Broker;
pub use catchment_loader::Requirements;
use catchment_plan::{LoadOptions, LogicalPlan, Stream};

use crate::app::App;
use crate::target::{Access, Target};

impl Target {
    /// Like [`Self::load_offline`], but the steps of the plan cannot run.
    pub fn load_partial_offline(&self, app: &App<'_>, requirements: Requirements) -> anyhow::Result<LogicalPlan> {
        self.compile_partial(app, requirements, true)
    }

    /// Like [`Self::load`], but the steps of the plan cannot run. A schema registry that lacks a variable or a file is
    /// an error only once a schema is needed.
    pub fn load_partial(&self, app: &App<'_>, requirements: Requirements) -> anyhow::Result<LogicalPlan> {
        let mut topology = self.compile_partial(app, requirements, self.names_log())?;
        let is_embedded = self.is_embedded(&topology);
        topology.kafka.iter_mut().for_each(|kafka| kafka.create_topics |= is_embedded);
        match self.connect_registry(&topology) {
            Err(error) if self.names_registry() => return Err(error.into()),
            Err(error) => topology.schema_cache.set_unavailable(format!("the schema registry: {}", error.message)),
            Ok(()) => {}
        }
        Ok(topology)
    }

    /// Opens the log of `topology`, which is from [`Self::load_partial`], for a command that may create the control
    /// topic or a replay topic.
    ///
    /// Creating a replay topic also creates the stage's missing inputs. The settings of a declared topic are required
    /// only if it is one of these and does not exist, and then the topology is loaded again with them.
    pub fn open_partial(
        &self,
        app: &App<'_>,
        topology: LogicalPlan,
        requirements: Requirements,
    ) -> anyhow::Result<(LogicalPlan, Arc<dyn Broker>)> {
        let broker = self.open(&topology, Access::Read)?;
        let may_be_created = |Stream { topic, .. }: &Stream| {
            *topic == topology.control_topic()
                || topology.stages.iter().any(|stage| {
                    *topic == stage.replay_topic() || stage.inputs.iter().any(|input| input.topic == *topic)
                })
        };
        let has_settings = |it: &Stream| it.partitions.is_some() || it.replicas.is_some() || !it.config.is_empty();
        let mut streams = topology.streams.iter().filter(|stream| has_settings(stream) && may_be_created(stream));
        if !requirements.topic_settings
            && streams.any(|stream| matches!(broker.describe_topic(&stream.topic), Ok(None)))
        {
            return Ok((self.load_partial(app, Requirements { topic_settings: true, ..requirements })?, broker));
        }
        Ok((topology, broker))
    }

    fn compile_partial(
        &self,
        app: &App<'_>,
        requirements: Requirements,
        brokers_overridden: bool,
    ) -> anyhow::Result<LogicalPlan> {
        let (environment, metrics) = (&|name: &str| std::env::var(name).ok(), &prometheus::Registry::new());
        let definition = catchment_loader::read_partial_definition(&self.topology, environment, requirements)?;
        let options = LoadOptions { environment, registry: app.registry, metrics, brokers_overridden };
        Ok(catchment_plan::compile(definition, &self.topology, &options)?)
    }
}
