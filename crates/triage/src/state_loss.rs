//! Refuses to replay faults whose state was lost with an earlier control topic.

use catchment_broker::Error::Fatal;
use catchment_control::{ControlTable, StateLoss};

use crate::context::Triage;
use crate::error::Result;
use crate::options::ReplayOptions;
use crate::selection::Selection;

impl Triage<'_> {
    /// Fails if a selection may hold faults from before such a loss, unless `options.force` is set.
    ///
    /// Returns each loss with the id of its stage.
    pub(crate) fn check_state_losses<'s>(
        &self,
        selections: &[Selection<'s>],
        table: &ControlTable,
        options: &ReplayOptions<'_>,
    ) -> Result<Vec<(&'s str, StateLoss)>> {
        let mut losses = Vec::new();
        for Selection { broker, stage, filter, topic, .. } in
            selections.iter().filter(|it| it.stage.dead_letters.is_none())
        {
            let Some(replay_topic) = broker.describe_topic(&stage.replay_topic())? else { continue };
            let Some(loss) = StateLoss::find(&self.control, table, stage, &replay_topic)? else { continue };
            let mut starts = broker.find_offsets_at(topic, loss.at_ms)?.into_iter().zip(broker.list_offsets(topic)?);
            if !options.force && filter.since_ms < Some(loss.at_ms) && starts.any(|(newer, all)| all.start < newer) {
                return Err(Fatal(format!(
                    "the control topic was recreated, so faults of \"{}\" that were replayed before look open, and \
                     would be written twice. Select only later faults with --since, or pass --force",
                    stage.name
                ))
                .into());
            }
            losses.push((stage.id.as_str(), loss));
        }
        Ok(losses)
    }
}
