//! Searches and sums, against a walk through every job.

mod places;

use std::collections::BTreeSet;

use muster_control::{Archived, Batch, FinishedStep, History, Write};
use muster_model::history::{Chronicle, Entry, HOUR, Imported, Period, Use};
use muster_model::{
    Allocation, ArrayPart, BlobId, End, Exit, Gid, Identity, Job, JobId, JobRef, JobSpec, NodeShare, Outcome,
    RequestId, Run, Step, StepId, Time, TimeLimit, Tres, Uid,
};
use muster_store::{Cutoffs, Place, Store};

const DAY: i64 = 24 * HOUR;

fn job(id: u32, uid: u32, [eligible, started, ended]: [i64; 3]) -> Job {
    let owner = Identity {
        uid: Uid(uid),
        gid: Gid(1),
        groups: vec![],
        user: format!("u{uid}").into(),
        group: "g".into(),
    };
    let share = NodeShare { node: "n1".into(), cpus: (0..=id % 3).collect(), ..NodeShare::default() };
    let allocation = Allocation { nodes: vec![share], ..Allocation::default() };
    let end = End::new(Time(ended), Outcome::Completed, Exit::SUCCESS);
    Job {
        eligible: Some(Time(eligible)),
        run: Some(Run::new("main".into(), allocation.into(), Time(started), TimeLimit::Unlimited).into()),
        end: Some(end.into()),
        ..Job::new(JobId(id), owner.into(), JobSpec::default().into(), RequestId([0; 16]), Time(eligible))
    }
}

/// Of every length from none to months, and thousands that end in the same second.
fn jobs() -> Vec<Job> {
    let mut random = fastrand::Rng::with_seed(7);
    let mut times = |id| {
        let [wait, run] =
            [(); 2].map(|()| random.i64(0..1 << 22) >> random.u32(0..if id % 50 == 0 { 1 } else { 22 }));
        let eligible = random.i64(0..100 * DAY);
        if id > 500 {
            [50 * DAY - id % 2, 50 * DAY, 50 * DAY + 5]
        } else {
            [eligible, eligible + wait, eligible + wait + run]
        }
    };
    (1..=9000).map(|id| job(id, id % 3, times(i64::from(id)))).collect()
}

fn retire(store: &mut Store, jobs: &[Job]) {
    let step = |job: &Job| {
        let step = Step::new(StepId::Batch, "batch".into(), Default::default(), job.submitted);
        Archived::Step(job.key(StepId::Batch), FinishedStep { step, ended: job.submitted }.into())
    };
    for part in jobs.chunks(3000) {
        let archived = part.iter().flat_map(|job| [step(job), Archived::Retired(job.clone().into())]);
        store.commit(&Batch { writes: archived.map(Write::Archive).collect(), ..Batch::default() }).unwrap();
    }
}

fn filled(place: &Place, jobs: &[Job]) -> Store {
    let mut store = Store::open(place, "test").unwrap();
    retire(&mut store, jobs);
    store
}

fn period(from: i64, until: i64) -> Period {
    Period { from: Time(from), until: Time(until) }
}

/// Each job's id, and how many steps it has.
fn found(store: &Store, period: Period, owners: Option<&[Uid]>) -> Vec<(u32, usize)> {
    let mut found = Vec::new();
    let mut note = |job: Chronicle| {
        found.push((job.entry.job.id.0, job.steps.len()));
        Ok(())
    };
    store.archive().reader().unwrap().during(period, owners, true, &mut note).unwrap();
    found
}

fn ended(job: &Job) -> i64 {
    job.end.as_ref().unwrap().at.0
}

fn a_period_has_the_jobs_that_overlap_it_and_its_sums_are_theirs(place: &Place) {
    let jobs = jobs();
    let store = filled(place, &jobs);
    let spans = [
        (0, 1),
        (70 * HOUR, 75 * HOUR),
        (49 * DAY + HOUR, 53 * DAY + 7 * HOUR),
        (80 * DAY, 90 * DAY),
        (0, 300 * DAY),
    ];
    for (from, until) in spans.map(|(from, until)| (from, until.max(HOUR))) {
        let overlaps = |job: &&Job| job.submitted.0 <= until && ended(job) >= from;
        let expected = |uid: Option<u32>| -> Vec<_> {
            let own = jobs.iter().filter(overlaps).filter(|job| uid.is_none_or(|uid| job.owner.uid.0 == uid));
            own.map(|job| (job.id.0, 1)).collect()
        };
        assert_eq!(found(&store, period(from, until), None), expected(None));
        assert_eq!(found(&store, period(from, until), Some(&[Uid(1)])), expected(Some(1)));

        let (mut counted, mut waited) = (Use::default(), 0);
        for entry in jobs.iter().map(|job| Entry::of(job.clone().into())) {
            counted.add_run(period(from, until), entry.running(Time(0)).unwrap(), &entry.allocated());
            waited += u64::from(entry.waiting(Time(0)).unwrap().within(period(from, until)).length().0);
        }
        let sums = store
            .archive()
            .reader()
            .unwrap()
            .sums(period(from, until), &[(JobId(1), 0), (JobId(1), 1)])
            .unwrap();
        let mut summed = Use::default();
        sums.uses.values().for_each(|more| summed.add(more));
        assert_eq!(summed, counted);
        assert_eq!(
            sums.loads.values().map(|load| load.allocated).sum::<u64>(),
            counted.seconds.get(&Tres::Cpu)
        );
        assert_eq!(sums.loads.values().map(|load| load.waiting).sum::<u64>(), waited);
        assert_eq!(Vec::from_iter(sums.counted), [(JobId(1), 0)]);
    }
}

fn each_kind_is_purged_at_its_own_age(place: &Place) {
    let jobs = &jobs()[..1500];
    let mut store = filled(place, jobs);
    let [old, new] = [BlobId([1; 16]), BlobId([2; 16])];
    let keep =
        |id, ended| [Write::Blob(id, "x".into()), Write::KeepBlob(id, Time(ended)), Write::DropBlob(id)];
    let writes = [keep(old, DAY), keep(new, 90 * DAY), keep(new, DAY)].into_iter().flatten().collect();
    store.commit(&Batch { writes, ..Batch::default() }).unwrap();
    let used = |store: &Store, from, until| {
        store.archive().reader().unwrap().sums(period(from, until), &[]).unwrap().uses
    };
    let later = used(&store, 20 * DAY, 200 * DAY);

    let cutoffs = Cutoffs {
        events: None,
        jobs: Some(Time(40 * DAY)),
        steps: Some(Time(60 * DAY)),
        usage: Some(Time(20 * DAY + 9)),
    };
    while store.purge(cutoffs).unwrap() {}
    let kept = jobs
        .iter()
        .filter(|job| ended(job) >= 40 * DAY)
        .map(|job| (job.id.0, usize::from(ended(job) >= 60 * DAY)));
    assert_eq!(found(&store, Period::ALWAYS, None), kept.collect::<Vec<_>>());
    assert!(used(&store, 0, 20 * DAY).is_empty());
    assert_eq!(used(&store, 20 * DAY, 200 * DAY), later);
    assert_eq!(
        [old, new].map(|id| store.archive().reader().unwrap().blob(id).unwrap()),
        [None, Some("x".into())]
    );
}

fn a_name_finds_every_attempt_and_a_recall_the_last(place: &Place) {
    let task = |id, task: u32, attempt| {
        let array = ArrayPart { array: JobId(5), tasks: [task].into_iter().collect() };
        Job { array: Some(array), attempt, ..job(id, 0, [1, 2, 3]) }
    };
    let mut store =
        filled(place, &[task(6, 0, 1), task(7, 1, 0), task(5, 2, 0), job(u32::MAX - 1, 0, [1, 2, 3])]);
    let writes = [task(6, 0, 0), task(8, 3, 0)].map(|job| Write::Archive(Archived::Attempt(job.into())));
    store.commit(&Batch { writes: writes.into(), ..Batch::default() }).unwrap();
    let reader = store.archive().reader().unwrap();
    let named = |name: &str| {
        let mut found = BTreeSet::new();
        let mut note = |job: Chronicle| {
            found.insert((job.entry.job.id.0, job.entry.job.attempt));
            Ok(())
        };
        reader.named(&name.parse::<JobRef>().unwrap(), false, &mut note).unwrap();
        Vec::from_iter(found)
    };
    assert_eq!(named("5"), [(5, 0), (6, 0), (6, 1), (7, 0), (8, 0)]);
    assert_eq!(named("5_1"), [(5, 0), (7, 0)]);
    assert_eq!(named("4294967294"), [(u32::MAX - 1, 0)]);
    assert_eq!(
        reader.recall(&[JobId(5), JobId(7), JobId(9)]).unwrap(),
        [task(5, 2, 0), task(6, 0, 1), task(7, 1, 0)]
    );
}

fn an_import_adds_each_job_once_and_takes_no_id_of_the_clusters_own(place: &Place) {
    let mut store = filled(place, &[job(2, 0, [1, 2, 3])]);
    let imported = |id| Chronicle {
        entry: Entry {
            job: Job { attempt: 77, ..job(id, 0, [0, 0, HOUR]) }.into(),
            imported: Some(Imported::default().into()),
        },
        steps: Vec::new(),
    };
    let [first, again] = [(); 2].map(|()| store.import(&[1, 2, 3, 4].map(imported), vec![3]).unwrap());
    assert_eq!([first.added, first.known, again.added, again.known], [2, 0, 0, 2]);
    assert_eq!(again.clashes, [1, 3]);
    let sums = store.archive().reader().unwrap().sums(period(0, HOUR), &[]).unwrap();
    assert_eq!(sums.uses.values().map(Use::jobs).sum::<u64>(), 3);
}

fn a_search_that_has_paused_holds_up_no_commit(place: &Place) {
    let jobs = jobs();
    let mut store = filled(place, &jobs[..300]);
    let (reader, mut more) = (store.archive().reader().unwrap(), jobs[300..].chunks(10));
    let mut write = |job: Chronicle| {
        retire(
            &mut store,
            more.next().filter(|_| job.entry.job.id.0.is_multiple_of(100)).unwrap_or_default(),
        );
        Ok(())
    };
    reader.during(Period::ALWAYS, None, true, &mut write).unwrap();
    assert_eq!(found(&store, Period::ALWAYS, None).len(), 330);
}

places::on_both_stores!(
    a_period_has_the_jobs_that_overlap_it_and_its_sums_are_theirs,
    each_kind_is_purged_at_its_own_age,
    a_name_finds_every_attempt_and_a_recall_the_last,
    an_import_adds_each_job_once_and_takes_no_id_of_the_clusters_own,
    a_search_that_has_paused_holds_up_no_commit
);
