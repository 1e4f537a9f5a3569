//! A set of small numbers: the CPUs or devices of one node.

use std::fmt;

use minicbor::encode::{self, Write};
use minicbor::{Decode, Decoder, Encode, Encoder, decode};
use smallvec::SmallVec;

use crate::IndexSet;

/// A bitmap that needs no heap up to 128 members. Its last word is never zero, so equal sets compare equal.
#[derive(Default, PartialEq, Eq, Hash)]
pub struct IdSet(SmallVec<[u64; 2]>);

impl IdSet {
    pub fn len(&self) -> u32 {
        self.0.iter().map(|word| word.count_ones()).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains(&self, id: u32) -> bool {
        self.0.get(id as usize / 64).is_some_and(|word| word >> (id % 64) & 1 == 1)
    }

    pub fn insert(&mut self, id: u32) {
        let word = id as usize / 64;
        if word >= self.0.len() {
            self.0.resize(word + 1, 0);
        }
        self.0[word] |= 1 << (id % 64);
    }

    pub fn insert_all(&mut self, other: &Self) {
        if other.0.len() > self.0.len() {
            self.0.resize(other.0.len(), 0);
        }
        self.0.iter_mut().zip(&other.0).for_each(|(word, added)| *word |= added);
    }

    pub fn remove_all(&mut self, other: &Self) {
        self.0.iter_mut().zip(&other.0).for_each(|(word, removed)| *word &= !removed);
        self.trim();
    }

    pub fn difference(&self, other: &Self) -> Self {
        let mut rest = self.clone();
        rest.remove_all(other);
        rest
    }

    pub fn intersection(&self, other: &Self) -> Self {
        let mut both = Self(self.0.iter().zip(&other.0).map(|(a, b)| a & b).collect());
        both.trim();
        both
    }

    pub fn is_disjoint(&self, other: &Self) -> bool {
        self.0.iter().zip(&other.0).all(|(a, b)| a & b == 0)
    }

    pub fn is_subset(&self, other: &Self) -> bool {
        self.0.len() <= other.0.len() && self.0.iter().zip(&other.0).all(|(a, b)| a & !b == 0)
    }

    /// The members, lowest first.
    pub fn iter(&self) -> impl Iterator<Item = u32> + Clone + '_ {
        self.0.iter().zip(0u32..).flat_map(|(&word, index)| {
            std::iter::successors(Some(word), |rest| Some(rest & rest.wrapping_sub(1)))
                .take_while(|&rest| rest != 0)
                .map(move |rest| index * 64 + rest.trailing_zeros())
        })
    }

    /// Its `count` lowest members, or all if it has fewer.
    pub fn lowest(&self, mut count: u32) -> Self {
        for (at, &word) in self.0.iter().enumerate().filter(|&(_, &word)| word != 0) {
            let Some(left) = count.checked_sub(word.count_ones()).filter(|&left| left > 0) else {
                let mut lowest = Self(SmallVec::from_slice(&self.0[..=at]));
                lowest.0[at] = (count..word.count_ones()).fold(word, |rest, _| rest & !(1 << rest.ilog2()));
                lowest.trim();
                return lowest;
            };
            count = left;
        }
        self.clone()
    }

    fn trim(&mut self) {
        while self.0.last() == Some(&0) {
            self.0.pop();
        }
    }
}

impl Clone for IdSet {
    /// A `SmallVec` clones itself word by word.
    fn clone(&self) -> Self {
        Self(SmallVec::from_slice(&self.0))
    }
}

impl Extend<u32> for IdSet {
    fn extend<I: IntoIterator<Item = u32>>(&mut self, ids: I) {
        ids.into_iter().for_each(|id| self.insert(id));
    }
}

impl FromIterator<u32> for IdSet {
    fn from_iter<I: IntoIterator<Item = u32>>(ids: I) -> Self {
        let mut set = Self::default();
        set.extend(ids);
        set
    }
}

impl fmt::Display for IdSet {
    /// As `0-3,8`, which is also the kernel's list format.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.iter().collect::<IndexSet>().fmt(f)
    }
}

impl fmt::Debug for IdSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{{{self}}}")
    }
}

impl<C> Encode<C> for IdSet {
    fn encode<W: Write>(&self, e: &mut Encoder<W>, ctx: &mut C) -> Result<(), encode::Error<W::Error>> {
        self.0.as_slice().encode(e, ctx)
    }
}

impl<'b, C> Decode<'b, C> for IdSet {
    fn decode(d: &mut Decoder<'b>, _: &mut C) -> Result<Self, decode::Error> {
        let mut set = Self(d.array_iter::<u64>()?.collect::<Result<_, _>>()?);
        set.trim();
        Ok(set)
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
        fn behaves_like_a_set(a in btree_set(0..200u32, 0..9), b in btree_set(0..200u32, 0..9)) {
            let bitmap = |ids: &BTreeSet<u32>| ids.iter().copied().collect::<IdSet>();
            prop_assert!(bitmap(&a).iter().eq(a.iter().copied()));
            prop_assert_eq!(bitmap(&a).difference(&bitmap(&b)), bitmap(&(&a - &b)));
            prop_assert_eq!(bitmap(&a).intersection(&bitmap(&b)), bitmap(&(&a & &b)));
            prop_assert_eq!(bitmap(&a).is_disjoint(&bitmap(&b)), a.is_disjoint(&b));
            prop_assert_eq!(bitmap(&a).lowest(b.len() as u32), a.iter().copied().take(b.len()).collect());
            prop_assert_eq!(bitmap(&a).is_subset(&bitmap(&b)), a.is_subset(&b));
        }
    }
}
