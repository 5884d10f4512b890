//! A store's access to what all stores of a node share.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError, Weak, mpsc};

use crate::Result;
use crate::files::DirectoryLock;
use crate::tree::{EngineCaches, Tree};

pub(crate) struct SharedResources {
    pub directory: PathBuf,
    pub lock: Mutex<DirectoryLock>,
    pub open_paths: Mutex<HashSet<PathBuf>>,
    pub caches: EngineCaches,
    /// Holds each tree at most once. The thread ends when this is dropped.
    pub compaction_queue: mpsc::Sender<Weak<Tree>>,
}

/// The exclusive right to one store's directory.
pub(crate) struct StoreLease {
    pub resources: Arc<SharedResources>,
    pub path: PathBuf,
}

impl StoreLease {
    pub fn get_caches(&self) -> &EngineCaches {
        &self.resources.caches
    }

    pub fn renew_lock(&self) -> Result<()> {
        self.resources.lock.lock().unwrap_or_else(PoisonError::into_inner).renew(&self.resources.directory)
    }

    pub fn request_compaction(&self, tree: &Arc<Tree>) {
        if tree.mark_queued() {
            // If the thread has panicked, `Tree::ingest` still compacts when runs accumulate.
            let _ = self.resources.compaction_queue.send(Arc::downgrade(tree));
        }
    }
}

impl Drop for StoreLease {
    fn drop(&mut self) {
        self.resources.open_paths.lock().unwrap_or_else(PoisonError::into_inner).remove(&self.path);
    }
}
