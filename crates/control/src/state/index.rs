//! Ways into the job records. Each entry follows from one record, which is taken out before it changes and
//! put back after, so building the index afresh gives the same result.

use std::collections::BTreeSet;

use foldhash::HashMap;
use imbl::OrdSet;
use muster_config::Config;
use muster_model::{Job, JobId, Outcome, RequestId, Text, Time, Uid};

use super::alarm;
use crate::roster::{Member, member};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Index {
    pub members: OrdSet<Member>,
    pub arrays: HashMap<JobId, Tally>,
    /// Unfinished jobs by owner and name, for `singleton`. Those that have started come first.
    pub namesakes: BTreeSet<Namesake>,
    /// The submission that made each job.
    pub requests: HashMap<RequestId, JobId>,
    /// When each unfinished job next needs attention.
    pub alarms: BTreeSet<(Time, JobId)>,
    /// When each finished job may leave memory.
    pub retirements: BTreeSet<(Time, JobId)>,
    /// Unfinished jobs, counting each task of an array.
    pub unfinished: u64,
}

/// Owner, name, whether it is still pending, and the job.
pub type Namesake = (Uid, Text, bool, JobId);

/// The records of one array that are in memory.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub records: u32,
    pub pending: u32,
    /// Started and not finished. These count against the throttle.
    pub active: u32,
    pub failed: u32,
    /// The pending records that nothing but the throttle keeps from the planner.
    pub eligible: BTreeSet<JobId>,
}

impl Index {
    pub fn insert(&mut self, config: &Config, job: &Job) {
        if let Some(member) = member(job) {
            self.members.insert(member);
            let tally = self.arrays.entry(job.family()).or_default();
            tally.count(job, 1);
            tally.eligible.extend(is_eligible(job).then_some(job.id));
        }
        if job.family() == job.id {
            self.requests.insert(job.request, job.id);
        }
        if job.is_finished() {
            self.retirements.extend(alarm::retirement(config, job).map(|at| (at, job.id)));
        } else {
            self.unfinished += job.copies();
            self.namesakes.insert(namesake(job));
            self.alarms.extend(alarm::next(config, job).map(|at| (at, job.id)));
        }
    }

    pub fn remove(&mut self, config: &Config, job: &Job) {
        if let Some(member) = member(job) {
            self.members.remove(&member);
            let tally = self.arrays.entry(job.family()).or_default();
            tally.count(job, -1);
            tally.eligible.remove(&job.id);
            if tally.records == 0 {
                self.arrays.remove(&job.family());
            }
        }
        if job.family() == job.id {
            self.requests.remove(&job.request);
        }
        if job.is_finished() {
            alarm::retirement(config, job).map(|at| self.retirements.remove(&(at, job.id)));
        } else {
            self.unfinished -= job.copies();
            self.namesakes.remove(&namesake(job));
            alarm::next(config, job).map(|at| self.alarms.remove(&(at, job.id)));
        }
    }

    /// The job of this owner and name that `singleton` lets go first.
    pub fn first_namesake(&self, job: &Job) -> Option<JobId> {
        let (uid, name) = (job.owner.uid, &job.spec.name);
        let same = (uid, name.clone(), false, JobId(0))..=(uid, name.clone(), true, JobId(u32::MAX));
        self.namesakes.range(same).next().map(|&(.., id)| id)
    }
}

impl Tally {
    fn count(&mut self, job: &Job, by: i32) {
        let add = |count: &mut u32| *count = count.wrapping_add_signed(by);
        add(&mut self.records);
        match &job.end {
            _ if job.is_pending() => add(&mut self.pending),
            _ if !job.is_finished() => add(&mut self.active),
            Some(end) if end.outcome != Outcome::Completed => add(&mut self.failed),
            _ => {}
        }
    }
}

pub fn is_eligible(job: &Job) -> bool {
    job.is_pending() && job.eligible.is_some()
}

fn namesake(job: &Job) -> Namesake {
    (job.owner.uid, job.spec.name.clone(), job.is_pending(), job.id)
}
