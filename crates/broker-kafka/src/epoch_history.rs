//! The leader epochs under which a fetcher has reached the offsets of one partition.

use std::collections::BTreeMap;

use catchment_record::{LeaderEpoch, Offset};

/// The highest position that was seen under each epoch.
#[derive(Clone, Default)]
pub struct EpochHistory(BTreeMap<LeaderEpoch, Offset>);

impl EpochHistory {
    pub fn insert(&mut self, position: Offset, epoch: LeaderEpoch) {
        // An earlier epoch that reaches further was truncated.
        self.0.retain(|earlier, end| *earlier >= epoch || *end <= position);
        let end = self.0.entry(epoch).or_default();
        *end = position.max(*end);
    }

    /// An epoch under which the log reached `position`. It may be later than that of the last record before
    /// `position`, and then still reveals every truncation that follows.
    pub fn find_epoch(&self, position: Offset) -> Option<LeaderEpoch> {
        self.0.iter().find(|(_, end)| position <= **end).map(|(epoch, _)| *epoch)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn find_epochs(points: &[(i64, i32)], positions: [i64; 4]) -> [Option<i32>; 4] {
        let mut history = EpochHistory::default();
        points.iter().for_each(|&(position, epoch)| history.insert(Offset(position), LeaderEpoch(epoch)));
        positions.map(|position| history.find_epoch(Offset(position)).map(|epoch| epoch.0))
    }

    #[test]
    fn a_position_gets_the_first_epoch_that_reached_it() {
        assert_eq!(find_epochs(&[(10, 1), (5, 1), (20, 3)], [5, 10, 11, 21]), [Some(1), Some(1), Some(3), None]);
    }

    #[test]
    fn a_truncated_epoch_is_forgotten() {
        assert_eq!(find_epochs(&[(100, 1), (50, 2)], [40, 50, 60, 100]), [Some(2), Some(2), None, None]);
    }
}
