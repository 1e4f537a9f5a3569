//! All waiting jobs, in lanes. Cheap to clone.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;
use imbl::OrdMap;
use muster_model::{JobId, Uid};

use super::lane::{Entry, Lane, Rank};
use super::shapes::Family;
use super::{Choice, Prey, ShapeRef, Waiting};
use crate::place::Machine;

/// Jobs that keep other users off their nodes have a lane for each user, since they fit in different places.
/// So do the castes that may preempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LaneKey {
    family: Family,
    pub owner: Option<Uid>,
    hunter: Option<u32>,
}

/// For some lanes, the rank from which their jobs are still to be visited. It yields them in order.
pub type Agenda = BTreeSet<(Rank, LaneKey)>;

#[derive(Clone, Default)]
pub struct Queue {
    jobs: OrdMap<JobId, Arc<Waiting>>,
    lanes: OrdMap<LaneKey, Lane>,
    extra_copies: u64,
}

impl LaneKey {
    pub fn of(shape: &ShapeRef, owner: Uid, prey: Option<&Prey>) -> Self {
        let hunter = prey.map(|prey| prey.hunter);
        Self { family: shape.family(), owner: shape.fences_user().then_some(owner), hunter }
    }
}

/// Where each of a job's choices stands.
pub fn places<'a>(machine: &'a Machine, waiting: &'a Waiting) -> impl Iterator<Item = (Rank, LaneKey)> + 'a {
    waiting.choices.iter().enumerate().map(move |(index, choice)| {
        let tier = machine.partition(choice.shape.partition()).priority_tier;
        (Rank::new(tier, waiting, index), LaneKey::of(&choice.shape, waiting.owner, choice.prey.as_deref()))
    })
}

impl Queue {
    pub fn get(&self, job: JobId) -> Option<&Arc<Waiting>> {
        self.jobs.get(&job)
    }

    pub fn len(&self) -> usize {
        self.jobs.len()
    }

    /// How many more jobs there are than records of them.
    pub fn extra_copies(&self) -> u64 {
        self.extra_copies
    }

    pub fn lane(&self, key: LaneKey) -> Option<&Lane> {
        self.lanes.get(&key)
    }

    pub fn lanes(&self) -> impl Iterator<Item = (LaneKey, &Lane)> {
        self.lanes.iter().map(|(&key, lane)| (key, lane))
    }

    /// The job must not be there yet.
    pub fn insert(&mut self, machine: &Machine, waiting: &Arc<Waiting>) {
        for (rank, key) in places(machine, waiting) {
            let entry = Entry::new(rank, Arc::clone(waiting));
            match self.lanes.get_mut(&key) {
                Some(lane) => lane.insert(entry),
                None => drop(self.lanes.insert(key, Lane::new(vec![entry]))),
            }
        }
        self.extra_copies += u64::from(waiting.copies.saturating_sub(1));
        self.jobs.insert(waiting.job, Arc::clone(waiting));
    }

    /// Sorts every lane once, which is many times quicker than moving each job.
    pub fn reprioritize(&mut self, machine: &Machine, mut priority: impl FnMut(&Waiting, &Choice) -> u32) {
        // With the lanes gone, a job that no snapshot has is changed in place.
        self.lanes.clear();
        let mut lanes = HashMap::<LaneKey, Vec<Entry>>::default();
        for job in self.jobs.keys().copied().collect::<Vec<_>>() {
            let Some(waiting) = self.jobs.get_mut(&job) else { continue };
            let changed = Arc::make_mut(waiting);
            for index in 0..changed.choices.len() {
                changed.choices[index].priority = priority(changed, &changed.choices[index]);
            }
            for (rank, key) in places(machine, waiting) {
                lanes.entry(key).or_default().push(Entry::new(rank, Arc::clone(waiting)));
            }
        }
        self.lanes = lanes.into_iter().map(|(key, entries)| (key, Lane::new(entries))).collect();
    }

    pub fn remove(&mut self, machine: &Machine, job: JobId) -> Option<Arc<Waiting>> {
        let waiting = self.jobs.remove(&job)?;
        for (rank, key) in places(machine, &waiting) {
            match self.lanes.get_mut(&key) {
                Some(lane) if !lane.has_one() => lane.remove(rank),
                _ => drop(self.lanes.remove(&key)),
            }
        }
        self.extra_copies -= u64::from(waiting.copies.saturating_sub(1));
        Some(waiting)
    }
}
