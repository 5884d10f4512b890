//! Makes nodes that start together agree on the offsets of `start: latest`, or of a time.
//!
//! A node announces its lookup, makes it, publishes the result, waits for the other announced lookups, and takes the
//! lowest offsets. A lookup that it does not see was announced after its own was made, and so cannot give lower ones.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use catchment_broker::Result;
use catchment_record::now_ms;
use serde::{Deserialize, Serialize};

use crate::rows::Registration;
use crate::table::{ControlTable, ControlTopic, Row};

/// A node that has not published its result this long after the announcement counts as dead.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(20);
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// By stage id.
type Registrations = BTreeMap<String, Registration>;

#[derive(Serialize, Deserialize)]
struct LookupRow {
    at_ms: i64,
    /// `None` until the lookup has been made.
    registrations: Option<Registrations>,
}

impl Row for LookupRow {
    const PREFIX: &str = "lookup";
}

impl LookupRow {
    fn is_expired(&self) -> bool {
        now_ms() - self.at_ms > LOOKUP_TIMEOUT.as_millis() as i64
    }
}

/// Dropping it removes its row, so keep it until the registrations are stored.
pub struct StartLookup<'a> {
    control: &'a ControlTopic<'a>,
    row_name: String,
}

impl<'a> StartLookup<'a> {
    pub fn announce(control: &'a ControlTopic<'a>) -> Result<Self> {
        let row_name = uuid::Uuid::new_v4().to_string();
        control.set_row(&row_name, Some(&LookupRow { at_ms: now_ms(), registrations: None }))?;
        Ok(Self { control, row_name })
    }

    /// Lowers the start offsets in `own` to those that other nodes have found, and brings `table` up to date.
    pub fn merge_concurrent(&self, table: &mut ControlTable, own: &mut Registrations) -> Result<()> {
        let row = LookupRow { at_ms: now_ms(), registrations: Some(own.clone()) };
        self.control.set_row(&self.row_name, Some(&row))?;
        let is_pending = |(_, row): &(&str, LookupRow)| row.registrations.is_none() && !row.is_expired();
        let started_at = Instant::now();
        self.control.update_table(table)?;
        while started_at.elapsed() < LOOKUP_TIMEOUT && table.list_rows("")?.iter().any(is_pending) {
            std::thread::sleep(POLL_INTERVAL);
            self.control.update_table(table)?;
        }
        let rows = table.list_rows::<LookupRow>("")?;
        for (id, registration) in own {
            let published = rows.iter().filter_map(|(_, row)| row.registrations.as_ref()?.get(id));
            published.chain(&table.get(id)?).for_each(|other| lower_start_offsets(registration, other));
        }
        let mut expired = rows.iter().filter(|(name, row)| *name != self.row_name && row.is_expired());
        expired.try_for_each(|(name, _)| self.control.set_row::<LookupRow>(name, None))
    }
}

impl Drop for StartLookup<'_> {
    fn drop(&mut self) {
        // A row that is left expires, and the next lookup removes it.
        _ = self.control.set_row::<LookupRow>(&self.row_name, None);
    }
}

fn lower_start_offsets(own: &mut Registration, other: &Registration) {
    for (topic, offsets) in own.inputs.iter_mut().filter(|_| own.start == other.start) {
        // The topic was created after the other lookup, and is read from its first record.
        if other.has_matched(topic) && !other.inputs.contains_key(topic) {
            offsets.clear();
        }
        let Some(other_offsets) = other.inputs.get(topic).filter(|it| !it.is_empty()) else { continue };
        if let Some(other_id) = other.start_topic_ids.get(topic)
            && own.start_topic_ids.entry(topic.clone()).or_insert(*other_id).conflicts_with(*other_id)
        {
            continue;
        }
        // A partition that either lookup lacks was added in between, and is read from its beginning.
        *offsets = match offsets.is_empty() {
            true => other_offsets.clone(),
            false => offsets.iter().zip(other_offsets).map(|(own, other)| *own.min(other)).collect(),
        };
    }
}
