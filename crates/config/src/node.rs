//! A node as slurm.conf and gres.conf describe it.

use std::path::PathBuf;
use std::sync::Arc;

use muster_model::{IdSet, MiB, Text};

use crate::DEFAULT_NODE_PORT;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeConfig {
    pub name: Text,
    /// The same as `name` unless one was given.
    pub hostname: Text,
    /// The same as `hostname` unless one was given.
    pub address: Text,
    pub port: u16,
    /// Equal nodes point to the same one.
    pub hardware: Arc<Hardware>,
    /// From the node's line, or from DownNodes.
    pub state: InitialState,
    pub reason: Option<Text>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Hardware {
    /// As many as there are threads, cores or sockets: slurm.conf may count any of the three.
    pub cpus: u32,
    pub boards: u32,
    /// On all boards together.
    pub sockets: u32,
    pub cores_per_socket: u32,
    pub threads_per_core: u32,
    pub real_memory: MiB,
    /// MemSpecLimit: the part of `real_memory` that jobs cannot have.
    pub reserved_memory: MiB,
    /// From CoreSpecCount or CpuSpecList: cores that jobs cannot have, numbered by socket, then core.
    pub reserved_cores: IdSet,
    pub tmp_disk: MiB,
    pub weight: u32,
    pub features: Vec<Text>,
    /// A name and kind may come several times, once for each group of devices with the same `cores`.
    pub gres: Vec<GresConfig>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum InitialState {
    #[default]
    Unknown,
    Cloud,
    Future,
    Down,
    Drain,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct GresConfig {
    pub name: Text,
    pub kind: Option<Text>,
    pub count: u64,
    pub no_consume: bool,
    /// One for each of `count` devices, or none. A device's number is its position among all of this name.
    pub files: Vec<PathBuf>,
    /// The cores near these devices, numbered by socket, then core.
    pub cores: Option<IdSet>,
    /// The library or method, such as `nvml`, by which the node is to find the device files.
    pub autodetect: Option<Text>,
    /// From `Flags=`. Unset, `autodetect` decides.
    pub makes: Option<GpuMakes>,
}

/// Whose variables tell a task which GPUs it has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct GpuMakes {
    pub nvidia: bool,
    pub amd: bool,
    pub intel: bool,
    pub opencl: bool,
}

impl NodeConfig {
    pub fn new(name: Text, hardware: Arc<Hardware>) -> Self {
        Self {
            hostname: name.clone(),
            address: name.clone(),
            name,
            port: DEFAULT_NODE_PORT,
            hardware,
            state: InitialState::Unknown,
            reason: None,
        }
    }
}

impl Hardware {
    pub fn cores(&self) -> u32 {
        self.sockets * self.cores_per_socket
    }

    /// 1 where CPUs count cores, whatever `threads_per_core` is.
    pub fn cpus_per_core(&self) -> u32 {
        (self.cpus / self.cores()).max(1)
    }

    /// The CPUs that jobs can have.
    pub fn usable_cpus(&self) -> u32 {
        self.cpus.saturating_sub(self.reserved_cores.len() * self.cpus_per_core())
    }

    pub fn usable_memory(&self) -> MiB {
        self.real_memory - self.reserved_memory
    }
}

impl Default for NodeConfig {
    fn default() -> Self {
        Self::new(Text::default(), Arc::default())
    }
}

impl Default for Hardware {
    fn default() -> Self {
        Self {
            cpus: 1,
            boards: 1,
            sockets: 1,
            cores_per_socket: 1,
            threads_per_core: 1,
            real_memory: MiB(1),
            reserved_memory: MiB(0),
            reserved_cores: IdSet::default(),
            tmp_disk: MiB(0),
            weight: 1,
            features: Vec::new(),
            gres: Vec::new(),
        }
    }
}
