//! The state that all request handlers share.

use std::sync::Arc;

use catchment_runtime::WarningKind;
use tokio::sync::Semaphore;

use crate::background::{BackgroundCache, Cached};
use crate::change::FileChange;
use crate::cluster::ClusterStatus;
use crate::excerpts::FormerVersions;
use crate::host::Host;
use crate::indexing::IndexSnapshot;
use crate::job_rows::JobRows;
use crate::jobs::JobSlot;
use crate::response::ApiError;
use crate::searches::Searches;

/// How many requests may read from the broker concurrently.
const MAX_CONCURRENT_READS: usize = 4;

pub struct Console {
    pub host: Host,
    pub index: Arc<BackgroundCache<IndexSnapshot>>,
    pub cluster: Arc<BackgroundCache<ClusterStatus>>,
    pub file: Arc<BackgroundCache<FileChange>>,
    pub job: JobSlot,
    pub job_rows: Arc<BackgroundCache<JobRows>>,
    pub searches: Searches,
    pub former_versions: FormerVersions,
    pub read_permits: Arc<Semaphore>,
    /// One mapping runs at a time, since each may use a whole core and much memory.
    pub playground_permits: Arc<Semaphore>,
}

impl Console {
    pub fn new(host: Host) -> Self {
        let (index, cluster, file, job_rows, searches, former_versions) = Default::default();
        let job = JobSlot::new(&host.node);
        let [read_permits, playground_permits] = [MAX_CONCURRENT_READS, 1].map(|count| Arc::new(Semaphore::new(count)));
        Self { host, index, cluster, file, job, job_rows, searches, former_versions, read_permits, playground_permits }
    }

    /// Returns the cached index, and starts a refresh if one is due.
    pub fn get_index(self: &Arc<Self>) -> Cached<IndexSnapshot> {
        let console = Arc::clone(self);
        self.index.get(move |previous| {
            let result = IndexSnapshot::build(&console.host, previous.as_deref()).map_err(|error| error.to_string());
            let warning = result.as_ref().err().map(|error| format!("cannot count the open faults: {error}"));
            console.host.get_deployment().warnings.set_for_node(WarningKind::FaultIndex, warning);
            result
        })
    }

    /// [`Self::get_index`], which fails until the first refresh has succeeded.
    pub fn require_index(self: &Arc<Self>) -> Result<Arc<IndexSnapshot>, ApiError> {
        let Cached { value, error } = self.get_index();
        value.ok_or_else(|| ApiError::unavailable(error.as_deref().unwrap_or("the faults are still being read")))
    }
}
