//! NodeName, DownNodes and NodeSet lines.

use std::sync::Arc;

use foldhash::HashSet;
use muster_model::Text;
use muster_model::hostlist::{self, MOST_NAMES};

use super::{Reader, Record, ascending, is_default};
use crate::keys::SHARED_GPUS;
use crate::keys::node::{DOWN, NODE, NODE_SET, NodeLine, NodeSetLine};
use crate::report::{Outcome, Problem, error, warning};
use crate::syntax::Pair;
use crate::{Config, Hardware, InitialState, NodeConfig, Place, Severity, table};

/// The nodes so far.
#[derive(Default)]
struct Roll {
    nodes: Vec<NodeConfig>,
    names: HashSet<Text>,
    kinds: HashSet<Arc<Hardware>>,
}

impl Reader<'_> {
    pub(super) fn read_nodes(&mut self, records: &[Record]) {
        let mut defaults = NodeLine { ports: vec![self.config.slurmd_port], ..NodeLine::default() };
        let mut roll = Roll::default();
        for record in records {
            let mut line = NodeLine { names: Vec::new(), ..defaults.clone() };
            table::apply(NODE, &mut line, record, &mut self.report);
            if is_default(record) {
                defaults = line;
            } else if roll.nodes.len() + line.names.len() > MOST_NAMES as usize {
                self.report
                    .add(&record[0].place, error(format!("a cluster may have {MOST_NAMES} nodes at most")));
                break;
            } else {
                let hardware = roll.shared(self.hardware_of(&line, &record[0].place));
                self.report.check(&record[0].place, roll.add(&line, &hardware));
            }
        }
        self.config.set_nodes(roll.nodes);
    }

    /// A faulty line still gives its nodes, so that each line that names them is not an error too.
    fn hardware_of(&mut self, line: &NodeLine, place: &Place) -> Hardware {
        let Some(hardware) = self.report.check(place, line.hardware()) else { return Hardware::default() };
        if let Some(problem) = line.overridden(&hardware) {
            self.report.add(place, problem);
        }
        if self.config.select.memory && line.real_memory.is_none() {
            let harm =
                "RealMemory is not set, so these nodes have 1 MiB for jobs: slurmd -C prints the line to use";
            self.report.add(place, warning(harm));
        }
        if line.gres.iter().any(|gres| super::gres::is_slice_of_gpu(&gres.name)) {
            self.report.add(place, Problem(Severity::Missing, SHARED_GPUS.into()).about("Gres"));
        }
        hardware
    }

    pub(super) fn read_down_nodes(&mut self, record: &[Pair]) {
        let mut line = NodeLine { state: InitialState::Down, ..NodeLine::default() };
        table::apply(DOWN, &mut line, record, &mut self.report);
        for index in self.known_nodes(&line.names, &record[0].place) {
            let node = &mut self.config.nodes[index];
            (node.state, node.reason) = (line.state, line.reason.clone());
        }
    }

    pub(super) fn read_node_set(&mut self, record: &[Pair]) {
        let mut line = NodeSetLine::default();
        table::apply(NODE_SET, &mut line, record, &mut self.report);
        let members = self.members(&line).map_err(|problem| problem.about(&format!("NodeSet={}", line.name)));
        let members = self.report.check(&record[0].place, members).unwrap_or_default();
        self.config.node_sets.push((line.name, members));
    }

    fn members(&self, set: &NodeSetLine) -> Outcome<Vec<usize>> {
        if self.config.node_index(&set.name).is_some() || self.config.node_set(&set.name).is_some() {
            return Err(error("a node or another set has that name"));
        }
        let mut members = self.config.resolve(set.nodes.as_deref().unwrap_or(""))?;
        if let Some(feature) = &set.feature {
            let nodes = self.config.nodes.iter().enumerate();
            members.extend(
                nodes.filter(|(_, node)| node.hardware.features.contains(feature)).map(|(index, _)| index),
            );
        }
        Ok(ascending(members))
    }

    pub(super) fn resolve_power_exclusions(&mut self) {
        let mut groups = std::mem::take(&mut self.config.power.excluded_nodes);
        for group in &mut groups {
            match self.config.resolve(&group.text) {
                Ok(nodes) => group.nodes = nodes,
                Err(problem) => self.note("SuspendExcNodes", problem.about("SuspendExcNodes")),
            }
        }
        self.config.power.excluded_nodes = groups;
    }
}

impl Roll {
    fn shared(&mut self, hardware: Hardware) -> Arc<Hardware> {
        self.kinds.get(&hardware).cloned().unwrap_or_else(|| {
            let hardware = Arc::new(hardware);
            self.kinds.insert(hardware.clone());
            hardware
        })
    }

    fn add(&mut self, line: &NodeLine, hardware: &Arc<Hardware>) -> Outcome {
        let mut repeated = Vec::new();
        for (position, name) in line.names.iter().enumerate() {
            if !self.names.insert(name.clone()) {
                repeated.push(name.as_str());
                continue;
            }
            let hostname = own_or_common(&line.hostnames, position).unwrap_or(name).clone();
            let mut node = NodeConfig::new(name.clone(), hardware.clone());
            node.address = own_or_common(&line.addresses, position).unwrap_or(&hostname).clone();
            node.port = *own_or_common(&line.ports, position).unwrap_or(&node.port);
            self.nodes.push(NodeConfig { hostname, state: line.state, reason: line.reason.clone(), ..node });
        }
        if !repeated.is_empty() {
            return Err(error(format!("NodeName: {} is defined twice", hostlist::compress(repeated))));
        }
        let lists = [
            ("NodeHostname", line.hostnames.len()),
            ("NodeAddr", line.addresses.len()),
            ("Port", line.ports.len()),
        ];
        match lists.into_iter().find(|(_, count)| (2..line.names.len()).contains(count)) {
            Some((key, count)) => {
                Err(error(format!("{key} lists {count} values for {} nodes", line.names.len())))
            }
            None => Ok(()),
        }
    }
}

fn own_or_common<T>(values: &[T], position: usize) -> Option<&T> {
    values.get(position).or(values.first())
}

impl Config {
    pub fn node_set(&self, name: &str) -> Option<&[usize]> {
        self.node_sets.iter().find(|(known, _)| **known == *name).map(|(_, nodes)| &nodes[..])
    }

    /// The ascending indices for a list of nodes and node sets, or for `ALL`.
    pub(super) fn resolve(&self, list: &str) -> Outcome<Vec<usize>> {
        let names = hostlist::expand(list)?;
        let (mut nodes, mut unknown) = (Vec::new(), Vec::new());
        for name in names.iter().collect::<HashSet<_>>() {
            match (self.node_index(name), self.node_set(name)) {
                (Some(index), _) => nodes.push(index),
                (_, Some(members)) => nodes.extend(members),
                _ if name.eq_ignore_ascii_case("ALL") => nodes.extend(0..self.nodes.len()),
                _ => unknown.push(name.as_str()),
            }
        }
        if unknown.is_empty() {
            return Ok(ascending(nodes));
        }
        unknown.sort_by(|a, b| hostlist::natural_order(a, b));
        Err(error(format!("no NodeName or NodeSet line has {}", hostlist::compress(unknown))))
    }

    /// The host list of nodes given by index.
    pub fn node_list(&self, nodes: impl IntoIterator<Item = usize>) -> String {
        hostlist::compress(nodes.into_iter().map(|index| self.nodes[index].name.as_str()))
    }
}
