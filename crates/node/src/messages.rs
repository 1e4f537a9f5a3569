//! What the agent and a supervisor say to each other.
//!
//! A supervisor can meet a newer agent, so the `#[n(..)]` tags are a format like those in `muster_wire`.

use std::net::IpAddr;

use minicbor::{Decode, Encode};
use muster_model::{Bytes, Shared, StepReport};
use muster_wire::link::{Brief, Order, Work};

#[derive(Debug, Encode, Decode)]
pub struct Launch {
    #[n(0)]
    pub brief: Shared<Brief>,
    #[n(1)]
    pub work: Work<Bytes>,
    /// Where this node reaches the controller.
    #[n(2)]
    pub controller: IpAddr,
}

/// What follows the [`Launch`].
#[derive(Debug, Encode, Decode)]
pub enum Instruction {
    #[n(0)]
    Obey(#[n(0)] Order),
    /// Nobody wants the step or its report any more: kill it now.
    #[n(1)]
    Abandon,
}

#[derive(Debug, Encode, Decode)]
pub enum News {
    /// From an `Extern` step, to each agent that it meets: the job's other steps may start.
    #[n(0)]
    Ready,
    #[n(1)]
    Ended(#[n(0)] StepReport),
    /// Which of its processes have outlived SIGKILL.
    #[n(60)]
    Stuck(#[n(0)] muster_model::Text),
}
