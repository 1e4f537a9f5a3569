//! The holdings by node and by licence, each in the order of their ends.

use foldhash::HashMap;
use muster_model::{JobId, Sharing, Time};

use super::situation::{Situation, put};
use super::span::held_end;
use super::vacancy::Vacancy;
use super::{Exposure, Holding};
use crate::place::{Amounts, LicenseId, Machine, NodeId, NodeSet};

#[derive(Clone, Copy)]
pub struct Stay<T> {
    pub until: Time,
    pub job: JobId,
    pub claim: T,
}

pub struct Occupancy {
    nodes: Vec<Vec<Stay<Amounts>>>,
    licenses: Vec<Vec<Stay<i64>>>,
    pub vacancy: Vacancy,
    /// How many holdings keep other users off their nodes.
    fences: usize,
    /// Where the jobs of each caste can be preempted. Those that are leaving have no caste.
    exposed: HashMap<Option<u32>, Grounds>,
}

#[derive(Default)]
struct Grounds {
    nodes: NodeSet,
    jobs: HashMap<NodeId, u32>,
}

pub fn licenses_of<'a>(machine: &'a Machine, holding: &'a Holding) -> impl Iterator<Item = (LicenseId, u32)> {
    let licenses = holding.allocation.licenses.iter();
    licenses.filter_map(|license| Some((machine.license_id(&license.name)?, license.count)))
}

fn fences(machine: &Machine, holding: &Holding) -> bool {
    let by_partition =
        machine.partition_id(&holding.partition).is_some_and(|id| machine.partition(id).exclusive_user);
    by_partition || holding.allocation.sharing == Sharing::SameUser
}

fn position<T>(stays: &[Stay<T>], until: Time, job: JobId) -> usize {
    stays.partition_point(|stay| (stay.until, stay.job) < (until, job))
}

fn arrive<T>(stays: &mut Vec<Stay<T>>, stay: Stay<T>) {
    stays.insert(position(stays, stay.until, stay.job), stay);
}

fn leave<T>(stays: &mut Vec<Stay<T>>, until: Time, job: JobId) {
    stays.remove(position(stays, until, job));
}

impl Occupancy {
    pub fn of(situation: &Situation) -> Self {
        let mut occupancy = Self {
            nodes: vec![Vec::new(); situation.machine.node_count()],
            licenses: vec![Vec::new(); situation.machine.license_count()],
            vacancy: Vacancy::new(&situation.machine),
            fences: 0,
            exposed: HashMap::default(),
        };
        for (&job, holding) in &situation.holdings {
            occupancy.add(situation, job, holding);
        }
        situation.nodes.usable.iter().for_each(|node| occupancy.vacancy.review(situation, node));
        occupancy
    }

    pub fn on(&self, node: NodeId) -> &[Stay<Amounts>] {
        &self.nodes[node.index()]
    }

    pub fn of_license(&self, license: LicenseId) -> &[Stay<i64>] {
        &self.licenses[license.index()]
    }

    pub fn has_fences(&self) -> bool {
        self.fences > 0
    }

    pub fn exposed(&self, caste: Option<u32>) -> Option<&NodeSet> {
        self.exposed.get(&caste).map(|grounds| &grounds.nodes)
    }

    fn count_exposed(&mut self, node: NodeId, exposure: Exposure, change: i32) {
        if exposure != Exposure::Safe {
            let grounds = self.exposed.entry(exposure.caste().map(|caste| caste.id)).or_default();
            let jobs = grounds.jobs.entry(node).or_default();
            *jobs = jobs.saturating_add_signed(change);
            put(&mut grounds.nodes, node, *jobs > 0);
        }
    }

    /// For a job that the ledger holds.
    pub fn add(&mut self, situation: &Situation, job: JobId, holding: &Holding) {
        let until = held_end(holding.until);
        for (node, claim) in situation.ledger.claims_of(job) {
            arrive(&mut self.nodes[node.index()], Stay { until, job, claim });
            self.count_exposed(node, holding.exposure, 1);
        }
        for (license, count) in licenses_of(&situation.machine, holding) {
            arrive(&mut self.licenses[license.index()], Stay { until, job, claim: count.into() });
        }
        self.fences += usize::from(fences(&situation.machine, holding));
    }

    /// For a job that the ledger still holds.
    pub fn remove(&mut self, situation: &Situation, job: JobId, holding: &Holding) {
        for node in situation.ledger.nodes_of(job) {
            self.remove_from(node, job, holding);
        }
        for (license, _) in licenses_of(&situation.machine, holding) {
            leave(&mut self.licenses[license.index()], held_end(holding.until), job);
        }
        self.fences -= usize::from(fences(&situation.machine, holding));
    }

    /// Whether the job was there.
    pub fn remove_from(&mut self, node: NodeId, job: JobId, holding: &Holding) -> bool {
        let stays = &mut self.nodes[node.index()];
        let at = position(stays, held_end(holding.until), job);
        let there = stays.get(at).is_some_and(|stay| stay.job == job);
        if there {
            stays.remove(at);
            self.count_exposed(node, holding.exposure, -1);
        }
        there
    }
}
