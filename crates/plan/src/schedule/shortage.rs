//! What a job lacks right now, and by how much.

use muster_model::{GresShare, MiB, Text};

use super::ask::Ask;
use super::situation::Situation;
use crate::place::{Amounts, NodeId, NodeSet};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shortage {
    pub resource: Resource,
    /// It is what each node must have, against the most on any that does not fit. Otherwise both are totals.
    pub per_node: bool,
    pub needed: u64,
    pub free: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Resource {
    Cpus,
    /// In MiB.
    Memory,
    /// Such as `gpu` or `gpu:a100`.
    Gres(Text),
    License(Text),
    /// Nodes that have enough of everything at once.
    Nodes,
    IdleNodes,
    /// Enough is free, but not on nodes that go together as the job asks. The figures count nodes.
    Layout,
}

/// What is free on the nodes that could serve.
struct Survey<'a> {
    situation: &'a Situation,
    ask: &'a Ask<'a>,
    nodes: NodeSet,
}

fn short(resource: Resource, per_node: bool, needed: u64, free: u64) -> Option<Shortage> {
    (free < needed).then_some(Shortage { resource, per_node, needed, free })
}

pub fn shortages(situation: &Situation, ask: &Ask) -> Vec<Shortage> {
    let licenses = ask.shape.resources().licenses.iter().filter_map(|license| {
        let free = situation.licenses_free(situation.machine.license_id(&license.name)?);
        short(Resource::License(license.name.clone()), false, license.count.into(), free.max(0) as u64)
    });
    licenses.chain(Survey { situation, ask, nodes: situation.usable_for(ask) }.shortages()).collect()
}

impl Survey<'_> {
    /// The plainest way to say why the job does not fit, if it does not.
    fn shortages(&self) -> Vec<Shortage> {
        let Situation { machine, ledger, .. } = self.situation;
        if self.ask.place(machine, &self.nodes, |node| ledger.free(node)).is_some() {
            return Vec::new();
        }
        let (shape, fitting) = (self.ask.shape, self.fitting().count() as u64);
        let needed = shape.min_nodes().into();
        let kind = if shape.whole_nodes() { Resource::IdleNodes } else { Resource::Nodes };
        let each = if shape.whole_nodes() || fitting >= needed { Vec::new() } else { self.on_each() };
        if fitting == 0 && !each.is_empty() {
            return each;
        }
        let layout = Shortage { resource: Resource::Layout, per_node: false, needed, free: fitting };
        let in_all = short(kind, false, needed, fitting).or_else(|| self.in_all());
        [in_all.unwrap_or(layout)].into_iter().chain(each).collect()
    }

    fn free(&self) -> impl Iterator<Item = (NodeId, Amounts)> {
        self.nodes.iter().map(|node| (node, self.situation.ledger.free(node)))
    }

    fn fits(&self, (node, free): &(NodeId, Amounts)) -> bool {
        self.ask.shape.fits_on(&self.situation.machine, *node, free, self.ask.owner)
    }

    fn fitting(&self) -> impl Iterator<Item = (NodeId, Amounts)> {
        self.free().filter(|node| self.fits(node))
    }

    fn cpus(&self, free: &Amounts) -> u64 {
        if self.ask.shape.oversubscribes() { free.quantities()[0].into() } else { free.cpus().into() }
    }

    /// What every node lacks that does not fit.
    fn on_each(&self) -> Vec<Shortage> {
        let (machine, least) = (&self.situation.machine, self.ask.shape.least());
        let others: Vec<_> = self.free().filter(|node| !self.fits(node)).collect();
        let lack = |resource, needed, of: &dyn Fn(NodeId, &Amounts) -> u64| {
            short(resource, true, needed, others.iter().map(|(node, free)| of(*node, free)).max()?)
        };
        let cpus = lack(Resource::Cpus, least.cpus().into(), &|_, free| self.cpus(free));
        let memory = lack(Resource::Memory, least.memory().0, &|_, free| free.memory().0);
        let gres = self.ask.shape.gres_on_each().filter_map(|(name, kind, count)| {
            lack(gres(name, kind), count, &|node, free| {
                machine.gres_free(node, free, name, kind.map(Text::as_str))
            })
        });
        cpus.into_iter().chain(memory).chain(gres).collect()
    }

    /// The first total that the nodes which fit do not reach.
    fn in_all(&self) -> Option<Shortage> {
        let (machine, totals) = (&self.situation.machine, self.ask.shape.request_totals());
        let lack = |resource, needed, of: &dyn Fn(NodeId, &Amounts) -> u64| {
            short(
                resource,
                false,
                needed,
                self.fitting().map(|(node, free)| of(node, &free)).fold(0, u64::saturating_add),
            )
        };
        let cpus = lack(Resource::Cpus, self.ask.shape.min_cpus().into(), &|_, free| self.cpus(free));
        let devices = totals.gres.iter().filter_map(|GresShare { name, kind, count, .. }| {
            lack(gres(name, kind.as_ref()), *count, &|node, free| {
                machine.gres_free(node, free, name, kind.as_deref())
            })
        });
        let counted = self.ask.shape.least().memory() > MiB(0);
        let memory = lack(Resource::Memory, totals.memory.0, &|_, free| free.memory().0).filter(|_| counted);
        cpus.into_iter().chain(devices).chain(memory).next()
    }
}

fn gres(name: &Text, kind: Option<&Text>) -> Resource {
    Resource::Gres(kind.map_or_else(|| name.clone(), |kind| format!("{name}:{kind}").into()))
}
