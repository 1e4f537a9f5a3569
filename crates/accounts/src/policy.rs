//! The book and the configuration, with what is costly to work out from them.

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};

use muster_config::{Config, NodeConfig, PartitionConfig};
use muster_model::{Text, Tres, TresCounts};

use crate::{AssociationKey, Book, NORMAL};

pub struct Policy {
    pub book: Book,
    pub config: Arc<Config>,
    /// Whether any limit is set and enforced. If none is, no job needs counting.
    pub is_limited: bool,
    /// The QOS besides `normal` that some association has been given.
    granted: BTreeSet<Text>,
    capacities: Arc<OnceLock<Capacities>>,
}

struct Capacities {
    cluster: TresCounts,
    partitions: Vec<TresCounts>,
}

impl Policy {
    pub fn new(book: Book, config: Arc<Config>) -> Self {
        let limits =
            book.associations.values().map(|it| &it.limits).chain(book.qos.values().map(|it| &it.limits));
        let is_limited = config.accounting.enforces_limits() && limits.into_iter().any(|it| !it.is_empty());
        let lists = book.associations.values().map(|association| &association.qos);
        let granted = lists.flat_map(|list| list.own.iter().flatten().chain(&list.added));
        let granted = granted.filter(|name| name.as_str() != NORMAL).cloned().collect();
        Self { book, config, is_limited, granted, capacities: Arc::default() }
    }

    pub fn with_book(&self, book: Book) -> Self {
        Self { capacities: self.capacities.clone(), ..Self::new(book, self.config.clone()) }
    }

    /// All that the cluster has or, by its index, one partition.
    pub fn capacity(&self, partition: Option<usize>) -> &TresCounts {
        let all = self.capacities.get_or_init(|| Capacities {
            cluster: self.total(self.config.nodes.iter()),
            partitions: self.config.partitions.iter().map(|it| self.total_of(it)).collect(),
        });
        partition.and_then(|index| all.partitions.get(index)).unwrap_or(&all.cluster)
    }

    /// Every resource that the cluster has, with Slurm's number for it.
    pub fn resources(&self) -> Vec<(Tres, u32)> {
        let all = self.capacity(None).iter().map(|(tres, _)| tres.clone());
        let others = all.filter(|tres| matches!(tres, Tres::Gres(_) | Tres::License(_))).zip(1001..);
        [(Tres::Cpu, 1), (Tres::Memory, 2), (Tres::Node, 4), (Tres::Billing, 5)]
            .into_iter()
            .chain(others)
            .collect()
    }

    /// What a second of holding `counts` costs. `None` is the number of CPUs.
    pub fn billing(&self, partition: &PartitionConfig, counts: &TresCounts) -> Option<f64> {
        let (mut of_nodes, mut global) = (0.0, 0.0);
        for (tres, weight) in &partition.billing_weights.as_ref()?.each {
            let cost = weight.0 * counts.get(tres) as f64;
            match tres {
                Tres::Billing => {}
                Tres::License(_) => global += cost,
                _ if self.config.priority.flags.max_tres => of_nodes = cost.max(of_nodes),
                _ => of_nodes += cost,
            }
        }
        Some((of_nodes + global).max(0.0))
    }

    pub fn billed(&self, partition: &PartitionConfig, counts: TresCounts) -> TresCounts {
        let billing = self.billing(partition, &counts).unwrap_or(counts.get(&Tres::Cpu) as f64);
        counts.billed(billing)
    }

    /// Where the site has not said, the lists that somebody wrote hold, and a QOS on none is open to all.
    pub fn may_use_qos(&self, association: &AssociationKey, qos: &Text) -> bool {
        let is_listed = || self.book.allowed_qos(association).contains(qos);
        let is_narrowed = || {
            self.book.lineage(association).any(|(_, it)| {
                let is_default = |own: &BTreeSet<Text>| it.id == 1 && own.len() == 1 && own.contains(NORMAL);
                it.qos.removed.contains(qos) || it.qos.own.as_ref().is_some_and(|own| !is_default(own))
            })
        };
        match self.config.accounting.enforce {
            Some(enforce) => !enforce.qos || is_listed(),
            None => (!self.granted.contains(qos) && !is_narrowed()) || is_listed(),
        }
    }

    fn total_of(&self, partition: &PartitionConfig) -> TresCounts {
        self.billed(partition, self.total(partition.nodes.iter().map(|&index| &self.config.nodes[index])))
    }

    fn total<'a>(&self, nodes: impl Iterator<Item = &'a NodeConfig>) -> TresCounts {
        let nodes: Vec<_> = nodes.map(|node| &node.hardware).collect();
        let mut total = TresCounts::default();
        for equal in nodes.chunk_by(|one, other| Arc::ptr_eq(one, other)) {
            let (hardware, count) = (equal[0], equal.len() as u64);
            total.add(Tres::Cpu, u64::from(hardware.cpus) * count);
            total.add(Tres::Memory, hardware.real_memory.0.saturating_mul(count));
            total.add(Tres::Node, count);
            for gres in &hardware.gres {
                total.add_gres(&gres.name, gres.kind.as_deref(), gres.count.saturating_mul(count));
            }
        }
        total.add_licenses(&self.config.licenses);
        total
    }
}
