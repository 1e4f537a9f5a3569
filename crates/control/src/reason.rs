//! The word that Slurm's tools show for why a job waits, or for how it ended.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use muster_accounts::Standing;
use muster_model::Text;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reason {
    None,
    Resources,
    Priority,
    Licenses,
    /// With the host list of the nodes that are down or drained.
    ReqNodeNotAvail(Text),
    /// It could not end before nodes that it needs go to a reservation, which may be for maintenance.
    NodesReserved {
        maintenance: bool,
    },
    Reservation,
    ReservationDeleted,
    BeginTime,
    Dependency,
    DependencyNeverSatisfied,
    JobArrayTaskLimit,
    JobHeldUser,
    JobHeldAdmin,
    /// Held by Muster after its launch failed.
    LaunchFailed,
    PartitionDown,
    PartitionInactive,
    PartitionTimeLimit,
    PartitionNodeLimit,
    /// Its partitions, as they are configured now, could never run it.
    PartitionConfig,
    /// A limit of its QOS or its association.
    Limit(Arc<Standing>),
    InvalidAccount,
    InvalidQOS,
    NonZeroExitCode,
    RaisedSignal(u8),
    JobLaunchFailure,
    TimeLimit,
    DeadLine,
    NodeDown,
    OutOfMemory,
}

impl Reason {
    /// The usual reasons in a deep queue need no allocation.
    pub fn word(&self) -> Cow<'static, str> {
        match self {
            Self::None => "None".into(),
            Self::Resources => "Resources".into(),
            Self::Priority => "Priority".into(),
            Self::Dependency => "Dependency".into(),
            Self::JobHeldUser => "JobHeldUser".into(),
            other => other.to_string().into(),
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::ReqNodeNotAvail(nodes) => write!(f, "ReqNodeNotAvail, UnavailableNodes:{nodes}"),
            Self::Limit(standing) => f.write_str(&standing.cap.reason()),
            Self::NodesReserved { maintenance: true } => {
                f.write_str("ReqNodeNotAvail, Reserved for maintenance")
            }
            Self::NodesReserved { .. } => f.write_str("ReqNodeNotAvail, May be reserved for other job"),
            Self::LaunchFailed => f.write_str("launch failed requeued held"),
            Self::RaisedSignal(signal) => write!(f, "RaisedSignal:{signal}"),
            // The other variants are named exactly as Slurm's words.
            word => fmt::Debug::fmt(word, f),
        }
    }
}
