//! Reservations, made one after another in the order of the queue.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use muster_config::Scheduler;
use muster_model::{JobId, Time, TimeLimit, Uid};

use super::ask::Ask;
use super::bounds::Bounds;
use super::calendar::Booking;
use super::lane::{Entry, Lane, Rank};
use super::occupancy::Occupancy;
use super::queue::{Agenda, LaneKey, places};
use super::search::{Search, Slot};
use super::situation::Situation;
use super::span::{DAWN, NEVER, booked_end, just_after, just_before};
use super::tail::Tail;
use super::views::{View, Views};
use super::{AllotmentId, ShapeRef, present};
use crate::place::{Amounts, NodeId, NodeSet, PartitionId, Placement};

/// Amounts on named nodes, kept for one copy of a job.
pub struct Reservation {
    pub job: JobId,
    pub rank: Rank,
    pub shape: ShapeRef,
    /// [`DAWN`] if it can start at once.
    pub start: Time,
    pub end: Time,
    pub placement: Placement,
}

pub struct Plan {
    pub views: Views,
    /// Until the first reservation is wanted, nothing here is kept up.
    begun: bool,
    binding: Arc<Vec<Arc<Reservation>>>,
    /// Those of the last plan. Freeing them is work too, and is left for a slice of its own.
    spent: Option<Arc<Vec<Arc<Reservation>>>>,
    /// The jobs that may still be due a binding reservation.
    line: Agenda,
    copies: HashMap<JobId, u32>,
    /// The partitions whose first blocked job has been served.
    served: HashSet<Venue>,
    /// Each allotment has a quota of its own, or jobs that wait for it would leave others none.
    made: HashMap<Option<AllotmentId>, u32>,
    first_start: Time,
    fenced: bool,
    bounds: Bounds,
    /// Once it is there, starts need not be the earliest.
    pub tail: Option<Tail>,
    /// Without backfill, the nodes that a blocked job stands before, and when each partition's last job starts.
    pub barred: NodeSet,
    turns: HashMap<PartitionId, Time>,
}

/// Jobs that queue for the same nodes.
pub type Venue = (PartitionId, Option<AllotmentId>);

pub fn venue(shape: &ShapeRef) -> Venue {
    (shape.partition(), shape.allotment_id())
}

const REDRAWN_AT_ONCE: usize = if cfg!(test) { 3 } else { 256 };

pub fn claims(placement: &Placement) -> impl Iterator<Item = (NodeId, Amounts)> + Clone + '_ {
    placement.nodes.iter().map(|claim| (claim.node, claim.amounts))
}

pub fn backfills(situation: &Situation) -> bool {
    situation.machine.config().scheduler == Scheduler::Backfill
}

impl Plan {
    pub fn new(situation: &Situation) -> Self {
        Self {
            views: Views::new(situation),
            begun: false,
            binding: Arc::default(),
            line: Agenda::new(),
            copies: HashMap::default(),
            served: HashSet::default(),
            made: HashMap::default(),
            first_start: NEVER,
            fenced: false,
            spent: None,
            bounds: Bounds::default(),
            tail: None,
            barred: NodeSet::default(),
            turns: HashMap::default(),
        }
    }

    pub fn drop_all(&mut self) {
        if std::mem::take(&mut self.begun) {
            (self.first_start, self.fenced) = (NEVER, false);
            self.spent = Some(std::mem::take(&mut self.binding));
            self.line.clear();
            self.copies.clear();
            self.served.clear();
            self.made.clear();
            self.bounds.clear();
            self.barred.clear();
            self.turns.clear();
        }
    }

    /// Does some of the work of beginning, and says how much.
    pub fn prepare(&mut self, situation: &Situation, occupancy: &Occupancy) -> usize {
        if let Some(spent) = self.spent.take() {
            self.views.drop_copies();
            return spent.len() / 8;
        }
        if !self.views.redraw(situation, occupancy, REDRAWN_AT_ONCE) {
            return REDRAWN_AT_ONCE / 8;
        }
        self.begin(situation, occupancy, &[]);
        0
    }

    /// Begins a plan that has left nothing behind, with the reservations that were `kept` from another.
    pub fn begin(&mut self, situation: &Situation, occupancy: &Occupancy, kept: &[Arc<Reservation>]) {
        self.begun = self.views.redraw(situation, occupancy, usize::MAX);
        let from = kept.last().map_or(Rank::FIRST, |last| last.rank);
        self.line = situation.open_lanes().map(|(key, lane)| (lane.head().rank.max(from), key)).collect();
        kept.iter().for_each(|reservation| self.bind(situation, Arc::clone(reservation)));
    }

    pub fn has_begun(&self) -> bool {
        self.begun
    }

    pub fn binding(&self) -> &Arc<Vec<Arc<Reservation>>> {
        &self.binding
    }

    pub fn copies_of(&self, job: JobId) -> u32 {
        self.copies.get(&job).copied().unwrap_or(0)
    }

    /// Whether a reserved start has come and gone, so that those behind it have to slide.
    pub fn is_overtaken(&self, now: Time) -> bool {
        self.first_start <= now
    }

    /// The user on whom an answer depends, beyond what its lane says.
    pub fn depends_on(&self, occupancy: &Occupancy, key: LaneKey, owner: Uid) -> Option<Uid> {
        ((self.fenced || occupancy.has_fences()) && key.owner.is_none()).then_some(owner)
    }

    /// Takes in a job that has joined the queue, unless it belongs before a reservation that is made, or has no
    /// calendar.
    pub fn admit(&mut self, rank: Rank, key: LaneKey, shape: &ShapeRef) -> bool {
        let has_view = !self.begun || self.views.has(shape.allotment_id());
        let behind = has_view && self.binding.last().is_none_or(|last| last.rank < rank);
        if self.begun && behind {
            self.line.insert((rank, key));
        }
        behind
    }

    pub fn is_complete_before(&self, rank: Rank) -> bool {
        self.begun && self.line.first().is_none_or(|&(next, _)| next >= rank)
    }

    /// Deals with the next job in line, and says for how many nodes it reserved.
    pub fn extend(&mut self, situation: &Situation, occupancy: &Occupancy) -> usize {
        let Some((rank, key)) = self.line.pop_first() else { return 0 };
        let lane = situation
            .queue
            .lane(key)
            .filter(|lane| lane.last_reserver >= Some(rank) && self.is_due(situation, lane));
        let Some((lane, entry)) = lane.and_then(|lane| Some((lane, lane.entries_from(rank).next()?))) else {
            return 0;
        };
        if entry.rank > rank {
            self.line.insert((entry.rank, key));
            return 0;
        }
        let ask = Ask::of(&situation.machine, situation.now, entry);
        if !situation.could_ever_fit(&ask) {
            let others_might = situation.could_ever_fit(&Ask { shape: &lane.leanest, ..ask });
            self.line.extend(others_might.then_some((rank.next(), key)));
            return 0;
        }
        let wanted = entry.waiting.copies.saturating_sub(self.copies_of(entry.waiting.job));
        let is_wanted = wanted > 0 && entry.choice().reserves;
        let reservation = is_wanted.then(|| self.find(situation, occupancy, entry, NEVER)).flatten();
        self.line.insert((if wanted > 1 && reservation.is_some() { rank } else { rank.next() }, key));
        let nodes = reservation.as_ref().map_or(0, |reservation| reservation.placement.nodes.len());
        reservation.into_iter().for_each(|reservation| self.bind(situation, Arc::new(reservation)));
        nodes
    }

    pub fn is_due(&self, situation: &Situation, lane: &Lane) -> bool {
        let quota = if backfills(situation) { situation.machine.config().bf_reservations } else { 0 };
        let made = self.made.get(&lane.leanest.allotment_id()).copied().unwrap_or(0);
        made < quota || !self.served.contains(&venue(&lane.leanest))
    }

    fn bind(&mut self, situation: &Situation, reservation: Arc<Reservation>) {
        self.book(situation, &reservation, 1);
        *self.made.entry(reservation.shape.allotment_id()).or_default() += 1;
        if reservation.start != DAWN {
            self.first_start = self.first_start.min(reservation.start);
            self.serve(situation, &reservation);
        }
        Arc::make_mut(&mut self.binding).push(reservation);
    }

    /// One reservation serves all the partitions in which the job could have had it.
    fn serve(&mut self, situation: &Situation, reservation: &Reservation) {
        let Some(waiting) = situation.queue.get(reservation.job) else { return };
        for ((rank, _), choice) in places(&situation.machine, waiting).zip(&waiting.choices) {
            let ask = || Ask::new(&situation.machine, situation.now, waiting, choice);
            let is_open =
                rank.of_job() == reservation.rank.of_job() && !self.served.contains(&venue(&choice.shape));
            if is_open && situation.could_ever_fit(&ask()) {
                self.served.insert(venue(&choice.shape));
            }
        }
    }

    pub fn book(&mut self, situation: &Situation, reservation: &Reservation, copies: u32) {
        *self.copies.entry(reservation.job).or_default() += copies;
        let Reservation { shape, start, end, placement, .. } = reservation;
        // A job that waits for licences may start long after its nodes are free.
        if self.tail.is_some() && shape.licenses().is_empty() && shape.allotment().is_none() {
            claims(placement).for_each(|(node, _)| self.views.forfeit_before(*start, node));
        }
        let booking =
            Booking { time: (*start, *end), allotment: shape.allotment_id(), licenses: shape.licenses() };
        self.views.book(booking, claims(placement));
        if let Some(tail) = &mut self.tail {
            claims(placement).for_each(|(node, _)| tail.review(self.views.calendar(None), node));
        }
        self.fenced |= shape.fences_user();
        if !backfills(situation) && *start != DAWN && shape.allotment().is_none() {
            self.barred.insert_all(situation.machine.partition_nodes(shape.partition()));
            self.turns.insert(shape.partition(), *start);
        }
    }

    /// The earliest start for one copy of a job among its partitions of the entry's standing and priority.
    pub fn find(
        &mut self,
        situation: &Situation,
        occupancy: &Occupancy,
        entry: &Entry,
        mut latest: Time,
    ) -> Option<Reservation> {
        let (waiting, mut best) = (&*entry.waiting, None);
        for ((rank, _), choice) in places(&situation.machine, waiting).zip(&waiting.choices) {
            if rank.of_job() == entry.rank.of_job() && situation.is_open(choice.shape.partition()) {
                let ask = Ask::new(&situation.machine, situation.now, waiting, choice);
                if let Some(slot) = self.earliest(situation, occupancy, &ask, latest.min(ask.latest_start()))
                {
                    latest = just_before(slot.start);
                    best = Some((ask, slot));
                }
            }
        }
        let (ask, Slot { start, placement }) = best?;
        let limit = self.grant(situation.now, &ask, start, &placement);
        let end = ask.cut(booked_end(start.max(situation.now), limit));
        Some(Reservation {
            job: waiting.job,
            rank: entry.rank,
            shape: ask.shape.clone(),
            start,
            end,
            placement,
        })
    }

    /// The time limit of a job that starts there: as much of its own as delays nobody and meets its deadline.
    pub fn grant(&self, now: Time, ask: &Ask, start: Time, placement: &Placement) -> TimeLimit {
        if ask.span == ask.limit.into() {
            return ask.limit;
        }
        let calendar = self.views.calendar(ask.shape.allotment_id());
        let gap_end =
            self.begun.then(|| calendar.lasts_until(start, claims(placement), ask.shape.licenses()));
        match gap_end.unwrap_or(NEVER).min(ask.deadline) {
            NEVER => ask.limit,
            end => ask.shortened(end.since(start.max(now))),
        }
    }

    fn earliest(
        &mut self,
        situation: &Situation,
        occupancy: &Occupancy,
        ask: &Ask,
        latest: Time,
    ) -> Option<Slot> {
        let key = LaneKey::of(ask.shape, ask.owner, None);
        let key = (key, self.depends_on(occupancy, key, ask.owner));
        let turn =
            self.turns.get(&ask.shape.partition()).copied().filter(|_| ask.shape.allotment().is_none());
        let soonest = situation.now.max(ask.shape.opens());
        let from = self.bounds.get(key, ask.demand()).into_iter().chain(turn).fold(soonest, Time::max);
        if from > latest {
            return None;
        }
        let search =
            Search { situation, calendar: self.views.calendar(ask.shape.allotment_id()), ask, latest };
        if let Some(slot) =
            self.tail.as_mut().and_then(|tail| tail.early(search, from.max(just_after(situation.now))))
        {
            return Some(slot);
        }
        let slot = self.search(situation, occupancy, ask, from, latest);
        if ask.picky_until.is_none() {
            let bound = slot.as_ref().map_or(just_after(latest), |slot| slot.start);
            if bound > from {
                self.bounds.note(key, ask.demand(), bound);
            }
        }
        slot
    }

    fn search(
        &mut self,
        situation: &Situation,
        occupancy: &Occupancy,
        ask: &Ask,
        from: Time,
        latest: Time,
    ) -> Option<Slot> {
        if from == situation.now
            && let Some(placement) = present::fit(situation, occupancy, self, ask)
        {
            return Some(Slot { start: DAWN, placement });
        }
        let from = from.max(just_after(situation.now));
        let View { calendar, indexes } = self.views.for_shape(ask.shape);
        let holes = indexes.for_search(situation, occupancy, ask);
        let mut between =
            |ask: &Ask, from, latest| Search { situation, calendar, ask, latest }.earliest(holes, from);
        match ask.picky_until {
            None => between(ask, from, latest),
            Some(until) => between(ask, from, latest.min(until))
                .or_else(|| between(&ask.lenient(), from.max(until), latest)),
        }
    }
}
