//! The whole configuration of a cluster.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use foldhash::HashMap;
use muster_model::{LicenseCount, Memory, MiB, Seconds, Text, TimeLimit};

use crate::{
    Accounting, CgroupConfig, Findings, Hooks, JobContainer, Launch, NodeConfig, PartitionConfig,
    PowerConfig, PriorityConfig, Scheduler, Select, Topology,
};

pub const DEFAULT_CONTROLLER_PORT: u16 = 6817;
pub const DEFAULT_NODE_PORT: u16 = 6818;

#[derive(Clone, Debug)]
pub struct Config {
    /// Where slurm.conf was read from.
    pub path: PathBuf,
    /// What is worth knowing about the files, though the cluster can run.
    pub findings: Findings,
    /// The name and text of each file that was read, for [`Config::amended`].
    pub sources: Arc<[(String, String)]>,

    pub cluster_name: Text,
    /// The primary first. Never empty once loaded.
    pub controllers: Vec<ControllerHost>,
    pub standby: crate::Standby,
    pub controller_port: u16,
    /// The port of nodes that name none.
    pub slurmd_port: u16,
    /// `NoCtldInAddrAny`: the controller listens on its own address alone.
    pub controller_binds_address: bool,
    /// `NoInAddrAny`: a node's daemon and `srun` listen on their own address alone.
    pub node_binds_address: bool,
    pub slurm_user: Text,
    pub slurmd_user: Text,
    pub state_save_location: PathBuf,
    pub controller_pid_file: PathBuf,
    pub controller_log_file: Option<PathBuf>,
    pub controller_log_level: LogLevel,
    pub slurmd_spool_dir: NodePath,
    pub slurmd_pid_file: NodePath,
    pub slurmd_log_file: Option<NodePath>,
    pub slurmd_log_level: LogLevel,

    pub first_job_id: u32,
    /// `None` is no cap.
    pub max_job_count: Option<u32>,
    /// One more than the highest array index. `None` is no cap.
    pub max_array_size: Option<u32>,
    /// How long a finished job stays in the queue's view. Zero is for ever.
    pub min_job_age: Seconds,
    pub kill_wait: Seconds,
    pub over_time_limit: TimeLimit,
    /// The default of `srun --wait`. Zero is for ever.
    pub wait_time: Seconds,
    pub message_timeout: Seconds,
    /// Zero never sets a silent node down.
    pub slurmd_timeout: Seconds,
    pub unkillable_step_timeout: Seconds,
    pub return_to_service: Option<ReturnToService>,
    pub job_requeue: bool,
    /// Exit codes of batch scripts.
    pub requeue_exit: Vec<u8>,
    pub requeue_exit_hold: Vec<u8>,
    pub job_file_append: Option<bool>,
    pub enforce_part_limits: Option<EnforcePartLimits>,
    /// For partitions that do not say.
    pub disable_root_jobs: bool,
    pub private_data: PrivateData,
    /// `JobSubmitPlugins=lua`.
    pub job_submit_lua: bool,
    pub accounting: Accounting,
    pub priority: PriorityConfig,
    /// Nodes are taken to have what slurm.conf says, whatever they report.
    pub config_overrides: bool,

    pub select: Select,
    pub scheduler: Scheduler,
    /// How many waiting jobs have a binding reservation.
    pub bf_reservations: u32,
    pub preemption: crate::PreemptionConfig,
    pub reservations: crate::ReservationConfig,
    pub max_switch_wait: Seconds,
    pub kill_invalid_depend: bool,
    /// Per node or per CPU. `None` gives a job all of its nodes' memory, where memory is scheduled.
    pub default_memory: Option<Memory>,
    pub max_memory: Option<Memory>,
    pub default_memory_per_gpu: Option<MiB>,
    pub default_cpus_per_gpu: Option<u32>,
    pub licenses: Vec<LicenseCount>,
    /// GresTypes, and every other name that a node has.
    pub gres_types: Vec<Text>,
    pub power: PowerConfig,
    pub upkeep: crate::Upkeep,

    pub history: crate::HistoryConfig,
    pub hooks: Hooks,
    pub launch: Launch,
    pub cgroup: CgroupConfig,
    pub job_container: JobContainer,

    /// In natural order. Change it through [`Config::set_nodes`], which keeps the index by name.
    pub nodes: Vec<NodeConfig>,
    pub node_indices: Arc<HashMap<Text, usize>>,
    /// RealMemory as written, by index, for nodes whose hardware has the little less that they have reported.
    pub promised_memory: HashMap<usize, MiB>,
    /// Each NodeSet, with ascending node indices.
    pub node_sets: Vec<(Text, Vec<usize>)>,
    /// In the order written.
    pub partitions: Vec<PartitionConfig>,
    /// Of partitions that name none of their own.
    pub topology: Arc<Topology>,
    /// Those of topology.yaml, by name.
    pub topologies: Vec<(Text, Arc<Topology>)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ControllerHost {
    pub host: Text,
    /// The same as `host` unless one was given.
    pub address: Text,
}

/// A path in which `%n` stands for a node's name and `%h` for its host name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodePath(pub Text);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum LogLevel {
    Quiet,
    Error,
    #[default]
    Info,
    Debug,
    Trace,
}

/// Which down nodes come back when they register.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReturnToService {
    /// 0
    Never,
    /// 1: those that were set down for being silent.
    IfSilent,
    /// 2
    Always,
}

/// Of how many of its partitions a job has to meet the limits to be accepted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EnforcePartLimits {
    No,
    Any,
    All,
}

/// What only its owner and administrators may see.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PrivateData {
    pub accounts: bool,
    pub events: bool,
    pub jobs: bool,
    pub nodes: bool,
    pub partitions: bool,
    pub reservations: bool,
    pub usage: bool,
    pub users: bool,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            path: "slurm.conf".into(),
            findings: Findings::default(),
            sources: Arc::default(),
            cluster_name: "cluster".into(),
            controllers: Vec::new(),
            standby: crate::Standby::default(),
            controller_port: DEFAULT_CONTROLLER_PORT,
            slurmd_port: DEFAULT_NODE_PORT,
            controller_binds_address: false,
            node_binds_address: false,
            slurm_user: "root".into(),
            slurmd_user: "root".into(),
            state_save_location: "/var/spool".into(),
            controller_pid_file: "/var/run/slurmctld.pid".into(),
            controller_log_file: None,
            controller_log_level: LogLevel::Info,
            slurmd_spool_dir: NodePath("/var/spool/slurmd".into()),
            slurmd_pid_file: NodePath("/var/run/slurmd.pid".into()),
            slurmd_log_file: None,
            slurmd_log_level: LogLevel::Info,
            first_job_id: 1,
            max_job_count: None,
            max_array_size: None,
            min_job_age: Seconds(300),
            kill_wait: Seconds(30),
            over_time_limit: TimeLimit::Finite(Seconds(0)),
            wait_time: Seconds(0),
            message_timeout: Seconds(10),
            slurmd_timeout: Seconds(300),
            unkillable_step_timeout: Seconds(60),
            return_to_service: None,
            job_requeue: true,
            requeue_exit: Vec::new(),
            requeue_exit_hold: Vec::new(),
            job_file_append: None,
            enforce_part_limits: None,
            disable_root_jobs: false,
            private_data: PrivateData::default(),
            accounting: Accounting::default(),
            priority: PriorityConfig::default(),
            job_submit_lua: false,
            config_overrides: false,
            select: Select::default(),
            scheduler: Scheduler::Backfill,
            bf_reservations: 1000,
            preemption: Default::default(),
            reservations: Default::default(),
            max_switch_wait: Seconds(300),
            kill_invalid_depend: false,
            default_memory: None,
            max_memory: None,
            default_memory_per_gpu: None,
            default_cpus_per_gpu: None,
            licenses: Vec::new(),
            gres_types: Vec::new(),
            power: PowerConfig::default(),
            upkeep: crate::Upkeep::default(),
            history: crate::HistoryConfig::default(),
            hooks: Hooks::default(),
            launch: Launch::default(),
            cgroup: CgroupConfig::default(),
            job_container: JobContainer::default(),
            nodes: Vec::new(),
            node_indices: Arc::default(),
            promised_memory: HashMap::default(),
            node_sets: Vec::new(),
            partitions: Vec::new(),
            topology: Arc::default(),
            topologies: Vec::new(),
        }
    }
}

impl Config {
    /// Sorts the nodes and indexes them. Indices that partitions or the topology hold are not adjusted.
    pub fn set_nodes(&mut self, mut nodes: Vec<NodeConfig>) {
        nodes.sort_by(|a, b| muster_model::hostlist::natural_order(&a.name, &b.name));
        self.node_indices = Arc::new(nodes.iter().map(|node| node.name.clone()).zip(0..).collect());
        self.nodes = nodes;
    }

    pub fn node_index(&self, name: &str) -> Option<usize> {
        self.node_indices.get(name).copied()
    }

    pub fn node(&self, name: &str) -> Option<&NodeConfig> {
        self.nodes.get(self.node_index(name)?)
    }

    pub fn partition_index(&self, name: &str) -> Option<usize> {
        self.partitions.iter().position(|partition| *partition.name == *name)
    }

    pub fn partition(&self, name: &str) -> Option<&PartitionConfig> {
        self.partitions.get(self.partition_index(name)?)
    }

    pub fn default_partition(&self) -> Option<&PartitionConfig> {
        self.partitions.iter().find(|partition| partition.default)
    }

    /// The folder of slurm.conf and its companions.
    pub fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(Path::new(""))
    }
}

impl PrivateData {
    pub const ALL: Self = Self {
        accounts: true,
        events: true,
        jobs: true,
        nodes: true,
        partitions: true,
        reservations: true,
        usage: true,
        users: true,
    };
}

impl NodePath {
    pub fn expand(&self, node: &NodeConfig) -> PathBuf {
        self.0.replace("%n", &node.name).replace("%h", &node.hostname).into()
    }
}
