//! Reads the keys that a task has settled since the `replay` command's check for later records ended.

use bumpalo::Bump;

use super::{Cluster, Worker};
use crate::events::log_event;
use crate::injection::PlantedBug;
use crate::scenario::parse_record_id;

impl Worker {
    /// No transaction may be open.
    pub(super) fn run_key_scan(&mut self, cluster: &Cluster) {
        let Some(request) = self.tasks.take_key_scan() else { return };
        log_event!(KeysScanned, "worker {}, {request:?}", self.index);
        let (task, arena) = (self.tasks.get_task(request.task).expect("revoking a task drops its scans"), Bump::new());
        if !cluster.has_bug(PlantedBug::SkipKeyScan) {
            let records = cluster.broker.logs[&request.task].read_from(request.range.start, &arena);
            for fetched in records.take_while(|fetched| fetched.offset < request.range.end) {
                let id = parse_record_id(fetched.record.value).expect("a value has an id");
                if let Some(key) = fetched.record.key.filter(|_| !cluster.broker.faults.contains(&id)) {
                    task.add_scanned_key(key, fetched.offset);
                }
            }
        }
        task.finish_key_scan(&request, request.range.start);
    }
}
