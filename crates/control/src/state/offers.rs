//! Keeps the planner's queue equal to the jobs that may start.
//!
//! It is brought up to date only when the planner is about to be asked, so a task that is split from its array
//! and started in one go never enters it.

use foldhash::HashMap;
use muster_model::{Job, JobId};
use muster_plan::schedule::Planner;

use super::index::{Index, is_eligible};
use super::turnstile::Turnstile;
use crate::roster::Roster;
use crate::usher::Usher;

#[derive(Default)]
pub struct Offers {
    pub stale: Vec<JobId>,
    /// For each array with a throttle, the records among which its room is shared out.
    throttled: HashMap<JobId, Vec<JobId>>,
}

pub struct Sources<'a> {
    pub roster: Roster<'a>,
    pub index: &'a Index,
}

/// The way into the planner's queue.
pub struct Entrance<'a> {
    pub turnstile: &'a mut Turnstile,
    pub planner: &'a mut Planner,
    pub usher: Usher<'a>,
}

impl Entrance<'_> {
    fn offer(&mut self, job: &Job, copies: u64) -> bool {
        self.turnstile.offer(self.planner, self.usher, job, copies)
    }

    fn withdraw(&mut self, job: JobId) {
        self.turnstile.withdraw(self.planner, job);
    }
}

impl Offers {
    pub fn touch(&mut self, id: JobId) {
        if self.stale.last() != Some(&id) {
            self.stale.push(id);
        }
    }

    pub fn refresh(&mut self, entrance: &mut Entrance<'_>, sources: &Sources<'_>) {
        let mut arrays = Vec::new();
        self.stale.sort_unstable();
        self.stale.dedup();
        for id in self.stale.drain(..) {
            let Some(job) = sources.roster.job(id) else {
                entrance.withdraw(id);
                continue;
            };
            let is_throttled = throttle(sources, job).is_some();
            if is_throttled || self.throttled.contains_key(&job.family()) {
                arrays.push(job.family());
            }
            if !is_eligible(job) {
                entrance.withdraw(job.id);
            } else if !is_throttled {
                entrance.offer(job, job.copies());
            }
        }
        arrays.sort_unstable();
        arrays.dedup();
        arrays.into_iter().for_each(|array| self.share_out(entrance, sources, array));
    }

    /// Offers as many of an array's tasks as its throttle leaves room for, and withdraws the rest.
    fn share_out(&mut self, entrance: &mut Entrance<'_>, sources: &Sources<'_>, array: JobId) {
        let Some((tally, leader)) = sources.index.arrays.get(&array).zip(sources.roster.job(array)) else {
            return;
        };
        let limit = throttle(sources, leader);
        let mut room = limit.map_or(u64::MAX, |limit| limit.saturating_sub(tally.active).into());
        // An array that has only now been given a throttle has had all its records offered.
        let before =
            self.throttled.remove(&array).unwrap_or_else(|| tally.eligible.iter().copied().collect());
        let mut offered = Vec::new();
        for job in tally.eligible.iter().filter_map(|&id| sources.roster.job(id)) {
            if room == 0 {
                break;
            }
            let copies = job.copies().min(room);
            if entrance.offer(job, copies) {
                room -= copies;
                offered.push(job.id);
            }
        }
        before.iter().filter(|id| offered.binary_search(id).is_err()).for_each(|&id| entrance.withdraw(id));
        if limit.is_some() && tally.pending > 0 {
            self.throttled.insert(array, offered);
        }
    }
}

/// An array's throttle is that of the record with its own id, which is the last to leave memory.
fn throttle(sources: &Sources<'_>, job: &Job) -> Option<u32> {
    job.array.as_ref()?;
    sources.roster.job(job.family())?.spec.array.as_ref()?.throttle
}
