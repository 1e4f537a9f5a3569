//! Walks forward through the holes to the first moment at which enough nodes have enough room for long enough.
//!
//! No job can start before that moment, and one with no wishes about the nodes as a group can start at it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use muster_model::Time;

use super::ask::Ask;
use super::calendar::Calendar;
use super::holes::{Cursor, Hole, Holes, Wanted};
use super::span::{HORIZON, NEVER, just_after};
use crate::place::{Machine, NodeId};

/// A node's room for a start at the moment that the sweep has reached.
#[derive(Clone, Copy)]
pub struct Offer {
    pub node: NodeId,
    pub room: u32,
    since: Time,
    hole_end: Time,
}

/// Offers that stand are looked at first, so that none is counted after it has shrunk.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Look {
    Standing,
    Opening,
}

#[derive(Clone, Copy, Default)]
pub struct Supply {
    nodes: u32,
    room: u64,
}

pub struct Sweep<'a> {
    machine: &'a Machine,
    calendar: &'a Calendar,
    ask: &'a Ask<'a>,
    from: Time,
    holes: &'a mut Holes,
    cursor: Cursor,
    upcoming: Option<Hole>,
    offers: Vec<Offer>,
    looks: BinaryHeap<Reverse<(Time, Look, usize)>>,
    supply: Supply,
    /// How many nodes offer each room. It is filled once more nodes stand than the job may have.
    rooms: BTreeMap<u32, u32>,
}

impl Supply {
    pub fn add(&mut self, room: u32) {
        self.nodes += u32::from(room > 0);
        self.room += u64::from(room);
    }

    fn take(&mut self, room: u32) {
        self.nodes -= u32::from(room > 0);
        self.room -= u64::from(room);
    }

    pub fn meets(&self, ask: &Ask) -> bool {
        self.nodes >= ask.shape.min_nodes() && self.room >= ask.shape.min_tasks().into()
    }

    /// Whether more nodes would make the job no wider.
    pub fn sates(&self, ask: &Ask) -> bool {
        let elastic = ask.shape.resources().nodes.is_some_and(|range| range.min < range.max);
        self.meets(ask) && (!elastic || self.nodes >= ask.shape.max_nodes())
    }
}

impl<'a> Sweep<'a> {
    pub fn new(
        machine: &'a Machine,
        calendar: &'a Calendar,
        holes: &'a mut Holes,
        ask: &'a Ask,
        from: Time,
    ) -> Self {
        Self {
            machine,
            calendar,
            ask,
            from,
            holes,
            cursor: Cursor::default(),
            upcoming: None,
            offers: Vec::new(),
            looks: BinaryHeap::new(),
            supply: Supply::default(),
            rooms: BTreeMap::new(),
        }
    }

    /// The moment, and the offers at it with the best to reserve first.
    pub fn run(mut self, now: Time, latest: Time) -> Option<(Time, Vec<Offer>)> {
        let start = self.first_enough(latest)?;
        let mut overdue = self.offers.iter().filter(|offer| offer.room > 0).map(|offer| offer.since);
        // Nodes that come free at a known time are reserved before those that are free already, which are then
        // left for backfill. Where nobody knows the time, a node that is free must be kept, or the job starves.
        let known = start < HORIZON && !overdue.all(|since| since <= now);
        self.gather(start, known);
        self.offers.retain(|offer| offer.room > 0);
        match known {
            true => self.offers.sort_by_key(|offer| Reverse(offer.since)),
            false => self.offers.sort_by_key(|offer| offer.since),
        }
        Some((start, self.offers))
    }

    fn first_enough(&mut self, latest: Time) -> Option<Time> {
        loop {
            let (moment, _) = self.peek().filter(|&(moment, _)| moment <= latest)?;
            self.look();
            let settled =
                self.looks.peek().is_none_or(|next| (next.0.0, next.0.1) != (moment, Look::Standing));
            if settled && self.has_enough() {
                return Some(moment);
            }
        }
    }

    /// Takes in more of the nodes that open at `start`, as long as they could change the choice.
    fn gather(&mut self, start: Time, only_new: bool) {
        let mut supply = Supply::default();
        let counted = self.offers.iter().filter(|offer| !only_new || offer.since >= start);
        counted.for_each(|offer| supply.add(offer.room));
        while !supply.sates(self.ask) && self.peek().is_some_and(|(moment, _)| moment == start) {
            supply.add(self.look());
        }
    }

    fn has_enough(&mut self) -> bool {
        let mut left = self.ask.shape.max_nodes();
        if !self.supply.meets(self.ask) || self.supply.nodes <= left {
            return self.supply.meets(self.ask);
        }
        if self.rooms.is_empty() {
            self.offers.iter().for_each(|offer| *self.rooms.entry(offer.room).or_default() += 1);
        }
        let roomiest = self.rooms.iter().rev().map(|(&room, &nodes)| {
            let taken = nodes.min(left);
            left -= taken;
            u64::from(room) * u64::from(taken)
        });
        roomiest.sum::<u64>() >= self.ask.shape.min_tasks().into()
    }

    /// When the next look is due, counting the holes that have not been looked at yet.
    fn peek(&mut self) -> Option<(Time, Look)> {
        if self.upcoming.is_none() {
            let Ask { shape, span, .. } = *self.ask;
            let wanted =
                Wanted { span, end: self.from + span, least: shape.least_size(), nodes: shape.nodes() };
            self.upcoming = self.holes.next(self.machine, self.calendar, &mut self.cursor, &wanted);
        }
        let due = self.looks.peek().map(|&Reverse((moment, look, _))| (moment, look));
        let opens = self.upcoming.map(|hole| (hole.start.max(self.from), Look::Opening));
        due.into_iter().chain(opens).min()
    }

    /// Takes the look that `peek` announced, and gives the room that it found.
    fn look(&mut self) -> u32 {
        let due = self.looks.peek().map_or(NEVER, |next| next.0.0);
        let (moment, index) = match self.upcoming.take_if(|hole| hole.start.max(self.from) < due) {
            Some(Hole { node, start, end, .. }) => {
                self.offers.push(Offer { node, room: 0, since: start, hole_end: end });
                (start.max(self.from), self.offers.len() - 1)
            }
            None => self.looks.pop().map_or((NEVER, 0), |Reverse((moment, _, index))| (moment, index)),
        };
        let (room, next) = self.probe(&self.offers[index], moment);
        self.revise(index, room);
        if room == 0 {
            self.offers[index].since = next;
        }
        if next != NEVER {
            self.looks.push(Reverse((next, if room > 0 { Look::Standing } else { Look::Opening }, index)));
        }
        room
    }

    fn revise(&mut self, index: usize, room: u32) {
        let before = std::mem::replace(&mut self.offers[index].room, room);
        self.supply.take(before);
        self.supply.add(room);
        if !self.rooms.is_empty() {
            self.rooms.entry(before).and_modify(|nodes| *nodes = nodes.saturating_sub(1));
            *self.rooms.entry(room).or_default() += 1;
        }
    }

    /// The node's room for a start at `moment`, and the next start in this hole for which it may differ.
    fn probe(&self, offer: &Offer, moment: Time) -> (u32, Time) {
        let span = self.ask.span;
        let last_start = span.before(offer.hole_end);
        if moment > last_start {
            return (0, NEVER);
        }
        let steps = self.calendar.node(offer.node).steps_from(moment);
        let room_in = |index: usize| self.ask.room(self.machine, offer.node, &steps[index].free);
        let within = steps.partition_point(|step| step.from < moment + span);
        let (mut room, mut tightest) = (u32::MAX, 0);
        for index in (0..within).rev() {
            (room, tightest) = [(room, tightest), (room_in(index), index)]
                .into_iter()
                .min_by_key(|found| found.0)
                .unwrap_or_default();
            if room == 0 {
                let opens = (index + 1..steps.len()).take_while(|&later| steps[later].from <= last_start);
                return (
                    0,
                    opens
                        .into_iter()
                        .find(|&later| room_in(later) > 0)
                        .map_or(NEVER, |later| steps[later].from),
                );
            }
        }
        let rises = steps.get(tightest + 1).map_or(NEVER, |step| step.from);
        let mut reached = (within..steps.len()).take_while(|&later| span.before(steps[later].from) < rises);
        let falls = reached.find(|&later| room_in(later) < room);
        (room, falls.map_or(rises, |later| just_after(span.before(steps[later].from))))
    }
}
