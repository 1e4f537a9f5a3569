//! The indexes of holes: one of the holdings alone for each level, kept from plan to plan, and each plan's copy.

use foldhash::HashMap;
use muster_model::Time;

use super::ask::Ask;
use super::holes::{Hole, Holes};
use super::level::{Level, Size};
use super::occupancy::Occupancy;
use super::situation::Situation;
use super::span::{DAWN, Span};
use crate::place::{NodeId, NodeSet};

#[derive(Default)]
pub struct Indexes {
    bases: HashMap<Level, Base>,
    copies: HashMap<Level, Holes>,
    /// A few nodes are quicker to index anew for each search than to pick out of the index of all.
    few: Option<Holes>,
}

/// Holdings only end, so each node has one hole at most, and it never closes.
struct Base {
    holes: Holes,
    starts: Vec<Option<Time>>,
    changed: NodeSet,
}

fn last_hole(situation: &Situation, occupancy: &Occupancy, level: Level, node: NodeId) -> Option<Hole> {
    let (machine, mut free) = (&situation.machine, situation.ledger.free(node));
    let returns = occupancy.on(node).iter().map(|stay| (stay.until, Some(stay.claim)));
    let (start, _) = [(DAWN, None)].into_iter().chain(returns).find(|&(_, claim)| {
        free += claim.unwrap_or_default();
        level.admits(machine, node, &free)
    })?;
    let hole = Hole::endless(node, start, Size::of(machine, node, &machine.capacity(node)));
    situation.nodes.usable.contains(node).then_some(hole)
}

fn last_holes(situation: &Situation, occupancy: &Occupancy, level: Level, nodes: &NodeSet) -> Vec<Hole> {
    nodes.iter().filter_map(|node| last_hole(situation, occupancy, level, node)).collect()
}

impl Base {
    fn new(situation: &Situation, occupancy: &Occupancy, level: Level) -> Self {
        let holes = last_holes(situation, occupancy, level, &situation.nodes.usable);
        let mut starts = vec![None; situation.machine.node_count()];
        holes.iter().for_each(|hole| starts[hole.node.index()] = Some(hole.start));
        Self { holes: Holes::new(level, holes), starts, changed: NodeSet::default() }
    }

    fn catch_up(&mut self, situation: &Situation, occupancy: &Occupancy, level: Level) {
        for node in self.changed.iter() {
            let hole = last_hole(situation, occupancy, level, node);
            let start = hole.map(|hole| hole.start);
            let before = std::mem::replace(&mut self.starts[node.index()], start);
            if before != start {
                before.into_iter().for_each(|before| self.holes.remove(before, node));
                hole.into_iter().for_each(|hole| self.holes.insert(hole));
            }
        }
        self.changed.clear();
    }
}

impl Indexes {
    /// For a node whose holdings or availability have changed.
    pub fn mark(&mut self, node: NodeId) {
        self.bases.values_mut().for_each(|base| base.changed.insert(node));
    }

    pub fn drop_copies(&mut self) {
        self.copies.clear();
    }

    pub fn for_search(&mut self, situation: &Situation, occupancy: &Occupancy, ask: &Ask) -> &mut Holes {
        let level = ask.shape.level();
        if ask.shape.is_choosy() {
            return self
                .few
                .insert(Holes::new(level, last_holes(situation, occupancy, level, ask.shape.nodes())));
        }
        if self.copies.get(&level).is_some_and(|copy| copy.shortest > ask.span) {
            self.copies.remove(&level);
        }
        self.copies.entry(level).or_insert_with(|| {
            let base = self.bases.entry(level).or_insert_with(|| Base::new(situation, occupancy, level));
            base.catch_up(situation, occupancy, level);
            let mut copy = base.holes.clone();
            copy.shortest = situation.open_lanes().map(|(_, lane)| lane.shortest).fold(ask.span, Span::min);
            copy
        })
    }
}
