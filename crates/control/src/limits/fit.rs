//! Whether the limits have room for a request, and for how many like it. Submission, the planner's queue and
//! pending reasons all ask here.

use muster_accounts::{Cap, Measure, Nodes, Standing, Terms, Tracker, Usage};
use muster_model::{Allocation, Resources, Shared, TimeLimit};
use muster_plan::place::{Machine, Shape};
use smallvec::SmallVec;

use super::size::{Measured, Size};

/// Each narrowing drops some nodes or a kind of node, so few are ever needed.
const MOST_NARROWINGS: usize = 16;

pub struct Fitter<'a> {
    pub tracker: &'a Tracker,
    pub machine: &'a Machine,
    pub terms: &'a Terms,
    pub time: TimeLimit,
    /// `None` asks whether it could run with no other job about.
    pub usage: Option<&'a Usage>,
    /// What is saved of a limit for a job ahead.
    pub withheld: &'a dyn Fn(&Cap) -> u128,
}

#[derive(Debug, Default)]
pub struct Fit {
    /// Zero if a limit keeps it waiting. The last of `waits` is then that limit.
    pub copies: u64,
    /// The request without the placements that would pass a limit.
    pub narrowed: Option<Shared<Resources>>,
    /// The limits whose easing would let more of it in.
    pub waits: SmallVec<[Wait; 1]>,
}

#[derive(Clone, Debug)]
pub struct Wait {
    pub standing: Standing,
    /// It is worth another look when the limit's level is below this.
    pub until_below: u128,
}

impl Fitter<'_> {
    /// `declined` is an allocation that it was about to get, and that passed a limit.
    pub fn fit(&self, shape: &Shape, measured: &Measured, declined: Option<&Allocation>) -> Fit {
        let mut fit = self.count(measured);
        if fit.copies == 0 || !self.terms.on_starts().any(|cap| cap.tres.is_some()) {
            return fit;
        }
        let mut narrower = self.narrow_once(shape, measured, declined, &mut fit);
        for _ in 0..MOST_NARROWINGS {
            let Some((shape, measured)) = narrower else { return fit };
            fit.narrowed = Some(measured.resources.clone());
            narrower = self.narrow_once(&shape, &measured, None, &mut fit);
        }
        Fit { copies: 0, ..fit }
    }

    /// The first limit that this allocation would pass.
    pub fn breach(&self, allocation: &Allocation, size: &Size) -> Option<Standing> {
        let nodes = if self.usage.is_some() { Nodes::Named(allocation) } else { Nodes::Idle };
        let caps = self.terms.on_starts().filter(|cap| cap.limit.1 != Measure::Least);
        caps.map(|cap| (cap, self.tracker.need(self.terms, cap, &size.demand(self.time, nodes))))
            .find(|&(cap, need)| need > self.room(cap))
            .map(|(cap, need)| self.standing(cap, need))
    }

    pub fn size(&self, allocation: &Allocation) -> Option<Size> {
        let policy = self.tracker.policy();
        Some(Size::of(policy, policy.config.partitions.get(self.terms.partition?)?, allocation))
    }

    /// How many would fit if each took the least that it can.
    fn count(&self, measured: &Measured) -> Fit {
        let nodes = if measured.is_exclusive { Nodes::Idle } else { Nodes::Any };
        let (demand, mut tightest) = (measured.least.demand(self.time, nodes), None);
        for cap in self.terms.on_starts() {
            let need = self.tracker.need(self.terms, cap, &demand);
            let (need, copies) = match cap.limit.1 {
                Measure::Least => {
                    let asked = need.max(cap.amount(&measured.asked));
                    (asked, if asked < cap.ceiling() { 0 } else { u128::MAX })
                }
                _ if need > self.room(cap) => (need, 0),
                _ if cap.gauge.is_none() || need == 0 => continue,
                _ => (need, self.room(cap) / need),
            };
            if copies < tightest.map_or(u128::from(u64::MAX), |(_, _, fewest)| fewest) {
                tightest = Some((cap, need, copies));
            }
        }
        let Some((cap, need, copies)) = tightest else { return Fit { copies: u64::MAX, ..Fit::default() } };
        let taken = (copies + 1) * need + (self.withheld)(cap);
        let until_below = (cap.ceiling() + 1).saturating_sub(taken);
        let wait = Wait { standing: self.standing(cap, need), until_below };
        Fit { copies: copies as u64, narrowed: None, waits: [wait].into() }
    }

    /// `None` once the request is clear of the limits or, with no copies left, cannot be made so.
    fn narrow_once(
        &self,
        shape: &Shape,
        measured: &Measured,
        declined: Option<&Allocation>,
        fit: &mut Fit,
    ) -> Option<(Shape, Measured)> {
        let policy = self.tracker.policy();
        let declined = declined.and_then(|it| Some((it, self.breach(it, &self.size(it)?)?)));
        let (allocation, standing) = declined.or_else(|| {
            let (allocation, size) = measured.trial(policy, self.machine, shape)?;
            Some((allocation, self.breach(allocation, size).or_else(|| self.strays(shape, measured))?))
        })?;
        let candidates = self.narrower(shape, measured, allocation, &standing);
        let narrower = candidates.into_iter().find_map(|resources| {
            let shape = Shape::new(self.machine, shape.partition(), &resources).ok()?;
            let measured = Measured::new(policy, self.machine, &shape, &resources.into());
            Some((shape, measured))
        });
        let until_below = standing.level - (self.withheld)(&standing.cap);
        fit.waits.push(Wait { standing, until_below });
        if narrower.is_none() {
            fit.copies = 0;
        }
        narrower
    }

    /// A limit on nodes that has no room for the job, unless it is on nodes that the limit counts already.
    pub fn confining(&self, measured: &Measured) -> Option<Standing> {
        let need = measured.fewest_nodes.into();
        let cap = self.terms.on_starts().find(|cap| cap.counts_nodes() && self.room(cap) < need)?;
        Some(self.standing(cap, need))
    }

    /// The trial may lie on counted nodes by chance, and the planner must not reserve others.
    fn strays(&self, shape: &Shape, measured: &Measured) -> Option<Standing> {
        let standing =
            self.confining(measured).filter(|it| self.usage.is_some() && self.room(&it.cap) == 0)?;
        let is_new = |node| !self.tracker.counts_node(&standing.cap, self.machine.node_name(node));
        shape.eligible().iter().any(is_new).then_some(standing)
    }

    pub(super) fn room(&self, cap: &Cap) -> u128 {
        cap.ceiling().saturating_sub(self.level(cap))
    }

    fn level(&self, cap: &Cap) -> u128 {
        self.usage.map_or(0, |usage| self.tracker.level(cap, usage)) + (self.withheld)(cap)
    }

    fn standing(&self, cap: &Cap, need: u128) -> Standing {
        Standing { cap: cap.clone(), level: self.level(cap), need }
    }
}

impl Fit {
    /// The limit that keeps it waiting.
    pub fn blocker(&self) -> Option<&Standing> {
        self.waits.last().filter(|_| self.copies == 0).map(|wait| &wait.standing)
    }
}
