//! The controller's record of a job.

use minicbor::{Decode, Encode};

use crate::{
    Allocation, BlobId, Charge, Exit, Identity, IndexSet, JobId, JobSpec, RequestId, Seconds, Shared, Step,
    StepId, StepKey, StopCause, Tenure, Text, Time, TimeLimit, Uid,
};

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Job {
    #[n(0)]
    pub id: JobId,
    #[n(1)]
    pub owner: Shared<Identity>,
    #[n(2)]
    pub spec: Shared<JobSpec>,
    #[n(3)]
    pub request: RequestId,
    #[n(4)]
    pub submitted: Time,
    #[n(5)]
    pub payload: Option<Payload>,
    #[n(6)]
    pub array: Option<ArrayPart>,
    #[n(7)]
    pub hold: Option<Hold>,
    /// When it was last free to be scheduled. `None` while a hold, `--begin` or a dependency keeps it back.
    #[n(8)]
    pub eligible: Option<Time>,
    /// The conditions of its dependency that are not met yet, by ascending position. Empty once it is met.
    #[n(9)]
    pub unmet: Vec<(u32, Prospect)>,
    /// Counts every start, so that no two share a [`StepKey`].
    #[n(10)]
    pub attempt: u32,
    /// Counts the requeues that the job could have noticed.
    #[n(11)]
    pub restarts: u32,
    /// Set from its start, and kept after its end.
    #[n(12)]
    pub run: Option<Box<Run>>,
    #[n(13)]
    pub end: Option<Box<End>>,
    /// The node whose prolog failed for it, if one has.
    #[n(14)]
    pub setup_failed_on: Option<Text>,
    /// How the attempt before this one ended.
    #[n(60)]
    pub last_end: Option<Box<End>>,
    /// Jobs have been preempted for it since it last started.
    #[n(90)]
    #[cbor(default)]
    pub has_preempted: bool,
}

/// Where a condition of a dependency stands while it is not met.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub enum Prospect {
    #[n(0)]
    Open,
    /// The other job has started, and only the delay of `after:ID+MINUTES` is left.
    #[n(1)]
    MetAt(#[n(0)] Time),
    #[n(2)]
    Never,
}

/// A batch job's script and [`crate::Inheritance`], which are stored once however many jobs share them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Payload {
    #[n(0)]
    pub script: BlobId,
    #[n(1)]
    pub inheritance: BlobId,
}

/// An array is one record until its tasks start. Each then gets a record and an id; the last keeps the array's.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct ArrayPart {
    #[n(0)]
    pub array: JobId,
    #[n(1)]
    pub tasks: IndexSet,
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub enum Hold {
    #[n(0)]
    User,
    /// Only an admin may release it.
    #[n(1)]
    Admin,
    /// Held by Muster, which says why. Its owner may release it.
    #[n(2)]
    Fault(#[n(0)] Text),
    /// RequeueExitHold or `State=SpecialExit`. Its owner may release it.
    #[n(3)]
    SpecialExit,
    /// This reservation, which it waited for, has ended. Its owner may release it.
    #[n(90)]
    Unreserved(#[n(0)] Text),
}

/// One attempt's time on the machine.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Run {
    #[n(0)]
    pub partition: Text,
    #[n(1)]
    pub allocation: Shared<Allocation>,
    #[n(2)]
    pub started: Time,
    #[n(3)]
    pub time_limit: TimeLimit,
    /// Some of its nodes are still powering up, and nothing has been launched.
    #[n(4)]
    pub configuring: bool,
    /// The steps that still have processes somewhere.
    #[n(5)]
    pub steps: Vec<Step>,
    #[n(6)]
    pub next_step: u32,
    /// The worst exit of its numbered steps.
    #[n(7)]
    pub derived_exit: Exit,
    /// What was said of the first of its steps that ran out of memory.
    #[n(40)]
    pub out_of_memory: Option<Text>,
    /// Whether `--signal` has been sent.
    #[n(8)]
    pub warned: bool,
    #[n(9)]
    pub suspended_since: Option<Time>,
    /// Earlier suspensions, which do not count against the time limit.
    #[n(10)]
    pub suspended_for: Seconds,
    #[n(20)]
    pub charge: Charge,
    #[n(90)]
    pub tenure: Option<Box<Tenure>>,
    /// Kept once it has ended. If it was only suspended, that is forgotten when it resumes.
    #[n(91)]
    pub preemption: Option<Box<Preemption>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Preemption {
    #[n(0)]
    pub by: JobId,
    #[n(1)]
    pub at: Time,
    /// When its grace time is over. `None` if it is suspended instead.
    #[n(2)]
    pub until: Option<Time>,
    #[n(3)]
    pub requeue: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct End {
    #[n(0)]
    pub at: Time,
    #[n(1)]
    pub outcome: Outcome,
    #[n(2)]
    pub exit: Exit,
    /// The cause in words, where the outcome alone does not give it.
    #[n(3)]
    pub note: Option<Text>,
    /// Only the attempt is over: the job waits again once its processes are gone.
    #[n(4)]
    pub requeue: bool,
    /// The node whose failure ended it.
    #[n(5)]
    pub failed_node: Option<Text>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub enum Outcome {
    #[n(0)]
    Completed,
    #[n(1)]
    Failed,
    #[n(2)]
    Cancelled(#[n(0)] Uid),
    #[n(3)]
    Timeout,
    #[n(4)]
    NodeFail,
    #[n(5)]
    OutOfMemory,
    #[n(6)]
    Deadline,
    #[n(7)]
    Preempted,
    #[n(8)]
    Requeued,
    #[n(9)]
    BootFail,
}

/// A job's state in Slurm's words. It is always derived from the record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
#[cbor(index_only)]
pub enum JobState {
    #[n(0)]
    Pending,
    #[n(1)]
    Running,
    #[n(2)]
    Suspended,
    #[n(3)]
    Completed,
    #[n(4)]
    Cancelled,
    #[n(5)]
    Failed,
    #[n(6)]
    Timeout,
    #[n(7)]
    NodeFail,
    #[n(8)]
    Preempted,
    #[n(9)]
    BootFail,
    #[n(10)]
    Deadline,
    #[n(11)]
    OutOfMemory,
    #[n(12)]
    Requeued,
    #[n(13)]
    Configuring,
    #[n(14)]
    Completing,
    #[n(15)]
    SpecialExit,
}

/// In the order of the variants.
const STATE_NAMES: [(JobState, &str, &str); 16] = [
    (JobState::Pending, "PENDING", "PD"),
    (JobState::Running, "RUNNING", "R"),
    (JobState::Suspended, "SUSPENDED", "S"),
    (JobState::Completed, "COMPLETED", "CD"),
    (JobState::Cancelled, "CANCELLED", "CA"),
    (JobState::Failed, "FAILED", "F"),
    (JobState::Timeout, "TIMEOUT", "TO"),
    (JobState::NodeFail, "NODE_FAIL", "NF"),
    (JobState::Preempted, "PREEMPTED", "PR"),
    (JobState::BootFail, "BOOT_FAIL", "BF"),
    (JobState::Deadline, "DEADLINE", "DL"),
    (JobState::OutOfMemory, "OUT_OF_MEMORY", "OOM"),
    (JobState::Requeued, "REQUEUED", "RQ"),
    (JobState::Configuring, "CONFIGURING", "CF"),
    (JobState::Completing, "COMPLETING", "CG"),
    (JobState::SpecialExit, "SPECIAL_EXIT", "SE"),
];

impl JobState {
    pub fn all() -> impl Iterator<Item = Self> {
        STATE_NAMES.iter().map(|&(state, ..)| state)
    }

    pub fn name(self) -> &'static str {
        STATE_NAMES[self as usize].1
    }

    pub fn code(self) -> &'static str {
        STATE_NAMES[self as usize].2
    }

    /// By name or code, in any letter case.
    pub fn named(word: &str) -> Option<Self> {
        Self::all()
            .find(|state| word.eq_ignore_ascii_case(state.name()) || word.eq_ignore_ascii_case(state.code()))
    }
}

impl End {
    pub fn new(at: Time, outcome: Outcome, exit: Exit) -> Self {
        Self { at, outcome, exit, note: None, requeue: false, failed_node: None }
    }
}

impl Outcome {
    pub fn state(self) -> JobState {
        match self {
            Self::Completed => JobState::Completed,
            Self::Failed => JobState::Failed,
            Self::Cancelled(_) => JobState::Cancelled,
            Self::Timeout => JobState::Timeout,
            Self::NodeFail => JobState::NodeFail,
            Self::OutOfMemory => JobState::OutOfMemory,
            Self::Deadline => JobState::Deadline,
            Self::Preempted => JobState::Preempted,
            Self::Requeued => JobState::Requeued,
            Self::BootFail => JobState::BootFail,
        }
    }

    /// What the processes that are left are told.
    pub fn stop_cause(self) -> StopCause {
        match self {
            Self::Completed | Self::Failed | Self::OutOfMemory => StopCause::JobEnded,
            Self::Cancelled(_) => StopCause::Cancelled,
            Self::Timeout | Self::Deadline => StopCause::TimeLimit,
            Self::NodeFail | Self::BootFail => StopCause::NodeFailure,
            Self::Preempted => StopCause::Preempted,
            Self::Requeued => StopCause::Requeued,
        }
    }
}

impl Job {
    /// One that is no array, and has not become eligible.
    pub fn new(
        id: JobId,
        owner: Shared<Identity>,
        spec: Shared<JobSpec>,
        request: RequestId,
        submitted: Time,
    ) -> Self {
        Self {
            id,
            owner,
            spec,
            request,
            submitted,
            payload: None,
            array: None,
            hold: None,
            eligible: None,
            unmet: Vec::new(),
            attempt: 0,
            restarts: 0,
            run: None,
            end: None,
            setup_failed_on: None,
            has_preempted: false,
            last_end: None,
        }
    }

    pub fn state(&self) -> JobState {
        match (&self.run, &self.end) {
            (None, None) if self.hold == Some(Hold::SpecialExit) => JobState::SpecialExit,
            (None, None) => JobState::Pending,
            (Some(run), Some(_)) if !run.steps.is_empty() => JobState::Completing,
            (_, Some(end)) => end.outcome.state(),
            (Some(run), None) if run.configuring => JobState::Configuring,
            (Some(run), None) if run.suspended_since.is_some() => JobState::Suspended,
            (Some(_), None) => JobState::Running,
        }
    }

    /// The one that it runs or ran in, or else those that it asks for.
    pub fn reservation(&self) -> Option<&Text> {
        let tenure = self.run.as_ref().and_then(|run| run.tenure.as_ref());
        tenure.map(|tenure| &tenure.reservation).or(self.spec.labels.reservation.as_ref())
    }

    pub fn is_pending(&self) -> bool {
        self.run.is_none() && self.end.is_none()
    }

    /// Its run, if it has started and not ended.
    pub fn active_run(&self) -> Option<&Run> {
        self.run.as_deref().filter(|_| self.end.is_none())
    }

    /// It has ended for good, and its processes are gone.
    pub fn is_finished(&self) -> bool {
        self.end.as_ref().is_some_and(|end| !end.requeue) && self.steps().is_empty()
    }

    pub fn steps(&self) -> &[Step] {
        self.run.as_ref().map_or(&[], |run| &run.steps)
    }

    pub fn step(&self, id: StepId) -> Option<&Step> {
        self.steps().iter().find(|step| step.id == id)
    }

    pub fn key(&self, step: StepId) -> StepKey {
        StepKey { job: self.id, attempt: self.attempt, step }
    }

    /// Its index, if this record is exactly one task of an array.
    pub fn array_task(&self) -> Option<u32> {
        self.array
            .as_ref()
            .and_then(|part| part.tasks.first().filter(|_| part.tasks.first() == part.tasks.last()))
    }

    /// How many jobs this record stands for.
    pub fn copies(&self) -> u64 {
        self.array.as_ref().map_or(1, |part| part.tasks.len())
    }

    /// Its array's id, or its own: the id that `sbatch` printed.
    pub fn family(&self) -> JobId {
        self.array.as_ref().map_or(self.id, |part| part.array)
    }

    /// The time it has run, less suspensions.
    pub fn elapsed(&self, now: Time) -> Seconds {
        let Some(run) = &self.run else { return Seconds(0) };
        let until = run.suspended_since.or(self.end.as_ref().map(|end| end.at)).unwrap_or(now);
        until.since(run.started + run.suspended_for)
    }
}

impl Run {
    pub fn new(
        partition: Text,
        allocation: Shared<Allocation>,
        started: Time,
        time_limit: TimeLimit,
    ) -> Self {
        Self {
            partition,
            allocation,
            started,
            time_limit,
            configuring: false,
            steps: Vec::new(),
            next_step: 0,
            derived_exit: Exit::SUCCESS,
            out_of_memory: None,
            warned: false,
            suspended_since: None,
            tenure: None,
            preemption: None,
            suspended_for: Seconds(0),
            charge: Charge::default(),
        }
    }

    /// When its time limit, its reservation or its grace time runs out, unless it is suspended meanwhile.
    pub fn end_by(&self) -> Option<Time> {
        [self.limit_end(), self.cutoff(), self.doomed_at()].into_iter().flatten().min()
    }

    pub fn limit_end(&self) -> Option<Time> {
        self.time_limit.end(self.started + self.suspended_for)
    }

    pub fn cutoff(&self) -> Option<Time> {
        self.tenure.as_ref()?.cutoff
    }

    /// When it is to be ended for a preemptor.
    pub fn doomed_at(&self) -> Option<Time> {
        self.preemption.as_ref()?.until
    }

    /// Since when it is suspended for a preemptor.
    pub fn displaced_since(&self) -> Option<Time> {
        self.preemption.as_ref().filter(|it| it.until.is_none()).map(|it| it.at)
    }

    /// False while an admin has it suspended. For a preemptor it only lends them.
    pub fn has_cpus(&self) -> bool {
        self.suspended_since.is_none() || self.displaced_since().is_some()
    }
}
