//! How jobs are launched and confined, and the site's programs that run around them.

use std::ops::RangeInclusive;
use std::path::PathBuf;

use muster_model::{MiB, MpiType, Seconds, Text};

use crate::NodePath;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Hooks {
    /// Each may be a glob pattern, for the node to expand when it runs them.
    pub prolog: Vec<PathBuf>,
    pub epilog: Vec<PathBuf>,
    pub prolog_slurmctld: Vec<PathBuf>,
    pub epilog_slurmctld: Vec<PathBuf>,
    pub task_prolog: Option<PathBuf>,
    pub task_epilog: Option<PathBuf>,
    pub srun_prolog: Option<PathBuf>,
    pub srun_epilog: Option<PathBuf>,
    /// PrologTimeout, or else PrologEpilogTimeout. `None` is no limit.
    pub prolog_timeout: Option<Seconds>,
    pub epilog_timeout: Option<Seconds>,
    pub prolog_flags: PrologFlags,
    /// `None` leaves the choice to the controller.
    pub mail_program: Option<PathBuf>,
    pub mail_domain: Option<Text>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PrologFlags {
    pub alloc: bool,
    pub contain: bool,
    pub defer_batch: bool,
    pub no_hold: bool,
    pub force_requeue_on_fail: bool,
    pub run_in_job: bool,
    pub serial: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Launch {
    /// TaskPlugin has task/affinity.
    pub task_affinity: bool,
    /// TaskPlugin has task/cgroup.
    pub task_cgroup: bool,
    /// TaskPlugin has another value than task/cgroup, so its lack is the site's choice.
    pub names_task_plugin: bool,
    pub task_params: TaskParams,
    /// JobAcctGatherFrequency: the longest pause between samples of a step's memory. Zero takes none.
    pub sample_every: Seconds,
    pub proctrack: Proctrack,
    pub use_pam: bool,
    /// CpuFreqGovernors: those that `--cpu-freq` may choose.
    pub governors: Vec<&'static str>,
    /// The limits that a job takes from its submitter, by the names in [`RESOURCE_LIMITS`].
    pub propagate_limits: Vec<&'static str>,
    /// `None` if the site did not say.
    pub mpi_default: Option<MpiType>,
    pub srun_ports: Option<RangeInclusive<u16>>,
    pub use_interactive_step: bool,
    pub interactive_step_options: Text,
    pub kill_on_bad_exit: bool,
    pub tmp_fs: NodePath,
}

/// The kernel's resource limits, without `RLIMIT_`.
pub const RESOURCE_LIMITS: [&str; 10] =
    ["AS", "CORE", "CPU", "DATA", "FSIZE", "MEMLOCK", "NOFILE", "NPROC", "RSS", "STACK"];

/// TaskPluginParam.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TaskParams {
    /// The binding of steps that ask for none.
    pub bind: Option<BindUnit>,
    /// `Autobind=`: the binding where the automatic one finds no fit.
    pub autobind: Option<BindUnit>,
    pub verbose: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BindUnit {
    None,
    Sockets,
    Cores,
    Threads,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Proctrack {
    Cgroup,
    LinuxProc,
    Pgid,
}

/// cgroup.conf.
#[derive(Clone, Debug, PartialEq)]
pub struct CgroupConfig {
    pub plugin: CgroupPlugin,
    pub mountpoint: PathBuf,
    pub constrain_cores: Option<bool>,
    pub constrain_ram: Option<bool>,
    pub constrain_swap: Option<bool>,
    pub constrain_devices: Option<bool>,
    /// Percent of the job's memory.
    pub allowed_ram_percent: f64,
    pub allowed_swap_percent: f64,
    /// Percent of the node's memory.
    pub max_ram_percent: f64,
    pub max_swap_percent: f64,
    pub min_ram: MiB,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CgroupPlugin {
    Autodetect,
    V1,
    V2,
    Disabled,
}

/// JobContainerType and job_container.conf.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct JobContainer {
    /// Whether job_container/tmpfs is on.
    pub tmpfs: bool,
    /// For every node without settings of its own.
    pub common: PrivateDirs,
    /// Ascending node indices, and their settings.
    pub by_node: Vec<(Vec<usize>, PrivateDirs)>,
}

/// The folders of which each job gets its own.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PrivateDirs {
    /// Where their contents are kept. `None` turns them off.
    pub base_path: Option<NodePath>,
    /// Whether to make `base_path` if it is missing.
    pub auto_base_path: bool,
    pub dirs: Vec<PathBuf>,
    /// Whether mounts that are made later on the host show in the job.
    pub shared: bool,
}

impl JobContainer {
    /// `None` if jobs on this node have no private folders.
    pub fn of_node(&self, node: usize) -> Option<&PrivateDirs> {
        let own = self.by_node.iter().rev().find(|(nodes, _)| nodes.binary_search(&node).is_ok());
        Some(own.map_or(&self.common, |(_, dirs)| dirs)).filter(|dirs| self.tmpfs && dirs.base_path.is_some())
    }
}

impl Default for Launch {
    fn default() -> Self {
        Self {
            task_affinity: false,
            task_cgroup: false,
            names_task_plugin: false,
            task_params: TaskParams::default(),
            sample_every: Seconds(30),
            proctrack: Proctrack::LinuxProc,
            use_pam: false,
            governors: vec!["OnDemand", "Performance", "UserSpace"],
            propagate_limits: RESOURCE_LIMITS.to_vec(),
            mpi_default: None,
            srun_ports: None,
            use_interactive_step: false,
            interactive_step_options: "--interactive --preserve-env --pty $SHELL".into(),
            kill_on_bad_exit: false,
            tmp_fs: NodePath("/tmp".into()),
        }
    }
}

impl Default for CgroupConfig {
    fn default() -> Self {
        Self {
            plugin: CgroupPlugin::Autodetect,
            mountpoint: "/sys/fs/cgroup".into(),
            constrain_cores: None,
            constrain_ram: None,
            constrain_swap: None,
            constrain_devices: None,
            allowed_ram_percent: 100.0,
            allowed_swap_percent: 0.0,
            max_ram_percent: 100.0,
            max_swap_percent: 100.0,
            min_ram: MiB(30),
        }
    }
}

impl Default for PrivateDirs {
    fn default() -> Self {
        Self {
            base_path: None,
            auto_base_path: false,
            dirs: vec!["/tmp".into(), "/dev/shm".into()],
            shared: false,
        }
    }
}
