//! The order of the rows of a table.

use std::cmp::Ordering;

use crate::field::Getter;
use crate::value::Value;

pub struct Key<R> {
    pub rank: Getter<R>,
    pub descending: bool,
}

/// Tells whether the rows that it is shown, one by one, are sorted.
pub struct OrderCheck<'r, R> {
    keys: &'r [Key<R>],
    last: Vec<Value<'r>>,
    pub holds: bool,
}

impl<R> Key<R> {
    /// Stable, so that sorting by each key from the last to the first sorts by all.
    pub fn sort(&self, rows: &mut [&R]) {
        let mut ranked: Vec<(Value, &R)> = rows.iter().map(|&row| ((self.rank)(row), row)).collect();
        ranked.sort_by(|(a, _), (b, _)| self.compare(a, b));
        rows.iter_mut().zip(ranked).for_each(|(slot, (_, row))| *slot = row);
    }

    fn compare(&self, a: &Value, b: &Value) -> Ordering {
        if self.descending { b.cmp(a) } else { a.cmp(b) }
    }
}

impl<'r, R> OrderCheck<'r, R> {
    pub fn new(keys: &'r [Key<R>]) -> Self {
        Self { keys, last: Vec::new(), holds: true }
    }

    pub fn admits(&mut self, row: &'r R) -> bool {
        if self.last.is_empty() {
            self.last.extend(self.keys.iter().map(|key| (key.rank)(row)));
        }
        let mut order = Ordering::Equal;
        for (key, last) in self.keys.iter().zip(&mut self.last) {
            let value = (key.rank)(row);
            order = order.then_with(|| key.compare(last, &value));
            *last = value;
        }
        self.holds &= order.is_le();
        self.holds
    }
}

#[cfg(test)]
mod tests {
    use std::cmp::Reverse;

    use proptest::prelude::*;

    use super::*;

    const KEYS: [Key<(u32, u32)>; 2] = [
        Key { rank: |row| row.0.into(), descending: false },
        Key { rank: |row| row.1.into(), descending: true },
    ];

    proptest! {
        #[test]
        fn agrees_with_a_plain_sort(rows in proptest::collection::vec((0..3u32, 0..3u32), 0..6)) {
            let mut expected = rows.clone();
            expected.sort_by_key(|&(first, second)| (first, Reverse(second)));
            let mut sorted: Vec<_> = rows.iter().collect();
            KEYS.iter().rev().for_each(|key| key.sort(&mut sorted));
            prop_assert!(sorted.into_iter().eq(&expected));
            let mut check = OrderCheck::new(&KEYS);
            prop_assert_eq!(rows.iter().all(|row| check.admits(row)), rows == expected);
        }
    }
}
