mod limits;
mod progress;
mod reload;
mod server;
mod summary;

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::anyhow;
use bytesize::ByteSize;
use catchment_config::Diagnostic;
use catchment_control::Provisioner;
use catchment_plan::LogicalPlan;
use catchment_runtime::{Deployment, Node, NodeOptions, ScalingOptions, StateOptions};
use clap::Args;

use crate::app::App;
use crate::exit::Reported;
use crate::output::{counted, print};
use crate::signals::Interrupt;
use crate::target::{Access, Target, host};
use crate::upload::{FileOptions, Upload, resolve_input_topic};
pub(super) use limits::parse_memory;
use reload::Reloader;
pub(super) use server::ServerOptions;
use summary::Summary;

/// Run a topology until it is told to stop or, with --drain, until its input has settled
#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    target: Target,
    /// Send a file to a stream first, unless one with the same bytes has been sent to it before
    #[arg(long, value_name = "STREAM=FILE", value_parser = stream_and_file)]
    input: Vec<(String, PathBuf)>,
    #[command(flatten)]
    file_options: FileOptions,
    /// End when all present input has settled in every stage
    #[arg(long)]
    drain: bool,
    /// How long --drain waits out an outage before it fails
    #[arg(long = "patience", value_name = "SECONDS", default_value_t = 90, requires = "drain")]
    outage_timeout_seconds: u64,
    /// With --drain, also close the windows that are still open, as a long idleness would
    #[arg(long, requires = "drain")]
    close_windows: bool,
    /// Empty the embedded log first
    #[arg(long)]
    fresh: bool,
    /// Run only these stages and collectors here
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    stages: Vec<String>,
    /// Workers for each stage, whatever the file says
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    workers: Option<u16>,
    /// The cores that backlogged stages may fill, whatever else the machine runs [default: those that are idle]
    #[arg(long, value_name = "N", env = "CATCHMENT_CORES")]
    cores: Option<NonZeroUsize>,
    /// The budget for fetched, in-flight and unsent records, such as 1GiB
    #[arg(long, value_name = "SIZE", env = "CATCHMENT_MEMORY", default_value = "256MiB", value_parser = parse_memory)]
    memory: ByteSize,
    /// The directory of the local stores [default: .catchment/NAME/state, or `state` in that of --data]
    #[arg(long, value_name = "DIR", env = "CATCHMENT_STATE_DIR")]
    state_dir: Option<PathBuf>,
    /// The budget for the state of all stages, beyond which it is read from disk
    #[arg(long, value_name = "SIZE", env = "CATCHMENT_STATE_MEMORY", default_value = "256MiB", value_parser = parse_memory)]
    state_memory: ByteSize,
    /// This node's name in the cluster [default: the host's name]
    #[arg(long, value_name = "ID", env = "CATCHMENT_NODE_ID", value_parser = node_id)]
    node_id: Option<String>,
    #[command(flatten)]
    server: ServerOptions,
}

fn stream_and_file(text: &str) -> Result<(String, PathBuf), &'static str> {
    let (stream, file) = text.split_once('=').ok_or("name the stream too, as in flights.raw=flights.jsonl")?;
    Ok((stream.to_owned(), file.into()))
}

fn node_id(text: &str) -> Result<String, &'static str> {
    let plain = (1..=128).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_graphic());
    plain.then(|| text.to_owned()).ok_or("use 1 to 128 ASCII letters, digits and punctuation")
}

impl Run {
    pub fn run(self, app: &App<'_>) -> anyhow::Result<()> {
        let (started_at, metrics) = (Instant::now(), prometheus::Registry::new());
        let topology = Arc::new(self.target.load(app, &metrics)?);
        let options = self.node_options(&topology, &metrics)?;
        self.input.iter().try_for_each(|(stream, _)| resolve_input_topic(&topology, stream).map(drop))?;
        let (token, listener) = (self.server.token()?, self.server.bind()?);
        let broker = self.target.open(&topology, if self.fresh { Access::Fresh } else { Access::Write })?;
        #[cfg(feature = "fault-injection")]
        let broker = crate::fault_injection::decorate_broker(broker);

        let mut provisioner = Provisioner::new(&*broker, &topology);
        let prepare = |(stream, file): &(String, PathBuf)| {
            Upload::prepare(&mut provisioner, &topology, stream, Some(file), &self.file_options)
        };
        let uploads = self.input.iter().map(prepare).collect::<anyhow::Result<Vec<_>>>()?;
        // Where each stage starts is settled before the files go in, so that `start: latest` does not pass over them.
        let node = Node::prepare(&broker, &topology, &options)?;
        let interrupt = Interrupt::listen()?;
        let notes = self.send_inputs(uploads, &mut provisioner, &interrupt)?;

        let deployment = Deployment {
            topology: Arc::clone(&topology),
            stages: node.stages(),
            metrics,
            warnings: node.get_warnings(),
        };
        let (mut reloader, console) = Reloader::new(&self, app, &broker, deployment);
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let result = runtime.block_on(async {
            tracing::info!("listening on http://{}", listener.local_addr()?);
            tokio::spawn(catchment_console::serve(tokio::net::TcpListener::from_std(listener)?, token, console));
            self.supervise(node, &mut reloader, interrupt).await
        });
        // A request to an unreachable broker may still be waiting for its timeout.
        runtime.shutdown_background();

        let (stages, started_at) = (reloader.stages(), reloader.reloaded_at.unwrap_or(started_at));
        let mut summary = Summary::new(&topology, broker.location(), started_at.elapsed(), &stages, notes);
        if self.drain && result.is_ok() {
            summary.explain_idleness(&*broker, &stages, self.target.is_embedded(&topology));
        }
        let printed = print(app.json, &summary, &summary.to_string());
        result?;
        if summary.has_stopped_stage() || (self.drain && summary.has_paused_stage()) {
            Err(Reported.into())
        } else {
            printed
        }
    }

    fn node_id(&self) -> String {
        self.node_id.clone().unwrap_or_else(host)
    }

    fn node_options(&self, topology: &LogicalPlan, metrics: &prometheus::Registry) -> Result<NodeOptions, Diagnostic> {
        self.stages.iter().try_for_each(|name| topology.stage(name).map(drop))?;
        let mut options = NodeOptions {
            id: self.node_id(),
            stages: self.stages.clone(),
            workers: self.workers.map(usize::from),
            memory_bytes: self.memory.as_u64() as usize,
            scaling: ScalingOptions { max_extra_workers: 0, reserved_cores: self.cores },
            state: StateOptions {
                directory: self
                    .state_dir
                    .clone()
                    .unwrap_or_else(|| self.target.get_data_directory(topology).join("state")),
                memory_bytes: self.state_memory.as_u64() as usize,
            },
            has_stable_id: self.node_id.is_some(),
            metrics: metrics.clone(),
        };
        let is_embedded = self.target.is_embedded(topology);
        let spare_worker_count = limits::raise_file_limit(options.count_workers(topology), is_embedded)?;
        // The embedded log divides partitions among a fixed number of members.
        options.scaling.max_extra_workers = if is_embedded { 0 } else { spare_worker_count };
        Ok(options)
    }

    /// Sends each file that is new, and gives a note for each that is not.
    fn send_inputs(
        &self,
        uploads: Vec<Upload>,
        provisioner: &mut Provisioner<'_>,
        interrupt: &Interrupt,
    ) -> anyhow::Result<Vec<String>> {
        let mut notes = Vec::new();
        for (mut upload, (stream, file)) in uploads.into_iter().zip(&self.input) {
            if upload.send_once(&provisioner.ensure_control_topic()?, interrupt)? {
                tracing::info!(
                    "sent {} from {} to {stream}",
                    counted(upload.summary.records, "record"),
                    file.display()
                );
            } else {
                notes.push(format!("{} was sent to {stream} before, so it was not sent again.", file.display()));
            }
        }
        Ok(notes)
    }

    /// Runs the node, and then each that a reload puts in its place.
    async fn supervise(
        &self,
        mut node: Node,
        reloader: &mut Reloader<'_>,
        mut interrupt: Interrupt,
    ) -> anyhow::Result<()> {
        node.start().await?;
        let result = loop {
            let stages = node.stages();
            let successor = tokio::select! {
                drained = node.drain(self.close_windows, Duration::from_secs(self.outage_timeout_seconds)), if self.drain => break drained.map_err(Into::into),
                () = interrupt.comes() => {
                    tracing::info!("stopping: committing completed records");
                    break if self.drain { Err(anyhow!("interrupted before all input had settled; run again to go on")) } else { Ok(()) };
                }
                failure = node.wait_for_failure() => break Err(failure.into()),
                successor = reloader.successor() => successor,
                never = progress::show(&stages) => match never {},
            };
            node.shut_down().await;
            node = reloader.start(successor).await?;
        };
        node.shut_down().await;
        result
    }
}
