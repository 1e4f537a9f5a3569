//! What is handed out to jobs, in which order, and when idle nodes are switched off.

use std::path::PathBuf;

use muster_model::{Seconds, Text};

/// SelectType and SelectTypeParameters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Select {
    pub unit: SelectUnit,
    /// Whether memory is a resource that jobs use up.
    pub memory: bool,
    /// `CR_LLN`: the least loaded nodes first.
    pub least_loaded: bool,
    pub one_task_per_core: bool,
    pub pack_nodes: bool,
    /// `CR_CORE_DEFAULT_DIST_BLOCK`.
    pub block_cores: bool,
}

/// The smallest part of a node that a job can have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum SelectUnit {
    /// Whole nodes.
    Linear,
    Cpu,
    Core,
    Socket,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scheduler {
    Backfill,
    /// Strictly in the order of priority within each partition.
    Builtin,
}

/// The cluster's values. A partition may have times of its own.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PowerConfig {
    pub suspend_program: Option<PathBuf>,
    pub resume_program: Option<PathBuf>,
    pub resume_fail_program: Option<PathBuf>,
    /// How long a node is idle before it is powered down. `None` is never.
    pub suspend_time: Option<Seconds>,
    pub suspend_timeout: Seconds,
    pub resume_timeout: Seconds,
    /// Nodes a minute. Zero is no limit.
    pub suspend_rate: u32,
    pub resume_rate: u32,
    pub excluded_nodes: Vec<PowerExclusion>,
    pub excluded_partitions: Vec<Text>,
    /// SuspendExcStates, in capitals.
    pub excluded_states: Vec<Text>,
}

/// One item of SuspendExcNodes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PowerExclusion {
    /// As written, without the count.
    pub text: Text,
    pub nodes: Vec<usize>,
    /// How many of them stay on. `None` is all.
    pub keep: Option<u32>,
}

impl Default for Select {
    fn default() -> Self {
        Self {
            unit: SelectUnit::Core,
            memory: true,
            least_loaded: false,
            one_task_per_core: false,
            pack_nodes: false,
            block_cores: false,
        }
    }
}

impl Default for PowerConfig {
    fn default() -> Self {
        Self {
            suspend_program: None,
            resume_program: None,
            resume_fail_program: None,
            suspend_time: None,
            suspend_timeout: Seconds(30),
            resume_timeout: Seconds(60),
            suspend_rate: 60,
            resume_rate: 300,
            excluded_nodes: Vec::new(),
            excluded_partitions: Vec::new(),
            excluded_states: Vec::new(),
        }
    }
}
