//! What keeps a node's jobs apart, as the site has configured it.
//!
//! The daemon tries it all when it starts and when it reads its configuration again, so that a limit which
//! cannot be enforced stops the daemon and no job runs without it.

pub mod cgroups;
pub mod clocks;
mod fence;
pub mod hierarchy;
pub mod oom;
pub mod pam;
mod private_dirs;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use muster_config::{CgroupConfig, CgroupPlugin, Config, Hardware, Proctrack};
use muster_model::{JobId, MiB, NodeShare, StepId, StepKey};

use self::cgroups::{Cgroups, Limits};
use self::fence::DeviceNumber;
use self::hierarchy::{Controller, Hierarchy};
use self::oom::OomWatch;
use self::pam::Pam;
use self::private_dirs::Stores;
use crate::cpus::{Cpus, threads_of};
use crate::devices::Devices;

#[derive(Clone, Default)]
pub struct Isolation {
    pub cpus: Cpus,
    pub devices: Devices,
    pub rules: Rules,
    pub cgroups: Option<Cgroups>,
    pub private_dirs: Option<Stores>,
    pub pam: Option<Pam>,
    /// SlurmdSpoolDir as the daemon started with it.
    pub spool: PathBuf,
}

/// What cgroups are to do.
#[derive(Clone, Copy, Default)]
pub struct Rules {
    tracks: bool,
    pub cores: bool,
    memory: bool,
    swap: bool,
    pub devices: bool,
}

/// Marks the error of a setting that this host cannot honour.
#[derive(Debug)]
pub struct Unenforceable(String);

impl std::fmt::Display for Unenforceable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "cannot enforce {}", self.0)
    }
}

impl Rules {
    fn of(config: &Config, devices: &Devices) -> Self {
        let (cgroup, launch) = (&config.cgroup, &config.launch);
        let is_on = |key: Option<bool>| launch.task_cgroup && key == Some(true);
        let may_fence =
            (launch.task_cgroup || !launch.names_task_plugin) && cgroup.constrain_devices != Some(false);
        let rules = Self {
            tracks: launch.proctrack == Proctrack::Cgroup,
            cores: is_on(cgroup.constrain_cores),
            memory: is_on(cgroup.constrain_ram),
            swap: is_on(cgroup.constrain_swap),
            devices: may_fence && devices.all().any(|device| device.file.is_some()),
        };
        if cgroup.plugin == CgroupPlugin::Disabled { Self::default() } else { rules }
    }

    /// The settings that are in force, with the controller that each needs.
    fn settings(self) -> Vec<(&'static str, Controller)> {
        let all = [
            (self.cores, "ConstrainCores", Controller::Cpuset),
            (self.memory, "ConstrainRAMSpace", Controller::Memory),
            (self.swap, "ConstrainSwapSpace", Controller::Memory),
            (self.devices, "ConstrainDevices (on unless cgroup.conf says no)", Controller::Devices),
            (self.tracks, "ProctrackType=proctrack/cgroup", Controller::Freezer),
        ];
        all.into_iter().filter(|&(is_on, ..)| is_on).map(|(_, key, controller)| (key, controller)).collect()
    }
}

impl Isolation {
    /// `earlier` is what the daemon had before it read its configuration again.
    pub fn prepare(config: &Config, index: usize, earlier: Option<&Self>) -> Result<Self> {
        let node = &config.nodes[index];
        let spool = match earlier {
            Some(earlier) => earlier.spool.clone(),
            None => std::path::absolute(config.slurmd_spool_dir.expand(node))?,
        };
        let tag =
            format!("{}-{}", node.name, &blake3::hash(spool.as_os_str().as_encoded_bytes()).to_hex()[..8]);
        let cpus = Cpus::find(&node.hardware)?;
        let devices =
            Devices::find(&node.hardware, &cpus, earlier.map_or(&Devices::default(), |it| &it.devices));
        let devices = devices.context(Unenforceable("gres.conf".into()))?;
        let mut isolation =
            Self { rules: Rules::of(config, &devices), cpus, devices, spool, ..Self::default() };
        let (keys, controllers): (Vec<_>, Vec<_>) = isolation.rules.settings().into_iter().unzip();
        if !keys.is_empty() {
            let opened = isolation.open_cgroups(&config.cgroup, &node.hardware, &controllers, &tag);
            isolation.cgroups = Some(opened.context(Unenforceable(keys.join(", ")))?);
        }
        let stores =
            config.job_container.of_node(index).map(|it| Stores::open(it, node, &tag, &isolation.spool));
        isolation.private_dirs = stores.transpose().context(Unenforceable("job_container/tmpfs".into()))?;
        isolation.pam =
            config.launch.use_pam.then(Pam::load).transpose().context(Unenforceable("UsePAM".into()))?;
        Ok(isolation)
    }

    /// Clears away what supervisors that died, or a reboot, have left of any step but these.
    pub fn sweep(&self, live: &[StepKey]) -> Result<()> {
        self.cgroups.iter().for_each(|cgroups| cgroups.sweep(live));
        self.private_dirs.iter().try_for_each(|stores| stores.sweep(live))
    }

    /// With the trial of a job that has one CPU and no device.
    fn open_cgroups(
        &self,
        config: &CgroupConfig,
        hardware: &Hardware,
        controllers: &[Controller],
        tag: &str,
    ) -> Result<Cgroups> {
        let cgroups = Cgroups::new(Hierarchy::open(config, controllers)?, tag, &self.spool);
        let share = NodeShare { cpus: [0].into_iter().collect(), ..NodeShare::default() };
        let key = StepKey { job: JobId(0), attempt: 0, step: StepId::Numbered(std::process::id()) };
        let [job, step] = self.limits(config, hardware, &share, &share)?;
        let group = cgroups.make(key, &job, &step)?;
        group.doors()?;
        group.freeze(false)?;
        OomWatch::start(&group, true)?;
        Ok(cgroups)
    }

    /// Those of a job and of its step. Devices are fenced by job alone, so that its tasks can reach each other's.
    pub fn limits(
        &self,
        config: &CgroupConfig,
        hardware: &Hardware,
        job: &NodeShare,
        step: &NodeShare,
    ) -> Result<[Limits; 2]> {
        let cpus = |share: &NodeShare| self.rules.cores.then(|| threads_of(&self.cpus.pick(&share.cpus)));
        let memory = |size| self.rules.memory_limits(config, hardware, size);
        let job_memory = if job.memory == MiB(0) { hardware.usable_memory() } else { job.memory };
        let has_own_memory = step.memory != MiB(0) && step.memory < job_memory;
        Ok([
            Limits { cpus: cpus(job), denied: self.denied(job)?, ..memory(job_memory) },
            Limits {
                cpus: cpus(step),
                ..if has_own_memory { memory(step.memory) } else { Limits::default() }
            },
        ])
    }

    /// Files are looked at for each job, because some drivers make them late.
    fn denied(&self, job: &NodeShare) -> Result<Vec<DeviceNumber>> {
        let numbers = |is_own: bool| {
            let devices = self.devices.all().filter(|it| self.rules.devices && it.is_in(&job.gres) == is_own);
            let files = devices.filter_map(|device| device.file.as_deref());
            files.filter_map(|file: &Path| DeviceNumber::of(file).transpose()).collect::<Result<Vec<_>>>()
        };
        let own = numbers(true)?;
        Ok(numbers(false)?.into_iter().filter(|number| !own.contains(number)).collect())
    }
}

impl Rules {
    /// With swap alone constrained, memory may be any part of the sum.
    fn memory_limits(self, config: &CgroupConfig, hardware: &Hardware, size: MiB) -> Limits {
        let percent = |size: MiB, percent: f64| (size.bytes() as f64 * percent / 100.0) as u64;
        let allowed = if self.memory { config.allowed_ram_percent } else { 100.0 };
        let most = percent(hardware.real_memory, config.max_ram_percent);
        let memory = percent(size, allowed).min(most).max(config.min_ram.bytes());
        let swap = percent(size, config.allowed_swap_percent)
            .min(percent(hardware.real_memory, config.max_swap_percent));
        let (memory_bytes, swap_bytes) = match (self.memory, self.swap) {
            (true, is_swap_limited) => (Some(memory), is_swap_limited.then_some(swap)),
            (false, true) => (Some(memory + swap), Some(0)),
            (false, false) => (None, None),
        };
        Limits { memory_bytes, swap_bytes, ..Limits::default() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_limits_follow_the_percentages_of_cgroup_conf() {
        let config = CgroupConfig {
            allowed_ram_percent: 150.0,
            allowed_swap_percent: 10.0,
            max_ram_percent: 90.0,
            ..Default::default()
        };
        let hardware = Hardware { real_memory: MiB(1000), ..Hardware::default() };
        let limits = |memory, swap, size| {
            let limits =
                Rules { memory, swap, ..Rules::default() }.memory_limits(&config, &hardware, MiB(size));
            [limits.memory_bytes, limits.swap_bytes].map(|bytes| bytes.map(|bytes| bytes >> 20))
        };
        assert_eq!(limits(true, true, 100), [Some(150), Some(10)]);
        assert_eq!(limits(true, false, 800), [Some(900), None]);
        assert_eq!(limits(true, false, 1), [Some(30), None]);
        assert_eq!(limits(false, true, 100), [Some(110), Some(0)]);
    }
}
