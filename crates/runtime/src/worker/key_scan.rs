//! Reads the keys that a task has settled since the `replay` command's check for later records ended.

use std::collections::HashSet;
use std::ops::Range;

use catchment_broker::{Broker, Error, scan_topic};
use catchment_envelope::Fault;
use catchment_record::Offset;
use catchment_task::KeyScanRequest;

use super::config::Result;
use super::state::Worker;

/// How far the clocks of the command's machine and of the nodes may differ. A fault that is missed holds a replay back.
const CLOCK_SKEW_MS: i64 = 60_000;

impl Worker {
    /// Runs a scan that a task waits for, and returns whether there was one. No transaction may be open.
    ///
    /// It first waits for the commit in flight, whose faults the scan must see.
    pub(super) fn run_key_scan(&mut self) -> Result<bool> {
        let Some(request) = self.tasks.take_key_scan() else { return Ok(false) };
        self.finish_commit()?;
        let (context, partition) = (&self.config.context, request.task.partition.index());
        let broker = &*context.broker;
        let input = broker.require_topic(self.task_context.get_topic_name(request.task.topic_index))?;
        let source = (&*input.name, self.task_context.origin_topic_ids[request.task.topic_index].as_deref());
        let faulted = find_faulted_offsets(broker, &context.stage().fault_topic, source, &request)?;
        let start = broker.list_offsets(&input)?[partition].start.clamp(request.range.start, request.range.end);
        let mut ranges = vec![Offset(0)..Offset(0); input.partitions];
        ranges[partition] = start..request.range.end;
        let task = self.tasks.get_task(request.task).expect("revoking a task drops its scans");
        scan_topic(broker, &input, &ranges, |fetched| {
            if let Some(key) = fetched.record.key.filter(|_| !faulted.contains(&fetched.offset)) {
                task.add_scanned_key(key, fetched.offset);
            }
            Ok::<_, Error>(())
        })
        .map_err(Error::retry_if_out_of_range)?;
        task.finish_key_scan(&request, start);
        Ok(true)
    }
}

/// The offsets in the request's range whose records became faults.
///
/// A replay of such a fault follows the one that is being checked, since it was sent later to the same partition.
fn find_faulted_offsets(
    broker: &dyn Broker,
    fault_topic: &str,
    (input, topic_id): (&str, Option<&str>),
    request: &KeyScanRequest,
) -> Result<HashSet<Offset>> {
    let topic = broker.require_topic(fault_topic)?;
    let starts = broker.find_offsets_at(&topic, request.since_ms - CLOCK_SKEW_MS)?;
    let ranges: Vec<Range<_>> =
        starts.into_iter().zip(broker.list_offsets(&topic)?).map(|(start, range)| start..range.end).collect();
    let mut offsets = HashSet::new();
    scan_topic(broker, &topic, &ranges, |fetched| {
        if let Some(Ok(Fault { envelope, .. })) = fetched.record.value.map(Fault::parse)
            && (&*envelope.source.topic, envelope.source.partition) == (input, request.task.partition.0)
            && envelope.get_origin().topic_id == topic_id
            && request.range.contains(&Offset(envelope.source.offset))
        {
            offsets.insert(Offset(envelope.source.offset));
        }
        Ok::<_, Error>(())
    })
    .map_err(Error::retry_if_out_of_range)?;
    Ok(offsets)
}
