use clap::Args;

use crate::app::App;
use crate::output::print;
use crate::partial_load::Requirements;
use crate::target::Target;

/// Print each stage's inputs, steps, repartitions, state and what bounds it, and outputs, offline
#[derive(Args)]
pub struct Explain {
    #[command(flatten)]
    target: Target,
}

impl Explain {
    pub fn run(self, app: &App<'_>) -> anyhow::Result<()> {
        let requirements = Requirements { state_settings: true, ..Requirements::default() };
        let topology = self.target.load_partial_offline(app, requirements)?;
        topology.document.register_secrets();
        let explanation = topology.explain();
        print(app.json, &explanation, &explanation.to_string())
    }
}
