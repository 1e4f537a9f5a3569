//! The order of the rows of a table.
//!
//! Fetching a record from memory costs more than writing or comparing it. So each row is visited once, and what is
//! sorted is numbers that stand for the values of its keys.

use crate::field::Getter;
use crate::value::Value;

/// One sort key's values, row by row.
pub struct Key<'r, R> {
    rank: Getter<R>,
    descending: bool,
    /// Neighbours mostly agree, and then share a value.
    values: Vec<Value<'r>>,
    /// For each row, a position in `values`.
    rows: Vec<u32>,
}

impl<'r, R> Key<'r, R> {
    pub fn new(rank: Getter<R>, descending: bool) -> Self {
        Self { rank, descending, values: Vec::new(), rows: Vec::new() }
    }

    pub fn note(&mut self, row: &'r R) {
        let value = (self.rank)(row);
        if self.values.last() != Some(&value) {
            self.values.push(value);
        }
        self.rows.push(self.values.len() as u32 - 1);
    }

    /// For each of `values`, how many different ones come before it.
    fn places(&self) -> Vec<u32> {
        let value = |position: u32| &self.values[position as usize];
        let mut sorted: Vec<u32> = (0..self.values.len() as u32).collect();
        sorted
            .sort_by(|&a, &b| if self.descending { value(b).cmp(value(a)) } else { value(a).cmp(value(b)) });
        let mut places = vec![0; sorted.len()];
        for (equals, place) in sorted.chunk_by(|&a, &b| value(a) == value(b)).zip(0..) {
            equals.iter().for_each(|&position| places[position as usize] = place);
        }
        places
    }
}

/// The positions of the `count` rows that the keys have noted, in order. Rows that tie stay as they came.
pub fn sorted<R>(keys: &[Key<'_, R>], count: usize) -> Vec<u32> {
    let mut order: Vec<u32> = (0..count as u32).collect();
    for key in keys.iter().rev().filter(|key| key.values.len() > 1) {
        let places = key.places();
        order.sort_by_key(|&row| places[key.rows[row as usize] as usize]);
    }
    order
}

#[cfg(test)]
mod tests {
    use std::cmp::Reverse;

    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn agrees_with_a_plain_sort(rows in proptest::collection::vec((0..3u32, 0..3u32, 0..9u32), 0..12)) {
            let mut keys: [Key<(u32, u32, u32)>; 2] =
                [Key::new(|row| row.0.into(), false), Key::new(|row| row.1.into(), true)];
            rows.iter().for_each(|row| keys.iter_mut().for_each(|key| key.note(row)));
            let mut expected = rows.clone();
            expected.sort_by_key(|&(first, second, _)| (first, Reverse(second)));
            prop_assert!(sorted(&keys, rows.len()).into_iter().map(|at| rows[at as usize]).eq(expected));
        }
    }
}
