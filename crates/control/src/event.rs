//! The journal's vocabulary. Events are outcomes, never requests, so replaying them needs no scheduler.

use minicbor::{Decode, Encode};
use muster_accounts::{Change, UsageChange};
use muster_model::{
    Allocation, Charge, End, Hold, IndexSet, Job, JobId, JobSpec, NodeRecord, Preemption, Prospect,
    RequestId, Reservation, Shared, Step, StepId, StepReport, StopCause, Tenure, Text, Time, TimeLimit,
};
use muster_wire::request::PartitionChange;

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub enum Event {
    #[n(0)]
    Submitted(#[n(0)] Box<Job>),
    #[n(1)]
    Job(#[n(0)] JobId, #[n(1)] JobEvent),
    /// These waiting tasks of an array move to a record of their own.
    #[n(2)]
    Split {
        #[n(0)]
        from: JobId,
        #[n(1)]
        tasks: IndexSet,
        #[n(2)]
        to: JobId,
    },
    /// The finished job leaves memory for the history.
    #[n(3)]
    Retired(#[n(0)] JobId),
    #[n(4)]
    Node(#[n(0)] Text, #[n(1)] Box<NodeRecord>),
    #[n(60)]
    NodeDeleted(#[n(0)] Text),
    #[n(5)]
    Partition(#[n(0)] Text, #[n(1)] PartitionChange),
    #[n(6)]
    PartitionsReset,
    /// This request made its changes, and must not make them again if it is retried.
    #[n(7)]
    Served(#[n(0)] RequestId),
    /// No id up to this one is given out any more.
    #[n(40)]
    IdsTaken(#[n(0)] JobId),
    #[n(20)]
    Book(#[n(0)] Vec<Change>),
    #[n(21)]
    Usage(#[n(0)] UsageChange),
    /// It is made, changed or, with nothing, gone.
    #[n(90)]
    Reservation(#[n(0)] Text, #[n(1)] Option<Shared<Reservation>>),
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub enum JobEvent {
    #[n(0)]
    Respecified(#[n(0)] Shared<JobSpec>),
    #[n(1)]
    Held(#[n(0)] Option<Hold>),
    #[n(2)]
    Eligible(#[n(0)] Option<Time>),
    /// Replaces all the unmet conditions of its dependency.
    #[n(3)]
    Unmet(#[n(0)] Vec<(u32, Prospect)>),
    /// One condition has a new prospect or, with none, is met.
    #[n(4)]
    Condition(#[n(0)] u32, #[n(1)] Option<Prospect>),
    #[n(5)]
    Allocated {
        #[n(0)]
        at: Time,
        #[n(1)]
        partition: Text,
        #[n(2)]
        allocation: Shared<Allocation>,
        #[n(3)]
        time_limit: TimeLimit,
        #[n(4)]
        configuring: bool,
        #[n(90)]
        tenure: Option<Box<Tenure>>,
        #[n(10)]
        charge: Charge,
    },
    /// Its nodes are up at last, and its time counts from now.
    #[n(6)]
    Configured(#[n(0)] Time),
    /// It goes on without this node.
    #[n(7)]
    Shrunk(#[n(0)] Text),
    #[n(8)]
    TimeLimit(#[n(0)] TimeLimit),
    #[n(9)]
    Warned,
    #[n(10)]
    Suspended(#[n(0)] Time),
    #[n(11)]
    Resumed(#[n(0)] Time),
    #[n(12)]
    StepStarted(#[n(0)] Box<Step>),
    #[n(13)]
    StepStopping(#[n(0)] StepId, #[n(1)] StopCause),
    #[n(14)]
    StepEnded {
        #[n(0)]
        at: Time,
        #[n(1)]
        step: StepId,
        #[n(2)]
        node: Text,
        #[n(3)]
        report: StepReport,
    },
    #[n(15)]
    Ended(#[n(0)] Box<End>),
    /// The attempt goes to the history, and the job waits again.
    #[n(16)]
    Requeued {
        #[n(0)]
        counts_as_restart: bool,
    },
    #[n(17)]
    SetupFailed(#[n(0)] Text),
    /// Jobs are preempted for it.
    #[n(90)]
    Preempting,
    #[n(91)]
    Preempted(#[n(0)] Preemption),
    /// The end of its reservation has moved.
    #[n(92)]
    Cutoff(#[n(0)] Option<Time>),
}
