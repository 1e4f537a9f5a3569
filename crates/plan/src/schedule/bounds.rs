//! Earlier answers of a plan. Bookings only add up, so no demand that is at least as large starts any sooner.

use foldhash::HashMap;
use muster_model::{Time, Uid};

use super::lane::Demand;
use super::queue::LaneKey;

/// A lane, and the user too where answers depend on who asks.
type Key = (LaneKey, Option<Uid>);

#[derive(Default)]
pub struct Bounds(HashMap<Key, Vec<(Demand, Time)>>);

const KEPT: usize = 32;

impl Bounds {
    pub fn clear(&mut self) {
        self.0.clear();
    }

    pub fn get(&self, key: Key, demand: Demand) -> Option<Time> {
        self.0.get(&key)?.iter().filter(|(lesser, _)| lesser.within(demand)).map(|&(_, start)| start).max()
    }

    pub fn note(&mut self, key: Key, demand: Demand, start: Time) {
        let bounds = self.0.entry(key).or_default();
        bounds.retain(|&(other, other_start)| !(demand.within(other) && start >= other_start));
        if bounds.len() == KEPT {
            bounds.remove(0);
        }
        bounds.push((demand, start));
    }
}
