//! Switch trees and blocks, as sets of nodes.

use foldhash::HashSet;
use muster_config::{Blocks, Switch, Topology};

use super::node_set::{NodeId, Region};

#[derive(Debug)]
pub(super) struct Fabric {
    /// Leaf switches or base blocks first, then ever larger groups of them.
    pub levels: Vec<Vec<Region>>,
    /// No job spans two of these, since nothing connects them.
    pub roots: Vec<Region>,
    /// For each node, the first leaf that has it.
    leaf_of: Vec<u32>,
    /// For blocks, the most nodes of a job that has to stay within one group of each level.
    pub block_sizes: Option<Vec<u32>>,
}

/// Groups of indices into the configuration's nodes.
type Groups = Vec<Vec<usize>>;

impl Fabric {
    /// `ids` has the id of each configured node. A flat topology has no fabric.
    pub fn new(topology: &Topology, ids: &[NodeId]) -> Option<Self> {
        let ((mut levels, mut roots), block_sizes) = match topology {
            Topology::Tree(switches) if !switches.is_empty() => (tree_levels(switches), None),
            Topology::Block(blocks) if !blocks.blocks.is_empty() => {
                (block_levels(blocks), Some(blocks.sizes.iter().copied().chain([u32::MAX]).collect()))
            }
            _ => return None,
        };
        let strays = strays(&levels[0], ids.len());
        if !strays.is_empty() {
            levels[0].push(strays.clone());
            roots.push(strays);
        }
        let mut leaf_of = vec![0; ids.len()];
        levels.iter_mut().chain([&mut roots]).for_each(drop_repeats);
        for (leaf, nodes) in levels[0].iter().enumerate().rev() {
            nodes.iter().for_each(|&index| leaf_of[ids[index].index()] = leaf as u32);
        }
        let region =
            |nodes: &Vec<usize>| Region::of(&nodes.iter().map(|&index| ids[index]).collect::<Vec<_>>());
        let regions = |groups: &Groups| groups.iter().map(region).collect();
        Some(Self {
            levels: levels.iter().map(regions).collect(),
            roots: regions(&roots),
            leaf_of,
            block_sizes,
        })
    }

    pub fn leaves(&self) -> &[Region] {
        &self.levels[0]
    }

    pub fn leaf_of(&self, node: NodeId) -> usize {
        self.leaf_of[node.index()] as usize
    }
}

/// The configuration's node indices, ordered so that the nodes beneath any one switch are neighbours.
pub(super) fn topology_order(topology: &Topology, count: usize) -> Vec<usize> {
    let wired: Vec<usize> = match topology {
        Topology::Flat => Vec::new(),
        Topology::Tree(switches) => depth_first(switches),
        Topology::Block(blocks) => blocks.blocks.iter().flat_map(|block| block.nodes.clone()).collect(),
    };
    let mut seen = vec![false; count];
    wired.into_iter().chain(0..count).filter(|&index| !std::mem::replace(&mut seen[index], true)).collect()
}

fn depth_first(switches: &[Switch]) -> Vec<usize> {
    let (mut nodes, mut seen) = (Vec::new(), vec![false; switches.len()]);
    let mut stack: Vec<usize> = tops(switches).rev().collect();
    while let Some(next) = stack.pop() {
        if !std::mem::replace(&mut seen[next], true) {
            stack.extend(switches[next].children.iter().rev());
            if switches[next].children.is_empty() {
                nodes.extend(&switches[next].nodes);
            }
        }
    }
    nodes
}

/// The positions of the switches that have no parent.
fn tops(switches: &[Switch]) -> impl DoubleEndedIterator<Item = usize> {
    let children: HashSet<usize> = switches.iter().flat_map(|switch| switch.children.clone()).collect();
    (0..switches.len()).filter(move |position| !children.contains(position))
}

fn tree_levels(switches: &[Switch]) -> (Vec<Groups>, Groups) {
    let height = switches.iter().map(|switch| switch.level).max().unwrap_or(0);
    let mut levels = vec![Groups::new(); height as usize + 1];
    switches.iter().for_each(|switch| levels[switch.level as usize].push(switch.nodes.clone()));
    (levels, tops(switches).map(|top| switches[top].nodes.clone()).collect())
}

fn block_levels(Blocks { blocks, sizes }: &Blocks) -> (Vec<Groups>, Groups) {
    let groups_of = |count: usize| -> Groups {
        let joined = blocks.chunks(count.max(1));
        joined.map(|group| group.iter().flat_map(|block| block.nodes.clone()).collect()).collect()
    };
    let counts = sizes.iter().map(|size| (size / sizes[0].max(1)) as usize).chain([blocks.len()]);
    (counts.map(groups_of).collect(), groups_of(blocks.len()))
}

/// The nodes under no leaf. They are taken to be on one switch of their own.
fn strays(leaves: &Groups, count: usize) -> Vec<usize> {
    let mut wired = vec![false; count];
    leaves.iter().flatten().for_each(|&index| wired[index] = true);
    (0..count).filter(|&index| !wired[index]).collect()
}

/// The spines of a fat tree all have the same nodes beneath them.
fn drop_repeats(groups: &mut Groups) {
    let mut seen = HashSet::default();
    groups.retain(|nodes| seen.insert(nodes.clone()));
}
