//! Puts a new node in the place of the running one, when the console asks.

use std::sync::Arc;
use std::time::Instant;

use catchment_broker::Broker;
use catchment_console::{Host, Reload};
use catchment_runtime::{Deployment, Node, StageStatus, run_blocking};
use tokio::sync::{mpsc, watch};

use super::Run;
use crate::app::App;

pub struct Reloader<'a> {
    run: &'a Run,
    broker: Arc<dyn Broker>,
    present: watch::Sender<Arc<Deployment>>,
    requests: mpsc::Receiver<Reload>,
    pub reloaded_at: Option<Instant>,
}

/// A node that is ready to start once the running one has gone.
pub struct Successor(Node, Reload);

impl<'a> Reloader<'a> {
    /// Also gives what the console needs of this process.
    pub fn new(run: &'a Run, app: &App<'_>, broker: &Arc<dyn Broker>, first: Deployment) -> (Self, Host) {
        let (present, (reloads, requests)) = (watch::Sender::new(Arc::new(first)), mpsc::channel(1));
        let (target, registry, json, build_command) =
            (run.target.clone(), app.registry.clone(), app.json, app.build_command);
        let host = Host {
            node: run.node_id(),
            broker: Arc::clone(broker),
            deployment: present.subscribe(),
            file: target.topology.clone(),
            load: Box::new(move |metrics| {
                target
                    .load(&App { registry: &registry, json, build_command }, metrics)
                    .map_err(|error| format!("{error:#}"))
            }),
            registry: app.registry.clone(),
            reloads,
        };
        (Self { run, broker: Arc::clone(broker), present, requests, reloaded_at: None }, host)
    }

    pub fn stages(&self) -> Vec<Arc<StageStatus>> {
        self.present.borrow().stages.clone()
    }

    /// Waits for a reload that can be made. One that cannot is answered, and leaves the running node alone.
    pub async fn successor(&mut self) -> Successor {
        while let Some(reload) = self.requests.recv().await {
            match self.plan(&reload).await {
                Ok(node) => {
                    tracing::info!(by = reload.by, "reloading the topology: committing completed records");
                    return Successor(node, reload);
                }
                Err(error) => _ = reload.done.send(Err(format!("{error:#}"))),
            }
        }
        std::future::pending().await
    }

    async fn plan(&self, reload: &Reload) -> anyhow::Result<Node> {
        anyhow::ensure!(!self.run.drain, "a node that runs with --drain keeps its topology to the end");
        let options = self.run.node_options(&reload.topology, &reload.metrics)?;
        let (broker, topology) = (Arc::clone(&self.broker), Arc::clone(&reload.topology));
        run_blocking(move || {
            // At a start the stages wait out an outage of the schema registry. Here the old ones keep running instead.
            let mut stages = topology.stages.iter().filter(|stage| options.runs_stage(stage));
            stages.try_for_each(|stage| stage.pipeline.get_formats().bind_outputs())?;
            Ok(Node::plan(&broker, &topology, &options)?)
        })
        .await
    }

    pub async fn start(&mut self, Successor(node, reload): Successor) -> anyhow::Result<Node> {
        let (mut node, Reload { topology, metrics, done, .. }) = (node.bind()?, reload);
        node.start().await?;
        self.present.send_replace(Arc::new(Deployment {
            topology,
            stages: node.stages(),
            metrics,
            warnings: node.get_warnings(),
        }));
        self.reloaded_at = Some(Instant::now());
        _ = done.send(Ok(()));
        Ok(node)
    }
}
