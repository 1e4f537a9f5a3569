//! The kinds of limit: what each measures, and over which jobs.

use std::collections::BTreeMap;

use minicbor::{Decode, Encode};
use muster_model::Tres;

/// Times are in minutes. A limit that counts no resource has no [`Tres`].
pub type Limits = BTreeMap<(Limit, Option<Tres>), u64>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
pub struct Limit(#[n(0)] pub Reach, #[n(1)] pub Measure);

/// Whose jobs a limit adds up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
#[cbor(index_only)]
pub enum Reach {
    /// All those of the QOS, or of the association and those beneath it.
    #[n(0)]
    Group,
    #[n(1)]
    Account,
    #[n(2)]
    User,
    /// Each job by itself.
    #[n(3)]
    Job,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
#[cbor(index_only)]
pub enum Measure {
    /// Jobs that have started and not ended.
    #[n(0)]
    Running,
    /// Jobs that wait or run.
    #[n(1)]
    Submitted,
    /// A resource, while it is allocated.
    #[n(2)]
    Held,
    /// A resource times the time it has been used for or, of one job, its time limit.
    #[n(3)]
    Minutes,
    /// A resource times the time that running jobs have left.
    #[n(4)]
    MinutesLeft,
    /// The time that jobs have run or, of one job, its time limit.
    #[n(5)]
    Wall,
    #[n(6)]
    HeldPerNode,
    /// The one limit from below.
    #[n(7)]
    Least,
    /// Waiting jobs whose priority grows with their age.
    #[n(8)]
    Accruing,
}

impl Limit {
    pub fn counts_resources(self) -> bool {
        !matches!(self.1, Measure::Running | Measure::Submitted | Measure::Accruing | Measure::Wall)
    }

    pub fn counts_time(self) -> bool {
        matches!(self.1, Measure::Minutes | Measure::MinutesLeft | Measure::Wall)
    }

    /// Whether it is an amount of resources at one moment.
    pub fn counts_amounts(self) -> bool {
        self.counts_resources() && !self.counts_time()
    }

    /// A QOS may have any limit, and an association only these.
    pub fn suits_associations(self) -> bool {
        match self {
            Self(Reach::Group, _) => true,
            Self(Reach::Account, _) => false,
            Self(Reach::User, measure) => {
                matches!(measure, Measure::Running | Measure::Submitted | Measure::Accruing)
            }
            Self(Reach::Job, measure) => measure != Measure::Least,
        }
    }
}
