//! How much of each limit the jobs take up.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use foldhash::HashMap;
use muster_model::{Allocation, Identity, Job, Labels, Run, Text, Time, Tres, TresCounts};
use muster_wire::request::Refusal;
use smallvec::SmallVec;

use crate::terms::{Customer, Gauge};
use crate::{Book, Cap, Measure, Policy, Terms, Usage};

/// Names one sum for as long as its [`Tracker`] lasts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct GaugeId(u32);

/// Users can make up any number of account names, so the terms that are remembered start afresh at this many.
const MOST_TERMS: usize = 200_000;

/// Who asks, whether as an operator, and for which wckey.
type Applicant = (Customer, bool, Option<Text>);

pub struct Tracker {
    policy: Arc<Policy>,
    terms: HashMap<Customer, Arc<Terms>>,
    /// The labels that a job gets, and the warning.
    resolved: HashMap<Applicant, (Labels, Option<Text>)>,
    gauges: HashMap<Gauge, GaugeId>,
    levels: Vec<Level>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Level {
    /// Times are in seconds.
    amount: u128,
    /// A node counts once, however many of the jobs are on it.
    nodes: HashMap<Text, u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    In,
    Out,
}

impl Tracker {
    pub fn new(policy: Arc<Policy>) -> Self {
        Self {
            policy,
            terms: HashMap::default(),
            resolved: HashMap::default(),
            gauges: HashMap::default(),
            levels: Vec::new(),
        }
    }

    /// With every one of `jobs` counted.
    pub fn of<'a>(policy: Arc<Policy>, jobs: impl Iterator<Item = &'a Job>, settled: Time) -> Self {
        let mut tracker = Self::new(policy);
        if tracker.policy.is_limited {
            jobs.for_each(|job| tracker.count(job, settled, Direction::In, |_| {}));
        }
        tracker
    }

    pub fn policy(&self) -> &Arc<Policy> {
        &self.policy
    }

    /// Goes over to another book. False if that changes the terms of some jobs, which then need counting afresh.
    pub fn adopt(&mut self, book: Book) -> bool {
        let (was_limited, has_same_qos) = (self.policy.is_limited, self.policy.book.qos == book.qos);
        self.resolved.clear();
        self.policy = Arc::new(self.policy.with_book(book));
        let known = std::mem::take(&mut self.terms);
        let is_whole = has_same_qos && known.len() < MOST_TERMS / 2 && was_limited == self.policy.is_limited;
        let is_same = is_whole && known.iter().all(|(customer, terms)| self.resolve(customer) == **terms);
        if is_same {
            self.terms = known;
        }
        is_same
    }

    pub fn terms(&mut self, owner: &Identity, labels: &Labels, partition: &Text) -> Arc<Terms> {
        let customer = Customer::new(owner, labels, partition);
        if let Some(terms) = self.terms.get(&customer) {
            return terms.clone();
        }
        let terms = Arc::new(self.resolve(&customer));
        if self.terms.len() < MOST_TERMS {
            self.terms.insert(customer, terms.clone());
        }
        terms
    }

    /// As [`Policy::resolve`], which every submission would spend microseconds on.
    pub fn label(
        &mut self,
        owner: &Identity,
        is_operator: bool,
        partition: &Text,
        labels: &mut Labels,
    ) -> Result<Option<Text>, Refusal> {
        if self.resolved.len() >= MOST_TERMS {
            self.resolved.clear();
        }
        let key = (Customer::new(owner, labels, partition), is_operator, labels.wckey.clone());
        let (known, warning) = match self.resolved.entry(key) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                let Labels { account, qos, wckey, .. } = labels.clone();
                let mut own = Labels { account, qos, wckey, ..Labels::default() };
                let warning = self.policy.resolve(&owner.user, is_operator, partition, &mut own)?;
                entry.insert((own, warning))
            }
        };
        (labels.account, labels.qos, labels.wckey) =
            (known.account.clone(), known.qos.clone(), known.wckey.clone());
        Ok(warning.clone())
    }

    pub fn terms_of(&mut self, job: &Job, partition: &Text) -> Arc<Terms> {
        self.terms(&job.owner, &job.spec.labels, partition)
    }

    /// Adds a job to the sums, or takes it out as it was added. `moved` hears of each gauge that it holds a part of.
    pub fn count(&mut self, job: &Job, settled: Time, direction: Direction, mut moved: impl FnMut(GaugeId)) {
        if !self.policy.is_limited || job.end.as_ref().is_some_and(|end| !end.requeue) {
            return;
        }
        let Some(run) = job.active_run() else { return self.count_waiting(job, direction) };
        let (terms, counts) = (self.terms_of(job, &run.partition), run.tres());
        for cap in &terms.caps {
            let Some((gauge, _)) = cap.gauge else { continue };
            let level = &mut self.levels[gauge.0 as usize];
            if cap.counts_nodes() {
                level.count_nodes(&run.allocation, direction);
            } else {
                level.add(cap.taken(run, &counts, terms.usage_factor(), settled), direction);
            }
            moved(gauge);
        }
    }

    /// What is used of a limit, in the units of [`Cap::ceiling`].
    pub fn level(&self, cap: &Cap, usage: &Usage) -> u128 {
        let gauge = cap.gauge.filter(|_| !cap.is_budget() || self.policy.is_safe());
        cap.spent(usage) + gauge.map_or(0, |(gauge, _)| self.levels[gauge.0 as usize].amount)
    }

    /// Whether a limit on nodes counts this one already.
    pub fn counts_node(&self, cap: &Cap, node: &str) -> bool {
        cap.gauge.is_some_and(|(gauge, _)| self.levels[gauge.0 as usize].nodes.contains_key(node))
    }

    /// The first sum that differs from the same one of `other`.
    pub fn difference(&self, other: &Self) -> Option<String> {
        let level = |tracker: &Self, gauge| {
            tracker.gauges.get(gauge).map(|id| tracker.levels[id.0 as usize].clone()).unwrap_or_default()
        };
        let mut gauges = self.gauges.keys().chain(other.gauges.keys());
        let gauge = gauges.find(|&gauge| level(self, gauge) != level(other, gauge))?;
        Some(format!("{gauge:?} is {:?}, and should be {:?}", level(self, gauge), level(other, gauge)))
    }

    /// A job that waits in several partitions counts once towards each limit that any of them has.
    fn count_waiting(&mut self, job: &Job, direction: Direction) {
        let mut counted: SmallVec<[GaugeId; 4]> = SmallVec::new();
        for partition in &job.spec.partitions {
            let terms = self.terms_of(job, partition);
            let caps = terms.caps.iter().filter(|cap| cap.limit.1 == Measure::Submitted);
            for (gauge, _) in caps.filter_map(|cap| cap.gauge) {
                if !counted.contains(&gauge) {
                    counted.push(gauge);
                    self.levels[gauge.0 as usize].add(job.copies().into(), direction);
                }
            }
        }
    }

    fn resolve(&mut self, customer: &Customer) -> Terms {
        Terms::new(&self.policy, customer, |gauge| {
            *self.gauges.entry(gauge).or_insert_with(|| {
                self.levels.push(Level::default());
                GaugeId(self.levels.len() as u32 - 1)
            })
        })
    }
}

impl Level {
    fn add(&mut self, amount: u128, direction: Direction) {
        self.amount = match direction {
            Direction::In => self.amount.saturating_add(amount),
            Direction::Out => self.amount.saturating_sub(amount),
        };
    }

    fn count_nodes(&mut self, allocation: &Allocation, direction: Direction) {
        for share in &allocation.nodes {
            let jobs = self.nodes.entry(share.node.clone()).or_default();
            *jobs = jobs.saturating_add_signed(if direction == Direction::In { 1 } else { -1 });
            if *jobs == 0 {
                self.nodes.remove(&share.node);
            }
        }
        self.amount = self.nodes.len() as u128;
    }
}

impl Cap {
    pub fn counts_nodes(&self) -> bool {
        self.gauge.is_some() && self.limit.1 == Measure::Held && self.tres == Some(Tres::Node)
    }

    /// Whether what ended jobs have used counts too: GrpTRESMins and GrpWall.
    pub fn is_budget(&self) -> bool {
        self.gauge.is_some() && matches!(self.limit.1, Measure::Minutes | Measure::Wall)
    }

    /// The seconds of a budget that have been charged.
    pub fn spent(&self, usage: &Usage) -> u128 {
        let meter = self.gauge.filter(|_| self.is_budget());
        meter.map_or(0, |(_, meter)| usage.seconds(meter, self.tres.as_ref()) as u128)
    }

    /// How much of its resource there is in `counts`, or one if it counts none.
    pub fn amount(&self, counts: &TresCounts) -> u128 {
        self.tres.as_ref().map_or(1, |tres| counts.get(tres).into())
    }

    /// A running job's part of the sum.
    pub fn taken(&self, run: &Run, counts: &TresCounts, usage_factor: f64, settled: Time) -> u128 {
        let from = run.suspended_since.unwrap_or(run.paid_until(settled));
        let left = run.end_by().map(|end| end.since(from).0);
        let over_time = |seconds: u32| self.amount(counts) * (f64::from(seconds) * usage_factor) as u128;
        match self.limit.1 {
            Measure::Running | Measure::Submitted | Measure::Held => self.amount(counts),
            Measure::MinutesLeft => over_time(left.unwrap_or(u32::MAX)),
            Measure::Minutes | Measure::Wall => over_time(left.unwrap_or(0)),
            Measure::HeldPerNode | Measure::Least | Measure::Accruing => 0,
        }
    }
}
