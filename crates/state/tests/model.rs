//! Compares a store with a `BTreeMap`, under seeded random operations.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;

use catchment_state::{Checkpoint, StateDatabase, StateStore};
use fastrand::Rng;

const QUEUES: [u8; 2] = [0, 7];
const KEY_COUNT: usize = 120;

#[derive(Clone, Default)]
struct Model {
    values: BTreeMap<Vec<u8>, Vec<u8>>,
    /// Keyed by queue, time and scheduling order.
    timers: BTreeMap<(u8, i64, usize), Vec<u8>>,
}

impl Model {
    fn get_first_timer(&self, queue: u8) -> Option<(u8, i64, usize)> {
        self.timers.keys().find(|id| id.0 == queue).copied()
    }
}

type Record = (Vec<u8>, Option<Vec<u8>>);

struct Simulation {
    random: Rng,
    database: Option<Arc<StateDatabase>>,
    store: StateStore,
    current: Model,
    prepared: Option<(Model, Vec<Record>)>,
    committed: Model,
    changelog: Vec<Record>,
}

/// Includes the empty key, keys that differ only in trailing zeros, and long common prefixes.
fn build_key(index: usize) -> Vec<u8> {
    match index % 4 {
        0 => vec![0; index / 4],
        1 => [vec![b'k'; 150], index.to_be_bytes().to_vec()].concat(),
        _ => format!("key-number-{index}").into_bytes(),
    }
}

impl Simulation {
    fn generate_value(&mut self) -> Vec<u8> {
        let max_length = self.random.choice([0, 8, 8, 60, 60, 600, 3000]).unwrap();
        vec![self.random.u8(..); self.random.usize(..=max_length)]
    }

    fn get_checkpoint(&self) -> Checkpoint {
        Checkpoint { offset: self.changelog.len() as i64, at_ms: 7 }
    }

    fn run_step(&mut self, step: usize) {
        let key = build_key(self.random.usize(..KEY_COUNT));
        let queue = self.random.choice(QUEUES).unwrap();
        let time = (step / 100) as i64 + self.random.i64(-8..8);
        match self.random.usize(..1000) {
            ..150 => assert_eq!(self.store.get(&key).unwrap(), self.current.values.get(&key).map(Vec::as_slice)),
            150..270 => {
                let value = self.generate_value();
                self.store.put(&key, &value);
                self.current.values.insert(key, value);
            }
            270..370 => {
                self.store.delete(&key);
                self.current.values.remove(&key);
            }
            370..470 => {
                let suffix = self.generate_value();
                let edit = |value: &mut Vec<u8>| {
                    value.truncate(suffix.len() * 9);
                    value.extend(&suffix);
                    Ok::<_, ()>(value.clone())
                };
                assert_eq!(self.store.update(&key, edit).unwrap(), edit(self.current.values.entry(key).or_default()));
            }
            470..500 => {
                let seen = self.store.update(&key, |value| Err::<(), _>(value.clone())).unwrap();
                assert_eq!(seen, Err(self.current.values.get(&key).cloned().unwrap_or_default()));
            }
            500..700 => {
                let key = if self.random.u8(..20) == 0 { vec![self.random.u8(..); 17_000] } else { key };
                for index in 0..self.random.choice([1, 1, 1, 5]).unwrap() {
                    self.store.schedule_timer(queue, time, &key);
                    self.current.timers.insert((queue, time, step * 5 + index), key.clone());
                }
            }
            700..880 => (0..self.random.usize(1..5)).for_each(|_| self.pop_timer(queue, time - 4)),
            880..920 => {
                let expected = self.current.get_first_timer(queue).map(|id| id.1);
                assert_eq!(self.store.get_next_timer(queue).unwrap(), expected);
            }
            920..950 => self.prepare_commit(),
            950..982 => self.confirm_commit(),
            982..985 => {
                let _ = self.store.prepare_commit(|_, _| Err(()));
                self.abort();
            }
            985..989 => self.abort(),
            989..995 => self.store.flush().unwrap(),
            995..999 => self.reopen(),
            _ => self.restore_compacted_changelog(),
        }
    }

    fn pop_timer(&mut self, queue: u8, through: i64) {
        let id = self.current.get_first_timer(queue).filter(|id| id.1 <= through);
        let expected = id.map(|id| (id.1, self.current.timers.remove(&id).unwrap()));
        let mut key = b"stale".to_vec();
        assert_eq!(self.store.pop_timer(queue, through, &mut key).unwrap().map(|time| (time, key)), expected);
    }

    fn prepare_commit(&mut self) {
        let mut records = self.prepared.take().map(|(_, records)| records).unwrap_or_default();
        let (previous_count, had_changes) = (records.len(), self.store.has_changes());
        let Ok(()) = self.store.prepare_commit(|key, value| {
            records.push((key.to_vec(), value.map(<[u8]>::to_vec)));
            Ok::<_, Infallible>(())
        });
        assert!(had_changes || records.len() == previous_count);
        assert!(!self.store.has_changes());
        self.prepared = Some((self.current.clone(), records));
    }

    fn confirm_commit(&mut self) {
        if let Some((model, records)) = self.prepared.take() {
            self.committed = model;
            self.changelog.extend(records);
        }
        self.store.confirm_commit(self.get_checkpoint()).unwrap();
    }

    fn abort(&mut self) {
        self.store.abort();
        (self.current, self.prepared) = (self.committed.clone(), None);
    }

    /// Reopens with uncommitted writes pending, and sometimes reapplies the end of the changelog.
    fn reopen(&mut self) {
        if let Some(database) = &self.database {
            let expected = self.store.get_checkpoint();
            self.store = StateStore::in_memory();
            self.store = database.open_store("model", 0, "identity").unwrap();
            assert_eq!(self.store.get_checkpoint(), expected);
            (self.current, self.prepared) = (self.committed.clone(), None);
        } else {
            self.abort();
        }
        if self.random.bool() {
            for (key, value) in &self.changelog[self.changelog.len().saturating_sub(self.random.usize(..80))..] {
                self.store.restore_record(key, value.as_deref()).unwrap();
            }
            self.store.finish_restore(self.get_checkpoint()).unwrap();
        }
    }

    fn restore_compacted_changelog(&mut self) {
        self.store.clear().unwrap();
        assert_eq!(self.store.get_checkpoint(), None);
        let latest: BTreeMap<_, _> = self.changelog.drain(..).collect();
        self.changelog.extend(latest.into_iter().filter(|(_, value)| value.is_some()));
        self.random.shuffle(&mut self.changelog);
        for (key, value) in &self.changelog {
            self.store.restore_record(key, value.as_deref()).unwrap();
        }
        self.store.finish_restore(self.get_checkpoint()).unwrap();
        (self.current, self.prepared) = (self.committed.clone(), None);
    }

    fn compare_all(&mut self) {
        for key in (0..KEY_COUNT).map(build_key) {
            assert_eq!(self.store.get(&key).unwrap(), self.current.values.get(&key).map(Vec::as_slice));
        }
        for queue in QUEUES {
            (0..=self.current.timers.len()).for_each(|_| self.pop_timer(queue, i64::MAX));
        }
    }
}

fn check_against_model(memory_bytes: Option<usize>, seeds: std::ops::Range<u64>) {
    for seed in seeds {
        println!("seed {seed}");
        let directory = tempfile::tempdir().unwrap();
        let database = memory_bytes.map(|bytes| StateDatabase::open(directory.path(), bytes).unwrap());
        let store = database.as_ref().map(|database| database.open_store("model", 0, "identity").unwrap());
        let mut simulation = Simulation {
            random: Rng::with_seed(seed),
            database,
            store: store.unwrap_or_else(StateStore::in_memory),
            current: Model::default(),
            prepared: None,
            committed: Model::default(),
            changelog: Vec::new(),
        };
        (0..3000).for_each(|step| simulation.run_step(step));
        simulation.compare_all();
        simulation.restore_compacted_changelog();
        simulation.compare_all();
    }
}

#[test]
fn store_in_memory_matches_the_model() {
    check_against_model(None, 0..10);
}

#[test]
fn store_within_its_budget_matches_the_model() {
    check_against_model(Some(256 << 20), 10..16);
}

#[test]
fn store_that_evicts_often_matches_the_model() {
    check_against_model(Some(100_000), 20..24);
}

#[test]
fn store_with_no_memory_for_a_filter_matches_the_model() {
    check_against_model(Some(0), 30..31);
}
