//! What an admin can ask of nodes.

use minicbor::{Decode, Encode};
use muster_model::{AfterReboot, Seconds, Text};

/// An empty text clears its setting.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct NodeUpdate {
    #[n(0)]
    pub state: Option<NodeCommand>,
    #[n(1)]
    pub reason: Option<Text>,
    #[n(2)]
    pub comment: Option<Text>,
    #[n(3)]
    pub resume_after: Option<ResumeAfter>,
    /// One for each node, or none. So too `hostnames`.
    #[n(4)]
    pub addresses: Vec<Text>,
    #[n(5)]
    pub hostnames: Vec<Text>,
    #[n(6)]
    pub instance_id: Option<Text>,
    #[n(7)]
    pub instance_type: Option<Text>,
    #[n(8)]
    pub extra: Option<Text>,
    #[n(9)]
    pub weight: Option<u32>,
    #[n(10)]
    pub features: Option<Vec<Text>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub enum ResumeAfter {
    #[n(0)]
    Never,
    #[n(1)]
    Delay(#[n(0)] Seconds),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub enum NodeCommand {
    #[n(0)]
    Drain,
    #[n(1)]
    Undrain,
    #[n(2)]
    Down,
    /// `RESUME` or `IDLE`: neither down nor drained.
    #[n(3)]
    Resume,
    #[n(4)]
    PowerUp,
    #[n(5)]
    PowerDown(#[n(0)] Urgency),
    #[n(6)]
    Fail,
    #[n(7)]
    Future,
    /// `NoResp`: it takes no work until its daemon has registered afresh.
    #[n(8)]
    Doubt,
    #[n(9)]
    Reboot {
        #[n(0)]
        asap: bool,
        #[n(1)]
        then: AfterReboot,
    },
    #[n(10)]
    CancelReboot,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
#[cbor(index_only)]
pub enum Urgency {
    #[n(0)]
    WhenIdle,
    /// It takes no new jobs meanwhile.
    #[n(1)]
    Asap,
    /// Its jobs are ended as if it had failed.
    #[n(2)]
    Now,
}

impl NodeUpdate {
    pub fn of(state: NodeCommand) -> Self {
        Self { state: Some(state), ..Self::default() }
    }

    pub fn lacks_reason(&self) -> bool {
        matches!(self.state, Some(NodeCommand::Drain | NodeCommand::Down | NodeCommand::Fail))
            && self.reason.as_ref().is_none_or(|reason| reason.trim().is_empty())
    }

    pub fn resume_delay(&self) -> Option<Seconds> {
        match self.resume_after? {
            ResumeAfter::Delay(delay) => Some(delay),
            ResumeAfter::Never => None,
        }
    }
}
