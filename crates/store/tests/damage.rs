//! Whatever happens to its files, the store gives a state that was once committed, or refuses.

use std::fs;
use std::path::Path;

use muster_control::{Batch, Checkpoint, Event, Records};
use muster_model::NodeRecord;
use muster_store::{Cause, Place, Store};

const FILES: [&str; 4] = ["muster.db", "muster.db-wal", "muster.made", "muster.open"];

/// The files as a crash leaves them, and the records after each commit.
struct Crash {
    files: Vec<Vec<u8>>,
    states: Vec<Records>,
}

/// The first half of the commits is in the database, and the second in its log.
fn crash() -> Crash {
    let folder = tempfile::tempdir().unwrap();
    let (mut records, mut states) = (Records::default(), Vec::new());
    let mut store = Store::open(&Place::in_folder(folder.path()), "test").unwrap();
    for number in 0..8 {
        let record = NodeRecord { comment: Some("x".repeat(300).into()), ..NodeRecord::default() };
        let event = Event::Node(format!("n{number}").into(), record.into());
        records.apply(&event);
        let nodes = records.nodes.iter().map(|(name, record)| (name.clone(), Some(record.clone()))).collect();
        let checkpoint = (number == 1).then(|| Checkpoint { nodes, ..Checkpoint::default() });
        store.commit(&Batch { events: vec![event], checkpoint, ..Batch::default() }).unwrap();
        states.push(records.clone());
        if number == 3 {
            drop(store);
            store = Store::open(&Place::in_folder(folder.path()), "test").unwrap();
        }
    }
    Crash { files: FILES.map(|name| fs::read(folder.path().join(name)).unwrap()).into(), states }
}

impl Crash {
    /// How many commits are left after the damage.
    fn reopen(&self, damage: impl FnOnce(&Path)) -> Result<usize, Cause> {
        let folder = tempfile::tempdir().unwrap();
        FILES
            .iter()
            .zip(&self.files)
            .for_each(|(name, bytes)| fs::write(folder.path().join(name), bytes).unwrap());
        damage(folder.path());
        let restored = Store::open(&Place::in_folder(folder.path()), "test")
            .and_then(|mut store| store.load())
            .map_err(|error| error.cause)?;
        Ok(1 + self
            .states
            .iter()
            .position(|state| state == restored.records())
            .expect("a state that never was"))
    }
}

#[test]
fn a_log_that_is_cut_anywhere_gives_its_last_whole_commit() {
    let crash = crash();
    let log = &crash.files[1];
    let cut =
        |length| crash.reopen(|folder| fs::write(folder.join(FILES[1]), &log[..length]).unwrap()).unwrap();
    let mut kept: Vec<usize> = (0..log.len()).step_by(log.len() / 40).chain([log.len()]).map(cut).collect();
    kept.dedup();
    assert_eq!(kept, [4, 5, 6, 7, 8]);
}

#[test]
fn a_changed_byte_in_a_record_is_refused() {
    let crash = crash();
    let mut database = crash.files[0].clone();
    let comments = database.chunks_mut(128).filter(|chunk| chunk.iter().all(|&byte| byte == b'x'));
    comments.for_each(|chunk| chunk[0] = b'y');
    let reopened = crash.reopen(|folder| fs::write(folder.join(FILES[0]), &database).unwrap());
    assert!(matches!(reopened, Err(Cause::Damaged(_))), "{reopened:?}");
}

#[test]
fn a_wiped_page_is_refused_or_held_nothing_of_the_queue() {
    let crash = crash();
    let verdicts = (0..crash.files[0].len() / 4096).map(|page| {
        let mut database = crash.files[0].clone();
        database[page * 4096..][..4096].fill(0);
        crash.reopen(|folder| fs::write(folder.join(FILES[0]), database).unwrap())
    });
    let verdicts: Vec<_> = verdicts.collect();
    assert!(verdicts.iter().all(|verdict| matches!(verdict, Ok(8) | Err(Cause::Damaged(_)))), "{verdicts:?}");
    assert!(verdicts.iter().any(Result::is_err));
}

#[test]
fn a_folder_that_has_lost_a_file_is_refused_and_not_started_afresh() {
    let crash = crash();
    for lost in [&FILES[..1], &FILES[1..2], &FILES[..2], &[FILES[0], FILES[1], FILES[3]]] {
        let reopened =
            crash.reopen(|folder| lost.iter().for_each(|name| fs::remove_file(folder.join(name)).unwrap()));
        assert!(matches!(reopened, Err(Cause::Damaged(_))), "without {lost:?}: {reopened:?}");
    }
}
