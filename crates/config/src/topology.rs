//! How the nodes are wired together.

use muster_model::Text;

/// Nodes are ascending indices into [`crate::Config::nodes`]. A node may be under no switch or block.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Topology {
    #[default]
    Flat,
    /// In the order written. There may be several roots, and several parents of one switch or node.
    Tree(Vec<Switch>),
    Block(Blocks),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Switch {
    pub name: Text,
    /// Every node beneath it, at any depth.
    pub nodes: Vec<usize>,
    /// Positions in the tree's list. Empty for a leaf.
    pub children: Vec<usize>,
    /// Zero for a leaf, and otherwise one more than its highest child.
    pub level: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Blocks {
    /// In the order written, which says which are neighbours. No node is in two.
    pub blocks: Vec<Block>,
    /// In nodes, ascending and never empty: a base block, then groups of a power of two of them.
    pub sizes: Vec<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Block {
    pub name: Text,
    pub nodes: Vec<usize>,
}
