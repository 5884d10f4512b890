//! The status of all nodes, from the control topic and the consumer groups.

use std::time::Instant;

use catchment_control::{Heartbeat, StageReport};

use crate::host::Host;

pub struct ClusterStatus {
    pub nodes: Vec<String>,
    pub stages: Vec<StageReport>,
    pub warnings: Vec<String>,
    pub fetched_at: Instant,
}

impl ClusterStatus {
    /// Blocks on the broker.
    pub fn fetch(host: &Host) -> catchment_broker::Result<Self> {
        // No node runs the consumer of a dead-letter topic.
        if host.get_deployment().topology.get_dead_letters().is_some() {
            return Ok(Self {
                nodes: Vec::new(),
                stages: Vec::new(),
                warnings: Vec::new(),
                fetched_at: Instant::now(),
            });
        }
        let (control, mut warnings) = (host.open_control_topic()?, Vec::new());
        let table = control.read_uncommitted_table()?;
        let stages = StageReport::for_all_stages(&control, &table, &host.get_deployment().topology, &mut warnings)?;
        let nodes = Heartbeat::list_current(&table)?.into_iter().map(|heartbeat| heartbeat.node).collect();
        Ok(Self { nodes, stages, warnings, fetched_at: Instant::now() })
    }
}
