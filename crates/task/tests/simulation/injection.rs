//! Injected failures, and the bugs that can be planted in the model worker.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PlantedBug {
    /// Tasks advance to the fetcher's positions while the batch still has records that they have not received.
    AdvancePastUnreceivedRecords,
    /// An abort keeps the outputs that were staged while the failed commit was in flight.
    KeepStagedOutputsOnAbort,
    /// A commit does not name the group's generation, so the broker cannot fence a zombie.
    CommitWithoutGeneration,
    /// Tasks are created with `semantics: events` for a stream of updates.
    IgnoreKeyOrder,
    /// A key scan is reported as finished without reading its range.
    SkipKeyScan,
    /// A new task is not given the records that it has in the retry topics.
    SkipRetryScan,
    /// The worker fetches nothing while memory is scarce, even where only a later record can free any.
    NeverFetchOverBudget,
}

/// Probabilities. The default injects nothing.
#[derive(Clone, Copy, Debug, Default)]
pub struct FailureRates {
    /// For each operation of a worker on the broker.
    pub crash: f32,
    /// For each record that is sent.
    pub send_error: f32,
    /// For each commit.
    pub abort: f32,
    pub lost_acknowledgement: f32,
    /// For each tick of the scheduler.
    pub rebalance: f32,
    pub freeze: f32,
    pub clock_jump: f32,
    /// For each call.
    pub slow_call: f32,
}

impl FailureRates {
    /// Each kind of failure is absent from half of the seeds, so that frequent ones do not mask the others.
    pub fn generate() -> Self {
        let draw_rate = |max_rate: f32| if fastrand::bool() { fastrand::f32() * max_rate } else { 0.0 };
        Self {
            crash: draw_rate(0.01),
            send_error: draw_rate(0.03),
            abort: draw_rate(0.2),
            lost_acknowledgement: draw_rate(0.1),
            rebalance: draw_rate(0.06),
            freeze: draw_rate(0.04),
            clock_jump: draw_rate(0.005),
            slow_call: draw_rate(0.1),
        }
    }
}

pub fn draw_bool(probability: f32) -> bool {
    fastrand::f32() < probability
}

pub fn choose_one<T: Copy>(options: &[T]) -> T {
    options[fastrand::usize(..options.len())]
}
