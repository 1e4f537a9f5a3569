//! What associations and QOS have used, fading with time.

use std::collections::BTreeMap;

use imbl::OrdMap;
use minicbor::{Decode, Encode};
use muster_model::{Real, Shared, Time, Tres, TresCounts};

use crate::{Habits, Lesson};

/// What usage is recorded for, by id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
pub enum Meter {
    #[n(0)]
    Association(#[n(0)] u32),
    #[n(1)]
    Qos(#[n(0)] u32),
}

/// Cheap to clone.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// Every running job has been charged up to this moment, and no further.
    pub settled: Time,
    /// An account's reading includes all that was charged beneath it.
    pub readings: OrdMap<Meter, Shared<Used>>,
    pub habits: Habits,
}

/// In seconds, times the QOS's UsageFactor.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct Used {
    /// Billing with its fraction, which fair-share goes by.
    #[n(0)]
    pub raw: Real,
    #[n(1)]
    pub wall: Real,
    #[n(2)]
    pub resources: BTreeMap<Tres, Real>,
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub enum UsageChange {
    #[n(0)]
    Added(#[n(0)] Vec<Meter>, #[n(1)] Used),
    /// Every reading but the `spared` is multiplied by `kept`. The running jobs' charges up to `at` follow.
    #[n(1)]
    Settled {
        #[n(0)]
        at: Time,
        #[n(1)]
        kept: Real,
        #[n(2)]
        spared: Vec<Meter>,
    },
    #[n(2)]
    Removed(#[n(0)] Vec<Meter>, #[n(1)] Used),
    #[n(10)]
    Learned(#[n(0)] Lesson),
}

/// A reading that has fallen below this many seconds is dropped.
const NEGLIGIBLE: f64 = 1e-3;

impl Usage {
    pub fn apply(&mut self, change: &UsageChange) {
        match change {
            UsageChange::Added(meters, used) => meters.iter().for_each(|&meter| self.add(meter, used, 1.0)),
            UsageChange::Removed(meters, used) => {
                meters.iter().for_each(|&meter| self.add(meter, used, -1.0))
            }
            UsageChange::Learned(lesson) => self.habits.learn(lesson),
            UsageChange::Settled { at, kept, spared } => {
                self.settled = *at;
                if kept.0 < 1.0 {
                    self.fade(kept.0, spared);
                }
            }
        }
    }

    pub fn raw(&self, meter: Meter) -> f64 {
        self.readings.get(&meter).map_or(0.0, |used| used.raw.0)
    }

    /// The seconds of a resource or, with none, of wall time.
    pub fn seconds(&self, meter: Meter, tres: Option<&Tres>) -> f64 {
        let used = self.readings.get(&meter);
        let reading = used.and_then(|used| tres.map_or(Some(&used.wall), |tres| used.resources.get(tres)));
        reading.map_or(0.0, |seconds| seconds.0)
    }

    fn add(&mut self, meter: Meter, used: &Used, times: f64) {
        let reading = self.readings.entry(meter).or_default().make_mut();
        reading.add(used, times);
        if reading.is_negligible() {
            self.readings.remove(&meter);
        }
    }

    fn fade(&mut self, kept: f64, spared: &[Meter]) {
        let meters: Vec<Meter> = self.readings.keys().filter(|it| !spared.contains(it)).copied().collect();
        for meter in meters {
            let Some(used) = self.readings.get_mut(&meter).map(Shared::make_mut) else { continue };
            let amounts = used.resources.values_mut().chain([&mut used.raw, &mut used.wall]);
            amounts.for_each(|amount| amount.0 *= kept);
            if used.is_negligible() {
                self.readings.remove(&meter);
            }
        }
    }
}

impl Used {
    /// What holding `counts`, at this billing, comes to in so many seconds.
    pub fn by(counts: &TresCounts, billing: f64, seconds: f64) -> Self {
        let resources = counts.iter().map(|(tres, count)| (tres.clone(), Real(count as f64 * seconds)));
        Self { raw: Real(billing * seconds), wall: Real(seconds), resources: resources.collect() }
    }

    pub fn add(&mut self, other: &Self, times: f64) {
        let add = |sum: &mut Real, more: Real| sum.0 = (sum.0 + more.0 * times).max(0.0);
        add(&mut self.raw, other.raw);
        add(&mut self.wall, other.wall);
        for (tres, &seconds) in &other.resources {
            add(self.resources.entry(tres.clone()).or_default(), seconds);
        }
    }

    fn is_negligible(&self) -> bool {
        self.raw.0.max(self.wall.0) < NEGLIGIBLE
    }
}
