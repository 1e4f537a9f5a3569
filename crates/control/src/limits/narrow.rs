//! Takes from a request the placements that would pass a limit, so that the planner looks for the others.
//!
//! `-N2-8` gets fewer nodes, `--gres=gpu:2` keeps off a kind of GPU whose limit is used up, and a job under a
//! limit on nodes stays on those that the limit counts already.

use std::collections::BTreeSet;

use muster_accounts::Standing;
use muster_model::{Allocation, NodeRange, Resources, Text, Tres, TresCounts, hostlist};
use muster_plan::place::{NodeId, Shape};

use super::{Fitter, Measured};

impl Fitter<'_> {
    /// Requests that might do where `allocation` has breached a limit, the best first.
    pub(super) fn narrower(
        &self,
        shape: &Shape,
        measured: &Measured,
        allocation: &Allocation,
        breach: &Standing,
    ) -> Vec<Resources> {
        let (resources, Some(tres)) = (&*measured.resources, &breach.cap.tres) else { return Vec::new() };
        if allocation.nodes.len() > measured.fewest_nodes as usize {
            return vec![self.on_fewer_nodes(measured, allocation, breach)];
        }
        let without = |is_barred: &dyn Fn(NodeId) -> bool| {
            let nodes = self.machine.partition_nodes(shape.partition()).iter();
            let barred = nodes.filter(|&node| is_barred(node) || !shape.eligible().contains(node));
            let names = hostlist::compress(barred.map(|node| &**self.machine.node_name(node)));
            Resources { excluded_nodes: Some(names.into()), ..resources.clone() }
        };
        if breach.cap.counts_nodes() {
            let is_counted = |name: &str| self.usage.is_some() && self.tracker.counts_node(&breach.cap, name);
            let new = allocation.node_names().filter(|name| !is_counted(name));
            let new: BTreeSet<&str> = new.take(self.room(&breach.cap) as usize).collect();
            let is_open = |name: &Text| is_counted(name) || new.contains(name.as_str());
            return vec![without(&|node| !is_open(self.machine.node_name(node)))];
        }
        let costliest =
            allocation.nodes.chunks(1).max_by_key(|share| self.cost(tres, TresCounts::of_shares(share)));
        let class = costliest.and_then(|share| self.machine.node_id(&share[0].node));
        let class = class.map(|node| self.machine.class_of(node));
        let mut requests = vec![without(&|node| Some(self.machine.class_of(node)) == class)];
        requests.extend(self.of_other_kinds(resources, tres, shape));
        requests
    }

    fn on_fewer_nodes(&self, measured: &Measured, allocation: &Allocation, breach: &Standing) -> Resources {
        let (resources, had) = (&*measured.resources, allocation.nodes.len() as u128);
        let affordable = had * self.room(&breach.cap) / breach.need.max(1);
        let max = affordable.clamp(measured.fewest_nodes.into(), had - 1) as u32;
        Resources {
            nodes: Some(NodeRange { min: resources.nodes.map_or(1, |range| range.min), max }),
            use_min_nodes: resources.use_min_nodes || resources.nodes.is_none(),
            ..resources.clone()
        }
    }

    /// For nodes that have several kinds of a device.
    fn of_other_kinds(&self, resources: &Resources, spent: &Tres, shape: &Shape) -> Vec<Resources> {
        let Tres::Gres(spent) = spent else { return Vec::new() };
        let Some((name, spent)) = spent.split_once(':') else { return Vec::new() };
        let is_open =
            |gres: &muster_model::GresRequest| gres.kind.is_none() && gres.name.eq_ignore_ascii_case(name);
        let devices = shape.eligible().iter().flat_map(|node| &self.machine.node(node).hardware.gres);
        let kinds = devices.filter(|it| it.name.eq_ignore_ascii_case(name)).filter_map(|it| it.kind.as_ref());
        let kinds: BTreeSet<&Text> = kinds.filter(|kind| !kind.eq_ignore_ascii_case(spent)).collect();
        let pinned = |kind: &Text| {
            let mut pinned = resources.clone();
            pinned
                .gres
                .iter_mut()
                .filter(|gres| is_open(gres))
                .for_each(|gres| gres.kind = Some(kind.clone()));
            pinned
        };
        kinds.into_iter().map(pinned).filter(|pinned| pinned != resources).collect()
    }

    fn cost(&self, tres: &Tres, counts: TresCounts) -> u64 {
        let policy = self.tracker.policy();
        let partition = self.terms.partition.and_then(|index| policy.config.partitions.get(index));
        partition.map_or(0, |partition| policy.billed(partition, counts).get(tres))
    }
}
