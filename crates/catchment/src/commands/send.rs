use std::path::PathBuf;

use catchment_control::Provisioner;
use clap::Args;
use serde_json::json;

use crate::app::App;
use crate::output::{counted, print};
use crate::partial_load::Requirements;
use crate::signals::Interrupt;
use crate::target::{Access, Target};
use crate::upload::{FileOptions, Upload, resolve_input_topic};

/// Send JSON Lines, a JSON array or CSV to a stream, in the stream's format: all of it, or none
#[derive(Args)]
pub struct Send {
    #[command(flatten)]
    target: Target,
    /// The stream to send to
    stream: String,
    /// The file to send [default: standard input]
    file: Option<PathBuf>,
    #[command(flatten)]
    options: FileOptions,
}

impl Send {
    pub fn run(self, app: &App<'_>) -> anyhow::Result<()> {
        let topology =
            self.target.load_partial(app, Requirements { topic_settings: true, ..Requirements::default() })?;
        let topic = resolve_input_topic(&topology, &self.stream)?;
        let broker = self.target.open(&topology, Access::Write)?;
        let provisioner = &mut Provisioner::new(&*broker, &topology);
        let mut upload = Upload::prepare(provisioner, &topology, &self.stream, self.file.as_deref(), &self.options)?;
        upload.send(&*broker, &topology, &Interrupt::listen()?)?;
        let sent = upload.summary.records;
        let text = format!("Sent {} to {}.", counted(sent, "record"), self.stream);
        print(app.json, &json!({ "stream": self.stream, "topic": topic, "sent": sent }), &text)
    }
}
