//! Placement through its public interface, with requests written as on a command line.

mod devices;
mod layouts;
mod ledger;
mod nodes;
mod oracle;
mod properties;
mod random;
mod refusals;
mod steps;
mod topology;

use std::sync::Arc;

use muster_config::Config;
use muster_model::{
    Allocation, CpuOrder, GresBinding, GresRequest, GresScope, JobId, LicenseCount, Memory, NodeOrder,
    NodeRange, Resources, Shared, Sharing, StepFit, StepLayout, Switches, Uid, hostlist,
};

use super::*;

/// A machine and its ledger. Jobs go to `partition`, as `user`.
struct Site {
    machine: Machine,
    ledger: Ledger,
    partition: PartitionId,
    user: Uid,
    jobs: u32,
}

struct Job {
    id: JobId,
    resources: Resources,
    allocation: Shared<Allocation>,
}

impl Site {
    fn new(conf: &str) -> Self {
        Self::with(conf, &[])
    }

    /// A configuration with no partition gets one of all nodes.
    fn with(conf: &str, companions: &[(&str, &str)]) -> Self {
        let partition = if conf.contains("PartitionName") { "" } else { "PartitionName=main Nodes=ALL" };
        let memory =
            if conf.contains("Select") { "" } else { "SelectTypeParameters=CR_Core_Memory\nDefMemPerCPU=1" };
        let conf = format!("ClusterName=test\nSlurmctldHost=localhost\n{memory}\n{conf}\n{partition}\n");
        let config =
            Config::from_text(&conf, companions).unwrap_or_else(|findings| panic!("{findings}\n{conf}"));
        let machine = Machine::new(Arc::new(config));
        Self { ledger: Ledger::new(&machine), machine, partition: PartitionId(0), user: Uid(1000), jobs: 0 }
    }

    fn of(&mut self, partition: &str) -> &mut Self {
        self.partition = self.machine.partition_id(partition).unwrap();
        self
    }

    fn by(&mut self, user: u32) -> &mut Self {
        self.user = Uid(user);
        self
    }

    fn shape(&self, options: &str) -> Result<Shape, Unfit> {
        Shape::new(&self.machine, self.partition, &resources(options))
    }

    fn wishes(&self) -> Wishes<'static> {
        Wishes { prefer: true, switches: true, ..Wishes::of(self.user) }
    }

    fn place(&self, shape: &Shape, wishes: Wishes) -> Option<Placement> {
        shape.place(&self.machine, self.machine.all(), |node| self.ledger.free(node), wishes)
    }

    /// What the request would get now, with every wish binding. The checker has passed it.
    fn allocate(&self, options: &str) -> Option<Allocation> {
        let shape = self.shape(options).unwrap_or_else(|unfit| panic!("{options}: {unfit}"));
        let allocation = self.ledger.allocate(&shape, &self.place(&shape, self.wishes())?);
        assert_eq!(check_allocation(&self.machine, &resources(options), &allocation), Ok(()), "{options}");
        Some(allocation)
    }

    fn hold(&mut self, allocation: &Shared<Allocation>) -> JobId {
        self.jobs += 1;
        self.ledger.hold(JobId(self.jobs), self.user, Some(self.partition), allocation);
        JobId(self.jobs)
    }

    fn start(&mut self, options: &str) -> Job {
        let allocation =
            Shared::new(self.allocate(options).unwrap_or_else(|| panic!("{options} has to wait")));
        Job { id: self.hold(&allocation), resources: resources(options), allocation }
    }

    /// The nodes that the request would get, or "waits".
    fn nodes(&self, options: &str) -> String {
        self.allocate(options)
            .map_or("waits".into(), |allocation| hostlist::compress(allocation.node_names()))
    }

    /// Each share as `node:tasks:cpus:memory`, and then its GRES.
    fn shares(&self, options: &str) -> String {
        self.allocate(options).map_or("waits".into(), |allocation| joined(allocation.nodes.iter().map(share)))
    }

    fn refusal(&self, options: &str) -> String {
        self.shape(options).expect_err(options).to_string()
    }

    fn step(&self, job: &Job, options: &str, busy: &[&StepLayout]) -> Result<StepLayout, StepUnfit> {
        let (flags, options): (Vec<_>, Vec<_>) =
            options.split_whitespace().partition(|word| word.starts_with('+'));
        let fit = StepFit {
            exact: flags.contains(&"+exact"),
            overlap: flags.contains(&"+overlap"),
            external_launcher: flags.contains(&"+launcher"),
            relative: flags.iter().find_map(|flag| flag[1..].parse().ok()),
        };
        lay_out_step(
            &self.machine,
            &job.resources,
            &job.allocation,
            &resources(&options.join(" ")),
            fit,
            busy,
        )
    }
}

fn joined(items: impl Iterator<Item = String>) -> String {
    items.collect::<Vec<_>>().join(" ")
}

fn share(share: &muster_model::NodeShare) -> String {
    let gres = share.gres.iter().map(|gres| match gres.devices.is_empty() {
        true => format!(":{}={}", gres.name, gres.count),
        false => format!(":{}#{}", gres.name, gres.devices),
    });
    format!("{}:{}:{}:{}{}", share.node, share.tasks, share.cpus, share.memory.0, gres.collect::<String>())
}

/// The last character of each rank's node, in the order of the ranks.
fn ranks(step: &StepLayout) -> String {
    let node_of = |rank| step.nodes.iter().find(|part| part.ranks.contains(&rank)).unwrap();
    (0..step.tasks()).filter_map(|rank| node_of(rank).share.node.chars().last()).collect()
}

/// Reads `-Xvalue` and `--name=value`.
fn resources(options: &str) -> Resources {
    let mut resources = Resources::default();
    for option in options.split_whitespace() {
        match option.strip_prefix("--") {
            Some(long) => set(&mut resources, long.split_once('=').unwrap_or((long, ""))),
            None => set(&mut resources, option[1..].split_at(1)),
        }
    }
    resources
}

fn set(resources: &mut Resources, (name, value): (&str, &str)) {
    let number = |text: &str| text.parse::<u32>().unwrap();
    let count = || Some(number(value));
    let size = || value.parse().unwrap();
    let gres = |prefix: &str, per| {
        value.split(',').map(move |item| gres(&format!("{prefix}{item}"), per)).collect::<Vec<_>>()
    };
    match name {
        "N" => {
            let (min, max) = value.split_once('-').unwrap_or((value, value));
            resources.nodes = Some(NodeRange { min: number(min), max: number(max) });
        }
        "n" => resources.tasks = count(),
        "c" => resources.cpus_per_task = count(),
        "w" => resources.required_nodes = Some(value.into()),
        "x" => resources.excluded_nodes = Some(value.into()),
        "C" => resources.constraint = Some(value.into()),
        "O" => resources.overcommit = true,
        "s" => resources.sharing = Sharing::Oversubscribe,
        "m" => set_distribution(resources, value),
        "L" => {
            let (name, count) = value.split_once(':').unwrap();
            resources.licenses.push(LicenseCount { name: name.into(), count: number(count) });
        }
        "mem" => resources.memory = Some(Memory::PerNode(size())),
        "mem-per-cpu" => resources.memory = Some(Memory::PerCpu(size())),
        "mem-per-gpu" => resources.memory = Some(Memory::PerGpu(size())),
        "tmp" => resources.tmp_disk = Some(size()),
        "exclusive" => {
            resources.sharing = if value == "user" { Sharing::SameUser } else { Sharing::Exclusive }
        }
        "ntasks-per-node" => resources.tasks_per_node = count(),
        "ntasks-per-socket" => resources.tasks_per_socket = count(),
        "ntasks-per-core" => resources.tasks_per_core = count(),
        "ntasks-per-gpu" => resources.tasks_per_gpu = count(),
        "sockets-per-node" => resources.sockets_per_node = count(),
        "cores-per-socket" => resources.cores_per_socket = count(),
        "threads-per-core" => resources.threads_per_core = count(),
        "mincpus" => resources.min_cpus_per_node = count(),
        "cpus-per-gpu" => resources.cpus_per_gpu = count(),
        "gres" => resources.gres.extend(gres("", GresScope::Node)),
        "gpus" => resources.gres.extend(gres("gpu:", GresScope::Job)),
        "gpus-per-task" => resources.gres.extend(gres("gpu:", GresScope::Task)),
        "gpus-per-socket" => resources.gres.extend(gres("gpu:", GresScope::Socket)),
        "enforce-binding" => resources.gres_binding = Some(GresBinding::Enforce),
        "disable-binding" => resources.gres_binding = Some(GresBinding::Disable),
        "prefer" => resources.prefer = Some(value.into()),
        "switches" => resources.switches = Some(Switches { count: number(value), wait: None }),
        "segment" => resources.segment = count(),
        "contiguous" => resources.contiguous = true,
        "spread-job" => resources.spread = true,
        "use-min-nodes" => resources.use_min_nodes = true,
        _ => panic!("unknown option {name}"),
    }
}

fn set_distribution(resources: &mut Resources, value: &str) {
    let distribution = &mut resources.distribution;
    match value {
        "block" => distribution.nodes = Some(NodeOrder::Block),
        "cyclic" => distribution.nodes = Some(NodeOrder::Cyclic),
        "arbitrary" => distribution.nodes = Some(NodeOrder::Arbitrary),
        "*:block" => distribution.sockets = Some(CpuOrder::Block),
        "*:fcyclic" => distribution.sockets = Some(CpuOrder::FullCyclic),
        "Pack" => distribution.pack = Some(true),
        plane => distribution.nodes = Some(NodeOrder::Plane(plane["plane=".len()..].parse().unwrap())),
    }
}

/// `name[:kind]:count`.
fn gres(text: &str, per: GresScope) -> GresRequest {
    let (label, count) = text.rsplit_once(':').unwrap();
    let (name, kind) = label.split_once(':').map_or((label, None), |(name, kind)| (name, Some(kind.into())));
    GresRequest { name: name.into(), kind, count: count.parse().unwrap(), per }
}
