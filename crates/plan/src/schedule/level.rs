//! Coarse measures of what is free, by which nodes and holes are indexed. They rule out, and never rule in.

use crate::place::{Amounts, Machine, NodeId, Shape};

/// The amounts of one node that most jobs run short of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Size {
    /// Oversubscription is counted in.
    pub cpus: u32,
    pub memory: u32,
}

/// At least so much of one resource. There are few levels, since each has an index to keep up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Level {
    Idle,
    Cpus(u32),
    Memory(u32),
}

impl Size {
    pub const NONE: Self = Self { cpus: 0, memory: 0 };

    pub fn of(amounts: &Amounts) -> Self {
        let [cpus, memory, ..] = amounts.quantities();
        Self { cpus, memory }
    }

    pub fn max(self, other: Self) -> Self {
        Self { cpus: self.cpus.max(other.cpus), memory: self.memory.max(other.memory) }
    }

    pub fn covers(self, other: Self) -> bool {
        self.cpus >= other.cpus && self.memory >= other.memory
    }
}

fn power_below(amount: u32) -> u32 {
    amount.checked_ilog2().map_or(0, |power| 1 << power)
}

impl Level {
    /// By the resource of which the shape takes the largest part of a node.
    pub fn of(machine: &Machine, shape: &Shape) -> Self {
        let least = Size::of(&shape.least());
        let whole = shape.eligible().iter().next().map_or(least, |node| Size::of(&machine.capacity(node)));
        let by_memory =
            u64::from(least.memory) * u64::from(whole.cpus) > u64::from(least.cpus) * u64::from(whole.memory);
        match (shape.whole_nodes(), by_memory) {
            (true, _) => Self::Idle,
            (_, true) => Self::Memory(power_below(least.memory)),
            _ => Self::Cpus(power_below(least.cpus)),
        }
    }

    pub fn admits(self, machine: &Machine, node: NodeId, free: &Amounts) -> bool {
        let size = Size::of(free);
        match self {
            Self::Idle => size.cpus >= Size::of(&machine.capacity(node)).cpus,
            Self::Cpus(cpus) => size.cpus >= cpus,
            Self::Memory(memory) => size.memory >= memory && size.cpus > 0,
        }
    }
}
