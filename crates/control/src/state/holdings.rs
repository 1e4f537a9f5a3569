//! Keeps the ledger equal to what the job records say: a job holds its whole allocation until it ends, and
//! after that only the nodes where it still has processes. While an admin has it suspended, it holds no CPUs.

use foldhash::HashSet;
use muster_config::Config;
use muster_model::{Job, Run, Time};
use muster_plan::schedule::{Holding, Planner, without_cpus};

use crate::event::JobEvent;
use crate::pecking::Pecking;

/// Enters a job, in place of whatever the ledger has of it.
pub fn restore(planner: &mut Planner, config: &Config, pecking: &Pecking, job: &Job) {
    let Some(run) = job.run.as_deref().filter(|run| job.end.is_none() || !run.steps.is_empty()) else {
        return;
    };
    let allocation =
        if run.has_cpus() { run.allocation.clone() } else { without_cpus(&run.allocation).into() };
    let own =
        run.tenure.as_ref().and_then(|own| planner.allotments().iter().find(|it| it.name == own.reservation));
    let holding = Holding {
        until: until(config, job, run),
        allotment: own.map(|allotment| allotment.id),
        exposure: pecking.exposure(job, run),
        ..Holding::new(job.owner.uid, run.partition.clone(), allocation, run.started)
    };
    planner.hold(job.id, holding);
    if job.end.is_some() {
        release_vacated(planner, job, run);
    }
}

/// Follows an event that has just been applied to `job`.
pub fn follow(planner: &mut Planner, config: &Config, pecking: &Pecking, job: &Job, event: &JobEvent) {
    use JobEvent::{Allocated, Configured, Cutoff, Preempted, Respecified, Resumed, Suspended, TimeLimit};
    let Some(run) = &job.run else { return };
    let set_end =
        |planner: &mut Planner| planner.set_end(job.id, until(config, job, run), pecking.exposure(job, run));
    match event {
        Allocated { .. } | Suspended(_) | Resumed(_) => restore(planner, config, pecking, job),
        Configured(_) | TimeLimit(_) | Cutoff(_) | Preempted(_) | Respecified(_) => set_end(planner),
        JobEvent::Shrunk(node) => planner.release_node(job.id, node),
        JobEvent::Ended(_) | JobEvent::StepEnded { .. } if job.end.is_some() && run.steps.is_empty() => {
            planner.release(job.id);
        }
        JobEvent::Ended(_) => {
            set_end(planner);
            release_vacated(planner, job, run);
        }
        JobEvent::StepEnded { node, .. }
            if job.end.is_some() && !run.steps.iter().any(|step| step.live_on.contains(node)) =>
        {
            planner.release_node(job.id, node);
        }
        _ => {}
    }
}

fn until(config: &Config, job: &Job, run: &Run) -> Option<Time> {
    match job.end.as_ref().map(|end| end.at).or(run.doomed_at()) {
        Some(end) => Some(end + config.kill_wait),
        None => run.end_by().filter(|_| run.suspended_since.is_none()),
    }
}

fn release_vacated(planner: &mut Planner, job: &Job, run: &Run) {
    let busy: HashSet<&str> =
        run.steps.iter().flat_map(|step| &step.live_on).map(|node| node.as_str()).collect();
    for node in run.allocation.node_names().filter(|node| !busy.contains(node)) {
        planner.release_node(job.id, node);
    }
}
