//! The store's error, typed by what the caller does next.

use std::fmt::Display;
use std::io::{self, ErrorKind};
use std::path::Path;

pub type Result<T> = std::result::Result<T, StateError>;

/// A failure of the store. It never quotes a key or a value.
///
/// After an error from the disk, drop the handle and open the store again.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct StateError {
    message: String,
    is_damage: bool,
}

impl StateError {
    /// Whether the store's files are damaged, so that it will be empty when it is opened again.
    pub fn is_damage(&self) -> bool {
        self.is_damage
    }

    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), is_damage: false }
    }

    pub(crate) fn from_damage(directory: &Path, cause: impl Display) -> Self {
        Self { message: format!("the state store in {} is damaged: {cause}", directory.display()), is_damage: true }
    }

    /// For a failure that recreating the store would not fix.
    pub(crate) fn from_access(directory: &Path, error: &io::Error) -> Self {
        Self::new(format!(
            "cannot use the state directory {}: {error}; check its free space and permissions, or set --state-dir",
            directory.display()
        ))
    }

    /// For a failure on files that the store has written, where a missing or short file is damage.
    pub(crate) fn from_io(directory: &Path, error: &io::Error) -> Self {
        const EIO: i32 = 5;
        use ErrorKind::{AlreadyExists, InvalidData, NotFound, UnexpectedEof};
        if matches!(error.kind(), NotFound | UnexpectedEof | InvalidData | AlreadyExists)
            || error.raw_os_error() == Some(EIO)
        {
            Self::from_damage(directory, error)
        } else {
            Self::from_access(directory, error)
        }
    }

    pub(crate) fn from_engine(directory: &Path, error: &lsm_tree::Error) -> Self {
        match error {
            lsm_tree::Error::Io(error) => Self::from_io(directory, error),
            other => Self::from_damage(directory, other),
        }
    }
}
