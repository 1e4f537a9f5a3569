//! Coarse measures of what is free, by which nodes and holes are indexed. They rule out, and never rule in.

use crate::place::{Amounts, Machine, NodeId, Shape};

/// The amounts of one node that most jobs run short of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Size {
    /// Oversubscription is counted in.
    pub cpus: u32,
    pub memory: u32,
    pub gpus: u32,
}

/// At least so much of one resource. There are few levels, since each has an index to keep up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Level {
    Idle,
    Cpus(u32),
    Memory(u32),
    Gpus(u32),
}

fn cpus_and_memory(amounts: &Amounts) -> (u32, u32) {
    let [cpus, memory, ..] = amounts.quantities();
    (cpus, memory)
}

impl Size {
    pub const NONE: Self = Self { cpus: 0, memory: 0, gpus: 0 };

    pub fn of(machine: &Machine, node: NodeId, free: &Amounts) -> Self {
        let (cpus, memory) = cpus_and_memory(free);
        Self { cpus, memory, gpus: machine.gpus_free(node, free) }
    }

    /// What every node of the shape has to have free.
    pub fn least_for(shape: &Shape) -> Self {
        let (cpus, memory) = cpus_and_memory(&shape.least());
        Self { cpus, memory, gpus: shape.least_gpus() }
    }

    pub fn max(self, other: Self) -> Self {
        Self {
            cpus: self.cpus.max(other.cpus),
            memory: self.memory.max(other.memory),
            gpus: self.gpus.max(other.gpus),
        }
    }

    pub fn covers(self, other: Self) -> bool {
        self.cpus >= other.cpus && self.memory >= other.memory && self.gpus >= other.gpus
    }
}

fn power_below(amount: u32) -> u32 {
    amount.checked_ilog2().map_or(0, |power| 1 << power)
}

impl Level {
    /// By the resource of which the shape takes the largest part of a node. Of memory, less than a sixteenth is
    /// seldom what is lacking.
    pub fn of(machine: &Machine, shape: &Shape) -> Self {
        let least = Size::least_for(shape);
        let whole = shape
            .eligible()
            .iter()
            .next()
            .map_or(least, |node| Size::of(machine, node, &machine.capacity(node)));
        let by_cpus = u64::from(least.cpus) * u64::from(whole.memory)
            >= u64::from(least.memory) * u64::from(whole.cpus);
        if shape.whole_nodes() {
            Self::Idle
        } else if least.gpus > 0 {
            Self::Gpus(power_below(least.gpus))
        } else if by_cpus || least.memory < whole.memory / 16 {
            Self::Cpus(power_below(least.cpus))
        } else {
            Self::Memory(power_below(least.memory))
        }
    }

    pub fn admits(self, machine: &Machine, node: NodeId, free: &Amounts) -> bool {
        let (cpus, memory) = cpus_and_memory(free);
        match self {
            Self::Idle => cpus >= cpus_and_memory(&machine.capacity(node)).0,
            Self::Cpus(least) => cpus >= least,
            Self::Memory(least) => cpus > 0 && memory >= least,
            Self::Gpus(least) => cpus > 0 && machine.gpus_free(node, free) >= least,
        }
    }
}
