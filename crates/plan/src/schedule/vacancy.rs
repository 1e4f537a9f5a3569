//! Which usable nodes have about how much free right now.

use super::ShapeRef;
use super::level::{Level, Size};
use super::situation::{Situation, put};
use crate::place::{Machine, NodeId, NodeSet};

pub struct Vacancy {
    sizes: Vec<Size>,
    total_cpus: u64,
    cpus: Ladder,
    memory: Ladder,
    gpus: Ladder,
    idle: Rung,
    /// Nodes that have jobs and room for more.
    pub started: NodeSet,
}

/// For each power of two, the nodes that have at least so much.
#[derive(Default)]
struct Ladder([Rung; 32]);

#[derive(Default)]
struct Rung {
    nodes: NodeSet,
    count: u32,
}

fn rungs_of(amount: u32) -> usize {
    (u32::BITS - amount.leading_zeros()) as usize
}

impl Rung {
    fn set(&mut self, node: NodeId, member: bool) {
        self.count = self.count + u32::from(member) - u32::from(self.nodes.contains(node));
        put(&mut self.nodes, node, member);
    }
}

impl Ladder {
    fn climb(&mut self, node: NodeId, from: u32, to: u32) {
        let (from, to) = (rungs_of(from), rungs_of(to));
        self.0[from.min(to)..from.max(to)].iter_mut().for_each(|rung| rung.set(node, to > from));
    }

    /// `None` where any node will do.
    fn with(&self, amount: u32) -> Option<&Rung> {
        self.0[..rungs_of(amount)].last()
    }
}

impl Vacancy {
    pub fn new(machine: &Machine) -> Self {
        let (cpus, memory, gpus, idle, started) = Default::default();
        Self {
            sizes: vec![Size::NONE; machine.node_count()],
            total_cpus: 0,
            cpus,
            memory,
            gpus,
            idle,
            started,
        }
    }

    /// Reads a node anew.
    pub fn review(&mut self, situation: &Situation, node: NodeId) {
        let free = situation.ledger.free(node);
        let size = Size::of(&situation.machine, node, &free);
        let open = situation.nodes.usable.contains(node) && size.cpus > 0;
        let size = if open { size } else { Size::NONE };
        let before = std::mem::replace(&mut self.sizes[node.index()], size);
        self.total_cpus = self.total_cpus + u64::from(size.cpus) - u64::from(before.cpus);
        self.cpus.climb(node, before.cpus, size.cpus);
        self.memory.climb(node, before.memory, size.memory);
        self.gpus.climb(node, before.gpus, size.gpus);
        let idle = open && Level::Idle.admits(&situation.machine, node, &free);
        self.idle.set(node, idle);
        put(&mut self.started, node, open && !idle);
    }

    pub fn open_nodes(&self) -> usize {
        self.cpus.0[0].count as usize
    }

    /// The sets that every node of a placement has to be in.
    fn rungs(&self, shape: &ShapeRef) -> impl Iterator<Item = &Rung> {
        let Size { cpus, memory, gpus } = shape.least_size();
        [
            shape.whole_nodes().then_some(&self.idle),
            self.cpus.with(cpus.max(1)),
            self.memory.with(memory),
            self.gpus.with(gpus),
        ]
        .into_iter()
        .flatten()
    }

    pub fn may_hold(&self, shape: &ShapeRef) -> bool {
        self.total_cpus >= shape.min_cpus().into()
            && self.rungs(shape).all(|rung| rung.count >= shape.min_nodes())
    }

    pub fn candidates(&self, shape: &ShapeRef) -> NodeSet {
        let mut nodes = shape.nodes().clone();
        self.rungs(shape).for_each(|rung| nodes.retain_all(&rung.nodes));
        nodes
    }
}
