//! Laying a step out inside its job's allocation.

use foldhash::{HashMap, HashSet};
use muster_config::SelectUnit;
use muster_model::{
    Allocation, GresScope, NodeOrder, NodeShare, Resources, Sharing, StepFit, StepLayout, StepShare, Text,
};

use super::appetite::{CpuNeed, tasks_per_core};
use super::ask::{Ask, GresNeed, node_names};
use super::constraint::Constraint;
use super::deal::{fill, hand, level, ranks, sum};
use super::machine::Machine;
use super::node_set::NodeSet;
use super::pick::{Chosen, Goal, Measures, Offer, SLOTS};
use super::refusal::{
    INVALID_GRES, INVALID_NODE_COUNT, NO_MEMORY, TOO_MANY_CPUS, UNAVAILABLE, Unfit, so_many,
};
use super::search::adjust;
use super::step_room::{Room, Short, StepNeed};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum StepUnfit {
    /// It will fit once other steps have ended.
    #[error("Requested nodes are busy")]
    Busy,
    #[error(transparent)]
    Never(#[from] Unfit),
}

/// How many tasks a node runs where no total is set.
#[derive(Clone, Copy)]
enum EachNode {
    Exactly(u32),
    AsTheJob,
    AllThatFit,
}

/// A position in the allocation, with its tasks under the arbitrary distribution.
type Candidate = (usize, Option<u32>);

struct Planner<'a> {
    machine: &'a Machine,
    allocation: &'a Allocation,
    ask: &'a Ask,
    need: StepNeed<'a>,
    each: EachNode,
    /// Required ones first.
    order: Vec<Candidate>,
    required: usize,
    goal: Goal,
}

/// What `step` leaves unset comes from `job`. `busy` are the job's running steps.
pub fn lay_out_step(
    machine: &Machine,
    job: &Resources,
    allocation: &Allocation,
    step: &Resources,
    fit: StepFit,
    busy: &[&StepLayout],
) -> Result<StepLayout, StepUnfit> {
    let own = if step == job { &Resources::default() } else { step };
    let step = inherit(job, allocation, own, fit);
    let ask = Ask::read(&step)?;
    let (order, required) = node_order(machine, allocation, &step, &ask, fit)?;
    let planner = Planner {
        machine,
        allocation,
        need: need(machine, job, allocation, own, &step, &ask, fit),
        each: each_node(machine, job, allocation, &step, &ask, fit),
        goal: goal(&ask, order.len() as u32, required as u32, fit)?,
        ask: &ask,
        order,
        required,
    };
    let exclusive = !fit.overlap && !fit.external_launcher;
    let busy = if exclusive { busy } else { &[] };
    let rooms = planner.rooms(busy);
    match planner.choose(&rooms) {
        Some(chosen) => Ok(planner.lay_out(&rooms, chosen, &step, exclusive)),
        None if !busy.is_empty() && planner.choose(&planner.rooms(&[])).is_some() => Err(StepUnfit::Busy),
        None => Err(planner.explain().into()),
    }
}

fn inherit(job: &Resources, allocation: &Allocation, own: &Resources, fit: StepFit) -> Resources {
    if fit.external_launcher {
        let Resources { nodes, required_nodes, excluded_nodes, .. } = own.clone();
        return Resources { nodes, required_nodes, excluded_nodes, ..Resources::default() };
    }
    let mut step = own.clone();
    step.cpus_per_task = own.cpus_per_task.or(job.cpus_per_task.filter(|_| own.cpus_per_gpu.is_none()));
    step.threads_per_core = own.threads_per_core.or(job.threads_per_core);
    step.tasks_per_core = own.tasks_per_core.or(job.tasks_per_core);
    step.overcommit |= job.overcommit;
    step.distribution.pack = own.distribution.pack.or(job.distribution.pack);
    if own.gres.is_empty() && own.tasks_per_gpu.is_none() {
        step.gres = job.gres.iter().filter(|gres| gres.per == GresScope::Task).cloned().collect();
    }
    let own_counts = Ask::read(own).is_ok_and(|ask| ask.slots.or(ask.slots_per_node).is_some());
    if own.distribution.nodes.is_none() {
        step.distribution.nodes = job.distribution.nodes.filter(|&order| order != NodeOrder::Arbitrary);
    }
    let arbitrary = own.distribution.nodes.or(job.distribution.nodes) == Some(NodeOrder::Arbitrary);
    // The job's list is of no use once it has lost a node.
    let as_the_job = || {
        !own_counts
            && own.nodes.is_none()
            && Ask::read(job).is_ok_and(|ask| ask.slots == Some(allocation.tasks()))
    };
    if arbitrary && own.required_nodes.is_none() && (as_the_job() || own.distribution.nodes.is_some()) {
        step.distribution.nodes = Some(NodeOrder::Arbitrary);
        step.required_nodes = job.required_nodes.clone();
    }
    if !own_counts && job.tasks.is_some() {
        step.tasks = Some(allocation.tasks().max(1));
    }
    step
}

fn need<'a>(
    machine: &Machine,
    job: &Resources,
    allocation: &Allocation,
    own: &Resources,
    step: &Resources,
    ask: &'a Ask,
    fit: StepFit,
) -> StepNeed<'a> {
    let exact = !fit.external_launcher && (fit.exact || step.cpus_per_task.or(step.cpus_per_gpu).is_some());
    let counted = |name: &Text| ask.gres.iter().any(|need| need.name == *name);
    let asked = |name: &Text| job.gres.iter().any(|gres| gres.name == *name) || job.tasks_per_gpu.is_some();
    let held = allocation.nodes.iter().flat_map(|share| &share.gres).map(|gres| &gres.name);
    let inherits = own.gres.is_empty() || fit.external_launcher;
    let whole: HashSet<&Text> =
        held.filter(|name| inherits && !counted(name) && (!fit.exact || asked(name))).collect();
    StepNeed {
        cpu: CpuNeed {
            per_task: step.cpus_per_task.unwrap_or(1),
            per_gpu: step.cpus_per_gpu.unwrap_or(0),
            threads_per_core: step.threads_per_core,
            tasks_per_core: tasks_per_core(machine, step),
        },
        bundle: ask.bundle,
        exact,
        overcommit: step.overcommit,
        memory: step.memory,
        inherited_memory: allocation.memory,
        gres: &ask.gres,
        whole_gres: whole.into_iter().cloned().collect(),
    }
}

/// With no count of tasks anywhere, a node runs one, unless `-c` divides a whole node.
fn each_node(
    machine: &Machine,
    job: &Resources,
    allocation: &Allocation,
    step: &Resources,
    ask: &Ask,
    fit: StepFit,
) -> EachNode {
    let whole = [allocation.sharing, job.sharing].contains(&Sharing::Exclusive)
        || machine.config().select.unit == SelectUnit::Linear;
    let job_counts = || Ask::read(job).is_ok_and(|ask| ask.slots.or(ask.slots_per_node).is_some());
    match ask.slots_per_node {
        _ if fit.external_launcher => EachNode::Exactly(1),
        Some(slots) => EachNode::Exactly(slots),
        None if ask.bundle > 1 => EachNode::AllThatFit,
        None if job_counts() => EachNode::AsTheJob,
        None if !whole || step.cpus_per_task.is_none() || step.overcommit => EachNode::Exactly(1),
        None if step.cpus_per_task == job.cpus_per_task => EachNode::AsTheJob,
        None => EachNode::AllThatFit,
    }
}

/// The job's nodes that the step may use, and how many of the first it has to.
fn node_order(
    machine: &Machine,
    allocation: &Allocation,
    step: &Resources,
    ask: &Ask,
    fit: StepFit,
) -> Result<(Vec<Candidate>, usize), Unfit> {
    let (count, first) = (allocation.nodes.len(), fit.relative.unwrap_or(0) as usize);
    if first >= count {
        let detail = format!("--relative={first} lies past the job's {}", so_many(count as u64, "node"));
        return Err(Unfit::new(INVALID_NODE_COUNT, detail));
    }
    let mut skipped: HashSet<Text> =
        node_names("--exclude", step.excluded_nodes.as_ref())?.into_iter().collect();
    let constraint =
        step.constraint.as_ref().map(|text| Constraint::parse(machine, "--constraint", text)).transpose()?;
    let suits = |share: &NodeShare| {
        let has = |choices: &[_]| {
            machine
                .node_id(&share.node)
                .is_some_and(|node| choices.iter().any(|choice: &NodeSet| choice.contains(node)))
        };
        constraint.as_ref().is_none_or(|constraint| has(&constraint.choices))
    };
    let mut order = Vec::new();
    if !ask.listed.is_empty() {
        let positions: HashMap<&str, usize> = allocation.node_names().zip(0..).collect();
        for (name, tasks) in &ask.listed {
            let at = positions
                .get(name.as_str())
                .filter(|&&at| skipped.insert(name.clone()) && suits(&allocation.nodes[at]));
            let absent = || {
                Unfit::new(
                    UNAVAILABLE,
                    format!("{name} is in --nodelist, and not among the job's nodes that the step may use"),
                )
            };
            order.push((*at.ok_or_else(absent)?, *tasks));
        }
    }
    if !ask.requires_listed() {
        return Ok((order, 0));
    }
    let open = |&at: &usize| !skipped.contains(&allocation.nodes[at].node) && suits(&allocation.nodes[at]);
    order.extend((first..count).chain(0..first).filter(open).map(|at| (at, None)));
    Ok((order, ask.listed.len()))
}

/// A step spreads over all the nodes it can. One with a count of tasks makes do with fewer while others are busy.
fn goal(ask: &Ask, nodes: u32, required: u32, fit: StepFit) -> Result<Goal, Unfit> {
    let max = ask.most_nodes().min(nodes);
    let from_relative = max.min(nodes.saturating_sub(fit.relative.unwrap_or(0))).max(1);
    let max = if ask.nodes.is_some() { max } else { from_relative.max(required) };
    let min = ask.nodes.map_or(if ask.slots.is_some() { 1 } else { max }, |range| range.min).max(required);
    if min > nodes {
        let detail =
            format!("the step asks for {}, and the job has {nodes} that it may use", so_many(min, "node"));
        return Err(Unfit::new(INVALID_NODE_COUNT, detail));
    }
    Ok(Goal { min, want: max, max, totals: ask.totals() })
}

impl<'a> Planner<'a> {
    fn rooms(&self, busy: &[&StepLayout]) -> Vec<Room<'a>> {
        let class =
            |share: &NodeShare| self.machine.node_id(&share.node).map(|node| self.machine.class(node));
        let mut rooms: Vec<Room> =
            self.allocation.nodes.iter().map(|share| Room::new(share, class(share))).collect();
        if !busy.is_empty() {
            let positions: HashMap<&str, usize> = self.allocation.node_names().zip(0..).collect();
            for used in busy.iter().filter(|step| step.exclusive).flat_map(|step| &step.nodes) {
                positions
                    .get(used.share.node.as_str())
                    .into_iter()
                    .for_each(|&at| rooms[at].subtract(&used.share));
            }
        }
        rooms
    }

    /// The least and the most that the node at `position` may be given.
    fn bounds(&self, position: usize, listed: Option<u32>) -> (Measures, Measures) {
        let (mut least, mut most) = (Measures::default(), self.goal.totals);
        if let Some((measure, _)) = self.ask.on_every_node() {
            least[measure] = 1;
        }
        (least[SLOTS], most[SLOTS]) = match (listed, self.ask.slots, self.each) {
            (Some(slots), ..) | (None, None, EachNode::Exactly(slots)) => (slots, slots),
            (None, Some(total), _) => (1, total.min(self.ask.slots_per_node.unwrap_or(total))),
            (None, None, EachNode::AsTheJob) => [self.allocation.nodes[position].tasks.max(1); 2].into(),
            (None, None, EachNode::AllThatFit) => self.all_that_fit(position),
        };
        (least, most)
    }

    /// It is worked out as if no other step ran, or the number of tasks would depend on timing.
    fn all_that_fit(&self, position: usize) -> (u32, u32) {
        let share = &self.allocation.nodes[position];
        let room = Room::new(share, self.machine.node_id(&share.node).map(|node| self.machine.class(node)));
        let (mut least, mut most) = (Measures::default(), Measures::default());
        (least[SLOTS], most[SLOTS]) = (1, u32::MAX);
        [room.offer(&self.need, &least, &most).map_or(1, |offer| offer[SLOTS]); 2].into()
    }

    fn offers(&self, rooms: &[Room]) -> impl Iterator<Item = Option<Offer<usize>>> {
        self.order.iter().enumerate().map(move |(rank, &(at, listed))| {
            let (least, most) = self.bounds(at, listed);
            Some(Offer {
                from: at,
                gives: rooms[at].offer(&self.need, &least, &most)?,
                required: rank < self.required,
            })
        })
    }

    fn choose(&self, rooms: &[Room]) -> Option<Chosen<usize>> {
        let mut offers = self.offers(rooms);
        let required: Vec<_> = offers.by_ref().take(self.required).collect::<Option<_>>()?;
        self.goal.pick(required.into_iter().chain(offers.flatten()))
    }

    fn lay_out(
        &self,
        rooms: &[Room],
        mut chosen: Chosen<usize>,
        step: &Resources,
        exclusive: bool,
    ) -> StepLayout {
        chosen.sort_unstable_by_key(|offer| offer.from);
        self.divide(&mut chosen, step);
        let shares: Vec<NodeShare> =
            chosen.iter().map(|offer| rooms[offer.from].take(&self.need, &offer.gives)).collect();
        let counts: Vec<u32> = shares.iter().map(|share| share.tasks).collect();
        let ranks = match step.distribution.nodes {
            None | Some(NodeOrder::Block) => ranks(u32::MAX, &counts),
            Some(NodeOrder::Arbitrary) => listed_ranks(step, &shares),
            order => ranks(hand(order), &counts),
        };
        let nodes = shares.into_iter().zip(ranks).map(|(share, ranks)| StepShare { share, ranks }).collect();
        StepLayout { nodes, cpus_per_task: self.need.cpu.per_task, exclusive }
    }

    /// Tasks stay within the job's own counts if they can, so that a step with all its tasks has its layout.
    fn divide(&self, chosen: &mut Chosen<usize>, step: &Resources) {
        for (measure, _) in self.ask.job_wide() {
            adjust(chosen, measure, |counts| level(self.goal.totals[measure], 1, counts));
        }
        let Some(total) = self.ask.slots else { return };
        let as_the_job = |offer: &Offer<usize>| {
            offer.gives[SLOTS].min((self.allocation.nodes[offer.from].tasks / self.need.bundle).max(1))
        };
        if sum(chosen.iter().map(as_the_job)) >= total.into() {
            chosen.iter_mut().for_each(|offer| offer.gives[SLOTS] = as_the_job(offer));
        }
        match step.distribution.pack.unwrap_or(self.machine.config().select.pack_nodes) {
            true => adjust(chosen, SLOTS, |counts| fill(total, counts.len(), counts)),
            false => adjust(chosen, SLOTS, |counts| level(total, hand(step.distribution.nodes), counts)),
        }
    }

    /// Why it does not fit even with no other step running.
    fn explain(&self) -> Unfit {
        let rooms = self.rooms(&[]);
        let able = self.offers(&rooms).flatten().count() as u32;
        let short = |&(at, listed): &Candidate, even: u32| {
            let mut least = self.bounds(at, listed).0;
            for (measure, total) in self.goal.totals.iter().enumerate().filter(|_| even > 0) {
                least[measure] = least[measure].max(total.div_ceil(even));
            }
            Some(tell(rooms[at].short(&self.need, &least)?, self.need.gres, &rooms[at].share.node))
        };
        let even = if able >= self.goal.min { able.min(self.goal.max) } else { 0 };
        let required = self.order[..self.required].iter().find_map(|node| short(node, 0));
        let unfit = required.or_else(|| self.order.iter().find_map(|node| short(node, even)));
        let (headline, cause) =
            unfit.map_or((TOO_MANY_CPUS, String::new()), |unfit| (unfit.headline, unfit.detail));
        let Some(slots) = self.ask.slots.filter(|_| even > 1 || cause.is_empty()) else {
            let crowded = || "the step has more tasks on a node than --overcommit allows".to_owned();
            return Unfit::new(headline, if cause.is_empty() { crowded() } else { cause });
        };
        let tasks = so_many(u64::from(slots) * u64::from(self.need.bundle), "task");
        let (nodes, colon) = (so_many(self.goal.max, "node"), if cause.is_empty() { "" } else { ": " });
        Unfit::new(headline, format!("the job has no room for {tasks} on {nodes}{colon}{cause}"))
    }
}

fn tell(short: Short, gres: &[GresNeed], node: &str) -> Unfit {
    let (headline, needs, has) = match short {
        Short::Cpus { needs, has } => (TOO_MANY_CPUS, so_many(needs, "CPU"), has.to_string()),
        Short::Memory { needs, has } => (NO_MEMORY, format!("{}M of memory", needs.0), format!("{}M", has.0)),
        Short::Gres { need, needs, has } => {
            (INVALID_GRES, format!("{needs} {}", gres[need].label()), has.to_string())
        }
        Short::InUse => (UNAVAILABLE, "all that the job has".into(), "other steps".into()),
    };
    Unfit::new(headline, format!("the step needs {needs} on {node}, and the job has {has} there"))
}

/// Rank `r` runs on the node named at position `r` of the list.
fn listed_ranks(step: &Resources, shares: &[NodeShare]) -> Vec<Vec<u32>> {
    let mut ranks: HashMap<Text, Vec<u32>> = HashMap::default();
    let names = node_names("--nodelist", step.required_nodes.as_ref()).unwrap_or_default();
    let tasks = sum(shares.iter().map(|share| share.tasks)) as u32;
    names.into_iter().zip(0..tasks).for_each(|(name, rank)| ranks.entry(name).or_default().push(rank));
    shares.iter().map(|share| ranks.remove(&share.node).unwrap_or_default()).collect()
}
