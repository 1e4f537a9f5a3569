//! The fewest and cheapest running jobs that have to make way for a preemptor.
//!
//! It is placed on the calendar with their claims given back, so it takes nothing that is kept for a job ahead of it.

use std::cmp::Reverse;

use foldhash::HashMap;
use muster_model::{JobId, Time};

use super::ask::Ask;
use super::calendar::{Calendar, seen_by};
use super::occupancy::{Occupancy, Stay};
use super::plan::Plan;
use super::situation::Situation;
use super::{Exposure, Prey, ShapeRef};
use crate::place::{Amounts, LicenseId, NodeId, NodeSet, Placement, Wishes};

#[derive(Clone, Copy)]
pub struct Candidate {
    pub job: JobId,
    pub exposure: Exposure,
    started: Time,
    nodes: u32,
    cpus: u32,
}

/// A place for the preemptor, and those who have part of it. Some may be making way already.
pub struct Takeover {
    pub placement: Placement,
    pub from: Vec<Candidate>,
}

pub struct Hunt<'a> {
    situation: &'a Situation,
    occupancy: &'a Occupancy,
    calendar: &'a Calendar,
    ask: &'a Ask<'a>,
    prey: &'a Prey,
    candidates: Vec<Candidate>,
    /// The nodes with room as things are, and those that the job may have at all.
    open: NodeSet,
    allowed: NodeSet,
    /// Until when its place has to be free, if it starts once the slowest victim has gone.
    end: Time,
}

/// Up to so many victims, each is spared if the job fits in any other way. Past that, only if it fits as it is.
const FEW: usize = 32;

/// A quick test that rules out most of the jobs for which preemption is of no use.
pub fn has_quarry(situation: &Situation, occupancy: &Occupancy, shape: &ShapeRef, prey: &Prey) -> bool {
    let by_license = prey.reclaims_licenses && !shape.licenses().is_empty();
    let mut grounds = prey.castes.iter().filter_map(|&caste| occupancy.exposed(Some(caste)));
    shape.opens() <= situation.now
        && grounds.any(|nodes| if by_license { !nodes.is_empty() } else { !nodes.is_disjoint(shape.nodes()) })
}

impl Candidate {
    /// Whether taking its place does it any harm.
    pub fn is_victim(&self) -> bool {
        matches!(self.exposure, Exposure::Endable { .. } | Exposure::Suspendable(_))
    }

    fn rank(&self) -> Option<u32> {
        self.exposure.caste().filter(|_| self.is_victim()).map(|caste| caste.rank)
    }
}

impl Takeover {
    /// The highest caste that is harmed, then how many jobs are, each counted on each of its nodes, then their CPUs,
    /// and last the work that they have done.
    fn cost(&self, now: Time) -> (Option<u32>, [u64; 3]) {
        let victims = || self.from.iter().filter(|candidate| candidate.is_victim());
        let sum = |of: &dyn Fn(&Candidate) -> u64| victims().map(of).sum();
        let work = |victim: &Candidate| u64::from(victim.cpus) * u64::from(now.since(victim.started).0);
        let sums = [sum(&|victim| victim.nodes.into()), sum(&|victim| victim.cpus.into()), sum(&work)];
        (victims().filter_map(Candidate::rank).max(), sums)
    }
}

impl<'a> Hunt<'a> {
    /// `None` unless the job would fit with all its prey out of the way. The plan has to have begun.
    pub fn new(
        situation: &'a Situation,
        occupancy: &'a Occupancy,
        plan: &'a Plan,
        ask: &'a Ask,
    ) -> Option<Self> {
        let prey = ask.prey.filter(|prey| has_quarry(situation, occupancy, ask.shape, prey))?;
        let allowed = situation.usable_for(ask).difference(&plan.barred);
        let mut hunt = Self {
            situation,
            occupancy,
            calendar: plan.views.calendar(ask.shape.allotment_id()),
            ask,
            prey,
            candidates: Vec::new(),
            open: occupancy.vacancy.candidates(ask.shape).intersection(&allowed),
            allowed,
            end: situation.now,
        };
        hunt.candidates = hunt.find_candidates();
        let start = hunt.candidates.iter().map(|candidate| hunt.gone_by(candidate)).max()?;
        hunt.end = ask.cut(start + ask.span);
        hunt.place_over(&hunt.candidates).is_some().then_some(hunt)
    }

    /// About how many microseconds it takes.
    pub fn work(&self) -> usize {
        4 + self.candidates.len() + self.open.len() as usize / 16
    }

    fn find_candidates(&self) -> Vec<Candidate> {
        let mut grounds = NodeSet::default();
        let castes = self.prey.castes.iter().copied().map(Some).chain([None]);
        castes.filter_map(|caste| self.occupancy.exposed(caste)).for_each(|nodes| grounds.insert_all(nodes));
        grounds.retain_all(&self.allowed);
        let on_nodes = grounds.iter().flat_map(|node| self.occupancy.on(node)).map(|stay| stay.job);
        let licenses = self.ask.shape.licenses().iter().filter(|_| self.prey.reclaims_licenses);
        let licensed = licenses.flat_map(|&(license, _)| self.occupancy.of_license(license));
        let mut jobs: Vec<JobId> = on_nodes.chain(licensed.map(|stay| stay.job)).collect();
        jobs.sort_unstable();
        jobs.dedup();
        let candidates = jobs.into_iter().filter_map(|job| self.candidate(job));
        candidates.filter(|candidate| self.gone_by(candidate) <= self.ask.latest_start()).collect()
    }

    fn candidate(&self, job: JobId) -> Option<Candidate> {
        let holding = self.situation.holdings.get(&job)?;
        let is_exposed = match holding.exposure {
            Exposure::Leaving => true,
            Exposure::Endable { from, .. } if from > self.situation.now => false,
            exposure => exposure.caste().is_some_and(|caste| self.prey.castes.contains(&caste.id)),
        };
        (is_exposed && holding.allotment == self.ask.shape.allotment_id()).then(|| Candidate {
            job,
            exposure: holding.exposure,
            started: holding.started,
            nodes: holding.allocation.nodes.len() as u32,
            cpus: holding.allocation.cpus(),
        })
    }

    fn gone_by(&self, candidate: &Candidate) -> Time {
        let (now, kill_wait) = (self.situation.now, self.situation.machine.config().kill_wait);
        let until = || self.situation.holdings.get(&candidate.job)?.until;
        match candidate.exposure {
            Exposure::Endable { grace, .. } => now + grace + kill_wait,
            Exposure::Leaving => until().unwrap_or(now).max(now),
            _ => now,
        }
    }

    /// The better of two guesses: the smallest victims first, or first the smallest that would be enough alone.
    pub fn choose(mut self) -> Option<Takeover> {
        let (mut order, needed) = (std::mem::take(&mut self.candidates), self.ask.shape.min_cpus());
        let youngest = |candidate: &Candidate| Reverse((candidate.started, candidate.job));
        if self.prey.youngest_first {
            order.sort_by_key(|candidate| (candidate.rank(), youngest(candidate)));
            return self.take_first(&order);
        }
        order.sort_by_key(|candidate| {
            (candidate.rank(), candidate.nodes, candidate.cpus, youngest(candidate))
        });
        let by_size = self.take_first(&order);
        order.sort_by_key(|candidate| {
            (candidate.rank(), needed.saturating_sub(candidate.cpus), candidate.cpus, youngest(candidate))
        });
        by_size
            .into_iter()
            .chain(self.take_first(&order))
            .min_by_key(|takeover| takeover.cost(self.situation.now))
    }

    /// Takes as few from the front as will do, and then spares those that it can, the dearest first.
    fn take_first(&self, order: &[Candidate]) -> Option<Takeover> {
        let (mut too_few, mut enough) = (0, 1);
        let mut placement = loop {
            match self.place_over(&order[..enough]) {
                Some(placement) => break placement,
                None if enough == order.len() => return None,
                None => (too_few, enough) = (enough, order.len().min(2 * enough)),
            }
        };
        while too_few + 1 < enough {
            let middle = too_few.midpoint(enough);
            match self.place_over(&order[..middle]) {
                Some(found) => (placement, enough) = (found, middle),
                None => too_few = middle,
            }
        }
        let mut from = self.needed_for(&placement, &order[..enough]);
        for index in (0..if from.len() <= FEW { from.len() } else { 0 }).rev() {
            let fewer = [&from[..index], &from[index + 1..]].concat();
            if let Some(found) = self.place_over(&fewer) {
                (placement, from) = (found, fewer);
            }
        }
        Some(Takeover { placement, from })
    }

    /// Those among `taken` without whose going the placement could not be had.
    fn needed_for(&self, placement: &Placement, taken: &[Candidate]) -> Vec<Candidate> {
        let mut going = by_job(taken);
        for Candidate { job, exposure, .. } in taken.iter().rev().copied() {
            going.remove(&job);
            let claim_on = |node| placement.nodes.binary_search_by_key(&node, |claim| claim.node).ok();
            let mut claims =
                self.situation.ledger.nodes_of(job).filter_map(claim_on).map(|at| placement.nodes[at]);
            if !claims.all(|claim| self.free(claim.node, &going).covers(&claim.amounts))
                || !self.has_licenses(&going)
            {
                going.insert(job, exposure);
            }
        }
        taken.iter().filter(|candidate| going.contains_key(&candidate.job)).copied().collect()
    }

    fn place_over(&self, taken: &[Candidate]) -> Option<Placement> {
        let (going, mut nodes) = (by_job(taken), self.open.clone());
        nodes.extend(taken.iter().flat_map(|candidate| self.situation.ledger.nodes_of(candidate.job)));
        nodes.retain_all(&self.allowed);
        let wishes = Wishes { fill_first: Some(&self.open), ..self.ask.wishes() };
        self.has_licenses(&going).then_some(())?;
        self.ask.shape.place(&self.situation.machine, &nodes, |node| self.free(node, &going), wishes)
    }

    fn free(&self, node: NodeId, going: &HashMap<JobId, Exposure>) -> Amounts {
        let given_up = |stay: &Stay<Amounts>| match going.get(&stay.job) {
            Some(exposure) if exposure.stays() => self.situation.machine.cpu_part(node, stay.claim),
            Some(_) => stay.claim,
            None => Amounts::ZERO,
        };
        let free = self.calendar.node(node).with_returns(self.end, self.occupancy.on(node), given_up);
        free.map(|free| seen_by(self.ask.shape, free)).reduce(Amounts::min).unwrap_or(Amounts::ZERO)
    }

    fn has_licenses(&self, going: &HashMap<JobId, Exposure>) -> bool {
        let gives_up = |exposure: &Exposure| self.prey.reclaims_licenses && !exposure.stays();
        let given_up =
            |stay: &Stay<i64>| if going.get(&stay.job).is_some_and(gives_up) { stay.claim } else { 0 };
        self.ask.shape.licenses().iter().all(|&(license, count): &(LicenseId, u32)| {
            let stays = self.occupancy.of_license(license);
            self.calendar
                .license(license)
                .with_returns(self.end, stays, given_up)
                .all(|free| free >= count.into())
        })
    }
}

fn by_job(candidates: &[Candidate]) -> HashMap<JobId, Exposure> {
    candidates.iter().map(|candidate| (candidate.job, candidate.exposure)).collect()
}
