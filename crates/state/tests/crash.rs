//! A child process writes to a store until it is killed or cannot write, and the store must then match its checkpoint.
//!
//! The child is this executable with the argument `--write`, so the file has its own `main` and no test harness.

use std::convert::Infallible;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use catchment_state::{Checkpoint, Result, StateDatabase, StateStore};

const KEY_COUNT: i64 = 50;
/// How many transactions later a timer fires.
const TIMER_DELAY: i64 = 5;

fn open_store(directory: &Path) -> Result<StateStore> {
    StateDatabase::open(directory, 1 << 20)?.open_store("store", 0, "")
}

fn get_offset(store: &StateStore) -> i64 {
    store.get_checkpoint().map_or(0, |checkpoint| checkpoint.offset)
}

/// Transaction `offset` sets one key to `offset`, deletes the next, schedules a timer and pops an earlier one.
fn write_transaction(store: &mut StateStore, offset: i64) -> Result<()> {
    store.put(&(offset % KEY_COUNT).to_be_bytes(), &offset.to_be_bytes().repeat(50));
    store.delete(&((offset + 1) % KEY_COUNT).to_be_bytes());
    store.schedule_timer(0, offset + TIMER_DELAY, &offset.to_be_bytes());
    store.pop_timer(0, offset, &mut Vec::new()).map(drop)
}

/// Flushes each transaction while the next is open, and prints the offset that it has flushed.
fn write_until_failure(directory: &Path) -> Result<Infallible> {
    let mut store = open_store(directory)?;
    let mut offset = get_offset(&store);
    write_transaction(&mut store, offset)?;
    loop {
        offset += 1;
        let Ok(()) = store.prepare_commit(|_, _| Ok::<_, Infallible>(()));
        write_transaction(&mut store, offset)?;
        store.confirm_commit(Checkpoint { offset, at_ms: 0 })?;
        store.flush()?;
        println!("{offset}");
    }
}

fn verify_store(directory: &Path, flushed_offset: i64) {
    let mut store = open_store(directory).unwrap();
    let end = get_offset(&store);
    assert!(end >= flushed_offset, "the checkpoint is at {end}, but {flushed_offset} was flushed");
    for offset in end - KEY_COUNT..end {
        let expected = (offset >= 0 && offset > end - KEY_COUNT).then(|| offset.to_be_bytes().repeat(50));
        assert_eq!(store.get(&offset.rem_euclid(KEY_COUNT).to_be_bytes()).unwrap(), expected.as_deref());
    }
    let mut key = Vec::new();
    for offset in (end - TIMER_DELAY).max(0)..end {
        assert_eq!(store.pop_timer(0, i64::MAX, &mut key).unwrap(), Some(offset + TIMER_DELAY));
        assert_eq!(key, offset.to_be_bytes());
    }
    assert_eq!(store.get_next_timer(0).unwrap(), None);
}

fn killed_store_matches_its_checkpoint(executable: &Path) {
    let kill_count = std::env::var("CATCHMENT_TEST_KILL_COUNT").map_or(25, |text| text.parse().unwrap());
    let (directory, mut random) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(1));
    for _ in 0..kill_count {
        let mut child =
            Command::new(executable).arg("--write").arg(directory.path()).stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
        let flushed_offset = lines.nth(random.usize(..12)).expect("the child has exited").unwrap().parse().unwrap();
        // Varies the point within a flush or a compaction at which the child dies.
        std::thread::sleep(Duration::from_micros(random.u64(..10_000)));
        child.kill().unwrap();
        child.wait().unwrap();
        verify_store(directory.path(), flushed_offset);
    }
}

/// A limit on the size of files fails a write part of the way through, as a full disk does, and needs no privileges.
fn failed_write_is_an_error_and_keeps_the_last_flush(executable: &Path) {
    // In blocks of 512 bytes: a flush fails under the first limit, and only a compaction under the second.
    for (block_count, min_flushed_offset) in [(1, 0), (16, 8)] {
        let directory = tempfile::tempdir().unwrap();
        let script = format!(r#"trap "" XFSZ; ulimit -f {block_count}; exec "$0" --write "$1""#);
        let output = Command::new("sh").args(["-c", &script]).arg(executable).arg(directory.path()).output().unwrap();
        let message = String::from_utf8(output.stderr).unwrap();
        assert!(message.starts_with("is_damage=false") && message.contains("--state-dir"), "{message}");
        let flushed_offset = output.stdout.lines().count() as i64;
        assert!(flushed_offset >= min_flushed_offset, "only {flushed_offset} flushes succeeded");
        verify_store(directory.path(), flushed_offset);
    }
}

fn main() {
    if let [_, flag, directory] = &std::env::args().collect::<Vec<_>>()[..]
        && flag == "--write"
    {
        let Err(error) = write_until_failure(directory.as_ref());
        return eprintln!("is_damage={}: {error}", error.is_damage());
    }
    let executable = std::env::current_exe().unwrap();
    killed_store_matches_its_checkpoint(&executable);
    println!("test killed_store_matches_its_checkpoint ... ok");
    failed_write_is_an_error_and_keeps_the_last_flush(&executable);
    println!("test failed_write_is_an_error_and_keeps_the_last_flush ... ok");
}
