//! A partition: a set of nodes, with limits and a policy.

use std::sync::Arc;

use muster_model::{Memory, MiB, Seconds, Text, TimeLimit};

use crate::{PreemptMode, SelectUnit, Topology, TresWeights};

/// Where a field that the cluster has too is `None`, the cluster's value holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PartitionConfig {
    pub name: Text,
    /// Ascending indices into [`crate::Config::nodes`].
    pub nodes: Vec<usize>,
    /// The same nodes as a host list.
    pub nodes_text: Text,
    /// True of one partition at most.
    pub default: bool,
    pub state: PartitionState,
    pub hidden: bool,
    /// Takes its jobs while it takes none.
    pub alternate: Option<Text>,
    pub max_time: TimeLimit,
    /// `None` is `max_time`.
    pub default_time: Option<TimeLimit>,
    pub over_time_limit: Option<TimeLimit>,
    pub min_nodes: u32,
    pub max_nodes: Option<u32>,
    pub max_cpus_per_node: Option<u32>,
    pub max_cpus_per_socket: Option<u32>,
    pub default_memory: Option<Memory>,
    pub max_memory: Option<Memory>,
    pub default_memory_per_gpu: Option<MiB>,
    pub default_cpus_per_gpu: Option<u32>,
    pub oversubscribe: OverSubscribe,
    pub exclusive_user: bool,
    /// `LLN`: the least loaded nodes first.
    pub least_loaded: bool,
    pub priority_tier: u16,
    pub priority_job_factor: u16,
    pub preempt_mode: Option<PreemptMode>,
    pub grace_time: Seconds,
    pub requires_reservation: bool,
    /// `None` is everybody.
    pub allow_groups: Option<Vec<Text>>,
    pub allow_accounts: Option<Vec<Text>>,
    pub deny_accounts: Vec<Text>,
    pub allow_qos: Option<Vec<Text>>,
    pub deny_qos: Vec<Text>,
    /// The QOS whose limits hold for all its jobs, in small letters.
    pub qos: Option<Text>,
    pub billing_weights: Option<TresWeights>,
    /// The hosts that may submit, expanded. `None` is all.
    pub alloc_nodes: Option<Vec<Text>>,
    pub root_only: bool,
    pub disable_root_jobs: Option<bool>,
    /// From its own SelectTypeParameters.
    pub select_unit: Option<SelectUnit>,
    pub select_memory: Option<bool>,
    /// `Unlimited` keeps its nodes on. It is not rounded to minutes.
    pub suspend_time: Option<TimeLimit>,
    pub suspend_timeout: Option<Seconds>,
    pub resume_timeout: Option<Seconds>,
    pub power_down_on_idle: bool,
    /// One of topology.yaml, with its name.
    pub topology: Option<(Text, Arc<Topology>)>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PartitionState {
    #[default]
    Up,
    /// Takes jobs and starts none.
    Down,
    /// Starts its jobs and takes no more.
    Drain,
    /// Does neither.
    Inactive,
}

/// The counts are how many jobs may share a CPU.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum OverSubscribe {
    #[default]
    No,
    Exclusive,
    Yes(u16),
    Force(u16),
}

impl PartitionState {
    pub fn takes_jobs(self) -> bool {
        matches!(self, Self::Up | Self::Down)
    }

    pub fn starts_jobs(self) -> bool {
        matches!(self, Self::Up | Self::Drain)
    }
}

impl Default for PartitionConfig {
    fn default() -> Self {
        Self {
            name: Text::default(),
            nodes: Vec::new(),
            nodes_text: Text::default(),
            default: false,
            state: PartitionState::Up,
            hidden: false,
            alternate: None,
            max_time: TimeLimit::Unlimited,
            default_time: None,
            over_time_limit: None,
            min_nodes: 0,
            max_nodes: None,
            max_cpus_per_node: None,
            max_cpus_per_socket: None,
            default_memory: None,
            max_memory: None,
            default_memory_per_gpu: None,
            default_cpus_per_gpu: None,
            oversubscribe: OverSubscribe::No,
            exclusive_user: false,
            least_loaded: false,
            priority_tier: 1,
            priority_job_factor: 1,
            preempt_mode: None,
            grace_time: Seconds(0),
            requires_reservation: false,
            allow_groups: None,
            allow_accounts: None,
            deny_accounts: Vec::new(),
            allow_qos: None,
            deny_qos: Vec::new(),
            qos: None,
            billing_weights: None,
            alloc_nodes: None,
            root_only: false,
            disable_root_jobs: None,
            select_unit: None,
            select_memory: None,
            suspend_time: None,
            suspend_timeout: None,
            resume_timeout: None,
            power_down_on_idle: false,
            topology: None,
        }
    }
}
