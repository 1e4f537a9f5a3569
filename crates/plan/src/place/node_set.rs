//! Sets of nodes, as bitmaps.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::Range;

/// A node's position in topology order: the nodes of one switch have neighbouring ids.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId(pub u32);

/// It grows as needed, and sets of any lengths can be combined.
#[derive(Clone, Default)]
pub struct NodeSet(Vec<u64>);

/// A fixed set that stores only the words from its first member to its last: a switch, or nodes of one weight.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Region {
    first: usize,
    words: Box<[u64]>,
}

impl NodeId {
    pub fn index(self) -> usize {
        self.0 as usize
    }

    fn word(self) -> usize {
        self.index() / 64
    }

    fn bit(self) -> u64 {
        1 << (self.0 % 64)
    }
}

/// The nodes whose bits are set in word number `index` of a bitmap.
pub(super) fn members(index: usize, mut word: u64) -> impl Iterator<Item = NodeId> + Clone {
    std::iter::from_fn(move || {
        let bit = (word != 0).then(|| word.trailing_zeros())?;
        word &= word - 1;
        Some(NodeId(index as u32 * 64 + bit))
    })
}

impl NodeSet {
    pub fn len(&self) -> u32 {
        self.0.iter().map(|word| word.count_ones()).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.0.iter().all(|&word| word == 0)
    }

    pub fn contains(&self, node: NodeId) -> bool {
        self.word(node.word()) & node.bit() != 0
    }

    pub fn insert(&mut self, node: NodeId) {
        self.grow(node.word() + 1);
        self.0[node.word()] |= node.bit();
    }

    pub fn remove(&mut self, node: NodeId) {
        if let Some(word) = self.0.get_mut(node.word()) {
            *word &= !node.bit();
        }
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }

    /// The members, lowest first.
    pub fn iter(&self) -> impl Iterator<Item = NodeId> + Clone + '_ {
        self.0.iter().enumerate().flat_map(|(index, &word)| members(index, word))
    }

    /// Node `n` is bit `n % 64` of word `n / 64`. Words past the end are zero.
    pub fn words(&self) -> &[u64] {
        &self.0
    }

    pub fn from_words(words: Vec<u64>) -> Self {
        Self(words)
    }

    pub fn word(&self, index: usize) -> u64 {
        self.0.get(index).copied().unwrap_or(0)
    }

    pub fn insert_all(&mut self, other: &Self) {
        self.grow(other.0.len());
        self.0.iter_mut().zip(&other.0).for_each(|(word, added)| *word |= added);
    }

    pub fn remove_all(&mut self, other: &Self) {
        self.0.iter_mut().zip(&other.0).for_each(|(word, removed)| *word &= !removed);
    }

    pub fn retain_all(&mut self, other: &Self) {
        self.0.truncate(other.0.len());
        self.0.iter_mut().zip(&other.0).for_each(|(word, kept)| *word &= kept);
    }

    pub fn intersection(&self, other: &Self) -> Self {
        Self(self.0.iter().zip(&other.0).map(|(a, b)| a & b).collect())
    }

    pub fn difference(&self, other: &Self) -> Self {
        let mut rest = self.clone();
        rest.remove_all(other);
        rest
    }

    pub fn count_common(&self, other: &Self) -> u32 {
        self.0.iter().zip(&other.0).map(|(a, b)| (a & b).count_ones()).sum()
    }

    pub fn is_disjoint(&self, other: &Self) -> bool {
        self.0.iter().zip(&other.0).all(|(a, b)| a & b == 0)
    }

    pub fn is_subset(&self, other: &Self) -> bool {
        self.0.iter().enumerate().all(|(index, word)| word & !other.word(index) == 0)
    }

    pub(super) fn insert_region(&mut self, region: &Region) {
        self.grow(region.span().end);
        self.0[region.span()].iter_mut().zip(&region.words).for_each(|(word, added)| *word |= added);
    }

    fn grow(&mut self, words: usize) {
        if words > self.0.len() {
            self.0.resize(words, 0);
        }
    }

    fn trimmed(&self) -> &[u64] {
        &self.0[..self.0.iter().rposition(|&word| word != 0).map_or(0, |last| last + 1)]
    }
}

impl Region {
    pub fn of(nodes: &[NodeId]) -> Self {
        let used = nodes.iter().map(|node| node.word());
        let first = used.clone().min().unwrap_or(0);
        let mut words = vec![0; used.max().map_or(0, |last| last + 1 - first)];
        nodes.iter().for_each(|node| words[node.word() - first] |= node.bit());
        Self { first, words: words.into() }
    }

    /// The numbers of the words that may have members.
    pub fn span(&self) -> Range<usize> {
        self.first..self.first + self.words.len()
    }

    pub fn word(&self, index: usize) -> u64 {
        self.words.get(index.wrapping_sub(self.first)).copied().unwrap_or(0)
    }

    pub fn contains(&self, node: NodeId) -> bool {
        self.word(node.word()) & node.bit() != 0
    }

    /// How many members are also in the bitmap whose words `other` gives.
    pub fn count_common(&self, other: impl Fn(usize) -> u64) -> u32 {
        self.span().zip(&self.words).map(|(index, word)| (word & other(index)).count_ones()).sum()
    }
}

impl PartialEq for NodeSet {
    fn eq(&self, other: &Self) -> bool {
        self.trimmed() == other.trimmed()
    }
}

impl Eq for NodeSet {}

impl Hash for NodeSet {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.trimmed().hash(state);
    }
}

impl Extend<NodeId> for NodeSet {
    fn extend<I: IntoIterator<Item = NodeId>>(&mut self, nodes: I) {
        nodes.into_iter().for_each(|node| self.insert(node));
    }
}

impl FromIterator<NodeId> for NodeSet {
    fn from_iter<I: IntoIterator<Item = NodeId>>(nodes: I) -> Self {
        let mut set = Self::default();
        set.extend(nodes);
        set
    }
}

impl fmt::Debug for NodeSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.iter().map(|node| node.0)).finish()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::collection::btree_set;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn behaves_like_a_set(a in btree_set(0..300u32, 0..9), b in btree_set(0..300u32, 0..9)) {
            let ids = |set: &BTreeSet<u32>| set.iter().copied().map(NodeId).collect::<Vec<_>>();
            let bitmap = |set: &BTreeSet<u32>| ids(set).into_iter().collect::<NodeSet>();
            prop_assert!(bitmap(&a).iter().eq(ids(&a)));
            prop_assert_eq!(bitmap(&a).difference(&bitmap(&b)), bitmap(&(&a - &b)));
            prop_assert_eq!(bitmap(&a).intersection(&bitmap(&b)), bitmap(&(&a & &b)));
            prop_assert_eq!(bitmap(&a).is_subset(&bitmap(&b)), a.is_subset(&b));

            let (region, mut union) = (Region::of(&ids(&a)), bitmap(&b));
            prop_assert_eq!(region.count_common(|index| union.word(index)) as usize, (&a & &b).len());
            union.insert_region(&region);
            prop_assert_eq!(union, bitmap(&(&a | &b)));
        }
    }
}
