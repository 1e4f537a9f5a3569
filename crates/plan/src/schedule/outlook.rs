//! The planner as it stood at one moment, for readers on other threads.

use std::hash::Hash;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use foldhash::HashMap;
use muster_model::{JobId, MiB, Time};

use super::ask::Ask;
use super::forecast::Draft;
use super::lane::{Lane, Rank};
use super::plan::{Reservation, Venue, venue};
use super::queue::{LaneKey, places};
use super::situation::Situation;
use super::{Allotment, AllotmentId, Choice, Explanation, Forecast, Planned, Waiting, explain, walls};
use crate::place::{Ledger, Machine, NodeId, NodeSet};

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
    firsts: OnceLock<HashMap<Venue, Rank>>,
    could_fit: Mutex<HashMap<Key, bool>>,
    /// By how many allotments a job meets too, since a longer one meets the same and more.
    walls: Mutex<HashMap<(Key, usize), Option<AllotmentId>>>,
}

type Key = (LaneKey, MiB);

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
    /// Its own allotment has not opened.
    AllotmentClosed,
    /// It could not run to its limit without the nodes of this allotment of other jobs.
    Allotted(AllotmentId),
}

impl Reason {
    /// A job with several partitions shows the reason that is nearest to a start.
    fn distance(&self) -> u8 {
        match self {
            Self::Resources => 0,
            Self::Priority => 1,
            Self::Licenses => 2,
            Self::Allotted(_) => 3,
            Self::NodesUnavailable(_) => 4,
            Self::AllotmentClosed | Self::PartitionDown => 5,
        }
    }
}

fn remembered<K: Eq + Hash, V: Copy>(known: &Mutex<HashMap<K, V>>, key: K, find: impl FnOnce() -> V) -> V {
    *known.lock().unwrap_or_else(PoisonError::into_inner).entry(key).or_insert_with(find)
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

    /// Two outlooks with the same version give the same forecast for the same time.
    pub fn version(&self) -> u64 {
        self.version
    }

    pub fn allotments(&self) -> &[Arc<Allotment>] {
        &self.situation.allotments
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
        let open = choices.filter(|(_, choice)| situation.is_open(choice.shape.partition()));
        let reasons = open.map(|((rank, _), choice)| {
            let is_first = || self.firsts().get(&venue(&choice.shape)) == Some(&rank);
            self.obstacle(waiting, choice)
                .unwrap_or_else(|| if is_first() { Reason::Resources } else { Reason::Priority })
        });
        Some(reasons.min_by_key(Reason::distance).unwrap_or(Reason::PartitionDown))
    }

    /// What keeps the job back, if it is not just other jobs on its nodes.
    fn obstacle(&self, waiting: &Waiting, choice: &Choice) -> Option<Reason> {
        let situation = &self.situation;
        let ask = Ask::new(&situation.machine, situation.now, waiting, choice);
        let key = (LaneKey::of(ask.shape, ask.owner, None), ask.shape.memory_asked());
        if ask.shape.opens() > situation.now {
            return Some(Reason::AllotmentClosed);
        }
        if !remembered(&self.findings.could_fit, key, || situation.could_ever_fit(&ask)) {
            return Some(Reason::NodesUnavailable(ask.shape.nodes().difference(&situation.nodes.usable)));
        }
        if walls::lacks_licenses(situation, &ask) {
            return Some(Reason::Licenses);
        }
        let met = Some(walls::met(situation, &ask).count()).filter(|&count| count > 0)?;
        let wall = || walls::before_nodes(situation, &ask).map(|wall| wall.id);
        remembered(&self.findings.walls, (key, met), wall).map(Reason::Allotted)
    }

    fn firsts(&self) -> &HashMap<Venue, Rank> {
        self.findings.firsts.get_or_init(|| {
            let mut firsts = HashMap::default();
            let licensed = |lane: &&Lane| self.situation.has_licenses_for(&lane.leanest);
            for lane in self.situation.open_lanes().map(|(_, lane)| lane).filter(licensed) {
                let first = firsts.entry(venue(&lane.leanest)).or_insert(Rank::LAST);
                let mut earlier = lane.entries_from(Rank::FIRST).take_while(|entry| entry.rank < *first);
                if let Some(entry) =
                    earlier.find(|entry| self.obstacle(&entry.waiting, entry.choice()).is_none())
                {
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
        trial.at_once(now, job).or_else(|| trial.forecast_through(now, job).get(job).cloned())
    }

    /// A job that can start does so before the jobs ahead of it that have no reservation, which a forecast plans first.
    fn at_once(&self, now: Time, job: JobId) -> Option<Planned> {
        let waiting = self.situation.queue.get(job)?;
        let choices = places(self.machine(), waiting).map(|(rank, _)| rank).zip(&waiting.choices);
        let (rank, choice) = choices
            .filter(|(_, choice)| self.situation.is_open(choice.shape.partition()))
            .min_by_key(|&(rank, _)| rank)?;
        self.draft(now, rank.of_job()).start_at_once(&Ask::new(self.machine(), now, waiting, choice))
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
