use catchment_plan::Format;
use clap::{Args, ValueEnum};
use serde_json::json;

use crate::app::App;
use crate::output::print;
use crate::partial_load::Requirements;
use crate::target::Target;

/// Draw a topology, for Mermaid or for Graphviz
#[derive(Args)]
pub struct Graph {
    #[command(flatten)]
    target: Target,
    /// The language of the drawing
    #[arg(long, default_value = "mermaid")]
    format: Language,
}

#[derive(Clone, Copy, ValueEnum)]
enum Language {
    Mermaid,
    Dot,
}

impl Graph {
    pub fn run(self, app: &App<'_>) -> anyhow::Result<()> {
        let graph = self.target.load_partial_offline(app, Requirements::default())?.graph(match self.format {
            Language::Mermaid => Format::Mermaid,
            Language::Dot => Format::Dot,
        });
        print(app.json, &json!({ "graph": graph }), &graph)
    }
}
