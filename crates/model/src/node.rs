//! What the controller knows of a node beyond slurm.conf. What the node holds is in the ledger alone.

use minicbor::{Decode, Encode};

use crate::{GresShare, JobId, MiB, Shared, StepKey, Text, Time, Uid};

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
    /// It has far less hardware than is configured. Only a better registration or slurm.conf lifts this.
    #[n(5)]
    pub shortfall: Option<Shared<Excuse>>,
    /// Its drain is `State=FAIL`.
    #[n(6)]
    pub failing: bool,
    /// `State=FUTURE`: it is not expected yet.
    #[n(7)]
    pub future: bool,
    /// slurm.conf had it down or drained when that was last read.
    #[n(8)]
    pub barred: bool,
    #[n(9)]
    pub reboot: Option<Shared<Reboot>>,
    /// An admin wants it switched off once it is idle.
    #[n(10)]
    pub power_down: Option<Shared<Wish>>,
    #[n(11)]
    pub lapses: Option<Lapses>,
    /// The NodeName line of a dynamic node, which slurm.conf does not have.
    #[n(12)]
    pub definition: Option<Text>,
    #[n(13)]
    pub settings: NodeSettings,
    #[n(14)]
    pub labels: Shared<NodeLabels>,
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
    /// When it lapses by itself.
    #[n(3)]
    pub until: Option<Time>,
}

/// Who took a node out of service, which decides what brings it back.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub enum Author {
    /// Only an admin lifts this.
    #[n(0)]
    Admin(#[n(0)] Uid, #[n(1)] Text),
    /// Muster found the node silent, rebooted, unsteady or short of hardware.
    #[n(1)]
    Monitor,
    /// It could not be cleaned after a job. A reboot cleans it.
    #[n(2)]
    Epilog,
    /// This job or array could not be set up on it. It is tried again after a while.
    #[n(3)]
    Prolog(#[n(0)] JobId),
    /// Lifted when the last process of this step is gone.
    #[n(4)]
    Unkillable(#[n(0)] StepKey),
    /// Lifted when slurm.conf no longer says so.
    #[n(5)]
    Conf,
}

/// A time for which a node was out of service for one reason.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Outage {
    #[n(0)]
    pub node: Text,
    #[n(1)]
    pub state: OutageState,
    #[n(2)]
    pub excuse: Excuse,
    #[n(3)]
    pub ended: Option<Time>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
#[cbor(index_only)]
pub enum OutageState {
    #[n(0)]
    Down,
    #[n(1)]
    Drain,
    #[n(2)]
    Fail,
    #[n(3)]
    Invalid,
    #[n(4)]
    Reboot,
}

/// Something that is to be done to a node once it is idle.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Wish {
    #[n(0)]
    pub excuse: Excuse,
    /// It takes no new jobs meanwhile.
    #[n(1)]
    pub asap: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Reboot {
    #[n(0)]
    pub wish: Wish,
    #[n(1)]
    pub then: AfterReboot,
    /// When RebootProgram was asked for.
    #[n(2)]
    pub issued: Option<Time>,
}

/// `nextstate=`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Encode, Decode)]
#[cbor(index_only)]
pub enum AfterReboot {
    #[default]
    #[n(0)]
    Unchanged,
    #[n(1)]
    Resume,
    #[n(2)]
    Down,
}

/// Failures of one kind that have followed each other closely.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Lapses {
    #[n(0)]
    pub kind: Lapse,
    #[n(1)]
    pub count: u32,
    #[n(2)]
    pub last: Time,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
#[cbor(index_only)]
pub enum Lapse {
    /// It went down or rebooted, and came back.
    #[n(0)]
    Absence,
    #[n(1)]
    Boot,
    #[n(2)]
    Prolog,
}

/// What stands in for a part of the node's NodeName line.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct NodeSettings {
    /// What the node really has, where that is a little less than RealMemory.
    #[n(0)]
    pub memory: Option<MiB>,
    /// An admin's, until slurm.conf is read again.
    #[n(1)]
    pub weight: Option<u32>,
    #[n(2)]
    pub features: Option<Vec<Text>>,
}

/// What is only shown.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct NodeLabels {
    #[n(0)]
    pub address: Option<Text>,
    #[n(1)]
    pub hostname: Option<Text>,
    #[n(2)]
    pub instance_id: Option<Text>,
    #[n(3)]
    pub instance_type: Option<Text>,
    #[n(4)]
    pub extra: Option<Text>,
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
    #[n(20)]
    pub hostname: Option<Text>,
    /// Its own end of the connection.
    #[n(21)]
    pub address: Option<Text>,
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

impl NodeRecord {
    /// Whether it is to take no new jobs, though those that it has may go on.
    pub fn is_drained(&self) -> bool {
        self.drain.is_some() || self.shortfall.is_some() || self.wishes().any(|wish| wish.asap)
    }

    pub fn reboot_issued(&self) -> Option<Time> {
        self.reboot.as_ref()?.issued
    }

    /// Why it is out of service. Of several reasons, the latest.
    pub fn excuse(&self) -> Option<&Excuse> {
        self.excuses().map(|(_, excuse)| excuse).max_by_key(|excuse| excuse.since)
    }

    /// Those that are not over.
    pub fn outages(&self, node: &Text) -> impl Iterator<Item = Outage> {
        self.excuses().map(|(state, excuse)| Outage {
            node: node.clone(),
            state,
            excuse: excuse.clone(),
            ended: None,
        })
    }

    fn excuses(&self) -> impl Iterator<Item = (OutageState, &Excuse)> {
        let (reboot, is_issued) = (self.reboot.as_deref().map(|it| &it.wish), self.reboot_issued().is_some());
        let all = [
            (
                OutageState::Drain,
                self.power_down.as_deref().filter(|wish| wish.asap).map(|wish| &wish.excuse),
            ),
            (OutageState::Drain, reboot.filter(|wish| wish.asap && !is_issued).map(|wish| &wish.excuse)),
            (OutageState::Reboot, reboot.filter(|_| is_issued).map(|wish| &wish.excuse)),
            (OutageState::Invalid, self.shortfall.as_deref()),
            (OutageState::Down, self.down.as_deref()),
            (if self.failing { OutageState::Fail } else { OutageState::Drain }, self.drain.as_deref()),
        ];
        all.into_iter().filter_map(|(state, excuse)| Some((state, excuse?)))
    }

    fn wishes(&self) -> impl Iterator<Item = &Wish> {
        self.reboot.iter().map(|reboot| &reboot.wish).chain(self.power_down.as_deref())
    }
}

impl Excuse {
    /// Whether a person or slurm.conf asked for it, and not Muster.
    pub fn is_deliberate(&self) -> bool {
        matches!(self.by, Author::Admin(..) | Author::Conf)
    }
}

impl Outage {
    /// Whether the two are one outage of a node, though one may be over or due to end at another time.
    pub fn is_same(&self, other: &Self) -> bool {
        let (one, two) = (&self.excuse, &other.excuse);
        (self.state, one.since, &one.reason) == (other.state, two.since, &two.reason)
    }
}

impl OutageState {
    pub fn word(self) -> &'static str {
        ["DOWN", "DRAIN", "FAIL", "INVAL", "BOOT^"][self as usize]
    }
}
