//! The timelines of all nodes and licences: the holdings, and the reservations booked on top of them.

use muster_model::Time;

use super::occupancy::Occupancy;
use super::situation::Situation;
use super::span::{NEVER, Span};
use super::timeline::Timeline;
use crate::place::{Amounts, LicenseId, Machine, NodeId, NodeSet, Shape};

pub struct Calendar {
    nodes: Vec<Timeline<Amounts>>,
    /// Counts each node's bookings, so that what was read from its timeline can be seen to be out of date.
    editions: Vec<u32>,
    licenses: Vec<Timeline<i64>>,
    /// The nodes whose timelines no longer show exactly the holdings.
    marked: Vec<NodeId>,
    is_marked: NodeSet,
}

pub fn seen_by(shape: &Shape, free: Amounts) -> Amounts {
    if shape.fences_user() { free } else { free.for_guests() }
}

impl Calendar {
    /// It shows nothing until it is redrawn.
    pub fn new(machine: &Machine) -> Self {
        Self {
            nodes: vec![Timeline::default(); machine.node_count()],
            editions: vec![0; machine.node_count()],
            licenses: vec![Timeline::default(); machine.license_count()],
            marked: machine.nodes().collect(),
            is_marked: machine.all().clone(),
        }
    }

    pub fn mark(&mut self, node: NodeId) {
        if !self.is_marked.contains(node) {
            self.is_marked.insert(node);
            self.marked.push(node);
        }
    }

    /// Drops the bookings of at most so many nodes. It is true once the calendar shows just the holdings.
    pub fn redraw(&mut self, situation: &Situation, occupancy: &Occupancy, most: usize) -> bool {
        for node in self.marked.drain(self.marked.len().saturating_sub(most)..) {
            let returns = occupancy.on(node).iter().map(|stay| (stay.until, stay.claim));
            self.nodes[node.index()].redraw(situation.ledger.free(node), returns);
            self.editions[node.index()] = 0;
            self.is_marked.remove(node);
        }
        if !self.marked.is_empty() {
            return false;
        }
        for (index, timeline) in self.licenses.iter_mut().enumerate() {
            let license = LicenseId(index as _);
            let returns = occupancy.of_license(license).iter().map(|stay| (stay.until, stay.claim));
            timeline.redraw(situation.licenses_free(license), returns);
        }
        true
    }

    pub fn node(&self, node: NodeId) -> &Timeline<Amounts> {
        &self.nodes[node.index()]
    }

    pub fn edition(&self, node: NodeId) -> u32 {
        self.editions[node.index()]
    }

    /// What stays free on a node from `start` until `end`.
    pub fn free(&self, shape: &Shape, node: NodeId, start: Time, end: Time) -> Amounts {
        self.node(node)
            .during(start, end)
            .map(|&free| seen_by(shape, free))
            .reduce(Amounts::min)
            .unwrap_or(Amounts::ZERO)
    }

    /// The first moment from `start` on at which one of the claims or licences cannot be had.
    pub fn lasts_until(
        &self,
        start: Time,
        claims: impl Iterator<Item = (NodeId, Amounts)>,
        licenses: &[(LicenseId, u32)],
    ) -> Time {
        let ends = claims.map(|(node, claim)| self.node(node).lasts_until(start, |free| free.covers(&claim)));
        ends.fold(self.licenses_last_until(start, licenses), Time::min)
    }

    pub fn licenses_last_until(&self, start: Time, licenses: &[(LicenseId, u32)]) -> Time {
        let ends = licenses.iter().map(|&(license, count)| {
            self.licenses[license.index()].lasts_until(start, |&free| free >= count.into())
        });
        ends.fold(NEVER, Time::min)
    }

    /// A time from `start` on before which the licences cannot be had for `span`. It is `start` if they can then.
    pub fn licenses_from(&self, start: Time, span: Span, licenses: &[(LicenseId, u32)]) -> Time {
        licenses.iter().fold(start, |start, &(license, count)| {
            let stretches =
                self.licenses[license.index()].stretches(start, NEVER, |&free| free >= count.into());
            let mut stretches = stretches.map(|(steps, end)| (steps[0].from.max(start), end));
            stretches.find(|&(from, end)| from + span <= end).map_or(NEVER, |(from, _)| from)
        })
    }

    pub fn book(
        &mut self,
        (start, end): (Time, Time),
        claims: impl Iterator<Item = (NodeId, Amounts)>,
        licenses: &[(LicenseId, u32)],
    ) {
        for (node, claim) in claims {
            self.mark(node);
            self.nodes[node.index()].book(start, end, claim);
            self.editions[node.index()] = self.edition(node).wrapping_add(1);
        }
        for &(license, count) in licenses {
            self.licenses[license.index()].book(start, end, count.into());
        }
    }
}
