//! What a request takes of one node.

use muster_config::{OverSubscribe, SelectUnit};
use muster_model::{CpuOrder, GresBinding, Memory, MiB, Resources, Sharing, Uid};

use super::amounts::{Amounts, Tenants, counted, uncounted};
use super::ask::{Ask, GresNeed, MOST_TASKS_PER_NODE};
use super::class::Class;
use super::deal::largest;
use super::machine::{Machine, PartitionId};
use super::pick::{Measures, SLOTS};
use super::zones;

/// How tasks turn into cores, for jobs and steps alike.
#[derive(Clone, Copy, Debug)]
pub(super) struct CpuNeed {
    pub per_task: u32,
    pub per_gpu: u32,
    pub threads_per_core: Option<u32>,
    pub tasks_per_core: Option<u32>,
}

/// A request with its partition's defaults and limits, as far as they concern a single node.
#[derive(Clone, Debug)]
pub(super) struct Appetite {
    pub partition: PartitionId,
    pub cpu: CpuNeed,
    pub min_cpus: u32,
    pub bundle: u32,
    pub tasks_per_socket: Option<u32>,
    pub socket_order: CpuOrder,
    pub unit: SelectUnit,
    pub overcommit: bool,
    pub sharing: Sharing,
    /// How many jobs may be on each of its CPUs.
    pub depth: u32,
    pub fences: bool,
    /// `None` is all of a node's memory, where memory is counted.
    pub memory: Option<Memory>,
    pub memory_is_default: bool,
    pub max_memory: Option<Memory>,
    pub counts_memory: bool,
    pub gres: Box<[GresNeed]>,
    pub binding: Option<GresBinding>,
}

/// What a node's part of a request comes to, whatever is free.
#[derive(Clone, Copy, Debug)]
pub(super) struct Size {
    /// It may be more than the node has.
    pub cores: u64,
    pub memory: MiB,
}

impl CpuNeed {
    /// The CPUs of each core that tasks run on.
    pub fn threads(&self, cpus_per_core: u32) -> u64 {
        self.threads_per_core.map_or(cpus_per_core, |threads| threads.min(cpus_per_core)).into()
    }

    pub fn cpus(&self, tasks: u32, gpus: u64) -> u64 {
        (u64::from(tasks) * u64::from(self.per_task)).max(gpus.saturating_mul(self.per_gpu.into()))
    }

    pub fn cores(&self, tasks: u32, gpus: u64, cpus_per_core: u32) -> u64 {
        let threads = self.threads(cpus_per_core);
        let apart = self.tasks_per_core.map_or(0, |most| {
            u64::from(tasks.div_ceil(most)) * self.cpus(most.min(tasks), 0).div_ceil(threads)
        });
        self.cpus(tasks, gpus).div_ceil(threads).max(apart)
    }
}

pub(super) fn gpus(needs: &[GresNeed], part: &Measures) -> u64 {
    needs.iter().filter(|need| need.is_gpu()).fold(0, |sum, need| sum.saturating_add(need.count(part)))
}

pub(super) fn times(memory: MiB, count: u64) -> MiB {
    MiB(memory.0.saturating_mul(count))
}

impl Appetite {
    pub fn new(machine: &Machine, id: PartitionId, resources: &Resources, ask: &Ask) -> Self {
        let (config, partition) = (machine.config(), machine.partition(id));
        let has_gpus = ask.gres.iter().any(GresNeed::is_gpu);
        let unit = partition.select_unit.unwrap_or(config.select.unit);
        let (sharing, depth) = sharing(resources.sharing, partition.oversubscribe, unit);
        let default_per_gpu = partition.default_cpus_per_gpu.or(config.default_cpus_per_gpu);
        let per_task = resources.cpus_per_task.unwrap_or(1);
        let asked = resources.memory.filter(|memory| has_gpus || !matches!(memory, Memory::PerGpu(_)));
        let max_memory = partition.max_memory.or(config.max_memory).filter(|&memory| amount(memory).0 > 0);
        let per_gpu = partition.default_memory_per_gpu.or(config.default_memory_per_gpu).filter(|_| has_gpus);
        let default = per_gpu.map(Memory::PerGpu).or(partition.default_memory).or(config.default_memory);
        let socket_tasks = resources.tasks_per_socket.filter(|_| ask.slots.or(ask.slots_per_node).is_none());
        let socket_tasks = socket_tasks.unwrap_or(0).saturating_mul(resources.sockets_per_node.unwrap_or(1));
        let packed = config.select.block_cores || resources.tasks_per_node.is_some();
        let default_order = if packed { CpuOrder::Block } else { CpuOrder::Cyclic };
        Self {
            partition: id,
            cpu: CpuNeed {
                per_task,
                per_gpu: resources
                    .cpus_per_gpu
                    .or(default_per_gpu.filter(|_| resources.cpus_per_task.is_none()))
                    .unwrap_or(0),
                threads_per_core: resources.threads_per_core,
                tasks_per_core: tasks_per_core(machine, resources),
            },
            min_cpus: resources.min_cpus_per_node.unwrap_or(0).max(socket_tasks.saturating_mul(per_task)),
            bundle: ask.bundle,
            tasks_per_socket: resources.tasks_per_socket,
            socket_order: resources.distribution.sockets.unwrap_or(default_order),
            unit: if [sharing, resources.sharing].contains(&Sharing::Exclusive) {
                SelectUnit::Linear
            } else {
                unit
            },
            overcommit: resources.overcommit,
            sharing,
            depth,
            fences: machine.fences_user(Some(id), sharing),
            memory: asked.or(default).or(max_memory),
            memory_is_default: asked.is_none(),
            max_memory,
            counts_memory: machine.counts_memory(Some(id)),
            gres: ask.gres.as_slice().into(),
            binding: resources.gres_binding,
        }
    }

    pub fn is_whole(&self) -> bool {
        self.unit == SelectUnit::Linear
    }

    pub fn is_private(&self) -> bool {
        self.sharing != Sharing::Oversubscribe
    }

    /// The cores that the tasks themselves need.
    pub fn task_cores(&self, class: &Class, part: &Measures) -> u64 {
        let tasks = if self.overcommit { 1 } else { part[SLOTS].saturating_mul(self.bundle) };
        let cores = self.cpu.cores(tasks, gpus(&self.gres, part), class.cpus_per_core);
        match self.min_cpus {
            0 => cores,
            cpus => cores.max(u64::from(cpus).div_ceil(self.cpu.threads(class.cpus_per_core))),
        }
    }

    /// Memory beyond MaxMemPerCPU is paid for with more CPUs, as in Slurm.
    pub fn size(&self, class: &Class, part: &Measures) -> Size {
        let threads = self.cpu.threads(class.cpus_per_core);
        let mut cores = self.task_cores(class, part);
        let mut memory = self.memory_for(class, cores.saturating_mul(threads), part);
        let mut per_cpu_limit = MiB(u64::MAX);
        if let Some(Memory::PerCpu(limit)) = self.max_memory {
            per_cpu_limit = limit;
            cores = cores.max(memory.0.div_ceil(limit.0).div_ceil(threads));
        }
        if cores < class.cores.into() {
            cores = (cores as u32).next_multiple_of(self.grain(class)).min(class.cores).into();
        }
        if let (true, Some(Memory::PerCpu(each))) = (self.is_whole(), self.memory) {
            let all = times(each.min(per_cpu_limit), cores.saturating_mul(threads));
            memory = memory.max(if self.memory_is_default { all.min(self.most_memory(class)) } else { all });
        }
        Size { cores, memory }
    }

    /// The most memory that the partition lets a job have on a node.
    pub fn most_memory(&self, class: &Class) -> MiB {
        match self.max_memory {
            Some(Memory::PerNode(limit)) => class.memory.min(limit),
            Some(Memory::PerCpu(limit)) => {
                class.memory.min(times(limit, u64::from(class.cores) * self.cpu.threads(class.cpus_per_core)))
            }
            _ => class.memory,
        }
    }

    /// What the node's `part` of the request would take from `free`, if it is there.
    pub fn claim(&self, class: &Class, free: &Amounts, part: &Measures, user: Uid) -> Option<Amounts> {
        let size = self.size(class, part);
        let cores = u32::try_from(size.cores).ok().filter(|&cores| cores <= class.cores)?;
        if self.counts_memory && size.memory > self.most_memory(class) {
            return None;
        }
        let (mut lanes, cores) = zones::divide(self, class, free, part, cores)?;
        let cpus = cores * class.cpus_per_core;
        if let Some(quota) = class.quota(self.partition) {
            (cpus <= quota.cpus).then_some(())?;
            quota.lane.into_iter().for_each(|lane| lanes[lane] = counted(cpus));
        }
        let claim = Amounts {
            cpus: counted(cpus),
            shares: counted(cpus),
            memory: if self.counts_memory { counted(size.memory.0) } else { 0 },
            private: self.is_private().into(),
            fences: self.fences.into(),
            tenants: Tenants::one(user),
            lanes,
        };
        (cpus <= self.room(class, free) && free.covers(&claim)).then_some(claim)
    }

    /// The most of each measure, between `least` and `most`, that the node could take on.
    pub fn offer(
        &self,
        class: &Class,
        free: &Amounts,
        least: &Measures,
        most: &Measures,
        user: Uid,
    ) -> Option<Measures> {
        let fits = |mut part: Measures, measure: usize, count: u32| {
            part[measure] = count;
            self.claim(class, free, &part, user).is_some()
        };
        let high = most[SLOTS].min(self.slot_bound(class, free));
        let slots = largest(least[SLOTS], high, |slots| fits(*least, SLOTS, slots))?;
        let mut offer = *least;
        for (need, measure) in self.gres.iter().filter_map(|need| Some((need, need.measure?))) {
            let high = class.gres_count(&need.name, need.kind.as_deref()).min(most[measure].into()) as u32;
            offer[measure] = largest(least[measure], high, |count| fits(offer, measure, count))?;
        }
        offer[SLOTS] = slots;
        Some(offer)
    }

    /// The tasks that a node is ready for when the request does not say: one, unless more CPUs were asked for.
    pub fn implied_tasks(&self, class: &Class, part: &Measures) -> u32 {
        if self.overcommit || self.gres.iter().any(|need| need.per_slot > 0) {
            return self.bundle;
        }
        let cores = if self.is_whole() { class.cores.into() } else { self.task_cores(class, part) };
        let asked = self.cpu.cpus(1, gpus(&self.gres, part)).max(self.min_cpus.into());
        let cpus = if self.is_whole() { class.cpus() } else { asked as u32 };
        let high = (cpus / self.cpu.per_task).min(self.socket_bound(class));
        largest(1, high, |tasks| self.cpu.cores(tasks, 0, class.cpus_per_core) <= cores).unwrap_or(1)
    }

    /// The CPUs that this job may still use, given how deep its partition lets them be shared.
    fn room(&self, class: &Class, free: &Amounts) -> u32 {
        let barred = (class.depth.saturating_sub(self.depth)).saturating_mul(class.cpus());
        uncounted(free.shares).saturating_sub(barred).min(class.cpus())
    }

    /// A quick upper bound, which is usually the answer.
    #[inline]
    pub fn slot_bound(&self, class: &Class, free: &Amounts) -> u32 {
        if self.overcommit {
            return MOST_TASKS_PER_NODE.max(class.cpus()) / self.bundle;
        }
        (self.room(class, free) / self.cpu.per_task).min(self.socket_bound(class)) / self.bundle
    }

    pub fn socket_bound(&self, class: &Class) -> u32 {
        self.tasks_per_socket.map_or(u32::MAX, |tasks| tasks.saturating_mul(class.sockets))
    }

    fn memory_for(&self, class: &Class, cpus: u64, part: &Measures) -> MiB {
        match self.memory {
            None if !self.counts_memory => MiB(0),
            None => self.most_memory(class),
            Some(memory) if amount(memory).0 == 0 => self.most_memory(class),
            Some(Memory::PerNode(memory)) => memory,
            Some(Memory::PerCpu(memory)) => times(memory, cpus),
            Some(Memory::PerGpu(memory)) => times(memory, gpus(&self.gres, part)),
        }
    }

    /// The cores that are handed out together.
    pub fn grain(&self, class: &Class) -> u32 {
        match self.unit {
            SelectUnit::Linear => class.cores.max(1),
            SelectUnit::Socket => (class.cores / class.sockets).max(1),
            SelectUnit::Core | SelectUnit::Cpu => 1,
        }
    }
}

pub(super) fn amount(memory: Memory) -> MiB {
    let (Memory::PerNode(amount) | Memory::PerCpu(amount) | Memory::PerGpu(amount)) = memory;
    amount
}

pub(super) fn tasks_per_core(machine: &Machine, resources: &Resources) -> Option<u32> {
    resources.tasks_per_core.or(machine.config().select.one_task_per_core.then_some(1))
}

/// What the partition makes of a job's wish, and how many jobs may then share a CPU.
fn sharing(wish: Sharing, policy: OverSubscribe, unit: SelectUnit) -> (Sharing, u32) {
    match (policy, wish) {
        (OverSubscribe::Exclusive, _) => (Sharing::Exclusive, 1),
        (
            OverSubscribe::Force(depth @ 2..),
            Sharing::Unstated | Sharing::Oversubscribe | Sharing::Exclusive,
        )
        | (OverSubscribe::Yes(depth @ 2..), Sharing::Oversubscribe) => (Sharing::Oversubscribe, depth.into()),
        _ if unit == SelectUnit::Linear => (Sharing::Exclusive, 1),
        (_, Sharing::Oversubscribe) => (Sharing::Unstated, 1),
        _ => (wish, 1),
    }
}
