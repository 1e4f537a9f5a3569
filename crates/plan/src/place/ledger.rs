//! The one record of who holds what.

use std::sync::{Arc, LazyLock};

use foldhash::fast::FixedState;
use imbl::GenericHashMap;
use imbl::shared_ptr::DefaultSharedPtr;
use muster_model::{Allocation, GresShare, IdSet, JobId, MiB, NodeShare, Shared, Uid};

use super::amounts::Amounts;
use super::class::add_gres;
use super::machine::{LicenseId, Machine, PartitionId};
use super::node_set::NodeId;

/// Nodes lie in pages, so that a change after a snapshot copies one page and not every node.
const PAGE: usize = 64;

type Page = [Option<Arc<Held>>; PAGE];

/// What is free is capacity less holdings, and is recorded nowhere else. A clone shares everything.
#[derive(Clone, Debug)]
pub struct Ledger {
    machine: Machine,
    pages: Arc<Vec<Arc<Page>>>,
    jobs: GenericHashMap<JobId, Holding, FixedState, DefaultSharedPtr>,
    licenses: Arc<Vec<u32>>,
}

/// All that jobs hold of one node.
#[derive(Clone, Debug, Default)]
pub struct Held {
    holders: Vec<Holder>,
    cpus: IdSet,
    /// Two holders may have a CPU in common, so that one's leaving need not free it.
    may_overlap: bool,
    taken: Amounts,
}

#[derive(Clone, Debug)]
struct Holder {
    job: JobId,
    allocation: Shared<Allocation>,
    position: usize,
    amounts: Amounts,
}

#[derive(Clone, Debug)]
struct Holding {
    allocation: Shared<Allocation>,
    /// Every node that it has had.
    nodes: Arc<[NodeId]>,
    /// How many of them it still has.
    left: usize,
}

impl Holder {
    fn share(&self) -> &NodeShare {
        &self.allocation.nodes[self.position]
    }
}

impl Held {
    pub fn is_empty(&self) -> bool {
        self.holders.is_empty()
    }

    /// In the order they came.
    pub fn jobs(&self) -> impl ExactSizeIterator<Item = JobId> + Clone + '_ {
        self.holders.iter().map(|holder| holder.job)
    }

    pub fn shares(&self) -> impl Iterator<Item = (JobId, &NodeShare)> + Clone {
        self.holders.iter().map(|holder| (holder.job, holder.share()))
    }

    pub fn cpus(&self) -> &IdSet {
        &self.cpus
    }

    /// Zero where memory is not scheduled.
    pub fn memory(&self) -> MiB {
        self.taken.memory()
    }

    /// One entry for each name and kind.
    pub fn gres(&self) -> Vec<GresShare> {
        let mut all = Vec::new();
        self.shares().flat_map(|(_, share)| &share.gres).for_each(|gres| add_gres(&mut all, gres.clone()));
        all
    }

    /// Whether some CPU has more than one job.
    pub(super) fn is_oversubscribed(&self) -> bool {
        self.taken.cpus() > self.cpus.len()
    }

    fn add(&mut self, holder: Holder) {
        self.may_overlap |= !self.cpus.is_disjoint(&holder.share().cpus);
        self.cpus.insert_all(&holder.share().cpus);
        self.taken += holder.amounts;
        self.holders.push(holder);
    }

    fn remove(&mut self, position: usize) {
        let overlapped = self.may_overlap && self.is_oversubscribed();
        let holder = self.holders.remove(position);
        self.taken -= holder.amounts;
        self.cpus.remove_all(&holder.share().cpus);
        if overlapped {
            self.holders.iter().for_each(|other| self.cpus.insert_all(&other.share().cpus));
        }
    }

    fn holder(&self, job: JobId) -> Option<usize> {
        self.holders.iter().rposition(|holder| holder.job == job)
    }
}

impl Ledger {
    /// A ledger serves one machine. After a change of configuration, the jobs are held anew in another.
    pub fn new(machine: &Machine) -> Self {
        let empty = Arc::new([const { None }; PAGE]);
        Self {
            machine: machine.clone(),
            pages: Arc::new(vec![empty; machine.node_count().div_ceil(PAGE)]),
            jobs: GenericHashMap::default(),
            licenses: Arc::new(vec![0; machine.license_count()]),
        }
    }

    pub fn machine(&self) -> &Machine {
        &self.machine
    }

    /// It replaces whatever the job held. Nodes and licences that are no longer configured are passed over.
    pub fn hold(
        &mut self,
        job: JobId,
        owner: Uid,
        partition: Option<PartitionId>,
        allocation: &Shared<Allocation>,
    ) {
        self.release(job);
        let mut nodes = Vec::with_capacity(allocation.nodes.len());
        for (position, share) in allocation.nodes.iter().enumerate() {
            let Some(node) = self.machine.node_id(&share.node) else { continue };
            let amounts = self.machine.amounts_of(owner, partition, allocation, share);
            let holder = Holder { job, allocation: allocation.clone(), position, amounts };
            Arc::make_mut(self.entry(node).get_or_insert_default()).add(holder);
            nodes.push(node);
        }
        self.count_licenses(allocation, u32::wrapping_add);
        self.jobs
            .insert(job, Holding { allocation: allocation.clone(), left: nodes.len(), nodes: nodes.into() });
    }

    /// The job's licences go with its last node.
    pub fn release_node(&mut self, job: JobId, node: NodeId) {
        if !self.vacate(job, node) {
            return;
        }
        match self.jobs.get_mut(&job) {
            Some(holding) if holding.left > 1 => holding.left -= 1,
            _ => self.release(job),
        }
    }

    pub fn release(&mut self, job: JobId) {
        let Some(holding) = self.jobs.remove(&job) else { return };
        for &node in holding.nodes.iter() {
            self.vacate(job, node);
        }
        self.count_licenses(&holding.allocation, u32::wrapping_sub);
    }

    #[inline]
    pub fn free(&self, node: NodeId) -> Amounts {
        let capacity = self.machine.capacity(node);
        self.get(node).map_or(capacity, |held| capacity - held.taken)
    }

    pub fn is_idle(&self, node: NodeId) -> bool {
        self.get(node).is_none()
    }

    pub fn held_on(&self, node: NodeId) -> &Held {
        static NOTHING: LazyLock<Held> = LazyLock::new(Held::default);
        self.get(node).unwrap_or_else(|| &NOTHING)
    }

    pub fn holds(&self, job: JobId) -> bool {
        self.jobs.contains_key(&job)
    }

    /// The jobs that hold anything, in no order.
    pub fn jobs(&self) -> impl Iterator<Item = JobId> + '_ {
        self.jobs.keys().copied()
    }

    /// The nodes that the job still holds, in the order of its allocation.
    pub fn nodes_of(&self, job: JobId) -> impl Iterator<Item = NodeId> + '_ {
        self.claims_of(job).map(|(node, _)| node)
    }

    /// The same nodes, with what it takes of each.
    pub fn claims_of(&self, job: JobId) -> impl Iterator<Item = (NodeId, Amounts)> + Clone + '_ {
        let nodes = self.jobs.get(&job).into_iter().flat_map(|holding| holding.nodes.iter());
        nodes.filter_map(move |&node| {
            let held = self.get(node)?;
            Some((node, held.holders[held.holder(job)?].amounts))
        })
    }

    pub fn licenses_held(&self, license: LicenseId) -> u32 {
        self.licenses[license.index()]
    }

    #[inline]
    fn get(&self, node: NodeId) -> Option<&Held> {
        self.pages[node.index() / PAGE][node.index() % PAGE].as_deref()
    }

    fn entry(&mut self, node: NodeId) -> &mut Option<Arc<Held>> {
        &mut Arc::make_mut(&mut Arc::make_mut(&mut self.pages)[node.index() / PAGE])[node.index() % PAGE]
    }

    /// Whether the job was there.
    fn vacate(&mut self, job: JobId, node: NodeId) -> bool {
        let Some(position) = self.held_on(node).holder(job) else { return false };
        match self.entry(node) {
            Some(held) if held.holders.len() > 1 => Arc::make_mut(held).remove(position),
            entry => *entry = None,
        }
        true
    }

    fn count_licenses(&mut self, allocation: &Allocation, change: fn(u32, u32) -> u32) {
        for license in &allocation.licenses {
            if let Some(id) = self.machine.license_id(&license.name) {
                let held = &mut Arc::make_mut(&mut self.licenses)[id.index()];
                *held = change(*held, license.count);
            }
        }
    }
}
