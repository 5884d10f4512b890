//! Damaged files give an error or an empty store, and never a wrong result.

use std::convert::Infallible;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use catchment_state::{Checkpoint, Result, StateDatabase, StateStore};
use fastrand::Rng;

const KEY_COUNT: u32 = 300;

fn list_files(directory: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    let mut paths: Vec<_> =
        entries.flat_map(|path| if path.is_dir() { list_files(&path) } else { vec![path] }).collect();
    paths.retain(|path| !path.ends_with("catchment.lock"));
    paths.sort();
    paths
}

/// Gives every key the value `round`, so that all tables have the same layout and differ in their values.
fn write_round(store: &mut StateStore, round: u8) -> Result<()> {
    (0..KEY_COUNT).for_each(|index| store.put(&index.to_be_bytes(), &[round; 30]));
    store.schedule_timer(0, round.into(), &[round]);
    let Ok(()) = store.prepare_commit(|_, _| Ok::<_, Infallible>(()));
    store.confirm_commit(Checkpoint { offset: round.into(), at_ms: 0 })?;
    store.flush()
}

/// Asserts that every read that succeeds agrees with the store's checkpoint.
fn verify_contents(store: &mut StateStore) -> Result<()> {
    let round = store.get_checkpoint().map(|checkpoint| checkpoint.offset as u8);
    for index in 0..KEY_COUNT {
        assert_eq!(store.get(&index.to_be_bytes())?.map(<[u8]>::to_vec), round.map(|round| vec![round; 30]));
    }
    for expected_time in (1..=round.unwrap_or(0)).map(|round| Some(round.into())).chain([None]) {
        assert_eq!(store.pop_timer(0, i64::MAX, &mut Vec::new())?, expected_time);
    }
    store.abort();
    Ok(())
}

/// The budget of 0 sends every read to the disk.
fn create_store(directory: &Path) -> (Arc<StateDatabase>, StateStore) {
    let database = StateDatabase::open(directory, 0).unwrap();
    let mut store = database.open_store("store", 0, "").unwrap();
    (1..=3).for_each(|round| write_round(&mut store, round).unwrap());
    (database, store)
}

fn damage_file(path: &Path, other_path: &Path, kind: usize, random: &mut Rng) {
    let mut bytes = fs::read(path).unwrap();
    let offset = random.usize(..bytes.len());
    let modified_at = fs::metadata(path).unwrap().modified().unwrap();
    match kind {
        0 => return fs::remove_file(path).unwrap(),
        1 => {
            let spare_path = path.with_extension("spare");
            let renames = [(path, &*spare_path), (other_path, path), (&spare_path, other_path)];
            return renames.into_iter().for_each(|(from, to)| fs::rename(from, to).unwrap());
        }
        2 => bytes.truncate(offset),
        _ => bytes[offset] ^= 1 << random.u8(..8),
    }
    fs::write(path, bytes).unwrap();
    // A failing disk does not update the modification time.
    fs::File::open(path).unwrap().set_modified(modified_at).unwrap();
}

/// Runs `check` for each file of a store and each kind of damage, with a function that inflicts it.
fn check_each_damage(check: impl Fn(&Path, Arc<StateDatabase>, StateStore, &mut dyn FnMut())) {
    let directory = tempfile::tempdir().unwrap();
    drop(create_store(directory.path()));
    let file_count = list_files(directory.path()).len();
    let mut random = Rng::with_seed(1);
    for (file_index, kind) in (0..file_count).flat_map(|index| (0..6).map(move |kind| (index, kind))) {
        let directory = tempfile::tempdir().unwrap();
        let (database, store) = create_store(directory.path());
        let paths = list_files(directory.path());
        let (path, other_path) = (&paths[file_index], &paths[(file_index + 1) % file_count]);
        println!("damage of kind {kind} to {}", path.display());
        check(path, database, store, &mut || damage_file(path, other_path, kind, &mut random));
    }
}

fn is_table(path: &Path) -> bool {
    path.parent().unwrap().ends_with("tables")
}

#[test]
fn store_damaged_while_closed_opens_empty_or_intact() {
    check_each_damage(|path, database, store, inflict_damage| {
        drop(store);
        inflict_damage();
        let mut store = database.open_store("store", 0, "").unwrap();
        assert!(!is_table(path) || store.get_checkpoint().is_none());
        verify_contents(&mut store).unwrap();
        write_round(&mut store, 4).unwrap();
    });
}

#[test]
fn store_damaged_while_open_fails_and_reopens_empty() {
    check_each_damage(|path, database, mut store, inflict_damage| {
        inflict_damage();
        let result = verify_contents(&mut store).and_then(|()| write_round(&mut store, 4));
        drop(store);
        let mut store = database.open_store("store", 0, "").unwrap();
        assert!(!is_table(path) || store.get_checkpoint().is_none());
        if let Err(error) = result {
            assert!(error.is_damage(), "{error}");
            assert_eq!(store.get_checkpoint(), None);
        }
        verify_contents(&mut store).unwrap();
    });
}

#[test]
fn directory_deleted_while_open_is_damage() {
    let directory = tempfile::tempdir().unwrap();
    let (database, mut store) = create_store(directory.path());
    fs::remove_dir_all(directory.path()).unwrap();
    let error = verify_contents(&mut store).and_then(|()| write_round(&mut store, 4)).unwrap_err();
    assert!(error.is_damage(), "{error}");
    drop(store);

    let mut store = database.open_store("store", 0, "").unwrap();
    assert_eq!(store.get_checkpoint(), None);
    write_round(&mut store, 1).unwrap();
    verify_contents(&mut store).unwrap();
}

#[test]
fn directory_of_another_partition_is_not_used() {
    let directory = tempfile::tempdir().unwrap();
    let (database, _) = create_store(directory.path());
    let path = list_files(directory.path())[0].parent().unwrap().to_str().unwrap().to_owned();
    fs::rename(&path, format!("{}-1", path.strip_suffix("-0").unwrap())).unwrap();
    assert_eq!(database.open_store("store", 1, "").unwrap().get_checkpoint(), None);
}

#[test]
fn emptying_a_store_keeps_files_that_it_did_not_create() {
    let directory = tempfile::tempdir().unwrap();
    let (database, _) = create_store(directory.path());
    let paths = list_files(directory.path());
    let mut foreign_paths = [paths[0].with_file_name("notes.txt"), paths[1].with_file_name("notes.txt")].to_vec();
    foreign_paths.push(directory.path().join("v1"));
    foreign_paths.iter().for_each(|path| fs::write(path, "text").unwrap());
    database.open_store("store", 0, "another identity").unwrap();
    assert_eq!(list_files(directory.path()), foreign_paths);
}
