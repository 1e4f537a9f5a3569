//! A line of `sacct`, about an attempt or one of its steps, and what has to be worked out for it.

use std::borrow::Cow;

use muster_control::Reason;
use muster_model::history::{Entry, OUT_OF_MEMORY_EXIT, Period, StepEntry};
use muster_model::{
    Exit, Job, JobState, Memory, MiB, Outcome, Seconds, StepId, Text, Time, TimeLimit, Tres, TresCounts, Uid,
};
use muster_wire::query::{JobFilter, Units};

use super::select::Selector;
use crate::Result;
use crate::jobs::{JobRow, Scope, Tasks, partitions};
use crate::value::Value;
use crate::view::View;

/// What the lines of one query share.
pub struct Context<'a> {
    view: View<'a>,
    selector: &'a Selector<'a>,
    units: Units,
    /// For the fields that `squeue` has too.
    as_queue: JobFilter,
}

#[derive(Clone, Copy)]
pub struct Line<'a, 'r> {
    pub view: View<'a>,
    pub units: Units,
    pub entry: &'a Entry,
    pub job: &'a Job,
    pub row: &'a JobRow<'r>,
    /// All of the attempt's, if the query reads steps.
    pub steps: &'a [StepEntry],
    pub step: Option<&'a StepEntry>,
    selector: &'a Selector<'a>,
}

impl<'a> Context<'a> {
    pub fn new(view: View<'a>, selector: &'a Selector<'a>, units: Units) -> Self {
        let (expand_paths, task_list_bytes) = (selector.filter.expand_paths, selector.filter.task_list_bytes);
        Self {
            view,
            selector,
            units,
            as_queue: JobFilter { expand_paths, task_list_bytes, ..JobFilter::default() },
        }
    }

    /// Gives the attempt's own line, or with `--array` one for each task that it stands for.
    pub fn each_line(
        &self,
        entry: &Entry,
        steps: &[StepEntry],
        tasks: Tasks,
        mut visit: impl FnMut(Line) -> Result<()>,
    ) -> Result<()> {
        let (Self { view, selector, units, .. }, job) = (self, &*entry.job);
        let scope = Scope::new(*view, &self.as_queue);
        let row = JobRow { scope: &scope, job, tasks, partition: None };
        let mut give = |row: &JobRow| {
            visit(Line { view: *view, units: *units, entry, job, row, steps, step: None, selector })
        };
        match row.task_set().filter(|_| selector.filter.each_task) {
            Some(tasks) => {
                tasks.iter().try_for_each(|task| give(&JobRow { tasks: Tasks::One(task), ..row.clone() }))
            }
            None => give(&row),
        }
    }
}

/// The history has no passing states: a job that is completing has its outcome already.
pub fn state(job: &Job) -> JobState {
    match (job.end.as_deref(), job.state()) {
        (Some(end), _) if end.requeue && matches!(end.outcome, Outcome::Completed | Outcome::Failed) => {
            JobState::Requeued
        }
        (Some(end), _) => end.outcome.state(),
        (None, JobState::Configuring) => JobState::Running,
        (None, JobState::SpecialExit) => JobState::Pending,
        (None, state) => state,
    }
}

pub fn qos(label: &Option<Text>) -> &str {
    label.as_deref().unwrap_or("normal")
}

/// The one that it was charged to, or else the one that it would be charged to now.
pub fn association(view: View, job: &Job) -> Option<u32> {
    let current = || {
        let key =
            muster_accounts::AssociationKey::of_user(job.spec.labels.account.as_ref()?, &job.owner.user);
        Some(view.snapshot.book.associations.get(&key)?.id)
    };
    job.run.as_ref().and_then(|run| run.charge.association).or_else(current)
}

/// What keeps it waiting, other than its place in the queue.
pub fn reason<'a>(view: View, entry: &'a Entry) -> Cow<'a, str> {
    match entry.job.is_pending().then(|| view.snapshot.reason(&entry.job)) {
        None | Some(Reason::Resources | Reason::Priority) => {
            verbatim(entry, "Reason").unwrap_or("None").into()
        }
        Some(Reason::ReqNodeNotAvail(_)) => "ReqNodeNotAvail".into(),
        Some(reason) => reason.word(),
    }
}

/// What Slurm showed in this field of a job that was imported.
pub fn verbatim<'a>(entry: &'a Entry, field: &str) -> Option<&'a str> {
    entry.imported.as_ref()?.verbatim.iter().find(|(name, _)| **name == *field).map(|(_, value)| &**value)
}

impl<'a, 'r> Line<'a, 'r> {
    /// Its own, then those of its steps, as far as they are wanted.
    pub fn with_steps(self) -> impl Iterator<Item = Self> {
        // Every job has an extern step here, which Slurm shows only at sites that ask for one.
        let shows_extern = self.view.config.hooks.prolog_flags.contain || self.entry.imported.is_some();
        let steps = self.steps.iter().filter(move |step| shows_extern || step.id != StepId::Extern);
        let all = std::iter::once(None).chain(steps.map(Some));
        all.filter(move |&step| self.selector.shows(self.job, step)).map(move |step| Self { step, ..self })
    }

    pub fn id(&self) -> Value<'static> {
        self.with_step_id(self.row.id())
    }

    pub fn with_step_id(&self, job: Value<'static>) -> Value<'static> {
        match self.step {
            Some(step) => format!("{}.{}", job.plain(), step.id).into(),
            None => job,
        }
    }

    pub fn state(&self) -> JobState {
        match (self.step, state(self.job)) {
            (Some(step), JobState::Suspended) if step.ended.is_none() => JobState::Suspended,
            (Some(step), _) => step.state,
            (None, state) => state,
        }
    }

    pub fn cancelled_by(&self) -> Option<Uid> {
        match self.job.end.as_ref().filter(|_| self.step.is_none())?.outcome {
            Outcome::Cancelled(uid) if uid != Uid::UNKNOWN => Some(uid),
            _ => None,
        }
    }

    /// A job that was ended from outside has the signal in its batch step alone.
    pub fn exit(&self) -> Exit {
        match (self.step, self.job.end.as_deref()) {
            (Some(step), _) => step.exit,
            (None, None) => Exit::SUCCESS,
            (None, Some(end)) => match end.outcome {
                _ if self.entry.imported.is_some() => end.exit,
                Outcome::Completed | Outcome::Failed => end.exit,
                Outcome::OutOfMemory => OUT_OF_MEMORY_EXIT,
                _ => Exit::SUCCESS,
            },
        }
    }

    pub fn failed_node(&self) -> Option<&'a str> {
        self.job.end.as_ref()?.failed_node.as_deref()
    }

    pub fn reservation(&self) -> Option<&'a str> {
        self.job.reservation().map(|name| name.as_str()).or_else(|| verbatim(self.entry, "Reservation"))
    }

    pub fn derived_exit(&self) -> Exit {
        self.job.run.as_ref().map_or(Exit::SUCCESS, |run| run.derived_exit)
    }

    pub fn start(&self) -> Option<Time> {
        let start = self.step.map_or(self.entry.started(), |step| Some(step.started))?;
        Some(self.bounds().map_or(start, |bounds| start.max(bounds.from).min(bounds.until)))
    }

    pub fn end(&self) -> Option<Time> {
        let end = self.step.map_or(self.entry.ended(), |step| step.ended);
        let Some(bounds) = self.bounds() else { return end };
        let cut = Some(bounds.until).filter(|&until| until < self.view.now && self.start().is_some());
        end.map(|end| end.min(bounds.until)).or(cut)
    }

    fn bounds(&self) -> Option<Period> {
        self.selector.filter.truncate.then_some(self.selector.period)
    }

    pub fn elapsed(&self) -> Seconds {
        let span = self.start().map_or(Seconds(0), |start| self.end().unwrap_or(self.view.now).since(start));
        // A step can outlast its job by as long as it takes to end it.
        if self.suspended().0 == 0 { span } else { span.min(self.job.elapsed(self.view.now)) }
    }

    pub fn suspended(&self) -> Seconds {
        let Some(run) = &self.job.run else { return Seconds(0) };
        let until = self.entry.ended().unwrap_or(self.view.now);
        Seconds(
            run.suspended_for.0.saturating_add(run.suspended_since.map_or(0, |since| until.since(since).0)),
        )
    }

    pub fn planned(&self) -> Seconds {
        self.entry.waiting(self.view.now).map_or(Seconds(0), Period::length)
    }

    pub fn cpu_seconds(&self) -> u64 {
        self.allocated().get(&Tres::Cpu).saturating_mul(self.elapsed().0.into())
    }

    /// Microseconds in user and in system mode. A job has those of all its steps.
    pub fn cpu_micros(&self) -> [u64; 2] {
        let steps = self.step.map_or(self.steps, std::slice::from_ref);
        let sum = |part: fn(&StepEntry) -> u64| steps.iter().map(part).fold(0, u64::saturating_add);
        [sum(|step| step.usage.user_micros), sum(|step| step.usage.system_micros)]
    }

    pub fn total_cpu_micros(&self) -> u64 {
        self.cpu_micros().into_iter().fold(0, u64::saturating_add)
    }

    /// `None` if it has none of its own and has not been given its partition's.
    pub fn time_limit(&self) -> Option<TimeLimit> {
        self.job.run.as_ref().map(|run| run.time_limit).or(self.job.spec.time_limit)
    }

    pub fn priority(&self) -> u32 {
        let imported = verbatim(self.entry, "Priority").and_then(|text| text.parse().ok());
        let at_start = imported.or(self.job.run.as_ref().map(|run| run.charge.priority));
        at_start.or_else(|| self.job.is_pending().then(|| self.view.snapshot.priority(self.job))).unwrap_or(0)
    }

    pub fn nodes(&self) -> Value<'a> {
        match (self.step, &self.job.run) {
            (Some(step), _) => (&step.nodes).into(),
            (None, Some(run)) => Value::hosts(run.allocation.node_names()),
            (None, None) => "None assigned".into(),
        }
    }

    pub fn partition(&self) -> Value<'a> {
        match partitions(self.job) {
            [only] => only.into(),
            several => Value::list(several),
        }
    }

    pub fn allocated(&self) -> TresCounts {
        self.step.map_or_else(|| self.entry.allocated(), |step| step.tres.clone())
    }

    /// A step's is what it got.
    pub fn requested(&self) -> TresCounts {
        match (self.step, &self.entry.imported) {
            (Some(step), _) => step.tres.clone(),
            (None, Some(imported)) => imported.requested.clone(),
            (None, None) => self.own_request(),
        }
    }

    fn own_request(&self) -> TresCounts {
        let asked = &self.job.spec.resources;
        let least = asked.least();
        let memory = match self.memory_request() {
            Some(Memory::PerNode(size)) if size.0 > 0 => size.0.saturating_mul(least.nodes),
            Some(Memory::PerCpu(size)) if size.0 > 0 => size.0.saturating_mul(least.cpus),
            Some(Memory::PerGpu(size)) if size.0 > 0 => size.0.saturating_mul(least.gpus),
            _ => self.node_memory().0.saturating_mul(least.nodes),
        };
        let mut counts = TresCounts::new(least.cpus, MiB(memory), least.nodes);
        asked
            .gres
            .iter()
            .for_each(|item| counts.add_gres(&item.name, item.kind.as_deref(), least.total_of(item)));
        counts.add_licenses(&asked.licenses);
        let weighted = self.job.run.as_ref().and_then(|run| run.charge.billing);
        counts.billed(weighted.map_or(least.cpus as f64, |billing| billing.0))
    }

    /// As it was asked for, or the default that stands in.
    pub fn memory_request(&self) -> Option<Memory> {
        let config = self.view.config;
        let default =
            || config.partition(partitions(self.job).first()?)?.default_memory.or(config.default_memory);
        let given = || self.job.run.as_ref().map_or_else(default, |run| run.allocation.memory);
        self.job.spec.resources.memory.or_else(given)
    }

    /// Of a node that it ran on, or could run on.
    fn node_memory(&self) -> MiB {
        let config = self.view.config;
        let first = || config.nodes.get(*config.partition(partitions(self.job).first()?)?.nodes.first()?);
        let node = self.job.run.as_ref().and_then(|run| config.node(run.allocation.node_names().next()?));
        node.or_else(first).map_or(MiB(0), |node| node.hardware.real_memory)
    }
}
