//! What every command is given.

use catchment_processors::Registry;

pub struct App<'a> {
    pub registry: &'a Registry,
    /// Whether results are printed as JSON.
    pub json: bool,
    /// Builds the definition of the whole command line.
    pub build_command: fn() -> clap::Command,
}
