mod places;

use std::os::unix::fs::MetadataExt;

use muster_control::{Archived, Batch, Checkpoint, Event, History, JobEvent, Records, Write};
use muster_model::{
    BlobId, End, Exit, Gid, Hold, Identity, Job, JobId, JobSpec, Outcome, RequestId, Time, Uid,
};
use muster_store::{Cause, Contender, Place, Store};

fn job(id: u32) -> Job {
    let owner =
        Identity { uid: Uid(7), gid: Gid(7), groups: vec![], user: "ada".into(), group: "ada".into() };
    Job::new(JobId(id), owner.into(), JobSpec::default().into(), RequestId([id as u8; 16]), Time(5))
}

fn batch(records: &mut Records, events: Vec<Event>) -> Batch {
    let writes = events.iter().filter_map(|event| records.apply(event)).map(Write::Archive).collect();
    Batch { events, writes, ..Batch::default() }
}

fn a_checkpoint_and_the_journal_after_it_give_the_records_back(place: &Place) {
    let mut records = Records::default();
    let mut store = Store::open(place, "test").unwrap();
    store.commit(&batch(&mut records, vec![Event::Submitted(job(1).into())])).unwrap();

    let mut second = batch(&mut records, vec![Event::Submitted(job(2).into())]);
    let jobs = records.jobs.iter().map(|(id, job)| (*id, Some(job.clone()))).collect();
    second.checkpoint = Some(Checkpoint { head: records.head.clone(), jobs, ..Checkpoint::default() });
    store.commit(&second).unwrap();
    store.commit(&batch(&mut records, vec![Event::Job(JobId(1), JobEvent::Held(Some(Hold::User)))])).unwrap();

    drop(store);
    assert_eq!(*Store::open(place, "test").unwrap().load().unwrap().records(), records);
}

fn a_retired_job_is_recalled_and_a_dropped_blob_is_gone(place: &Place) {
    let mut store = Store::open(place, "test").unwrap();
    let end = End::new(Time(9), Outcome::Failed, Exit::Code(3));
    let finished = Job { end: Some(end.into()), ..job(1) };
    let [kept, dropped] = [BlobId([1; 16]), BlobId([2; 16])];
    let writes = vec![
        Write::Archive(Archived::Retired(finished.clone().into())),
        Write::Blob(kept, "a".into()),
        Write::Blob(dropped, "b".into()),
        Write::DropBlob(dropped),
    ];
    store.commit(&Batch { writes, ..Batch::default() }).unwrap();
    assert_eq!(store.archive().reader().unwrap().recall(&[JobId(1), JobId(2)]).unwrap(), [finished]);
    assert_eq!([store.blob(kept).unwrap(), store.blob(dropped).unwrap()], [Some("a".into()), None]);
}

places::on_both_stores!(
    a_checkpoint_and_the_journal_after_it_give_the_records_back,
    a_retired_job_is_recalled_and_a_dropped_blob_is_gone
);

#[test]
fn the_store_is_private_and_has_one_user() {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(&Place::in_folder(folder.path()), "test").unwrap();
    let readers = [(); 2].map(|()| store.archive().reader().unwrap());
    assert!(readers.into_iter().all(|reader| reader.recall(&[JobId(1)]).unwrap().is_empty()));
    // The lock is the process's, and shared memory would be a file beside the database, its log and two stamps.
    let file = format!(":{} ", folder.path().join("muster.db").metadata().unwrap().ino());
    let locks = std::fs::read_to_string("/proc/locks").unwrap();
    assert!(locks.lines().any(|lock| lock.contains(" WRITE ") && lock.contains(&file)), "{locks}");
    assert_eq!(folder.path().read_dir().unwrap().count(), 4);
    assert!(
        folder.path().read_dir().unwrap().all(|file| file.unwrap().metadata().unwrap().mode() & 0o077 == 0)
    );
}

#[test]
fn a_store_that_is_newer_foreign_or_damaged_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let (path, cause) = (folder.path().join("muster.db"), |cluster| {
        Store::open(&Place::in_folder(folder.path()), cluster).err().unwrap().cause
    });
    drop(Store::open(&Place::in_folder(folder.path()), "test").unwrap());
    assert!(matches!(cause("other"), Cause::OtherCluster(_)));
    rusqlite::Connection::open(&path).unwrap().pragma_update(None, "user_version", 99).unwrap();
    assert!(matches!(cause("test"), Cause::TooNew(99)));
    std::fs::write(&path, [7; 8192]).unwrap();
    assert!(matches!(cause("test"), Cause::Damaged(_)));
}

/// The standby is left behind by more checkpoints than the journal keeps, and then follows it again.
#[test]
fn a_standby_follows_the_journal_and_fences_a_silent_leader() {
    let server = places::postgres::Postgres::on_loopback();
    let place = Place::on_server(&server.url(), None).unwrap();
    let (mut leader, mut standby) = (Store::open(&place, "test").unwrap(), Contender::new(place, "test"));
    let mut records = Records::default();
    for id in 1..=50 {
        let mut next = batch(&mut records, vec![Event::Submitted(job(id).into())]);
        let jobs = vec![(JobId(id), Some(job(id).into()))];
        next.checkpoint =
            (id < 48).then(|| Checkpoint { head: records.head.clone(), jobs, ..Checkpoint::default() });
        leader.commit(&next).unwrap();
        if !(3..45).contains(&id) {
            assert!(standby.contend(true).unwrap().is_none());
        }
    }
    let (heir, restored) = loop {
        match standby.contend(true).unwrap() {
            Some(turn) => break turn,
            None => std::thread::sleep(std::time::Duration::from_millis(50)),
        }
    };
    assert!(heir.epoch() > leader.epoch() && *restored.records() == records);
    assert!(leader.confirm().unwrap_err().ends_term() && leader.beat().unwrap_err().ends_term());
}
