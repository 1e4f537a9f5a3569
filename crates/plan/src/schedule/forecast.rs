//! Start times for the whole queue: the binding reservations, then everybody else around them.

use std::sync::Arc;

use foldhash::HashMap;
use muster_model::{JobId, Seconds, Text, Time, TimeLimit};

use super::ask::Ask;
use super::hunt::Hunt;
use super::lane::{Entry, Rank};
use super::occupancy::Occupancy;
use super::plan::{Plan, Reservation, claims};
use super::situation::Situation;
use super::span::{DAWN, HORIZON, booked_end};
use super::tail::Tail;
use super::{Allotment, Choice, ShapeRef, Waiting, present};
use crate::place::{NodeId, Placement};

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
/// it waits for a job that has no time limit, or it outlasts the gaps of an allotment that recurs.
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

/// So many jobs from the head of the queue get the earliest start that there is.
const EXACT: usize = if cfg!(test) { 6 } else { 3_000 };

impl Planned {
    fn new(
        situation: &Situation,
        shape: &ShapeRef,
        (start, end): (Time, Time),
        placement: &Placement,
    ) -> Self {
        Self {
            start,
            end: Some(end).filter(|&end| end < HORIZON),
            partition: situation.machine.partition(shape.partition()).name.clone(),
            nodes: placement.nodes.iter().map(|claim| claim.node).collect(),
            cpus: placement.nodes.iter().map(|claim| claim.amounts.cpus()).sum(),
            binding: true,
        }
    }
}

impl Forecast {
    pub fn get(&self, job: JobId) -> Option<&Planned> {
        self.planned.get(&job)
    }

    fn note(&mut self, situation: &Situation, reservation: &Reservation, binding: bool) {
        let start = reservation.start.max(situation.now);
        let shares_nodes = |allotment: &Allotment| {
            claims(&reservation.placement).any(|(node, _)| allotment.nodes.contains(node))
        };
        let mut others =
            situation.allotments.iter().filter(|other| Some(other.id) != reservation.shape.allotment_id());
        if others.any(|other| other.recurs_during(start, reservation.end) && shares_nodes(other)) {
            return;
        }
        if start < self.get(reservation.job).map_or(HORIZON, |planned| planned.start) {
            let Reservation { shape, end, placement, .. } = reservation;
            let planned = Planned { binding, ..Planned::new(situation, shape, (start, *end), placement) };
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

    /// Where a job would start now, with or without preempting.
    pub fn start_at_once(&self, ask: &Ask) -> Option<Planned> {
        let Self { situation, occupancy, plan } = self;
        let by_force = || Some(Hunt::new(situation, occupancy, plan, ask)?.choose()?.placement);
        let placement = present::fit(situation, occupancy, plan, ask).or_else(by_force)?;
        let (now, limit) = (situation.now, plan.grant(situation.now, ask, DAWN, &placement));
        let planned = Planned::new(situation, ask.shape, (now, ask.cut(booked_end(now, limit))), &placement);
        (ask.latest_start() >= now).then_some(planned)
    }

    fn bind_before(&mut self, rank: Rank) {
        while !self.plan.is_complete_before(rank) {
            self.plan.extend(&self.situation, &self.occupancy);
        }
    }

    pub fn forecast_before(self, rank: Rank) -> Forecast {
        let mut forecast = Forecast::default();
        forecast.planned.reserve(self.situation.queue.len());
        self.plan_before(rank, |situation, reservation, binding| {
            forecast.note(situation, reservation, binding)
        });
        forecast
    }

    /// Plans the jobs before `rank` that have no binding reservation, and reports on them and on those that have.
    pub fn plan_before(mut self, rank: Rank, mut report: impl FnMut(&Situation, &Reservation, bool)) {
        self.plan.binding().iter().for_each(|reservation| report(&self.situation, reservation, true));
        let queue = self.situation.queue.clone();
        let in_a_row = queue.extra_copies().div_ceil(RUNS).max(1) as u32;
        let lanes = queue.lanes().filter(|(_, lane)| self.situation.is_open(lane.partition()));
        let before =
            lanes.flat_map(|(_, lane)| lane.entries_from(Rank::FIRST).take_while(|entry| entry.rank < rank));
        let mut entries: Vec<&Entry> = before.collect();
        entries.sort_by_key(|entry| entry.rank);
        for (position, entry) in (1..).zip(&entries) {
            if position == EXACT + 1 {
                self.plan.tail = Some(Tail::new(&self.situation.machine));
            }
            self.plan_copies(entry, in_a_row, position == entries.len(), |situation, first| {
                report(situation, first, false)
            });
        }
    }

    fn plan_copies(
        &mut self,
        entry: &Entry,
        in_a_row: u32,
        is_last: bool,
        report: impl FnOnce(&Situation, &Reservation),
    ) {
        let Waiting { job, copies, .. } = *entry.waiting;
        if self.plan.copies_of(job) == 0 {
            let Some(first) = self.book(entry, 1) else { return };
            report(&self.situation, &first);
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
