//! The configured cluster, indexed for placement.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

use foldhash::{HashMap, HashSet};
use muster_config::{Config, Hardware, NodeConfig, OverSubscribe, PartitionConfig, Topology};
use muster_model::{Allocation, GresShare, NodeShare, Sharing, Text, Uid};

use super::amounts::{Amounts, Lanes, Tenants, counted, uncounted};
use super::class::{Class, Terms, cores_of};
use super::fabric::{Fabric, topology_order};
use super::node_set::{NodeId, NodeSet, Region};

/// A position in [`Config::partitions`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PartitionId(pub u32);

/// A position in [`Config::licenses`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LicenseId(pub u32);

/// Nodes of one class have the same capacity, and their [`Amounts`] mean the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ClassId(pub u32);

/// It never changes, and clones share everything. Ids mean nothing to another machine.
#[derive(Clone)]
pub struct Machine(Arc<Tables>);

struct Tables {
    config: Arc<Config>,
    indices: Vec<usize>,
    ids: Vec<NodeId>,
    all: NodeSet,
    class_ids: Vec<ClassId>,
    classes: Vec<Class>,
    features: HashMap<Text, Region>,
    partitions: Vec<Partition>,
    shared_sets: Mutex<HashSet<Arc<NodeSet>>>,
}

pub(super) struct Partition {
    pub nodes: Arc<NodeSet>,
    pub classes: Vec<(ClassId, Region)>,
    /// Its nodes by weight, lightest first.
    pub tiers: Vec<Region>,
    pub everything: Region,
    pub fabric: Option<Arc<Fabric>>,
}

impl PartitionId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

impl LicenseId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

impl Machine {
    pub fn new(config: Arc<Config>) -> Self {
        let indices = topology_order(&config.topology, config.nodes.len());
        let mut ids = vec![NodeId(0); indices.len()];
        indices.iter().zip(0..).for_each(|(&index, id)| ids[index] = NodeId(id));
        let (class_ids, classes) = classify(&config, &indices);
        Self(Arc::new(Tables {
            all: ids.iter().copied().collect(),
            features: features(&config, &ids),
            partitions: partitions(&config, &ids, &class_ids),
            shared_sets: Mutex::default(),
            config,
            indices,
            ids,
            class_ids,
            classes,
        }))
    }

    pub fn config(&self) -> &Arc<Config> {
        &self.0.config
    }

    pub fn node_count(&self) -> usize {
        self.0.ids.len()
    }

    pub fn nodes(&self) -> impl DoubleEndedIterator<Item = NodeId> + ExactSizeIterator + Clone + use<> {
        (0..self.node_count() as u32).map(NodeId)
    }

    pub fn all(&self) -> &NodeSet {
        &self.0.all
    }

    pub fn node_id(&self, name: &str) -> Option<NodeId> {
        self.config().node_indices.get(name).map(|&index| self.node_at(index))
    }

    pub fn node(&self, node: NodeId) -> &NodeConfig {
        &self.config().nodes[self.index_of(node)]
    }

    pub fn node_name(&self, node: NodeId) -> &Text {
        &self.node(node).name
    }

    /// The node's position in [`Config::nodes`].
    pub fn index_of(&self, node: NodeId) -> usize {
        self.0.indices[node.index()]
    }

    pub fn node_at(&self, index: usize) -> NodeId {
        self.0.ids[index]
    }

    #[inline]
    pub fn class_of(&self, node: NodeId) -> ClassId {
        self.0.class_ids[node.index()]
    }

    /// What is free on the node while it is idle.
    #[inline]
    pub fn capacity(&self, node: NodeId) -> Amounts {
        self.class(node).capacity
    }

    /// The GPUs of all kinds in amounts of this node.
    #[inline]
    pub fn gpus_free(&self, node: NodeId, free: &Amounts) -> u32 {
        self.class(node)
            .gpu_lanes
            .iter()
            .fold(0, |sum, &lane| sum.saturating_add(uncounted(free.lanes[lane])))
    }

    /// With no `kind`, all kinds count.
    pub fn gres_free(&self, node: NodeId, free: &Amounts, name: &str, kind: Option<&str>) -> u64 {
        let counts = self
            .class(node)
            .pools_of(name, kind)
            .map(|pool| u64::from(uncounted(free.lanes[pool.lane])) * pool.grain());
        counts.fold(0, u64::saturating_add)
    }

    pub fn partition_id(&self, name: &str) -> Option<PartitionId> {
        let position = self.config().partitions.iter().position(|partition| *partition.name == *name)?;
        Some(PartitionId(position as u32))
    }

    pub fn partition(&self, partition: PartitionId) -> &PartitionConfig {
        &self.config().partitions[partition.index()]
    }

    pub fn partition_nodes(&self, partition: PartitionId) -> &NodeSet {
        &self.tables_of(partition).nodes
    }

    pub fn license_id(&self, name: &str) -> Option<LicenseId> {
        let position = self.config().licenses.iter().position(|license| *license.name == *name)?;
        Some(LicenseId(position as u32))
    }

    pub fn license_count(&self) -> usize {
        self.config().licenses.len()
    }

    pub fn license_total(&self, license: LicenseId) -> u32 {
        self.config().licenses[license.index()].count
    }

    /// What a job takes of one node. It is nothing where the node has left the configuration.
    pub fn amounts_of(
        &self,
        owner: Uid,
        partition: Option<PartitionId>,
        allocation: &Allocation,
        share: &NodeShare,
    ) -> Amounts {
        let Some(class) = self.node_id(&share.node).map(|node| self.class(node)) else {
            return Amounts::ZERO;
        };
        let mut cores = cores_of(&share.cpus, class.cpus_per_core);
        if allocation.sharing == Sharing::Exclusive {
            // The node may have grown since the job started.
            cores.insert_all(&class.usable);
        }
        let cpus = counted(cores.len() * class.cpus_per_core);
        let private = allocation.sharing != Sharing::Oversubscribe;
        let mut lanes = Lanes::default();
        for (zone, lane) in class.zones.iter().zip(&mut lanes).filter(|_| private) {
            *lane = counted(zone.intersection(&cores).len());
        }
        share.gres.iter().for_each(|gres| charge(class, gres, &mut lanes));
        if let Some(lane) = partition.and_then(|partition| class.quota(partition)?.lane) {
            lanes[lane] = cpus;
        }
        Amounts {
            cpus,
            shares: cpus,
            memory: if self.counts_memory(partition) { counted(share.memory.0) } else { 0 },
            private: private.into(),
            fences: self.fences_user(partition, allocation.sharing).into(),
            tenants: Tenants::one(owner),
            lanes,
        }
    }

    /// What a job gives up of its claim while it is suspended.
    pub fn cpu_part(&self, node: NodeId, claim: Amounts) -> Amounts {
        let mut part = Amounts { private: claim.private, lanes: claim.lanes, ..claim.all_cpus() };
        self.class(node).pools.iter().for_each(|pool| part.lanes[pool.lane] = 0);
        part
    }

    pub(super) fn counts_memory(&self, partition: Option<PartitionId>) -> bool {
        partition.and_then(|id| self.partition(id).select_memory).unwrap_or(self.config().select.memory)
    }

    /// Whether a job keeps other users off its nodes. One with whole nodes to itself has no need to.
    pub fn fences_user(&self, partition: Option<PartitionId>, sharing: Sharing) -> bool {
        let by_partition = partition.is_some_and(|id| self.partition(id).exclusive_user);
        sharing == Sharing::SameUser || (by_partition && sharing != Sharing::Exclusive)
    }

    #[inline]
    pub(super) fn class(&self, node: NodeId) -> &Class {
        self.class_by_id(self.class_of(node))
    }

    #[inline]
    pub(super) fn class_by_id(&self, class: ClassId) -> &Class {
        &self.0.classes[class.0 as usize]
    }

    pub(super) fn tables_of(&self, partition: PartitionId) -> &Partition {
        &self.0.partitions[partition.index()]
    }

    pub(super) fn nodes_with(&self, feature: &str) -> Option<&Region> {
        self.0.features.get(feature)
    }

    /// One copy of each set serves every shape that needs it. Unused ones go before the table grows.
    pub(super) fn share(&self, set: NodeSet) -> Arc<NodeSet> {
        let mut sets = self.0.shared_sets.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = sets.get(&set) {
            return Arc::clone(known);
        }
        if sets.len() == sets.capacity() {
            sets.retain(|set| Arc::strong_count(set) > 1);
            let kept = sets.len();
            sets.reserve(kept);
        }
        let set = Arc::new(set);
        sets.insert(Arc::clone(&set));
        set
    }
}

impl fmt::Debug for Machine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Machine({} nodes in {} classes)", self.node_count(), self.0.classes.len())
    }
}

/// Devices are charged to their own pools, and a bare count to the first pool of its kind.
fn charge(class: &Class, gres: &GresShare, lanes: &mut Lanes) {
    let mut unnamed = if gres.devices.is_empty() { gres.count } else { 0 };
    for pool in class.pools_of(&gres.name, None).filter(|pool| pool.consumed) {
        let count = if pool.kind == gres.kind { unnamed.min(pool.count) } else { 0 };
        unnamed -= count;
        lanes[pool.lane] +=
            counted(count / pool.grain() + u64::from(pool.devices.intersection(&gres.devices).len()));
    }
}

fn terms(config: &Config) -> Vec<Terms> {
    let mut terms = vec![Terms::default(); config.nodes.len()];
    for (partition, id) in config.partitions.iter().zip(0..) {
        for &index in &partition.nodes {
            if let OverSubscribe::Yes(depth) | OverSubscribe::Force(depth) = partition.oversubscribe {
                terms[index].depth = terms[index].depth.max(depth.into());
            }
            let quota = quota(partition, &config.nodes[index].hardware);
            terms[index].quotas.extend(quota.map(|cpus| (PartitionId(id), cpus)));
        }
    }
    terms
}

fn quota(partition: &PartitionConfig, hardware: &Hardware) -> Option<u32> {
    let by_socket = partition.max_cpus_per_socket.map(|cpus| cpus.saturating_mul(hardware.sockets));
    by_socket
        .into_iter()
        .chain(partition.max_cpus_per_node)
        .min()
        .filter(|&cpus| cpus < hardware.usable_cpus())
}

/// The class of each node in the order of `indices`, and the classes.
fn classify(config: &Config, indices: &[usize]) -> (Vec<ClassId>, Vec<Class>) {
    let terms = terms(config);
    let (mut classes, mut by_value, mut by_source) = (Vec::new(), HashMap::default(), HashMap::default());
    let class_of = |&index: &usize| {
        let (hardware, terms) = (&config.nodes[index].hardware, &terms[index]);
        *by_source.entry((Arc::as_ptr(hardware), terms)).or_insert_with(|| {
            *by_value.entry(Class::new(hardware, terms)).or_insert_with_key(|class| {
                classes.push(class.clone());
                ClassId(classes.len() as u32 - 1)
            })
        })
    };
    (indices.iter().map(class_of).collect(), classes)
}

fn regions_by<K: Ord>(nodes: impl Iterator<Item = (K, NodeId)>) -> impl Iterator<Item = (K, Region)> {
    let mut groups = BTreeMap::<K, Vec<NodeId>>::new();
    nodes.for_each(|(key, node)| groups.entry(key).or_default().push(node));
    groups.into_iter().map(|(key, nodes)| (key, Region::of(&nodes)))
}

fn features(config: &Config, ids: &[NodeId]) -> HashMap<Text, Region> {
    let nodes = config.nodes.iter().zip(ids);
    let pairs = nodes.flat_map(|(node, &id)| node.hardware.features.iter().map(move |feature| (feature, id)));
    regions_by(pairs).map(|(feature, nodes)| (feature.clone(), nodes)).collect()
}

fn partitions(config: &Config, ids: &[NodeId], class_ids: &[ClassId]) -> Vec<Partition> {
    let mut fabrics = HashMap::<*const Topology, Option<Arc<Fabric>>>::default();
    let tables = |partition: &PartitionConfig| {
        let nodes: Vec<NodeId> = partition.nodes.iter().map(|&index| ids[index]).collect();
        let weights = partition.nodes.iter().map(|&index| (config.nodes[index].hardware.weight, ids[index]));
        let topology = partition.topology.as_ref().map_or(&config.topology, |(_, own)| own);
        let fabric = fabrics.entry(Arc::as_ptr(topology));
        Partition {
            nodes: Arc::new(nodes.iter().copied().collect()),
            classes: regions_by(nodes.iter().map(|&node| (class_ids[node.index()], node))).collect(),
            tiers: regions_by(weights).map(|(_, tier)| tier).collect(),
            everything: Region::of(&nodes),
            fabric: fabric.or_insert_with(|| Fabric::new(topology, ids).map(Arc::new)).clone(),
        }
    };
    config.partitions.iter().map(tables).collect()
}
