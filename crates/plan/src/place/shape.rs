//! A request made ready for one partition.

use std::array;
use std::borrow::Cow;
use std::sync::Arc;

use muster_model::{GresBinding, MiB, NodeRange, Resources, Switches, Text, Uid};
use smallvec::SmallVec;

use super::amounts::Amounts;
use super::appetite::Appetite;
use super::ask::{Ask, node_names, too_many_totals};
use super::class::Class;
use super::constraint::Constraint;
use super::deal::hand;
use super::machine::{LicenseId, Machine, PartitionId};
use super::node_set::{NodeId, NodeSet};
use super::pick::{Goal, MEASURES, Measures, SLOTS};
use super::refusal::{self, INVALID_NODE, Unfit};
use super::search::{Placement, Wishes};

/// Any shape can run on its machine, once enough is free.
#[derive(Clone, Debug)]
pub struct Shape {
    pub(super) appetite: Appetite,
    /// Its totals are also the most that one node can usefully give.
    pub(super) goal: Goal,
    /// A node that gives less than this leaves more than the others could make up.
    pub(super) floor: Measures,
    pub(super) most_slots: u32,
    pub(super) scope: Scope,
    pub(super) preferred: Option<Box<Scope>>,
    /// In ascending order.
    pub(super) required: Box<[NodeId]>,
    /// Under the arbitrary distribution, the tasks of each required node.
    pub(super) required_slots: Box<[u32]>,
    pub(super) style: Style,
    pub(super) switches: Option<Switches>,
    pub(super) eligible: Arc<NodeSet>,
    pub(super) licenses: Box<[(LicenseId, u32)]>,
    pub(super) least: Amounts,
    pub(super) fewest_nodes: u32,
    /// The nodes and memory that it takes of the empty machine, at the least.
    pub(super) trial: (u32, MiB),
}

/// The nodes that a constraint allows, among those that could hold a part of the job.
#[derive(Clone, Debug, Default)]
pub(super) struct Scope {
    pub choices: SmallVec<[Arc<NodeSet>; 1]>,
    /// A measure, the nodes that add one to it, and its total.
    pub counts: Box<[(usize, Arc<NodeSet>, u32)]>,
}

/// How nodes are chosen and tasks are dealt to them.
#[derive(Clone, Copy, Debug)]
pub(super) struct Style {
    /// Whether the request says how many tasks there are, in all or on each node.
    pub counts_tasks: bool,
    /// Tasks are dealt evenly. Otherwise each node is filled before the next.
    pub even: bool,
    pub hand: u32,
    pub spread: bool,
    pub least_loaded: bool,
    pub contiguous: bool,
    pub segment: Option<u32>,
}

impl Shape {
    /// Refuses a request that could not run even if every configured node were up and idle.
    pub fn new(machine: &Machine, partition: PartitionId, resources: &Resources) -> Result<Self, Unfit> {
        let ask = Ask::read(resources)?;
        refusal::check_names(machine, partition, resources, &ask)?;
        let parse =
            |option, text: &Option<Text>| text.as_ref().map(|text| Constraint::parse(machine, option, text));
        let constraint = parse("--constraint", &resources.constraint).transpose()?;
        let prefer = parse("--prefer", &resources.prefer).transpose()?;
        let counted_nodes = constraint.as_ref().map_or(0, Constraint::counted_nodes);
        let goal = goal(machine, partition, resources, &ask, counted_nodes)?;
        let mut shape = Self::draft(machine, partition, resources, &ask, goal)?;
        let allowed = allowed_nodes(machine, partition, resources, &ask)?;
        let able = shape.survey(machine, resources, &ask, &allowed);
        shape.scope = Scope::new(machine, &able, constraint.as_ref(), &ask)?;
        let Some(trial) = shape.try_empty(machine, Wishes::of(Uid::ROOT)) else {
            return Err(refusal::explain(machine, &shape, resources, &ask, &allowed, constraint.as_ref()));
        };
        shape.note_trial(machine, &ask, &trial);
        if prefer.is_some() {
            shape.preferred = Some(Box::new(Scope::new(machine, &able, prefer.as_ref(), &ask)?));
        }
        shape.drop_vain_wishes(machine);
        Ok(shape)
    }

    /// The most of each measure that one node can usefully give.
    pub(super) fn ceiling(&self) -> Measures {
        let mut ceiling = self.goal.totals;
        ceiling[SLOTS] = self.most_slots;
        ceiling
    }

    /// The lone job-wide GRES of a request whose cores have to be near it.
    pub(super) fn bound_measure(&self) -> Option<usize> {
        let mut measures = self.appetite.gres.iter().filter_map(|need| need.measure);
        measures
            .next()
            .filter(|_| self.appetite.binding == Some(GresBinding::Enforce) && measures.next().is_none())
    }

    /// No idle node of the class could give more.
    pub(super) fn idle_offer(&self, class: &Class, least: &Measures) -> Option<Measures> {
        self.lenient().offer(class, &class.capacity, least, &self.ceiling(), Uid::ROOT)
    }

    /// For bounds, which must not depend on how many bound devices a node gets.
    pub(super) fn lenient(&self) -> Cow<'_, Appetite> {
        let varies = || self.appetite.gres.iter().any(|need| need.measure.is_some() || need.per_slot > 0);
        match self.appetite.binding {
            Some(GresBinding::Enforce) if varies() => {
                Cow::Owned(Appetite { binding: None, ..self.appetite.clone() })
            }
            _ => Cow::Borrowed(&self.appetite),
        }
    }

    /// The slots that every node has, whatever the others do.
    pub(super) fn slots_on_each(&self) -> u32 {
        if self.goal.totals[SLOTS] == 0 { self.most_slots } else { 1 }
    }

    fn draft(
        machine: &Machine,
        id: PartitionId,
        resources: &Resources,
        ask: &Ask,
        goal: Goal,
    ) -> Result<Self, Unfit> {
        let (select, appetite) = (machine.config().select, Appetite::new(machine, id, resources, ask));
        let mut required = Vec::new();
        for (name, slots) in ask.listed.iter().filter(|_| ask.requires_listed()) {
            required.push((node_id(machine, "--nodelist", name)?, *slots));
        }
        required.sort_unstable();
        let packs = resources.distribution.pack.unwrap_or(select.pack_nodes);
        let style = Style {
            counts_tasks: ask.slots.or(ask.slots_per_node).is_some(),
            even: resources.spread || appetite.overcommit || (appetite.is_whole() && !packs),
            hand: hand(resources.distribution.nodes),
            spread: resources.spread,
            least_loaded: select.least_loaded || machine.partition(id).least_loaded,
            contiguous: resources.contiguous,
            segment: resources.segment.filter(|&size| size < goal.max),
        };
        Ok(Self {
            appetite,
            goal,
            floor: Measures::default(),
            most_slots: [ask.slots, ask.slots_per_node].into_iter().flatten().min().unwrap_or(1),
            scope: Scope::default(),
            preferred: None,
            required: required.iter().map(|&(node, _)| node).collect(),
            required_slots: required.iter().filter_map(|&(_, slots)| slots).collect(),
            style,
            switches: resources.switches.filter(|switches| (1..goal.max).contains(&switches.count)),
            eligible: Arc::clone(&machine.tables_of(id).nodes),
            licenses: refusal::check_licenses(machine, &resources.licenses)?.into(),
            least: Amounts::ZERO,
            fewest_nodes: goal.min,
            trial: (0, MiB(0)),
        })
    }

    /// Finds what idle nodes could give, sets the bounds that follow, and returns the nodes that are of use.
    fn survey(
        &mut self,
        machine: &Machine,
        resources: &Resources,
        ask: &Ask,
        allowed: &Arc<NodeSet>,
    ) -> Arc<NodeSet> {
        let all = &machine.tables_of(self.partition()).classes;
        let mut classes: SmallVec<[_; 8]> =
            all.iter().map(|(id, nodes)| (machine.class_by_id(*id), nodes)).collect();
        self.floor[SLOTS] = self.slots_on_each();
        if let Some((measure, need)) = ask.on_every_node() {
            let most =
                classes.iter().map(|(class, _)| class.gres_count(&need.name, need.kind.as_deref())).max();
            self.raise_floor(measure, most.unwrap_or(0).min(need.per_job) as u32);
        }
        classes.retain(|(class, _)| refusal::lack(&self.lenient(), class, resources, &self.floor).is_none());
        let offers = classes.iter().filter_map(|(class, _)| self.idle_offer(class, &self.floor));
        let most = offers.fold([0; MEASURES], |most, offer| array::from_fn(|at| offer[at].max(most[at])));
        self.raise_floor(SLOTS, most[SLOTS]);
        let fewest = self.goal.totals.iter().zip(most).map(|(total, most)| total.div_ceil(most.max(1)));
        self.fewest_nodes = fewest.fold(self.goal.min, u32::max);

        let claim = |class: &Class| self.lenient().claim(class, &class.capacity, &self.floor, Uid::ROOT);
        classes.retain(|(class, _)| claim(class).is_some());
        let least =
            classes.iter().filter_map(|(class, _)| claim(class)).reduce(Amounts::min).unwrap_or_default();
        // Other lanes depend on which devices are free, and fences on who asks.
        self.least = Amounts {
            cpus: least.cpus,
            shares: least.shares,
            memory: least.memory,
            private: least.private,
            ..Amounts::ZERO
        };
        if classes.len() == all.len() {
            return Arc::clone(allowed);
        }
        let mut able = NodeSet::default();
        classes.iter().for_each(|(_, nodes)| able.insert_region(nodes));
        able.retain_all(allowed);
        machine.share(able)
    }

    /// `most` is all that any node gives.
    fn raise_floor(&mut self, measure: usize, most: u32) {
        let left = self.goal.totals[measure].saturating_sub(most.saturating_mul(self.goal.max - 1));
        let left = if self.bound_measure().is_some() { 0 } else { left };
        self.floor[measure] = self.floor[measure].max(left.min(most)).max(1);
    }

    fn try_empty(&self, machine: &Machine, wishes: Wishes) -> Option<Placement> {
        let goal = Goal { want: self.goal.min, ..self.goal };
        self.search(machine, machine.all(), &mut |node| machine.capacity(node), wishes, goal)
    }

    fn note_trial(&mut self, machine: &Machine, ask: &Ask, trial: &Placement) {
        let nodes = trial.nodes.len() as u32;
        self.trial = (nodes, trial.nodes.iter().map(|claim| claim.amounts.memory()).sum());
        let fabric = machine.tables_of(self.partition()).fabric.as_deref();
        // A job that leaves its node count open must not escape its block by taking more nodes.
        if let Some(sizes) =
            fabric.and_then(|fabric| fabric.block_sizes.as_ref()).filter(|_| ask.nodes.is_none())
        {
            let size =
                sizes.iter().copied().find(|&size| size >= nodes).filter(|_| self.style.segment.is_none());
            self.goal = size.and_then(|size| self.goal.within(1, size)).unwrap_or(self.goal);
        }
        if fabric.is_none() {
            self.switches = None;
        }
    }

    /// Nobody should wait for a wish that cannot come true.
    fn drop_vain_wishes(&mut self, machine: &Machine) {
        let none = Wishes::of(Uid::ROOT);
        if self.has_prefer() && self.try_empty(machine, Wishes { prefer: true, ..none }).is_none() {
            self.preferred = None;
        }
        if self.switches.is_some() && self.try_empty(machine, Wishes { switches: true, ..none }).is_none() {
            self.switches = None;
        }
        self.eligible = match (&self.scope.choices[..], &self.preferred) {
            ([only], None) => Arc::clone(only),
            (choices, preferred) => {
                let mut union = NodeSet::default();
                let preferred = preferred.iter().flat_map(|scope| &scope.choices);
                choices.iter().chain(preferred).for_each(|choice| union.insert_all(choice));
                machine.share(union)
            }
        };
    }
}

impl Scope {
    fn new(
        machine: &Machine,
        able: &Arc<NodeSet>,
        constraint: Option<&Constraint>,
        ask: &Ask,
    ) -> Result<Self, Unfit> {
        let Some(Constraint { choices, counts }) = constraint else {
            return Ok(Self { choices: [Arc::clone(able)].into(), counts: Box::default() });
        };
        let first = SLOTS + 1 + ask.job_wide().count();
        if first + counts.len() > MEASURES {
            return Err(too_many_totals());
        }
        Ok(Self {
            choices: choices.iter().map(|choice| machine.share(choice.intersection(able))).collect(),
            counts: counts
                .iter()
                .zip(first..)
                .map(|(of, at)| (at, machine.share(of.nodes.clone()), of.count))
                .collect(),
        })
    }
}

/// `counted_nodes` is the sum of the counts in its constraint.
fn goal(
    machine: &Machine,
    id: PartitionId,
    resources: &Resources,
    ask: &Ask,
    counted_nodes: u32,
) -> Result<Goal, Unfit> {
    let (partition, totals) = (machine.partition(id), ask.totals());
    let listed = if ask.requires_listed() { ask.listed.len() as u32 } else { ask.most_nodes() };
    let fewest = if resources.under_min_nodes { 0 } else { partition.min_nodes };
    let most = partition.max_nodes.filter(|_| !resources.over_max_nodes);
    let min = ask.nodes.map_or(1, |nodes| nodes.min).max(fewest);
    // A list to choose from sets the count only where nothing else does.
    let min = if ask.requires_listed() || ask.nodes.is_none() { min.max(listed) } else { min };
    let min = if ask.nodes.is_none() { min.max(ask.most_nodes().min(counted_nodes)) } else { min };
    let open = ask.nodes.is_some() || totals != Measures::default();
    let max = if open { ask.most_nodes() } else { min };
    refusal::check_node_counts(partition, most, NodeRange { min, max })?;
    let max = max.min(most.unwrap_or(u32::MAX)).min(partition.nodes.len() as u32);
    let greedy = resources.spread || (ask.nodes.is_some() && !resources.use_min_nodes);
    Ok(Goal { min, want: if greedy { max } else { min }, max, totals })
}

/// The partition's nodes, as far as `-w` and `-x` leave them.
fn allowed_nodes(
    machine: &Machine,
    id: PartitionId,
    resources: &Resources,
    ask: &Ask,
) -> Result<Arc<NodeSet>, Unfit> {
    let (all, excluded) =
        (&machine.tables_of(id).nodes, node_names("--exclude", resources.excluded_nodes.as_ref())?);
    if excluded.is_empty() && ask.requires_listed() {
        return Ok(Arc::clone(all));
    }
    let listed = ask.listed.iter().map(|(name, _)| node_id(machine, "--nodelist", name));
    let listed = listed.collect::<Result<NodeSet, _>>()?;
    let excluded =
        excluded.iter().map(|name| node_id(machine, "--exclude", name)).collect::<Result<NodeSet, _>>()?;
    if let Some(node) = listed.intersection(&excluded).iter().next() {
        let detail = format!("{} is in both --nodelist and --exclude", machine.node_name(node));
        return Err(Unfit::new(INVALID_NODE, detail));
    }
    Ok(machine.share(if ask.requires_listed() {
        all.difference(&excluded)
    } else {
        listed.intersection(all)
    }))
}

fn node_id(machine: &Machine, option: &str, name: &str) -> Result<NodeId, Unfit> {
    machine
        .node_id(name)
        .ok_or_else(|| Unfit::new(INVALID_NODE, format!("{option} names {name:?}, which is not a node")))
}
