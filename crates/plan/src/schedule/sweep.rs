//! Walks forward through the holes to the first moment at which enough nodes have enough room for long enough.
//!
//! No job can start before that moment, and one with no wishes about the nodes as a group can start at it.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::iter::Peekable;

use muster_model::Time;

use super::holes::{Hole, Holes, Scan};
use super::room::{NO_ROOM, Room, Supply, Tally};
use super::search::Search;
use super::span::{HORIZON, NEVER, just_after};
use crate::place::NodeId;

/// A node's room for a start at the moment that the sweep has reached.
#[derive(Clone, Copy)]
pub struct Offer {
    pub node: NodeId,
    pub room: Room,
    since: Time,
    hole_end: Time,
}

/// Offers that stand are looked at first, so that none is counted after it has shrunk.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Look {
    Standing,
    Opening,
}

pub struct Sweep<'a> {
    search: Search<'a>,
    from: Time,
    exact: bool,
    holes: Peekable<Scan<'a>>,
    offers: Vec<Offer>,
    /// When each offer may next change.
    looks: BinaryHeap<Reverse<(Time, Look, u32)>>,
    supply: Supply,
    /// Kept once more nodes stand than the job may have.
    tally: Option<Tally>,
}

impl<'a> Sweep<'a> {
    pub fn new(search: Search<'a>, holes: &'a mut Holes, from: Time, exact: bool) -> Self {
        let (holes, offers) = (Scan::new(holes, search, from).peekable(), Vec::with_capacity(16));
        Self {
            search,
            from,
            exact,
            holes,
            offers,
            looks: BinaryHeap::new(),
            supply: Supply::default(),
            tally: None,
        }
    }

    /// The moment, and the offers at it with the best to reserve first.
    pub fn run(mut self) -> Option<(Time, Vec<Offer>)> {
        let start = self.first_enough()?;
        let mut standing = self.offers.iter().filter(|offer| offer.room != NO_ROOM);
        // Nodes that come free at a known time are reserved before those that are free already, which are then
        // left for backfill. Where nobody knows the time, a node that is free must be kept, or the job starves.
        let known = start < HORIZON && standing.any(|offer| offer.since > self.search.situation.now);
        self.gather(start, known);
        self.offers.retain(|offer| offer.room != NO_ROOM);
        match known {
            true => self.offers.sort_by_key(|offer| Reverse(offer.since)),
            false => self.offers.sort_by_key(|offer| offer.since),
        }
        Some((start, self.offers))
    }

    fn first_enough(&mut self) -> Option<Time> {
        loop {
            let moment = self.next_moment();
            if moment > self.search.latest {
                return None;
            }
            self.look();
            let is_due =
                |&Reverse((at, look, _)): &Reverse<(Time, Look, u32)>| (at, look) == (moment, Look::Standing);
            if !self.looks.peek().is_some_and(is_due) && self.has_enough() {
                return Some(moment);
            }
        }
    }

    /// Takes in more of the nodes that open at `start`, as long as they could change the choice.
    fn gather(&mut self, start: Time, only_new: bool) {
        let mut supply = Supply::default();
        let counted = self.offers.iter().filter(|offer| !only_new || offer.since >= start);
        counted.for_each(|offer| supply.add(offer.room));
        while !supply.sates(self.search.ask) && self.next_moment() == start {
            supply.add(self.look());
        }
    }

    fn has_enough(&mut self) -> bool {
        let ask = self.search.ask;
        let tally = || {
            let mut tally = Tally::default();
            self.offers.iter().for_each(|offer| tally.add(offer.room));
            tally
        };
        self.supply.meets(ask)
            && (self.supply.nodes <= ask.shape.max_nodes() || self.tally.get_or_insert_with(tally).meets(ask))
    }

    fn next_look(&self) -> Time {
        self.looks.peek().map_or(NEVER, |&Reverse((moment, ..))| moment)
    }

    fn next_moment(&mut self) -> Time {
        self.holes.peek().map_or(NEVER, |hole| hole.start.max(self.from)).min(self.next_look())
    }

    /// Looks at one node at the next moment, and gives the room that it found.
    fn look(&mut self) -> Room {
        let due = self.next_look();
        let (moment, index) = match self.holes.next_if(|hole| hole.start.max(self.from) < due) {
            Some(Hole { node, start, end, .. }) => {
                self.offers.push(Offer { node, room: NO_ROOM, since: start, hole_end: end });
                (start.max(self.from), self.offers.len() - 1)
            }
            None => (due, self.looks.pop().map_or(0, |Reverse((.., index))| index as usize)),
        };
        let (room, next) = self.probe(&self.offers[index], moment);
        self.revise(index, room);
        let look = if room == NO_ROOM { Look::Opening } else { Look::Standing };
        if look == Look::Opening {
            self.offers[index].since = next;
        }
        self.looks.extend((next != NEVER).then_some(Reverse((next, look, index as u32))));
        room
    }

    fn revise(&mut self, index: usize, room: Room) {
        let before = std::mem::replace(&mut self.offers[index].room, room);
        self.supply.take(before);
        self.supply.add(room);
        if let Some(tally) = &mut self.tally {
            tally.take(before);
            tally.add(room);
        }
    }

    /// The node's room for a start at `moment`, and the next start in this hole for which it may differ.
    fn probe(&self, offer: &Offer, moment: Time) -> (Room, Time) {
        let Search { situation, calendar, ask, .. } = self.search;
        let last_start = ask.span.before(offer.hole_end);
        if moment > last_start {
            return (NO_ROOM, NEVER);
        }
        let steps = calendar.node(offer.node).steps_from(moment);
        let room_in = |index: usize| ask.room(&situation.machine, offer.node, &steps[index].free, self.exact);
        let start_of = |index: usize| steps.get(index).map_or(NEVER, |step| step.from);
        let within = steps.iter().take_while(|step| step.from < moment + ask.span).count();
        // The room can rise only once the last of its tightest steps is over.
        let (mut room, mut tightest) = ([u32::MAX; 2], [0; 2]);
        for index in (0..within).rev() {
            let here = room_in(index);
            if here == NO_ROOM {
                let mut later = (index + 1..steps.len()).take_while(|&later| start_of(later) <= last_start);
                return (NO_ROOM, later.find(|&later| room_in(later) != NO_ROOM).map_or(NEVER, start_of));
            }
            tightest =
                [0, 1].map(|measure| if here[measure] < room[measure] { index } else { tightest[measure] });
            room = [0, 1].map(|measure| room[measure].min(here[measure]));
        }
        let rises = start_of(tightest[0].min(tightest[1]) + 1);
        let mut reached = (within..steps.len()).take_while(|&later| ask.span.before(start_of(later)) < rises);
        let falls = reached.find(|&later| room_in(later).into_iter().zip(room).any(|(then, now)| then < now));
        (room, falls.map_or(rises, |later| just_after(ask.span.before(start_of(later)))))
    }
}
