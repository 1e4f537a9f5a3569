//! Advance reservations. They are called allotments here, since a reservation is what backfill makes for one job.

use foldhash::HashMap;
use muster_model::{Text, Time, Uid};

use super::span::{DAWN, NEVER, Span};
use crate::place::{Amounts, LicenseId, Machine, NodeId, NodeSet, Shape, Wishes};

/// A position in the list that the planner was made with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AllotmentId(pub u32);

/// Nodes, CPUs and licences that are kept for some jobs, its insiders, at set times.
#[derive(Clone, Debug)]
pub struct Allotment {
    pub id: AllotmentId,
    pub name: Text,
    pub nodes: NodeSet,
    /// The CPUs that it has on those of its nodes that it does not have whole.
    pub parts: HashMap<NodeId, u32>,
    pub licenses: Vec<(LicenseId, u32)>,
    /// Ascending starts and ends. If there are several, more follow the last.
    pub windows: Vec<(Time, Time)>,
    /// Insiders have only its nodes and CPUs.
    pub binds_nodes: bool,
    /// Insiders start only within its first window.
    pub binds_time: bool,
    /// When they are ended, if ever.
    pub cutoff: Option<Time>,
    /// Of two that share a node, the lower gives way. Two of the same above zero share it.
    pub precedence: u8,
}

impl Allotment {
    pub(super) fn opens(&self) -> Time {
        self.windows.first().filter(|_| self.binds_time).map_or(DAWN, |&(start, _)| start)
    }

    pub(super) fn closes(&self) -> Time {
        self.windows.first().filter(|_| self.binds_time).map_or(NEVER, |&(_, end)| end)
    }

    /// Whether an insider of this shape would fit if no job ran.
    pub fn could_hold(&self, machine: &Machine, shape: &Shape) -> bool {
        let capacity = |node| self.capacity(machine, node);
        !self.binds_nodes || shape.place(machine, &self.nodes, capacity, Wishes::of(Uid::ROOT)).is_some()
    }

    pub(super) fn capacity(&self, machine: &Machine, node: NodeId) -> Amounts {
        machine.capacity(node) - self.rest_of(machine, node).map_or(Amounts::ZERO, Amounts::private_cpus)
    }

    /// The CPUs of the node that its insiders may not have.
    pub(super) fn rest_of(&self, machine: &Machine, node: NodeId) -> Option<u32> {
        let part = self.parts.get(&node).filter(|_| self.binds_nodes)?;
        Some(machine.capacity(node).cpus().saturating_sub(*part))
    }

    /// What it keeps of the node from the insiders of `other`, or from jobs of no allotment.
    pub(super) fn keeps(&self, machine: &Machine, node: NodeId, other: Option<&Self>) -> Option<Amounts> {
        let admits = |other: &Self| {
            let outranks = other.precedence >= self.precedence.max(1) && other.nodes.contains(node);
            let lie_apart = self.parts.contains_key(&node) && other.rest_of(machine, node).is_some();
            other.id == self.id || outranks || lie_apart
        };
        (self.nodes.contains(node) && !other.is_some_and(admits)).then(|| match self.parts.get(&node) {
            Some(&cpus) => Amounts::private_cpus(cpus),
            None => machine.capacity(node).all_cpus(),
        })
    }

    pub(super) fn license(&self, license: LicenseId) -> Option<u32> {
        self.licenses.iter().find(|&&(own, _)| own == license).map(|&(_, count)| count)
    }

    /// Whether one of the windows that are not listed would lie in the way of a job.
    pub(super) fn recurs_during(&self, start: Time, end: Time) -> bool {
        let gaps = self.windows.windows(2).map(|pair| Span::between(pair[0].1, pair[1].0));
        let is_beyond = self.windows.last().is_some_and(|&(_, last)| start >= last);
        is_beyond && gaps.max().is_some_and(|longest| Span::between(start, end) > longest)
    }
}
