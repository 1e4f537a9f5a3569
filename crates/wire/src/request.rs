//! What commands ask of the controller, and its replies.

pub mod nodes;

mod administration;
mod job_change;

use minicbor::{Decode, Encode};
use muster_model::{
    Bytes, Exit, Fault, Job, JobId, JobRef, JobSpec, JobState, Outcome, RequestId, Resources, Seconds, Step,
    StepFit, StepId, Text, Time,
};

pub use self::administration::{
    ControllerState, Instruction, JobTally, Leadership, PartitionChange, PartitionVerb, Statistics, Timing,
};
pub use self::job_change::JobChange;
use self::nodes::NodeUpdate;
use crate::accounts::{AccountsChange, Receipt};
use crate::query::{Answer, Query};

/// The largest batch script, as Slurm's default `max_script_size`.
pub const MOST_SCRIPT_BYTES: usize = 4 << 20;
/// The largest environment, with the command line in the case of a step. Linux's usual limit is 2 MiB.
pub const MOST_ENVIRONMENT_BYTES: usize = 8 << 20;

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Envelope {
    #[n(0)]
    pub version: u32,
    #[n(1)]
    pub id: RequestId,
    #[n(2)]
    pub request: Request,
}

/// Each request names the replies that it can get besides [`Reply::Refused`].
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub enum Request {
    /// [`Reply::Controllers`] or [`Reply::Done`].
    #[n(110)]
    Leadership(#[n(0)] Leadership),
    /// [`Reply::Alive`].
    #[n(0)]
    Ping,
    /// [`Reply::Submitted`], once the job is on disk.
    #[n(1)]
    Submit(#[n(0)] Box<Submission>),
    /// `--test-only`: [`Reply::Estimate`].
    #[n(2)]
    Estimate(#[n(0)] Box<JobSpec>),
    /// A stream: [`Reply::Queued`] if the job waits, [`Reply::Granted`] while it runs, then [`Reply::Ended`]
    /// last. For an attended job of the caller's, hanging up gives the allocation back.
    #[n(3)]
    Attend(#[n(0)] JobId),
    /// [`Reply::Ended`] when the job, or every task of the array, has ended for good.
    #[n(4)]
    Await(#[n(0)] JobRef),
    /// Ends an attended job with its command's status: [`Reply::Done`].
    #[n(5)]
    Finish(#[n(0)] JobId, #[n(1)] Exit),
    /// [`Reply::Queued`] if it has to wait for other steps, then [`Reply::StepStarted`].
    #[n(6)]
    StartStep(#[n(0)] Box<StepRequest>),
    /// [`Reply::Done`].
    #[n(7)]
    Cancel(#[n(0)] Box<Cancellation>),
    /// [`Reply::Done`].
    #[n(8)]
    ChangeJobs(#[n(0)] Selection, #[n(1)] Box<JobAction>),
    /// A host list or `ALL`: [`Reply::Done`].
    #[n(9)]
    ChangeNodes(#[n(0)] Text, #[n(1)] Box<NodeUpdate>),
    /// A host list, and the rest of a NodeName line: [`Reply::Done`].
    #[n(60)]
    CreateNodes(#[n(0)] Text, #[n(1)] Vec<(Text, Text)>),
    /// [`Reply::Done`].
    #[n(61)]
    DeleteNodes(#[n(0)] Text),
    /// [`Reply::Copied`].
    #[n(62)]
    Backup,
    /// [`Reply::Done`].
    #[n(10)]
    ChangePartition(#[n(0)] Text, #[n(1)] PartitionChange),
    /// [`Reply::Imported`].
    #[n(40)]
    Import(#[n(0)] Box<Import>),
    /// Puts a line in the error streams of a job: [`Reply::Done`].
    #[n(30)]
    Notify(#[n(0)] JobRef, #[n(1)] Text),
    /// For the daemons of these nodes, or with none for the controller: [`Reply::Done`].
    #[n(31)]
    Instruct(#[n(0)] Option<Text>, #[n(1)] Instruction),
    /// [`Reply::Statistics`], after setting the counts to zero if `reset`.
    #[n(32)]
    Statistics {
        #[n(0)]
        reset: bool,
    },
    /// [`Reply::Script`].
    #[n(11)]
    Script(#[n(0)] JobRef),
    /// [`Reply::Answer`].
    #[n(12)]
    Query(#[n(0)] Box<Query>),
    /// [`Reply::Done`].
    #[n(13)]
    Reconfigure,
    /// Asks the supervisors of a step to serve one more reader, who is described by the bytes:
    /// [`Reply::StepStarted`].
    #[n(14)]
    AttachStep(#[n(0)] JobRef, #[n(1)] Bytes),
    /// The record of one job of the caller's, for a command that works inside it: [`Reply::Granted`].
    #[n(15)]
    Allocation(#[n(0)] JobRef),
    /// [`Reply::StepEnded`] once the step has no processes left, or at once if that is so already.
    #[n(16)]
    AwaitStep(#[n(0)] JobId, #[n(1)] StepId),
    /// [`Reply::Accounts`], or [`Reply::Done`] if it is sent again after it has made its change.
    #[n(70)]
    ChangeAccounts(#[n(0)] Box<AccountsChange>),
    /// `scontrol top`: [`Reply::Done`].
    #[n(71)]
    Top(#[n(0)] Vec<JobRef>),
    /// [`Reply::Created`] for a new one, and otherwise [`Reply::Done`].
    #[n(90)]
    ChangeReservation(#[n(0)] Box<muster_model::ReservationVerb>),
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub enum Reply {
    /// The path, on the controller's host, of a copy of the store that is the asker's to take away.
    #[n(60)]
    Copied(#[n(0)] Bytes),
    /// No controller leads, for this reason. The request has had no effect, and may be sent again.
    #[n(110)]
    Unavailable(#[n(0)] Text),
    #[n(111)]
    Controllers(#[n(0)] Vec<ControllerState>),
    #[n(0)]
    Refused(#[n(0)] Refusal),
    /// With the name of the controller's host.
    #[n(1)]
    Alive(#[n(0)] Text),
    #[n(2)]
    Submitted(#[n(0)] Submitted),
    #[n(3)]
    Estimate(#[n(0)] Estimate),
    #[n(4)]
    Queued,
    #[n(5)]
    Granted(#[n(0)] Box<Grant>),
    #[n(6)]
    Ended(#[n(0)] Ending),
    /// The jobs or nodes that are listed were left as they were; the rest were changed.
    #[n(7)]
    Done(#[n(0)] Vec<Failure>),
    #[n(8)]
    StepStarted(#[n(0)] Box<Step>),
    #[n(9)]
    Script(#[n(0)] Bytes),
    #[n(10)]
    Answer(#[n(0)] Answer),
    /// Lines from the site's policy, before any other reply. [`crate::client::Client`] shows them.
    #[n(41)]
    Notice(#[n(0)] Vec<Text>),
    #[n(40)]
    Imported(#[n(0)] crate::query::ImportOutcome),
    #[n(30)]
    Statistics(#[n(0)] Box<Statistics>),
    /// With what went wrong on a node, if the controller still knows.
    #[n(11)]
    StepEnded(#[n(0)] Option<Fault>),
    #[n(70)]
    Accounts(#[n(0)] Receipt),
    /// With the name of the new reservation.
    #[n(90)]
    Created(#[n(0)] Text),
}

/// Jobs that ran under Slurm.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Import {
    #[n(0)]
    pub jobs: Vec<muster_model::history::Chronicle>,
    /// An id that Slurm has given, besides theirs.
    #[n(1)]
    pub last_job: Option<JobId>,
}

/// Why a request changed nothing.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode, thiserror::Error)]
#[error("{headline}")]
pub struct Refusal {
    /// Slurm's own words for the error where it has some, because tools match on them.
    #[n(0)]
    pub headline: Text,
    /// The request and the limit, for further lines.
    #[n(1)]
    pub detail: Option<Text>,
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Failure {
    /// The job or node, as people name it.
    #[n(0)]
    pub subject: Text,
    #[n(1)]
    pub refusal: Refusal,
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Submission {
    #[n(0)]
    pub spec: JobSpec,
    #[n(1)]
    pub hold: bool,
    /// A batch job's script.
    #[n(2)]
    pub script: Option<Bytes>,
    /// A batch job's encoded `Inheritance`, which only the node reads.
    #[n(3)]
    pub inheritance: Option<Bytes>,
    /// What the site's policy has set, whether or not the user might. It is never sent, so no command can claim it.
    #[cbor(skip)]
    pub granted: Vec<JobChange>,
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Submitted {
    #[n(0)]
    pub job: JobId,
    #[n(1)]
    pub cluster: Text,
    #[n(2)]
    pub warnings: Vec<Text>,
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Estimate {
    /// The id that the job would get.
    #[n(0)]
    pub job: JobId,
    /// `None` if it would wait for something that has no known end.
    #[n(1)]
    pub start: Option<Time>,
    #[n(2)]
    pub partition: Text,
    #[n(3)]
    pub nodes: Text,
    #[n(4)]
    pub cpus: u32,
}

/// A running job, as the commands and nodes that work for it need it. Its `steps` are left out.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Grant {
    #[n(0)]
    pub job: Job,
    #[n(1)]
    pub cluster: Text,
}

/// For an array, the worst ending among its tasks.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Ending {
    #[n(0)]
    pub outcome: Outcome,
    #[n(1)]
    pub exit: Exit,
    #[n(2)]
    pub note: Option<Text>,
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct StepRequest {
    #[n(0)]
    pub job: JobRef,
    #[n(1)]
    pub name: Text,
    /// What is left unset is taken from the job.
    #[n(2)]
    pub resources: Resources,
    #[n(3)]
    pub fit: StepFit,
    /// The step that this one is started from, whose resources it may share.
    #[n(4)]
    pub parent: Option<StepId>,
    /// Make it the job's interactive step and give it no number.
    #[n(5)]
    pub interactive: bool,
    #[n(6)]
    pub time_limit: Option<Seconds>,
    /// Refuse it if it would have to wait.
    #[n(7)]
    pub immediate: bool,
    /// The encoded description from [`crate::tasks`], which only the nodes read.
    #[n(8)]
    pub tasks: Bytes,
}

/// Jobs that match every list that is not empty. With no `jobs` named, only those that the caller may change.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct Selection {
    #[n(0)]
    pub jobs: Vec<JobRef>,
    #[n(1)]
    pub names: Vec<Text>,
    /// Names or numbers.
    #[n(2)]
    pub users: Vec<Text>,
    #[n(3)]
    pub partitions: Vec<Text>,
    #[n(4)]
    pub states: Vec<JobState>,
    #[n(5)]
    pub accounts: Vec<Text>,
    #[n(6)]
    pub qos: Vec<Text>,
    #[n(7)]
    pub wckeys: Vec<Text>,
    #[n(8)]
    pub reservations: Vec<Text>,
    /// A host list: jobs that have one of these nodes.
    #[n(9)]
    pub nodes: Option<Text>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct Cancellation {
    #[n(0)]
    pub selection: Selection,
    /// Send this and leave the job running. `None` cancels.
    #[n(1)]
    pub signal: Option<i32>,
    /// `--batch`: the batch shell alone.
    #[n(2)]
    pub batch: bool,
    /// `--full`: the batch shell, its children and every step.
    #[n(3)]
    pub full: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub enum JobAction {
    /// An admin's hold needs an admin to release it, unless `by_user` (`scontrol uhold`).
    #[n(0)]
    Hold {
        #[n(0)]
        by_user: bool,
    },
    #[n(1)]
    Release,
    #[n(2)]
    Requeue {
        #[n(0)]
        hold: bool,
        /// The hold shows as SPECIAL_EXIT.
        #[n(1)]
        special: bool,
    },
    #[n(3)]
    Suspend,
    #[n(4)]
    Resume,
    #[n(5)]
    Update(#[n(0)] Vec<JobChange>),
}

impl Request {
    /// Whether serving it may change the controller's stored state.
    pub fn is_change(&self) -> bool {
        use Request::{Allocation, AttachStep, Attend, Await, AwaitStep, Estimate, Ping, Query, Script};
        let only_looks =
            matches!(self, Ping | Estimate(_) | Script(_) | Query(_) | Allocation(_) | AttachStep(..));
        !only_looks
            && !matches!(self, Attend(_) | Await(_) | AwaitStep(..))
            && !matches!(
                self,
                Self::Instruct(..) | Self::Statistics { .. } | Self::Backup | Self::Leadership(_)
            )
    }
}

impl Refusal {
    pub fn new(headline: impl Into<Text>) -> Self {
        Self { headline: headline.into(), detail: None }
    }

    pub fn because(headline: impl Into<Text>, detail: impl Into<Text>) -> Self {
        Self { headline: headline.into(), detail: Some(detail.into()) }
    }
}

/// Slurm's words for the refusals that more than one part of Muster has to know.
pub mod headline {
    pub const ACCESS_DENIED: &str = "Access/permission denied";
    pub const INVALID_JOB: &str = "Invalid job id specified";
    pub const JOB_FINISHED: &str = "Job/step already completing or completed";
    pub const JOB_PENDING: &str = "Job is pending execution";
    pub const INVALID_NODE: &str = "Invalid node name specified";
    pub const INVALID_PARTITION: &str = "Invalid partition name specified";
    pub const NODES_BUSY: &str = "Requested nodes are busy";
    pub const REASON_NEEDED: &str =
        "You must specify a reason when DOWNING or DRAINING a node. Request denied";
}
