//! Qualities of service.

use std::collections::BTreeSet;

use minicbor::{Decode, Encode};
use muster_model::{Real, Seconds, Text};

use crate::Limits;

/// The QOS of a job that names none, unless its association has a default.
pub const NORMAL: &str = "normal";

#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct Qos {
    #[n(0)]
    pub id: u32,
    #[n(1)]
    pub description: Text,
    #[n(2)]
    pub priority: u32,
    #[n(3)]
    pub flags: BTreeSet<QosFlag>,
    #[n(4)]
    pub limits: Limits,
    /// What a second of its jobs counts for.
    #[n(5)]
    pub usage_factor: Option<Real>,
    /// What its jobs' associations' limits on resources are multiplied by.
    #[n(6)]
    pub limit_factor: Option<Real>,
    /// The QOS whose jobs its own may preempt.
    #[n(7)]
    pub preempt: BTreeSet<Text>,
    /// What is done to its jobs when they are preempted. `None` is the cluster's mode.
    #[n(8)]
    pub preempt_mode: Option<QosPreemptMode>,
    /// `PreemptMode=WITHIN`: it is kept for dumps, and has no effect.
    #[n(9)]
    pub preempt_within: bool,
    #[n(10)]
    pub grace_time: Seconds,
    #[n(11)]
    pub preempt_exempt_time: Option<Seconds>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
#[cbor(index_only)]
pub enum QosFlag {
    /// Muster does this for every QOS.
    #[n(0)]
    DenyOnLimit,
    #[n(1)]
    OverPartQos,
    #[n(2)]
    RequiresReservation,
    #[n(3)]
    NoDecay,
    #[n(4)]
    UsageFactorSafe,
    #[n(5)]
    NoReserve,
    #[n(6)]
    PartitionTimeLimit,
    #[n(7)]
    PartitionMaxNodes,
    #[n(8)]
    PartitionMinNodes,
    /// Its limits on resources are percentages of the partition or the cluster.
    #[n(9)]
    Relative,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
#[cbor(index_only)]
pub enum QosPreemptMode {
    #[n(0)]
    Cancel,
    #[n(1)]
    Requeue,
    #[n(2)]
    Suspend,
}

impl Qos {
    pub fn has(&self, flag: QosFlag) -> bool {
        self.flags.contains(&flag)
    }

    pub fn usage_factor(&self) -> f64 {
        self.usage_factor.map_or(1.0, |factor| factor.0)
    }
}
