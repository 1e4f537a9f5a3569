//! Keeps the planner's queue equal to the jobs that may start.
//!
//! It is brought up to date only when the planner is about to be asked, so a task that is split from its array
//! and started in one go never enters it.

use foldhash::HashMap;
use muster_config::Config;
use muster_model::{Job, JobId};
use muster_plan::schedule::Planner;

use super::index::{Index, is_eligible};
use crate::admission;
use crate::roster::Roster;

#[derive(Default)]
pub struct Offers {
    stale: Vec<JobId>,
    /// For each array with a throttle, the records among which its room is shared out.
    throttled: HashMap<JobId, Vec<JobId>>,
}

pub struct Sources<'a> {
    pub config: &'a Config,
    pub roster: Roster<'a>,
    pub index: &'a Index,
}

impl Offers {
    pub fn touch(&mut self, id: JobId) {
        if self.stale.last() != Some(&id) {
            self.stale.push(id);
        }
    }

    pub fn refresh(&mut self, planner: &mut Planner, sources: &Sources<'_>) {
        let mut arrays = Vec::new();
        self.stale.sort_unstable();
        self.stale.dedup();
        for id in self.stale.drain(..) {
            let Some(job) = sources.roster.job(id) else {
                planner.withdraw(id);
                continue;
            };
            let is_throttled = throttle(sources, job).is_some();
            if is_throttled || self.throttled.contains_key(&job.family()) {
                arrays.push(job.family());
            }
            if !is_eligible(job) {
                planner.withdraw(job.id);
            } else if !is_throttled {
                offer(planner, sources.config, job, job.copies());
            }
        }
        arrays.sort_unstable();
        arrays.dedup();
        arrays.into_iter().for_each(|array| self.share_out(planner, sources, array));
    }

    /// Offers as many of an array's tasks as its throttle leaves room for, and withdraws the rest.
    fn share_out(&mut self, planner: &mut Planner, sources: &Sources<'_>, array: JobId) {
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
            if offer(planner, sources.config, job, copies) {
                room -= copies;
                offered.push(job.id);
            }
        }
        before.iter().filter(|id| offered.binary_search(id).is_err()).for_each(|&id| planner.withdraw(id));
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

/// False if none of its partitions would take it now.
fn offer(planner: &mut Planner, config: &Config, job: &Job, copies: u64) -> bool {
    let admit = |name: &_| admission::choice(planner, config, &job.spec, name).ok();
    let choices = job.spec.partitions.iter().filter_map(admit).collect();
    let mut waiting = admission::waiting(job, choices);
    waiting.copies = copies.try_into().unwrap_or(u32::MAX);
    let is_offered = !waiting.choices.is_empty();
    if is_offered {
        planner.enqueue(waiting)
    } else {
        planner.withdraw(job.id)
    }
    is_offered
}
