//! Everything that the planner has been told. Cheap to clone; all else is worked out from it.

use std::sync::Arc;

use imbl::OrdMap;
use muster_model::{JobId, Time};

use super::ask::Ask;
use super::lane::Lane;
use super::queue::{LaneKey, Queue};
use super::{Allotment, AllotmentId, Availability, Holding};
use crate::place::{Ledger, LicenseId, Machine, NodeId, NodeSet, PartitionId, Shape};

#[derive(Clone)]
pub struct Situation {
    pub machine: Arc<Machine>,
    pub allotments: Arc<[Arc<Allotment>]>,
    pub ledger: Ledger,
    pub holdings: OrdMap<JobId, Holding>,
    pub queue: Queue,
    pub nodes: Arc<NodeStates>,
    open: Arc<Vec<bool>>,
    pub now: Time,
}

/// Each set includes the one before it.
#[derive(Clone, Default)]
pub struct NodeStates {
    pub ready: NodeSet,
    pub awake: NodeSet,
    pub usable: NodeSet,
}

impl NodeStates {
    pub fn get(&self, node: NodeId) -> Availability {
        match [&self.ready, &self.awake, &self.usable].map(|set| set.contains(node)) {
            [true, ..] => Availability::Ready,
            [_, true, _] => Availability::Booting,
            [.., true] => Availability::Asleep,
            _ => Availability::Out,
        }
    }

    pub fn set(&mut self, node: NodeId, state: Availability) {
        use Availability::{Booting, Out, Ready};
        put(&mut self.ready, node, state == Ready);
        put(&mut self.awake, node, matches!(state, Ready | Booting));
        put(&mut self.usable, node, state != Out);
    }
}

pub fn put(set: &mut NodeSet, node: NodeId, member: bool) {
    if member {
        set.insert(node);
    } else {
        set.remove(node);
    }
}

impl Situation {
    pub fn new(machine: Arc<Machine>, allotments: Vec<Allotment>) -> Self {
        let open = machine.config().partitions.iter().map(|partition| partition.state.starts_jobs());
        Self {
            allotments: allotments.into_iter().map(Arc::new).collect(),
            ledger: Ledger::new(&machine),
            holdings: OrdMap::new(),
            queue: Queue::default(),
            nodes: Arc::default(),
            open: Arc::new(open.collect()),
            now: Time(0),
            machine,
        }
    }

    pub fn is_open(&self, partition: PartitionId) -> bool {
        self.open[partition.index()]
    }

    pub fn set_open(&mut self, partition: PartitionId, open: bool) {
        Arc::make_mut(&mut self.open)[partition.index()] = open;
    }

    pub fn open_lanes(&self) -> impl Iterator<Item = (LaneKey, &Lane)> {
        self.queue.lanes().filter(|(_, lane)| self.is_open(lane.partition()))
    }

    pub fn allotment_of(&self, job: JobId) -> Option<AllotmentId> {
        self.holdings.get(&job)?.allotment
    }

    /// Below zero after a reload that took licences away from under running jobs.
    pub fn licenses_free(&self, license: LicenseId) -> i64 {
        i64::from(self.machine.license_total(license)) - i64::from(self.ledger.licenses_held(license))
    }

    pub fn has_licenses_for(&self, shape: &Shape) -> bool {
        shape.licenses().iter().all(|&(license, count)| self.licenses_free(license) >= count.into())
    }

    /// The nodes that a request may be given, sooner or later.
    pub fn usable_for(&self, ask: &Ask) -> NodeSet {
        ask.shape.nodes().intersection(&self.nodes.usable)
    }

    /// Whether it would fit if nothing ran on the nodes that are not out.
    pub fn could_ever_fit(&self, ask: &Ask) -> bool {
        let machine = &self.machine;
        ask.shape.nodes().is_subset(&self.nodes.usable)
            || ask
                .lenient()
                .place(machine, &self.usable_for(ask), |node| ask.shape.capacity(machine, node))
                .is_some()
    }
}
