use std::io::Write;
use std::path::{Path, PathBuf};

use catchment_config::{Diagnostic, Diagnostics};
use catchment_testing::{SchemaLookup, Verdict};
use clap::Args;

use crate::app::App;
use crate::exit::Reported;
use crate::output::{counted, stdout, write_json};
use crate::target::Target;

/// Run the unit tests of a topology, or of all topologies under a directory, offline
///
/// They are a file's `tests:`, and those of NAME_benthos_test.yaml beside it. Exit status: 1 if a test failed, 2 if
/// a topology or a test has a mistake.
#[derive(Args)]
#[command(mut_arg("topology", |argument| argument.help("The topology file, or a directory to search for them")))]
pub struct Test {
    #[command(flatten)]
    target: Target,
}

impl Test {
    pub fn run(self, app: &App<'_>) -> anyhow::Result<()> {
        let directory = self.get_directory();
        let files = directory.map_or_else(|| Ok(vec![self.target.topology.clone()]), find_files)?;
        let (mut out, mut errors) = (stdout(), Diagnostics::default());
        let (mut test_count, mut failure_count, mut invalid_file_count) = (0, 0, 0);
        for file in &files {
            let result = self.run_file(app, file);
            if directory.is_some() && !app.json {
                writeln!(out, "{}{}", file.display(), if result.is_ok() { "" } else { ": not run" })?;
            }
            let verdicts = result.unwrap_or_else(|file_errors| {
                errors.extend(file_errors);
                invalid_file_count += 1;
                Vec::new()
            });
            for verdict in &verdicts {
                if app.json { write_json(&mut out, verdict) } else { write!(out, "{verdict}") }?;
                (test_count, failure_count) = (test_count + 1, failure_count + u64::from(!verdict.passed));
            }
            out.flush()?;
        }
        if !app.json && test_count > 0 {
            let scope = directory.map(|_| format!(" in {}", counted(files.len() as u64 - invalid_file_count, "file")));
            write!(out, "\n{}{}, {failure_count} failed.", counted(test_count, "test"), scope.unwrap_or_default())?;
            if invalid_file_count > 0 {
                write!(out, " {} could not be run.", counted(invalid_file_count, "more file"))?;
            }
            writeln!(out, "{}", if failure_count > 0 { " In a difference, - was expected and + came." } else { "" })?;
            out.flush()?;
        }
        errors.finish()?;
        if failure_count > 0 { Err(Reported.into()) } else { Ok(()) }
    }

    /// Redpanda Connect writes a directory as `DIRECTORY/...`.
    fn get_directory(&self) -> Option<&Path> {
        let path = self.target.topology.as_path();
        let parent = path.parent().filter(|_| path.ends_with("..."));
        Some(parent.unwrap_or(path)).filter(|path| path.is_dir())
    }

    fn run_file(&self, app: &App<'_>, file: &Path) -> Result<Vec<Verdict>, Diagnostics> {
        let mut target = self.target.clone();
        target.topology = file.to_owned();
        let environment = |name: &str| std::env::var(name).ok();
        let connect = |topology: &_| target.connect_registry(topology);
        let schemas = SchemaLookup::new(&connect, target.names_registry());
        catchment_testing::run_tests(file, app.registry, &environment, &schemas)
    }
}

fn find_files(directory: &Path) -> Result<Vec<PathBuf>, Diagnostic> {
    let files = catchment_testing::find_tested_files(directory)?;
    if files.is_empty() {
        return Err(Diagnostic::new(format!("no file under {} has tests", directory.display()))
            .help("add `tests:` to a topology, or to NAME_benthos_test.yaml beside it"));
    }
    Ok(files)
}
