//! The fields of a job: what it asks for, and what it was given.

use muster_model::{GresBinding, GresScope, Memory, MiB};

use super::JobRow;
use super::fields::JobField;
use crate::tres;
use crate::value::Value;

#[rustfmt::skip]
pub const fn fields<'a>() -> &'a [JobField<'a>] {
    const { &[
        JobField::new("NumNodes", "NODES", "nodes, or the fewest that it needs", |r| r.sizes().nodes.into()).letter('D'),
        JobField::new("MaxNodes", "MAX_NODES", "most nodes that it can use", most_nodes),
        JobField::extra("NodeRange", "fewest and most nodes", |r| r.node_range()),
        JobField::new("NumCPUs", "CPUS", "CPUs", |r| r.sizes().cpus.into()).letter('C'),
        JobField::new("MaxCPUs", "MAX_CPUS", "CPUs", |r| r.sizes().cpus.into()),
        JobField::new("NumTasks", "TASKS", "tasks", |r| r.sizes().tasks.into()),
        JobField::new("cpus-per-task", "CPUS_PER_TASK", "--cpus-per-task", |r| r.asked().cpus_per_task.unwrap_or(1).into()).alias("CPUsPerTask"),
        JobField::new("MinCpus", "MIN_CPUS", "fewest CPUs on a node", |r| r.least_cpus_per_node().into()).letter('c'),
        JobField::new("MinMemory", "MIN_MEMORY", "memory for each node, CPU or GPU", |r| memory(r).1.into()).letter('m'),
        JobField::extra("MinMemoryNode", "memory for each node", |r| memory_per(r, Memory::PerNode)),
        JobField::extra("MinMemoryCPU", "memory for each CPU", |r| memory_per(r, Memory::PerCpu)),
        JobField::extra("MinMemoryTRES", "memory for each GPU", |r| memory_per(r, Memory::PerGpu)),
        JobField::new("MinTmpDisk", "MIN_TMP_DISK", "--tmp", |r| r.asked().tmp_disk.unwrap_or_default().into()).letter('d'),
        JobField::new("NTPerNode", "NTASKS_PER_NODE", "--ntasks-per-node", |r| r.asked().tasks_per_node.into()).or("0"),
        JobField::new("NTPerSocket", "NTASKS_PER_SOCKET", "--ntasks-per-socket", |r| r.asked().tasks_per_socket.into()).or("N/A"),
        JobField::new("NTPerCore", "NTASKS_PER_CORE", "--ntasks-per-core", |r| r.asked().tasks_per_core.into()).or("N/A"),
        JobField::extra("ntasks-per-gpu", "--ntasks-per-gpu", |r| r.asked().tasks_per_gpu.into()),
        JobField::new("Sockets", "SOCKETS_PER_NODE", "--sockets-per-node", |r| r.asked().sockets_per_node.into()).letter('H').or("*"),
        JobField::new("Cores", "CORES_PER_SOCKET", "--cores-per-socket", |r| r.asked().cores_per_socket.into()).letter('I').or("*"),
        JobField::new("Threads", "THREADS_PER_CORE", "--threads-per-core", |r| r.asked().threads_per_core.into()).letter('J').or("*"),
        JobField::new("SCT", "S:C:T", "sockets, cores and threads", sockets_cores_threads).letter('z'),
        JobField::new("Feature", "FEATURES", "--constraint", |r| (&r.asked().constraint).into()).letter('f'),
        JobField::new("Prefer", "PREFER", "--prefer", |r| (&r.asked().prefer).into()),
        JobField::new("ReqNodes", "REQ_NODES", "--nodelist", |r| host_list(&r.asked().required_nodes)).letter('n').or(""),
        JobField::new("ExcNodes", "EXC_NODES", "--exclude", |r| host_list(&r.asked().excluded_nodes)).letter('x').or(""),
        JobField::new("OverSubscribe", "OVER_SUBSCRIBE", "whom it shares with", |r| r.sharing().into()).letter('h'),
        JobField::new("Contiguous", "CONTIGUOUS", "--contiguous", |r| r.asked().contiguous.into()).letter('O'),
        JobField::new("Licenses", "LICENSES", "--licenses", licenses).letter('W'),
        JobField::new("ReqSwitch", "REQ_SWITCH", "most leaf switches", |r| r.asked().switches.map(|s| s.count).into()).or("0"),
        JobField::new("Wait4Switch", "WAIT4SWITCH", "how long it waits for that", switch_wait).or("0:00"),
        JobField::extra("Flags", "further options", flags),
        JobField::new("tres-alloc", "TRES_ALLOC", "what it has, or else asks for", |r| r.allocated_tres().unwrap_or_else(|| r.asked_tres())),
        JobField::extra("Billing", "what it is charged for each second", |r| r.allocation().map(|_| r.sizes().cpus).into()),
        JobField::extra("tres-req", "what it asks for", |r| r.asked_tres()),
        JobField::extra("AllocTRES", "what it has", |r| r.allocated_tres().into()),
        JobField::new("tres-per-job", "TRES_PER_JOB", "--gpus", |r| gres(r, GresScope::Job)).or("N/A"),
        JobField::new("tres-per-node", "TRES_PER_NODE", "--gres", |r| gres(r, GresScope::Node)).letter('b').alias("Gres").or("N/A"),
        JobField::new("tres-per-socket", "TRES_PER_SOCKET", "--gpus-per-socket", |r| gres(r, GresScope::Socket)).or("N/A"),
        JobField::new("tres-per-task", "TRES_PER_TASK", "CPUs and GPUs for each task", per_task).or("N/A"),
        JobField::new("cpus-per-tres", "CPUS_PER_TRES", "--cpus-per-gpu", |r| per_gpu(r.asked().cpus_per_gpu.map(u64::from))).or("N/A"),
        JobField::new("mem-per-tres", "MEM_PER_TRES", "--mem-per-gpu", memory_per_gpu).or("N/A"),
        JobField::extra("JobGres", "GPUs and the like that it has", given_gres),
        JobField::extra("GresDetail", "the same for each node", gres_by_node),
        JobField::extra("Shares", "what it has on each node", |r| r.share_lines().map(Value::Lines).into()),
    ] }
}

fn most_nodes<'r>(row: &'r JobRow) -> Value<'r> {
    row.most_nodes().unwrap_or(0).max(row.sizes().nodes).into()
}

fn memory(row: &JobRow) -> (Memory, MiB) {
    let request = row.sizes().memory_request.unwrap_or(Memory::PerNode(MiB(0)));
    let (Memory::PerNode(size) | Memory::PerCpu(size) | Memory::PerGpu(size)) = request;
    (request, size)
}

fn memory_per(row: &JobRow, form: fn(MiB) -> Memory) -> Value<'static> {
    let (request, size) = memory(row);
    (request == form(size)).then_some(size).into()
}

fn gres_by_node<'r>(row: &'r JobRow) -> Value<'r> {
    let shares = row.allocation().into_iter().flat_map(|allocation| &allocation.nodes);
    shares
        .filter(|share| !share.gres.is_empty())
        .map(|share| tres::shares(&share.gres))
        .collect::<Vec<_>>()
        .join(" ")
        .into()
}

fn sockets_cores_threads<'r>(row: &'r JobRow) -> Value<'r> {
    let asked = row.asked();
    let counts = [asked.sockets_per_node, asked.cores_per_socket, asked.threads_per_core];
    counts.map(|count| count.map_or("*".into(), |count| count.to_string())).join(":").into()
}

fn host_list(list: &Option<muster_model::Text>) -> Value<'_> {
    list.as_deref().map(|list| Value::Hosts(list.into())).into()
}

fn licenses<'r>(row: &'r JobRow) -> Value<'r> {
    Value::list(
        row.asked()
            .licenses
            .iter()
            .map(|license| row.job.spec.labels.counted(&license.name, license.count.into())),
    )
}

fn switch_wait<'r>(row: &'r JobRow) -> Value<'r> {
    let most = row.view().config.max_switch_wait;
    row.asked().switches.map(|switches| switches.wait.map_or(most, |wait| wait.min(most))).into()
}

/// The misspelling is Slurm's.
fn flags<'r>(row: &'r JobRow) -> Value<'r> {
    let (asked, kills) = (row.asked(), row.job.spec.kill_on_invalid_dependency);
    let flags = [
        (asked.gres_binding == Some(GresBinding::Disable), "GresEnforceBind=No"),
        (asked.gres_binding == Some(GresBinding::Enforce), "GresEnforceBind=Yes"),
        (kills == Some(true), "KillOInInvalidDependent=Yes"),
        (kills == Some(false), "KillOInInvalidDependent=No"),
        (asked.spread, "SpreadJob=Yes"),
    ];
    Value::list(flags.into_iter().filter_map(|(set, flag)| set.then_some(flag)))
}

fn gres(row: &JobRow, per: GresScope) -> Value<'static> {
    Value::list(tres::requested(&row.job.spec, per))
}

fn per_task<'r>(row: &'r JobRow) -> Value<'r> {
    let cpus = row.asked().cpus_per_task.map(|cpus| format!("cpu={cpus}"));
    Value::list(cpus.into_iter().chain(tres::requested(&row.job.spec, GresScope::Task)))
}

fn per_gpu(amount: Option<u64>) -> Value<'static> {
    amount.map(|amount| format!("gres/gpu:{amount}")).into()
}

fn memory_per_gpu<'r>(row: &'r JobRow) -> Value<'r> {
    per_gpu(if let Some(Memory::PerGpu(size)) = row.asked().memory { Some(size.0) } else { None })
}

/// Not missing for a job that runs without any, so that its record still gets the lines for its nodes.
fn given_gres<'r>(row: &'r JobRow) -> Value<'r> {
    let Some(allocation) = row.allocation() else { return Value::Missing };
    let shares = allocation.nodes.iter().flat_map(|share| &share.gres);
    tres::counted(shares.map(|share| (&share.name, &share.kind, share.count))).or("(null)")
}
