//! The data directory: the SQLite file, and the file locks by which processes share it.
//!
//! The system frees a file lock when its process dies, so a killed process leaves nothing to clean up.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use catchment_broker::{Error, Result};

use crate::connections::Connections;
use crate::identity::FileIdentity;
use crate::registry::REGISTRY_FILE;
use crate::store::Store;
use crate::watcher::TopicWatcher;

const DATABASE_FILE: &str = "log.sqlite";

pub struct DataDirectory {
    pub path: PathBuf,
    pub connections: Connections,
    pub watcher: Arc<TopicWatcher>,
    /// Held shared by every process that has the log open.
    _in_use: File,
}

impl DataDirectory {
    pub fn open(path: &Path, fresh: bool) -> Result<Self> {
        let describe_error = |error: io::Error| Error::Fatal(format!("cannot open {}: {error}", path.display()));
        fs::create_dir_all(path.join("locks")).map_err(describe_error)?;
        // Only one process at a time empties the log or creates its tables.
        let opening = open_lock_file(path, "opening").map_err(describe_error)?;
        opening.lock().map_err(describe_error)?;
        let in_use = open_lock_file(path, "in-use").map_err(describe_error)?;
        if fresh {
            in_use.try_lock().map_err(|_| {
                Error::Fatal(format!("cannot empty {}: another process has it open; stop that first", path.display()))
            })?;
            // The WAL and the journal are removed first, or SQLite would apply them to the new database.
            let log_files = ["-wal", "-shm", ""].map(|suffix| format!("{DATABASE_FILE}{suffix}"));
            let registry_files = ["-journal", ""].map(|suffix| format!("{REGISTRY_FILE}{suffix}"));
            for name in log_files.iter().chain(&registry_files) {
                match fs::remove_file(path.join(name)) {
                    Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(describe_error(error)),
                    _ => {}
                }
            }
            in_use.unlock().map_err(describe_error)?;
        }
        in_use.lock_shared().map_err(describe_error)?;
        let store = Store::open(&path.join(DATABASE_FILE))?;
        store.prepare_schema()?;
        // The WAL exists for as long as any connection is open.
        let files = ["", "-wal"].iter().map(|suffix| FileIdentity::read(path.join(format!("{DATABASE_FILE}{suffix}"))));
        let files = files.collect::<io::Result<Arc<[_]>>>().map_err(describe_error)?;
        let connections = Connections::open(&path.join(DATABASE_FILE), &files)?;
        Ok(Self {
            path: path.to_owned(),
            connections,
            watcher: TopicWatcher::start(store.with_files(&files)),
            _in_use: in_use,
        })
    }

    pub fn exists(path: &Path) -> bool {
        path.join(DATABASE_FILE).exists()
    }

    /// Opens the lock file of `owner`, without locking it.
    pub fn open_lock_file(&self, owner: &str) -> Result<File> {
        // A hash keeps the file's name short and valid for any `owner`.
        let name = format!("{:016x}", murmur2::murmur64a(owner.as_bytes(), 0));
        open_lock_file(&self.path, &name).map_err(|error| self.describe_lock_error(error))
    }

    pub fn describe_lock_error(&self, error: io::Error) -> Error {
        Error::Unavailable(format!("cannot take a lock in {}: {error}", self.path.display()))
    }
}

impl Drop for DataDirectory {
    /// The last connection deletes the WAL by its path. After the lock is released, that may be the WAL of a new log.
    fn drop(&mut self) {
        self.watcher.stop();
    }
}

fn open_lock_file(directory: &Path, name: &str) -> io::Result<File> {
    File::options().create(true).append(true).open(directory.join("locks").join(name))
}
