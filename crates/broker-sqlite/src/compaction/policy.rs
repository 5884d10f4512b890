//! When a partition is compacted, and how far, under Kafka's topic settings and their defaults.

use std::collections::BTreeMap;

use catchment_broker::Result;
use catchment_record::{Offset, Partition};

use crate::connections::Connections;

pub struct CompactionPolicy {
    segment_ms: i64,
    segment_bytes: i64,
    min_lag_ms: i64,
    max_lag_ms: i64,
    min_dirty_ratio: f64,
}

impl CompactionPolicy {
    pub fn new(settings: &BTreeMap<String, String>) -> Self {
        let get_number = |key| settings.get(key).and_then(|text| text.parse().ok()).filter(|number| *number >= 0);
        let ratio = settings.get("min.cleanable.dirty.ratio").and_then(|text| text.parse().ok());
        Self {
            segment_ms: get_number("segment.ms").unwrap_or(7 * 24 * 3_600_000),
            segment_bytes: get_number("segment.bytes").unwrap_or(1 << 30),
            min_lag_ms: get_number("min.compaction.lag.ms").unwrap_or(0),
            max_lag_ms: get_number("max.compaction.lag.ms").unwrap_or(i64::MAX),
            min_dirty_ratio: ratio.filter(|ratio| (0.0..=1.0).contains(ratio)).unwrap_or(0.5),
        }
    }

    /// The offset up to which a pass is due, if one is. `clean_end` is where the last pass ended.
    ///
    /// A pass reads the clean blocks too. It waits for `min_dirty_ratio`, so its cost is proportional to the new bytes.
    pub fn find_due_end(
        &self,
        connections: &Connections,
        topic: &str,
        partition: Partition,
        clean_end: Offset,
        now_ms: i64,
    ) -> Result<Option<Offset>> {
        let Some(oldest) = connections.lock_reader().list_blocks(topic, partition, clean_end, 1)?.pop() else {
            return Ok(None);
        };
        let (clean_bytes, dirty_bytes) = connections.lock_reader().count_bytes(topic, partition, clean_end)?;
        let is_overdue = now_ms - oldest.appended_at >= self.max_lag_ms;
        let is_due = |bytes: i64| is_overdue || bytes as f64 >= self.min_dirty_ratio * (clean_bytes + bytes) as f64;
        let (mut end, mut cleanable_bytes, mut page_length) = (clean_end, 0, 1);
        'pages: while is_due(dirty_bytes) {
            let blocks = connections.lock_reader().list_blocks(topic, partition, end, page_length)?;
            for block in &blocks {
                let later_bytes = dirty_bytes - cleanable_bytes - block.byte_count as i64;
                if !self.is_cleanable((now_ms - block.appended_at).max(0), later_bytes) {
                    break 'pages;
                }
                (end, cleanable_bytes) = (block.end, cleanable_bytes + block.byte_count as i64);
            }
            if blocks.len() < page_length as usize {
                break;
            }
            page_length = 1024;
        }
        Ok((end > clean_end && is_due(cleanable_bytes)).then_some(end))
    }

    /// Kafka never compacts the active segment. The log has no segments, so it keeps all that could be in that one.
    fn is_cleanable(&self, age_ms: i64, later_bytes: i64) -> bool {
        age_ms >= self.min_lag_ms
            && (age_ms >= self.segment_ms.min(self.max_lag_ms) || later_bytes >= self.segment_bytes)
    }
}
