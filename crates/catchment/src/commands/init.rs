use std::fs;
use std::path::PathBuf;

use anyhow::{Context, bail};
use clap::Args;
use serde_json::json;

use crate::app::App;
use crate::output::print;

macro_rules! starter {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../../starter/", $name)))),*] };
}

const FILES: [(&str, &str); 4] = starter!["flights.yaml", "flights.jsonl", "topology.schema.json", "README.md"];

/// Write a starter topology, with sample data and a test
#[derive(Args)]
pub struct Init {
    /// The directory, which is created if it is missing
    #[arg(default_value = ".")]
    directory: PathBuf,
}

impl Init {
    pub fn run(self, app: &App<'_>) -> anyhow::Result<()> {
        // A README that is already there is the user's own, and ours is not needed.
        let has_file = |name: &str| self.directory.join(name).symlink_metadata().is_ok();
        let files: Vec<_> = FILES.into_iter().filter(|(name, _)| *name != "README.md" || !has_file(name)).collect();
        if let Some((name, _)) = files.iter().find(|(name, _)| has_file(name)) {
            bail!("{} exists, so nothing was written; name another directory", self.directory.join(name).display());
        }
        fs::create_dir_all(&self.directory).with_context(|| format!("cannot make {}", self.directory.display()))?;
        for (name, text) in &files {
            // The topology's comments show commands as they are run from a checkout.
            let (path, text) = (self.directory.join(name), text.replace("topology/flights.", "flights."));
            fs::write(&path, text).with_context(|| format!("cannot write {}", path.display()))?;
        }
        let names: Vec<_> = files.iter().map(|(name, _)| *name).collect();
        let text = format!(
            "Wrote {} in `{}`. From there, try:\n\n  catchment test flights.yaml\n  \
             catchment run flights.yaml --input flights.raw=flights.jsonl --drain",
            names.join(", "),
            self.directory.display(),
        );
        print(app.json, &json!({ "folder": self.directory.to_string_lossy(), "files": names }), &text)
    }
}
