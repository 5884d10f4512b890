//! Catchment's command line, for its own binary and for programs that add processors.

mod app;
mod cli;
mod commands;
mod exit;
#[cfg(feature = "fault-injection")]
pub mod fault_injection;
mod file_encoding;
mod lines;
mod logging;
mod output;
mod partial_load;
mod signals;
mod target;
mod upload;

use std::process::ExitCode;

pub use catchment_config as config;
pub use catchment_processors as processors;
use clap::{CommandFactory, Parser};

/// Runs the command that the process's arguments name, with the processors of `registry`.
pub fn main(registry: &processors::Registry) -> ExitCode {
    let cli = cli::Cli::parse();
    let logs = logging::start(&cli.logging);
    let result = cli.command.run(&app::App { registry, json: cli.json, build_command: cli::Cli::command });
    drop(logs);
    exit::report(result, cli.logging.is_json())
}
