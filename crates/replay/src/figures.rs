//! A schedule in numbers.

use std::collections::BTreeMap;

use muster_model::{Seconds, Time};

use crate::log::{Causes, Log, Logged};
use crate::schedule::Schedule;

/// A shorter job counts as this long in its slowdown, as is usual, so that the briefest do not decide the mean.
const LEAST_RUN: f64 = 10.0;

/// How many equal stretches of time a course has.
const STRETCHES: usize = 120;

/// Each class of run time ends before this many seconds.
pub const RUN_TIMES: [(u32, &str); 6] = [
    (60, "under 1 min"),
    (600, "1-10 min"),
    (3600, "10-60 min"),
    (6 * 3600, "1-6 h"),
    (86_400, "6-24 h"),
    (u32::MAX, "over a day"),
];

pub struct Figures {
    pub processors: u64,
    pub left_out: Causes,
    pub all: Waits,
    /// From the first submission to the last end.
    pub span: Seconds,
    pub utilisation: f64,
    /// Jain's index of the users' mean slowdowns: 1 if they are equal, and 1/n if one user of n bears it all.
    pub fairness: f64,
    /// Class `n` has the jobs of up to 4^n CPUs.
    pub by_size: BTreeMap<usize, Waits>,
    /// By place in [`RUN_TIMES`].
    pub by_run_time: BTreeMap<usize, Waits>,
    /// By place in [`Log::users`].
    pub by_user: BTreeMap<usize, Waits>,
    /// For each stretch of the span, the mean share of the processors in use and the mean number of jobs waiting.
    pub busy: Vec<f64>,
    pub waiting: Vec<f64>,
}

/// Of some jobs.
#[derive(Default)]
pub struct Waits {
    ascending: Vec<Seconds>,
    slowdowns: f64,
    pub cpu_seconds: f64,
}

impl Figures {
    pub fn of(log: &Log, schedule: &Schedule) -> Self {
        let jobs = schedule.waits(log);
        let from = jobs.clone().next().map_or(Time(0), |(job, _)| job.submitted);
        let span = jobs.clone().map(|(job, wait)| (job.submitted + wait + job.run).since(from)).max();
        let (span, processors) = (span.unwrap_or(Seconds(1)), schedule.processors as f64);
        let all = grouped(jobs.clone(), |_| 0).remove(&0).unwrap_or_default();
        let by_user = grouped(jobs.clone(), |job| job.user);
        let runs =
            jobs.clone().map(|(job, wait)| (job.submitted + wait, job.run, f64::from(job.cpus) / processors));
        Self {
            processors: schedule.processors,
            left_out: schedule.left_out.clone(),
            utilisation: all.cpu_seconds / (processors * f64::from(span.0)),
            fairness: jains_index(by_user.values().map(Waits::slowdown)),
            by_size: grouped(jobs.clone(), |job| size_class(job.cpus)),
            by_run_time: grouped(jobs.clone(), |job| RUN_TIMES.partition_point(|&(end, _)| end <= job.run.0)),
            busy: course(from, span, runs),
            waiting: course(from, span, jobs.map(|(job, wait)| (job.submitted, wait, 1.0))),
            all,
            span,
            by_user,
        }
    }
}

impl Waits {
    pub fn jobs(&self) -> usize {
        self.ascending.len()
    }

    pub fn mean(&self) -> f64 {
        self.ascending.iter().map(|wait| f64::from(wait.0)).sum::<f64>() / self.jobs().max(1) as f64
    }

    /// The wait that this share of the jobs did not exceed.
    pub fn quantile(&self, share: f64) -> f64 {
        let rank = (share * self.jobs() as f64).ceil() as usize;
        self.ascending.get(rank.saturating_sub(1)).map_or(0.0, |wait| wait.0.into())
    }

    pub fn longest(&self) -> f64 {
        self.quantile(1.0)
    }

    pub fn share_within(&self, seconds: f64) -> f64 {
        self.ascending.partition_point(|wait| f64::from(wait.0) <= seconds) as f64 / self.jobs().max(1) as f64
    }

    /// The mean bounded slowdown: how many times its run time a job took from submission to end.
    pub fn slowdown(&self) -> f64 {
        self.slowdowns / self.jobs().max(1) as f64
    }

    fn add(&mut self, job: &Logged, wait: Seconds) {
        let run = f64::from(job.run.0);
        self.ascending.push(wait);
        self.slowdowns += ((f64::from(wait.0) + run) / run.max(LEAST_RUN)).max(1.0);
        self.cpu_seconds += f64::from(job.cpus) * run;
    }
}

fn grouped<'a>(
    jobs: impl Iterator<Item = (&'a Logged, Seconds)>,
    group: impl Fn(&Logged) -> usize,
) -> BTreeMap<usize, Waits> {
    let mut groups = BTreeMap::<usize, Waits>::new();
    jobs.for_each(|(job, wait)| groups.entry(group(job)).or_default().add(job, wait));
    groups.values_mut().for_each(|waits| waits.ascending.sort_unstable());
    groups
}

fn size_class(cpus: u32) -> usize {
    u64::from(cpus).next_power_of_two().ilog2().div_ceil(2) as usize
}

pub fn size_label(class: usize) -> String {
    if class == 0 { "1".into() } else { format!("{}-{}", (1u64 << (2 * class - 2)) + 1, 1u64 << (2 * class)) }
}

fn jains_index(values: impl ExactSizeIterator<Item = f64> + Clone) -> f64 {
    let (count, squares) = (values.len() as f64, values.clone().map(|value| value * value).sum::<f64>());
    if squares > 0.0 { values.sum::<f64>().powi(2) / (count * squares) } else { 1.0 }
}

/// The mean in each stretch of a sum whose terms each have a start, a length and an amount.
fn course(from: Time, span: Seconds, terms: impl Iterator<Item = (Time, Seconds, f64)>) -> Vec<f64> {
    let mut means = vec![0.0; STRETCHES];
    let place = |time: Time| f64::from(time.since(from).0) / f64::from(span.0) * STRETCHES as f64;
    for (start, length, amount) in terms {
        let (start, end) = (place(start), place(start + length));
        for (stretch, mean) in means.iter_mut().enumerate().take(end.ceil() as usize).skip(start as usize) {
            *mean += amount * (end.min(stretch as f64 + 1.0) - start.max(stretch as f64));
        }
    }
    means
}
