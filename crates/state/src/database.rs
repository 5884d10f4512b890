//! What the stores of a node share: the directory, the memory budget and the compaction thread.

use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError, Weak, mpsc};
use std::thread;

use crate::budget::{MemoryBudget, Reservation};
use crate::disk::Disk;
use crate::files::{self, DirectoryLock};
use crate::lease::{SharedResources, StoreLease};
use crate::tree::{EngineCaches, Tree};
use crate::{Result, StateError, StateStore};

/// The local state of one node.
pub struct StateDatabase {
    resources: Arc<SharedResources>,
    budget: Arc<MemoryBudget>,
}

impl StateDatabase {
    /// Creates `directory` if need be, and locks it. `memory_bytes` is the budget of all its stores together.
    pub fn open(directory: &Path, memory_bytes: usize) -> Result<Arc<Self>> {
        let directory = std::path::absolute(directory).map_err(|error| StateError::from_access(directory, &error))?;
        let lock = Mutex::new(DirectoryLock::acquire(&directory)?);
        let budget = Arc::new(MemoryBudget::new(memory_bytes));
        let caches = EngineCaches::new(budget.get_block_cache_bytes());
        let (compaction_queue, receiver) = mpsc::channel::<Weak<Tree>>();
        thread::Builder::new()
            .name("state-compaction".into())
            .spawn(move || receiver.into_iter().filter_map(|tree| tree.upgrade()).for_each(|tree| tree.compact()))
            .map_err(|error| StateError::new(format!("cannot start the state store's compaction thread: {error}")))?;
        let resources = SharedResources { directory, lock, open_paths: Mutex::default(), caches, compaction_queue };
        Ok(Arc::new(Self { resources: Arc::new(resources), budget }))
    }

    /// Opens a store, and reads all its files to verify them.
    ///
    /// It is empty, with no checkpoint, if it is damaged or was written under another `identity`. It fails while another
    /// handle to `name` and `partition` is open.
    pub fn open_store(&self, name: &str, partition: i32, identity: &str) -> Result<StateStore> {
        let path = files::build_store_path(&self.resources.directory, name, partition);
        if !self.resources.open_paths.lock().unwrap_or_else(PoisonError::into_inner).insert(path.clone()) {
            return Err(StateError::new(format!("partition {partition} of state store {name:?} is already open")));
        }
        let lease = StoreLease { resources: self.resources.clone(), path };
        let identity = format!("{name:?} {partition} {identity:?}");
        let (disk, progress) = Disk::open(lease, Reservation::new(self.budget.clone()), identity)?;
        Ok(StateStore::new(Some(disk), progress))
    }
}
