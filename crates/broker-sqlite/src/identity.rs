//! Detects that the log's files were deleted or replaced. SQLite would keep committing to the unlinked files.

use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use catchment_broker::{Error, Result};

/// A path, with the device and inode that it had when the log was opened.
pub struct FileIdentity {
    path: PathBuf,
    inode: (u64, u64),
}

/// It does not open the file, since closing any descriptor of it would release SQLite's POSIX locks.
fn read_inode(path: &Path) -> io::Result<(u64, u64)> {
    fs::metadata(path).map(|metadata| (metadata.dev(), metadata.ino()))
}

impl FileIdentity {
    pub fn read(path: PathBuf) -> io::Result<Self> {
        read_inode(&path).map(|inode| Self { path, inode })
    }

    /// Fails unless the path still names the same file.
    pub fn verify(&self) -> Result<()> {
        let path = self.path.display();
        match read_inode(&self.path) {
            Ok(inode) if inode == self.inode => Ok(()),
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                Err(Error::Unavailable(format!("cannot use the embedded log: {path}: {error}")))
            }
            _ => Err(Error::Fatal(format!(
                "the embedded log's file {path} was deleted, moved or replaced while it was open; restart the node"
            ))),
        }
    }
}
