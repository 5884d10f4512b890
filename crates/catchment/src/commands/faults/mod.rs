//! `faults list`, `show`, `replay` and `discard`.

mod close;
mod export;
mod list;
mod select;
mod show;
mod terminal;

use clap::{Args, Subcommand};

use crate::app::App;

/// See why records fail, and replay or discard them
#[derive(Args)]
pub struct Faults {
    #[command(subcommand)]
    command: FaultsCommand,
}

#[derive(Subcommand)]
enum FaultsCommand {
    List(list::List),
    Show(show::Show),
    Replay(close::Replay),
    Discard(close::Discard),
}

impl Faults {
    pub fn run(self, app: &App<'_>) -> anyhow::Result<()> {
        let result = match self.command {
            FaultsCommand::List(command) => command.run(app),
            FaultsCommand::Show(command) => command.run(app),
            FaultsCommand::Replay(command) => command.run(app),
            FaultsCommand::Discard(command) => command.run(app),
        };
        result.map_err(|error| error.downcast().map_or_else(|other| other, add_help))
    }
}

/// Names the flag that overrides an error, and gives an invalid argument its own exit status.
fn add_help(error: catchment_triage::Error) -> anyhow::Error {
    use catchment_triage::Error::{InvalidArgument, RevisionMismatch, Superseded};
    let help = match error {
        InvalidArgument(diagnostic) => return diagnostic.into(),
        RevisionMismatch(_) => "roll out the file first, or add --force to replay to the stage as it runs now",
        Superseded { .. } => {
            "an old update could undo a newer one; add `--superseded skip` to leave those open, or `--superseded send`"
        }
        _ => return error.into(),
    };
    anyhow::anyhow!("{error}, so nothing was replayed\nhelp: {help}")
}
