//! The rule of priority/responsive: jobs that are likely to be short go first, until a job that they pass is overdue.

use muster_model::{Seconds, Time, Tres, TresCounts};

use crate::Prediction;

/// A job that costs less than this is quick, and has resources kept for it.
const QUICK: f64 = 200.0;
/// The share of a partition at which a job's cost is its likely run time.
const USUAL_SHARE: f64 = 0.01;
/// The factor of a job that is not overdue stays below this.
const MOST_FACTOR: f64 = 0.9;
/// How many turnovers of its partition the narrowest job may be passed for, and the widest. A wide job then still has
/// to wait for the machine to empty.
const PATIENCE_OF_NARROW: f64 = 7.0;
const PATIENCE_OF_WIDE: f64 = PATIENCE_OF_NARROW / 4.0;

/// Where a job that is free to start stands.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Assessment {
    /// From then on it is overdue.
    pub due: Time,
    pub place: Place,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Place {
    Overdue,
    /// The oldest of its kind, which stands for them all. So a new prediction moves one job, however many wait.
    Front {
        expected: Seconds,
        /// In seconds. Less goes first.
        cost: f32,
        /// Others of its kind wait and none runs, so its start will tell how long they all take.
        is_scout: bool,
    },
    Follower,
}

impl Place {
    /// `untried` is how many jobs of its kind wait while none runs.
    pub fn front(Prediction { seconds, rate }: Prediction, share: f64, untried: u64) -> Self {
        // The order of seconds / rate gives one processor the least mean slowdown.
        let cost = (seconds / rate * (share / USUAL_SHARE).sqrt() / untried.max(1) as f64).sqrt();
        Self::Front { expected: Seconds(seconds as u32), cost: cost as f32, is_scout: untried > 1 }
    }

    /// That of an overdue job grows with its `age` without bound, so that no weight or nice can keep it back for ever.
    pub fn factor(self, age: f64) -> f64 {
        match self {
            Self::Overdue => 1.0 + age,
            Self::Front { cost, .. } => MOST_FACTOR / (1.0 + (f64::from(cost) / QUICK).sqrt().sqrt()),
            Self::Follower => 0.0,
        }
    }

    pub fn reserves(self) -> bool {
        match self {
            Self::Overdue => true,
            Self::Front { cost, .. } => f64::from(cost) < QUICK,
            Self::Follower => false,
        }
    }
}

/// For how long later jobs may go first.
pub fn patience(turnover: f64, share: f64) -> Seconds {
    Seconds((turnover * (PATIENCE_OF_NARROW + share * (PATIENCE_OF_WIDE - PATIENCE_OF_NARROW))) as u32)
}

/// The greatest part that a job takes of a partition's CPUs or of any of its generic resources.
pub fn share(taken: &TresCounts, capacity: &TresCounts) -> f64 {
    let counted = taken.iter().filter(|(tres, _)| matches!(tres, Tres::Cpu | Tres::Gres(_)));
    counted
        .map(|(tres, count)| count as f64 / capacity.get(tres).max(count).max(1) as f64)
        .fold(0.0, f64::max)
}
