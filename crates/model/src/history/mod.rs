//! What the history keeps: attempts, their steps, and sums of what they used.

mod step;
mod sums;

use minicbor::{Decode, Encode};

pub use self::step::*;
pub use self::sums::*;
use crate::{Job, JobId, Seconds, Shared, Text, Time, TresCounts};

/// The longest run that an import may bring, since each hour of it is a row of the sums.
pub const LONGEST_IMPORTED: Seconds = Seconds(5 * 366 * 86_400);

/// One attempt of a job.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Entry {
    #[n(0)]
    pub job: Shared<Job>,
    #[n(1)]
    pub imported: Option<Box<Imported>>,
}

/// What Slurm said of a job, where the record that was made up for it cannot say the same.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct Imported {
    #[n(0)]
    pub requested: TresCounts,
    #[n(1)]
    pub allocated: TresCounts,
    /// Fields of `sacct` that are shown as they came, by name.
    #[n(2)]
    pub verbatim: Vec<(Text, Text)>,
}

/// An attempt, with its finished steps in the order of their ids.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Chronicle {
    #[n(0)]
    pub entry: Entry,
    #[n(1)]
    pub steps: Vec<StepEntry>,
}

/// A job and one of its attempts.
pub type AttemptId = (JobId, u32);

/// From one second to another. Each user of it says whether `until` is part of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Period {
    #[n(0)]
    pub from: Time,
    #[n(1)]
    pub until: Time,
}

impl Entry {
    pub fn of(job: Shared<Job>) -> Self {
        Self { job, imported: None }
    }

    pub fn id(&self) -> AttemptId {
        (self.job.id, self.job.attempt)
    }

    /// As in Slurm, a later attempt counts as submitted when it entered the queue again.
    pub fn submitted(&self) -> Time {
        self.job.last_end.as_ref().map_or(self.job.submitted, |end| end.at)
    }

    pub fn eligible(&self) -> Option<Time> {
        self.job.eligible.into_iter().chain(self.started()).min()
    }

    pub fn started(&self) -> Option<Time> {
        self.job.run.as_ref().map(|run| run.started)
    }

    pub fn ended(&self) -> Option<Time> {
        self.job.end.as_ref().map(|end| end.at)
    }

    /// Empty if it has not started.
    pub fn allocated(&self) -> TresCounts {
        match (&self.imported, &self.job.run) {
            (Some(imported), _) => imported.allocated.clone(),
            (None, Some(run)) => run.tres(),
            (None, None) => TresCounts::default(),
        }
    }

    /// The time that it is charged for. A suspension shortens it at its end.
    pub fn running(&self, now: Time) -> Option<Period> {
        self.started().map(|from| Period { from, until: from + self.job.elapsed(now) })
    }

    /// While it was free to start and had not.
    pub fn waiting(&self, now: Time) -> Option<Period> {
        let from = self.eligible()?;
        Some(Period { from, until: self.started().or(self.ended()).unwrap_or(now).max(from) })
    }

    /// The least that it asked for.
    pub fn requested_cpus(&self) -> u64 {
        match &self.imported {
            Some(imported) => imported.requested.get(&crate::Tres::Cpu),
            None => self.job.spec.resources.least().cpus,
        }
    }
}

impl crate::Uid {
    /// Stands for whoever cancelled an imported job, where Slurm did not say.
    pub const UNKNOWN: Self = Self(u32::MAX);
}

impl Period {
    pub const ALWAYS: Self = Self { from: Time(0), until: Time(i64::MAX) };

    pub fn length(self) -> Seconds {
        self.until.since(self.from)
    }

    /// The part of it that lies in `other`, which has no length if there is none.
    pub fn within(self, other: Self) -> Self {
        let from = self.from.max(other.from);
        Self { from, until: self.until.min(other.until).max(from) }
    }
}

/// A request in round numbers, read without the machine, so that it reads the same years later.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Least {
    pub nodes: u64,
    pub tasks: u64,
    pub cpus: u64,
    pub gpus: u64,
}

impl crate::Resources {
    pub fn least(&self) -> Least {
        let count = |count: Option<u32>| count.map(u64::from);
        let per_node = count(self.tasks_per_node).unwrap_or(1).max(1);
        let for_tasks =
            count(self.tasks).filter(|_| self.tasks_per_node.is_some()).map(|all| all.div_ceil(per_node));
        let nodes = count(self.nodes.map(|range| range.min)).or(for_tasks).unwrap_or(1);
        let tasks = count(self.tasks).unwrap_or(nodes * per_node);
        let mut least = Least { nodes, tasks, cpus: 0, gpus: 0 };
        let gpus = self.gres.iter().filter(|item| &*item.name == "gpu").map(|item| least.total_of(item));
        least.gpus = gpus.max().unwrap_or(0);
        least.cpus = tasks
            .saturating_mul(count(self.cpus_per_task).unwrap_or(1))
            .max(nodes.saturating_mul(count(self.min_cpus_per_node).unwrap_or(0)))
            .max(least.gpus.saturating_mul(count(self.cpus_per_gpu).unwrap_or(0)));
        least
    }
}

impl Least {
    pub fn total_of(self, gres: &crate::GresRequest) -> u64 {
        gres.count.saturating_mul(match gres.per {
            crate::GresScope::Job => 1,
            crate::GresScope::Node | crate::GresScope::Socket => self.nodes,
            crate::GresScope::Task => self.tasks,
        })
    }
}
