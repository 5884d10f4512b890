use catchment_config::Diagnostic;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{Action, Batch, Block, Builder, Config, Context, Halt};

/// Drops each record whose size is out of bounds, and a whole batch whose number of records is. A batch is the records
/// that one input has become. These are drops and not faults: to keep such records, use `fail` in a `switch`.
///
/// ```yaml
/// - bounds_check: { max_part_size: 65536 }
/// ```
#[derive(Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct BoundsCheck {
    /// The fewest bytes in a record.
    min_part_size: usize,
    /// The most bytes in a record.
    max_part_size: usize,
    /// The fewest records in a batch.
    min_parts: usize,
    /// The most records in a batch.
    max_parts: usize,
}

impl Default for BoundsCheck {
    fn default() -> Self {
        Self { min_part_size: 1, max_part_size: 1 << 30, min_parts: 1, max_parts: 100 }
    }
}

impl Config for BoundsCheck {
    fn build(self, _: &mut Builder<'_>) -> Result<Action, Diagnostic> {
        if self.min_part_size > self.max_part_size || self.min_parts > self.max_parts {
            return Err(Diagnostic::new("a lower bound is above its upper bound, so every record would be dropped"));
        }
        Ok(Action::all(self))
    }
}

impl Block for BoundsCheck {
    async fn run<'a>(&'a self, batch: &mut Batch<'a>, cx: Context<'a>) -> Result<(), Halt<'a>> {
        if !(self.min_parts..=self.max_parts).contains(&batch.len()) {
            batch.clear();
        }
        for entry in cx.iter_within_limits(std::mem::replace(batch, cx.batch([]))) {
            let (_, mut item) = entry?;
            match item.message.bytes(cx.arena()) {
                Ok(bytes) if !(self.min_part_size..=self.max_part_size).contains(&bytes.len()) => continue,
                Ok(_) => {}
                Err(error) => cx.fail(&mut item, error.into())?,
            }
            batch.push(item);
        }
        Ok(())
    }
}
