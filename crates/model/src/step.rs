//! Steps: the groups of processes that run inside a job.

use minicbor::{Decode, Encode};

use crate::{BlobId, RequestId, Shared, StepId, StepLayout, Text, Time, Usage};

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Step {
    #[n(0)]
    pub id: StepId,
    #[n(1)]
    pub name: Text,
    #[n(2)]
    pub layout: Shared<StepLayout>,
    #[n(3)]
    pub started: Time,
    /// The nodes that have not yet reported its end.
    #[n(4)]
    pub live_on: Vec<Text>,
    /// The worst exit and the summed use that the other nodes have reported.
    #[n(5)]
    pub report: StepReport,
    /// When `srun --time` runs out.
    #[n(6)]
    pub end_by: Option<Time>,
    /// Set once it was told to end before its job.
    #[n(7)]
    pub stopping: Option<StopCause>,
    /// The request that made it, which a retry must not make again.
    #[n(8)]
    pub request: Option<RequestId>,
    /// What `srun` wants run. It is stored, so that a launch can be sent again after a restart.
    #[n(9)]
    pub tasks: Option<BlobId>,
}

/// How a process ended. A signal orders after, and so is worse than, any code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
pub enum Exit {
    #[n(0)]
    Code(#[n(0)] u8),
    #[n(1)]
    Signal(#[n(0)] u8),
}

/// Why processes are being ended from outside. The job's log gets a line that says so.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
#[cbor(index_only)]
pub enum StopCause {
    /// The job is over, and these were left behind.
    #[n(0)]
    JobEnded,
    #[n(1)]
    Cancelled,
    #[n(2)]
    TimeLimit,
    #[n(3)]
    NodeFailure,
    #[n(4)]
    Requeued,
    #[n(5)]
    Preempted,
}

/// What a node says of a step once all its processes there are gone.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct StepReport {
    /// The worst among the tasks.
    #[n(0)]
    pub exit: Exit,
    #[n(1)]
    pub fault: Option<Fault>,
    #[n(2)]
    pub usage: Usage,
}

/// What went wrong besides an exit status. Each text is for people, and names the cause.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub enum Fault {
    /// It could not start, by the job's own doing, such as an output path that cannot be opened.
    #[n(0)]
    Launch(#[n(0)] Text),
    #[n(1)]
    OutOfMemory(#[n(0)] Text),
    /// It could not start, by the node's doing: a failed prolog, a full spool. Nothing of the job has run.
    #[n(2)]
    Setup(#[n(0)] Text),
    /// It ran, and the node could not be cleaned afterwards: a failed epilog.
    #[n(3)]
    Cleanup(#[n(0)] Text),
    /// Its supervisor vanished and left no exit record.
    #[n(4)]
    Lost,
}

impl Step {
    /// One that is live on all its nodes.
    pub fn new(id: StepId, name: Text, layout: StepLayout, started: Time) -> Self {
        Self {
            id,
            name,
            live_on: layout.nodes.iter().map(|part| part.share.node.clone()).collect(),
            layout: layout.into(),
            started,
            report: StepReport::default(),
            end_by: None,
            stopping: None,
            request: None,
            tasks: None,
        }
    }
}

impl Default for Exit {
    fn default() -> Self {
        Self::SUCCESS
    }
}

impl Exit {
    pub const SUCCESS: Self = Self::Code(0);

    /// What a shell would put in `$?`.
    pub fn shell_status(self) -> u8 {
        match self {
            Self::Code(code) => code,
            Self::Signal(signal) => signal.saturating_add(128),
        }
    }
}

impl std::fmt::Display for Exit {
    /// As Slurm's `code:signal`.
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Code(code) => write!(f, "{code}:0"),
            Self::Signal(signal) => write!(f, "0:{signal}"),
        }
    }
}

impl StepReport {
    /// Adds another node's report of the same step.
    pub fn merge(&mut self, other: &Self) {
        self.exit = self.exit.max(other.exit);
        self.fault = self.fault.take().or_else(|| other.fault.clone());
        self.usage.merge(&other.usage);
    }
}
