//! One seed: a storm of work and faults in random order, then calm.

use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;
use muster_model::{Job, JobId, Prospect, Seconds, Uid};
use muster_wire::link::Order;
use muster_wire::request::{Cancellation, JobAction, NodeCommand, NodeUpdate, Request, Selection};

use crate::world::{Outcome, World};
use crate::{Finding, workload};

const MOVES: usize = 1500;

/// What a seed has exercised.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub jobs: usize,
    pub launches: usize,
    pub crashes: usize,
    pub node_faults: usize,
}

/// A failure names its seed, and the same seed always fails in the same way.
pub fn run(seed: u64) -> Result<Tally, Finding> {
    let result = catch_unwind(AssertUnwindSafe(|| play(&mut Rng::with_seed(seed))));
    result.unwrap_or_else(|_| Err("a panic".into())).map_err(|finding| format!("seed {seed}: {finding}"))
}

fn play(rng: &mut Rng) -> Outcome<Tally> {
    let (conf, companions) = workload::machine(rng);
    let companions: Vec<(&str, &str)> =
        companions.iter().map(|(name, text)| (*name, text.as_str())).collect();
    let mut world = World::new(&conf, &companions)?;
    let mut tally = Tally::default();
    for _ in 0..MOVES {
        if rng.u32(..100) < 2 { fault(&mut world, rng, &mut tally)? } else { ordinary_move(&mut world, rng)? }
    }
    calm(&mut world)?;
    Ok(Tally { jobs: world.checks.accepted.len(), launches: world.checks.launches(), ..tally })
}

/// Each part of the cluster moves on its own, so messages and commits are late by any amount.
fn ordinary_move(world: &mut World, rng: &mut Rng) -> Outcome {
    let node = rng.usize(..world.nodes.len());
    match rng.u32(..100) {
        0..5 => {
            let known: Vec<JobId> = world.checks.accepted.keys().copied().collect();
            let request = workload::request(rng, &known, world.now);
            let user =
                if matches!(request, Request::Submit(_)) { Uid(rng.u32(1000..1003)) } else { Uid::ROOT };
            world.send(user, request);
        }
        5..12 => world.set_time(world.now + Seconds(rng.u32(1..6))),
        12..27 => _ = world.think()?,
        27..47 => _ = world.commit(rng.u32(..20) == 0)?,
        47..50 => _ = world.hand_back(),
        50..60 => _ = world.dial(node),
        60..85 => _ = world.deliver_order(node)?,
        _ => _ = world.deliver_report(node),
    }
    Ok(())
}

fn fault(world: &mut World, rng: &mut Rng, tally: &mut Tally) -> Outcome {
    let node = rng.usize(..world.nodes.len());
    let name = world.nodes[node].name.clone();
    match rng.u32(..12) {
        0..2 => {
            tally.crashes += 1;
            return world.crash(rng.bool());
        }
        2 => world.switch(&name, false),
        3..6 => world.switch(&name, true),
        6 => world.cut(node),
        // The node has given the connection up, and the controller has not noticed.
        7 => world.nodes[node].link = None,
        8 | 9 => repeat_messages(world, node),
        10 => world.set_time(world.now + Seconds(rng.u32(..90))),
        _ => world.set_time(world.now - Seconds(rng.u32(..30))),
    }
    tally.node_faults += 1;
    Ok(())
}

fn repeat_messages(world: &mut World, node: usize) {
    let Some(link) = &mut world.nodes[node].link else { return };
    let order: Option<Order> = link.orders.front().cloned();
    order.into_iter().for_each(|order| link.orders.push_front(order));
    link.reports.extend(link.reports.front().cloned());
}

/// With the faults over and whatever people held let go, every job has to end that can.
fn calm(world: &mut World) -> Outcome {
    for _ in 0..40 {
        mend(world)?;
        world.wait(Seconds(400))?;
        if world.core.records().jobs.values().all(|job| job.is_finished()) {
            world.wait(Seconds(400))?;
            return check_all_is_over(world);
        }
    }
    let snapshot = world.snapshot();
    let left = snapshot
        .jobs()
        .filter(|job| !job.is_finished())
        .map(|job| format!("{} ({}) is {:?} for {}", only(job), job.id, job.state(), snapshot.reason(job)));
    Err(format!("jobs are stranded:\n{}", left.collect::<Vec<_>>().join("\n")))
}

fn mend(world: &mut World) -> Outcome {
    world.nodes.iter_mut().for_each(|node| node.is_on = true);
    let resume = NodeUpdate { state: Some(NodeCommand::Resume), ..NodeUpdate::default() };
    let hopeless = world.core.records().jobs.values().filter(|job| is_hopeless(job)).map(|job| only(job));
    let selection = Selection { jobs: hopeless.collect(), ..Selection::default() };
    let cancel = (!selection.jobs.is_empty())
        .then(|| Request::Cancel(Box::new(Cancellation { selection, ..Default::default() })));
    let requests = [
        Request::ChangeNodes("ALL".into(), resume),
        Request::ChangePartition("short".into(), vec![("State".into(), "UP".into())].into()),
        Request::ChangeJobs(Selection::default(), Box::new(JobAction::Release)),
        Request::ChangeJobs(Selection::default(), Box::new(JobAction::Resume)),
    ];
    requests.into_iter().chain(cancel).try_for_each(|request| world.ask(Uid::ROOT, request).map(drop))
}

fn is_hopeless(job: &Job) -> bool {
    job.is_pending() && job.unmet.iter().any(|&(_, prospect)| prospect == Prospect::Never)
}

fn only(job: &Job) -> muster_model::JobRef {
    muster_model::JobRef {
        id: job.family(),
        tasks: job.array.as_ref().map(|part| part.tasks.clone()),
        step: None,
    }
}

fn check_all_is_over(world: &World) -> Outcome {
    world.checks.none_lost(world.core.records(), &world.disk)?;
    let leaks = [
        ("a job stays in memory", !world.core.records().jobs.is_empty()),
        ("a script stays on disk", !world.disk.blobs.is_empty()),
        ("a node keeps a step", !world.nodes.iter().all(|node| node.is_empty())),
        ("a command waits for ever", world.unanswered().next().is_some()),
    ];
    leaks.iter().find(|(_, is_so)| *is_so).map_or(Ok(()), |(leak, _)| Err((*leak).into()))
}
