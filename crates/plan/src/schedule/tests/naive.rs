//! The policy said in the slowest and plainest way: no index, no memory, every moment and every node tried.

use std::cmp::Reverse;

use super::*;
use crate::place::{Amounts, LicenseId, NodeId, NodeSet, Wishes};
use crate::schedule::calendar::seen_by;
use crate::schedule::occupancy::licenses_of;
use crate::schedule::plan::{Reservation, claims};
use crate::schedule::span::{DAWN, HORIZON, NEVER};

struct Booking {
    start: Time,
    end: Time,
    claims: Vec<(NodeId, Amounts)>,
    licenses: Vec<(LicenseId, u32)>,
}

pub struct Naive<'a> {
    machine: &'a Machine,
    usable: NodeSet,
    now: Time,
    bookings: Vec<Booking>,
}

/// A job with those of its partitions of one tier and priority that could run it.
pub struct Turn<'a> {
    pub waiting: &'a Waiting,
    pub choices: Vec<&'a Choice>,
}

impl Cluster {
    fn usable(&self) -> NodeSet {
        self.planner.outlook().situation().nodes.usable.clone()
    }
}

/// In the order of the queue.
pub fn turns(cluster: &Cluster) -> Vec<Turn<'_>> {
    let (outlook, mut turns) = (cluster.planner.outlook(), BTreeMap::new());
    let (machine, usable) = (outlook.machine(), cluster.usable());
    let fits_empty =
        |shape: &ShapeRef| shape.place(machine, &usable, |node| machine.capacity(node), Wishes::of(Uid(0)));
    let could_run =
        |shape: &ShapeRef| outlook.situation().is_open(shape.partition()) && fits_empty(shape).is_some();
    for waiting in cluster.waiting.values() {
        for choice in waiting.choices.iter().filter(|choice| could_run(&choice.shape)) {
            let tier = outlook.machine().partition(choice.shape.partition()).priority_tier;
            let key = (Reverse(tier), Reverse(choice.priority), waiting.order, waiting.job);
            turns.entry(key).or_insert(Turn { waiting, choices: Vec::new() }).choices.push(choice);
        }
    }
    turns.into_values().collect()
}

impl<'a> Naive<'a> {
    pub fn new(cluster: &'a Cluster) -> Self {
        let (machine, ledger) = (&**cluster.planner.machine(), cluster.planner.ledger());
        let held = cluster.running.iter().map(|(&job, holding)| Booking {
            start: DAWN,
            end: holding.until.map_or(HORIZON, |until| until.max(cluster.now + Seconds(1))),
            claims: ledger.claims_of(job).collect(),
            licenses: licenses_of(machine, holding).collect(),
        });
        Self { machine, usable: cluster.usable(), now: cluster.now, bookings: held.collect() }
    }

    pub fn reserve(&mut self, reservation: &Reservation) {
        let Reservation { start, end, shape, placement, .. } = reservation;
        self.book((*start).max(self.now), *end, claims(placement).collect(), shape.licenses().to_vec());
    }

    pub fn start(&mut self, owner: Uid, start: &Start) {
        let Start { allocation, partition, time_limit, .. } = start;
        let machine = self.machine;
        let claim = |share| machine.amounts_of(owner, machine.partition_id(partition), allocation, share);
        let claims =
            allocation.nodes.iter().map(|share| (machine.node_id(&share.node).unwrap(), claim(share)));
        let licenses =
            allocation.licenses.iter().map(|one| (machine.license_id(&one.name).unwrap(), one.count));
        self.book(self.now, time_limit.end(self.now).unwrap_or(NEVER), claims.collect(), licenses.collect());
    }

    /// Panics unless all of it is free.
    fn book(
        &mut self,
        start: Time,
        end: Time,
        claims: Vec<(NodeId, Amounts)>,
        licenses: Vec<(LicenseId, u32)>,
    ) {
        for (node, claim) in &claims {
            assert!(self.usable.contains(*node), "{node:?} is out");
            assert!(self.free(*node, start, end).all(|free| free.covers(claim)), "{node:?} is overbooked");
        }
        assert!(self.has_licenses(&licenses, start, end), "a licence is overbooked");
        self.bookings.push(Booking { start, end, claims, licenses });
    }

    /// The least of `left` at any moment of a stretch, given the bookings that `matter` and last over that moment.
    fn moments<T>(&self, (start, end): (Time, Time), matters: impl Fn(&Booking) -> Option<T>) -> Vec<Vec<T>> {
        let bookings: Vec<&Booking> =
            self.bookings.iter().filter(|booking| matters(booking).is_some()).collect();
        let moments = bookings.iter().map(|booking| booking.start).filter(|&at| start < at && at < end);
        let over = |at| bookings.iter().filter(move |booking| booking.start <= at && at < booking.end);
        moments.chain([start]).map(|at| over(at).filter_map(|booking| matters(booking)).collect()).collect()
    }

    fn free(&self, node: NodeId, start: Time, end: Time) -> impl Iterator<Item = Amounts> {
        let here =
            |booking: &Booking| booking.claims.iter().find(|claim| claim.0 == node).map(|claim| claim.1);
        let left = move |claims: Vec<Amounts>| {
            claims.into_iter().fold(self.machine.capacity(node), |free, one| free - one)
        };
        self.moments((start, end), here).into_iter().map(left)
    }

    fn has_licenses(&self, licenses: &[(LicenseId, u32)], start: Time, end: Time) -> bool {
        licenses.iter().all(|&(license, count)| {
            let held =
                |booking: &Booking| booking.licenses.iter().find(|one| one.0 == license).map(|one| one.1);
            let mut moments = self.moments((start, end), held).into_iter();
            moments.all(|held| held.iter().sum::<u32>() + count <= self.machine.license_total(license))
        })
    }

    fn patience(&self, waiting: &Waiting, choice: &Choice) -> Option<Time> {
        choice.shape.switches().map(|switches| waiting.since + switches.wait.unwrap())
    }

    pub fn fits(&self, waiting: &Waiting, choice: &Choice, start: Time) -> bool {
        let shortest =
            waiting.time_min.map_or(choice.time_limit, |min| choice.time_limit.min(TimeLimit::Finite(min)));
        let (end, shape) = (shortest.end(start).unwrap_or(NEVER), &choice.shape);
        let switches = self.patience(waiting, choice).is_some_and(|until| start < until);
        let wishes = Wishes { switches, ..Wishes::of(waiting.owner) };
        let free =
            |node| self.free(node, start, end).map(|free| seen_by(shape, free)).reduce(Amounts::min).unwrap();
        waiting.deadline.is_none_or(|deadline| shortest.end(start).unwrap_or(start + Seconds(1)) <= deadline)
            && self.has_licenses(shape.licenses(), start, end)
            && shape.place(self.machine, &self.usable, free, wishes).is_some()
    }

    pub fn earliest(&self, turn: &Turn) -> Option<Time> {
        let patience = turn.choices.iter().filter_map(|choice| self.patience(turn.waiting, choice));
        let ends = self.bookings.iter().map(|booking| booking.end).chain(patience);
        let moments: std::collections::BTreeSet<Time> =
            ends.chain([self.now]).filter(|&at| at >= self.now).collect();
        moments.into_iter().find(|&at| turn.choices.iter().any(|choice| self.fits(turn.waiting, choice, at)))
    }
}
