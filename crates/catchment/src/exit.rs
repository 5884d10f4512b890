//! How a command's result becomes a message and an exit status.

use std::fmt;
use std::io::{self, ErrorKind};
use std::process::ExitCode;

use catchment_config::{Diagnostic, Diagnostics};
use catchment_formats::LookupError;
use catchment_import::ImportError;
use catchment_secrets::{Scope, mask};

/// A failure that the command's own output has already told of.
#[derive(Debug)]
pub struct Reported;

impl fmt::Display for Reported {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the command failed")
    }
}

impl std::error::Error for Reported {}

/// The error of a command that cannot fetch a schema, and has the flag `--raw`.
pub fn suggest_raw(error: LookupError) -> anyhow::Error {
    anyhow::anyhow!("cannot decode a record: {error}\nhelp: --raw shows the exact bytes, and needs no schema registry")
}

/// A diagnostic is a bad call or a bad topology, and gives status 2. Any other error gives 1.
pub fn report(result: anyhow::Result<()>, as_json: bool) -> ExitCode {
    let Err(error) = result else { return ExitCode::SUCCESS };
    // Whoever reads the output, such as `head`, has had enough.
    if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    let is_bad_call = error.is::<Diagnostics>() || error.is::<Diagnostic>();
    let text = format!("{error:#}");
    let text = text.strip_prefix("error: ").filter(|_| is_bad_call || error.is::<ImportError>()).unwrap_or(&text);
    match (error.is::<Reported>(), as_json) {
        (true, _) => {}
        (false, true) => tracing::error!("{text}"),
        (false, false) => eprintln!("error: {}", mask(text, Scope::All, &[])),
    }
    ExitCode::from(if is_bad_call { 2 } else { 1 })
}
