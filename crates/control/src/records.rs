//! The state that is stored, and the one function that changes it.
//!
//! Nothing here looks at the configuration or the clock, so a journal replays to the same records anywhere.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use imbl::OrdMap;
use minicbor::{Decode, Encode};
use muster_accounts::{Book, Row, Unsaved, Usage};
use muster_model::{
    ArrayPart, Exit, IndexSet, Job, JobId, NodeRecord, Outcome, Prospect, RequestId, Reservation, Run,
    Seconds, Shared, Step, StepId, StepKey, StepReport, Text, Time,
};
use muster_wire::request::{PartitionChange, PartitionVerb};

use crate::event::{Event, JobEvent};

/// How many changes other than submissions are remembered, so that a retry does not repeat one.
const SERVED_KEPT: usize = 1024;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Records {
    pub head: Head,
    pub jobs: OrdMap<JobId, Shared<Job>>,
    /// Nodes that have left slurm.conf stay, in case they come back.
    pub nodes: BTreeMap<Text, NodeRecord>,
    pub book: Book,
    pub usage: Usage,
}

/// Everything that is neither a job nor a node. It is small, and stored whole.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct Head {
    /// The highest id ever given.
    #[n(0)]
    pub last_job: Option<JobId>,
    #[n(1)]
    pub partition_changes: Vec<(Text, PartitionChange)>,
    /// For an array that still has tasks in memory, the worst failure among those that are retired.
    #[n(2)]
    pub retired_failures: BTreeMap<JobId, RetiredFailure>,
    #[n(3)]
    pub served: VecDeque<RequestId>,
    /// In the order in which they were made.
    #[n(90)]
    #[cbor(default)]
    pub reservations: Vec<Shared<Reservation>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct RetiredFailure {
    #[n(0)]
    pub outcome: Outcome,
    #[n(1)]
    pub exit: Exit,
}

/// What an event moved out of the records, for the history.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Archived {
    /// An attempt that another follows.
    Attempt(Shared<Job>),
    Retired(Shared<Job>),
    Step(StepKey, Box<FinishedStep>),
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct FinishedStep {
    #[n(0)]
    pub step: Step,
    #[n(1)]
    pub ended: Time,
}

/// The records that changed since the last checkpoint. Once they are stored, the journal so far can go.
#[derive(Clone, Debug, Default)]
pub struct Checkpoint {
    pub head: Head,
    /// `None` for a job that has been retired.
    pub jobs: Vec<(JobId, Option<Shared<Job>>)>,
    /// `None` for a node that has been deleted.
    pub nodes: Vec<(Text, Option<NodeRecord>)>,
    /// By number. `None` for a row that is gone.
    pub accounts: Vec<(i64, Option<Row>)>,
}

/// Which records the journal has touched.
#[derive(Clone, Debug, Default)]
pub struct Dirty {
    jobs: BTreeSet<JobId>,
    nodes: BTreeSet<Text>,
    accounts: Unsaved,
    pub events: usize,
}

impl Dirty {
    /// To be called before the event is applied.
    pub fn note(&mut self, event: &Event, records: &Records) {
        match event {
            Event::Book(_) => self.accounts.book = true,
            Event::Usage(change) => self.accounts.note(change, &records.usage),
            _ => {}
        }
        self.events += 1;
        self.jobs.extend(event.jobs());
        if let Event::Node(name, _) | Event::NodeDeleted(name) = event {
            self.nodes.insert(name.clone());
        }
    }

    pub fn checkpoint(&mut self, records: &Records) -> Checkpoint {
        let Self { jobs, nodes, accounts, .. } = std::mem::take(self);
        Checkpoint {
            head: records.head.clone(),
            accounts: accounts.rows(&records.book, &records.usage),
            jobs: jobs.into_iter().map(|id| (id, records.jobs.get(&id).cloned())).collect(),
            nodes: nodes.into_iter().map(|name| (name.clone(), records.nodes.get(&name).cloned())).collect(),
        }
    }
}

impl Event {
    /// The job records that this event makes, changes or removes.
    pub fn jobs(&self) -> impl Iterator<Item = JobId> + Clone + use<> {
        let ids = match self {
            Self::Submitted(job) => [Some(job.id), None],
            Self::Job(id, _) | Self::Retired(id) => [Some(*id), None],
            Self::Split { from, to, .. } => [Some(*from), Some(*to)],
            _ => [None, None],
        };
        ids.into_iter().flatten()
    }
}

impl Records {
    /// An event that names a record which is not there changes nothing.
    pub fn apply(&mut self, event: &Event) -> Option<Archived> {
        match event {
            Event::Submitted(job) => self.insert(Job::clone(job)),
            Event::Job(id, event) => return apply_to_job(self.jobs.get_mut(id)?, event),
            Event::Split { from, tasks, to } => self.split(*from, tasks, *to)?,
            Event::Retired(id) => return self.retire(*id),
            Event::Node(name, record) => drop(self.nodes.insert(name.clone(), NodeRecord::clone(record))),
            Event::NodeDeleted(name) => drop(self.nodes.remove(name)),
            Event::Partition(name, change) => self.note_partition_change(name, change),
            Event::Book(changes) => changes.iter().for_each(|change| self.book.apply(change)),
            Event::Usage(change) => self.usage.apply(change),
            Event::IdsTaken(last) => self.head.last_job = self.head.last_job.max(Some(*last)),
            Event::PartitionsReset => self.head.partition_changes.clear(),
            Event::Reservation(name, reservation) => self.set_reservation(name, reservation.clone()),
            Event::Served(request) => {
                self.head.served.push_front(*request);
                self.head.served.truncate(SERVED_KEPT);
            }
        }
        None
    }

    fn set_reservation(&mut self, name: &Text, reservation: Option<Shared<Reservation>>) {
        let all = &mut self.head.reservations;
        let place = all.iter().position(|it| it.name == *name).map_or(all.len()..all.len(), |at| at..at + 1);
        all.splice(place, reservation);
    }

    fn insert(&mut self, job: Job) {
        self.head.last_job = self.head.last_job.max(Some(job.id));
        self.jobs.insert(job.id, job.into());
    }

    fn split(&mut self, from: JobId, tasks: &IndexSet, to: JobId) -> Option<()> {
        let source = self.jobs.get_mut(&from)?.make_mut();
        let mut rest = source.array.take()?;
        let array = Some(ArrayPart { array: rest.array, tasks: tasks.clone() });
        let part = Job { id: to, array, ..source.clone() };
        match tasks.first().filter(|_| tasks.len() == 1) {
            Some(only) => rest.tasks.remove(only),
            None => rest.tasks = rest.tasks.split_by(tasks).1,
        }
        source.array = Some(rest);
        self.insert(part);
        Some(())
    }

    fn retire(&mut self, id: JobId) -> Option<Archived> {
        let job = self.jobs.remove(&id)?;
        if let (Some(part), Some(end)) = (&job.array, &job.end)
            && end.outcome != Outcome::Completed
        {
            let failure = RetiredFailure { outcome: end.outcome, exit: end.exit };
            let worst = self.head.retired_failures.entry(part.array).or_insert(failure);
            if failure.exit > worst.exit {
                *worst = failure;
            }
        }
        // The record with an array's own id is retired after all its others.
        self.head.retired_failures.remove(&id);
        Some(Archived::Retired(job))
    }

    /// Only the latest value of each key is kept, so that a script which toggles a partition grows nothing.
    fn note_partition_change(&mut self, name: &Text, change: &PartitionChange) {
        let replaced = |key: &Text| change.settings.iter().any(|(new, _)| new.eq_ignore_ascii_case(key));
        self.head.partition_changes.retain_mut(|(partition, earlier)| {
            if partition != name || change.verb != PartitionVerb::Update {
                return partition != name;
            }
            earlier.settings.retain(|(key, _)| !replaced(key));
            earlier.verb == PartitionVerb::Create || !earlier.settings.is_empty()
        });
        self.head.partition_changes.push((name.clone(), change.clone()));
    }
}

fn apply_to_job(record: &mut Shared<Job>, event: &JobEvent) -> Option<Archived> {
    let attempt = matches!(event, JobEvent::Requeued { .. }).then(|| Archived::Attempt(record.clone()));
    let job = record.make_mut();
    match event {
        JobEvent::Respecified(spec) => job.spec = spec.clone(),
        JobEvent::Held(hold) => job.hold = hold.clone(),
        JobEvent::Eligible(since) => job.eligible = *since,
        JobEvent::Unmet(unmet) => job.unmet = unmet.clone(),
        JobEvent::Condition(position, prospect) => settle_condition(job, *position, *prospect)?,
        JobEvent::Allocated { at, partition, allocation, time_limit, configuring, charge, tenure } => {
            job.has_preempted = false;
            let run = Run::new(partition.clone(), allocation.clone(), *at, *time_limit);
            job.run = Some(Box::new(Run {
                configuring: *configuring,
                tenure: tenure.clone(),
                charge: *charge,
                ..run
            }));
        }
        JobEvent::StepEnded { at, step, node, report } => return end_step(job, *step, node, report, *at),
        JobEvent::Ended(end) => job.end = Some(end.clone()),
        JobEvent::Requeued { counts_as_restart } => {
            (job.run, job.eligible, job.last_end) = (None, None, job.end.take());
            job.attempt = job.attempt.saturating_add(1);
            job.restarts = job.restarts.saturating_add((*counts_as_restart).into());
        }
        JobEvent::Preempting => job.has_preempted = true,
        JobEvent::SetupFailed(node) => job.setup_failed_on = Some(node.clone()),
        _ => apply_to_run(job.run.as_mut()?, event)?,
    }
    attempt
}

fn apply_to_run(run: &mut Run, event: &JobEvent) -> Option<()> {
    match event {
        JobEvent::Configured(at) => (run.configuring, run.started) = (false, *at),
        JobEvent::Shrunk(node) => run.allocation.make_mut().nodes.retain(|share| share.node != *node),
        JobEvent::TimeLimit(limit) => {
            (run.time_limit, run.warned) = (*limit, run.warned && *limit <= run.time_limit)
        }
        JobEvent::Preempted(preemption) => run.preemption = Some(Box::new(*preemption)),
        JobEvent::Cutoff(cutoff) => run.tenure.as_mut()?.cutoff = *cutoff,
        JobEvent::Warned => run.warned = true,
        JobEvent::Suspended(at) => run.suspended_since = Some(*at),
        JobEvent::Resumed(at) => {
            run.preemption.take_if(|preemption| preemption.until.is_none());
            let pause = at.since(run.suspended_since.take()?);
            run.charge.resumed = Some(*at);
            run.suspended_for = Seconds(run.suspended_for.0.saturating_add(pause.0));
            run.steps.iter_mut().for_each(|step| step.end_by = step.end_by.map(|end| end + pause));
        }
        JobEvent::StepStarted(step) => {
            if let StepId::Numbered(number) = step.id {
                run.next_step = number.saturating_add(1);
            }
            // Most jobs have one step, and a Vec would make room for four.
            run.steps.reserve_exact(usize::from(run.steps.is_empty()));
            run.steps.push(Step::clone(step));
        }
        JobEvent::StepStopping(id, cause) => {
            run.steps.iter_mut().find(|step| step.id == *id)?.stopping = Some(*cause)
        }
        _ => {}
    }
    Some(())
}

fn settle_condition(job: &mut Job, position: u32, prospect: Option<Prospect>) -> Option<()> {
    let at = job.unmet.binary_search_by_key(&position, |&(position, _)| position).ok()?;
    match prospect {
        Some(prospect) => job.unmet[at].1 = prospect,
        None if job.spec.dependency.as_ref()?.any => job.unmet.clear(),
        None => drop(job.unmet.remove(at)),
    }
    Some(())
}

fn end_step(job: &mut Job, id: StepId, node: &Text, report: &StepReport, at: Time) -> Option<Archived> {
    let key = job.key(id);
    let run = job.run.as_mut()?;
    let position = run.steps.iter().position(|step| step.id == id)?;
    let step = &mut run.steps[position];
    step.live_on.swap_remove(step.live_on.iter().position(|live| live == node)?);
    step.report.merge(report);
    if let Some(muster_model::Fault::OutOfMemory(cause)) = &report.fault {
        run.out_of_memory.get_or_insert_with(|| cause.clone());
    }
    if !step.live_on.is_empty() {
        return None;
    }
    let step = run.steps.remove(position);
    if run.steps.is_empty() {
        run.steps = Vec::new();
    }
    match (id, &mut job.end) {
        // A job that was ended from outside shows how its script took that.
        (StepId::Batch, Some(end)) => end.exit = end.exit.max(step.report.exit),
        (StepId::Numbered(_), _) => {
            // As in Slurm, a code counts for more than a signal here.
            let rank = |exit: &Exit| match *exit {
                Exit::Code(code) => (code, 0),
                Exit::Signal(signal) => (0, signal),
            };
            run.derived_exit = std::cmp::max_by_key(run.derived_exit, step.report.exit, rank);
        }
        _ => {}
    }
    Some(Archived::Step(key, Box::new(FinishedStep { step, ended: at })))
}
