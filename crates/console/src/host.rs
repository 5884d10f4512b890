//! The console's interface to the process that embeds it.

use std::path::PathBuf;
use std::sync::Arc;

use catchment_broker::{Broker, Error};
use catchment_control::{ControlTopic, Provisioner};
use catchment_plan::LogicalPlan;
use catchment_runtime::Deployment;
use catchment_triage::{Triage, open_state_topic};
use prometheus::Registry;
use tokio::sync::{mpsc, oneshot, watch};

/// Loads the topology from its file, and registers its processors' metrics in the registry.
pub type Loader = Box<dyn Fn(&Registry) -> Result<LogicalPlan, String> + Send + Sync>;

pub struct Host {
    pub node: String,
    pub broker: Arc<dyn Broker>,
    pub deployment: watch::Receiver<Arc<Deployment>>,
    pub file: PathBuf,
    pub load: Loader,
    /// The processors that the file may use.
    pub registry: catchment_processors::Registry,
    pub reloads: mpsc::Sender<Reload>,
}

/// A request to run another version of the topology.
pub struct Reload {
    pub topology: Arc<LogicalPlan>,
    pub metrics: Registry,
    pub by: String,
    /// After an `Err`, the old version still runs.
    pub done: oneshot::Sender<Result<(), String>>,
}

impl Host {
    pub(crate) fn get_deployment(&self) -> Arc<Deployment> {
        Arc::clone(&self.deployment.borrow())
    }

    /// Blocks on the broker.
    pub(crate) fn open_control_topic(&self) -> catchment_broker::Result<ControlTopic<'_>> {
        let (broker, deployment) = (&*self.broker, self.get_deployment());
        if let Some(dead_letters) = deployment.topology.get_dead_letters() {
            return open_state_topic(broker, dead_letters);
        }
        let name = deployment.topology.control_topic();
        Ok(ControlTopic { broker, topic: broker.describe_topic(&name)?.ok_or_else(|| Error::topic_deleted(&name))? })
    }

    /// [`Self::open_control_topic`], which first creates the state topic of a dead-letter topic if it is missing.
    pub(crate) fn open_writable_control_topic(&self) -> catchment_broker::Result<ControlTopic<'_>> {
        let (broker, deployment) = (&*self.broker, self.get_deployment());
        if deployment.topology.get_dead_letters().is_none() {
            return self.open_control_topic();
        }
        Ok(ControlTopic { broker, topic: Provisioner::new(broker, &deployment.topology).ensure_control_topic()?.topic })
    }

    /// Runs an `operation` that only reads on the running topology's faults. Blocks on the broker.
    pub(crate) fn with_triage<T>(&self, operation: impl FnOnce(&Triage<'_>) -> T) -> catchment_broker::Result<T> {
        let topology = Arc::clone(&self.get_deployment().topology);
        Ok(operation(&Triage { topology: &topology, control: self.open_control_topic()?, by: "" }))
    }

    /// Fails unless the file can be read again.
    pub(crate) fn check_file(&self) -> Result<(), String> {
        // A pipe has already been consumed, and opening it would block until it has a writer.
        if !self.file.is_file() {
            return Err(format!("cannot read {} again: it is missing, or is not a regular file", self.file.display()));
        }
        Ok(())
    }

    /// Reads the file again, which blocks. Fails if the topology's name, namespace or cluster has changed.
    pub(crate) fn load_topology(&self, metrics: &Registry) -> Result<LogicalPlan, String> {
        // The plan of a dead-letter topic has no file.
        if self.get_deployment().topology.get_dead_letters().is_none() {
            self.check_file()?;
        }
        let (old, new) = (&self.get_deployment().topology, (self.load)(metrics)?);
        let get_cluster = |plan: &LogicalPlan| plan.kafka.clone().map(|kafka| (kafka.brokers, kafka.properties));
        if (&old.name, &old.namespace, get_cluster(old)) != (&new.name, &new.namespace, get_cluster(&new)) {
            return Err("the topology's name or its `kafka` section has changed, which requires a restart".to_owned());
        }
        Ok(new)
    }
}
