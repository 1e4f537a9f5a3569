//! The keys of PartitionName lines, which are also those of `scontrol update partition`.

use std::sync::Arc;

use muster_model::{Memory, Seconds, Text, TimeLimit};

use crate::report::{Outcome, error};
use crate::table::{Key, Table, set};
use crate::value::{Value, amount, limit, memory, number, one_of, time_limit};
use crate::{OverSubscribe, PartitionConfig, PartitionState, SelectUnit};

type K = Key<PartitionConfig>;

/// `Nodes` and `Topology` leave only names, which are looked up afterwards.
pub(crate) const KEYS: Table<PartitionConfig> = &[
    set!("PartitionName", name, name),
    set!("Nodes", nodes_text, |text: &str| Ok(text.into())),
    set!("Default", default),
    set!("State", state, state),
    set!("Hidden", hidden),
    set!("Alternate", alternate, |text| inheritable(text, name)),
    set!("MaxTime", max_time, time_limit),
    set!("DefaultTime", default_time, |text| inheritable(text, |text| Ok(text.parse()?))),
    set!("OverTimeLimit", over_time_limit, |text| inheritable(text, time_limit)),
    set!("MinNodes", min_nodes),
    set!("MaxNodes", max_nodes, limit),
    set!("MaxCPUsPerNode", max_cpus_per_node, limit),
    set!("MaxCPUsPerSocket", max_cpus_per_socket, limit),
    K::with("DefMemPerCPU", |it, text| memory(&mut it.default_memory, Memory::PerCpu, text)),
    K::with("DefMemPerNode", |it, text| memory(&mut it.default_memory, Memory::PerNode, text)),
    K::with("MaxMemPerCPU", |it, text| memory(&mut it.max_memory, Memory::PerCpu, text)),
    K::with("MaxMemPerNode", |it, text| memory(&mut it.max_memory, Memory::PerNode, text)),
    set!("DefMemPerGPU", default_memory_per_gpu, amount),
    set!("DefCpuPerGPU", default_cpus_per_gpu, amount),
    K::with("JobDefaults", set_job_defaults),
    set!("OverSubscribe|Shared", oversubscribe, oversubscribe),
    set!("ExclusiveUser", exclusive_user),
    set!("LLN", least_loaded),
    set!("PriorityTier", priority_tier),
    set!("PriorityJobFactor", priority_job_factor),
    K::with("Priority", |it, text| {
        u16::read(text).map(|both| (it.priority_tier, it.priority_job_factor) = (both, both))
    }),
    set!("AllowGroups", allow_groups, |text| unless_all(text, Value::read)),
    set!("AllowAccounts", allow_accounts, |text| unless_all(text, Value::read)),
    set!("DenyAccounts", deny_accounts),
    set!("AllowQos", allow_qos, |text| unless_all(text, Value::read)),
    set!("DenyQos", deny_qos),
    set!("QOS", qos, |text: &str| Value::read(if text == "N/A" { "" } else { text }.to_lowercase().as_str())),
    K::with("TRESBillingWeights", |it, text| super::priority::set_weights(&mut it.billing_weights, text)),
    set!("AllocNodes", alloc_nodes, |text| unless_all(text, super::node::hosts)),
    set!("RootOnly", root_only),
    set!("DisableRootJobs", disable_root_jobs),
    K::with("SelectTypeParameters", set_select),
    set!("SuspendTime", suspend_time, |text| inheritable(text, idle_time)),
    set!("SuspendTimeout", suspend_timeout, |text| inheritable(text, Seconds::read)),
    set!("ResumeTimeout", resume_timeout, |text| inheritable(text, Seconds::read)),
    set!("PowerDownOnIdle", power_down_on_idle),
    set!("Topology", topology, |text| inheritable(text, |name| Ok((name.into(), Arc::default())))),
    set!("ReqResv", requires_reservation),
    K::refused("ExclusiveTopo", "Muster does not keep a switch or block to one job"),
    set!("PreemptMode", preempt_mode, super::preemption::mode),
    set!("GraceTime", grace_time),
    K::missing("CpuBind", "the default binding is the cluster's, from TaskPluginParam"),
];

fn name(text: &str) -> Outcome<Text> {
    if text.contains(|c: char| c == ',' || c.is_whitespace()) {
        return Err(error(format!("{text:?} cannot name a partition, since jobs list them with commas")));
    }
    Text::read(text)
}

fn state(text: &str) -> Outcome<PartitionState> {
    use PartitionState::*;
    one_of(text, &[("UP", Up), ("DOWN", Down), ("DRAIN", Drain), ("INACTIVE", Inactive)])
}

/// `None` for the words with which `scontrol` shows that the partition has no value of its own.
fn inheritable<T>(text: &str, read: fn(&str) -> Outcome<T>) -> Outcome<Option<T>> {
    let inherits = ["", "none", "global"].iter().any(|word| text.eq_ignore_ascii_case(word));
    if inherits { Ok(None) } else { read(text).map(Some) }
}

fn unless_all(text: &str, read: fn(&str) -> Outcome<Vec<Text>>) -> Outcome<Option<Vec<Text>>> {
    if text.is_empty() || text.eq_ignore_ascii_case("all") { Ok(None) } else { read(text).map(Some) }
}

fn idle_time(text: &str) -> Outcome<TimeLimit> {
    Ok(limit(text)?.map_or(TimeLimit::Unlimited, TimeLimit::Finite))
}

fn oversubscribe(text: &str) -> Outcome<OverSubscribe> {
    use OverSubscribe::*;
    let (word, jobs) = text.split_once(':').unwrap_or((text, "4"));
    let jobs = number(jobs, 1..=i16::MAX as u16)?;
    // Sharing a CPU with no other job is not sharing it.
    let yes = if jobs > 1 { Yes(jobs) } else { No };
    one_of(word, &[("NO", No), ("EXCLUSIVE", Exclusive), ("YES", yes), ("FORCE", Force(jobs))])
}

/// Both defaults for GPUs at once, as `scontrol` shows them.
fn set_job_defaults(partition: &mut PartitionConfig, text: &str) -> Outcome {
    (partition.default_cpus_per_gpu, partition.default_memory_per_gpu) = (None, None);
    for item in crate::value::items(text).filter(|item| !matches!(*item, "(null)")) {
        let (key, value) = item.split_once('=').unwrap_or((item, ""));
        if one_of(key, &[("DefCpuPerGPU", true), ("DefMemPerGPU", false)])? {
            partition.default_cpus_per_gpu = amount(value)?;
        } else {
            partition.default_memory_per_gpu = amount(value)?;
        }
    }
    Ok(())
}

fn set_select(partition: &mut PartitionConfig, text: &str) -> Outcome {
    let choices = [
        ("NONE", None),
        ("CR_Core", Some((SelectUnit::Core, false))),
        ("CR_Core_Memory", Some((SelectUnit::Core, true))),
        ("CR_Socket", Some((SelectUnit::Socket, false))),
        ("CR_Socket_Memory", Some((SelectUnit::Socket, true))),
    ];
    (partition.select_unit, partition.select_memory) = one_of(text, &choices)?.unzip();
    Ok(())
}
