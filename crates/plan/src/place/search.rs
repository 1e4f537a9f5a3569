//! Finding a shape its nodes, and dividing the job among them.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::collections::VecDeque;
use std::ops::Range;

use muster_model::Uid;
use smallvec::SmallVec;

use super::amounts::Amounts;
use super::class::MOST_ZONES;
use super::deal::{fill, level};
use super::machine::Machine;
use super::node_set::{NodeId, NodeSet, Region, members};
use super::pick::{Chosen, Goal, Measures, Missing, Offer, SLOTS};
use super::shape::{Scope, Shape};

/// What the caller knows of one attempt to place a shape.
#[derive(Clone, Copy, Debug)]
pub struct Wishes<'a> {
    /// Whose job it is. It matters only beside jobs that keep other users off their nodes.
    pub user: Uid,
    /// Whether `--prefer` has to be met. It then stands in for `--constraint`.
    pub prefer: bool,
    /// Whether `--switches` has to be met.
    pub switches: bool,
    /// Nodes to use before others of their weight, so that idle nodes stay whole.
    pub fill_first: Option<&'a NodeSet>,
}

/// In ascending order of nodes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Placement {
    pub nodes: SmallVec<[Claim; 1]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Claim {
    pub node: NodeId,
    pub tasks: u32,
    pub amounts: Amounts,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Spot {
    pub node: NodeId,
    free: Amounts,
}

pub(super) type Nodes = Chosen<Spot>;

/// One attempt, among the nodes of one choice of the constraint.
#[derive(Clone, Copy)]
pub(super) struct Search<'a, 'f> {
    pub machine: &'a Machine,
    pub shape: &'a Shape,
    pub wishes: Wishes<'a>,
    /// The weights to look at.
    pub tiers: &'a [Region],
    pub required: &'a [Offer<Spot>],
    pub floor: &'a Measures,
    pub scope: &'a Scope,
    pub choice: &'a NodeSet,
    pub candidates: &'a NodeSet,
    pub free: &'a RefCell<&'f mut dyn FnMut(NodeId) -> Amounts>,
}

impl Wishes<'_> {
    /// With no soft wish binding.
    pub fn of(user: Uid) -> Self {
        Self { user, prefer: false, switches: false, fill_first: None }
    }
}

impl Shape {
    /// Finds room among `candidates` whenever there is any. It asks `free` only about the nodes that it looks at,
    /// perhaps more than once.
    pub fn place(
        &self,
        machine: &Machine,
        candidates: &NodeSet,
        mut free: impl FnMut(NodeId) -> Amounts,
        wishes: Wishes,
    ) -> Option<Placement> {
        self.search(machine, candidates, &mut free, wishes, self.goal)
    }

    pub(super) fn search(
        &self,
        machine: &Machine,
        candidates: &NodeSet,
        free: &mut dyn FnMut(NodeId) -> Amounts,
        wishes: Wishes,
        mut goal: Goal,
    ) -> Option<Placement> {
        let scope = self.preferred.as_deref().filter(|_| wishes.prefer).unwrap_or(&self.scope);
        scope.counts.iter().for_each(|&(measure, _, count)| goal.totals[measure] = count);
        let (tiers, free) = (&machine.tables_of(self.partition()).tiers, &RefCell::new(free));
        let ways = scope.choices.iter().flat_map(|choice| self.floors(goal).map(move |way| (choice, way)));
        let attempts = ways.filter_map(|(choice, (floor, goal))| {
            let (shape, floor, required) = (self, &floor, &[][..]);
            let search =
                Search { machine, shape, wishes, tiers, required, floor, scope, choice, candidates, free };
            let required = search.required_offers()?;
            Search { required: &required, ..search }.choose(goal)
        });
        self.divide(machine, widest(goal, attempts)?, wishes.user)
    }

    /// Under enforced binding, a node that gets more of the job's devices can use the cores of more zones. So
    /// each number of devices for every node is tried, up to the number of zones.
    fn floors(&self, goal: Goal) -> impl Iterator<Item = (Measures, Goal)> {
        let raised = self.bound_measure().into_iter().flat_map(move |measure| {
            (2..=MOST_ZONES as u32).filter_map(move |each| {
                let mut floor = self.floor;
                floor[measure] = each;
                Some((floor, goal.within(1, goal.totals[measure] / each)?))
            })
        });
        std::iter::once((self.floor, goal)).chain(raised)
    }

    /// Each node is offered tasks in the order it was chosen, and the offers are then levelled, as Slurm does.
    fn divide(&self, machine: &Machine, mut nodes: Nodes, user: Uid) -> Option<Placement> {
        let job_wide = || self.appetite.gres.iter().filter_map(|need| need.measure);
        let shared =
            || job_wide().chain((self.goal.totals[SLOTS] > 0).then_some(SLOTS)).filter(|_| nodes.len() > 1);
        let measures: SmallVec<[usize; 4]> = shared().collect();
        for &measure in &measures {
            let bound = self.bound_measure() == Some(measure);
            let kept = if self.floor[measure] > 0 { self.goal.min as usize } else { 0 };
            if !self.style.even && !bound {
                adjust(&mut nodes, measure, |counts| fill(self.goal.totals[measure], kept, counts));
            }
        }
        nodes.sort_unstable_by_key(|offer| offer.from.node);
        for &measure in &measures {
            let hand = if measure == SLOTS { self.style.hand } else { 1 };
            adjust(&mut nodes, measure, |counts| level(self.goal.totals[measure], hand, counts));
        }
        let claim = |Offer { from: Spot { node, free }, gives, .. }: &Offer<Spot>| {
            let class = machine.class(*node);
            let tasks = match self.style.counts_tasks {
                true => gives[SLOTS] * self.appetite.bundle,
                false => self.appetite.implied_tasks(class, gives),
            };
            Some(Claim { node: *node, tasks, amounts: self.appetite.claim(class, free, gives, user)? })
        };
        Some(Placement { nodes: nodes.iter().map(claim).collect::<Option<_>>()? })
    }
}

/// Changes what the offers give of one measure.
pub(super) fn adjust<T>(offers: &mut [Offer<T>], measure: usize, change: impl FnOnce(&mut [u32])) {
    let mut counts: SmallVec<[u32; 16]> = offers.iter().map(|offer| offer.gives[measure]).collect();
    change(&mut counts);
    offers.iter_mut().zip(counts).for_each(|(offer, count)| offer.gives[measure] = count);
}

/// The first attempt with all the nodes that are wanted, or else the one with the most.
pub(super) fn widest(goal: Goal, attempts: impl Iterator<Item = Nodes>) -> Option<Nodes> {
    let mut best: Option<Nodes> = None;
    for nodes in attempts {
        if nodes.len() >= goal.want as usize {
            return Some(nodes);
        }
        best = best.filter(|best| best.len() >= nodes.len()).or(Some(nodes));
    }
    best
}

impl<'a> Search<'a, '_> {
    fn choose(self, goal: Goal) -> Option<Nodes> {
        let tables = self.machine.tables_of(self.shape.partition());
        match tables.fabric.as_deref().filter(|_| goal.max > 1) {
            None => self.within(&tables.everything, goal),
            Some(fabric) => self.choose_close(fabric, goal),
        }
    }

    /// The best nodes of a region, with no thought for switches.
    pub fn within(self, region: &'a Region, goal: Goal) -> Option<Nodes> {
        if !self.has_required(region) {
            return None;
        }
        if self.shape.style.contiguous && goal.max > 1 {
            return self.contiguous(region, goal);
        }
        let required = self.required.iter().cloned();
        if self.shape.style.least_loaded {
            return goal.pick(required.chain(self.least_loaded(region)));
        }
        goal.pick(required.chain(self.offers(region)))
    }

    pub fn among(self, tiers: &'a [Region]) -> Self {
        Self { tiers, ..self }
    }

    pub fn has_required(&self, region: &Region) -> bool {
        self.required.iter().all(|offer| region.contains(offer.from.node))
    }

    /// One word of the bitmap of nodes that may be used.
    pub fn allowed(&self, index: usize) -> u64 {
        self.candidates.word(index) & self.choice.word(index)
    }

    /// What the region's nodes could give, the most welcome first. Required nodes are left out.
    pub fn offers(self, region: &'a Region) -> impl Iterator<Item = Offer<Spot>> {
        self.nodes(region).filter_map(move |node| self.offer(node, None))
    }

    /// By weight, then those to fill first, then from the first required node onwards, to keep the job together.
    pub fn nodes(self, region: &'a Region) -> impl Iterator<Item = NodeId> {
        let pivot = self.shape.required.first().map_or(0, |node| node.index());
        let passes = [(true, true), (true, false), (false, true), (false, false)].into_iter();
        let passes = passes.filter(move |&(_, onwards)| onwards || pivot > 0);
        let pass = move |tier: &'a Region, (first, onwards): (bool, bool)| {
            let (a, b) = (tier.span(), region.span());
            self.words(a.start.max(b.start)..a.end.min(b.end), first).flat_map(move |(index, word)| {
                let later = u64::MAX.unbounded_shl(pivot.saturating_sub(index * 64) as u32);
                members(
                    index,
                    word & tier.word(index) & region.word(index) & if onwards { later } else { !later },
                )
            })
        };
        let all =
            self.tiers.iter().flat_map(move |tier| passes.clone().flat_map(move |which| pass(tier, which)));
        all.filter(move |node| self.shape.required.binary_search(node).is_err())
    }

    /// The words in `span` that have allowed nodes: of those to fill `first`, or of the others.
    /// Most words of a large machine are empty, so this loop is kept tight.
    fn words(&self, span: Range<usize>, first: bool) -> impl Iterator<Item = (usize, u64)> + use<'a> {
        let hint = self.wishes.fill_first.map_or(&[][..], NodeSet::words);
        let end = if first { span.end.min(hint.len()) } else { span.end };
        let pairs =
            self.candidates.words().iter().zip(self.choice.words()).enumerate().take(end).skip(span.start);
        pairs.filter_map(move |(index, (candidates, choice))| {
            let allowed = Some(candidates & choice).filter(|&word| word != 0)?;
            let hinted = hint.get(index).copied().unwrap_or(0);
            Some((index, allowed & if first { hinted } else { !hinted })).filter(|&(_, word)| word != 0)
        })
    }

    pub fn offer(&self, node: NodeId, slots: Option<u32>) -> Option<Offer<Spot>> {
        let free = self.free.borrow_mut()(node);
        if !self.shape.may_fit(&free) {
            return None;
        }
        let (mut least, mut most) = (*self.floor, self.shape.ceiling());
        if let Some(slots) = slots {
            (least[SLOTS], most[SLOTS]) = (slots, slots);
        }
        let mut gives =
            self.shape.appetite.offer(self.machine.class(node), &free, &least, &most, self.wishes.user)?;
        self.scope
            .counts
            .iter()
            .for_each(|(measure, nodes, _)| gives[*measure] = nodes.contains(node).into());
        Some(Offer { from: Spot { node, free }, gives, required: false })
    }

    fn required_offers(&self) -> Option<Vec<Offer<Spot>>> {
        let offer = |(at, &node): (usize, &NodeId)| {
            (self.candidates.contains(node) && self.choice.contains(node)).then_some(())?;
            Some(Offer { required: true, ..self.offer(node, self.shape.required_slots.get(at).copied())? })
        };
        self.shape.required.iter().enumerate().map(offer).collect()
    }

    /// Within each weight, by the part of their CPUs that is free.
    fn least_loaded(self, region: &'a Region) -> impl Iterator<Item = Offer<Spot>> {
        let idleness = move |Spot { node, free }: &Spot| {
            (i64::from(free.shares) << 20) / i64::from(self.machine.capacity(*node).shares.max(1))
        };
        self.tiers.chunks(1).flat_map(move |tiers| {
            let mut offers: Vec<_> = self.among(tiers).offers(region).collect();
            offers.sort_by_cached_key(|offer| Reverse(idleness(&offer.from)));
            offers
        })
    }

    /// Slides a window over each run of nodes that are neighbours in the configuration's order.
    fn contiguous(self, region: &'a Region, goal: Goal) -> Option<Nodes> {
        let mut indices: Vec<usize> = self
            .nodes(region)
            .chain(self.shape.required.iter().copied())
            .map(|node| self.machine.index_of(node))
            .collect();
        indices.sort_unstable();
        let runs = indices.chunk_by(|a, b| a + 1 == *b).filter(|run| run.len() >= goal.min as usize);
        widest(goal, runs.filter_map(|run| self.window(run, goal)))
    }

    fn window(&self, run: &[usize], goal: Goal) -> Option<Nodes> {
        let offer = |&index: &usize| {
            let node = self.machine.node_at(index);
            self.shape
                .required
                .binary_search(&node)
                .map_or_else(|_| self.offer(node, None), |at| Some(self.required[at].clone()))
        };
        let (mut offers, mut ended) = (run.iter().map(offer).peekable(), false);
        let stretches = std::iter::from_fn(|| {
            ended |= offers.peek().is_none();
            (!ended).then(|| slide(offers.by_ref().map_while(|offer| offer), goal, self.required.len()))
        });
        widest(goal, stretches.flatten())
    }
}

/// The first window over neighbouring offers that has what is wanted, or else all of them if they will do.
fn slide(offers: impl Iterator<Item = Offer<Spot>>, goal: Goal, required: usize) -> Option<Nodes> {
    let (mut window, mut missing, mut absent) = (VecDeque::new(), Missing::of(&goal), required);
    for offer in offers {
        (missing, absent) = (missing.after(&offer.gives, 1), absent - usize::from(offer.required));
        window.push_back(offer);
        while let Some(first) = window.front() {
            let without = missing.after(&first.gives, -1);
            let spare = window.len() > goal.want as usize && without.is_met() && !first.required;
            if !spare && window.len() <= goal.max as usize {
                break;
            }
            (missing, absent) = (without, absent + usize::from(first.required));
            window.pop_front();
        }
        if window.len() >= goal.want as usize && missing.is_met() && absent == 0 {
            break;
        }
    }
    (window.len() >= goal.min as usize && missing.is_met() && absent == 0)
        .then(|| window.into_iter().collect())
}
