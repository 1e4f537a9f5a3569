//! The machines and the jobs that are measured.

use std::fmt::Write;

use fastrand::Rng;
use muster_config::Config;
use muster_model::{GresRequest, GresScope, Memory, MiB, NodeRange, Resources, Seconds, Sharing, TimeLimit};

pub const NODES: u32 = 10_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mix {
    /// Nodes of 64 cores, and jobs from one core to 64 nodes.
    Cpus,
    /// A tree of 250 leaf switches, four GPUs on two nodes in five, and jobs that ask for GPUs and much memory.
    Gpus,
}

#[derive(Clone, Copy)]
pub struct Workload {
    pub mix: Mix,
    /// Every job has a time limit and a memory request of its own.
    pub distinct: bool,
}

pub fn whole(count: u32) -> Resources {
    Resources { sharing: Sharing::Exclusive, ..nodes(count) }
}

fn nodes(count: u32) -> Resources {
    Resources { nodes: Some(NodeRange { min: count, max: count }), ..Default::default() }
}

fn cpus(count: u32) -> Resources {
    Resources { cpus_per_task: Some(count), ..Default::default() }
}

fn tasks(count: u32) -> Resources {
    Resources { tasks: Some(count), ..Default::default() }
}

fn gib(count: u64, request: Resources) -> Resources {
    Resources { memory: Some(Memory::PerNode(MiB(count << 10))), ..request }
}

fn gpus(count: u64, per: GresScope, request: Resources) -> Resources {
    Resources { gres: vec![GresRequest { name: "gpu".into(), kind: None, count, per }], ..request }
}

pub fn config(lines: &str, topology: &str) -> Config {
    let common =
        "ClusterName=bench\nSlurmctldHost=head\nSelectTypeParameters=CR_Core_Memory\nDefMemPerCPU=1000";
    let conf = format!("{common}\n{lines}\nPartitionName=main Nodes=ALL");
    Config::from_text(&conf, &[("topology.conf", topology)]).expect("the configuration is valid")
}

fn tree() -> String {
    let mut tree = String::from("SwitchName=top Switches=spine[0-9]\n");
    for spine in 0..10 {
        _ = writeln!(tree, "SwitchName=spine{spine} Switches=leaf[{}-{}]", spine * 25, spine * 25 + 24);
    }
    for leaf in 0..250 {
        _ = writeln!(tree, "SwitchName=leaf{leaf} Nodes=c[{:05}-{:05}]", leaf * 40 + 1, leaf * 40 + 40);
    }
    tree
}

impl Mix {
    pub fn config(self) -> Config {
        match self {
            Self::Cpus => config("NodeName=c[00001-10000] CPUs=64 RealMemory=256000", ""),
            Self::Gpus => config(
                "TopologyPlugin=topology/tree\nGresTypes=gpu\nNodeName=c[00001-06000] CPUs=64 RealMemory=256000
                NodeName=c[06001-10000] CPUs=64 RealMemory=512000 Gres=gpu:4",
                &tree(),
            ),
        }
    }

    fn request(self, percent: u32) -> Resources {
        use GresScope::{Job, Node};
        match (self, percent) {
            (Self::Cpus, ..30) | (Self::Gpus, ..15) => cpus(1),
            (Self::Cpus, ..50) | (Self::Gpus, ..25) => gib(32, cpus(4)),
            (Self::Cpus, ..65) | (Self::Gpus, ..35) => cpus(16),
            (Self::Cpus, ..80) | (Self::Gpus, ..45) => tasks(64),
            (Self::Cpus, ..90) | (Self::Gpus, ..50) => whole(2),
            (Self::Cpus, ..97) | (Self::Gpus, ..55) => Resources { tasks_per_node: Some(32), ..nodes(8) },
            (Self::Cpus, _) | (Self::Gpus, ..57) => whole(64),
            (_, ..65) => gib(120, cpus(2)),
            (_, ..83) => gpus(1, Node, gib(64, cpus(8))),
            (_, ..91) => gpus(2, Node, gib(128, cpus(16))),
            (_, ..96) => gpus(8, Job, tasks(8)),
            _ => gpus(4, Node, Resources { tasks_per_node: Some(4), cpus_per_task: Some(16), ..nodes(4) }),
        }
    }
}

impl Workload {
    pub fn draw(self, rng: &mut Rng) -> (Resources, TimeLimit) {
        let mut request = self.mix.request(rng.u32(..100));
        if !self.distinct {
            return (request, TimeLimit::Finite(Seconds::from_minutes(rng.u32(10..=1440))));
        }
        let usual = match request.memory {
            Some(Memory::PerNode(usual)) => usual.0,
            _ => 16_000,
        };
        request.memory = Some(Memory::PerNode(MiB(rng.u64(usual / 8..2 * usual))));
        (request, TimeLimit::Finite(Seconds(rng.u32(600..=86_400))))
    }
}
