//! Whether a partition could ever run a job. Submission, updates and the planner's queue all ask here.

use muster_config::{Config, PartitionConfig};
use muster_model::{Job, JobSpec, Seconds, Text, TimeLimit};
use muster_plan::place::Unfit;
use muster_plan::schedule::{Choice, Planner, Waiting};
use muster_wire::request::{Refusal, headline};
use smallvec::SmallVec;

/// The priority of job 1. Each later id has one less, so no stream of newer jobs can pass a job for ever.
const FIRST_PRIORITY: i64 = 0xfffe_ffff;

/// The least that a job with a deadline and no time limit is given.
const LEAST_USEFUL_TIME: Seconds = Seconds(60);

pub const TIME_LIMIT_INVALID: &str = "Requested time limit is invalid (missing or exceeds some limit)";
pub const NODE_COUNT_INVALID: &str = "Node count specification invalid";

/// Whether an admin could let the job run by raising one of the partition's limits.
pub fn is_partition_limit(refusal: &Refusal) -> bool {
    [TIME_LIMIT_INVALID, NODE_COUNT_INVALID].contains(&&*refusal.headline)
}

pub fn choice(
    planner: &mut Planner,
    config: &Config,
    spec: &JobSpec,
    partition: &Text,
) -> Result<Choice, Refusal> {
    let time_limit = time_limit(spec, find_partition(config, partition)?)?;
    let shape = planner.admit(&spec.resources, partition).map_err(refusal)?;
    Ok(Choice::new(shape, time_limit, 0))
}

pub fn refusal(unfit: Unfit) -> Refusal {
    Refusal::because(unfit.headline, unfit.detail)
}

pub fn find_partition<'a>(config: &'a Config, name: &str) -> Result<&'a PartitionConfig, Refusal> {
    config.partition(name).ok_or_else(|| {
        let names =
            config.partitions.iter().filter(|partition| !partition.hidden).map(|partition| &partition.name);
        let distance = |known: &&Text| strsim::osa_distance(&known.to_lowercase(), &name.to_lowercase());
        let nearest = names.min_by_key(distance).filter(|_| !config.private_data.partitions);
        let hint = nearest.map(|nearest| format!("; the nearest is {nearest}")).unwrap_or_default();
        Refusal::because(headline::INVALID_PARTITION, format!("there is no partition {name:?}{hint}"))
    })
}

/// What the job asks for, or the partition's default.
fn wanted_time(spec: &JobSpec, partition: &PartitionConfig) -> TimeLimit {
    spec.time_limit.unwrap_or(partition.default_time.unwrap_or(partition.max_time).min(partition.max_time))
}

/// The limit that a job runs under or, if it has not started, would in its first partition.
pub fn effective_time(config: &Config, job: &Job) -> TimeLimit {
    let default =
        || Some(wanted_time(&job.spec, job.spec.partitions.iter().find_map(|name| config.partition(name))?));
    let limit = job.run.as_ref().map(|run| run.time_limit).or(job.spec.time_limit).or_else(default);
    limit.unwrap_or(TimeLimit::Unlimited)
}

pub fn time_limit(spec: &JobSpec, partition: &PartitionConfig) -> Result<TimeLimit, Refusal> {
    let wanted = wanted_time(spec, partition);
    let least = spec.time_min.map_or(wanted, TimeLimit::Finite);
    if least > partition.max_time {
        let (name, most) = (&partition.name, partition.max_time);
        let detail = format!("the job asks for {least}, and partition {name} has MaxTime={most}");
        return Err(Refusal::because(TIME_LIMIT_INVALID, detail));
    }
    Ok(wanted.max(least).min(partition.max_time))
}

/// The shortest run that would satisfy a job with a deadline.
pub fn least_time(spec: &JobSpec) -> Seconds {
    spec.time_min.or(spec.time_limit.and_then(TimeLimit::finite)).unwrap_or(LEAST_USEFUL_TIME)
}

pub fn priority(job: &Job) -> u32 {
    let rank = FIRST_PRIORITY + 1 - i64::from(job.family().0) - i64::from(job.spec.nice);
    rank.clamp(1, (u32::MAX - 1).into()) as u32
}

pub fn waiting(job: &Job, mut choices: SmallVec<[Choice; 1]>) -> Waiting {
    choices.iter_mut().for_each(|choice| choice.priority = priority(job));
    Waiting {
        job: job.id,
        owner: job.owner.uid,
        order: job.family(),
        since: job.eligible.unwrap_or(job.submitted),
        copies: 1,
        time_min: job.spec.time_min.or(job.spec.deadline.map(|_| least_time(&job.spec))),
        deadline: job.spec.deadline,
        choices,
    }
}
