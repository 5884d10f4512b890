//! The SQLite connections that all clients of one process share.
//!
//! A connection costs a schema, prepared statements and a page cache that every other connection's commit invalidates.
//! And SQLite's write lock has no queue: with a connection for each producer, all that wait would poll it.

use std::ops::Deref;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use catchment_broker::{Error, Result};
use parking_lot::{ArcMutexGuard, Mutex, MutexGuard, RawMutex};

use crate::identity::FileIdentity;
use crate::store::{LOCK_TIMEOUT, Store};

const READER_COUNT: usize = 4;

pub struct Connections {
    writer: Arc<Mutex<Store>>,
    readers: Vec<Mutex<Store>>,
    next_reader: AtomicUsize,
}

impl Connections {
    pub fn open(file: &Path, files: &Arc<[FileIdentity]>) -> Result<Self> {
        Ok(Self {
            writer: Arc::new(Mutex::new(Store::open(file)?.with_files(files))),
            readers: (0..READER_COUNT)
                .map(|_| Ok(Mutex::new(Store::open(file)?.with_files(files))))
                .collect::<Result<_>>()?,
            next_reader: AtomicUsize::new(0),
        })
    }

    /// Prefers the first connection that is free, whose cache is most likely to be valid.
    pub fn lock_reader(&self) -> MutexGuard<'_, Store> {
        let wait = || self.readers[self.next_reader.fetch_add(1, Ordering::Relaxed) % READER_COUNT].lock();
        self.readers.iter().find_map(Mutex::try_lock).unwrap_or_else(wait)
    }

    /// Takes the file's one write lock.
    pub fn begin(&self) -> Result<WriteTransaction> {
        let describe_timeout = || Error::Unavailable("cannot use the embedded log: database is locked".to_owned());
        let store = self.writer.try_lock_arc_for(LOCK_TIMEOUT).ok_or_else(describe_timeout)?;
        store.begin().map(|()| WriteTransaction(store))
    }

    /// Runs `work` as a transaction of its own.
    pub fn transact(&self, work: impl FnOnce(&Store) -> Result<()>) -> Result<()> {
        let transaction = self.begin()?;
        work(&transaction).and_then(|()| transaction.commit())
    }
}

/// Dropping it rolls back what was not committed.
pub struct WriteTransaction(ArcMutexGuard<RawMutex, Store>);

impl Deref for WriteTransaction {
    type Target = Store;

    fn deref(&self) -> &Store {
        &self.0
    }
}

impl Drop for WriteTransaction {
    fn drop(&mut self) {
        // After a failure the next `begin` fails too, and reports it.
        _ = self.0.roll_back();
    }
}
