//! Errors in the source of a mapping.

use std::fmt;
use std::ops::Range;
use std::path::PathBuf;

/// A file that a mapping imports.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ImportedFile {
    /// The path that was opened.
    pub path: PathBuf,
    /// Its contents.
    pub text: String,
}

/// Why a mapping or template does not compile. The caller shows the source line.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CompileError {
    /// What is wrong.
    pub message: String,
    /// How to fix it.
    pub help: Option<String>,
    /// The bytes at fault, in `file` if there is one, else in the source that was given.
    pub span: Range<usize>,
    /// The imported file that holds the error.
    pub file: Option<Box<ImportedFile>>,
}

impl CompileError {
    pub(crate) fn new(span: Range<usize>, message: impl Into<String>) -> Self {
        Self { message: message.into(), help: None, span, file: None }
    }

    pub(crate) fn help(self, help: impl Into<String>) -> Self {
        Self { help: Some(help.into()), ..self }
    }

    /// Suggests the one of `known` that is nearest to `name`, if any is near.
    pub(crate) fn suggest<'n>(self, name: &str, known: impl Iterator<Item = &'n str>) -> Self {
        let scored = known.map(|candidate| (strsim::jaro_winkler(name, candidate), candidate));
        match scored.filter(|(score, _)| *score > 0.8).max_by(|a, b| a.0.total_cmp(&b.0)) {
            Some((_, nearest)) => self.help(format!("did you mean `{nearest}`?")),
            None => self,
        }
    }
}

impl fmt::Display for CompileError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for CompileError {}
