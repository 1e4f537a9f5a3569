//! Takes the leader or the database away, again and again, while jobs are submitted and run.
//!
//! `MUSTER_FAILOVERS=100 cargo test --release --test e2e failovers -- --nocapture` is the long run.

use std::collections::BTreeSet;

use nix::sys::signal::Signal;

use super::Site;
use crate::harness::wait_until;

/// Each of these notes a job's id and the time, once the job is acknowledged.
const SUBMITTER: &str = "until [ -e gate ]; do
    id=$(sbatch --parsable -o /dev/null --wrap 'echo $SLURM_JOB_ID >>ran') && echo $id $EPOCHREALTIME >>given
    sleep 0.02
done";

#[test]
fn no_job_is_lost_or_repeated_through_failovers() {
    let Some(mut site) = Site::start() else { return };
    let failovers = std::env::var("MUSTER_FAILOVERS").map_or(3, |count| count.parse().unwrap());
    let submitters = [(); 2].map(|()| site.network.command("login", SUBMITTER).spawn().unwrap());
    for round in 0..failovers {
        fail_over(&mut site, round);
        if round % 10 == 0 {
            site.database.control("restart");
        }
        await_more_jobs(&site);
        site.await_both_controllers();
    }
    site.network.files.open_gate();
    submitters.into_iter().for_each(|mut submitter| assert!(submitter.wait().unwrap().success()));
    site.network.await_output("login", "squeue -h && echo none", "none");

    let (given, ran) = (site.network.files.read("given"), site.network.files.read("ran"));
    let (given, mut times): (Vec<&str>, Vec<&str>) =
        given.lines().filter_map(|line| line.split_once(' ')).unzip();
    let (ids, runs) = (BTreeSet::from_iter(given.iter().copied()), BTreeSet::from_iter(ran.lines()));
    assert_eq!(ids.len(), given.len(), "an id was given twice");
    assert_eq!(runs.len(), ran.lines().count(), "a job ran twice");
    assert_eq!(ids, runs, "a job was lost, or ran unacknowledged");
    times.sort_unstable();
    let seconds = |time: &str| time.parse::<f64>().unwrap();
    let gap = times.windows(2).map(|pair| seconds(pair[1]) - seconds(pair[0])).fold(0.0, f64::max);
    println!(
        "{failovers} failovers, {} jobs, and at most {gap:.1} s between two acknowledgements",
        ids.len()
    );
}

fn fail_over(site: &mut Site, round: u32) {
    let leader = site.leader();
    let await_other = |site: &Site| wait_until("a takeover", || site.leader() != leader);
    match round % 3 {
        0 => {
            site.network.kill(&leader);
            await_other(site);
            site.network.start(&leader, "slurmctld");
        }
        1 => {
            site.network.signal(&leader, Signal::SIGSTOP);
            await_other(site);
            site.network.signal(&leader, Signal::SIGCONT);
        }
        _ => {
            site.network.plug(&leader, false);
            await_other(site);
            site.network.plug(&leader, true);
        }
    }
}

fn await_more_jobs(site: &Site) {
    let count = || site.network.files.read("ran").lines().count();
    let before = count();
    wait_until("more jobs to run", || count() >= before + 10);
}
