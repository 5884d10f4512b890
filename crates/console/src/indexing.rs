//! The fault index that the console and the metrics share.

use std::sync::Arc;

use bumpalo::Bump;
use catchment_plan::{LogicalPlan, Stage};
use catchment_triage::{FaultDetails, FaultIndex, RecordPosition, Triage};

use crate::host::Host;
use crate::response::ApiError;

pub struct IndexSnapshot {
    pub topology: Arc<LogicalPlan>,
    pub index: FaultIndex,
}

impl IndexSnapshot {
    /// Refreshes a copy of `previous`, so that no request waits for the broker.
    pub fn build(host: &Host, previous: Option<&Self>) -> catchment_triage::Result<Self> {
        let topology = Arc::clone(&host.get_deployment().topology);
        let still_exists = |old: &Stage| topology.stage(&old.name).is_ok_and(|new| new.id == old.id);
        let previous = previous.filter(|previous| previous.topology.stages.iter().all(still_exists));
        let mut index = previous.map(|previous| previous.index.clone()).unwrap_or_default();
        index.refresh(&Triage { topology: &topology, control: host.open_control_topic()?, by: "" }, &mut ())?;
        Ok(Self { topology, index })
    }

    /// Passes the faults at `positions` of a stage's fault topic to `callback`. Blocks on the broker.
    pub fn read_faults<T>(
        &self,
        host: &Host,
        stage: &str,
        positions: &[RecordPosition],
        callback: impl FnOnce(&[FaultDetails<'_>]) -> T,
    ) -> Result<T, ApiError> {
        let (Self { topology, index }, arena) = (self, Bump::new());
        let triage = Triage { topology, control: host.open_control_topic()?, by: "" };
        let faults =
            triage.fetch_details(index, topology.stage(stage)?, positions, &arena).map_err(ApiError::unavailable)?;
        Ok(callback(&faults))
    }
}
