//! Why a file cannot be read. No message quotes a record.

use std::io;

/// A file that cannot be read: where, why, and what to do about it.
#[derive(Debug, thiserror::Error)]
#[error("{file}{}: {cause}\nhelp: {help}", line.map(|line| format!(":{line}")).unwrap_or_default())]
pub struct ImportError {
    /// The path, or `standard input`.
    pub file: String,
    pub line: Option<u64>,
    pub cause: String,
    pub help: String,
}

/// An [`ImportError`] without the file name.
#[derive(Clone, Debug)]
pub(crate) struct ReadError {
    line: Option<u64>,
    cause: String,
    help: String,
}

impl ReadError {
    pub fn new(cause: impl Into<String>, help: impl Into<String>) -> Self {
        Self { line: None, cause: cause.into(), help: help.into() }
    }

    pub fn at(line: u64, cause: impl Into<String>, help: impl Into<String>) -> Self {
        Self { line: Some(line), ..Self::new(cause, help) }
    }

    pub fn too_large(line: u64, limit: usize) -> Self {
        let cause = format!("the record that begins here is larger than the limit of {limit} bytes");
        Self::at(line, cause, "split it or close its quotes, or raise the topic's max.message.bytes")
    }

    pub fn in_file(self, file: &str) -> ImportError {
        ImportError { file: file.into(), line: self.line, cause: self.cause, help: self.help }
    }
}

impl From<io::Error> for ReadError {
    fn from(error: io::Error) -> Self {
        Self::new(format!("cannot read it: {error}"), "give the path of a file that exists and that you may read")
    }
}
