//! How much of each resource a request or an allocation comes to.

use std::sync::OnceLock;

use muster_accounts::{Demand, Nodes, Policy};
use muster_config::PartitionConfig;
use muster_model::{Allocation, MiB, Resources, Shared, TimeLimit, Tres, TresCounts, Uid};
use muster_plan::place::{Ledger, Machine, Shape, Wishes};

pub struct Size {
    pub counts: TresCounts,
    /// The most on any one node.
    per_node: TresCounts,
}

/// What can be known of a request before it is placed.
pub struct Measured {
    pub resources: Shared<Resources>,
    pub fewest_nodes: u32,
    pub is_exclusive: bool,
    /// As the user sees it, before any rounding to cores or nodes.
    pub asked: TresCounts,
    /// No allocation has less.
    pub least: Size,
    trial: OnceLock<Option<(Allocation, Size)>>,
}

/// Slurm's ReqTRES.
pub fn asked(policy: &Policy, shape: &Shape, resources: &Resources) -> TresCounts {
    let totals = shape.request_totals();
    let mut counts = TresCounts::new(totals.cpus.into(), totals.memory, totals.nodes.into());
    totals.gres.iter().for_each(|gres| counts.add_gres(&gres.name, gres.kind.as_deref(), gres.count));
    counts.add_licenses(&resources.licenses);
    policy.billed(&policy.config.partitions[shape.partition().index()], counts)
}

impl Size {
    pub fn of(policy: &Policy, partition: &PartitionConfig, allocation: &Allocation) -> Self {
        let mut per_node = TresCounts::default();
        for share in allocation.nodes.chunks(1) {
            for (tres, count) in policy.billed(partition, TresCounts::of_shares(share)).iter() {
                per_node.add(tres.clone(), count.saturating_sub(per_node.get(tres)));
            }
        }
        Self { counts: policy.billed(partition, TresCounts::of_allocation(allocation)), per_node }
    }

    pub fn demand<'a>(&'a self, time: TimeLimit, nodes: Nodes<'a>) -> Demand<'a> {
        Demand { counts: &self.counts, per_node: &self.per_node, time, nodes }
    }
}

impl Measured {
    pub fn new(policy: &Policy, machine: &Machine, shape: &Shape, resources: &Shared<Resources>) -> Self {
        let (partition, each, nodes) =
            (machine.partition(shape.partition()), shape.least(), shape.min_nodes());
        let asked = asked(policy, shape, resources);
        let mut per_node = TresCounts::new(each.cpus().into(), each.memory(), 1);
        shape
            .gres_on_each()
            .for_each(|(name, kind, count)| per_node.add_gres(name, kind.map(|it| &**it), count));
        // What it asks of a node is a bound only where it cannot do with fewer nodes than it was tried on.
        let is_bound = asked.get(&Tres::Node) == u64::from(nodes);
        let memory =
            if is_bound && resources.memory.is_some_and(is_figure) { asked.get(&Tres::Memory) } else { 0 };
        let mut counts =
            TresCounts::new(shape.min_cpus().into(), (each.memory() * nodes).max(MiB(memory)), nodes.into());
        for (tres, count) in asked.iter().filter(|(tres, _)| matches!(tres, Tres::Gres(_) | Tres::License(_)))
        {
            let is_whole = is_bound || matches!(tres, Tres::License(_));
            counts.add(
                tres.clone(),
                if is_whole { count } else { per_node.get(tres).saturating_mul(nodes.into()) },
            );
        }
        Self {
            resources: resources.clone(),
            fewest_nodes: nodes,
            is_exclusive: shape.whole_nodes(),
            asked,
            least: Size { counts: policy.billed(partition, counts), per_node },
            trial: OnceLock::new(),
        }
    }

    /// What it would be given on the fewest nodes, as far as that is known.
    pub fn typical(&self, policy: &Policy, machine: &Machine, shape: &Shape) -> TresCounts {
        let trial =
            self.trial(policy, machine, shape).filter(|it| it.0.nodes.len() == self.fewest_nodes as usize);
        trial.map_or(&self.asked, |(_, size)| &size.counts).clone()
    }

    /// What it would be given on the empty machine. `shape` is the one that it was made from.
    pub fn trial(&self, policy: &Policy, machine: &Machine, shape: &Shape) -> Option<&(Allocation, Size)> {
        let place = || {
            let free = |node| machine.capacity(node);
            let placement = shape.place(machine, machine.all(), free, Wishes::of(Uid::ROOT))?;
            let allocation = Ledger::new(machine).allocate(shape, &placement);
            let size = Size::of(policy, machine.partition(shape.partition()), &allocation);
            Some((allocation, size))
        };
        self.trial.get_or_init(place).as_ref()
    }
}

/// Zero asks for all of a node's memory, which differs from node to node.
fn is_figure(memory: muster_model::Memory) -> bool {
    use muster_model::Memory::{PerCpu, PerGpu, PerNode};
    let (PerNode(figure) | PerCpu(figure) | PerGpu(figure)) = memory;
    figure.0 > 0
}
