//! What a seed chooses before the run: the steps, the partition counts and the input.

use serde_json::json;

use crate::events::START_TIME_MS;

/// 2020-01-01T00:00:00Z.
pub const FIRST_EVENT_TIME_MS: i64 = START_TIME_MS - 86_400_000;
/// The first is later than any window of the other records. The second is past the TTL of a value that a replay has
/// stored after the first.
const FINAL_EVENT_TIMES_MS: [i64; 2] = [FIRST_EVENT_TIME_MS + 3_600_000, FIRST_EVENT_TIME_MS + 7_200_000];
const FUTURE_EVENT_TIME_MS: i64 = START_TIME_MS + 365 * 86_400_000;
const KEY_COUNT: usize = 3;

pub fn draw_bool(probability: f32) -> bool {
    fastrand::f32() < probability
}

pub fn choose_one<T: Copy>(options: &[T]) -> T {
    options[fastrand::usize(..options.len())]
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Window {
    Fixed { size_ms: i64, every_ms: i64 },
    Session { gap_ms: i64 },
    Running { has_ttl: bool },
}

/// Each set includes the previous one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum FunctionSet {
    Commutative,
    Ordered,
    Unbounded,
}

#[derive(Clone, Copy, Debug)]
pub struct Aggregate {
    pub window: Window,
    pub functions: FunctionSet,
    pub corrects_late_records: bool,
    /// Ignored with no window.
    pub emits_changes: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Join {
    pub before_ms: i64,
    pub after_ms: i64,
    pub is_left_outer: bool,
}

#[derive(Clone, Copy, Debug)]
pub enum Step {
    Dedupe { within_ms: i64 },
    WithState { ttl_ms: Option<i64> },
    Cache { ttl_ms: Option<i64> },
    Lookup { is_temporal: bool, keeps_missing: bool },
    Join(Join),
}

/// The stage runs `step` and then `aggregate`, and has at least one of them.
#[derive(Clone, Debug)]
pub struct Config {
    pub step: Option<Step>,
    pub aggregate: Option<Aggregate>,
    /// Whether `step` uses a field as its key. Otherwise it uses the record's key.
    pub has_computed_key: bool,
    pub waits_before: bool,
    pub waits_after: bool,
    /// Whether `corrections` outlasts all replays. Otherwise it is `0s`.
    pub has_corrections: bool,
    pub has_idleness: bool,
    pub has_replays: bool,
    pub max_delay_ms: i64,
    /// For the left stream, the right stream, and the repartition topics.
    pub partition_counts: [usize; 3],
    pub worker_count: usize,
    pub failure_rate: f32,
}

/// Where a record fails until a replay fixes it, relative to the first keyed step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Defect {
    /// Its time cannot be read, so it moves no watermark.
    UnreadableTime,
    FailsBefore,
    FailsAfter,
    /// Its output is over the topic's limit, which is found only once all steps have run.
    Oversized,
}

#[derive(Clone, Debug)]
pub struct InputRecord {
    /// Its index. The records of a partition are in this order.
    pub id: usize,
    pub is_right: bool,
    pub partition: usize,
    pub key: Option<usize>,
    pub group: Option<usize>,
    pub time_ms: i64,
    pub amount: i64,
    pub defect: Option<Defect>,
    pub is_filtered: bool,
}

#[derive(Clone, Debug)]
pub struct TableRecord {
    pub key: usize,
    pub time_ms: i64,
}

pub struct Scenario {
    pub config: Config,
    /// After the first `regular_count`, each partition has one for each of [`FINAL_EVENT_TIMES_MS`], which no step takes.
    pub records: Vec<InputRecord>,
    pub regular_count: usize,
    /// How many records it takes for every watermark to pass every window.
    pub closing_count: usize,
    /// At most `max_delay_ms` out of order.
    pub table_records: Vec<TableRecord>,
}

impl Config {
    fn generate() -> Self {
        let (ttl_ms, is_chain) = (choose_one(&[None, Some(3000), Some(10_000)]), draw_bool(0.4));
        let (has_idleness, has_replays) = (draw_bool(0.5), draw_bool(0.6));
        let join = Join {
            before_ms: choose_one(&[0, 1000, 5000]),
            after_ms: choose_one(&[0, 2000, 5000]),
            // An aggregate refuses a row that corrects another, which rule 3 allows.
            is_left_outer: draw_bool(0.6) && !(is_chain && (has_idleness || has_replays)),
        };
        let step = match fastrand::u8(..16) {
            0..3 => Some(Step::Dedupe { within_ms: choose_one(&[1000, 4000, 15_000]) }),
            3..5 => Some(Step::WithState { ttl_ms }),
            5 => Some(Step::Cache { ttl_ms }),
            6 => Some(Step::Lookup { is_temporal: draw_bool(0.8), keeps_missing: draw_bool(0.5) }),
            7..10 => Some(Step::Join(join)),
            _ => None,
        };
        let is_chain = is_chain && matches!(step, Some(Step::Dedupe { .. } | Step::Join(_)));
        let has_corrections = is_chain || draw_bool(0.75);
        let window = match fastrand::u8(..7) {
            0..2 => Window::Fixed { size_ms: 5000, every_ms: 5000 },
            2..4 => Window::Fixed { size_ms: 6000, every_ms: choose_one(&[2000, 3000]) },
            4..6 => Window::Session { gap_ms: choose_one(&[1000, 3000, 6000]) },
            _ => Window::Running { has_ttl: draw_bool(0.7) },
        };
        let aggregate = Aggregate {
            window,
            functions: choose_one(&[FunctionSet::Commutative, FunctionSet::Ordered, FunctionSet::Unbounded]),
            corrects_late_records: has_corrections && draw_bool(0.15),
            emits_changes: draw_bool(0.35),
        };
        Self {
            step,
            aggregate: (step.is_none() || is_chain).then_some(aggregate),
            has_computed_key: draw_bool(0.5),
            waits_before: draw_bool(0.2),
            waits_after: draw_bool(0.2),
            has_corrections,
            has_idleness,
            has_replays,
            max_delay_ms: choose_one(&[0, 2000, 6000]),
            partition_counts: [(); 3].map(|()| fastrand::usize(1..=3)),
            worker_count: fastrand::usize(1..=3),
            failure_rate: choose_one(&[0.0, 0.02, 0.06]),
        }
    }

    pub fn get_join(&self) -> Option<Join> {
        if let Some(Step::Join(join)) = self.step { Some(join) } else { None }
    }

    /// Whether the first keyed step writes rows of its own, so that a failure after it is that of a row.
    pub fn starts_with_operator(&self) -> bool {
        matches!(self.step, None | Some(Step::Join(_)))
    }

    /// The key by which `step` finds the state of `record`.
    pub fn get_key(&self, record: &InputRecord) -> Option<usize> {
        if self.has_computed_key { record.group } else { record.key }
    }
}

impl InputRecord {
    pub fn encode_value(&self) -> Vec<u8> {
        let get_flag = |defect| u8::from(self.defect == Some(defect));
        let value = json!({
            "id": self.id, "bit": 1u64 << self.id, "group": self.group, "time": self.time_ms, "amount": self.amount,
            "before": get_flag(Defect::FailsBefore), "after": get_flag(Defect::FailsAfter),
            "untimed": get_flag(Defect::UnreadableTime), "oversized": get_flag(Defect::Oversized), "filtered": self.is_filtered,
        });
        value.to_string().into_bytes()
    }
}

impl Scenario {
    pub fn generate() -> Self {
        let (config, regular_count) = (Config::generate(), fastrand::usize(4..36));
        let (mut records, mut highest_ms) = (Vec::new(), FIRST_EVENT_TIME_MS + 20_000);
        // No watermark then tells idleness where to continue from. A restart would lose the replayed times too.
        let has_unreadable_times = config.has_idleness && config.failure_rate == 0.0 && draw_bool(0.15);
        let draw_key = || (!draw_bool(0.06)).then(|| fastrand::usize(..KEY_COUNT));
        for id in 0..regular_count {
            // Most times are whole seconds, so that they often lie exactly on a bound.
            highest_ms += choose_one(&[0, 0, 1000, 1000, 2000, 3000, 8000]);
            let delay_ms = choose_one(&[0, 0, 0, 0, 1, -1, 1000, 2000, 4000, 7000, 15_000]);
            let (is_right, key) = (config.get_join().is_some() && draw_bool(0.5), draw_key());
            let defect = match fastrand::u8(..20) {
                _ if has_unreadable_times => Some(Defect::UnreadableTime),
                5 => Some(Defect::UnreadableTime),
                _ if is_right => None,
                // The steps of `cache` carry the record through its repartition in metadata, which a replay cannot fix.
                2..5 if matches!(config.step, Some(Step::Cache { .. })) && config.has_replays => None,
                0..2 => Some(Defect::FailsBefore),
                2..4 if config.has_replays || !config.starts_with_operator() => Some(Defect::FailsAfter),
                4 if !config.starts_with_operator() && config.aggregate.is_none() => Some(Defect::Oversized),
                _ => None,
            };
            records.push(InputRecord {
                id,
                is_right,
                partition: key.unwrap_or(id) % config.partition_counts[usize::from(is_right)],
                key,
                group: draw_key(),
                time_ms: if draw_bool(0.03) { FUTURE_EVENT_TIME_MS } else { highest_ms - delay_ms },
                amount: fastrand::i64(-3..4),
                defect,
                is_filtered: !is_right && draw_bool(0.05),
            });
        }
        let sides = [false, true].into_iter().take(1 + usize::from(config.get_join().is_some()));
        for (time_ms, is_right) in
            FINAL_EVENT_TIMES_MS.into_iter().flat_map(|it| sides.clone().map(move |side| (it, side)))
        {
            for partition in 0..config.partition_counts[usize::from(is_right)] {
                let (id, is_filtered) = (records.len(), !is_right);
                let (key, group, amount, defect) = Default::default();
                records.push(InputRecord { id, is_right, partition, key, group, time_ms, amount, defect, is_filtered });
            }
        }
        let table_count = if matches!(config.step, Some(Step::Lookup { .. })) { 16 } else { 0 };
        let create_table_record = |index: i64| TableRecord {
            key: fastrand::usize(..KEY_COUNT),
            time_ms: FIRST_EVENT_TIME_MS + 10_000 + index * 4000 - choose_one(&[0, config.max_delay_ms]),
        };
        let table_records = (0..table_count).map(create_table_record).collect();
        let closing_count = regular_count.midpoint(records.len());
        Self { config, records, regular_count, closing_count, table_records }
    }
}
