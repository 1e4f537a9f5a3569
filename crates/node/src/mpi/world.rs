//! A step as MPI sees it.

use minicbor::{Decode, Encode};
use muster_model::Text;

#[derive(Clone, Encode, Decode)]
pub struct World {
    /// The job and the step, as in `12.0`.
    #[n(0)]
    pub id: Text,
    /// The same on every node, and hard to guess: over TCP, libpmix believes a client about its user id.
    #[n(1)]
    pub namespace: Text,
    #[n(2)]
    pub nodes: Vec<Node>,
    /// Which of the nodes this is.
    #[n(3)]
    pub position: u32,
}

#[derive(Clone, Encode, Decode)]
pub struct Node {
    #[n(0)]
    pub name: Text,
    /// In the order of their local ids.
    #[n(1)]
    pub ranks: Vec<u32>,
}

impl World {
    pub fn here(&self) -> &Node {
        &self.nodes[self.position as usize]
    }

    pub fn local_ranks(&self) -> &[u32] {
        &self.here().ranks
    }

    pub fn size(&self) -> u32 {
        self.nodes.iter().map(|node| node.ranks.len() as u32).sum()
    }

    pub fn node_of_each_rank(&self) -> Vec<u32> {
        let nodes = self.nodes.iter().zip(0..);
        let mut homes: Vec<_> =
            nodes.flat_map(|(node, position)| node.ranks.iter().map(move |&rank| (rank, position))).collect();
        homes.sort_unstable();
        homes.into_iter().map(|(_, position)| position).collect()
    }
}
