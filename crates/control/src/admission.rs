//! Whether a partition could ever run a job. Submission, updates and the planner's queue all ask here.

use muster_accounts::{Policy, QosFlag, Terms};
use muster_config::{Config, PartitionConfig};
use muster_model::{Job, JobSpec, Seconds, Text, TimeLimit, TresCounts};
use muster_plan::place::Unfit;
use muster_plan::schedule::{Choice, Planner, Waiting};
use muster_wire::request::{Refusal, headline};
use smallvec::SmallVec;

/// The least that a job with a deadline and no time limit is given.
const LEAST_USEFUL_TIME: Seconds = Seconds(60);

pub const TIME_LIMIT_INVALID: &str = "Requested time limit is invalid (missing or exceeds some limit)";
pub const NODE_COUNT_INVALID: &str = "Node count specification invalid";

/// What a job's QOS and association have to say about its time limit.
#[derive(Clone, Copy)]
pub struct TimeRules {
    /// The most that it gets if it leaves its limit open.
    longest: TimeLimit,
    over_partition: bool,
}

impl TimeRules {
    /// `counts` is what the job would hold. It is called only if a limit depends on that.
    pub fn new(
        policy: &Policy,
        terms: &Terms,
        spec: &JobSpec,
        counts: impl FnOnce() -> Option<TresCounts>,
    ) -> Self {
        let is_open = spec.time_limit.is_none() || spec.time_min.is_some();
        let longest = if is_open {
            policy.longest_time(terms, || counts().unwrap_or_default())
        } else {
            TimeLimit::Unlimited
        };
        Self { longest, over_partition: terms.has(QosFlag::PartitionTimeLimit) }
    }
}

/// Whether an admin could let the job run by raising one of the partition's limits.
pub fn is_partition_limit(refusal: &Refusal) -> bool {
    [TIME_LIMIT_INVALID, NODE_COUNT_INVALID].contains(&&*refusal.headline)
}

pub fn choice(
    planner: &mut Planner,
    config: &Config,
    spec: &JobSpec,
    partition: &Text,
    rules: TimeRules,
) -> Result<Choice, Refusal> {
    let time_limit = time_limit(spec, find_partition(config, partition)?, rules)?;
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

pub fn time_limit(
    spec: &JobSpec,
    partition: &PartitionConfig,
    rules: TimeRules,
) -> Result<TimeLimit, Refusal> {
    let wanted = wanted_time(spec, partition).min(rules.longest);
    let least = spec.time_min.map_or(wanted, TimeLimit::Finite);
    let most = if rules.over_partition { TimeLimit::Unlimited } else { partition.max_time };
    if least > most {
        let name = &partition.name;
        let detail = format!("the job asks for {least}, and partition {name} has MaxTime={most}");
        return Err(Refusal::because(TIME_LIMIT_INVALID, detail));
    }
    Ok(wanted.max(least).min(most))
}

/// The shortest run that would satisfy a job with a deadline.
pub fn least_time(spec: &JobSpec) -> Seconds {
    spec.time_min.or(spec.time_limit.and_then(TimeLimit::finite)).unwrap_or(LEAST_USEFUL_TIME)
}

pub fn waiting(job: &Job, choices: SmallVec<[Choice; 1]>) -> Waiting {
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
