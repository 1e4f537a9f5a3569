//! The timelines of all nodes and licences: the holdings, the allotments of other jobs, and the reservations
//! booked on top of them.

use std::sync::Arc;

use foldhash::HashMap;
use muster_model::Time;

use super::occupancy::{Occupancy, Stay};
use super::pool::{Pool, Users};
use super::situation::Situation;
use super::span::{DAWN, HORIZON, NEVER, Span};
use super::timeline::Timeline;
use super::{Allotment, AllotmentId};
use crate::place::{Amounts, LicenseId, Machine, NodeId, NodeSet, Shape};

pub struct Calendar {
    /// It shows what is free to the insiders of this allotment, or to jobs of none.
    viewer: Option<Arc<Allotment>>,
    nodes: Vec<Timeline<Amounts>>,
    /// Counts each node's bookings, so that what was read from its timeline can be seen to be out of date.
    editions: Vec<u32>,
    licenses: Vec<Timeline<i64>>,
    /// The nodes whose timelines no longer show exactly the holdings.
    marked: Vec<NodeId>,
    is_marked: NodeSet,
    cpu_pools: HashMap<NodeId, Vec<Pool>>,
    license_pools: Vec<Vec<Pool>>,
}

/// What a job has besides its claims on nodes.
#[derive(Clone, Copy)]
pub struct Booking<'a> {
    pub time: (Time, Time),
    pub allotment: Option<AllotmentId>,
    pub licenses: &'a [(LicenseId, u32)],
}

pub fn seen_by(shape: &Shape, free: Amounts) -> Amounts {
    if shape.fences_user() { free } else { free.for_guests() }
}

impl Calendar {
    /// It shows nothing until it is redrawn.
    pub fn new(machine: &Machine, viewer: Option<Arc<Allotment>>) -> Self {
        let mut calendar = Self {
            viewer,
            nodes: vec![Timeline::default(); machine.node_count()],
            editions: vec![0; machine.node_count()],
            licenses: vec![Timeline::default(); machine.license_count()],
            marked: Vec::new(),
            is_marked: NodeSet::default(),
            cpu_pools: HashMap::default(),
            license_pools: vec![Vec::new(); machine.license_count()],
        };
        machine.nodes().for_each(|node| calendar.mark(node));
        calendar
    }

    fn shows(&self, node: NodeId) -> bool {
        self.viewer.as_ref().is_none_or(|viewer| !viewer.binds_nodes || viewer.nodes.contains(node))
    }

    /// What begins once the viewer's jobs have been ended is never in their way.
    fn matters(&self, (start, _): (Time, Time)) -> bool {
        self.viewer.as_ref().and_then(|viewer| viewer.cutoff).is_none_or(|cutoff| start < cutoff)
    }

    pub fn mark(&mut self, node: NodeId) {
        if !self.is_marked.contains(node) && self.shows(node) {
            self.is_marked.insert(node);
            self.marked.push(node);
        }
    }

    /// Drops the bookings of at most so many nodes. It is true once the calendar shows no reservation.
    pub fn redraw(&mut self, situation: &Situation, occupancy: &Occupancy, most: usize) -> bool {
        for node in self.marked.split_off(self.marked.len().saturating_sub(most)) {
            let returns = occupancy.on(node).iter().map(|stay| (stay.until, stay.claim));
            self.nodes[node.index()].redraw(situation.ledger.free(node), returns);
            self.editions[node.index()] = 0;
            self.is_marked.remove(node);
            if !situation.allotments.is_empty() {
                self.allot_node(situation, occupancy.on(node), node);
            }
        }
        if !self.marked.is_empty() {
            return false;
        }
        for license in (0..self.licenses.len() as u32).map(LicenseId) {
            let returns = occupancy.of_license(license).iter().map(|stay| (stay.until, stay.claim));
            self.licenses[license.index()].redraw(situation.licenses_free(license), returns);
            self.allot_license(situation, occupancy.of_license(license), license);
        }
        true
    }

    fn allot_node(&mut self, situation: &Situation, stays: &[Stay<Amounts>], node: NodeId) {
        let (machine, viewer, mut pools) = (&situation.machine, self.viewer.clone(), Vec::new());
        for allotment in situation.allotments.iter() {
            if let Some(kept) = allotment.keeps(machine, node, viewer.as_deref()) {
                let windows = self.windows_of(allotment);
                self.wall(node, windows, kept);
                let users = Users::Insiders(allotment.id);
                pools.extend(allotment.parts.get(&node).map(|&cpus| Pool::new(users, cpus, windows)));
            }
        }
        if let Some((viewer, rest)) = viewer.and_then(|own| Some((own.clone(), own.rest_of(machine, node)?)))
        {
            let always = [(DAWN, viewer.closes().min(HORIZON))];
            self.wall(node, &always, Amounts::private_cpus(rest));
            pools.push(Pool::new(Users::Outsiders(viewer.id), rest, &always));
        }
        if !pools.is_empty() {
            self.cpu_pools.insert(node, pools);
            for stay in stays {
                self.draw_cpus(node, situation.allotment_of(stay.job), (DAWN, stay.until), stay.claim);
            }
        }
    }

    fn allot_license(&mut self, situation: &Situation, stays: &[Stay<i64>], license: LicenseId) {
        self.license_pools[license.index()].clear();
        let own = self.viewer.as_ref().map(|viewer| viewer.id);
        for allotment in situation.allotments.iter().filter(|allotment| Some(allotment.id) != own) {
            let Some(count) = allotment.license(license) else { continue };
            let windows = self.windows_of(allotment);
            windows
                .iter()
                .for_each(|&(start, end)| self.licenses[license.index()].book(start, end, count.into()));
            self.license_pools[license.index()].push(Pool::new(
                Users::Insiders(allotment.id),
                count,
                windows,
            ));
        }
        if !self.license_pools[license.index()].is_empty() {
            for stay in stays {
                self.draw_licenses(
                    license,
                    situation.allotment_of(stay.job),
                    (DAWN, stay.until),
                    stay.claim as u32,
                );
            }
        }
    }

    fn windows_of<'a>(&self, allotment: &'a Allotment) -> &'a [(Time, Time)] {
        &allotment.windows[..allotment.windows.partition_point(|&window| self.matters(window))]
    }

    fn wall(&mut self, node: NodeId, windows: &[(Time, Time)], kept: Amounts) {
        windows.iter().for_each(|&(start, end)| self.nodes[node.index()].book(start, end, kept));
        self.editions[node.index()] += 1;
    }

    /// What a job draws from a pool was taken off the timeline already, and so is given back.
    fn draw_cpus(&mut self, node: NodeId, user: Option<AllotmentId>, time: (Time, Time), claim: Amounts) {
        let timeline = &mut self.nodes[node.index()];
        for pool in self.cpu_pools.get_mut(&node).into_iter().flatten() {
            pool.draw(user, time, claim.cpus(), |start, end, count| {
                timeline.book(start, end, Amounts::ZERO - Amounts::plain_cpus(count));
            });
        }
    }

    fn draw_licenses(
        &mut self,
        license: LicenseId,
        user: Option<AllotmentId>,
        time: (Time, Time),
        count: u32,
    ) {
        let timeline = &mut self.licenses[license.index()];
        for pool in &mut self.license_pools[license.index()] {
            pool.draw(user, time, count, |start, end, count| timeline.book(start, end, -i64::from(count)));
        }
    }

    pub fn license(&self, license: LicenseId) -> &Timeline<i64> {
        &self.licenses[license.index()]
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

    /// For a node that is about to be booked. It keeps the timeline short.
    pub fn forfeit_before(&mut self, moment: Time, node: NodeId) {
        if !self.cpu_pools.contains_key(&node) {
            self.nodes[node.index()].forfeit_before(moment, Amounts::ZERO);
        }
    }

    pub fn book(&mut self, booking: Booking, claims: impl Iterator<Item = (NodeId, Amounts)>) {
        let Booking { time: time @ (start, end), allotment, licenses } = booking;
        if !self.matters(time) {
            return;
        }
        for (node, claim) in claims {
            if self.shows(node) {
                self.mark(node);
                self.nodes[node.index()].book(start, end, claim);
                self.editions[node.index()] = self.edition(node).wrapping_add(1);
                self.draw_cpus(node, allotment, time, claim);
            }
        }
        for &(license, count) in licenses {
            self.licenses[license.index()].book(start, end, count.into());
            self.draw_licenses(license, allotment, time, count);
        }
    }
}
