use clap::Args;
use clap_complete::Shell;
use serde_json::json;

use crate::app::App;
use crate::output::print;

/// Print a script that has a shell complete these commands
#[derive(Args)]
pub struct Completions {
    shell: Shell,
}

impl Completions {
    pub fn run(self, app: &App<'_>) -> anyhow::Result<()> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut (app.build_command)(), "catchment", &mut script);
        let script = String::from_utf8(script)?;
        print(app.json, &json!({ "script": script }), &script)
    }
}
