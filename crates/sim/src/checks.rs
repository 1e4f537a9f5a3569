//! The invariants. They count from the job records and the configuration, never from the core's own indexes.

use std::collections::{BTreeMap, BTreeSet};

use muster_config::Config;
use muster_control::{Batch, Call, Core, Event, JobEvent, Records};
use muster_model::{
    Author, Condition, Excuse, IdSet, Job, JobId, Milestone, NodeRecord, NodeShare, Outcome, RequestId, Run,
    Shared, StepKey, Text,
};
use muster_plan::place::{Machine, check_allocation};
use muster_wire::request::Reply;

use crate::disk::Disk;
use crate::world::Outcome as Verdict;

/// What has to be remembered from one moment to the next.
pub struct Checks {
    /// With every node that there will ever be.
    machine: Machine,
    nodes: BTreeMap<Text, NodeRecord>,
    pub accepted: BTreeMap<JobId, RequestId>,
    launched: BTreeSet<(Text, StepKey)>,
    /// The tasks that have at some time ended well, by job or array.
    succeeded: BTreeSet<(JobId, Option<u32>)>,
    commits: usize,
    pub rules: crate::reserved::Rules,
    pub last_events: Vec<Event>,
}

macro_rules! require {
    ($condition:expr, $($finding:tt)+) => {
        if !$condition {
            return Err(format!($($finding)+));
        }
    };
}

impl Checks {
    pub fn new(config: Config) -> Self {
        Self {
            machine: Machine::new(config.into()),
            nodes: BTreeMap::new(),
            accepted: BTreeMap::new(),
            launched: BTreeSet::new(),
            succeeded: BTreeSet::new(),
            commits: 0,
            rules: Default::default(),
            last_events: Vec::new(),
        }
    }

    pub fn launches(&self) -> usize {
        self.launched.len()
    }

    /// A step runs once on a node, through any number of restarts and reboots.
    pub fn launched(&mut self, node: &Text, key: StepKey) -> Verdict {
        require!(self.launched.insert((node.clone(), key)), "{key} ran twice on {node}");
        Ok(())
    }

    /// An id is given for one request only.
    pub fn replied(&mut self, call: &Call, reply: &Reply) -> Verdict {
        if let Reply::Submitted(submitted) = reply {
            let first = *self.accepted.entry(submitted.job).or_insert(call.envelope.id);
            require!(first == call.envelope.id, "id {} was given twice", submitted.job);
        }
        Ok(())
    }

    pub fn committed(&mut self, batch: &Batch, records: &Records, disk: &Disk) -> Verdict {
        self.commits += 1;
        self.last_events.clone_from(&batch.events);
        if self.commits.is_multiple_of(16) {
            let replayed = disk.load().map_err(|error| error.to_string())?;
            require!(
                replayed.records() == records,
                "replay gives {:?}\nand not {records:?}",
                replayed.records()
            );
            self.none_lost(records, disk)?;
        }
        let find = |id| records.jobs.get(id).or(disk.retired.get(id));
        for event in &batch.events {
            self.rules
                .follow(event, |id| records.jobs.get(&id).or(disk.retired.get(&id)).map(|job| &**job))?;
            match event {
                Event::Job(id, JobEvent::Allocated { allocation, .. }) => {
                    let job = find(id).ok_or_else(|| format!("job {id} started and is gone"))?;
                    let checked = check_allocation(&self.machine, &job.spec.resources, allocation);
                    checked.map_err(|cause| format!("job {id} got {allocation:?}: {cause}"))?;
                    self.dependency_was_met(job)?;
                    let is_out = |node: &&str| self.nodes.get(*node).is_some_and(|it| it.excuse().is_some());
                    let out = allocation.node_names().find(is_out);
                    require!(out.is_none(), "job {id} got {out:?}, which is out of service");
                }
                Event::Job(id, JobEvent::Resumed(_)) => {
                    let is_asked = batch.events.iter().any(|event| matches!(event, Event::Served(_)));
                    require!(
                        is_asked || has_its_cpus(records, *id),
                        "job {id} resumed on a preemptor's CPUs"
                    );
                }
                Event::NodeDeleted(name) => drop(self.nodes.remove(name)),
                Event::Node(name, record) => {
                    let before =
                        self.nodes.insert(name.clone(), NodeRecord::clone(record)).unwrap_or_default();
                    let is_asked = batch.events.iter().any(|event| matches!(event, Event::Served(_)));
                    require!(is_asked || keeps_admins_word(&before, record), "{name} has lost {before:?}");
                }
                Event::Job(id, JobEvent::Ended(end)) if end.outcome == Outcome::Completed => {
                    self.succeeded.extend(find(id).map(|job| (job.family(), job.array_task())));
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn dependency_was_met(&self, job: &Job) -> Verdict {
        let Some(dependency) = job.spec.dependency.as_ref().filter(|dependency| !dependency.any) else {
            return Ok(());
        };
        for condition in &dependency.conditions {
            if let Condition::Job(Milestone::Succeeded, other) = condition {
                let mut good = self.succeeded.range((other.id, None)..=(other.id, Some(u32::MAX)));
                let is_met =
                    good.any(|&(_, task)| other.tasks.as_ref().is_none_or(|tasks| tasks.first() == task));
                require!(is_met, "job {} started before {condition}", job.id);
            }
        }
        Ok(())
    }

    /// Every accepted job is there, with each of its tasks exactly once, and no request has made two.
    pub fn none_lost(&self, records: &Records, disk: &Disk) -> Verdict {
        let all = || records.jobs.values().chain(disk.retired.values());
        let mut tasks: BTreeMap<JobId, Vec<u32>> = BTreeMap::new();
        let mut requests = BTreeMap::new();
        for job in all() {
            tasks
                .entry(job.family())
                .or_default()
                .extend(job.array.iter().flat_map(|part| part.tasks.iter()));
            let first = *requests.entry(job.request).or_insert(job.family());
            require!(first == job.family(), "one request made jobs {first} and {}", job.family());
        }
        for id in self.accepted.keys() {
            require!(tasks.contains_key(id), "job {id} was accepted and is lost");
        }
        for (job, array) in
            all().filter(|job| job.family() == job.id).filter_map(|job| Some((job, job.spec.array.as_ref()?)))
        {
            let mut found = tasks[&job.id].clone();
            found.sort_unstable();
            require!(
                array.tasks.iter().eq(found.iter().copied()),
                "array {} has the tasks {found:?}",
                job.id
            );
        }
        let mut scripts = records.jobs.values().filter_map(|job| job.payload);
        require!(
            scripts.all(|payload| disk.blobs.contains_key(&payload.script)),
            "a job has lost its script"
        );
        Ok(())
    }
}

/// An admin's drain never clears itself, unless the admin has said when.
fn keeps_admins_word(before: &NodeRecord, after: &NodeRecord) -> bool {
    let is_admins = |excuse: &Shared<Excuse>| matches!(excuse.by, Author::Admin(..));
    let is_kept = |(old, new): (&Option<Shared<Excuse>>, &Option<Shared<Excuse>>)| {
        !old.as_ref().is_some_and(|old| is_admins(old) && old.until.is_none())
            || new.as_ref().is_some_and(is_admins)
    };
    before.reboot.is_some()
        || [(&before.down, &after.down), (&before.drain, &after.drain)].into_iter().all(is_kept)
}

/// Nothing is allocated twice, the ledger says what the records say, and no throttle is exceeded.
pub fn state(core: &mut Core) -> Verdict {
    core.check()?;
    let snapshot = core.snapshot();
    let (machine, ledger) = (snapshot.outlook.machine(), snapshot.outlook.ledger());
    for (index, node) in snapshot.config.nodes.iter().enumerate() {
        let shares: Vec<(JobId, &NodeShare)> =
            snapshot.jobs().filter_map(|job| Some((job.id, held_share(job, &node.name)?))).collect();
        let run_of = |id| snapshot.job(id).and_then(|job| job.run.as_deref());
        let cpus_of = |test: fn(&Run) -> bool| {
            shares.iter().filter(move |&&(id, _)| run_of(id).is_some_and(test)).map(|(_, share)| &share.cpus)
        };
        require!(disjoint(cpus_of(was_never_stopped)).is_some(), "a CPU is given twice: {shares:?}");
        let cpus: IdSet = cpus_of(Run::has_cpus).flat_map(IdSet::iter).collect();
        let devices = shares.iter().flat_map(|(_, share)| &share.gres).map(|gres| &gres.devices);
        require!(disjoint(devices).is_some(), "a device is given twice: {shares:?}");
        let memory = shares.iter().map(|(_, share)| share.memory).sum::<muster_model::MiB>();
        require!(
            !snapshot.config.select.memory || memory <= snapshot.config.written_memory(index),
            "memory is given twice: {shares:?}"
        );
        require!(shares.iter().all(|(_, share)| share.tasks > 0), "a node has no task: {shares:?}");

        let held = ledger.held_on(machine.node_at(index));
        let holders: BTreeSet<JobId> = held.jobs().collect();
        let is_same = *held.cpus() == cpus && holders.iter().eq(shares.iter().map(|(id, _)| id));
        require!(is_same, "the ledger has {holders:?} on {}, and the records {shares:?}", node.name);
        require!(
            ledger.is_idle(machine.node_at(index)) == shares.is_empty(),
            "{} is idle and not",
            node.name
        );
    }
    licenses(&snapshot.config, core.records())?;
    throttles(core.records())
}

/// An admin can resume a job on CPUs that another has by then.
fn was_never_stopped(run: &Run) -> bool {
    run.suspended_since.is_none() && run.charge.resumed.is_none()
}

fn has_its_cpus(records: &Records, id: JobId) -> bool {
    let own =
        records.jobs.get(&id).and_then(|job| job.active_run()).filter(|run| run.suspended_since.is_none());
    let others = running(records).filter_map(|job| job.active_run()).filter(|run| was_never_stopped(run));
    let is_apart = |theirs: &NodeShare| {
        own.and_then(|run| run.allocation.share_of(&theirs.node))
            .is_none_or(|own| own.cpus.is_disjoint(&theirs.cpus))
    };
    others.flat_map(|run| &run.allocation.nodes).all(is_apart)
}

fn held_share<'a>(job: &'a Job, node: &Text) -> Option<&'a NodeShare> {
    let holds = job.end.is_none() || job.steps().iter().any(|step| step.live_on.contains(node));
    job.run.as_ref().filter(|_| holds)?.allocation.share_of(node)
}

/// Their union, if no two overlap.
fn disjoint<'a>(mut sets: impl Iterator<Item = &'a IdSet>) -> Option<IdSet> {
    sets.try_fold(IdSet::default(), |mut all, set| {
        let is_new = all.is_disjoint(set);
        all.insert_all(set);
        is_new.then_some(all)
    })
}

fn running(records: &Records) -> impl Iterator<Item = &Shared<Job>> {
    records.jobs.values().filter(|job| job.active_run().is_some())
}

fn licenses(config: &Config, records: &Records) -> Verdict {
    for license in &config.licenses {
        let held = running(records)
            .flat_map(|job| &job.spec.resources.licenses)
            .filter(|it| it.name == license.name);
        require!(
            held.map(|it| it.count).sum::<u32>() <= license.count,
            "licence {} is given twice",
            license.name
        );
    }
    Ok(())
}

fn throttles(records: &Records) -> Verdict {
    for job in running(records) {
        let throttle = job.spec.array.as_ref().and_then(|array| array.throttle).unwrap_or(u32::MAX);
        let siblings = running(records).filter(|other| other.family() == job.family()).count();
        require!(siblings <= throttle as usize, "array {} runs {siblings} tasks at once", job.family());
    }
    Ok(())
}
