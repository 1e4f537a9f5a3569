//! What can be known of a shape without placing it: bounds for a scheduler's filters, and totals for people.

use muster_model::{GresShare, Memory, MiB, Sharing, Switches, Text, Uid};

use super::amounts::Amounts;
use super::appetite::{amount, gpus, times};
use super::ask::GresNeed;
use super::machine::{LicenseId, Machine, PartitionId};
use super::node_set::{NodeId, NodeSet};
use super::pick::SLOTS;
use super::shape::Shape;

/// What a waiting job is shown to ask for, before any rounding to cores or nodes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    pub nodes: u32,
    pub tasks: u32,
    pub cpus: u32,
    pub memory: MiB,
    /// The request, or the default that stands in for it.
    pub memory_request: Option<Memory>,
    pub gres: Vec<GresShare>,
}

impl Shape {
    pub fn partition(&self) -> PartitionId {
        self.appetite.partition
    }

    /// No placement has a node outside this set. Shapes with equal sets mostly share one.
    pub fn eligible(&self) -> &NodeSet {
        &self.eligible
    }

    /// Every placement has these.
    pub fn required(&self) -> &[NodeId] {
        &self.required
    }

    /// No placement has fewer.
    pub fn min_nodes(&self) -> u32 {
        self.fewest_nodes
    }

    pub fn max_nodes(&self) -> u32 {
        self.goal.max
    }

    /// Whether only idle nodes will do.
    pub fn whole_nodes(&self) -> bool {
        self.appetite.is_whole() && self.appetite.is_private()
    }

    /// Whether it can run on CPUs that other jobs use, so that [`Amounts::cpus`] says nothing of its chances.
    pub fn oversubscribes(&self) -> bool {
        !self.appetite.is_private()
    }

    /// Whether it keeps other users off its nodes.
    pub fn fences_user(&self) -> bool {
        self.appetite.fences
    }

    /// Every node of every placement has at least this much free.
    pub fn least(&self) -> Amounts {
        self.least
    }

    /// A quick test that is false only where [`Self::fits_on`] is.
    #[inline]
    pub fn may_fit(&self, free: &Amounts) -> bool {
        free.covers(&self.least)
    }

    /// Whether the node could hold a part of the job.
    pub fn fits_on(&self, machine: &Machine, node: NodeId, free: &Amounts, user: Uid) -> bool {
        self.eligible.contains(node)
            && self.may_fit(free)
            && self.lenient().claim(machine.class(node), free, &self.floor, user).is_some()
    }

    /// A quick upper bound on what the node could add to [`Self::min_tasks`]. It is zero if the node is of no use.
    #[inline]
    pub fn room(&self, machine: &Machine, node: NodeId, free: &Amounts) -> u32 {
        if !self.may_fit(free) {
            return 0;
        }
        self.appetite.slot_bound(machine.class(node), free).min(self.most_slots)
    }

    /// The slow twin of [`Self::room`], which also knows memory, GRES, quotas and fences.
    pub fn exact_room(&self, machine: &Machine, node: NodeId, free: &Amounts, user: Uid) -> u32 {
        let offer = || self.lenient().offer(machine.class(node), free, &self.floor, &self.ceiling(), user);
        self.may_fit(free).then(offer).flatten().map_or(0, |offer| offer[SLOTS])
    }

    /// The [`Self::room`] of a placement's nodes adds up to at least this.
    pub fn min_tasks(&self) -> u32 {
        self.goal.totals[SLOTS].max(self.fewest_nodes.saturating_mul(self.floor[SLOTS]))
    }

    /// The request's wish after the partition has had its say.
    pub fn sharing(&self) -> Sharing {
        self.appetite.sharing
    }

    /// No placement has fewer in all.
    pub fn min_cpus(&self) -> u32 {
        let tasks = if self.appetite.overcommit { 0 } else { self.goal.totals[SLOTS] };
        let by_tasks = tasks.saturating_mul(self.appetite.bundle).saturating_mul(self.appetite.cpu.per_task);
        by_tasks.max(self.fewest_nodes.saturating_mul(self.least.cpus()))
    }

    /// The name and kind of each GRES that it asks for, and the least of it on every node.
    pub fn gres_on_each(&self) -> impl Iterator<Item = (&Text, Option<&Text>, u64)> {
        self.appetite.gres.iter().map(|need| (&need.name, need.kind.as_ref(), need.count(&self.floor)))
    }

    /// Every node of every placement has at least so many in [`Machine::gpus_free`].
    pub fn least_gpus(&self) -> u32 {
        gpus(&self.appetite.gres, &self.floor).min(u32::MAX.into()) as u32
    }

    /// No placement has fewer in all.
    pub fn min_gpus(&self) -> u32 {
        let in_all = gpus(&self.appetite.gres, &self.goal.totals).min(u32::MAX.into()) as u32;
        in_all.max(self.least_gpus().saturating_mul(self.fewest_nodes))
    }

    /// They belong to no node, so [`Self::place`] leaves them to its caller.
    pub fn licenses(&self) -> &[(LicenseId, u32)] {
        &self.licenses
    }

    /// False too where the preferred nodes could never hold the job.
    pub fn has_prefer(&self) -> bool {
        self.preferred.is_some()
    }

    /// `None` too where the job could never lie under so few switches, or always does.
    pub fn switches(&self) -> Option<Switches> {
        self.switches
    }

    pub fn request_totals(&self) -> Totals {
        let (appetite, (nodes, trial_memory)) = (&self.appetite, self.trial);
        let slots = self.goal.totals[SLOTS].max(nodes.saturating_mul(self.slots_on_each()));
        let total = |need: &GresNeed| GresShare {
            name: need.name.clone(),
            kind: need.kind.clone(),
            count: need
                .per_job
                .max(need.per_node.saturating_mul(nodes.into()))
                .max(need.per_slot.saturating_mul(slots.into())),
            ..GresShare::default()
        };
        let gpus = appetite.gres.iter().filter(|need| need.is_gpu()).map(|need| total(need).count).sum();
        let tasks = slots.saturating_mul(appetite.bundle);
        let cpus = appetite.cpu.cpus(if appetite.overcommit { nodes } else { tasks }, gpus);
        let cpus = cpus.max(u64::from(nodes) * u64::from(appetite.min_cpus));
        let memory = match appetite.memory.filter(|&memory| amount(memory).0 > 0) {
            Some(Memory::PerNode(each)) => each * nodes,
            Some(Memory::PerCpu(each)) => times(each, cpus),
            Some(Memory::PerGpu(each)) => times(each, gpus),
            None => trial_memory,
        };
        let (cpus, gres) = (cpus.min(u32::MAX.into()) as u32, appetite.gres.iter().map(total).collect());
        Totals { nodes, tasks, cpus, memory, memory_request: appetite.memory, gres }
    }
}
