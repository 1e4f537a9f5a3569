//! What the controller knows of a node beyond slurm.conf. What the node holds is in the ledger alone.

use minicbor::{Decode, Encode};

use crate::{GresShare, MiB, Shared, Text, Time, Uid};

/// The stored part of a node's state.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct NodeRecord {
    /// See [`NodeFacts::incarnation`]. `None` until the node first registers.
    #[n(0)]
    pub incarnation: Option<u64>,
    /// Out of service, and its jobs have been ended.
    #[n(1)]
    pub down: Option<Shared<Excuse>>,
    /// Takes no new jobs.
    #[n(2)]
    pub drain: Option<Shared<Excuse>>,
    #[n(3)]
    pub power: Power,
    #[n(4)]
    pub comment: Option<Text>,
}

/// Why a node is out of service.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Excuse {
    #[n(0)]
    pub reason: Text,
    #[n(1)]
    pub since: Time,
    #[n(2)]
    pub by: Author,
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub enum Author {
    /// Only an admin lifts this.
    #[n(0)]
    Admin(#[n(0)] Uid, #[n(1)] Text),
    /// Muster found the node silent, rebooted or short of hardware. It may lift this when the node registers.
    #[n(1)]
    Monitor,
    /// A job's prolog or epilog failed here.
    #[n(2)]
    Hook,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub enum Power {
    #[default]
    #[n(0)]
    On,
    #[n(1)]
    Off,
    /// ResumeProgram was run at this time.
    #[n(2)]
    Rising(#[n(0)] Time),
    /// SuspendProgram was run at this time.
    #[n(3)]
    Falling(#[n(0)] Time),
}

/// What a node's daemon says of itself when it connects.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct NodeFacts {
    /// Stays the same exactly as long as the node remembers every launch that it was sent: it changes with a
    /// reboot, `slurmd -b` or a lost spool folder. So a launch that the same incarnation lacks never ran.
    #[n(0)]
    pub incarnation: u64,
    #[n(1)]
    pub version: Text,
    #[n(2)]
    pub architecture: Text,
    #[n(3)]
    pub system: Text,
    #[n(4)]
    pub booted: Time,
    #[n(5)]
    pub daemon_started: Time,
    #[n(6)]
    pub cpus: u32,
    #[n(7)]
    pub memory: MiB,
    #[n(8)]
    pub tmp_disk: MiB,
    /// The devices that are really there.
    #[n(9)]
    pub gres: Vec<GresShare>,
}

/// Sent with each heartbeat.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct NodeLoad {
    /// The load average, in hundredths.
    #[n(0)]
    pub cpu_load: u32,
    #[n(1)]
    pub free_memory: MiB,
}

/// A node as the controller sees it now.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeStatus {
    pub record: NodeRecord,
    /// Whether its daemon is connected.
    pub responding: bool,
    /// From its last registration with this run of the controller.
    pub facts: Option<Shared<NodeFacts>>,
    pub load: NodeLoad,
}
