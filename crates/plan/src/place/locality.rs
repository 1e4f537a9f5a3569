//! Keeping a job's nodes close together, on a switch tree or in blocks.

use std::array;
use std::cmp::Reverse;
use std::collections::BinaryHeap;

use smallvec::SmallVec;

use super::deal::sum;
use super::fabric::Fabric;
use super::node_set::Region;
use super::pick::{Goal, Offer, SLOTS};
use super::search::{Nodes, Search, Spot, widest};

impl<'a> Search<'a, '_> {
    pub fn choose_close(self, fabric: &'a Fabric, goal: Goal) -> Option<Nodes> {
        let nodes = match (&fabric.block_sizes, self.shape.style.segment) {
            _ if self.shape.style.contiguous => self.anywhere(fabric, goal),
            (Some(_), Some(size)) => self.segmented(fabric, size, goal),
            (Some(sizes), None) => self.in_blocks(fabric, sizes, goal),
            (None, _) => self.on_tree(fabric, goal),
        }?;
        match self.shape.switches.filter(|_| self.wishes.switches) {
            Some(most) if leaves_used(fabric, &nodes) > most.count as usize => {
                self.on_few_leaves(fabric, most.count, goal)
            }
            _ => Some(nodes),
        }
    }

    fn anywhere(self, fabric: &'a Fabric, goal: Goal) -> Option<Nodes> {
        widest(goal, fabric.roots.iter().filter_map(|root| self.within(root, goal)))
    }

    /// First how many nodes there can be, and then the lowest switch that has as many of no greater weight.
    fn on_tree(self, fabric: &'a Fabric, goal: Goal) -> Option<Nodes> {
        let loose = self.anywhere(fabric, goal)?;
        if self.shape.style.spread || self.shape.style.least_loaded || leaves_used(fabric, &loose) == 1 {
            return Some(loose);
        }
        let count = loose.len() as u32;
        if count == self.candidates.count_common(self.choice) {
            return Some(loose);
        }
        let goal = goal.within(count.min(goal.want), count)?;
        let heaviest =
            self.tiers.iter().rposition(|tier| loose.iter().any(|offer| tier.contains(offer.from.node)))?;
        let search = self.among(&self.tiers[..=heaviest]);
        (0..fabric.levels.len()).find_map(|level| search.on_level(fabric, level, goal)).or(Some(loose))
    }

    /// A job stays within the smallest kind of block that is as large as it.
    fn in_blocks(self, fabric: &'a Fabric, sizes: &[u32], goal: Goal) -> Option<Nodes> {
        let attempt = |level: usize| {
            let below = level.checked_sub(1).map_or(0, |below| sizes[below]);
            self.on_level(fabric, level, goal.within(below.saturating_add(1), sizes[level])?)
        };
        let mut levels = 0..sizes.len();
        if goal.want > goal.min { levels.rev().find_map(attempt) } else { levels.find_map(attempt) }
    }

    /// Tries the tightest fit first, which leaves roomy switches to wide jobs.
    fn on_level(self, fabric: &'a Fabric, level: usize, goal: Goal) -> Option<Nodes> {
        let fewest = goal.min.max(self.shape.min_nodes());
        let rooms =
            fabric.levels[level].iter().map(|switch| (switch.count_common(|at| self.allowed(at)), switch));
        let mut switches: Vec<_> =
            rooms.filter(|&(room, switch)| room >= fewest && self.has_required(switch)).collect();
        switches.sort_by_key(|&(room, _)| (Reverse(room.min(goal.want)), room));
        let attempt = |switch| match level {
            0 => self.within(switch, goal),
            _ => self.leaf_by_leaf(fabric, switch, usize::MAX, goal),
        };
        widest(goal, switches.into_iter().filter_map(|(_, switch)| attempt(switch)))
    }

    /// `--switches` puts locality before the number of nodes.
    fn on_few_leaves(self, fabric: &'a Fabric, most: u32, goal: Goal) -> Option<Nodes> {
        let fits_block = fabric
            .block_sizes
            .as_ref()
            .is_none_or(|sizes| goal.min <= sizes[0] && self.shape.style.segment.is_none());
        let single = if fits_block { self.on_level(fabric, 0, goal) } else { None };
        if most == 1 || self.shape.style.contiguous || fabric.block_sizes.is_some() {
            return single;
        }
        let several =
            fabric.roots.iter().filter_map(|root| self.leaf_by_leaf(fabric, root, most as usize, goal));
        widest(goal, single.into_iter().chain(several))
    }

    fn leaf_by_leaf(self, fabric: &'a Fabric, switch: &'a Region, most: usize, goal: Goal) -> Option<Nodes> {
        let others =
            self.fullest_leaves(fabric, switch, goal).take(most).flatten().filter(|offer| !offer.required);
        let nodes = goal.pick(self.required.iter().cloned().chain(others))?;
        (self.has_required(switch) && leaves_used(fabric, &nodes) <= most).then_some(nodes)
    }

    /// A job has whole segments, or fewer nodes than one.
    fn segmented(self, fabric: &'a Fabric, size: u32, goal: Goal) -> Option<Nodes> {
        let whole = || {
            widest(goal, fabric.roots.iter().filter_map(|root| self.in_segments(fabric, root, size, goal)))
        };
        let part = || self.on_level(fabric, 0, goal.within(1, size)?);
        if goal.want > goal.min { whole().or_else(part) } else { part().or_else(whole) }
    }

    /// Each segment lies in one base block, and is offered as if it were one node.
    fn in_segments(self, fabric: &'a Fabric, root: &'a Region, size: u32, goal: Goal) -> Option<Nodes> {
        let segments = self.fullest_leaves(fabric, root, goal).flat_map(|mut offers| {
            offers.sort_by_key(|offer| Reverse((offer.required, offer.gives)));
            offers.chunks_exact(size as usize).map(segment).collect::<Vec<_>>()
        });
        let open = Goal { min: 0, want: goal.want / size, max: u32::MAX, ..goal };
        let (min, max) = (goal.min.div_ceil(size), goal.max / size);
        let chosen = if self.required.is_empty() {
            open.within(min, max)?.pick(segments)?
        } else {
            let (required, others): (Vec<_>, Vec<_>) = segments.partition(|segment| segment.required);
            open.within(min.max(required.len() as u32), max)?.pick(required.into_iter().chain(others))?
        };
        let nodes: Nodes = chosen.into_iter().flat_map(|segment| segment.from).collect();
        (nodes.iter().filter(|offer| offer.required).count() == self.required.len()).then_some(nodes)
    }

    /// The offers of each leaf beneath `switch`: leaves with required nodes, and then those that give the most.
    /// A leaf's nodes are looked at only once its count of candidates says that it could be next.
    fn fullest_leaves(
        self,
        fabric: &'a Fabric,
        switch: &'a Region,
        goal: Goal,
    ) -> impl Iterator<Item = Vec<Offer<Spot>>> {
        let by_slots = goal.totals[SLOTS] > 0 && goal.want < goal.max;
        let most = if by_slots { self.shape.most_slots } else { 1 };
        let mut offers = vec![Vec::new(); fabric.leaves().len()];
        self.required.iter().for_each(|offer| offers[fabric.leaf_of(offer.from.node)].push(offer.clone()));
        let bound = |(at, leaf): (usize, &Region)| {
            let room = u64::from(leaf.count_common(|index| self.allowed(index) & switch.word(index)));
            (room > 0).then_some((!offers[at].is_empty(), room * u64::from(most), false, Reverse(at)))
        };
        let mut queue: BinaryHeap<_> = fabric.leaves().iter().enumerate().filter_map(bound).collect();
        std::iter::from_fn(move || {
            loop {
                let (required, _, known, Reverse(at)) = queue.pop()?;
                if known {
                    return Some(std::mem::take(&mut offers[at]));
                }
                let nodes = self
                    .nodes(&fabric.leaves()[at])
                    .filter(|&node| fabric.leaf_of(node) == at && switch.contains(node));
                offers[at].extend(nodes.filter_map(|node| self.offer(node, None)));
                let worth = sum(offers[at].iter().map(|offer| offer.gives[SLOTS].min(most)));
                queue.push((required, worth, true, Reverse(at)));
            }
        })
    }
}

fn segment(nodes: &[Offer<Spot>]) -> Offer<Vec<Offer<Spot>>> {
    let total = |measure| nodes.iter().fold(0u32, |total, offer| total.saturating_add(offer.gives[measure]));
    Offer {
        from: nodes.to_vec(),
        gives: array::from_fn(total),
        required: nodes.iter().any(|offer| offer.required),
    }
}

fn leaves_used(fabric: &Fabric, nodes: &Nodes) -> usize {
    let mut leaves: SmallVec<[usize; 16]> =
        nodes.iter().map(|offer| fabric.leaf_of(offer.from.node)).collect();
    leaves.sort_unstable();
    leaves.dedup();
    leaves.len()
}
