//! The fields of a partition.

use muster_config::{OverSubscribe, PartitionConfig, PartitionState, SelectUnit};
use muster_model::{Memory, Text, TimeLimit, hostlist};

use super::NodeRow;
use super::fields::NodeField;
use crate::field::Splits::ByPartition;
use crate::value::{Value, joined};

pub const RECORD: &str = "\
PartitionName={PartitionName}
   AllowGroups={Groups?ALL} [AllowAccounts={AllowAccounts}][DenyAccounts={DenyAccounts}] [AllowQos={AllowQos}][DenyQos={DenyQos}]
   AllocNodes={AllocNodes?ALL}[ Alternate={Alternate}] Default={Default} QoS={QOS?N/A}
   DefaultTime={DefaultTime?NONE} DisableRootJobs={DisableRootJobs} ExclusiveUser={ExclusiveUser} ExclusiveTopo=NO GraceTime={GraceTime} Hidden={Hidden}
   MaxNodes={MaxNodes} MaxTime={Time} MinNodes={MinNodes} LLN={LLN} MaxCPUsPerNode={MaxCPUsPerNode} MaxCPUsPerSocket={MaxCPUsPerSocket}
   Nodes={AllNodes}
   PriorityJobFactor={PriorityJobFactor} PriorityTier={PriorityTier} RootOnly={RootOnly} ReqResv={ReqResv} OverSubscribe={OverSubscribe}
   OverTimeLimit={OverTimeLimit} PreemptMode={PreemptMode}
   State={PartitionState} TotalCPUs={TotalCPUs} TotalNodes={TotalNodes} SelectTypeParameters={SelectTypeParameters}
   JobDefaults={JobDefaults}
   [DefMemPerCPU={DefMemPerCPU}][DefMemPerNode={DefMemPerNode}] [MaxMemPerCPU={MaxMemPerCPU}][MaxMemPerNode={MaxMemPerNode}]
   TRES={TRES}[
   TRESBillingWeights={TRESBillingWeights}][
   ResumeTimeout={ResumeTimeout} SuspendTimeout={SuspendTimeout} SuspendTime={SuspendTime} PowerDownOnIdle={PowerDownOnIdle}]";

/// A field of the row's partition, which is `$p` in `$value`.
macro_rules! field {
    ($name:literal, $head:literal, $about:literal, |$p:ident $(, $row:ident)?| $value:expr) => {
        NodeField::new($name, $head, $about, |row| {
            $(let $row = row;)?
            row.partition.map_or(Value::Missing, |$p| $value.into())
        })
        .splits(ByPartition)
    };
    ($name:literal, $about:literal, $($getter:tt)*) => {
        field!($name, $name, $about, $($getter)*)
    };
}

#[rustfmt::skip]
pub const fn fields<'a>() -> &'a [NodeField<'a>] {
    const { &[
        field!("Partition", "PARTITION", "name, with * for the default", |p| starred(p)).letter('P'),
        field!("PartitionName", "PARTITION", "name", |p| &p.name).letter('R'),
        field!("#P", "position in slurm.conf", |p, row| row.view.config.partition_index(&p.name)),
        field!("Default", "whether jobs go here unasked", |p| Value::yes_or_no(p.default)),
        field!("Hidden", "whether it is hidden", |p| Value::yes_or_no(p.hidden)),
        field!("Alternate", "where its jobs go while it takes none", |p| &p.alternate),
        field!("Available", "AVAIL", "state, in short", |p| state_words(p.state).0).letter('a'),
        field!("PartitionState", "state", |p| state_words(p.state).1),
        field!("AllNodes", "all its nodes", |p| (!p.nodes.is_empty()).then_some(&p.nodes_text)),
        field!("TotalNodes", "how many those are", |p| p.nodes.len()),
        field!("TotalCPUs", "their CPUs", |p, row| whole(row, p).each().map(|node| u64::from(node.hardware.cpus)).sum::<u64>()),
        field!("TRES", "what they have", |p, row| row.view.snapshot.policy().capacity(row.view.config.partition_index(&p.name)).to_string()),

        field!("Time", "TIMELIMIT", "longest time limit", |p| p.max_time).letter('l'),
        field!("DefaultTime", "DEFAULTTIME", "limit of a job that gives none", |p| p.default_time).letter('L').or("n/a"),
        field!("OverTimeLimit", "minutes that a job may overrun", |p| p.over_time_limit.map(|limit| count_of(limit, 60))).or("NONE"),
        field!("Size", "JOB_SIZE", "fewest and most nodes of a job", |p| job_size(p)).letter('s'),
        field!("MinNodes", "fewest nodes of a job", |p| p.min_nodes),
        field!("MaxNodes", "most nodes of a job", |p| Value::limit(p.max_nodes)),
        field!("MaxCPUsPerNode", "MAX_CPUS_PER_NODE", "most CPUs in use on a node", |p| p.max_cpus_per_node).letter('B').or("UNLIMITED"),
        field!("MaxCPUsPerSocket", "most CPUs in use on a socket", |p| p.max_cpus_per_socket).or("UNLIMITED"),
        field!("DefMemPerCPU", "MiB for a job that asks for none", |p| per_cpu(p.default_memory)),
        field!("DefMemPerNode", "MiB for a job that asks for none", |p| per_node(p.default_memory)),
        field!("MaxMemPerCPU", "most MiB for a job", |p| per_cpu(p.max_memory)),
        field!("MaxMemPerNode", "most MiB for a job", |p| per_node(p.max_memory)),
        field!("JobDefaults", "CPUs and MiB for each GPU", |p| job_defaults(p)),

        field!("Groups", "GROUPS", "groups that may use it", |p| p.allow_groups.as_ref().map(joined)).letter('g').or("all"),
        field!("AllowAccounts", "accounts that may", |p| allowed(&p.allow_accounts, &p.deny_accounts)),
        field!("DenyAccounts", "accounts that may not", |p| denied(&p.allow_accounts, &p.deny_accounts)),
        field!("QOS", "the QOS whose limits hold for all its jobs", |p| &p.qos),
        field!("TRESBillingWeights", "what each resource costs", |p| p.billing_weights.as_ref().map(|it| &it.text)),
        field!("AllowQos", "QOS that may", |p| allowed(&p.allow_qos, &p.deny_qos)),
        field!("DenyQos", "QOS that may not", |p| denied(&p.allow_qos, &p.deny_qos)),
        field!("AllocNodes", "ALLOCNODES", "hosts that may submit", |p| submit_hosts(p)).letter('S').or("all"),
        field!("Root", "ROOT", "whether only root may submit", |p| if p.root_only { "yes" } else { "no" }).letter('r'),
        field!("RootOnly", "the same in capitals", |p| Value::yes_or_no(p.root_only)),
        field!("DisableRootJobs", "whether root may not", |p, row| Value::yes_or_no(p.disable_root_jobs.unwrap_or(row.view.config.disable_root_jobs))),

        field!("OverSubscribe", "OVERSUBSCRIBE", "whether jobs share CPUs", |p| sharing(p.oversubscribe)).letter('h'),
        field!("JobsPerCPU", "how many jobs may share a CPU", |p| jobs_per_cpu(p.oversubscribe)),
        field!("Forced", "force, if jobs share CPUs unasked", |p| matches!(p.oversubscribe, OverSubscribe::Force(_)).then_some("force")),
        field!("ExclusiveUser", "whether a node has one user at a time", |p| Value::yes_or_no(p.exclusive_user)),
        field!("LLN", "whether the least loaded nodes go first", |p| Value::yes_or_no(p.least_loaded)),
        field!("SelectTypeParameters", "what it hands out, if not as the cluster does", |p| select_unit(p)).or("NONE"),
        field!("PriorityTier", "PRIO_TIER", "higher tiers are served first", |p| p.priority_tier).letter('p').alias("Priority"),
        field!("PriorityJobFactor", "PRIO_JOB_FACTOR", "weight in a job's priority", |p| p.priority_job_factor).letter('I'),
        field!("PreemptMode", "PREEMPT_MODE", "what is done to its jobs for a preemptor", |p, row| row.view.config.preemption.mode_name(p.preempt_mode)).letter('M'),
        field!("GraceTime", "seconds that a preempted job has left", |p| p.grace_time.0),
        field!("ReqResv", "whether its jobs need a reservation", |p| Value::yes_or_no(p.requires_reservation)),

        field!("ResumeTimeout", "seconds that a node may take to boot", |p| own_or_global(p.resume_timeout.map(|span| span.0))),
        field!("SuspendTimeout", "seconds that it may take to stop", |p| own_or_global(p.suspend_timeout.map(|span| span.0))),
        field!("SuspendTime", "idle seconds before it is stopped", |p| own_or_global(p.suspend_time.map(|limit| count_of(limit, 1)))),
        field!("PowerDownOnIdle", "whether it is stopped once idle", |p, row| row.view.config.power.suspend_program.as_ref().map(|_| Value::yes_or_no(p.power_down_on_idle))),
    ] }
}

fn whole<'r>(row: &NodeRow<'r>, partition: &'r PartitionConfig) -> NodeRow<'r> {
    NodeRow { nodes: &partition.nodes, ..*row }
}

fn starred(partition: &PartitionConfig) -> Value<'_> {
    Value::Marked(partition.name.as_str().into(), if partition.default { "*" } else { "" })
}

fn state_words(state: PartitionState) -> (&'static str, &'static str) {
    match state {
        PartitionState::Up => ("up", "UP"),
        PartitionState::Down => ("down", "DOWN"),
        PartitionState::Drain => ("drain", "DRAIN"),
        PartitionState::Inactive => ("inact", "INACTIVE"),
    }
}

fn count_of(limit: TimeLimit, unit: u32) -> Value<'static> {
    Value::limit(limit.finite().map(|span| span.0 / unit))
}

fn job_size(partition: &PartitionConfig) -> String {
    match (partition.min_nodes.max(1), partition.max_nodes) {
        (least, None) => format!("{least}-infinite"),
        (least, Some(most)) if least == most => least.to_string(),
        (least, Some(most)) => format!("{least}-{most}"),
    }
}

fn per_cpu(memory: Option<Memory>) -> Option<u64> {
    if let Some(Memory::PerCpu(size)) = memory { Some(size.0) } else { None }
}

fn per_node(memory: Option<Memory>) -> Value<'static> {
    match memory {
        Some(Memory::PerCpu(_)) => Value::Missing,
        Some(Memory::PerNode(size)) if size.0 > 0 => size.0.into(),
        _ => Value::Unlimited,
    }
}

fn job_defaults(partition: &PartitionConfig) -> Value<'static> {
    let cpus = partition.default_cpus_per_gpu.map(|cpus| format!("DefCpuPerGPU={cpus}"));
    Value::list(
        cpus.into_iter()
            .chain(partition.default_memory_per_gpu.map(|size| format!("DefMemPerGPU={}", size.0))),
    )
}

/// Of the two lists, one is in force.
fn allowed(allow: &Option<Vec<Text>>, deny: &[Text]) -> Option<String> {
    allow.as_ref().map(joined).or_else(|| deny.is_empty().then(|| "ALL".into()))
}

fn denied(allow: &Option<Vec<Text>>, deny: &[Text]) -> Value<'static> {
    Value::list(deny.iter().filter(|_| allow.is_none()))
}

fn submit_hosts(partition: &PartitionConfig) -> Option<String> {
    partition.alloc_nodes.as_ref().map(|hosts| hostlist::compress(hosts.iter().map(Text::as_str)))
}

fn sharing(oversubscribe: OverSubscribe) -> Value<'static> {
    match oversubscribe {
        OverSubscribe::No => "NO".into(),
        OverSubscribe::Exclusive => "EXCLUSIVE".into(),
        OverSubscribe::Yes(jobs) => format!("YES:{jobs}").into(),
        OverSubscribe::Force(jobs) => format!("FORCE:{jobs}").into(),
    }
}

fn jobs_per_cpu(oversubscribe: OverSubscribe) -> u16 {
    match oversubscribe {
        OverSubscribe::Exclusive => 0,
        OverSubscribe::No => 1,
        OverSubscribe::Yes(jobs) | OverSubscribe::Force(jobs) => jobs,
    }
}

fn select_unit(partition: &PartitionConfig) -> Option<String> {
    let unit = match partition.select_unit? {
        SelectUnit::Linear => return None,
        SelectUnit::Cpu => "CPU",
        SelectUnit::Core => "CORE",
        SelectUnit::Socket => "SOCKET",
    };
    Some(format!("CR_{unit}{}", if partition.select_memory == Some(true) { "_MEMORY" } else { "" }))
}

fn own_or_global<'v>(own: Option<impl Into<Value<'v>>>) -> Value<'v> {
    Value::from(own).or("GLOBAL")
}
