//! Dependencies and the other gates before the planner: holds and `--begin`.
//!
//! A waiting job is told when a job that it names reaches a milestone; nothing is polled.

use foldhash::{HashMap, HashSet};
use muster_model::{
    Condition, Dependency, IndexSet, Job, JobId, JobRef, JobSpec, MailType, Milestone, Outcome, Prospect,
    Shared, Uid,
};
use muster_wire::request::Refusal;

use super::end::Conclusion;
use super::fate::{Fate, Past};
use crate::core::Core;
use crate::event::JobEvent;
use crate::snapshot::is_hopeless;

pub const DEPENDENCY_PROBLEM: &str = "Job dependency problem";

/// The open conditions on each job or task, by what they wait for.
#[derive(Default)]
pub struct Watchers(HashMap<Target, Vec<(Milestone, Vec<Watcher>)>>);

/// A job or a whole array, or one task of it.
type Target = (JobId, Option<u32>);

/// The waiting job or array, and the position of the condition. It goes for all the array's records, so they can
/// be split freely, and it is checked when it fires, so it need not be withdrawn.
type Watcher = (JobId, u32);

pub fn all_open(spec: &JobSpec) -> Vec<(u32, Prospect)> {
    let conditions = spec.dependency.as_ref().map_or(0, |dependency| dependency.conditions.len());
    (0..conditions as u32).map(|position| (position, Prospect::Open)).collect()
}

/// `None` once the condition is met.
fn prospect(milestone: Milestone, fate: Fate) -> Option<Prospect> {
    let (met, lost) = match milestone {
        Milestone::Started(delay) if delay.0 > 0 => {
            return Some(fate.started.map_or(Prospect::Open, |at| Prospect::MetAt(at + delay)));
        }
        Milestone::Started(_) => (fate.started.is_some(), false),
        Milestone::Ended => (fate.ended, false),
        Milestone::Succeeded => (fate.ended && !fate.failed, fate.failed),
        Milestone::Failed => (fate.ended && fate.failed, fate.ended && !fate.failed),
        // This settles the tasks that have no counterpart. The others were settled one by one.
        Milestone::CorrespondingSucceeded => (fate.ended && !fate.failed, fate.ended && fate.failed),
    };
    (!met).then_some(if lost { Prospect::Never } else { Prospect::Open })
}

fn target(job: &JobRef) -> Target {
    (job.id, job.tasks.as_ref().and_then(IndexSet::first))
}

/// The condition at this position, if the job still waits for it.
fn open_condition(job: &Job, position: u32) -> Option<&Condition> {
    let at = job.unmet.binary_search_by_key(&position, |&(position, _)| position).ok()?;
    let is_open = job.is_pending() && job.unmet[at].1 == Prospect::Open;
    job.spec.dependency.as_ref().filter(|_| is_open)?.conditions.get(position as usize)
}

impl Core {
    /// Makes each condition name one job, array or task that exists.
    pub(crate) fn resolve_dependency(
        &self,
        dependency: Option<&Dependency>,
        past: &Past,
    ) -> Result<Option<Shared<Dependency>>, Refusal> {
        let Some(dependency) = dependency.filter(|it| !it.conditions.is_empty()) else { return Ok(None) };
        let mut conditions = Vec::new();
        for condition in &dependency.conditions {
            let Condition::Job(milestone, job) = condition else {
                conditions.push(Condition::Singleton);
                continue;
            };
            for job in each_task(self.canonical(job, past)) {
                let (id, task) = target(&job);
                let unknown = || Refusal::because(DEPENDENCY_PROBLEM, format!("there is no job {job}"));
                self.fate(id, task, past).ok_or_else(unknown)?;
                conditions.push(Condition::Job(*milestone, job));
            }
        }
        Ok(Some(Dependency { conditions, any: dependency.any }.into()))
    }

    /// Whether `dependency` leads back to this job, which would then wait for itself.
    pub(crate) fn is_circular(&self, job: JobId, dependency: &Dependency) -> bool {
        let named = |condition: &Condition| match condition {
            Condition::Job(_, job) => Some(job.clone()),
            Condition::Singleton => None,
        };
        let mut to_visit: Vec<JobRef> = dependency.conditions.iter().filter_map(named).collect();
        let mut seen = HashSet::default();
        while let Some(next) = to_visit.pop() {
            for record in
                self.state.roster().resolve(&next).into_iter().filter(|record| seen.insert(record.id))
            {
                let open = record.unmet.iter().filter_map(|&(position, _)| open_condition(record, position));
                to_visit.extend(open.filter_map(named));
            }
        }
        seen.contains(&job)
    }

    /// Settles what can be settled of a job's open conditions, and watches the rest.
    pub(crate) fn watch_dependency(&mut self, id: JobId, past: &Past) {
        let Some(job) = self.job(id).filter(|job| !job.unmet.is_empty()) else { return };
        for &(position, _) in &job.unmet {
            match open_condition(&job, position) {
                Some(Condition::Job(milestone, other)) => {
                    self.watch((job.family(), position), *milestone, target(other), past);
                }
                Some(Condition::Singleton) => self.free_singleton(&job),
                None => {}
            }
        }
    }

    fn watch(&mut self, watcher: Watcher, milestone: Milestone, target: Target, past: &Past) {
        if milestone == Milestone::CorrespondingSucceeded && target.1.is_none() {
            let live: Vec<_> = self.state.roster().family(target.0).into_iter().cloned().collect();
            let finished =
                live.iter().map(|job| &**job).chain(past.family(target.0)).filter(|job| job.is_finished());
            self.settle_counterparts(watcher, target.0, finished);
        }
        match self
            .fate(target.0, target.1, past)
            .map_or(Some(Prospect::Never), |fate| prospect(milestone, fate))
        {
            Some(Prospect::Open) => {
                let lists = self.watchers.0.entry(target).or_default();
                match lists.iter_mut().find(|(awaited, _)| *awaited == milestone) {
                    Some((_, watchers)) if watchers.last() == Some(&watcher) => {}
                    Some((_, watchers)) => watchers.push(watcher),
                    None => lists.push((milestone, vec![watcher])),
                }
            }
            settled => self.settle_watcher(watcher, None, (milestone, target), settled),
        }
    }

    /// Tells those who wait for this job, which has just started or finished.
    pub(crate) fn wake_dependents(&mut self, job: &Job) {
        let family = job.family();
        if job.is_finished() {
            self.free_singleton(job);
        }
        if self.watchers.0.is_empty() {
            return;
        }
        if job.is_finished() {
            let lists = self.watchers.0.get(&(family, None)).into_iter().flatten();
            let corresponding =
                lists.filter(|(milestone, _)| *milestone == Milestone::CorrespondingSucceeded);
            for watcher in corresponding.flat_map(|(_, watchers)| watchers).copied().collect::<Vec<_>>() {
                self.settle_counterparts(watcher, family, std::iter::once(job));
            }
        }
        for task in self.watched_tasks(job) {
            self.wake((family, Some(task)));
        }
        self.wake((family, None));
    }

    fn watched_tasks(&self, job: &Job) -> Vec<u32> {
        let Some(part) = &job.array else { return Vec::new() };
        if let Some(task) = job.array_task() {
            return vec![task];
        }
        let watched =
            self.watchers.0.keys().filter(|(id, _)| *id == part.array).filter_map(|&(_, task)| task);
        let mut tasks: Vec<u32> = watched.filter(|&task| part.tasks.contains(task)).collect();
        tasks.sort_unstable();
        tasks
    }

    fn wake(&mut self, target: Target) {
        let Some(lists) = self.watchers.0.remove(&target) else { return };
        let fate = self.fate(target.0, target.1, &Past::default());
        let mut still_open = Vec::new();
        for (milestone, watchers) in lists {
            match fate.map_or(Some(Prospect::Never), |fate| prospect(milestone, fate)) {
                Some(Prospect::Open) => still_open.push((milestone, watchers)),
                settled => watchers
                    .into_iter()
                    .for_each(|it| self.settle_watcher(it, None, (milestone, target), settled)),
            }
        }
        if !still_open.is_empty() {
            self.watchers.0.insert(target, still_open);
        }
    }

    /// `aftercorr`: settles the waiting tasks whose counterparts in `array` are among `finished`.
    fn settle_counterparts<'a>(
        &mut self,
        watcher: Watcher,
        array: JobId,
        finished: impl Iterator<Item = &'a Job>,
    ) {
        let (mut succeeded, mut failed) = (Vec::new(), Vec::new());
        for (part, end) in finished.filter_map(|job| job.array.as_ref().zip(job.end.as_ref())) {
            if end.outcome == Outcome::Completed { &mut succeeded } else { &mut failed }
                .extend(part.tasks.iter());
        }
        for (tasks, settled) in [(succeeded, None), (failed, Some(Prospect::Never))] {
            let awaited = (Milestone::CorrespondingSucceeded, (array, None));
            self.settle_watcher(watcher, Some(IndexSet::from_iter(tasks)), awaited, settled);
        }
    }

    /// Settles a condition for all of the watcher's records that still have it, or for just these tasks.
    fn settle_watcher(
        &mut self,
        (family, position): Watcher,
        tasks: Option<IndexSet>,
        awaited: (Milestone, Target),
        settled: Option<Prospect>,
    ) {
        let wanted = JobRef { id: family, tasks, step: None };
        let still_waits = |job: &&Shared<Job>| matches!(open_condition(job, position), Some(Condition::Job(milestone, other)) if (*milestone, target(other)) == awaited);
        let ids: Vec<JobId> =
            self.state.roster().resolve(&wanted).into_iter().filter(still_waits).map(|job| job.id).collect();
        for id in ids {
            let id = self.isolate(id, wanted.tasks.as_ref());
            self.settle(id, position, settled);
        }
    }

    /// Lets the first job with this one's owner and name go, if `singleton` is what it waits for.
    pub(crate) fn free_singleton(&mut self, like: &Job) {
        let Some(first) = self.state.index().first_namesake(like).and_then(|id| self.state.job(id)) else {
            return;
        };
        // As in Slurm, a held job's turn is looked at on its release. Parts of an array can be released alone.
        if first.hold.is_some() && first.array.is_none() {
            return;
        }
        let is_singleton = |&position: &u32| open_condition(first, position) == Some(&Condition::Singleton);
        let (id, positions) = (first.id, first.unmet.iter().map(|&(position, _)| position));
        for position in positions.filter(is_singleton).collect::<Vec<_>>() {
            self.settle(id, position, None);
        }
    }

    pub(crate) fn settle(&mut self, id: JobId, position: u32, settled: Option<Prospect>) {
        let was_hopeless =
            settled == Some(Prospect::Never) && self.state.job(id).is_some_and(|job| is_hopeless(job));
        self.emit_for(id, JobEvent::Condition(position, settled));
        match settled {
            Some(Prospect::Never) if !was_hopeless => self.give_up_if_hopeless(id),
            Some(_) => {}
            None => self.gate(id),
        }
    }

    fn give_up_if_hopeless(&mut self, id: JobId) {
        let Some(job) = self.job(id).filter(|job| is_hopeless(job)) else { return };
        self.mail(&job, MailType::InvalidDependency);
        let site_says = self.state.config().kill_invalid_depend;
        // A command that attends its job would otherwise wait for ever.
        if job.spec.kill_on_invalid_dependency.unwrap_or(site_says || job.payload.is_none()) {
            let note = "its dependency can never be met";
            self.end_job(id, Conclusion::of(Outcome::Cancelled(Uid::ROOT)).because(note));
        }
    }

    /// Records whether a pending job may go to the planner, after something that bears on it has changed.
    pub(crate) fn gate(&mut self, id: JobId) {
        let Some(job) = self.state.job(id).filter(|job| job.is_pending()) else { return };
        let is_free = self.may_be_scheduled(job);
        if is_free != job.eligible.is_some() {
            self.emit_for(id, JobEvent::Eligible(is_free.then_some(self.now)));
        }
    }

    pub(crate) fn may_be_scheduled(&self, job: &Job) -> bool {
        job.hold.is_none() && job.unmet.is_empty() && job.spec.begin.is_none_or(|begin| begin <= self.now)
    }
}

fn each_task(job: JobRef) -> Vec<JobRef> {
    let Some(tasks) = &job.tasks else { return vec![job] };
    tasks
        .iter()
        .map(|task| JobRef { id: job.id, tasks: Some([task].into_iter().collect()), step: None })
        .collect()
}
