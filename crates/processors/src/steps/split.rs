use std::sync::atomic::{AtomicUsize, Ordering};

use catchment_config::Diagnostic;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{Action, Batch, Block, Builder, Config, Context, Halt};

/// Cuts a batch into smaller ones, which later steps such as `archive` take one at a time. A batch is the records that
/// one input has become. It never cuts a record's content: `unarchive` does.
///
/// ```yaml
/// - unarchive: { format: json_array }
/// - split: { size: 2 }
/// - archive: { format: json_array }
/// ```
///
/// ```text
/// in -> [1,2,3]
/// out <- [1,2]
/// out <- [3]
/// ```
#[derive(Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Split {
    /// The most records in a batch. 0 is no limit.
    size: usize,
    /// The most bytes in a batch of more than one record. 0 is no limit.
    byte_size: usize,
}

impl Default for Split {
    fn default() -> Self {
        Self { size: 1, byte_size: 0 }
    }
}

impl Config for Split {
    fn build(self, _: &mut Builder<'_>) -> Result<Action, Diagnostic> {
        Ok(Action::all(self))
    }
}

impl Block for Split {
    async fn run<'a>(&'a self, batch: &mut Batch<'a>, cx: Context<'a>) -> Result<(), Halt<'a>> {
        // Numbers are never used twice, so that the groups of two splits cannot run together.
        static GROUPS: AtomicUsize = AtomicUsize::new(1);
        let mut group = GROUPS.fetch_add(batch.len(), Ordering::Relaxed);
        let (mut count, mut bytes) = (0, 0);
        for entry in cx.iter_within_limits(batch) {
            let (_, item) = entry?;
            // Content that cannot be written fails at the step that writes it.
            let size = if self.byte_size == 0 { 0 } else { item.message.bytes(cx.arena()).map_or(0, <[u8]>::len) };
            if count > 0 && (count == self.size || bytes + size > self.byte_size) {
                (group, count, bytes) = (group + 1, 0, 0);
            }
            (item.group, count, bytes) = (group, count + 1, bytes + size);
        }
        Ok(())
    }
}
