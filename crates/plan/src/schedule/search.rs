//! The earliest start of a job on the calendar, and its nodes.

use foldhash::HashMap;
use muster_model::Time;

use super::ask::Ask;
use super::calendar::Calendar;
use super::holes::Holes;
use super::level::Level;
use super::situation::Situation;
use super::sweep::{Offer, Supply, Sweep};
use crate::place::{NodeSet, Placement};

pub struct Slot {
    pub start: Time,
    pub placement: Placement,
}

pub struct Search<'a> {
    pub situation: &'a Situation,
    pub calendar: &'a Calendar,
    pub indexes: &'a mut HashMap<Level, Holes>,
    pub ask: &'a Ask<'a>,
    pub latest: Time,
}

impl Search<'_> {
    pub fn earliest(&mut self, mut from: Time) -> Option<Slot> {
        let licensed = |start| self.calendar.licenses_from(start, self.ask.span, self.ask.shape.licenses());
        loop {
            from = Some(licensed(from)).filter(|&from| from <= self.latest)?;
            let slot = self.earliest_on_nodes(from)?;
            if licensed(slot.start) == slot.start {
                return Some(slot);
            }
            from = slot.start;
        }
    }

    fn earliest_on_nodes(&mut self, from: Time) -> Option<Slot> {
        let (start, offers) = self.sweep(from)?;
        let chosen = self.best_of(&offers);
        let on = |offers: &[Offer]| {
            self.try_between(start, start, &offers.iter().map(|offer| offer.node).collect())
        };
        let placement = on(chosen).or_else(|| on(Some(&offers).filter(|all| all.len() > chosen.len())?));
        placement.map(|placement| Slot { start, placement }).or_else(|| self.bisect(start))
    }

    fn sweep(&mut self, from: Time) -> Option<(Time, Vec<Offer>)> {
        let Self { situation, calendar, ask, .. } = *self;
        let (machine, level) = (&*situation.machine, ask.shape.level());
        // A few nodes are quicker to index anew than to pick out of the index of all.
        let mut own;
        let holes = if ask.shape.is_choosy() {
            own = Holes::new(machine, calendar, level, &situation.usable_for(ask));
            &mut own
        } else {
            let all = || Holes::new(machine, calendar, level, &situation.nodes.usable);
            self.indexes.entry(level).or_insert_with(all)
        };
        Sweep::new(machine, calendar, holes, ask, from).run(situation.now, self.latest)
    }

    fn best_of<'o>(&self, offers: &'o [Offer]) -> &'o [Offer] {
        let mut supply = Supply::default();
        let last = offers.iter().position(|offer| {
            supply.add(offer.room);
            supply.sates(self.ask)
        });
        last.map_or(offers, |last| &offers[..=last])
    }

    /// For jobs whose nodes have to suit each other. Every moment at which a node's timeline changes may be the
    /// start, and whole runs of them are ruled out with one placement.
    fn bisect(&self, from: Time) -> Option<Slot> {
        let nodes = self.situation.usable_for(self.ask);
        let steps = nodes.iter().flat_map(|node| self.calendar.node(node).steps_from(from));
        let mut moments: Vec<Time> =
            steps.map(|step| step.from.max(from)).filter(|&at| at <= self.latest).collect();
        moments.sort_unstable();
        moments.dedup();
        let (mut rest, mut stride) = (&moments[..], 1);
        while let Some(&first) = rest.first() {
            let run = stride.min(rest.partition_point(|&moment| moment < first + self.ask.span));
            match self.try_between(first, rest[run - 1], &nodes) {
                Some(placement) if run == 1 => return Some(Slot { start: first, placement }),
                Some(_) => stride = run / 2,
                None => (rest, stride) = (&rest[run..], run * 2),
            }
        }
        None
    }

    /// Places the job on what is free in the time that all starts from `first` to `last` have in common.
    fn try_between(&self, first: Time, last: Time, nodes: &NodeSet) -> Option<Placement> {
        let free = |node| self.calendar.free(self.ask.shape, node, last, first + self.ask.span);
        self.ask.place(&self.situation.machine, nodes, free)
    }
}
