//! The planner as it stood at one moment, for readers on other threads.

use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use foldhash::HashMap;
use muster_model::{JobId, MiB, Time};

use super::ask::Ask;
use super::forecast::Draft;
use super::lane::{Lane, Rank};
use super::plan::Reservation;
use super::queue::{LaneKey, places};
use super::situation::Situation;
use super::{Choice, Explanation, Forecast, Planned, Waiting, explain};
use crate::place::{Ledger, Machine, NodeId, NodeSet, PartitionId};

#[derive(Clone)]
pub struct Outlook {
    situation: Situation,
    kept: Arc<Vec<Arc<Reservation>>>,
    version: u64,
    findings: Arc<Findings>,
}

/// What readers have worked out. All outlooks of one version share it.
#[derive(Default)]
pub struct Findings {
    planned_nodes: OnceLock<NodeSet>,
    /// The first job of each partition that could run there.
    firsts: OnceLock<HashMap<PartitionId, Rank>>,
    could_fit: Mutex<HashMap<(LaneKey, MiB), bool>>,
}

/// Why a job has not started.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reason {
    /// It is the first in one of its partitions, and too little is free.
    Resources,
    /// Others are ahead of it.
    Priority,
    Licenses,
    /// It cannot run without some of these nodes, which are out.
    NodesUnavailable(NodeSet),
    PartitionDown,
}

impl Outlook {
    pub(super) fn new(
        situation: Situation,
        kept: Arc<Vec<Arc<Reservation>>>,
        version: u64,
        findings: Arc<Findings>,
    ) -> Self {
        Self { situation, kept, version, findings }
    }

    pub fn machine(&self) -> &Arc<Machine> {
        &self.situation.machine
    }

    pub fn ledger(&self) -> &Ledger {
        &self.situation.ledger
    }

    /// Two outlooks of one planner with the same version give the same forecast for the same time.
    pub fn version(&self) -> u64 {
        self.version
    }

    pub fn waiting(&self, job: JobId) -> Option<&Waiting> {
        self.situation.queue.get(job).map(|waiting| &**waiting)
    }

    pub fn is_planned(&self, node: NodeId) -> bool {
        self.planned_nodes().contains(node)
    }

    /// The nodes that have a binding reservation on them and a CPU free meanwhile.
    pub fn planned_nodes(&self) -> &NodeSet {
        self.findings.planned_nodes.get_or_init(|| {
            let Situation { ledger, nodes, now, .. } = &self.situation;
            let has_free = |&node: &NodeId| ledger.free(node).cpus() > 0;
            if self.situation.open_lanes().next().is_none()
                || !nodes.usable.iter().any(|node| has_free(&node))
            {
                return NodeSet::default();
            }
            let draft = self.draft(*now, Rank::LAST);
            let claims = draft.plan.binding().iter().flat_map(|reservation| &reservation.placement.nodes);
            claims.map(|claim| claim.node).filter(has_free).collect()
        })
    }

    /// `None` if the job is not waiting.
    pub fn reason(&self, job: JobId) -> Option<Reason> {
        let (situation, waiting) = (&self.situation, self.situation.queue.get(job)?);
        let choices = places(&situation.machine, waiting).zip(&waiting.choices);
        let mut open = choices.filter(|(_, choice)| situation.is_open(choice.shape.partition())).peekable();
        let Some(&(_, favourite)) = open.peek() else { return Some(Reason::PartitionDown) };
        let mut viable = open.filter(|(_, choice)| self.could_fit(waiting, choice)).peekable();
        let is_first = |rank, choice: &Choice| self.firsts().get(&choice.shape.partition()) == Some(&rank);
        Some(if viable.peek().is_none() {
            Reason::NodesUnavailable(favourite.shape.nodes().difference(&situation.nodes.usable))
        } else if !situation.has_licenses_for(&favourite.shape) {
            Reason::Licenses
        } else if viable.any(|((rank, _), choice)| is_first(rank, choice)) {
            Reason::Resources
        } else {
            Reason::Priority
        })
    }

    fn could_fit(&self, waiting: &Waiting, choice: &Choice) -> bool {
        let key = (LaneKey::of(&choice.shape, waiting.owner), choice.shape.memory_asked());
        let mut known = self.findings.could_fit.lock().unwrap_or_else(PoisonError::into_inner);
        let ask = || Ask::new(&self.situation.machine, self.situation.now, waiting, choice);
        *known.entry(key).or_insert_with(|| self.situation.could_ever_fit(&ask()))
    }

    fn firsts(&self) -> &HashMap<PartitionId, Rank> {
        self.findings.firsts.get_or_init(|| {
            let mut firsts = HashMap::default();
            let licensed = |lane: &&Lane| self.situation.has_licenses_for(&lane.leanest);
            for lane in self.situation.open_lanes().map(|(_, lane)| lane).filter(licensed) {
                let first = firsts.entry(lane.partition()).or_insert(Rank::LAST);
                let mut earlier = lane.entries_from(Rank::FIRST).take_while(|entry| entry.rank < *first);
                if let Some(entry) = earlier.find(|entry| self.could_fit(&entry.waiting, entry.choice())) {
                    *first = entry.rank;
                }
            }
            firsts
        })
    }

    /// Start times for the whole queue, if every job runs to its limit and no other arrives.
    pub fn forecast(&self, now: Time) -> Forecast {
        self.draft(now, Rank::LAST).forecast_before(Rank::LAST)
    }

    /// What the forecast would say of a job if it were enqueued.
    pub fn estimate(&self, now: Time, waiting: Waiting) -> Option<Planned> {
        let (mut trial, job) = (self.clone(), waiting.job);
        let Situation { machine, queue, .. } = &mut trial.situation;
        let first = places(machine, &waiting).map(|(rank, _)| rank).min()?;
        if queue.remove(machine, job).is_some() || self.kept.last().is_some_and(|last| last.rank > first) {
            trial.kept = Arc::default();
        }
        queue.insert(machine, &Arc::new(waiting));
        trial.forecast_through(now, job).get(job).cloned()
    }

    /// The facts behind a job's wait. They are all empty if it is not waiting.
    pub fn explain(&self, now: Time, job: JobId) -> Explanation {
        let waiting = self.situation.queue.get(job);
        waiting.and_then(|waiting| explain::explain(self, now, waiting)).unwrap_or_default()
    }

    pub(super) fn situation(&self) -> &Situation {
        &self.situation
    }

    /// The forecast as far as one job.
    pub(super) fn forecast_through(&self, now: Time, job: JobId) -> Forecast {
        let places = self.situation.queue.get(job).into_iter().flat_map(|job| places(self.machine(), job));
        let last = places.map(|(rank, _)| rank.next()).max().unwrap_or(Rank::FIRST);
        self.draft(now, Rank::LAST).forecast_before(last)
    }

    pub(super) fn draft(&self, now: Time, before: Rank) -> Draft {
        let mut situation = self.situation.clone();
        situation.now = now;
        Draft::binding_before(situation, &self.kept, before)
    }
}
