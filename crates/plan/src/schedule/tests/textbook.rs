//! EASY and conservative backfilling as the literature has them, on bare counts of processors.

use fastrand::Rng;

use super::*;

const PROCESSORS: u32 = 16;

#[derive(Clone, Copy)]
struct Logged {
    submitted: u32,
    size: u32,
    limit: u32,
    runs_for: u32,
}

fn random_log(rng: &mut Rng) -> Vec<Logged> {
    let mut submitted = 0;
    let job = |_| {
        submitted += rng.u32(..12);
        let (widest, limit) = (if rng.bool() { 3 } else { PROCESSORS }, rng.u32(1..90));
        Logged { submitted, size: rng.u32(1..=widest), limit, runs_for: rng.u32(1..=limit) }
    };
    (0..60).map(job).collect()
}

/// The minute at which each job starts, when the first `quota` blocked jobs are given reservations.
fn textbook(log: &[Logged], quota: usize) -> Vec<u32> {
    let mut starts: Vec<Option<u32>> = vec![None; log.len()];
    for now in moments(log) {
        let started = log.iter().zip(&starts).filter_map(|(job, start)| Some((job, (*start)?)));
        let running = started.filter(|(job, start)| start + job.runs_for > now);
        let mut booked: Vec<_> = running.map(|(job, start)| (now, start + job.limit, job.size)).collect();
        let mut reserved = 0;
        for (job, start) in
            log.iter().zip(&mut starts).filter(|(job, start)| start.is_none() && job.submitted <= now)
        {
            let used =
                |at| booked.iter().filter(|one| (one.0..one.1).contains(&at)).map(|one| one.2).sum::<u32>();
            let fits = |&at: &u32| {
                let changes =
                    booked.iter().map(|one| one.0).filter(|change| (at..at + job.limit).contains(change));
                changes.chain([at]).all(|at| used(at) + job.size <= PROCESSORS)
            };
            let earliest = booked.iter().map(|one| one.1).chain([now]).filter(fits).min().unwrap();
            *start = (earliest == now).then_some(now);
            if earliest == now || reserved < quota {
                reserved += usize::from(earliest > now);
                booked.push((earliest, earliest + job.limit, job.size));
            }
        }
        if starts.iter().all(Option::is_some) {
            break;
        }
    }
    starts.into_iter().flatten().collect()
}

fn moments(log: &[Logged]) -> std::ops::Range<u32> {
    0..log.iter().map(|job| job.limit + 12).sum()
}

fn replay(log: &[Logged], nodes: u32, quota: usize) -> Vec<u32> {
    let conf = format!(
        "SchedulerParameters=bf_reservations={quota}\nNodeName=n[1-{nodes}] CPUs={} RealMemory=99",
        PROCESSORS / nodes
    );
    let mut cluster = Cluster::new(&conf);
    for now in moments(log) {
        cluster.now = after(now);
        let end =
            |(at, start): &(Time, Start)| *at + Seconds::from_minutes(log[start.job.0 as usize - 1].runs_for);
        let over: Vec<_> =
            cluster.starts.iter().filter(|one| end(one) == cluster.now).map(|one| one.1.job).collect();
        over.into_iter().for_each(|job| cluster.release(job));
        for job in log.iter().filter(|job| job.submitted == now) {
            let waiting = cluster.draft(
                "main",
                Resources { tasks: Some(job.size), ..Default::default() },
                minutes(job.limit),
            );
            cluster.enqueue(waiting);
        }
        cluster.settle();
    }
    cluster.starts.sort_by_key(|(_, start)| start.job);
    cluster.starts.iter().map(|(at, _)| at.since(MORNING).0 / 60).collect()
}

#[test]
fn one_reservation_is_easy_backfilling() {
    for seed in 0..8 {
        let log = random_log(&mut Rng::with_seed(seed));
        let easy = textbook(&log, 1);
        assert_eq!(replay(&log, 1, 1), easy, "seed {seed} on one node");
        assert_eq!(replay(&log, PROCESSORS, 1), easy, "seed {seed} with a node for each processor");
    }
}

#[test]
fn a_reservation_for_every_job_is_conservative_backfilling() {
    for seed in 0..3 {
        let log = &random_log(&mut Rng::with_seed(seed))[..35];
        assert_eq!(replay(log, 1, 1000), textbook(log, 1000), "seed {seed}");
    }
}
