//! What a job lacks right now, and by how much.

use muster_model::Text;

use super::ask::Ask;
use super::situation::Situation;
use crate::place::{Amounts, NodeId, NodeSet};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shortage {
    pub resource: Resource,
    /// It is what each node must have, against the most that any has. Otherwise both figures are totals.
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
        let each = if shape.whole_nodes() || self.nodes.is_empty() { Vec::new() } else { self.on_each() };
        let in_all = || short(kind, false, needed, fitting).or_else(|| self.in_all());
        let layout = Shortage { resource: Resource::Layout, per_node: false, needed, free: fitting };
        if each.is_empty() { vec![in_all().unwrap_or(layout)] } else { each }
    }

    fn free(&self) -> impl Iterator<Item = (NodeId, Amounts)> {
        self.nodes.iter().map(|node| (node, self.situation.ledger.free(node)))
    }

    fn fitting(&self) -> impl Iterator<Item = (NodeId, Amounts)> {
        self.free().filter(|(node, free)| {
            self.ask.shape.fits_on(&self.situation.machine, *node, free, self.ask.owner)
        })
    }

    fn cpus(&self, free: &Amounts) -> u64 {
        if self.ask.shape.oversubscribes() { free.quantities()[0].into() } else { free.cpus().into() }
    }

    fn on_each(&self) -> Vec<Shortage> {
        let least = self.ask.shape.least();
        let most = |of: &dyn Fn(NodeId, &Amounts) -> u64| {
            self.free().map(|(node, free)| of(node, &free)).max().unwrap_or(0)
        };
        let cpus = short(Resource::Cpus, true, least.cpus().into(), most(&|_, free| self.cpus(free)));
        let memory = short(Resource::Memory, true, least.memory().0, most(&|_, free| free.memory().0));
        cpus.into_iter().chain(memory).collect()
    }

    fn in_all(&self) -> Option<Shortage> {
        let cpus = self.fitting().map(|(_, free)| self.cpus(&free)).sum();
        short(Resource::Cpus, false, self.ask.shape.min_cpus().into(), cpus)
    }
}
