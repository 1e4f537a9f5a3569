//! Starts for the far end of a long queue, at a cost for each job that does not grow with the queue.
//!
//! Each start can be met, but is not always the earliest: jobs of one level on the same nodes keep their order, and a
//! node's time before its last planned start is given up. Nothing that really starts depends on them.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;

use muster_model::Time;

use super::ShapeRef;
use super::calendar::Calendar;
use super::room::{NO_ROOM, Room, Supply};
use super::search::{Search, Slot};
use super::span::{DAWN, HORIZON, NEVER};
use crate::place::{Machine, NodeId, NodeSet};

pub struct Tail {
    fronts: Vec<Front>,
    /// Until when each node has no CPU free. Most looks end here, and so need not fetch a timeline from memory.
    full_until: Vec<Time>,
    /// The nodes of the last search, and the front that they came from.
    taken: Vec<Turn>,
    lender: usize,
    candidates: NodeSet,
}

/// The nodes for shapes like this one, each with a time before which it is not looked at again.
struct Front {
    like: ShapeRef,
    nodes: BinaryHeap<Reverse<Turn>>,
}

/// A time and a node in one number, which a heap compares without a branch.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Turn(u64);

const NODE_BITS: u32 = u64::BITS - 1 - HORIZON.0.ilog2();

/// Each front has to keep up with every booking on its nodes.
const MOST_FRONTS: usize = 64;

/// A job whose nodes have to suit each other is tried so often, each time on twice as many.
const TRIES: usize = 4;

impl Turn {
    fn new(time: Time, node: NodeId) -> Self {
        Self((time.0.clamp(0, HORIZON.0) as u64) << NODE_BITS | u64::from(node.0))
    }

    fn time(self) -> Time {
        Time((self.0 >> NODE_BITS) as i64)
    }

    fn node(self) -> NodeId {
        NodeId((self.0 % (1 << NODE_BITS)) as u32)
    }
}

impl Front {
    fn serves(&self, shape: &ShapeRef) -> bool {
        self.like.level() == shape.level() && std::ptr::eq(self.like.nodes(), shape.nodes())
    }

    /// Takes out the next node to have room for the job.
    fn pop(&mut self, search: Search, from: Time, full_until: &[Time]) -> Option<(Turn, Room)> {
        loop {
            let mut first = self.nodes.peek_mut().filter(|first| first.0.time() <= search.latest)?;
            let (since, node) = (first.0.time().max(from), first.0.node());
            let full = full_until[node.index()];
            match if full > since { (full, NO_ROOM) } else { opening(search, node, since) } {
                (start, _) if start > since => first.0 = Turn::new(start, node),
                (_, room) => return Some((PeekMut::pop(first).0, room)),
            }
        }
    }
}

/// The first moment from `start` on at which the node has room for long enough, and that room.
fn opening(Search { situation, calendar, ask, .. }: Search, node: NodeId, mut start: Time) -> (Time, Room) {
    let (steps, mut room) = (calendar.node(node).steps_from(start), [u32::MAX; 2]);
    for (index, step) in steps.iter().enumerate() {
        let end = steps.get(index + 1).map_or(NEVER, |next| next.from);
        match ask.room(&situation.machine, node, &step.free, false) {
            NO_ROOM => (start, room) = (end, [u32::MAX; 2]),
            here => room = [0, 1].map(|measure| room[measure].min(here[measure])),
        }
        if start + ask.span <= end {
            break;
        }
    }
    (start, room)
}

impl Tail {
    pub fn new(machine: &Machine) -> Self {
        let (fronts, taken, lender, candidates) = Default::default();
        Self { fronts, full_until: vec![DAWN; machine.node_count()], taken, lender, candidates }
    }

    /// For a node that has been booked.
    pub fn review(&mut self, calendar: &Calendar, node: NodeId) {
        self.full_until[node.index()] =
            calendar.node(node).lasts_until(DAWN, |free| free.quantities()[0] == 0);
    }

    /// `None` leaves the job to the exact search.
    pub fn early(&mut self, search: Search, from: Time) -> Option<Slot> {
        let shape = search.ask.shape;
        if shape.is_choosy()
            || !shape.licenses().is_empty()
            || shape.allotment().is_some()
            || search.ask.picky_until.is_some()
        {
            return None;
        }
        self.put_back();
        self.lender = self.front_for(search)?;
        self.gather(search, from)
    }

    /// It waits until the last job is booked, so that a node which that has filled goes to its place at once.
    fn put_back(&mut self) {
        for turn in self.taken.drain(..) {
            let node = turn.node();
            self.candidates.remove(node);
            self.fronts[self.lender]
                .nodes
                .push(Reverse(turn.max(Turn::new(self.full_until[node.index()], node))));
        }
    }

    fn front_for(&mut self, Search { situation, ask, .. }: Search) -> Option<usize> {
        let known = self.fronts.iter().position(|front| front.serves(ask.shape));
        if known.is_some() || self.fronts.len() == MOST_FRONTS {
            return known;
        }
        let nodes =
            situation.usable_for(ask).iter().map(|node| Reverse(Turn::new(situation.now, node))).collect();
        self.fronts.push(Front { like: ask.shape.clone(), nodes });
        Some(self.fronts.len() - 1)
    }

    fn gather(&mut self, search: Search, from: Time) -> Option<Slot> {
        let (mut supply, mut start, mut least) = (Supply::default(), from, 0);
        for _ in 0..TRIES {
            while !supply.meets(search.ask) || supply.nodes < least {
                let (turn, room) = self.fronts[self.lender].pop(search, from, &self.full_until)?;
                self.taken.push(turn);
                self.candidates.insert(turn.node());
                supply.add(room);
                start = start.max(turn.time());
            }
            if let Some(placement) = search.try_between(start, start, &self.candidates) {
                return Some(Slot { start, placement });
            }
            least = 2 * supply.nodes;
        }
        None
    }
}
