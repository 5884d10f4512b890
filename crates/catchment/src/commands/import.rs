use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::ensure;
use catchment_config::{Diagnostic, read_text};
use catchment_migrate::{Conversion, Note, Severity, convert_config};
use catchment_triage::text::escape_control_characters;
use clap::Args;
use serde_json::json;

use crate::app::App;
use crate::exit::Reported;
use crate::output::print;

/// Convert a Redpanda Connect config with a Kafka input to a topology
///
/// The topology goes to standard output. Standard error lists each part that is unsupported, changed or ignored, with
/// its line. The exit status is 1 if a part is unsupported.
#[derive(Args)]
pub struct Import {
    /// The Redpanda Connect or Benthos config
    file: PathBuf,
    /// The topology's name, which is the prefix of its groups and topics [default: the file's name]
    #[arg(long)]
    name: Option<String>,
}

impl Import {
    pub fn run(self, app: &App<'_>) -> anyhow::Result<()> {
        let is_invalid = |character: char| !character.is_ascii_alphanumeric() && !matches!(character, '.' | '_' | '-');
        let file_stem = self.file.file_stem().unwrap_or_default().to_string_lossy();
        let name = self.name.unwrap_or_else(|| file_stem.replace(is_invalid, "_"));
        ensure!(
            !name.is_empty() && !name.contains(is_invalid),
            Diagnostic::new("--name may have only a-z, A-Z, 0-9, \".\", \"_\" and \"-\"")
        );
        let Conversion { topology, notes } = convert_config(&self.file, &read_text(&self.file)?, &name, app.registry)?;
        print(app.json, &json!({ "topology": topology, "notes": notes }), &topology)?;
        if !app.json {
            write_notes(&mut io::stderr().lock(), &notes)?;
        }
        ensure!(notes.iter().all(|note| note.severity != Severity::Unsupported), Reported);
        Ok(())
    }
}

/// Writes `notes`, which are sorted by severity, with a heading for each severity.
fn write_notes(out: &mut impl Write, notes: &[Note]) -> io::Result<()> {
    for group in notes.chunk_by(|left, right| left.severity == right.severity) {
        let heading = match group[0].severity {
            Severity::Unsupported => "Unsupported (replace each `fail` stub, which stops its stage):",
            Severity::Changed => "Changed:",
            Severity::Ignored => "Ignored:",
        };
        writeln!(out, "{heading}")?;
        let mut lines_by_message = BTreeMap::<&str, Vec<usize>>::new();
        for Note { line, message, .. } in group {
            lines_by_message.entry(message).or_default().push(*line);
        }
        let mut entries = Vec::from_iter(lines_by_message);
        entries.sort_by_key(|(_, lines)| lines[0]);
        for (message, lines) in entries {
            let numbers = lines.iter().map(usize::to_string).collect::<Vec<_>>().join(", ");
            let noun = if lines.len() == 1 { "line" } else { "lines" };
            writeln!(out, "  {noun} {numbers}: {}", escape_control_characters(message))?;
        }
    }
    Ok(())
}
