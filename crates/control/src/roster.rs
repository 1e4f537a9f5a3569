//! Finds job records by the names that people give them.

use imbl::{OrdMap, OrdSet};
use muster_model::{Job, JobId, JobRef, Shared};

/// A record of an array: the array, the task if the record is just one, and the record's own id.
pub type Member = (JobId, Option<u32>, JobId);

pub fn member(job: &Job) -> Option<Member> {
    job.array.as_ref().map(|part| (part.array, job.array_task(), job.id))
}

#[derive(Clone, Copy)]
pub struct Roster<'a> {
    pub jobs: &'a OrdMap<JobId, Shared<Job>>,
    pub members: &'a OrdSet<Member>,
}

impl<'a> Roster<'a> {
    pub fn job(self, id: JobId) -> Option<&'a Shared<Job>> {
        self.jobs.get(&id)
    }

    /// The records that hold any of the jobs meant. A record of waiting tasks may hold others too.
    pub fn resolve(self, wanted: &JobRef) -> Vec<&'a Shared<Job>> {
        let Some(tasks) = &wanted.tasks else { return self.family(wanted.id) };
        let Some((first, last)) = tasks.first().zip(tasks.last()) else { return Vec::new() };
        let overlaps = |job: &&Shared<Job>| {
            job.array.as_ref().is_some_and(|part| {
                if first == last {
                    part.tasks.contains(first)
                } else {
                    !part.tasks.split_by(tasks).0.is_empty()
                }
            })
        };
        let folded = self.between(wanted.id, None, None);
        folded.chain(self.between(wanted.id, Some(first), Some(last))).filter(overlaps).collect()
    }

    /// The record that holds one task of an array.
    pub fn task(self, array: JobId, task: u32) -> Option<&'a Shared<Job>> {
        let holds = |job: &&Shared<Job>| job.array.as_ref().is_some_and(|part| part.tasks.contains(task));
        self.between(array, Some(task), Some(task)).chain(self.between(array, None, None)).find(holds)
    }

    /// Every record of the array with this id, or else the one job.
    pub fn family(self, id: JobId) -> Vec<&'a Shared<Job>> {
        match self.job(id) {
            Some(job) if job.array.is_some() && job.family() == id => {
                self.between(id, None, Some(u32::MAX)).collect()
            }
            job => job.into_iter().collect(),
        }
    }

    fn between(
        self,
        array: JobId,
        low: Option<u32>,
        high: Option<u32>,
    ) -> impl Iterator<Item = &'a Shared<Job>> {
        let members = self.members.range((array, low, JobId(0))..=(array, high, JobId(u32::MAX)));
        members.filter_map(move |&(_, _, id)| self.job(id))
    }
}
