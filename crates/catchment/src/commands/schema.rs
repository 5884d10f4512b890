use clap::Args;

use crate::app::App;
use crate::output::print;

/// Print the JSON Schema of a topology file, for an editor
#[derive(Args)]
pub struct Schema {}

impl Schema {
    pub fn run(self, app: &App<'_>) -> anyhow::Result<()> {
        let schema = catchment_testing::topology_schema(app.registry);
        print(app.json, &schema, &serde_json::to_string_pretty(&schema)?)
    }
}
