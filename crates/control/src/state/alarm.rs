//! The moments at which a job needs attention, each worked out from its record alone.

use muster_config::Config;
use muster_model::{Job, Prospect, Run, Seconds, Step, Time, TimeLimit};

use crate::admission::least_time;

/// The clock is read in whole seconds, so a job may have started this much later than its record says.
const ROUNDING: Seconds = Seconds(1);

pub fn next(config: &Config, job: &Job) -> Option<Time> {
    if job.is_pending() {
        let begin =
            job.spec.begin.filter(|_| job.eligible.is_none() && job.hold.is_none() && job.unmet.is_empty());
        let delays = job.unmet.iter().filter_map(|&(_, prospect)| match prospect {
            Prospect::MetAt(at) => Some(at),
            Prospect::Open | Prospect::Never => None,
        });
        return delays.chain(begin).chain(missed_deadline(job)).min();
    }
    let run = ticking(job)?;
    run.steps
        .iter()
        .filter_map(step_timeout)
        .chain(warning(job, run))
        .chain(timeout(config, run))
        .chain(run.doomed_at())
        .chain(run.cutoff())
        .min()
}

/// Its run, if its time is running.
pub fn ticking(job: &Job) -> Option<&Run> {
    job.active_run().filter(|run| !run.configuring && run.suspended_since.is_none())
}

/// The first moment from which a pending job could no longer end by its deadline.
pub fn missed_deadline(job: &Job) -> Option<Time> {
    Some(job.spec.deadline? - least_time(&job.spec) + ROUNDING)
}

pub fn warning(job: &Job, run: &Run) -> Option<Time> {
    Some(
        run.limit_end().into_iter().chain(run.cutoff()).min()?
            - job.spec.warning.filter(|_| !run.warned)?.before,
    )
}

pub fn timeout(config: &Config, run: &Run) -> Option<Time> {
    let own = config.partition(&run.partition).and_then(|partition| partition.over_time_limit);
    let grace: TimeLimit = own.unwrap_or(config.over_time_limit);
    grace.end(run.limit_end()? + ROUNDING)
}

pub fn step_timeout(step: &Step) -> Option<Time> {
    step.end_by.filter(|_| step.stopping.is_none()).map(|end| end + ROUNDING)
}

pub fn retirement(config: &Config, job: &Job) -> Option<Time> {
    let aged = job.end.as_ref().filter(|_| config.min_job_age.0 > 0)?.at + config.min_job_age;
    Some(aged.max(retries_end(config, job.submitted)))
}

/// Until when a command that lost its connection at `from` may send its request again.
pub fn retries_end(config: &Config, from: Time) -> Time {
    from + config.message_timeout + config.message_timeout
}
