//! Counts the cores that neither this process nor any other uses.

use std::num::NonZeroUsize;

use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System};

/// A core counts as free if this much of it is.
const MIN_FREE_RATIO: f32 = 0.75;

pub struct CoreMonitor {
    system: System,
    /// The cores that the operator has given to this process, whatever else the machine runs.
    reserved_count: Option<NonZeroUsize>,
}

impl CoreMonitor {
    pub fn new(reserved_count: Option<NonZeroUsize>) -> Result<Self, sysinfo::Error> {
        Ok(Self { system: System::new()?, reserved_count })
    }

    /// The average since the previous call.
    pub fn count_free_cores(&mut self) -> usize {
        let (system, pid) = (&mut self.system, Pid::from_u32(std::process::id()));
        system.refresh_cpu_usage();
        let refresh_kind = ProcessRefreshKind::nothing().with_cpu().without_tasks();
        system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, refresh_kind);
        let Some(process) = system.process(pid) else { return 0 };
        let count_unused = |count: NonZeroUsize| count.get() as f32 - process.cpu_usage() / 100.0;
        let free_count = self.reserved_count.map(count_unused).unwrap_or_else(|| {
            let idle_count = system.cpus().len() as f32 * (1.0 - system.global_cpu_usage() / 100.0);
            // This respects a container's CPU limit.
            std::thread::available_parallelism().map_or(0.0, count_unused).min(idle_count)
        });
        (free_count + 1.0 - MIN_FREE_RATIO) as usize
    }
}
