//! Choosing nodes so that together they have what a request needs.

use std::array;
use std::cmp::Reverse;

use smallvec::SmallVec;

/// How many totals one request can set: its tasks, GRES counted for the whole job, and counts of features.
pub(super) const MEASURES: usize = 12;

/// The first measure: tasks, or under `--ntasks-per-gpu` the bundles of tasks that go with one GPU.
pub(super) const SLOTS: usize = 0;

pub(super) type Measures = [u32; MEASURES];

/// Several totals at once make a knapsack problem. This bounds the search for it to some milliseconds.
const EFFORT: usize = 2_000_000;

/// What one node, or one segment of nodes, could add to each total.
#[derive(Clone, Debug)]
pub(super) struct Offer<T> {
    pub from: T,
    pub gives: Measures,
    /// It has to be chosen.
    pub required: bool,
}

pub(super) type Chosen<T> = SmallVec<[Offer<T>; 2]>;

#[derive(Clone, Copy, Debug)]
pub(super) struct Goal {
    pub min: u32,
    /// More than this many are taken only to reach the totals.
    pub want: u32,
    pub max: u32,
    pub totals: Measures,
}

/// What is still missing of each total. It is negative where there is some to spare.
#[derive(Clone, Copy)]
pub(super) struct Missing([i64; MEASURES]);

impl Missing {
    pub fn of(goal: &Goal) -> Self {
        Self(goal.totals.map(i64::from))
    }

    /// After `times` more offers that give so much each.
    pub fn after(self, gives: &Measures, times: i64) -> Self {
        Self(array::from_fn(|measure| self.0[measure] - i64::from(gives[measure]) * times))
    }

    pub fn is_met(&self) -> bool {
        self.0.iter().all(|&missing| missing <= 0)
    }
}

impl Goal {
    /// The same goal with from `min` to `max` nodes, if that leaves any choice.
    pub fn within(self, min: u32, max: u32) -> Option<Self> {
        let (min, max) = (self.min.max(min), self.max.min(max));
        (min <= max).then_some(Self { min, want: self.want.max(min).min(max), max, ..self })
    }

    /// Takes the first offers if they will do, and reads no more of them than it needs.
    /// Required offers have to come first, and `want` has to allow for them.
    pub fn pick<T>(&self, offers: impl Iterator<Item = Offer<T>>) -> Option<Chosen<T>> {
        let (mut chosen, mut missing, mut offers) = (Chosen::new(), Missing::of(self), offers.fuse());
        chosen.reserve(self.min.min(1024) as usize);
        while chosen.len() < self.want as usize || (chosen.len() < self.max as usize && !missing.is_met()) {
            let Some(offer) = offers.next() else { break };
            missing = missing.after(&offer.gives, 1);
            chosen.push(offer);
        }
        if !missing.is_met() && chosen.len() == self.max as usize {
            chosen = self.pick_larger(chosen.into_vec(), offers)?;
        } else if !missing.is_met() || chosen.len() < self.min as usize {
            return None;
        }
        self.drop_spare(&mut chosen);
        Some(chosen)
    }

    /// The first `max` offers are too small. It looks among twice as many each time.
    fn pick_larger<T>(
        &self,
        mut pool: Vec<Offer<T>>,
        mut rest: impl Iterator<Item = Offer<T>>,
    ) -> Option<Chosen<T>> {
        loop {
            let known = pool.len();
            pool.extend(rest.by_ref().take(known.max(1)));
            if pool.len() == known {
                return None;
            }
            if let Some(mut taken) = Knapsack::solve(self, &pool) {
                self.prefer_earlier(&pool, &mut taken);
                return Some(
                    pool.into_iter().zip(taken).filter_map(|(offer, taken)| taken.then_some(offer)).collect(),
                );
            }
        }
    }

    /// The largest offers may be more than enough. The last of them make way for earlier ones that will do.
    fn prefer_earlier<T>(&self, pool: &[Offer<T>], taken: &mut [bool]) {
        let mut latest: Vec<usize> = (0..pool.len()).filter(|&at| taken[at]).collect();
        let mut missing =
            latest.iter().fold(Missing::of(self), |missing, &at| missing.after(&pool[at].gives, 1));
        for at in 0..pool.len() {
            let Some(&last) = latest.last().filter(|&&last| last > at) else { break };
            let swapped = missing.after(&pool[last].gives, -1).after(&pool[at].gives, 1);
            if !taken[at] && swapped.is_met() {
                (taken[at], taken[last], missing) = (true, false, swapped);
                latest.pop();
            }
        }
    }

    /// A large offer late in the order can make small ones before it needless.
    fn drop_spare<T>(&self, chosen: &mut Chosen<T>) {
        let mut spare = chosen.len().saturating_sub(self.want as usize);
        if spare == 0 {
            return;
        }
        let mut missing =
            chosen.iter().fold(Missing::of(self), |missing, offer| missing.after(&offer.gives, 1));
        let mut order: Vec<usize> = (0..chosen.len()).rev().filter(|&at| !chosen[at].required).collect();
        order.sort_by_key(|&at| chosen[at].gives);
        let mut kept = vec![true; chosen.len()];
        for at in order {
            let without = missing.after(&chosen[at].gives, -1);
            if spare > 0 && without.is_met() {
                (missing, kept[at], spare) = (without, false, spare - 1);
            }
        }
        let mut kept = kept.into_iter();
        chosen.retain(|_| kept.next() == Some(true));
    }
}

/// Branch and bound over groups of equal offers. With one total, its first descent is the answer.
struct Knapsack {
    /// What each member gives, and how many there are. The most generous come first.
    groups: Vec<(Measures, usize)>,
    /// For each total that is not yet met, the groups in falling order of what they add to it.
    rankings: Vec<(usize, Vec<usize>)>,
    taken: Vec<usize>,
    effort: usize,
}

impl Knapsack {
    /// Which offers of `pool` to take: exactly `goal.max` of them.
    fn solve<T>(goal: &Goal, pool: &[Offer<T>]) -> Option<Vec<bool>> {
        let required = || pool.iter().filter(|offer| offer.required);
        let missing = required().fold(Missing::of(goal), |missing, offer| missing.after(&offer.gives, 1));
        let useful = |at: usize| -> Measures {
            array::from_fn(|measure| missing.0[measure].clamp(0, pool[at].gives[measure].into()) as u32)
        };
        let mut order: Vec<_> =
            (0..pool.len()).filter(|&at| !pool[at].required).map(|at| (Reverse(useful(at)), at)).collect();
        order.sort_unstable();
        let groups = || order.chunk_by(|a, b| a.0 == b.0);
        let mut search = Self::new(groups().map(|group| (group[0].0.0, group.len())).collect(), missing);
        search.descend(0, (goal.max as usize).checked_sub(required().count())?, missing).then_some(())?;

        let mut taken: Vec<bool> = pool.iter().map(|offer| offer.required).collect();
        let members = groups().zip(search.taken).flat_map(|(group, count)| &group[..count]);
        members.for_each(|&(_, at)| taken[at] = true);
        let short = goal.max as usize - taken.iter().filter(|&&taken| taken).count();
        taken.iter_mut().filter(|taken| !**taken).take(short).for_each(|taken| *taken = true);
        Some(taken)
    }

    fn new(groups: Vec<(Measures, usize)>, missing: Missing) -> Self {
        let ranking = |measure: usize| {
            let mut order: Vec<usize> = (0..groups.len()).collect();
            order.sort_by_key(|&group| Reverse(groups[group].0[measure]));
            (measure, order)
        };
        let rankings = (0..MEASURES).filter(|&measure| missing.0[measure] > 0).map(ranking).collect();
        Self { rankings, taken: vec![0; groups.len()], groups, effort: EFFORT }
    }

    /// Whether at most `left` offers from the groups at `first` and after make up what is missing.
    fn descend(&mut self, first: usize, left: usize, missing: Missing) -> bool {
        if missing.is_met() {
            return true;
        }
        for group in first..self.groups.len() {
            if !self.may_reach(group, left, missing) {
                return false;
            }
            let (gives, members) = self.groups[group];
            for count in (1..=members.min(left).min(useful_count(&gives, missing))).rev() {
                if self.descend(group + 1, left - count, missing.after(&gives, count as i64)) {
                    self.taken[group] = count;
                    return true;
                }
            }
        }
        false
    }

    /// Whether each total could be met, if the offers were chosen for it alone.
    fn may_reach(&mut self, first: usize, left: usize, missing: Missing) -> bool {
        self.effort = self.effort.saturating_sub(self.groups.len());
        let reaches = |(measure, ranking): &(usize, Vec<usize>)| {
            let (mut left, mut best) = (left, 0);
            for (gives, members) in
                ranking.iter().filter(|&&group| group >= first).map(|&group| &self.groups[group])
            {
                best += i64::from(gives[*measure]) * left.min(*members) as i64;
                left = left.saturating_sub(*members);
            }
            best >= missing.0[*measure]
        };
        self.effort > 0 && self.rankings.iter().all(reaches)
    }
}

/// How many equal offers can each add to something that is missing.
fn useful_count(gives: &Measures, missing: Missing) -> usize {
    let needed = gives.iter().zip(missing.0).filter(|&(&gives, missing)| gives > 0 && missing > 0);
    needed.map(|(&gives, missing)| (missing as usize).div_ceil(gives as usize)).max().unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn measures(first: [u32; 3]) -> Measures {
        array::from_fn(|measure| first.get(measure).copied().unwrap_or(0))
    }

    #[test]
    fn picks_whenever_some_subset_would_do() {
        for seed in 0..3000 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (required, min) = (random.u32(0..2), random.u32(1..4));
            let max = min + random.u32(0..3);
            let totals = measures([random.u32(0..20), random.u32(0..9), random.u32(0..3)]);
            let goal = Goal { min, want: if random.bool() { min } else { max }, max, totals };
            let offer = |from| {
                let gives = measures([random.u32(1..9), random.u32(0..5), random.u32(0..2)]);
                Offer { from, gives, required: from < required }
            };
            let offers: Vec<_> = (0..8).map(offer).collect();
            let serves = |mask: u32| {
                let chosen = offers.iter().filter(|offer| mask >> offer.from & 1 == 1);
                let met =
                    chosen.fold(Missing::of(&goal), |missing, offer| missing.after(&offer.gives, 1)).is_met();
                met && (min..=max).contains(&mask.count_ones()) && mask & required == required
            };
            match goal.pick(offers.iter().cloned()) {
                Some(chosen) => {
                    assert!(serves(chosen.iter().map(|offer| 1 << offer.from).sum()), "seed {seed}");
                    assert!(chosen.len() as u32 >= goal.want, "seed {seed}");
                }
                None => assert!(!(0..256).any(serves), "seed {seed}"),
            }
        }
    }
}
