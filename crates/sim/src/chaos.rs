//! One seed: a storm of work and faults in random order, then calm.

use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;
use muster_model::{Job, JobId, MiB, NodeRecord, Prospect, Seconds, Uid};
use muster_wire::link::Order;
use muster_wire::request::nodes::{NodeCommand, NodeUpdate};
use muster_wire::request::{Cancellation, JobAction, Request, Selection};

use crate::site::{DYNAMIC, Edits, Site};
use crate::workload::pick;
use crate::world::{Outcome, World};
use crate::{Finding, workload};

/// Many short storms find more than a few long ones, but some states take a while to reach.
const MOVES: [usize; 8] = [300, 300, 300, 300, 400, 400, 600, 1500];

/// One seed in this many also writes to a real store, which costs more than all the rest of it.
const REAL_STORE_EVERY: u64 = 20;

/// What a seed has exercised.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub jobs: usize,
    pub launches: usize,
    pub crashes: usize,
    pub torn_commits: usize,
    pub reloads: usize,
    pub reserved_starts: usize,
    pub preemptions: usize,
    pub other_faults: usize,
}

impl std::ops::AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.jobs += other.jobs;
        self.launches += other.launches;
        self.crashes += other.crashes;
        self.torn_commits += other.torn_commits;
        self.reloads += other.reloads;
        self.reserved_starts += other.reserved_starts;
        self.preemptions += other.preemptions;
        self.other_faults += other.other_faults;
    }
}

struct Storm {
    rng: Rng,
    site: Site,
    world: World,
    tally: Tally,
}

/// A failure names its seed, and the same seed always fails in the same way.
pub fn run(seed: u64) -> Result<Tally, Finding> {
    let result =
        catch_unwind(AssertUnwindSafe(|| Storm::new(seed, seed.is_multiple_of(REAL_STORE_EVERY))?.play()));
    result.unwrap_or_else(|_| Err("a panic".into())).map_err(|finding| format!("seed {seed}: {finding}"))
}

/// The world as a storm leaves it, with a real store.
pub fn storm_only(seed: u64, moves: usize) -> Outcome<World> {
    let mut storm = Storm::new(seed, true)?;
    storm.rage(moves).map(|()| storm.world)
}

impl Storm {
    fn new(seed: u64, has_real_store: bool) -> Outcome<Self> {
        let mut rng = Rng::with_seed(seed);
        let site = Site::random(&mut rng);
        let mut world = World::of(site.config(&Edits::default())?, &DYNAMIC)?;
        if has_real_store {
            world.disk.mirror_to_real_store()?;
        }
        world.settle().map(|()| Self { rng, site, world, tally: Tally::default() })
    }

    fn play(mut self) -> Outcome<Tally> {
        let moves = pick(&mut self.rng, &MOVES);
        self.rage(moves)?;
        self.calm()?;
        let checks = &self.world.checks;
        Ok(Tally {
            jobs: checks.accepted.len(),
            launches: checks.launches(),
            reserved_starts: checks.rules.reserved_starts,
            preemptions: checks.rules.preemptions,
            ..self.tally
        })
    }

    fn rage(&mut self, moves: usize) -> Outcome {
        for _ in 0..moves {
            match self.rng.u32(..200) {
                0..3 => self.controller_fault()?,
                3..9 => self.node_fault(),
                _ => self.ordinary_move()?,
            }
        }
        Ok(())
    }

    /// Each part of the cluster moves on its own, so messages and commits are late by any amount.
    fn ordinary_move(&mut self) -> Outcome {
        let Self { rng, world, .. } = self;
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
            12..25 => _ = world.think()?,
            25..42 => _ = world.commit(rng.u32(..20) == 0)?,
            42..45 => _ = world.hand_back(),
            45..57 => _ = world.dial(node),
            57..85 => _ = world.deliver_order(node)?,
            _ => _ = world.deliver_report(node),
        }
        Ok(())
    }

    fn controller_fault(&mut self) -> Outcome {
        let Self { rng, world, tally, site } = self;
        match rng.u32(..8) {
            0..3 => {
                tally.crashes += 1;
                tally.torn_commits += usize::from(world.tear_commit(rng)?);
                world.crash(rng.bool())?;
            }
            // The next restart reads the edited file too, even if the reload is refused.
            3..5 => {
                tally.reloads += 1;
                world.setup.config = site.config(&Edits::random(rng))?;
                world.send(Uid::ROOT, Request::Reconfigure);
            }
            5..7 => world.set_time(world.now + Seconds(rng.u32(..90))),
            _ => world.set_time(world.now - Seconds(rng.u32(..30))),
        }
        Ok(())
    }

    fn node_fault(&mut self) {
        let Self { rng, world, tally, .. } = self;
        let index = rng.usize(..world.nodes.len());
        let name = world.nodes[index].name.clone();
        tally.other_faults += 1;
        match rng.u32(..16) {
            0 => world.switch(&name, false),
            1..5 => world.switch(&name, true),
            5 => world.cut(index),
            // The node has given the connection up, and the controller has not noticed.
            6 => world.nodes[index].link = None,
            7 | 8 => world.isolate(&name, Seconds(rng.u32(..60))),
            9..12 => repeat_messages(world, index),
            12 => world.nodes[index].boots ^= true,
            13 => world.nodes[index].has_bad_prolog ^= true,
            _ => {
                let node = &mut world.nodes[index];
                node.lacking = pick(rng, &[MiB(0), MiB(0), MiB(100), MiB(4000)]);
                world.reboot(&name);
            }
        }
    }

    /// With the faults over and whatever people held let go, every job has to end that can.
    fn calm(&mut self) -> Outcome {
        self.world.setup.config = self.site.config(&Edits::default())?;
        let world = &mut self.world;
        world.settle()?;
        for index in 0..world.nodes.len() {
            if world.nodes[index].mend() {
                world.reboot(&world.nodes[index].name.clone());
            }
        }
        world.ask(Uid::ROOT, Request::Reconfigure)?;
        // Each failure on a job's only node can cost an hour's back-off.
        for round in 1..=40 {
            undo_what_people_did(world)?;
            world.wait(Seconds(700 * round))?;
            if world.core.records().jobs.is_empty() && nodes_out_of_service(world).is_empty() {
                return check_all_is_over(world);
            }
        }
        let snapshot = world.snapshot();
        let jobs = snapshot.jobs().map(|job| {
            format!("job {} ({}) is {:?} for {}", only(job), job.id, job.state(), snapshot.reason(job))
        });
        let left: Vec<String> = jobs.chain(nodes_out_of_service(world)).collect();
        Err(format!("the cluster does not heal:\n{}", left.join("\n")))
    }
}

fn repeat_messages(world: &mut World, node: usize) {
    let Some(link) = &mut world.nodes[node].link else { return };
    let order: Option<Order> = link.orders.front().cloned();
    order.into_iter().for_each(|order| link.orders.push_front(order));
    link.reports.extend(link.reports.front().cloned());
}

/// Nobody touches a node that Muster took out: it has to come back by itself.
fn undo_what_people_did(world: &mut World) -> Outcome {
    let snapshot = world.snapshot();
    // It was accepted under another slurm.conf, or an admin extended it past MaxTime before it was requeued.
    let is_misfit = |job: &Job| job.is_pending() && snapshot.misfit(job).is_some();
    let records = world.core.records();
    let is_kept_out = |record: &NodeRecord| {
        record.future
            || [&record.down, &record.drain].into_iter().flatten().any(|excuse| excuse.is_deliberate())
    };
    let resume = records.nodes.iter().filter(|(_, record)| is_kept_out(record));
    let resume = resume
        .map(|(name, _)| Request::ChangeNodes(name.clone(), NodeUpdate::of(NodeCommand::Resume).into()));
    let hopeless =
        records.jobs.values().filter(|job| is_hopeless(job) || is_misfit(job)).map(|job| only(job));
    let selection = Selection { jobs: hopeless.collect(), ..Selection::default() };
    let cancel = (!selection.jobs.is_empty())
        .then(|| Request::Cancel(Box::new(Cancellation { selection, ..Default::default() })));
    let requests = [
        workload::set_short_partition("UP"),
        Request::ChangeJobs(Selection::default(), Box::new(JobAction::Release)),
        Request::ChangeJobs(Selection::default(), Box::new(JobAction::Resume)),
    ];
    let requests: Vec<Request> =
        resume.chain(requests).chain(cancel).chain(crate::reserved::last_times(records)).collect();
    requests.into_iter().for_each(|request| _ = world.send(Uid::ROOT, request));
    world.settle()
}

fn nodes_out_of_service(world: &World) -> Vec<String> {
    let is_out = |record: &NodeRecord| record.excuse().is_some() || record.reboot.is_some();
    let out = world.core.records().nodes.iter().filter(|(_, record)| is_out(record));
    out.map(|(name, record)| format!("node {name} is {record:?}")).collect()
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

fn check_all_is_over(world: &mut World) -> Outcome {
    world.checks.none_lost(world.core.records(), &world.disk)?;
    let leaks = [
        ("a node is missing", world.snapshot().config.nodes.len() < world.nodes.len()),
        ("a script stays on disk", !world.disk.blobs.is_empty()),
        ("a node keeps a step", !world.nodes.iter().all(|node| node.is_empty())),
        ("a command waits for ever", world.unanswered().next().is_some()),
    ];
    leaks.iter().find(|(_, is_so)| *is_so).map_or(Ok(()), |(leak, _)| Err((*leak).into()))
}
