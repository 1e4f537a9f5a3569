//! Who may preempt whom.

use muster_model::{Allocation, IdSet, JobId, Seconds, Sharing, Time};

use super::situation::Situation;

/// Jobs that preemption treats alike: those of one partition, or of one QOS.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Caste {
    pub id: u32,
    /// Victims are sought among the lowest first.
    pub rank: u32,
}

/// What the waiting jobs of one caste may preempt.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Prey {
    pub hunter: u32,
    pub castes: Vec<u32>,
    /// It puts them before their prey in the queue, where PriorityTier does not.
    pub height: u8,
    /// Jobs are preempted for their licences too.
    pub reclaims_licenses: bool,
    /// The latest to start go first, however many that takes.
    pub youngest_first: bool,
}

/// What a preemptor can get from a job that has started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Exposure {
    #[default]
    Safe,
    /// All that it has, `grace` after it is chosen, which it cannot be before `from`.
    Endable { caste: Caste, from: Time, grace: Seconds },
    /// Its CPUs, at once.
    Suspendable(Caste),
    /// It was suspended for a preemptor. It keeps its CPUs from all other jobs, or it might never resume.
    Displaced { caste: Caste, since: Time },
    /// All that it has, once its end is over.
    Leaving,
}

impl Exposure {
    pub(super) fn caste(self) -> Option<Caste> {
        match self {
            Self::Endable { caste, .. } | Self::Suspendable(caste) | Self::Displaced { caste, .. } => {
                Some(caste)
            }
            Self::Safe | Self::Leaving => None,
        }
    }

    /// It goes on holding its memory, devices and licences.
    pub(super) fn stays(self) -> bool {
        matches!(self, Self::Suspendable(_) | Self::Displaced { .. })
    }
}

/// Whether the job is displaced, and its CPUs have no job but those that it shared them with before.
pub(super) fn may_resume(situation: &Situation, job: JobId) -> bool {
    let exposure = situation.holdings.get(&job).map(|holding| holding.exposure);
    let Some(Exposure::Displaced { caste, since }) = exposure else { return false };
    // Of two that are displaced the higher goes first, or each could wait for the other.
    let goes_first = |other: JobId| {
        situation.holdings.get(&other).is_some_and(|other| match other.exposure {
            Exposure::Displaced { caste: theirs, .. } => theirs.rank > caste.rank,
            _ => other.allocation.sharing != Sharing::Oversubscribe || other.started >= since,
        })
    };
    situation.ledger.nodes_of(job).all(|node| {
        let shares = situation.ledger.held_on(node).shares();
        let mut own = shares.clone().filter(|&(holder, _)| holder == job);
        own.all(|(_, own)| {
            shares.clone().all(|(other, theirs)| own.cpus.is_disjoint(&theirs.cpus) || !goes_first(other))
        })
    })
}

/// What a suspended job keeps of its allocation.
pub fn without_cpus(allocation: &Allocation) -> Allocation {
    let mut kept = allocation.clone();
    kept.nodes.iter_mut().for_each(|share| share.cpus = IdSet::default());
    if kept.sharing != Sharing::SameUser {
        kept.sharing = Sharing::Oversubscribe;
    }
    kept
}
