//! Builds trees and blocks from the lines of topology.conf or the entries of topology.yaml.

use std::sync::Arc;

use foldhash::HashMap;
use muster_model::Text;

use super::{Reader, Record, ascending};
use crate::keys::companions::{TOPOLOGY, TopologyLine};
use crate::report::{Outcome, Problem, error, warning};
use crate::{Block, Blocks, Place, Severity, Switch, Topology, table};

const DEEPEST_TREE: u32 = 64;

type Entry<'a> = (TopologyLine, &'a Place);

impl Reader<'_> {
    pub(super) fn read_topology(&mut self) {
        if let Some((place, text)) = self.companion_text("topology.yaml") {
            return self.read_topology_yaml(&place, &text);
        }
        let lines = self.companion("topology.conf");
        let topology = match (&*self.config.topology.clone(), lines.first()) {
            (Topology::Flat, None) => return,
            (Topology::Flat, Some(line)) => {
                let why =
                    "TopologyPlugin is neither topology/tree nor topology/block, so this file is not used";
                return self.report.add(&line.place, Problem(Severity::NoEffect, why.into()));
            }
            (_, None) => {
                let harm = "TopologyPlugin: topology.conf is missing or empty, so jobs are placed without it";
                self.note("TopologyPlugin", warning(harm));
                Topology::Flat
            }
            (kind, Some(_)) => {
                let records = self.records(&lines);
                if matches!(kind, Topology::Tree(_)) { self.tree(&records) } else { self.blocks(&records) }
            }
        };
        self.config.topology = Arc::new(topology);
    }

    pub(super) fn tree(&mut self, records: &[Record]) -> Topology {
        let entries = self.entries(records);
        let positions = self.positions(&entries, "SwitchName", |line| line.switch.as_ref());
        let mut switches = Vec::new();
        for (line, place) in &entries {
            let children = self.report.check(place, children(line, &positions)).unwrap_or_default();
            let nodes = self.known_nodes(&line.nodes, place);
            switches.push(Switch {
                name: line.switch.clone().unwrap_or_default(),
                nodes,
                children,
                level: 0,
            });
        }
        for (position, (_, place)) in entries.iter().enumerate() {
            if self.report.check(place, gather(&mut switches, position, 0)).is_none() {
                return Topology::Flat;
            }
        }
        if switches.is_empty() { Topology::Flat } else { Topology::Tree(switches) }
    }

    pub(super) fn blocks(&mut self, records: &[Record]) -> Topology {
        let mut entries = self.entries(records);
        let stated = entries.iter().rev().map(|(line, _)| line.sizes.clone()).find(|sizes| !sizes.is_empty());
        entries.retain(|(line, _)| line.block.is_some() || line.sizes.is_empty());
        self.positions(&entries, "BlockName", |line| line.block.as_ref());
        let mut taken = vec![false; self.config.nodes.len()];
        let mut blocks = Vec::new();
        for (line, place) in &entries {
            let nodes = self.known_nodes(&line.nodes, place);
            let twice = self
                .config
                .node_list(nodes.iter().copied().filter(|&node| std::mem::replace(&mut taken[node], true)));
            if !twice.is_empty() {
                self.report.add(place, error(format!("{twice} is in an earlier block too")));
            }
            blocks.push(Block { name: line.block.clone().unwrap_or_default(), nodes });
        }
        match stated.or_else(|| implied_sizes(&blocks)) {
            Some(sizes) if !blocks.is_empty() => Topology::Block(Blocks { blocks, sizes }),
            _ => Topology::Flat,
        }
    }

    fn entries<'r>(&mut self, records: &'r [Record]) -> Vec<Entry<'r>> {
        let read = |record: &'r Record| {
            let mut line = TopologyLine::default();
            table::apply(TOPOLOGY, &mut line, record, &mut self.report);
            (line, &record[0].place)
        };
        records.iter().map(read).collect()
    }

    /// Each entry's position by its name, which has to be there and be its own.
    fn positions(
        &mut self,
        entries: &[Entry],
        key: &str,
        name: fn(&TopologyLine) -> Option<&Text>,
    ) -> HashMap<Text, usize> {
        let mut positions = HashMap::default();
        for (position, (line, place)) in entries.iter().enumerate() {
            match name(line) {
                None => self.report.add(place, error(format!("this kind of topology needs a {key} here"))),
                Some(name) if positions.insert(name.clone(), position).is_some() => {
                    self.report.add(place, error(format!("{key}: {name} is defined twice")));
                }
                Some(_) => {}
            }
        }
        positions
    }
}

fn children(line: &TopologyLine, positions: &HashMap<Text, usize>) -> Outcome<Vec<usize>> {
    if !line.nodes.is_empty() && !line.children.is_empty() {
        return Err(error("a switch has either Nodes or Switches"));
    }
    let position =
        |name: &Text| positions.get(name).copied().ok_or_else(|| error(format!("there is no switch {name}")));
    line.children.iter().map(position).collect::<Outcome<_>>().map(ascending)
}

/// Gives a switch its level and the nodes of those beneath it.
fn gather(switches: &mut [Switch], position: usize, depth: u32) -> Outcome {
    let children = switches[position].children.clone();
    if children.is_empty() || switches[position].level > 0 {
        return Ok(());
    }
    let too_deep = || error(format!("the switches beneath this form a loop, or over {DEEPEST_TREE} levels"));
    if depth >= DEEPEST_TREE {
        return Err(too_deep());
    }
    children.iter().try_for_each(|&child| gather(switches, child, depth + 1))?;
    let below = children.iter().map(|&child| &switches[child]);
    let level = below.clone().map(|child| child.level + 1).max().filter(|&level| level <= DEEPEST_TREE);
    let nodes = ascending(below.flat_map(|child| child.nodes.iter().copied()).collect());
    (switches[position].level, switches[position].nodes) = (level.ok_or_else(too_deep)?, nodes);
    Ok(())
}

/// The smallest block, doubled for as long as there are blocks to pair.
fn implied_sizes(blocks: &[Block]) -> Option<Vec<u32>> {
    let base = blocks.iter().map(|block| block.nodes.len() as u32).filter(|&size| size > 0).min()?;
    Some((0..=blocks.len().ilog2()).map_while(|power| base.checked_mul(1 << power)).collect())
}
