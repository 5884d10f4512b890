//! The node's local store.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use catchment_broker::{Error, Result};
use catchment_state::StateDatabase;

#[derive(Clone, Debug)]
pub struct StateOptions {
    pub directory: PathBuf,
    /// The budget of all stores together.
    pub memory_bytes: usize,
}

/// A node that replaces another in this process is planned while that one still has the directory's lock.
static OPEN_DATABASES: Mutex<Vec<(PathBuf, Weak<StateDatabase>)>> = Mutex::new(Vec::new());

pub(crate) fn open_database(StateOptions { directory, memory_bytes }: &StateOptions) -> Result<Arc<StateDatabase>> {
    let mut open = OPEN_DATABASES.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(database) = open.iter().filter(|(path, _)| path == directory).find_map(|(_, it)| it.upgrade()) {
        return Ok(database);
    }
    let database = StateDatabase::open(directory, *memory_bytes).map_err(|error| Error::Fatal(error.to_string()))?;
    open.retain(|(_, other)| other.strong_count() > 0);
    open.push((directory.clone(), Arc::downgrade(&database)));
    Ok(database)
}
