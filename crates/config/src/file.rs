//! Reads a text file, and reports a failure as a diagnostic.

use std::path::Path;

use catchment_text::ReadError;

use crate::Diagnostic;
use crate::limits::MAX_FILE_BYTES;

/// Reads and decodes the text file at `path`, of at most [`MAX_FILE_BYTES`].
pub fn read_text(path: &Path) -> Result<String, Diagnostic> {
    let name = path.display();
    catchment_text::read_file(path, MAX_FILE_BYTES).map_err(|error| match error {
        ReadError::Io(error) => Diagnostic::new(format!("cannot read {name}: {error}")),
        ReadError::TooLarge { max_bytes } => {
            Diagnostic::new(format!("{name} is larger than the limit of {} MiB", max_bytes >> 20))
        }
        ReadError::InvalidUtf8 { line } => {
            Diagnostic::new(format!("{name}:{line}: the text is not UTF-8")).help("save the file as UTF-8")
        }
    })
}
