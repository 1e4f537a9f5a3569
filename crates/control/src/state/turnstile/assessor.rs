//! Keeps each waiting job's assessment under priority/responsive up to date, at a cost that no event can make large.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;
use muster_accounts::responsive::{self, Assessment, Place};
use muster_accounts::{Habits, Kind};
use muster_config::PriorityType;
use muster_model::{Job, JobId, Time, TimeLimit, Uid};
use muster_plan::schedule::Planner;

use super::Turnstile;
use crate::limits;
use crate::records::Records;
use crate::state::index::is_eligible;

#[derive(Default)]
pub struct Assessor {
    pub now: Time,
    members: HashMap<JobId, Member>,
    groups: HashMap<GroupKey, Group>,
    changed_groups: Vec<GroupKey>,
    /// Of the jobs that are not overdue yet.
    dues: BTreeSet<(Time, JobId)>,
    /// New assessments. `None` is for a job that waits no more.
    news: Vec<(JobId, Option<Assessment>)>,
}

type GroupKey = (Uid, Kind);

/// One user's jobs of one kind.
#[derive(Default)]
struct Group {
    /// Those that are not overdue, by family and id.
    waiting: BTreeSet<(JobId, JobId)>,
    copies: u64,
    running: u32,
    front: Option<JobId>,
}

#[derive(Clone, Copy)]
struct Member {
    key: GroupKey,
    /// `None` for a job that runs.
    wait: Option<Wait>,
}

#[derive(Clone, Copy)]
struct Wait {
    family: JobId,
    copies: u64,
    since: Time,
    due: Time,
    share: f64,
    limit: TimeLimit,
}

impl Turnstile {
    pub fn is_responsive(&self) -> bool {
        self.policy().config.priority.kind() == PriorityType::Responsive
    }

    /// Takes in the `stale` jobs, and adds those whose assessments change with them or with the time.
    pub fn assess(&mut self, planner: &mut Planner, records: &Records, stale: &mut Vec<JobId>) {
        let habits = &records.usage.habits;
        stale.sort_unstable();
        stale.dedup();
        for &id in stale.iter() {
            let before = self.assessor.leave(id);
            let Some(job) = records.jobs.get(&id) else { continue };
            let wait = is_eligible(job).then(|| self.wait_of(planner, job, habits, before)).flatten();
            if wait.is_some() || job.active_run().is_some() {
                self.assessor.join(id, Member { key: (job.owner.uid, Kind::of(&job.spec)), wait });
            }
        }
        self.assessor.ripen();
        while let Some(key) = self.assessor.changed_groups.pop() {
            self.assessor.assess_front(key, habits);
        }
        for (id, assessment) in self.assessor.news.drain(..) {
            if self.ranking.assessments.get(&id) != assessment.as_ref() {
                let all = &mut Arc::make_mut(&mut self.ranking).assessments;
                match assessment {
                    Some(assessment) => all.insert(id, assessment),
                    None => all.remove(&id),
                };
                stale.push(id);
            }
        }
    }

    /// By the first of its partitions that could run it. No change to a waiting job puts its due time off.
    fn wait_of(
        &mut self,
        planner: &mut Planner,
        job: &Job,
        habits: &Habits,
        before: Option<Wait>,
    ) -> Option<Wait> {
        let (partition, choice) = job.spec.partitions.iter().find_map(|partition| {
            let terms = self.tracker.terms_of(job, partition);
            Some((partition, self.choice(planner, &terms, &job.spec, partition).ok()?))
        })?;
        let (policy, shape, since) = (self.policy(), &choice.shape, job.eligible?);
        let asked = limits::asked(policy, shape, shape.resources());
        let share = responsive::share(&asked, policy.capacity(Some(shape.partition().index())));
        let patience = responsive::patience(habits.turnover(partition), share);
        let due = since + patience.min(policy.config.priority.max_age);
        let due = before.filter(|before| before.since == since).map_or(due, |before| before.due.min(due));
        Some(Wait { family: job.family(), copies: job.copies(), since, due, share, limit: choice.time_limit })
    }
}

impl Assessor {
    pub fn at(now: Time) -> Self {
        Self { now, ..Self::default() }
    }

    pub fn next_due(&self) -> Option<Time> {
        self.dues.first().map(|&(due, _)| due)
    }

    fn join(&mut self, id: JobId, member: Member) {
        let group = self.groups.entry(member.key).or_default();
        match member.wait {
            None => group.running += 1,
            Some(Wait { family, copies, due, .. }) => {
                group.waiting.insert((family, id));
                group.copies += copies;
                self.dues.insert((due, id));
                self.news.push((id, Some(Assessment { due, place: Place::Follower })));
            }
        }
        self.members.insert(id, member);
        self.note_change(member.key);
    }

    /// Says how it waited, if it did.
    fn leave(&mut self, id: JobId) -> Option<Wait> {
        let Member { key, wait } = self.members.remove(&id)?;
        match wait {
            None => self.groups.get_mut(&key)?.running -= 1,
            Some(wait) => {
                self.leave_line(id, key, wait);
                self.news.push((id, None));
            }
        }
        self.note_change(key);
        wait
    }

    fn leave_line(&mut self, id: JobId, key: GroupKey, wait: Wait) {
        if let Some(group) = self.groups.get_mut(&key).filter(|_| self.dues.remove(&(wait.due, id))) {
            group.waiting.remove(&(wait.family, id));
            group.copies -= wait.copies;
            group.front.take_if(|front| *front == id);
        }
    }

    fn ripen(&mut self) {
        while let Some(&(due, id)) = self.dues.first().filter(|&&(due, _)| due <= self.now) {
            let Some(&Member { key, wait: Some(wait) }) = self.members.get(&id) else { return };
            self.leave_line(id, key, wait);
            self.note_change(key);
            self.news.push((id, Some(Assessment { due, place: Place::Overdue })));
        }
    }

    fn note_change(&mut self, key: GroupKey) {
        if self.changed_groups.last() != Some(&key) {
            self.changed_groups.push(key);
        }
    }

    fn assess_front(&mut self, key: GroupKey, habits: &Habits) -> Option<()> {
        let (group, wait_of) = (self.groups.get_mut(&key)?, |id| self.members.get(&id)?.wait);
        let Some(&(_, id)) = group.waiting.first() else {
            return (group.running == 0).then(|| drop(self.groups.remove(&key)));
        };
        if let Some(former) = group.front.replace(id).filter(|&former| former != id) {
            self.news.push((former, Some(Assessment { due: wait_of(former)?.due, place: Place::Follower })));
        }
        let Wait { due, share, limit, .. } = wait_of(id)?;
        let untried = if group.running == 0 { group.copies } else { 0 };
        let place = Place::front(habits.predict(key.0, key.1, limit), share, untried);
        self.news.push((id, Some(Assessment { due, place })));
        Some(())
    }
}
