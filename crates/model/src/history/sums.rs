//! Use of the machine, summed by the hour, which is what `sreport` reads.

use std::collections::BTreeMap;

use minicbor::{Decode, Encode};

use super::{Entry, Period};
use crate::{Gid, Seconds, Text, Time, TresCounts, Uid};

pub const HOUR: i64 = 3600;

/// All that a report can tell jobs apart by.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Encode, Decode)]
pub struct Party {
    #[n(0)]
    pub user: Text,
    #[n(1)]
    pub uid: Uid,
    #[n(2)]
    pub gid: Gid,
    #[n(3)]
    pub account: Option<Text>,
    #[n(4)]
    pub wckey: Option<Text>,
    #[n(5)]
    pub qos: Option<Text>,
    #[n(6)]
    pub partition: Text,
    /// The size of each job.
    #[n(7)]
    pub cpus: u64,
}

/// What a party used in one period.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct Use {
    #[n(0)]
    pub seconds: TresCounts,
    /// How many of its jobs started in the period.
    #[n(1)]
    pub started: u64,
    /// How many were running already when the period began.
    #[n(2)]
    pub carried: u64,
}

/// CPU-seconds in one hour.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Load {
    pub allocated: u64,
    /// Of jobs that were free to start.
    pub waiting: u64,
}

/// What the machine has, from one moment on.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct Capacity {
    #[n(0)]
    pub all: TresCounts,
    /// Down, or drained and empty.
    #[n(1)]
    pub down: TresCounts,
    /// Powered down, or not there yet.
    #[n(2)]
    pub off: TresCounts,
}

/// Sums periods by the hour, at a cost for each that does not grow with its length.
#[derive(Debug, Default)]
pub struct Hours(BTreeMap<i64, Edge>);

/// The changes of rate within one hour.
#[derive(Clone, Copy, Debug, Default)]
struct Edge {
    rate: i128,
    /// What they add before the hour is out.
    amount: i128,
}

impl Party {
    /// `None` if the attempt has not started.
    pub fn of(entry: &Entry, allocated: &TresCounts) -> Option<Self> {
        let (job, labels) = (&entry.job, &entry.job.spec.labels);
        Some(Self {
            partition: job.run.as_ref()?.partition.clone(),
            user: job.owner.user.clone(),
            uid: job.owner.uid,
            gid: job.owner.gid,
            account: labels.account.clone(),
            wckey: labels.wckey.clone(),
            qos: labels.qos.clone(),
            cpus: allocated.get(&crate::Tres::Cpu),
        })
    }
}

impl Use {
    /// Adds what falls in `period` of a job that had `allocated` while `running`.
    pub fn add_run(&mut self, period: Period, running: Period, allocated: &TresCounts) {
        let Seconds(seconds) = running.within(period).length();
        self.started += u64::from((period.from..period.until).contains(&running.from));
        self.carried += u64::from(running.from < period.from && seconds > 0);
        for (tres, count) in allocated.iter() {
            self.seconds.add(tres.clone(), count.saturating_mul(seconds.into()));
        }
    }

    /// Adds more of the same period.
    pub fn add(&mut self, other: &Self) {
        other.seconds.iter().for_each(|(tres, seconds)| self.seconds.add(tres.clone(), seconds));
        self.started += other.started;
        self.carried += other.carried;
    }

    pub fn jobs(&self) -> u64 {
        self.started + self.carried
    }
}

impl Hours {
    /// Adds `rate` for each second of `period`.
    pub fn add(&mut self, period: Period, rate: u64) {
        if period.from >= period.until {
            return;
        }
        for (Time(at), rate) in [(period.from, i128::from(rate)), (period.until, -i128::from(rate))] {
            let edge = self.0.entry(at.div_euclid(HOUR)).or_default();
            edge.rate += rate;
            edge.amount += rate * i128::from(HOUR - at.rem_euclid(HOUR));
        }
    }

    /// The start and the sum of each hour that has any, in order.
    pub fn sums(&self) -> Vec<(Time, u64)> {
        let (mut sums, mut rate, mut next) = (Vec::new(), 0, 0);
        let mut note = |hour: i64, amount: i128| {
            sums.extend((amount > 0).then(|| (Time(hour * HOUR), amount.try_into().unwrap_or(u64::MAX))));
        };
        for (&hour, edge) in &self.0 {
            let whole = rate * i128::from(HOUR);
            if rate > 0 {
                (next..hour).for_each(|between| note(between, whole));
            }
            note(hour, whole + edge.amount);
            (rate, next) = (rate + edge.rate, hour + 1);
        }
        sums
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hours_sum_as_a_count_of_every_second_does() {
        let periods = [(10, 20, 3), (3599, 3601, 1), (100, 15_000, 2), (36_000, 39_600, 7), (50, 50, 9)];
        let (mut hours, mut counted) = (Hours::default(), BTreeMap::new());
        for (from, until, rate) in periods {
            hours.add(Period { from: Time(from), until: Time(until) }, rate);
            (from..until).for_each(|second| *counted.entry(Time(second / HOUR * HOUR)).or_insert(0) += rate);
        }
        assert_eq!(hours.sums(), Vec::from_iter(counted));
    }
}
