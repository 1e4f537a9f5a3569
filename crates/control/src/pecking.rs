//! Who may preempt whom, and what is then done, by PriorityTier or by QOS.

use std::collections::BTreeMap;
use std::sync::Arc;

use muster_accounts::{Book, NORMAL, Qos, QosPreemptMode};
use muster_config::{Config, PartitionConfig, PreemptBy, PreemptMode};
use muster_model::{Job, JobSpec, Run, Seconds, Text, Time};
use muster_plan::schedule::{Caste, Exposure, Prey};

/// It follows from the configuration and the book alone.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Pecking {
    by: Option<PreemptBy>,
    /// By the name of the partition or the QOS.
    castes: BTreeMap<Text, Rights>,
    /// Jobs that started with at least this priority are safe.
    exempt_priority: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Rights {
    prey: Option<Arc<Prey>>,
    /// `None` if no job may preempt these.
    fate: Option<Fate>,
}

/// What awaits a job that is preempted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fate {
    caste: Caste,
    pub mode: PreemptMode,
    pub grace: Seconds,
    exempt: Seconds,
}

/// One partition or QOS.
struct Member<'a> {
    name: &'a Text,
    fate: Fate,
    /// The ids of those that it may preempt, unless their mode is off.
    over: Vec<u32>,
}

fn partitions<'a>(config: &'a Config) -> Vec<Member<'a>> {
    let with_ids = || (0..).zip(&config.partitions);
    let member = |(id, partition): (u32, &'a PartitionConfig)| {
        let PartitionConfig { name, priority_tier, preempt_mode, grace_time, .. } = partition;
        let caste = Caste { id, rank: (*priority_tier).into() };
        let (mode, exempt) = (preempt_mode.unwrap_or(config.preemption.mode), config.preemption.exempt_time);
        let lower = with_ids().filter(|(_, other)| other.priority_tier < *priority_tier);
        Member {
            name,
            fate: Fate { caste, mode, grace: *grace_time, exempt },
            over: lower.map(|(id, _)| id).collect(),
        }
    };
    with_ids().map(member).collect()
}

fn qos<'a>(config: &Config, book: &'a Book) -> Vec<Member<'a>> {
    let member = |(name, qos): (&'a Text, &Qos)| {
        let mode = qos.preempt_mode.map_or(config.preemption.mode, |mode| match mode {
            QosPreemptMode::Cancel => PreemptMode::Cancel,
            QosPreemptMode::Requeue => PreemptMode::Requeue,
            QosPreemptMode::Suspend => PreemptMode::Suspend,
        });
        let exempt = qos.preempt_exempt_time.unwrap_or(config.preemption.exempt_time);
        let fate =
            Fate { caste: Caste { id: qos.id, rank: qos.priority }, mode, grace: qos.grace_time, exempt };
        let over = qos.preempt.iter().filter(|&other| other != name).filter_map(|other| book.qos.get(other));
        Member { name, fate, over: over.map(|other| other.id).collect() }
    };
    book.qos.iter().map(|(name, it)| member((name, it))).collect()
}

/// How long a chain of preemptions each can begin. Of a loop, none is longer than the others.
fn heights(members: &[Member]) -> BTreeMap<u32, u8> {
    let mut heights = BTreeMap::new();
    for _ in 0..members.len().min(u8::MAX.into()) {
        let above = |id: &u32| heights.get(id).map_or(1, |height: &u8| height.saturating_add(1));
        let next = members
            .iter()
            .filter_map(|it| Some((it.fate.caste.id, it.over.iter().map(above).max()?)))
            .collect();
        if std::mem::replace(&mut heights, next) == heights {
            break;
        }
    }
    heights
}

impl Pecking {
    pub fn new(config: &Config, book: &Book) -> Self {
        let settings = &config.preemption;
        let mut members = match settings.by {
            None => return Self::default(),
            Some(PreemptBy::Partition) => partitions(config),
            Some(PreemptBy::Qos) => qos(config, book),
        };
        let off: Vec<u32> =
            members.iter().filter(|it| it.fate.mode == PreemptMode::Off).map(|it| it.fate.caste.id).collect();
        members.iter_mut().for_each(|member| member.over.retain(|id| !off.contains(id)));
        // PriorityTier puts a partition before its prey by itself.
        let heights = if settings.by == Some(PreemptBy::Qos) { heights(&members) } else { BTreeMap::new() };
        let rights = |Member { name, fate, over }: &Member| {
            let hunter = fate.caste.id;
            let prey = Prey {
                hunter,
                castes: over.clone(),
                height: heights.get(&hunter).copied().unwrap_or(0),
                reclaims_licenses: settings.reclaim_licenses,
                youngest_first: settings.youngest_first,
            };
            let is_hunted = members.iter().any(|other| other.over.contains(&hunter));
            (
                Text::clone(name),
                Rights { prey: (!over.is_empty()).then(|| prey.into()), fate: is_hunted.then_some(*fate) },
            )
        };
        let castes = members.iter().map(rights).collect();
        Self { by: settings.by, castes, exempt_priority: settings.exempt_priority }
    }

    fn rights(&self, spec: &JobSpec, partition: &str) -> Option<&Rights> {
        match self.by? {
            PreemptBy::Partition => self.castes.get(partition),
            PreemptBy::Qos => self.castes.get(spec.labels.qos.as_deref().unwrap_or(NORMAL)),
        }
    }

    pub fn prey(&self, spec: &JobSpec, partition: &str) -> Option<Arc<Prey>> {
        self.rights(spec, partition)?.prey.clone()
    }

    pub fn fate(&self, job: &Job, run: &Run) -> Option<Fate> {
        let is_exempt = self.exempt_priority.is_some_and(|least| run.charge.priority >= least);
        self.rights(&job.spec, &run.partition)?.fate.filter(|_| !is_exempt)
    }

    /// From when the job can be preempted, if ever.
    pub fn exposed_from(&self, job: &Job) -> Option<Time> {
        let run = job.run.as_deref()?;
        let fate = self.fate(job, run)?;
        Some(if fate.mode == PreemptMode::Suspend { run.started } else { run.started + fate.exempt })
    }

    pub fn exposure(&self, job: &Job, run: &Run) -> Exposure {
        let fate = self.fate(job, run);
        match (run.displaced_since(), fate) {
            _ if job.end.is_some() || run.doomed_at().is_some() => {
                self.by.map_or(Exposure::Safe, |_| Exposure::Leaving)
            }
            // It has to resume even if the rules have changed since.
            (Some(since), _) => Exposure::Displaced {
                caste: fate.map_or(Caste { id: u32::MAX, rank: 0 }, |it| it.caste),
                since,
            },
            (None, None) => Exposure::Safe,
            (None, Some(Fate { caste, mode: PreemptMode::Suspend, .. })) => {
                let is_running = !run.configuring && run.suspended_since.is_none();
                if is_running { Exposure::Suspendable(caste) } else { Exposure::Safe }
            }
            (None, Some(Fate { caste, grace, exempt, .. })) => {
                Exposure::Endable { caste, from: run.started + exempt, grace }
            }
        }
    }
}
