//! What a job or a step was given.
//!
//! Nodes appear by name, so that a stored allocation means the same after slurm.conf has changed.

use minicbor::{Decode, Encode};

use crate::{IdSet, LicenseCount, Memory, MiB, Sharing, Text};

#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct Allocation {
    /// In the order of the job's node list. The batch script runs on the first.
    #[n(0)]
    pub nodes: Vec<NodeShare>,
    #[n(1)]
    pub licenses: Vec<LicenseCount>,
    /// The request's wish after the partition has had its say.
    #[n(2)]
    pub sharing: Sharing,
    /// The request, or the default that stood in for it. Steps inherit it.
    #[n(3)]
    pub memory: Option<Memory>,
}

/// The part of one node that a job or a step has.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct NodeShare {
    #[n(0)]
    pub node: Text,
    /// CPUs as slurm.conf counts them, numbered by socket, then core, then thread.
    #[n(1)]
    pub cpus: IdSet,
    /// Zero where memory is not scheduled and none was asked for.
    #[n(2)]
    pub memory: MiB,
    #[n(3)]
    pub tasks: u32,
    #[n(4)]
    pub gres: Vec<GresShare>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct GresShare {
    #[n(0)]
    pub name: Text,
    #[n(1)]
    pub kind: Option<Text>,
    #[n(2)]
    pub count: u64,
    /// Positions among the node's device files of this name. Empty for a resource that is only counted.
    #[n(3)]
    pub devices: IdSet,
}

/// Where a step's tasks run.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct StepLayout {
    #[n(0)]
    pub nodes: Vec<StepShare>,
    #[n(1)]
    pub cpus_per_task: u32,
    /// Whether other steps have to keep off its CPUs, memory and devices.
    #[n(2)]
    pub exclusive: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct StepShare {
    #[n(0)]
    pub share: NodeShare,
    /// The rank of each task on this node, in the order of their local ids.
    #[n(1)]
    pub ranks: Vec<u32>,
}

impl Allocation {
    pub fn cpus(&self) -> u32 {
        self.nodes.iter().map(|share| share.cpus.len()).sum()
    }

    pub fn tasks(&self) -> u32 {
        self.nodes.iter().map(|share| share.tasks).sum()
    }

    pub fn node_names(&self) -> impl Iterator<Item = &str> + Clone {
        self.nodes.iter().map(|share| share.node.as_str())
    }

    pub fn share_of(&self, node: &str) -> Option<&NodeShare> {
        self.nodes.iter().find(|share| *share.node == *node)
    }
}

impl StepLayout {
    pub fn tasks(&self) -> u32 {
        self.nodes.iter().map(|part| part.ranks.len() as u32).sum()
    }

    pub fn node_names(&self) -> impl Iterator<Item = &str> + Clone {
        self.nodes.iter().map(|part| part.share.node.as_str())
    }

    pub fn node_of(&self, rank: u32) -> Option<&str> {
        self.nodes.iter().find(|part| part.ranks.contains(&rank)).map(|part| part.share.node.as_str())
    }
}
