//! The promises of the policy on random clusters, each judged by the naive planner.

use std::collections::BTreeSet;

use fastrand::Rng;
use muster_model::{GresRequest, GresScope, Memory, MiB, Switches};

use super::naive::{Naive, Turn, turns};
use super::*;
use crate::place::PartitionId;
use crate::schedule::forecast::Draft;
use crate::schedule::lane::Rank;
use crate::schedule::span::HORIZON;

const PARTITIONS: [&str; 6] = ["main", "main", "left", "right", "left,right", "urgent,main"];

fn random_cluster(rng: &mut Rng) -> Cluster {
    let (small, large) = (rng.u32(2..5), rng.u32(2..4));
    let quota = [1, 2, 5, 1000][rng.usize(..4)];
    let topology = if rng.bool() { "tree" } else { "default" };
    let conf = format!(
        "SchedulerParameters=bf_reservations={quota},max_switch_wait=100000
        TopologyPlugin=topology/{topology}
        Licenses=solver:4
        GresTypes=gpu
        NodeName=s[1-{small}] CPUs=4 RealMemory=8000
        NodeName=l[1-{large}] CPUs=8 RealMemory=16000 Gres=gpu:2
        PartitionName=left Nodes=s[1-{small}]
        PartitionName=right Nodes=l[1-{large}]
        PartitionName=urgent Nodes=s1,l1 PriorityTier=5"
    );
    let tree = format!(
        "SwitchName=a Nodes=s[1-{small}]\nSwitchName=b Nodes=l[1-{large}]\nSwitchName=top Switches=a,b"
    );
    Cluster::with_files(&conf, &[("topology.conf", &tree)])
}

fn random_request(rng: &mut Rng) -> Resources {
    let range = |min, max| Some(NodeRange { min, max });
    let tasks = Resources { tasks: Some(rng.u32(2..14)), ..Default::default() };
    let gpus = |count, per| vec![GresRequest { name: "gpu".into(), kind: None, count, per }];
    let wait = Some(Seconds::from_minutes(rng.u32(1..60)));
    let mut request = match rng.u32(..14) {
        0 | 1 => whole(rng.u32(1..4)),
        2 => tasks,
        3 => Resources { nodes: range(2, 2), ..tasks },
        4 => Resources { nodes: range(2, 4), ..cpus(rng.u32(1..4)) },
        5 => on(["s1", "l2", "s2,l1"][rng.usize(..3)], cpus(2)),
        6 => Resources { gres: gpus(rng.u64(1..3), GresScope::Node), ..cpus(1) },
        7 => Resources { gres: gpus(3, GresScope::Job), ..tasks },
        8 => Resources { sharing: Sharing::SameUser, ..cpus(1) },
        9 => Resources { switches: Some(Switches { count: 1, wait }), ..whole(2) },
        10 => Resources { contiguous: true, nodes: range(2, 2), ..cpus(3) },
        _ => cpus(rng.u32(1..7)),
    };
    request.memory = (rng.u32(..3) == 0).then(|| Memory::PerNode(MiB(rng.u64(1..9000))));
    if rng.u32(..6) == 0 { licensed(rng.u32(1..5), request) } else { request }
}

fn submit(cluster: &mut Cluster, rng: &mut Rng) {
    let limit = if rng.u32(..12) == 0 { TimeLimit::Unlimited } else { minutes(rng.u32(1..12) * 10) };
    let mut waiting = cluster.draft(PARTITIONS[rng.usize(..PARTITIONS.len())], random_request(rng), limit);
    waiting.owner = Uid(rng.u32(1000..1003));
    prioritize(&mut waiting, rng.u32(..3));
    match rng.u32(..12) {
        0 => waiting.copies = rng.u32(2..6),
        1 => waiting.time_min = Some(Seconds::from_minutes(rng.u32(1..30))),
        2 => waiting.deadline = Some(cluster.now + Seconds::from_minutes(rng.u32(30..300))),
        _ => {}
    }
    if !waiting.choices.is_empty() {
        cluster.enqueue(waiting);
    }
}

fn change_a_running_job(cluster: &mut Cluster, rng: &mut Rng) {
    let Some(job) = rng.choice(cluster.running.keys().copied()) else { return };
    let holding = cluster.running.get_mut(&job).unwrap();
    match rng.u32(..8) {
        0 => {
            holding.until = Some(cluster.now + Seconds::from_minutes(rng.u32(..100)));
            cluster.planner.set_end(job, holding.until, holding.exposure);
        }
        1 => {
            cluster.planner.release_node(job, &holding.allocation.nodes[0].node);
            cluster.running.retain(|&job, _| cluster.planner.ledger().holds(job));
        }
        _ => cluster.release(job),
    }
}

fn random_input(cluster: &mut Cluster, rng: &mut Rng) {
    match rng.u32(..21) {
        0..=8 if cluster.waiting.len() < 14 => submit(cluster, rng),
        0..=13 => change_a_running_job(cluster, rng),
        14 | 15 => cluster.now = cluster.now + Seconds(rng.u32(..2000)),
        16 => {
            let states = [Availability::Out, Availability::Ready, Availability::Ready, Availability::Asleep];
            cluster.planner.set_node(["s1", "s2", "l1"][rng.usize(..3)], states[rng.usize(..4)]);
        }
        20 => {
            let salt = rng.u32(1..100);
            let priority = |job: JobId, choice: &Choice| (job.0 + choice.shape.partition().0) * salt % 3;
            cluster.planner.reprioritize(|waiting, choice| priority(waiting.job, choice));
            for (&job, waiting) in &mut cluster.waiting {
                waiting.choices.iter_mut().for_each(|choice| choice.priority = priority(job, choice));
            }
        }
        17 => cluster.planner.set_partition_open("left", rng.u32(..3) > 0),
        _ => {
            let Some(job) = rng.choice(cluster.waiting.keys().copied()) else { return };
            let mut waiting = cluster.waiting.remove(&job).unwrap();
            prioritize(&mut waiting, rng.u32(..3));
            if rng.bool() { cluster.planner.withdraw(job) } else { cluster.enqueue(waiting) }
        }
    }
}

/// Goes down the queue as far as `stop`, and checks that the right jobs are reserved, each at its earliest.
fn check_reservations<'a>(
    cluster: &'a Cluster,
    draft: &Draft,
    mut stop: impl FnMut(&Naive, &Turn) -> bool,
) -> Naive<'a> {
    let mut naive = Naive::new(cluster);
    let quota = cluster.planner.machine().config().bf_reservations as usize;
    let (mut made, mut served) = (Vec::new(), BTreeSet::<PartitionId>::new());
    for turn in turns(cluster) {
        if stop(&naive, &turn) {
            return naive;
        }
        let (job, partitions) =
            (turn.waiting.job, turn.choices.iter().map(|choice| choice.shape.partition()));
        while made.iter().filter(|&&other| other == job).count() < turn.waiting.copies as usize
            && (made.len() < quota || partitions.clone().any(|partition| !served.contains(&partition)))
            && let Some(earliest) = naive.earliest(&turn)
        {
            let reservation = draft.plan.binding().get(made.len()).expect("a job lacks its reservation");
            assert_eq!(
                (reservation.job, reservation.start.max(cluster.now)),
                (job, earliest),
                "{:?}",
                turn.waiting
            );
            naive.reserve(reservation);
            made.push(job);
            served.extend(partitions.clone().filter(|_| earliest > cluster.now));
        }
    }
    assert_eq!(made.len(), draft.plan.binding().len());
    naive
}

fn fits_now(cluster: &Cluster, naive: &Naive, turn: &Turn) -> bool {
    turn.choices.iter().any(|choice| naive.fits(turn.waiting, choice, cluster.now))
}

/// It is the first job that fits, and it takes nothing that is reserved for one ahead.
fn check_start(cluster: &Cluster, start: &Start) {
    let draft = cluster.planner.outlook().draft(cluster.now, Rank::LAST);
    let mut first = None;
    let mut naive = check_reservations(cluster, &draft, |naive, turn| {
        first = fits_now(cluster, naive, turn).then_some(turn.waiting.job);
        first.is_some()
    });
    assert_eq!(first, Some(start.job));
    naive.start(cluster.waiting[&start.job].owner, start);
}

fn check_settled(cluster: &Cluster) {
    let outlook = cluster.planner.outlook();
    let (draft, forecast) = (outlook.draft(cluster.now, Rank::LAST), outlook.forecast(cluster.now));
    check_reservations(cluster, &draft, |naive, turn| {
        assert!(!fits_now(cluster, naive, turn), "{:?} could have started", turn.waiting);
        false
    });
    for &job in cluster.waiting.keys() {
        let reserved = draft.plan.binding().iter().filter(|one| one.job == job).map(|one| one.start).min();
        let promised = forecast.get(job).filter(|planned| planned.binding).map(|planned| planned.start);
        assert_eq!(promised, reserved.filter(|&start| start < HORIZON));
    }
}

/// Names the seed if the run panics.
struct Seed(u64);

impl Drop for Seed {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("seed {}", self.0);
        }
    }
}

fn for_seeds(count: u64, run: impl Fn(&mut Cluster, &mut Rng)) {
    let count = std::env::var("MUSTER_SEEDS").map_or(count, |count| count.parse().unwrap());
    for seed in (0..count).map(Seed) {
        let mut rng = Rng::with_seed(seed.0);
        run(&mut random_cluster(&mut rng), &mut rng);
    }
}

#[test]
fn no_start_delays_a_reserved_job_and_every_other_job_that_fits_starts() {
    for_seeds(25, |cluster, rng| {
        for _ in 0..80 {
            (0..rng.u32(1..4)).for_each(|_| random_input(cluster, rng));
            while cluster.slice(check_start) {}
            check_settled(cluster);
        }
    });
}

#[test]
fn inputs_between_slices_overbook_nothing_and_leave_nothing_behind() {
    let is_free = |cluster: &Cluster, start: &Start| {
        Naive::new(cluster).start(cluster.waiting[&start.job].owner, start);
    };
    for_seeds(25, |cluster, rng| {
        for _ in 0..12 {
            for _ in 0..25 {
                random_input(cluster, rng);
                cluster.slice(is_free);
            }
            while cluster.slice(is_free) {}
            check_settled(cluster);
        }
    });
}

#[test]
fn a_forecast_overbooks_nothing_and_leaves_out_no_job_that_has_a_start() {
    for_seeds(12, |cluster, rng| {
        for _ in 0..60 {
            let waiting =
                cluster.draft(PARTITIONS[rng.usize(..5)], random_request(rng), minutes(rng.u32(1..120)));
            if !waiting.choices.is_empty() {
                cluster.enqueue(waiting);
            }
        }
        cluster.settle();
        let (mut naive, mut planned) = (Naive::new(cluster), BTreeSet::new());
        cluster.planner.outlook().draft(cluster.now, Rank::LAST).plan_before(
            Rank::LAST,
            |_, reservation, _| {
                naive.reserve(reservation);
                planned.insert(reservation.job);
            },
        );
        assert!(planned.iter().eq(cluster.waiting.keys()));
    });
}

#[test]
fn an_outlook_is_not_touched_by_later_inputs() {
    for_seeds(10, |cluster, rng| {
        (0..40).for_each(|_| random_input(cluster, rng));
        cluster.settle();
        let (outlook, now, jobs) = (cluster.planner.outlook(), cluster.now, cluster.waiting.clone());
        let read = || {
            let forecast = outlook.forecast(now);
            jobs.keys().map(|&job| (forecast.get(job).cloned(), outlook.reason(job))).collect::<Vec<_>>()
        };
        let before = read();
        (0..40).for_each(|_| random_input(cluster, rng));
        cluster.settle();
        assert_eq!(read(), before);
    });
}
