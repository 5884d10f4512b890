//! The files under the state directory: their names, the lock, verification and removal.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use crate::{Result, StateError};

const LOCK_FILE: &str = "catchment.lock";
/// Has the version of the format on disk, so that another version starts empty and restores.
const STORES_DIRECTORY: &str = "catchment-stores-v1";
/// The engine's pointer to its manifest: the manifest's number (8 bytes) and checksum (16), little-endian.
const CURRENT_FILE: &str = "current";
const TABLES_DIRECTORY: &str = "tables";

/// An exclusive lock on the state directory, which the operating system releases when the process ends.
pub(crate) struct DirectoryLock {
    file: File,
}

impl DirectoryLock {
    pub fn acquire(directory: &Path) -> Result<Self> {
        let convert_error = |error| StateError::from_access(directory, &error);
        fs::create_dir_all(directory).map_err(convert_error)?;
        let file = File::options().create(true).append(true).open(directory.join(LOCK_FILE)).map_err(convert_error)?;
        match file.try_lock() {
            Ok(()) => Ok(Self { file }),
            Err(TryLockError::WouldBlock) => Err(StateError::new(format!(
                "the state directory {} is locked by another process; give each node its own --state-dir",
                directory.display()
            ))),
            Err(TryLockError::Error(error)) => Err(convert_error(error)),
        }
    }

    /// Locks `directory` again if the lock file was deleted or replaced.
    pub fn renew(&mut self, directory: &Path) -> Result<()> {
        match (self.file.metadata(), fs::metadata(directory.join(LOCK_FILE))) {
            (Ok(locked), Ok(present)) if locked.ino() == present.ino() => {}
            _ => *self = Self::acquire(directory)?,
        }
        Ok(())
    }
}

impl Drop for DirectoryLock {
    fn drop(&mut self) {
        // Closing would not release the lock while a child process, between fork and exec, shares the descriptor.
        let _ = self.file.unlock();
    }
}

/// `name` may have any characters and length, so the path has a readable part of it and its hash.
pub(crate) fn build_store_path(directory: &Path, name: &str, partition: i32) -> PathBuf {
    let readable: String = name
        .chars()
        .take(80)
        .map(|character| if character.is_ascii_alphanumeric() { character } else { '_' })
        .collect();
    directory.join(STORES_DIRECTORY).join(format!("{readable}-{:016x}-{partition}", xxh3_64(name.as_bytes())))
}

/// Checks the manifest against its checksum, which the engine writes but does not read.
pub(crate) fn verify_manifest(directory: &Path) -> io::Result<()> {
    let current = fs::read(directory.join(CURRENT_FILE))?;
    let (number, rest) = current.split_first_chunk().ok_or(ErrorKind::UnexpectedEof)?;
    let checksum = rest.first_chunk().ok_or(ErrorKind::UnexpectedEof)?;
    verify_checksum(&directory.join(format!("v{}", u64::from_le_bytes(*number))), u128::from_le_bytes(*checksum))?;
    // The engine panics on a subdirectory among its tables.
    for entry in fs::read_dir(directory.join(TABLES_DIRECTORY))? {
        if entry?.path().is_dir() {
            return Err(io::Error::new(ErrorKind::InvalidData, "a table is a directory"));
        }
    }
    Ok(())
}

pub(crate) fn verify_checksum(path: &Path, expected_checksum: u128) -> io::Result<()> {
    let (mut file, mut hasher, mut buffer) = (File::open(path)?, Xxh3::new(), vec![0; 64 << 10]);
    loop {
        match file.read(&mut buffer)? {
            0 if hasher.digest128() == expected_checksum => return Ok(()),
            0 => return Err(io::Error::new(ErrorKind::InvalidData, format!("{} fails its checksum", path.display()))),
            length => hasher.update(&buffer[..length]),
        }
    }
}

/// Deletes the engine's files in a store's `directory`, and no others.
pub(crate) fn remove_store(directory: &Path) -> io::Result<()> {
    let is_number = |name: &str| name.parse::<u64>().is_ok();
    // Without this file the store is empty, so a crash during the rest is harmless.
    ignore_missing(fs::remove_file(directory.join(CURRENT_FILE)))?;
    ignore_missing(remove_files(&directory.join(TABLES_DIRECTORY), is_number))?;
    ignore_missing(remove_files(directory, |name| {
        name.starts_with(".tmp") || name.strip_prefix('v').is_some_and(is_number)
    }))
}

fn remove_files(directory: &Path, is_engine_file: impl Fn(&str) -> bool) -> io::Result<()> {
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        if entry.file_name().to_str().is_some_and(&is_engine_file) && entry.file_type()?.is_file() {
            ignore_missing(fs::remove_file(entry.path()))?;
        }
    }
    match fs::remove_dir(directory) {
        Err(error) if error.kind() == ErrorKind::DirectoryNotEmpty => Ok(()),
        result => result,
    }
}

fn ignore_missing(result: io::Result<()>) -> io::Result<()> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        result => result,
    }
}
