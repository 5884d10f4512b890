//! Counts of record outcomes, for one transaction or for a whole run.

use catchment_envelope::Kind;
use catchment_plan::Stage;
use catchment_processors::Failure;

/// How many causes are distinguished by their text. Further ones are distinguished by step and kind alone.
const MAX_CAUSES: usize = 32;

#[derive(Clone, Debug, Default)]
pub struct OutcomeCounts {
    pub written: u64,
    pub dropped: u64,
    pub faulted: u64,
    /// Records sent to a retry topic. They settle later.
    pub retried: u64,
    /// Records written to each of the stage's outputs. One input may give several.
    pub outputs: Vec<u64>,
    pub causes: Vec<CauseCount>,
    /// Failures that a catch handled.
    pub caught: u64,
}

/// The failures that have one cause. It holds no record's contents.
#[derive(Clone, Debug)]
pub struct CauseCount {
    pub count: u64,
    pub kind: Kind,
    pub code: i64,
    pub label: String,
    pub path: String,
    pub what: String,
    /// Whether these records were dropped, under `on_error: log`, rather than faulted.
    pub dropped: bool,
}

impl OutcomeCounts {
    pub fn for_stage(stage: &Stage) -> Self {
        Self { outputs: vec![0; stage.destinations().count()], ..Self::default() }
    }

    pub fn settled(&self) -> u64 {
        self.written + self.dropped + self.faulted
    }

    pub(crate) fn count_failure(&mut self, failure: &Failure<'_>, dropped: bool) {
        *(if dropped { &mut self.dropped } else { &mut self.faulted }) += 1;
        self.find_or_insert_cause(failure.kind, failure.code, failure.label, failure.path, failure.shape, dropped)
            .count += 1;
    }

    pub fn add(&mut self, other: &Self) {
        self.written += other.written;
        self.dropped += other.dropped;
        self.faulted += other.faulted;
        self.retried += other.retried;
        self.caught += other.caught;
        self.outputs.iter_mut().zip(&other.outputs).for_each(|(total, more)| *total += more);
        for it in &other.causes {
            self.find_or_insert_cause(it.kind, it.code, &it.label, &it.path, &it.what, it.dropped).count += it.count;
        }
    }

    fn find_or_insert_cause(
        &mut self,
        kind: Kind,
        code: i64,
        label: &str,
        path: &str,
        what: &str,
        dropped: bool,
    ) -> &mut CauseCount {
        let find = |causes: &[CauseCount], code: i64, what: &str| {
            causes.iter().position(|it| {
                (it.kind, it.code, it.dropped) == (kind, code, dropped) && it.what == what && it.path == path
            })
        };
        let index = find(&self.causes, code, what).unwrap_or_else(|| {
            let (code, what) =
                if self.causes.len() < MAX_CAUSES { (code, what) } else { (kind.code(), "other causes") };
            find(&self.causes, code, what).unwrap_or_else(|| {
                let (label, path, what) = (label.to_owned(), path.to_owned(), what.to_owned());
                self.causes.push(CauseCount { count: 0, kind, code, label, path, what, dropped });
                self.causes.len() - 1
            })
        });
        &mut self.causes[index]
    }
}
