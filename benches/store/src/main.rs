//! Measures the state store alone, at the default memory budget. It reads `/proc`, so it runs only on Linux.
//!
//! `cargo run --release -p catchment-bench-store -- LOAD RECORDS KEYS [STORES]`
//!
//! | Load | For each record |
//! |---|---|
//! | `dedupe` | A `get` that misses, a `put` of 10 bytes and a timer, which deletes the key `KEYS` records later. |
//! | `join` | A `get` of a recent key, an `update` of 200 bytes and a timer, which deletes the key `KEYS` records later. |
//! | `window` | An `update` of 60 bytes, for a random one of `KEYS` keys. |
//! | `counter` | A `get` and a `put` of 20 bytes, for a random one of `KEYS` keys. All keys are inserted beforehand, and the stores are closed. |
//!
//! Keys are 16 random bytes. Commits come every 100,000 records, and are confirmed just before the next. The CPU time
//! covers all threads, and includes opening the stores and the last flush.

use std::convert::Infallible;
use std::fs;
use std::hint::black_box;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use catchment_state::{Checkpoint, StateDatabase, StateStore};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const MEMORY_BYTES: usize = 256 << 20;
const RECORDS_PER_COMMIT: u64 = 100_000;
/// How many consecutive records go to one store, as a fetch would deliver them.
const RECORDS_PER_BATCH: u64 = 100;
/// Timers are rounded up to a multiple of this. A record's time is its index.
const TIMER_RESOLUTION: u64 = 1000;

/// Takes the record's index, the number of keys and the number of stores.
type ProcessRecord = fn(&mut StateStore, u64, u64, u64) -> Result<()>;

/// The finalizer of SplitMix64.
fn mix_bits(index: u64) -> u64 {
    let bits = index.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ bits >> 31
}

fn build_key(index: u64) -> [u8; 16] {
    (u128::from(mix_bits(index)) << 64 | u128::from(mix_bits(!index))).to_be_bytes()
}

fn process_dedupe(store: &mut StateStore, index: u64, key_count: u64, _: u64) -> Result<()> {
    let key = build_key(index);
    ensure!(store.get(&key)?.is_none(), "record {index} was taken for a duplicate");
    store.put(&key, &[1; 10]);
    store.schedule_timer(0, (index + key_count).next_multiple_of(TIMER_RESOLUTION) as i64, &key);
    Ok(())
}

fn process_join(store: &mut StateStore, index: u64, key_count: u64, store_count: u64) -> Result<()> {
    let round_length = RECORDS_PER_BATCH * store_count;
    let distance = (1 + mix_bits(index) % (key_count / round_length).max(1)) * round_length;
    if let Some(earlier_index) = index.checked_sub(distance) {
        let is_found = store.get(&build_key(earlier_index))?.is_some();
        ensure!(is_found || distance >= key_count, "record {index} missed its match");
    }
    let key = build_key(index);
    let Ok(()) = store.update(&key, |value| {
        value.extend_from_slice(&[2; 200]);
        Ok::<_, Infallible>(())
    })?;
    store.schedule_timer(0, (index + key_count).next_multiple_of(TIMER_RESOLUTION) as i64, &key);
    Ok(())
}

fn process_window(store: &mut StateStore, index: u64, key_count: u64, store_count: u64) -> Result<()> {
    let Ok(()) = store.update(&build_key(mix_bits(index) % (key_count / store_count).max(1)), |value| {
        value.resize(60, 0);
        value[0] = value[0].wrapping_add(1);
        Ok::<_, Infallible>(())
    })?;
    Ok(())
}

/// The key is hexadecimal text, like those of `benches/state.py`.
fn increment_counter(store: &mut StateStore, key_index: u64) -> Result<u8> {
    let bits = mix_bits(key_index);
    let key: [u8; 16] = std::array::from_fn(|index| b"0123456789abcdef"[(bits >> (4 * index) & 15) as usize]);
    let count = store.get(&key)?.map_or(0, |value| value[0]);
    store.put(&key, &[count.saturating_add(1); 20]);
    Ok(count)
}

fn process_counter(store: &mut StateStore, index: u64, key_count: u64, store_count: u64) -> Result<()> {
    let key_index = mix_bits(!index) % (key_count / store_count).max(1);
    ensure!(increment_counter(store, key_index)? > 0, "record {index} missed its counter");
    Ok(())
}

fn insert_counter(store: &mut StateStore, index: u64, _: u64, store_count: u64) -> Result<()> {
    let key_index = index / (RECORDS_PER_BATCH * store_count) * RECORDS_PER_BATCH + index % RECORDS_PER_BATCH;
    ensure!(increment_counter(store, key_index)? == 0, "record {index} found a counter");
    Ok(())
}

/// Confirms each store's previous commit, and prepares the next. Returns the number of changelog records.
fn commit_stores(stores: &mut [StateStore], offset: u64) -> Result<u64> {
    let mut record_count = 0;
    for store in stores {
        store.confirm_commit(Checkpoint { offset: offset as i64, at_ms: 0 })?;
        let Ok(()) = store.prepare_commit(|key, value| {
            black_box((key, value));
            record_count += 1;
            Ok::<_, Infallible>(())
        });
    }
    Ok(record_count)
}

fn read_cpu_seconds() -> Result<f64> {
    const TICKS_PER_SECOND: f64 = 100.0;
    let text = fs::read_to_string("/proc/self/stat")?;
    let fields = text.rsplit_once(") ").context("/proc/self/stat has no command name")?.1.split(' ');
    Ok(fields.skip(11).take(2).map(str::parse::<f64>).sum::<Result<f64, _>>()? / TICKS_PER_SECOND)
}

fn read_peak_mebibytes() -> Result<u64> {
    let text = fs::read_to_string("/proc/self/status")?;
    let field = text.lines().find_map(|line| line.strip_prefix("VmHWM:")).context("/proc/self/status has no VmHWM")?;
    Ok(field.trim_end_matches("kB").trim().parse::<u64>()? >> 10)
}

fn main() -> Result<()> {
    const USAGE: &str = "expected the arguments dedupe|join|window|counter RECORDS KEYS [STORES]";
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let (load, numbers) = arguments.split_first().context(USAGE)?;
    let process_record = match load.as_str() {
        "dedupe" => process_dedupe,
        "join" => process_join,
        "window" => process_window,
        "counter" => process_counter,
        _ => bail!(USAGE),
    };
    let numbers: Vec<u64> = numbers.iter().map(|text| text.parse()).collect::<Result<_, _>>().context(USAGE)?;
    let (record_count, key_count, store_count) = match numbers[..] {
        [records @ (1..), keys] => (records, keys, 4),
        [records @ (1..), keys, stores @ (1..)] => (records, keys, stores),
        _ => bail!(USAGE),
    };

    let directory = tempfile::tempdir()?;
    let database = StateDatabase::open(directory.path(), MEMORY_BYTES)?;
    let open_stores = || -> Result<Vec<StateStore>> {
        (0..store_count).map(|partition| Ok(database.open_store(load, partition as i32, "")?)).collect()
    };
    let run_load = |name: &str, process_record: ProcessRecord, record_count: u64| -> Result<()> {
        let (started_at, start_cpu_seconds) = (Instant::now(), read_cpu_seconds()?);
        let (mut stores, mut longest_commit, mut changelog_count, mut key) =
            (open_stores()?, Duration::ZERO, 0, Vec::new());
        for index in 0..record_count {
            let store = &mut stores[(index / RECORDS_PER_BATCH % store_count) as usize];
            process_record(store, index, key_count, store_count)?;
            while store.pop_timer(0, index as i64, &mut key)?.is_some() {
                store.delete(&key);
            }
            if store.is_transaction_full() || (index + 1) % RECORDS_PER_COMMIT == 0 {
                let commit_started_at = Instant::now();
                changelog_count += commit_stores(&mut stores, index)?;
                longest_commit = longest_commit.max(commit_started_at.elapsed());
            }
        }
        for offset in [record_count, record_count + 1] {
            changelog_count += commit_stores(&mut stores, offset)?;
        }
        stores.iter_mut().try_for_each(StateStore::flush)?;
        let size_bytes: u64 = stores.iter().map(StateStore::get_size_bytes).sum();
        drop(stores);
        let (elapsed, cpu_seconds) = (started_at.elapsed(), read_cpu_seconds()? - start_cpu_seconds);
        let stores = open_stores()?;
        let reopen_cpu_seconds = read_cpu_seconds()? - start_cpu_seconds - cpu_seconds;
        ensure!(stores.iter().all(|store| store.get_checkpoint().is_some()), "a reopened store has no checkpoint");

        println!(
            "{name}, {record_count} records, {key_count} keys, {store_count} stores: {:.0} ns of CPU per record, \
         {elapsed:.1?} elapsed, peak {} MiB, disk {} MiB, {changelog_count} changelog records, \
         longest commit {longest_commit:.0?}, reopen {reopen_cpu_seconds:.2} s of CPU",
            cpu_seconds * 1e9 / record_count as f64,
            read_peak_mebibytes()?,
            size_bytes >> 20,
        );
        Ok(())
    };
    if load == "counter" {
        run_load("insert", insert_counter, key_count.max(1).next_multiple_of(RECORDS_PER_BATCH * store_count))?;
    }
    run_load(load, process_record, record_count)
}
