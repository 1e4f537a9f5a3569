//! Why a request can never run: Slurm's headline, and then the request and the limit.

use std::cmp::Reverse;

use muster_config::PartitionConfig;
use muster_model::{GresBinding, LicenseCount, Memory, NodeRange, Resources, Uid};

use super::appetite::{Appetite, amount};
use super::ask::Ask;
use super::class::Class;
use super::constraint::Constraint;
use super::deal::sum;
use super::machine::{LicenseId, Machine, PartitionId};
use super::node_set::{NodeId, NodeSet};
use super::pick::{Measures, SLOTS};
use super::shape::Shape;

pub(super) const UNAVAILABLE: &str = "Requested node configuration is not available";
pub(super) const TOO_MANY_CPUS: &str = "More processors requested than permitted";
pub(super) const NO_MEMORY: &str = "Memory required by task is not available";
pub(super) const INVALID_FEATURE: &str = "Invalid feature specification";
pub(super) const INVALID_GRES: &str = "Invalid generic resource (gres) specification";
pub(super) const INVALID_NODE: &str = "Invalid node name specified";
pub(super) const INVALID_NODE_COUNT: &str = "Node count specification invalid";
pub(super) const INVALID_TASKS: &str = "Task count specification invalid";
const INVALID_LICENSE: &str = "Invalid license specification";
const NOT_IN_PARTITION: &str = "Requested nodes not in this partition";
const NO_TOPOLOGY: &str = "Requested topology configuration is not available";

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{headline}: {detail}")]
pub struct Unfit {
    /// Slurm's words, which tools match on.
    pub headline: &'static str,
    pub detail: String,
}

/// What keeps an idle node from holding its part of a job, in the order of checking.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Want {
    Gres(usize),
    Sockets,
    CoresPerSocket,
    Threads,
    TmpDisk,
    Cpus,
    TasksPerSocket,
    Memory,
    MemoryLimit,
    CpusForMemory,
    Quota,
    Arrangement,
}

/// Of two nodes, the greater lack is that of the one that comes closer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Lack {
    want: Want,
    has: u64,
    needs: u64,
}

impl Unfit {
    pub(super) fn new(headline: &'static str, detail: impl Into<String>) -> Self {
        Self { headline, detail: detail.into() }
    }
}

/// `count` and a noun that agrees with it.
pub(super) fn so_many(count: impl Into<u64>, noun: &str) -> String {
    let count = count.into();
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub(super) fn check_names(
    machine: &Machine,
    id: PartitionId,
    resources: &Resources,
    ask: &Ask,
) -> Result<(), Unfit> {
    let partition = &machine.partition(id).name;
    if let Some(need) = ask.gres.iter().find(|need| !machine.config().gres_types.contains(&need.name)) {
        return Err(Unfit::new(INVALID_GRES, format!("no node has a GRES named {:?}", need.name)));
    }
    let outside =
        |name: &str| machine.node_id(name).is_some_and(|node| !machine.partition_nodes(id).contains(node));
    if let Some((name, _)) = ask.listed.iter().find(|(name, _)| outside(name)) {
        return Err(Unfit::new(NOT_IN_PARTITION, format!("{name} is not in partition {partition}")));
    }
    let Some(size) = resources.segment else { return Ok(()) };
    let fabric = machine.tables_of(id).fabric.as_ref();
    let detail = match fabric.and_then(|fabric| fabric.block_sizes.as_ref()) {
        None => format!("--segment needs topology/block, which partition {partition} does not have"),
        Some(sizes) if size > sizes[0] => format!("--segment={size} is larger than a block of {}", sizes[0]),
        Some(_) => return Ok(()),
    };
    Err(Unfit::new(NO_TOPOLOGY, detail))
}

/// Each licence once, with all that is asked of it.
pub(super) fn check_licenses(
    machine: &Machine,
    asked: &[LicenseCount],
) -> Result<Vec<(LicenseId, u32)>, Unfit> {
    let mut licenses: Vec<(LicenseId, u32)> = Vec::new();
    for LicenseCount { name, count } in asked {
        let unknown = || Unfit::new(INVALID_LICENSE, format!("Licenses has none named {name:?}"));
        let id = machine.license_id(name).ok_or_else(unknown)?;
        let earlier =
            licenses.extract_if(.., |license| license.0 == id).next().map_or(0, |license| license.1);
        let (count, total) = (count.saturating_add(earlier), machine.license_total(id));
        if count > total {
            let detail = format!("the job asks for {count} of {name}, and Licenses has {total}");
            return Err(Unfit::new(INVALID_LICENSE, detail));
        }
        licenses.extend((count > 0).then_some((id, count)));
    }
    Ok(licenses)
}

/// `nodes.min` has been raised to the partition's MinNodes.
pub(super) fn check_node_counts(
    partition: &PartitionConfig,
    most: Option<u32>,
    nodes: NodeRange,
) -> Result<(), Unfit> {
    let (asked, limit) = match most {
        _ if nodes.max < nodes.min => (nodes.max, format!("MinNodes={}", partition.min_nodes)),
        Some(most) if nodes.min > most => (nodes.min, format!("MaxNodes={most}")),
        _ if nodes.min as usize > partition.nodes.len() => (nodes.min, partition.nodes.len().to_string()),
        _ => return Ok(()),
    };
    let detail =
        format!("the job asks for {}, and partition {} has {limit}", so_many(asked, "node"), partition.name);
    Err(Unfit::new(INVALID_NODE_COUNT, detail))
}

/// The first thing that an idle node of the class lacks for `part` of the job.
pub(super) fn lack(
    appetite: &Appetite,
    class: &Class,
    resources: &Resources,
    part: &Measures,
) -> Option<Lack> {
    let (size, per_core) = (appetite.size(class, part), u64::from(class.cpus_per_core));
    let threads = appetite.cpu.threads(class.cpus_per_core);
    let tasks = if appetite.overcommit { 0 } else { part[SLOTS].saturating_mul(appetite.bundle) };
    let quota = class.quota(appetite.partition).map_or(u64::MAX, |quota| quota.cpus.into());
    // Where memory is not counted, only what was asked for in so many words has to be there.
    let memory = match appetite.memory {
        _ if appetite.counts_memory => size.memory.0,
        Some(Memory::PerNode(memory) | Memory::PerCpu(memory) | Memory::PerGpu(memory))
            if !appetite.memory_is_default =>
        {
            memory.0
        }
        _ => 0,
    };
    let memory_limit =
        if let Some(Memory::PerNode(limit)) = appetite.max_memory { limit.0 } else { u64::MAX };
    let asked = |count: Option<u32>| count.unwrap_or(0).into();
    let gres = appetite.gres.iter().enumerate();
    let gres = gres.map(|(at, need)| {
        (Want::Gres(at), class.gres_count(&need.name, need.kind.as_deref()), need.count(part))
    });
    let others = [
        (Want::Sockets, class.sockets.into(), asked(resources.sockets_per_node)),
        (Want::CoresPerSocket, class.cores_per_socket.into(), asked(resources.cores_per_socket)),
        (Want::Threads, class.threads_per_core.into(), asked(resources.threads_per_core)),
        (Want::TmpDisk, class.tmp_disk.0, resources.tmp_disk.unwrap_or_default().0),
        (
            Want::Cpus,
            u64::from(class.cores) * threads,
            appetite.task_cores(class, part).saturating_mul(threads),
        ),
        (Want::TasksPerSocket, appetite.socket_bound(class).into(), tasks.into()),
        (Want::Memory, class.memory.0, memory),
        (Want::MemoryLimit, memory_limit, memory),
        (Want::CpusForMemory, class.cpus().into(), size.cores.saturating_mul(per_core)),
        (Want::Quota, quota, size.cores.saturating_mul(per_core)),
    ];
    let short = gres.chain(others).find(|(_, has, needs)| has < needs);
    let unclaimed = || {
        appetite.claim(class, &class.capacity, part, Uid::ROOT).is_none().then_some((Want::Arrangement, 0, 0))
    };
    short.or_else(unclaimed).map(|(want, has, needs)| Lack { want, has, needs })
}

impl Lack {
    /// `nodes` says where it was looked for.
    fn tell(self, appetite: &Appetite, partition: &PartitionConfig, nodes: &str) -> Unfit {
        let Self { want, has, needs } = self;
        let most = |what: String, unit: &str| {
            format!("the job needs {what} on a node, and the most {nodes} is {has}{unit}")
        };
        let limit = |what: String, key: &str| {
            format!("the job needs {what} on a node, and partition {} has {key}", partition.name)
        };
        let detail = match want {
            Want::Gres(at) => most(format!("{needs} {}", appetite.gres[at].label()), ""),
            Want::Sockets => most(so_many(needs, "socket"), ""),
            Want::CoresPerSocket => most(format!("{needs} cores per socket"), ""),
            Want::Threads => most(format!("{needs} threads per core"), ""),
            Want::TmpDisk => most(format!("{needs}M of TmpDisk"), "M"),
            Want::Cpus => most(so_many(needs, "CPU"), ""),
            Want::TasksPerSocket => most(format!("{needs} tasks"), " under --ntasks-per-socket"),
            Want::Memory => most(format!("{needs}M of memory"), "M"),
            Want::MemoryLimit => limit(format!("{needs}M of memory"), &format!("MaxMemPerNode={has}")),
            Want::CpusForMemory => {
                let each = appetite.max_memory.map(amount).unwrap_or_default().0;
                most(format!("{needs} CPUs for its memory at MaxMemPerCPU={each}"), "")
            }
            Want::Quota => match partition
                .max_cpus_per_socket
                .filter(|_| partition.max_cpus_per_node != Some(has as u32))
            {
                Some(each) => limit(so_many(needs, "CPU"), &format!("MaxCPUsPerSocket={each}")),
                None => limit(so_many(needs, "CPU"), &format!("MaxCPUsPerNode={has}")),
            },
            Want::Arrangement if appetite.binding == Some(GresBinding::Enforce) => {
                format!("under --gres-flags=enforce-binding, too few CPUs {nodes} are near the job's devices")
            }
            Want::Arrangement => format!("no socket {nodes} has as many devices as the job needs on each"),
        };
        Unfit::new(if want == Want::MemoryLimit { NO_MEMORY } else { UNAVAILABLE }, detail)
    }
}

/// Why `shape` found no place on the empty machine. `allowed` are the nodes that `-w` and `-x` leave.
pub(super) fn explain(
    machine: &Machine,
    shape: &Shape,
    resources: &Resources,
    ask: &Ask,
    allowed: &NodeSet,
    constraint: Option<&Constraint>,
) -> Unfit {
    let mut nodes = NodeSet::default();
    let choices = constraint.map_or(std::slice::from_ref(allowed), |constraint| &constraint.choices);
    choices.iter().for_each(|choice| nodes.insert_all(choice));
    nodes.retain_all(allowed);
    let mut least = shape.floor;
    least[SLOTS] = shape.slots_on_each();
    let partition = machine.partition(shape.partition());
    let narrowed = if nodes == *machine.partition_nodes(shape.partition()) {
        ""
    } else {
        " under --constraint, --nodelist and --exclude"
    };
    let place = format!("in partition {}{narrowed}", partition.name);
    let inquiry = Inquiry { machine, shape, resources, nodes, least, place };
    let unfit = inquiry.required_node().or_else(|| inquiry.node_count()).or_else(|| inquiry.totals(ask));
    unfit.or_else(|| inquiry.features(constraint?)).unwrap_or_else(|| inquiry.arrangement(constraint))
}

struct Inquiry<'a> {
    machine: &'a Machine,
    shape: &'a Shape,
    resources: &'a Resources,
    nodes: NodeSet,
    least: Measures,
    place: String,
}

impl Inquiry<'_> {
    fn tell(&self, lack: Lack, nodes: &str) -> Unfit {
        lack.tell(&self.shape.appetite, self.machine.partition(self.shape.partition()), nodes)
    }

    fn lack(&self, class: &Class, least: &Measures) -> Option<Lack> {
        lack(&self.shape.lenient(), class, self.resources, least)
    }

    /// The classes that have nodes to look at, and how many.
    fn classes(&self) -> impl Iterator<Item = (&Class, u32)> {
        let all = self.machine.tables_of(self.shape.partition()).classes.iter();
        let counted = all
            .map(|(id, nodes)| (self.machine.class_by_id(*id), nodes.count_common(|at| self.nodes.word(at))));
        counted.filter(|&(_, count)| count > 0)
    }

    fn able(&self) -> impl Iterator<Item = (&Class, u32)> {
        self.classes().filter(|(class, _)| self.lack(class, &self.least).is_none())
    }

    fn required_node(&self) -> Option<Unfit> {
        let unfit = |(at, &node): (usize, &NodeId)| {
            let (name, mut least) = (self.machine.node_name(node), self.least);
            if !self.nodes.contains(node) {
                return Some(Unfit::new(
                    UNAVAILABLE,
                    format!("{name} is in --nodelist, and does not meet --constraint"),
                ));
            }
            least[SLOTS] = self.shape.required_slots.get(at).copied().unwrap_or(least[SLOTS]);
            Some(self.tell(self.lack(self.machine.class(node), &least)?, &format!("on {name}")))
        };
        self.shape.required.iter().enumerate().find_map(unfit)
    }

    fn node_count(&self) -> Option<Unfit> {
        let (able, needed) = (sum(self.able().map(|(_, count)| count)), self.shape.goal.min);
        let closest = self.classes().filter_map(|(class, _)| self.lack(class, &self.least)).max();
        let mut detail = format!(
            "the job needs {}, and {able} {} could hold its part",
            so_many(needed, "node"),
            self.place
        );
        match closest {
            _ if able >= needed.into() => return None,
            Some(lack) if able == 0 => return Some(self.tell(lack, &self.place)),
            Some(lack) => detail = format!("{detail}: {}", self.tell(lack, "on the others").detail),
            None => {}
        }
        Some(Unfit::new(UNAVAILABLE, detail))
    }

    /// The most of a measure that as many nodes as the job may have could give.
    fn best(&self, measure: usize) -> (u64, u32) {
        let offer = |(class, count)| Some((self.shape.idle_offer(class, &self.least)?[measure], count));
        let mut offers: Vec<(u32, u32)> = self.able().filter_map(offer).collect();
        offers.sort_unstable_by_key(|&offer| Reverse(offer));
        offers.iter().fold((0, 0), |(best, nodes), &(each, count)| {
            let count = count.min(self.shape.goal.max - nodes);
            (best + u64::from(each) * u64::from(count), nodes + count)
        })
    }

    fn totals(&self, ask: &Ask) -> Option<Unfit> {
        let (appetite, totals) = (&self.shape.appetite, self.shape.goal.totals);
        let on = |nodes: u32| {
            let limited = self.machine.partition(self.shape.partition()).max_nodes == Some(nodes);
            format!(
                "on {}{} {}",
                so_many(nodes, "node"),
                if limited { " (MaxNodes)" } else { "" },
                self.place
            )
        };
        for (measure, need) in ask.job_wide() {
            let ((best, nodes), asked) = (self.best(measure), totals[measure]);
            if best < asked.into() {
                let detail = format!(
                    "the job needs {asked} {}, and can have at most {best} {}",
                    need.label(),
                    on(nodes)
                );
                return Some(Unfit::new(UNAVAILABLE, detail));
            }
        }
        let ((best, nodes), bundle) = (self.best(SLOTS), u64::from(appetite.bundle));
        if best >= totals[SLOTS].into() {
            return None;
        }
        let (tasks, each) =
            (so_many(u64::from(totals[SLOTS]) * bundle, "task"), so_many(appetite.cpu.per_task, "CPU"));
        let mut even = self.least;
        even[SLOTS] = totals[SLOTS].div_ceil(nodes.max(1));
        let lack = self.able().filter_map(|(class, _)| self.lack(class, &even)).max();
        let cause = match (lack.filter(|lack| lack.want != Want::Arrangement), self.resources.tasks_per_node)
        {
            (Some(lack), _) => format!(": {}", self.tell(lack, "there").detail),
            (None, Some(most)) => format!(" under --ntasks-per-node={most}"),
            (None, None) => String::new(),
        };
        let detail =
            format!("the job has {tasks} of {each}, and at most {} fit {}{cause}", best * bundle, on(nodes));
        let cpus = sum(self.classes().map(|(class, count)| class.cpus().saturating_mul(count)));
        Some(Unfit::new(
            if u64::from(self.shape.min_cpus()) > cpus { TOO_MANY_CPUS } else { UNAVAILABLE },
            detail,
        ))
    }

    fn features(&self, constraint: &Constraint) -> Option<Unfit> {
        constraint.counts.iter().find_map(|of| {
            let found = self.shape.scope.choices.iter().map(|choice| choice.count_common(&of.nodes)).max()?;
            let most = found.min(self.shape.goal.max);
            let detail = format!(
                "the job needs {} with {}, and can have {most} {}",
                so_many(of.count, "node"),
                of.text,
                self.place
            );
            (most < of.count).then(|| Unfit::new(UNAVAILABLE, detail))
        })
    }

    /// There are enough nodes, but not together.
    fn arrangement(&self, constraint: Option<&Constraint>) -> Unfit {
        let (style, fabric) =
            (self.shape.style, self.machine.tables_of(self.shape.partition()).fabric.as_deref());
        let rules = [
            (self.shape.appetite.binding == Some(GresBinding::Enforce))
                .then(|| "--gres-flags=enforce-binding".to_owned()),
            style.contiguous.then(|| "--contiguous".to_owned()),
            style.segment.map(|size| format!("--segment={size}")),
            constraint.map(|_| "--constraint".to_owned()),
            (!self.shape.required.is_empty()).then(|| "--nodelist".to_owned()),
            fabric
                .filter(|fabric| fabric.roots.len() > 1)
                .map(|_| "switches that are not connected".to_owned()),
            fabric
                .and_then(|fabric| fabric.block_sizes.as_ref())
                .map(|sizes| format!("blocks of {}", sizes[0])),
        ];
        let rules: Vec<String> = rules.into_iter().flatten().collect();
        let given = if rules.is_empty() { String::new() } else { format!(", given {}", rules.join(" and ")) };
        let nodes = so_many(self.shape.min_nodes(), "node");
        Unfit::new(UNAVAILABLE, format!("no set of {nodes} {} has all that the job needs{given}", self.place))
    }
}
