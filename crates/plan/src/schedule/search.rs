//! The earliest start of a job on the calendar, and its nodes.

use muster_model::Time;

use super::ask::Ask;
use super::calendar::Calendar;
use super::holes::{Holes, Scan};
use super::room::Supply;
use super::situation::Situation;
use super::span::{NEVER, just_after};
use super::sweep::{Offer, Sweep};
use crate::place::{NodeSet, Placement};

pub struct Slot {
    pub start: Time,
    pub placement: Placement,
}

#[derive(Clone, Copy)]
pub struct Search<'a> {
    pub situation: &'a Situation,
    pub calendar: &'a Calendar,
    pub ask: &'a Ask<'a>,
    pub latest: Time,
}

impl Search<'_> {
    pub fn earliest(self, holes: &mut Holes, mut from: Time) -> Option<Slot> {
        let licensed = |start| self.calendar.licenses_from(start, self.ask.span, self.ask.shape.licenses());
        loop {
            from = Some(licensed(from)).filter(|&from| from <= self.latest)?;
            let slot = self.earliest_on_nodes(holes, from)?;
            if licensed(slot.start) == slot.start {
                return Some(slot);
            }
            from = slot.start;
        }
    }

    /// Each way is slower than the last, and takes over at the moment that the last could not decide.
    fn earliest_on_nodes(self, holes: &mut Holes, mut start: Time) -> Option<Slot> {
        for exact in [false, true] {
            let offers;
            (start, offers) = Sweep::new(self, holes, start, exact).run()?;
            if let Some(placement) = self.take_up(start, &offers) {
                return Some(Slot { start, placement });
            }
        }
        self.widen(holes, start)
    }

    fn take_up(self, start: Time, offers: &[Offer]) -> Option<Placement> {
        let on = |offers: &[Offer]| {
            let mut nodes = NodeSet::from_words(vec![0; self.situation.machine.all().words().len()]);
            offers.iter().for_each(|offer| nodes.insert(offer.node));
            self.try_between(start, start, &nodes)
        };
        let mut supply = Supply::default();
        let enough = offers.iter().position(|offer| {
            supply.add(offer.room);
            supply.sates(self.ask)
        });
        let fewer = enough.map(|last| &offers[..=last]).filter(|best| best.len() < offers.len());
        fewer.and_then(on).or_else(|| on(offers))
    }

    /// For jobs whose nodes have to suit each other. It goes on in rounds, each with twice as many holes as the last.
    fn widen(self, holes: &mut Holes, mut from: Time) -> Option<Slot> {
        let mut holes = Scan::new(holes, self, from).peekable();
        let (mut nodes, mut round) = (NodeSet::default(), 2 * self.ask.shape.min_nodes());
        while from <= self.latest {
            let mut taken = 0;
            while let Some(hole) = holes.next_if(|hole| hole.start <= from || taken < round) {
                nodes.insert(hole.node);
                taken += 1;
            }
            let until = holes.peek().map_or(NEVER, |hole| hole.start);
            if let Some(slot) = self.bisect(&nodes, from, until.min(just_after(self.latest))) {
                return Some(slot);
            }
            (from, round) = (until, round.saturating_mul(2));
        }
        None
    }

    /// Any moment at which a node's timeline changes may be the start. One placement rules out a whole run of them.
    fn bisect(self, nodes: &NodeSet, from: Time, until: Time) -> Option<Slot> {
        let changes = |node| self.calendar.node(node).steps_from(from).iter().map(|step| step.from.max(from));
        let mut moments: Vec<Time> =
            nodes.iter().flat_map(|node| changes(node).take_while(|&at| at < until)).collect();
        moments.sort_unstable();
        moments.dedup();
        let (mut rest, mut stride) = (&moments[..], moments.len());
        while let Some(&first) = rest.first() {
            let run = stride.min(rest.partition_point(|&moment| moment < first + self.ask.span));
            match self.try_between(first, rest[run - 1], nodes) {
                Some(placement) if run == 1 => return Some(Slot { start: first, placement }),
                Some(_) => stride = run / 2,
                None => (rest, stride) = (&rest[run..], run * 2),
            }
        }
        None
    }

    /// Places the job on what is free in the time that all starts from `first` to `last` have in common.
    pub fn try_between(self, first: Time, last: Time, nodes: &NodeSet) -> Option<Placement> {
        let free = |node| self.calendar.free(self.ask.shape, node, last, first + self.ask.span);
        self.ask.place(&self.situation.machine, nodes, free)
    }
}
