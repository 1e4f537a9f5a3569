//! Start times for the whole queue: the binding reservations, then everybody else around them.

use std::sync::Arc;

use foldhash::HashMap;
use muster_model::{JobId, Seconds, Text, Time, TimeLimit};

use super::lane::{Entry, Rank};
use super::occupancy::Occupancy;
use super::plan::{Plan, Reservation};
use super::queue::Agenda;
use super::situation::Situation;
use super::span::HORIZON;
use super::{Choice, Waiting};
use crate::place::NodeId;

/// When and where a job, or the next task of an array, is expected to start.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Planned {
    pub start: Time,
    /// `None` without a time limit.
    pub end: Option<Time>,
    pub partition: Text,
    pub nodes: Vec<NodeId>,
    pub cpus: u32,
    /// It has a reservation, so no job behind it may delay it.
    pub binding: bool,
}

/// A job has no start time if its partitions are closed, it needs nodes that are out, it cannot meet its deadline,
/// or it waits for a job that has no time limit.
#[derive(Clone, Debug, Default)]
pub struct Forecast {
    planned: HashMap<JobId, Planned>,
}

/// A plan made from a snapshot, as the planner would make it.
pub struct Draft {
    pub situation: Situation,
    pub occupancy: Occupancy,
    pub plan: Plan,
}

/// The tasks of arrays are planned in about this many runs. Where there are more, each run is several in a row.
const RUNS: u64 = 20_000;

impl Forecast {
    pub fn get(&self, job: JobId) -> Option<&Planned> {
        self.planned.get(&job)
    }

    fn note(&mut self, situation: &Situation, reservation: &Reservation, binding: bool) {
        let start = reservation.start.max(situation.now);
        if start < self.get(reservation.job).map_or(HORIZON, |planned| planned.start) {
            let planned = Planned {
                start,
                end: Some(reservation.end).filter(|&end| end < HORIZON),
                partition: situation.machine.partition(reservation.shape.partition()).name.clone(),
                nodes: reservation.placement.nodes.iter().map(|claim| claim.node).collect(),
                cpus: reservation.cpus(),
                binding,
            };
            self.planned.insert(reservation.job, planned);
        }
    }
}

impl Draft {
    /// With the binding reservations of the jobs before `rank`. Those that were `kept` are taken as they are.
    pub fn binding_before(situation: Situation, kept: &[Arc<Reservation>], rank: Rank) -> Self {
        let (occupancy, mut plan) = (Occupancy::of(&situation), Plan::new(&situation));
        let in_time = kept.iter().all(|reservation| reservation.start > situation.now);
        let kept =
            &kept[..if in_time { kept.partition_point(|reservation| reservation.rank < rank) } else { 0 }];
        plan.begin(&situation, &occupancy, kept);
        let mut draft = Self { situation, occupancy, plan };
        draft.bind_before(rank);
        draft
    }

    fn bind_before(&mut self, rank: Rank) {
        while !self.plan.is_complete_before(rank) {
            self.plan.extend(&self.situation, &self.occupancy);
        }
    }

    /// Plans the jobs before `rank` that have no binding reservation, and reports on them and on those that have.
    pub fn forecast_before(mut self, rank: Rank) -> Forecast {
        let mut forecast = Forecast::default();
        forecast.planned.reserve(self.situation.queue.len());
        self.plan.binding().iter().for_each(|reservation| forecast.note(&self.situation, reservation, true));
        let queue = self.situation.queue.clone();
        let in_a_row = queue.extra_copies().div_ceil(RUNS).max(1) as u32;
        let mut agenda: Agenda =
            self.situation.open_lanes().map(|(key, lane)| (lane.head().rank, key)).collect();
        while let Some((from, key)) = agenda.pop_first().filter(|&(from, _)| from < rank) {
            let Some(mut entries) = queue.lane(key).map(|lane| lane.entries_from(from)) else { continue };
            let (entry, next) = (entries.next(), entries.next());
            agenda.extend(next.map(|next| (next.rank, key)));
            let is_last = agenda.first().is_none_or(|&(next, _)| next >= rank);
            entry.into_iter().for_each(|entry| self.plan_copies(entry, in_a_row, is_last, &mut forecast));
        }
        forecast
    }

    fn plan_copies(&mut self, entry: &Entry, in_a_row: u32, is_last: bool, forecast: &mut Forecast) {
        let Waiting { job, copies, .. } = *entry.waiting;
        if self.plan.copies_of(job) == 0 {
            let Some(first) = self.book(entry, 1) else { return };
            forecast.note(&self.situation, &first, false);
        }
        // The later tasks matter only as far as they hold up other jobs.
        while let left @ 1.. = copies.saturating_sub(self.plan.copies_of(job))
            && !is_last
        {
            let run = left.min(in_a_row);
            if self.book(&lengthened(entry, run), run).is_none() {
                break;
            }
        }
    }

    fn book(&mut self, entry: &Entry, copies: u32) -> Option<Reservation> {
        let reservation = self.plan.find(&self.situation, &self.occupancy, entry, Time(HORIZON.0 - 1))?;
        self.plan.book(&self.situation, &reservation, copies);
        Some(reservation)
    }
}

/// A job that stands for several copies of this one, run one after another.
fn lengthened(entry: &Entry, times: u32) -> Entry {
    if times == 1 {
        return entry.clone();
    }
    let mut waiting = Waiting { time_min: None, ..(*entry.waiting).clone() };
    for Choice { time_limit, .. } in &mut waiting.choices {
        if let TimeLimit::Finite(Seconds(seconds)) = time_limit {
            *seconds = seconds.saturating_mul(times);
        }
    }
    Entry::new(entry.rank, Arc::new(waiting))
}
