//! A line about some nodes of a partition, and what has to be worked out for it.

use std::collections::BTreeMap;

use muster_config::{Hardware, NodeConfig, PartitionConfig};
use muster_model::{Excuse, IdSet, MiB, NodeFacts, NodeStatus};
use muster_plan::place::Held;

use super::state::NodeState;
use crate::tres::{self, Tres};
use crate::value::Value;
use crate::view::View;

/// A field that is neither a sum nor a range is that of the first node.
#[derive(Clone, Copy)]
pub struct NodeRow<'a> {
    pub view: &'a View<'a>,
    pub partition: Option<&'a PartitionConfig>,
    /// Indices into the configuration's nodes.
    pub nodes: &'a [usize],
}

impl<'a> NodeRow<'a> {
    pub fn new(view: &'a View<'a>, partition: Option<&'a PartitionConfig>, nodes: &'a [usize]) -> Self {
        Self { view, partition, nodes }
    }

    pub fn each(&self) -> impl Iterator<Item = &'a NodeConfig> + Clone + use<'a> {
        let config = self.view.config;
        self.nodes.iter().map(move |&node| &config.nodes[node])
    }

    pub fn first(&self) -> Option<&'a NodeConfig> {
        self.each().next()
    }

    pub fn status(&self) -> Option<&'a NodeStatus> {
        Some(self.view.snapshot.node(*self.nodes.first()?))
    }

    pub fn facts(&self) -> Option<&'a NodeFacts> {
        self.status()?.facts.as_deref()
    }

    pub fn state(&self) -> Option<NodeState> {
        Some(NodeState::of(*self.view, *self.nodes.first()?))
    }

    pub fn excuse(&self) -> Option<&'a Excuse> {
        self.status()?.record.excuse()
    }

    pub fn labels(&self) -> Option<&'a muster_model::NodeLabels> {
        Some(&self.status()?.record.labels)
    }

    pub fn reservation(&self) -> Option<&'a muster_model::Text> {
        let node = self.view.snapshot.outlook.machine().node_at(*self.nodes.first()?);
        self.view
            .reservations_on(node)
            .filter(|it| self.view.may_see_reservation(it))
            .last()
            .map(|it| &it.name)
    }

    pub fn held(&self) -> Option<&'a Held> {
        Some(self.held_on(*self.nodes.first()?))
    }

    fn held_on(&self, node: usize) -> &'a Held {
        let outlook = &self.view.snapshot.outlook;
        outlook.ledger().held_on(outlook.machine().node_at(node))
    }

    /// The smallest figure, with `+` if some node has more.
    pub fn at_least(&self, figure: fn(&Hardware) -> u64) -> Value<'static> {
        let (least, most) = bounds(self.each().map(|node| figure(&node.hardware))).unwrap_or_default();
        Value::AtLeast(least, most)
    }

    /// The lowest and the highest that the nodes have reported, of those that have.
    pub fn reported(&self, figure: fn(&NodeStatus) -> u64) -> Option<(u64, u64)> {
        let statuses = self.nodes.iter().map(|&node| self.view.snapshot.node(node));
        bounds(statuses.filter(|status| status.facts.is_some()).map(figure))
    }

    /// Allocated, idle, other and total.
    pub fn node_counts(&self) -> [u32; 4] {
        self.count(|_, state| if state.is_busy() { (1, 1) } else { (0, 1) })
    }

    /// Allocated, idle, other and total.
    pub fn cpu_counts(&self) -> [u32; 4] {
        self.count(|node, _| {
            (self.held_on(node).cpus().len(), self.view.config.nodes[node].hardware.usable_cpus())
        })
    }

    /// `share` gives what is in use of a node, and all that it has.
    fn count(&self, share: impl Fn(usize, NodeState) -> (u32, u32)) -> [u32; 4] {
        let mut counts = [0u32; 4];
        for &node in self.nodes {
            let state = NodeState::of(*self.view, node);
            let (used, all) = share(node, state);
            for (position, amount) in
                [(0, used), (if state.takes_jobs() { 1 } else { 2 }, all.saturating_sub(used)), (3, all)]
            {
                counts[position] = counts[position].saturating_add(amount);
            }
        }
        counts
    }

    pub fn configured(&self) -> Tres {
        let cpus = self.each().map(|node| u64::from(node.hardware.usable_cpus())).sum();
        Tres {
            cpus,
            memory: self.each().map(|node| node.hardware.real_memory).sum::<MiB>(),
            nodes: 0,
            billed: true,
        }
    }

    pub fn gres(&self) -> Value<'static> {
        let gres = self.first().into_iter().flat_map(|node| &node.hardware.gres);
        tres::counted(gres.map(|gres| (&gres.name, &gres.kind, gres.count)))
    }

    /// Every resource that the node has, with how much of it is held.
    pub fn gres_used(&self) -> Value<'static> {
        let held = self.held().map(Held::gres).unwrap_or_default();
        let mut used: BTreeMap<_, (u64, Option<IdSet>)> = BTreeMap::new();
        for gres in self.first().into_iter().flat_map(|node| &node.hardware.gres) {
            used.insert((&gres.name, &gres.kind), (0, (!gres.files.is_empty()).then(IdSet::default)));
        }
        for share in &held {
            let (count, devices) = used.entry((&share.name, &share.kind)).or_default();
            *count += share.count;
            devices.iter_mut().for_each(|devices| devices.insert_all(&share.devices));
        }
        Value::list(
            used.iter().map(|((name, kind), (count, devices))| {
                tres::with_devices(name, kind, *count, devices.as_ref())
            }),
        )
    }

    pub fn partition_names(&self) -> Value<'static> {
        let has_it = |partition: &&PartitionConfig| {
            self.nodes.first().is_some_and(|node| partition.nodes.binary_search(node).is_ok())
        };
        let visible = self.view.config.partitions.iter().filter(|partition| !self.view.hides(partition));
        Value::list(
            visible
                .filter(has_it)
                .filter(|_| self.view.may_see_partitions().is_ok())
                .map(|partition| &partition.name),
        )
    }
}

fn bounds(figures: impl Iterator<Item = u64>) -> Option<(u64, u64)> {
    figures
        .map(|figure| (figure, figure))
        .reduce(|(least, most), (figure, _)| (least.min(figure), most.max(figure)))
}
