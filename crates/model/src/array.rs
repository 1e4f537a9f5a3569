//! The task indices of job arrays, kept as ranges so that a million tasks cost as little as one.

use std::fmt;
use std::str::FromStr;

use minicbor::{Decode, Encode};

use crate::ParseError;

/// How many indices the overlapping, strided ranges of one expression may hold, since those are spelt out.
const MOST_INTERLEAVED: u64 = 1_000_000;

/// A set of indices, written like `1-9:2,20,30-40`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Encode, Decode)]
#[cbor(transparent)]
pub struct IndexSet(#[n(0)] Vec<Span>);

/// `first`, `first + stride` and so on to `last`, which is a member. A set's spans ascend and never overlap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
struct Span {
    #[n(0)]
    first: u32,
    #[n(1)]
    last: u32,
    #[n(2)]
    stride: u32,
}

/// The value of `--array`.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct ArraySpec {
    #[n(0)]
    pub tasks: IndexSet,
    /// The most tasks that may run at once.
    #[n(1)]
    pub throttle: Option<u32>,
}

impl Span {
    fn len(self) -> u64 {
        u64::from((self.last - self.first) / self.stride) + 1
    }

    fn iter(self) -> impl Iterator<Item = u32> + Clone {
        (self.first..=self.last).step_by(self.stride as usize)
    }

    /// The members from `low` to `high`.
    fn clip(self, low: u32, high: u32) -> Option<Self> {
        let skipped = low.saturating_sub(self.first).checked_next_multiple_of(self.stride)?;
        let first = self.first.checked_add(skipped)?;
        let last = first + self.last.min(high).checked_sub(first)? / self.stride * self.stride;
        Some(Self { first, last, stride: self.stride })
    }
}

impl IndexSet {
    pub fn len(&self) -> u64 {
        self.0.iter().map(|span| span.len()).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn first(&self) -> Option<u32> {
        self.0.first().map(|span| span.first)
    }

    pub fn last(&self) -> Option<u32> {
        self.0.last().map(|span| span.last)
    }

    /// The distance between neighbours if the set was written as one range, and otherwise 1.
    pub fn stride(&self) -> u32 {
        if let [only] = self.0[..] { only.stride } else { 1 }
    }

    pub fn contains(&self, index: u32) -> bool {
        self.overlapping(index, index).iter().any(|span| span.clip(index, index).is_some())
    }

    pub fn iter(&self) -> impl Iterator<Item = u32> + Clone + '_ {
        self.0.iter().flat_map(|span| span.iter())
    }

    /// False for a value that was forged on the wire; every other method assumes that this holds.
    pub fn is_well_formed(&self) -> bool {
        let whole = |span: &Span| span.stride > 0 && span.clip(span.first, span.last) == Some(*span);
        self.0.iter().all(whole) && self.0.windows(2).all(|pair| pair[0].last < pair[1].first)
    }

    pub fn remove(&mut self, index: u32) {
        let at = self.0.partition_point(|span| span.last < index);
        if self.contains(index) {
            let span = self.0[at];
            let below = index.checked_sub(1).and_then(|high| span.clip(0, high));
            let above = index.checked_add(1).and_then(|low| span.clip(low, u32::MAX));
            self.0.splice(at..=at, below.into_iter().chain(above));
        }
    }

    /// The members that are in `other`, and those that are not.
    pub fn split_by(&self, other: &Self) -> (Self, Self) {
        let (mut inside, mut outside) = (Self::default(), Self::default());
        for &span in &self.0 {
            let mut rest = Some(span);
            for &cut in other.overlapping(span.first, span.last) {
                let Some(remaining) = rest else { break };
                cut.first
                    .checked_sub(1)
                    .and_then(|high| remaining.clip(0, high))
                    .into_iter()
                    .for_each(|part| outside.push(part));
                if let Some(part) = remaining.clip(cut.first, cut.last) {
                    Self::sort_into(part, cut, &mut inside, &mut outside);
                }
                rest = cut.last.checked_add(1).and_then(|low| remaining.clip(low, u32::MAX));
            }
            rest.into_iter().for_each(|part| outside.push(part));
        }
        (inside, outside)
    }

    /// Shares out `part`, which lies within the bounds of `cut`.
    fn sort_into(part: Span, cut: Span, inside: &mut Self, outside: &mut Self) {
        let is_cut = |index| cut.clip(index, index).is_some();
        if part.stride.is_multiple_of(cut.stride) {
            if is_cut(part.first) { inside } else { outside }.push(part);
        } else {
            part.iter().for_each(|index| {
                if is_cut(index) { &mut *inside } else { &mut *outside }.push(index.into())
            });
        }
    }

    fn overlapping(&self, low: u32, high: u32) -> &[Span] {
        let from = &self.0[self.0.partition_point(|span| span.last < low)..];
        &from[..from.partition_point(|span| span.first <= high)]
    }

    /// Adds a span that lies above every member, or that touches the last one with a stride of 1.
    fn push(&mut self, mut span: Span) {
        if span.first == span.last {
            span.stride = 1;
        }
        match self.0.last_mut() {
            Some(last)
                if last.stride == 1 && span.stride == 1 && span.first <= last.last.saturating_add(1) =>
            {
                last.last = last.last.max(span.last);
            }
            _ => self.0.push(span),
        }
    }
}

impl From<u32> for Span {
    fn from(index: u32) -> Self {
        Self { first: index, last: index, stride: 1 }
    }
}

impl FromIterator<u32> for IndexSet {
    fn from_iter<I: IntoIterator<Item = u32>>(indices: I) -> Self {
        let mut sorted: Vec<u32> = indices.into_iter().collect();
        sorted.sort_unstable();
        let mut set = Self::default();
        sorted.into_iter().for_each(|index| set.push(index.into()));
        set
    }
}

impl FromStr for Span {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let number = |digits: &str| {
            digits.trim().parse::<u32>().map_err(|_| {
                ParseError(format!(
                    "{text:?} is not an index or a range such as 1-9 or 0-100:10, up to {}",
                    u32::MAX
                ))
            })
        };
        let (range, stride) = text.split_once(':').unwrap_or((text, "1"));
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let span = Self { first: number(first)?, last: number(last)?, stride: number(stride)? };
        let members = if span.stride > 0 { span.clip(span.first, span.last) } else { None };
        members.ok_or_else(|| ParseError(format!("the range {text:?} is empty")))
    }
}

impl FromStr for IndexSet {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let mut spans = text.split(',').map(str::parse).collect::<Result<Vec<Span>, _>>()?;
        spans.sort_unstable();
        let mut set = Self::default();
        spans.iter().for_each(|&span| set.push(span));
        if set.is_well_formed() {
            return Ok(set);
        }
        if set.len() > MOST_INTERLEAVED {
            return Err(ParseError(format!(
                "overlapping ranges with steps may hold {MOST_INTERLEAVED} indices at most"
            )));
        }
        Ok(set.iter().collect())
    }
}

impl fmt::Display for IndexSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (position, span) in self.0.iter().enumerate() {
            write!(f, "{}{}", if position > 0 { "," } else { "" }, span.first)?;
            match (span.len(), span.stride) {
                (1, _) => {}
                (_, 1) => write!(f, "-{}", span.last)?,
                (2, _) => write!(f, ",{}", span.last)?,
                (_, stride) => write!(f, "-{}:{stride}", span.last)?,
            }
        }
        Ok(())
    }
}

impl FromStr for ArraySpec {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let bare = text.replace(['[', ']'], "");
        let (tasks, throttle) = bare.split_once('%').unwrap_or((&bare, "0"));
        let throttle: u32 = throttle
            .trim()
            .parse()
            .map_err(|_| ParseError(format!("{throttle:?} after % is not a number of tasks")))?;
        Ok(Self { tasks: tasks.parse()?, throttle: (throttle > 0).then_some(throttle) })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;

    fn expression() -> impl Strategy<Value = (IndexSet, BTreeSet<u32>)> {
        proptest::collection::vec((0..60u32, 0..30u32, 1..5usize), 1..4).prop_map(|spans| {
            let text: Vec<_> =
                spans.iter().map(|(low, more, by)| format!("{low}-{}:{by}", low + more)).collect();
            let members = spans.iter().flat_map(|&(low, more, by)| (low..=low + more).step_by(by)).collect();
            (text.join(",").parse().unwrap(), members)
        })
    }

    proptest! {
        #[test]
        fn behaves_like_a_set((mut a, mut plain_a) in expression(), (b, plain_b) in expression(), gone in 0..90u32) {
            a.remove(gone);
            plain_a.remove(&gone);
            let (inside, outside) = a.split_by(&b);
            prop_assert!(a.iter().eq(plain_a.iter().copied()));
            prop_assert!(inside.iter().eq(plain_a.intersection(&plain_b).copied()));
            prop_assert!(outside.iter().eq(plain_a.difference(&plain_b).copied()));
            prop_assert!(a.is_well_formed() && inside.is_well_formed() && outside.is_well_formed());
            prop_assert!(b.to_string().parse::<IndexSet>().unwrap().iter().eq(b.iter()));
        }
    }

    #[test]
    fn a_huge_array_stays_one_range() {
        let spec: ArraySpec = "0-4294967295%10".parse().unwrap();
        assert_eq!((spec.tasks.len(), spec.throttle, spec.tasks.0.len()), (1 << 32, Some(10), 1));
    }

    #[test]
    fn nonsense_is_refused() {
        for text in ["", "5-1", "1-5:0", "a", "1,,2", "1-3%x", "-1"] {
            assert!(text.parse::<ArraySpec>().is_err(), "{text}");
        }
    }
}
