//! What has become of a job or an array, whether it is still in memory or only in the history.

use foldhash::HashMap;
use muster_model::{Condition, Dependency, Job, JobId, JobRef, Milestone, Outcome, Time};
use muster_wire::request::{Ending, JobAction, JobChange, Request};

use crate::core::Core;

/// Retired jobs that a request names, fetched from the history.
#[derive(Default)]
pub struct Past {
    /// By array, or by their own id, and then by task.
    families: HashMap<JobId, Vec<Job>>,
    /// The array and task that each id of an array's task stands for.
    tasks: HashMap<JobId, JobRef>,
}

#[derive(Clone, Copy, Debug)]
pub struct Fate {
    /// When it, or the last of its tasks, started or was cancelled.
    pub started: Option<Time>,
    pub ended: bool,
    /// It, or any of its tasks, has ended other than well.
    pub failed: bool,
}

impl Past {
    pub fn new(jobs: Vec<Job>) -> Self {
        let mut past = Self::default();
        for job in jobs {
            if job.family() != job.id {
                past.tasks.insert(job.id, reference(&job));
            }
            past.families.entry(job.family()).or_default().push(job);
        }
        past.families.values_mut().for_each(|family| family.sort_by_key(Job::array_task));
        past
    }

    pub fn family(&self, id: JobId) -> &[Job] {
        self.families.get(&id).map_or(&[], Vec::as_slice)
    }

    fn task(&self, array: JobId, task: u32) -> Option<&Job> {
        let family = self.family(array);
        let holds = |job: &&Job| job.array.as_ref().is_some_and(|part| part.tasks.contains(task));
        match family.binary_search_by_key(&Some(task), Job::array_task) {
            Ok(at) => family.get(at),
            Err(_) => family.iter().take_while(|job| job.array_task().is_none()).find(holds),
        }
    }
}

impl Fate {
    fn of(job: &Job) -> Self {
        let ran = job.run.as_ref().filter(|run| !run.configuring).map(|run| run.started);
        let end = job.end.as_ref().filter(|_| job.is_finished());
        Self {
            started: ran.or(end.map(|end| end.at)),
            ended: end.is_some(),
            failed: end.is_some_and(|end| end.outcome != Outcome::Completed),
        }
    }

    fn and(self, other: Self) -> Self {
        Self {
            started: self.started.zip(other.started).map(|(one, other)| one.max(other)),
            ended: self.ended && other.ended,
            failed: self.failed || other.failed,
        }
    }
}

/// How people name this record.
pub fn reference(job: &Job) -> JobRef {
    JobRef { id: job.family(), tasks: job.array.as_ref().map(|part| part.tasks.clone()), step: None }
}

impl Core {
    /// The ids that the history has to be asked about before this request can be served.
    pub(crate) fn needed_from_history(&self, request: &Request) -> Vec<JobId> {
        let of_change = |change: &JobChange| match change {
            JobChange::Dependency(dependency) => self.absent_targets(dependency.as_deref()),
            _ => Vec::new(),
        };
        let mut ids = match request {
            Request::Submit(submission) => self.absent_targets(submission.spec.dependency.as_deref()),
            Request::Await(job) => Vec::from_iter((!self.is_whole_in_memory(job, false)).then_some(job.id)),
            Request::ChangeJobs(_, action) => match &**action {
                JobAction::Update(changes) => changes.iter().flat_map(of_change).collect(),
                _ => Vec::new(),
            },
            _ => Vec::new(),
        };
        ids.retain(|&id| Some(id) <= self.state.records().head.last_job);
        ids.sort_unstable();
        ids.dedup();
        ids
    }

    fn absent_targets(&self, dependency: Option<&Dependency>) -> Vec<JobId> {
        let absent = |condition: &Condition| match condition {
            Condition::Job(milestone, job) => (!self
                .is_whole_in_memory(job, *milestone == Milestone::CorrespondingSucceeded))
            .then_some(job.id),
            Condition::Singleton => None,
        };
        dependency.iter().flat_map(|dependency| &dependency.conditions).filter_map(absent).collect()
    }

    /// An array's record vouches for its retired tasks as a whole, but not for each.
    fn is_whole_in_memory(&self, wanted: &JobRef, each_task: bool) -> bool {
        let Some(job) = self.state.job(wanted.id) else { return false };
        let is_whole = || {
            let present: u64 = self.state.roster().family(job.id).iter().map(|job| job.copies()).sum();
            job.spec.array.as_ref().is_none_or(|array| present == array.tasks.len())
        };
        match &wanted.tasks {
            None => !each_task || is_whole(),
            Some(tasks) if tasks.is_well_formed() && tasks.len() == 1 => {
                !self.state.roster().resolve(wanted).is_empty()
            }
            Some(_) => is_whole(),
        }
    }

    /// Names an array's task by its array and index, if it was named by its own id.
    pub(crate) fn canonical(&self, wanted: &JobRef, past: &Past) -> JobRef {
        let live = self.state.job(wanted.id).filter(|job| job.family() != job.id).map(|job| reference(job));
        live.or_else(|| past.tasks.get(&wanted.id).cloned()).unwrap_or_else(|| wanted.clone())
    }

    /// Of a job, a whole array or one task. `None` if there never was one.
    pub(crate) fn fate(&self, id: JobId, task: Option<u32>, past: &Past) -> Option<Fate> {
        if let Some(task) = task {
            let live = self.state.roster().task(id, task).map(|job| &**job);
            return live.or_else(|| past.task(id, task)).map(Fate::of);
        }
        match (self.state.index().arrays.get(&id), self.state.job(id)) {
            (Some(tally), Some(last)) => Some(Fate {
                started: Fate::of(last).started.filter(|_| tally.pending == 0),
                ended: tally.pending + tally.active == 0,
                failed: tally.failed > 0 || self.state.records().head.retired_failures.contains_key(&id),
            }),
            (_, Some(job)) => Some(Fate::of(job)),
            (_, None) => past.family(id).iter().map(Fate::of).reduce(Fate::and),
        }
    }

    /// The worst ending among the jobs meant, once all of them have finished.
    pub(crate) fn worst_ending(&self, wanted: &JobRef, past: &Past) -> Option<Ending> {
        if wanted.tasks.is_none() && !self.fate(wanted.id, None, past)?.ended {
            return None;
        }
        if !self.state.roster().resolve(wanted).iter().all(|job| job.is_finished()) {
            return None;
        }
        self.endings(wanted, past).max_by_key(severity)
    }

    /// The endings of those of the jobs meant that have finished.
    pub(crate) fn endings<'a>(&'a self, wanted: &'a JobRef, past: &'a Past) -> impl Iterator<Item = Ending> {
        let live =
            self.state.roster().resolve(wanted).into_iter().map(|job| &**job).filter(|job| job.is_finished());
        let jobs = live.chain(past.family(wanted.id).iter().filter(|job| is_meant(wanted, job)));
        let retired =
            self.state.records().head.retired_failures.get(&wanted.id).filter(|_| wanted.tasks.is_none());
        let retired =
            retired.map(|failure| Ending { outcome: failure.outcome, exit: failure.exit, note: None });
        jobs.filter_map(ending).chain(retired)
    }
}

/// Whether `wanted` covers any of this record, which is of the job or array that it names.
pub fn is_meant(wanted: &JobRef, job: &Job) -> bool {
    let overlaps = |tasks| job.array.as_ref().is_some_and(|part| !part.tasks.split_by(tasks).0.is_empty());
    wanted.tasks.as_ref().is_none_or(overlaps)
}

pub fn ending(job: &Job) -> Option<Ending> {
    job.end.as_ref().map(|end| Ending { outcome: end.outcome, exit: end.exit, note: end.note.clone() })
}

pub fn severity(ending: &Ending) -> impl Ord + use<> {
    (ending.outcome != Outcome::Completed, ending.exit)
}
