//! Advance reservations, and the changes that can be made to one.

use std::collections::BTreeSet;

use minicbor::{Decode, Encode};

use crate::{LicenseCount, RequestId, Seconds, Text, Time};

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Reservation {
    #[n(0)]
    pub name: Text,
    /// The request that made it.
    #[n(1)]
    pub request: RequestId,
    /// Of the present or next time, if it recurs.
    #[n(2)]
    pub start: Time,
    #[n(3)]
    pub duration: Seconds,
    /// A host list.
    #[n(4)]
    pub nodes: Text,
    /// The cores that it has on those of its nodes that it does not have whole.
    #[n(5)]
    pub parts: Vec<(Text, u32)>,
    #[n(6)]
    pub licenses: Vec<LicenseCount>,
    #[n(7)]
    pub users: Roll,
    #[n(8)]
    pub groups: Roll,
    #[n(9)]
    pub accounts: Roll,
    #[n(10)]
    pub partition: Option<Text>,
    #[n(11)]
    pub features: Option<Text>,
    #[n(12)]
    pub flags: BTreeSet<ReservationFlag>,
    /// `PURGE_COMP`: it ends once it has had no job for so long.
    #[n(13)]
    pub purge_after: Option<Seconds>,
    /// `CoreCnt`, if it was asked for by cores.
    #[n(14)]
    pub cores: Option<u32>,
    /// ResvProlog has run for this time.
    #[n(15)]
    pub announced: bool,
}

/// Those who may use a reservation or, if it `denies`, the only ones who may not. An empty one asks nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct Roll {
    #[n(0)]
    pub denies: bool,
    #[n(1)]
    pub members: Vec<Enrolled>,
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Enrolled {
    #[n(0)]
    pub name: Text,
    /// The uid or gid. An account has none.
    #[n(1)]
    pub id: Option<u32>,
}

/// In the order in which Slurm lists them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
#[cbor(index_only)]
pub enum ReservationFlag {
    #[n(0)]
    Maint,
    #[n(1)]
    Flex,
    #[n(2)]
    Overlap,
    #[n(3)]
    IgnoreJobs,
    #[n(4)]
    Hourly,
    #[n(5)]
    Daily,
    #[n(6)]
    Weekday,
    #[n(7)]
    Weekend,
    #[n(8)]
    Weekly,
    /// Its nodes were named.
    #[n(9)]
    SpecNodes,
    #[n(10)]
    AllNodes,
    #[n(11)]
    AnyNodes,
    #[n(12)]
    Static,
    #[n(13)]
    PartNodes,
    #[n(14)]
    ReplaceDown,
    #[n(15)]
    NoHoldJobsAfter,
    #[n(16)]
    Magnetic,
    #[n(17)]
    UserDelete,
}

/// One `KEY=VALUE` of `scontrol create` or `update`.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub enum ReservationChange {
    #[n(0)]
    Start(#[n(0)] Time),
    #[n(1)]
    End(#[n(0)] Time),
    #[n(2)]
    Duration(#[n(0)] Sign, #[n(1)] Seconds),
    /// A host list or `ALL`. An empty one leaves the choice to the controller.
    #[n(3)]
    Nodes(#[n(0)] Sign, #[n(1)] Text),
    #[n(4)]
    NodeCount(#[n(0)] u32),
    #[n(5)]
    CoreCount(#[n(0)] u32),
    #[n(6)]
    Licenses(#[n(0)] Vec<LicenseCount>),
    #[n(7)]
    Users(#[n(0)] Sign, #[n(1)] Vec<Enrolled>),
    #[n(8)]
    Groups(#[n(0)] Sign, #[n(1)] Vec<Enrolled>),
    #[n(9)]
    Accounts(#[n(0)] Sign, #[n(1)] Vec<Enrolled>),
    #[n(10)]
    Partition(#[n(0)] Option<Text>),
    #[n(11)]
    Features(#[n(0)] Option<Text>),
    #[n(12)]
    Flag(#[n(0)] ReservationFlag, #[n(1)] bool),
    #[n(13)]
    PurgeAfter(#[n(0)] Option<Seconds>),
    /// Goes on to its next time.
    #[n(14)]
    Skip,
}

/// `=`, `+=` or `-=`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
#[cbor(index_only)]
pub enum Sign {
    #[n(0)]
    Set,
    #[n(1)]
    Add,
    #[n(2)]
    Remove,
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub enum ReservationVerb {
    /// With no name, the controller makes one up.
    #[n(0)]
    Create(#[n(0)] Option<Text>, #[n(1)] Vec<ReservationChange>),
    #[n(1)]
    Update(#[n(0)] Text, #[n(1)] Vec<ReservationChange>),
    #[n(2)]
    Delete(#[n(0)] Text),
}

/// The reservation that an attempt runs in.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Tenure {
    #[n(0)]
    pub reservation: Text,
    /// When the attempt is ended for that reason, if ever.
    #[n(1)]
    pub cutoff: Option<Time>,
}

impl Reservation {
    pub fn end(&self) -> Time {
        self.start + self.duration
    }

    pub fn is_active(&self, now: Time) -> bool {
        (self.start..self.end()).contains(&now)
    }

    pub fn has(&self, flag: ReservationFlag) -> bool {
        self.flags.contains(&flag)
    }

    /// The flags that say how it recurs. A stored one has one at most.
    pub fn periods(&self) -> impl Iterator<Item = ReservationFlag> {
        self.flags.range(ReservationFlag::Hourly..=ReservationFlag::Weekly).copied()
    }
}

impl Roll {
    pub fn admits(&self, is_theirs: impl FnMut(&Enrolled) -> bool) -> bool {
        self.members.is_empty() || self.members.iter().any(is_theirs) != self.denies
    }
}

impl ReservationFlag {
    /// As `scontrol show` spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Maint => "MAINT",
            Self::Flex => "FLEX",
            Self::Overlap => "OVERLAP",
            Self::IgnoreJobs => "IGNORE_JOBS",
            Self::Hourly => "HOURLY",
            Self::Daily => "DAILY",
            Self::Weekday => "WEEKDAY",
            Self::Weekend => "WEEKEND",
            Self::Weekly => "WEEKLY",
            Self::SpecNodes => "SPEC_NODES",
            Self::AllNodes => "ALL_NODES",
            Self::AnyNodes => "ANY_NODES",
            Self::Static => "STATIC",
            Self::PartNodes => "PART_NODES",
            Self::ReplaceDown => "REPLACE_DOWN",
            Self::NoHoldJobsAfter => "NO_HOLD_JOBS_AFTER_END",
            Self::Magnetic => "MAGNETIC",
            Self::UserDelete => "USER_DELETE",
        }
    }
}
