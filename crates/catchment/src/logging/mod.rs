//! Logs on standard error, as text or JSON.

mod masking;
mod repeats;

use std::borrow::Cow;
use std::io::{self, IsTerminal, Write};
use std::sync::LazyLock;

use clap::{Args, ValueEnum};
use indicatif::MultiProgress;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::Layer;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;

use masking::{MaskedFields, mask_json_line};
use repeats::Repeats;

/// The progress bars, which make way for each log line.
pub static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

#[derive(Args)]
#[command(next_help_heading = "Output")]
pub struct LogOptions {
    /// How logs are written
    #[arg(long, global = true, env = "CATCHMENT_LOG_FORMAT", value_name = "FORMAT", default_value = "text")]
    log_format: LogFormat,
    /// The least severe logs to write: off, error, warn, info, debug or trace
    #[arg(long, global = true, env = "CATCHMENT_LOG_LEVEL", value_name = "LEVEL", default_value = "info")]
    log_level: LevelFilter,
    /// Variables that hold no secret, whose values are not masked
    #[arg(long, global = true, env = "CATCHMENT_UNMASK", value_name = "NAMES", value_delimiter = ',')]
    unmask: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

impl LogOptions {
    pub fn is_json(&self) -> bool {
        self.log_format == LogFormat::Json
    }
}

/// Dropping it logs how many repeats were left out.
pub struct Logs(Repeats);

impl Drop for Logs {
    fn drop(&mut self) {
        self.0.report();
    }
}

/// Writes each line above the progress bars. A JSON line is masked here, and a text line by [`MaskedFields`].
struct LineWriter(LogFormat);

impl Write for LineWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let line = match self.0 {
            LogFormat::Text => Cow::Borrowed(bytes),
            LogFormat::Json => Cow::Owned(mask_json_line(bytes)?.into_bytes()),
        };
        BARS.suspend(|| io::stderr().write_all(&line)).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn start(options: &LogOptions) -> Logs {
    catchment_secrets::exempt_variables(options.unmask.iter().cloned());
    let format = options.log_format;
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(move || LineWriter(format))
        .with_target(false)
        .log_internal_errors(false);
    let lines = match options.log_format {
        LogFormat::Text => lines
            .fmt_fields(MaskedFields)
            .with_ansi(io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none())
            .boxed(),
        LogFormat::Json => lines.json().flatten_event(true).with_current_span(false).with_span_list(false).boxed(),
    };
    // Other libraries' logs are left out: they are not written with secrets and records' contents in mind.
    let ours = Targets::new().with_targets([("catchment", options.log_level), ("librdkafka", options.log_level)]);
    let repeats = Repeats::start();
    _ = tracing::subscriber::set_global_default(
        tracing_subscriber::registry().with(lines).with(repeats.clone()).with(ours),
    );
    // A panic's own text may quote a record.
    std::panic::set_hook(Box::new(|panic| {
        let place = panic.location().map(ToString::to_string).unwrap_or_default();
        tracing::error!(
            "panicked at {place}: {}",
            panic.payload().downcast_ref::<&str>().unwrap_or(&"(text withheld)")
        );
    }));
    Logs(repeats)
}
