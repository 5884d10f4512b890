//! The commands.

use clap::{Parser, Subcommand};

use crate::app::App;
use crate::commands;
use crate::logging::LogOptions;

/// A Kafka stream processor in which every record settles exactly once: written, dropped on purpose, or faulted.
///
/// Results go to standard output and logs to standard error. Exit status: 0 done, 1 failed, 2 bad call or topology.
#[derive(Parser)]
#[command(name = "catchment", version)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// Print results as JSON
    #[arg(long, global = true, help_heading = "Output")]
    pub json: bool,
    #[command(flatten)]
    pub logging: LogOptions,
}

/// One line here adds a command. Its help is the doc comment of its type.
macro_rules! commands {
    ($($module:ident :: $name:ident),* $(,)?) => {
        #[derive(Subcommand)]
        pub enum Command {
            $($name(commands::$module::$name),)*
        }

        impl Command {
            pub fn run(self, app: &App<'_>) -> anyhow::Result<()> {
                match self {
                    $(Self::$name(command) => command.run(app),)*
                }
            }
        }
    };
}

commands! {
    init::Init,
    import::Import,
    run::Run,
    check::Check,
    explain::Explain,
    graph::Graph,
    topics::Topics,
    send::Send,
    read::Read,
    query::Query,
    eval::Eval,
    faults::Faults,
    console::Console,
    status::Status,
    state::State,
    stage_control::Pause,
    stage_control::Resume,
    stage_control::Reset,
    stage_control::Seek,
    test::Test,
    trace::Trace,
    infer::Infer,
    schema::Schema,
    completions::Completions,
}
