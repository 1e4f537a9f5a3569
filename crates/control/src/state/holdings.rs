//! Keeps the ledger equal to what the job records say: a job holds its whole allocation until it ends, and
//! after that only the nodes where it still has processes.

use foldhash::HashSet;
use muster_config::Config;
use muster_model::{Job, Run, Time};
use muster_plan::schedule::{Exposure, Holding, Planner};

use crate::event::JobEvent;

/// Enters a job that the ledger does not have.
pub fn restore(planner: &mut Planner, config: &Config, job: &Job) {
    let Some(run) = job.run.as_deref().filter(|run| job.end.is_none() || !run.steps.is_empty()) else {
        return;
    };
    let holding = Holding::new(job.owner.uid, run.partition.clone(), run.allocation.clone(), run.started);
    planner.hold(job.id, Holding { until: until(config, job, run), ..holding });
    if job.end.is_some() {
        release_vacated(planner, job, run);
    }
}

/// Follows an event that has just been applied to `job`.
pub fn follow(planner: &mut Planner, config: &Config, job: &Job, event: &JobEvent) {
    let Some(run) = &job.run else { return };
    match event {
        JobEvent::Allocated { .. } => restore(planner, config, job),
        JobEvent::Configured(_) | JobEvent::TimeLimit(_) | JobEvent::Suspended(_) | JobEvent::Resumed(_) => {
            planner.set_end(job.id, until(config, job, run), Exposure::Safe);
        }
        JobEvent::Shrunk(node) => planner.release_node(job.id, node),
        JobEvent::Ended(_) | JobEvent::StepEnded { .. } if job.end.is_some() && run.steps.is_empty() => {
            planner.release(job.id);
        }
        JobEvent::Ended(_) => {
            planner.set_end(job.id, until(config, job, run), Exposure::Safe);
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
    match &job.end {
        Some(end) => Some(end.at + config.kill_wait),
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
