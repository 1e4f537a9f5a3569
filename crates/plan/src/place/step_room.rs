//! What a step can have, and takes, of its job's share of one node.

use muster_model::{GresShare, IdSet, Memory, MiB, NodeShare, Text};

use super::appetite::{CpuNeed, amount, gpus, times};
use super::ask::{GPU, GresNeed, MOST_TASKS_PER_NODE};
use super::class::{Class, add_gres, cores_of, cpus_of};
use super::deal::largest;
use super::pick::{Measures, SLOTS};

/// What a step needs on any node, with all that it inherits.
pub(super) struct StepNeed<'a> {
    pub cpu: CpuNeed,
    pub bundle: u32,
    /// Otherwise it takes all the job's CPUs on its nodes.
    pub exact: bool,
    pub overcommit: bool,
    pub memory: Option<Memory>,
    /// What the job asked for. It limits the step, and never makes it wait.
    pub inherited_memory: Option<Memory>,
    pub gres: &'a [GresNeed],
    /// The GRES of which it takes all that the job has.
    pub whole_gres: Vec<Text>,
}

/// One node of the job, less what other steps use.
pub(super) struct Room<'a> {
    pub share: &'a NodeShare,
    /// `None` once the node has left the configuration.
    class: Option<&'a Class>,
    cpus: IdSet,
    memory: MiB,
    gres: Vec<GresShare>,
}

/// Why a part of a step does not fit a room.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Short {
    Cpus { needs: u64, has: u64 },
    Memory { needs: MiB, has: MiB },
    Gres { need: usize, needs: u64, has: u64 },
    InUse,
}

impl<'a> Room<'a> {
    pub fn new(share: &'a NodeShare, class: Option<&'a Class>) -> Self {
        Self { share, class, cpus: share.cpus.clone(), memory: share.memory, gres: share.gres.clone() }
    }

    pub fn subtract(&mut self, used: &NodeShare) {
        self.cpus.remove_all(&used.cpus);
        self.memory = self.memory - used.memory;
        for used in &used.gres {
            let consumed =
                self.class.is_none_or(|class| class.pools_of(&used.name, None).any(|pool| pool.consumed));
            for gres in self
                .gres
                .iter_mut()
                .filter(|gres| consumed && gres.name == used.name && gres.kind == used.kind)
            {
                gres.count = gres.count.saturating_sub(used.count);
                gres.devices.remove_all(&used.devices);
            }
        }
    }

    /// The most of each measure, between `least` and `most`, that the step could have here.
    pub fn offer(&self, need: &StepNeed, least: &Measures, most: &Measures) -> Option<Measures> {
        let mut offer = *least;
        let bound = self.share.cpus.len().max(if need.overcommit { MOST_TASKS_PER_NODE } else { 0 });
        let most_of = |mut part: Measures, measure: usize, high: u32| {
            largest(least[measure], high, |count| {
                part[measure] = count;
                self.short(need, &part).is_none()
            })
        };
        for measure in need.gres.iter().filter_map(|need| need.measure) {
            offer[measure] = most_of(offer, measure, most[measure])?;
        }
        offer[SLOTS] = most_of(offer, SLOTS, most[SLOTS].min(bound / need.bundle))?;
        Some(offer)
    }

    pub fn short(&self, need: &StepNeed, part: &Measures) -> Option<Short> {
        let threads = need.cpu.threads(self.cpus_per_core());
        let (cores, spare) =
            (self.cores_needed(need, part), u64::from(self.cpus.len().div_ceil(self.cpus_per_core())));
        if cores > spare {
            return Some(Short::Cpus { needs: cores.saturating_mul(threads), has: spare * threads });
        }
        let memory = need.memory.map(|memory| self.memory_for(memory, need, part)).unwrap_or_default();
        if self.share.memory.0 > 0 && memory > self.memory {
            return Some(Short::Memory { needs: memory, has: self.memory });
        }
        for (at, gres) in need.gres.iter().enumerate() {
            let has = self.gres.iter().filter(|held| gres.is_served_by(held)).map(|held| held.count).sum();
            if gres.count(part) > has {
                return Some(Short::Gres { need: at, needs: gres.count(part), has });
            }
        }
        let mut pairs = self.gres.iter().zip(&self.share.gres);
        let gres_used = pairs.any(|(spare, all)| spare != all && need.whole_gres.contains(&all.name));
        (gres_used || (!need.exact && self.cpus != self.share.cpus)).then_some(Short::InUse)
    }

    /// `part` has to fit.
    pub fn take(&self, need: &StepNeed, part: &Measures) -> NodeShare {
        let gres = self.devices(need, part);
        let cpus =
            if need.exact { self.cpus_near(&gres, self.cores_needed(need, part)) } else { self.cpus.clone() };
        let memory = match (need.memory, need.inherited_memory) {
            (Some(memory), _) => self.memory_for(memory, need, part),
            _ if cpus == self.share.cpus => self.share.memory,
            (None, Some(memory @ Memory::PerCpu(_))) => {
                self.memory_for(memory, need, part).min(self.share.memory)
            }
            _ => MiB(0),
        };
        NodeShare { node: self.share.node.clone(), cpus, memory, tasks: part[SLOTS] * need.bundle, gres }
    }

    fn cpus_per_core(&self) -> u32 {
        self.class.map_or(1, |class| class.cpus_per_core)
    }

    fn all_cores(&self) -> u64 {
        self.share.cpus.len().div_ceil(self.cpus_per_core()).into()
    }

    fn cores_needed(&self, need: &StepNeed, part: &Measures) -> u64 {
        let cores = need.cpu.cores(
            part[SLOTS].saturating_mul(need.bundle),
            gpus(need.gres, part),
            self.cpus_per_core(),
        );
        if need.overcommit { cores.min(self.all_cores()) } else { cores }
    }

    /// Zero, as from `--mem=0`, leaves the step the job's limit and keeps none from other steps.
    fn memory_for(&self, memory: Memory, need: &StepNeed, part: &Measures) -> MiB {
        let count = match memory {
            Memory::PerNode(_) => 1,
            Memory::PerCpu(_) => self.cores_needed(need, part) * need.cpu.threads(self.cpus_per_core()),
            Memory::PerGpu(_) => {
                let whole = self
                    .gres
                    .iter()
                    .filter(|gres| *gres.name == *GPU && need.whole_gres.contains(&gres.name));
                gpus(need.gres, part) + whole.map(|gres| gres.count).sum::<u64>()
            }
        };
        times(amount(memory), count)
    }

    fn devices(&self, need: &StepNeed, part: &Measures) -> Vec<GresShare> {
        let mut taken: Vec<_> =
            self.gres.iter().filter(|gres| need.whole_gres.contains(&gres.name)).cloned().collect();
        for gres in need.gres {
            let mut left = gres.count(part);
            for spare in self.gres.iter().filter(|spare| gres.is_served_by(spare)) {
                let count = left.min(spare.count);
                left -= count;
                if count > 0 {
                    let devices = spare.devices.iter().take(count as usize).collect();
                    add_gres(&mut taken, GresShare { count, devices, ..spare.clone() });
                }
            }
        }
        taken
    }

    fn cpus_near(&self, gres: &[GresShare], count: u64) -> IdSet {
        let spare = cores_of(&self.cpus, self.cpus_per_core());
        let near = self.class.map(|class| class.cores_near(gres).intersection(&spare)).unwrap_or_default();
        let far = spare.difference(&near);
        cpus_of(near.iter().chain(far.iter()).take(count as usize), self.cpus_per_core())
            .intersection(&self.cpus)
    }
}
