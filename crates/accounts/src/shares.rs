//! Fair-share: how each association's usage compares with its shares.

use muster_config::PriorityConfig;

use crate::{Association, AssociationKey, Book, Meter, Shares, Usage};

/// One line of `sshare`.
#[derive(Clone, Debug)]
pub struct Share<'a> {
    pub depth: usize,
    pub key: &'a AssociationKey,
    pub association: &'a Association,
    /// Under Fair Tree its part of its siblings' shares, and otherwise of the cluster's.
    pub shares: f64,
    pub raw_usage: f64,
    /// Its part of the cluster's usage.
    pub usage: f64,
    pub effective_usage: f64,
    /// Fair Tree's `shares / effective_usage`.
    pub level: Option<f64>,
    /// Fair Tree gives one to users alone.
    pub factor: Option<f64>,
}

/// The tree as fair-share sees it: the members of an account with `Fairshare=parent` are its parent's.
struct Tree<'a> {
    rows: Vec<Share<'a>>,
    parents: Vec<usize>,
    children: Vec<Vec<usize>>,
    /// The sum of the shares of each row's children.
    dealt: Vec<f64>,
}

/// In the order of [`Book::tree`].
pub fn shares<'a>(book: &'a Book, usage: &Usage, config: &PriorityConfig) -> Vec<Share<'a>> {
    let mut tree = Tree::new(book, usage);
    if config.flags.fair_tree() {
        tree.rank();
    } else {
        tree.apply_formula(config);
    }
    tree.rows
}

impl Share<'_> {
    fn own_shares(&self) -> Option<f64> {
        match self.association.shares {
            Shares::Own(shares) => Some(shares.into()),
            Shares::Parent => None,
        }
    }
}

impl<'a> Tree<'a> {
    fn new(book: &'a Book, usage: &Usage) -> Self {
        let (entries, total) = (book.tree(), usage.raw(Meter::Association(1)));
        let (rows, parents) = (Vec::with_capacity(entries.len()), Vec::with_capacity(entries.len()));
        let mut tree = Self {
            rows,
            parents,
            children: vec![Vec::new(); entries.len()],
            dealt: vec![0.0; entries.len()],
        };
        // For each depth, the nearest row at or above it that has shares of its own.
        let mut anchors: Vec<usize> = Vec::new();
        for (index, (depth, key, association)) in entries.into_iter().enumerate() {
            anchors.truncate(depth);
            let (parent, raw_usage) =
                (anchors.last().copied(), usage.raw(Meter::Association(association.id)));
            let (usage, level, factor) = (ratio(raw_usage, total), None, None);
            let row = Share {
                depth,
                key,
                association,
                shares: 1.0,
                raw_usage,
                usage,
                effective_usage: 1.0,
                level,
                factor,
            };
            let is_anchor = row.own_shares().is_some();
            if let Some(parent) = parent.filter(|_| is_anchor || key.user.is_some()) {
                tree.children[parent].push(index);
                tree.dealt[parent] += row.own_shares().unwrap_or(0.0);
            }
            anchors.push(parent.filter(|_| !is_anchor).unwrap_or(index));
            tree.parents.push(parent.unwrap_or(index));
            tree.rows.push(row);
        }
        tree
    }

    /// Its part of the shares of itself and its siblings.
    fn part(&self, index: usize) -> Option<f64> {
        Some(ratio(self.rows[index].own_shares()?, self.dealt[self.parents[index]]))
    }

    fn rank(&mut self) {
        self.rows[0].shares = 0.0;
        for index in 1..self.rows.len() {
            let (parent, part) = (&self.rows[self.parents[index]], self.part(index));
            let (shares, used) =
                (part.unwrap_or(parent.shares), ratio(self.rows[index].raw_usage, parent.raw_usage));
            let row = &mut self.rows[index];
            (row.shares, row.effective_usage) = (shares, used);
            row.level = part.map(|part| if part > 0.0 { part / used } else { 0.0 });
        }
        let users = self.rows.iter().filter(|row| row.key.user.is_some()).count();
        self.rank_among(self.children[0].clone(), false, &mut Ranks { users, next: users, last: users });
    }

    /// Depth first, from the least served down. `tied` is whether the first ties with the user ranked last.
    fn rank_among(&mut self, mut siblings: Vec<usize>, mut tied: bool, ranks: &mut Ranks) {
        let level = |index: usize| self.rows[index].level.unwrap_or(f64::INFINITY);
        siblings.sort_by(|&one, &other| level(other).total_cmp(&level(one)));
        let ties: Vec<&[usize]> =
            siblings.chunk_by(|&one, &other| is_tie(level(one), level(other))).collect();
        for equals in ties {
            let mut beneath = Vec::new();
            for &index in equals {
                if self.rows[index].key.user.is_some() {
                    self.rows[index].factor = Some(ranks.take(tied));
                    tied = true;
                } else {
                    beneath.extend(&self.children[index]);
                }
            }
            if !beneath.is_empty() {
                self.rank_among(beneath, tied, ranks);
            }
            tied = false;
        }
    }

    /// The classic formula, or its depth-oblivious kind.
    fn apply_formula(&mut self, config: &PriorityConfig) {
        for index in 1..self.rows.len() {
            let (row, parent) = (&self.rows[index], &self.rows[self.parents[index]]);
            let shares = self.part(index).unwrap_or(1.0) * parent.shares;
            let effective_usage = match self.part(index) {
                _ if self.parents[index] == 0 => row.usage,
                None => parent.effective_usage,
                Some(_) if config.flags.depth_oblivious => self.oblivious_ratio(index, shares) * shares,
                Some(part) => row.usage + (parent.effective_usage - row.usage) * part,
            };
            (self.rows[index].shares, self.rows[index].effective_usage) = (shares, effective_usage);
        }
        for row in &mut self.rows {
            let exponent = -row.effective_usage / row.shares / f64::from(config.dampening);
            row.factor = Some(if row.shares > 0.0 { exponent.exp2() } else { 0.0 });
        }
    }

    /// The further its parent is from its target, the less its own usage counts, unless they err the same way.
    fn oblivious_ratio(&self, index: usize, shares: f64) -> f64 {
        let parent = &self.rows[self.parents[index]];
        let above = ratio(parent.effective_usage, parent.shares);
        let local = ratio(ratio(self.rows[index].usage, shares), ratio(parent.usage, parent.shares));
        if above == 0.0 || local == 0.0 {
            return 0.0;
        }
        let weight =
            if above.ln() * local.ln() >= 0.0 { 1.0 } else { 1.0 / (1.0 + (5.0 * above.ln()).powi(2)) };
        above * local.powf(weight)
    }
}

struct Ranks {
    users: usize,
    next: usize,
    last: usize,
}

impl Ranks {
    fn take(&mut self, tied: bool) -> f64 {
        if !tied {
            self.last = self.next;
        }
        self.next -= 1;
        self.last as f64 / self.users as f64
    }
}

/// Equal usage that was added up in another order differs in its last bits.
fn is_tie(one: f64, other: f64) -> bool {
    one == other || (one - other).abs() <= one.min(other) * 1e-12
}

fn ratio(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { part / whole } else { 0.0 }
}
