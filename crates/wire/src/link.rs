//! What passes between a node's daemon and the controller. The node dials, and keeps the connection open.

use minicbor::{Decode, Encode};
use muster_model::{
    Bytes, End, Exit, Identity, NodeFacts, NodeLoad, Shared, Step, StepKey, StepReport, StopCause, Text,
};

use crate::pilot::Epoch;
use crate::request::{Grant, Instruction};

/// The first frame on a connection to the controller's port.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Hello {
    #[n(0)]
    pub version: u32,
    #[n(1)]
    pub role: Role,
    /// Where there are several controllers, the connection is for the leader of this epoch alone.
    #[n(2)]
    pub epoch: Option<Epoch>,
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub enum Role {
    /// [`Order`]s and [`Report`]s follow.
    #[n(0)]
    Node(#[n(0)] Box<Registration>),
    /// The daemon vouches for a command on its host, and passes that command's bytes both ways. It closes TLS
    /// cleanly when the command hangs up, which tells that from the daemon's own death.
    #[n(1)]
    Relay(#[n(0)] Identity),
    /// The controller sends its `Standing` at each change, and at least this often.
    #[n(2)]
    Watch(#[n(0)] muster_model::Seconds),
    /// The controller sends [`ConfigurationFiles`].
    #[n(3)]
    Configuration,
}

/// The name and the text of slurm.conf and of each file beside it, or why they are not sent.
pub type ConfigurationFiles = Result<Vec<(Text, Bytes)>, Text>;

/// Everything that the node knows, so that each connection starts from agreement.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Registration {
    #[n(0)]
    pub node: Text,
    #[n(1)]
    pub facts: NodeFacts,
    #[n(2)]
    pub load: NodeLoad,
    /// Each launch that it was not told to forget, with its report if it has ended.
    #[n(3)]
    pub steps: Vec<(StepKey, Option<StepReport>)>,
    /// `slurmd -Z`: the NodeName line by which to make the node, if the controller does not have it.
    #[n(4)]
    pub definition: Option<Text>,
}

/// From the controller. Any order may come twice, and one for an unknown key is ignored.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub enum Order {
    /// The registration was refused, for this reason, and the connection closes.
    #[n(0)]
    Refused(#[n(0)] Text),
    #[n(1)]
    Launch(#[n(0)] Shared<Brief>, #[n(1)] Work<Bytes>),
    #[n(2)]
    Signal(#[n(0)] StepKey, #[n(1)] i32, #[n(2)] Reach),
    /// SIGCONT and SIGTERM, then SIGKILL after KillWait. `Extern` waits for the job's other steps to go first.
    #[n(3)]
    Stop(#[n(0)] StepKey, #[n(1)] StopCause),
    /// The step's end is on the controller's disk, so its record can go.
    #[n(4)]
    Forget(#[n(0)] StepKey),
    /// The answer to a heartbeat, and the first order of an accepted registration.
    #[n(5)]
    Heard,
    /// Freeze the step's processes, or let them go on.
    #[n(6)]
    Suspend(#[n(0)] StepKey, #[n(1)] bool),
    /// Put a line in the step's error stream.
    #[n(7)]
    Tell(#[n(0)] StepKey, #[n(1)] Text),
    /// See `Request::AttachStep`.
    #[n(8)]
    Attach(#[n(0)] StepKey, #[n(1)] Bytes),
    /// Read the configuration again.
    #[n(9)]
    Reconfigure,
    /// To an `Extern` step, for the Epilog: how its job has ended, and the worst exit of its steps.
    #[n(10)]
    Outcome(#[n(0)] StepKey, #[n(1)] Box<End>, #[n(2)] Exit),
    #[n(30)]
    Instruct(#[n(0)] Instruction),
}

/// From a node.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub enum Report {
    /// Sent at least three times in each SlurmdTimeout.
    #[n(0)]
    Heartbeat(#[n(0)] NodeLoad),
    /// No process of the step is left on this node.
    #[n(1)]
    Ended(#[n(0)] StepKey, #[n(1)] StepReport),
    /// The Prolog of this `Extern` step has succeeded. It is repeated after each registration.
    #[n(2)]
    Ready(#[n(0)] StepKey),
    /// These processes of the step have outlived SIGKILL. It is repeated for as long as that is so.
    #[n(60)]
    Stuck(#[n(0)] StepKey, #[n(1)] Text),
}

/// The same for every node of a step; each finds its own share by its name.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Brief {
    #[n(0)]
    pub grant: Grant,
    #[n(1)]
    pub step: Step,
    /// The job has an `Extern` step, and nothing else of it may start on a node until that one is ready there.
    #[n(2)]
    pub after_extern: bool,
}

/// What a step runs. Inside the controller `B` is the id of the stored bytes, and on the wire the bytes.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub enum Work<B> {
    #[n(0)]
    Script {
        #[n(0)]
        script: B,
        #[n(1)]
        inheritance: B,
    },
    /// `StepRequest::tasks`.
    #[n(1)]
    Tasks(#[n(0)] B),
    #[n(2)]
    Extern,
}

/// Which of a step's processes a signal goes to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
#[cbor(index_only)]
pub enum Reach {
    /// Only those that the supervisor started: the batch shell, not its children.
    #[n(0)]
    Leaders,
    #[n(1)]
    All,
}

impl Brief {
    pub fn key(&self) -> StepKey {
        self.grant.job.key(self.step.id)
    }
}
