//! A second opinion on an allocation. It reads the request and the configuration, and not what placement made of them.

use foldhash::HashSet;
use muster_config::Hardware;
use muster_model::{
    Allocation, GresRequest, GresScope, IdSet, Memory, MiB, NodeOrder, NodeShare, Resources, Sharing,
    StepFit, Text, hostlist,
};

use super::constraint::Constraint;
use super::machine::Machine;
use super::node_set::NodeSet;
use super::step::lay_out_step;

macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err(format!($($message)+));
        }
    };
}

/// Whether each node has a task, the request is met, and the allocation can run its own step.
pub fn check_allocation(
    machine: &Machine,
    resources: &Resources,
    allocation: &Allocation,
) -> Result<(), String> {
    let mut nodes = NodeSet::default();
    for share in &allocation.nodes {
        let node = machine.node_id(&share.node).ok_or_else(|| format!("{} is not a node", share.node))?;
        require!(!nodes.contains(node), "{} is there twice", share.node);
        nodes.insert(node);
        let hardware = &machine.node(node).hardware;
        let checked = check_hardware(hardware, allocation, share)
            .and_then(|()| check_share(hardware, resources, share))
            .and_then(|()| check_memory(machine, resources, share));
        checked.map_err(|fault| format!("on {}: {fault}", share.node))?;
    }
    check_counts(resources, allocation)?;
    check_names(machine, resources, allocation, &nodes)?;
    check_features(machine, resources, &nodes)?;
    let step = lay_out_step(machine, resources, allocation, resources, StepFit::default(), &[]);
    let step = step.map_err(|unfit| format!("its own step cannot run: {unfit}"))?;
    require!(step.nodes.len() == allocation.nodes.len(), "its own step leaves a node without a task");
    require!(
        resources.tasks.is_none_or(|tasks| tasks == step.tasks()),
        "its own step has {} tasks",
        step.tasks()
    );
    Ok(())
}

fn count(share: &NodeShare, name: &str, kind: Option<&Text>) -> u64 {
    let of_kind = |have: &Option<Text>| {
        kind.is_none_or(|kind| have.as_ref().is_some_and(|have| have.eq_ignore_ascii_case(kind)))
    };
    share.gres.iter().filter(|gres| *gres.name == *name && of_kind(&gres.kind)).map(|gres| gres.count).sum()
}

/// That the node has what it is said to give.
fn check_hardware(hardware: &Hardware, allocation: &Allocation, share: &NodeShare) -> Result<(), String> {
    let usable =
        |cpu: u32| cpu < hardware.cpus && !hardware.reserved_cores.contains(cpu / hardware.cpus_per_core());
    require!(share.cpus.iter().all(usable), "CPUs {} are not all for jobs", share.cpus);
    require!(share.memory <= hardware.usable_memory(), "{} is more memory than it has", share.memory);
    let whole = share.cpus.len() == hardware.usable_cpus();
    require!(
        whole || allocation.sharing != Sharing::Exclusive,
        "an exclusive job has only CPUs {}",
        share.cpus
    );
    for gres in &share.gres {
        let configured =
            hardware.gres.iter().filter(|other| other.name == gres.name && other.kind == gres.kind);
        require!(
            gres.count <= configured.map(|other| other.count).sum(),
            "{} {} is more than it has",
            gres.count,
            gres.name
        );
        let named = u64::from(gres.devices.len());
        require!(
            named == 0 || named == gres.count,
            "{named} devices are named for {} {}",
            gres.count,
            gres.name
        );
    }
    Ok(())
}

/// That one node's share is what the request asks of each.
fn check_share(hardware: &Hardware, resources: &Resources, share: &NodeShare) -> Result<(), String> {
    let (tasks, gpus) = (u64::from(share.tasks), count(share, "gpu", None));
    require!(tasks > 0, "there is no task");
    if let Some(each) = resources.tasks_per_node {
        let exact = resources.tasks.is_none() && resources.gres.iter().all(|gres| gres.per != GresScope::Job);
        require!(share.tasks == each || (share.tasks < each && !exact), "{tasks} tasks, at {each} a node");
    }
    let cores =
        u64::from(share.cpus.iter().map(|cpu| cpu / hardware.cpus_per_core()).collect::<IdSet>().len());
    let threads = resources.threads_per_core.unwrap_or(u32::MAX).min(hardware.cpus_per_core());
    let (running, cpus) = (if resources.overcommit { 1 } else { tasks }, cores * u64::from(threads));
    let for_tasks = running * u64::from(resources.cpus_per_task.unwrap_or(1));
    require!(
        cpus >= for_tasks.max(resources.min_cpus_per_node.unwrap_or(0).into()),
        "{cpus} CPUs are too few"
    );
    require!(
        resources.tasks_per_core.is_none_or(|most| running <= cores * u64::from(most)),
        "{cores} cores are too few"
    );
    let by_socket = resources.tasks_per_socket.map(|most| u64::from(most) * u64::from(hardware.sockets));
    require!(by_socket.is_none_or(|most| running <= most), "{tasks} tasks are too many for its sockets");
    let whole = share.cpus.len() == hardware.usable_cpus();
    require!(whole || resources.sharing != Sharing::Exclusive, "--exclusive got only CPUs {}", share.cpus);
    // A whole node comes with GPUs that were not asked for.
    let paid_gpus = if whole { 0 } else { gpus };
    require!(
        cpus >= paid_gpus * u64::from(resources.cpus_per_gpu.unwrap_or(0)),
        "{cpus} CPUs are too few for {gpus} GPUs"
    );
    require!(
        resources.tasks_per_gpu.is_none_or(|each| tasks <= gpus * u64::from(each)),
        "{gpus} GPUs are too few"
    );
    require!(resources.tmp_disk.is_none_or(|size| size <= hardware.tmp_disk), "TmpDisk is too small");
    require!(
        resources.sockets_per_node.is_none_or(|least| least <= hardware.sockets),
        "it has too few sockets"
    );
    resources.gres.iter().try_for_each(|gres| check_gres(resources, gres, share))
}

/// Where memory is not scheduled, a share is only a limit, and is cut to what the node and the partition allow.
fn check_memory(machine: &Machine, resources: &Resources, share: &NodeShare) -> Result<(), String> {
    let running = if resources.overcommit { 1 } else { share.tasks };
    let asked_gpus = resources.gres.iter().filter(|gres| *gres.name == *"gpu").map(|gres| match gres.per {
        GresScope::Node | GresScope::Socket => gres.count,
        GresScope::Task => gres.count.saturating_mul(share.tasks.into()),
        GresScope::Job => 0,
    });
    let memory = match resources.memory {
        Some(Memory::PerNode(each)) => each,
        _ if !machine.config().select.memory => MiB(0),
        Some(Memory::PerCpu(each)) => each * running * resources.cpus_per_task.unwrap_or(1),
        Some(Memory::PerGpu(each)) => MiB(each.0.saturating_mul(asked_gpus.max().unwrap_or(0))),
        None => MiB(0),
    };
    require!(share.memory >= memory, "{} is too little memory", share.memory);
    Ok(())
}

fn check_gres(resources: &Resources, gres: &GresRequest, share: &NodeShare) -> Result<(), String> {
    let times = match gres.per {
        GresScope::Job => 0,
        GresScope::Node => 1,
        GresScope::Socket => resources.sockets_per_node.unwrap_or(1),
        GresScope::Task => share.tasks,
    };
    let given = count(share, &gres.name, gres.kind.as_ref());
    require!(given >= gres.count.saturating_mul(times.into()), "{given} {} are too few", gres.name);
    Ok(())
}

fn check_counts(resources: &Resources, allocation: &Allocation) -> Result<(), String> {
    let (nodes, tasks) = (allocation.nodes.len() as u32, allocation.tasks());
    require!(nodes > 0, "there is no node");
    require!(resources.tasks.is_none_or(|asked| asked == tasks), "there are {tasks} tasks");
    if let Some(range) =
        resources.nodes.filter(|_| resources.distribution.nodes != Some(NodeOrder::Arbitrary))
    {
        let groups = tasks / resources.tasks_per_gpu.unwrap_or(1);
        require!((range.min.min(groups)..=range.max).contains(&nodes), "there are {nodes} nodes");
    }
    for gres in resources.gres.iter().filter(|gres| gres.per == GresScope::Job) {
        let given: u64 =
            allocation.nodes.iter().map(|share| count(share, &gres.name, gres.kind.as_ref())).sum();
        require!(given >= gres.count, "{given} {} are too few", gres.name);
    }
    for license in resources.licenses.iter().filter(|license| license.count > 0) {
        let given =
            allocation.licenses.iter().any(|held| held.name == license.name && held.count >= license.count);
        require!(given, "licence {} is missing", license.name);
    }
    Ok(())
}

fn check_names(
    machine: &Machine,
    resources: &Resources,
    allocation: &Allocation,
    nodes: &NodeSet,
) -> Result<(), String> {
    let expand =
        |list: &Option<Text>| hostlist::expand(list.as_deref().unwrap_or_default()).map_err(|error| error.0);
    let has = |name: &Text| machine.node_id(name).is_some_and(|node| nodes.contains(node));
    require!(!expand(&resources.excluded_nodes)?.iter().any(has), "an excluded node is there");
    let listed: HashSet<Text> = expand(&resources.required_nodes)?.into_iter().collect();
    let chosen_from = allocation.node_names().all(|name| listed.contains(name));
    require!(listed.iter().all(has) || chosen_from, "a required node is missing");
    let indices = nodes.iter().map(|node| machine.index_of(node));
    let span = indices.clone().max().zip(indices.min()).map_or(0, |(last, first)| last + 1 - first);
    require!(!resources.contiguous || span == allocation.nodes.len(), "the nodes are not contiguous");
    Ok(())
}

fn check_features(machine: &Machine, resources: &Resources, nodes: &NodeSet) -> Result<(), String> {
    let meets = |text: &Text| {
        Constraint::parse(machine, "--constraint", text).is_ok_and(|Constraint { choices, counts }| {
            choices.iter().any(|choice| nodes.is_subset(choice))
                && counts.iter().all(|of| nodes.count_common(&of.nodes) >= of.count)
        })
    };
    let met = resources.constraint.as_ref().is_none_or(meets) || resources.prefer.as_ref().is_some_and(meets);
    require!(met, "the nodes do not meet the constraint");
    Ok(())
}
