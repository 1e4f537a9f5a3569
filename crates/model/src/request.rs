//! What a job or a step asks of the machine, exactly as the user gave it: defaults are the planner's to fill.

use minicbor::{Decode, Encode};

use crate::{MiB, Seconds, Text};

/// Equal requests are planned as one shape, so nothing here may name or time a particular job.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Encode, Decode)]
pub struct Resources {
    #[n(0)]
    pub nodes: Option<NodeRange>,
    #[n(1)]
    pub tasks: Option<u32>,
    #[n(2)]
    pub cpus_per_task: Option<u32>,
    #[n(3)]
    pub memory: Option<Memory>,
    #[n(4)]
    pub sharing: Sharing,
    #[n(5)]
    pub tasks_per_node: Option<u32>,
    #[n(6)]
    pub tasks_per_socket: Option<u32>,
    #[n(7)]
    pub tasks_per_core: Option<u32>,
    #[n(8)]
    pub tasks_per_gpu: Option<u32>,
    #[n(9)]
    pub sockets_per_node: Option<u32>,
    #[n(10)]
    pub cores_per_socket: Option<u32>,
    /// `--threads-per-core`, or 1 for `--hint=nomultithread`.
    #[n(11)]
    pub threads_per_core: Option<u32>,
    /// `--mincpus`.
    #[n(12)]
    pub min_cpus_per_node: Option<u32>,
    #[n(13)]
    pub cpus_per_gpu: Option<u32>,
    /// `--tmp`.
    #[n(14)]
    pub tmp_disk: Option<MiB>,
    #[n(15)]
    pub gres: Vec<GresRequest>,
    #[n(16)]
    pub gres_binding: Option<GresBinding>,
    #[n(17)]
    pub licenses: Vec<LicenseCount>,
    #[n(18)]
    pub constraint: Option<Text>,
    #[n(19)]
    pub prefer: Option<Text>,
    /// The host list of `-w`. Its order and repeats matter to the arbitrary distribution.
    #[n(20)]
    pub required_nodes: Option<Text>,
    #[n(21)]
    pub excluded_nodes: Option<Text>,
    #[n(22)]
    pub switches: Option<Switches>,
    #[n(23)]
    pub segment: Option<u32>,
    #[n(24)]
    pub distribution: Distribution,
    #[n(25)]
    pub overcommit: bool,
    #[n(26)]
    pub contiguous: bool,
    /// `--spread-job`.
    #[n(27)]
    pub spread: bool,
    #[n(28)]
    pub use_min_nodes: bool,
    /// The controller sets these two from the job's QOS, which may lift its partition's MinNodes and MaxNodes.
    #[cbor(n(33), default)]
    pub under_min_nodes: bool,
    #[cbor(n(34), default)]
    pub over_max_nodes: bool,
}

/// How a step takes its part of the job, besides its [`Resources`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Encode, Decode)]
pub struct StepFit {
    /// `--exact`: only the CPUs that its tasks need. Otherwise it takes all that the job has on its nodes.
    #[n(0)]
    pub exact: bool,
    /// `--overlap`: it neither waits for other steps nor keeps them waiting.
    #[n(1)]
    pub overlap: bool,
    /// `--external-launcher`: one overlapping task a node, with everything that the job has there.
    #[n(2)]
    pub external_launcher: bool,
    /// `--relative`: the position in the job's node list to start from.
    #[n(3)]
    pub relative: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Encode, Decode)]
pub struct NodeRange {
    #[n(0)]
    pub min: u32,
    #[n(1)]
    pub max: u32,
}

/// An amount of zero asks for all the memory of each node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Encode, Decode)]
pub enum Memory {
    #[n(0)]
    PerNode(#[n(0)] MiB),
    #[n(1)]
    PerCpu(#[n(0)] MiB),
    #[n(2)]
    PerGpu(#[n(0)] MiB),
}

/// Whom a job will have beside it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Encode, Decode)]
#[cbor(index_only)]
pub enum Sharing {
    /// Whatever the partition says.
    #[default]
    #[n(0)]
    Unstated,
    /// `--oversubscribe`: other jobs may use the same CPUs.
    #[n(1)]
    Oversubscribe,
    /// `--exclusive=user`: only jobs of the same user may use its nodes.
    #[n(2)]
    SameUser,
    /// `--exclusive`: whole nodes.
    #[n(3)]
    Exclusive,
}

/// One item of `--gres`, `--gpus` or their relatives, such as two `gpu` of kind `a100` on each node.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Encode, Decode)]
pub struct GresRequest {
    #[n(0)]
    pub name: Text,
    #[n(1)]
    pub kind: Option<Text>,
    /// Zero, as from `--gres=none`, keeps a step from inheriting its job's.
    #[n(2)]
    pub count: u64,
    #[n(3)]
    pub per: GresScope,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Encode, Decode)]
#[cbor(index_only)]
pub enum GresScope {
    #[n(0)]
    Job,
    #[n(1)]
    Node,
    #[n(2)]
    Socket,
    #[n(3)]
    Task,
}

/// `--gres-flags`: whether a job's CPUs have to be those near its devices.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Encode, Decode)]
#[cbor(index_only)]
pub enum GresBinding {
    #[n(0)]
    Enforce,
    #[n(1)]
    Disable,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Encode, Decode)]
pub struct LicenseCount {
    #[n(0)]
    pub name: Text,
    #[n(1)]
    pub count: u32,
}

/// `--switches`: at most `count` leaf switches, unless that takes longer than `wait`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Encode, Decode)]
pub struct Switches {
    #[n(0)]
    pub count: u32,
    #[n(1)]
    pub wait: Option<Seconds>,
}

/// `--distribution`: how tasks are dealt to nodes, and CPUs to tasks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Encode, Decode)]
pub struct Distribution {
    #[n(0)]
    pub nodes: Option<NodeOrder>,
    #[n(1)]
    pub sockets: Option<CpuOrder>,
    #[n(2)]
    pub cores: Option<CpuOrder>,
    /// `Pack` or `NoPack`.
    #[n(3)]
    pub pack: Option<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Encode, Decode)]
pub enum NodeOrder {
    #[n(0)]
    Block,
    #[n(1)]
    Cyclic,
    #[n(2)]
    Plane(#[n(0)] u32),
    /// As listed in `required_nodes`.
    #[n(3)]
    Arbitrary,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Encode, Decode)]
#[cbor(index_only)]
pub enum CpuOrder {
    #[n(0)]
    Block,
    #[n(1)]
    Cyclic,
    #[n(2)]
    FullCyclic,
}
