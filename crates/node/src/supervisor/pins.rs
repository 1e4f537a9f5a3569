//! Binding each task to its CPUs, memory and GPUs, as its options and the site ask.

#![expect(unsafe_code, reason = "set_mempolicy has no wrapper")]

use anyhow::{Result, ensure};
use muster_config::BindUnit;
use muster_model::binding::{CpuBind, GpuBind, MemoryBind, show_mask};
use muster_model::{CpuOrder, GresScope, IdSet, Resources, StepId};
use nix::errno::Errno;
use nix::sched::{CpuSet, sched_setaffinity};
use nix::unistd::Pid;

use super::assignment::Assignment;
use super::environment::Environment;
use crate::binding::cpus::Deal;
use crate::binding::gpus::{self, Visible};
use crate::cpus::{Cpu, show_list, threads_of};
use crate::devices::{Device, GPU};

const DOMAIN_WORDS: usize = 16;

/// What one process does to itself before it runs its program.
#[derive(Clone, Default)]
pub struct Pin {
    cpus: Option<CpuSet>,
    /// A mode of `set_mempolicy`, and its domains.
    memory: Option<(libc::c_int, [libc::c_ulong; DOMAIN_WORDS])>,
}

/// Each list has an entry for each local task, or none if tasks are not bound to that.
#[derive(Default)]
pub struct Pins<'a> {
    cpus: Vec<IdSet>,
    domains: Vec<IdSet>,
    gpus: Vec<Vec<Visible<'a>>>,
}

impl Pin {
    /// It only calls the kernel, as a child that shares its parent's memory must.
    pub fn apply(&self) -> Result<(), (&'static str, Errno)> {
        if let Some(cpus) = &self.cpus {
            sched_setaffinity(Pid::from_raw(0), cpus).map_err(|errno| ("sched_setaffinity", errno))?;
        }
        let Some((mode, domains)) = &self.memory else { return Ok(()) };
        // SAFETY: the kernel reads one bit fewer than it is told of.
        let result =
            unsafe { libc::syscall(libc::SYS_set_mempolicy, *mode, domains, size_of_val(domains) * 8 + 1) };
        match Errno::result(result) {
            // A kernel without NUMA has one domain, which all memory is in.
            Ok(_) | Err(Errno::ENOSYS) => Ok(()),
            Err(errno) => Err(("set_mempolicy", errno)),
        }
    }
}

impl<'a> Pins<'a> {
    /// Adds the variables that all tasks share.
    pub fn plan(assignment: &Assignment<'a>, environment: &mut Environment) -> Result<Self> {
        let (isolation, bindings) = (&assignment.host.isolation, &assignment.tasks.bindings);
        let is_wanted = assignment.host.config.launch.task_affinity
            || isolation.devices.has_gpus()
            || *bindings != Default::default();
        if !is_wanted {
            return Ok(Self::default());
        }
        let own = isolation.cpus.pick(&assignment.part.share.cpus);
        let cpus = cpu_masks(assignment, &own)?;
        let mask = |local| cpus.get(local).cloned().unwrap_or_else(|| threads_of(&own));
        let running_on: Vec<IdSet> = (0..assignment.part.ranks.len()).map(mask).collect();
        let pins =
            Self { domains: domains(assignment, &running_on)?, gpus: gpus(assignment, &running_on)?, cpus };
        pins.describe(assignment, environment);
        Ok(pins)
    }

    /// Adds the task's own variables.
    pub fn of_task(&self, local: usize, assignment: &Assignment<'_>, environment: &mut Environment) -> Pin {
        if let Some(own) = self.gpus.get(local) {
            let list = show_list(own.iter().map(|gpu| gpu.number));
            gpus::variables(assignment.host.isolation.devices.makes)
                .for_each(|name| environment.set(name, &list));
            let is_step = matches!(assignment.step(), StepId::Numbered(_));
            let name = if is_step { "SLURM_STEP_GPUS" } else { "SLURM_JOB_GPUS" };
            environment.remove(name);
            if !own.is_empty() {
                environment.set(name, show_list(own.iter().map(|gpu| gpu.device.number)));
            }
        }
        let mode =
            if assignment.tasks.bindings.memory.prefer { libc::MPOL_PREFERRED } else { libc::MPOL_BIND };
        Pin {
            cpus: self.cpus.get(local).map(cpu_set),
            memory: self.domains.get(local).map(|ids| (mode, words(ids))),
        }
    }

    /// The lines of `verbose`, for the task's error stream.
    pub fn account(&self, local: usize, assignment: &Assignment<'_>) -> String {
        let (bindings, host) = (&assignment.tasks.bindings, assignment.host);
        let line = |option: &str, is_wanted: bool, ids: Option<&IdSet>| {
            let (node, rank) = (&host.node().name, assignment.part.ranks[local]);
            match ids.map(show_mask) {
                _ if !is_wanted => String::new(),
                Some(mask) => format!("{option}=MASK - {node}, task {rank:2} {local:2}: mask {mask} set\n"),
                None => format!("{option}=NONE - {node}, task {rank:2} {local:2}\n"),
            }
        };
        let gpus = self.gpus.get(local).map(|own| own.iter().map(|gpu| gpu.number).collect());
        line("cpu-bind", shows_cpus(assignment), self.cpus.get(local))
            + &line("mem-bind", bindings.memory.verbose, self.domains.get(local))
            + &line("gpu-bind", bindings.gpus.verbose, gpus.as_ref())
    }

    fn describe(&self, assignment: &Assignment<'_>, environment: &mut Environment) {
        environment.remove_where(|name| {
            name.starts_with(b"SLURM_CPU_BIND_") || name.starts_with(b"SLURM_MEM_BIND_")
        });
        let bound = [
            ("SLURM_CPU_BIND", "mask_cpu:", &self.cpus, shows_cpus(assignment)),
            ("SLURM_MEM_BIND", "mask_mem:", &self.domains, assignment.tasks.bindings.memory.verbose),
        ];
        for (name, kind, masks, is_verbose) in bound.into_iter().filter(|it| !it.2.is_empty()) {
            environment.set(format!("{name}_TYPE"), kind);
            environment
                .set(format!("{name}_LIST"), masks.iter().map(show_mask).collect::<Vec<_>>().join(","));
            environment.set(format!("{name}_VERBOSE"), if is_verbose { "verbose" } else { "quiet" });
        }
        if assignment.tasks.bindings.memory.prefer {
            environment.set("SLURM_MEM_BIND_PREFER", "prefer");
        }
        let devices = &assignment.host.isolation.devices;
        environment.remove("SLURM_GPUS_ON_NODE");
        if let count @ 1.. = devices.gpus_in(&assignment.part.share.gres).len() {
            environment.set("SLURM_GPUS_ON_NODE", count.to_string());
            if devices.are_in_bus_order() {
                environment.set_default("CUDA_DEVICE_ORDER", "PCI_BUS_ID");
            }
        }
    }
}

fn shows_cpus(assignment: &Assignment<'_>) -> bool {
    let by_site =
        assignment.host.config.launch.task_params.verbose && matches!(assignment.step(), StepId::Numbered(_));
    by_site || assignment.tasks.bindings.cpus.verbose
}

/// What the step has said, or else its job.
fn asked<T>(assignment: &Assignment<'_>, pick: impl Fn(&Resources) -> Option<T>) -> Option<T> {
    pick(&assignment.tasks.resources).or_else(|| pick(&assignment.job().spec.resources))
}

fn cpu_masks(assignment: &Assignment<'_>, own: &[Cpu]) -> Result<Vec<IdSet>> {
    let (config, isolation) = (&assignment.host.config, &assignment.host.isolation);
    let usual_order = if config.select.block_cores { CpuOrder::Block } else { CpuOrder::Cyclic };
    let deal = Deal {
        cpus: own,
        tasks: assignment.part.ranks.len(),
        cpus_per_task: assignment.brief.step.layout.cpus_per_task.max(1) as usize,
        threads_per_core: asked(assignment, |it| it.threads_per_core).map(|count| count as usize),
        order: asked(assignment, |it| it.distribution.sockets).unwrap_or(usual_order),
    };
    let params = config.launch.task_params;
    let by_site = || match assignment.step() {
        StepId::Numbered(_) => {
            params.bind.map(unit).or_else(|| deal.natural_unit()).or(params.autobind.map(unit))
        }
        _ => None,
    };
    let kind = match &assignment.tasks.bindings.cpus.kind {
        _ if own.is_empty() => return Ok(Vec::new()),
        None | Some(CpuBind::None) if !config.launch.task_affinity => return Ok(Vec::new()),
        Some(kind) => kind.clone(),
        None => by_site().unwrap_or(CpuBind::None),
    };
    let is_confined = config.launch.task_affinity || isolation.rules.cores;
    deal.masks(&kind, if is_confined { own } else { isolation.cpus.all() })
}

fn unit(configured: BindUnit) -> CpuBind {
    match configured {
        BindUnit::None => CpuBind::None,
        BindUnit::Sockets => CpuBind::Sockets,
        BindUnit::Cores => CpuBind::Cores,
        BindUnit::Threads => CpuBind::Threads,
    }
}

fn domains(assignment: &Assignment<'_>, running_on: &[IdSet]) -> Result<Vec<IdSet>> {
    let machine = assignment.host.isolation.cpus.all();
    let local = |mask: &IdSet| {
        machine.iter().filter(|cpu| !cpu.threads.is_disjoint(mask)).map(|cpu| cpu.domain).collect()
    };
    let list: Vec<IdSet> = match &assignment.tasks.bindings.memory.kind {
        None | Some(MemoryBind::None) => Vec::new(),
        Some(MemoryBind::Local) => running_on.iter().map(local).collect(),
        Some(MemoryBind::ByRank) => {
            let all: IdSet = machine.iter().map(|cpu| cpu.domain).collect();
            all.iter().map(|domain| [domain].into_iter().collect()).collect()
        }
        Some(MemoryBind::List(list)) => {
            // A domain may have memory and no CPUs.
            let exists =
                |id| id == 0 || std::path::Path::new(&format!("/sys/devices/system/node/node{id}")).exists();
            let named: IdSet = list.iter().flat_map(IdSet::iter).collect();
            ensure!(named.iter().all(exists), "--mem-bind names a NUMA domain that the node lacks");
            list.clone()
        }
    };
    Ok(list.into_iter().cycle().take(running_on.len()).collect())
}

fn gpus<'a>(assignment: &Assignment<'a>, running_on: &[IdSet]) -> Result<Vec<Vec<Visible<'a>>>> {
    let isolation = &assignment.host.isolation;
    if !isolation.devices.has_gpus() {
        return Ok(Vec::new());
    }
    let (of_job, share) = (isolation.devices.gpus_in(&assignment.job_share().gres), &assignment.part.share);
    let visible = |(device, place): (&'a Device, u32)| {
        let is_fenced = isolation.rules.devices && device.file.is_some();
        device
            .is_in(&share.gres)
            .then_some(Visible { device, number: if is_fenced { place } else { device.number } })
    };
    let own: Vec<Visible<'a>> = of_job.into_iter().zip(0..).filter_map(visible).collect();
    let implied = || {
        asked(assignment, implied_gpu_binding).filter(|_| matches!(assignment.step(), StepId::Numbered(_)))
    };
    let kind = assignment.tasks.bindings.gpus.kind.clone().or_else(implied).unwrap_or(GpuBind::None);
    gpus::deal(&kind, &own, running_on)
}

/// `None` if these options say nothing of GPUs.
fn implied_gpu_binding(resources: &Resources) -> Option<GpuBind> {
    let requests = resources.gres.iter().filter(|request| *request.name == *GPU);
    let per_task: u64 = requests.clone().filter(|it| it.per == GresScope::Task).map(|it| it.count).sum();
    match (per_task, resources.tasks_per_gpu) {
        (1.., _) => Some(GpuBind::PerTask(per_task.try_into().unwrap_or(u32::MAX))),
        (_, Some(tasks)) => Some(GpuBind::Single(tasks.max(1))),
        _ => (requests.count() > 0).then_some(GpuBind::None),
    }
}

fn cpu_set(ids: &IdSet) -> CpuSet {
    let mut set = CpuSet::new();
    // They are among the daemon's own, which came from such a set.
    ids.iter().for_each(|id| _ = set.set(id as usize));
    set
}

fn words(ids: &IdSet) -> [libc::c_ulong; DOMAIN_WORDS] {
    let bits = libc::c_ulong::BITS;
    std::array::from_fn(|word| {
        ids.iter().filter(|id| (id / bits) as usize == word).map(|id| 1 << (id % bits)).sum()
    })
}
