//! `console`, which serves the console without a node.

use std::path::PathBuf;
use std::sync::Arc;

use catchment_console::Host;
use catchment_runtime::Deployment;
use clap::Args;
use tokio::sync::{mpsc, watch};

use super::run::ServerOptions;
use crate::app::App;
use crate::signals::Interrupt;
use crate::target::{ConnectionOptions, DeadLetterOptions, host, parse_topic};

/// Serve the console for another tool's dead-letter topic. For a topology, `run` serves it
#[derive(Args)]
#[command(mut_arg("topic", |argument| argument.required(true)))]
pub struct Console {
    /// Replay to this topic, instead of each record's original topic
    #[arg(long, value_name = "TOPIC", value_parser = parse_topic)]
    to: Option<String>,
    #[command(flatten)]
    connection: ConnectionOptions,
    #[command(flatten)]
    server: ServerOptions,
    #[command(flatten)]
    dead_letters: DeadLetterOptions,
}

impl Console {
    pub fn run(self, app: &App<'_>) -> anyhow::Result<()> {
        let (token, listener) = (self.server.token()?, self.server.bind()?);
        let (plan, broker) = self.dead_letters.open(app, &self.connection, self.to.as_deref())?;
        let (_sender, deployment) = watch::channel(Arc::new(Deployment::without_stages(Arc::new(plan.clone()))?));
        // The receiver is dropped, so a reload fails.
        let (reloads, load) = (mpsc::channel(1).0, Box::new(move |_: &prometheus::Registry| Ok(plan.clone())));
        let host = Host {
            node: host(),
            broker,
            deployment,
            file: PathBuf::new(),
            load,
            registry: app.registry.clone(),
            reloads,
        };

        let mut interrupt = Interrupt::listen()?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let result = runtime.block_on(async {
            tracing::info!("listening on http://{}", listener.local_addr()?);
            tokio::select! {
                result = catchment_console::serve(tokio::net::TcpListener::from_std(listener)?, token, host) => result,
                () = interrupt.comes() => Ok(()),
            }
        });
        // A replay that is cut short has committed whole transactions only.
        runtime.shutdown_background();
        Ok(result?)
    }
}
