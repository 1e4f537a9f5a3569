//! What admins ask about partitions and about the daemons themselves.

use minicbor::{Decode, Encode};
use muster_model::{Gid, Seconds, Text, Time, Uid};

/// `scontrol create`, `update` or `delete` of a partition. It holds until slurm.conf is read again.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct PartitionChange {
    #[n(0)]
    pub verb: PartitionVerb,
    /// `Key=Value`, as on a PartitionName line.
    #[n(1)]
    pub settings: Vec<(Text, Text)>,
    /// The groups that the settings name, looked up by the command because the core cannot.
    #[n(2)]
    pub groups: Vec<(Text, Gid)>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Encode, Decode)]
#[cbor(index_only)]
pub enum PartitionVerb {
    #[default]
    #[n(0)]
    Update,
    #[n(1)]
    Create,
    #[n(2)]
    Delete,
}

impl From<Vec<(Text, Text)>> for PartitionChange {
    fn from(settings: Vec<(Text, Text)>) -> Self {
        Self { settings, ..Self::default() }
    }
}

/// What a daemon is told to do with itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub enum Instruction {
    /// From 0, which logs nothing, through errors, information and debugging to 4, which logs everything.
    #[n(0)]
    LogLevel(#[n(0)] u8),
    #[n(1)]
    Stop,
    /// For a node: run HealthCheckProgram.
    #[n(2)]
    CheckHealth,
    /// For a node: run RebootProgram.
    #[n(3)]
    Reboot,
}

/// What `sdiag` shows. Counts are since the controller's start, or since they were last reset.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct Statistics {
    #[n(0)]
    pub now: Time,
    #[n(1)]
    pub since: Time,
    #[n(2)]
    pub jobs: JobTally,
    #[n(3)]
    pub pending: u64,
    #[n(4)]
    pub running: u64,
    /// Commands that are connected, this one included.
    #[n(5)]
    pub open_requests: u64,
    /// The turns that the core has taken at what is due, which is mostly planning.
    #[n(6)]
    pub planning: Timing,
    #[n(7)]
    pub commits: Timing,
    /// From a request's arrival to its first reply, by Slurm's name and number for its kind.
    #[n(8)]
    pub by_kind: Vec<(Text, u32, Timing)>,
    #[n(9)]
    pub by_user: Vec<(Text, Uid, Timing)>,
}

/// Each task of an array counts as a job.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct JobTally {
    #[n(0)]
    pub submitted: u64,
    #[n(1)]
    pub started: u64,
    /// Those that started while a job of higher priority waited.
    #[n(2)]
    pub backfilled: u64,
    /// Those whose script or command ended by itself, with any status.
    #[n(3)]
    pub completed: u64,
    #[n(4)]
    pub cancelled: u64,
    /// Those that a node, a limit or a preemption ended.
    #[n(5)]
    pub failed: u64,
}

/// How often something was done, and how many microseconds it took.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct Timing {
    #[n(0)]
    pub count: u64,
    #[n(1)]
    pub total: u64,
    #[n(2)]
    pub last: u64,
    #[n(3)]
    pub most: u64,
}

impl Timing {
    pub fn add(&mut self, took: std::time::Duration) {
        let last = took.as_micros().try_into().unwrap_or(u64::MAX);
        *self = Self {
            count: self.count + 1,
            total: self.total.saturating_add(last),
            last,
            most: self.most.max(last),
        };
    }

    pub fn mean(self) -> u64 {
        self.total / self.count.max(1)
    }
}

impl Statistics {
    /// How long the counts have been kept.
    pub fn span(&self) -> Seconds {
        self.now.since(self.since)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub enum Leadership {
    #[n(0)]
    Show,
    /// To the controller at this position in slurm.conf.
    #[n(1)]
    HandOver(#[n(0)] u32),
}

/// One SlurmctldHost, as the leader sees it.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct ControllerState {
    #[n(0)]
    pub host: muster_model::Text,
    #[n(1)]
    pub is_up: bool,
    #[n(2)]
    pub leads: bool,
}
