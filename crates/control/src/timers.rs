//! At most one moment for each key, taken out in order of time.

use std::collections::BTreeSet;
use std::hash::Hash;

use foldhash::HashMap;
use muster_model::Time;

pub struct Timers<K> {
    order: BTreeSet<(Time, K)>,
    by_key: HashMap<K, Time>,
}

impl<K> Default for Timers<K> {
    fn default() -> Self {
        Self { order: BTreeSet::new(), by_key: HashMap::default() }
    }
}

impl<K: Clone + Ord + Hash> Timers<K> {
    pub fn set(&mut self, key: &K, at: Option<Time>) {
        if let Some(earlier) = self.by_key.remove(key) {
            self.order.remove(&(earlier, key.clone()));
        }
        self.by_key.extend(at.map(|at| (key.clone(), at)));
        self.order.extend(at.map(|at| (at, key.clone())));
    }

    /// An earlier moment stays.
    pub fn set_by(&mut self, key: &K, at: Time) {
        if self.by_key.get(key).is_none_or(|&known| at < known) {
            self.set(key, Some(at));
        }
    }

    pub fn contains(&self, key: &K) -> bool {
        self.by_key.contains_key(key)
    }

    pub fn next(&self) -> Option<Time> {
        self.order.first().map(|&(at, _)| at)
    }

    pub fn take_due(&mut self, now: Time) -> Option<K> {
        self.next().filter(|&at| at <= now)?;
        let (_, key) = self.order.pop_first()?;
        self.by_key.remove(&key);
        Some(key)
    }
}
